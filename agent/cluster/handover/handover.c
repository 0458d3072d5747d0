#include "agent/cluster/handover/handover.h"

#include "agent/cluster/handover/joining.h"
#include "agent/cluster/handover/step.h"
#include "agent/cluster/log/writer.h"
#include "agent/runtime/timer.h"
#include "agent/runtime/worker.h"
#include "base/clock.h"
#include "base/crash.h"
#include "base/text.h"

#include <stdio.h>

#define RETRY_USEC (200 * USEC_PER_MSEC)
#define COMPACT_USEC (20 * USEC_PER_SEC)
#define COMPACT_EVERY_BYTES (64 * MIB)

struct handover {
    struct handover_options options;
    struct session *session;
    struct etcd_watch *nodes_reader;
    sd_event_source *timer;
    int64_t term;
    struct outbox *outbox;
    struct log_writer *log;
    int64_t compacted_bytes;
    int64_t revision_to_compact;

    struct worker *worker;
    struct work work;
    struct step step;
    int result;
};

DEFINE_AUTO(struct handover *, handover_free);

static void check(const struct handover *handover, int result) {
    if (result < 0)
        session_end(handover->session, "it cannot hand over its jobs: %s", strerror(-result));
}

/* ---- Steps ---- */

static void clear_step(struct step *step) {
    store_batch_free(step->batch);
    json_decref(step->keys);
    free(step->orders);
    *step = (struct step){0};
}

static int begin_step(struct handover *handover) {
    const struct member *member = handover->options.member;
    struct step *step = &handover->step;
    clear_step(step);
    *step = (struct step){.source = handover->options.source,
                          .copy = replica_store(handover->options.replica),
                          .is_restore = handover->options.is_restore,
                          .state_directory = member->context->state_directory,
                          .node = member->context->node_name,
                          .incarnation = member->profile.incarnation,
                          .names = *context_names(member->context),
                          .orders = calloc(member->assignments.count + 1, sizeof(struct order))};
    if (!step->orders)
        return -ENOMEM;
    HASH_FOREACH (struct assignment, assignment, &member->assignments, by_id)
        if (!step->is_restore)
            step->orders[step->n_orders++] = assignment->order;
    return worker_submit(handover->worker, &handover->work);
}

/* There is no leader to do it, and a long history would fill etcd. */
static void compact_if_due(struct handover *handover) {
    if (outbox_written_bytes(handover->outbox) < handover->compacted_bytes + COMPACT_EVERY_BYTES)
        return;
    if (handover->revision_to_compact > 0)
        (void)etcd_compact(handover->session->etcd, handover->revision_to_compact,
                           (struct etcd_call){.timeout = COMPACT_USEC});
    handover->compacted_bytes = outbox_written_bytes(handover->outbox);
    handover->revision_to_compact = outbox_revision(handover->outbox);
}

static void on_written(void *userdata, const struct store_result *result) {
    struct handover *handover = userdata;
    if (result->failure) {
        session_end(handover->session, "it cannot write its database: %s", result->failure);
        return;
    }
    CRASH_POINT("handover-sent");
    compact_if_due(handover);
    check(handover, begin_step(handover));
}

/* The tasks are fenced before any leader can count on that. */
static int send_step(struct handover *handover) {
    struct step *step = &handover->step;
    struct node *node = handover->options.member->node;
    const struct session *session = handover->session;
    if (step->n_orders > 0)
        node_set_fence(node, session->fence);
    for (size_t i = 0; i < step->n_orders; i++)
        if (step->orders[i].is_fenced)
            (void)node_apply(node, &step->orders[i]);
    CRASH_POINT("handover-fenced");
    const char *name;
    json_t *value;
    json_object_foreach (step->keys, name, value)
        outbox_put(handover->outbox, session_key(session, "to/%s/%s", step->node, name),
                   json_incref(value));
    return log_writer_commit(handover->log, MOVE(step->batch), on_written, handover);
}

static int finish(struct handover *handover) {
    struct step *step = &handover->step;
    if (!store_commit_last(step->source, MOVE(step->batch)))
        return -EIO;
    CRASH_POINT("handover-deleted");
    if (step->outcome.result != HANDOVER_DONE && !step->is_restore)
        node_set_fence(handover->options.member->node, 0);
    const int r = joining_end(step->state_directory);
    if (r == 0)
        handover->options.finished(handover->options.userdata, &step->outcome);
    return r;
}

static void find_step(struct work *work) {
    struct handover *handover = CONTAINER_OF(work, struct handover, work);
    handover->result = step_find(&handover->step);
}

static void take_step(struct work *work, bool abandoned) {
    struct handover *handover = CONTAINER_OF(work, struct handover, work);
    if (abandoned)
        return;
    if (handover->result < 0)
        check(handover, handover->result);
    else
        check(handover, handover->step.is_last ? finish(handover) : send_step(handover));
}

static void on_caught_up(void *userdata, const struct store_result *result) {
    struct handover *handover = userdata;
    if (result->failure) {
        session_end(handover->session, "it cannot write its database: %s", result->failure);
        return;
    }
    const int r = log_writer_new(handover->session, handover->outbox, handover->options.replica,
                                 handover->term, &handover->log);
    check(handover, r < 0 ? r : begin_step(handover));
}

/* ---- Taking the leader's place ---- */

static void on_placed(void *userdata, const struct etcd_reply *reply) {
    struct handover *handover = userdata;
    struct session *session = handover->session;
    if (reply->failure) {
        session_end(session, "%s", reply->failure); /* which frees the key, if we got it */
        return;
    }
    if (!reply->succeeded) {
        timer_arm(handover->timer, now_monotonic() + RETRY_USEC);
        return;
    }
    handover->term = reply->revision;
    const int r = outbox_new(session, session_key(session, "handover").text, handover->term,
                             &handover->outbox);
    check(handover, r);
    if (r == 0)
        replica_wait(handover->options.replica, handover->term, 0, on_caught_up, handover);
}

/* The leader's writes hold only while its key does, and nobody is elected while ours is there. */
static int take_place(struct handover *handover) {
    const struct session *session = handover->session;
    const char *node = session->context->node_name;
    const struct key key = session_key(session, "handover");
    char format[16];
    (void)snprintf(format, sizeof(format), "%d", CLUSTER_FORMAT);
    struct etcd_txn *txn = etcd_txn_new();
    etcd_txn_if_created(txn, key.text, 0);
    etcd_txn_put(txn, key.text, node, session->brief.id);
    etcd_txn_delete(txn, session_key(session, "leader").text);
    etcd_txn_put(txn, session_key(session, "log/" LOG_ELECTED).text, node, 0);
    etcd_txn_put(txn, session_key(session, "format").text, format, 0);
    return etcd_commit(session->etcd, txn,
                       (struct etcd_call){SESSION_REQUEST_USEC, on_placed, handover});
}

static int on_timer(UNUSED sd_event_source *source, UNUSED uint64_t usec, void *userdata) {
    struct handover *handover = userdata;
    if (replica_is_ready(handover->options.replica))
        check(handover, take_place(handover));
    else
        timer_arm(handover->timer, now_monotonic() + RETRY_USEC / 4);
    return 0;
}

/* An earlier release would stand for election meanwhile, and get the jobs wrong afterwards. */
static void on_nodes_read(void *userdata, const struct etcd_pair *pairs, size_t n_pairs,
                          UNUSED int64_t revision) {
    struct handover *handover = userdata;
    const size_t prefix_length = strlen(session_key(handover->session, "from/").text);
    struct handover_outcome outcome = {0};
    for (size_t i = 0; i < n_pairs; i++) {
        const char *name = pairs[i].key + prefix_length;
        const int length = (int)strcspn(name, "/");
        AUTO_JSON json_t *profile =
            text_equal(name + length, "/node") ? json_loads(pairs[i].value, 0, NULL) : NULL;
        if (!profile || format_of(profile) >= CLUSTER_FORMAT)
            continue;
        outcome.result = HANDOVER_REFUSED;
        (void)snprintf(
            outcome.cause, sizeof(outcome.cause),
            "node %.*s has an earlier release of capsched, so upgrade or remove it first", length,
            name);
    }
    etcd_watch_free(MOVE(handover->nodes_reader));
    if (outcome.result == HANDOVER_REFUSED)
        handover->options.finished(handover->options.userdata, &outcome);
    else
        timer_arm(handover->timer, now_monotonic() + handover->options.delay);
}

int handover_new(const struct handover_options *options, struct handover **ret_handover) {
    static const struct etcd_watch_events events = {.snapshot = on_nodes_read};
    struct session *session = options->member->session;
    AUTO(handover_free) struct handover *handover = malloc(sizeof(*handover));
    if (!handover)
        return -ENOMEM;
    *handover = (struct handover){
        .options = *options, .session = session, .work = {.run = find_step, .done = take_step}};
    int r = worker_new(session->context->event, 1, &handover->worker);
    if (r >= 0)
        r = timer_new(session->context->event, on_timer, handover, &handover->timer);
    if (r >= 0)
        r = etcd_watch_new(session->etcd, session_key(session, "from/").text, NULL, &events,
                           handover, &handover->nodes_reader);
    if (r < 0)
        return r;
    *ret_handover = MOVE(handover);
    return 0;
}

void handover_free(struct handover *handover) {
    if (!handover)
        return;
    worker_free(handover->worker);
    clear_step(&handover->step);
    replica_wait(handover->options.replica, 0, 0, NULL, NULL);
    log_writer_free(handover->log);
    outbox_free(handover->outbox);
    if (handover->nodes_reader)
        etcd_watch_free(handover->nodes_reader);
    etcd_abandon(handover->session->etcd, handover);
    sd_event_source_disable_unref(handover->timer);
    free(handover);
}
