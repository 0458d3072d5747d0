/* close-gpus: a device program on user.slice, so that it is in force before any login begins. It
 * lasts only while the agent holds its descriptor, so even a crash leaves nothing behind. */
#pragma once

#include "config/config.h"

#include <sys/types.h>

/* All zeroes is open. */
struct gpu_lock {
    bool is_closed;
    int link_fd;
    ino_t slice; /* systemd makes the cgroup anew if the slice is restarted */
    bool has_render_nodes;
    int error; /* why the GPUs are open though they should be closed, or 0 */
};

void gpu_lock_update(struct gpu_lock *lock, const struct config *config);
void gpu_lock_clear(struct gpu_lock *lock);
