/* Private to the controller: what a job or its tasks wait for before the core hears of them. A job
 * or task that ends the wrong way cancels its dependents in the same batch as its own end, so a
 * prerequisite that is no longer in memory after a restart has been met.
 *
 * A prerequisite that was met without succeeding stays met, though a retry may bring it back. So a
 * job that still waits for others keeps the ids of those in `met_prerequisites`, as in ",3,7.2,".
 */
#pragma once

#include "agent/controller/private.h"
#include "model/dependency.h"

struct dependency {
    struct dependency *next;
    struct list due_link;
    job_id_t prerequisite;
    job_id_t dependent;  /* by id, since it may be cancelled and gone first */
    uint32_t generation; /* the dependent's: one that has come back since has new dependencies */
    uint32_t index;      /* of its task, or for DEPENDENCY_AFTER_EACH of one that has ended */
    bool is_on_task;
    enum dependency_kind kind;
    enum job_state outcome;
};

/* Makes the job wait for what its description names, as far as that has not come about. */
int dependencies_add(struct controller *controller, struct job *job, const json_t *description);
void dependencies_free(struct dependency *dependencies);
/* Counts one of the job's dependencies as met, and offers the job after the last. */
void dependency_meet(struct controller *controller, struct job *job);

/* These release or cancel the dependents of a job that has just ended, of one whose first task has
 * just started, and of `count` tasks that have just ended. */
void dependencies_resolve(struct controller *controller, struct job *prerequisite);
void dependencies_resolve_start(struct controller *controller, struct job *prerequisite);
void dependencies_resolve_tasks(struct controller *controller, struct job *prerequisite,
                                struct range tasks, enum job_state outcome);

/* Whether this task of a job with --after-each still waits for its counterparts. */
bool dependency_holds_task(const struct controller *controller, const struct job *job,
                           uint32_t number);

void dependency_note_failure(struct job *dependent, job_id_t prerequisite, enum job_state outcome);
void dependency_cancel(struct controller *controller, struct job *dependent,
                       struct prerequisite prerequisite, enum job_state outcome);
/* Cancels the task of this index, if there is one, because its counterpart did not succeed. */
void dependency_cancel_task(struct controller *controller, struct job *dependent, uint32_t index);
