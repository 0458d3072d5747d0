/* ListQueues and GetQueue. */
#include "agent/api/access.h"
#include "agent/api/outside-holders.h"
#include "base/clock.h"
#include "base/text.h"
#include "model/limits.h"
#include "sched/report.h"

static json_t *percent_json(share_t share) {
    return json_real((double)share * 100 / SHARE_WHOLE);
}

static json_t *time_or_null(usec_t duration) {
    return duration == USEC_NEVER ? json_null() : json_from_usec(duration);
}

static json_t *count_or_null(int64_t count) {
    return count == UNLIMITED ? json_null() : json_integer(count);
}

/* Only the resources that are bounded. */
static json_t *bound_json(const struct resource_names *names, const struct resources *bound) {
    AUTO_JSON json_t *object = json_object();
    for (int i = 0; i < names->count; i++)
        if (bound->amount[i] != UNLIMITED && (bound->amount[i] > 0 || i < RESOURCE_VMEM) &&
            json_object_set_new(object, names->name[i], json_from_amount(i, bound->amount[i])) < 0)
            return NULL;
    return MOVE(object);
}

static json_t *queue_json(const struct resource_names *names,
                          const struct sched_queue_report *queue) {
    const struct queue_policy *policy = queue->policy;
    const struct json_field fields[] = {
        {"path", json_from_bytes(queue->path)},
        {"aliases", json_from_strings(policy ? policy->aliases : NULL)},
        {"leaf", json_boolean(queue->is_leaf)},
        {"state", json_string(!policy           ? "draining"
                              : policy->stopped ? "stopped"
                                                : "running")},
        {"percent", percent_json(queue->bounds.share)},
        {"max_percent", percent_json(queue->bounds.max_share)},
        {"guaranteed", bound_json(names, &queue->bounds.guarantee)},
        {"ceiling", bound_json(names, &queue->bounds.ceiling)},
        {"used", json_from_resources(names, &queue->used)},
        {"borrowed", json_from_resources(names, &queue->borrowed)},
        {"waiting", json_from_resources(names, &queue->waiting)},
        {"outside", json_from_resources(names, &queue->outside)},
        {"recent", json_from_resources(names, &queue->recent)},
        {"leftover_memory", json_integer(queue->leftover_bytes)},
        {"reclaim_within", time_or_null(policy ? policy->reclaim_within : USEC_NEVER)},
        {"grace", time_or_null(policy ? policy->grace : USEC_NEVER)},
        {"jobs", json_integer((json_int_t)queue->n_jobs)},
        {"initialized_jobs", json_integer((json_int_t)queue->n_initialized_jobs)},
        {"running_tasks", json_integer((json_int_t)queue->n_running_tasks)},
        {"waiting_tasks", json_integer((json_int_t)queue->n_waiting_tasks)},
        {"open_claims", json_integer((json_int_t)queue->n_claims)},
    };
    return JSON_FROM_FIELDS(fields);
}

static void list_queues(struct call *call) {
    controller_catch_up(call->controller);
    AUTO_JSON json_t *queues = json_array();
    struct sched_queue_report queue;
    for (size_t i = 0; queues && sched_report_queue(controller_sched(call->controller), i, &queue);
         i++) {
        sched_report_queue_with_drained(controller_sched(call->controller), i, &queue);
        if (json_array_append_new(
                queues, queue_json(controller_resource_names(call->controller), &queue)) < 0)
            json_decref(MOVE(queues));
    }
    const struct sched_identity identity = caller_identity(call);
    struct sched_admission admission = {0};
    const char *usual =
        sched_choose_queue(controller_sched(call->controller), &identity, NULL, &admission);
    call_reply(call, json_pack("{so so}", "queues", MOVE(queues), "default_queue",
                               json_from_bytes(usual)));
}

const struct method method_list_queues = {
    .name = "ListQueues", .run = list_queues, .needs_names = true, .changes_nothing = true};

static json_t *people_json(char *const *people) {
    return people ? json_from_strings(people) : json_null();
}

static json_t *settings_json(const struct queue_policy *policy) {
    if (!policy)
        return json_null();
    const struct json_field fields[] = {
        {"weight", json_from_milli(policy->weight_milli)},
        {"preemptible", json_boolean(policy->preemptible)},
        {"priorities", json_boolean(policy->priorities)},
        {"min_user_percent", percent_json(policy->min_user_share)},
        {"least_turn", json_from_usec(policy->least_turn)},
        {"kill_to_share", json_boolean(policy->kill_to_share)},
        {"init_jobs_per_user", json_integer(policy->init_jobs_per_user)},
        {"max_jobs", count_or_null(policy->max_jobs)},
        {"max_jobs_per_user", count_or_null(policy->max_jobs_per_user)},
        {"default_time", time_or_null(policy->default_time)},
        {"max_time", time_or_null(policy->max_time)},
        {"submit_acl", people_json(policy->submit_acl)},
        {"admin_acl", people_json(policy->admin_acl)},
        {"default_for", people_json(policy->default_for)},
    };
    return JSON_FROM_FIELDS(fields);
}

struct listing {
    const struct resource_names *names;
    json_t *items;
};

static int add_item(const struct listing *listing, json_t *item) {
    if (json_array_append_new(listing->items, item) < 0)
        return -ENOMEM;
    return json_array_size(listing->items) < LIMIT_PAGE_ITEMS ? 0 : -ENOSPC;
}

static int add_user(const struct sched_user_report *user, void *userdata) {
    const struct listing *listing = userdata;
    const struct json_field fields[] = {
        {"name", json_from_bytes(user->user)},
        {"weight", json_from_milli(user->weight_milli)},
        {"used", json_from_resources(listing->names, &user->used)},
        {"recent", json_from_resources(listing->names, &user->recent)},
        {"limit", bound_json(listing->names, &user->limit)},
        {"cap", bound_json(listing->names, &user->cap)},
        {"jobs", json_integer((json_int_t)user->n_jobs)},
        {"initialized_jobs", json_integer((json_int_t)user->n_initialized_jobs)},
        {"running_tasks", json_integer((json_int_t)user->n_running_tasks)},
        {"waiting_tasks", json_integer((json_int_t)user->n_waiting_tasks)},
    };
    return add_item(listing, JSON_FROM_FIELDS(fields));
}

static int add_claim(const struct sched_claim_report *claim, void *userdata) {
    const struct listing *listing = userdata;
    const struct job *job = claim->job_userdata;
    const struct json_field fields[] = {
        {"job", json_integer(claim->job)},
        {"task", json_integer(task_index(job->indices, claim->task))},
        {"user", json_from_bytes(claim->user)},
        {"resources", json_from_resources(listing->names, &claim->request)},
        {"deadline", json_from_usec(now_realtime() + (claim->due - now_monotonic()))},
        {"ground", json_string(claim_ground_names[claim->ground])},
        {"missed", json_boolean(claim->missed)},
    };
    return add_item(listing, JSON_FROM_FIELDS(fields));
}

static json_t *detail_json(const struct controller *controller, size_t position,
                           const struct sched_queue_report *queue) {
    const struct resource_names *names = controller_resource_names(controller);
    AUTO_JSON json_t *users = json_array();
    AUTO_JSON json_t *claims = json_array();
    AUTO(holder_totals) struct holder_totals holders = {0};
    if (holder_totals_gather(controller, NULL, queue->path, &holders) < 0 ||
        sched_report_users(controller_sched(controller), position, add_user,
                           &(struct listing){names, users}) == -ENOMEM ||
        sched_report_claims(controller_sched(controller), position, add_claim,
                            &(struct listing){names, claims}) == -ENOMEM)
        return NULL;
    return json_pack("{so so sO sO so}", "queue", queue_json(names, queue), "settings",
                     settings_json(queue->policy), "users", users, "claims", claims,
                     "outside_holders", holder_totals_json(&holders, names, LIMIT_PAGE_ITEMS));
}

static void get_queue(struct call *call) {
    controller_catch_up(call->controller);
    const char *path = json_member_text(call->parameters, "path");
    struct sched_queue_report queue;
    for (size_t i = 0; sched_report_queue(controller_sched(call->controller), i, &queue); i++) {
        if (text_equal(queue.path, path)) {
            sched_report_queue_with_drained(controller_sched(call->controller), i, &queue);
            call_reply(call, detail_json(call->controller, i, &queue));
            return;
        }
    }
    call_fail(call, ERROR_REFUSED, "There is no queue \"%s\". `capsched queues` lists them.", path);
}

const struct method method_get_queue = {
    .name = "GetQueue",
    .run = get_queue,
    .changes_nothing = true,
    .parameters = PARAMETERS({"path", FIELD_TEXT, 1, LIMIT_NAME_BYTES, true}),
};
