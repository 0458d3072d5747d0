/* The capsched command: finds the verb, parses its options and runs it. */
#include "cli/format/output.h"
#include "cli/verbs/help.h"
#include "cli/verbs/verbs.h"

static const struct verb_option leading_options[] = {
    {"version", 'V', NULL, "Print the version"},
    {0},
};

/* What comes before the verb is parsed as if the verb and all after it were a command. */
static const struct verb before_verb = {
    .takes_command = true,
    .reports = true,
    .options = {leading_options},
};

static int run_verb(const struct invocation *leading, const struct verb *verb) {
    AUTO_INVOCATION struct invocation invocation = {.verb = verb};
    int status = 0;
    for (size_t i = 0; status == 0 && i < leading->n_options; i++) {
        const struct given_option *given = &leading->options[i];
        char *words[] = {scratch_format("--%s", given->option->name), (char *)given->value, NULL};
        status = invocation_parse(&invocation, words);
    }
    if (status == 0)
        status = invocation_parse(&invocation, leading->arguments + 1);
    if (status != 0)
        return status;
    if (option_given(&invocation, "help")) {
        help_print_verb(verb);
        return EXIT_SUCCESS;
    }
    status = invocation_check_arguments(&invocation);
    return status != 0 ? status : verb->run(&invocation);
}

static int run(char *const *words) {
    AUTO_INVOCATION struct invocation leading = {.verb = &before_verb};
    const int status = invocation_parse(&leading, words);
    if (status != 0)
        return status;
    if (option_given(&leading, "version")) {
        print_line("capsched %s", CAPSCHED_VERSION);
        return EXIT_SUCCESS;
    }
    if (leading.n_arguments == 0) {
        if (!option_given(&leading, "help"))
            return usage_error(NULL, "Name a verb, such as submit, jobs or queues.");
        help_print_overview();
        return EXIT_SUCCESS;
    }
    const struct verb *verb = verb_find(leading.arguments[0]);
    return verb ? run_verb(&leading, verb) : EXIT_USAGE;
}

int main(int argc, char **argv) {
    output_begin();
    return output_end(run(argv + (argc > 0)));
}
