#include "cli/script.h"

#include "base/array.h"
#include "base/file.h"
#include "base/text.h"
#include "cli/job-options.h"
#include "cli/output.h"

#include <ctype.h>
#include <fcntl.h>
#include <sys/stat.h>

#define DIRECTIVE "#CAPSCHED"
#define BYTE_ORDER_MARK "\xef\xbb\xbf"
#define BLANKS " \t\r"

enum {
    SCRIPT_MAX_BYTES = 256 * 1024,
    SNIFF_BYTES = 64, /* a binary has a NUL by then, and need not be read */
};

static bool is_regular_file(const char *path) {
    struct stat status;
    return stat(path, &status) == 0 && S_ISREG(status.st_mode);
}

static bool is_on_path(const char *name) {
    const char *path = getenv("PATH");
    char *rest = scratch_format("%s", path ? path : "/usr/bin:/bin");
    for (const char *directory; (directory = strsep(&rest, ":"));) {
        const char *candidate = scratch_format("%s/%s", *directory ? directory : ".", name);
        if (is_regular_file(candidate) && access(candidate, X_OK) == 0)
            return true;
    }
    return false;
}

/* No shell would run a script that an editor saved with CRLF, but the copy can be mended. */
static void drop_carriage_returns(char *text) {
    const char *first_end = strchr(text, '\n');
    if (!first_end || first_end == text || first_end[-1] != '\r')
        return;
    char *out = text;
    for (; *text; text++)
        if (text[0] != '\r' || text[1] != '\n')
            *out++ = *text;
    *out = '\0';
}

const char *script_read(const char *command, bool *ret_is_mended) {
    if (!is_regular_file(command) || (!strchr(command, '/') && is_on_path(command)))
        return NULL;
    char start[SNIFF_BYTES];
    const ssize_t length = file_read_into(AT_FDCWD, command, start, sizeof(start));
    if (length < 0 || strlen(start) != (size_t)length)
        return NULL;
    AUTO_FREE char *content = NULL;
    size_t size;
    if (file_read(AT_FDCWD, command, SCRIPT_MAX_BYTES, &content, &size) < 0 ||
        strlen(content) != size) {
        print_note("%s is over %s or holds binary data, so it runs in place, and any " DIRECTIVE
                   " lines are not read.",
                   command, format_size(SCRIPT_MAX_BYTES).text);
        return NULL;
    }
    drop_carriage_returns(content);
    const char *after_mark = text_after(content, BYTE_ORDER_MARK);
    const char *text = after_mark ? after_mark : content;
    *ret_is_mended = strlen(text) != size;
    if (text_after(text, "#!") || access(command, X_OK) == 0 || strstr(text, DIRECTIVE))
        return scratch_format("%s", text);
    return NULL;
}

/* Moves one word to the start of where it stood, without its quotes. NULL if one is left open. */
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

static int apply_directive(char *line, json_t *request) {
    static const struct verb directive = {.name = "submit",
                                          .options = {job_options, launch_options, batch_options}};
    AUTO(strings_free) char **words = must(calloc(1, sizeof(char *)));
    while (*(line += strspn(line, BLANKS)) && *line != '#') {
        const char *word = take_word(&line);
        if (!word)
            return usage_error(&directive, "A quote is not closed.");
        if (strings_append(&words, word) < 0)
            (void)must(NULL);
    }
    AUTO_INVOCATION struct invocation invocation = {.verb = &directive};
    const int status = invocation_parse(&invocation, words);
    if (status != 0)
        return status;
    if (invocation.n_arguments > 0)
        return usage_error(&directive, "'%s' is no option. Quote a value that has spaces.",
                           invocation.arguments[0]);
    if (option_given(&invocation, "socket") || option_given(&invocation, "help"))
        return usage_error(&directive, "Only a job's own options belong in a script.");
    return job_options_apply(&invocation, request);
}

/* What follows the marker, or NULL. "# CAPSCHED" and "##CAPSCHED" are how people switch one off. */
static char *directive_in(char *line) {
    const size_t length = strlen(DIRECTIVE);
    if (strncasecmp(line, DIRECTIVE, length) != 0 || !isblank((unsigned char)line[length]))
        return NULL;
    return line + length;
}

int script_apply_options(const char *path, const char *text, json_t *request) {
    char *rest = scratch_format("%s", text);
    bool in_header = true;
    int status = 0;
    char *line;
    for (unsigned number = 1; status == 0 && (line = strsep(&rest, "\n")); number++) {
        line += strspn(line, BLANKS);
        in_header &= *line == '#' || !*line;
        char *options = directive_in(line);
        if (options && in_header) {
            usage_set_origin(scratch_format("%s:%u: ", path, number));
            status = apply_directive(options, request);
            usage_set_origin("");
        } else if (options) {
            print_note("%s:%u: This " DIRECTIVE
                       " line is ignored. Move it above the first command.",
                       path, number);
        }
    }
    return status;
}
