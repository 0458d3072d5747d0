/* GetJob and ListJobs: read from the store off the loop, then completed with live figures. */
#include "agent/api/jobs.h"

#include "agent/api/access.h"
#include "agent/api/encoded.h"
#include "agent/api/job-json.h"
#include "agent/api/sampling.h"
#include "agent/controller/records.h"
#include "agent/store/job-order.h"
#include "base/clock.h"
#include "model/limits.h"
#include "model/timeline.h"

/* By this age a task has figures, even from a node of a cluster. */
#define FIGURES_DUE_USEC (10 * USEC_PER_SEC)

enum {
    DEFAULT_LIMIT = 50,
    OFFSET_MAX = 10000, /* the jobs before a page must be sorted too */
};

/* The figures that call_sample_jobs() has read. NULL if it does not run, or has none yet. */
static const struct attempt_usage *sampled_usage(const struct attempt *attempt) {
    return attempt && attempt->phase == ATTEMPT_RUNNING && attempt->sampled != 0
               ? &attempt->outcome.usage
               : NULL;
}

static int set_live_usage(const struct controller *controller, const struct job *job,
                          const json_t *task) {
    const json_t *attempts = json_member(task, "attempts");
    json_t *last = json_array_get(attempts, json_array_size(attempts) - 1);
    uint32_t number;
    const struct task *live =
        task_number(job->indices, json_integer_value(json_member(task, "index")), &number)
            ? controller_find_task(controller, job, number)
            : NULL;
    const struct attempt_usage *usage = live ? sampled_usage(live->attempt) : NULL;
    if (!usage ||
        live->attempt->order.id.attempt != json_integer_value(json_member(last, "attempt")))
        return 0;
    struct attempt_row row;
    usage_to_row(usage, &row);
    if (usage->memory_bytes != FIGURE_UNKNOWN &&
        json_object_set_new(last, "memory", json_integer(usage->memory_bytes)) < 0)
        return -ENOMEM;
    return attempt_json_set_usage(last, &row);
}

/* A task that has only just started, or is just ending, has no figures. It must not hide those of
 * the others, since a busy array always has one. */
static json_t *used_json(const struct controller *controller, const struct job *job) {
    struct resources used = {0};
    bool is_known = false;
    LIST_FOREACH (const struct attempt, attempt, &job->placed, placed_link) {
        if (attempt->phase != ATTEMPT_RUNNING)
            continue;
        const struct attempt_usage *usage = sampled_usage(attempt);
        if (!usage && now_monotonic() - attempt->order.placed > FIGURES_DUE_USEC)
            return NULL;
        if (!usage || usage->memory_bytes == FIGURE_UNKNOWN ||
            attempt->recent_cpus_milli == FIGURE_UNKNOWN)
            continue;
        is_known = true;
        used.amount[RESOURCE_CPUS] += attempt->recent_cpus_milli;
        used.amount[RESOURCE_MEMORY] += usage->memory_bytes;
    }
    return is_known ? json_from_resources(controller_resource_names(controller), &used) : NULL;
}

/* After an update the job shows what its tasks run with, and `next` has what was asked for. */
static int set_running_terms(const struct controller *controller, const struct job *job,
                             json_t *object) {
    const struct attempt *attempt = job_find_earlier_attempt(job);
    if (!attempt)
        return 0;
    const struct json_field fields[] = {
        {"next",
         json_pack("{sO sO sO? sO}", "queue", json_member(object, "queue"), "request",
                   json_member(object, "request"), "time_limit", json_member(object, "time_limit"),
                   "no_preempt", json_member(object, "no_preempt"))},
        {"queue", json_from_bytes(attempt->queue)},
        {"request", json_from_resources(controller_resource_names(controller),
                                        &attempt->order.booking.resources)},
        {"time_limit", attempt->order.time_limit == USEC_NEVER
                           ? json_null()
                           : json_from_usec(attempt->order.time_limit)},
        {"no_preempt", json_boolean(attempt->no_preempt)},
    };
    return json_set_fields(object, fields, ARRAY_SIZE(fields));
}

static enum authority authority_over(const struct call *call, const struct job *job,
                                     const json_t *object) {
    if (job)
        return caller_as_actor(call, job).authority;
    return caller_authority(call, (uid_t)json_integer_value(json_member(object, "uid")),
                            json_member_text(object, "user"), json_member_text(object, "queue"));
}

static int complete(const struct call *call, json_t *object) {
    const struct controller *controller = call->controller;
    const struct job *job =
        controller_find_job(controller, json_integer_value(json_member(object, "id")));
    const json_t *tasks = json_member(object, "tasks");
    if (job && save_failure(controller) &&
        json_object_update_new(object, live_job_json(controller, job)) < 0)
        return -ENOMEM;
    int r = 0;
    for (size_t i = 0; job && r == 0 && i < json_array_size(tasks); i++)
        r = set_live_usage(controller, job, json_array_get(tasks, i));
    if (job)
        (void)json_object_set_new(object, "used", used_json(controller, job));
    if (job && r == 0)
        r = set_running_terms(controller, job, object);
    if (authority_over(call, job, object) == AUTHORITY_NONE)
        job_json_redact(object);
    return r;
}

/* Sets `next_started` if a task from `next_task` on has an attempt. */
static int add_next_started(json_t *job, job_id_t id, struct store_reader *reader) {
    const json_t *next_task = json_member(job, "next_task");
    if (!next_task)
        return 0;
    AUTO(store_cursor_end) struct store_cursor cursor =
        store_select_attempts(reader, id, json_integer_value(next_task), INT64_MAX);
    struct attempt_row row;
    return store_next(&cursor, &row) &&
                   json_object_set_new(job, "next_started", json_integer(row.task)) < 0
               ? -ENOMEM
               : 0;
}

static int add_details(const struct call *call, json_t *job, const struct job_row *row,
                       struct store_reader *reader) {
    int r = job_json_add_tasks(job, row, reader, call_integer(call, "first_task", 0),
                               (int)call_integer(call, "max_tasks", LIMIT_PAGE_ITEMS));
    if (r >= 0)
        r = add_next_started(job, row->id, reader);
    if (r >= 0)
        r = timeline_set(job, json_member(job, "tasks"));
    return r < 0 ? r : job_json_add_launch(job, row, reader);
}

/* Moves a member of the job, or null, to the answer. */
static bool move_up(json_t *answer, json_t *job, const char *key) {
    json_t *value = json_member(job, key);
    const bool is_set = json_object_set(answer, key, value ? value : json_null()) == 0;
    (void)json_object_del(job, key);
    return is_set;
}

void query_get_job(struct call *call, struct store_reader *reader) {
    query_job_with(call, reader, add_details);
    json_t *job = json_member(call->result, "job");
    if (job &&
        !(move_up(call->result, job, "next_task") && move_up(call->result, job, "next_started")))
        json_decref(MOVE(call->result));
}

static void answer_job(struct call *call) {
    const int r = complete(call, json_member(call->result, "job"));
    call_reply(call, r < 0 ? NULL : MOVE(call->result));
}

static void sample_job(struct call *call) {
    json_t *job = json_member(call->result, "job");
    if (!job) {
        call_fail_no_job(call, call_integer(call, "id", 0));
        return;
    }
    AUTO_JSON json_t *jobs = json_pack("[O]", job);
    call_sample_jobs(call, jobs, answer_job);
}

static void get_job(struct call *call) {
    call_query(call, query_get_job, sample_job);
}

const struct method method_get_job = {
    .name = "GetJob",
    .run = get_job,
    .changes_nothing = true,
    .needs_names = true,
    .parameters = PARAMETERS(PARAMETER_JOB_ID, {"first_task", FIELD_INTEGER, 0, INT64_MAX, false},
                             {"max_tasks", FIELD_INTEGER, 0, LIMIT_PAGE_ITEMS, false},
                             {"before_cluster", FIELD_FLAG, 0, 0, false}),
};

/* An answer for another node, or from the archive, is worked on further. */
static bool is_answered_directly(const struct call *call) {
    return call->connection && call->controller;
}

/* Whether complete() has nothing to add or to take out, so long as the database is written. */
static bool is_complete(const struct job_row *row, const json_t *job) {
    return row->counts[JOB_RUNNING] + row->counts[JOB_SUSPENDED] == 0 &&
           !job_json_has_private_message(job);
}

/* Returns how many items that adds to the page. */
static int append_job(const struct call *call, json_t *jobs, const struct job_row *row,
                      struct store_reader *reader) {
    AUTO_JSON json_t *job = job_json(row);
    const int n_items = job && call_flag(call, "with_tasks")
                            ? job_json_add_tasks(job, row, reader, 0, LIMIT_PAGE_ITEMS)
                            : 1;
    if (!job || n_items < 0)
        return -ENOMEM;
    json_t *item =
        is_answered_directly(call) && is_complete(row, job) ? encoded_new(job) : MOVE(job);
    return json_array_append_new(jobs, item) < 0 ? -ENOMEM : n_items;
}

static json_t *list_from_id(const struct call *call, const struct job_filter *filter,
                            struct store_reader *reader) {
    AUTO(store_cursor_end) struct store_cursor cursor = store_select_jobs(reader, filter);
    AUTO_JSON json_t *jobs = json_array();
    json_t *next_id = json_null();
    struct job_row row;
    for (int n_items = 0; store_next(&cursor, &row);) {
        if (n_items >= LIMIT_PAGE_ITEMS) {
            next_id = json_integer(row.id);
            break;
        }
        const int n_added = append_job(call, jobs, &row, reader);
        if (n_added < 0)
            return NULL;
        n_items += n_added;
    }
    return json_pack("{sO so}", "jobs", jobs, "next_id", next_id);
}

static json_t *list_in_order(const struct call *call, const struct job_filter *filter,
                             enum job_order order, struct store_reader *reader) {
    const size_t begin = (size_t)call_integer(call, "offset", 0);
    const size_t end = begin + (size_t)call_integer(call, "limit", DEFAULT_LIMIT);
    const size_t max_ids = MAX(end, OFFSET_MAX + 1);
    AUTO_FREE job_id_t *ids = calloc(max_ids, sizeof(*ids));
    if (!ids)
        return NULL;
    const bool is_descending = call_flag(call, "descending");
    const size_t count =
        store_order_jobs(reader, filter, JOB_ORDER_ID, is_descending, ids, max_ids);
    /* Sorting for one page costs much less than for all that are counted. */
    if (order != JOB_ORDER_ID && count > begin)
        (void)store_order_jobs(reader, filter, order, is_descending, ids, end);
    AUTO_JSON json_t *jobs = json_array();
    for (size_t i = begin; i < MIN(end, count); i++) {
        AUTO(store_cursor_end) struct store_cursor cursor = store_select_job(reader, ids[i]);
        struct job_row row;
        if (!store_next(&cursor, &row) || append_job(call, jobs, &row, reader) < 0)
            return NULL;
    }
    return json_pack("{sO sn sI}", "jobs", jobs, "next_id", "total",
                     (json_int_t)MIN(count, OFFSET_MAX + 1));
}

void query_list_jobs(struct call *call, struct store_reader *reader) {
    const char *state = json_member_text(call->parameters, "state");
    const int order = WORD_FIND(job_order_names, json_member_text(call->parameters, "order"));
    AUTO_FREE char *search = json_to_bytes(call_parameter(call, "search"));
    if (!search && call_parameter(call, "search"))
        return;
    const bool is_final = state && job_state_is_final(WORD_FIND(job_state_names, state));
    const struct job_filter filter = {
        .first_id = call_integer(call, "first_id", 0),
        .with_ended = is_final || (call_flag(call, "all") && !(state && order >= 0)),
        .ended_since = json_to_usec(call_parameter(call, "since")),
        .user = json_member_text(call->parameters, "user"),
        .queue = json_member_text(call->parameters, "queue"),
        .state = state,
        .search = search,
    };
    call->result = order < 0 ? list_from_id(call, &filter, reader)
                             : list_in_order(call, &filter, order, reader);
}

static void answer_jobs(struct call *call) {
    json_t *jobs = json_member(call->result, "jobs");
    int r = save_failure(call->controller) ? encoded_decode_all(jobs) : 0;
    for (size_t i = 0; r == 0 && i < json_array_size(jobs); i++)
        if (json_is_object(json_array_get(jobs, i)))
            r = complete(call, json_array_get(jobs, i));
    if (r < 0 || !is_answered_directly(call)) {
        call_reply(call, r < 0 ? NULL : MOVE(call->result));
        return;
    }
    json_t *answer = encoded_answer(call->result, "jobs");
    if (answer)
        call_finish(call, answer);
    else
        call_fail_errno(call, -ENOMEM);
}

static void sample_jobs(struct call *call) {
    call_sample_jobs(call, json_member(call->result, "jobs"), answer_jobs);
}

bool call_check_state(struct call *call) {
    const char *state = json_member_text(call->parameters, "state");
    if (!state || WORD_FIND(job_state_names, state) >= 0)
        return true;
    call_fail(call, ERROR_INVALID_REQUEST,
              "\"%s\" is no state: they are waiting, held, running, suspended, succeeded, "
              "failed and cancelled.",
              state);
    return false;
}

static bool check_order(struct call *call) {
    const char *order = json_member_text(call->parameters, "order");
    if (order && WORD_FIND(job_order_names, order) < 0)
        call_fail(call, ERROR_INVALID_REQUEST,
                  "\"%s\" is no order: they are id, name, user, queue, state, started and ended.",
                  order);
    else if (order && (call_parameter(call, "first_id") || call_flag(call, "with_tasks")))
        call_fail(call, ERROR_INVALID_REQUEST,
                  "`first_id` and `with_tasks` do not go with `order`.");
    else if (!order && (call_flag(call, "descending") || call_parameter(call, "offset") ||
                        call_parameter(call, "limit")))
        call_fail(call, ERROR_INVALID_REQUEST,
                  "`descending`, `offset` and `limit` need an `order`.");
    else
        return true;
    return false;
}

/* By id and without a filter, a page ends after the first few jobs. */
static bool scans_history(const struct call *call) {
    static const char *const filters[] = {"search", "user", "queue", "state", "since"};
    const char *order = json_member_text(call->parameters, "order");
    bool scans = order && WORD_FIND(job_order_names, order) != JOB_ORDER_ID;
    for (size_t i = 0; order && i < ARRAY_SIZE(filters); i++)
        scans = scans || call_parameter(call, filters[i]);
    return scans;
}

static void list_jobs(struct call *call) {
    call->scans_history = scans_history(call);
    call->lists_pages = !call_parameter(call, "order");
    if (call_check_state(call) && check_order(call))
        call_query(call, query_list_jobs, sample_jobs);
}

const struct method method_list_jobs = {
    .name = "ListJobs",
    .run = list_jobs,
    .changes_nothing = true,
    .needs_names = true,
    .parameters = PARAMETERS(
        {"all", FIELD_FLAG, 0, 0, false}, {"user", FIELD_TEXT, 1, LIMIT_NAME_BYTES, false},
        {"queue", FIELD_TEXT, 1, LIMIT_NAME_BYTES, false},
        {"state", FIELD_TEXT, 1, LIMIT_NAME_BYTES, false},
        {"first_id", FIELD_INTEGER, 0, INT64_MAX, false},
        {"since", FIELD_DURATION, 0, 100 * SECONDS_MAX, false},
        {"with_tasks", FIELD_FLAG, 0, 0, false}, {"search", FIELD_TEXT, 0, LIMIT_NAME_BYTES, false},
        {"order", FIELD_TEXT, 1, LIMIT_NAME_BYTES, false}, {"descending", FIELD_FLAG, 0, 0, false},
        {"offset", FIELD_INTEGER, 0, OFFSET_MAX, false},
        {"limit", FIELD_INTEGER, 1, LIMIT_PAGE_ITEMS, false}),
};
