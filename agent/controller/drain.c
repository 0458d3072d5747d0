#include "agent/controller/drain.h"

#include "agent/controller/dispatch.h"
#include "agent/controller/host.h"
#include "agent/controller/private.h"
#include "agent/controller/save.h"
#include "agent/runtime/timer.h"
#include "base/clock.h"
#include "base/text.h"
#include "model/requeue.h"

#include <inttypes.h>
#include <stdio.h>
#include <time.h>

/* A window is on the wall clock, which may be set while a timer runs. */
#define CLOCK_CHECK_USEC (60 * USEC_PER_SEC)
/* The two clocks are never read at quite the same moment. */
#define CLOCK_JITTER_USEC (100 * USEC_PER_MSEC)

/* ---- Words ---- */

static struct formatted format_local_time(usec_t realtime) {
    const time_t seconds = (time_t)(realtime / USEC_PER_SEC);
    struct formatted out = {""};
    struct tm local;
    if (localtime_r(&seconds, &local))
        (void)strftime(out.text, sizeof(out.text),
                       local.tm_sec == 0 ? "%Y-%m-%d %H:%M %Z" : "%Y-%m-%d %H:%M:%S %Z", &local);
    return out;
}

static struct drain_phrase with_reason(const struct drain *drain, const char *opening,
                                       const char *detail) {
    struct drain_phrase phrase;
    (void)snprintf(phrase.text, sizeof(phrase.text), "%.40s%.40s%s%s%s", opening, detail,
                   drain->reason[0] ? " (" : "", drain->reason, drain->reason[0] ? ")" : "");
    return phrase;
}

struct drain_phrase drain_describe_window(const struct drain *drain) {
    return with_reason(drain, "maintenance at ", format_local_time(drain->window_realtime).text);
}

struct drain_phrase drain_describe(const struct drain *drain) {
    if (drain->is_restored)
        return (struct drain_phrase){"its database was restored from a backup"};
    return drain_has_window(drain) ? with_reason(drain, "an admin drained it for maintenance at ",
                                                 format_local_time(drain->window_realtime).text)
                                   : with_reason(drain, "an admin drained it", "");
}

/* ---- Stopping tasks ---- */

static char *describe_stop(const struct drain *drain) {
    return drain_has_window(drain)
               ? text_format(DRAIN_CAUSE " for %s.", drain_describe_window(drain).text)
               : text_format("%s.", with_reason(drain, DRAIN_CAUSE, "").text);
}

static void stop_attempts(const struct host *host) {
    struct controller *controller = host->controller;
    HASH_FOREACH (struct attempt, attempt, &controller->attempts, by_id) {
        if (!attempt->run || attempt->host != host)
            continue;
        const usec_t kill_at =
            usec_add(now_monotonic(), sched_queue_grace(controller->sched, attempt->queue));
        /* After a restart it is being stopped already, and its message has gone. */
        if (attempt->stopping == END_NONE ||
            (attempt->stopping == END_NODE_LOST && !attempt->message)) {
            free(attempt->message);
            attempt->message = describe_stop(&host->drain);
        }
        sched_run_stopping(controller->sched, attempt->run, kill_at);
        attempt_order_stop(controller, attempt, END_NODE_LOST, kill_at);
    }
}

static int on_stop_timer(UNUSED sd_event_source *source, UNUSED uint64_t usec, void *userdata) {
    stop_attempts(userdata);
    return 0;
}

static void set_drain(struct drain *drain, bool is_on, usec_t timeout) {
    drain->is_on = is_on;
    drain->has_setting = true;
    drain->stops_realtime = usec_add(now_realtime(), timeout);
    timer_arm(drain->stop_timer, usec_add(now_monotonic(), timeout));
}

/* ---- Windows ---- */

static void set_window(struct drain *drain, usec_t realtime) {
    drain->window_realtime = realtime;
    drain->has_begun_window = false;
}

static void set_closing(struct host *host, usec_t closes_at) {
    struct drain *drain = &host->drain;
    if (llabs(closes_at - drain->closes_at) < CLOCK_JITTER_USEC)
        return;
    drain->closes_at = closes_at;
    sched_node_set_closing(host->controller->sched, host->scheduled, closes_at);
    dispatch_soon(host->controller);
}

/* That the window has begun is not stored, since the clock tells it again. */
void drain_review(struct host *host) {
    struct drain *drain = &host->drain;
    if (!drain_has_window_ahead(drain))
        return;
    const usec_t left = drain->window_realtime - now_realtime() -
                        sched_node_time_to_empty(host->controller->sched, host->scheduled);
    if (left > 0) {
        set_closing(host, now_monotonic() + left);
        timer_arm(drain->window_timer, now_monotonic() + MIN(left, CLOCK_CHECK_USEC));
        return;
    }
    drain->has_begun_window = true;
    set_drain(drain, true, 0);
}

static int on_window_timer(UNUSED sd_event_source *source, UNUSED uint64_t usec, void *userdata) {
    host_review(userdata);
    return 0;
}

/* ---- Requests ---- */

static void log_request(const struct host *host, const char *by, const char *deed,
                        const char *detail) {
    const struct log_fields fields = {.node = host->name, .reason = node_state_names[host->state]};
    if (by)
        log_event(EVENT_NODE_STATE, &fields, "%s %s node %s%s%s.", by, deed, host->name,
                  *detail ? " for " : "", detail);
}

void host_drain(struct host *host, const struct drain_request *request) {
    struct drain *drain = &host->drain;
    const bool plans = request->window_realtime != USEC_NEVER;
    if (request->reason)
        (void)snprintf(drain->reason, sizeof(drain->reason), "%s", request->reason);
    drain->has_window_setting |= plans || request->reason;
    if (plans)
        set_window(drain, request->window_realtime);
    else if (!drain->has_begun_window)
        set_drain(drain, true, request->timeout);
    log_request(host, request->by, plans ? "planned a drain of" : "drained",
                plans ? drain_describe_window(drain).text : "");
    save_hosts(host->controller);
    host_review(host);
}

void host_drain_after_restore(struct host *host) {
    host->drain.is_restored = true;
    host_drain(host, &(struct drain_request){.timeout = USEC_NEVER, .window_realtime = USEC_NEVER});
}

void host_undrain(struct host *host, const char *by) {
    struct drain *drain = &host->drain;
    if (drain->is_on || drain_has_window(drain))
        log_request(host, by, drain->is_on ? "undrained" : "called off the drain of", "");
    drain->is_restored = false;
    drain->reason[0] = '\0';
    set_drain(drain, false, USEC_NEVER);
    set_window(drain, USEC_NEVER);
    set_closing(host, USEC_NEVER);
    timer_arm(drain->window_timer, USEC_NEVER);
    save_hosts(host->controller);
    host_review(host);
}

/* ---- Two settings, since the last release reads the first ---- */

struct setting {
    char name[CONFIG_NAME_LENGTH_MAX + 16];
    char value[DRAIN_REASON_BYTES_MAX + 32];
};

static struct setting setting_named(const struct host *host, const char *kind) {
    const bool has_name = host->controller->options->names_nodes;
    struct setting setting = {.value = "no"};
    (void)snprintf(setting.name, sizeof(setting.name), "%s%s%s", kind, has_name ? " " : "",
                   has_name ? host->name : "");
    return setting;
}

/* "no", or the moment since the epoch at which the drain stops tasks. */
static struct setting drain_setting(const struct host *host) {
    struct setting setting = setting_named(host, "drain");
    if (host->drain.is_on)
        (void)snprintf(setting.value, sizeof(setting.value), "%" PRId64,
                       host->drain.stops_realtime);
    return setting;
}

/* The window's moment since the epoch, a space, and the reason. */
static struct setting window_setting(const struct host *host) {
    struct setting setting = setting_named(host, "window");
    (void)snprintf(setting.value, sizeof(setting.value), "%" PRId64 " %s",
                   host->drain.window_realtime, host->drain.reason);
    return setting;
}

static void load_damaged(struct host *host) {
    log_message(LOG_ERR,
                "The database's record of the drain of node %s is damaged. The node stays "
                "drained, with no timeout, until `capsched undrain`.",
                host->name);
    set_drain(&host->drain, true, USEC_NEVER);
}

static void load_drain(struct host *host) {
    const char *value = json_member_text(host->controller->settings, drain_setting(host).name);
    int64_t until;
    if (!value || text_equal(value, "no"))
        return;
    if (parse_integer(value, 0, USEC_NEVER, &until))
        load_damaged(host);
    else
        set_drain(&host->drain, true,
                  until == USEC_NEVER ? USEC_NEVER : MAX(until - now_realtime(), 0));
}

static void load_window(struct host *host) {
    const char *value = json_member_text(host->controller->settings, window_setting(host).name);
    if (!value)
        return;
    struct drain *drain = &host->drain;
    const size_t length = strcspn(value, " ");
    char number[24];
    int64_t realtime;
    (void)snprintf(number, sizeof(number), "%.*s", (int)MIN(length, sizeof(number) - 1), value);
    drain->has_window_setting = true;
    if (value[length] != ' ' || parse_integer(number, 0, USEC_NEVER, &realtime)) {
        load_damaged(host);
        return;
    }
    set_window(drain, realtime);
    (void)snprintf(drain->reason, sizeof(drain->reason), "%s", value + length + 1);
}

void drain_load(struct host *host) {
    load_drain(host);
    load_window(host);
    drain_review(host);
}

static int put_setting(struct store_batch *batch, struct setting setting) {
    return store_batch_put(batch, TABLE_SETTINGS,
                           &(struct setting_row){setting.name, setting.value});
}

int drain_put(const struct host *host, struct store_batch *batch) {
    int r = 0;
    /* Where the controller writes to the store itself, this also shows that the disk works. */
    if (host->drain.has_setting || !host->controller->options->commit)
        r = put_setting(batch, drain_setting(host));
    return r == 0 && host->drain.has_window_setting ? put_setting(batch, window_setting(host)) : r;
}

static int keep_setting(const struct host *host, struct setting setting) {
    return controller_keep_setting(host->controller, setting.name, setting.value);
}

int drain_keep_settings(const struct host *host) {
    const int r = host->drain.has_setting ? keep_setting(host, drain_setting(host)) : 0;
    return r == 0 && host->drain.has_window_setting ? keep_setting(host, window_setting(host)) : r;
}

/* ---- Its life ---- */

int drain_init(struct host *host) {
    struct drain *drain = &host->drain;
    *drain = (struct drain){
        .stops_realtime = USEC_NEVER, .window_realtime = USEC_NEVER, .closes_at = USEC_NEVER};
    const int r = timer_new(host->controller->event, on_stop_timer, host, &drain->stop_timer);
    return r < 0 ? r
                 : timer_new(host->controller->event, on_window_timer, host, &drain->window_timer);
}

void drain_cleanup(struct drain *drain) {
    sd_event_source_disable_unref(drain->stop_timer);
    sd_event_source_disable_unref(drain->window_timer);
}
