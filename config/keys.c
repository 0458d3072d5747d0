#include "config/keys.h"

#include "base/text.h"

#define FIELD(type, member) .offset = offsetof(type, member), .size = sizeof(((type *)NULL)->member)
#define DRAFT(member) FIELD(struct config_draft, member)
#define NODE(member) DRAFT(config.node.member)
#define CLUSTER(member) DRAFT(config.cluster.member)
#define POLICY(member) DRAFT(config.policy.member)
#define QUEUE(member) FIELD(struct queue_policy, member)
#define USER(member) FIELD(struct user_policy, member)

/* Keeps every product of a weight or a count with a share inside 64 bits. */
#define MILLI_MAX (1000000 * MILLI)

const char *const section_titles[SECTION_KIND_COUNT] = {
    [SECTION_NODE] = "node",        [SECTION_SCHEDULER] = "scheduler",
    [SECTION_QUEUE] = "queue PATH", [SECTION_DEFAULTS] = "defaults",
    [SECTION_USER] = "user NAME",   [SECTION_USER_IN_QUEUE] = "user NAME in PATH",
    [SECTION_CLUSTER] = "cluster",
};

/* NOLINTBEGIN(bugprone-sizeof-expression): some fields are pointers */
const struct config_key config_keys[] = {
    {SECTION_NODE, VALUE_NAME, "name", NODE(name),
     .help = "The node's name; the host name unless set"},
    {SECTION_NODE, VALUE_MILLI, "cpus", NODE(capacity.amount[RESOURCE_CPUS]), .minimum = 1,
     .maximum = MILLI_MAX,
     .help = "CPUs that tasks may book; those detected less reserved-cpus unless set"},
    {SECTION_NODE, VALUE_SIZE, "memory", NODE(capacity.amount[RESOURCE_MEMORY]), .minimum = MIB,
     .help = "Memory that tasks may book; that detected less reserved-memory unless set"},
    {SECTION_NODE, VALUE_MILLI, "reserved-cpus", DRAFT(reserved_cpus_milli), .maximum = MILLI_MAX,
     .initial = "0", .help = "Detected CPUs that are kept back for the system"},
    {SECTION_NODE, VALUE_SIZE_OR_SHARE, "reserved-memory", DRAFT(reserved_memory),
     .help = "Memory that is kept back for the system, as a size or a percentage; 5%, but at least "
             "256M, unless set"},
    {SECTION_NODE, VALUE_SIZE, "swap", NODE(swap_bytes), KEY_NONE_IS_UNLIMITED,
     .initial = "unlimited", .help = "The most swap that tasks which are paged out may take"},
    {SECTION_NODE, VALUE_SIZE, "vmem", NODE(capacity.amount[RESOURCE_VMEM]), KEY_NONE_IS_UNSET,
     .help = "Address space that tasks may book; it is not booked unless set"},
    {SECTION_NODE, VALUE_MILLI, "resource", NODE(capacity.amount[0]),
     KEY_MUST_NAME_RESOURCE | KEY_DECLARES_RESOURCE, .maximum = 1000 * MILLI_MAX,
     .help = "How many of a countable resource the node has, such as licences or slots"},
    {SECTION_NODE, VALUE_DEVICES, "devices", NODE(device_files[0]),
     KEY_MUST_NAME_RESOURCE | KEY_DECLARES_RESOURCE,
     .help = "The device files of a resource, one for each unit; NVIDIA GPUs are detected as gpu"},
    {SECTION_NODE, VALUE_PATH, "cgroup-root", NODE(cgroup_root), KEY_NONE_IS_UNSET,
     .help = "A cgroup that is handed to capsched to work below"},
    {SECTION_NODE, VALUE_BOOLEAN, "require-cgroups", NODE(require_cgroups), .initial = "no",
     .help =
         "Whether the agent refuses to start without containment, CPU shares and memory limits"},
    {SECTION_NODE, VALUE_BOOLEAN, "outside-use", NODE(counts_outside_use),
     .help = "Whether logins, services and containers count toward the queues; yes for the service "
             "and no for a private agent unless set"},
    {SECTION_NODE, VALUE_BOOLEAN, "close-gpus", NODE(closes_gpus), .initial = "no",
     .help = "Whether the GPUs are closed to logins, so that only tasks can use them"},
    {SECTION_NODE, VALUE_DURATION, "monitor-interval", NODE(monitor_interval),
     .minimum = 10 * USEC_PER_MSEC, .maximum = 3600 * USEC_PER_SEC, .initial = "1s",
     .help = "How often the limits that the kernel does not enforce are checked"},
    {SECTION_NODE, VALUE_TEXT, "health-command", NODE(health_command), KEY_NONE_IS_UNSET,
     .help = "A command that tells whether the node is healthy"},
    {SECTION_NODE, VALUE_PATH, "prolog", NODE(prolog), KEY_NONE_IS_UNSET,
     .help = "A program that root runs before each task"},
    {SECTION_NODE, VALUE_PATH, "epilog", NODE(epilog), KEY_NONE_IS_UNSET,
     .help = "A program that root runs after each task"},
    {SECTION_NODE, VALUE_PATH, "sendmail", NODE(sendmail), KEY_NONE_IS_UNSET,
     .initial = "/usr/sbin/sendmail",
     .help = "The program that mails a notice, run as the job's owner"},
    {SECTION_NODE, VALUE_PATH, "notify-command", NODE(notify_command), KEY_NONE_IS_UNSET,
     .help = "A program that root runs for each notice, in place of sendmail"},
    {SECTION_NODE, VALUE_DURATION, "hook-timeout", NODE(hook_timeout), 0, .minimum = USEC_PER_SEC,
     .initial = "1min", .help = "The time limit of those four programs"},
    {SECTION_NODE, VALUE_SIZE, "ulimit-stack", NODE(least_ulimits[ULIMIT_STACK]),
     KEY_NONE_IS_UNLIMITED,
     .help = "The least limit on stack size that a task gets; its submitter's unless set"},
    {SECTION_NODE, VALUE_COUNT, "ulimit-open-files", NODE(least_ulimits[ULIMIT_OPEN_FILES]),
     KEY_NONE_IS_UNLIMITED,
     .help = "The least limit on open files that a task gets; its submitter's unless set"},
    {SECTION_NODE, VALUE_SIZE, "ulimit-locked-memory", NODE(least_ulimits[ULIMIT_LOCKED_MEMORY]),
     KEY_NONE_IS_UNLIMITED,
     .help = "The least limit on locked memory that a task gets; its submitter's unless set"},
    {SECTION_NODE, VALUE_SIZE, "ulimit-core", NODE(least_ulimits[ULIMIT_CORE]),
     KEY_NONE_IS_UNLIMITED,
     .help = "The least limit on core files that a task gets; its submitter's unless set"},

    {SECTION_SCHEDULER, VALUE_SIZE, "max-task-memory", POLICY(max_task_memory),
     KEY_NONE_IS_UNLIMITED, .minimum = 1, .initial = "unlimited",
     .help = "The most memory that a task may ask for"},
    {SECTION_SCHEDULER, VALUE_SIZE, "max-task-vmem", POLICY(max_task_vmem), KEY_NONE_IS_UNLIMITED,
     .minimum = 1, .initial = "unlimited",
     .help = "The most address space that a task may ask for"},
    {SECTION_SCHEDULER, VALUE_COUNT, "max-task-processes", DRAFT(config.max_task_processes),
     KEY_NONE_IS_UNLIMITED, .minimum = 1, .maximum = 4194304, .initial = "4096",
     .help = "The most processes and threads that a task may have at once; unless this is set, a "
             "task with more than one CPU may have the default for each"},
    {SECTION_SCHEDULER, VALUE_SIZE, "default-task-memory", POLICY(default_task_memory),
     KEY_NONE_IS_UNSET, .minimum = 1,
     .help = "What a task that names no memory starts with; its CPUs times half the node's memory "
             "per CPU unless set"},
    {SECTION_SCHEDULER, VALUE_BOOLEAN, "elastic-memory", DRAFT(config.has_elastic_memory),
     .initial = "yes", .help = "Whether a task that names no memory gets more as it needs more"},
    {SECTION_SCHEDULER, VALUE_MILLI, "vmem-ratio", POLICY(vmem_ratio_milli), KEY_NONE_IS_UNSET,
     .minimum = MILLI, .maximum = MILLI_MAX, .initial = "off",
     .help =
         "Limits the address space of a task that names no vmem to this multiple of its memory"},
    {SECTION_SCHEDULER, VALUE_SIZE, "memory-quantum", POLICY(memory_quantum), KEY_NONE_IS_UNSET,
     .initial = "off", .help = "Memory requests are rounded up to a multiple of this"},
    {SECTION_SCHEDULER, VALUE_PORTIONS, "allotment", POLICY(allotment),
     KEY_MUST_NAME_RESOURCE | KEY_NONE_IS_UNLIMITED,
     .help = "The most that one user may hold with --no-preempt, across all queues"},
    {SECTION_SCHEDULER, VALUE_COUNT, "init-workers", DRAFT(config.init_workers), .minimum = 1,
     .maximum = 64, .initial = "4", .help = "Threads that load the jobs that are next to start"},
    {SECTION_SCHEDULER, VALUE_DURATION, "keep-history", DRAFT(config.keep_history),
     KEY_NONE_IS_UNLIMITED, .initial = "90d",
     .help = "How long the records of ended jobs are kept"},
    {SECTION_SCHEDULER, VALUE_SIZE, "max-state-per-user", DRAFT(config.max_state_per_user_bytes),
     KEY_NONE_IS_UNLIMITED, .minimum = MIB, .initial = "4G",
     .help = "The most that one user's jobs, ended ones included, may take in the database; never "
             "more than a quarter of its file system"},
    {SECTION_SCHEDULER, VALUE_DURATION, "wait-for-missing", DRAFT(config.wait_for_missing),
     KEY_NONE_IS_UNLIMITED, .initial = "1h",
     .help = "How long a job is tried again when a directory, command or account of its has gone "
             "missing"},
    {SECTION_SCHEDULER, VALUE_DURATION, "half-life", POLICY(half_life), .minimum = USEC_PER_SEC,
     .initial = "7d", .help = "After this long, use counts half as much toward whose turn it is"},
    {SECTION_SCHEDULER, VALUE_BOOLEAN, "observe-only", POLICY(observe_only), .initial = "no",
     .help = "Whether reclaims are only logged, and not done"},

    {SECTION_QUEUE, VALUE_PORTIONS, "capacity", QUEUE(capacity),
     KEY_MAY_NAME_RESOURCE | KEY_NONE_IS_UNSET | KEY_NOT_IN_DEFAULTS,
     .help = "The guarantee, as a percentage of the parent's; a part of what the siblings leave "
             "unless set"},
    {SECTION_QUEUE, VALUE_MILLI, "weight", QUEUE(weight_milli), .minimum = 1, .maximum = MILLI_MAX,
     .initial = "1", .help = "The queue's part when siblings with no capacity split what is left"},
    {SECTION_QUEUE, VALUE_PORTIONS, "max-capacity", QUEUE(max_capacity),
     KEY_MAY_NAME_RESOURCE | KEY_NONE_IS_UNLIMITED | KEY_NOT_IN_DEFAULTS,
     .help = "The ceiling on borrowing, as a percentage of the parent's ceiling; 100% unless set"},
    {SECTION_QUEUE, VALUE_DURATION, "reclaim-within", QUEUE(reclaim_within), KEY_INHERITED,
     .initial = "5min",
     .help = "How soon a task that fits the guarantee starts when others have borrowed the room"},
    {SECTION_QUEUE, VALUE_DURATION, "grace", QUEUE(grace), KEY_INHERITED, .initial = "30s",
     .help = "The time that the queue's tasks get between the warning signal and the kill"},
    {SECTION_QUEUE, VALUE_DURATION, "suspend-after", QUEUE(suspend_after),
     KEY_NONE_IS_UNLIMITED | KEY_MAY_BE_NEVER | KEY_INHERITED, .initial = "10min",
     .help = "A borrowed task that has run this long is frozen rather than killed, where that "
             "serves the claim; may be never"},
    {SECTION_QUEUE, VALUE_DURATION, "least-turn", QUEUE(least_turn), KEY_INHERITED,
     .minimum = USEC_PER_SEC, .initial = "2h",
     .help = "How long a task runs before it can be interrupted for someone else's turn"},
    {SECTION_QUEUE, VALUE_BOOLEAN, "kill-to-share", QUEUE(kill_to_share), KEY_INHERITED,
     .initial = "no",
     .help = "Whether a task that freezing would not help, such as one on a GPU, is requeued for a "
             "teammate's part or for a turn"},
    {SECTION_QUEUE, VALUE_BOOLEAN, "preemptible", QUEUE(preemptible), KEY_INHERITED,
     .initial = "yes",
     .help = "With no, tasks start only within the guarantee and are never reclaimed"},
    {SECTION_QUEUE, VALUE_BOOLEAN, "priorities", QUEUE(priorities), KEY_INHERITED, .initial = "no",
     .help = "Whether jobs go by priority before the order of submission"},
    {SECTION_QUEUE, VALUE_PERCENT, "min-user-share", QUEUE(min_user_share), KEY_INHERITED,
     .initial = "0%",
     .help = "The least share of the queue that a user is limited to: 0% is equal shares, and 100% "
             "is first come, first served"},
    {SECTION_QUEUE, VALUE_PORTIONS, "user-max", QUEUE(user_max),
     KEY_MAY_NAME_RESOURCE | KEY_NONE_IS_UNLIMITED | KEY_INHERITED,
     .help = "The most that one user may hold in the queue, as a percentage of the whole"},
    {SECTION_QUEUE, VALUE_COUNT, "init-jobs-per-user", QUEUE(init_jobs_per_user), KEY_INHERITED,
     .minimum = 1, .maximum = 10000, .initial = "2",
     .help = "How many of a user's next jobs are kept loaded"},
    {SECTION_QUEUE, VALUE_COUNT, "max-jobs", QUEUE(max_jobs), KEY_NONE_IS_UNLIMITED | KEY_INHERITED,
     .initial = "unlimited", .help = "The most unfinished jobs that the queue accepts"},
    {SECTION_QUEUE, VALUE_COUNT, "max-jobs-per-user", QUEUE(max_jobs_per_user),
     KEY_NONE_IS_UNLIMITED | KEY_INHERITED, .initial = "unlimited",
     .help = "The most unfinished jobs that the queue accepts from one user"},
    {SECTION_QUEUE, VALUE_DURATION, "default-time", QUEUE(default_time),
     KEY_NONE_IS_UNLIMITED | KEY_INHERITED, .minimum = USEC_PER_MSEC, .initial = "unlimited",
     .help = "The time limit of a job that names none"},
    {SECTION_QUEUE, VALUE_DURATION, "max-time", QUEUE(max_time),
     KEY_NONE_IS_UNLIMITED | KEY_INHERITED, .minimum = USEC_PER_MSEC, .initial = "unlimited",
     .help = "The longest time limit that a job may have"},
    {SECTION_QUEUE, VALUE_PEOPLE, "submit-acl", QUEUE(submit_acl),
     .help = "Users and @groups who may submit here and below; everyone, if no queue on the path "
             "sets it"},
    {SECTION_QUEUE, VALUE_PEOPLE, "admin-acl", QUEUE(admin_acl),
     .help = "Users and @groups who may change other people's jobs here and below"},
    {SECTION_QUEUE, VALUE_PEOPLE, "default-for", QUEUE(default_for),
     .help = "Users and @groups whose jobs come here when they name no queue"},
    {SECTION_QUEUE, VALUE_ALIASES, "aliases", QUEUE(aliases), KEY_NOT_IN_DEFAULTS,
     .help = "Other names for this leaf, such as the partitions that people's scripts name"},
    {SECTION_QUEUE, VALUE_UNITS, "units", QUEUE(units), KEY_NOT_IN_DEFAULTS,
     .help = "Patterns of the services, scopes and slices whose use counts as this leaf's"},
    {SECTION_QUEUE, VALUE_BOOLEAN, "reclaim-outside", QUEUE(reclaim_outside), KEY_INHERITED,
     .initial = "no",
     .help = "Whether the queue's outside use beyond its guarantee may be ended for another "
             "queue's claim"},
    {SECTION_QUEUE, VALUE_STOPPED, "state", QUEUE(stopped), KEY_INHERITED, .initial = "running",
     .help = "A queue that is stopped refuses new jobs and finishes those that it has"},

    {SECTION_USER, VALUE_MILLI, "weight", USER(weight_milli), .minimum = 1, .maximum = MILLI_MAX,
     .help = "Scales the user's share of every queue; 1 unless set"},
    {SECTION_USER, VALUE_PORTIONS, "allotment", USER(allotment),
     KEY_MUST_NAME_RESOURCE | KEY_NONE_IS_UNLIMITED,
     .help = "Replaces the scheduler's allotment for this user"},
    {SECTION_USER, VALUE_STOPPED, "state", USER(stopped),
     .help = "A user who is stopped submits and starts nothing. Their running tasks go on, and the "
             "others wait"},

    {SECTION_USER_IN_QUEUE, VALUE_MILLI, "weight", USER(weight_milli), .minimum = 1,
     .maximum = MILLI_MAX, .help = "Scales the user's share of this queue"},
    {SECTION_USER_IN_QUEUE, VALUE_PORTIONS, "user-max", USER(user_max),
     KEY_MAY_NAME_RESOURCE | KEY_NONE_IS_UNLIMITED,
     .help = "Replaces the queue's user-max for this user"},

    {SECTION_CLUSTER, VALUE_ENDPOINTS, "etcd", CLUSTER(endpoints), KEY_NONE_IS_UNSET,
     .help = "The client URLs of etcd's members, tried in this order; the machine is on its own "
             "unless set"},
    {SECTION_CLUSTER, VALUE_NAME, "name", CLUSTER(name), .initial = "capsched",
     .help = "The cluster's name, which is part of its keys in etcd"},
    {SECTION_CLUSTER, VALUE_PATH, "ca-file", CLUSTER(ca_file), KEY_NONE_IS_UNSET,
     .help = "The only authority that may have signed etcd's certificate; the system's "
             "authorities unless set"},
    {SECTION_CLUSTER, VALUE_PATH, "cert-file", CLUSTER(cert_file), KEY_NONE_IS_UNSET,
     .help = "The certificate that this node shows etcd, as PEM"},
    {SECTION_CLUSTER, VALUE_PATH, "key-file", CLUSTER(key_file), KEY_NONE_IS_UNSET,
     .help = "That certificate's private key, as PEM with no passphrase"},
    {SECTION_CLUSTER, VALUE_BOOLEAN, "allow-plain-http", DRAFT(allow_plain_http), .initial = "no",
     .help = "Whether an endpoint may do without TLS, though whoever can reach etcd can then run "
             "jobs as anyone"},
    {SECTION_CLUSTER, VALUE_DURATION, "lost-after", CLUSTER(lost_after), .initial = "60s",
     .help = "How long a silent node is waited for before its tasks are run elsewhere; from 5s to "
             "30d"},
    {SECTION_CLUSTER, VALUE_BOOLEAN, "may-lead", CLUSTER(may_lead), .initial = "yes",
     .help = "With no, this node neither stands for election nor keeps a copy of the history"},
};
/* NOLINTEND(bugprone-sizeof-expression) */

const size_t config_key_count = ARRAY_SIZE(config_keys);

bool key_belongs_in(const struct config_key *key, enum section_kind section) {
    if (section == SECTION_DEFAULTS)
        return key->section == SECTION_QUEUE && !(key->flags & KEY_NOT_IN_DEFAULTS);
    return key->section == section;
}

const struct config_key *key_find(enum section_kind section, const char *name) {
    for (size_t i = 0; i < config_key_count; i++)
        if (key_belongs_in(&config_keys[i], section) && text_equal(config_keys[i].name, name))
            return &config_keys[i];
    return NULL;
}
