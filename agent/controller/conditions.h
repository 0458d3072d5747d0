/* Changing what a job that has not started waits for. Its description never changes, so the job
 * keeps the members that replace those of the description. */
#pragma once

#include "agent/controller/admit.h"
#include "base/json.h"

/* Whether Update's parameters have any such member. */
bool conditions_are_given(const json_t *parameters);
/* Refuses a job that has started, and a circle. */
bool conditions_admit(const struct controller *controller, const struct job *job,
                      const json_t *parameters, struct admission *ret_admission);
/* Each new prerequisite must exist, and must not have ended the wrong way. After a failure the job
 * is held, since it may lack some of them. */
int conditions_update(struct controller *controller, job_id_t id, const json_t *parameters);

/* Puts a job's stored `conditions`, which may be NULL, into its description. Safe on any thread. */
int conditions_overlay(json_t *description, const char *conditions);
