/* Writes to etcd: in order, batched, fenced, and each once.
 *
 * One transaction is under way at a time, and the next grows meanwhile. Each holds only while the
 * fence key is the one that was created at a given revision, and moves a head key of our own. So
 * one whose answer was lost can be sent again, and a copy that arrives late does nothing. A write
 * that is refused, or that fails for seconds on end, ends the session. */
#pragma once

#include "agent/cluster/session/session.h"
#include "base/json.h"
#include "base/list.h"

struct outbox;

int outbox_new(struct session *session, const char *fence_key, int64_t fence_created,
               struct outbox **ret_outbox);
/* Drops what is unsent, and calls nothing back. */
void outbox_free(struct outbox *outbox);

/* The strings are copied. It replaces an unsent change to the same key, and takes its place. */
struct outbox_change {
    const char *key;
    const char *value;     /* NULL deletes */
    const char *range_end; /* NULL, or deletes from `key` up to this */
    bool is_leased;        /* it goes with the session */
    const char *unless;    /* NULL, or a key that voids this change by existing */
    const char
        *unchanged; /* with `unless`: a key that must have been modified last at `revision` */
    int64_t revision;
    usec_t max_delay; /* how long it may wait to share a transaction */
                      /* May be NULL. Not for a change that may be replaced. */
    void (*done)(void *userdata, bool was_made);
    void *userdata;
};

void outbox_add(struct outbox *outbox, struct outbox_change change);
/* Takes over `value`, which is NULL for a lack of memory. */
void outbox_put(struct outbox *outbox, struct key key, json_t *value);
void outbox_put_leased(struct outbox *outbox, struct key key, json_t *value);
/* These two wait briefly to share a transaction with other changes, since a transaction costs etcd
 * far more than a key. */
void outbox_put_delayed(struct outbox *outbox, struct key key, json_t *value);
void outbox_delete(struct outbox *outbox, struct key key);
/* The size of all the keys and values that it has written. */
int64_t outbox_written_bytes(const struct outbox *outbox);
/* etcd's revision after our last write. */
int64_t outbox_revision(const struct outbox *outbox);

/* ---- Tasks that take no longer than a few transactions ---- */

/* While attempts are that quick, what follows from one's end waits briefly for the ends of the
 * others that have just begun. Its owner initializes the link, and removes it before freeing it. */
struct expected_end {
    struct list link;
    usec_t since; /* monotonic */
};

/* An attempt has begun; and it has ended. */
void outbox_expect_end(struct outbox *outbox, struct expected_end *end);
void outbox_note_end(struct outbox *outbox, struct expected_end *end);
/* For the report of an end, or the order that takes its place. */
void outbox_put_gathered(struct outbox *outbox, struct key key, json_t *value);
