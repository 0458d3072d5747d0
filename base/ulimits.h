/* The resource limits that a task takes over from its submitter. */
#pragma once

#include "base/units.h"

#include <sys/resource.h>
#include <sys/types.h>

enum ulimit {
    ULIMIT_STACK,
    ULIMIT_OPEN_FILES,
    ULIMIT_LOCKED_MEMORY,
    ULIMIT_CORE,
    ULIMIT_COUNT,
};

struct ulimits {
    struct rlimit of[ULIMIT_COUNT];
};

/* For setrlimit(). */
extern const int ulimit_resources[ULIMIT_COUNT];
/* The kernel's initial limits, with systemd's for open files. */
extern const struct ulimits ulimits_default;

struct ulimits_text {
    char text[ULIMIT_COUNT * 2 * sizeof "18446744073709551615"];
};

/* Each soft and hard limit in turn, with -1 for none: "8388608 -1 1024 524288 ...". */
struct ulimits_text ulimits_format(const struct ulimits *limits);
/* The defaults if `text` is NULL or is not such a list. */
struct ulimits ulimits_parse(const char *text);

/* The limits of a process, or the defaults unless it belongs to `uid`. */
struct ulimits ulimits_of_process(pid_t pid, uid_t uid);
/* Raises the soft and the hard limits to `least`, which may be UNLIMITED. */
void ulimits_raise(struct ulimits *limits, const int64_t least[ULIMIT_COUNT]);
