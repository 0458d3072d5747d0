/* The etcd client as a program, for tests/e2e/test_etcd.py. Each line of input is a JSON command
 * with an id, and each call back is a line of output with that id.
 *
 *   driver CA-FILE CERT-FILE KEY-FILE URL...        with "" for no file */
#include "agent/etcd/etcd.h"
#include "base/json.h"
#include "base/text.h"

#include <stdatomic.h>

enum {
    IDS_MAX = 100000,
    FIRST_URL_ARGUMENT = 4,
};

/* An id's userdata. */
struct slot {
    struct etcd_watch *watch;
    bool frees_watch; /* in its first call back */
};

static struct etcd *etcd;
static struct slot slots[IDS_MAX];

/* Of the client thread's allocations. It is negative once the one that fails is past. */
static atomic_long n_until_fault = -1;

static bool is_out_of_memory(void) {
    return gettid() != getpid() && n_until_fault-- == 0;
}

/* NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp): the linker's names */
__typeof__(malloc) __real_malloc, __wrap_malloc;
__typeof__(reallocarray) __real_reallocarray, __wrap_reallocarray;

void *__wrap_malloc(size_t size) {
    return is_out_of_memory() ? NULL : __real_malloc(size);
}

void *__wrap_reallocarray(void *old, size_t count, size_t size) {
    return is_out_of_memory() ? NULL : __real_reallocarray(old, count, size);
}
/* NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */

static void say(const struct slot *slot, json_t *fields) {
    AUTO_JSON json_t *line = fields;
    if (json_object_set_new(line, "id", json_integer(slot - slots)) < 0 ||
        json_dumpf(line, stdout, JSON_COMPACT) < 0 || puts("") < 0 || fflush(stdout) != 0)
        abort();
}

static json_t *json_from_pairs(const struct etcd_pair *pairs, size_t n_pairs) {
    json_t *array = json_array();
    for (const struct etcd_pair *pair = pairs; n_pairs-- > 0; pair++)
        (void)json_array_append_new(
            array,
            json_pack("{so so sI sI sI}", "key", json_from_bytes(pair->key), "value",
                      json_from_bytes(pair->value), "created", (json_int_t)pair->created,
                      "modified", (json_int_t)pair->modified, "lease", (json_int_t)pair->lease));
    return array;
}

static void on_done(void *userdata, const struct etcd_reply *reply) {
    say(userdata, json_pack("{so sI sb so sI so}", "failure", json_from_bytes(reply->failure),
                            "revision", (json_int_t)reply->revision, "succeeded", reply->succeeded,
                            "pairs", json_from_pairs(reply->pairs, reply->n_pairs), "lease",
                            (json_int_t)reply->lease, "ttl", json_from_usec(reply->lease_ttl)));
}

static void on_snapshot(void *userdata, const struct etcd_pair *pairs, size_t n_pairs,
                        int64_t revision) {
    struct slot *slot = userdata;
    if (slot->frees_watch)
        etcd_watch_free(MOVE(slot->watch));
    say(slot, json_pack("{so sI}", "snapshot", json_from_pairs(pairs, n_pairs), "revision",
                        (json_int_t)revision));
}

static void on_changed(void *userdata, const struct etcd_pair *pairs, size_t n_pairs) {
    say(userdata, json_pack("{so}", "changed", json_from_pairs(pairs, n_pairs)));
}

/* [VERB, KEY, ...] */
static void add_step(struct etcd_txn *txn, const json_t *step) {
    const char *verb = json_string_value(json_array_get(step, 0));
    AUTO_FREE char *key = json_to_bytes(json_array_get(step, 1));
    AUTO_FREE char *text = json_to_bytes(json_array_get(step, 2));
    const int64_t number = json_integer_value(json_array_get(step, text ? 3 : 2));
    if (text_equal(verb, "if_created"))
        etcd_txn_if_created(txn, key, number);
    else if (text_equal(verb, "if_modified"))
        etcd_txn_if_modified(txn, key, number);
    else if (text_equal(verb, "put"))
        etcd_txn_put(txn, key, text, number);
    else if (text_equal(verb, "delete"))
        etcd_txn_delete(txn, key);
    else if (text_equal(verb, "delete_range"))
        etcd_txn_delete_range(txn, key, text);
    else if (text_equal(verb, "get"))
        etcd_txn_get(txn, key);
    else if (text_equal(verb, "else_get"))
        etcd_txn_else_get(txn, key);
    else
        abort();
}

static int commit(const json_t *steps, struct etcd_call call) {
    struct etcd_txn *txn = etcd_txn_new();
    for (size_t i = 0; i < json_array_size(steps); i++)
        add_step(txn, json_array_get(steps, i));
    return etcd_commit(etcd, txn, call);
}

static int watch(const json_t *command, struct slot *slot) {
    static const struct etcd_watch_events events = {on_snapshot, on_changed};
    AUTO_FREE char *prefix = json_to_bytes(json_member(command, "prefix"));
    slot->frees_watch = json_is_true(json_member(command, "once"));
    return etcd_watch_new(etcd, prefix, json_member_text(command, "first_key"), &events, slot,
                          &slot->watch);
}

static struct slot *slot_of(json_int_t id) {
    if (id < 0 || id >= IDS_MAX)
        abort();
    return &slots[id];
}

static int obey(const json_t *command) {
    const char *verb = json_member_text(command, "verb");
    const int64_t number = json_integer_value(json_member(command, "number"));
    struct slot *slot = slot_of(json_integer_value(json_member(command, "id")));
    const struct etcd_call call = {json_to_usec(json_member(command, "timeout")), on_done, slot};
    if (text_equal(verb, "commit"))
        return commit(json_member(command, "steps"), call);
    if (text_equal(verb, "grant"))
        return etcd_lease_grant(etcd, number * USEC_PER_SEC, call);
    if (text_equal(verb, "renew"))
        return etcd_lease_renew(etcd, number, call);
    if (text_equal(verb, "revoke"))
        return etcd_lease_revoke(etcd, number, call);
    if (text_equal(verb, "compact"))
        return etcd_compact(etcd, number, call);
    if (text_equal(verb, "watch"))
        return watch(command, slot);

    bool has_failed = false;
    if (text_equal(verb, "fail_allocation"))
        has_failed = atomic_exchange(&n_until_fault, number) < 0;
    else if (text_equal(verb, "unwatch"))
        etcd_watch_free(MOVE(slot_of(number)->watch));
    else if (text_equal(verb, "abandon"))
        etcd_abandon(etcd, slot_of(number));
    else if (text_equal(verb, "drain"))
        etcd_drain(etcd, call.timeout);
    else
        return -EINVAL;
    say(slot, has_failed ? json_pack("{sb}", "has_failed", true) : json_object());
    return 0;
}

/* A line is an array of commands, which are obeyed with no call back in between. */
static int on_input(sd_event_source *source, UNUSED int fd, UNUSED uint32_t events,
                    UNUSED void *userdata) {
    AUTO_FREE char *line = NULL;
    size_t capacity = 0;
    if (getline(&line, &capacity, stdin) < 0)
        return sd_event_exit(sd_event_source_get_event(source), EXIT_SUCCESS);
    AUTO_JSON json_t *commands = json_loads(line, 0, NULL);
    for (size_t i = 0; i < json_array_size(commands); i++)
        if (obey(json_array_get(commands, i)) < 0)
            abort();
    /* The test sends no more before this, so nothing can hide in the stream's buffer. */
    say(&slots[0], json_object());
    return 0;
}

static const char *unless_empty(const char *text) {
    return *text ? text : NULL;
}

int main(int argc, char **argv) {
    __attribute__((cleanup(sd_event_unrefp))) sd_event *event = NULL;
    if (argc <= FIRST_URL_ARGUMENT || sd_event_new(&event) < 0 ||
        sd_event_add_io(event, NULL, STDIN_FILENO, EPOLLIN, on_input, NULL) < 0)
        return EXIT_FAILURE;
    const struct etcd_options options = {argv + FIRST_URL_ARGUMENT, unless_empty(argv[1]),
                                         unless_empty(argv[2]), unless_empty(argv[3])};
    if (etcd_new(event, &options, &etcd) < 0)
        return EXIT_FAILURE;
    const int r = sd_event_loop(event);
    for (size_t i = 0; i < IDS_MAX; i++)
        etcd_watch_free(MOVE(slots[i].watch));
    etcd_free(MOVE(etcd));
    return r == 0 ? EXIT_SUCCESS : EXIT_FAILURE;
}
