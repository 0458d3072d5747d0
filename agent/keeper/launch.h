/* What a new process needs to become a task, and the form in which that reaches it. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <sys/types.h>

/* In the strings, NULL and "" are the same; a decoded launch has no NULL. */
struct launch {
    uid_t uid;
    gid_t gid;
    const gid_t *groups;
    size_t n_groups;
    mode_t umask;
    bool append;
    bool terminal;
    int oom_score; /* 0, OOM_SCORE_GUARANTEED or OOM_SCORE_BORROWED */
    const char *directory;
    const char *output_path;
    const char *error_path;
    const char *text; /* a script that runs in place of command[0], or a note.
                       * A note with a command also has the copy of that script removed. */
    char *const *command;
    char *const *environment;
    const char *ulimits;      /* as from ulimits_format(); the defaults if empty */
    const char *copy_name;    /* the start of the name of a script's copy; see script.h */
    const char *mount_points; /* those that must be mounted, a line each */
};

int launch_encode(const struct launch *launch, void **ret_data, size_t *ret_bytes);
/* Adds to the end of an encoded launch's environment. */
int launch_add_variable(void **data, size_t *bytes, const char *variable);
/* The result, for free(), points into `data`, which is aligned as from malloc(). Errors: -EBADMSG,
 * -ENOMEM. */
int launch_decode(const void *data, size_t bytes, struct launch **ret_launch);
