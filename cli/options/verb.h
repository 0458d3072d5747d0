/* Verbs and their options, declared as data. Parsing, --help, the man page and the shell
 * completions all come from these tables, so they cannot disagree. */
#pragma once

#include "base/macro.h"
#include "model/fields.h"

#include <stdbool.h>

enum {
    /* Beside EXIT_SUCCESS, and EXIT_FAILURE for what was refused or failed. */
    EXIT_USAGE = 2,
    ARGUMENTS_ANY = -1,
    OPTION_GROUPS_MAX = 4,
};

struct invocation;

struct verb {
    const char *name;
    const char *arguments; /* as the synopsis shows them, or NULL */
    int min_arguments;
    int max_arguments;       /* or ARGUMENTS_ANY */
    bool takes_command;      /* options end at the first argument */
    bool reports;            /* takes --json */
    const char *summary;     /* a phrase, with no full stop */
    const char *description; /* sentences, or NULL; a newline begins a paragraph */
    const char *example;     /* a command on each line */
    enum field_use
        job_options; /* it takes the options of a job that have this use, ahead of its own */
    const struct verb_option *options[OPTION_GROUPS_MAX];
    int (*run)(const struct invocation *invocation); /* returns the exit status */
};

struct given_option {
    const struct verb_option *option;
    const char *value; /* NULL for a flag */
};

/* A parsed command line. It borrows the words that it was parsed from. */
struct invocation {
    const struct verb *verb;
    char **arguments; /* ends with NULL */
    int n_arguments;
    struct given_option *options; /* in the order typed */
    size_t n_options;
};

/* The option at `position` among all that the verb takes, common ones last; NULL after the last. */
const struct verb_option *verb_option_at(const struct verb *verb, size_t position);

/* Adds `words`, which end with NULL, to an invocation whose `verb` is set. Returns 0, or
 * EXIT_USAGE after saying why. */
int invocation_parse(struct invocation *invocation, char *const *words);
void invocation_add_argument(struct invocation *invocation, char *word);
int invocation_check_arguments(const struct invocation *invocation);
void invocation_clear(struct invocation *invocation);
#define AUTO_INVOCATION __attribute__((cleanup(invocation_clear)))

bool option_given(const struct invocation *invocation, const char *name);
/* The last value given, or NULL. */
const char *option_value(const struct invocation *invocation, const char *name);

/* Both print the error and where to find help, and return EXIT_USAGE. `verb` may be NULL. `why` is
 * a phrase from a parser of base/units.h. */
int usage_error(const struct verb *verb, const char *format, ...) PRINTF_LIKE(2);
int option_error(const struct invocation *invocation, const char *name, const char *why);
/* Borrowed text to put before each usage error, for options that come from a file; "" for none. */
void usage_set_origin(const char *origin);

/* " Did you mean 'PREFIXnearest'?" as a scratch string, or "" if `nearest` is NULL. */
const char *did_you_mean(const char *prefix, const char *nearest);
