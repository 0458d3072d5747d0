/* GetHistory: the stored samples of the queues, with those that are still in memory. */
#include "agent/api/methods.h"
#include "agent/controller/queue-history.h"
#include "agent/store/samples.h"
#include "base/clock.h"
#include "base/text.h"
#include "model/limits.h"

struct copied_sample {
    struct list link;
    struct sample sample;
    char path[];
};

/* The thread that reads the store has this to itself. */
struct history_query {
    struct chart_axis axis;
    struct list in_memory;
    usec_t now;
};

static void history_query_free(void *userdata) {
    struct history_query *query = userdata;
    LIST_FOREACH (struct copied_sample, copy, &query->in_memory, link)
        free(copy);
    free(query);
}

static int copy_sample(const char *path, size_t step, const struct sample *sample, void *userdata) {
    struct history_query *query = userdata;
    if (step != query->axis.sample_step || sample->started >= chart_axis_end(&query->axis))
        return 0;
    const size_t path_size = strlen(path) + 1;
    struct copied_sample *copy = malloc(sizeof(*copy) + path_size);
    if (!copy)
        return -ENOMEM;
    copy->sample = *sample;
    memcpy(copy->path, path, path_size);
    list_append(&query->in_memory, &copy->link);
    return 0;
}

static void add_queue(const struct history_query *query, struct store_reader *reader,
                      const char *path, struct chart *chart) {
    usec_t first_in_memory = USEC_NEVER;
    LIST_FOREACH (const struct copied_sample, copy, &query->in_memory, link)
        if (text_equal(copy->path, path)) {
            chart_add(chart, path, &copy->sample, copy->sample.ended - copy->sample.started);
            first_in_memory = MIN(first_in_memory, copy->sample.started);
        }
    store_sum_samples(reader, &query->axis, path, first_in_memory, chart);
}

static void query_history(struct call *call, struct store_reader *reader) {
    const struct history_query *query = call->userdata;
    const char *top = json_member_text(call->parameters, "queue");
    AUTO(chart_free) struct chart *chart = chart_new(&query->axis, top ? top : "");
    if (!chart || store_offer_sampled_queues(reader, &query->axis, chart) < 0)
        return;
    LIST_FOREACH (const struct copied_sample, copy, &query->in_memory, link)
        if (copy->sample.ended >= query->axis.start && chart_offer(chart, copy->path) < 0)
            return;
    if (chart_choose(chart) < 0)
        return;
    for (size_t i = 0; chart_path(chart, i); i++)
        add_queue(query, reader, chart_path(chart, i), chart);
    call->result = chart_json(chart, query->now);
}

static void answer_history(struct call *call) {
    call_reply(call, MOVE(call->result));
}

static void get_history(struct call *call) {
    const usec_t now = now_realtime();
    const usec_t since = json_to_usec(call_parameter(call, "since"));
    const usec_t until =
        call_parameter(call, "until") ? json_to_usec(call_parameter(call, "until")) : now;
    if (until <= since) {
        call_fail(call, ERROR_INVALID_REQUEST,
                  "`since` must be before `until`, or else before now.");
        return;
    }
    struct history_query *query = malloc(sizeof(*query));
    if (query) {
        const size_t max_points = (size_t)call_integer(call, "max_points", CHART_POINTS_DEFAULT);
        *query = (struct history_query){.axis = chart_axis_for(since, until, now, max_points),
                                        .now = now};
        list_init(&query->in_memory);
        call->userdata = query;
        call->free_userdata = history_query_free;
    }
    if (!query || queue_history_visit(call->controller, copy_sample, query) < 0)
        call_fail_errno(call, -ENOMEM);
    else
        call_query(call, query_history, answer_history);
}

const struct method method_get_history = {
    .name = "GetHistory",
    .run = get_history,
    .changes_nothing = true,
    .parameters =
        PARAMETERS({"since", FIELD_DURATION, 0, 100 * SECONDS_MAX, true},
                   {"until", FIELD_DURATION, 0, 100 * SECONDS_MAX, false},
                   {"queue", FIELD_TEXT, 0, LIMIT_NAME_BYTES, false},
                   {"max_points", FIELD_INTEGER, CHART_POINTS_MIN, CHART_POINTS_MAX, false}),
};
