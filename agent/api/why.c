/* Why: the scheduling core's own reason for a job's wait, or what keeps the job from the core. */
#include "agent/api/access.h"
#include "agent/api/maintenance.h"
#include "agent/api/outside-holders.h"
#include "agent/api/why-answer.h"
#include "agent/api/why-outlook.h"
#include "agent/api/why-stranded.h"
#include "agent/controller/attachment.h"
#include "agent/controller/attempt.h"
#include "agent/controller/host.h"
#include "agent/controller/obstacle.h"
#include "base/clock.h"
#include "base/text.h"
#include "sched/outside.h"
#include "sched/report.h"

#include <inttypes.h>

static struct formatted_resources amount(const struct answer *answer, const struct sched_why *why,
                                         int64_t value) {
    return format_resource(controller_resource_names(answer->controller), MAX(why->resource, 0),
                           value);
}

enum {
    ABSENT_NODES_NAMED = 5
};

/* Names the nodes that are not active, of those that the job may run on. */
static void say_no_node(struct answer *answer, const struct sched_why *why, const struct job *job) {
    const struct sched_node *only = job_sched_spec(job).node;
    size_t n_active = 0;
    size_t n_absent = 0;
    LIST_FOREACH (const struct host, host, controller_hosts(answer->controller), link) {
        if (only && only != host->scheduled)
            continue;
        if (host->state == NODE_ACTIVE)
            n_active++;
        else if (++n_absent <= ABSENT_NODES_NAMED)
            answer_say(answer, "Node %s starts no task, because %s.", host->name,
                       host_cause(host).text);
    }
    if (n_absent > ABSENT_NODES_NAMED)
        answer_say(answer, "`capsched nodes` lists %zu more that start none.",
                   n_absent - ABSENT_NODES_NAMED);
    if (n_active > 0)
        answer_say(answer, "It needs %s, and the largest active node has %s.",
                   amount(answer, why, why->needed).text,
                   amount(answer, why, MAX(why->free, 0)).text);
}

static void say_reason(struct answer *answer, const struct sched_why *why, const struct job *job) {
    const struct formatted_resources needed = amount(answer, why, why->needed);
    const struct formatted_resources left = amount(answer, why, MAX(why->free, 0));
    const char *node = why->node ? why->node : answer->context->node_name;
    switch (why->reason) {
    case WAIT_THROTTLE:
        answer_say(answer, "Its array may run only %" PRId64 " at once.", why->needed);
        break;
    case WAIT_NO_NODE:
        say_no_node(answer, why, job);
        break;
    case WAIT_MAINTENANCE:
        why_say_maintenance(answer, why, job);
        break;
    case WAIT_USER_MAX:
        answer_say(answer, "It needs %s, and user-max leaves %s only %s in queue %s.", needed.text,
                   job->owner->name, left.text, why->queue);
        break;
    case WAIT_ALLOTMENT:
        answer_say(answer,
                   "It needs %s, and the allotment for --no-preempt work leaves %s only %s.",
                   needed.text, job->owner->name, left.text);
        break;
    case WAIT_GUARANTEE:
        answer_say(answer,
                   "It may not borrow. It needs %s, and the guarantee of queue %s has %s left.",
                   needed.text, why->queue, left.text);
        break;
    case WAIT_CEILING:
        answer_say(answer, "It needs %s, and max-capacity leaves queue %s only %s.", needed.text,
                   why->queue, left.text);
        break;
    case WAIT_OUTSIDE:
        answer_say(answer, "It needs %s, and outside use leaves only %s free on node %s.",
                   needed.text, left.text, node);
        break;
    case WAIT_RESOURCES:
        answer_say(answer, "It needs %s, and node %s has %s free.", needed.text, node, left.text);
        break;
    case WAIT_FRAGMENTED:
        answer_say(
            answer,
            "It needs %s. Node %s has %s free, but spread over devices that are partly in use.",
            needed.text, node, left.text);
        break;
    case WAIT_RESERVATION:
        answer_say(answer,
                   "It needs %s, and what is free on node %s is reserved for job %" PRId64 ". "
                   "With a short --time it could go ahead.",
                   needed.text, node, why->ahead_job);
        break;
    case WAIT_SUSPENDED_AHEAD:
        answer_say(answer,
                   "It needs %s, and what is free on node %s is kept for job %" PRId64
                   ", which was suspended there and goes on first.",
                   needed.text, node, why->ahead_job);
        break;
    case WAIT_PRESSURE:
        answer_say(
            answer,
            "Node %s is short of memory, and starts no borrowed task until it has been clear for a "
            "minute.",
            node);
        break;
    case WAIT_NONE:
    case WAIT_TURN:
    case WAIT_REASON_COUNT:
        answer_say(answer, "%s",
                   controller_pause_notice(answer->controller)
                       ? controller_pause_notice(answer->controller)
                       : "Nothing is in its way: it is about to start.");
        break;
    }
}

static void add_outside_holder(struct answer *answer, const struct sched_why *why,
                               const struct sched_holder *holder, const char *where) {
    answer_say(answer, "%s uses %s outside capsched%s, which counts toward %s%s.", holder->user,
               amount(answer, why, holder->amount).text, where,
               holder->queue ? "queue " : "no queue", holder->queue ? holder->queue : "");
    answer_append(answer, "outside_holders",
                  json_pack("{so so so}", "name", json_from_bytes(holder->user), "queue",
                            json_from_bytes(holder->queue), "amount",
                            json_from_amount(why->resource, holder->amount)));
}

static void add_holders(struct answer *answer, const struct sched_why *why) {
    const bool names_node = controller_options(answer->controller)->names_nodes && why->node;
    for (size_t i = 0; i < why->n_holders; i++) {
        const struct sched_holder *holder = &why->holders[i];
        if (holder->is_outside) {
            add_outside_holder(answer, why, holder, names_node ? " on that node" : "");
            continue;
        }
        const struct formatted held = format_amount(why->resource, holder->borrowed);
        answer_say(answer, "%s holds %s in queue %s%s, %s of it borrowed.", holder->user,
                   amount(answer, why, holder->amount).text, holder->queue,
                   names_node ? " on that node" : "",
                   holder->borrowed == 0                ? "none"
                   : holder->borrowed == holder->amount ? "all"
                                                        : held.text);
        answer_append(answer, "holders",
                      json_pack("{so ss so so}", "user", json_from_bytes(holder->user), "queue",
                                holder->queue, "amount",
                                json_from_amount(why->resource, holder->amount), "borrowed",
                                json_from_amount(why->resource, holder->borrowed)));
    }
    if (why->stuck > 0)
        answer_say(
            answer,
            "A task that was killed but is stuck in the kernel withholds %s until its processes "
            "go.",
            amount(answer, why, why->stuck).text);
    if (why->leftover_bytes > 0 && why->resource == RESOURCE_MEMORY)
        answer_say(answer, "Files that ended tasks left in memory, as in /dev/shm, hold %s.",
                   format_size(why->leftover_bytes).text);
}

static bool has_booked_outside_use(const struct controller *controller, int resource) {
    LIST_FOREACH (const struct host, host, controller_hosts(controller), link) {
        struct sched_node_report node;
        sched_report_node(host->scheduled, &node);
        if (node.outside_booked.amount[resource] > 0)
            return true;
    }
    return false;
}

/* Any resource may be the one that has used the guarantee up, not only the one that is short. */
static void say_outside_use_of_guarantee(struct answer *answer, const struct sched_why *why) {
    const struct resource_names *names = controller_resource_names(answer->controller);
    AUTO(holder_totals) struct holder_totals holders = {0};
    if (holder_totals_gather(answer->controller, NULL, why->queue, &holders) < 0)
        json_decref(MOVE(answer->object));
    for (int r = 0; holders.count > 0 && r < names->count; r++) {
        holder_totals_sort(&holders, r);
        int64_t sum = 0;
        for (size_t i = 0; i < holders.count; i++)
            sum += holders.all[i].used.amount[r];
        if (sum > 0 && has_booked_outside_use(answer->controller, r))
            answer_say(answer,
                       "Outside use of %s counts toward that guarantee, and %s has %s of it.",
                       format_resource(names, r, sum).text, holders.all[0].name,
                       format_amount(r, holders.all[0].used.amount[r]).text);
    }
}

static void say_sharing_claim(struct answer *answer, enum claim_ground ground, usec_t remaining) {
    static const char *const rights[GROUND_COUNT] = {
        [GROUND_PART] = "Its user is below their part of the queue, so teammates give way",
        [GROUND_USER_TURN] =
            "Its user has had far less than a teammate lately, so it is their turn",
        [GROUND_UNIT] = "Its queue has a share of this resource and holds none, so it is due one "
                        "whole unit",
        [GROUND_QUEUE_TURN] = "Its queue has had less of its share than another lately, so it is "
                              "its turn",
    };
    if (remaining >= 0)
        answer_say(answer, "%s. It has claimed the room: its deadline is in %s.", rights[ground],
                   format_duration(remaining).text);
    else
        answer_say(answer, "%s. It has claimed the room, which was due %s ago.", rights[ground],
                   format_duration(-remaining).text);
}

static void add_claim(struct answer *answer, const struct sched_why *why) {
    if (why->has_reservation)
        answer_say(answer, "What comes free is reserved for it, unless another job is owed it.");
    if (why->claim_due == USEC_NEVER) {
        if (why->reason == WAIT_RESOURCES || why->reason == WAIT_OUTSIDE) {
            answer_say(
                answer,
                "It has no deadline, because its queue's guarantee is used up or too small for it. "
                "It starts when there is room to borrow, when the queue's own tasks end, or when "
                "its turn comes.");
            say_outside_use_of_guarantee(answer, why);
        }
        return;
    }
    const usec_t remaining = why->claim_due - now_monotonic();
    answer_set(answer, "deadline", json_from_usec(now_realtime() + remaining));
    answer_set(answer, "claim_ground", json_string(claim_ground_names[why->claim_ground]));
    if (why->claim_ground != GROUND_GUARANTEE)
        say_sharing_claim(answer, why->claim_ground, remaining);
    else if (remaining >= 0)
        answer_say(answer,
                   "It fits its queue's guarantee and has claimed the room: its deadline is in %s.",
                   format_duration(remaining).text);
    else
        answer_say(answer, "It fits its queue's guarantee, and its deadline passed %s ago.",
                   format_duration(-remaining).text);
    if (answer->context->config->policy.observe_only)
        answer_say(answer, "observe-only is set, so nothing will be reclaimed for it.");
    else if (why->claim_has_no_plan)
        answer_say(answer, "No set of borrowed tasks would make room for it%s.",
                   why->outside > 0 ? " while that outside use lasts" : "");
}

/* Returns whether any outside use is to be ended for the job. */
static bool say_outside_orders(struct answer *answer, const struct sched_why *why,
                               const struct job *job) {
    const struct host *host = why->node ? host_find(answer->controller, why->node) : NULL;
    const struct outside_order *orders = NULL;
    const size_t n_orders = host ? sched_node_outside_orders(host->scheduled, &orders) : 0;
    bool has_order = false;
    for (size_t i = 0; i < n_orders; i++) {
        if (orders[i].for_job != job->id)
            continue;
        has_order = true;
        answer_say(answer, "%s has been warned, and must give the room back within %s.",
                   orders[i].name,
                   format_duration(MAX(orders[i].end_at - now_monotonic(), 0)).text);
    }
    return has_order;
}

/* Another queue whose outside use is in the way and may not be reclaimed, or NULL. */
static const char *find_spared_queue(const struct answer *answer, const struct sched_why *why) {
    const struct policy *policy = &answer->context->config->policy;
    for (size_t i = 0; i < why->n_holders; i++) {
        const struct sched_holder *holder = &why->holders[i];
        if (!holder->is_outside || !holder->queue || text_equal(holder->queue, why->queue))
            continue;
        for (size_t k = 0; k < policy->n_queues; k++)
            if (text_equal(policy->queues[k].path, holder->queue) &&
                !policy->queues[k].reclaim_outside)
                return holder->queue;
    }
    return NULL;
}

static void advise_on_outside_use(struct answer *answer, const struct sched_why *why,
                                  const struct job *job) {
    if (say_outside_orders(answer, why, job) || why->outside == 0)
        return;
    answer_say(
        answer,
        "To start sooner, ask whoever runs that outside use to end some of it, or ask for less "
        "with "
        "`capsched update %" PRId64 "`.",
        job->id);
    const char *spared = why->claim_has_no_plan ? find_spared_queue(answer, why) : NULL;
    if (spared)
        answer_say(
            answer,
            "An admin can set reclaim-outside for queue %s, so that its outside use beyond its "
            "guarantee gives way.",
            spared);
}

static void say_suspension(struct answer *answer, const struct attempt *attempt) {
    const struct suspension *suspension = &attempt->order.suspension;
    answer_say(answer, "It was frozen %s ago to make room, and keeps its %s of work.",
               format_duration(now_monotonic() - suspension->since).text,
               format_duration(suspension->kept).text);
    if (attempt->suspension_cause)
        answer_say(answer, "%s", attempt->suspension_cause);
    if (suspension->depth == SUSPENSION_IN_SWAP)
        answer_say(answer, "Its memory is %s swap.",
                   attempt->is_paged_out ? "in" : "on its way to");
}

static void explain_decision(struct answer *answer, const struct job *job,
                             const struct sched_why *why) {
    answer_set(answer, "reason", json_string(sched_wait_names[why->reason]));
    answer_set(answer, "task", json_integer(task_index(job->indices, why->task)));
    if (why->resource != SCHED_NO_RESOURCE) {
        answer_set(answer, "resource",
                   json_string(controller_resource_names(answer->controller)->name[why->resource]));
        answer_set(answer, "needed", json_from_amount(why->resource, why->needed));
        answer_set(answer, "free", json_from_amount(why->resource, MAX(why->free, 0)));
        answer_set(answer, "outside", json_from_amount(why->resource, why->outside));
    }
    const struct task *task = controller_find_task(answer->controller, job, why->task);
    if (why->suspended && task && task->attempt)
        say_suspension(answer, task->attempt);
    else if (task && task->memory_bytes > 0)
        answer_say(answer, "It ran out of memory, and starts again with %s.",
                   format_size(task->memory_bytes).text);
    say_reason(answer, why, job);
    if (why->outside > 0 && (why->reason == WAIT_GUARANTEE || why->reason == WAIT_CEILING))
        answer_say(answer, "Outside use takes up %s of that limit.",
                   amount(answer, why, why->outside).text);
    else if (why->reason == WAIT_GUARANTEE)
        say_outside_use_of_guarantee(answer, why);
    add_holders(answer, why);
    add_claim(answer, why);
    advise_on_outside_use(answer, why, job);
    why_mention_maintenance(answer, why);
    why_add_outlook(answer, job, why);
}

static void explain_obstacle(struct answer *answer, struct obstacle_wait wait) {
    answer_set(answer, "reason", json_string("missing"));
    answer_say(answer, "It cannot start for now. %s",
               answer->may_name_paths ? wait.cause : "Something that it needs is missing.");
    answer_say(answer, "It is tried again in %s.", format_duration(wait.next_try_in).text);
    if (wait.fails_in != USEC_NEVER)
        answer_say(answer, "If that is still missing in %s, it fails.",
                   format_duration(wait.fails_in).text);
    why_say_no_estimate(answer, "nothing tells when that will be back");
}

static void explain_state(struct answer *answer, const struct job *job, enum job_state state) {
    if (state != JOB_HELD && job->is_postponed && job->counts[JOB_WAITING] > 0) {
        explain_obstacle(answer, obstacle_wait(job));
        return;
    }
    if (why_explain_brake(answer, job))
        return;
    if (state == JOB_WAITING && job_waits_for_others(job)) {
        why_explain_dependencies(answer, job);
        return;
    }
    if (state == JOB_WAITING && job->suspended_by != AUTHORITY_NONE)
        state = JOB_SUSPENDED;
    answer_set(
        answer, "reason",
        json_string(state == JOB_WAITING ? sched_wait_names[WAIT_TURN] : job_state_names[state]));
    const enum authority holder = change_holder(job, CHANGE_RELEASE);
    const enum authority suspender = change_holder(job, CHANGE_RESUME);
    if (state == JOB_HELD && suspender != AUTHORITY_NONE && job->counts[JOB_SUSPENDED] == 0)
        answer_say(
            answer,
            "It was suspended by %s, and then its processes were ended, as by a reboot. So it is "
            "held. `capsched resume %" PRId64 "` starts it again.",
            authority_name(suspender), job->id);
    else if (state == JOB_HELD)
        answer_say(answer, "It is held by %s. `capsched release %" PRId64 "` lets it start.",
                   authority_name(holder), job->id);
    else if (state == JOB_SUSPENDED)
        answer_say(answer, "It was suspended by %s. `capsched resume %" PRId64 "` lets it go on.",
                   authority_name(suspender), job->id);
    else if (state == JOB_WAITING && job->attachment &&
             attachment_awaits_streams(job->attachment) && !job->is_offered)
        answer_say(answer, "It waits for its `capsched run` to connect to the agent again.");
    else if (state == JOB_WAITING)
        answer_say(answer, "It has its room and is starting.");
    else
        answer_say(answer, "It does not wait: it %s.",
                   state == JOB_RUNNING ? "is running" : "has ended");
    if (state == JOB_HELD || state == JOB_SUSPENDED)
        why_say_no_estimate(answer, "that is up to whoever lets it go on");
}

static struct answer answer_new(const struct call *call, const char *state) {
    return (struct answer){.context = call->context,
                           .controller = call->controller,
                           .object = json_pack("{ss ss sn sn sn sn s[] sn s[] sn sn sn sn s[]}",
                                               "state", state, "reason", state, "task", "resource",
                                               "needed", "free", "holders", "outside",
                                               "outside_holders", "deadline", "claim_ground",
                                               "turn", "estimate", "sentences")};
}

static void answer_stored(struct call *call) {
    uint32_t number;
    if (!call_check_stored_job(call, false, &number))
        return;
    const json_t *job = json_member(call->result, "job");
    struct answer answer = answer_new(call, json_member_text(job, "state"));
    const char *reason = json_member_text(job, "reason");
    const bool is_news = reason && !text_equal(reason, json_member_text(job, "state"));
    answer_say(&answer,
               "It does not wait: it has ended as %s%s%s%s. `capsched show %" PRId64
               "` has the details.",
               json_member_text(job, "state"), is_news ? " (" : "", is_news ? reason : "",
               is_news ? ")" : "", call_integer(call, "id", 0));
    call_reply(call, answer.object);
}

static void why(struct call *call) {
    const struct job *job = call_find_job(call);
    if (!job) {
        call_query(call, query_job, answer_stored);
        return;
    }
    struct answer answer = answer_new(call, job_state_names[job_state(job)]);
    answer.may_name_paths = caller_as_actor(call, job).authority != AUTHORITY_NONE;
    struct sched_why decision;
    controller_explain_wait(call->controller, job, &decision);
    why_say_if_stranded(&answer, job);
    if (decision.reason != WAIT_NONE)
        explain_decision(&answer, job, &decision);
    else if (job->owner->is_stopped && job->counts[JOB_WAITING] > 0)
        why_explain_stopped_user(&answer);
    else
        explain_state(&answer, job, job->counts[JOB_HELD] > 0 ? JOB_HELD : job_state(job));
    call_reply(call, answer.object);
}

const struct method method_why = {.name = "Why",
                                  .run = why,
                                  .changes_nothing = true,
                                  .needs_names = true,
                                  .parameters = PARAMETERS(PARAMETER_JOB_ID)};
