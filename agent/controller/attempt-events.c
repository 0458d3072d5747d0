#include "agent/controller/attempt-events.h"

#include "agent/controller/private.h"
#include "agent/controller/save.h"
#include "base/clock.h"
#include "base/text.h"

enum {
    EVENTS_MAX = 32
};

static int add_cause(json_t *event, const struct sched_action *action) {
    const struct sched_claimant *claimant = &action->claimant;
    if (action->reason == END_NODE_PRESSURE)
        return json_object_set_new(event, "reason", json_string(end_reason_names[action->reason]));
    if (claimant->job == 0)
        return 0;
    const struct json_field fields[] = {
        {"for_queue", json_from_bytes(claimant->queue)},
        {"for_job", json_integer(claimant->job)},
        {"ground", json_string(claim_ground_names[claimant->ground])},
    };
    return json_set_fields(event, fields, ARRAY_SIZE(fields));
}

void attempt_record_event(struct controller *controller, struct attempt *attempt, const char *kind,
                          const struct sched_action *action) {
    AUTO_JSON json_t *events =
        attempt->events ? json_loads(attempt->events, 0, NULL) : json_array();
    const char *latest =
        json_member_text(json_array_get(events, json_array_size(events) - 1), "kind");
    if (latest && text_equal(latest, kind))
        return;
    json_t *event = json_pack("{so ss}", "time", json_from_usec(now_realtime()), "kind", kind);
    if (json_array_append_new(events, event) < 0 || (action && add_cause(event, action) < 0))
        return;
    if (json_array_size(events) > EVENTS_MAX)
        (void)json_array_remove(events, 0);
    char *text = json_dumps(events, JSON_COMPACT);
    if (!text)
        return;
    free(attempt->events);
    attempt->events = text;
    if (attempt->phase == ATTEMPT_RUNNING)
        save_attempt(controller, attempt);
}
