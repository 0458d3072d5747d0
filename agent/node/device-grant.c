/* The controller grants a device by its position in a list, and the list of GPUs changes when one
 * comes or goes. The node's records name the files that attempts hold, so only the node can tell
 * which devices are free. */
#include "agent/node/devices.h"
#include "agent/node/internal.h"
#include "base/array.h"

static int gpu_resource(const struct node *node) {
    return resource_find(&node->config->policy.resource_names, GPU_RESOURCE);
}

device_mask_t devices_gpus_of(const struct node *node, const struct device_grant *grant) {
    const int resource = gpu_resource(node);
    return resource >= 0 ? grant->mask[resource] : 0;
}

device_mask_t devices_gpus_in_use(const struct node *node) {
    device_mask_t gpus = 0;
    HASH_FOREACH (struct execution, execution, &node->executions, by_id) {
        if (execution->ledger->phase != PHASE_LIVE ||
            (execution->request && !execution->request->is_sent))
            continue;
        const struct attempt_booking held = execution_booking(execution);
        gpus |= devices_gpus_of(node, &held.devices);
    }
    return gpus;
}

static int64_t load_per_device(int64_t amount_milli) {
    return MIN(amount_milli, MILLI);
}

static size_t devices_needed(int64_t amount_milli) {
    return (size_t)((amount_milli + MILLI - 1) / MILLI);
}

/* An attempt that began while the resource was only a count holds no particular device. It is
 * taken to use the first ones, as CUDA does. */
static void add_up_loads(const struct node *node, int resource, int64_t *loads_milli) {
    HASH_FOREACH (struct execution, execution, &node->executions, by_id) {
        if (execution->ledger->phase != PHASE_LIVE)
            continue;
        const struct attempt_booking held = execution_booking(execution);
        const int64_t amount_milli = held.resources.amount[resource];
        const device_mask_t mask = held.devices.mask[resource];
        for (size_t i = 0; amount_milli > 0 && i < DEVICES_MAX; i++)
            if (mask ? device_is_granted(mask, i) : i < devices_needed(amount_milli))
                loads_milli[i] += load_per_device(amount_milli);
    }
}

/* The fullest of `candidates`, as the controller would choose, or none. */
static device_mask_t fullest(device_mask_t candidates, const int64_t *loads_milli) {
    size_t best = DEVICES_MAX;
    for (size_t i = 0; i < DEVICES_MAX; i++)
        if (device_is_granted(candidates, i) &&
            (best == DEVICES_MAX || loads_milli[i] > loads_milli[best]))
            best = i;
    return best < DEVICES_MAX ? (device_mask_t)1 << best : 0;
}

static bool choose(const struct node *node, int resource, int64_t amount_milli,
                   device_mask_t *granted) {
    int64_t loads_milli[DEVICES_MAX] = {0};
    add_up_loads(node, resource, loads_milli);
    const size_t n_files = strings_count(node->config->node.device_files[resource]);
    device_mask_t available = 0;
    for (size_t i = 0; i < n_files; i++)
        available |= (device_mask_t)(loads_milli[i] + load_per_device(amount_milli) <= MILLI) << i;

    /* The controller is about to hear of it, and must then know which GPU the task has. */
    const device_mask_t busy =
        resource == gpu_resource(node) ? outside_busy_gpus(node->outside) : 0;
    if (*granted & busy)
        return false;
    available &= ~busy;
    *granted &= available;
    while ((size_t)__builtin_popcountll(*granted) < devices_needed(amount_milli)) {
        const device_mask_t another = fullest(available & ~*granted, loads_milli);
        if (!another)
            return false;
        *granted |= another;
    }
    return true;
}

bool devices_choose_free(const struct node *node, struct attempt_booking *booking) {
    const struct node_config *config = &node->config->node;
    for (int resource = RESOURCE_FIRST_NAMED; resource < RESOURCE_MAX; resource++) {
        const int64_t amount_milli = booking->resources.amount[resource];
        if (amount_milli > 0 && (config->device_files[resource] || config->is_detected[resource]) &&
            !choose(node, resource, amount_milli, &booking->devices.mask[resource]))
            return false;
    }
    return true;
}
