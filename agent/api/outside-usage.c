/* GetOutsideUsage: the stored history of outside use, with the part that is still in memory. */
#include "agent/api/methods.h"
#include "agent/controller/outside-history.h"
#include "base/clock.h"
#include "base/text.h"
#include "model/limits.h"
#include "model/queue-path.h"

/* The thread that reads the store has this to itself. */
struct usage_query {
    usec_t since;
    usec_t until;
    const char *user;
    const char *queue;
    struct hash_table in_memory; /* the keys of the stored rows to pass over */
    struct hash_table totals;
};

static void usage_query_free(void *userdata) {
    struct usage_query *query = userdata;
    outside_sums_clear(&query->in_memory);
    outside_sums_clear(&query->totals);
    free(query);
}

static bool is_wanted(const struct usage_query *query, const struct outside_sum *sum,
                      const char *name) {
    return sum->ended_realtime > query->since && sum->started_realtime < query->until &&
           queue_path_is_within(sum->queue, query->queue) &&
           (!query->user || (!sum->is_unit && text_equal(name, query->user)));
}

/* A period that lies across a bound counts in proportion. */
static int add_to_totals(struct usage_query *query, const struct outside_sum *sum,
                         const char *name) {
    if (!is_wanted(query, sum, name))
        return 0;
    struct outside_sum *total = outside_sum_get(&query->totals, 0, sum->is_unit, name, sum->queue);
    if (!total)
        return -ENOMEM;
    const usec_t whole = sum->ended_realtime - sum->started_realtime;
    const usec_t within =
        MIN(sum->ended_realtime, query->until) - MAX(sum->started_realtime, query->since);
    const double part = within >= whole ? 1 : (double)MAX(within, 0) / (double)MAX(whole, 1);
    total->cpu_seconds += part * sum->cpu_seconds;
    total->memory_byte_seconds += part * sum->memory_byte_seconds;
    total->gpu_seconds += part * sum->gpu_seconds;
    return 0;
}

static int add_row(struct usage_query *query, const struct outside_row *row) {
    if (outside_sum_find(&query->in_memory, row->started, row->is_unit != 0, row->name, row->queue))
        return 0;
    const struct outside_sum sum = {
        .started_realtime = row->started,
        .ended_realtime = row->ended,
        .is_unit = row->is_unit != 0,
        .queue = row->queue,
        .cpu_seconds = (double)row->cpu_time / USEC_PER_SEC,
        .memory_byte_seconds = (double)row->memory_kib_seconds * KIB,
        .gpu_seconds = (double)row->gpu_time / USEC_PER_SEC,
    };
    return add_to_totals(query, &sum, row->name);
}

static json_t *total_json(const struct outside_sum *total) {
    const struct json_field fields[] = {
        {"queue", json_from_bytes(total->queue[0] ? total->queue : NULL)},
        {"user", json_from_bytes(total->is_unit ? NULL : total->name)},
        {"unit", json_from_bytes(total->is_unit ? total->name : NULL)},
        {"seconds", json_pack("{sf sf sf}", "cpus", total->cpu_seconds, "memory",
                              total->memory_byte_seconds, "gpu", total->gpu_seconds)},
    };
    return JSON_FROM_FIELDS(fields);
}

static void query_usage(struct call *call, struct store_reader *reader) {
    struct usage_query *query = call->userdata;
    AUTO(store_cursor_end) struct store_cursor cursor =
        store_select_outside_use(reader, query->since);
    for (struct outside_row row; store_next(&cursor, &row);)
        if (add_row(query, &row) < 0)
            return;
    AUTO_JSON json_t *totals = json_array();
    HASH_FOREACH (const struct outside_sum, total, &query->totals, by_key)
        if (json_array_append_new(totals, total_json(total)) < 0)
            return;
    call->result = json_pack("{sO}", "usage", totals);
}

static void answer_usage(struct call *call) {
    call_reply(call, MOVE(call->result));
}

static int add_from_memory(struct usage_query *query, struct controller *controller) {
    const struct hash_table *sums = outside_history_count_all(controller, now_monotonic());
    HASH_FOREACH (const struct outside_sum, sum, sums, by_key)
        if (!outside_sum_get(&query->in_memory, sum->started_realtime, sum->is_unit, sum->name,
                             sum->queue) ||
            add_to_totals(query, sum, sum->name) < 0)
            return -ENOMEM;
    return 0;
}

static void get_outside_usage(struct call *call) {
    struct usage_query *query = malloc(sizeof(*query));
    const json_t *until = call_parameter(call, "until");
    if (query) {
        *query = (struct usage_query){.since = json_to_usec(call_parameter(call, "since")),
                                      .until = until ? json_to_usec(until) : USEC_NEVER,
                                      .user = json_member_text(call->parameters, "user"),
                                      .queue = json_member_text(call->parameters, "queue")};
        call->userdata = query;
        call->free_userdata = usage_query_free;
    }
    if (!query || add_from_memory(query, call->controller) < 0)
        call_fail_errno(call, -ENOMEM);
    else
        call_query(call, query_usage, answer_usage);
}

const struct method method_get_outside_usage = {
    .name = "GetOutsideUsage",
    .run = get_outside_usage,
    .changes_nothing = true,
    .parameters = PARAMETERS({"user", FIELD_TEXT, 0, LIMIT_NAME_BYTES, false},
                             {"queue", FIELD_TEXT, 0, LIMIT_NAME_BYTES, false},
                             {"since", FIELD_DURATION, 0, 100 * SECONDS_MAX, false},
                             {"until", FIELD_DURATION, 0, 100 * SECONDS_MAX, false}),
};
