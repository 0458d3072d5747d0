#include "agent/cluster/handover/convert.h"

#include "agent/controller/storage.h"
#include "agent/runtime/accounts.h"
#include "base/array.h"
#include "base/output-pattern.h"
#include "base/text.h"
#include "model/dependency.h"

#include <inttypes.h>
#include <stdio.h>

/* ---- Ids ---- */

static int64_t shift(int64_t id, job_id_t offset) {
    return id == ROW_NULL ? ROW_NULL : id + offset;
}

/* 7, or "7.3". */
static json_t *shift_prerequisite(const json_t *entry, job_id_t offset) {
    if (!json_is_string(entry))
        return json_integer(json_integer_value(entry) + offset);
    char *rest;
    const job_id_t job = strtoll(json_string_value(entry), &rest, 10);
    return json_sprintf("%" PRId64 "%s", job + offset, rest);
}

static int shift_list(json_t *list, job_id_t offset) {
    for (size_t i = 0; i < json_array_size(list); i++)
        if (json_array_set_new(list, i, shift_prerequisite(json_array_get(list, i), offset)) < 0)
            return -ENOMEM;
    return 0;
}

static int shift_prerequisites(const json_t *object, job_id_t offset) {
    int r = 0;
    for (enum dependency_kind kind = 0; r == 0 && kind < DEPENDENCY_SINGLETON; kind++) {
        r = shift_list(json_member(object, dependency_key(kind, false)), offset);
        if (r == 0 && dependency_key(kind, true))
            r = shift_list(json_member(object, dependency_key(kind, true)), offset);
    }
    return r;
}

static char *shift_conditions(const char *text, job_id_t offset) {
    AUTO_JSON json_t *object = json_loads(text, 0, NULL);
    return object && shift_prerequisites(object, offset) == 0 ? json_dumps(object, JSON_COMPACT)
                                                              : NULL;
}

/* ",3,7.2," */
static char *shift_met(const char *text, job_id_t offset) {
    AUTO_FREE char *shifted = strdup(",");
    while (shifted && *(text += strspn(text, ","))) {
        char *rest;
        const job_id_t job = strtoll(text, &rest, 10);
        const int length = (int)strcspn(rest, ",");
        AUTO_FREE char *before = shifted;
        shifted = text_format("%s%" PRId64 "%.*s,", before, job + offset, length, rest);
        text = rest + length;
    }
    return MOVE(shifted);
}

static job_id_t lowest_in(const char *text, job_id_t lowest) {
    AUTO_JSON json_t *object = text ? json_loads(text, 0, NULL) : NULL;
    struct prerequisite prerequisite;
    for (size_t i = 0; prerequisite_at(object, i, &prerequisite); i++)
        lowest = MIN(lowest, prerequisite.job);
    return lowest;
}

job_id_t lowest_id_named(const struct job_row *job, const struct launch_row *launch) {
    return lowest_in(job->conditions, lowest_in(launch->description, job->id));
}

/* A job that has written files goes on with the same ones. */
static int keep_file_name(json_t *description, const char *key, const struct job_row *job) {
    const char *letters = job->last_id > job->id ? "j" : "ji"; /* %i may differ by task */
    const char *pattern = json_member_text(description, key);
    AUTO_FREE char *fixed = pattern ? pattern_fill_job(pattern, letters, job->id) : NULL;
    return pattern && json_object_set_new(description, key, json_string(fixed)) < 0 ? -ENOMEM : 0;
}

/* ---- From numbers to names ---- */

static int name_group(json_t *description) {
    const gid_t gid = (gid_t)json_integer_value(json_member(description, "gid"));
    char **names = NULL;
    int r = account_name_groups(NULL, gid, NULL, 0, &names);
    if (r == 0 && (json_object_set_new(description, "group", json_from_bytes(names[0])) < 0 ||
                   json_object_set_new(description, "user_is_named", json_false()) < 0))
        r = -ENOMEM;
    strings_free(names);
    return r;
}

/* It begins with its owner. */
static char *name_token(const struct job_row *job, const char *token) {
    return text_format("%s%s", job->user, token + strcspn(token, ":"));
}

char *convert_caller(const struct job_row *job, const struct conversion *conversion) {
    return conversion->node ? text_format("%s@%s", job->caller, conversion->node)
                            : strdup(job->caller);
}

json_t *convert_description(const struct job_row *job, const struct launch_row *launch,
                            const struct conversion *conversion) {
    AUTO_JSON json_t *description = json_loads(launch->description, 0, NULL);
    const bool keeps_files = conversion->offset != 0 && job->started != ROW_NULL;
    int r = description ? shift_prerequisites(description, conversion->offset) : -ENOMEM;
    if (r == 0 && keeps_files)
        r = keep_file_name(description, "output", job);
    if (r == 0 && keeps_files)
        r = keep_file_name(description, "error", job);
    /* Without a name the job runs in its owner's first group, which is no reason to stop. */
    if (r == 0 && name_group(description) == -ENOMEM)
        r = -ENOMEM;
    return r == 0 ? MOVE(description) : NULL;
}

/* ---- Rows ---- */

static int put_job(const struct job_row *job, const struct conversion *conversion,
                   struct store_batch *batch) {
    const job_id_t offset = conversion->offset;
    AUTO_FREE char *caller = job->caller ? convert_caller(job, conversion) : NULL;
    AUTO_FREE char *conditions = job->conditions ? shift_conditions(job->conditions, offset) : NULL;
    AUTO_FREE char *met = job->met_prerequisites ? shift_met(job->met_prerequisites, offset) : NULL;
    if (!caller != !job->caller || !conditions != !job->conditions ||
        !met != !job->met_prerequisites)
        return -ENOMEM;
    struct job_row row = *job;
    row.id += offset;
    row.last_id = shift(row.last_id, offset);
    row.cancelled_for = shift(row.cancelled_for, offset);
    row.caller = caller;
    row.conditions = conditions;
    row.met_prerequisites = met;
    return store_batch_put(batch, TABLE_JOBS, &row);
}

static int put_launch(const struct job_row *job, struct launch_row row,
                      const struct conversion *conversion, struct store_batch *batch) {
    if (!conversion->node)
        return store_batch_put(batch, TABLE_LAUNCHES, &row);
    AUTO_JSON json_t *description = convert_description(job, &row, conversion);
    AUTO_FREE char *text = description ? json_dumps(description, JSON_COMPACT) : NULL;
    AUTO_FREE char *token = row.token ? name_token(job, row.token) : NULL;
    if (!text || !token != !row.token)
        return -ENOMEM;
    row.job += conversion->offset;
    row.description = text;
    row.token = token;
    return store_batch_put(batch, TABLE_LAUNCHES, &row);
}

int convert_job(struct store_reader *source, const struct job_row *job,
                const struct conversion *conversion, struct store_batch *batch,
                int64_t *size_bytes) {
    AUTO(store_cursor_end) struct store_cursor launches = store_select_launch(source, job->id);
    AUTO(store_cursor_end) struct store_cursor tasks =
        store_select_tasks(source, job->id, 0, INT64_MAX);
    AUTO(store_cursor_end) struct store_cursor attempts =
        store_select_attempts(source, job->id, 0, INT64_MAX);
    int r = put_job(job, conversion, batch);
    for (struct launch_row row; r == 0 && store_next(&launches, &row);) {
        *size_bytes += launch_bytes(&row) + KIB;
        r = put_launch(job, row, conversion, batch);
    }
    for (struct task_row row; r == 0 && store_next(&tasks, &row);) {
        row.job += conversion->offset;
        r = store_batch_put(batch, TABLE_TASKS, &row);
    }
    for (struct attempt_row row; r == 0 && store_next(&attempts, &row);) {
        *size_bytes += STORAGE_ATTEMPT_BYTES;
        row.job += conversion->offset;
        /* The machine may have been renamed since the attempt began. */
        if (conversion->node && row.ended == ROW_NULL)
            row.node = conversion->node;
        r = store_batch_put(batch, TABLE_ATTEMPTS, &row);
    }
    return r;
}

int64_t launch_bytes(const struct launch_row *launch) {
    return (int64_t)(strlen(launch->description) + strlen(launch->environment) +
                     (launch->script ? strlen(launch->script) : 0));
}
