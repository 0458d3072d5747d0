/* Private to the store: sums attempts into accounts (model/usage.h), kept in a JSON object that has
 * one for each queue and user. The functions that take a database return SQLite's codes. */
#pragma once

#include "agent/store/usage.h"

#include <sqlite3.h>

/* A task's place in the order in which attempts are stored. */
struct task_key {
    int64_t job;
    int64_t task;
};

/* From `first` up to, but not including, `end`. */
struct task_range {
    struct task_key first;
    struct task_key end;
};

/* A statement that has this takes its range from task_range_bind(). */
#define SQL_IN_RANGE "(job, task) >= (?1, ?2) AND (job, task) < (?3, ?4)"

int task_range_bind(const struct task_range *range, sqlite3_stmt *statement);

int attempt_sums_add_ended(sqlite3 *db, const struct task_range *range,
                           const struct usage_filter *filter, json_t *accounts);
int attempt_sums_add_running(sqlite3 *db, const struct usage_filter *filter, json_t *accounts);
/* Adds those of `more` whose queue and user pass the filter. */
int attempt_sums_merge(json_t *accounts, const json_t *more, const struct usage_filter *filter);
