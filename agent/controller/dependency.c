#include "agent/controller/dependency.h"

#include "agent/controller/change.h"
#include "agent/controller/save.h"
#include "base/text.h"

#include <inttypes.h>
#include <stdio.h>

static int add(struct job *prerequisite, struct job *dependent, enum dependency_kind kind) {
    struct dependency *dependency = malloc(sizeof(*dependency));
    if (!dependency)
        return -ENOMEM;
    *dependency = (struct dependency){
        .next = prerequisite->dependents,
        .prerequisite = prerequisite->id,
        .dependent = dependent->id,
        .generation = dependent->generation,
        .kind = kind,
    };
    prerequisite->dependents = dependency;
    dependent->n_unmet_dependencies++;
    return 0;
}

static bool is_met(const struct job *job, job_id_t prerequisite) {
    char entry[32];
    (void)snprintf(entry, sizeof(entry), ",%" PRId64 ",", prerequisite);
    return job->met_prerequisites && strstr(job->met_prerequisites, entry);
}

static int note_met(struct controller *controller, struct job *job, job_id_t prerequisite) {
    char *met = text_format("%s%" PRId64 ",", job->met_prerequisites ? job->met_prerequisites : ",",
                            prerequisite);
    if (!met)
        return -ENOMEM;
    free(job->met_prerequisites);
    job->met_prerequisites = met;
    save_job(controller, job);
    return 0;
}

static int add_all(struct controller *controller, struct job *job, const json_t *ids,
                   enum dependency_kind kind) {
    int r = 0;
    for (size_t i = 0; r == 0 && i < json_array_size(ids); i++) {
        const job_id_t id = json_integer_value(json_array_get(ids, i));
        struct job *prerequisite = job_find(controller, id);
        if (kind == DEPENDENCY_AFTER_ANY && is_met(job, id))
            continue;
        if (prerequisite && prerequisite->ended == 0)
            r = add(prerequisite, job, kind);
        else if (kind == DEPENDENCY_AFTER_ANY)
            r = note_met(controller, job, id);
    }
    return r;
}

int dependencies_add(struct controller *controller, struct job *job, const json_t *description) {
    int r = add_all(controller, job, json_member(description, "after"), DEPENDENCY_AFTER);
    if (r == 0)
        r = add_all(controller, job, json_member(description, "after_any"), DEPENDENCY_AFTER_ANY);
    if (job->n_unmet_dependencies == 0)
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

struct cause {
    char text[128];
};

static struct cause describe_cause(job_id_t prerequisite, enum job_state outcome) {
    struct cause cause;
    (void)snprintf(cause.text, sizeof(cause.text), "It was to run after job %" PRId64 ", which %s.",
                   prerequisite, outcome == JOB_FAILED ? "failed" : "was cancelled");
    return cause;
}

void dependency_note_failure(struct job *dependent, job_id_t prerequisite, enum job_state outcome) {
    job_note_failure(dependent, 1, END_CANCELLED, describe_cause(prerequisite, outcome).text);
    if (dependent->failure)
        dependent->failure->prerequisite = prerequisite;
}

void dependency_cancel(struct controller *controller, struct job *dependent, job_id_t prerequisite,
                       enum job_state outcome) {
    dependency_note_failure(dependent, prerequisite, outcome);
    change_cancel_for_cause(controller, dependent, describe_cause(prerequisite, outcome).text);
}

static void resolve(struct controller *controller, const struct dependency *dependency) {
    struct job *dependent = job_find(controller, dependency->dependent);
    if (!dependent || dependent->ended != 0 || dependent->generation != dependency->generation)
        return;
    if (dependency_check(dependency->kind, dependency->outcome) == DEPENDENCY_FAILED) {
        dependency_cancel(controller, dependent, dependency->prerequisite, dependency->outcome);
    } else if (--dependent->n_unmet_dependencies == 0) {
        free(MOVE(dependent->met_prerequisites));
        save_job(controller, dependent);
        job_offer(controller, dependent);
    } else if (dependency->outcome != JOB_SUCCEEDED) {
        /* Without memory, a retry and a restart would make it wait for that job again. */
        (void)note_met(controller, dependent, dependency->prerequisite);
    }
}

void dependencies_resolve(struct controller *controller, struct job *prerequisite) {
    struct list *due = &controller->due_dependencies;
    for (struct dependency *item = MOVE(prerequisite->dependents); item; item = item->next) {
        item->outcome = job_state(prerequisite);
        list_prepend(due, &item->due_link);
    }
    /* A chain of cancelled jobs can be longer than the stack is deep. */
    if (controller->is_resolving_dependencies)
        return;
    controller->is_resolving_dependencies = true;
    while (!list_is_empty(due)) {
        struct list batch;
        list_init(&batch);
        list_splice(&batch, due);
        LIST_FOREACH (struct dependency, item, &batch, due_link) {
            resolve(controller, item);
            free(item);
        }
    }
    controller->is_resolving_dependencies = false;
}
