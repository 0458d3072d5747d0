#include "agent/cluster/handover/step.h"

#include "agent/cluster/handover/convert.h"
#include "agent/cluster/handover/joining.h"
#include "agent/cluster/rpc/client.h"
#include "agent/cluster/session/wire.h"
#include "agent/controller/admit.h"
#include "agent/controller/records.h"
#include "agent/controller/recover.h"
#include "agent/controller/restored.h"
#include "base/clock.h"
#include "base/text.h"
#include "model/requeue.h"

#include <inttypes.h>
#include <stdio.h>

#define HISTORY_PART_BYTES (4 * MIB)

/* A step while it is being found. */
struct search {
    struct step *step;
    struct store_reader *source;
    struct store_reader *copy;
    struct backup_id id;
    struct conversion conversion;
};

static struct store_cursor select_unfinished(struct store_reader *reader) {
    return store_select_jobs(reader, &(struct job_filter){0});
}

PRINTF_LIKE(3)
static void refuse(struct step *step, enum handover_result result, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    if (step->outcome.result == HANDOVER_DONE) {
        step->outcome.result = result;
        (void)vsnprintf(step->outcome.cause, sizeof(step->outcome.cause), format, arguments);
    }
    va_end(arguments);
}

/* ---- Whether the cluster can take the jobs ---- */

struct survey {
    int64_t weight_bytes;
    job_id_t lowest_id;
    job_id_t busy_job; /* one that runs or is attached, or 0 */
};

/* Each of these would stop every leader. */
static struct survey survey(struct step *step, struct store_reader *reader) {
    AUTO(store_cursor_end) struct store_cursor jobs = select_unfinished(reader);
    struct survey found = {.lowest_id = INT64_MAX};
    for (struct job_row job; store_next(&jobs, &job);) {
        AUTO(store_cursor_end) struct store_cursor launches = store_select_launch(reader, job.id);
        struct launch_row launch;
        struct resources request;
        if (!job_row_is_sound(&job) || !store_next(&launches, &launch)) {
            refuse(step, HANDOVER_REFUSED, "the record of job %" PRId64 " is damaged", job.id);
            break;
        }
        if (launch_bytes(&launch) > RPC_REQUEST_BYTES_MAX + 4 * KIB)
            refuse(step, HANDOVER_REFUSED,
                   "the command, environment and script of job %" PRId64
                   " are above a cluster's limit of %s",
                   job.id, format_size(RPC_REQUEST_BYTES_MAX).text);
        if (resources_from_row(&job.request, &step->names, &request) == -ENOSPC)
            refuse(step, HANDOVER_REFUSED, "the cluster would have more than %d named resources",
                   RESOURCE_MAX - RESOURCE_FIRST_NAMED);
        found.weight_bytes += launch_bytes(&launch) + KIB;
        found.lowest_id = MIN(found.lowest_id, lowest_id_named(&job, &launch));
        if (job.caller || job.counts[JOB_RUNNING] + job.counts[JOB_SUSPENDED] > 0)
            found.busy_job = job.id;
    }
    return found;
}

/* Round, so that job 17 becomes 5017. */
static job_id_t choose_offset(job_id_t own_newest, job_id_t cluster_newest) {
    job_id_t unit = 1000;
    while (unit <= own_newest)
        unit *= 10;
    return (cluster_newest + unit - 1) / unit * unit;
}

static void plan(struct search *search) {
    struct step *step = search->step;
    const struct survey own = survey(step, search->source);
    const struct survey shared = survey(step, search->copy);
    const job_id_t newest = store_newest_id(search->copy);
    if (step->is_restore && newest > 0)
        refuse(step, HANDOVER_REFUSED, "the cluster has jobs");
    if (search->conversion.node && own.weight_bytes + shared.weight_bytes > LIMIT_WEIGHT_KIB * KIB)
        refuse(step, HANDOVER_REFUSED, "the unfinished jobs would pass a cluster's limit of %s",
               format_size(LIMIT_WEIGHT_KIB * KIB).text);
    if (newest < own.lowest_id)
        return;
    /* A running task has its id in its environment and in the name of its cgroup. */
    if (own.busy_job != 0 || step->n_orders > 0)
        refuse(step, HANDOVER_BUSY,
               "the cluster has used the ids of its jobs, and job %" PRId64
               " cannot get a new one while it runs",
               own.busy_job != 0 ? own.busy_job : step->orders[0].id.job);
    search->conversion.offset = choose_offset(store_newest_id(search->source), newest);
}

/* ---- The attempts on the node, as if a leader had ordered them ---- */

static int add_keys(const struct search *search, const struct order *order) {
    const struct step *step = search->step;
    AUTO_FREE char *launch_name = text_format("job/%" PRId64, order->id.job);
    AUTO_FREE char *name = text_format("run/own-%" PRId64 ".%" PRIu32 ".%" PRIu32, order->id.job,
                                       order->id.task, order->id.attempt);
    AUTO_JSON json_t *terms = order_terms_to_json(order, &step->names, step->incarnation);
    return !launch_name || !name || !terms ||
                   json_object_set_new(
                       terms, "placed",
                       json_integer(now_realtime() - (now_monotonic() - order->placed))) < 0 ||
                   json_object_set_new(step->keys, launch_name, order_launch_to_json(order)) < 0 ||
                   json_object_set_new(step->keys, name, order_to_json(order, terms)) < 0
               ? -ENOMEM
               : 0;
}

static int add_order(const struct search *search, struct order *order) {
    AUTO(store_cursor_end) struct store_cursor jobs =
        store_select_job(search->source, order->id.job);
    AUTO(store_cursor_end) struct store_cursor launches =
        store_select_launch(search->source, order->id.job);
    struct job_row job;
    struct launch_row row;
    if (!store_next(&jobs, &job) || job.ended != ROW_NULL || !store_next(&launches, &row))
        return 0;
    AUTO_JSON json_t *description = convert_description(&job, &row, &search->conversion);
    AUTO_JSON json_t *environment = json_loads(row.environment, 0, NULL);
    AUTO_FREE char *caller = job.caller ? convert_caller(&job, &search->conversion) : NULL;
    AUTO(job_launch_free) struct job_launch *launch = NULL;
    const int r = description && environment && !caller == !job.caller
                      ? job_launch_new(description, environment, row.script, &launch)
                      : -ENOMEM;
    if (r < 0)
        return r;
    order->is_fenced =
        job.settings.no_requeue <= 0 &&
        may_requeue(WORD_FIND(on_reclaim_names, job.settings.on_reclaim), caller != NULL);
    const struct order_start start = {.launch = launch, .user = job.user, .caller = caller};
    struct order started = *order;
    started.start = &start;
    return add_keys(search, &started);
}

/* ---- Batches ---- */

static int put_setting(struct store_batch *batch, const char *name, const char *value) {
    return name ? store_batch_put(batch, TABLE_SETTINGS, &(struct setting_row){name, value})
                : -ENOMEM;
}

static bool is_undrain(const struct setting_row *row) {
    return text_after(row->name, "drain") && text_equal(row->value, "no");
}

static int convert_setting(const struct search *search, const struct setting_row *row) {
    struct store_batch *batch = search->step->batch;
    if (is_undrain(row))
        return 0;
    if (text_equal(row->name, "drain") || text_equal(row->name, "window")) {
        AUTO_FREE char *name = text_format("%s %s", row->name, search->step->node);
        return put_setting(batch, name, row->value);
    }
    const bool is_of_file = text_equal(row->name, SETTING_LOG_POSITION) ||
                            text_equal(row->name, SETTING_SAVES) ||
                            text_equal(row->name, SETTING_BACKUP_ID);
    return search->step->is_restore && !is_of_file ? put_setting(batch, row->name, row->value) : 0;
}

/* What an admin undrained before the restore is no consent to run its jobs. */
static int forget_undrains(const struct search *search) {
    AUTO(store_cursor_end) struct store_cursor settings =
        store_select_live(search->copy, TABLE_SETTINGS);
    int r = 0;
    for (struct setting_row row; r == 0 && store_next(&settings, &row);)
        if (is_undrain(&row))
            r = store_batch_delete(search->step->batch, TABLE_SETTINGS, &row);
    return r;
}

/* A job may name a later one that has ended, whose id must not go to a stranger's. */
static int reserve_ids(const struct search *search) {
    struct backup_id earlier = {0};
    (void)backup_read_id(search->copy, SETTING_RESERVED_IDS, &earlier);
    const job_id_t newest = store_newest_id(search->source) + search->conversion.offset;
    AUTO_FREE char *value =
        text_format("%" PRId64, MAX(newest, (job_id_t)strtoll(earlier.text, NULL, 10)));
    return value ? put_setting(search->step->batch, SETTING_RESERVED_IDS, value) : -ENOMEM;
}

/* The newest job goes with the unfinished ones, since the next id follows from it. */
static int put_first_jobs(const struct search *search) {
    const struct step *step = search->step;
    AUTO(store_cursor_end) struct store_cursor jobs =
        step->is_restore ? store_select_live(search->source, TABLE_JOBS)
                         : select_unfinished(search->source);
    AUTO(store_cursor_end) struct store_cursor claims = store_select_claims(search->source);
    int64_t size_bytes = 0;
    int r = 0;
    for (struct job_row job; r == 0 && store_next(&jobs, &job);)
        r = convert_job(search->source, &job, &search->conversion, step->batch, &size_bytes);
    for (struct claim_row row; r == 0 && !step->is_restore && store_next(&claims, &row);) {
        row.job += search->conversion.offset;
        r = store_batch_put(step->batch, TABLE_CLAIMS, &row);
    }
    return r;
}

static int send_first(const struct search *search) {
    struct step *step = search->step;
    AUTO(store_cursor_end) struct store_cursor settings =
        store_select_live(search->source, TABLE_SETTINGS);
    AUTO_FREE char *newest = text_format("%" PRId64, store_newest_id(search->source));
    int r = newest ? put_first_jobs(search) : -ENOMEM;
    if (r == 0)
        r = step->is_restore ? forget_undrains(search) : reserve_ids(search);
    for (struct setting_row row; r == 0 && store_next(&settings, &row);)
        r = convert_setting(search, &row);
    if (r == 0 && step->is_restore)
        r = put_setting(step->batch, SETTING_RESTORED_UP_TO, newest);
    for (size_t i = 0; r == 0 && i < step->n_orders; i++)
        r = add_order(search, &step->orders[i]);
    const struct taken taken = {true, search->conversion.offset, step->is_restore ? 1 : 0};
    return r < 0 ? r : backup_put_taken(step->batch, search->id.text, taken);
}

static int put_table(const struct search *search, enum table_id table) {
    AUTO(store_cursor_end) struct store_cursor cursor = store_select_all(search->source, table);
    int r = 0;
    for (union any_row row; r == 0 && store_next(&cursor, &row);)
        r = store_batch_put(search->step->batch, table, &row);
    return r;
}

static int send_history(const struct search *search, struct taken taken) {
    struct step *step = search->step;
    const job_id_t newest = store_newest_id(search->source);
    AUTO(store_cursor_end) struct store_cursor jobs = store_select_jobs(
        search->source, &(struct job_filter){.first_id = taken.next_job, .with_ended = true});
    int64_t size_bytes = 0;
    int r = 0;
    taken.next_job = 0;
    for (struct job_row job; r == 0 && taken.next_job == 0 && store_next(&jobs, &job);) {
        if (size_bytes >= HISTORY_PART_BYTES)
            taken.next_job = job.id;
        else if (job.ended != ROW_NULL && MAX(job.id, job.last_id) < newest)
            r = convert_job(search->source, &job, &search->conversion, step->batch, &size_bytes);
    }
    if (r == 0 && taken.next_job == 0)
        r = put_table(search, TABLE_OUTSIDE_USE);
    if (r == 0 && taken.next_job == 0)
        r = put_table(search, TABLE_SAMPLES);
    return r < 0 ? r : backup_put_taken(step->batch, search->id.text, taken);
}

/* ---- The source ---- */

static int delete_rows(struct store_batch *batch, struct store_cursor selected) {
    AUTO(store_cursor_end) struct store_cursor cursor = selected;
    int r = 0;
    for (union any_row row; r == 0 && store_next(&cursor, &row);)
        r = store_batch_delete(batch, cursor.table, &row);
    return r;
}

static int delete_job(struct store_reader *source, struct store_batch *batch,
                      const struct job_row *job) {
    /* Only the keys count, and the rest of a launch is large. */
    int r = store_batch_delete(batch, TABLE_LAUNCHES, &(struct launch_row){.job = job->id});
    if (r == 0)
        r = delete_rows(batch, store_select_tasks(source, job->id, 0, INT64_MAX));
    if (r == 0)
        r = delete_rows(batch, store_select_attempts(source, job->id, 0, INT64_MAX));
    return r < 0 ? r : store_batch_delete(batch, TABLE_JOBS, job);
}

static int finish(const struct search *search, struct taken taken) {
    struct step *step = search->step;
    struct handover_outcome *outcome = &step->outcome;
    AUTO(store_cursor_end) struct store_cursor jobs = select_unfinished(search->source);
    int r = 0;
    step->is_last = true;
    outcome->offset = taken.offset;
    for (struct job_row job; r == 0 && !step->is_restore && store_next(&jobs, &job);) {
        outcome->first_job = outcome->first_job != 0 ? outcome->first_job : job.id;
        outcome->last_job = MAX(job.id, job.last_id);
        r = delete_job(search->source, step->batch, &job);
    }
    return r < 0 ? r : delete_rows(step->batch, store_select_claims(search->source));
}

static int read_id(struct search *search) {
    const struct step *step = search->step;
    if (!step->is_restore)
        return joining_read(step->state_directory, &search->id);
    return backup_read_id(search->source, SETTING_BACKUP_ID, &search->id) ? 0 : -EBADMSG;
}

static int find(struct search *search) {
    struct step *step = search->step;
    int r = read_id(search);
    if (r < 0 && r != -ENOENT)
        return r;
    const struct taken taken = backup_read_taken(search->copy, search->id.text);
    search->conversion.node = backup_is_of_cluster(search->source) ? NULL : step->node;
    if (taken.has_begun)
        return taken.next_job == 0 ? finish(search, taken) : send_history(search, taken);
    plan(search);
    step->is_last = step->outcome.result != HANDOVER_DONE;
    if (step->is_last)
        return 0;
    if (r == -ENOENT)
        r = joining_begin(step->state_directory, &search->id);
    return r < 0 ? r : send_first(search);
}

int step_find(struct step *step) {
    AUTO(store_reader_release) struct store_reader *source = store_reader_acquire(step->source);
    AUTO(store_reader_release) struct store_reader *copy = store_reader_acquire(step->copy);
    step->batch = store_batch_new();
    step->keys = json_object();
    const int r = step->batch && step->keys
                      ? find(&(struct search){.step = step, .source = source, .copy = copy})
                      : -ENOMEM;
    return store_reader_failure(source) || store_reader_failure(copy) ? -EIO : r;
}
