/* What the gateway says: the reply to any request, or one line of a watch. */
#pragma once

#include "agent/etcd/etcd.h"

/* gRPC's status codes, as far as they are told apart here. */
enum etcd_code {
    ETCD_OK = 0,
    ETCD_CANCELLED = 1,
    ETCD_UNKNOWN = 2,
    ETCD_DEADLINE_EXCEEDED = 4,
    ETCD_NOT_FOUND = 5,
    ETCD_OUT_OF_RANGE = 11,
    ETCD_INTERNAL = 13,
    ETCD_UNAVAILABLE = 14,
};

/* All zeroes is empty. */
struct etcd_pairs {
    struct etcd_pair *items;
    size_t count;
    size_t capacity;
    size_t last_key_size; /* a key may contain NUL, so strlen() will not do */
};

void etcd_pairs_clear(struct etcd_pairs *pairs);
/* Leaves `source` empty, or on failure both as they were. */
int etcd_pairs_move(struct etcd_pairs *pairs, struct etcd_pairs *source);
/* Drops those that were last modified at or before a revision. */
void etcd_pairs_drop_through(struct etcd_pairs *pairs, int64_t revision);

struct etcd_message {
    int64_t code;    /* an etcd_code, or another of gRPC's */
    char cause[160]; /* of an error, or of a watch's end */
    int64_t revision;
    struct etcd_pairs pairs;
    bool succeeded; /* a transaction */
    bool has_more;  /* a page */
    int64_t lease;
    usec_t lease_ttl;
    bool watch_began;
    bool watch_ended;
    int64_t compacted_to;
};

/* Errors: -EBADMSG and -ENOMEM. The caller clears the pairs in every case. */
int etcd_message_parse(const char *text, size_t size, struct etcd_message *ret_message);
