#include "agent/outside/gpu-lock.h"

#include "cgroup/devices.h"
#include "systemd/journal.h"

#include <fcntl.h>
#include <sys/stat.h>

void gpu_lock_clear(struct gpu_lock *lock) {
    if (lock->is_closed)
        close_fd(&lock->link_fd);
    *lock = (struct gpu_lock){0};
}

static int close_gpus(struct gpu_lock *lock, bool has_render_nodes) {
    AUTO_CLOSE int slice_fd = open("/sys/fs/cgroup/user.slice", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    struct stat status;
    if (slice_fd < 0 || fstat(slice_fd, &status) < 0)
        return errno == ENOENT ? 0 : -errno;
    if (lock->is_closed && lock->slice == status.st_ino &&
        lock->has_render_nodes == has_render_nodes)
        return 0;
    struct cgroup_device_range ranges[] = {
        {false, NVIDIA_MAJOR, 0, NVIDIA_LAST_GPU_MINOR},
        {false, RENDER_MAJOR, RENDER_FIRST_MINOR, RENDER_LAST_MINOR},
    };
    const int fd =
        devices_deny_to_users(slice_fd, &(struct cgroup_devices){ranges, has_render_nodes ? 2 : 1});
    if (fd < 0)
        return fd;
    gpu_lock_clear(lock);
    *lock = (struct gpu_lock){.is_closed = true,
                              .link_fd = fd,
                              .slice = status.st_ino,
                              .has_render_nodes = has_render_nodes};
    return 0;
}

void gpu_lock_update(struct gpu_lock *lock, const struct config *config) {
    if (!config->node.closes_gpus) {
        gpu_lock_clear(lock);
        return;
    }
    const int r = close_gpus(lock, config->node.lists_render_nodes);
    if (r < 0 && r != lock->error)
        (void)log_errno(r, "Cannot close the GPUs to logins");
    lock->error = r;
}
