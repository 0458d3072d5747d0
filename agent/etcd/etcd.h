/* etcd, through its JSON gateway. It knows nothing of jobs.
 *
 * libcurl is loaded when the first client is made, and runs on the client's own thread, where
 * the replies are parsed too. Every function here is for the event loop; none blocks, and none
 * calls back before it returns. Keys and values are text. */
#pragma once

#include "base/cleanup.h"
#include "base/units.h"

#include <systemd/sd-event.h>

struct etcd;

struct etcd_options {
    char *const *endpoints; /* URLs, NULL-terminated */
    const char *ca_file;    /* each of these may be NULL */
    const char *cert_file;
    const char *key_file;
};

/* Copies the options. Logs its failures. */
int etcd_new(sd_event *event, const struct etcd_options *options, struct etcd **ret_etcd);
/* Abandons what is under way, without calling back. Its watches must have been freed. */
void etcd_free(struct etcd *etcd);

struct etcd_pair {
    const char *key;
    const char *value; /* NULL for a key that was deleted */
    int64_t created;   /* revisions */
    int64_t modified;
    int64_t lease; /* 0 for none */
};

/* ---- Transactions ---- */

enum {
    /* etcd's defaults are 128 entries to a list and 1.5 MiB to a request. */
    ETCD_TXN_STEPS_MAX = 128,
    ETCD_TXN_BYTES_MAX = 1024 * 1024,
};

/* Adding to a transaction copies the strings and cannot fail: a lack of memory, or a NULL
 * transaction, makes etcd_commit() return -ENOMEM. */
struct etcd_txn;

struct etcd_txn *etcd_txn_new(void);
void etcd_txn_free(struct etcd_txn *txn);
DEFINE_AUTO(struct etcd_txn *, etcd_txn_free);

/* Conditions. Revision 0 means that there is no such key. */
void etcd_txn_if_created(struct etcd_txn *txn, const char *key, int64_t revision);
void etcd_txn_if_modified(struct etcd_txn *txn, const char *key, int64_t revision);
/* Steps, taken if all conditions hold. A key may be changed once. */
void etcd_txn_put(struct etcd_txn *txn, const char *key, const char *value, int64_t lease);
void etcd_txn_delete(struct etcd_txn *txn, const char *key);
/* From `first` up to, but not including, `end`. */
void etcd_txn_delete_range(struct etcd_txn *txn, const char *first, const char *end);
void etcd_txn_get(struct etcd_txn *txn, const char *key);
/* A step taken if a condition does not hold. */
void etcd_txn_else_get(struct etcd_txn *txn, const char *key);
/* Whether that many more steps, with that many bytes of keys and values, keep it in the limits. */
bool etcd_txn_can_add(const struct etcd_txn *txn, size_t n_steps, size_t n_bytes);

/* ---- Requests ---- */

/* Borrowed for the call. */
struct etcd_reply {
    /* NULL, or a phrase with the endpoint and the cause. The request may have taken effect. */
    const char *failure;
    int64_t revision;
    bool succeeded;                /* a transaction's conditions held */
    const struct etcd_pair *pairs; /* the keys that its gets found, in order */
    size_t n_pairs;
    int64_t lease;    /* granted */
    usec_t lease_ttl; /* granted or renewed; 0 if the lease has expired */
};

typedef void etcd_done_fn(void *userdata, const struct etcd_reply *reply);

/* `done` follows once, within `timeout`, and may be NULL. Requests run side by side, in no order.
 * One that certainly did not reach etcd moves on to the next endpoint, as a lease request does
 * after any failure, and goes round them until its time is up. A transaction that writes and may
 * have reached etcd is never sent again. Later requests avoid an endpoint that failed, or was
 * silent for a request's timeout of 250 ms or more. */
struct etcd_call {
    usec_t timeout;
    etcd_done_fn *done;
    void *userdata;
};

/* Takes over the transaction, even on failure. */
int etcd_commit(struct etcd *etcd, struct etcd_txn *txn, struct etcd_call call);
int etcd_lease_grant(struct etcd *etcd, usec_t ttl, struct etcd_call call);
int etcd_lease_renew(struct etcd *etcd, int64_t lease, struct etcd_call call);
/* One that has expired is no failure. */
int etcd_lease_revoke(struct etcd *etcd, int64_t lease, struct etcd_call call);
/* Drops the history before a revision. One that is already compacted is no failure. */
int etcd_compact(struct etcd *etcd, int64_t revision, struct etcd_call call);
/* No request under way calls back with this `userdata`. Watches are left alone. */
void etcd_abandon(struct etcd *etcd, const void *userdata);
/* Blocks, without running the loop, for up to `timeout` for the requests under way, whose `done` is
 * not called. For shutting down. */
void etcd_drain(struct etcd *etcd, usec_t timeout);

/* ---- Watches ---- */

struct etcd_watch;

/* A handler may free its watch. The pairs are borrowed for the call. */
struct etcd_watch_events {
    /* All that is under the prefix at one revision, by key. This comes first, and again whenever
     * changes were lost, as to a compaction. */
    void (*snapshot)(void *userdata, const struct etcd_pair *pairs, size_t n_pairs,
                     int64_t revision);
    /* The changes of one or more whole revisions, in order. */
    void (*changed)(void *userdata, const struct etcd_pair *pairs, size_t n_pairs);
};

/* It reads in pages, and never gives up: after any failure it resumes, on any endpoint. It leaves
 * an endpoint that has no etcd leader, or on which another request has failed or timed out.
 * `first_key` is NULL, or leaves out the keys before it. */
int etcd_watch_new(struct etcd *etcd, const char *prefix, const char *first_key,
                   const struct etcd_watch_events *events, void *userdata,
                   struct etcd_watch **ret_watch);
void etcd_watch_free(struct etcd_watch *watch);
