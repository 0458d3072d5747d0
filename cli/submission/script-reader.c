#include "cli/submission/script-reader.h"

#include "base/spelling.h"
#include "base/text.h"
#include "cli/format/lookalike.h"
#include "cli/format/output.h"

#include <ctype.h>

static const struct scheduler other_schedulers[] = {
    {"#SBATCH", "Slurm"}, {"#PBS", "PBS"}, {"#BSUB", "LSF"},   {"#$", "Grid Engine"},
    {"#MSUB", "Moab"},    {"#OAR", "OAR"}, {"#FLUX:", "Flux"},
};

struct script_reader script_reader_begin(const char *path, const char *text) {
    return (struct script_reader){.path = path, .rest = scratch_format("%s", text)};
}

/* A script may write other scripts, and their directives are not its own. */
static void follow_quoting(struct script_reader *reader) {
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

bool script_reader_next(struct script_reader *reader) {
    if (reader->in_body)
        follow_quoting(reader);
    char *line = strsep(&reader->rest, "\n");
    if (!line)
        return false;
    const char *plain = lookalikes_replace(line);
    reader->number++;
    reader->line = line + strspn(line, BLANKS);
    reader->is_indented = reader->line != line;
    reader->plain = plain + strspn(plain, BLANKS);
    reader->in_body |= *reader->plain && *reader->plain != '#';
    return true;
}

const char *script_reader_location(const struct script_reader *reader) {
    return scratch_format("%s:%u: ", reader->path, reader->number);
}

bool line_begins_with_option(const char *text) {
    text += strspn(text, BLANKS);
    const size_t n_dashes = strspn(text, "-");
    return (n_dashes == 1 || n_dashes == 2) && isalpha((unsigned char)text[n_dashes]);
}

/* A marker counts only before an option, so "#$Id$" and a commented-out command do not. */
const struct scheduler *line_other_scheduler(const char *plain) {
    for (size_t i = 0; i < ARRAY_SIZE(other_schedulers); i++) {
        const char *rest = text_after(plain, other_schedulers[i].marker);
        if (rest && line_begins_with_option(rest))
            return &other_schedulers[i];
    }
    return NULL;
}

bool line_has_marker(const char *line, const char *marker) {
    const size_t length = strlen(marker);
    return strncasecmp(line, marker, length) == 0 && strchr(BLANKS, line[length]);
}

/* Such as "#CAPSCHED--mem", "#CAPSCHED: --mem" and "#CAPSHED --mem". A comment in lower case that
 * begins "#capschedd --config" or "#capsched-1.out" is none. */
static bool has_mistyped_marker(const char *plain, const char *marker) {
    if (plain[0] != '#' || plain[1] == '#')
        return false;
    const size_t length = strcspn(plain, BLANKS "-:=");
    const char *word = scratch_format("%.*s", (int)length, plain);
    const char *rest = plain + length + strspn(plain + length, ":=");
    struct spelling spelling = spelling_begin(word);
    spelling_consider(&spelling, marker);
    if (!line_begins_with_option(rest) || spelling.distance > 2)
        return false;
    if (spelling.distance == 0 && (*rest != '-' || rest[1] == '-'))
        return true;
    return !strpbrk(word, "abcdefghijklmnopqrstuvwxyz");
}

bool line_is_meant_as_directive(const struct script_reader *reader, const char *marker) {
    const size_t length = strlen(marker);
    const bool has_lookalike_after = strncasecmp(reader->line, marker, length) == 0 &&
                                     reader->line[length] &&
                                     lookalike_at(reader->line + length).plain;
    return has_lookalike_after || line_has_marker(reader->plain, marker) ||
           has_mistyped_marker(reader->plain, marker);
}

/* Some people switch a directive off this way, but code formatters do it unasked. */
bool line_has_spaced_marker(const char *plain, const char *marker) {
    const char *rest =
        *plain == '#' ? text_after(plain + 1 + strspn(plain + 1, BLANKS), marker + 1) : NULL;
    return rest && line_begins_with_option(rest);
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

const char *line_lookalike_fault(const struct script_reader *reader, const char *marker) {
    const struct lookalike found = find_lookalike(reader->line);
    return found.plain ? scratch_format("This %s line has %s (U+%04X), as pasted text often does. "
                                        "Type the line again.",
                                        marker, found.name, (unsigned)found.code_point)
                       : NULL;
}
