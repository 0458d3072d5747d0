#include "cli/verbs/help.h"

#include "cli/format/output.h"
#include "cli/verbs/manual.h"
#include "cli/verbs/verbs.h"

#include <string.h>

enum {
    HELP_WIDTH_MAX = 100,
    VERB_COLUMN = 17,
    OPTION_COLUMN = 28,
};

static int help_width(void) {
    const int width = prose_width();
    return MIN(width, HELP_WIDTH_MAX);
}

static void print_entry(const char *term, const char *text, int column) {
    const int length = printf("  %s", term);
    if (length + 2 > column)
        printf("\n%*s", column, "");
    else
        printf("%*s", column - length, "");
    print_wrapped(text, column, help_width());
}

const char *help_option_synopsis(const struct verb_option *option) {
    return scratch_format(
        "%s--%s%s%s", option->letter ? scratch_format("-%c, ", option->letter) : "", option->name,
        option->argument ? " " : "", option->argument ? option->argument : "");
}

const char *help_verb_synopsis(const struct verb *verb) {
    return scratch_format("[OPTIONS]%s%s%s", verb->takes_command ? " [--]" : "",
                          verb->arguments ? " " : "", verb->arguments ? verb->arguments : "");
}

void help_print_overview(void) {
    puts("Usage: capsched [--socket FILE] VERB [OPTIONS] [ARGUMENTS]\n\n"
         "Run jobs on a machine that teams share.");
    for (const struct verb_group *group = verb_groups; group->title; group++) {
        printf("\n%s:\n", group->title);
        for (const struct verb *const *verb = group->verbs; *verb; verb++)
            print_entry((*verb)->name, (*verb)->summary, VERB_COLUMN);
    }
    puts("\n'capsched VERB --help' has a verb's options and an example.\n"
         "'capsched --version' prints the version.");
}

void help_print_verb(const struct verb *verb) {
    printf("Usage: capsched %s %s\n\n", verb->name, help_verb_synopsis(verb));
    print_wrapped(scratch_format("%s.", verb->summary), 0, help_width());
    char *rest = scratch_format("%s", verb->description ? verb->description : "");
    for (const char *paragraph; (paragraph = strsep(&rest, "\n")) && *paragraph;) {
        putchar('\n');
        print_wrapped(paragraph, 0, help_width());
    }

    puts("\nOptions:");
    const struct verb_option *option;
    for (size_t i = 0; (option = verb_option_at(verb, i)); i++)
        print_entry(
            scratch_format("%s%s", option->letter ? "" : "    ", help_option_synopsis(option)),
            option->help, OPTION_COLUMN);

    puts(strchr(verb->example, '\n') ? "\nExamples:" : "\nExample:");
    rest = scratch_format("%s", verb->example);
    for (const char *line; (line = strsep(&rest, "\n"));)
        printf("  %s\n", line);
}

static int run_help(const struct invocation *invocation) {
    if (option_given(invocation, "man")) {
        manual_print();
        return EXIT_SUCCESS;
    }
    if (invocation->n_arguments == 0) {
        help_print_overview();
        return EXIT_SUCCESS;
    }
    const struct verb *verb = verb_find(invocation->arguments[0]);
    if (!verb)
        return EXIT_USAGE;
    help_print_verb(verb);
    return EXIT_SUCCESS;
}

static const struct verb_option options[] = {
    {"man", 0, NULL, "Print the man page's source instead"},
    {0},
};

const struct verb verb_help = {
    .name = "help",
    .arguments = "[VERB]",
    .max_arguments = 1,
    .summary = "List the verbs, or explain one",
    .example = "capsched help submit\n"
               "capsched help --man | man -l -",
    .options = {options},
    .run = run_help,
};
