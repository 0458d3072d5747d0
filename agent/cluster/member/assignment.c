/* Brings each attempt on the node into line with its order, and reports what becomes of it. */
#include "agent/cluster/member/member.h"
#include "agent/cluster/session/outbox.h"
#include "agent/controller/attachment.h"
#include "base/clock.h"
#include "base/text.h"

#include <stdio.h>

static struct assignment *find(const struct member *member, struct attempt_id id) {
    HASH_FOREACH_MATCH (struct assignment, assignment, &member->assignments, by_id,
                        attempt_id_hash(id))
        if (attempt_id_equal(assignment->id, id))
            return assignment;
    return NULL;
}

static struct assignment *find_by_name(const struct member *member, const char *name) {
    HASH_FOREACH_MATCH (struct assignment, assignment, &member->assignments_by_name, by_name,
                        hash_string(name))
        if (text_equal(assignment->name, name))
            return assignment;
    return NULL;
}

static struct assignment *assignment_new(struct member *member, struct attempt_id id) {
    struct assignment *assignment = malloc(sizeof(*assignment));
    if (!assignment)
        return NULL;
    *assignment = (struct assignment){.id = id, .report.kill_at = USEC_NEVER};
    list_init(&assignment->due_link);
    hash_insert(&member->assignments, &assignment->by_id, attempt_id_hash(id));
    return assignment;
}

static void make_due(struct member *member, struct assignment *assignment) {
    if (list_is_empty(&assignment->due_link))
        list_append(&member->due, &assignment->due_link);
}

static void unbind(struct member *member, struct assignment *assignment) {
    if (assignment->name[0])
        hash_remove(&member->assignments_by_name, &assignment->by_name);
    assignment->name[0] = '\0';
}

static void assignment_free(struct member *member, struct assignment *assignment) {
    unbind(member, assignment);
    hash_remove(&member->assignments, &assignment->by_id);
    list_remove(&assignment->due_link);
    order_clear(&assignment->order);
    report_clear(&assignment->report);
    free(assignment);
}

static void put_report(const struct member *member, const char *name, const struct report *report) {
    const struct key key =
        session_key(member->session, "from/%s/run/%s", member->agent->node_name, name);
    /* An end frees room. A start can wait, and then a short task needs only one report. */
    (report->has_ended ? outbox_put : outbox_put_unhurried)(member->session->outbox, key,
                                                            report_to_json(report));
}

static void publish(const struct member *member, const struct assignment *assignment) {
    const struct report *report = &assignment->report;
    if (member->is_synced && assignment->name[0] && (report->pid != 0 || report->has_ended))
        put_report(member, assignment->name, report);
}

static void note_end(struct member *member, struct assignment *assignment,
                     const struct attempt_outcome *outcome) {
    struct report *report = &assignment->report;
    free((char *)report->outcome.message);
    report->has_ended = true;
    report->outcome = *outcome;
    report->outcome.message = outcome->message ? strdup(outcome->message) : NULL;
    publish(member, assignment);
    member_note_bookings(member);
}

/* END_NONE means that it does not count as an attempt. */
static struct attempt_outcome unstarted(enum end_reason reason, const char *message) {
    return (struct attempt_outcome){
        .reason = reason,
        .never_ran = reason == END_NONE,
        .ended_realtime = now_realtime(),
        .exit_code = -1,
        .message = message,
        .usage = usage_unknown,
    };
}

static void end_unstarted(struct member *member, struct assignment *assignment,
                          enum end_reason reason, const char *message) {
    const struct attempt_outcome outcome = unstarted(reason, message);
    note_end(member, assignment, &outcome);
}

/* ---- From the leader ---- */

static void bind_order(struct member *member, struct assignment *assignment, const char *name,
                       struct order *order) {
    /* Signals from before this agent started were sent by the last one, or are stale. */
    if (assignment->is_on_node && !assignment->order.terms)
        assignment->n_signals_sent = order->wishes.n_signals;
    unbind(member, assignment);
    (void)snprintf(assignment->name, sizeof(assignment->name), "%s", name);
    hash_insert(&member->assignments_by_name, &assignment->by_name, hash_string(assignment->name));
    order_clear(&assignment->order);
    assignment->order = *order;
    order->terms = NULL;
    make_due(member, assignment);
}

static void order_cleanup(struct order *order) {
    order_clear(order);
}

int assignment_take_order(struct member *member, const char *name, const struct etcd_pair *pair) {
    AUTO(order) struct order order = {0};
    const int r = pair->value ? order_parse(pair->value, &order) : 0;
    if (r == -ENOMEM)
        return r;
    struct assignment *assignment = find_by_name(member, name);
    if (!order.terms || order.incarnation != member->profile.incarnation ||
        (order.is_fenced && pair->created < member->lost_revision)) {
        if (assignment) {
            unbind(member, assignment);
            make_due(member, assignment);
        }
        return 0;
    }
    if (!assignment) {
        /* An attempt that never ran does not count, so its number may come again. */
        if (member->is_synced)
            assignments_revoke_due(member);
        assignment = find(member, order.id);
        if (assignment && (assignment->name[0] || assignment->is_revoked)) {
            put_report(member, name,
                       &(struct report){.has_ended = true, .outcome = unstarted(END_NONE, NULL)});
            return 0;
        }
    }
    if (!assignment && !(assignment = assignment_new(member, order.id)))
        return -ENOMEM;
    bind_order(member, assignment, name, &order);
    return 0;
}

static void dismiss(struct member *member, struct assignment *assignment) {
    list_remove(&assignment->due_link);
    assignment->is_revoked = true;
    if (assignment->is_on_node && !assignment->report.has_ended) {
        node_stop(member->agent->node, assignment->id, END_NODE_LOST, 0, 0);
        return;
    }
    if (assignment->is_on_node)
        node_forget(member->agent->node, assignment->id);
    assignment_free(member, assignment);
}

void assignments_revoke_due(struct member *member) {
    LIST_FOREACH (struct assignment, assignment, &member->due, due_link)
        if (!assignment->name[0])
            dismiss(member, assignment);
}

static int start_on_node(struct member *member, const struct assignment *assignment,
                         const int *stream_fds, struct cached_launch_failure *ret_failure) {
    struct attempt_launch launch = order_launch(&assignment->order, agent_names(member->agent));
    AUTO_FREE char *output = NULL;
    AUTO_FREE char *error = NULL;
    int r = cached_launch_fill(&member->cached_launches, &launch, ret_failure);
    if (r == 0)
        r = order_paths(&assignment->order, &output, &error);
    if (r < 0)
        return r;
    launch.output_path = output;
    launch.error_path = error;
    launch.stream_fds = stream_fds;
    r = node_start(member->agent->node, &launch);
    return r == -EAGAIN ? -ENOMEM : r;
}

static void start(struct member *member, struct assignment *assignment,
                  const struct attached_job *attached_job) {
    if (attached_job && !attached_job_streams(attached_job))
        return;
    struct cached_launch_failure failure = {0};
    const int r = start_on_node(member, assignment,
                                attached_job ? attached_job_streams(attached_job) : NULL, &failure);
    char message[128];
    assignment->is_on_node = r == 0;
    if (r == -ENOMEM) {
        end_unstarted(member, assignment, END_NONE, NULL);
    } else if (r < 0 && r != -EAGAIN) {
        (void)snprintf(message, sizeof(message), "The agent could not start it: %s.", strerror(-r));
        struct attempt_outcome outcome =
            unstarted(END_LAUNCH_FAILED, failure.message ? failure.message : message);
        outcome.obstacle = failure.obstacle;
        note_end(member, assignment, &outcome);
    }
}

static void steer(const struct member *member, struct assignment *assignment) {
    struct node *node = member->agent->node;
    const struct wishes *wishes = &assignment->order.wishes;
    node_set_borrowed(node, assignment->id, wishes->borrowed);
    if (wishes->stop != END_NONE) {
        node_stop(node, assignment->id, wishes->stop, wishes->stop_signal, wishes->kill_at);
        node_explain_stop(node, assignment->id, wishes->stop, wishes->stop_cause);
    } else {
        node_pardon(node, assignment->id);
        node_set_frozen(node, assignment->id, wishes->frozen);
    }
    for (int64_t i = MAX(assignment->n_signals_sent, wishes->n_signals - WISHED_SIGNALS_KEPT);
         i < wishes->n_signals; i++)
        node_signal(node, assignment->id, wishes->signals[i % WISHED_SIGNALS_KEPT]);
    assignment->n_signals_sent = wishes->n_signals;
}

/* This needs no leader: a caller's end stops its task during an outage too. */
static void follow_caller(struct member *member, struct assignment *assignment) {
    if (!assignment->is_on_node) {
        end_unstarted(member, assignment, END_CANCELLED, CALLER_ENDED_MESSAGE);
        return;
    }
    const struct attempt_launch launch =
        order_launch(&assignment->order, agent_names(member->agent));
    node_stop(member->agent->node, assignment->id, END_CANCELLED, launch.warn_signal,
              usec_add(now_monotonic(), launch.grace));
}

static void review(struct member *member, struct assignment *assignment) {
    if (!assignment->name[0] || assignment->report.has_ended)
        return;
    const char *caller = order_caller(&assignment->order);
    const struct attached_job *attached_job =
        caller ? attached_job_get(member->attached_jobs, assignment->id.job, caller) : NULL;
    if (caller && !attached_job)
        session_end_errno(member->session, -ENOMEM);
    else if (attached_job && attached_job_is_cut(attached_job))
        follow_caller(member, assignment);
    if (!member->is_synced || assignment->report.has_ended || (caller && !attached_job))
        return;
    if (!assignment->is_on_node && assignment->order.wishes.stop != END_NONE)
        end_unstarted(member, assignment, END_NONE, NULL);
    else if (!assignment->is_on_node)
        start(member, assignment, attached_job);
    if (assignment->is_on_node)
        steer(member, assignment);
    member_note_bookings(member);
}

void assignments_review_due(struct member *member) {
    while (!list_is_empty(&member->due))
        review(member, CONTAINER_OF(list_pop(&member->due), struct assignment, due_link));
}

void assignments_review_job(void *userdata, job_id_t job) {
    struct member *member = userdata;
    HASH_FOREACH (struct assignment, assignment, &member->assignments, by_id)
        if (assignment->id.job == job &&
            (!assignment->is_on_node || order_caller(&assignment->order)))
            review(member, assignment);
}

void assignments_unbind(struct member *member) {
    HASH_FOREACH (struct assignment, assignment, &member->assignments, by_id) {
        unbind(member, assignment);
        make_due(member, assignment);
    }
}

void assignments_report_all(struct member *member) {
    HASH_FOREACH (struct assignment, assignment, &member->assignments, by_id)
        publish(member, assignment);
}

void assignments_free(struct member *member) {
    HASH_FOREACH (struct assignment, assignment, &member->assignments, by_id)
        assignment_free(member, assignment);
    hash_clear(&member->assignments);
    hash_clear(&member->assignments_by_name);
}

/* ---- From the node ---- */

static void note_status(struct assignment *assignment, const struct attempt_status *status) {
    struct report *report = &assignment->report;
    report->pid = status->pid;
    report->started_realtime = status->started_realtime;
    if (!report->cgroup && status->cgroup)
        report->cgroup = strdup(status->cgroup);
    /* A reclaim is the leader's to call off, so we do not echo it. */
    report->stopping = status->stopping == END_RECLAIMED ? END_NONE : status->stopping;
    report->kill_at = status->kill_at;
}

static void on_found(void *userdata, const struct attempt_status *status) {
    struct member *member = userdata;
    struct assignment *assignment = assignment_new(member, status->id);
    if (!assignment) {
        member->recovery_error = -ENOMEM;
        return;
    }
    assignment->is_on_node = true;
    note_status(assignment, status);
}

static void on_changed(void *userdata, const struct attempt_status *status) {
    const struct member *member = userdata;
    struct assignment *assignment = find(member, status->id);
    if (!assignment)
        return;
    note_status(assignment, status);
    publish(member, assignment);
    struct attached_job *attached_job = attached_job_find(member->attached_jobs, status->id.job);
    if (attached_job && status->pid != 0)
        attached_job_close_streams(attached_job);
}

static void on_stuck(void *userdata, const struct attempt_status *status) {
    struct assignment *assignment = find(userdata, status->id);
    if (assignment)
        assignment->report.is_stuck = true;
    on_changed(userdata, status);
}

static void on_ended(void *userdata, const struct attempt_outcome *outcome) {
    struct member *member = userdata;
    struct assignment *assignment = find(member, outcome->id);
    if (!assignment)
        return;
    note_end(member, assignment, outcome);
    if (assignment->is_revoked)
        dismiss(member, assignment);
}

const struct node_events assignment_events = {
    .found = on_found,
    .started = on_changed,
    .stopping = on_changed,
    .stuck = on_stuck,
    .ended = on_ended,
    .pressure = member_on_pressure,
    .leftover = member_on_leftover,
    .fault_changed = member_on_health,
};
