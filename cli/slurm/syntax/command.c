#include "cli/slurm/syntax/command.h"

#include "base/text.h"
#include "cli/format/output.h"

#include <sys/auxv.h>

enum {
    HELP_COLUMN = 32
};

static const struct slurm_option common_options[] = {
    {.option = {"help", 0, NULL, "Show this help"}},
    {.option = {"usage", 0, NULL, "The same"}},
    {.option = {"version", 'V', NULL, "Print the version of Slurm that this follows"}},
};

const struct slurm_option *slurm_option_at(const struct slurm_command *command, size_t position) {
    for (size_t group = 0; group < OPTION_GROUPS_MAX; group++)
        for (const struct slurm_option *row = command->options[group]; row && row->option.name;
             row++)
            if (position-- == 0)
                return row;
    return position < ARRAY_SIZE(common_options) ? &common_options[position] : NULL;
}

static bool needs_value(const struct verb_option *option) {
    return option->argument && option->argument[0] != '[';
}

static void add_option(struct invocation *invocation, const struct verb_option *option,
                       const char *value) {
    invocation->options = must(
        reallocarray(invocation->options, invocation->n_options + 1, sizeof(struct given_option)));
    invocation->options[invocation->n_options++] = (struct given_option){option, value};
}

/* `*cursor` is at the option's word, and moves on if the next one is its value. */
static const char *take_option(struct invocation *invocation, const struct verb_option *option,
                               const char *value, char *const **cursor) {
    if (value && !option->argument)
        return scratch_format("--%s takes no value.", option->name);
    if (!value && needs_value(option) && !(value = *++*cursor))
        return scratch_format("--%s needs a value: --%s=%s.", option->name, option->name,
                              option->argument);
    add_option(invocation, option, value);
    return NULL;
}

static const char *take_long_option(const struct slurm_command *command,
                                    struct invocation *invocation, char *const **cursor) {
    char *value = scratch_format("%s", **cursor + 2);
    const char *name = strsep(&value, "=");
    const struct verb_option *found = NULL;
    const struct verb_option *other = NULL;
    const struct slurm_option *row;
    for (size_t i = 0; (row = slurm_option_at(command, i)); i++) {
        if (text_equal(row->option.name, name))
            return take_option(invocation, &row->option, value, cursor);
        if (*name && text_after(row->option.name, name))
            *(found ? &other : &found) = &row->option;
    }
    if (other)
        return scratch_format("--%s could be --%s or --%s.", name, found->name, other->name);
    return found ? take_option(invocation, found, value, cursor)
                 : scratch_format("There is no option --%s.", name);
}

static const char *take_short_options(const struct slurm_command *command,
                                      struct invocation *invocation, char *const **cursor) {
    for (const char *letter = **cursor + 1; *letter; letter++) {
        const struct slurm_option *row;
        for (size_t i = 0; (row = slurm_option_at(command, i)) && row->option.letter != *letter;)
            i++;
        if (!row)
            return scratch_format("There is no option -%c.", *letter);
        if (row->option.argument)
            return take_option(invocation, &row->option, letter[1] ? letter + 1 : NULL, cursor);
        add_option(invocation, &row->option, NULL);
    }
    return NULL;
}

/* Not getopt_long(), whose state is global and whose errors cannot name a script's line. */
const char *slurm_parse(const struct slurm_command *command, char *const *words,
                        struct invocation *invocation) {
    if (!invocation->arguments)
        invocation->arguments = must(calloc(1, sizeof(char *)));
    bool options_ended = false;
    for (; *words; words++) {
        const char *word = *words;
        const char *fault = NULL;
        if (options_ended || word[0] != '-' || !word[1]) {
            invocation_add_argument(invocation, *words);
            options_ended |= command->takes_command;
        } else if (text_equal(word, "--")) {
            options_ended = true;
        } else {
            fault = (word[1] == '-' ? take_long_option : take_short_options)(command, invocation,
                                                                             &words);
        }
        if (fault)
            return fault;
    }
    return NULL;
}

/* A flag is set by an empty value, by "yes" and by a number other than 0. */
static bool variable_sets(const struct verb_option *option, const char *value) {
    if (option->argument)
        return *value || !needs_value(option);
    return !*value || strcasecmp(value, "yes") == 0 || strtol(value, NULL, 10) != 0;
}

void slurm_parse_variables(const struct slurm_command *command, struct invocation *invocation) {
    const struct slurm_option *row;
    for (size_t i = 0; command->variable_prefix && (row = slurm_option_at(command, i)); i++) {
        const char *value =
            row->variable ? getenv(scratch_format("%s%s", command->variable_prefix, row->variable))
                          : NULL;
        if (value && variable_sets(&row->option, value))
            add_option(invocation, &row->option, row->option.argument && *value ? value : NULL);
    }
}

const char *slurm_own_path(void) {
    const char *path = (const char *)getauxval(AT_EXECFN); // NOLINT(performance-no-int-to-ptr)
    AUTO_FREE char *directory = !path || *path == '/' ? NULL : get_current_dir_name();
    return directory ? scratch_format("%s/%s", directory, path) : path ? path : "";
}

void slurm_print_help(const struct slurm_command *command) {
    printf("Usage: %s [OPTION...] %s\n%s. This is capsched's, and follows Slurm's.\n\n",
           command->name, command->arguments ? command->arguments : "", command->summary);
    const struct slurm_option *row;
    for (size_t i = 0; (row = slurm_option_at(command, i)); i++) {
        const struct verb_option *option = &row->option;
        if (!option->help)
            continue;
        const char *name = scratch_format(
            "  %s--%s%s%s", option->letter ? scratch_format("-%c, ", option->letter) : "    ",
            option->name, option->argument ? "=" : "", option->argument ? option->argument : "");
        printf("%-*s ", HELP_COLUMN - 1, name);
        print_wrapped(option->help, HELP_COLUMN, prose_width());
    }
}

int slurm_error(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    print_note("error: %s", scratch_vformat(format, arguments));
    va_end(arguments);
    return EXIT_FAILURE;
}
