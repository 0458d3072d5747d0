/* An amount counts by the part of its attempt that lies within the period. An event counts where it
 * happened: a wait and a deadline at the attempt's start, and all else at its end, or now if it
 * runs. So periods that adjoin add up to the whole. */
#include "agent/store/usage.h"

#include "agent/store/private.h"
#include "base/text.h"
#include "model/usage.h"

#include <fnmatch.h>
#include <inttypes.h>

/* A process that keeps a GPU busy spends more than this on feeding it. */
#define PARKED_BELOW_CPUS "0.05"

#define CHOSEN_ATTEMPTS                                                                            \
    " FROM jobs j CROSS JOIN attempts a ON a.job = j.id"                                           \
    " WHERE coalesce(j.ended >= ?1, 1) AND a.started < ?2 AND (?4 IS NULL OR j.user = ?4)"         \
    " AND (?5 IS NULL OR a.queue = ?5 OR substr(a.queue, 1, length(?5) + 1) = ?5 || '.')"          \
    " AND (?6 IS NULL OR j.state = ?6) AND (?7 IS NULL OR name_matches(j.name, ?7))"

#define FIGURE(column, position)                                                                   \
    " CASE WHEN a.ended IS NULL THEN running_use(a.job, a.task, a.attempt, " position ")"          \
    " ELSE a." column " END"

/* A task books no CPUs while it is suspended, and books more memory only from when it grows. Where
 * nothing was measured the figures of idleness are NULL, which sum() passes over. An OFFSET keeps
 * SQLite from copying a step's expressions to each place that uses them. */
/* clang-format off */
static const char amounts_sql[] =
    "WITH chosen AS (SELECT a.queue, j.user, a.named_resources, a.cpus / 1e3 AS cpus, a.memory,"
    "  a.vmem, a.started, max(coalesce(a.ended, ?3), a.started) AS ended, a.reason, a.exit_code,"
    "  a.deadline_margin, a.n_suspensions, a.kept_time / 1e6 AS kept,"
    "  coalesce(a.suspended_time, 0) + coalesce(max(?3 - a.suspended_since, 0), 0) AS suspended,"
    "  coalesce(a.unbooked_kib_seconds, 0) * 1024.0 AS unbooked,"
       FIGURE("cpu_time", "0") " / 1e6 AS used," FIGURE("peak_memory", "1") " AS peak"
       CHOSEN_ATTEMPTS " LIMIT -1 OFFSET 0),"
    " timed AS (SELECT *, (ended - started) / 1e6 AS elapsed,"
    "  max(ended - started - suspended, 0) / 1e6 AS worked,"
    "  max(memory * ((ended - started) / 1e6) - unbooked, 0) AS memory_seconds,"
    "  coalesce((min(ended, ?2) - max(started, ?1)) * 1.0 / (ended - started), 1) AS part,"
    "  ended < ?2 AS ends_here, reason IN ('reclaimed', 'node-pressure') IS 1 AS is_lost"
    "  FROM chosen WHERE ended >= ?1 LIMIT -1 OFFSET 0)"
    " SELECT queue, user, named_resources, reason, exit_code IS 0 AS went_well, is_lost,"
    "  sum(ends_here), total(ends_here * n_suspensions),"
    "  total(started >= ?1 AND deadline_margin >= 0), total(started >= ?1 AND deadline_margin < 0),"
    "  total(part * elapsed), total(part * cpus * worked), total(part * memory_seconds),"
    "  total(part * vmem * elapsed), total(part * cpus * kept), sum(part * used),"
    "  total(part * cpus * worked * (used NOT NULL)), sum(part * max(cpus * worked - used, 0)),"
    "  total(part * memory_seconds * (peak NOT NULL)),"
    "  sum(part * max(memory_seconds - peak * elapsed, 0)),"
    "  total(part * elapsed * (used NOT NULL)),"
    "  sum(part * worked * (used < " PARKED_BELOW_CPUS " * worked))"
    " FROM timed GROUP BY 1, 2, 3, 4, 5";
/* clang-format on */

enum amounts_column {
    OF_QUEUE,
    OF_USER,
    OF_NAMED_RESOURCES,
    OF_REASON,
    OF_WENT_WELL,
    OF_IS_LOST,
    OF_ATTEMPTS,
    OF_SUSPENSIONS,
    OF_DEADLINES_MET,
    OF_DEADLINES_MISSED,
    OF_ELAPSED,
    OF_CPUS,
    OF_MEMORY,
    OF_VMEM,
    OF_KEPT_CPUS,
    OF_USED_CPUS,
    OF_MEASURED_CPUS,
    OF_IDLE_CPUS,
    OF_MEASURED_MEMORY,
    OF_IDLE_MEMORY,
    OF_MEASURED_TIME,
    OF_PARKED_TIME,
};

/* An agent forgets at a restart when it requeued a task, so the attempt before is looked at too. */
static const char waits_sql[] =
    "SELECT a.queue, j.user, round_wait(a.started - max(a.ready, CASE WHEN a.attempt > 1 THEN"
    " coalesce((SELECT ended FROM attempts WHERE job = a.job AND task = a.task"
    " AND attempt = a.attempt - 1), 0) ELSE 0 END)), count(*)" CHOSEN_ATTEMPTS
    " AND a.started >= ?1 AND a.ready NOT NULL GROUP BY 1, 2, 3";

enum waits_column {
    OF_WAIT_SECONDS = OF_USER + 1,
    OF_WAIT_COUNT,
};

static int compare_ids(const void *left, const void *right) {
    const struct attempt_id a = ((const struct running_use *)left)->id;
    const struct attempt_id b = ((const struct running_use *)right)->id;
    if (a.job != b.job)
        return a.job < b.job ? -1 : 1;
    if (a.task != b.task)
        return a.task < b.task ? -1 : 1;
    return (a.attempt > b.attempt) - (a.attempt < b.attempt);
}

static void sql_running_use(sqlite3_context *context, UNUSED int count, sqlite3_value **values) {
    const struct usage_filter *filter = sqlite3_user_data(context);
    const struct running_use wanted = {.id = {sqlite3_value_int64(values[0]),
                                              (uint32_t)sqlite3_value_int64(values[1]),
                                              (uint32_t)sqlite3_value_int64(values[2])}};
    const struct running_use *use =
        filter->n_running == 0
            ? NULL
            : bsearch(&wanted, filter->running, filter->n_running, sizeof(wanted), compare_ids);
    if (!use)
        return;
    const int64_t figure = sqlite3_value_int(values[3]) ? use->peak_memory_bytes : use->cpu_time;
    if (figure >= 0)
        sqlite3_result_int64(context, figure);
}

static void sql_name_matches(sqlite3_context *context, UNUSED int count, sqlite3_value **values) {
    const char *name = (const char *)sqlite3_value_text(values[0]);
    const char *pattern = (const char *)sqlite3_value_text(values[1]);
    if (name && pattern)
        sqlite3_result_int(context, text_equal(pattern, name) || fnmatch(pattern, name, 0) == 0);
    else
        sqlite3_result_error_nomem(context);
}

static void sql_round_wait(sqlite3_context *context, UNUSED int count, sqlite3_value **values) {
    sqlite3_result_int64(context, usage_round_wait_seconds(sqlite3_value_int64(values[0])));
}

static const char *text_at(sqlite3_stmt *row, int column) {
    return (const char *)sqlite3_column_text(row, column);
}

static json_t *count_at(sqlite3_stmt *row, int column) {
    return json_integer(sqlite3_column_int64(row, column));
}

static json_t *amount_at(sqlite3_stmt *row, int column, double factor) {
    return sqlite3_column_type(row, column) == SQLITE_NULL
               ? json_null()
               : json_real(factor * sqlite3_column_double(row, column));
}

static json_t *booked_json(sqlite3_stmt *row, const json_t *named) {
    AUTO_JSON json_t *booked = json_pack("{so so}", "cpus", amount_at(row, OF_CPUS, 1), "memory",
                                         amount_at(row, OF_MEMORY, 1));
    if (sqlite3_column_double(row, OF_VMEM) > 0 &&
        json_object_set_new(booked, "vmem", amount_at(row, OF_VMEM, 1)) < 0)
        return NULL;
    const char *name;
    const json_t *amount;
    json_object_foreach ((json_t *)named, name, amount)
        if (json_object_set_new(booked, name,
                                amount_at(row, OF_ELAPSED, json_number_value(amount))) < 0)
            return NULL;
    return MOVE(booked);
}

static json_t *failures_json(sqlite3_stmt *row) {
    const int reason = WORD_FIND(end_reason_names, text_at(row, OF_REASON));
    const bool has_failed = reason > 0 && sqlite3_column_int64(row, OF_ATTEMPTS) > 0 &&
                            end_is_failure(reason, sqlite3_column_int(row, OF_WENT_WELL));
    return has_failed ? json_pack("{so}", end_reason_names[reason], count_at(row, OF_ATTEMPTS))
                      : json_object();
}

static json_t *amounts_json(sqlite3_stmt *row) {
    const char *named_text = text_at(row, OF_NAMED_RESOURCES);
    AUTO_JSON json_t *named = json_loads(named_text ? named_text : "{}", 0, NULL);
    if (!named)
        return NULL;
    const double gpus = json_number_value(json_member(named, "gpu"));
    const bool is_lost = sqlite3_column_int(row, OF_IS_LOST);
    const struct json_field fields[] = {
        {"attempts", count_at(row, OF_ATTEMPTS)},
        {"booked_seconds", booked_json(row, named)},
        {"cpu_seconds", amount_at(row, OF_USED_CPUS, 1)},
        {"reclaimed_attempts", is_lost ? count_at(row, OF_ATTEMPTS) : json_integer(0)},
        {"lost_cpu_seconds", amount_at(row, OF_CPUS, is_lost)},
        {"deadlines_met", count_at(row, OF_DEADLINES_MET)},
        {"deadlines_missed", count_at(row, OF_DEADLINES_MISSED)},
        {"suspensions", count_at(row, OF_SUSPENSIONS)},
        {"kept_cpu_seconds", amount_at(row, OF_KEPT_CPUS, !is_lost)},
        {"measured_seconds", json_pack("{so so so}", "cpus", amount_at(row, OF_MEASURED_CPUS, 1),
                                       "memory", amount_at(row, OF_MEASURED_MEMORY, 1), "gpu",
                                       amount_at(row, OF_MEASURED_TIME, gpus))},
        {"idle_seconds", json_pack("{so so}", "cpus", amount_at(row, OF_IDLE_CPUS, 1), "memory",
                                   amount_at(row, OF_IDLE_MEMORY, 1))},
        {"parked_gpu_seconds", gpus > 0 ? amount_at(row, OF_PARKED_TIME, gpus) : json_null()},
        {"failures", failures_json(row)},
        {"waits", json_object()},
    };
    return JSON_FROM_FIELDS(fields);
}

static json_t *waits_json(sqlite3_stmt *row) {
    char seconds[sizeof("-9223372036854775808")];
    (void)snprintf(seconds, sizeof(seconds), "%" PRId64,
                   (int64_t)sqlite3_column_int64(row, OF_WAIT_SECONDS));
    return json_pack("{s{so}}", "waits", seconds, count_at(row, OF_WAIT_COUNT));
}

/* `by_owner` has the accounts by queue and user. A queue's name has no space. */
static json_t *account_for(json_t *by_owner, sqlite3_stmt *row) {
    const char *queue = text_at(row, OF_QUEUE);
    const char *user = text_at(row, OF_USER);
    AUTO_FREE char *key = queue && user ? text_format("%s %s", queue, user) : NULL;
    if (key && !json_object_get(by_owner, key))
        (void)json_object_set_new_nocheck(
            by_owner, key,
            json_pack("{so so}", "queue", json_from_bytes(queue), "user", json_from_bytes(user)));
    return key ? json_object_get(by_owner, key) : NULL;
}

static int bind_filter(sqlite3_stmt *statement, const struct usage_filter *filter) {
    const usec_t moments[] = {filter->since, filter->until, filter->now};
    const char *const texts[] = {filter->user, filter->queue, filter->state, filter->name_pattern};
    int parameter = 1;
    int code = SQLITE_OK;
    for (size_t i = 0; code == SQLITE_OK && i < ARRAY_SIZE(moments); i++)
        code = sqlite3_bind_int64(statement, parameter++, moments[i]);
    for (size_t i = 0; code == SQLITE_OK && i < ARRAY_SIZE(texts); i++)
        code = sqlite3_bind_text(statement, parameter++, texts[i], -1, SQLITE_STATIC);
    return code;
}

/* These return SQLite's codes. */
static int add_rows(sqlite3 *db, const char *sql, json_t *(*make_part)(sqlite3_stmt *row),
                    const struct usage_filter *filter, json_t *by_owner) {
    sqlite3_stmt *statement = NULL;
    int code = sqlite3_prepare_v2(db, sql, -1, &statement, NULL);
    if (code == SQLITE_OK)
        code = bind_filter(statement, filter);
    while (code == SQLITE_OK && (code = sqlite3_step(statement)) == SQLITE_ROW) {
        json_t *account = account_for(by_owner, statement);
        AUTO_JSON json_t *part = make_part(statement);
        code = account && part && usage_add(account, part) == 0 ? SQLITE_OK : SQLITE_NOMEM;
    }
    sqlite3_finalize(statement);
    return code == SQLITE_DONE ? SQLITE_OK : code;
}

static int read_first_start(sqlite3 *db, usec_t *ret_started) {
    sqlite3_stmt *statement = NULL;
    int code = sqlite3_prepare_v2(db, "SELECT min(started) FROM jobs", -1, &statement, NULL);
    if (code == SQLITE_OK)
        code = sqlite3_step(statement);
    if (code == SQLITE_ROW && sqlite3_column_type(statement, 0) != SQLITE_NULL)
        *ret_started = sqlite3_column_int64(statement, 0);
    sqlite3_finalize(statement);
    return code == SQLITE_ROW ? SQLITE_OK : code;
}

static int define_functions(sqlite3 *db, const struct usage_filter *filter) {
    static const struct {
        const char *name;
        int n_arguments;
        void (*run)(sqlite3_context *context, int count, sqlite3_value **values);
    } functions[] = {
        {"running_use", 4, sql_running_use},
        {"name_matches", 2, sql_name_matches},
        {"round_wait", 1, sql_round_wait},
    };
    int code = SQLITE_OK;
    for (size_t i = 0; code == SQLITE_OK && i < ARRAY_SIZE(functions); i++)
        code = sqlite3_create_function(db, functions[i].name, functions[i].n_arguments, SQLITE_UTF8,
                                       (void *)filter, functions[i].run, NULL, NULL);
    return code;
}

int store_sum_usage(struct store_reader *reader, const struct usage_filter *filter,
                    json_t *accounts, usec_t *ret_first_started) {
    *ret_first_started = ROW_NULL;
    AUTO_JSON json_t *by_owner = json_object();
    if (store_reader_failure(reader) || !by_owner)
        return -ENOMEM;
    if (filter->n_running > 0)
        qsort(filter->running, filter->n_running, sizeof(*filter->running), compare_ids);
    sqlite3 *db = store_reader_database(reader);
    if (!store_reader_check(reader, define_functions(db, filter)) ||
        !store_reader_check(reader, add_rows(db, amounts_sql, amounts_json, filter, by_owner)) ||
        !store_reader_check(reader, add_rows(db, waits_sql, waits_json, filter, by_owner)) ||
        !store_reader_check(reader, read_first_start(db, ret_first_started)))
        return -EIO;
    const char *key;
    json_t *account;
    json_object_foreach (by_owner, key, account)
        if (json_array_append(accounts, account) < 0)
            return -ENOMEM;
    return 0;
}
