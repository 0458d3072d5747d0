#include "cgroup/v1.h"

#include "base/cleanup.h"
#include "base/macro.h"

#if WITH_LIBCGROUP

#include <dlfcn.h>
#include <libcgroup.h>
#include <link.h>
#include <string.h>
#include <sys/mman.h>

static void discard_message(UNUSED void *userdata, UNUSED int level, UNUSED const char *format,
                            UNUSED va_list arguments) {
}

static int to_errno(int error) {
    switch (error) {
    case 0:
        return 0;
    case ECGROUPNOTMOUNTED:
    case ECGROUPNOTEXIST:
    case ECGROUPSUBSYSNOTMOUNTED:
    case ECGROUPVALUENOTEXIST:
        return -ENOENT;
    case ECGROUPNOTOWNER:
    case ECGROUPNOTALLOWED:
        return -EACCES;
    default:
        return error == ECGOTHER && cgroup_get_last_errno() > 0 ? -cgroup_get_last_errno() : -EIO;
    }
}

/* cgroup_init() clears a static table of 800 KiB and fills a few rows. A page of it that holds only
 * zeroes reads the same once it is given back. */
static void release_unused_mount_table(void) {
    char *table = dlsym(RTLD_DEFAULT, "cg_mount_table");
    Dl_info place;
    const ElfW(Sym) *symbol = NULL;
    if (!table || !dladdr1(table, &place, (void **)&symbol, RTLD_DL_SYMENT) || !symbol)
        return;
    const size_t page_bytes = (size_t)getpagesize();
    for (size_t offset = -(uintptr_t)table % page_bytes; offset + page_bytes <= symbol->st_size;
         offset += page_bytes) {
        char *page = table + offset;
        if (page[0] == 0 && memcmp(page, page + 1, page_bytes - 1) == 0)
            (void)madvise(page, page_bytes, MADV_DONTNEED);
    }
}

int v1_init(void) {
    cgroup_set_logger(discard_message, CGROUP_LOG_ERROR, NULL);
    const int r = to_errno(cgroup_init());
    release_unused_mount_table();
    return r;
}

int v1_locate(const char *controller, pid_t pid, char **ret_mount, char **ret_group) {
    AUTO_FREE char *mount = NULL;
    AUTO_FREE char *group = NULL;
    int error = cgroup_get_subsys_mount_point(controller, &mount);
    if (error == 0)
        error = cgroup_get_current_controller_path(pid, controller, &group);
    if (error != 0)
        return to_errno(error);
    if (!mount || !group)
        return -ENOENT;
    *ret_mount = MOVE(mount);
    *ret_group = MOVE(group);
    return 0;
}

#define AUTO_GROUP __attribute__((cleanup(cgroup_free)))

/* Values are set apart from this, since libcgroup 3.1 deletes a group, even an old one, when it
 * cannot set one while creating it. */
int v1_make_group(const char *controller, const char *group) {
    AUTO_GROUP struct cgroup *handle = cgroup_new_cgroup(group);
    if (!handle || !cgroup_add_controller(handle, controller))
        return -ENOMEM;
    return to_errno(cgroup_create_cgroup(handle, /* ignore_ownership = */ 1));
}

int v1_set_value(const char *controller, const char *group, const char *file, const char *text) {
    AUTO_GROUP struct cgroup *handle = cgroup_new_cgroup(group);
    struct cgroup_controller *values = handle ? cgroup_add_controller(handle, controller) : NULL;
    if (!values || cgroup_add_value_string(values, file, text) != 0)
        return -ENOMEM;
    return to_errno(cgroup_modify_cgroup(handle));
}

#else

int v1_init(void) {
    return -ENOSYS;
}

int v1_locate(UNUSED const char *controller, UNUSED pid_t pid, UNUSED char **ret_mount,
              UNUSED char **ret_group) {
    return -ENOSYS;
}

int v1_make_group(UNUSED const char *controller, UNUSED const char *group) {
    return -ENOSYS;
}

int v1_set_value(UNUSED const char *controller, UNUSED const char *group, UNUSED const char *file,
                 UNUSED const char *text) {
    return -ENOSYS;
}

#endif
