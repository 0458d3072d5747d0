#include "base/hash.h"

#include <assert.h>
#include <stdlib.h>
#include <string.h>

enum {
    FIRST_BUCKET_COUNT = 16
};

/* The SplitMix64 finalizer. */
uint64_t hash_u64(uint64_t value) {
    value = (value ^ (value >> 30)) * UINT64_C(0xbf58476d1ce4e5b9);
    value = (value ^ (value >> 27)) * UINT64_C(0x94d049bb133111eb);
    return value ^ (value >> 31);
}

uint64_t hash_bytes(const void *data, size_t size) {
    const char *bytes = data;
    uint64_t hash = size;
    for (size_t offset = 0; offset < size; offset += sizeof(uint64_t)) {
        uint64_t word = 0;
        memcpy(&word, bytes + offset, MIN(sizeof(word), size - offset));
        hash = hash_u64(hash + 1) ^ word;
    }
    return hash_u64(hash);
}

uint64_t hash_string(const char *text) {
    return hash_bytes(text, strlen(text));
}

static struct hash_link **bucket_for(struct hash_table *table, uint64_t hash) {
    return table->buckets ? &table->buckets[hash & table->bucket_mask] : &table->only_bucket;
}

static struct hash_link *chain_at(const struct hash_table *table, size_t bucket) {
    return table->buckets ? table->buckets[bucket] : table->only_bucket;
}

static void grow(struct hash_table *table) {
    const size_t bucket_count = table->buckets ? 2 * (table->bucket_mask + 1) : FIRST_BUCKET_COUNT;
    struct hash_link **buckets = calloc(bucket_count, sizeof(struct hash_link *));
    if (!buckets)
        return;
    for (size_t i = 0; i <= table->bucket_mask; i++) {
        struct hash_link *next;
        for (struct hash_link *link = chain_at(table, i); link; link = next) {
            struct hash_link **bucket = &buckets[link->hash & (bucket_count - 1)];
            next = link->next;
            link->next = *bucket;
            *bucket = link;
        }
    }
    free(table->buckets);
    table->buckets = buckets;
    table->only_bucket = NULL;
    table->bucket_mask = bucket_count - 1;
}

void hash_insert(struct hash_table *table, struct hash_link *link, uint64_t hash) {
    if (table->count > table->bucket_mask)
        grow(table);
    struct hash_link **bucket = bucket_for(table, hash);
    *link = (struct hash_link){.next = *bucket, .hash = hash};
    *bucket = link;
    table->count++;
}

void hash_remove(struct hash_table *table, struct hash_link *link) {
    struct hash_link **position = bucket_for(table, link->hash);
    while (*position != link) {
        assert(*position);
        position = &(*position)->next;
    }
    *position = link->next;
    table->count--;
}

void hash_clear(struct hash_table *table) {
    free(table->buckets);
    *table = (struct hash_table){0};
}

struct hash_link *hash_find(const struct hash_table *table, uint64_t hash,
                            const struct hash_link *after) {
    struct hash_link *link = after ? after->next : chain_at(table, hash & table->bucket_mask);
    while (link && link->hash != hash)
        link = link->next;
    return link;
}

struct hash_link *hash_next(const struct hash_table *table, const struct hash_link *after) {
    if (after && after->next)
        return after->next;
    for (size_t i = after ? (after->hash & table->bucket_mask) + 1 : 0; i <= table->bucket_mask;
         i++)
        if (chain_at(table, i))
            return chain_at(table, i);
    return NULL;
}
