/* What Why says of a job that the configuration has left behind. */
#pragma once

#include "agent/api/why-answer.h"
#include "agent/controller/job.h"

/* Says that its user is stopped, or its queue gone, if it has tasks that are still to start. */
void why_say_if_stranded(struct answer *answer, const struct job *job);
/* The rest of the answer, where a stopped user is the reason. */
void why_explain_stopped_user(struct answer *answer);
