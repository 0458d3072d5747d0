/* Choosing the configuration to start with, and telling the log of what is wrong with one. */
#pragma once

#include "agent/runtime/context.h"
#include "config/files.h"

enum {
    NO_USABLE_CONFIG = -ENOEXEC
};

/* The files at `path` if they are valid, and `ret_refusal` is then empty. Otherwise the last good
 * ones, with the first error in `ret_refusal`, or else NO_USABLE_CONFIG. Logs its failures. */
int first_config_choose(const char *path, const char *state_directory, struct config_files *files,
                        struct config **ret_config, char ret_refusal[static REFUSAL_SIZE]);

/* `result` is the negative errno that came with the report. */
const char *config_first_error(int result, const struct config_report *report);
/* Logs each warning and each error once. `consequence` is a sentence for a negative `result`. */
void config_log_report(int result, const struct config_report *report, const char *consequence);
