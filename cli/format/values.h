/* The agent's JSON, as people read it. Results are scratch strings, and are not yet escaped. */
#pragma once

#include "base/json.h"

#include <inttypes.h>

#define UNKNOWN "unknown"

static inline int64_t member_integer(const json_t *object, const char *key) {
    return (int64_t)json_number_value(json_object_get(object, key));
}

static inline double member_number(const json_t *object, const char *key) {
    return json_number_value(json_object_get(object, key));
}

static inline bool member_is_true(const json_t *object, const char *key) {
    return json_is_true(json_object_get(object, key));
}

bool member_equals(const json_t *object, const char *key, const char *text);

/* A string, decoded, or a number; "" for anything else. */
const char *show_json(const json_t *value);
const char *show_member(const json_t *object, const char *key);

/* These give NULL for a member that is missing or null. */
const char *member_text(const json_t *object, const char *key);
const char *member_size(const json_t *object, const char *key);
const char *member_seconds(const json_t *object, const char *key);
const char *member_moment(const json_t *object, const char *key); /* local time */

static inline const char *or_else(const char *text, const char *fallback) {
    return text ? text : fallback;
}

const char *show_size(double bytes);
const char *show_seconds(double seconds);
const char *show_percent(double percent);
/* "1 task", "2 tasks". */
const char *show_count(int64_t count, const char *noun);
/* One amount of a resource vector: "1.5", "4G"; "0" if it is missing. */
const char *show_amount(const json_t *resources, const char *name);
/* "2 CPUs, 4G memory, 1 gpu"; NULL if all are zero. */
const char *show_resources(const json_t *resources);
/* "3 running, 7 waiting". */
const char *show_task_counts(const json_t *task_counts);
/* How many have ended. */
int64_t task_counts_ended(const json_t *task_counts, int64_t *ret_total);
/* "running", "exited with 1", "timeout (SIGKILL)". */
const char *show_outcome(const json_t *attempt);
/* "7.3", from the members "job" and "task". */
const char *show_task_id(const json_t *object);
/* In capitals, to head a column. */
const char *show_title(const char *name);
/* With the quotes that a shell would need. */
const char *show_command(const json_t *words);
/* Joins with ", "; either may be NULL. */
const char *list_with(const char *list, const char *item);

/* For table_color(). */
const char *state_color(const char *state);
/* From "started" to "ended", or to now. */
double elapsed_seconds(const json_t *job_or_attempt);
/* The same without the time for which reclaims had it suspended. */
double worked_seconds(const json_t *attempt);
bool was_reclaimed(const json_t *attempt);

/* A line of a label and a value, which wraps to the terminal. Nothing if `value` is NULL. */
void print_field(const char *label, const char *value);
/* print_note() for each string of an array. */
void print_notes(const json_t *notes);
