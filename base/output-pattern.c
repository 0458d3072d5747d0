#include "base/output-pattern.h"

#include "base/cleanup.h"
#include "base/text.h"

#include <inttypes.h>
#include <stdio.h>

/* Returns false for a letter that stands for nothing. */
static bool print_placeholder(FILE *out, char letter, const struct output_names *names) {
    switch (letter) {
    case 'j':
        (void)fprintf(out, "%" PRId64, names->job);
        return true;
    case 'a':
        (void)fprintf(out, "%" PRIu32, names->task);
        return true;
    case 'x':
        for (const char *next = names->job_name; *next; next++)
            (void)fputc(*next == '/' ? '_' : *next, out);
        return true;
    case 'u':
        (void)fputs(names->user, out);
        return true;
    case '%':
        (void)fputc('%', out);
        return true;
    default:
        return false;
    }
}

char *output_path(const char *directory, const char *pattern, const struct output_names *names) {
    AUTO_FREE char *path = NULL;
    size_t size;
    FILE *out = open_memstream(&path, &size);
    if (!out)
        return NULL;
    if (pattern[0] != '/')
        (void)fprintf(out, "%s/", text_equal(directory, "/") ? "" : directory);
    for (const char *next = pattern; *next; next++) {
        if (*next == '%' && print_placeholder(out, next[1], names))
            next++;
        else
            (void)fputc(*next, out);
    }
    const bool is_whole = !ferror(out);
    return fclose(out) == 0 && is_whole ? MOVE(path) : NULL;
}

const char *output_pattern_find_unknown(const char *pattern) {
    const char *mark = strchr(pattern, '%');
    while (mark && mark[1] && strchr("jaxu%", mark[1]))
        mark = strchr(mark + 2, '%');
    return mark;
}
