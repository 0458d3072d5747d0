/* An intrusive hash table. The caller hashes and compares the keys, so one table serves every kind
 * of key. All zeroes is an empty table. Insertion cannot fail: without memory to grow, the chains
 * get longer. */
#pragma once

#include "base/macro.h"

#include <stdbool.h>

struct hash_link {
    struct hash_link *next;
    uint64_t hash;
};

struct hash_table {
    struct hash_link **buckets; /* NULL while `only_bucket` serves */
    struct hash_link *only_bucket;
    size_t bucket_mask;
    size_t count;
};

/* One to one: equal hashes mean equal numbers. */
uint64_t hash_u64(uint64_t value);
uint64_t hash_bytes(const void *data, size_t size);
uint64_t hash_string(const char *text);

void hash_insert(struct hash_table *table, struct hash_link *link, uint64_t hash);
void hash_remove(struct hash_table *table, struct hash_link *link);
/* Frees the buckets, not the items. */
void hash_clear(struct hash_table *table);

/* The first link with this hash, or the next one after `after`. */
struct hash_link *hash_find(const struct hash_table *table, uint64_t hash,
                            const struct hash_link *after);
/* The first link of all, or the next one after `after`, in no useful order. */
struct hash_link *hash_next(const struct hash_table *table, const struct hash_link *after);

static inline void *hash_entry_or_null(struct hash_link *link, size_t offset) {
    return link ? (char *)link - offset : NULL;
}

#define HASH_ENTRY(link, type, member) ((type *)hash_entry_or_null(link, offsetof(type, member)))

#define HASH_FOREACH_MATCH(type, item, table, member, key_hash)                                    \
    for (type *item = HASH_ENTRY(hash_find(table, key_hash, NULL), type, member); (item);          \
         (item) =                                                                                  \
             HASH_ENTRY(hash_find(table, (item)->member.hash, &(item)->member), type, member))

/* The body may remove or free the current item, but no other, and may insert none. */
#define HASH_FOREACH(type, item, table, member)                                                    \
    for (type *item = HASH_ENTRY(hash_next(table, NULL), type, member), *item##_next = NULL;       \
         (item) &&                                                                                 \
         (item##_next = HASH_ENTRY(hash_next(table, &(item)->member), type, member), true);        \
         (item) = item##_next)
