#include "cli/submission/directives.h"

#include "base/array.h"
#include "base/text.h"
#include "cli/format/output.h"
#include "cli/submission/job-options.h"
#include "cli/submission/script-reader.h"

static const struct verb directive_verb = {.name = "submit", .job_options = FOR_SUBMIT};

/* Takes the next word and removes its quotes in place. NULL if a quote is not closed. */
static char *take_word(char **cursor) {
    char *word = *cursor;
    char *in = word;
    char *out = word;
    char quote = 0;
    for (; *in && (quote || !strchr(BLANKS, *in)); in++) {
        if (*in == quote)
            quote = 0;
        else if (!quote && (*in == '"' || *in == '\''))
            quote = *in;
        else if (!quote && *in == '\\' && in[1])
            *out++ = *++in;
        else
            *out++ = *in;
    }
    *cursor = *in ? in + 1 : in;
    *out = '\0';
    return quote ? NULL : word;
}

static int apply_options(char *line, json_t *request) {
    AUTO(strings_free) char **words = must(calloc(1, sizeof(char *)));
    while (*(line += strspn(line, BLANKS)) && *line != '#') {
        const char *word = take_word(&line);
        if (!word)
            return usage_error(&directive_verb, "A quote is not closed.");
        if (strings_append(&words, word) < 0)
            (void)must(NULL);
    }
    AUTO_INVOCATION struct invocation invocation = {.verb = &directive_verb};
    const int status = invocation_parse(&invocation, words);
    if (status != 0)
        return status;
    if (invocation.n_arguments > 0)
        return usage_error(&directive_verb, "'%s' is no option. Quote a value that has spaces.",
                           invocation.arguments[0]);
    if (option_given(&invocation, "socket") || option_given(&invocation, "help"))
        return usage_error(&directive_verb, "Only a job's own options belong in a script.");
    return job_options_apply(&invocation, request);
}

static int apply_directive(const struct script_reader *reader, json_t *request) {
    const char *fault = line_lookalike_fault(reader, DIRECTIVE);
    if (fault)
        return usage_error(&directive_verb, "%s", fault);
    if (!line_has_marker(reader->line, DIRECTIVE))
        return usage_error(&directive_verb,
                           "This line is not read. Begin it with '" DIRECTIVE "' and a space.");
    return apply_options(reader->line + strlen(DIRECTIVE), request);
}

static int refuse_in_body(const struct script_reader *reader) {
    if (!reader->open_quote && !reader->has_here_document)
        return usage_error(&directive_verb,
                           "This " DIRECTIVE " line is ignored where it stands. Move it above the "
                           "first command, or switch it off with a second #.");
    print_note("%sThis " DIRECTIVE " line is ignored. If it is for this job, move it above the "
               "first command.",
               script_reader_location(reader));
    return 0;
}

static int refuse_other_scheduler(const char *location, const struct scheduler *scheduler) {
    print_note("%s%s lines are for %s. capsched does not read them, so the job would not get what "
               "they ask for.",
               location, scheduler->marker, scheduler->name);
    print_note("Add " DIRECTIVE " lines beside them, such as '" DIRECTIVE
               " -c 4 --mem 8G -t 2h -a 1-10'. An array's index is in $CAPSCHED_TASK_INDEX.");
    print_note("If the job needs no options, or has them on the command line, add a line with "
               "only '" DIRECTIVE "'.");
    return EXIT_USAGE;
}

int directives_apply(const char *path, const char *text, json_t *request) {
    struct script_reader reader = script_reader_begin(path, text);
    const struct scheduler *other = NULL;
    const char *other_location = NULL;
    bool has_own = false;
    int status = 0;
    while (status == 0 && script_reader_next(&reader)) {
        if (line_is_meant_as_directive(&reader, DIRECTIVE)) {
            has_own |= !reader.in_body;
            usage_set_origin(script_reader_location(&reader));
            status = reader.in_body ? refuse_in_body(&reader) : apply_directive(&reader, request);
            usage_set_origin("");
        } else if (!reader.in_body && line_has_spaced_marker(reader.plain, DIRECTIVE)) {
            print_note("%sThis line is only a comment. To set its options, remove the space after "
                       "the #.",
                       script_reader_location(&reader));
        } else if (!reader.in_body && !other && (other = line_other_scheduler(reader.plain))) {
            other_location = script_reader_location(&reader);
        }
    }
    return status == 0 && other && !has_own ? refuse_other_scheduler(other_location, other)
                                            : status;
}

void directives_note_unread(const char *path, const char *text) {
    struct script_reader reader = script_reader_begin(path, text);
    while (script_reader_next(&reader) && !reader.in_body)
        if (line_is_meant_as_directive(&reader, DIRECTIVE) || line_other_scheduler(reader.plain)) {
            print_note("%sThe options in this script are not read, since it is not the job's "
                       "command.",
                       script_reader_location(&reader));
            return;
        }
}
