#include "agent/store/tables.h"

#include "base/macro.h"

#include <string.h>

/* ROW is the struct whose columns are being listed. */
#define COLUMN_AS(name, member)                                                                          \
    {                                                                                                    \
        name, offsetof(ROW, member), _Generic(((ROW *)NULL)->member, const char *: true, int64_t: false) \
    }
#define COLUMN(member) COLUMN_AS(#member, member)

#define ROW struct job_row
static const struct column job_columns[] = {
    COLUMN(id),
    COLUMN(name),
    COLUMN(uid),
    COLUMN(user),
    COLUMN(queue),
    COLUMN(state),
    COLUMN(submitted),
    COLUMN(started),
    COLUMN(ended),
    COLUMN_AS("cpus", request.cpus),
    COLUMN_AS("memory", request.memory),
    COLUMN_AS("vmem", request.vmem),
    COLUMN_AS("named_resources", request.named),
    COLUMN_AS("priority", settings.priority),
    COLUMN(time_limit),
    COLUMN(array_first),
    COLUMN(array_step),
    COLUMN(n_tasks),
    COLUMN_AS("at_once", settings.at_once),
    COLUMN_AS("no_preempt", settings.no_preempt),
    COLUMN_AS("whole_node", settings.exclusive),
    COLUMN_AS("on_reclaim", settings.on_reclaim),
    COLUMN_AS("warn_signal", settings.warn_signal),
    COLUMN_AS("retries", settings.retries),
    COLUMN_AS("retry_memory", settings.retry_memory_bytes),
    COLUMN(caller),
    COLUMN(n_unmet_dependencies),
    COLUMN(untouched_state),
    COLUMN_AS("n_waiting", counts[JOB_WAITING]),
    COLUMN_AS("n_held", counts[JOB_HELD]),
    COLUMN_AS("n_running", counts[JOB_RUNNING]),
    COLUMN_AS("n_suspended", counts[JOB_SUSPENDED]),
    COLUMN_AS("n_succeeded", counts[JOB_SUCCEEDED]),
    COLUMN_AS("n_failed", counts[JOB_FAILED]),
    COLUMN_AS("n_cancelled", counts[JOB_CANCELLED]),
    COLUMN(n_borrowed),
    COLUMN(exit_status),
    COLUMN(reason),
    COLUMN(message),
    COLUMN(array_indices),
    COLUMN(given),
    COLUMN(held_by),
    COLUMN(met_prerequisites),
    COLUMN(cancelled_for),
    COLUMN(weight_kib),
    COLUMN(suspended_by),
    COLUMN(notify),
    COLUMN(last_id),
    COLUMN(conditions),
    COLUMN(n_quick_failures),
    COLUMN(held_for_failures),
    COLUMN_AS("no_requeue", settings.no_requeue),
    COLUMN(ready),
    COLUMN(changes),
};
#undef ROW

#define ROW struct launch_row
static const struct column launch_columns[] = {
    COLUMN(job), COLUMN(token), COLUMN(description), COLUMN(environment), COLUMN(script),
};
#undef ROW

#define ROW struct task_row
static const struct column task_columns[] = {
    COLUMN(job),
    COLUMN(task),
    COLUMN(state),
    COLUMN(n_attempts),
    COLUMN(n_failures),
    COLUMN(memory),
    COLUMN(cancelling),
    COLUMN(suspended_by_user),
    COLUMN(suspended_by_reclaim),
    COLUMN(retry_at),
    COLUMN(held_by),
};
#undef ROW

#define ROW struct attempt_row
static const struct column attempt_columns[] = {
    COLUMN(job),
    COLUMN(task),
    COLUMN(attempt),
    COLUMN(node),
    COLUMN(queue),
    COLUMN(pid),
    COLUMN(cgroup),
    COLUMN(borrowed),
    COLUMN_AS("cpus", resources.cpus),
    COLUMN_AS("memory", resources.memory),
    COLUMN_AS("vmem", resources.vmem),
    COLUMN_AS("named_resources", resources.named),
    COLUMN(started),
    COLUMN(ended),
    COLUMN(deadline_margin),
    COLUMN(reason),
    COLUMN(exit_code),
    COLUMN(signal),
    COLUMN(message),
    COLUMN(cpu_time),
    COLUMN(peak_memory),
    COLUMN(peak_memory_without_cache),
    COLUMN(peak_vmem),
    COLUMN(read_bytes),
    COLUMN(written_bytes),
    COLUMN(cpu_wait),
    COLUMN(disk_wait),
    COLUMN(time_limit),
    COLUMN(no_preempt),
    COLUMN(n_suspensions),
    COLUMN(suspended_time),
    COLUMN(suspended_since),
    COLUMN(kept_time),
    COLUMN(unbooked_kib_seconds),
    COLUMN(ready),
    COLUMN(events),
};
#undef ROW

#define ROW struct claim_row
static const struct column claim_columns[] = {COLUMN(job), COLUMN(task), COLUMN(due), COLUMN(boot)};
#undef ROW

#define ROW struct setting_row
static const struct column setting_columns[] = {COLUMN(name), COLUMN(value)};
#undef ROW

#define ROW struct outside_row
static const struct column outside_columns[] = {
    COLUMN(started),
    COLUMN(is_unit),
    COLUMN(name),
    COLUMN(queue),
    COLUMN(ended),
    COLUMN(cpu_time),
    COLUMN(memory_kib_seconds),
    COLUMN(gpu_time),
};
#undef ROW

#define ROW struct sample_row
static const struct column sample_columns[] = {
    COLUMN(step),
    COLUMN(queue),
    COLUMN(started),
    COLUMN(ended),
    COLUMN_AS("guaranteed_cpus", seconds[CURVE_GUARANTEED][SAMPLED_CPUS]),
    COLUMN_AS("guaranteed_memory", seconds[CURVE_GUARANTEED][SAMPLED_MEMORY]),
    COLUMN_AS("guaranteed_gpus", seconds[CURVE_GUARANTEED][SAMPLED_GPUS]),
    COLUMN_AS("used_cpus", seconds[CURVE_USED][SAMPLED_CPUS]),
    COLUMN_AS("used_memory", seconds[CURVE_USED][SAMPLED_MEMORY]),
    COLUMN_AS("used_gpus", seconds[CURVE_USED][SAMPLED_GPUS]),
    COLUMN_AS("borrowed_cpus", seconds[CURVE_BORROWED][SAMPLED_CPUS]),
    COLUMN_AS("borrowed_memory", seconds[CURVE_BORROWED][SAMPLED_MEMORY]),
    COLUMN_AS("borrowed_gpus", seconds[CURVE_BORROWED][SAMPLED_GPUS]),
    COLUMN_AS("outside_cpus", seconds[CURVE_OUTSIDE][SAMPLED_CPUS]),
    COLUMN_AS("outside_memory", seconds[CURVE_OUTSIDE][SAMPLED_MEMORY]),
    COLUMN_AS("outside_gpus", seconds[CURVE_OUTSIDE][SAMPLED_GPUS]),
    COLUMN_AS("waiting_cpus", seconds[CURVE_WAITING][SAMPLED_CPUS]),
    COLUMN_AS("waiting_memory", seconds[CURVE_WAITING][SAMPLED_MEMORY]),
    COLUMN_AS("waiting_gpus", seconds[CURVE_WAITING][SAMPLED_GPUS]),
    COLUMN_AS("n_reclaims", n_events[SAMPLED_RECLAIM]),
    COLUMN_AS("n_suspensions", n_events[SAMPLED_SUSPENSION]),
    COLUMN_AS("n_missed_deadlines", n_events[SAMPLED_MISSED_DEADLINE]),
};
#undef ROW

#define TABLE(name, columns, n_key_columns, row)                                                   \
    { name, columns, ARRAY_SIZE(columns), n_key_columns, sizeof(row) }

const struct table tables[TABLE_COUNT] = {
    [TABLE_JOBS] = TABLE("jobs", job_columns, 1, struct job_row),
    [TABLE_LAUNCHES] = TABLE("launches", launch_columns, 1, struct launch_row),
    [TABLE_TASKS] = TABLE("tasks", task_columns, 2, struct task_row),
    [TABLE_ATTEMPTS] = TABLE("attempts", attempt_columns, 3, struct attempt_row),
    [TABLE_CLAIMS] = TABLE("claims", claim_columns, 2, struct claim_row),
    [TABLE_SETTINGS] = TABLE("settings", setting_columns, 1, struct setting_row),
    [TABLE_OUTSIDE_USE] = TABLE("outside_use", outside_columns, 4, struct outside_row),
    [TABLE_SAMPLES] = TABLE("samples", sample_columns, 3, struct sample_row),
};

int sql_prepare(sqlite3 *db, sqlite3_str *builder, sqlite3_stmt **ret_statement) {
    char *sql = sqlite3_str_finish(builder);
    const int code = sql ? sqlite3_prepare_v2(db, sql, -1, ret_statement, NULL) : SQLITE_NOMEM;
    sqlite3_free(sql);
    return code;
}

int table_prepare_put(const struct table *table, sqlite3 *db, sqlite3_stmt **ret_statement) {
    sqlite3_str *sql = sqlite3_str_new(db);
    sqlite3_str_appendf(sql, "INSERT OR REPLACE INTO %s ", table->name);
    for (size_t i = 0; i < table->n_columns; i++)
        sqlite3_str_appendf(sql, "%s%s", i == 0 ? "(" : ",", table->columns[i].name);
    for (size_t i = 0; i < table->n_columns; i++)
        sqlite3_str_appendall(sql, i == 0 ? ") VALUES (?" : ",?");
    sqlite3_str_appendall(sql, ")");
    return sql_prepare(db, sql, ret_statement);
}

int table_prepare_delete(const struct table *table, sqlite3 *db, sqlite3_stmt **ret_statement) {
    sqlite3_str *sql = sqlite3_str_new(db);
    sqlite3_str_appendf(sql, "DELETE FROM %s", table->name);
    for (size_t i = 0; i < table->n_key_columns; i++)
        sqlite3_str_appendf(sql, " %s %s = ?", i == 0 ? "WHERE" : "AND", table->columns[i].name);
    return sql_prepare(db, sql, ret_statement);
}

int table_prepare_select(const struct table *table, sqlite3 *db, const char *clauses,
                         sqlite3_stmt **ret_statement) {
    sqlite3_str *sql = sqlite3_str_new(db);
    for (size_t i = 0; i < table->n_columns; i++)
        sqlite3_str_appendf(sql, "%s%s", i == 0 ? "SELECT " : ",", table->columns[i].name);
    sqlite3_str_appendf(sql, " FROM %s %s", table->name, clauses);
    return sql_prepare(db, sql, ret_statement);
}

int table_bind(const struct table *table, sqlite3_stmt *statement, const void *row) {
    const int count = sqlite3_bind_parameter_count(statement);
    int code = SQLITE_OK;
    for (int i = 0; i < count && code == SQLITE_OK; i++) {
        const struct column *column = &table->columns[i];
        if (column->is_text)
            code = sqlite3_bind_text(statement, i + 1, column_text(row, column), -1, SQLITE_STATIC);
        else if (column_integer(row, column) == ROW_NULL)
            code = sqlite3_bind_null(statement, i + 1);
        else
            code = sqlite3_bind_int64(statement, i + 1, column_integer(row, column));
    }
    return code;
}

/* Looking each column up only once makes a restart a tenth faster. The values need no protection,
 * since every connection is opened without a mutex. */
int table_read(const struct table *table, sqlite3_stmt *statement, void *ret_row) {
    for (int i = 0; i < (int)table->n_columns; i++) {
        char *member = (char *)ret_row + table->columns[i].offset;
        sqlite3_value *stored = sqlite3_column_value(statement, i);
        const bool is_null = sqlite3_value_type(stored) == SQLITE_NULL;
        if (table->columns[i].is_text) {
            const unsigned char *text = is_null ? NULL : sqlite3_value_text(stored);
            if (!is_null && !text)
                return SQLITE_NOMEM;
            memcpy(member, &text, sizeof(text));
        } else {
            const int64_t value = is_null ? ROW_NULL : sqlite3_value_int64(stored);
            memcpy(member, &value, sizeof(value));
        }
    }
    return SQLITE_OK;
}

size_t table_copy_size(const struct table *table, const void *row) {
    size_t size = table->row_size;
    for (size_t i = 0; i < table->n_columns; i++)
        if (table->columns[i].is_text && column_text(row, &table->columns[i]))
            size += strlen(column_text(row, &table->columns[i])) + 1;
    return size;
}

void table_copy(const struct table *table, const void *row, void *destination) {
    char *text = mempcpy(destination, row, table->row_size);
    for (size_t i = 0; i < table->n_columns; i++) {
        const struct column *column = &table->columns[i];
        if (!column->is_text || !column_text(row, column))
            continue;
        memcpy((char *)destination + column->offset, &text, sizeof(text));
        text = stpcpy(text, column_text(row, column)) + 1;
    }
}
