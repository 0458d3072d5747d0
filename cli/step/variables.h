/* What a step reads in the environment, and what it puts into a rank's. */
#pragma once

#include "cli/step/step.h"

/* A variable that holds a number from 0 to INT32_MAX, or else `fallback`. */
int variable_number(const char *name, int fallback);
void variable_set_number(const char *name, int64_t number);
/* The step that this process is part of, or -1. */
int64_t enclosing_step_id(void);

/* These are for the rank's process. `pmi_fd` is -1 for a rank that is alone. */
void variables_set_for_rank(const struct step *step, int rank, int pmi_fd);
/* Whether NAME=VALUE says what the rank is or has, so that it must get it whatever is filtered. */
bool variable_describes_rank(const char *variable);
/* The step's GPUs out of a list of the task's, with commas, as a scratch string. */
const char *step_gpus_among(const struct step *step, const char *list);
