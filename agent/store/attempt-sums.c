/* An amount counts by the part of its attempt that lies within the period. An event counts where it
 * happened: a wait and a deadline at the attempt's start, and all else at its end, or now if it
 * runs. So periods that adjoin add up to the whole.
 *
 * The sums are an aggregate function of our own, since GROUP BY would first sort every attempt. */
#include "agent/store/attempt-sums.h"

#include "base/hash.h"
#include "base/text.h"
#include "model/queue-path.h"
#include "model/usage.h"

#include <fnmatch.h>
#include <inttypes.h>

/* A process that keeps a GPU busy spends more than this on feeding it. */
#define PARKED_BELOW_CPUS 0.05

/* An agent forgets at a restart when it requeued a task, so the attempt before is looked at too. */
#define SUM_SQL(which)                                                                             \
    "SELECT add_attempt(a.queue, j.user, a.named_resources, a.job, a.task, a.attempt, a.cpus,"     \
    " a.memory, a.vmem, a.started, a.ended, a.deadline_margin, a.reason, a.exit_code, a.cpu_time," \
    " a.peak_memory, a.n_suspensions, a.suspended_time, a.suspended_since, a.kept_time,"           \
    " a.unbooked_kib_seconds, a.ready, CASE WHEN a.attempt > 1 THEN (SELECT ended FROM attempts"   \
    " WHERE job = a.job AND task = a.task AND attempt = a.attempt - 1) END)"                       \
    " FROM attempts a CROSS JOIN jobs j ON j.id = a.job WHERE " which                              \
    " AND (coalesce(a.ended, ?7) >= ?5 OR a.started >= ?5) AND a.started < ?6"                     \
    " AND (?8 IS NULL OR j.user = ?8)"                                                             \
    " AND (?9 IS NULL OR a.queue = ?9 OR substr(a.queue, 1, length(?9) + 1) = ?9 || '.')"          \
    " AND (?10 IS NULL OR j.state = ?10) AND (?11 IS NULL OR name_matches(j.name, ?11))"

enum {
    FIRST_FILTER_PARAMETER = 5 /* after those of SQL_IN_RANGE */
};

enum argument {
    OF_QUEUE,
    OF_USER,
    OF_NAMED_RESOURCES,
    OF_JOB,
    OF_TASK,
    OF_ATTEMPT,
    OF_CPUS,
    OF_MEMORY,
    OF_VMEM,
    OF_STARTED,
    OF_ENDED,
    OF_DEADLINE_MARGIN,
    OF_REASON,
    OF_EXIT_CODE,
    OF_CPU_TIME,
    OF_PEAK_MEMORY,
    OF_SUSPENSIONS,
    OF_SUSPENDED_TIME,
    OF_SUSPENDED_SINCE,
    OF_KEPT_TIME,
    OF_UNBOOKED,
    OF_READY,
    OF_EARLIER_END,
    ARGUMENT_COUNT,
};

struct wait_count {
    struct hash_link by_seconds;
    int64_t seconds;
    int64_t count;
};

/* Of one user's attempts in one queue that have the same named resources. Each double is an amount
 * times seconds. */
struct sums {
    struct hash_link by_key;
    const char *user; /* these two are behind `queue` */
    const char *named_resources;
    int64_t n_attempts;
    int64_t n_reclaimed;
    int64_t n_suspensions;
    int64_t n_deadlines_met;
    int64_t n_deadlines_missed;
    int64_t n_failures[END_REASON_COUNT];
    double elapsed;
    double cpus;
    double memory;
    double vmem;
    double lost_cpus;
    double kept_cpus;
    bool has_measured_cpus;
    double measured_elapsed;
    double measured_cpus;
    double used_cpus;
    double idle_cpus;
    double parked;
    bool has_measured_memory;
    double measured_memory;
    double idle_memory;
    struct hash_table waits;
    char queue[];
};

struct summing {
    const struct usage_filter *filter;
    struct hash_table sums;
};

static void summing_cleanup(struct summing *summing) {
    HASH_FOREACH (struct sums, sums, &summing->sums, by_key) {
        HASH_FOREACH (struct wait_count, wait, &sums->waits, by_seconds)
            free(wait);
        hash_clear(&sums->waits);
        free(sums);
    }
    hash_clear(&summing->sums);
}

/* ---- Adding one attempt ---- */

static bool is_null(sqlite3_value *value) {
    return sqlite3_value_type(value) == SQLITE_NULL;
}

static int64_t integer_or(sqlite3_value *value, int64_t fallback) {
    return is_null(value) ? fallback : sqlite3_value_int64(value);
}

/* NULL without memory. */
static const char *text_or(sqlite3_value *value, const char *fallback) {
    return is_null(value) ? fallback : (const char *)sqlite3_value_text(value);
}

static double seconds_of(usec_t duration) {
    return (double)duration / USEC_PER_SEC;
}

/* NULL without memory. */
static struct sums *sums_for(struct summing *summing, sqlite3_value **row) {
    const char *queue = text_or(row[OF_QUEUE], "");
    const char *user = text_or(row[OF_USER], "");
    const char *named = text_or(row[OF_NAMED_RESOURCES], "{}");
    if (!queue || !user || !named)
        return NULL;
    const uint64_t hash = hash_string(queue) + 3 * hash_string(user) + 5 * hash_string(named);
    HASH_FOREACH_MATCH (struct sums, sums, &summing->sums, by_key, hash)
        if (text_equal(sums->queue, queue) && text_equal(sums->user, user) &&
            text_equal(sums->named_resources, named))
            return sums;
    const size_t queue_size = strlen(queue) + 1;
    const size_t user_size = strlen(user) + 1;
    const size_t named_size = strlen(named) + 1;
    struct sums *sums = calloc(1, sizeof(*sums) + queue_size + user_size + named_size);
    if (!sums)
        return NULL;
    memcpy(sums->queue, queue, queue_size);
    sums->user = memcpy(sums->queue + queue_size, user, user_size);
    sums->named_resources = memcpy(sums->queue + queue_size + user_size, named, named_size);
    hash_insert(&summing->sums, &sums->by_key, hash);
    return sums;
}

static int compare_ids(const void *left, const void *right) {
    const struct attempt_id a = ((const struct running_use *)left)->id;
    const struct attempt_id b = ((const struct running_use *)right)->id;
    if (a.job != b.job)
        return a.job < b.job ? -1 : 1;
    if (a.task != b.task)
        return a.task < b.task ? -1 : 1;
    return (a.attempt > b.attempt) - (a.attempt < b.attempt);
}

static struct running_use use_of(const struct usage_filter *filter, sqlite3_value **row) {
    if (!is_null(row[OF_ENDED]))
        return (struct running_use){.cpu_time = integer_or(row[OF_CPU_TIME], -1),
                                    .peak_memory_bytes = integer_or(row[OF_PEAK_MEMORY], -1)};
    const struct running_use unknown = {.id = {sqlite3_value_int64(row[OF_JOB]),
                                               (uint32_t)sqlite3_value_int64(row[OF_TASK]),
                                               (uint32_t)sqlite3_value_int64(row[OF_ATTEMPT])},
                                        .cpu_time = -1,
                                        .peak_memory_bytes = -1};
    const struct running_use *use =
        filter->n_running == 0
            ? NULL
            : bsearch(&unknown, filter->running, filter->n_running, sizeof(unknown), compare_ids);
    return use ? *use : unknown;
}

/* A task books no CPUs while it is suspended, and books more memory only from when it grows. */
static void add_amounts(struct sums *sums, const struct usage_filter *filter, sqlite3_value **row,
                        usec_t started, usec_t ended, bool is_lost) {
    const double elapsed = seconds_of(ended - started);
    const double part =
        ended == started
            ? 1
            : seconds_of(MIN(ended, filter->until) - MAX(started, filter->since)) / elapsed;
    const usec_t suspended = sqlite3_value_int64(row[OF_SUSPENDED_TIME]) +
                             MAX(ended - integer_or(row[OF_SUSPENDED_SINCE], ended), 0);
    const double worked = seconds_of(MAX(ended - started - suspended, 0));
    const double cpus = sqlite3_value_double(row[OF_CPUS]) / MILLI;
    const double memory = MAX(sqlite3_value_double(row[OF_MEMORY]) * elapsed -
                                  sqlite3_value_double(row[OF_UNBOOKED]) * KIB,
                              0);
    sums->elapsed += part * elapsed;
    sums->cpus += part * cpus * worked;
    sums->memory += part * memory;
    sums->vmem += part * sqlite3_value_double(row[OF_VMEM]) * elapsed;
    if (is_lost)
        sums->lost_cpus += part * cpus * worked;
    else
        sums->kept_cpus += part * cpus * seconds_of(sqlite3_value_int64(row[OF_KEPT_TIME]));

    const struct running_use use = use_of(filter, row);
    if (use.cpu_time >= 0) {
        const double used = seconds_of(use.cpu_time);
        sums->has_measured_cpus = true;
        sums->measured_elapsed += part * elapsed;
        sums->measured_cpus += part * cpus * worked;
        sums->used_cpus += part * used;
        sums->idle_cpus += part * MAX(cpus * worked - used, 0);
        sums->parked += used < PARKED_BELOW_CPUS * worked ? part * worked : 0;
    }
    if (use.peak_memory_bytes >= 0) {
        sums->has_measured_memory = true;
        sums->measured_memory += part * memory;
        sums->idle_memory += part * MAX(memory - (double)use.peak_memory_bytes * elapsed, 0);
    }
}

static int count_wait(struct sums *sums, int64_t seconds) {
    const uint64_t hash = hash_u64((uint64_t)seconds);
    struct wait_count *wait =
        HASH_ENTRY(hash_find(&sums->waits, hash, NULL), struct wait_count, by_seconds);
    if (!wait) {
        wait = calloc(1, sizeof(*wait));
        if (!wait)
            return -ENOMEM;
        wait->seconds = seconds;
        hash_insert(&sums->waits, &wait->by_seconds, hash);
    }
    wait->count++;
    return 0;
}

static int count_start(struct sums *sums, sqlite3_value **row, usec_t started) {
    if (!is_null(row[OF_DEADLINE_MARGIN]))
        ++*(sqlite3_value_int64(row[OF_DEADLINE_MARGIN]) >= 0 ? &sums->n_deadlines_met
                                                              : &sums->n_deadlines_missed);
    if (is_null(row[OF_READY]))
        return 0;
    const usec_t ready =
        MAX(sqlite3_value_int64(row[OF_READY]), sqlite3_value_int64(row[OF_EARLIER_END]));
    return count_wait(sums, usage_round_wait_seconds(started - ready));
}

static int add_attempt(struct summing *summing, sqlite3_value **row) {
    const struct usage_filter *filter = summing->filter;
    struct sums *sums = sums_for(summing, row);
    const char *reason_name = text_or(row[OF_REASON], "");
    if (!sums || !reason_name)
        return -ENOMEM;
    const int reason = WORD_FIND(end_reason_names, reason_name);
    const bool is_lost = reason == END_RECLAIMED || reason == END_NODE_PRESSURE;
    const usec_t started = sqlite3_value_int64(row[OF_STARTED]);
    const usec_t ended = MAX(integer_or(row[OF_ENDED], filter->now), started);
    add_amounts(sums, filter, row, started, ended, is_lost);
    if (ended < filter->until) {
        sums->n_attempts++;
        sums->n_reclaimed += is_lost;
        sums->n_suspensions += sqlite3_value_int64(row[OF_SUSPENSIONS]);
        if (reason > 0 && end_is_failure(reason, integer_or(row[OF_EXIT_CODE], -1) == 0))
            sums->n_failures[reason]++;
    }
    return started >= filter->since ? count_start(sums, row, started) : 0;
}

static void sql_add_attempt(sqlite3_context *context, UNUSED int count, sqlite3_value **values) {
    if (add_attempt(sqlite3_user_data(context), values) < 0)
        sqlite3_result_error_nomem(context);
}

static void sql_finish(sqlite3_context *context) {
    sqlite3_result_null(context);
}

static void sql_name_matches(sqlite3_context *context, UNUSED int count, sqlite3_value **values) {
    const char *name = (const char *)sqlite3_value_text(values[0]);
    const char *pattern = (const char *)sqlite3_value_text(values[1]);
    if (name && pattern)
        sqlite3_result_int(context, text_equal(pattern, name) || fnmatch(pattern, name, 0) == 0);
    else
        sqlite3_result_error_nomem(context);
}

/* ---- The accounts ---- */

static json_t *real_if(bool is_known, double value) {
    return is_known ? json_real(value) : json_null();
}

static json_t *booked_json(const struct sums *sums, const json_t *named) {
    AUTO_JSON json_t *booked = json_pack("{sf sf}", "cpus", sums->cpus, "memory", sums->memory);
    if (sums->vmem > 0 && json_object_set_new(booked, "vmem", json_real(sums->vmem)) < 0)
        return NULL;
    const char *name;
    const json_t *amount;
    json_object_foreach ((json_t *)named, name, amount)
        if (json_object_set_new(booked, name,
                                json_real(json_number_value(amount) * sums->elapsed)) < 0)
            return NULL;
    return MOVE(booked);
}

static json_t *failures_json(const struct sums *sums) {
    AUTO_JSON json_t *failures = json_object();
    for (int reason = 0; reason < END_REASON_COUNT; reason++)
        if (sums->n_failures[reason] > 0 &&
            json_object_set_new(failures, end_reason_names[reason],
                                json_integer(sums->n_failures[reason])) < 0)
            return NULL;
    return MOVE(failures);
}

static json_t *waits_json(const struct sums *sums) {
    AUTO_JSON json_t *waits = json_object();
    HASH_FOREACH (const struct wait_count, wait, &sums->waits, by_seconds) {
        char seconds[sizeof("-9223372036854775808")];
        (void)snprintf(seconds, sizeof(seconds), "%" PRId64, wait->seconds);
        if (json_object_set_new(waits, seconds, json_integer(wait->count)) < 0)
            return NULL;
    }
    return MOVE(waits);
}

static json_t *sums_json(const struct sums *sums) {
    AUTO_JSON json_t *named = json_loads(sums->named_resources, 0, NULL);
    if (!named)
        return NULL;
    const double gpus = json_number_value(json_member(named, "gpu"));
    const struct json_field fields[] = {
        {"attempts", json_integer(sums->n_attempts)},
        {"booked_seconds", booked_json(sums, named)},
        {"cpu_seconds", real_if(sums->has_measured_cpus, sums->used_cpus)},
        {"reclaimed_attempts", json_integer(sums->n_reclaimed)},
        {"lost_cpu_seconds", json_real(sums->lost_cpus)},
        {"deadlines_met", json_integer(sums->n_deadlines_met)},
        {"deadlines_missed", json_integer(sums->n_deadlines_missed)},
        {"suspensions", json_integer(sums->n_suspensions)},
        {"kept_cpu_seconds", json_real(sums->kept_cpus)},
        {"measured_seconds",
         json_pack("{sf sf sf}", "cpus", sums->measured_cpus, "memory", sums->measured_memory,
                   "gpu", gpus * sums->measured_elapsed)},
        {"idle_seconds",
         json_pack("{so so}", "cpus", real_if(sums->has_measured_cpus, sums->idle_cpus), "memory",
                   real_if(sums->has_measured_memory, sums->idle_memory))},
        {"parked_gpu_seconds", real_if(gpus > 0 && sums->has_measured_cpus, gpus * sums->parked)},
        {"failures", failures_json(sums)},
        {"waits", waits_json(sums)},
    };
    return JSON_FROM_FIELDS(fields);
}

/* A queue's name has no space. */
static json_t *account_for(json_t *accounts, const struct sums *sums) {
    AUTO_FREE char *owner = text_format("%s %s", sums->queue, sums->user);
    AUTO_JSON json_t *encoded = json_from_bytes(owner);
    const char *key = json_string_value(encoded);
    if (key && !json_object_get(accounts, key))
        (void)json_object_set_new(accounts, key,
                                  json_pack("{so so}", "queue", json_from_bytes(sums->queue),
                                            "user", json_from_bytes(sums->user)));
    return key ? json_object_get(accounts, key) : NULL;
}

static int add_to_accounts(const struct summing *summing, json_t *accounts) {
    HASH_FOREACH (const struct sums, sums, &summing->sums, by_key) {
        json_t *account = account_for(accounts, sums);
        AUTO_JSON json_t *more = sums_json(sums);
        if (!account || !more || usage_add(account, more) < 0)
            return SQLITE_NOMEM;
    }
    return SQLITE_OK;
}

int attempt_sums_merge(json_t *accounts, const json_t *more, const struct usage_filter *filter) {
    const char *key;
    json_t *account;
    json_object_foreach ((json_t *)more, key, account) {
        AUTO_FREE char *queue = json_to_bytes(json_member(account, "queue"));
        AUTO_FREE char *user = json_to_bytes(json_member(account, "user"));
        if (!queue || !user)
            return SQLITE_NOMEM;
        if ((filter->user && !text_equal(user, filter->user)) ||
            !queue_path_is_within(queue, filter->queue))
            continue;
        json_t *sum = json_object_get(accounts, key);
        if ((sum ? usage_add(sum, account) : json_object_set(accounts, key, account)) < 0)
            return SQLITE_NOMEM;
    }
    return SQLITE_OK;
}

/* ---- The queries ---- */

int task_range_bind(const struct task_range *range, sqlite3_stmt *statement) {
    const int64_t bounds[] = {range->first.job, range->first.task, range->end.job, range->end.task};
    int code = SQLITE_OK;
    for (size_t i = 0; code == SQLITE_OK && i < ARRAY_SIZE(bounds); i++)
        code = sqlite3_bind_int64(statement, (int)i + 1, bounds[i]);
    return code;
}

static int bind_filter(sqlite3_stmt *statement, const struct usage_filter *filter) {
    const usec_t moments[] = {filter->since, filter->until, filter->now};
    const char *const texts[] = {filter->user, filter->queue, filter->state, filter->name_pattern};
    int parameter = FIRST_FILTER_PARAMETER;
    int code = SQLITE_OK;
    for (size_t i = 0; code == SQLITE_OK && i < ARRAY_SIZE(moments); i++)
        code = sqlite3_bind_int64(statement, parameter++, moments[i]);
    for (size_t i = 0; code == SQLITE_OK && i < ARRAY_SIZE(texts); i++)
        code = sqlite3_bind_text(statement, parameter++, texts[i], -1, SQLITE_STATIC);
    return code;
}

/* SQLite redefines no function while a statement is active, so the caller may have none. */
static int add_attempts(sqlite3 *db, const char *sql, const struct task_range *range,
                        const struct usage_filter *filter, json_t *accounts) {
    AUTO(summing) struct summing summing = {.filter = filter};
    sqlite3_stmt *statement = NULL;
    int code = sqlite3_create_function(db, "add_attempt", ARGUMENT_COUNT, SQLITE_UTF8, &summing,
                                       NULL, sql_add_attempt, sql_finish);
    if (code == SQLITE_OK)
        code = sqlite3_create_function(db, "name_matches", 2, SQLITE_UTF8, NULL, sql_name_matches,
                                       NULL, NULL);
    if (code == SQLITE_OK)
        code = sqlite3_prepare_v2(db, sql, -1, &statement, NULL);
    if (code == SQLITE_OK && range)
        code = task_range_bind(range, statement);
    if (code == SQLITE_OK)
        code = bind_filter(statement, filter);
    if (code == SQLITE_OK)
        code = sqlite3_step(statement);
    sqlite3_finalize(statement);
    return code == SQLITE_ROW ? add_to_accounts(&summing, accounts) : code;
}

int attempt_sums_add_ended(sqlite3 *db, const struct task_range *range,
                           const struct usage_filter *filter, json_t *accounts) {
    return add_attempts(db, SUM_SQL(SQL_IN_RANGE " AND a.ended NOT NULL"), range, filter, accounts);
}

int attempt_sums_add_running(sqlite3 *db, const struct usage_filter *filter, json_t *accounts) {
    if (filter->n_running > 0)
        qsort(filter->running, filter->n_running, sizeof(*filter->running), compare_ids);
    return add_attempts(db, SUM_SQL("a.ended IS NULL"), NULL, filter, accounts);
}
