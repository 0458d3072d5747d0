#include "agent/cluster/log/replica.h"

#include "agent/runtime/timer.h"
#include "agent/store/backup.h"
#include "agent/store/transcript.h"
#include "base/array.h"
#include "base/clock.h"
#include "base/json.h"
#include "base/text.h"
#include "systemd/journal.h"

#include <inttypes.h>

#define GATHER_USEC (100 * USEC_PER_MSEC)
#define OVERDUE_USEC (2 * USEC_PER_SEC)
#define RETRY_USEC (2 * USEC_PER_SEC)

struct position {
    int64_t entry; /* the last of a whole transcript */
    int64_t stamp; /* that entry's, which shows whether etcd still has the same log */
    int64_t n_missed;
    int64_t n_columns; /* that the release which applied the entries had */
};

struct assembly {
    char *text;
    size_t length;
    size_t capacity;
    int64_t first_entry; /* 0 between transcripts */
};

struct replica {
    struct store *store;
    struct session *session;
    struct etcd_watch *watch;
    sd_event_source *timer;
    bool is_wanted; /* the session is up */
    bool is_following;
    bool needs_snapshot;
    bool is_failing;

    int64_t last_entry;
    int64_t last_entry_to_repeat;
    int64_t last_election;
    struct log_shape shape;
    struct assembly assembly;

    struct store_batch *pending;
    struct position taken; /* with what is pending or under way */
    struct position under_way;
    struct position saved;
    bool is_committing;
    usec_t commit_began; /* these two are monotonic */
    usec_t log_replaced_at;
    bool more_to_prune;

    store_done_fn *done;
    void *userdata;
    int64_t wanted_term;
    int64_t wanted_entry;
};

DEFINE_AUTO(struct replica *, replica_free);

static void stop_following(struct replica *replica) {
    etcd_watch_free(MOVE(replica->watch));
    replica->is_following = false;
    free(replica->assembly.text);
    replica->assembly = (struct assembly){0};
}

static void wake(struct replica *replica, const char *failure) {
    store_done_fn *done = MOVE(replica->done);
    const struct store_result result = {failure, replica->more_to_prune};
    replica->more_to_prune = false;
    if (done)
        done(replica->userdata, &result);
}

/* Forgets what is not saved, and reads it again later. */
static void fail(struct replica *replica, const char *cause) {
    if (!replica->is_failing)
        log_event(EVENT_STORE_FAILING, NULL,
                  "Cannot keep this node's copy of the jobs: %s. It runs tasks, but cannot lead "
                  "until that works again.",
                  cause);
    replica->is_failing = true;
    stop_following(replica);
    store_batch_free(MOVE(replica->pending));
    replica->taken = replica->is_committing ? replica->under_way : replica->saved;
    timer_arm(replica->timer, now_monotonic() + RETRY_USEC);
    wake(replica, cause);
}

static void proceed(struct replica *replica);

static void on_committed(void *userdata, const struct store_result *result) {
    struct replica *replica = userdata;
    replica->is_committing = false;
    if (result->failure) {
        fail(replica, result->failure);
        return;
    }
    if (replica->is_failing) {
        log_event(EVENT_STORE_RECOVERED, NULL, "The database can be written again.");
        replica->is_failing = false;
    }
    replica->saved = replica->under_way;
    replica->more_to_prune |= result->more_to_prune;
    proceed(replica);
}

static int put_position(struct store_batch *batch, const struct position *position) {
    AUTO_FREE char *value =
        text_format("[%" PRId64 ",%" PRId64 ",%" PRId64 ",%" PRId64 "]", position->entry,
                    position->stamp, position->n_missed, position->n_columns);
    return value ? store_batch_put(batch, TABLE_SETTINGS,
                                   &(struct setting_row){SETTING_LOG_POSITION, value})
                 : -ENOMEM;
}

static void commit(struct replica *replica) {
    int r = put_position(replica->pending, &replica->taken);
    /* No sync is needed: whatever a power cut loses is read again from etcd. */
    store_batch_skip_sync(replica->pending);
    replica->under_way = replica->taken;
    if (r == 0)
        r = store_commit(replica->store, MOVE(replica->pending), on_committed, replica);
    replica->is_committing = r == 0;
    replica->commit_began = now_monotonic();
    if (r < 0)
        fail(replica, strerror(-r));
}

static void proceed(struct replica *replica) {
    if (replica->is_committing || !replica->is_following)
        return;
    if (replica->pending && replica->done)
        commit(replica);
    else if (replica->pending && !timer_is_armed(replica->timer))
        timer_arm(replica->timer, now_monotonic() + GATHER_USEC);
    else if (!replica->pending && replica->last_election >= replica->wanted_term &&
             replica->saved.entry >= replica->wanted_entry)
        wake(replica, NULL);
}

static int append(struct assembly *assembly, const char *slice) {
    const size_t length = strlen(slice);
    const int r = ARRAY_RESERVE(assembly->text, assembly->capacity, assembly->length + length + 1);
    if (r < 0)
        return r;
    memcpy(assembly->text + assembly->length, slice, length + 1);
    assembly->length += length;
    return 0;
}

/* Whether to apply this transcript. A copy that has followed the log skips snapshots, since it has
 * their contents already. */
static bool wants(const struct replica *replica, const struct log_header *header) {
    return header->is_snapshot == replica->needs_snapshot ||
           replica->last_entry <= replica->last_entry_to_repeat;
}

static int take_transcript(struct replica *replica, int64_t entry,
                           const struct log_header *header) {
    AUTO_FREE char *text = replica->assembly.text;
    const int64_t first_entry = replica->assembly.first_entry;
    replica->assembly = (struct assembly){0};
    if (replica->needs_snapshot && !header->is_snapshot)
        return 0;
    if (!replica->pending && !(replica->pending = store_batch_new()))
        return -ENOMEM;
    const int r = wants(replica, header) ? store_batch_add_transcript(replica->pending, MOVE(text),
                                                                      replica->needs_snapshot)
                                         : 0;
    if (replica->needs_snapshot && first_entry > replica->taken.entry + 1) {
        replica->taken.n_missed += first_entry - 1 - replica->taken.entry;
        log_message(LOG_NOTICE,
                    "etcd no longer has all the changes that this node has missed. Its copy has "
                    "every unfinished job, but lacks some of the history.");
    }
    replica->needs_snapshot = false;
    replica->taken.entry = entry;
    replica->taken.stamp = header->stamp;
    replica->shape = header->shape;
    return r;
}

static int take_entry(struct replica *replica, int64_t entry, const char *value) {
    struct log_header header;
    const char *slice = log_entry_parse(value, &header);
    if (!slice)
        return -EBADMSG;
    if (entry != replica->last_entry + 1) {
        replica->needs_snapshot = true;
        replica->assembly.first_entry = 0;
    }
    replica->last_entry = entry;
    /* This also drops a transcript that a leader began and never finished. */
    if (header.is_first) {
        replica->assembly.first_entry = entry;
        replica->assembly.length = 0;
    }
    if (replica->assembly.first_entry == 0)
        return 0;
    const int r = wants(replica, &header) ? append(&replica->assembly, slice) : 0;
    return r == 0 && header.is_last ? take_transcript(replica, entry, &header) : r;
}

/* 0 for a key that is no entry. */
static int64_t entry_of(const struct etcd_pair *pair) {
    return strtoll(strrchr(pair->key, '/') + 1, NULL, 10);
}

static void on_changed(void *userdata, const struct etcd_pair *pairs, size_t n_pairs) {
    struct replica *replica = userdata;
    int r = 0;
    for (const struct etcd_pair *pair = pairs; r == 0 && pair < pairs + n_pairs; pair++) {
        if (pair->value && text_equal(strrchr(pair->key, '/') + 1, LOG_ELECTED))
            replica->last_election = pair->modified;
        else if (pair->value && entry_of(pair) > replica->last_entry)
            r = take_entry(replica, entry_of(pair), pair->value);
    }
    if (r < 0)
        fail(replica, r == -EBADMSG ? "an entry of the log in etcd is damaged" : strerror(-r));
    else
        proceed(replica);
}

static void follow(struct replica *replica);

/* Before its upgrade, this node skipped the columns that a leader of a later release wrote.
 * Applying the log again from the first such entry, in order, fills them in and changes nothing
 * else. */
static void repeat_wider_entries(struct replica *replica, const struct etcd_pair *first,
                                 const struct etcd_pair *taken) {
    for (const struct etcd_pair *pair = first; pair <= taken; pair++) {
        struct log_header header;
        if (log_entry_parse(pair->value, &header) && header.is_first &&
            header.n_columns > replica->taken.n_columns) {
            replica->last_entry = entry_of(pair) - 1;
            replica->last_entry_to_repeat = replica->taken.entry;
            return;
        }
    }
}

static bool was_upgraded(const struct replica *replica) {
    return replica->taken.n_columns < transcript_count_columns();
}

static const struct etcd_pair *find_entry(const struct etcd_pair *pairs, size_t n_pairs,
                                          int64_t entry) {
    for (size_t i = 0; i < n_pairs; i++)
        if (entry_of(&pairs[i]) == entry)
            return &pairs[i];
    return NULL;
}

/* False if etcd has another log than the one that we followed: it was restored, or begun anew. */
static bool resume(struct replica *replica, const struct etcd_pair *pairs, size_t n_pairs) {
    const int64_t first_entry = n_pairs > 0 ? entry_of(pairs) : 0;
    replica->last_entry = replica->taken.entry;
    replica->last_entry_to_repeat = 0;
    replica->last_election = 0;
    replica->shape = (struct log_shape){0};
    replica->needs_snapshot = true;
    if (replica->taken.entry == 0 || first_entry > replica->taken.entry)
        return true;
    const struct etcd_pair *taken = find_entry(pairs, n_pairs, replica->taken.entry);
    struct log_header header;
    if (!taken || !log_entry_parse(taken->value, &header) || header.stamp != replica->taken.stamp)
        return false;
    if (was_upgraded(replica))
        repeat_wider_entries(replica, pairs, taken);
    replica->shape = header.shape;
    replica->needs_snapshot = false;
    return true;
}

static void on_snapshot(void *userdata, const struct etcd_pair *pairs, size_t n_pairs,
                        UNUSED int64_t revision) {
    struct replica *replica = userdata;
    if (!replica->is_following && !resume(replica, pairs, n_pairs)) {
        log_message(LOG_WARNING,
                    "etcd does not have the log that this node has followed: it was restored or "
                    "emptied. Taking the unfinished jobs from etcd, or from this node's copy if "
                    "etcd has none.");
        replica->taken.entry = replica->saved.entry = 0;
        replica->log_replaced_at = now_monotonic();
        follow(replica);
        return;
    }
    replica->is_following = true;
    replica->taken.n_columns = transcript_count_columns();
    on_changed(replica, pairs, n_pairs);
}

static void follow(struct replica *replica) {
    static const struct etcd_watch_events events = {on_snapshot, on_changed};
    const struct session *session = replica->session;
    const int64_t first_entry = was_upgraded(replica) ? 0 : replica->taken.entry;
    stop_following(replica);
    const int r =
        etcd_watch_new(session->etcd, session_key(session, "log/").text,
                       log_key(session, first_entry).text, &events, replica, &replica->watch);
    if (r < 0)
        fail(replica, strerror(-r));
}

static int on_timer(UNUSED sd_event_source *source, UNUSED uint64_t usec, void *userdata) {
    struct replica *replica = userdata;
    if (replica->is_wanted && !replica->watch)
        follow(replica);
    else if (replica->pending && !replica->is_committing)
        commit(replica);
    else
        proceed(replica);
    return 0;
}

void replica_start(struct replica *replica) {
    replica->is_wanted = true;
    follow(replica);
}

void replica_stop(struct replica *replica) {
    replica->is_wanted = false;
    stop_following(replica);
}

bool replica_is_ready(const struct replica *replica) {
    return replica->is_following && !replica->is_failing &&
           !(replica->is_committing && now_monotonic() > replica->commit_began + OVERDUE_USEC);
}

usec_t replica_log_replaced_at(const struct replica *replica) {
    return replica->log_replaced_at;
}

bool replica_has_gaps(const struct replica *replica) {
    return replica->taken.n_missed > 0;
}

int64_t replica_last_entry(const struct replica *replica) {
    return replica->last_entry;
}

bool replica_has_saved(const struct replica *replica, int64_t entry) {
    return replica->is_following && replica->last_entry >= entry &&
           replica->saved.entry >= MIN(entry, replica->taken.entry);
}

struct log_shape replica_shape(const struct replica *replica) {
    return replica->shape;
}

void replica_wait(struct replica *replica, int64_t term, int64_t entry, store_done_fn *done,
                  void *userdata) {
    replica->done = done;
    replica->userdata = userdata;
    replica->wanted_term = term;
    replica->wanted_entry = entry;
    if (done && replica->is_following)
        timer_arm(replica->timer, 0);
}

static int load_position(struct replica *replica) {
    struct store *store = replica->store;
    AUTO(store_reader_release) struct store_reader *reader = store_reader_acquire(store);
    AUTO(store_cursor_end) struct store_cursor cursor =
        store_select_setting(reader, SETTING_LOG_POSITION);
    struct setting_row row;
    AUTO_JSON json_t *numbers = store_next(&cursor, &row) ? json_loads(row.value, 0, NULL) : NULL;
    replica->saved = replica->taken = (struct position){
        json_integer_value(json_array_get(numbers, 0)),
        json_integer_value(json_array_get(numbers, 1)),
        json_integer_value(json_array_get(numbers, 2)),
        json_integer_value(json_array_get(numbers, 3)),
    };
    if (!store_reader_failure(reader))
        return 0;
    log_message(LOG_ERR, "Cannot read the database: %s.", store_reader_failure(reader));
    store_log_damage_advice(store);
    return -EIO;
}

int replica_new(struct session *session, struct replica **ret_replica) {
    const struct context *context = session->context;
    AUTO_FREE char *file = text_format("cluster-%s.db", context->config->cluster.name);
    AUTO(replica_free) struct replica *replica = file ? malloc(sizeof(*replica)) : NULL;
    if (!replica)
        return log_errno(-ENOMEM, "Cannot open the database");
    *replica = (struct replica){.session = session};
    int r = store_open(context->event, context->state_directory, file, &replica->store);
    if (r == 0)
        r = load_position(replica);
    if (r == 0 && (r = timer_new(context->event, on_timer, replica, &replica->timer)) < 0)
        return log_errno(r, "Cannot open the database");
    if (r < 0)
        return r;
    *ret_replica = MOVE(replica);
    return 0;
}

void replica_free(struct replica *replica) {
    if (!replica)
        return;
    stop_following(replica);
    /* An empty batch waits for the one under way, and leaves the database in one file. What is
     * pending is read again next time. */
    if (replica->timer && !replica->is_failing)
        (void)store_commit_last(replica->store, store_batch_new());
    store_batch_free(replica->pending);
    sd_event_source_disable_unref(replica->timer);
    store_free(replica->store);
    free(replica);
}

struct store *replica_store(const struct replica *replica) {
    return replica->store;
}
