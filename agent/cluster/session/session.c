#include "agent/cluster/session/session.h"

#include "agent/cluster/session/outbox.h"
#include "agent/runtime/timer.h"
#include "base/clock.h"
#include "base/file.h"
#include "base/text.h"
#include "systemd/journal.h"

#include <fcntl.h>
#include <stdarg.h>
#include <stdio.h>
#include <systemd/sd-id128.h>

#define RETRY_USEC (250 * USEC_PER_MSEC)
#define RETRY_REFUSED_USEC (2 * USEC_PER_SEC)
/* The keeper has this long, or a tenth of `lost-after`, to freeze the tasks. */
#define FENCE_MARGIN_MIN_USEC USEC_PER_SEC

enum {
    RENEWALS_PER_BRIEF_LEASE = 5,
    RENEWALS_PER_LASTING_LEASE = 12,
};

struct key session_key(const struct session *session, const char *format, ...) {
    struct key key;
    const int length = snprintf(key.text, sizeof(key.text), "/capsched/%s/",
                                session->context->config->cluster.name);
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(key.text + length, sizeof(key.text) - (size_t)length, format, arguments);
    va_end(arguments);
    return key;
}

struct key session_own_key(const struct session *session, const char *name) {
    return session_key(session, "from/%s/%s", session->context->node_name, name);
}

void session_end(struct session *session, const char *format, ...) {
    if (!session->is_up || session->is_ending)
        return;
    char cause[sizeof(session->cause)];
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(cause, sizeof(cause), format, arguments);
    va_end(arguments);
    memcpy(session->cause, cause, sizeof(cause));
    session->is_ending = true;
    timer_arm(session->timer, 0);
}

void session_end_errno(struct session *session, int error) {
    session_end(session, "%s", strerror(-error));
}

static void log_session_lost(struct session *session) {
    const struct log_fields fields = {.node = session->context->node_name};
    log_event(EVENT_ETCD_LOST, &fields, "Node %s is out of its cluster: %s.", fields.node,
              session->cause);
}

static void revoke_brief_lease(struct session *session) {
    if (session->brief.id != 0)
        (void)etcd_lease_revoke(session->etcd, session->brief.id,
                                (struct etcd_call){.timeout = SESSION_REQUEST_USEC});
}

/* ---- Joining: two leases, a read of the keys, and one transaction ---- */

static void note_failure(struct session *session, const char *cause, bool is_refusal) {
    const bool is_new_refusal = is_refusal && !text_equal(cause, session->cause);
    (void)snprintf(session->cause, sizeof(session->cause), "%s", cause);
    if (!session->has_logged_loss || is_new_refusal)
        log_session_lost(session);
    session->has_logged_loss = true;
    session->is_refused = is_refusal;
}

static void fail_to_join(struct session *session, const char *cause) {
    note_failure(session, cause, false);
    timer_arm(session->timer, now_monotonic() + RETRY_USEC);
}

static void refuse(struct session *session, const char *cause) {
    note_failure(session, cause, true);
    timer_arm(session->timer, now_monotonic() + RETRY_REFUSED_USEC);
}

/* Another machine has this node's name. If it is out of touch, it may have been replaced by this
 * one, so keep trying. If it stays in touch, give up for good: otherwise we would take its name the
 * next time that it was away. */
static void refuse_name_in_use(struct session *session, bool is_present) {
    const usec_t now = now_monotonic();
    if (!is_present || session->namesake_since == 0)
        session->namesake_since = is_present ? now : 0;
    if (is_present && now > session->namesake_since + 2 * SESSION_LEASE_USEC)
        note_failure(session,
                     "another machine is in the cluster under this node's name, so give each its "
                     "own [node] name and restart this agent",
                     true);
    else
        refuse(session, "another machine has used this node's name within lost-after; unless this "
                        "one replaces it, give each its own [node] name");
}

static bool check_reply(struct session *session, const struct etcd_reply *reply) {
    if (reply->failure)
        fail_to_join(session, reply->failure);
    return !reply->failure;
}

static void check_sent(struct session *session, int result) {
    if (result < 0)
        fail_to_join(session, strerror(-result));
}

static struct etcd_call join_step(struct session *session, etcd_done_fn *done) {
    return (struct etcd_call){SESSION_REQUEST_USEC, done, session};
}

usec_t session_fence_from(const struct session *session, usec_t renewed_at) {
    const usec_t ttl = session->lasting.ttl;
    return renewed_at + ttl - MAX(ttl / 10, FENCE_MARGIN_MIN_USEC);
}

/* etcd counts a lease from when it got our request, so we count from when we sent it. */
static void note_renewal(struct lease *lease) {
    struct session *session = lease->session;
    const bool is_brief = lease == &session->brief;
    lease->renewed_at = lease->asked_at;
    lease->renew_at = lease->asked_at + lease->ttl / (is_brief ? RENEWALS_PER_BRIEF_LEASE
                                                               : RENEWALS_PER_LASTING_LEASE);
    if (!is_brief)
        session->fence = session_fence_from(session, lease->asked_at);
}

static void on_joined(void *userdata, const struct etcd_reply *reply) {
    struct session *session = userdata;
    if (!check_reply(session, reply))
        return;
    if (!reply->succeeded || reply->n_pairs != 1) {
        fail_to_join(session, "its keys changed while it was joining");
        return;
    }
    const int r =
        outbox_new(session, reply->pairs[0].key, reply->pairs[0].created, &session->outbox);
    check_sent(session, r);
    if (r < 0)
        return;
    session->joined_revision = reply->revision;
    session->is_up = true;
    session->has_logged_loss = session->is_refused = false;
    session->namesake_since = 0;
    session->cause[0] = '\0';
    timer_arm(session->timer, 0);
    session->events->began(session->userdata);
}

static const struct etcd_pair *find_pair(const struct etcd_reply *reply, struct key key) {
    for (size_t i = 0; i < reply->n_pairs; i++)
        if (text_equal(reply->pairs[i].key, key.text))
            return &reply->pairs[i];
    return NULL;
}

static int64_t modified_at(const struct etcd_reply *reply, struct key key) {
    const struct etcd_pair *pair = find_pair(reply, key);
    return pair ? pair->modified : 0;
}

static struct key lost_key(const struct session *session) {
    return session_key(session, "to/%s/lost", session->context->node_name);
}

/* When we join, the leader requeues the tasks of the machine that had this name, so they must be
 * frozen by then. That its leases are gone does not prove it, since etcd can revoke one early. */
static bool namesake_may_run_tasks(struct session *session, const struct etcd_reply *seen) {
    const struct etcd_pair *alive = find_pair(seen, session_own_key(session, "alive"));
    const struct etcd_pair *machine =
        alive ? alive : find_pair(seen, session_own_key(session, "machine"));
    if (!machine || text_equal(machine->value, session->identity))
        return false;
    const usec_t now = now_monotonic();
    if (find_pair(seen, session_own_key(session, "present"))) {
        session->namesake_revision = 0;
        return true;
    }
    if (session->namesake_revision != machine->modified)
        session->namesake_gone_at = now;
    session->namesake_revision = machine->modified;
    const bool is_lost = modified_at(seen, lost_key(session)) > machine->modified;
    return alive || (!is_lost && now < session->namesake_gone_at + session->lasting.ttl);
}

static int join(struct session *session, const struct etcd_reply *seen) {
    AUTO_FREE char *profile = session->events->describe(session->userdata);
    if (!profile)
        return -ENOMEM;
    char version[16];
    (void)snprintf(version, sizeof(version), "%d", CLUSTER_FORMAT_FIRST);
    struct etcd_txn *txn = etcd_txn_new();
    const struct key format = session_key(session, "format");
    const struct key alive = session_own_key(session, "alive");
    const struct key machine = session_own_key(session, "machine");
    etcd_txn_if_modified(txn, format.text, modified_at(seen, format));
    etcd_txn_if_modified(txn, alive.text, modified_at(seen, alive));
    etcd_txn_if_modified(txn, machine.text, modified_at(seen, machine));
    if (!find_pair(seen, format))
        etcd_txn_put(txn, format.text, version, 0);
    etcd_txn_put(txn, machine.text, session->identity, 0);
    etcd_txn_put(txn, session_own_key(session, "node").text, profile, 0);
    etcd_txn_put(txn, alive.text, session->identity, session->lasting.id);
    etcd_txn_put(txn, session_own_key(session, "present").text, "yes", session->brief.id);
    etcd_txn_delete(txn, session_own_key(session, "stopped").text);
    etcd_txn_get(txn, session_own_key(session, "present").text);
    return etcd_commit(session->etcd, txn, join_step(session, on_joined));
}

static void on_keys_read(void *userdata, const struct etcd_reply *reply) {
    struct session *session = userdata;
    if (!check_reply(session, reply))
        return;
    const struct etcd_pair *format = find_pair(reply, session_key(session, "format"));
    int64_t version;
    if (format && parse_integer(format->value, 1, CLUSTER_FORMAT, &version))
        refuse(session,
               "what is in etcd is from a later release of capsched, so upgrade this node");
    else if (namesake_may_run_tasks(session, reply))
        refuse_name_in_use(session, find_pair(reply, session_own_key(session, "present")) != NULL);
    else
        check_sent(session, join(session, reply));
}

static void read_keys(struct session *session) {
    struct etcd_txn *txn = etcd_txn_new();
    etcd_txn_get(txn, session_key(session, "format").text);
    etcd_txn_get(txn, session_own_key(session, "alive").text);
    etcd_txn_get(txn, session_own_key(session, "present").text);
    etcd_txn_get(txn, session_own_key(session, "machine").text);
    etcd_txn_get(txn, lost_key(session).text);
    check_sent(session, etcd_commit(session->etcd, txn, join_step(session, on_keys_read)));
}

static void ask_for_lease(struct lease *lease);

static void on_granted(void *userdata, const struct etcd_reply *reply) {
    struct lease *lease = userdata;
    struct session *session = lease->session;
    if (!check_reply(session, reply))
        return;
    /* Revoke the last session's lease, or its keys, perhaps the leader's among them, would stay for
     * seconds. */
    if (lease == &session->brief)
        revoke_brief_lease(session);
    lease->id = reply->lease;
    note_renewal(lease);
    if (lease == &session->brief)
        ask_for_lease(&session->lasting);
    else
        read_keys(session);
}

static void ask_for_lease(struct lease *lease) {
    const usec_t whole_seconds = (lease->ttl + USEC_PER_SEC - 1) / USEC_PER_SEC * USEC_PER_SEC;
    lease->asked_at = now_boottime();
    lease->is_asking = false;
    check_sent(lease->session,
               etcd_lease_grant(lease->session->etcd, whole_seconds,
                                (struct etcd_call){SESSION_REQUEST_USEC, on_granted, lease}));
}

/* ---- Renewing the leases ---- */

static void finish_renewal(struct lease *lease, const struct etcd_reply *reply, bool is_held) {
    struct session *session = lease->session;
    lease->is_asking = false;
    timer_arm(session->timer, 0);
    if (session->is_ending)
        return;
    if (reply->failure) {
        (void)snprintf(session->cause, sizeof(session->cause), "%s", reply->failure);
        lease->renew_at = now_boottime() + RETRY_USEC;
    } else if (!is_held) {
        session_end(session, "its lease in etcd has expired");
    } else {
        session->cause[0] = '\0';
        note_renewal(lease);
        if (lease == &session->lasting)
            session->events->renewed(session->userdata);
    }
}

static void on_confirmed(void *userdata, const struct etcd_reply *reply) {
    struct lease *lease = userdata;
    finish_renewal(lease, reply,
                   reply->n_pairs == 1 && reply->pairs->lease == lease->session->brief.id);
}

/* A member of etcd that has stalled, and been replaced as its leader, goes on renewing leases that
 * the others revoke. A read needs a majority. So the fence moves only to a moment at which a
 * majority had our `present` key, which is what the cluster's leader counts from. */
static void confirm(struct lease *lease) {
    const struct session *session = lease->session;
    struct etcd_txn *txn = etcd_txn_new();
    etcd_txn_get(txn, session_own_key(session, "present").text);
    const int r = etcd_commit(session->etcd, txn,
                              (struct etcd_call){SESSION_REQUEST_USEC, on_confirmed, lease});
    if (r < 0)
        finish_renewal(lease, &(struct etcd_reply){.failure = strerror(-r)}, false);
}

static void on_renewed(void *userdata, const struct etcd_reply *reply) {
    struct lease *lease = userdata;
    if (lease == &lease->session->lasting && !reply->failure && reply->lease_ttl != 0)
        confirm(lease);
    else
        finish_renewal(lease, reply, reply->lease_ttl != 0);
}

/* Returns when to call it again, on CLOCK_BOOTTIME. */
static usec_t renew_if_due(struct lease *lease, usec_t now) {
    if (!lease->is_asking && now >= lease->renew_at) {
        lease->asked_at = now;
        lease->renew_at = now + RETRY_USEC;
        lease->is_asking =
            etcd_lease_renew(lease->session->etcd, lease->id,
                             (struct etcd_call){SESSION_REQUEST_USEC, on_renewed, lease}) == 0;
    }
    return lease->is_asking ? USEC_NEVER : lease->renew_at;
}

static void keep_leases(struct session *session) {
    const usec_t now = now_boottime();
    const usec_t expiry = session->brief.renewed_at + session->brief.ttl;
    if (now >= expiry) {
        session_end(session, "%s",
                    session->cause[0] ? session->cause : "it has not renewed its lease in time");
        return;
    }
    const usec_t brief = renew_if_due(&session->brief, now);
    const usec_t lasting = renew_if_due(&session->lasting, now);
    timer_arm(session->timer, now_monotonic() + (MIN(expiry, MIN(brief, lasting)) - now));
}

static void drop_requests(struct session *session) {
    outbox_free(MOVE(session->outbox));
    etcd_abandon(session->etcd, session);
    etcd_abandon(session->etcd, &session->brief);
    etcd_abandon(session->etcd, &session->lasting);
}

static void leave(struct session *session) {
    log_session_lost(session);
    session->has_logged_loss = true;
    session->is_up = session->is_ending = false;
    session->down_since = now_monotonic();
    session->events->ended(session->userdata);
    drop_requests(session);
    revoke_brief_lease(session);
    timer_arm(session->timer, now_monotonic() + RETRY_USEC);
}

static int on_timer(UNUSED sd_event_source *source, UNUSED uint64_t usec, void *userdata) {
    struct session *session = userdata;
    if (session->is_ending)
        leave(session);
    else if (session->is_up)
        keep_leases(session);
    else
        ask_for_lease(&session->brief);
    return 0;
}

/* Not the machine's own ID, which clones of a virtual machine often share. */
static int load_identity(struct session *session) {
    AUTO_FREE char *path = text_format("%s/node-id", session->context->state_directory);
    if (!path)
        return -ENOMEM;
    sd_id128_t id;
    if (file_read_into(AT_FDCWD, path, session->identity, SD_ID128_STRING_MAX) > 0 &&
        sd_id128_from_string(session->identity, &id) >= 0)
        return 0;
    int r = sd_id128_randomize(&id);
    if (r < 0)
        return r;
    (void)sd_id128_to_string(id, session->identity);
    AUTO_CLOSE int fd = open(path, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);
    r = fd < 0 ? -errno : file_write_all(fd, session->identity, strlen(session->identity));
    return r == 0 && fsync(fd) < 0 ? -errno : r;
}

int session_init(struct session *session, const struct context *context,
                 const struct session_events *events, void *userdata) {
    const struct cluster_config *config = &context->config->cluster;
    *session = (struct session){
        .context = context,
        .events = events,
        .userdata = userdata,
        .brief = {.ttl = SESSION_LEASE_USEC, .session = session},
        .lasting = {.ttl = config->lost_after, .session = session},
        .down_since = now_monotonic(),
        .cause = "it has not had an answer from etcd yet",
    };
    int r = load_identity(session);
    if (r < 0)
        return log_errno(r, "Cannot keep %s/node-id", context->state_directory);
    r = timer_new(context->event, on_timer, session, &session->timer);
    if (r >= 0)
        r = sd_event_source_set_priority(session->timer, SD_EVENT_PRIORITY_IMPORTANT - 1);
    if (r < 0)
        return log_errno(r, "Cannot join the cluster");
    const struct etcd_options options = {config->endpoints, config->ca_file, config->cert_file,
                                         config->key_file};
    r = etcd_new(context->event, &options, &session->etcd);
    if (r == 0)
        timer_arm(session->timer, 0);
    return r;
}

/* Only the short lease is revoked. The long one says that tasks may be running, and they still
 * are. */
static void publish_stopped(struct session *session) {
    struct etcd_txn *txn = etcd_txn_new();
    etcd_txn_if_modified(txn, session_own_key(session, "present").text, session->joined_revision);
    etcd_txn_put(txn, session_own_key(session, "stopped").text, "yes", 0);
    (void)etcd_commit(session->etcd, txn, (struct etcd_call){.timeout = SESSION_REQUEST_USEC});
    etcd_drain(session->etcd, SESSION_REQUEST_USEC);
    revoke_brief_lease(session);
    etcd_drain(session->etcd, SESSION_REQUEST_USEC);
}

void session_close(struct session *session) {
    if (session->etcd)
        drop_requests(session);
    if (session->is_up)
        publish_stopped(session);
    etcd_free(MOVE(session->etcd));
    session->timer = sd_event_source_disable_unref(session->timer);
}
