/* A node's state, from its keys:
 *
 *     present                active, or unhealthy if it says so; briefly rebooted
 *     alive, not present     unhealthy, or shutdown if it said so: its tasks may run, so they stay
 *     neither                lost, or still shutdown: its fenced tasks are frozen, so they move
 *
 * etcd can revoke a lease that has not run out (its issue 15247). So the last also needs lost-after
 * to have passed, on our own clock, since we saw the node go.
 */
#include "agent/cluster/leader/leader.h"
#include "agent/controller/restored.h"
#include "agent/runtime/timer.h"
#include "base/clock.h"
#include "base/text.h"
#include "systemd/journal.h"

#include <inttypes.h>
#include <stdio.h>

/* Longer than a restart of an agent, or than all of them need to come back after an outage. */
#define EXPECTED_BACK_USEC (10 * USEC_PER_SEC)
/* A rebooted node waits this long for tasks, in case it is about to reboot again. */
#define REBOOTED_USEC (5 * USEC_PER_SEC)
#define RETRY_USEC USEC_PER_SEC

struct key remote_key(const struct remote *remote, const char *direction, const char *kind,
                      const char *name) {
    return session_key(remote->leader->session, "%s/%s/%s%s", direction, remote->host->name, kind,
                       name);
}

struct remote *remote_find(const struct leader *leader, const char *name) {
    const struct host *host = host_find(leader->controller, name);
    return host ? host->userdata : NULL;
}

static int on_timer(UNUSED sd_event_source *source, UNUSED uint64_t usec, void *userdata) {
    remote_review(userdata);
    return 0;
}

struct remote *remote_get(struct leader *leader, const char *name) {
    struct remote *remote = remote_find(leader, name);
    if (remote)
        return remote;
    remote = malloc(sizeof(*remote));
    if (!remote)
        return NULL;
    *remote = (struct remote){
        .leader = leader, .absent_since = now_monotonic(), .heard_at = now_monotonic()};
    list_append(&leader->remotes, &remote->link);
    list_init(&remote->earlier_link);
    /* Ahead of the scheduler's next pass, which must not place a task on a node that has gone. */
    if (timer_new(leader->context->event, on_timer, remote, &remote->timer) < 0 ||
        sd_event_source_set_priority(remote->timer, SD_EVENT_PRIORITY_IMPORTANT - 1) < 0 ||
        host_new(leader->controller, name, &order_ops, remote, &remote->host) < 0) {
        remote_free(remote);
        return NULL;
    }
    remote_review_soon(remote);
    return remote;
}

void remote_free(struct remote *remote) {
    list_remove(&remote->link);
    list_remove(&remote->earlier_link);
    orders_free(remote);
    sd_event_source_disable_unref(remote->timer);
    free(remote);
}

void remote_review_soon(struct remote *remote) {
    timer_arm(remote->timer, 0);
}

const char *remotes_require_format(struct leader *leader, int format) {
    int64_t known_by_all = CLUSTER_FORMAT;
    LIST_FOREACH (struct remote, remote, &leader->earlier_remotes, earlier_link) {
        if (remote->profile_revision == 0 || remote->is_lost)
            continue;
        if (remote->profile.format < format)
            return remote->host->name;
        known_by_all = MIN(known_by_all, remote->profile.format);
    }
    /* The key reaches etcd before the batch that needs it. It may be above `format` already, so
     * write the highest format that all nodes know, which cannot lower it. */
    if (leader->required_format < format) {
        char text[24];
        (void)snprintf(text, sizeof(text), "%" PRId64, known_by_all);
        outbox_add(leader->outbox,
                   (struct outbox_change){.key = session_key(leader->session, "format").text,
                                          .value = text});
        leader->required_format = known_by_all;
    }
    return NULL;
}

/* ---- Its keys ---- */

static int take_status(const struct remote *remote, struct node_status *status, int parse_result) {
    struct host *host = remote->host;
    int r = parse_result;
    if (r == 0)
        r = controller_learn_resources(remote->leader->controller, &status->names);
    if (r == 0)
        r = host_take_status(host, status);
    if (r == 0)
        return 0;
    status->capacity = host->status.capacity;
    memcpy(status->is_devices, host->status.is_devices, sizeof(status->is_devices));
    (void)snprintf(status->fault, sizeof(status->fault), "%s",
                   r == -ENOSPC ? "its resources have more names than a cluster can count"
                                : "the leader cannot read what it says of itself");
    (void)host_take_status(host, status);
    return r;
}

static int take_profile(struct remote *remote, const struct etcd_pair *pair) {
    const struct log_fields fields = {.node = remote->host->name};
    struct profile profile;
    struct node_status status;
    int r = profile_parse(pair->value, context_names(remote->leader->context), &profile, &status);
    r = take_status(remote, &status, r);
    node_status_cleanup(&status);
    if (remote->profile.incarnation != 0 && remote->profile.incarnation != profile.incarnation)
        remote->rebooted_until = now_monotonic() + REBOOTED_USEC;
    if (remote->profile_revision == 0 && remote->leader->server)
        log_event(EVENT_JOINED, &fields, "Node %s has joined, with %s.", fields.node,
                  format_resources(&status.names, &status.capacity).text);
    remote->profile = profile;
    list_remove(&remote->earlier_link);
    if (profile.format < CLUSTER_FORMAT)
        list_append(&remote->leader->earlier_remotes, &remote->earlier_link);
    remote->profile_revision = pair->modified;
    remote->heard_at = now_monotonic();
    remote->is_deleted = false;
    return r == -ENOMEM ? r : 0;
}

int remote_take(struct remote *remote, const char *name, const struct etcd_pair *pair) {
    const bool exists = pair->value != NULL;
    if (text_equal(name, "usage")) {
        if (exists)
            orders_take_usage(remote, pair->value);
        return 0;
    }
    remote_review_soon(remote);
    if (text_equal(name, "node") && exists)
        return take_profile(remote, pair);
    if (text_equal(name, "node")) {
        remote->profile_revision = 0;
        remote->is_deleted = true;
    } else if (text_equal(name, "alive")) {
        remote->is_alive = exists;
        remote->is_lost &= !exists;
    } else if (text_equal(name, "present")) {
        if (!remote->is_stopped)
            remote->absent_since = now_monotonic();
        remote->heard_at = now_monotonic();
        remote->is_present = exists;
        remote->was_present = true;
    } else if (text_equal(name, "stopped")) {
        remote->absent_since = now_monotonic();
        remote->is_stopped = exists;
    }
    return 0;
}

/* ---- Its state ---- */

static void on_marked(void *userdata, bool was_made) {
    struct remote *remote = userdata;
    remote->is_being_given_up = false;
    if (was_made) {
        remote->is_lost = !remote->is_alive;
        orders_void(remote);
    }
    timer_arm(remote->timer, was_made ? 0 : now_monotonic() + RETRY_USEC);
}

/* The mark is made only if the node has not come back, not even for a moment that we have yet to
 * hear of, and it reads the mark before it thaws anything. So either it keeps a task or we requeue
 * it, and never both. */
static void give_up(struct remote *remote) {
    remote->is_being_given_up = true;
    outbox_add(remote->leader->outbox,
               (struct outbox_change){.key = remote_key(remote, "to", "lost", "").text,
                                      .value = "yes",
                                      .unless = remote_key(remote, "from", "alive", "").text,
                                      .unchanged = remote_key(remote, "from", "node", "").text,
                                      .revision = remote->profile_revision,
                                      .done = on_marked,
                                      .userdata = remote});
}

/* Returns when to come back. */
static usec_t give_up_if_due(struct remote *remote, usec_t now) {
    /* The node freezes its tasks by its own setting. */
    const usec_t due =
        usec_add(remote->heard_at, MAX(remote->leader->context->config->cluster.lost_after,
                                       remote->profile.lost_after));
    if (remote->is_present || remote->is_alive || remote->is_lost || remote->is_being_given_up)
        return USEC_NEVER;
    if (now < due)
        return due;
    give_up(remote);
    return USEC_NEVER;
}

static usec_t set_absent(const struct remote *remote, usec_t now) {
    const usec_t expected_until = remote->absent_since + EXPECTED_BACK_USEC;
    const bool may_have_tasks = remote->is_alive || (remote->was_present && !remote->is_lost);
    const bool is_expected_back =
        now < expected_until && may_have_tasks && !remote->host->status.fault[0];
    char cause[128];
    (void)snprintf(cause, sizeof(cause), "it has been out of touch with etcd for over %s",
                   format_duration(remote->is_lost
                                       ? remote->leader->context->config->cluster.lost_after
                                       : SESSION_LEASE_USEC)
                       .text);
    host_set_expected_back(remote->host, is_expected_back);
    if (remote->is_stopped)
        host_set_condition(remote->host, NODE_SHUTDOWN, "its agent was stopped");
    else
        host_set_condition(remote->host, remote->is_lost ? NODE_LOST : NODE_UNHEALTHY, cause);
    return is_expected_back ? expected_until : USEC_NEVER;
}

/* Returns when to come back. */
static usec_t set_condition(const struct remote *remote, usec_t now) {
    struct host *host = remote->host;
    const struct node_status *status = &host->status;
    if (!remote->is_present || remote->is_lost || remote->is_stopped || remote->is_being_given_up ||
        remote->profile_revision == 0)
        return set_absent(remote, now);
    const bool has_rebooted = now < remote->rebooted_until;
    host_set_expected_back(host, status->is_checking && !status->fault[0] && !has_rebooted);
    if (has_rebooted)
        host_set_condition(host, NODE_REBOOTED, "it has just come back without its tasks");
    else if (status->fault[0])
        host_set_condition(host, NODE_UNHEALTHY, status->fault);
    else if (status->is_checking)
        host_set_condition(host, NODE_UNHEALTHY, "its health-command has not answered yet");
    else
        host_set_condition(host, NODE_ACTIVE, NULL);
    return has_rebooted ? remote->rebooted_until : USEC_NEVER;
}

/* Its keys have been deleted; see remove-node.h. */
static bool remove_if_unused(struct remote *remote) {
    if (remote->profile_revision != 0 || remote->is_present || remote->is_alive ||
        remote->is_being_given_up)
        return false;
    /* The next machine of this name starts afresh. The host must stay until that is saved. */
    const struct drain *drain = &remote->host->drain;
    if (remote->is_deleted && (drain->is_on || drain_has_window(drain)) &&
        remote->host->n_attempts == 0)
        host_undrain(remote->host, NULL);
    const struct key mark = remote_key(remote, "to", "lost", "");
    if (host_remove(remote->host) < 0)
        return false;
    outbox_delete(remote->leader->outbox, mark);
    remote_free(remote);
    return true;
}

void remote_review(struct remote *remote) {
    struct leader *leader = remote->leader;
    const usec_t now = now_monotonic();
    if (!leader->server || remove_if_unused(remote))
        return;
    if (remote->lost_revision > remote->profile_revision && !remote->is_alive)
        remote->is_lost = true;
    /* New jobs must not reuse the ids of jobs that the node ran before it joined. */
    controller_reserve_job_ids(leader->controller, remote->profile.last_own_job);
    if (remote->profile_revision != 0)
        host_drain_for_restored_jobs(remote->host);
    remote->host->config_differs =
        remote->profile.policy_digest != leader->context->config->cluster.policy_digest;
    remote->host->config_refused = remote->profile.config_refused;

    if (orders_have_rebooted(remote) && remote->rebooted_until < now)
        remote->rebooted_until = now + REBOOTED_USEC;
    const usec_t give_up_at = give_up_if_due(remote, now);
    const usec_t change_at = set_condition(remote, now);
    const usec_t remove_at = remote->profile_revision == 0 ? now + RETRY_USEC : USEC_NEVER;
    timer_arm(remote->timer, MIN(remove_at, MIN(give_up_at, change_at)));
    orders_give_up(remote);
}
