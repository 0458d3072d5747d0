capschedd(8)

# NAME

capschedd - the capsched agent

# SYNOPSIS

*capschedd* [*--config* _FILE_] [*--state-dir* _DIR_] [*--socket* _PATH_] [*--check*]
\[*--clean-up*]

# DESCRIPTION

*capschedd* takes jobs from *capsched*(1), decides what runs, and has the kernel
enforce each queue's share. It stays in the foreground, and logs to the journal,
or to standard error outside systemd.

Tasks are children of a second program, *capsched-keeper*, so they keep running
while the agent is stopped, restarted or upgraded.

The agent keeps a copy of the configuration that is in force in its state
directory, as _last-good.conf_. If the files have an error when it starts, it
serves with that copy and says so, until a reload succeeds.

Any user may run a private agent by giving all three paths. It starts a keeper
of its own, which ends when it has neither agent nor task.

# OPTIONS

*--config* _FILE_
	Read _FILE_, then _FILE_.d/\*.conf. See *capsched.conf*(5). The default is
	_/etc/capsched.conf_.

*--state-dir* _DIR_
	Keep jobs and history there. One agent may use a directory at a time. The
	default is _/var/lib/capsched_.

*--socket* _PATH_
	Listen there. The default is _/run/capsched/capsched.sock_.

*--check*
	Start nothing. Exit 0 if the files or the last good copy would do to start
	with, and 78 if not.

*--clean-up*
	Start nothing. Undo the runtime properties that the service has set on other
	units. _capsched.service_ runs this whenever the agent has ended.

*--version*, *-h*, *--help*
	Print the version, or the options.

# SIGNALS

*HUP*
	Reads the configuration again, and applies all of it or none. Unlike
	*capsched reload*, this cannot tell the sender of an error.

*TERM*, *INT*
	Stop the agent, and leave tasks running.

# UNITS

*capsched.service*
	The agent. It may be restarted at any time. A reload fails on a bad
	configuration, and the old one stays.

*capsched-tasks.service*
	The keeper and every task. *Stopping or restarting it kills all tasks*, which
	are then requeued. A reload moves the keeper to the binary now on disk, and
	leaves tasks running.

*capsched-metrics.service*
	Serves metrics for Prometheus at 127.0.0.1:9464, once it is enabled.

*capsched-web.service*
	Serves the page of *capsched web* at 127.0.0.1:9465, once it is enabled.

# ENVIRONMENT

*CAPSCHED_KEEPER*
	If this is *external*, as in capsched.service, the agent uses the keeper that
	something else runs for its state directory, and starts none.

# JOURNAL

Entries have the fields that apply of CAPSCHED_EVENT, CAPSCHED_JOB,
CAPSCHED_TASK, CAPSCHED_QUEUE, CAPSCHED_USER, CAPSCHED_NODE and CAPSCHED_REASON.
This tells the life of job 7, with explanations:

	journalctl -x CAPSCHED_JOB=7

# EXIT STATUS

0 after TERM or INT, 1 if it could not start or go on, 2 for bad usage, and 78
if the configuration has errors and there is no last good one. systemd does not
restart it after 78.

# SEE ALSO

*capsched*(1), *capsched.conf*(5), *systemctl*(1), *journalctl*(1)
