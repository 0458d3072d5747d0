/* The one-writer rule: which cgroup of a hierarchy, if any, was handed to us. No I/O. */
#pragma once

#include <stdbool.h>

/* Cgroups are paths from the hierarchy's root, which is "". */
struct claim_facts {
    const char *own;       /* where the keeper was started */
    const char *delegated; /* the cgroup that systemd delegated to it, or NULL */
    const char *named;     /* the `cgroup-root` setting, or NULL */
    bool privileged;
};

enum claim {
    CLAIM_DELEGATED, /* `own` */
    CLAIM_TOP,       /* `own`, the root */
    CLAIM_NAMED,     /* `named` */
    CLAIM_REFUSED_MANAGED,
    CLAIM_REFUSED_UNPRIVILEGED,
    CLAIM_REFUSED_OUTSIDE, /* using `named` would take processes out of `own` */
};

enum claim claim_decide(const struct claim_facts *facts);
/* Whether `path` is `ancestor` or below it. */
bool claim_path_within(const char *path, const char *ancestor);
