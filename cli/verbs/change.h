/* What the verbs that change jobs share: the same call for each job, chosen by id or by filter. */
#pragma once

#include "base/json.h"
#include "cli/options/verb.h"

struct change {
    const char *method;
    json_t *parameters;   /* beside the id and the task; may be NULL */
    const char *done;     /* "Cancelled" */
    const char *if_none;  /* follows "Job 7" when no task was changed */
    bool none_is_failure; /* false where the job is then as the user wanted */
    /* Otherwise jobs and tasks go newest first, so that what each frees does not start the next. */
    bool lets_tasks_start;
};

/* A refusal for one job does not stop the others. Returns an exit status. */
int change_jobs(const struct invocation *invocation, const struct change *change);
