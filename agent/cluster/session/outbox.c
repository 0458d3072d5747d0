#include "agent/cluster/session/outbox.h"

#include "agent/runtime/timer.h"
#include "base/clock.h"
#include "base/hash.h"
#include "base/list.h"
#include "base/text.h"

#include <inttypes.h>
#include <stdio.h>

#define RETRY_USEC (100 * USEC_PER_MSEC)
#define BATCH_DELAY_USEC (20 * USEC_PER_MSEC)
#define ANSWER_USEC (2 * USEC_PER_SEC)
#define GIVE_UP_USEC (6 * USEC_PER_SEC)

/* Times, in multiples of what the last transaction took, so that they suit any etcd. */
enum {
    QUICK_ATTEMPT_TRANSACTIONS = 10,
    GATHER_TRANSACTIONS = 2,
};

struct entry {
    struct list link;
    struct hash_link by_key;     /* while it waits */
    struct outbox_change change; /* its strings follow */
    size_t size_bytes;
    char strings[];
};

struct outbox {
    struct session *session;
    struct key fence_key;
    int64_t fence_created;
    struct key head_key;
    int64_t head_modified;
    struct formatted head_value; /* names the transaction under way, and no other */
    uint64_t n_transactions;

    struct list waiting;
    struct hash_table waiting_by_key;
    usec_t due; /* monotonic; the earliest of those that wait */
    struct list sent;
    usec_t first_sent;
    int64_t written_bytes;
    sd_event_source *timer;

    usec_t last_duration;      /* of a transaction */
    struct list expected_ends; /* oldest first */
    bool was_last_end_quick;
    usec_t gathering_since; /* monotonic; USEC_NEVER unless a change waits for other ends */
};

static void on_answer(void *userdata, const struct etcd_reply *reply);

static struct etcd_txn *begin(const struct outbox *outbox) {
    struct etcd_txn *txn = etcd_txn_new();
    etcd_txn_if_created(txn, outbox->fence_key.text, outbox->fence_created);
    etcd_txn_if_modified(txn, outbox->head_key.text, outbox->head_modified);
    etcd_txn_put(txn, outbox->head_key.text, outbox->head_value.text, outbox->session->brief.id);
    etcd_txn_else_get(txn, outbox->fence_key.text);
    etcd_txn_else_get(txn, outbox->head_key.text);
    return txn;
}

static void add_step(const struct outbox *outbox, struct etcd_txn *txn,
                     const struct outbox_change *change) {
    if (change->unless) {
        etcd_txn_if_created(txn, change->unless, 0);
        etcd_txn_if_modified(txn, change->unchanged, change->revision);
    }
    if (change->value)
        etcd_txn_put(txn, change->key, change->value,
                     change->is_leased ? outbox->session->brief.id : 0);
    else if (change->range_end)
        etcd_txn_delete_range(txn, change->key, change->range_end);
    else
        etcd_txn_delete(txn, change->key);
}

/* A change with a condition of its own goes alone. */
static void take_waiting(struct outbox *outbox, struct etcd_txn *txn) {
    LIST_FOREACH (struct entry, entry, &outbox->waiting, link) {
        if (!list_is_empty(&outbox->sent) &&
            (entry->change.unless || !etcd_txn_can_add(txn, 1, entry->size_bytes)))
            return;
        hash_remove(&outbox->waiting_by_key, &entry->by_key);
        list_remove(&entry->link);
        list_append(&outbox->sent, &entry->link);
        add_step(outbox, txn, &entry->change);
        if (entry->change.unless)
            return;
    }
    outbox->due = outbox->gathering_since = USEC_NEVER;
}

static int on_timer(UNUSED sd_event_source *source, UNUSED uint64_t usec, void *userdata) {
    struct outbox *outbox = userdata;
    const bool is_repeat = !list_is_empty(&outbox->sent);
    if (outbox->session->is_ending)
        return 0; /* a change may have been lost, and later ones must not go without it */
    if (!is_repeat) {
        (void)snprintf(outbox->head_value.text, sizeof(outbox->head_value.text), "%" PRIu64,
                       ++outbox->n_transactions);
        outbox->first_sent = now_monotonic();
    }
    struct etcd_txn *txn = begin(outbox);
    LIST_FOREACH (struct entry, entry, &outbox->sent, link)
        add_step(outbox, txn, &entry->change);
    if (!is_repeat)
        take_waiting(outbox, txn);
    const int r =
        etcd_commit(outbox->session->etcd, txn, (struct etcd_call){ANSWER_USEC, on_answer, outbox});
    if (r < 0)
        session_end_errno(outbox->session, r);
    return 0;
}

/* Sends from a timer, so that changes from the rest of this turn of the loop join the same
 * transaction. */
static void send_soon(struct outbox *outbox) {
    if (list_is_empty(&outbox->sent) && !list_is_empty(&outbox->waiting))
        timer_arm(outbox->timer, outbox->due);
}

static void finish(struct outbox *outbox, bool were_made) {
    struct list finished;
    list_init(&finished);
    list_splice(&finished, &outbox->sent);
    outbox->last_duration = now_monotonic() - outbox->first_sent;
    LIST_FOREACH (struct entry, entry, &finished, link) {
        outbox->written_bytes += (int64_t)entry->size_bytes;
        if (entry->change.done)
            entry->change.done(entry->change.userdata, were_made);
        free(entry);
    }
    send_soon(outbox);
}

static void on_refused(struct outbox *outbox, const struct etcd_reply *reply) {
    const struct etcd_pair *head = NULL;
    bool fence_holds = false;
    for (const struct etcd_pair *pair = reply->pairs; pair < reply->pairs + reply->n_pairs;
         pair++) {
        if (text_equal(pair->key, outbox->head_key.text))
            head = pair;
        else
            fence_holds = pair->created == outbox->fence_created;
    }
    if (head && text_equal(head->value, outbox->head_value.text)) {
        outbox->head_modified = head->modified; /* an earlier try got through */
        finish(outbox, true);
    } else if (fence_holds && (head ? head->modified : 0) == outbox->head_modified) {
        finish(outbox, false);
    } else {
        session_end(outbox->session, "etcd refused its write, since %s is no longer its own",
                    outbox->fence_key.text);
    }
}

static void on_answer(void *userdata, const struct etcd_reply *reply) {
    struct outbox *outbox = userdata;
    if (reply->failure && now_monotonic() - outbox->first_sent >= GIVE_UP_USEC) {
        session_end(outbox->session, "%s", reply->failure);
    } else if (reply->failure) {
        timer_arm(outbox->timer, now_monotonic() + RETRY_USEC);
    } else if (reply->succeeded) {
        outbox->head_modified = reply->revision;
        finish(outbox, true);
    } else {
        on_refused(outbox, reply);
    }
}

static size_t size_of(const char *text) {
    return text ? strlen(text) + 1 : 0;
}

static const char *copy_to(char **next, const char *text) {
    if (!text)
        return NULL;
    const char *copy = *next;
    *next = stpcpy(*next, text) + 1;
    return copy;
}

static struct entry *entry_new(struct outbox_change change) {
    const size_t size = size_of(change.key) + size_of(change.value) + size_of(change.range_end) +
                        size_of(change.unless) + size_of(change.unchanged);
    struct entry *entry = malloc(sizeof(*entry) + size);
    if (!entry)
        return NULL;
    char *next = entry->strings;
    change.key = copy_to(&next, change.key);
    change.value = copy_to(&next, change.value);
    change.range_end = copy_to(&next, change.range_end);
    change.unless = copy_to(&next, change.unless);
    change.unchanged = copy_to(&next, change.unchanged);
    entry->change = change;
    entry->size_bytes = size;
    return entry;
}

static struct entry *find_waiting(const struct outbox *outbox, const char *key) {
    HASH_FOREACH_MATCH (struct entry, entry, &outbox->waiting_by_key, by_key, hash_string(key))
        if (text_equal(entry->change.key, key))
            return entry;
    return NULL;
}

void outbox_add(struct outbox *outbox, struct outbox_change change) {
    struct entry *entry = entry_new(change);
    if (!entry) {
        session_end_errno(outbox->session, -ENOMEM);
        return;
    }
    struct entry *earlier = find_waiting(outbox, change.key);
    list_append(earlier ? &earlier->link : &outbox->waiting, &entry->link);
    if (earlier) {
        list_remove(&earlier->link);
        hash_remove(&outbox->waiting_by_key, &earlier->by_key);
        free(earlier);
    }
    hash_insert(&outbox->waiting_by_key, &entry->by_key, hash_string(change.key));
    outbox->due = MIN(outbox->due, now_monotonic() + change.max_delay);
    send_soon(outbox);
}

static void put_json(struct outbox *outbox, struct outbox_change change, json_t *value) {
    AUTO_FREE char *text = value ? json_dumps(value, JSON_COMPACT) : NULL;
    json_decref(value);
    change.value = text;
    if (text)
        outbox_add(outbox, change);
    else
        session_end_errno(outbox->session, -ENOMEM);
}

void outbox_put(struct outbox *outbox, struct key key, json_t *value) {
    put_json(outbox, (struct outbox_change){.key = key.text}, value);
}

void outbox_put_leased(struct outbox *outbox, struct key key, json_t *value) {
    put_json(outbox, (struct outbox_change){.key = key.text, .is_leased = true}, value);
}

void outbox_put_delayed(struct outbox *outbox, struct key key, json_t *value) {
    put_json(outbox, (struct outbox_change){.key = key.text, .max_delay = BATCH_DELAY_USEC}, value);
}

void outbox_delete(struct outbox *outbox, struct key key) {
    outbox_add(outbox, (struct outbox_change){.key = key.text, .max_delay = BATCH_DELAY_USEC});
}

static bool is_quick(const struct outbox *outbox, const struct expected_end *end) {
    return now_monotonic() - end->since < QUICK_ATTEMPT_TRANSACTIONS * outbox->last_duration;
}

void outbox_expect_end(struct outbox *outbox, struct expected_end *end) {
    list_remove(&end->link);
    end->since = now_monotonic();
    list_append(&outbox->expected_ends, &end->link);
}

void outbox_note_end(struct outbox *outbox, struct expected_end *end) {
    outbox->was_last_end_quick = is_quick(outbox, end);
    list_remove(&end->link);
}

/* An attempt that began during the wait does not count, since its order may be what waits. */
static bool expects_an_end(struct outbox *outbox) {
    LIST_FOREACH (struct expected_end, end, &outbox->expected_ends, link) {
        if (is_quick(outbox, end))
            return end->since < outbox->gathering_since;
        list_remove(&end->link);
    }
    return false;
}

void outbox_put_gathered(struct outbox *outbox, struct key key, json_t *value) {
    struct outbox_change change = {.key = key.text};
    if (outbox->was_last_end_quick && expects_an_end(outbox)) {
        outbox->gathering_since = MIN(outbox->gathering_since, now_monotonic());
        change.max_delay = MIN(GATHER_TRANSACTIONS * outbox->last_duration, BATCH_DELAY_USEC);
    }
    put_json(outbox, change, value);
}

int64_t outbox_written_bytes(const struct outbox *outbox) {
    return outbox->written_bytes;
}

int64_t outbox_revision(const struct outbox *outbox) {
    return outbox->head_modified;
}

int outbox_new(struct session *session, const char *fence_key, int64_t fence_created,
               struct outbox **ret_outbox) {
    AUTO_FREE struct outbox *outbox = malloc(sizeof(*outbox));
    if (!outbox)
        return -ENOMEM;
    *outbox = (struct outbox){
        .session = session,
        .fence_created = fence_created,
        .due = USEC_NEVER,
        .gathering_since = USEC_NEVER,
        .head_key =
            session_key(session, "heads/%" PRIx64 ".%" PRId64, session->brief.id, fence_created),
    };
    (void)snprintf(outbox->fence_key.text, sizeof(outbox->fence_key.text), "%s", fence_key);
    list_init(&outbox->waiting);
    list_init(&outbox->sent);
    list_init(&outbox->expected_ends);
    const int r = timer_new(session->context->event, on_timer, outbox, &outbox->timer);
    if (r < 0)
        return r;
    *ret_outbox = MOVE(outbox);
    return 0;
}

void outbox_free(struct outbox *outbox) {
    if (!outbox)
        return;
    etcd_abandon(outbox->session->etcd, outbox);
    list_splice(&outbox->sent, &outbox->waiting);
    LIST_FOREACH (struct entry, entry, &outbox->sent, link)
        free(entry);
    hash_clear(&outbox->waiting_by_key);
    while (!list_is_empty(&outbox->expected_ends))
        (void)list_pop(&outbox->expected_ends);
    sd_event_source_disable_unref(outbox->timer);
    free(outbox);
}
