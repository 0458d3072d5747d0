#include "cgroup/sweep.h"

#include "base/file.h"
#include "cgroup/group.h"

#include <fcntl.h>
#include <fts.h>
#include <string.h>

#define PROCS_MAX_BYTES ((size_t)(64 * MIB))

/* A group that has gone is no failure. */
static int unless_gone(int r) {
    return r == -ENOENT || r == -ENODEV ? 0 : r;
}

static int set_frozen(const struct cgroup_freezer *freezer, const char *path, bool frozen) {
    AUTO_CLOSE int group = open(path, O_PATH | O_DIRECTORY | O_CLOEXEC);
    if (group < 0)
        return unless_gone(-errno);
    return unless_gone(freezer->version == 2
                           ? file_write(group, "cgroup.freeze", frozen ? "1" : "0")
                           : file_write(group, "freezer.state", frozen ? "FROZEN" : "THAWED"));
}

static int walk_groups(const char *top, cgroup_group_found_t *found, void *userdata) {
    char *const roots[] = {(char *)top, NULL};
    FTS *walk = fts_open(roots, FTS_PHYSICAL | FTS_NOCHDIR | FTS_NOSTAT, NULL);
    if (!walk)
        return -errno;
    int r = 0;
    for (const FTSENT *entry; (entry = fts_read(walk));) {
        const int result =
            entry->fts_info == FTS_D ? found(userdata, entry->fts_name, entry->fts_path) : 0;
        r = r < 0 ? r : result;
    }
    (void)fts_close(walk);
    return r;
}

int cgroup_freezer_each(const struct cgroup_freezer *freezer, cgroup_group_found_t *found,
                        void *userdata) {
    return walk_groups(freezer->directory, found, userdata);
}

struct sweep {
    const struct cgroup_freezer *freezer;
    bool (*is_wanted)(void *userdata, const char *name);
    void *userdata;
};

static int freeze_if_wanted(void *userdata, const char *name, const char *path) {
    const struct sweep *sweep = userdata;
    return sweep->is_wanted(sweep->userdata, name) ? set_frozen(sweep->freezer, path, true) : 0;
}

int cgroup_freezer_sweep(const struct cgroup_freezer *freezer,
                         bool (*is_wanted)(void *userdata, const char *name), void *userdata) {
    struct sweep sweep = {freezer, is_wanted, userdata};
    return cgroup_freezer_each(freezer, freeze_if_wanted, &sweep);
}

int cgroup_freezer_thaw(const struct cgroup_freezer *freezer, const char *path) {
    return set_frozen(freezer, path, false);
}

static int add_processes(void *userdata, UNUSED const char *name, const char *path) {
    struct pid_list *list = userdata;
    AUTO_CLOSE int group = open(path, O_PATH | O_DIRECTORY | O_CLOEXEC);
    AUTO_FREE char *text = NULL;
    const int r =
        group < 0 ? -errno : file_read(group, "cgroup.procs", PROCS_MAX_BYTES, &text, NULL);
    if (r < 0 || !text)
        return unless_gone(r);
    char *state = NULL;
    for (const char *line = strtok_r(text, "\n", &state); line;
         line = strtok_r(NULL, "\n", &state)) {
        /* One that is in no PID namespace of ours shows as 0. */
        const pid_t pid = (pid_t)strtol(line, NULL, 10);
        if (pid > 0 && pid_list_add(list, pid) < 0)
            return -ENOMEM;
    }
    return 0;
}

int cgroup_freezer_list(const char *path, struct pid_list *list) {
    return walk_groups(path, add_processes, list);
}
