/* The one-writer rule: which cgroup of a hierarchy, if any, was handed to us. No I/O. */
#pragma once

#include <stdbool.h>

/* Cgroups are paths from the hierarchy's root, which is "". */
struct ownership_facts {
    const char *own;       /* where the keeper was started */
    const char *delegated; /* the cgroup that systemd delegated to it, or NULL */
    const char *named;     /* the `cgroup-root` setting, or NULL */
    bool privileged;
};

enum ownership {
    OWNERSHIP_DELEGATED, /* `own` */
    OWNERSHIP_TOP,       /* `own`, the root */
    OWNERSHIP_NAMED,     /* `named` */
    OWNERSHIP_REFUSED_MANAGED,
    OWNERSHIP_REFUSED_UNPRIVILEGED,
    OWNERSHIP_REFUSED_OUTSIDE, /* using `named` would take processes out of `own` */
};

enum ownership ownership_decide(const struct ownership_facts *facts);
/* Whether `path` is `ancestor` or below it. */
bool cgroup_path_is_within(const char *path, const char *ancestor);
