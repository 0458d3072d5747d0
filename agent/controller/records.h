/* Jobs, tasks and attempts in memory, to and from their rows. */
#pragma once

#include "agent/controller/attempt.h"

/* A row borrows from the object and from `ret_named`, which the caller frees. */
int job_to_row(const struct controller *controller, const struct job *job, struct job_row *ret_row,
               char **ret_named);
struct task_row task_to_row(const struct task *task);
int attempt_to_row(const struct controller *controller, const struct attempt *attempt,
                   struct attempt_row *ret_row, char **ret_named);
void usage_to_row(const struct attempt_usage *usage, struct attempt_row *row);

int indices_from_row(const struct job_row *row, struct task_indices *ret_indices);
/* False if a row could not have come from us. */
bool job_row_is_sound(const struct job_row *row);

/* Also answers for a row from an earlier release. */
enum authority task_held_by_in_row(const struct task_row *row);

/* These give -EBADMSG for a row that makes no sense. A job comes back with all its tasks untouched,
 * and -ENXIO if it asks for a resource that is not counted. */
int job_from_row(struct controller *controller, const struct job_row *row, struct job **ret_job);
/* For a sound row, from which it borrows. It refuses nothing, and leaves `is_attached` unset. */
int job_spec_from_row(const struct controller *controller, const struct job_row *row,
                      struct job_spec *ret_spec);
/* A task that has ended only leaves the untouched set. */
int task_from_row(struct controller *controller, struct job *job, const struct task_row *row);

/* `due` is monotonic, or USEC_NEVER for a claim that is closed or that a reboot has voided. */
struct claim_row claim_to_row(const struct controller *controller, job_id_t job, uint32_t task,
                              usec_t due);
usec_t claim_due_from_row(const struct controller *controller, const struct claim_row *row);
