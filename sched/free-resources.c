#include "sched/free-resources.h"

#include "base/macro.h"

/* A fraction shares one device; anything more takes whole ones. */
static int32_t load_per_device(int64_t amount_milli) {
    return (int32_t)MIN(amount_milli, MILLI);
}

static device_mask_t fullest_that_fits(const int32_t *loads, int count, device_mask_t busy,
                                       int32_t load) {
    int best = -1;
    for (int i = 0; i < count; i++)
        if (!(busy >> i & 1) && loads[i] + load <= MILLI && (best < 0 || loads[i] > loads[best]))
            best = i;
    return best < 0 ? 0 : UINT64_C(1) << best;
}

static device_mask_t busy_devices(const struct free_resources *free, size_t resource) {
    return (int)resource == free->busy_resource ? free->busy : 0;
}

static device_mask_t choose(const struct free_resources *free, size_t resource,
                            int64_t amount_milli) {
    const int32_t *loads = free->loads->milli[resource];
    const int count = free->loads->count[resource];
    const device_mask_t busy = busy_devices(free, resource);
    if (amount_milli < MILLI)
        return fullest_that_fits(loads, count, busy, load_per_device(amount_milli));

    device_mask_t chosen = 0;
    for (int i = 0; i < count && amount_milli > 0; i++)
        if (loads[i] == 0 && !(busy >> i & 1)) {
            chosen |= UINT64_C(1) << i;
            amount_milli -= MILLI;
        }
    return amount_milli > 0 ? 0 : chosen;
}

resource_mask_t free_resources_lack(const struct free_resources *free, struct demand demand,
                                    const struct resources *held) {
    resource_mask_t lacking = demand_exceeds_rest(demand, &free->total, held);
    MASK_FOREACH (r, demand.mask & free->devices & ~lacking)
        if (!choose(free, r, demand.amount[r]))
            lacking |= RESOURCE_BIT(r);
    return lacking;
}

void free_resources_choose_devices(const struct free_resources *free, struct demand demand,
                                   struct device_grant *ret) {
    MASK_FOREACH (r, demand.mask & free->devices)
        ret->mask[r] = choose(free, r, demand.amount[r]);
}

void free_resources_book(struct free_resources *free, struct demand demand,
                         const struct device_grant *grant, int times) {
    demand_add(&free->total, demand, -times);
    if (!grant || !free->loads)
        return;
    MASK_FOREACH (r, demand.mask)
        MASK_FOREACH (device, grant->mask[r]) {
            const int32_t load = times * load_per_device(demand.amount[r]);
            free->loads->milli[r][device] += load;
            /* All of a busy device is already missing from the total. */
            if (busy_devices(free, r) >> device & 1)
                free->total.amount[r] += load;
        }
}

void free_resources_set_busy(struct free_resources *free, int resource, device_mask_t busy) {
    MASK_FOREACH (device, free->busy ^ busy) {
        const int64_t unbooked = MILLI - free->loads->milli[resource][device];
        free->total.amount[resource] += busy >> device & 1 ? -unbooked : unbooked;
    }
    free->busy_resource = resource;
    free->busy = busy;
}
