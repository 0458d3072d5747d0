/* The part of Why that looks ahead: whose turn it is, and when the job may start. */
#pragma once

#include "agent/api/why-answer.h"

/* `why` is what the core has just said of the job. */
void why_add_outlook(struct answer *answer, const struct job *job, const struct sched_why *why);
/* For a job that waits for others to end. */
void why_explain_dependencies(struct answer *answer, const struct job *job);
/* `cause` follows "because". */
void why_say_no_estimate(struct answer *answer, const char *cause);
/* False unless the job is held for its failures, or a task of it pauses before a retry. */
bool why_explain_brake(struct answer *answer, const struct job *job);
