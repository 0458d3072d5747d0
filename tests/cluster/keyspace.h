/* etcd itself: one order of revisions, atomic transactions, leases and compaction. */
#pragma once

#include "agent/etcd/etcd.h"

/* Every change that was ever made, in order. Compaction only forbids reading the early ones. */
struct history {
    const struct etcd_pair **changes;
    size_t count;
    size_t capacity;
    int64_t revision;
    int64_t compacted;
    void (*grown)(void);
};

extern struct history history;

/* Replies and pairs last as long as the world. */
struct etcd_reply keyspace_commit(const struct etcd_txn *txn);
struct etcd_reply keyspace_grant(usec_t ttl);
struct etcd_reply keyspace_renew(int64_t lease);
struct etcd_reply keyspace_revoke(int64_t lease);
struct etcd_reply keyspace_compact(int64_t revision);
/* By key, from `first` up to, but not including, `end`. */
struct etcd_reply keyspace_range(const char *first, const char *end);
/* NULL if there is no such key. */
const struct etcd_pair *keyspace_get(const char *key);
