#include "agent/cluster/log/catch-up.h"

#include "agent/runtime/timer.h"
#include "base/clock.h"
#include "base/text.h"

#define PATIENCE_USEC (10 * USEC_PER_SEC)
#define RETRY_USEC (50 * USEC_PER_MSEC)

struct catch_up {
    struct list link;
    struct session *session;
    struct replica *replica;
    sd_event_source *timer;
    usec_t deadline;  /* monotonic */
    int64_t revision; /* etcd's, at its first answer */
    int64_t entry;    /* the last that the replica had seen when we asked */
    bool has_seen_all;
    catch_up_done_fn *done;
    void *userdata;
};

static void finish(struct catch_up *wait, const char *failure) {
    etcd_abandon(wait->session->etcd, wait);
    list_remove(&wait->link);
    sd_event_source_disable_unref(wait->timer);
    wait->done(wait->userdata, failure);
    free(wait);
}

/* The next entry is also missing if the log has been trimmed past it, and then so is this one. */
static void on_answer(void *userdata, const struct etcd_reply *reply) {
    struct catch_up *wait = userdata;
    bool has_own = wait->entry == 0;
    bool has_next = false;
    if (!reply->failure && wait->revision == 0)
        wait->revision = reply->revision;
    for (size_t i = 0; i < reply->n_pairs; i++) {
        if (text_equal(reply->pairs[i].key, log_key(wait->session, wait->entry).text))
            has_own = true;
        else
            has_next = reply->pairs[i].modified <= wait->revision;
    }
    wait->has_seen_all = !reply->failure && has_own && !has_next;
    timer_arm(wait->timer, wait->has_seen_all ? 0 : now_monotonic() + RETRY_USEC);
}

static int ask(struct catch_up *wait) {
    wait->entry = replica_last_entry(wait->replica);
    struct etcd_txn *txn = etcd_txn_new();
    etcd_txn_get(txn, log_key(wait->session, wait->entry).text);
    etcd_txn_get(txn, log_key(wait->session, wait->entry + 1).text);
    return etcd_commit(wait->session->etcd, txn,
                       (struct etcd_call){SESSION_REQUEST_USEC, on_answer, wait});
}

static int on_timer(UNUSED sd_event_source *source, UNUSED uint64_t usec, void *userdata) {
    struct catch_up *wait = userdata;
    const struct session *session = wait->session;
    if (wait->has_seen_all && replica_has_saved(wait->replica, wait->entry))
        finish(wait, NULL);
    else if (now_monotonic() >= wait->deadline)
        finish(wait, session->cause[0] ? session->cause : "it is slow to take in the log");
    else if (wait->has_seen_all || !replica_is_ready(wait->replica) || ask(wait) < 0)
        timer_arm(wait->timer, now_monotonic() + RETRY_USEC);
    return 0;
}

int catch_up_start(struct session *session, struct replica *replica, struct list *waits,
                   catch_up_done_fn *done, void *userdata) {
    AUTO_FREE struct catch_up *wait = malloc(sizeof(*wait));
    if (!wait)
        return -ENOMEM;
    *wait = (struct catch_up){.session = session,
                              .replica = replica,
                              .deadline = now_monotonic() + PATIENCE_USEC,
                              .done = done,
                              .userdata = userdata};
    const int r = timer_new(session->context->event, on_timer, wait, &wait->timer);
    if (r < 0)
        return r;
    timer_arm(wait->timer, 0);
    list_append(waits, &MOVE(wait)->link);
    return 0;
}

void catch_ups_stop(struct list *waits) {
    LIST_FOREACH (struct catch_up, wait, waits, link)
        finish(wait, "the agent is stopping");
}
