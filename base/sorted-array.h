/* An ordered set in one array, for sets that are searched far more often than they are large.
 *
 * Keys and marks lie beside the pointers to the items, so a search reads a few adjacent cache lines
 * where a tree would wait for one item after another. A change moves the entries on its shorter
 * side, which costs nothing at either end. All zeroes is an empty roster. Only roster_reserve()
 * allocates. */
#pragma once

#include "base/macro.h"
#include "base/pool.h"

#include <stdbool.h>

typedef unsigned __int128 roster_key_t;

#define ROSTER_LAST_KEY (~(roster_key_t)0)

struct roster_entry {
    roster_key_t key;
    void *item;
    uint64_t marks;
};

struct roster {
    struct roster_entry *entries; /* lowest key first */
    uint64_t marks;               /* of all entries */
    uint32_t count;
    uint32_t n_vacant; /* places in the array before the first entry */
    uint32_t capacity;
};

/* Makes room for `count` entries in all. Returns 0 or -ENOMEM. */
int roster_reserve(struct roster *roster, struct pool *pool, size_t count);
/* Keeps the room. */
void roster_empty(struct roster *roster);
void roster_free(struct roster *roster, struct pool *pool);

/* There must be room. It goes after those with the same key. */
void roster_insert(struct roster *roster, roster_key_t key, void *item, uint64_t marks);
/* The item must be there, with this key. The result is valid until the roster next changes. */
struct roster_entry *roster_find(const struct roster *roster, roster_key_t key, const void *item);
void roster_remove(struct roster *roster, struct roster_entry *entry);
/* With the key that it has, this moves nothing, and so is safe during a walk. */
void roster_update(struct roster *roster, struct roster_entry *entry, roster_key_t key,
                   uint64_t marks);

/* A key that sorts by three numbers in turn. */
static inline roster_key_t roster_key(int32_t descending, int64_t second, uint32_t third) {
    const uint32_t first = (uint32_t)((int64_t)INT32_MAX - descending);
    const uint64_t middle = (uint64_t)second ^ (UINT64_C(1) << 63);
    return (roster_key_t)first << 96 | (roster_key_t)middle << 32 | third;
}

/* The item of the first entry with one of the marks from `*position` on, which it moves there. */
static inline void *roster_seek(const struct roster *roster, uint32_t *position, uint64_t marks) {
    for (uint32_t i = *position; i < roster->count; i++)
        if (roster->entries[i].marks & marks) {
            *position = i;
            return roster->entries[i].item;
        }
    return NULL;
}

/* The same among the entries before `*end`, from the last. */
static inline void *roster_seek_backward(const struct roster *roster, uint32_t *end,
                                         uint64_t marks) {
    for (uint32_t i = *end; i-- > 0;)
        if (roster->entries[i].marks & marks) {
            *end = i;
            return roster->entries[i].item;
        }
    return NULL;
}

/* The position for roster_seek() to start from. */
static inline uint32_t roster_start(const struct roster *roster, uint64_t marks) {
    return roster->marks & marks ? 0 : roster->count;
}

/* The bodies of these loops may change marks, but may not move entries and then go on. */
#define ROSTER_FOREACH(type, item, roster, marks)                                                  \
    for (uint32_t item##_at = roster_start(roster, marks), item##_once = 1; item##_once;           \
         item##_once = 0)                                                                          \
        for (type * (item); ((item) = roster_seek(roster, &item##_at, marks)); item##_at++)

#define ROSTER_FOREACH_ALL(type, each, roster)                                                     \
    for (uint32_t each##_at = 0, each##_once = 1; each##_once; each##_once = 0)                    \
        for (type * (each);                                                                        \
             each##_at < (roster)->count && ((each) = (roster)->entries[each##_at].item, true);    \
             each##_at++)

#define ROSTER_FOREACH_BACKWARD(type, item, roster, marks)                                         \
    for (uint32_t item##_at = (roster)->count, item##_once = 1; item##_once; item##_once = 0)      \
        for (type * (item); ((item) = roster_seek_backward(roster, &item##_at, marks));)
