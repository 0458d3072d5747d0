/* A Slurm command and its options, declared as data. Parsing and --help come from these tables. */
#pragma once

#include "cli/options/verb.h"

/* The release whose behaviour the commands follow. Tools read it from --version. */
#define SLURM_VERSION "22.05.8"

/* A table of these ends with {0}. An argument written in brackets, as "[MODE]", is optional. */
struct slurm_option {
    struct verb_option option;
    const char *variable; /* NULL, or the name that sets it, after the command's prefix */
    const void *detail;   /* for the table's owner */
};

struct slurm_command {
    const char *name;
    const char *arguments;       /* as the synopsis shows them, or NULL */
    const char *summary;         /* a phrase, with no full stop */
    bool takes_command;          /* options end at the first argument */
    int usage_status;            /* its exit status after bad usage, if that is not 1 */
    const char *variable_prefix; /* such as "SBATCH_", or NULL */
    const struct slurm_option *options[OPTION_GROUPS_MAX];
    int (*run)(const struct invocation *invocation); /* returns the exit status */
};

static inline const struct slurm_option *slurm_option_of(const struct given_option *given) {
    return (const struct slurm_option *)given->option;
}

/* The option at `position` among all that the command takes; NULL after the last. */
const struct slurm_option *slurm_option_at(const struct slurm_command *command, size_t position);

/* Adds `words`, which end with NULL, to the invocation. Long options may be abbreviated. Returns
 * NULL, or a sentence on what is wrong. */
const char *slurm_parse(const struct slurm_command *command, char *const *words,
                        struct invocation *invocation);
/* Adds the options that the environment sets. */
void slurm_parse_variables(const struct slurm_command *command, struct invocation *invocation);

/* The link that this process was started through, from the root. Empty if that is unknown. */
const char *slurm_own_path(void);

void slurm_print_help(const struct slurm_command *command);

/* "sbatch: error: ..." on standard error. Returns EXIT_FAILURE. */
int slurm_error(const char *format, ...) PRINTF_LIKE(1);
