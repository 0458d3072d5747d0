#include "cgroup/sweep.h"

#include "base/file.h"

#include <fcntl.h>
#include <fts.h>

static int freeze(const struct cgroup_freezer *freezer, const char *group_path) {
    AUTO_CLOSE int group = open(group_path, O_PATH | O_DIRECTORY | O_CLOEXEC);
    int r = -errno;
    if (group >= 0)
        r = freezer->version == 2 ? file_write(group, "cgroup.freeze", "1")
                                  : file_write(group, "freezer.state", "FROZEN");
    return r == -ENOENT || r == -ENODEV ? 0 : r;
}

int cgroup_freezer_sweep(const struct cgroup_freezer *freezer,
                         bool (*is_wanted)(void *userdata, const char *name), void *userdata) {
    char *const roots[] = {(char *)freezer->directory, NULL};
    FTS *walk = fts_open(roots, FTS_PHYSICAL | FTS_NOCHDIR | FTS_NOSTAT, NULL);
    if (!walk)
        return -errno;
    int r = 0;
    for (FTSENT *entry; (entry = fts_read(walk));) {
        if (entry->fts_info != FTS_D || !is_wanted(userdata, entry->fts_name))
            continue;
        const int frozen = freeze(freezer, entry->fts_path);
        r = r < 0 ? r : frozen;
        (void)fts_set(walk, entry, FTS_SKIP);
    }
    (void)fts_close(walk);
    return r;
}
