/* A shrinking set of numbers. It needs no allocation while it is a single range. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

struct range {
    uint32_t first;
    uint32_t count;
};

struct range_set {
    uint32_t first; /* no number is below this */
    uint32_t end;   /* and all are below this */
    uint32_t size;
    uint8_t *gaps; /* NULL, or a bit for each number from 0, set if it was taken from in between */
};

/* The numbers from 0 up to, but without, `count`. */
void range_set_init(struct range_set *set, uint32_t count);
void range_set_clear(struct range_set *set);

/* The first consecutive numbers from `number` on. Their count is 0 if there are none. */
struct range range_set_next(const struct range_set *set, uint32_t number);
#define RANGE_SET_FOREACH(item, set)                                                               \
    for (struct range item = range_set_next(set, 0); (item).count > 0;                             \
         (item) = range_set_next(set, (item).first + (item).count))

uint32_t range_set_size(const struct range_set *set);
bool range_set_contains(const struct range_set *set, uint32_t number);
/* Returns 0 also if it was not there. */
int range_set_remove(struct range_set *set, uint32_t number);
