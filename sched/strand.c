#include "sched/strand.h"

#include "base/text.h"
#include "sched/internal.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>

enum {
    CAUSES_MAX = 20,
    IDS_NAMED = 8,
};

struct cause {
    char text[SCHED_MESSAGE_SIZE];
    job_id_t ids[IDS_NAMED]; /* the lowest, in order */
    size_t n_jobs;
};

struct strand_survey {
    struct sched *sched;
    struct cause causes[CAUSES_MAX + 1]; /* the last takes in all further ones */
    size_t n_causes;
};

int strand_survey_new(const struct policy *policy, struct strand_survey **ret_survey) {
    AUTO(strand_survey_free) struct strand_survey *survey = calloc(1, sizeof(*survey));
    if (!survey || sched_new(policy, &survey->sched) < 0)
        return -ENOMEM;
    *ret_survey = MOVE(survey);
    return 0;
}

void strand_survey_free(struct strand_survey *survey) {
    if (survey)
        sched_free(survey->sched);
    free(survey);
}

int strand_survey_add_node(struct strand_survey *survey, const char *name,
                           const struct resources *capacity) {
    struct sched_node *node;
    return sched_node_put(survey->sched,
                          &(struct sched_node_spec){.name = name, .capacity = *capacity}, &node);
}

/* ---- One job. Each check returns whether it has found a cause ---- */

struct trial {
    const struct sched *sched;
    const struct sched_job_spec *spec;
    const struct queue *leaf; /* NULL if it is gone */
    struct resources request;
    char cause[SCHED_MESSAGE_SIZE];
};

PRINTF_LIKE(2) static bool say(struct trial *trial, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(trial->cause, sizeof(trial->cause), format, arguments);
    va_end(arguments);
    return true;
}

static bool exceeds(struct trial *trial, const struct resources *limit, const char *limit_name,
                    const char *queue) {
    const resource_mask_t unshared = trial->sched->shares_vmem ? 0 : RESOURCE_BIT(RESOURCE_VMEM);
    const resource_mask_t over = demand_exceeds(demand_of(&trial->request), limit) & ~unshared;
    if (!over)
        return false;
    const int r = first_resource(over);
    return say(trial, "cannot start: %s%s is %s, less than a task asks for", limit_name, queue,
               format_resource(&trial->sched->policy->resource_names, r, limit->amount[r]).text);
}

static bool fits_no_node(struct trial *trial) {
    const struct sched *sched = trial->sched;
    const struct demand demand = demand_of(&trial->request);
    struct resources largest = {0};
    for (size_t i = 0; i < sched->n_nodes; i++) {
        const struct resources *capacity = &sched->nodes[i]->capacity;
        if (!demand_exceeds(demand, capacity) &&
            (!trial->spec->exclusive ||
             demand.amount[RESOURCE_CPUS] == capacity->amount[RESOURCE_CPUS]))
            return false;
        MASK_FOREACH (r, demand.mask)
            largest.amount[r] = MAX(largest.amount[r], capacity->amount[r]);
    }
    return exceeds(trial, &largest, "the most that any node has", "") ||
           say(trial, "cannot start: no one node has just what a task asks for");
}

static bool exceeds_share(struct trial *trial) {
    const struct sched *sched = trial->sched;
    const struct queue *leaf = trial->leaf;
    const struct queue_bounds *bounds = &sched->known_bounds[leaf->position];
    const bool no_preempt = trial->spec->no_preempt;
    struct user_limits limits;
    user_limits_get(sched, leaf, trial->spec->user, &sched->known_capacity, &limits);
    return exceeds(trial, &bounds->ceiling, "the max-capacity of queue ", leaf->path) ||
           exceeds(trial, &limits.cap, "the user-max in queue ", leaf->path) ||
           (no_preempt &&
            exceeds(trial, &limits.allotment, "the allotment for --no-preempt", "")) ||
           ((no_preempt || !leaf->settings.preemptible) &&
            exceeds(trial, &bounds->guarantee,
                    "borrowing is ruled out, and the guarantee of queue ", leaf->path));
}

/* These are checked only at admission. */
static bool would_be_refused(struct trial *trial) {
    const struct policy *policy = trial->sched->policy;
    const struct queue *leaf = trial->leaf;
    const int64_t *amount = trial->request.amount;
    ANCESTRY_FOREACH (queue, leaf)
        if (queue->settings.stopped)
            return say(trial, "can still start, though queue %s is stopped", queue->path);
    if (trial->spec->time_limit > leaf->settings.max_time)
        return say(trial, "can still start, though over the max-time of queue %s, %s", leaf->path,
                   format_duration(leaf->settings.max_time).text);
    if (amount[RESOURCE_MEMORY] > policy->max_task_memory)
        return say(trial, "can still start, though over max-task-memory, %s",
                   format_size(policy->max_task_memory).text);
    return amount[RESOURCE_VMEM] > policy->max_task_vmem &&
           say(trial, "can still start, though over max-task-vmem, %s",
               format_size(policy->max_task_vmem).text);
}

static bool find_cause(struct trial *trial) {
    const struct sched_job_spec *spec = trial->spec;
    if (policy_stops_user(trial->sched->policy, spec->user))
        return say(trial, "cannot start: user %s is stopped", spec->user);
    if (fits_no_node(trial))
        return true;
    if (trial->leaf)
        return exceeds_share(trial) || would_be_refused(trial);
    return say(trial, "%s: queue %s is gone. `capsched update ID --queue` moves a job",
               spec->no_preempt ? "cannot start" : "can at best borrow idle capacity", spec->queue);
}

/* ---- Jobs by cause ---- */

static struct cause *cause_for(struct strand_survey *survey, const char *text) {
    for (size_t i = 0; i < survey->n_causes; i++)
        if (i == CAUSES_MAX || text_equal(survey->causes[i].text, text))
            return &survey->causes[i];
    struct cause *cause = &survey->causes[survey->n_causes];
    (void)snprintf(cause->text, sizeof(cause->text), "%s",
                   survey->n_causes++ < CAUSES_MAX ? text : "may be stranded for further causes");
    return cause;
}

static void add_id(struct cause *cause, job_id_t id) {
    size_t i = MIN(cause->n_jobs, IDS_NAMED);
    for (; i > 0 && cause->ids[i - 1] > id; i--)
        if (i < IDS_NAMED)
            cause->ids[i] = cause->ids[i - 1];
    if (i < IDS_NAMED)
        cause->ids[i] = id;
    cause->n_jobs++;
}

void strand_survey_add_job(struct strand_survey *survey, const struct sched_job_spec *spec) {
    bounds_refresh(survey->sched);
    struct trial trial = {.sched = survey->sched,
                          .spec = spec,
                          .leaf = queue_find(survey->sched, spec->queue, true),
                          .request = spec->request};
    if (spec->exclusive)
        trial.request.amount[RESOURCE_MEMORY] =
            exclusive_least_memory(spec->request.amount[RESOURCE_MEMORY]);
    if (find_cause(&trial))
        add_id(cause_for(survey, trial.cause), spec->id);
}

bool strand_survey_get(const struct strand_survey *survey, size_t position,
                       struct strand_finding *ret_finding) {
    if (position >= survey->n_causes)
        return false;
    const struct cause *cause = &survey->causes[position];
    char list[IDS_NAMED * 24 + 32];
    size_t length = 0;
    for (size_t i = 0; i < MIN(cause->n_jobs, IDS_NAMED); i++)
        length += (size_t)snprintf(list + length, sizeof(list) - length, "%s%" PRId64,
                                   i > 0 ? ", " : "", cause->ids[i]);
    list[length] = '\0';
    if (cause->n_jobs > IDS_NAMED)
        (void)snprintf(list + length, sizeof(list) - length, " and %zu more",
                       cause->n_jobs - IDS_NAMED);
    (void)snprintf(ret_finding->text, sizeof(ret_finding->text), "Waiting job%s %s %s.",
                   cause->n_jobs == 1 ? "" : "s", list, cause->text);
    return true;
}
