/* What it takes to start a job's tasks: the large part of a job, which is in memory only while the
 * job is about to run or runs.
 *
 * Its description is a JSON object with command, name, directory, output, error, umask, gid,
 * groups, unlisted_groups, group, terminal, user_is_named, ulimits, found, mount_points, after and
 * after_any. */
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
    struct list idle_link; /* see launch_loader_review() */
    struct job *job;
    char **command;
    char **environment;
    char *script;
    char *name; /* as submitted, so that renaming the job does not move its output */
    char *directory;
    char *output; /* patterns; NULL for an attached job */
    char *error;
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

/* `script` may be NULL. Both are safe on any thread. */
int job_launch_new(const json_t *description, const json_t *environment, const char *script,
                   struct job_launch **ret_launch);
int job_launch_parse(const char *description, const char *environment, const char *script,
                     struct job_launch **ret_launch);
void job_launch_free(struct job_launch *launch);
DEFINE_AUTO(struct job_launch *, job_launch_free);
