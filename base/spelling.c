#include "base/spelling.h"

#include "base/macro.h"

#include <ctype.h>
#include <stdbool.h>
#include <string.h>

enum {
    WORD_SIZE = 128,
    FRAGMENT_LENGTH_MIN = 3,
};

static bool fold(const char *word, char folded[static WORD_SIZE]) {
    const size_t length = strlen(word);
    if (length == 0 || length >= WORD_SIZE)
        return false;
    for (size_t i = 0; i <= length; i++)
        folded[i] = (char)(word[i] == '_' ? '-' : tolower((unsigned char)word[i]));
    return true;
}

/* Insertions, deletions, replacements and swaps of neighbours count one each. */
static size_t edit_distance(const char *a, const char *b) {
    const size_t a_length = strlen(a);
    const size_t b_length = strlen(b);
    size_t rows[3][WORD_SIZE] = {{0}};
    for (size_t j = 0; j <= b_length; j++)
        rows[0][j] = j;

    for (size_t i = 1; i <= a_length; i++) {
        size_t *row = rows[i % 3];
        const size_t *above = rows[(i - 1) % 3];
        row[0] = i;
        for (size_t j = 1; j <= b_length; j++) {
            row[j] = MIN(above[j], row[j - 1]) + 1;
            row[j] = MIN(row[j], above[j - 1] + (a[i - 1] != b[j - 1]));
            if (i > 1 && j > 1 && a[i - 1] == b[j - 2] && a[i - 2] == b[j - 1])
                row[j] = MIN(row[j], rows[(i - 2) % 3][j - 2] + 1);
        }
    }
    return rows[a_length % 3][b_length];
}

static bool is_fragment_of(const char *fragment, const char *word) {
    return strlen(fragment) >= FRAGMENT_LENGTH_MIN && strstr(word, fragment);
}

struct spelling spelling_begin(const char *typed) {
    return (struct spelling){.typed = typed, .distance = SIZE_MAX};
}

void spelling_consider(struct spelling *spelling, const char *candidate) {
    char typed[WORD_SIZE];
    char valid[WORD_SIZE];
    if (!fold(spelling->typed, typed) || !fold(candidate, valid))
        return;

    const size_t distance = edit_distance(typed, valid);
    const size_t longest = MAX(strlen(typed), strlen(valid));
    const bool is_near = distance <= (longest + 1) / 3 || is_fragment_of(typed, valid) ||
                         is_fragment_of(valid, typed);
    if (is_near && distance < spelling->distance) {
        spelling->nearest = candidate;
        spelling->distance = distance;
    }
}

const char *spelling_nearest(const char *typed, const char *const *candidates) {
    struct spelling spelling = spelling_begin(typed);
    for (; candidates && *candidates; candidates++)
        spelling_consider(&spelling, *candidates);
    return spelling.nearest;
}
