#include "base/output-pattern.h"

#include "base/cleanup.h"
#include "base/macro.h"
#include "base/text.h"

#include <inttypes.h>
#include <stdio.h>

enum {
    WIDTH_DIGITS_MAX = 2
};

/* The letter after the % at `mark` and after its width, if it has one. */
static const char *letter_of(const char *mark) {
    return mark + 1 + MIN(strspn(mark + 1, "0123456789"), WIDTH_DIGITS_MAX);
}

static bool is_among(const char *letter, const char *letters) {
    return *letter && strchr(letters, *letter);
}

static int64_t number_for(char letter, const struct output_names *names) {
    switch (letter) {
    case 'j':
        return names->job;
    case 'a':
        return names->task;
    case 'i':
        return names->task_id;
    case 'c':
        return names->whole_cpus;
    case 'm':
        return names->memory_mib;
    default:
        return names->n_earlier_attempts;
    }
}

static void print_placeholder(FILE *out, const char *mark, const struct output_names *names,
                              bool is_path) {
    const char *letter = letter_of(mark);
    switch (*letter) {
    case 'x':
        for (const char *next = names->job_name; *next; next++)
            (void)fputc(is_path && *next == '/' ? '_' : *next, out);
        break;
    case 'u':
        (void)fputs(names->user, out);
        break;
    case 'N':
        (void)fputs(names->node ? names->node : "%N", out);
        break;
    case 'q':
        (void)fputs(names->queue, out);
        break;
    case 'g':
        for (uint64_t left = names->gpus; left != 0; left &= left - 1)
            (void)fprintf(out, "%s%d", left == names->gpus ? "" : ",", __builtin_ctzll(left));
        break;
    default:
        (void)fprintf(out, "%0*" PRId64, (int)strtol(mark + 1, NULL, 10),
                      number_for(*letter, names));
    }
}

/* `directory` is NULL for a variable. */
static char *expand(const char *directory, const char *pattern, const struct output_names *names) {
    AUTO_FREE char *text = NULL;
    size_t size;
    FILE *out = open_memstream(&text, &size);
    if (!out)
        return NULL;
    if (directory && pattern[0] != '/')
        (void)fprintf(out, "%s/", text_equal(directory, "/") ? "" : directory);
    for (const char *next = pattern; *next; next++) {
        if (*next == '%' &&
            is_among(letter_of(next), directory ? OUTPUT_LETTERS : VARIABLE_LETTERS)) {
            print_placeholder(out, next, names, directory != NULL);
            next = letter_of(next);
        } else {
            (void)fputc(*next, out);
            next += next[0] == '%' && next[1] == '%';
        }
    }
    const bool is_whole = !ferror(out);
    return fclose(out) == 0 && is_whole ? MOVE(text) : NULL;
}

char *output_path(const char *directory, const char *pattern, const struct output_names *names) {
    return expand(directory, pattern, names);
}

char *variable_from_pattern(const char *pattern, const struct output_names *names) {
    const bool is_unset = (names->gpus == 0 && pattern_has_any(pattern, "g")) ||
                          (names->n_earlier_attempts == 0 && pattern_has_any(pattern, "r"));
    return expand(NULL, is_unset ? "" : pattern, names);
}

static const char *find_mark(const char *pattern, const char *letters, bool is_wanted) {
    for (const char *mark = pattern; (mark = strchr(mark, '%')); mark += 2)
        if (mark[1] != '%' && is_among(letter_of(mark), letters) == is_wanted)
            return mark;
        else if (!mark[1])
            break;
    return NULL;
}

const char *pattern_find_unknown(const char *pattern, const char *letters) {
    return find_mark(pattern, letters, false);
}

bool pattern_has_any(const char *pattern, const char *letters) {
    return find_mark(pattern, letters, true) != NULL;
}

char *pattern_fill_job(const char *pattern, const char *letters, job_id_t job) {
    AUTO_FREE char *text = NULL;
    size_t size;
    FILE *out = open_memstream(&text, &size);
    if (!out)
        return NULL;
    for (const char *mark; (mark = find_mark(pattern, letters, true));
         pattern = letter_of(mark) + 1) {
        (void)fwrite(pattern, 1, (size_t)(mark - pattern), out);
        (void)fprintf(out, "%0*" PRId64, (int)strtol(mark + 1, NULL, 10), job);
    }
    const bool is_whole = fputs(pattern, out) != EOF && !ferror(out);
    return fclose(out) == 0 && is_whole ? MOVE(text) : NULL;
}
