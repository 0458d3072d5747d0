/* A value as Slurm's commands write it. Texts are scratch strings, and are not yet escaped. */
#pragma once

#include "cli/format/output.h"
#include "cli/format/values.h"
#include "cli/slurm/syntax/values.h"

struct cell {
    const char *text; /* NULL if there is no value */
    double rank;      /* sorts before the text does */
    bool is_users;    /* someone chose this text, so it may imitate a delimiter */
};

static inline struct cell cell_text(const char *text) {
    return (struct cell){.text = text};
}

static inline struct cell cell_users_text(const char *text) {
    return (struct cell){.text = text, .is_users = true};
}

struct cell cell_number(int64_t number);
/* By $SLURM_TIME_FORMAT. 0 has no value. */
struct cell cell_moment(double seconds);
/* 1:02, 1:00:02, 1-00:00:02. */
struct cell cell_duration(int64_t seconds);
/* 00:01:02, 1-00:00:02. */
struct cell cell_clock(int64_t seconds);
/* 01:02.500, or from an hour on as cell_clock(). */
struct cell cell_cpu_time(double seconds);

/* 300M or 2G: the largest unit that leaves a whole number or a half, from `least_unit` on. */
struct cell cell_size(double bytes, char least_unit);
/* `unit` is one of KMGTP for all sizes, or 0. Without `converts` each stays in its least unit. */
void cell_set_size_unit(char unit, bool converts);

/* Adds to a list that has `separator` between its items, and is NULL while it is empty. */
const char *text_joined(const char *list, const char *separator, const char *item);
/* The items of a list with commas, as a JSON array of strings. Empty ones are left out. */
json_t *comma_list(const char *text);
bool list_has(const json_t *list, const char *text);
