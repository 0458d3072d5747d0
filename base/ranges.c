#include "base/ranges.h"

#include "base/macro.h"

#include <errno.h>
#include <limits.h>
#include <stdlib.h>

void range_set_init(struct range_set *set, uint32_t count) {
    *set = (struct range_set){.end = count, .size = count};
}

void range_set_clear(struct range_set *set) {
    free(set->gaps);
    range_set_init(set, 0);
}

struct range range_set_next(const struct range_set *set, uint32_t number) {
    uint32_t first = MIN(MAX(number, set->first), set->end);
    while (first < set->end && !range_set_contains(set, first))
        first++;
    uint32_t end = set->gaps ? first : set->end;
    while (range_set_contains(set, end))
        end++;
    return (struct range){first, end - first};
}

uint32_t range_set_size(const struct range_set *set) {
    return set->size;
}

static uint8_t bit_of(uint32_t number) {
    return (uint8_t)(1U << number % CHAR_BIT);
}

bool range_set_contains(const struct range_set *set, uint32_t number) {
    return number >= set->first && number < set->end &&
           !(set->gaps && set->gaps[number / CHAR_BIT] & bit_of(number));
}

int range_set_remove(struct range_set *set, uint32_t number) {
    if (!range_set_contains(set, number))
        return 0;
    if (number == set->first) {
        set->first++;
    } else if (number == set->end - 1) {
        set->end--;
    } else {
        if (!set->gaps)
            set->gaps = calloc(set->end / CHAR_BIT + 1, 1);
        if (!set->gaps)
            return -ENOMEM;
        set->gaps[number / CHAR_BIT] |= bit_of(number);
    }
    set->size--;
    return 0;
}
