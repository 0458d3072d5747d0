/* JSON on standard output, in parts, for arrays that need not fit in memory. */
#pragma once

#include "base/json.h"

/* All zeroes is an array of which nothing has been printed. */
struct json_stream {
    bool has_begun;
};

/* Prints what goes before an item, for a caller that prints the item itself. */
void json_stream_next(struct json_stream *array);
void json_stream_add(struct json_stream *array, const json_t *item);
void json_stream_end(struct json_stream *array);

/* These print an object up to the value of its member `key`, and from there to its end. */
void json_stream_before(const json_t *object, const char *key);
void json_stream_after(const json_t *object, const char *key);
