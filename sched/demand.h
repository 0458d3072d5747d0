/* Arithmetic on the few resources that a task asks for. */
#pragma once

#include "base/resources.h"

typedef unsigned resource_mask_t;

#define RESOURCE_BIT(resource) (1U << (resource))
#define BASIC_RESOURCES (RESOURCE_BIT(RESOURCE_CPUS) | RESOURCE_BIT(RESOURCE_MEMORY))
#define ALL_RESOURCES (RESOURCE_BIT(RESOURCE_MAX) - 1)

/* Stands for "no limit" where sums of real amounts must not overflow. */
#define PLENTY (INT64_MAX / 2)

static const struct resources NO_RESOURCES;

/* `position` takes the position of each bit that is set. */
#define MASK_FOREACH(position, mask)                                                               \
    for (uint64_t position##_rest = (mask), position;                                              \
         position##_rest && ((position) = (uint64_t)__builtin_ctzll(position##_rest), true);       \
         position##_rest &= position##_rest - 1)

/* The amounts of a vector whose resources are in `mask`. It borrows the vector. */
struct demand {
    const int64_t *amount;
    resource_mask_t mask;
};

static inline struct demand demand_of(const struct resources *resources) {
    struct demand demand = {resources->amount, 0};
    for (int r = 0; r < RESOURCE_MAX; r++)
        if (resources->amount[r] > 0)
            demand.mask |= RESOURCE_BIT(r);
    return demand;
}

static inline struct demand demand_only(struct demand demand, resource_mask_t mask) {
    return (struct demand){demand.amount, demand.mask & mask};
}

/* The sum wraps around on overflow, so subtracting a huge backlog restores the total exactly. */
static inline void demand_add(struct resources *total, struct demand demand, int64_t times) {
    MASK_FOREACH (r, demand.mask)
        total->amount[r] =
            (int64_t)((uint64_t)total->amount[r] + (uint64_t)demand.amount[r] * (uint64_t)times);
}

static inline struct resources demand_resources(struct demand demand) {
    struct resources resources = {0};
    demand_add(&resources, demand, 1);
    return resources;
}

/* The resources of which `available` has too little. */
static inline resource_mask_t demand_exceeds(struct demand demand,
                                             const struct resources *available) {
    resource_mask_t lacking = 0;
    MASK_FOREACH (r, demand.mask)
        if (demand.amount[r] > available->amount[r])
            lacking |= RESOURCE_BIT(r);
    return lacking;
}

/* The resources of which `available` minus `taken` has too little. */
static inline resource_mask_t demand_exceeds_rest(struct demand demand,
                                                  const struct resources *available,
                                                  const struct resources *taken) {
    resource_mask_t lacking = 0;
    MASK_FOREACH (r, demand.mask)
        if (demand.amount[r] > available->amount[r] - taken->amount[r])
            lacking |= RESOURCE_BIT(r);
    return lacking;
}

static inline int first_resource(resource_mask_t mask) {
    return __builtin_ctz(mask);
}
