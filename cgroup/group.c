#include "cgroup/group.h"

#include "base/array.h"
#include "base/file.h"
#include "base/text.h"

#include <dirent.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <sys/stat.h>

const char *const controller_names[CONTROLLER_COUNT] = {
    [CONTROLLER_CPU] = "cpu",         [CONTROLLER_MEMORY] = "memory",
    [CONTROLLER_PIDS] = "pids",       [CONTROLLER_IO] = "io",
    [CONTROLLER_FREEZER] = "freezer", [CONTROLLER_CPUACCT] = "cpuacct",
    [CONTROLLER_DEVICES] = "devices",
};

DEFINE_AUTO(DIR *, closedir);

struct group_path group_full_name(const struct hierarchy *hierarchy, const char *group) {
    const char *top = text_equal(hierarchy->top, GROUP_TOP) ? "" : hierarchy->top;
    const char *below = text_equal(group, GROUP_TOP) ? "" : group;
    return group_path_format("%s%s%s%s%s", hierarchy->base, *top ? "/" : "", top, *below ? "/" : "",
                             below);
}

static struct group_path directory_of(const struct hierarchy *hierarchy, const char *group) {
    if (text_equal(group, GROUP_TOP))
        return group_path_format("%s", hierarchy->top);
    return group_path_format("%s/%s", hierarchy->top, group);
}

static struct group_path file_of(const struct hierarchy *hierarchy, const char *group,
                                 const char *file) {
    return group_path_format("%s/%s/%s", hierarchy->top, group, file);
}

int group_open(const struct hierarchy *hierarchy, const char *group, const char *file, int flags) {
    const int fd =
        openat(hierarchy->base_fd, file_of(hierarchy, group, file).text, flags | O_CLOEXEC);
    return fd < 0 ? -errno : fd;
}

bool group_has(const struct hierarchy *hierarchy, const char *group, const char *file) {
    return faccessat(hierarchy->base_fd, file_of(hierarchy, group, file).text, F_OK, 0) == 0;
}

int group_read(const struct hierarchy *hierarchy, const char *group, const char *file, char *buffer,
               size_t size) {
    const ssize_t length =
        file_read_into(hierarchy->base_fd, file_of(hierarchy, group, file).text, buffer, size);
    return length < 0 ? (int)length : 0;
}

int group_write(const struct hierarchy *hierarchy, const char *group, const char *file,
                const char *text) {
    return file_write(hierarchy->base_fd, file_of(hierarchy, group, file).text, text);
}

int group_write_number(const struct hierarchy *hierarchy, const char *group, const char *file,
                       int64_t value) {
    char text[24];
    (void)snprintf(text, sizeof(text), "%" PRId64, value);
    return group_write(hierarchy, group, file, text);
}

static int64_t leading_number(const char *text) {
    char *end;
    const int64_t value = strtoll(text, &end, 10);
    return end == text || value < 0 ? CGROUP_UNKNOWN : value;
}

int64_t group_read_number(const struct hierarchy *hierarchy, const char *group, const char *file) {
    char text[32];
    if (group_read(hierarchy, group, file, text, sizeof(text)) < 0)
        return CGROUP_UNKNOWN;
    return leading_number(text);
}

int64_t keyed_number(const char *text, const char *key) {
    for (const char *line = text; *line; line += strspn(line, "\n")) {
        const char *rest = text_after(line, key);
        if (rest && *rest == ' ')
            return leading_number(rest);
        line += strcspn(line, "\n");
    }
    return CGROUP_UNKNOWN;
}

int group_make_leaf(const struct hierarchy *hierarchy, const char *group) {
    return mkdirat(hierarchy->base_fd, directory_of(hierarchy, group).text, 0755) < 0 ? -errno : 0;
}

int group_children(const struct hierarchy *hierarchy, const char *group, char ***ret_names) {
    AUTO_CLOSE int fd = group_open(hierarchy, group, ".", O_RDONLY | O_DIRECTORY);
    if (fd < 0)
        return fd;
    AUTO(closedir) DIR *directory = fdopendir(fd);
    if (!directory)
        return -errno;
    (void)move_fd(&fd);

    AUTO(strings_free) char **names = NULL;
    for (const struct dirent *entry; (entry = readdir(directory));) {
        if (entry->d_type != DT_DIR || text_equal(entry->d_name, ".") ||
            text_equal(entry->d_name, ".."))
            continue;
        if (strings_append(&names, entry->d_name) < 0)
            return -ENOMEM;
    }
    *ret_names = MOVE(names);
    return 0;
}

/* Adds to `groups` every group below those in it, each after its parent. */
static int add_descendants(const struct hierarchy *hierarchy, char ***groups) {
    for (size_t i = 0; (*groups)[i]; i++) {
        AUTO(strings_free) char **names = NULL;
        const int r = group_children(hierarchy, (*groups)[i], &names);
        if (r < 0 && r != -ENOENT)
            return r;
        for (char **name = names; name && *name; name++)
            if (strings_append(groups, group_path_format("%s/%s", (*groups)[i], *name).text) < 0)
                return -ENOMEM;
    }
    return 0;
}

int group_remove(const struct hierarchy *hierarchy, const char *group) {
    const int r = unlinkat(hierarchy->base_fd, directory_of(hierarchy, group).text, AT_REMOVEDIR);
    return r < 0 && errno != ENOENT ? -errno : 0;
}

int group_remove_all(const struct hierarchy *hierarchy, const char *group) {
    int r = group_remove(hierarchy, group);
    if (r != -EBUSY)
        return r;
    AUTO(strings_free) char **groups = NULL;
    r = strings_append(&groups, group);
    if (r == 0)
        r = add_descendants(hierarchy, &groups);
    for (size_t i = strings_count(groups); r == 0 && i > 0; i--)
        r = group_remove(hierarchy, groups[i - 1]);
    return r;
}

static int add_listed(const char *text, struct pid_list *list) {
    int r = 0;
    for (char *end; r == 0; text = end) {
        const pid_t pid = (pid_t)strtol(text, &end, 10);
        if (end == text)
            break;
        if (pid > 0) /* a process outside our PID namespace shows as 0 */
            r = pid_list_add(list, pid);
    }
    return r;
}

int group_list(const struct hierarchy *hierarchy, const char *group, struct pid_list *list) {
    AUTO_FREE char *text = NULL;
    const struct group_path path = file_of(hierarchy, group, "cgroup.procs");
    const int r = file_read(hierarchy->base_fd, path.text, SIZE_MAX, &text, NULL);
    /* It is gone, or it is threaded and its parent lists its processes. */
    if (r == -ENOENT || r == -ENODEV || r == -EOPNOTSUPP)
        return 0;
    return r < 0 ? r : add_listed(text, list);
}

int group_list_all(const struct hierarchy *hierarchy, const char *group, struct pid_list *list) {
    struct stat status;
    if (fstatat(hierarchy->base_fd, directory_of(hierarchy, group).text, &status, 0) < 0)
        return errno == ENOENT ? 0 : -errno;
    if (status.st_nlink <= 2) /* it has no subdirectory */
        return group_list(hierarchy, group, list);

    AUTO(strings_free) char **groups = NULL;
    int r = strings_append(&groups, group);
    if (r == 0)
        r = add_descendants(hierarchy, &groups);
    for (size_t i = 0; r == 0 && groups[i]; i++)
        r = group_list(hierarchy, groups[i], list);
    return r;
}
