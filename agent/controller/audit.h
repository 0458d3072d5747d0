/* Who has changed a job, and when. A job keeps only a few such entries, as the text of a JSON array
 * that goes into its row as it is. */
#pragma once

#include "agent/controller/job.h"

/* `action` is such as "held". `number` may be ALL_TASKS, and `detail` NULL. Without memory the
 * change is only in the journal. */
void audit_record(struct controller *controller, struct job *job, const struct actor *actor,
                  const char *action, uint32_t number, const char *detail);

struct audit_detail {
    char text[96];
};

/* What an update would change, such as "queue, time limit". It may be empty. */
struct audit_detail audit_compare(const struct job *job, const struct job_spec *spec);
