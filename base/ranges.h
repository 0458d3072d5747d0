/* A shrinking set of numbers, kept as sorted ranges. A single range needs no allocation. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

struct range {
    uint32_t first;
    uint32_t count;
};

struct range_set {
    uint32_t n_ranges;
    uint32_t capacity; /* 0 while `one` serves */
    union {
        struct range one;
        struct range *many;
    };
};

/* The numbers from 0 up to, but without, `count`. */
void range_set_init(struct range_set *set, uint32_t count);
void range_set_clear(struct range_set *set);

const struct range *range_set_ranges(const struct range_set *set);
uint32_t range_set_size(const struct range_set *set);
bool range_set_contains(const struct range_set *set, uint32_t number);
/* Returns 0 also if it was not there. */
int range_set_remove(struct range_set *set, uint32_t number);
