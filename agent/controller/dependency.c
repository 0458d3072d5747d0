#include "agent/controller/dependency.h"

#include "agent/controller/change.h"
#include "agent/controller/save.h"

#include <inttypes.h>
#include <stdio.h>

static int add(struct job *prerequisite, struct job *dependent, bool needs_success) {
    struct dependency *dependency = malloc(sizeof(*dependency));
    if (!dependency)
        return -ENOMEM;
    *dependency = (struct dependency){
        .next = prerequisite->dependents,
        .prerequisite = prerequisite->id,
        .dependent = dependent->id,
        .needs_success = needs_success,
    };
    prerequisite->dependents = dependency;
    dependent->n_unmet_dependencies++;
    return 0;
}

static int add_all(struct controller *controller, struct job *job, const json_t *ids,
                   bool needs_success) {
    for (size_t i = 0; i < json_array_size(ids); i++) {
        struct job *prerequisite = job_find(controller, json_integer_value(json_array_get(ids, i)));
        if (prerequisite && prerequisite->ended == 0 && add(prerequisite, job, needs_success) < 0)
            return -ENOMEM;
    }
    return 0;
}

int dependencies_add(struct controller *controller, struct job *job, const json_t *description) {
    const int r = add_all(controller, job, json_member(description, "after"), true);
    return r < 0 ? r : add_all(controller, job, json_member(description, "after_any"), false);
}

void dependencies_free(struct dependency *dependencies) {
    while (dependencies) {
        struct dependency *next = dependencies->next;
        free(dependencies);
        dependencies = next;
    }
}

void dependency_cancel(struct controller *controller, struct job *dependent, job_id_t prerequisite,
                       enum job_state outcome) {
    char message[128];
    (void)snprintf(message, sizeof(message), "It was to run after job %" PRId64 ", which %s.",
                   prerequisite, outcome == JOB_FAILED ? "failed" : "was cancelled");
    change_cancel_for_cause(controller, dependent, message);
}

static void resolve(struct controller *controller, const struct dependency *dependency) {
    struct job *dependent = job_find(controller, dependency->dependent);
    if (!dependent || dependent->ended != 0)
        return;
    if (dependency->needs_success && dependency->outcome != JOB_SUCCEEDED) {
        dependency_cancel(controller, dependent, dependency->prerequisite, dependency->outcome);
    } else if (--dependent->n_unmet_dependencies == 0) {
        save_job(controller, dependent);
        job_offer(controller, dependent);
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
