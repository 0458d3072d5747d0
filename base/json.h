/* How capsched's values look in JSON: bytes as integers, CPUs and counts as numbers, times as
 * seconds. The constructors return NULL without memory, which jansson's setters refuse. */
#pragma once

#include "base/cleanup.h"
#include "base/indices.h"
#include "base/resources.h"

#include <jansson.h>

DEFINE_AUTO(json_t *, json_decref);
#define AUTO_JSON AUTO(json_decref)

/* Arguments, paths and environments need not be UTF-8, but JSON must be. A stray byte B travels as
 * the private-use character U+EF00 + B; a real character in U+EF80..U+EFFF travels as its three
 * bytes in that form, so nothing is lost. NULL gives null. */
json_t *json_from_bytes(const char *text);
/* The reverse, allocated. NULL if `value` is no string, or without memory. */
char *json_to_bytes(const json_t *value);

/* The same for NULL-terminated arrays. The result is freed with strings_free(). */
json_t *json_from_strings(char *const *strings);
int json_to_strings(const json_t *array, char ***ret_strings);

json_t *json_from_usec(usec_t usec);
json_t *json_from_milli(int64_t milli);
json_t *json_from_amount(int resource, int64_t amount);
/* An object by name. It has cpus and memory always, and the others unless they are zero. */
json_t *json_from_resources(const struct resource_names *names, const struct resources *resources);

/* These round to the nearest, saturate, and give 0 for what is no number. */
usec_t json_to_usec(const json_t *value);
int64_t json_to_milli(const json_t *value);
int64_t json_to_amount(int resource, const json_t *value);
/* Adds unknown names to `names`. Errors: those of resource_intern(). */
int json_to_resources(const json_t *object, struct resource_names *names, struct resources *ret);
/* `array` is NULL for a single task. The errors are those of task_indices_parse(). */
int indices_from_json(const json_t *array, struct task_indices *ret_indices);

/* A member of an object, or NULL if it is missing or null. */
json_t *json_member(const json_t *object, const char *key);
/* A string member, borrowed and not decoded, or NULL. */
const char *json_member_text(const json_t *object, const char *key);

/* Writes it in ASCII, with 15.3 in place of 15.300000000000001. */
int json_write(FILE *stream, const json_t *value);
/* The same, as a line. */
int json_print(FILE *stream, const json_t *value);

struct json_field {
    const char *key;
    json_t *value;
};

/* Both take over every value, even on failure. */
int json_set_fields(json_t *object, const struct json_field *fields, size_t count);
json_t *json_from_fields(const struct json_field *fields, size_t count);
#define JSON_FROM_FIELDS(fields) json_from_fields(fields, sizeof(fields) / sizeof((fields)[0]))
