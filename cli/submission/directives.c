#include "cli/submission/directives.h"

#include "base/array.h"
#include "base/spelling.h"
#include "base/text.h"
#include "cli/format/lookalike.h"
#include "cli/format/output.h"
#include "cli/submission/job-options.h"

#include <ctype.h>

#define BLANKS " \t\r"

static const struct verb directive_verb = {.name = "submit", .job_options = FOR_SUBMIT};

static const struct scheduler {
    const char *marker;
    const char *name;
} other_schedulers[] = {
    {"#SBATCH", "Slurm"}, {"#PBS", "PBS"}, {"#BSUB", "LSF"},   {"#$", "Grid Engine"},
    {"#MSUB", "Moab"},    {"#OAR", "OAR"}, {"#FLUX:", "Flux"},
};

struct reader {
    const char *path;
    char *rest;
    unsigned number;
    char *line;        /* without its leading blanks */
    const char *plain; /* the line, with each lookalike replaced by its ASCII character */
    bool in_body;      /* at or below the first command */
    char open_quote;
    bool has_here_document;
};

/* A script may write other scripts, and their directives are not its own. */
static void follow_quoting(struct reader *reader) {
    if (!reader->open_quote && *reader->plain == '#')
        return;
    reader->has_here_document |= strstr(reader->line, "<<") != NULL;
    for (const char *next = reader->line; *next; next++) {
        if (*next == '\\' && next[1] && reader->open_quote != '\'')
            next++;
        else if (*next == reader->open_quote)
            reader->open_quote = 0;
        else if (!reader->open_quote && (*next == '"' || *next == '\''))
            reader->open_quote = *next;
    }
}

static bool read_line(struct reader *reader) {
    if (reader->in_body)
        follow_quoting(reader);
    char *line = strsep(&reader->rest, "\n");
    if (!line)
        return false;
    const char *plain = lookalikes_replace(line);
    reader->number++;
    reader->line = line + strspn(line, BLANKS);
    reader->plain = plain + strspn(plain, BLANKS);
    reader->in_body |= *reader->plain && *reader->plain != '#';
    return true;
}

static const char *location_of(const struct reader *reader) {
    return scratch_format("%s:%u: ", reader->path, reader->number);
}

static bool begins_with_option(const char *text) {
    text += strspn(text, BLANKS);
    const size_t n_dashes = strspn(text, "-");
    return (n_dashes == 1 || n_dashes == 2) && isalpha((unsigned char)text[n_dashes]);
}

/* A marker counts only before an option, so "#$Id$" and a commented-out command do not. */
static const struct scheduler *other_scheduler_of(const char *plain) {
    for (size_t i = 0; i < ARRAY_SIZE(other_schedulers); i++) {
        const char *rest = text_after(plain, other_schedulers[i].marker);
        if (rest && begins_with_option(rest))
            return &other_schedulers[i];
    }
    return NULL;
}

static bool has_marker(const char *line) {
    const size_t length = strlen(DIRECTIVE);
    return strncasecmp(line, DIRECTIVE, length) == 0 && strchr(BLANKS, line[length]);
}

/* Such as "#CAPSCHED--mem", "#CAPSCHED: --mem" and "#CAPSHED --mem". A comment in lower case that
 * begins "#capschedd --config" or "#capsched-1.out" is none. */
static bool has_mistyped_marker(const char *plain) {
    if (plain[0] != '#' || plain[1] == '#')
        return false;
    const size_t length = strcspn(plain, BLANKS "-:=");
    const char *word = scratch_format("%.*s", (int)length, plain);
    const char *rest = plain + length + strspn(plain + length, ":=");
    struct spelling spelling = spelling_begin(word);
    spelling_consider(&spelling, DIRECTIVE);
    if (!begins_with_option(rest) || spelling.distance > 2)
        return false;
    if (spelling.distance == 0 && (*rest != '-' || rest[1] == '-'))
        return true;
    return !strpbrk(word, "abcdefghijklmnopqrstuvwxyz");
}

static bool is_meant_as_directive(const struct reader *reader) {
    const size_t length = strlen(DIRECTIVE);
    const bool has_lookalike_after = strncasecmp(reader->line, DIRECTIVE, length) == 0 &&
                                     reader->line[length] &&
                                     lookalike_at(reader->line + length).plain;
    return has_lookalike_after || has_marker(reader->plain) || has_mistyped_marker(reader->plain);
}

/* Some people switch a directive off this way, but code formatters do it unasked. */
static bool has_spaced_marker(const char *plain) {
    const char *rest =
        *plain == '#' ? text_after(plain + 1 + strspn(plain + 1, BLANKS), &DIRECTIVE[1]) : NULL;
    return rest && begins_with_option(rest);
}

/* Within a value, dashes and quotes are only text, and a size may have a no-break space before its
 * unit. */
static bool is_harmless(const struct lookalike *character, const char *at, char before) {
    if (text_equal(character->plain, " "))
        return isdigit((unsigned char)before) && isalpha((unsigned char)at[character->length]);
    return *character->plain && !strchr(BLANKS "=-", before);
}

/* The first lookalike outside quotes and before a comment. Its `plain` is NULL if there is none. */
static struct lookalike find_lookalike(const char *line) {
    char quote = 0;
    char before = ' ';
    for (const char *at = line; *at;) {
        const struct lookalike next = lookalike_at(at);
        if (!quote && *at == '#' && at != line && strchr(BLANKS, before))
            break;
        if (!quote && next.plain && !is_harmless(&next, at, before))
            return next;
        if (*at == quote)
            quote = 0;
        else if (!quote && (*at == '"' || *at == '\''))
            quote = *at;
        before = *at;
        at += next.length;
    }
    return (struct lookalike){0};
}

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

static int apply_directive(const struct reader *reader, json_t *request) {
    const struct lookalike found = find_lookalike(reader->line);
    if (found.plain)
        return usage_error(&directive_verb,
                           "This " DIRECTIVE " line has %s (U+%04X), as pasted text often does. "
                           "Type the line again.",
                           found.name, (unsigned)found.code_point);
    if (!has_marker(reader->line))
        return usage_error(&directive_verb,
                           "This line is not read. Begin it with '" DIRECTIVE "' and a space.");
    return apply_options(reader->line + strlen(DIRECTIVE), request);
}

static int refuse_in_body(const struct reader *reader) {
    if (!reader->open_quote && !reader->has_here_document)
        return usage_error(&directive_verb,
                           "This " DIRECTIVE " line is ignored where it stands. Move it above the "
                           "first command, or switch it off with a second #.");
    print_note("%sThis " DIRECTIVE " line is ignored. If it is for this job, move it above the "
               "first command.",
               location_of(reader));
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
    struct reader reader = {.path = path, .rest = scratch_format("%s", text)};
    const struct scheduler *other = NULL;
    const char *other_location = NULL;
    bool has_own = false;
    int status = 0;
    while (status == 0 && read_line(&reader)) {
        if (is_meant_as_directive(&reader)) {
            has_own |= !reader.in_body;
            usage_set_origin(location_of(&reader));
            status = reader.in_body ? refuse_in_body(&reader) : apply_directive(&reader, request);
            usage_set_origin("");
        } else if (!reader.in_body && has_spaced_marker(reader.plain)) {
            print_note("%sThis line is only a comment. To set its options, remove the space after "
                       "the #.",
                       location_of(&reader));
        } else if (!reader.in_body && !other && (other = other_scheduler_of(reader.plain))) {
            other_location = location_of(&reader);
        }
    }
    return status == 0 && other && !has_own ? refuse_other_scheduler(other_location, other)
                                            : status;
}

void directives_note_unread(const char *path, const char *text) {
    struct reader reader = {.path = path, .rest = scratch_format("%s", text)};
    while (read_line(&reader) && !reader.in_body)
        if (is_meant_as_directive(&reader) || other_scheduler_of(reader.plain)) {
            print_note("%sThe options in this script are not read, since it is not the job's "
                       "command.",
                       location_of(&reader));
            return;
        }
}
