#include "cli/submission/line-ends.h"

#include "base/text.h"

#include <ctype.h>

/* The length does not count the CRLF or LF. */
static size_t line_length(const char *line) {
    const size_t length = strcspn(line, "\n");
    return length - (length > 0 && line[length - 1] == '\r');
}

static const char *next_line(const char *line) {
    const char *end = strchrnul(line, '\n');
    return end + (*end != '\0');
}

static bool holds_binary_data(const char *line, size_t length) {
    for (size_t i = 0; i < length; i++)
        if (iscntrl((unsigned char)line[i]) && !strchr("\t\r\f\a\b\x1b", line[i]))
            return true;
    return false;
}

static bool ends_the_commands(const char *line) {
    const char *rest = text_after(line, "exit");
    return (rest && strchr(" ;\n", *rest)) || text_after(line, "__END__\n") ||
           text_after(line, "__DATA__\n");
}

/* The line that closes the here-document which this one opens, or NULL. */
static const char *here_document_end(const char *line, size_t length) {
    const char *word = memmem(line, length, "<<", 2);
    if (!word)
        return NULL;
    word += 2 + strspn(word + 2, "-~ \t'\"\\");
    const size_t word_length = strcspn(word, " \t\r\n'\";&|<>()");
    for (line = next_line(line); word_length > 0 && *line; line = next_line(line)) {
        const char *start = line + strspn(line, " \t");
        if (line_length(start) == word_length && memcmp(start, word, word_length) == 0)
            return line;
    }
    return NULL;
}

/* A line that ends in LF alone may begin data, whose line ends must stay. Returns where they end.
 */
static const char *data_end(const char *line, size_t length) {
    if (ends_the_commands(line))
        return line + strlen(line);
    const char *end = here_document_end(line, length);
    return end ? end : next_line(line);
}

void line_ends_convert(char *script) {
    if (!strchr(script, '\r'))
        return;
    if (!strchr(script, '\n')) {
        for (char *end = script; (end = strchr(end, '\r'));)
            *end = '\n';
        return;
    }
    char *out = script;
    const char *line = script;
    for (size_t length; *line && !holds_binary_data(line, length = line_length(line));) {
        const bool is_crlf = line[length] == '\r';
        const char *next = is_crlf ? next_line(line) : data_end(line, length);
        const size_t n_kept = is_crlf ? length : (size_t)(next - line);
        out = (char *)memmove(out, line, n_kept) + n_kept;
        if (is_crlf)
            *out++ = '\n';
        line = next;
    }
    memmove(out, line, strlen(line) + 1);
}
