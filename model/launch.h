/* What it takes to start a job's tasks: the large part of a job, which is in memory only while the
 * job is about to run or runs.
 *
 * On disk and in etcd it is a description, an environment and a script. The description is a JSON
 * object with the fields of fields.c whose home is the launch, and with groups, unlisted_groups,
 * ulimits and found. */
#pragma once

#include "base/json.h"
#include "base/list.h"
#include "base/output-pattern.h"
#include "base/ulimits.h"

/* Who a task runs as. */
struct credentials {
    uid_t uid;
    gid_t gid;
    gid_t *groups;
    size_t n_groups;
};

/* What the submitter saw to be there, if they looked. */
struct findings {
    bool were_made;
    bool has_output;
    bool has_command;
};

struct job_launch {
    struct list idle_link; /* these two are the controller's; see launch_loader_review() */
    struct job *job;
    char **command;
    char **environment;
    char **variables; /* NAME=PATTERN */
    char *script;
    char *name; /* as submitted, so that renaming the job does not move its output */
    char *directory;
    char *output; /* patterns; NULL for an attached job */
    char *error;
    char *output_mode; /* NULL, "append" or "truncate" */
    char *notify;      /* NULL, or a list for notify_parse_events() */
    char *notify_to;
    char *limit_signal_to;      /* NULL, or one of signal_target_names */
    usec_t limit_signal_before; /* each of these three is 0 if it was not given */
    uint32_t limit_signal;
    uint32_t reclaim_signal;
    char *group;        /* in a cluster, the name of `gid` */
    char *mount_points; /* NULL, or those of its directory and output files, a line each */
    struct credentials credentials; /* without the uid, which is the owner's */
    gid_t *unlisted_groups;         /* see account_find_unlisted_groups() */
    size_t n_unlisted_groups;
    struct ulimits ulimits;
    struct findings findings;
    mode_t umask;
    bool terminal;
    bool user_is_named; /* the submitter had an account on this machine, not only a number */
};

/* The part of a description that Submit's parameters give. NULL without memory. */
json_t *job_description_new(const json_t *parameters);
/* The part that a cluster's node needs. NULL without memory. */
json_t *job_description_for_node(const struct job_launch *launch);

/* `script` may be NULL. Both are safe on any thread, and give -EBADMSG for what makes no sense. */
int job_launch_new(const json_t *description, const json_t *environment, const char *script,
                   struct job_launch **ret_launch);
int job_launch_parse(const char *description, const char *environment, const char *script,
                     struct job_launch **ret_launch);
void job_launch_free(struct job_launch *launch);
DEFINE_AUTO(struct job_launch *, job_launch_free);
