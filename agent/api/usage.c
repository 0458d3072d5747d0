/* GetUsage: the store's sums for a period, and what they are to be compared with. */
#include "agent/api/usage.h"

#include "agent/api/jobs.h"
#include "agent/api/methods.h"
#include "agent/api/sampling.h"
#include "agent/controller/host.h"
#include "base/clock.h"
#include "base/text.h"
#include "model/limits.h"
#include "sched/report.h"

static int decode(const struct call *call, const char *name, char **ret_text) {
    const json_t *value = call_parameter(call, name);
    return !value || (*ret_text = json_to_bytes(value)) ? 0 : -ENOMEM;
}

static void query_usage(struct call *call, struct store_reader *reader) {
    AUTO_FREE char *user = NULL;
    AUTO_FREE char *name = NULL;
    if (decode(call, "user", &user) < 0 || decode(call, "name", &name) < 0)
        return;
    const struct sampling *sampling = call->controller ? call->userdata : NULL;
    const json_t *until = call_parameter(call, "until");
    const struct usage_filter filter = {
        .since = json_to_usec(call_parameter(call, "since")),
        .until = until ? json_to_usec(until) : USEC_NEVER,
        .now = now_realtime(),
        .user = user,
        .queue = json_member_text(call->parameters, "queue"),
        .state = json_member_text(call->parameters, "state"),
        .name_pattern = name,
        .running = sampling ? sampling->uses : NULL,
        .n_running = sampling ? sampling->count : 0,
    };
    AUTO_JSON json_t *accounts = json_array();
    usec_t first;
    if (store_sum_usage(reader, &filter, accounts, &first) == 0)
        call->result = json_pack("{sO so so}", "usage", accounts, "first_started",
                                 first == ROW_NULL ? json_null() : json_from_usec(first), "now",
                                 json_from_usec(filter.now));
}

/* Like the capacity, they count nodes that are out now. A drain says nothing of last month. */
static json_t *guarantees_json(const struct controller *controller) {
    AUTO_JSON json_t *by_path = json_object();
    struct sched_queue_report queue;
    for (size_t i = 0; sched_report_queue(controller_sched(controller), i, &queue); i++) {
        struct resources guarantee = queue.known_guarantee;
        for (int r = 0; r < RESOURCE_MAX; r++)
            if (guarantee.amount[r] == UNLIMITED)
                guarantee.amount[r] = 0;
        if (queue.policy &&
            json_object_set_new(
                by_path, queue.path,
                json_from_resources(controller_resource_names(controller), &guarantee)) < 0)
            return NULL;
    }
    return MOVE(by_path);
}

static json_t *kept_since_json(const struct call *call) {
    const usec_t kept = call->context->config->keep_history;
    return kept < now_realtime() ? json_from_usec(now_realtime() - kept) : json_null();
}

static void answer_usage(struct call *call) {
    const struct hosts_total hosts = hosts_sum(call->controller);
    const struct json_field fields[] = {
        {"kept_since", kept_since_json(call)},
        {"capacity",
         json_from_resources(controller_resource_names(call->controller), &hosts.capacity)},
        {"guarantees", guarantees_json(call->controller)},
    };
    const int r = json_set_fields(call->result, fields, ARRAY_SIZE(fields));
    call_reply(call, r < 0 ? NULL : MOVE(call->result));
}

static void sum_up(struct call *call) {
    call->scans_history = true;
    call_query(call, query_usage, answer_usage);
}

static void get_usage(struct call *call) {
    const json_t *until = call_parameter(call, "until");
    if (until && json_to_usec(until) <= json_to_usec(call_parameter(call, "since")))
        call_fail(call, ERROR_INVALID_REQUEST, "`until` must be after `since`.");
    else if (call_check_state(call))
        call_sample_all(call, sum_up);
}

const struct method method_get_usage = {
    .name = "GetUsage",
    .run = get_usage,
    .changes_nothing = true,
    .parameters = PARAMETERS({"since", FIELD_DURATION, 0, 100 * SECONDS_MAX, false},
                             {"until", FIELD_DURATION, 0, 100 * SECONDS_MAX, false},
                             {"user", FIELD_TEXT, 1, LIMIT_NAME_BYTES, false},
                             {"queue", FIELD_TEXT, 1, LIMIT_NAME_BYTES, false},
                             {"state", FIELD_TEXT, 1, LIMIT_NAME_BYTES, false},
                             {"name", FIELD_TEXT, 0, LIMIT_PATH_BYTES, false}),
};

static void answer_with_archive(struct call *call) {
    AUTO_JSON json_t *answer = MOVE(call->answer);
    json_t *whole = json_member(answer, "parameters");
    const json_t *first = json_member(whole, "first_started");
    json_t *own_first = json_member(call->result, "first_started");
    int r = json_array_extend(json_member(whole, "usage"), json_member(call->result, "usage"));
    if (r == 0 && own_first && (!first || json_number_value(own_first) < json_number_value(first)))
        r = json_object_set(whole, "first_started", own_first);
    call_reply(call, r < 0 ? NULL : json_incref(whole));
}

static void add_archive(struct call *call, json_t *answer) {
    if (!answer) {
        call_fail_errno(call, -ENOMEM);
    } else if (call->archive && !json_member(answer, "error")) {
        call->answer = answer;
        call->store = call->archive;
        call_query(call, query_usage, answer_with_archive);
    } else {
        call_finish(call, answer);
    }
}

static void answer_from_copy(struct call *call) {
    const int r = json_object_set_new(call->result, "kept_since", kept_since_json(call));
    add_archive(call, r < 0 ? NULL : json_pack("{sO}", "parameters", call->result));
}

void usage_complete(struct call *call, struct store *copy, struct store *archive, json_t *answer) {
    const char *error = json_member_text(answer, "error");
    call->archive = archive;
    call->scans_history = true;
    if (!copy || !error || !text_equal(error, "org.varlink.service.MethodNotFound")) {
        add_archive(call, answer);
        return;
    }
    json_decref(answer);
    call->store = copy;
    call_query(call, query_usage, answer_from_copy);
}
