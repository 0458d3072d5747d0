#include "agent/cluster/leader/election.h"

#include "agent/runtime/timer.h"
#include "base/clock.h"
#include "systemd/journal.h"

#include <stdio.h>

#define RETRY_USEC (200 * USEC_PER_MSEC)
/* The leader answers for the history, so a copy that has all of it goes first. */
#define GAPS_DELAY_USEC (1500 * USEC_PER_MSEC)
/* After a term that failed before it served, wait so that another node can win. */
#define FAILED_TERM_DELAY_USEC (3 * USEC_PER_SEC)

static void on_ran(void *userdata, UNUSED const struct etcd_reply *reply) {
    const struct election *election = userdata;
    /* Whoever has won, the key will say so. */
    timer_arm(election->timer, now_monotonic() + RETRY_USEC);
}

static int run_for_leader(struct election *election) {
    struct session *session = election->session;
    AUTO_JSON json_t *description = leader_describe(session->context);
    AUTO_FREE char *value = description ? json_dumps(description, JSON_COMPACT) : NULL;
    if (!value)
        return -ENOMEM;
    const struct key key = session_key(session, "leader");
    struct etcd_txn *txn = etcd_txn_new();
    etcd_txn_if_created(txn, key.text, 0);
    etcd_txn_if_created(txn, session_key(session, "handover").text, 0);
    etcd_txn_put(txn, key.text, value, session->brief.id);
    etcd_txn_put(txn, session_key(session, "log/" LOG_ELECTED).text, session->context->node_name,
                 0);
    return etcd_commit(session->etcd, txn,
                       (struct etcd_call){SESSION_REQUEST_USEC, on_ran, election});
}

static int on_timer(UNUSED sd_event_source *source, UNUSED uint64_t usec, void *userdata) {
    struct election *election = userdata;
    if (election->term != 0 || !election->mirror || !election->replica)
        return 0;
    const usec_t now = now_monotonic();
    const usec_t due =
        MAX(election->barred_until,
            election->stand_at + (replica_has_gaps(election->replica) ? GAPS_DELAY_USEC : 0));
    if (now < due)
        timer_arm(election->timer, due);
    else if (!replica_is_ready(election->replica) || run_for_leader(election) < 0)
        timer_arm(election->timer, now + RETRY_USEC / 4);
    return 0;
}

static void read_leader(struct election *election, const struct etcd_pair *pair) {
    AUTO_JSON json_t *description = json_loads(pair->value, 0, NULL);
    const char *name = json_member_text(description, "node");
    (void)snprintf(election->leader_name, sizeof(election->leader_name), "%s", name ? name : "?");
    election->leader_digest =
        (uint64_t)json_integer_value(json_member(description, "policy_digest"));
    election->leader_format = format_of(description);
    if (election->term == pair->created)
        return;
    election->term = pair->created;
    const struct log_fields fields = {.node = election->leader_name};
    log_event(EVENT_LEADER, &fields, "Node %s leads the cluster.", fields.node);
}

static void on_changed(void *userdata, const struct etcd_pair *pairs, size_t n_pairs,
                       UNUSED bool is_first) {
    struct election *election = userdata;
    struct session *session = election->session;
    const struct etcd_pair *latest =
        n_pairs > 0 && pairs[n_pairs - 1].value ? &pairs[n_pairs - 1] : NULL;
    if (election->leader && (!latest || latest->created != election->term)) {
        session_end(session, "it is no longer the leader");
        return;
    }
    if (latest) {
        read_leader(election, latest);
    } else {
        election->term = 0;
        election->stand_at = now_monotonic();
        timer_arm(election->timer, 0);
    }
    if (latest && latest->lease == session->brief.id && !election->leader) {
        const int r = leader_new(session, election->replica, election->term, &election->leader);
        if (r < 0)
            session_end_errno(session, r);
    }
    election->changed(election->userdata);
}

void election_start(struct election *election) {
    struct session *session = election->session;
    const int r = mirror_new(session, session_key(session, "leader"), on_changed, election,
                             &election->mirror);
    if (r < 0)
        session_end_errno(session, r);
}

void election_stop(struct election *election) {
    if (election->leader && !election->leader->server)
        election->barred_until = now_monotonic() + FAILED_TERM_DELAY_USEC;
    leader_free(MOVE(election->leader));
    mirror_free(MOVE(election->mirror));
    if (election->session->etcd)
        etcd_abandon(election->session->etcd, election);
    election->term = 0;
    if (election->timer)
        timer_arm(election->timer, USEC_NEVER);
}

int election_init(struct election *election) {
    const int r =
        timer_new(election->session->context->event, on_timer, election, &election->timer);
    return MIN(r, 0);
}

void election_clear(struct election *election) {
    if (!election->session)
        return;
    election_stop(election);
    election->timer = sd_event_source_disable_unref(election->timer);
}
