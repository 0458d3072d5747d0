#include "agent/api/encoded.h"

#include <stdio.h>

enum {
    ITEM_BYTES_MAX = 16 * 1024
};

json_t *encoded_new(json_t *object) {
    char text[ITEM_BYTES_MAX];
    const size_t length = json_dumpb(object, text, sizeof(text), JSON_COMPACT);
    return length > 0 && length <= sizeof(text) ? json_stringn_nocheck(text, length)
                                                : json_incref(object);
}

int encoded_decode_all(json_t *items) {
    for (size_t i = 0; i < json_array_size(items); i++) {
        const char *text = json_string_value(json_array_get(items, i));
        if (text && json_array_set_new(items, i, json_loads(text, 0, NULL)) < 0)
            return -ENOMEM;
    }
    return 0;
}

static bool write_items(FILE *out, const json_t *items) {
    for (size_t i = 0; i < json_array_size(items); i++) {
        const json_t *item = json_array_get(items, i);
        (void)fputs(i > 0 ? "," : "", out);
        if (json_is_string(item))
            (void)fputs(json_string_value(item), out);
        else if (json_dumpf(item, out, JSON_COMPACT) < 0)
            return false;
    }
    return true;
}

json_t *encoded_answer(json_t *parameters, const char *key) {
    AUTO_JSON json_t *items = json_incref(json_object_get(parameters, key));
    (void)json_object_del(parameters, key);
    AUTO_FREE char *text = NULL;
    size_t length;
    FILE *out = open_memstream(&text, &length);
    if (!out)
        return NULL;
    const bool is_whole = fprintf(out, "{\"parameters\":{\"%s\":[", key) > 0 &&
                          write_items(out, items) && fputs("],", out) != EOF &&
                          json_dumpf(parameters, out, JSON_COMPACT | JSON_EMBED) == 0 &&
                          fputs("}}", out) != EOF && !ferror(out);
    return fclose(out) == 0 && is_whole && text ? json_stringn_nocheck(text, length) : NULL;
}
