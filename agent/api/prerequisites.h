/* The jobs that a submission is to run after: whether they exist, and how they have fared. */
#pragma once

#include "agent/api/call.h"
#include "agent/controller/submit.h"

bool call_has_prerequisites(const struct call *call);
/* Sets the submission's failed prerequisite and tasks, which borrow from the call's result. False
 * if the call has been answered, or goes on with `again` after a query. */
bool prerequisites_check(struct call *call, struct submission *submission, call_step_fn *again);
/* The same, but it refuses one that has ended the wrong way. */
bool prerequisites_check_for_update(struct call *call, call_step_fn *again);
void prerequisites_add_notes(json_t *notes, const struct call *call,
                             const struct submission *submission);
