#include "base/ranges.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

void range_set_init(struct range_set *set, uint32_t count) {
    *set = (struct range_set){.n_ranges = count > 0, .one = {0, count}};
}

void range_set_clear(struct range_set *set) {
    if (set->capacity > 0)
        free(set->many);
    range_set_init(set, 0);
}

const struct range *range_set_ranges(const struct range_set *set) {
    return set->capacity > 0 ? set->many : &set->one;
}

static struct range *ranges_of(struct range_set *set) {
    return set->capacity > 0 ? set->many : &set->one;
}

uint32_t range_set_size(const struct range_set *set) {
    uint32_t size = 0;
    for (uint32_t i = 0; i < set->n_ranges; i++)
        size += range_set_ranges(set)[i].count;
    return size;
}

/* The position of the range that holds `number`, or n_ranges. */
static uint32_t find(const struct range_set *set, uint32_t number) {
    const struct range *ranges = range_set_ranges(set);
    uint32_t low = 0;
    uint32_t high = set->n_ranges;
    while (low < high) {
        const uint32_t middle = low + (high - low) / 2;
        if (number < ranges[middle].first)
            high = middle;
        else if (number - ranges[middle].first >= ranges[middle].count)
            low = middle + 1;
        else
            return middle;
    }
    return set->n_ranges;
}

bool range_set_contains(const struct range_set *set, uint32_t number) {
    return find(set, number) < set->n_ranges;
}

static int reserve_one_more(struct range_set *set) {
    if (set->n_ranges < set->capacity)
        return 0;
    const uint32_t capacity = 2 * (set->n_ranges + 1);
    struct range *many = calloc(capacity, sizeof(struct range));
    if (!many)
        return -ENOMEM;
    memcpy(many, range_set_ranges(set), set->n_ranges * sizeof(struct range));
    if (set->capacity > 0)
        free(set->many);
    set->many = many;
    set->capacity = capacity;
    return 0;
}

int range_set_remove(struct range_set *set, uint32_t number) {
    const uint32_t position = find(set, number);
    if (position == set->n_ranges)
        return 0;
    const struct range old = ranges_of(set)[position];
    const struct range below = {old.first, number - old.first};
    const struct range above = {number + 1, old.count - below.count - 1};
    const uint32_t n_parts = (below.count > 0) + (above.count > 0);
    if (n_parts == 2 && reserve_one_more(set) < 0)
        return -ENOMEM;

    struct range *place = ranges_of(set) + position;
    if (n_parts != 1)
        memmove(place + n_parts, place + 1, (set->n_ranges - position - 1) * sizeof(struct range));
    if (below.count > 0)
        *place++ = below;
    if (above.count > 0)
        *place = above;
    set->n_ranges = set->n_ranges + n_parts - 1;
    return 0;
}
