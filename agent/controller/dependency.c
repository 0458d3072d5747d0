#include "agent/controller/dependency.h"

#include "agent/controller/change.h"
#include "agent/controller/save.h"
#include "agent/controller/start-time.h"
#include "base/clock.h"
#include "base/text.h"

#include <inttypes.h>
#include <stdio.h>

/* ---- Adding ---- */

static int add(struct job *prerequisite, struct job *dependent, enum dependency_kind kind,
               int64_t index) {
    /* A counterpart that is named twice would offer each task twice. */
    const struct dependency *last = prerequisite->dependents;
    if (kind == DEPENDENCY_AFTER_EACH && last && last->kind == kind &&
        last->dependent == dependent->id && last->generation == dependent->generation)
        return 0;
    struct dependency *dependency = malloc(sizeof(*dependency));
    if (!dependency)
        return -ENOMEM;
    *dependency = (struct dependency){
        .next = prerequisite->dependents,
        .prerequisite = prerequisite->id,
        .dependent = dependent->id,
        .generation = dependent->generation,
        .index = (uint32_t)index,
        .is_on_task = index != PREREQUISITE_WHOLE_JOB,
        .kind = kind,
    };
    prerequisite->dependents = dependency;
    dependent->n_unmet_dependencies += kind != DEPENDENCY_AFTER_EACH;
    return 0;
}

static struct formatted met_entry(struct prerequisite named) {
    struct formatted entry;
    (void)snprintf(entry.text, sizeof(entry.text),
                   named.index == PREREQUISITE_WHOLE_JOB ? ",%" PRId64 ","
                                                         : ",%" PRId64 ".%" PRId64 ",",
                   named.job, named.index);
    return entry;
}

static bool is_met(const struct job *job, struct prerequisite named) {
    return job->met_prerequisites && strstr(job->met_prerequisites, met_entry(named).text);
}

static int note_met(struct controller *controller, struct job *job, struct prerequisite named) {
    char *met = text_format("%s%s", job->met_prerequisites ? job->met_prerequisites : ",",
                            met_entry(named).text + 1);
    if (!met)
        return -ENOMEM;
    free(job->met_prerequisites);
    job->met_prerequisites = met;
    save_job(controller, job);
    return 0;
}

static bool has_ended(const struct controller *controller, const struct job *job, int64_t index) {
    uint32_t number;
    return !job || job->ended != 0 ||
           (index != PREREQUISITE_WHOLE_JOB && (!task_number(job->indices, index, &number) ||
                                                task_has_ended(controller, job, number)));
}

static int add_one(struct controller *controller, struct job *job, struct prerequisite named) {
    const enum dependency_kind kind = named.kind;
    struct job *prerequisite = job_find(controller, named.job);
    const bool stays_met = kind != DEPENDENCY_AFTER && kind != DEPENDENCY_AFTER_EACH;
    if (stays_met && is_met(job, named))
        return 0;
    if (has_ended(controller, prerequisite, named.index))
        return stays_met ? note_met(controller, job, named) : 0;
    return kind == DEPENDENCY_AFTER_START && prerequisite->started != 0
               ? 0
               : add(prerequisite, job, kind, named.index);
}

/* A singleton waits for one job at a time, so that a chain of them needs no link between each two.
 */
static struct job *find_latest_namesake(const struct job *job) {
    struct job *other = job_previous_namesake(job);
    while (other && other->ended != 0)
        other = job_previous_namesake(other);
    return other;
}

static int keep_after_each(struct job *job, const json_t *ids) {
    if (json_array_size(ids) == 0)
        return 0;
    job->after_each = calloc(json_array_size(ids) + 1, sizeof(job_id_t));
    for (size_t i = 0; job->after_each && i < json_array_size(ids); i++)
        job->after_each[i] = json_integer_value(json_array_get(ids, i));
    return job->after_each ? 0 : -ENOMEM;
}

int dependencies_add(struct controller *controller, struct job *job, const json_t *description) {
    int r = keep_after_each(job,
                            json_member(description, dependency_key(DEPENDENCY_AFTER_EACH, false)));
    struct prerequisite prerequisite;
    for (size_t i = 0; r == 0 && prerequisite_at(description, i, &prerequisite); i++)
        r = add_one(controller, job, prerequisite);
    struct job *namesake = json_is_true(json_member(description, "singleton")) && job->started == 0
                               ? find_latest_namesake(job)
                               : NULL;
    if (r == 0 && namesake)
        r = add(namesake, job, DEPENDENCY_SINGLETON, PREREQUISITE_WHOLE_JOB);
    if (r == 0)
        r = start_time_add(controller, job, json_to_usec(json_member(description, "start_at")));
    if (job->n_unmet_dependencies == 0 && !job->after_each)
        free(MOVE(job->met_prerequisites));
    return r;
}

void dependencies_free(struct dependency *dependencies) {
    while (dependencies) {
        struct dependency *next = dependencies->next;
        free(dependencies);
        dependencies = next;
    }
}

/* ---- Cancelling ---- */

struct cause {
    char text[128];
};

static struct cause describe_cause(job_id_t job, int64_t index, enum job_state outcome) {
    struct formatted label;
    if (index == PREREQUISITE_WHOLE_JOB)
        (void)snprintf(label.text, sizeof(label.text), "job %" PRId64, job);
    else
        (void)snprintf(label.text, sizeof(label.text), "task %" PRId64 ".%" PRId64, job, index);
    struct cause cause;
    (void)snprintf(cause.text, sizeof(cause.text), "It was to run after %s%s, which %s.",
                   outcome == JOB_SUCCEEDED ? "a failure of " : "", label.text,
                   outcome == JOB_CANCELLED ? "was cancelled" : job_state_names[outcome]);
    return cause;
}

void dependency_note_failure(struct job *dependent, job_id_t prerequisite, enum job_state outcome) {
    job_note_failure(dependent, 1, END_CANCELLED,
                     describe_cause(prerequisite, PREREQUISITE_WHOLE_JOB, outcome).text);
    if (dependent->failure)
        dependent->failure->prerequisite = prerequisite;
}

void dependency_cancel(struct controller *controller, struct job *dependent,
                       struct prerequisite prerequisite, enum job_state outcome) {
    /* Only such a cause can be undone by a retry. */
    if (prerequisite.kind == DEPENDENCY_AFTER && prerequisite.index == PREREQUISITE_WHOLE_JOB)
        dependency_note_failure(dependent, prerequisite.job, outcome);
    change_cancel_for_cause(controller, dependent,
                            describe_cause(prerequisite.job, prerequisite.index, outcome).text);
}

/* The alternative is a task that runs though its counterpart has failed. */
static void cancel_for_lack_of_memory(struct controller *controller, struct job *dependent) {
    change_cancel_for_cause(controller, dependent,
                            "The agent lacked the memory to follow its --after-each.");
}

void dependency_cancel_task(struct controller *controller, struct job *dependent, uint32_t index) {
    uint32_t number;
    struct task *task;
    if (!task_number(dependent->indices, index, &number) ||
        task_has_ended(controller, dependent, number))
        return;
    if (task_get(controller, dependent, number, &task) < 0) {
        cancel_for_lack_of_memory(controller, dependent);
        return;
    }
    job_note_failure(dependent, 1, END_CANCELLED,
                     "A task was to run after the one of the same index in another job, which did "
                     "not succeed.");
    task_set_state(controller, task, JOB_CANCELLED);
    job_settle(controller, dependent);
}

/* ---- Resolving ---- */

bool dependency_holds_task(const struct controller *controller, const struct job *job,
                           uint32_t number) {
    for (const job_id_t *id = job->after_each; id && *id != 0; id++)
        if (!has_ended(controller, job_find(controller, *id), task_index(job->indices, number)))
            return true;
    return false;
}

void dependency_meet(struct controller *controller, struct job *job) {
    if (--job->n_unmet_dependencies > 0)
        return;
    if (!job->after_each)
        free(MOVE(job->met_prerequisites));
    job->ready = now_realtime();
    save_job(controller, job);
    job_offer(controller, job);
}

static struct job *find_dependent(const struct controller *controller,
                                  const struct dependency *dependency) {
    struct job *job = job_find(controller, dependency->dependent);
    return job && job->ended == 0 && job->generation == dependency->generation ? job : NULL;
}

/* Takes over the dependency. */
static void resolve(struct controller *controller, struct dependency *resolved) {
    AUTO_FREE struct dependency *dependency = resolved;
    struct job *dependent = find_dependent(controller, dependency);
    if (!dependent)
        return;
    const enum job_state outcome = dependency->outcome;
    const struct prerequisite named = {dependency->kind, dependency->prerequisite,
                                       dependency->is_on_task ? (int64_t)dependency->index
                                                              : PREREQUISITE_WHOLE_JOB};
    struct job *namesake =
        dependency->kind == DEPENDENCY_SINGLETON ? find_latest_namesake(dependent) : NULL;
    if (namesake) {
        dependency->prerequisite = namesake->id;
        dependency->next = namesake->dependents;
        namesake->dependents = MOVE(dependency);
    } else if (dependency->kind == DEPENDENCY_AFTER_EACH && dependency->is_on_task) {
        dependency_cancel_task(controller, dependent, dependency->index);
    } else if (dependency->kind == DEPENDENCY_AFTER_EACH ||
               dependency_check(dependency->kind, outcome) == DEPENDENCY_FAILED) {
        dependency_cancel(controller, dependent, named, outcome);
    } else {
        /* Without memory, a retry and a restart would make it wait for that job again. */
        if (outcome == JOB_FAILED || outcome == JOB_CANCELLED)
            (void)note_met(controller, dependent, named);
        dependency_meet(controller, dependent);
    }
}

static void resolve_due(struct controller *controller) {
    /* A chain of cancelled jobs can be longer than the stack is deep. */
    if (controller->is_resolving_dependencies)
        return;
    controller->is_resolving_dependencies = true;
    while (!list_is_empty(&controller->due_dependencies)) {
        struct list batch;
        list_init(&batch);
        list_splice(&batch, &controller->due_dependencies);
        LIST_FOREACH (struct dependency, item, &batch, due_link)
            resolve(controller, item);
    }
    controller->is_resolving_dependencies = false;
}

static void resolve_for(struct controller *controller, struct job *prerequisite, bool is_over) {
    for (struct dependency **link = &prerequisite->dependents; *link;) {
        struct dependency *item = *link;
        if (!is_over && item->kind != DEPENDENCY_AFTER_START) {
            link = &item->next;
            continue;
        }
        *link = item->next;
        item->outcome = job_state(prerequisite);
        if (item->kind == DEPENDENCY_AFTER_EACH)
            free(item);
        else
            list_prepend(&controller->due_dependencies, &item->due_link);
    }
    resolve_due(controller);
}

void dependencies_resolve(struct controller *controller, struct job *prerequisite) {
    resolve_for(controller, prerequisite, true);
}

void dependencies_resolve_start(struct controller *controller, struct job *prerequisite) {
    resolve_for(controller, prerequisite, false);
}

/* The dependent's task of this index, or the whole of it, is to be cancelled. */
static void cancel_soon(struct controller *controller, const struct dependency *dependency,
                        struct job *dependent, int64_t index, enum job_state outcome) {
    struct dependency *due = malloc(sizeof(*due));
    if (!due) {
        cancel_for_lack_of_memory(controller, dependent);
        return;
    }
    *due = *dependency;
    due->index = (uint32_t)index;
    due->is_on_task = index != PREREQUISITE_WHOLE_JOB;
    due->outcome = outcome;
    list_append(&controller->due_dependencies, &due->due_link);
}

static bool is_among(const struct job *job, uint32_t index, struct range tasks) {
    uint32_t number;
    return task_number(job->indices, index, &number) && number - tasks.first < tasks.count;
}

static bool are_all_among(const struct job *dependent, const struct job *job, struct range tasks) {
    uint32_t number = 0;
    while (number < dependent->indices.count &&
           is_among(job, task_index(dependent->indices, number), tasks))
        number++;
    return number == dependent->indices.count;
}

/* The work is bounded by the dependent's size, however many tasks have ended at once. */
static void resolve_counterparts(struct controller *controller, const struct dependency *dependency,
                                 const struct job *prerequisite, struct range tasks,
                                 enum job_state outcome) {
    struct job *dependent = find_dependent(controller, dependency);
    if (!dependent)
        return;
    if (outcome == JOB_CANCELLED && tasks.count > 1 &&
        are_all_among(dependent, prerequisite, tasks)) {
        cancel_soon(controller, dependency, dependent, PREREQUISITE_WHOLE_JOB, outcome);
        return;
    }
    const int64_t last_index = task_index(prerequisite->indices, tasks.first + tasks.count - 1);
    const uint32_t end = task_count_below(dependent->indices, last_index + 1);
    for (uint32_t number =
             task_count_below(dependent->indices, task_index(prerequisite->indices, tasks.first));
         number < end; number++) {
        const uint32_t index = task_index(dependent->indices, number);
        if (!is_among(prerequisite, index, tasks))
            continue;
        if (outcome == JOB_SUCCEEDED)
            job_offer_task(controller, dependent, number);
        else
            cancel_soon(controller, dependency, dependent, index, outcome);
    }
}

void dependencies_resolve_tasks(struct controller *controller, struct job *prerequisite,
                                struct range tasks, enum job_state outcome) {
    for (struct dependency **link = &prerequisite->dependents; *link;) {
        struct dependency *item = *link;
        if (item->kind == DEPENDENCY_AFTER_EACH)
            resolve_counterparts(controller, item, prerequisite, tasks, outcome);
        if (item->is_on_task && is_among(prerequisite, item->index, tasks)) {
            *link = item->next;
            item->outcome = outcome;
            list_append(&controller->due_dependencies, &item->due_link);
        } else {
            link = &item->next;
        }
    }
    resolve_due(controller);
}
