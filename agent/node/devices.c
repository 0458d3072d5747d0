/* Which devices a task is refused: all that are listed and all GPUs, less those that it was given.
 * GPUs go by their whole range of device numbers, which covers those that appear later. */
#include "agent/node/devices.h"

#include "agent/node/internal.h"
#include "base/array.h"
#include "systemd/journal.h"

#include <sys/stat.h>
#include <sys/sysmacros.h>

/* Returns 1 and the file's device, or 0 if it is none, or none that is known yet. */
static int identify(const char *file, struct cgroup_device_range *ret_device) {
    struct stat status;
    if (stat(file, &status) == 0) {
        *ret_device = (struct cgroup_device_range){S_ISBLK(status.st_mode), major(status.st_rdev),
                                                   minor(status.st_rdev), minor(status.st_rdev)};
        return S_ISCHR(status.st_mode) || S_ISBLK(status.st_mode);
    }
    if (errno != ENOENT && errno != ENOTDIR)
        return -errno;
    unsigned number;
    if (gpu_file_is_nvidia(file, &number))
        *ret_device = (struct cgroup_device_range){false, NVIDIA_MAJOR, number, number};
    else if (gpu_file_is_render_node(file, &number))
        *ret_device = (struct cgroup_device_range){false, RENDER_MAJOR, number, number};
    else
        return 0;
    return 1;
}

static struct cgroup_device_range *find_range(const struct cgroup_devices *devices,
                                              struct cgroup_device_range device) {
    for (size_t i = 0; i < devices->n_ranges; i++) {
        struct cgroup_device_range *range = &devices->ranges[i];
        if (range->is_block == device.is_block && range->major_number == device.major_number &&
            range->first_minor <= device.first_minor && device.last_minor <= range->last_minor)
            return range;
    }
    return NULL;
}

/* Each of these two adds at most one range to the list. */

static void deny(struct cgroup_devices *denied, struct cgroup_device_range range) {
    if (!find_range(denied, range))
        denied->ranges[denied->n_ranges++] = range;
}

static void allow(struct cgroup_devices *denied, struct cgroup_device_range device) {
    struct cgroup_device_range *found = find_range(denied, device);
    if (!found)
        return;
    struct cgroup_device_range below = *found;
    struct cgroup_device_range above = *found;
    *found = denied->ranges[--denied->n_ranges];
    below.last_minor = device.first_minor - 1;
    above.first_minor = device.last_minor + 1;
    if (below.first_minor < device.first_minor)
        deny(denied, below);
    if (above.last_minor > device.last_minor)
        deny(denied, above);
}

static int apply_files(const struct node_config *config, const struct device_grant *grant,
                       bool granted, struct cgroup_devices *denied) {
    for (int resource = RESOURCE_FIRST_NAMED; resource < RESOURCE_MAX; resource++) {
        char *const *files = config->device_files[resource];
        for (size_t i = 0; files && files[i]; i++) {
            struct cgroup_device_range device;
            const int r = device_is_granted(grant->mask[resource], i) == granted
                              ? identify(files[i], &device)
                              : 0;
            if (r < 0)
                return r;
            if (r > 0)
                (granted ? allow : deny)(denied, device);
        }
    }
    return 0;
}

int devices_find_denied(const struct node *node, const struct device_grant *grant,
                        struct cgroup_devices *ret_denied) {
    static const struct cgroup_device_range nvidia = {false, NVIDIA_MAJOR, 0,
                                                      NVIDIA_LAST_GPU_MINOR};
    static const struct cgroup_device_range render_nodes = {false, RENDER_MAJOR, RENDER_FIRST_MINOR,
                                                            RENDER_LAST_MINOR};
    const struct node_config *config = &node->config->node;
    size_t capacity = 2;
    for (int resource = RESOURCE_FIRST_NAMED; resource < RESOURCE_MAX; resource++)
        capacity += strings_count(config->device_files[resource]);
    AUTO_FREE struct cgroup_device_range *ranges = calloc(capacity, sizeof(*ranges));
    if (!ranges)
        return -ENOMEM;

    struct cgroup_devices denied = {ranges, 0};
    if (!config->leaves_gpus_open)
        deny(&denied, nvidia);
    if (config->lists_render_nodes)
        deny(&denied, render_nodes);
    int r = apply_files(config, grant, /* granted = */ false, &denied);
    if (r == 0)
        r = apply_files(config, grant, /* granted = */ true, &denied);
    if (r == 0)
        *ret_denied = (struct cgroup_devices){MOVE(ranges), denied.n_ranges};
    return r;
}

void node_deny_new_device(const struct node *node, int resource, size_t position) {
    const char *file = node->config->node.device_files[resource][position];
    struct cgroup_device_range device;
    if (identify(file, &device) <= 0)
        return;
    HASH_FOREACH (struct execution, execution, &node->executions, by_id) {
        const struct attempt_booking booking = execution_booking(execution);
        if (!execution->cgroup || device_is_granted(booking.devices.mask[resource], position))
            continue;
        const int r = cgroup_task_deny(execution->cgroup, &(struct cgroup_devices){&device, 1});
        if (r < 0)
            (void)log_errno(r, "Cannot deny %s to task %s", file,
                            attempt_name(execution->ledger->id).text);
    }
}
