capsched.conf(5)

# NAME

capsched.conf - queues, shares and limits for capsched

# SYNOPSIS

_/etc/capsched.conf_++
_/etc/capsched.conf.d/\*.conf_

# DESCRIPTION

The agent reads the main file, then the drop-ins in name order. A key may be set
once in each file, and a later file replaces it. With no queue at all there is
one, *default*, which has the whole machine.

*capsched check* lists every error with its file and line, and shows what each
queue gets. *systemctl reload capsched* applies a change whole or not at all.

# SYNTAX

A line is a [section] or _key_ = _value_; a colon may stand for the equals sign.
Keys and section words take any letter case, and \_ for -. Names of queues and
users keep their case. A comment begins with # or ; at the start of a line or
after a space. Quotes around a value are removed, and protect # and ;.

Percentages
	60, 60% or 12,5 %.

Sizes
	4G, 4GB, 4GiB or 1.5 g, all in powers of 1024. The unit is required.

Durations
	90, 90s, 1min 30s or 0:01:30; also ms, h, d and w. Colons need all three
	parts.

Switches
	yes, true or on; no, false or off.

People
	Users and @groups, separated by commas or spaces; or *everyone*, or *none*.
	Quote a group that has a space in its name: @"domain users".

In a key that ends in .RESOURCE, a bare number or a size is an amount, and a
percentage needs its %. A resource is *cpus*, *memory*, *vmem*, *gpu*, or one
that [node] declares.

To undo an earlier setting, write *unlimited* for a limit, *auto* for
*capacity*, and *none* for a key that is off by default.

# QUEUES

Queues form a tree, written with dots, and jobs go to leaves. A parent that is
only implied by a path exists. Each part of a path has up to 128 ASCII letters,
digits, \_ and -; a path has up to 16 parts and 255 characters; and there can be
20,000 queues.

For each resource, children with a percentage get it first, and a total above
100% is an error. Children with an amount get it from what is left, scaled down
together if need be. The others split the rest by *weight*.

A queue's setting is its own; else its parent's, if the key is marked as
inherited; else the one in [defaults]; else the one shown in parentheses below.
The section [defaults] takes any queue key but *capacity* and *max-capacity*.

# CAPACITY

Unless *cpus* and *memory* are set, the node has the machine's, less what is
reserved. A smaller memory limit or CPU quota around the tasks, such as a
container's, takes the machine's place.

# GPUS

The GPUs that NVIDIA's driver lists are the resource *gpu*, and a task is denied
each one that it was not given. *CUDA_VISIBLE_DEVICES* names its own by UUID.
GPUs that come or go are noticed without a reload.

*resource.gpu* hands out only so many, and *devices.gpu* only those that it
lists. With *devices.gpu = none*, every task can open all. AMD's GPUs are handed
out only if *devices.gpu* lists their render nodes. MIG instances are not handed
out.

# CLUSTERS

With *etcd* set in [cluster], the machine is a node of a cluster. Shares are
then of all the nodes together, and keys may name resources that only other
nodes have. Without it, the other keys of [cluster] only draw a warning.

An endpoint is [_SCHEME_://]_HOST_[:_PORT_], with an IPv6 address in brackets;
commas or spaces separate up to 16 of them. The port is 2379 unless given. The
scheme is https if *ca-file* or *cert-file* is set, and otherwise http.
*cert-file* and *key-file* go together.

Whoever can write to etcd can run jobs as anyone. So unless *allow-plain-http*
is yes, an http endpoint is an error, even on loopback, which every local user
can reach.

# KEYS

## [node]

*name*
	The node's name; the host name unless set.

*cpus*
	CPUs that tasks may book; those detected less reserved-cpus unless set.

*memory*
	Memory that tasks may book; that detected less reserved-memory unless set.

*reserved-cpus* (0)
	Detected CPUs that are kept back for the system.

*reserved-memory*
	Memory that is kept back for the system, as a size or a percentage; 5%, but at least 256M, unless set.

*swap* (unlimited)
	The most swap that tasks which are paged out may take.

*vmem*
	Address space that tasks may book; it is not booked unless set.

*resource.NAME*
	How many of a countable resource the node has, such as licences or slots.

*devices.NAME*
	The device files of a resource, one for each unit; NVIDIA GPUs are detected as gpu.

*cgroup-root*
	A cgroup that is handed to capsched to work below.

*require-cgroups* (no)
	Whether the agent refuses to start without containment, CPU shares and memory limits.

*outside-use*
	Whether logins, services and containers count toward the queues; yes for the service and no for a private agent unless set.

*close-gpus* (no)
	Whether the GPUs are closed to logins, so that only tasks can use them.

*monitor-interval* (1s)
	How often the limits that the kernel does not enforce are checked.

*health-command*
	A command that tells whether the node is healthy.

*prolog*
	A program that root runs before each task.

*epilog*
	A program that root runs after each task.

*sendmail* (/usr/sbin/sendmail)
	The program that mails a notice, run as the job's owner.

*notify-command*
	A program that root runs for each notice, in place of sendmail.

*hook-timeout* (1min)
	The time limit of those four programs.

*ulimit-stack*
	The least limit on stack size that a task gets; its submitter's unless set.

*ulimit-open-files*
	The least limit on open files that a task gets; its submitter's unless set.

*ulimit-locked-memory*
	The least limit on locked memory that a task gets; its submitter's unless set.

*ulimit-core*
	The least limit on core files that a task gets; its submitter's unless set.

## [scheduler]

*max-task-memory* (unlimited)
	The most memory that a task may ask for.

*max-task-vmem* (unlimited)
	The most address space that a task may ask for.

*max-task-processes* (4096)
	The most processes and threads that a task may have at once; unless this is set, a task with more than one CPU may have the default for each.

*default-task-memory*
	What a task that names no memory starts with; its CPUs times half the node's memory per CPU unless set.

*elastic-memory* (yes)
	Whether a task that names no memory gets more as it needs more.

*vmem-ratio* (off)
	Limits the address space of a task that names no vmem to this multiple of its memory.

*memory-quantum* (off)
	Memory requests are rounded up to a multiple of this.

*allotment.RESOURCE*
	The most that one user may hold with --no-preempt, across all queues.

*init-workers* (4)
	Threads that load the jobs that are next to start.

*keep-history* (90d)
	How long the records of ended jobs are kept.

*max-state-per-user* (4G)
	The most that one user's jobs, ended ones included, may take in the database; never more than a quarter of its file system.

*wait-for-missing* (1h)
	How long a job is tried again when a directory, command or account of its has gone missing.

*half-life* (7d)
	After this long, use counts half as much toward whose turn it is.

*observe-only* (no)
	Whether reclaims are only logged, and not done.

## [queue PATH]

*capacity*, *capacity.RESOURCE*
	The guarantee, as a percentage of the parent's; a part of what the siblings leave unless set.

*weight* (1)
	The queue's part when siblings with no capacity split what is left.

*max-capacity*, *max-capacity.RESOURCE*
	The ceiling on borrowing, as a percentage of the parent's ceiling; 100% unless set.

*reclaim-within* (5min)
	How soon a task that fits the guarantee starts when others have borrowed the room. Inherited.

*grace* (30s)
	The time that the queue's tasks get between the warning signal and the kill. Inherited.

*suspend-after* (10min)
	A borrowed task that has run this long is frozen rather than killed, where that serves the claim; may be never. Inherited.

*least-turn* (2h)
	How long a task runs before it can be interrupted for someone else's turn. Inherited.

*kill-to-share* (no)
	Whether a task that freezing would not help, such as one on a GPU, is requeued for a teammate's part or for a turn. Inherited.

*preemptible* (yes)
	With no, tasks start only within the guarantee and are never reclaimed. Inherited.

*priorities* (no)
	Whether jobs go by priority before the order of submission. Inherited.

*min-user-share* (0%)
	The least share of the queue that a user is limited to: 0% is equal shares, and 100% is first come, first served. Inherited.

*user-max*, *user-max.RESOURCE*
	The most that one user may hold in the queue, as a percentage of the whole. Inherited.

*init-jobs-per-user* (2)
	How many of a user's next jobs are kept loaded. Inherited.

*max-jobs* (unlimited)
	The most unfinished jobs that the queue accepts. Inherited.

*max-jobs-per-user* (unlimited)
	The most unfinished jobs that the queue accepts from one user. Inherited.

*default-time* (unlimited)
	The time limit of a job that names none. Inherited.

*max-time* (unlimited)
	The longest time limit that a job may have. Inherited.

*submit-acl*
	Users and @groups who may submit here and below; everyone, if no queue on the path sets it.

*admin-acl*
	Users and @groups who may change other people's jobs here and below.

*default-for*
	Users and @groups whose jobs come here when they name no queue.

*aliases*
	Other names for this leaf, such as the partitions that people's scripts name.

*units*
	Patterns of the services, scopes and slices whose use counts as this leaf's.

*reclaim-outside* (no)
	Whether the queue's outside use beyond its guarantee may be ended for another queue's claim. Inherited.

*state* (running)
	A queue that is stopped refuses new jobs and finishes those that it has. Inherited.

## [user NAME]

*weight*
	Scales the user's share of every queue; 1 unless set.

*allotment.RESOURCE*
	Replaces the scheduler's allotment for this user.

*state*
	A user who is stopped submits and starts nothing. Their running tasks go on, and the others wait.

## [user NAME in PATH]

*weight*
	Scales the user's share of this queue.

*user-max*, *user-max.RESOURCE*
	Replaces the queue's user-max for this user.

## [cluster]

*etcd*
	The client URLs of etcd's members, tried in this order; the machine is on its own unless set.

*name* (capsched)
	The cluster's name, which is part of its keys in etcd.

*ca-file*
	The only authority that may have signed etcd's certificate; the system's authorities unless set.

*cert-file*
	The certificate that this node shows etcd, as PEM.

*key-file*
	That certificate's private key, as PEM with no passphrase.

*allow-plain-http* (no)
	Whether an endpoint may do without TLS, though whoever can reach etcd can then run jobs as anyone.

*lost-after* (60s)
	How long a silent node is waited for before its tasks are run elsewhere; from 5s to 30d.

*may-lead* (yes)
	With no, this node neither stands for election nor keeps a copy of the history.

# EXAMPLE

```
[queue research]
capacity = 60%
reclaim-within = 30s

[queue research.vision]     # half of research
capacity = 50%

[queue research.speech]     # the rest of it

[queue default]
capacity = 40%
max-capacity = 80%
```

# SEE ALSO

*capsched*(1)
