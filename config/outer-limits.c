/* In each hierarchy this finds the cgroup that tasks go below, and takes the least of its limits
 * and its ancestors'. The configuration is read before the keeper is known, so the service's
 * cgroup is found by its name. */
#include "config/outer-limits.h"

#include "base/file.h"
#include "base/text.h"
#include "cgroup/group.h"
#include "cgroup/ownership.h"

#include <fcntl.h>
#include <glob.h>

#define MOUNTS "/sys/fs/cgroup"
#define AGENT_UNIT "/capsched.service"
#define TASKS_UNIT "/capsched-tasks.service"

/* In all of these a cgroup is a path below `mount`, and the top is "". */

static bool exists(const char *mount, const char *cgroup) {
    return access(group_path_format("%s%s", mount, cgroup).text, F_OK) == 0;
}

static void go_up(struct group_path *cgroup) {
    char *slash = strrchr(cgroup->text, '/');
    *(slash ?: cgroup->text) = '\0';
}

static struct group_path without_last_slash(const char *path) {
    struct group_path tidy = group_path_format("%s", path);
    for (size_t length = strlen(tidy.text); length > 0 && tidy.text[length - 1] == '/'; length--)
        tidy.text[length - 1] = '\0';
    return tidy;
}

/* A container without a cgroup namespace sees whole paths, but has only its own part mounted. */
static struct group_path as_mounted(const char *mount, const char *cgroup) {
    while (*cgroup && !exists(mount, cgroup))
        cgroup = strchrnul(cgroup + 1, '/');
    return without_last_slash(cgroup);
}

/* Leaves `cgroup` alone if the unit has none in this hierarchy. Its slice may be any. */
static int find_tasks_unit(const char *mount, struct group_path *cgroup) {
    if (exists(mount, group_path_format("%s" TASKS_UNIT, cgroup->text).text)) {
        *cgroup = group_path_format("%s" TASKS_UNIT, cgroup->text);
        return 0;
    }
    const struct group_path pattern =
        group_path_format("%s/*.slice{,/*.slice{,/*.slice}}" TASKS_UNIT, mount);
    glob_t found = {0};
    const int r = glob(pattern.text, GLOB_BRACE, NULL, &found);
    if (r == 0)
        *cgroup = group_path_format("%s", found.gl_pathv[0] + strlen(mount));
    globfree(&found);
    return r == GLOB_NOSPACE ? -ENOMEM : 0;
}

/* The setting may be a directory, which on v1 stands for the same path in every hierarchy. */
static void follow_cgroup_root(const char *mount, const char *setting, struct group_path *cgroup) {
    const char *path = setting;
    if (cgroup_path_is_within(setting, MOUNTS)) {
        path += strlen(MOUNTS);
        if (*path && !exists(mount, path))
            path = strchrnul(path + 1, '/');
    }
    const struct group_path named = without_last_slash(path);
    if (*named.text && exists(mount, named.text) &&
        (cgroup_path_is_within(named.text, cgroup->text) ||
         cgroup_path_is_within(cgroup->text, named.text)))
        *cgroup = named;
}

struct setting_text {
    char text[8192];
};

/* Empty if the hierarchy has no such file. */
static struct setting_text read_setting(const char *directory, const char *name) {
    struct setting_text setting = {""};
    if (file_read_into(AT_FDCWD, group_path_format("%s/%s", directory, name).text, setting.text,
                       sizeof(setting.text)) < 0)
        setting.text[0] = '\0';
    return setting;
}

/* For no limit the kernel writes "max" or -1. */
static void lower(int64_t *limit, int64_t value) {
    if (value > 0)
        *limit = MIN(*limit, value);
}

static int64_t number_in(const char *text) {
    return strtoll(text, NULL, 10);
}

static void lower_by_quota(int64_t *cpus_milli, int64_t quota_usec, int64_t period_usec) {
    if (quota_usec > 0 && period_usec > 0)
        lower(cpus_milli, mul_div(quota_usec, MILLI, period_usec));
}

/* Such as "0-3,8". */
static int64_t count_listed_cpus(const char *list) {
    int64_t count = 0;
    while (*list >= '0' && *list <= '9') {
        char *end;
        const int64_t first = strtoll(list, &end, 10);
        const int64_t last = *end == '-' ? strtoll(end + 1, &end, 10) : first;
        count += last - first + 1;
        list = end + (*end == ',');
    }
    return count;
}

static void read_v2_limits(const char *directory, struct outer_limits *limits) {
    lower(&limits->memory_bytes, number_in(read_setting(directory, "memory.max").text));
    lower(&limits->memory_bytes, number_in(read_setting(directory, "memory.high").text));
    const struct setting_text quota = read_setting(directory, "cpu.max");
    lower_by_quota(&limits->cpus_milli, number_in(quota.text),
                   number_in(strchrnul(quota.text, ' ')));
    lower(&limits->cpus_milli,
          count_listed_cpus(read_setting(directory, "cpuset.cpus.effective").text) * MILLI);
}

/* memory.stat also knows of the limits above the part that is mounted. */
static void read_v1_limits(const char *directory, struct outer_limits *limits) {
    lower(&limits->memory_bytes, number_in(read_setting(directory, "memory.limit_in_bytes").text));
    lower(&limits->memory_bytes,
          keyed_number(read_setting(directory, "memory.stat").text, "hierarchical_memory_limit"));
    lower_by_quota(&limits->cpus_milli, number_in(read_setting(directory, "cpu.cfs_quota_us").text),
                   number_in(read_setting(directory, "cpu.cfs_period_us").text));
}

static bool can_limit(const char *controllers) {
    return !*controllers || strstr(controllers, "memory") || strstr(controllers, "cpu");
}

static struct group_path find_mount(const char *root, const char *controllers) {
    const struct group_path mounts = group_path_format("%s" MOUNTS, root);
    if (*controllers)
        return group_path_format("%s/%.*s", mounts.text, (int)strcspn(controllers, ","),
                                 controllers);
    return exists(mounts.text, "/unified") ? group_path_format("%s/unified", mounts.text) : mounts;
}

static int read_hierarchy(const struct outer_limits_options *options, const char *controllers,
                          const char *own, struct outer_limits *limits) {
    const struct group_path mount = find_mount(options->root, controllers);
    struct group_path cgroup = as_mounted(mount.text, own);
    /* What is set on the agent's own unit binds no task. */
    if (text_equal(strrchr(cgroup.text, '/') ?: "", AGENT_UNIT))
        go_up(&cgroup);
    if (options->is_for_service && find_tasks_unit(mount.text, &cgroup) < 0)
        return -ENOMEM;
    if (options->cgroup_root)
        follow_cgroup_root(mount.text, options->cgroup_root, &cgroup);

    for (;; go_up(&cgroup)) {
        const struct group_path directory = group_path_format("%s%s", mount.text, cgroup.text);
        (*controllers ? read_v1_limits : read_v2_limits)(directory.text, limits);
        if (!*cgroup.text)
            return 0;
    }
}

int outer_limits_read(const struct outer_limits_options *options, struct outer_limits *ret_limits) {
    *ret_limits = (struct outer_limits){UNLIMITED, UNLIMITED};
    AUTO_FREE char *lines = NULL;
    int r = file_read(AT_FDCWD, group_path_format("%s/proc/self/cgroup", options->root).text,
                      (size_t)MIB, &lines, NULL);
    if (r < 0) /* a kernel without cgroups has no such file */
        return r == -ENOENT ? 0 : r;
    struct outer_limits_options ours = *options;
    ours.is_for_service |= strstr(lines, AGENT_UNIT "\n") != NULL;

    /* Each line is "NUMBER:CONTROLLERS:PATH", with no controllers for v2. */
    for (char *rest = lines; r == 0 && rest;) {
        char *line = strsep(&rest, "\n");
        (void)strsep(&line, ":");
        const char *controllers = strsep(&line, ":");
        if (line && can_limit(controllers))
            r = read_hierarchy(&ours, controllers, line, ret_limits);
    }
    return r;
}
