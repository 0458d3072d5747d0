/* Which waiting jobs a policy would strand. The survey has a core of its own, so the policy need
 * not be in force. */
#pragma once

#include "sched/sched.h"

struct strand_survey;

/* The policy is borrowed. */
int strand_survey_new(const struct policy *policy, struct strand_survey **ret_survey);
void strand_survey_free(struct strand_survey *survey);
DEFINE_AUTO(struct strand_survey *, strand_survey_free);

/* All nodes come before the first job. */
int strand_survey_add_node(struct strand_survey *survey, const char *name,
                           const struct resources *capacity);
/* For a job that was admitted and has tasks that are still to start. Its `node` is not read. */
void strand_survey_add_job(struct strand_survey *survey, const struct sched_job_spec *spec);

struct strand_finding {
    char text[SCHED_MESSAGE_SIZE + 256];
};

/* A sentence for each cause, with the jobs. Returns false past the last. */
bool strand_survey_get(const struct strand_survey *survey, size_t position,
                       struct strand_finding *ret_finding);
