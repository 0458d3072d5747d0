#include "tests/cluster/keyspace.h"

#include "base/array.h"
#include "base/hash.h"
#include "base/text.h"
#include "tests/cluster/world.h"

struct key {
    struct hash_link by_name;
    struct etcd_pair pair;
};

struct lease {
    struct list link;
    int64_t id;
    usec_t ttl;
    usec_t expiry;
};

struct history history = {.revision = 1};
static struct hash_table keys;
static struct list leases = {&leases, &leases};

/* ---- Keys ---- */

static struct key *find_key(const char *name) {
    HASH_FOREACH_MATCH (struct key, key, &keys, by_name, hash_string(name))
        if (text_equal(key->pair.key, name))
            return key;
    return NULL;
}

const struct etcd_pair *keyspace_get(const char *key) {
    const struct key *found = find_key(key);
    return found ? &found->pair : NULL;
}

/* A NULL value deletes. The change belongs to the revision that end_revision() will make. */
static void change(const char *name, const char *value, int64_t lease) {
    const int64_t revision = history.revision + 1;
    struct key *old = find_key(name);
    if (!old && !value)
        return;
    struct key *key = keep(sizeof(*key));
    key->pair = (struct etcd_pair){name, value, .modified = revision, .lease = lease};
    if (old)
        hash_remove(&keys, &old->by_name);
    if (value) {
        key->pair.created = old ? old->pair.created : revision;
        hash_insert(&keys, &key->by_name, hash_string(name));
    }
    MUST(ARRAY_RESERVE(history.changes, history.capacity, history.count + 1) == 0);
    history.changes[history.count++] = &key->pair;
    add_to_digest(name);
    add_to_digest(value ? value : "");
    if (!strstr(name, "/heads/"))
        trace("etcd %" PRId64 ": %s %.*s", revision, name,
              value ? (int)MIN(strcspn(value, "\n"), 200) : 200, value ? value : "deleted");
}

static struct etcd_reply end_revision(void) {
    if (history.count > 0 && history.changes[history.count - 1]->modified > history.revision) {
        history.revision++;
        history.grown();
    }
    return (struct etcd_reply){.revision = history.revision};
}

static int compare_pairs(const void *a, const void *b) {
    return strcmp(((const struct etcd_pair *)a)->key, ((const struct etcd_pair *)b)->key);
}

struct etcd_reply keyspace_range(const char *first, const char *end) {
    struct etcd_pair *pairs = keep(keys.count * sizeof(*pairs));
    size_t count = 0;
    HASH_FOREACH (struct key, key, &keys, by_name)
        if (strcmp(key->pair.key, first) >= 0 && strcmp(key->pair.key, end) < 0)
            pairs[count++] = key->pair;
    qsort(pairs, count, sizeof(*pairs), compare_pairs);
    return (struct etcd_reply){.revision = history.revision, .pairs = pairs, .n_pairs = count};
}

struct etcd_reply keyspace_compact(int64_t revision) {
    MUST(revision <= history.revision);
    history.compacted = MAX(history.compacted, revision);
    return end_revision();
}

/* ---- Leases ---- */

static struct lease *find_lease(int64_t id) {
    LIST_FOREACH (struct lease, lease, &leases, link)
        if (lease->id == id)
            return lease;
    return NULL;
}

struct etcd_reply keyspace_revoke(int64_t lease) {
    struct lease *found = find_lease(lease);
    if (found) {
        list_remove(&found->link);
        HASH_FOREACH (struct key, key, &keys, by_name)
            if (key->pair.lease == lease)
                change(key->pair.key, NULL, 0);
    }
    return end_revision();
}

/* etcd looks for expired leases twice a second. */
static void expire_if_due(void *userdata) {
    struct lease *lease = userdata;
    if (world.now >= lease->expiry)
        (void)keyspace_revoke(lease->id);
    else
        later(&outside, lease->expiry - world.now + random_between(0, MSEC(500)), expire_if_due,
              lease);
}

struct etcd_reply keyspace_grant(usec_t ttl) {
    struct lease *lease = keep(sizeof(*lease));
    *lease =
        (struct lease){.id = random_between(1, INT64_MAX), .ttl = ttl, .expiry = world.now + ttl};
    list_append(&leases, &lease->link);
    expire_if_due(lease);
    return (struct etcd_reply){.revision = history.revision, .lease = lease->id, .lease_ttl = ttl};
}

struct etcd_reply keyspace_renew(int64_t lease) {
    struct lease *found = find_lease(lease);
    if (!found || world.now >= found->expiry)
        return end_revision();
    found->expiry = world.now + found->ttl;
    return (struct etcd_reply){.revision = history.revision, .lease_ttl = found->ttl};
}

/* ---- Transactions ---- */

struct step {
    struct list link;
    enum step_kind {
        IF_CREATED,
        IF_MODIFIED,
        WRITE, /* deletes, if it has no value */
        GET,
    } kind;
    const char *key;
    const char *end; /* of a range to delete */
    const char *value;
    int64_t number; /* a revision or a lease */
};

struct etcd_txn {
    struct list conditions;
    struct list steps;
    struct list else_steps;
    size_t n_bytes;
};

struct etcd_txn *etcd_txn_new(void) {
    struct etcd_txn *txn = keep(sizeof(*txn));
    list_init(&txn->conditions);
    list_init(&txn->steps);
    list_init(&txn->else_steps);
    return txn;
}

void etcd_txn_free(UNUSED struct etcd_txn *txn) {
}

static struct step *add_step(struct etcd_txn *txn, struct list *list, enum step_kind kind,
                             const char *key) {
    LIST_FOREACH (struct step, other, list, link)
        CHECK(kind != WRITE || other->kind != WRITE || !text_equal(other->key, key),
              "A transaction changes %s twice, which etcd refuses", key);
    struct step *step = keep(sizeof(*step));
    *step = (struct step){.kind = kind, .key = keep_text(key)};
    list_append(list, &step->link);
    txn->n_bytes += strlen(key);
    return step;
}

void etcd_txn_if_created(struct etcd_txn *txn, const char *key, int64_t revision) {
    add_step(txn, &txn->conditions, IF_CREATED, key)->number = revision;
}

void etcd_txn_if_modified(struct etcd_txn *txn, const char *key, int64_t revision) {
    add_step(txn, &txn->conditions, IF_MODIFIED, key)->number = revision;
}

void etcd_txn_put(struct etcd_txn *txn, const char *key, const char *value, int64_t lease) {
    struct step *step = add_step(txn, &txn->steps, WRITE, key);
    step->value = keep_text(value);
    step->number = lease;
    txn->n_bytes += strlen(value);
}

void etcd_txn_delete(struct etcd_txn *txn, const char *key) {
    (void)add_step(txn, &txn->steps, WRITE, key);
}

void etcd_txn_delete_range(struct etcd_txn *txn, const char *first, const char *end) {
    add_step(txn, &txn->steps, WRITE, first)->end = keep_text(end);
}

void etcd_txn_get(struct etcd_txn *txn, const char *key) {
    (void)add_step(txn, &txn->steps, GET, key);
}

void etcd_txn_else_get(struct etcd_txn *txn, const char *key) {
    (void)add_step(txn, &txn->else_steps, GET, key);
}

bool etcd_txn_can_add(const struct etcd_txn *txn, size_t n_steps, size_t n_bytes) {
    return list_count(&txn->steps) + n_steps <= ETCD_TXN_STEPS_MAX &&
           txn->n_bytes + n_bytes <= ETCD_TXN_BYTES_MAX;
}

static bool conditions_hold(const struct etcd_txn *txn) {
    LIST_FOREACH (struct step, step, &txn->conditions, link) {
        const struct etcd_pair *pair = keyspace_get(step->key);
        if (step->number != (!pair ? 0 : step->kind == IF_CREATED ? pair->created : pair->modified))
            return false;
    }
    return true;
}

static void write_step(const struct step *step) {
    if (!step->end) {
        change(step->key, step->value, step->number);
        return;
    }
    const struct etcd_reply range = keyspace_range(step->key, step->end);
    for (size_t i = 0; i < range.n_pairs; i++)
        change(range.pairs[i].key, NULL, 0);
}

struct etcd_reply keyspace_commit(const struct etcd_txn *txn) {
    CHECK(etcd_txn_can_add(txn, 0, 0), "A transaction is too large");
    const bool succeeded = conditions_hold(txn);
    const struct list *steps = succeeded ? &txn->steps : &txn->else_steps;
    LIST_FOREACH (struct step, step, steps, link)
        if (step->number != 0 && !find_lease(step->number))
            return (struct etcd_reply){.failure = "etcd: requested lease not found"};

    struct etcd_pair *pairs = keep(list_count(steps) * sizeof(*pairs));
    size_t count = 0;
    LIST_FOREACH (struct step, step, steps, link) {
        if (step->kind == WRITE)
            write_step(step);
        else if (keyspace_get(step->key))
            pairs[count++] = *keyspace_get(step->key);
    }
    return (struct etcd_reply){.revision = end_revision().revision,
                               .succeeded = succeeded,
                               .pairs = pairs,
                               .n_pairs = count};
}
