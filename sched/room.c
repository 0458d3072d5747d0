#include "sched/room.h"

#include "base/macro.h"

/* A fraction shares one device; anything more takes whole ones. */
static int32_t load_per_device(int64_t amount_milli) {
    return (int32_t)MIN(amount_milli, MILLI);
}

static device_mask_t fullest_that_fits(const int32_t *loads, int count, int32_t load) {
    int best = -1;
    for (int i = 0; i < count; i++)
        if (loads[i] + load <= MILLI && (best < 0 || loads[i] > loads[best]))
            best = i;
    return best < 0 ? 0 : UINT64_C(1) << best;
}

static device_mask_t choose(const struct room *room, size_t resource, int64_t amount_milli) {
    const int32_t *loads = room->loads->milli[resource];
    const int count = room->loads->count[resource];
    if (amount_milli < MILLI)
        return fullest_that_fits(loads, count, load_per_device(amount_milli));

    device_mask_t chosen = 0;
    for (int i = 0; i < count && amount_milli > 0; i++)
        if (loads[i] == 0) {
            chosen |= UINT64_C(1) << i;
            amount_milli -= MILLI;
        }
    return amount_milli > 0 ? 0 : chosen;
}

resource_mask_t room_lacks(const struct room *room, struct demand demand,
                           const struct resources *held) {
    resource_mask_t lacking = demand_exceeds_rest(demand, &room->free, held);
    MASK_FOREACH (r, demand.mask & room->devices & ~lacking)
        if (!choose(room, r, demand.amount[r]))
            lacking |= RESOURCE_BIT(r);
    return lacking;
}

void room_choose_devices(const struct room *room, struct demand demand, struct device_grant *ret) {
    MASK_FOREACH (r, demand.mask & room->devices)
        ret->mask[r] = choose(room, r, demand.amount[r]);
}

void room_book(struct room *room, struct demand demand, const struct device_grant *grant,
               int times) {
    demand_add(&room->free, demand, -times);
    if (!grant || !room->loads)
        return;
    MASK_FOREACH (r, demand.mask)
        MASK_FOREACH (device, grant->mask[r])
            room->loads->milli[r][device] += times * load_per_device(demand.amount[r]);
}
