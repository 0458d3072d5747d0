#include "agent/controller/recent-use.h"

#include "agent/controller/save.h"
#include "agent/runtime/timer.h"
#include "base/clock.h"
#include "sched/recent.h"

#include <string.h>

#define LONGEST_INTERVAL_USEC (300 * USEC_PER_SEC)
/* No sound record comes near these, and the core's sums of them stay in range. */
#define AVERAGE_MAX 0x1p63
#define TYPICAL_RUN_MAX_USEC (INT64_MAX / 4)

enum {
    /* With a short half-life, five minutes would be most of the record. */
    SAVES_PER_HALF_LIFE = 100,
    SIGNIFICANT_DIGITS = 9,
};

/* Its value is a JSON array of [queue, user, typical run, {resource: average}], in the core's units
 * and with its nulls. */
static const char setting_name[] = "recent use";

static int on_due(UNUSED sd_event_source *source, UNUSED uint64_t usec, void *userdata) {
    struct controller *controller = userdata;
    controller->recent_use_saved_at = now_monotonic();
    save_recent_use(controller);
    recent_use_review(controller);
    return 0;
}

int recent_use_init(struct controller *controller) {
    controller->recent_use_saved_at = now_monotonic();
    return MIN(timer_new(controller->event, on_due, controller, &controller->recent_use_timer), 0);
}

/* After a long idle time the moment has passed, so what has faded meanwhile is stored at once. */
void recent_use_review(struct controller *controller) {
    if (controller->attempts.count == 0 && controller->outside_history.sums.count == 0)
        return;
    const usec_t interval = controller->config->policy.half_life / SAVES_PER_HALF_LIFE;
    if (!timer_is_armed(controller->recent_use_timer))
        timer_arm(controller->recent_use_timer,
                  controller->recent_use_saved_at +
                      MIN(MAX(interval, USEC_PER_SEC), LONGEST_INTERVAL_USEC));
}

struct listing {
    const struct resource_names *names;
    json_t *records;
};

static int add_record(const struct sched_recent_use *use, void *userdata) {
    const struct listing *listing = userdata;
    AUTO_JSON json_t *averages = json_object();
    for (int r = 0; r < listing->names->count; r++)
        if (use->average[r] > 0 &&
            json_object_set_new(averages, listing->names->name[r], json_real(use->average[r])) < 0)
            return -ENOMEM;
    json_t *record = json_pack("[ooIO]", json_from_bytes(use->queue), json_from_bytes(use->user),
                               (json_int_t)use->typical_run, averages);
    return json_array_append_new(listing->records, record) < 0 ? -ENOMEM : 0;
}

int recent_use_put(const struct controller *controller, struct store_batch *batch) {
    AUTO_JSON json_t *records = json_array();
    struct listing listing = {controller_resource_names(controller), records};
    const int r = sched_recent_use_visit(controller->sched, now_monotonic(), add_record, &listing);
    if (r < 0)
        return r;
    AUTO_FREE char *value =
        json_dumps(records, JSON_COMPACT | JSON_REAL_PRECISION(SIGNIFICANT_DIGITS));
    return value
               ? store_batch_put(batch, TABLE_SETTINGS, &(struct setting_row){setting_name, value})
               : -ENOMEM;
}

enum field {
    FIELD_OF_QUEUE,
    FIELD_OF_USER,
    FIELD_OF_TYPICAL_RUN,
    FIELD_OF_AVERAGES,
};

static bool is_within(const json_t *value, double most) {
    return json_is_number(value) && json_number_value(value) >= 0 &&
           json_number_value(value) <= most;
}

static bool is_sound(const json_t *record) {
    const json_t *queue = json_array_get(record, FIELD_OF_QUEUE);
    const json_t *user = json_array_get(record, FIELD_OF_USER);
    json_t *averages = json_array_get(record, FIELD_OF_AVERAGES);
    const char *name;
    const json_t *average;
    json_object_foreach (averages, name, average)
        if (!is_within(average, AVERAGE_MAX))
            return false;
    return json_is_object(averages) &&
           (json_is_string(queue) ? json_is_string(user) || json_is_null(user)
                                  : json_is_null(queue) && json_is_null(user)) &&
           is_within(json_array_get(record, FIELD_OF_TYPICAL_RUN), (double)TYPICAL_RUN_MAX_USEC);
}

/* The use of a resource that no node has any more is forgotten. */
static int restore_record(const struct controller *controller, const json_t *record) {
    const json_t *stored_queue = json_array_get(record, FIELD_OF_QUEUE);
    const json_t *stored_user = json_array_get(record, FIELD_OF_USER);
    AUTO_FREE char *queue = json_to_bytes(stored_queue);
    AUTO_FREE char *user = json_to_bytes(stored_user);
    if ((!queue && json_is_string(stored_queue)) || (!user && json_is_string(stored_user)))
        return -ENOMEM;
    struct sched_recent_use use = {
        .queue = queue,
        .user = user,
        .typical_run = json_integer_value(json_array_get(record, FIELD_OF_TYPICAL_RUN))};
    const struct resource_names *names = controller_resource_names(controller);
    for (int r = 0; r < names->count; r++)
        use.average[r] = json_number_value(
            json_member(json_array_get(record, FIELD_OF_AVERAGES), names->name[r]));
    return sched_recent_use_restore(controller->sched, &use);
}

/* All or none, since each record means something only beside the others. */
static int restore(const struct controller *controller, const char *stored) {
    errno = 0;
    AUTO_JSON json_t *records = json_loads(stored, 0, NULL);
    if (!json_is_array(records))
        return errno == ENOMEM ? -ENOMEM : -EBADMSG;
    for (size_t i = 0; i < json_array_size(records); i++)
        if (!is_sound(json_array_get(records, i)))
            return -EBADMSG;
    int r = 0;
    for (size_t i = 0; r == 0 && i < json_array_size(records); i++)
        r = restore_record(controller, json_array_get(records, i));
    return r;
}

void recent_use_recover(struct controller *controller) {
    const char *stored = json_member_text(controller->settings, setting_name);
    const int r = stored ? restore(controller, stored) : 0;
    if (r < 0)
        log_message(LOG_WARNING,
                    "Cannot load the record of recent use: %s. Turns are counted afresh from now.",
                    r == -EBADMSG ? "it is damaged" : strerror(-r));
    (void)json_object_del(controller->settings, setting_name);
}
