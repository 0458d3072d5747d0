/* A line that Slurm takes for a comment is one here too, but gets a note if it was meant as more.
 */
#include "cli/slurm/request/header.h"

#include "base/text.h"
#include "cli/format/output.h"
#include "cli/submission/directives.h"
#include "cli/submission/script-reader.h"

#define MARKER "#SBATCH"
#define OLD_MARKER "#SLURM"

static const struct slurm_command directive_command = {
    .name = "sbatch", .options = {slurm_job_options, slurm_batch_options}};

/* What follows the marker, or NULL if Slurm would not read the line. */
static char *options_of(const struct script_reader *reader) {
    if (reader->in_body || reader->is_indented)
        return NULL;
    if (text_after(reader->line, MARKER))
        return reader->line + strlen(MARKER);
    const char *rest = text_after(reader->line, OLD_MARKER);
    return rest && line_begins_with_option(rest) ? reader->line + strlen(OLD_MARKER) : NULL;
}

/* A marker counts only before an option or a word of Slurm's, and not in prose. */
static bool is_meant_for_slurm(const struct script_reader *reader) {
    const char *rest = reader->plain + strcspn(reader->plain, BLANKS "-");
    return (options_of(reader) || line_is_meant_as_directive(reader, MARKER)) &&
           (line_begins_with_option(rest) || strstr(rest, "hetjob"));
}

bool slurm_header_is_alone(const char *text) {
    struct script_reader reader = script_reader_begin("", text);
    bool has_some = false;
    while (script_reader_next(&reader) && !reader.in_body) {
        if (line_is_meant_as_directive(&reader, DIRECTIVE))
            return false;
        has_some |= is_meant_for_slurm(&reader);
    }
    return has_some;
}

/* Takes the next word and removes its quotes in place. NULL if a quote is not closed. Unlike in a
 * shell, a backslash works within any quotes, and a # begins a comment even within a word. */
static char *take_word(char **cursor) {
    char *word = *cursor;
    char *in = word;
    char *out = word;
    char quote = 0;
    for (; *in && (quote || !strchr(BLANKS "#", *in)); in++) {
        if (*in == '\\') {
            if (in[1])
                *out++ = *++in;
        } else if (*in == quote) {
            quote = 0;
        } else if (!quote && (*in == '"' || *in == '\'')) {
            quote = *in;
        } else {
            *out++ = *in;
        }
    }
    *cursor = *in && *in != '#' ? in + 1 : strchr(in, '\0');
    *out = '\0';
    return quote ? NULL : word;
}

/* Returns NULL, or a sentence. */
static const char *read_options(struct slurm_request *request, char *line, const char *location) {
    AUTO_FREE char **words = must(calloc(strlen(line) + 1, sizeof(char *)));
    for (size_t n_words = 0; *(line += strspn(line, BLANKS)) && *line != '#'; n_words++) {
        words[n_words] = take_word(&line);
        if (!words[n_words])
            return "A quote is not closed.";
    }
    AUTO_INVOCATION struct invocation invocation = {0};
    const char *fault = slurm_parse(&directive_command, words, &invocation);
    const char *stray = invocation.arguments[0];
    if (fault)
        return fault;
    if (stray && (strcasecmp(stray, "hetjob") == 0 || strcasecmp(stray, "packjob") == 0))
        return "A job here cannot have several components. Submit each by itself.";
    if (stray)
        return scratch_format("'%s' is no option. Quote a value that has spaces, and begin a "
                              "comment with #.",
                              stray);
    slurm_request_add(request, &directive_command, &invocation, location);
    return NULL;
}

/* Why Slurm passes over a line that was meant for it. NULL if it is part of another script. */
static const char *advice_for(const struct script_reader *reader) {
    if (!reader->in_body)
        return "Begin it with '" MARKER "', in the first column.";
    return reader->open_quote || reader->has_here_document ? NULL
                                                           : "Move it above the first command.";
}

int slurm_header_read(struct slurm_request *request, const char *path, const char *text) {
    struct script_reader reader = script_reader_begin(path, text);
    bool has_noted_body = false;
    request->is_batch = true;
    while (!has_noted_body && script_reader_next(&reader)) {
        char *options = options_of(&reader);
        if (!options && !is_meant_for_slurm(&reader))
            continue;
        const char *location = script_reader_location(&reader);
        const char *fault = reader.in_body ? NULL : line_lookalike_fault(&reader, MARKER);
        if (!fault && options)
            fault = read_options(request, options, location);
        if (fault)
            return MAX(slurm_error("%s%s", location, fault), SLURM_EXIT_MALFORMED);
        if (!options && advice_for(&reader)) {
            print_note("%sThis line is only a comment, as in Slurm. %s", location,
                       advice_for(&reader));
            has_noted_body = reader.in_body;
        }
    }
    return 0;
}

int slurm_header_check_others(const struct slurm_request *request, const char *path,
                              const char *text) {
    struct script_reader reader = script_reader_begin(path, text);
    const char *unread = NULL;
    bool is_read_by_slurm = false;
    bool has_own = false;
    while (script_reader_next(&reader) && !reader.in_body) {
        const struct scheduler *other = line_other_scheduler(reader.plain);
        has_own |= options_of(&reader) != NULL;
        if (other && !is_read_by_slurm && !slurm_request_has(request, "ignore-pbs") &&
            (text_equal(other->marker, "#PBS") || text_equal(other->marker, "#BSUB"))) {
            unread = scratch_format("%s%s lines are not read here.",
                                    script_reader_location(&reader), other->marker);
            is_read_by_slurm = true;
        } else if (!unread && line_has_marker(reader.line, DIRECTIVE)) {
            unread = scratch_format("%sOnly 'capsched submit' reads " DIRECTIVE " lines.",
                                    script_reader_location(&reader));
        }
    }
    if (is_read_by_slurm && !has_own)
        return slurm_error("%s Write them as " MARKER " lines, or give --ignore-pbs.", unread);
    if (unread && (is_read_by_slurm || !has_own))
        print_note("%s", unread);
    return 0;
}
