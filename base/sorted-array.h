/* An ordered set in one array, for sets that are searched far more often than they are large.
 *
 * Each entry has marks, a set of bits by which a search skips entries without reading their items.
 * A change moves the entries on its shorter side, which costs nothing at either end. All zeroes is
 * an empty array. Only sorted_array_reserve() allocates. */
#pragma once

#include "base/macro.h"

#include <stdbool.h>

typedef unsigned __int128 sorted_array_key_t;

#define SORTED_ARRAY_LAST_KEY (~(sorted_array_key_t)0)

struct sorted_array_entry {
    sorted_array_key_t key;
    void *item;
    uint64_t marks;
};

struct sorted_array {
    struct sorted_array_entry *entries; /* lowest key first */
    uint64_t marks;                     /* of all entries */
    uint32_t count;
    uint32_t n_vacant; /* places in the array before the first entry */
    uint32_t capacity;
};

/* Allocates for `count` entries in all. Returns 0 or -ENOMEM. */
int sorted_array_reserve(struct sorted_array *array, size_t count);
/* Keeps the allocation. */
void sorted_array_empty(struct sorted_array *array);
void sorted_array_free(struct sorted_array *array);

/* sorted_array_reserve() must have allowed for it. It goes after entries with the same key. */
void sorted_array_insert(struct sorted_array *array, sorted_array_key_t key, void *item,
                         uint64_t marks);
/* The item must be there, with this key. The result is valid until the array next changes. */
struct sorted_array_entry *sorted_array_find(const struct sorted_array *array,
                                             sorted_array_key_t key, const void *item);
void sorted_array_remove(struct sorted_array *array, struct sorted_array_entry *entry);
/* If the key is unchanged no entry moves, so that is safe during a walk. */
void sorted_array_update(struct sorted_array *array, struct sorted_array_entry *entry,
                         sorted_array_key_t key, uint64_t marks);

/* A key that sorts by three numbers in turn. */
static inline sorted_array_key_t sorted_array_key(int32_t descending, int64_t second,
                                                  uint32_t third) {
    const uint32_t first = (uint32_t)((int64_t)INT32_MAX - descending);
    const uint64_t middle = (uint64_t)second ^ (UINT64_C(1) << 63);
    return (sorted_array_key_t)first << 96 | (sorted_array_key_t)middle << 32 | third;
}

/* The item of the first entry from `*position` on that has one of the marks, or NULL. Sets
 * `*position` to that entry. */
static inline void *sorted_array_seek(const struct sorted_array *array, uint32_t *position,
                                      uint64_t marks) {
    for (uint32_t i = *position; i < array->count; i++)
        if (array->entries[i].marks & marks) {
            *position = i;
            return array->entries[i].item;
        }
    return NULL;
}

/* The same among the entries before `*end`, from the last. */
static inline void *sorted_array_seek_backward(const struct sorted_array *array, uint32_t *end,
                                               uint64_t marks) {
    for (uint32_t i = *end; i-- > 0;)
        if (array->entries[i].marks & marks) {
            *end = i;
            return array->entries[i].item;
        }
    return NULL;
}

/* The position for sorted_array_seek() to start from. */
static inline uint32_t sorted_array_start(const struct sorted_array *array, uint64_t marks) {
    return array->marks & marks ? 0 : array->count;
}

/* The bodies of these loops may change marks, but may not move entries and then go on. */
#define SORTED_ARRAY_FOREACH(type, item, array, marks)                                             \
    for (uint32_t item##_at = sorted_array_start(array, marks), item##_once = 1; item##_once;      \
         item##_once = 0)                                                                          \
        for (type * (item); ((item) = sorted_array_seek(array, &item##_at, marks)); item##_at++)

#define SORTED_ARRAY_FOREACH_ALL(type, each, array)                                                \
    for (uint32_t each##_at = 0, each##_once = 1; each##_once; each##_once = 0)                    \
        for (type * (each);                                                                        \
             each##_at < (array)->count && ((each) = (array)->entries[each##_at].item, true);      \
             each##_at++)

#define SORTED_ARRAY_FOREACH_BACKWARD(type, item, array, marks)                                    \
    for (uint32_t item##_at = (array)->count, item##_once = 1; item##_once; item##_once = 0)       \
        for (type * (item); ((item) = sorted_array_seek_backward(array, &item##_at, marks));)
