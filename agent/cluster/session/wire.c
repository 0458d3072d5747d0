#include "agent/cluster/session/wire.h"

#include "agent/cluster/session/format.h"
#include "base/clock.h"
#include "base/macro.h"
#include "model/limits.h"

#include <stdio.h>
#include <string.h>

static int64_t integer_of(const json_t *object, const char *key) {
    return json_integer_value(json_member(object, key));
}

static bool flag_of(const json_t *object, const char *key) {
    return json_is_true(json_member(object, key));
}

static enum end_reason reason_of(const json_t *object, const char *key) {
    return MAX(WORD_FIND(end_reason_names, json_member_text(object, key)), END_NONE);
}

static int text_of(const json_t *object, const char *key, char **ret_text) {
    *ret_text = json_to_bytes(json_member(object, key));
    return *ret_text || !json_member_text(object, key) ? 0 : -ENOMEM;
}

static int load(const char *text, json_t **ret_object) {
    errno = 0;
    *ret_object = json_loads(text, 0, NULL);
    return json_is_object(*ret_object) ? 0 : errno == ENOMEM ? -ENOMEM : -EBADMSG;
}

static json_t *time_left_json(usec_t moment) {
    return moment == USEC_NEVER ? json_null() : json_integer(MAX(moment - now_monotonic(), 0));
}

static usec_t moment_of(const json_t *object, const char *key) {
    return json_member(object, key) ? usec_add(now_monotonic(), MAX(integer_of(object, key), 0))
                                    : USEC_NEVER;
}

/* In the vector's own units, so that nothing is rounded. */
static json_t *vector_json(const struct resource_names *names, const int64_t values[RESOURCE_MAX]) {
    AUTO_JSON json_t *object = json_object();
    for (int i = 0; i < names->count; i++)
        if (values[i] != 0 &&
            json_object_set_new(object, names->name[i], json_integer(values[i])) < 0)
            return NULL;
    return MOVE(object);
}

static void read_vector(const json_t *object, const struct resource_names *names,
                        int64_t ret_values[RESOURCE_MAX]) {
    for (int i = 0; i < RESOURCE_MAX; i++)
        ret_values[i] = i < names->count ? integer_of(object, names->name[i]) : 0;
}

json_t *profile_to_json(const struct profile *profile, const struct node_status *status) {
    int64_t is_devices[RESOURCE_MAX];
    for (int i = 0; i < RESOURCE_MAX; i++)
        is_devices[i] = status->is_devices[i];
    const struct json_field fields[] = {
        {"version", json_string(CAPSCHED_VERSION)},
        {"format", json_integer(profile->format)},
        {"incarnation", json_integer((json_int_t)profile->incarnation)},
        {"last_boot", json_integer(profile->last_boot_realtime)},
        {"policy_digest", json_integer((json_int_t)profile->policy_digest)},
        {"lost_after", json_integer(profile->lost_after)},
        {"last_own_job", json_integer(profile->last_own_job)},
        {"capacity", vector_json(&status->names, status->capacity.amount)},
        {"is_devices", vector_json(&status->names, is_devices)},
        {"fault", json_from_bytes(status->fault)},
        {"is_checking", json_boolean(status->is_checking)},
        {"config_refused", json_boolean(profile->config_refused)},
        {"short_of_memory", json_boolean(status->short_of_memory)},
        {"swap", json_integer(status->swap_bytes)},
        {"leftovers", status->leftovers ? json_incref(status->leftovers) : json_object()},
        {"outside", status->outside ? json_incref(status->outside) : json_null()},
    };
    return JSON_FROM_FIELDS(fields);
}

int profile_parse(const char *text, const struct resource_names *names, struct profile *ret_profile,
                  struct node_status *ret_status) {
    AUTO_JSON json_t *object = NULL;
    AUTO_FREE char *fault = NULL;
    int r = load(text, &object);
    if (r == 0)
        r = text_of(object, "fault", &fault);
    *ret_profile = (struct profile){
        .format = format_of(object),
        .incarnation = (uint64_t)integer_of(object, "incarnation"),
        .last_boot_realtime = integer_of(object, "last_boot"),
        .policy_digest = (uint64_t)integer_of(object, "policy_digest"),
        .lost_after = integer_of(object, "lost_after"),
        .last_own_job = integer_of(object, "last_own_job"),
        .config_refused = flag_of(object, "config_refused"),
    };
    *ret_status = (struct node_status){
        .names = *names,
        .is_checking = flag_of(object, "is_checking"),
        .short_of_memory = flag_of(object, "short_of_memory"),
        .swap_bytes = MAX(integer_of(object, "swap"), 0),
        .leftovers = json_incref(json_member(object, "leftovers")),
        .outside = json_incref(json_member(object, "outside")),
    };
    (void)snprintf(ret_status->fault, sizeof(ret_status->fault), "%s", fault ? fault : "");
    const char *name;
    const json_t *amount;
    json_object_foreach (json_member(object, "capacity"), name, amount)
        if (r >= 0)
            r = json_integer_value(amount) < 0 ? -EBADMSG
                                               : resource_intern(&ret_status->names, name);
    read_vector(json_member(object, "capacity"), &ret_status->names, ret_status->capacity.amount);
    for (int i = 0; i < ret_status->names.count; i++)
        ret_status->is_devices[i] =
            integer_of(json_member(object, "is_devices"), ret_status->names.name[i]) != 0;
    return MIN(r, 0);
}

json_t *order_launch_to_json(const struct order *order) {
    const struct job_launch *launch = order->start->launch;
    return json_pack("{so so so so}", "user", json_from_bytes(order->start->user), "description",
                     job_description_for_node(launch), "environment",
                     json_from_strings(launch->environment), "script",
                     json_from_bytes(launch->script));
}

json_t *order_terms_to_json(const struct order *order, const struct resource_names *names,
                            uint64_t incarnation) {
    const struct attempt_booking *booking = &order->booking;
    int64_t masks[RESOURCE_MAX];
    memcpy(masks, booking->devices.mask, sizeof(masks));
    const struct json_field fields[] = {
        {"job", json_integer(order->id.job)},
        {"task", json_integer(order->id.task)},
        {"attempt", json_integer(order->id.attempt)},
        {"incarnation", json_integer((json_int_t)incarnation)},
        {"fenced", json_boolean(order->is_fenced)},
        {"elastic", json_boolean(order->is_elastic)},
        {"placed", json_integer(now_realtime())},
        {"queue", json_string(booking->queue)},
        {"resources", vector_json(names, booking->resources.amount)},
        {"devices", vector_json(names, masks)},
        {"time_limit", json_integer(order->time_limit)},
        {"grace", json_integer(order->grace)},
        {"warn_signal", json_integer(order->warn_signal)},
        {"output", json_from_bytes(order->start->output_path)},
        {"error", json_from_bytes(order->start->error_path)},
        {"append", json_boolean(order->start->append)},
        {"task_id", json_integer(order->start->task_id)},
        {"caller", json_from_bytes(order->start->caller)},
    };
    return JSON_FROM_FIELDS(fields);
}

int terms_set_resources(json_t *terms, const struct resource_names *names,
                        const struct resources *resources) {
    return json_object_set_new(terms, "resources", vector_json(names, resources->amount)) < 0
               ? -ENOMEM
               : 0;
}

int terms_set_time_limit(json_t *terms, usec_t time_limit) {
    return json_object_set_new(terms, "time_limit", json_integer(time_limit)) < 0 ? -ENOMEM : 0;
}

static json_t *suspension_json(const struct suspension *suspension) {
    if (suspension->count == 0)
        return json_null();
    return json_pack("{si sI sI sI sI si}", "depth", (int)suspension->depth, "count",
                     (json_int_t)suspension->count, "since",
                     (json_int_t)(now_realtime() - (now_monotonic() - suspension->since)),
                     "earlier", (json_int_t)suspension->earlier, "kept",
                     (json_int_t)suspension->kept, "purpose", (int)suspension->purpose);
}

/* From the wall clock, which is all that two machines share. */
static usec_t past_moment_of(const json_t *object, const char *key) {
    return now_monotonic() - MAX(now_realtime() - integer_of(object, key), 0);
}

static struct suspension suspension_of(const json_t *object) {
    const int64_t depth = integer_of(object, "depth");
    const int64_t purpose = integer_of(object, "purpose");
    return (struct suspension){
        .depth = (enum suspension_depth)MIN(MAX(depth, SUSPENSION_NONE), SUSPENSION_IN_SWAP),
        .count = (uint32_t)integer_of(object, "count"),
        .since = object ? past_moment_of(object, "since") : 0,
        .earlier = integer_of(object, "earlier"),
        .kept = integer_of(object, "kept"),
        .purpose = (enum suspension_purpose)MIN(MAX(purpose, 0), SUSPENSION_PURPOSE_COUNT - 1),
    };
}

json_t *order_to_json(const struct order *order, json_t *terms) {
    const struct stop *stop = &order->stop;
    AUTO_JSON json_t *signals = json_array();
    for (int64_t i = 0; i < MIN(order->signals.count, SIGNALS_KEPT); i++)
        if (json_array_append_new(signals, json_integer(order->signals.latest[i])) < 0)
            return NULL;
    return json_pack("{sO sb sb ss? so si so sI sO so}", "terms", terms, "borrowed",
                     order->booking.borrowed, "frozen", order->frozen, "stop",
                     end_reason_names[stop->reason], "stop_cause", json_from_bytes(stop->cause),
                     "stop_signal", stop->signal, "kill_in", time_left_json(stop->kill_at),
                     "n_signals", (json_int_t)order->signals.count, "signals", signals,
                     "suspension", suspension_json(&order->suspension));
}

int order_parse(const char *text, struct order *ret_order, json_t **ret_terms) {
    AUTO_JSON json_t *object = NULL;
    AUTO_FREE char *stop_cause = NULL;
    int r = load(text, &object);
    if (r == 0)
        r = text_of(object, "stop_cause", &stop_cause);
    json_t *terms = json_member(object, "terms");
    if (r < 0 || !json_member_text(terms, "queue"))
        return r < 0 ? r : -EBADMSG;
    *ret_order = (struct order){
        .id = {integer_of(terms, "job"), (uint32_t)integer_of(terms, "task"),
               (uint32_t)integer_of(terms, "attempt")},
        .placed = past_moment_of(terms, "placed"),
        .time_limit = integer_of(terms, "time_limit"),
        .grace = integer_of(terms, "grace"),
        .warn_signal = (int)integer_of(terms, "warn_signal"),
        .is_fenced = flag_of(terms, "fenced"),
        .is_elastic = flag_of(terms, "elastic"),
        .booking = {.queue = json_member_text(terms, "queue"),
                    .borrowed = flag_of(object, "borrowed")},
        .frozen = flag_of(object, "frozen"),
        .suspension = suspension_of(json_member(object, "suspension")),
        .stop = {.reason = reason_of(object, "stop"),
                 .signal = (int)integer_of(object, "stop_signal"),
                 .kill_at = moment_of(object, "kill_in")},
        .signals.count = MAX(integer_of(object, "n_signals"), 0),
    };
    (void)snprintf(ret_order->stop.cause, sizeof(ret_order->stop.cause), "%s",
                   stop_cause ? stop_cause : "");
    for (size_t i = 0; i < SIGNALS_KEPT; i++)
        ret_order->signals.latest[i] =
            (int)json_integer_value(json_array_get(json_member(object, "signals"), i));
    *ret_terms = json_incref(terms);
    return 0;
}

void terms_read_resources(const json_t *terms, const struct resource_names *names,
                          struct attempt_booking *booking) {
    int64_t masks[RESOURCE_MAX];
    read_vector(json_member(terms, "resources"), names, booking->resources.amount);
    read_vector(json_member(terms, "devices"), names, masks);
    memcpy(booking->devices.mask, masks, sizeof(masks));
}

uint64_t terms_incarnation(const json_t *terms) {
    return (uint64_t)integer_of(terms, "incarnation");
}

job_id_t terms_task_id(const json_t *terms) {
    return MAX(integer_of(terms, "task_id"), integer_of(terms, "job"));
}

const char *terms_caller(const json_t *terms) {
    return json_member_text(terms, "caller");
}

int terms_read_output(const json_t *terms, char **ret_output, char **ret_error, bool *ret_append) {
    *ret_append = flag_of(terms, "append");
    const int r = text_of(terms, "output", ret_output);
    return r < 0 ? r : text_of(terms, "error", ret_error);
}

/* A new figure goes at the end. */
static const size_t usage_offsets[] = {
    offsetof(struct attempt_usage, cpu_time),
    offsetof(struct attempt_usage, memory_bytes),
    offsetof(struct attempt_usage, peak_memory_bytes),
    offsetof(struct attempt_usage, peak_memory_without_cache_bytes),
    offsetof(struct attempt_usage, peak_vmem_bytes),
    offsetof(struct attempt_usage, read_bytes),
    offsetof(struct attempt_usage, written_bytes),
    offsetof(struct attempt_usage, cpu_wait),
    offsetof(struct attempt_usage, disk_wait),
};

json_t *usage_to_json(const struct attempt_usage *usage) {
    AUTO_JSON json_t *figures = json_array();
    for (size_t i = 0; i < ARRAY_SIZE(usage_offsets); i++) {
        int64_t figure;
        memcpy(&figure, (const char *)usage + usage_offsets[i], sizeof(figure));
        if (json_array_append_new(figures, json_integer(figure)) < 0)
            return NULL;
    }
    return MOVE(figures);
}

struct attempt_usage usage_from_json(const json_t *figures) {
    struct attempt_usage usage = usage_unknown;
    for (size_t i = 0; i < MIN(ARRAY_SIZE(usage_offsets), json_array_size(figures)); i++) {
        const int64_t figure = json_integer_value(json_array_get(figures, i));
        memcpy((char *)&usage + usage_offsets[i], &figure, sizeof(figure));
    }
    return usage;
}

static json_t *outcome_json(const struct attempt_outcome *outcome) {
    return json_pack("{ss? si sb sI si si so so}", "reason", end_reason_names[outcome->reason],
                     "obstacle", (int)outcome->obstacle, "never_ran", outcome->never_ran, "ended",
                     (json_int_t)outcome->ended_realtime, "exit_code", outcome->exit_code, "signal",
                     outcome->signal, "message", json_from_bytes(outcome->message), "usage",
                     usage_to_json(&outcome->usage));
}

json_t *outside_orders_to_json(const struct outside_order *orders, size_t n_orders) {
    AUTO_JSON json_t *array = json_array();
    for (size_t i = 0; i < n_orders; i++) {
        const struct outside_order *order = &orders[i];
        const struct json_field fields[] = {
            {order->kind == HOLDER_USER ? "user" : "unit", json_string(order->name)},
            {"keep_memory", json_integer(order->keep_memory_bytes)},
            {"gpus", json_integer((json_int_t)order->gpus)},
            {"end_in", time_left_json(order->end_at)},
            {"for_job", json_integer(order->for_job)},
            {"for_queue", json_string(order->for_queue)},
        };
        if (json_array_append_new(array, JSON_FROM_FIELDS(fields)) < 0)
            return NULL;
    }
    return MOVE(array);
}

bool outside_order_from_json(const json_t *object, struct outside_order *ret_order) {
    const char *user = json_member_text(object, "user");
    *ret_order = (struct outside_order){
        .kind = user ? HOLDER_USER : HOLDER_UNIT,
        .name = user ?: json_member_text(object, "unit"),
        .keep_memory_bytes = integer_of(object, "keep_memory"),
        .gpus = (device_mask_t)integer_of(object, "gpus"),
        .end_at = moment_of(object, "end_in"),
        .for_job = integer_of(object, "for_job"),
        .for_queue = json_member_text(object, "for_queue"),
    };
    return ret_order->name && ret_order->for_queue && ret_order->end_at != USEC_NEVER &&
           json_is_integer(json_member(object, "keep_memory")) && ret_order->keep_memory_bytes >= 0;
}

json_t *report_to_json(const struct report *report) {
    return json_pack("{si so sI ss? so sI sI sb so}", "pid", (int)report->pid, "cgroup",
                     json_from_bytes(report->cgroup), "started",
                     (json_int_t)report->started_realtime, "stopping",
                     end_reason_names[report->stopping], "kill_in", time_left_json(report->kill_at),
                     "paged_out_in", (json_int_t)report->paged_out_in, "needed_memory",
                     (json_int_t)report->needed_memory_bytes, "stuck", report->is_stuck, "outcome",
                     report->has_ended ? outcome_json(&report->outcome) : json_null());
}

int report_parse(const char *text, struct report *ret) {
    AUTO_JSON json_t *object = NULL;
    int r = load(text, &object);
    const json_t *outcome = json_member(object, "outcome");
    const enum end_reason reason = reason_of(outcome, "reason");
    *ret = (struct report){
        .pid = (pid_t)integer_of(object, "pid"),
        .started_realtime = integer_of(object, "started"),
        .stopping = reason_of(object, "stopping"),
        .kill_at = moment_of(object, "kill_in"),
        .paged_out_in = (uint32_t)integer_of(object, "paged_out_in"),
        .needed_memory_bytes = MIN(integer_of(object, "needed_memory"), LIMIT_AMOUNT),
        .is_stuck = flag_of(object, "stuck"),
        .has_ended = outcome != NULL,
        .outcome = {.reason = reason == END_NONE ? END_SIGNALED : reason, /* a later release's */
                    .never_ran = flag_of(outcome, "never_ran"),
                    .obstacle = (enum obstacle)integer_of(outcome, "obstacle"),
                    .ended_realtime = integer_of(outcome, "ended"),
                    .exit_code = (int)integer_of(outcome, "exit_code"),
                    .signal = (int)integer_of(outcome, "signal"),
                    .usage = usage_from_json(json_member(outcome, "usage"))},
    };
    char *cgroup = NULL;
    char *message = NULL;
    if (r == 0)
        r = text_of(object, "cgroup", &cgroup);
    if (r == 0)
        r = text_of(outcome, "message", &message);
    ret->cgroup = cgroup;
    ret->outcome.message = message;
    return r;
}

void report_clear(struct report *report) {
    free((char *)MOVE(report->cgroup));
    free((char *)MOVE(report->outcome.message));
}
