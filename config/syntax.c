/* Lines, comments and quotes. */
#include "config/reader.h"

#include "base/array.h"
#include "base/text.h"

struct cursor {
    struct reader *reader;
    struct location location;
    struct section *section; /* NULL before the first header, and below a bad one */
    bool has_seen_header;
};

/* With the curly ones that word processors put in. */
static const struct quote {
    const char *open;
    const char *close;
} quotes[] = {{"\"", "\""}, {"'", "'"}, {"\u201c", "\u201d"}, {"\u2018", "\u2019"}};

/* With no-break spaces, and the byte order mark that joining two files leaves in the middle. */
static const char *const blanks[] = {" ", "\t", "\f", "\u00a0", "\u202f", "\u200b", "\ufeff"};

static size_t blank_length(const char *text) {
    for (size_t i = 0; i < ARRAY_SIZE(blanks); i++)
        if (*text == *blanks[i] && text_after(text, blanks[i]))
            return strlen(blanks[i]);
    return 0;
}

static char *trim(char *text) {
    while (blank_length(text) > 0)
        text += blank_length(text);
    char *end = text;
    for (char *next = text; *next;) {
        const size_t length = blank_length(next);
        next += MAX(length, 1);
        if (length == 0)
            end = next;
    }
    *end = '\0';
    return text;
}

struct quoted {
    const char *inside;
    size_t inside_length;
    size_t length; /* with the quotes; 0 if no quoted text begins here */
};

static struct quoted quoted_at(const char *text) {
    for (size_t i = 0; i < ARRAY_SIZE(quotes); i++) {
        const char *inside = text_after(text, quotes[i].open);
        const char *close = inside ? strstr(inside, quotes[i].close) : NULL;
        if (close)
            return (struct quoted){inside, (size_t)(close - inside),
                                   (size_t)(close - text) + strlen(quotes[i].close)};
    }
    return (struct quoted){0};
}

static char *unquote(char *text) {
    const struct quoted quoted = quoted_at(text);
    if (quoted.length == 0 || text[quoted.length] != '\0')
        return text;
    memmove(text, quoted.inside, quoted.inside_length);
    text[quoted.inside_length] = '\0';
    return trim(text);
}

static size_t separator_length(const char *text, const char *separators) {
    return *text && strchr(separators, *text) ? 1 : blank_length(text);
}

char *take_word(char **text, const char *separators) {
    char *next = *text;
    while (separator_length(next, separators) > 0)
        next += separator_length(next, separators);
    if (!*next)
        return NULL;

    char *word = next;
    char *out = word;
    while (*next && separator_length(next, separators) == 0) {
        const struct quoted quoted = quoted_at(next);
        if (quoted.length > 0) {
            memmove(out, quoted.inside, quoted.inside_length);
            out += quoted.inside_length;
            next += quoted.length;
        } else {
            *out++ = *next++;
        }
    }
    *text = next + separator_length(next, separators);
    *out = '\0';
    return word;
}

/* A comment begins the line or follows a blank or a header, outside quotes. Returns its mark. */
static char cut_comment(char *line) {
    bool may_comment = true;
    bool may_quote = true; /* not the apostrophe in a word */
    for (char *next = line; *next;) {
        const char mark = *next;
        if (may_comment && (mark == '#' || mark == ';')) {
            *next = '\0';
            return mark;
        }
        const size_t blank = blank_length(next);
        const size_t quoted = may_quote ? quoted_at(next).length : 0;
        may_comment = blank > 0 || (mark == ']' && *line == '[');
        may_quote = blank > 0 || strchr("=:,@", mark);
        next += MAX(blank + quoted, 1);
    }
    return '\0';
}

static void parse_header(struct cursor *cursor, char *line) {
    cursor->has_seen_header = true;
    cursor->section = NULL;
    char *close = strchr(line, ']');
    if (!close) {
        reader_error(cursor->reader, cursor->location, "'%s' lacks its closing ']'",
                     excerpt(line).text);
    } else {
        if (close[1] != '\0')
            reader_error(cursor->reader, cursor->location,
                         "'%s' follows the section's header; give it a line of its own",
                         excerpt(trim(close + 1)).text);
        *close = '\0';
    }
    cursor->section = section_open(cursor->reader, cursor->location, line + 1);
}

static void parse_setting(struct cursor *cursor, char *line, char comment_mark) {
    char *separator = strpbrk(line, "=:");
    if (!separator || separator == line) {
        reader_error(cursor->reader, cursor->location,
                     "'%s' is neither 'key = value' nor a [section]; a comment begins with #",
                     excerpt(line).text);
        return;
    }
    *separator = '\0';
    char *key = unquote(trim(line));
    if (!cursor->has_seen_header)
        reader_error(cursor->reader, cursor->location,
                     "'%s' comes before any section; put a header such as [queue NAME] above it",
                     excerpt(key).text);
    if (!cursor->section)
        return;

    char *value = trim(separator + 1);
    const bool is_bare = quoted_at(value).length != strlen(value);
    const struct setting *setting =
        setting_add(cursor->reader, cursor->section, cursor->location, key, unquote(value));
    if (setting && setting->key->type == VALUE_TEXT && is_bare && comment_mark == ';')
        reader_warning(cursor->reader, cursor->location,
                       "what follows ';' is a comment; if it is part of %s, quote the whole value",
                       setting->key->name);
}

static void parse_line(struct cursor *cursor, char *line) {
    line = trim(line);
    if (strlen(line) > CONFIG_LINE_BYTES_MAX) {
        reader_error(cursor->reader, cursor->location, "the line is longer than %s",
                     format_size(CONFIG_LINE_BYTES_MAX).text);
        return;
    }
    const char comment_mark = cut_comment(line);
    line = trim(line);
    if (*line == '[')
        parse_header(cursor, line);
    else if (*line)
        parse_setting(cursor, line, comment_mark);
}

void reader_parse(struct reader *reader, const char *file_name, char *text, size_t size) {
    struct cursor cursor = {reader, .location.file = strings_count(reader->files)};
    if (strings_append(&reader->files, file_name) < 0) {
        reader->out_of_memory = true;
        return;
    }
    if (strlen(text) != size) {
        reader_error(reader, cursor.location,
                     "holds NUL bytes, as UTF-16 and binary files do; save it as UTF-8 text");
        return;
    }
    while (*text && !reader->out_of_memory) {
        char *line = text;
        char *end = line + strcspn(line, "\r\n");
        text = end + (text_after(end, "\r\n") ? 2 : *end != '\0');
        *end = '\0';
        cursor.location.line++;
        parse_line(&cursor, line);
    }
}
