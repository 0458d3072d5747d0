/* The gateway leaves out whatever is zero, false or empty, and writes integers as strings. */
#include "agent/etcd/message.h"

#include "agent/etcd/buffer.h"
#include "base/array.h"
#include "base/json.h"
#include "base/text.h"

#include <stdio.h>

/* The value shares the key's allocation. */
static void pair_clear(const struct etcd_pair *pair) {
    free((char *)pair->key);
}

void etcd_pairs_clear(struct etcd_pairs *pairs) {
    for (size_t i = 0; i < pairs->count; i++)
        pair_clear(&pairs->items[i]);
    free(pairs->items);
    *pairs = (struct etcd_pairs){0};
}

int etcd_pairs_move(struct etcd_pairs *pairs, struct etcd_pairs *source) {
    if (source->count == 0)
        return 0;
    if (ARRAY_RESERVE(pairs->items, pairs->capacity, pairs->count + source->count) < 0)
        return -ENOMEM;
    memcpy(pairs->items + pairs->count, source->items, source->count * sizeof(*source->items));
    pairs->count += source->count;
    pairs->last_key_size = source->last_key_size;
    source->count = 0;
    return 0;
}

void etcd_pairs_drop_through(struct etcd_pairs *pairs, int64_t revision) {
    size_t n_kept = 0;
    for (size_t i = 0; i < pairs->count; i++)
        if (pairs->items[i].modified > revision)
            pairs->items[n_kept++] = pairs->items[i];
        else
            pair_clear(&pairs->items[i]);
    pairs->count = n_kept;
}

static bool read_integer(const json_t *object, const char *name, int64_t *ret) {
    const json_t *member = json_member(object, name);
    *ret = json_integer_value(member);
    if (!json_is_string(member))
        return !member || json_is_integer(member);
    const char *text = json_string_value(member);
    char *end;
    errno = 0;
    *ret = strtoll(text, &end, 10);
    return errno == 0 && end != text && *end == '\0';
}

/* Adds a NUL. */
static ssize_t decode(const json_t *string, char *ret_text) {
    if (string && !json_is_string(string))
        return -EBADMSG;
    const ssize_t size =
        etcd_base64_decode(json_string_value(string), json_string_length(string), ret_text);
    if (size >= 0)
        ret_text[size] = '\0';
    return size;
}

static int add_pair(struct etcd_pairs *pairs, const json_t *object, bool is_deleted) {
    const json_t *key = json_member(object, "key");
    const json_t *value = json_member(object, "value");
    AUTO_FREE char *text =
        malloc((json_string_length(key) + json_string_length(value)) / 4 * 3 + 2);
    if (!text || ARRAY_RESERVE(pairs->items, pairs->capacity, pairs->count + 1) < 0)
        return -ENOMEM;

    struct etcd_pair pair;
    const ssize_t key_size = decode(key, text);
    if (key_size <= 0 || decode(value, text + key_size + 1) < 0 ||
        !read_integer(object, "create_revision", &pair.created) ||
        !read_integer(object, "mod_revision", &pair.modified) ||
        !read_integer(object, "lease", &pair.lease))
        return -EBADMSG;
    pair.value = is_deleted ? NULL : text + key_size + 1;
    pair.key = MOVE(text);
    pairs->items[pairs->count++] = pair;
    pairs->last_key_size = (size_t)key_size;
    return 0;
}

static int add_range(struct etcd_pairs *pairs, const json_t *range) {
    const json_t *found = json_member(range, "kvs");
    int r = 0;
    for (size_t i = 0; r == 0 && i < json_array_size(found); i++)
        r = add_pair(pairs, json_array_get(found, i), false);
    return r;
}

static int add_pairs(struct etcd_pairs *pairs, const json_t *result) {
    const json_t *responses = json_member(result, "responses");
    const json_t *events = json_member(result, "events");
    int r = add_range(pairs, result);
    for (size_t i = 0; r == 0 && i < json_array_size(responses); i++)
        r = add_range(pairs, json_member(json_array_get(responses, i), "response_range"));
    for (size_t i = 0; r == 0 && i < json_array_size(events); i++) {
        const json_t *event = json_array_get(events, i);
        const char *type = json_member_text(event, "type");
        r = add_pair(pairs, json_member(event, "kv"), type && text_equal(type, "DELETE"));
    }
    return r;
}

static void set_cause(struct etcd_message *message, const char *cause) {
    (void)snprintf(message->cause, sizeof(message->cause), "%s",
                   cause ? cause : "no cause was given");
}

/* A stream nests its error. Up to etcd 3.5 it also has another name for the code. */
static int read_error(const json_t *root, struct etcd_message *message) {
    const json_t *nested = json_member(root, "error");
    const json_t *error = json_is_object(nested) ? nested : root;
    const char *code_name = json_member(error, "grpc_code") ? "grpc_code" : "code";
    if (!read_integer(error, code_name, &message->code) || message->code == ETCD_OK)
        return -EBADMSG;
    set_cause(message, json_member_text(error, "message") ?: json_string_value(nested));
    return 0;
}

static int read_result(const json_t *result, struct etcd_message *message) {
    int64_t ttl_seconds;
    if (!read_integer(json_member(result, "header"), "revision", &message->revision) ||
        !read_integer(result, "ID", &message->lease) ||
        !read_integer(result, "TTL", &ttl_seconds) ||
        !read_integer(result, "compact_revision", &message->compacted_to))
        return -EBADMSG;
    message->lease_ttl = mul_div(MAX(ttl_seconds, 0), USEC_PER_SEC, 1);
    message->succeeded = json_is_true(json_member(result, "succeeded"));
    message->has_more = json_is_true(json_member(result, "more"));
    message->watch_began = json_is_true(json_member(result, "created"));
    message->watch_ended = json_is_true(json_member(result, "canceled"));
    if (message->watch_ended)
        set_cause(message, json_member_text(result, "cancel_reason"));
    return add_pairs(&message->pairs, result);
}

int etcd_message_parse(const char *text, size_t size, struct etcd_message *ret_message) {
    *ret_message = (struct etcd_message){0};
    AUTO_JSON json_t *root = json_loadb(text, size, 0, NULL);
    const json_t *result = json_member(root, "result") ?: root;
    return json_is_object(json_member(result, "header")) ? read_result(result, ret_message)
                                                         : read_error(root, ret_message);
}
