#include "cli/format/json-stream.h"

#include "base/text.h"

void json_stream_next(struct json_stream *array) {
    putchar(array->has_begun ? ',' : '[');
    array->has_begun = true;
}

void json_stream_add(struct json_stream *array, const json_t *item) {
    json_stream_next(array);
    (void)json_write(stdout, item);
}

void json_stream_end(struct json_stream *array) {
    (void)fputs(array->has_begun ? "]" : "[]", stdout);
    array->has_begun = false;
}

static void print_key(const char *key) {
    AUTO_JSON json_t *text = json_string(key);
    (void)json_write(stdout, text);
    putchar(':');
}

void json_stream_before(const json_t *object, const char *key) {
    putchar('{');
    const char *name;
    const json_t *value;
    json_object_foreach ((json_t *)object, name, value) {
        if (text_equal(name, key))
            break;
        print_key(name);
        (void)json_write(stdout, value);
        putchar(',');
    }
    print_key(key);
}

void json_stream_after(const json_t *object, const char *key) {
    bool is_after = false;
    const char *name;
    const json_t *value;
    json_object_foreach ((json_t *)object, name, value) {
        if (is_after) {
            putchar(',');
            print_key(name);
            (void)json_write(stdout, value);
        }
        is_after |= text_equal(name, key);
    }
    putchar('}');
}
