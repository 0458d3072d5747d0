# RHEL 9 has no libcgroup. Without it there is no support for cgroup v1.
%if 0%{?rhel} >= 9
%bcond_with libcgroup
%else
%bcond_without libcgroup
%endif

%global settings PREFIX=%{_prefix} BINDIR=%{_bindir} SBINDIR=%{_sbindir} LIBEXECDIR=%{_libexecdir}/capsched DOCDIR=%{_docdir}/capsched WITH_LIBCGROUP=%{with libcgroup} CFLAGS='%{optflags}' LDFLAGS='%{?build_ldflags}' V=1

Name:           capsched
Version:        0.1.0
Release:        1%{?dist}
Summary:        Job scheduler that shares machines between teams
License:        Apache-2.0
Source0:        capsched-%{version}.tar.gz

BuildRequires:  gcc
BuildRequires:  make
BuildRequires:  pkgconfig(expat)
BuildRequires:  pkgconfig(jansson)
BuildRequires:  pkgconfig(libcurl)
BuildRequires:  pkgconfig(libmicrohttpd)
BuildRequires:  pkgconfig(libnl-genl-3.0)
BuildRequires:  pkgconfig(libsystemd) >= 252
BuildRequires:  pkgconfig(smartcols)
BuildRequires:  pkgconfig(sqlite3)
BuildRequires:  pkgconfig(zlib)
BuildRequires:  scdoc
%if %{with libcgroup}
BuildRequires:  pkgconfig(libcgroup)
%endif
Requires:       systemd >= 252
# Loaded by the verbs that use them, so rpm does not find them by itself.
Requires:       expat
Requires:       libsmartcols
Requires:       zlib
Recommends:     libcurl
Recommends:     libmicrohttpd

%description
Each team has a queue with a guaranteed share. Idle capacity is lent to
whoever wants it, and comes back by a deadline. The kernel enforces the same
guarantees as CPU and memory shares.

%package slurm
Summary:        Slurm's commands for the capsched job scheduler
Requires:       capsched = %{version}-%{release}
Conflicts:      slurm
Conflicts:      slurm-contribs

%description slurm
Scripts and workflow tools that call sbatch, srun, squeue, sacct and the
like run unchanged, and their jobs go to capsched's queues.

%prep
%autosetup

%build
%make_build %{settings} all man

%install
%make_install %{settings} install-slurm
# Fedora's rpm would do both of these; Debian's does neither.
gzip -9n %{buildroot}%{_mandir}/man*/*
%if ! 0%{?_enable_debug_packages}
strip %{buildroot}%{_bindir}/capsched* %{buildroot}%{_sbindir}/* %{buildroot}%{_libexecdir}/capsched/*-keeper
%endif

# The scripts are spelled out, so that the package is the same where it is built without systemd's
# macros. They never restart capsched-tasks.service: that would kill every task.
%post
journalctl --update-catalog || :
if [ "$1" -eq 1 ]; then
    systemctl --quiet preset capsched.service || :
fi
if [ -d /run/systemd/system ]; then
    %{_libexecdir}/capsched/capsched-tell-logind || :
    if [ "$1" -gt 1 ] && ! %{_sbindir}/capschedd --check; then
        echo "capsched: The running agent was not restarted. Correct the configuration, then run:" \
            "systemctl reload capsched-tasks; systemctl restart capsched" >&2
    else
        if systemctl --quiet is-active capsched-tasks.service; then
            systemctl reload capsched-tasks.service || :
        fi
        systemctl try-restart capsched.service || :
    fi
    systemctl try-restart capsched-metrics.service capsched-web.service || :
fi

%preun
if [ "$1" -eq 0 ]; then
    systemctl --quiet disable capsched.service capsched-metrics.service capsched-web.service || :
    if [ -d /run/systemd/system ]; then
        systemctl stop capsched-metrics.service capsched-web.service capsched.service \
            capsched-tasks.service capsched.slice || :
    fi
fi

%postun
if [ "$1" -eq 0 ] && [ -d /run/systemd/system ]; then
    systemctl daemon-reload || :
    systemctl kill --signal=HUP systemd-logind.service 2>/dev/null || :
fi

%files
%license LICENSE
%doc %{_docdir}/capsched
%config(noreplace) %{_sysconfdir}/capsched.conf
%dir %{_sysconfdir}/capsched.conf.d
%{_bindir}/capsched
%{_sbindir}/capschedd
%{_libexecdir}/capsched
%{_prefix}/lib/systemd/system/capsched*
%{_prefix}/lib/systemd/catalog/capsched.catalog
%dir %{_prefix}/lib/systemd/logind.conf.d
%{_prefix}/lib/systemd/logind.conf.d/50-capsched.conf
%{_mandir}/man*/capsched[.d]*
%{_datadir}/bash-completion
%{_datadir}/zsh

%files slurm
%{_bindir}/capsched-slurm
%{_bindir}/s*
%{_mandir}/man1/capsched-slurm.1*
%{_mandir}/man1/s*

%changelog
* Fri Dec 25 2026 The capsched project <capsched@example.org> - 0.1.0-1
- First release.
