/* Private to the controller: --after and --after-any. A job that fails cancels its dependents in
 * the same batch as its own end, so a prerequisite that is no longer in memory after a restart has
 * been met.
 *
 * An --after-any that was met stays met, though a retry may bring its job back. So a job that still
 * waits for others keeps the ids of those in `met_prerequisites`, as in ",3,7,". */
#pragma once

#include "agent/controller/private.h"
#include "model/dependency.h"

struct dependency {
    struct dependency *next;
    struct list due_link;
    job_id_t prerequisite;
    job_id_t dependent;  /* by id, since it may be cancelled and gone first */
    uint32_t generation; /* the dependent's: one that has come back since has new dependencies */
    enum dependency_kind kind;
    enum job_state outcome;
};

/* Makes the job wait for those of its description's prerequisites that have not ended. */
int dependencies_add(struct controller *controller, struct job *job, const json_t *description);
void dependencies_free(struct dependency *dependencies);
/* Releases or cancels the dependents of a job that has just ended. */
void dependencies_resolve(struct controller *controller, struct job *prerequisite);
void dependency_note_failure(struct job *dependent, job_id_t prerequisite, enum job_state outcome);
void dependency_cancel(struct controller *controller, struct job *dependent, job_id_t prerequisite,
                       enum job_state outcome);
