/* A file in the state directory that exists from before a machine's jobs are sent to a cluster
 * until they have left its own database. Meanwhile the machine must not run them alone. The file
 * has a random id, by which the cluster knows that it has them. */
#pragma once

#include "agent/store/backup.h"

#define JOINING_FILE "joining"

/* -ENOENT if there is none. */
int joining_read(const char *state_directory, struct backup_id *ret_id);
int joining_begin(const char *state_directory, struct backup_id *ret_id);
int joining_end(const char *state_directory);
