/* A transaction is kept as the JSON that will be sent, which costs little more than a copy. */
#include "agent/etcd/txn.h"

#include <string.h>

struct entries {
    struct etcd_buffer json;
    size_t count;
};

struct etcd_txn {
    struct entries conditions;
    struct entries steps;
    struct entries else_steps;
    size_t n_bytes;
    bool writes;
};

struct etcd_txn *etcd_txn_new(void) {
    return calloc(1, sizeof(struct etcd_txn));
}

void etcd_txn_free(struct etcd_txn *txn) {
    if (!txn)
        return;
    etcd_buffer_clear(&txn->conditions.json);
    etcd_buffer_clear(&txn->steps.json);
    etcd_buffer_clear(&txn->else_steps.json);
    free(txn);
}

static void add_field(struct etcd_txn *txn, struct entries *entries, const char *before,
                      const char *text) {
    const size_t size = strlen(text);
    txn->n_bytes += size;
    etcd_buffer_add_base64(&entries->json, before, text, size);
}

static void open_entry(struct etcd_txn *txn, struct entries *entries, const char *before_key,
                       const char *key) {
    if (entries->count++ > 0)
        etcd_buffer_add_text(&entries->json, ",");
    add_field(txn, entries, before_key, key);
}

static void add_condition(struct etcd_txn *txn, const char *key, const char *before_revision,
                          int64_t revision) {
    if (!txn)
        return;
    open_entry(txn, &txn->conditions, "{\"key\":", key);
    etcd_buffer_add_integer(&txn->conditions.json, before_revision, revision);
    etcd_buffer_add_text(&txn->conditions.json, "}");
}

void etcd_txn_if_created(struct etcd_txn *txn, const char *key, int64_t revision) {
    add_condition(txn, key, ",\"target\":\"CREATE\",\"create_revision\":", revision);
}

void etcd_txn_if_modified(struct etcd_txn *txn, const char *key, int64_t revision) {
    add_condition(txn, key, ",\"target\":\"MOD\",\"mod_revision\":", revision);
}

void etcd_txn_put(struct etcd_txn *txn, const char *key, const char *value, int64_t lease) {
    if (!txn)
        return;
    txn->writes = true;
    open_entry(txn, &txn->steps, "{\"request_put\":{\"key\":", key);
    add_field(txn, &txn->steps, ",\"value\":", value);
    if (lease != 0)
        etcd_buffer_add_integer(&txn->steps.json, ",\"lease\":", lease);
    etcd_buffer_add_text(&txn->steps.json, "}}");
}

void etcd_txn_delete_range(struct etcd_txn *txn, const char *first, const char *end) {
    if (!txn)
        return;
    txn->writes = true;
    open_entry(txn, &txn->steps, "{\"request_delete_range\":{\"key\":", first);
    if (end)
        add_field(txn, &txn->steps, ",\"range_end\":", end);
    etcd_buffer_add_text(&txn->steps.json, "}}");
}

void etcd_txn_delete(struct etcd_txn *txn, const char *key) {
    etcd_txn_delete_range(txn, key, NULL);
}

static void add_get(struct etcd_txn *txn, struct entries *entries, const char *key) {
    open_entry(txn, entries, "{\"request_range\":{\"key\":", key);
    etcd_buffer_add_text(&entries->json, "}}");
}

void etcd_txn_get(struct etcd_txn *txn, const char *key) {
    if (txn)
        add_get(txn, &txn->steps, key);
}

void etcd_txn_else_get(struct etcd_txn *txn, const char *key) {
    if (txn)
        add_get(txn, &txn->else_steps, key);
}

bool etcd_txn_can_add(const struct etcd_txn *txn, size_t n_steps, size_t n_bytes) {
    return (txn ? txn->steps.count : 0) + n_steps <= ETCD_TXN_STEPS_MAX &&
           (txn ? txn->n_bytes : 0) + n_bytes <= ETCD_TXN_BYTES_MAX;
}

bool etcd_txn_is_read_only(const struct etcd_txn *txn) {
    return !txn->writes;
}

static void add_entries(struct etcd_buffer *body, const char *before,
                        const struct entries *entries) {
    etcd_buffer_add_text(body, before);
    etcd_buffer_add(body, entries->json.data, entries->json.size);
    body->out_of_memory |= entries->json.out_of_memory;
}

void etcd_txn_encode(const struct etcd_txn *txn, struct etcd_buffer *body) {
    add_entries(body, "{\"compare\":[", &txn->conditions);
    add_entries(body, "],\"success\":[", &txn->steps);
    add_entries(body, "],\"failure\":[", &txn->else_steps);
    etcd_buffer_add_text(body, "]}");
}
