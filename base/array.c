#include "base/array.h"

#include "base/macro.h"

#include <string.h>

int array_reserve(void *array_pointer, size_t *capacity, size_t needed, size_t item_size) {
    void **array = array_pointer;
    if (needed <= *capacity)
        return 0;
    const size_t new_capacity = MAX(needed, 2 * *capacity);
    void *grown = reallocarray(*array, new_capacity, item_size);
    if (!grown)
        return -ENOMEM;
    *array = grown;
    *capacity = new_capacity;
    return 0;
}

size_t strings_count(char *const *strings) {
    size_t count = 0;
    while (strings && strings[count])
        count++;
    return count;
}

bool strings_contain(char *const *strings, const char *text) {
    for (; strings && *strings; strings++)
        if (strcmp(*strings, text) == 0)
            return true;
    return false;
}

int strings_append(char ***strings, const char *text) {
    const size_t count = strings_count(*strings);
    char *copy = strdup(text);
    char **grown = copy ? reallocarray(*strings, count + 2, sizeof(char *)) : NULL;
    if (!grown) {
        free(copy);
        return -ENOMEM;
    }
    grown[count] = copy;
    grown[count + 1] = NULL;
    *strings = grown;
    return 0;
}

void strings_free(char **strings) {
    for (char **item = strings; item && *item; item++)
        free(*item);
    free(strings);
}
