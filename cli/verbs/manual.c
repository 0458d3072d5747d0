#include "cli/verbs/manual.h"

#include "base/varlink.h"
#include "cli/format/output.h"
#include "cli/format/values.h"
#include "cli/verbs/help.h"
#include "cli/verbs/verbs.h"

#include <string.h>

static void put_escaped(const char *text) {
    for (; *text; text++) {
        const char *escape = *text == '-' ? "\\-" : *text == '\'' ? "\\(aq" : NULL;
        if (escape || *text == '\\')
            (void)fputs(escape ? escape : "\\e", stdout);
        else
            putchar(*text);
    }
}

/* The zero-width escape keeps roff from taking a line that begins with a full stop for a
 * request. */
static void put_lines(const char *text, const char *between) {
    char *rest = scratch_format("%s", text);
    for (const char *line; (line = strsep(&rest, "\n"));) {
        (void)fputs("\\&", stdout);
        put_escaped(line);
        printf("\n%s", rest ? between : "");
    }
}

static void put_entry(const char *term, const char *text) {
    (void)fputs(".TP\n\\fB", stdout);
    put_escaped(term);
    puts("\\fR");
    put_lines(scratch_format("%s.", text), ".IP\n");
}

static void put_option(const struct verb_option *option) {
    put_entry(help_option_synopsis(option), option->help);
}

/* It has only the options that are common to all verbs. */
static const struct verb any_verb = {.reports = true};

static bool takes(const struct verb *verb, const struct verb_option *wanted) {
    const struct verb_option *option;
    for (size_t i = 0; (option = verb_option_at(verb, i)) && option != wanted;)
        i++;
    return option != NULL;
}

/* The verb under which the page describes an option. NULL for a common one. */
static const struct verb *first_with(const struct verb_option *option) {
    size_t i = 0;
    while (!takes(verb_at(i), option))
        i++;
    return takes(&any_verb, option) ? NULL : verb_at(i);
}

/* The common options come last, so they end the loop. */
static void put_options(const struct verb *verb) {
    const char *names = NULL;
    for (size_t i = 0; first_with(verb_option_at(verb, i)); i++) {
        const struct verb_option *option = verb_option_at(verb, i);
        const struct verb *first = first_with(option);
        if (first == verb) {
            put_option(option);
            continue;
        }
        names = list_with(names, scratch_format("--%s", option->name));
        if (first_with(verb_option_at(verb, i + 1)) == first)
            continue;
        puts(".PP");
        put_lines(scratch_format("As for %s: %s.", first->name, MOVE(names)), "");
    }
}

static void put_verb(const struct verb *verb) {
    (void)fputs(".SS \"", stdout);
    put_escaped(scratch_format("%s %s%s", verb->name, verb->reports ? "[--json] " : "",
                               help_verb_synopsis(verb)));
    puts("\"");
    put_lines(scratch_format("%s.", verb->summary), "");
    if (verb->description)
        put_lines(verb->description, ".PP\n");
    put_options(verb);
    puts(".PP\n.RS 4\n.EX");
    put_lines(verb->example, "");
    puts(".EE\n.RE");
}

static void put_introduction(void) {
    puts(".TH CAPSCHED 1 \"\" \"capsched " CAPSCHED_VERSION
         "\" \"User Commands\"\n.nr HY 0\n.nh\n.ad l\n"
         ".SH NAME\ncapsched \\- run jobs on a machine that teams share\n"
         ".SH SYNOPSIS\n"
         "\\fBcapsched\\fR \\fIVERB\\fR [\\fIOPTIONS\\fR] [\\fIARGUMENTS\\fR]\n"
         ".SH DESCRIPTION");
    put_lines("Each team has a queue with a guaranteed share of the machine. Idle capacity is lent "
              "to whoever wants it, and comes back by a deadline. This command submits jobs to the "
              "agent, capschedd(8), and reports on them.\n"
              "A job has one task, or one for each index of its array. Each run of a task is an "
              "attempt. An ID is a job's number, such as 7, or 7.3 for its task with index 3.",
              ".PP\n");
    puts(".SH OPTIONS\nThese may come before or after the verb.");
    const struct verb_option *option;
    for (size_t i = 0; (option = verb_option_at(&any_verb, i)); i++)
        put_option(option);
    put_entry("-V, --version", "Print the version, in place of a verb");
    puts(".PP\nJSON has sizes in bytes, durations in seconds, and moments in seconds since the "
         "epoch.\nA figure that is not known is null.");
}

static void put_closing(void) {
    puts(".SH \"EXIT STATUS\"");
    put_entry("0", "Done");
    put_entry("1", "Refused or failed");
    put_entry("2", "Bad usage");
    puts(".PP\n\\fBrun\\fR and \\fBwait\\fR pass on the job's own status.\n.SH ENVIRONMENT");
    put_entry("CAPSCHED_SOCKET", "The agent's socket, if not " CAPSCHED_SOCKET_DEFAULT);
    put_entry("CAPSCHED_CHART_JS", "Chart.js for web and --html, if it is not Debian's");
    put_entry("NO_COLOR", "Turns colour off, unless it is empty");
    puts(".PP\nA task sees these:");
    put_entry("CAPSCHED_JOB_ID, CAPSCHED_QUEUE", "Its job and queue");
    put_entry("CAPSCHED_TASK_INDEX", "Its index, or 0 outside an array");
    put_entry("CAPSCHED_ATTEMPT", "Which run of the task this is, from 1");
    put_entry("CAPSCHED_CPUS, CAPSCHED_MEMORY", "What is booked for it");
    puts(".SH \"SEE ALSO\"\n\\fBcapschedd\\fR(8), \\fBcapsched.conf\\fR(5)");
}

void manual_print(void) {
    put_introduction();
    for (const struct verb_group *group = verb_groups; group->title; group++) {
        printf(".SH \"%s\"\n", show_title(group->title));
        for (const struct verb *const *verb = group->verbs; *verb; verb++)
            put_verb(*verb);
    }
    put_closing();
}
