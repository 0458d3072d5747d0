/* Asking the agent as Slurm's commands do, and its leaf queues as partitions. */
#pragma once

#include "cli/client/client.h"

/* As client_call(). A failure to reach the agent begins with the line that tools look for, after
 * `operation`, which is such as "slurm_load_jobs", or NULL for the name of the command. */
json_t *slurm_ask(struct client *client, const char *operation, const char *method,
                  json_t *parameters);

/* The leaves of ListQueues, where the caller's default has `default`, and with `with_settings` each
 * has GetQueue's `settings`. NULL after saying why. */
json_t *partitions_load(struct client *client, const char *operation, bool with_settings);
/* By its path, the last part of that, or an alias. */
bool partition_is_called(const json_t *partition, const char *name);
bool partition_is_any_of(const json_t *partition, const json_t *names);
