/* Private to scontrol: its commands. Each takes the words after its own, which end with NULL, and
 * returns the exit status. */
#pragma once

#include "cli/slurm/report/targets.h"

typedef int control_fn(const struct invocation *invocation, char *const *words);

control_fn control_show, control_show_job, control_show_step, control_update;

/* Whether `word` is `keyword`, or at least `least_length` letters of it, in any case. */
bool is_keyword(const char *word, const char *keyword, size_t least_length);

/* The jobs that `ids` names, also ended ones. It says which ids name nothing, and sets `status`
 * then. NULL after saying why. */
json_t *control_find_jobs(struct task_query *query, const char *ids, int *status);
/* "PROBLEM for job 7" on standard error. Returns EXIT_FAILURE. */
int control_complain(const char *problem, const char *id);
/* Calls the method for each target, and says what the agent refused or noted. */
int control_call(struct client *client, json_t *targets, const char *method, json_t *more);

/* KEY=VALUE pairs, a table of fields for each line, ending with NULL. A field with no value and
 * nothing in its place is left out. */
#define RECORD_LINE(...) ((const struct field[]){__VA_ARGS__, {0}})
void record_print(const struct invocation *invocation, const struct field *const *lines,
                  const json_t *row);
