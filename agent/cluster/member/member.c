#include "agent/cluster/member/member.h"

#include "agent/cluster/session/outbox.h"
#include "agent/runtime/timer.h"
#include "base/clock.h"
#include "base/text.h"
#include "systemd/journal.h"

#include <inttypes.h>
#include <stdio.h>

#define SHARES_DELAY_USEC (50 * USEC_PER_MSEC)
#define USAGE_FIRST_USEC USEC_PER_SEC
#define USAGE_EVERY_USEC (5 * USEC_PER_SEC)
/* Reading figures costs system calls on the loop. Beyond either limit, the rest are left unknown.
 */
#define USAGE_BUDGET_USEC (50 * USEC_PER_MSEC)

enum {
    USAGE_TASKS_MAX = 3000
};

/* ---- The profile ---- */

static json_t *describe(const struct member *member) {
    struct node_status status = *node_get_status(member->node);
    if (member->context->join_obstacle)
        (void)snprintf(status.fault, sizeof(status.fault), "%s", member->context->join_obstacle);
    return profile_to_json(&member->profile, &status);
}

char *member_describe(const struct member *member) {
    AUTO_JSON json_t *profile = describe(member);
    return profile ? json_dumps(profile, JSON_COMPACT) : NULL;
}

static void publish_profile(const struct member *member) {
    struct session *session = member->session;
    if (session->is_up)
        outbox_put(session->outbox, session_own_key(session, "node"), describe(member));
}

void member_on_status_changed(void *userdata) {
    publish_profile(userdata);
}

void member_review_refusal(struct member *member) {
    const bool config_refused = member->context->config_refusal[0] != '\0';
    if (config_refused == member->profile.config_refused)
        return;
    member->profile.config_refused = config_refused;
    publish_profile(member);
}

void member_reconfigure(struct member *member) {
    const struct context *context = member->context;
    member->profile.policy_digest = context->config->cluster.policy_digest;
    member->profile.lost_after = member->session->lasting.ttl;
    member->profile.config_refused = context->config_refusal[0] != '\0';
    /* The configuration may name resources that it lacked when these orders came. */
    HASH_FOREACH (struct assignment, assignment, &member->assignments, by_id)
        if (assignment->terms)
            terms_read_resources(assignment->terms, context_names(context),
                                 &assignment->order.booking);
    node_check_health(member->node);
    publish_profile(member);
    member_note_bookings(member);
}

int member_check_config(const struct member *member, const struct config *config,
                        struct config_report *report) {
    int r = 0;
    HASH_FOREACH (struct assignment, assignment, &member->assignments, by_id) {
        if (r != 0 || !assignment->terms || assignment->report.has_ended)
            continue;
        char holder[32];
        (void)snprintf(holder, sizeof(holder), "job %" PRId64, assignment->order.id.job);
        r = context_check_devices(member->context, &assignment->order.booking.devices, holder,
                                  config, report);
    }
    return r;
}

/* ---- What follows from the tasks ---- */

static bool is_running(const struct assignment *assignment) {
    return assignment->report.pid != 0 && !assignment->report.has_ended;
}

void member_note_bookings(struct member *member) {
    if (!timer_is_armed(member->shares_timer))
        timer_arm(member->shares_timer, now_monotonic() + SHARES_DELAY_USEC);
    if (!timer_is_armed(member->usage_timer))
        timer_arm(member->usage_timer, now_monotonic() + USAGE_FIRST_USEC);
}

static int on_shares_due(UNUSED sd_event_source *source, UNUSED uint64_t usec, void *userdata) {
    const struct member *member = userdata;
    /* Until the orders have been read, keep the last agent's settings. */
    const int r = member->is_synced ? member_set_shares(member) : 0;
    if (r < 0)
        log_errno(r, "Cannot give the queues their shares in the kernel");
    return 0;
}

/* The leader keeps what it was last told of each, so a report that is cut short goes on in the
 * next. */
static json_t *gather_usage(struct member *member) {
    const usec_t deadline = now_monotonic() + USAGE_BUDGET_USEC;
    const size_t first = member->usage_position;
    size_t position = 0;
    member->usage_position = 0;
    json_t *by_order = json_object();
    HASH_FOREACH (struct assignment, assignment, &member->assignments_by_name, by_name) {
        if (position++ < first)
            continue;
        if (json_object_size(by_order) >= USAGE_TASKS_MAX || now_monotonic() > deadline) {
            member->usage_position = position - 1;
            break;
        }
        struct attempt_usage usage;
        if (!is_running(assignment))
            continue;
        node_get_usage(member->node, assignment->order.id, &usage);
        (void)json_object_set_new(by_order, assignment->name, usage_to_json(&usage));
    }
    return by_order;
}

static int on_usage_due(UNUSED sd_event_source *source, UNUSED uint64_t usec, void *userdata) {
    struct member *member = userdata;
    if (!member->is_synced)
        return 0;
    AUTO_JSON json_t *usage = gather_usage(member);
    struct session *session = member->session;
    const bool has_usage = json_object_size(usage) > 0;
    if (has_usage)
        outbox_put_leased(session->outbox, session_own_key(session, "usage"), MOVE(usage));
    else if (member->has_sent_usage)
        outbox_delete(session->outbox, session_own_key(session, "usage"));
    member->has_sent_usage = has_usage;
    if (member->assignments.count > 0)
        timer_arm(member->usage_timer,
                  now_monotonic() +
                      (member->usage_position > 0 ? USAGE_FIRST_USEC : USAGE_EVERY_USEC));
    return 0;
}

/* ---- The fence ---- */

static int on_fence_due(UNUSED sd_event_source *source, UNUSED uint64_t usec, void *userdata) {
    const struct member *member = userdata;
    const struct log_fields fields = {.node = member->context->node_name};
    HASH_FOREACH (struct assignment, assignment, &member->assignments, by_id) {
        if (is_running(assignment)) {
            log_event(EVENT_FENCED, &fields,
                      "Node %s has not reached etcd for nearly %s, so it has frozen the tasks that "
                      "the cluster may run elsewhere.",
                      fields.node,
                      format_duration(member->context->config->cluster.lost_after).text);
            break;
        }
    }
    return 0;
}

static void set_fence(struct member *member, usec_t due) {
    node_set_fence(member->node, due);
    timer_arm(member->fence_timer, MAX(now_monotonic() + (due - now_boottime()), 0));
}

void member_renew(struct member *member) {
    if (member->is_synced)
        set_fence(member, member->session->fence);
}

/* ---- The inbox ---- */

/* `text` is NULL if there are none. */
static int take_outside_orders(const struct member *member, const char *text) {
    AUTO_JSON json_t *array = text ? json_loads(text, 0, NULL) : NULL;
    AUTO_FREE struct outside_order *orders = calloc(json_array_size(array) + 1, sizeof(*orders));
    if (!orders)
        return -ENOMEM;
    size_t n_orders = 0;
    for (size_t i = 0; i < json_array_size(array); i++)
        n_orders += outside_order_from_json(json_array_get(array, i), &orders[n_orders]);
    node_set_outside_orders(member->node, orders, n_orders);
    return 0;
}

static int take_change(struct member *member, const struct etcd_pair *pair) {
    const char *order = text_after(pair->key, "run/");
    const char *job = text_after(pair->key, "job/");
    if (text_equal(pair->key, "outside"))
        return take_outside_orders(member, pair->value);
    if (order)
        return assignment_take_order(member, order, pair);
    return job ? cached_launches_set(&member->cached_launches, strtoll(job, NULL, 10), pair->value)
               : 0;
}

void member_receive(struct member *member, const struct etcd_pair *pairs, size_t n_pairs,
                    bool is_first) {
    if (is_first) {
        member->lost_revision = 0;
        assignments_unbind(member);
        cached_launches_forget_all(&member->cached_launches);
    }
    for (size_t i = 0; i < n_pairs; i++) {
        if (!pairs[i].value || !text_equal(pairs[i].key, "lost"))
            continue;
        member->lost_revision = pairs[i].modified;
        if (!is_first) {
            session_end(member->session, "the leader has given it up as lost");
            member_leave(member);
            return;
        }
    }
    for (size_t i = 0; i < n_pairs; i++) {
        const int r = take_change(member, &pairs[i]);
        if (r < 0) {
            session_end_errno(member->session, r);
            member_leave(member);
            return;
        }
    }
    /* Kill what has no order any more, before moving the fence would thaw it. */
    assignments_revoke_due(member);
    if (is_first) {
        member->is_synced = true;
        member_renew(member);
        publish_profile(member);
        assignments_report_all(member);
        member_note_bookings(member);
    }
    assignments_review_due(member);
}

void member_leave(struct member *member) {
    member->is_synced = false;
    /* We would not hear if they were called off. */
    node_set_outside_orders(member->node, NULL, 0);
}

/* ---- Beginning and end ---- */

static int make_parts(struct member *member) {
    sd_event *event = member->context->event;
    int r = timer_new(event, on_shares_due, member, &member->shares_timer);
    if (r >= 0)
        r = timer_new(event, on_usage_due, member, &member->usage_timer);
    if (r >= 0)
        r = timer_new(event, on_fence_due, member, &member->fence_timer);
    return r < 0 ? log_errno(r, "Cannot start") : 0;
}

int member_init(struct member *member, struct session *session, struct attached_jobs *attached_jobs,
                job_id_t last_own_job) {
    const struct context *context = session->context;
    *member = (struct member){
        .context = context,
        .session = session,
        .attached_jobs = attached_jobs,
        .cached_launches = {.context = context,
                            .unpacked = assignments_review_job,
                            .userdata = member},
        .profile = {.format = CLUSTER_FORMAT, .last_own_job = last_own_job},
    };
    list_init(&member->due);
    int r = make_parts(member);
    if (r == 0)
        r = node_new(context->event, context->state_directory, context->config, &assignment_events,
                     member, &member->node);
    if (r != 0)
        return r;
    member->profile.incarnation = node_incarnation(member->node);
    /* No attempt has this id, so the answer is for the machine as a whole. */
    member->profile.last_boot_realtime = node_last_seen(member->node, (struct attempt_id){0});
    /* The last agent's fence is too late if `lost-after` has been lowered since. */
    if (node_fence(member->node) != 0)
        set_fence(member,
                  MIN(node_fence(member->node), session_fence_from(session, now_boottime())));
    r = node_recover(member->node);
    if (r == 0)
        r = member->recovery_error;
    if (r < 0)
        return log_errno(r, "Cannot take over the running tasks");
    member_reconfigure(member);
    return 0;
}

void member_clear(struct member *member) {
    if (!member->context)
        return;
    cached_launches_clear(&member->cached_launches);
    node_free(MOVE(member->node));
    assignments_free(member);
    sd_event_source_disable_unref(member->shares_timer);
    sd_event_source_disable_unref(member->usage_timer);
    sd_event_source_disable_unref(member->fence_timer);
}
