/* All use of libcgroup. It is kept away from v2, where it writes above the cgroup that we were
 * given. Groups are named from the hierarchy's root. Without libcgroup all fail with -ENOSYS. */
#pragma once

#include <sys/types.h>

int v1_init(void);
/* Where `controller` is mounted and which group `pid` is in there; -ENOENT if it is not mounted. */
int v1_locate(const char *controller, pid_t pid, char **ret_mount, char **ret_group);
int v1_make_group(const char *controller, const char *group);
int v1_set_value(const char *controller, const char *group, const char *file, const char *text);
