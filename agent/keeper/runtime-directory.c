#include "agent/keeper/runtime-directory.h"

#include "base/cleanup.h"
#include "base/text.h"

#include <sys/stat.h>

static bool make_private(const char *path) {
    const mode_t mask = umask(0);
    (void)mkdir(path, S_IRWXU);
    (void)umask(mask);
    struct stat status;
    return lstat(path, &status) == 0 && S_ISDIR(status.st_mode) && status.st_uid == geteuid() &&
           (status.st_mode & ACCESSPERMS) == S_IRWXU;
}

char *runtime_directory_make(void) {
    AUTO_FREE char *usual = text_format(TASK_RUNTIME_DIRECTORIES "%u", geteuid());
    if (!usual || make_private(usual))
        return MOVE(usual);
    /* Anyone may make a file there, so someone else may have taken the name. */
    AUTO_FREE char *other = text_format("%s.XXXXXX", usual);
    return other && mkdtemp(other) ? MOVE(other) : NULL;
}
