#include "base/ulimits.h"

#include "base/cleanup.h"
#include "base/macro.h"

#include <stdio.h>
#include <sys/stat.h>

const int ulimit_resources[ULIMIT_COUNT] = {
    [ULIMIT_STACK] = RLIMIT_STACK,
    [ULIMIT_OPEN_FILES] = RLIMIT_NOFILE,
    [ULIMIT_LOCKED_MEMORY] = RLIMIT_MEMLOCK,
    [ULIMIT_CORE] = RLIMIT_CORE,
};

const struct ulimits ulimits_default = {{
    [ULIMIT_STACK] = {8 * MIB, RLIM_INFINITY},
    [ULIMIT_OPEN_FILES] = {1024, 524288},
    [ULIMIT_LOCKED_MEMORY] = {8 * MIB, 8 * MIB},
    [ULIMIT_CORE] = {0, RLIM_INFINITY},
}};

struct ulimits_text ulimits_format(const struct ulimits *limits) {
    struct ulimits_text result;
    size_t length = 0;
    for (size_t i = 0; i < ULIMIT_COUNT; i++)
        length += (size_t)snprintf(result.text + length, sizeof result.text - length, "%s%lld %lld",
                                   i > 0 ? " " : "", (long long)limits->of[i].rlim_cur,
                                   (long long)limits->of[i].rlim_max);
    return result;
}

static bool take_number(const char **text, rlim_t *ret_number) {
    char *end = NULL;
    *ret_number = (rlim_t)strtoll(*text, &end, 10);
    const bool is_number = end != *text;
    *text = end;
    return is_number;
}

struct ulimits ulimits_parse(const char *text) {
    struct ulimits limits;
    for (size_t i = 0; i < ULIMIT_COUNT; i++)
        if (!text || !take_number(&text, &limits.of[i].rlim_cur) ||
            !take_number(&text, &limits.of[i].rlim_max))
            return ulimits_default;
    return limits;
}

struct ulimits ulimits_of_process(pid_t pid, uid_t uid) {
    struct ulimits limits;
    for (size_t i = 0; i < ULIMIT_COUNT; i++)
        if (pid <= 0 || prlimit(pid, ulimit_resources[i], NULL, &limits.of[i]) < 0)
            return ulimits_default;
    /* The process may have run a set-user-ID program, or its number may have gone to another's. */
    char path[32];
    struct stat status;
    (void)snprintf(path, sizeof path, "/proc/%d", pid);
    return stat(path, &status) == 0 && status.st_uid == uid ? limits : ulimits_default;
}

void ulimits_raise(struct ulimits *limits, const int64_t least[ULIMIT_COUNT]) {
    for (size_t i = 0; i < ULIMIT_COUNT; i++) {
        const rlim_t granted = least[i] == UNLIMITED ? RLIM_INFINITY : (rlim_t)least[i];
        limits->of[i].rlim_cur = MAX(limits->of[i].rlim_cur, granted);
        limits->of[i].rlim_max = MAX(limits->of[i].rlim_max, granted);
    }
}
