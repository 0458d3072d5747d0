# The packages are built from the tarball, each in a folder of its own, so that neither they nor
# the distribution's flags touch the sources or this build.

SOURCE_ROOTS := $(wildcard CHANGELOG.md LICENSE Makefile README.md setup.cfg .ci .clang-format \
	.clang-tidy .cppcheck-suppressions .gitignore $(CODE_ROOTS) docs mk packaging tests tools web)
SOURCE_TAR := tar -c --exclude=__pycache__ --exclude='.*_cache' --exclude-backups --sort=name \
	--owner=0 --group=0 --numeric-owner --mode=go=u,go-w $(SOURCE_ROOTS)
TARBALL := $(BUILD)/capsched-$(VERSION).tar.gz
DEBS := $(foreach name,capsched capsched-slurm,$(BUILD)/$(name)_$(VERSION)_*.deb)
RPMS := $(foreach name,capsched capsched-slurm,$(BUILD)/$(name)-$(VERSION)-*.rpm)
SOURCE_RPM := $(BUILD)/rpm/SRPMS/*.rpm
# A package's own build takes neither our command line's variables nor our job server.
APART := env -u MAKEFLAGS -u MAKELEVEL -u MFLAGS -u BUILD -u CFLAGS -u SANITIZE -u CRASH_POINTS

ON_DEBIAN := $(wildcard /etc/debian_version)

# A package names whoever builds it.
PACKAGER ?= $(shell name=$$(git config user.name 2>/dev/null) && mail=$$(git config user.email) && \
	echo "$$name <$$mail>" || echo "$$(id -un) <$$(id -un)@$$(uname -n)>")
# The time of the last commit. In a tarball, every file has it.
SOURCE_DATE_EPOCH ?= $(shell test -e .git && git log -1 --format=%ct 2>/dev/null || stat -c %Y Makefile)
source_date = "$$(LC_ALL=C date --utc --date=@$(SOURCE_DATE_EPOCH) $(1))"
NEWS = Version $(VERSION). CHANGELOG.md says what an upgrade changes.

.PHONY: release dist deb rpm lint-packages

RELEASE := $(BUILD)/release
release:
	@test ! -e .git || { changes=$$(git status --short) && test -z "$$changes"; } || { printf '%s\n' \
		"$$changes" 'A release is made from a commit. Commit or remove these changes.' >&2; exit 1; }
	@rm -rf $(RELEASE)
	@$(MAKE) --no-print-directory $(if $(ON_DEBIAN),deb) rpm
	@mkdir $(RELEASE) && cp $(TARBALL) $(if $(ON_DEBIAN),$(DEBS)) $(RPMS) $(SOURCE_RPM) $(RELEASE)/
	@cd $(RELEASE) && sha256sum capsched* >SHA256SUMS
	@printf '%s\n' $(call quote,capsched $(VERSION) by $(PACKAGER):) $(RELEASE)/*

dist: $(TARBALL)

$(TARBALL): FORCE
	$(if $(filter file,$(origin VERSION)),,$(error Change VERSION in the Makefile, which is packed too))
	@mkdir -p $(@D)
	$(call step,TAR) $(SOURCE_TAR) --transform='s,^,capsched-$(VERSION)/,S' \
		--mtime=@$(SOURCE_DATE_EPOCH) -I 'gzip -n' -f $@

DEB_TREE := $(BUILD)/deb/capsched-$(VERSION)
deb: $(TARBALL)
	@packaging/install-deps build deb
	rm -rf $(BUILD)/deb $(BUILD)/capsched*.deb && mkdir -p $(BUILD)/deb
	tar -xf $(TARBALL) -C $(BUILD)/deb
	cp -r packaging/debian $(DEB_TREE)/
	printf 'Maintainer: %s\n' $(call quote,$(PACKAGER)) | \
		sed -i '/^Source:/r /dev/stdin' $(DEB_TREE)/debian/control
	printf 'capsched (%s) unstable; urgency=medium\n\n  * %s\n\n -- %s  %s\n' $(VERSION) '$(NEWS)' \
		$(call quote,$(PACKAGER)) $(call source_date,--rfc-email) >$(DEB_TREE)/debian/changelog
	cd $(DEB_TREE) && $(APART) dpkg-buildpackage --build=binary --no-sign --no-pre-clean \
		$(if $(filter 0,$(WITH_LIBCGROUP)),--build-profiles=pkg.capsched.nolibcgroup)
	mv $(BUILD)/deb/*.deb $(BUILD)/

SPEC := $(BUILD)/capsched.spec
RPM_PACKAGER = $(subst %,%%,$(PACKAGER))
$(SPEC): packaging/capsched.spec.in FORCE
	@mkdir -p $(@D)
	$(call step,GEN) sed -e 's/@VERSION@/$(VERSION)/' \
		-e "s/@SLURM_COMMANDS@/$$(echo $(SLURM_COMMANDS) | tr ' ' ,)/" $< >$@
	@printf '* %s %s - %s-1\n- %s\n' $(call source_date,'+%a %b %d %Y') \
		$(call quote,$(RPM_PACKAGER)) $(VERSION) '$(NEWS)' >>$@

# On Debian, rpm cannot see the build's dependencies. The spec has its own default for libcgroup.
RPM_FLAGS = $(if $(ON_DEBIAN),--nodeps --load=packaging/rpm-macros-on-debian) \
	$(if $(filter file,$(origin WITH_LIBCGROUP)),,$(if $(filter 1,$(WITH_LIBCGROUP)),--with libcgroup))
rpm: $(TARBALL) $(SPEC)
	@packaging/install-deps build rpm
	rm -rf $(BUILD)/rpm $(BUILD)/capsched*.rpm
	$(APART) rpmbuild -ba $(RPM_FLAGS) --define '_topdir $(abspath $(BUILD))/rpm' \
		--define '_sourcedir $(abspath $(BUILD))' \
		--define $(call quote,packager $(RPM_PACKAGER)) $(SPEC)
	mv $(BUILD)/rpm/RPMS/*/*.rpm $(BUILD)/

# Checks the packages that `make deb rpm` left. Who built them is not under test.
lint-packages:
	@packaging/install-deps package-lint
	lintian --fail-on=error,warning $(DEBS) --suppress-tags=bogus-mail-host,root-in-contact \
		--suppress-tags=bogus-mail-host-in-debian-changelog,too-many-contacts
	rpmlint --strict --config=packaging/rpmlint.toml $(RPMS) $(SOURCE_RPM)
