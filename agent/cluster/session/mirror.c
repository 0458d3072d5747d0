#include "agent/cluster/session/mirror.h"

#include "base/hash.h"
#include "base/text.h"

struct known_key {
    struct hash_link by_name;
    int64_t modified;
    int64_t last_listed; /* the revision of the last snapshot that had it */
    char name[];
};

struct mirror {
    struct session *session;
    struct etcd_watch *watch;
    size_t prefix_length;
    struct hash_table keys;
    bool has_begun;
    mirror_changed_fn *changed;
    void *userdata;
};

DEFINE_AUTO(struct mirror *, mirror_free);

static struct known_key *find(const struct mirror *mirror, const char *name) {
    HASH_FOREACH_MATCH (struct known_key, key, &mirror->keys, by_name, hash_string(name))
        if (text_equal(key->name, name))
            return key;
    return NULL;
}

static int remember(struct mirror *mirror, const struct etcd_pair *pair) {
    struct known_key *key = find(mirror, pair->key);
    if (key && !pair->value) {
        hash_remove(&mirror->keys, &key->by_name);
        free(key);
    }
    if (!pair->value)
        return 0;
    if (!key) {
        const size_t name_size = strlen(pair->key) + 1;
        key = calloc(1, sizeof(*key) + name_size);
        if (!key)
            return -ENOMEM;
        memcpy(key->name, pair->key, name_size);
        hash_insert(&mirror->keys, &key->by_name, hash_string(key->name));
    }
    key->modified = pair->modified;
    return 0;
}

static void deliver(struct mirror *mirror, const struct etcd_pair *changes, size_t n_changes) {
    if (mirror->session->is_ending || (mirror->has_begun && n_changes == 0))
        return;
    const bool is_first = !mirror->has_begun;
    mirror->has_begun = true;
    mirror->changed(mirror->userdata, changes, n_changes, is_first);
    for (size_t i = 0; i < n_changes; i++)
        if (remember(mirror, &changes[i]) < 0)
            session_end_errno(mirror->session, -ENOMEM);
}

static struct etcd_pair without_prefix(const struct mirror *mirror, struct etcd_pair pair) {
    pair.key += mirror->prefix_length;
    return pair;
}

static void on_changed(void *userdata, const struct etcd_pair *pairs, size_t n_pairs) {
    struct mirror *mirror = userdata;
    AUTO_FREE struct etcd_pair *changes = calloc(n_pairs + 1, sizeof(*changes));
    if (!changes) {
        session_end_errno(mirror->session, -ENOMEM);
        return;
    }
    for (size_t i = 0; i < n_pairs; i++)
        changes[i] = without_prefix(mirror, pairs[i]);
    deliver(mirror, changes, n_pairs);
}

static int compare_ages(const void *a, const void *b) {
    const struct etcd_pair *first = a;
    const struct etcd_pair *second = b;
    return first->modified != second->modified ? COMPARE(first->modified, second->modified)
                                               : strverscmp(first->key, second->key);
}

static void on_snapshot(void *userdata, const struct etcd_pair *pairs, size_t n_pairs,
                        int64_t revision) {
    struct mirror *mirror = userdata;
    AUTO_FREE struct etcd_pair *changes =
        calloc(n_pairs + mirror->keys.count + 1, sizeof(*changes));
    if (!changes) {
        session_end_errno(mirror->session, -ENOMEM);
        return;
    }
    size_t n_changes = 0;
    for (size_t i = 0; i < n_pairs; i++) {
        const struct etcd_pair pair = without_prefix(mirror, pairs[i]);
        struct known_key *key = find(mirror, pair.key);
        if (key)
            key->last_listed = revision;
        if (!key || key->modified != pair.modified)
            changes[n_changes++] = pair;
    }
    HASH_FOREACH (struct known_key, key, &mirror->keys, by_name)
        if (key->last_listed != revision)
            changes[n_changes++] = (struct etcd_pair){.key = key->name};
    qsort(changes, n_changes, sizeof(*changes), compare_ages);
    deliver(mirror, changes, n_changes);
}

int mirror_new(struct session *session, struct key prefix, mirror_changed_fn *changed,
               void *userdata, struct mirror **ret_mirror) {
    static const struct etcd_watch_events events = {on_snapshot, on_changed};
    AUTO(mirror_free) struct mirror *mirror = malloc(sizeof(*mirror));
    if (!mirror)
        return -ENOMEM;
    *mirror = (struct mirror){.session = session,
                              .prefix_length = strlen(prefix.text),
                              .changed = changed,
                              .userdata = userdata};
    const int r = etcd_watch_new(session->etcd, prefix.text, NULL, &events, mirror, &mirror->watch);
    if (r < 0)
        return r;
    *ret_mirror = MOVE(mirror);
    return 0;
}

void mirror_free(struct mirror *mirror) {
    if (!mirror)
        return;
    etcd_watch_free(mirror->watch);
    HASH_FOREACH (struct known_key, key, &mirror->keys, by_name) {
        hash_remove(&mirror->keys, &key->by_name);
        free(key);
    }
    hash_clear(&mirror->keys);
    free(mirror);
}
