/* Admitting a new job: its queue, its defaults, and whether it could ever start. */
#include "base/array.h"
#include "base/text.h"
#include "sched/internal.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>

struct check {
    const struct sched *sched;
    const struct sched_identity *identity;
    const struct sched_job *replaces;
    struct sched_job_spec *spec;
    const struct queue *leaf;
    struct sched_admission *admission;
};

PRINTF_LIKE(3)
static void say(const struct check *check, enum sched_verdict verdict, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(check->admission->message, SCHED_MESSAGE_SIZE, format, arguments);
    va_end(arguments);
    check->admission->verdict = verdict;
}

/* The checks return whether the job is still acceptable. */
#define REFUSE(...) (say(__VA_ARGS__), false)

static bool is_admin(const struct queue *start, const struct sched_identity *identity) {
    ANCESTRY_FOREACH (queue, start)
        if (queue->policy &&
            policy_lists(queue->policy->admin_acl, identity->user, identity->groups))
            return true;
    return false;
}

bool sched_is_queue_admin(const struct sched *sched, const char *queue,
                          const struct sched_identity *identity) {
    const struct queue *found = queue_find(sched, queue, false);
    if (!found)
        found = queue_find(sched, queue, true);
    return found && is_admin(found, identity);
}

bool sched_queue_has_priorities(const struct sched *sched, const char *queue) {
    const struct queue *leaf = queue_find(sched, queue, true);
    return leaf && leaf->settings.priorities;
}

bool sched_queue_is_gone(const struct sched *sched, const char *queue) {
    const struct queue *leaf = queue_find(sched, queue, true);
    return !leaf || !leaf->policy;
}

static const char *last_part(const struct queue *queue) {
    const char *dot = strrchr(queue->path, '.');
    return dot ? dot + 1 : queue->path;
}

static bool choose_default_queue(struct check *check) {
    const struct sched *sched = check->sched;
    const int position =
        policy_default_queue(sched->policy, check->identity->user, check->identity->groups, true);
    check->leaf = position == QUEUE_NONE ? NULL : sched->queues[position];
    return check->leaf ||
           REFUSE(
               check, ADMIT_NO_SUCH_QUEUE,
               "There is no default queue for %s. Name one with --queue; `capsched queues` lists "
               "them.",
               check->identity->user);
}

static bool refuse_unknown_queue(const struct check *check, const char *name) {
    char list[SCHED_MESSAGE_SIZE / 2] = "";
    bool is_whole = true;
    for (size_t i = 0; is_whole && i < check->sched->policy->n_queues; i++) {
        const struct queue *queue = check->sched->queues[i];
        const size_t length = strlen(list);
        is_whole = length + strlen(", ") + strlen(queue->path) < sizeof(list);
        if (queue->is_leaf && is_whole)
            (void)snprintf(list + length, sizeof(list) - length, "%s%s", length > 0 ? ", " : "",
                           queue->path);
    }
    return REFUSE(check, ADMIT_NO_SUCH_QUEUE, "There is no queue %.64s. The queues are: %s%s.",
                  name, list, is_whole ? "" : ", and more that `capsched queues` lists");
}

static bool choose_by_last_part(struct check *check, const char *name) {
    const struct sched *sched = check->sched;
    check->leaf = NULL;
    for (size_t i = 0; i < sched->policy->n_queues; i++) {
        const struct queue *queue = sched->queues[i];
        if (!queue->is_leaf || !text_equal(last_part(queue), name))
            continue;
        if (check->leaf)
            return REFUSE(check, ADMIT_NO_SUCH_QUEUE,
                          "Queue %s could be %s or %s. Give its full path.", name,
                          check->leaf->path, queue->path);
        check->leaf = queue;
    }
    if (check->leaf)
        return true;
    if (queue_find(sched, name, false))
        return REFUSE(check, ADMIT_NO_SUCH_QUEUE,
                      "Queue %s has queues below it, and jobs go to those. `capsched queues` lists "
                      "them.",
                      name);
    return refuse_unknown_queue(check, name);
}

static bool stays_in(const struct check *check, const struct queue *queue) {
    return check->replaces && check->replaces->queue_user->queue == queue;
}

static bool choose_queue(struct check *check) {
    const char *name = check->spec->queue;
    if (!name)
        return choose_default_queue(check);
    check->leaf = queue_find(check->sched, name, true);
    if (check->leaf && (check->leaf->policy || stays_in(check, check->leaf)))
        return true;
    for (size_t i = 0; i < check->sched->policy->n_queues; i++) {
        check->leaf = check->sched->queues[i];
        if (strings_contain(check->leaf->policy->aliases, name))
            return true;
    }
    return choose_by_last_part(check, name);
}

static bool check_access(struct check *check) {
    const struct queue *leaf = check->leaf;
    if (stays_in(check, leaf))
        return true;
    bool has_list = false;
    bool is_listed = is_admin(leaf, check->identity);
    ANCESTRY_FOREACH (queue, leaf) {
        if (queue->settings.stopped)
            return REFUSE(
                check, ADMIT_QUEUE_STOPPED,
                "Queue %s is stopped and takes no new jobs. Use another queue, or ask its "
                "admin.",
                queue->path);
        has_list |= queue->policy->submit_acl != NULL;
        is_listed |=
            policy_lists(queue->policy->submit_acl, check->identity->user, check->identity->groups);
    }
    return !has_list || is_listed ||
           REFUSE(
               check, ADMIT_DENIED,
               "User %s may not submit to queue %s. Use another queue, or ask to be added to its "
               "submit-acl.",
               check->identity->user, leaf->path);
}

static const char *owner(const struct check *check) {
    return check->spec->user ? check->spec->user : check->identity->user;
}

static int64_t jobs_of_owner(const struct check *check) {
    const struct queue_user *queue_user =
        queue_user_find(user_find(check->sched, owner(check)), check->leaf);
    return queue_user ? queue_user->count[COUNT_JOBS] : 0;
}

static bool check_job_counts(struct check *check) {
    const struct queue *leaf = check->leaf;
    if (stays_in(check, leaf))
        return true;
    if (leaf->count[COUNT_JOBS] >= leaf->settings.max_jobs)
        return REFUSE(check, ADMIT_TOO_MANY_JOBS,
                      "Queue %s is at its max-jobs of %" PRId64
                      ". Submit again when some have ended, or use an array.",
                      leaf->path, leaf->settings.max_jobs);
    return jobs_of_owner(check) < leaf->settings.max_jobs_per_user ||
           REFUSE(check, ADMIT_TOO_MANY_JOBS,
                  "User %s is at the max-jobs-per-user of %" PRId64
                  " in queue %s. Submit again when some have ended, or use an array.",
                  owner(check), leaf->settings.max_jobs_per_user, leaf->path);
}

/* With no default, a job that names no time gets the longest that is allowed. */
static bool check_time(struct check *check) {
    const struct queue_policy *settings = &check->leaf->settings;
    usec_t *limit = &check->spec->time_limit;
    if (*limit == USEC_NEVER)
        *limit = MIN(settings->default_time, settings->max_time);
    return *limit <= settings->max_time || check->spec->may_pass_max_time ||
           REFUSE(check, ADMIT_TOO_LONG,
                  "The job asks for %s, but the max-time of queue %s is %s. Lower --time%s.",
                  format_duration(*limit).text, check->leaf->path,
                  format_duration(settings->max_time).text,
                  check->replaces ? ", or ask an admin to raise it" : "");
}

int64_t round_to_quantum(const struct policy *policy, int64_t memory_bytes) {
    const int64_t quantum = policy->memory_quantum;
    if (quantum == 0 || memory_bytes > PLENTY || memory_bytes % quantum == 0)
        return memory_bytes;
    return memory_bytes - memory_bytes % quantum + quantum;
}

static int64_t default_memory(const struct sched *sched, int64_t cpus_milli) {
    if (sched->policy->default_task_memory > 0 || !sched->leanest_node)
        return sched->policy->default_task_memory;
    return policy_default_memory(sched->policy, &sched->leanest_node->capacity, cpus_milli);
}

static bool complete_memory(struct check *check) {
    const struct policy *policy = check->sched->policy;
    int64_t *amount = check->spec->request.amount;
    if (amount[RESOURCE_MEMORY] == 0 && !check->spec->exclusive) {
        const int64_t bytes = default_memory(check->sched, amount[RESOURCE_CPUS]);
        amount[RESOURCE_MEMORY] = MIN(bytes, policy->max_task_memory);
    }
    if (!check->spec->exclusive)
        amount[RESOURCE_MEMORY] = round_to_quantum(policy, amount[RESOURCE_MEMORY]);
    return true;
}

static bool fits_or_advise(const struct check *check, const struct resources *limit,
                           const char *limit_name, const char *whose, const char *advice) {
    const struct demand demand = demand_of(&check->spec->request);
    const resource_mask_t over = demand_exceeds(demand, limit);
    if (!over)
        return true;
    const struct resource_names *names = &check->sched->policy->resource_names;
    const int r = first_resource(over);
    return REFUSE(check, ADMIT_TOO_BIG,
                  "Each task asks for %s, but %s%s is %s, so it could never start. Ask for less%s.",
                  format_resource(names, r, demand.amount[r]).text, limit_name, whose,
                  format_resource(names, r, limit->amount[r]).text, advice);
}

static bool fits(const struct check *check, const struct resources *limit, const char *limit_name,
                 const char *queue) {
    return fits_or_advise(check, limit, limit_name, queue, *queue ? ", or use another queue" : "");
}

static struct resources only_limit(int resource, int64_t amount) {
    struct resources limit;
    for (int r = 0; r < RESOURCE_MAX; r++)
        limit.amount[r] = r == resource ? amount : UNLIMITED;
    return limit;
}

static bool check_task_limits(struct check *check) {
    const struct policy *policy = check->sched->policy;
    int64_t *amount = check->spec->request.amount;
    if (amount[RESOURCE_VMEM] == 0 && !check->spec->exclusive)
        amount[RESOURCE_VMEM] = mul_div(amount[RESOURCE_MEMORY], policy->vmem_ratio_milli, MILLI);
    const struct resources memory = only_limit(RESOURCE_MEMORY, policy->max_task_memory);
    const struct resources vmem = only_limit(RESOURCE_VMEM, policy->max_task_vmem);
    return fits(check, &memory, "max-task-memory", "") && fits(check, &vmem, "max-task-vmem", "");
}

static bool check_nodes(struct check *check) {
    const struct sched *sched = check->sched;
    const struct demand demand = demand_of(&check->spec->request);
    const struct sched_node *only = check->spec->node;
    if (only)
        return fits_or_advise(check, &only->capacity, "the capacity of node ", only->name,
                              ", or use another node");
    struct resources largest = {0};
    for (size_t i = 0; i < sched->n_nodes; i++) {
        if (!demand_exceeds(demand, &sched->nodes[i]->capacity))
            return true;
        MASK_FOREACH (r, demand.mask)
            largest.amount[r] = MAX(largest.amount[r], sched->nodes[i]->capacity.amount[r]);
    }
    return fits(check, &largest, "the most that any node has", "") &&
           REFUSE(check, ADMIT_TOO_BIG,
                  "Each task asks for %s, and no one node has all of that. `capsched nodes` shows "
                  "what "
                  "each has.",
                  format_resources(&sched->policy->resource_names, &check->spec->request).text);
}

/* Asks for all that the smallest suitable kind of node has. Nodes with the same number of CPUs are
 * one kind, and often differ a little in memory. */
static bool complete_exclusive(struct check *check) {
    const struct sched *sched = check->sched;
    struct resources *request = &check->spec->request;
    const struct demand demand = demand_of(request);
    struct resources whole = only_limit(RESOURCE_CPUS, UNLIMITED);
    if (!check->spec->exclusive)
        return true;
    const struct node_span nodes = nodes_allowed(sched, &check->spec->node);
    for (size_t i = 0; i < nodes.count; i++) {
        const struct resources *capacity = &nodes.at[i]->capacity;
        if (demand_exceeds(demand, capacity) ||
            capacity->amount[RESOURCE_CPUS] > whole.amount[RESOURCE_CPUS])
            continue;
        if (capacity->amount[RESOURCE_CPUS] < whole.amount[RESOURCE_CPUS])
            whole = *capacity;
        for (int r = 0; r < RESOURCE_MAX; r++)
            whole.amount[r] = MIN(whole.amount[r], capacity->amount[r]);
    }
    const struct policy *policy = sched->policy;
    whole.amount[RESOURCE_MEMORY] = MIN(whole.amount[RESOURCE_MEMORY], policy->max_task_memory);
    /* The user chose neither the memory nor what follows from it, so both stop at the limits. */
    const int64_t vmem_limit = MIN(whole.amount[RESOURCE_VMEM], policy->max_task_vmem);
    const int64_t derived = mul_div(whole.amount[RESOURCE_MEMORY], policy->vmem_ratio_milli, MILLI);
    const int64_t given = request->amount[RESOURCE_VMEM];
    whole.amount[RESOURCE_VMEM] = given != 0 ? given : MIN(derived, vmem_limit);
    *request = whole;
    return true;
}

static bool check_guarantee(const struct check *check, const struct resources *guarantee) {
    const struct queue *leaf = check->leaf;
    const struct demand demand = demand_of(&check->spec->request);
    const resource_mask_t over = demand_exceeds(demand, guarantee);
    if (!over)
        return true;
    if (check->spec->no_preempt || !leaf->settings.preemptible)
        return fits(check, guarantee,
                    "a task that may not be reclaimed cannot borrow, and the guarantee of queue ",
                    leaf->path);
    const struct resource_names *names = &check->sched->policy->resource_names;
    const int r = first_resource(over);
    const bool has_share = !(over & ~demand_of(guarantee).mask);
    check->admission->borrows_only = true;
    say(check, ADMIT_OK,
        "Each task asks for %s, but queue %s is guaranteed %s. The job will run only on "
        "borrowed capacity%s, and may be reclaimed.",
        format_resource(names, r, demand.amount[r]).text, leaf->path,
        format_resource(names, r, guarantee->amount[r]).text,
        has_share ? ", by turns while others want it" : "");
    return true;
}

/* Shares are of all known nodes, so that no job is refused because of an outage. */
static bool check_shares(struct check *check) {
    const struct sched *sched = check->sched;
    const struct queue *leaf = check->leaf;
    struct queue_bounds bounds = {.ceiling = sched->known_capacity};
    if (leaf->policy)
        bounds = sched->known_bounds[leaf->position];
    if (!sched->shares_vmem)
        bounds.guarantee.amount[RESOURCE_VMEM] = bounds.ceiling.amount[RESOURCE_VMEM] = PLENTY;
    struct user_limits limits;
    user_limits_get(sched, leaf, owner(check), &sched->known_capacity, &limits);
    return fits(check, &bounds.ceiling, "the ceiling (max-capacity) of queue ", leaf->path) &&
           fits(check, &limits.cap, "this user's user-max in queue ", leaf->path) &&
           (!check->spec->no_preempt ||
            fits(check, &limits.allotment, "this user's allotment for --no-preempt", "")) &&
           check_guarantee(check, &bounds.guarantee);
}

void sched_admit(const struct sched *sched, const struct sched_identity *identity,
                 struct sched_job_spec *spec, const struct sched_job *replaces,
                 struct sched_admission *ret) {
    static bool (*const CHECKS[])(struct check * check) = {
        choose_queue,      check_access, check_job_counts,   check_time,   complete_memory,
        check_task_limits, check_nodes,  complete_exclusive, check_shares,
    };
    /* cppcheck-suppress ctunullpointer ; it takes the NULL that is passed as `replaces` for this */
    *ret = (struct sched_admission){.verdict = ADMIT_OK};
    struct check check = {sched, identity, replaces, spec, NULL, ret};
    bounds_refresh(sched);
    for (size_t i = 0; i < ARRAY_SIZE(CHECKS); i++)
        if (!CHECKS[i](&check))
            return;
    spec->queue = check.leaf->path;
    ret->grace = check.leaf->settings.grace;
}

const char *sched_choose_queue(const struct sched *sched, const struct sched_identity *identity,
                               const char *name, struct sched_admission *ret) {
    struct sched_job_spec spec = {.queue = name};
    struct check check = {.sched = sched, .identity = identity, .spec = &spec, .admission = ret};
    *ret = (struct sched_admission){.verdict = ADMIT_OK};
    return choose_queue(&check) && check.leaf ? check.leaf->path : NULL;
}
