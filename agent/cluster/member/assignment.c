/* Brings each attempt on the node into line with its order, and reports what becomes of it. */
#include "agent/cluster/member/member.h"
#include "agent/cluster/session/outbox.h"
#include "agent/runtime/caller.h"
#include "base/clock.h"
#include "base/text.h"

#include <assert.h>
#include <stdio.h>

static struct assignment *find(const struct member *member, struct attempt_id id) {
    HASH_FOREACH_MATCH (struct assignment, assignment, &member->assignments, by_id,
                        attempt_id_hash(id))
        if (attempt_id_equal(assignment->order.id, id))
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

static struct assignment *assignment_new(struct member *member, const struct order *order) {
    struct assignment *assignment = malloc(sizeof(*assignment));
    if (!assignment)
        return NULL;
    *assignment =
        (struct assignment){.order = *order, .report = {.id = order->id, .kill_at = USEC_NEVER}};
    list_init(&assignment->due_link);
    list_init(&assignment->expected_end.link);
    hash_insert(&member->assignments, &assignment->by_id, attempt_id_hash(order->id));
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
    list_remove(&assignment->expected_end.link);
    json_decref(assignment->terms);
    report_clear(&assignment->report);
    free(assignment);
}

static void put_report(const struct member *member, const char *name, const struct report *report) {
    const struct key key =
        session_key(member->session, "from/%s/run/%s", member->context->node_name, name);
    struct outbox *outbox = member->session->outbox;
    json_t *value = report_to_json(report);
    if (report->has_ended)
        outbox_put_gathered(outbox, key, value);
    else if (report->paged_out_in > 0 || report->needed_memory_bytes > 0)
        outbox_put(outbox, key, value); /* a task waits for each of these */
    else
        outbox_put_delayed(outbox, key, value); /* so a short task needs only one report */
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
    if (member->is_synced)
        outbox_note_end(member->session->outbox, &assignment->expected_end);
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
                       const struct order *order, json_t *terms) {
    /* Signals from before this agent started were sent by the last one, or are out of date. */
    const bool was_found = assignment->is_on_node && !assignment->terms;
    const int64_t n_stale = was_found ? order->signals.count : assignment->order.signals.n_stale;
    unbind(member, assignment);
    (void)snprintf(assignment->name, sizeof(assignment->name), "%s", name);
    hash_insert(&member->assignments_by_name, &assignment->by_name, hash_string(assignment->name));
    json_decref(assignment->terms);
    assignment->terms = json_incref(terms);
    assignment->order = *order;
    assignment->order.signals.n_stale = n_stale;
    terms_read_resources(terms, context_names(member->context), &assignment->order.booking);
    make_due(member, assignment);
}

int assignment_take_order(struct member *member, const char *name, const struct etcd_pair *pair) {
    struct order order = {0};
    AUTO_JSON json_t *terms = NULL;
    const int r = pair->value ? order_parse(pair->value, &order, &terms) : 0;
    if (r == -ENOMEM)
        return r;
    struct assignment *assignment = find_by_name(member, name);
    if (!terms || terms_incarnation(terms) != member->profile.incarnation ||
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
    if (!assignment && !(assignment = assignment_new(member, &order)))
        return -ENOMEM;
    bind_order(member, assignment, name, &order, terms);
    return 0;
}

/* The node's own decision, so the order that the leader gave stays as it is. */
static void stop(const struct member *member, const struct assignment *assignment,
                 enum end_reason reason, int signal, usec_t kill_at) {
    struct order order = assignment->order;
    order_stop(&order, reason, signal, kill_at, NULL);
    (void)node_apply(member->node, &order);
}

/* An attempt without an order is killed, since the cluster may be running its task elsewhere. */
static void revoke_one(struct member *member, struct assignment *assignment) {
    list_remove(&assignment->due_link);
    assignment->is_revoked = true;
    if (assignment->is_on_node && !assignment->report.has_ended) {
        stop(member, assignment, END_NODE_LOST, 0, 0);
        return;
    }
    if (assignment->is_on_node)
        node_forget(member->node, assignment->order.id);
    assignment_free(member, assignment);
}

void assignments_revoke_due(struct member *member) {
    LIST_FOREACH (struct assignment, assignment, &member->due, due_link)
        if (!assignment->name[0])
            revoke_one(member, assignment);
}

static int start_on_node(struct member *member, const struct assignment *assignment,
                         const int *stream_fds, struct cached_launch_failure *ret_failure) {
    struct order order = assignment->order;
    struct order_start start = {.task_id = terms_task_id(assignment->terms),
                                .stream_fds = stream_fds};
    AUTO_FREE char *output = NULL;
    AUTO_FREE char *error = NULL;
    int r = cached_launch_fill(&member->cached_launches, order.id.job, &start, ret_failure);
    if (r == 0)
        r = terms_read_output(assignment->terms, &output, &error, &start.append);
    if (r < 0)
        return r;
    start.output_path = output;
    start.error_path = error;
    order.start = &start;
    r = node_apply(member->node, &order);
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
    if (r == 0) {
        outbox_expect_end(member->session->outbox, &assignment->expected_end);
    } else if (r == -ENOMEM) {
        end_unstarted(member, assignment, END_NONE, NULL);
    } else if (r != -EAGAIN) {
        (void)snprintf(message, sizeof(message), "The agent could not start it: %s.", strerror(-r));
        struct attempt_outcome outcome =
            unstarted(END_LAUNCH_FAILED, failure.message ? failure.message : message);
        outcome.obstacle = failure.obstacle;
        note_end(member, assignment, &outcome);
    }
}

/* This needs no leader: a caller's end stops its task during an outage too. */
static void follow_caller(struct member *member, struct assignment *assignment) {
    if (assignment->is_on_node)
        stop(member, assignment, END_CANCELLED, assignment->order.warn_signal,
             usec_add(now_monotonic(), assignment->order.grace));
    else
        end_unstarted(member, assignment, END_CANCELLED, CALLER_ENDED_MESSAGE);
}

static void review(struct member *member, struct assignment *assignment) {
    if (!assignment->name[0] || assignment->report.has_ended)
        return;
    assert(assignment->terms);
    const char *caller = terms_caller(assignment->terms);
    const struct attached_job *attached_job =
        caller ? attached_job_get(member->attached_jobs, assignment->order.id.job, caller) : NULL;
    if (caller && !attached_job)
        session_end_errno(member->session, -ENOMEM);
    else if (attached_job && attached_job_caller_has_ended(attached_job))
        follow_caller(member, assignment);
    if (!member->is_synced || assignment->report.has_ended || (caller && !attached_job))
        return;
    if (assignment->is_on_node)
        (void)node_apply(member->node, &assignment->order);
    else if (assignment->order.stop.reason != END_NONE)
        end_unstarted(member, assignment, END_NONE, NULL);
    else
        start(member, assignment, attached_job);
    member_note_bookings(member);
}

void assignments_review_due(struct member *member) {
    while (!list_is_empty(&member->due))
        review(member, CONTAINER_OF(list_pop(&member->due), struct assignment, due_link));
}

void assignments_review_job(void *userdata, job_id_t job) {
    struct member *member = userdata;
    HASH_FOREACH (struct assignment, assignment, &member->assignments, by_id)
        if (assignment->order.id.job == job &&
            (!assignment->is_on_node || terms_caller(assignment->terms)))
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

static void note_progress(struct assignment *assignment, const struct report *report) {
    struct report *kept = &assignment->report;
    const char *cgroup = kept->cgroup || !report->cgroup ? kept->cgroup : strdup(report->cgroup);
    assert(!kept->has_ended && !report->has_ended);
    *kept = *report;
    kept->cgroup = cgroup;
}

static void on_found(void *userdata, const struct order *order, const struct report *report) {
    struct member *member = userdata;
    struct assignment *assignment = assignment_new(member, order);
    if (!assignment) {
        member->recovery_error = -ENOMEM;
        return;
    }
    assignment->is_on_node = true;
    note_progress(assignment, report);
}

static void on_report(void *userdata, const struct report *report) {
    struct member *member = userdata;
    struct assignment *assignment = find(member, report->id);
    if (!assignment)
        return;
    if (report->has_ended) {
        note_end(member, assignment, &report->outcome);
        if (assignment->is_revoked)
            revoke_one(member, assignment);
        return;
    }
    note_progress(assignment, report);
    publish(member, assignment);
    struct attached_job *attached_job = attached_job_find(member->attached_jobs, report->id.job);
    if (attached_job && report->pid != 0)
        attached_job_close_streams(attached_job);
}

const struct node_events assignment_events = {
    .found = on_found, .report = on_report, .status_changed = member_on_status_changed};
