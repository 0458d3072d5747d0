/* The leader's orders to one node. An order is in etcd from an attempt's placement until its
 * outcome is saved, so it is to the next leader what the node's record is to the next agent on one
 * machine. */
#include "agent/cluster/leader/leader.h"
#include "agent/cluster/member/cached-launch.h"
#include "agent/controller/attachment.h"
#include "agent/controller/attempt.h"
#include "agent/controller/recover.h"
#include "base/clock.h"
#include "base/text.h"

#include <inttypes.h>
#include <stdio.h>

struct placed_order {
    struct hash_link by_id;
    struct hash_link by_name;
    char name[ORDER_NAME_SIZE];
    struct order order;
    int64_t created; /* the revision, if it is inherited */
    struct report report;
    bool is_void;
    bool is_over; /* the controller has its outcome */
    bool has_told_stuck;
    struct attempt_usage usage;
    usec_t usage_at; /* monotonic */
};

struct placed_cached_launch {
    struct hash_link by_job;
    job_id_t job;
    size_t n_orders;
};

static struct placed_order *find(const struct remote *remote, struct attempt_id id) {
    HASH_FOREACH_MATCH (struct placed_order, placed, &remote->orders, by_id, attempt_id_hash(id))
        if (attempt_id_equal(placed->order.id, id))
            return placed;
    return NULL;
}

static struct placed_order *find_by_name(const struct remote *remote, const char *name) {
    HASH_FOREACH_MATCH (struct placed_order, placed, &remote->orders_by_name, by_name,
                        hash_string(name))
        if (text_equal(placed->name, name))
            return placed;
    return NULL;
}

/* ---- Kits ---- */

static struct placed_cached_launch *find_cached_launch(const struct remote *remote, job_id_t job) {
    return HASH_ENTRY(hash_find(&remote->cached_launches, hash_u64((uint64_t)job), NULL),
                      struct placed_cached_launch, by_job);
}

static struct key cached_launch_key(const struct remote *remote, job_id_t job) {
    char name[24];
    (void)snprintf(name, sizeof(name), "%" PRId64, job);
    return remote_key(remote, "to", "job/", name);
}

int orders_inherit_cached_launch(struct remote *remote, job_id_t job) {
    if (find_cached_launch(remote, job))
        return 0;
    struct placed_cached_launch *cached_launch = malloc(sizeof(*cached_launch));
    if (!cached_launch)
        return -ENOMEM;
    *cached_launch = (struct placed_cached_launch){.job = job};
    hash_insert(&remote->cached_launches, &cached_launch->by_job, hash_u64((uint64_t)job));
    return 0;
}

static void drop_cached_launch_if_unused(struct remote *remote,
                                         struct placed_cached_launch *cached_launch) {
    if (cached_launch->n_orders > 0)
        return;
    outbox_delete(remote->leader->outbox, cached_launch_key(remote, cached_launch->job));
    hash_remove(&remote->cached_launches, &cached_launch->by_job);
    free(cached_launch);
}

/* ---- Orders ---- */

/* Takes over `order`, even on failure. */
static int add(struct remote *remote, const char *name, struct order order,
               struct placed_order **ret_placed) {
    struct placed_order *placed = malloc(sizeof(*placed));
    if (!placed || orders_inherit_cached_launch(remote, order.id.job) < 0) {
        order_clear(&order);
        free(placed);
        return -ENOMEM;
    }
    *placed = (struct placed_order){.order = order, .usage = usage_unknown};
    (void)snprintf(placed->name, sizeof(placed->name), "%s", name);
    hash_insert(&remote->orders, &placed->by_id, attempt_id_hash(order.id));
    hash_insert(&remote->orders_by_name, &placed->by_name, hash_string(placed->name));
    find_cached_launch(remote, order.id.job)->n_orders++;
    *ret_placed = placed;
    return 0;
}

static void placed_order_free(struct remote *remote, struct placed_order *placed) {
    hash_remove(&remote->orders, &placed->by_id);
    hash_remove(&remote->orders_by_name, &placed->by_name);
    order_clear(&placed->order);
    report_clear(&placed->report);
    free(placed);
}

static void publish(const struct remote *remote, const struct placed_order *placed) {
    outbox_put(remote->leader->outbox, remote_key(remote, "to", "run/", placed->name),
               order_to_json(&placed->order));
}

static void delete_keys(const struct remote *remote, const char *name) {
    outbox_delete(remote->leader->outbox, remote_key(remote, "to", "run/", name));
    outbox_delete(remote->leader->outbox, remote_key(remote, "from", "run/", name));
}

static void withdraw(struct remote *remote, struct placed_order *placed) {
    struct placed_cached_launch *cached_launch = find_cached_launch(remote, placed->order.id.job);
    delete_keys(remote, placed->name);
    placed_order_free(remote, placed);
    cached_launch->n_orders--;
    drop_cached_launch_if_unused(remote, cached_launch);
}

static int start(struct host *host, const struct attempt_launch *launch, const struct job *job) {
    struct remote *remote = host->userdata;
    struct leader *leader = remote->leader;
    const bool needs_cached_launch = !find_cached_launch(remote, job->id);
    AUTO_JSON json_t *cached_launch = needs_cached_launch ? cached_launch_to_json(job) : NULL;
    char name[ORDER_NAME_SIZE];
    (void)snprintf(name, sizeof(name), "%" PRId64 "-%" PRIu64, leader->term, ++leader->n_orders);
    struct order order;
    struct placed_order *placed;
    int r = needs_cached_launch && !cached_launch ? -ENOMEM : 0;
    if (r == 0)
        r = order_make(launch, agent_names(leader->agent), remote->profile.incarnation,
                       job->attachment ? attachment_describe(job->attachment) : NULL, &order);
    if (r == 0)
        r = add(remote, name, order, &placed);
    if (r != 0)
        return r;
    if (needs_cached_launch)
        outbox_put(leader->outbox, cached_launch_key(remote, job->id), MOVE(cached_launch));
    /* It was placed before the node went, and has waited for its command since. The mark does not
     * cover it, so it must never start. */
    if (remote->is_lost || remote->is_being_given_up) {
        placed->order.wishes.stop = END_NODE_LOST;
        remote_review_soon(remote);
    }
    publish(remote, placed);
    return 0;
}

/* NULL if there is nothing left to tell it. */
static struct placed_order *find_live(const struct host *host, struct attempt_id id) {
    struct placed_order *placed = find(host->userdata, id);
    return placed && !placed->is_over ? placed : NULL;
}

static void stop(struct host *host, struct attempt_id id, enum end_reason reason, int signal,
                 usec_t kill_at) {
    struct placed_order *placed = find_live(host, id);
    if (!placed)
        return;
    struct wishes *wishes = &placed->order.wishes;
    if (wishes->stop == END_NONE)
        wishes->stop_signal = signal;
    if (wishes->stop == END_NONE || reason == END_CANCELLED) {
        const struct attempt *attempt = attempt_by_id(host->controller, id);
        wishes->stop = reason;
        (void)snprintf(wishes->stop_cause, sizeof(wishes->stop_cause), "%s",
                       attempt && attempt->message ? attempt->message : "");
    }
    wishes->kill_at = MIN(wishes->kill_at, kill_at);
    wishes->frozen = false;
    struct remote *remote = host->userdata;
    publish(remote, placed);
    if (remote->is_lost)
        remote_review_soon(remote);
}

static void pardon(struct host *host, struct attempt_id id) {
    struct placed_order *placed = find_live(host, id);
    if (!placed || placed->order.wishes.stop != END_RECLAIMED)
        return;
    placed->order.wishes.stop = END_NONE;
    placed->order.wishes.kill_at = USEC_NEVER;
    publish(host->userdata, placed);
}

static void send_signal(struct host *host, struct attempt_id id, int signal) {
    struct placed_order *placed = find_live(host, id);
    if (!placed)
        return;
    struct wishes *wishes = &placed->order.wishes;
    wishes->signals[wishes->n_signals++ % WISHED_SIGNALS_KEPT] = signal;
    publish(host->userdata, placed);
}

static void set_frozen(struct host *host, struct attempt_id id, bool frozen) {
    struct placed_order *placed = find_live(host, id);
    if (!placed || placed->order.wishes.stop != END_NONE || placed->order.wishes.frozen == frozen)
        return;
    placed->order.wishes.frozen = frozen;
    publish(host->userdata, placed);
}

static void set_borrowed(struct host *host, struct attempt_id id, bool borrowed) {
    struct placed_order *placed = find_live(host, id);
    if (!placed || placed->order.wishes.borrowed == borrowed)
        return;
    placed->order.wishes.borrowed = borrowed;
    publish(host->userdata, placed);
}

static void forget(struct host *host, struct attempt_id id) {
    struct placed_order *placed = find(host->userdata, id);
    if (placed)
        withdraw(host->userdata, placed);
}

static usec_t get_usage(struct host *host, struct attempt_id id, struct attempt_usage *ret_usage) {
    const struct placed_order *placed = find(host->userdata, id);
    *ret_usage = placed ? placed->usage : usage_unknown;
    return placed ? placed->usage_at : 0;
}

const struct host_ops order_ops = {start,      stop,         pardon, send_signal,
                                   set_frozen, set_borrowed, forget, get_usage};

/* ---- Reports ---- */

static struct attempt_status status_of(const struct placed_order *placed) {
    const struct report *report = &placed->report;
    const struct wishes *wishes = &placed->order.wishes;
    return (struct attempt_status){
        .id = placed->order.id,
        .started_realtime = report->started_realtime,
        .pid = report->pid,
        .cgroup = report->cgroup,
        .frozen = wishes->frozen,
        .stopping = report->stopping != END_NONE ? report->stopping : wishes->stop,
        .kill_at = report->stopping != END_NONE ? report->kill_at : wishes->kill_at,
    };
}

/* It may free the order. */
static void tell_controller(const struct remote *remote, struct placed_order *placed) {
    struct controller *controller = remote->leader->controller;
    struct attempt *attempt = attempt_by_id(controller, placed->order.id);
    const struct report *report = &placed->report;
    if (!attempt || placed->is_over)
        return;
    const struct attempt_status status = status_of(placed);
    if (report->pid != 0)
        attempt_started(controller, attempt, &status);
    if (report->stopping != END_NONE && !attempt->is_stopping)
        attempt_stopping(controller, attempt, &status);
    if (report->is_stuck && !placed->has_told_stuck)
        attempt_stuck(controller, attempt);
    placed->has_told_stuck = report->is_stuck;
    if (!report->has_ended)
        return;
    struct attempt_outcome outcome = report->outcome;
    outcome.id = placed->order.id;
    placed->is_over = true;
    attempt_ended(controller, attempt, &outcome);
}

int orders_take_report(struct remote *remote, const char *name, const char *text, bool acts) {
    struct placed_order *placed = find_by_name(remote, name);
    if (!placed) {
        delete_keys(remote, name); /* it crossed with the end of its order */
        return 0;
    }
    struct report report;
    const int r = report_parse(text, &report);
    report_clear(r < 0 ? &report : &placed->report);
    if (r < 0)
        return r == -ENOMEM ? r : 0;
    placed->report = report;
    if (acts)
        tell_controller(remote, placed);
    return 0;
}

void orders_replay(struct remote *remote) {
    HASH_FOREACH (struct placed_order, placed, &remote->orders, by_id)
        tell_controller(remote, placed);
}

void orders_take_usage(struct remote *remote, const char *text) {
    AUTO_JSON json_t *by_order = json_loads(text, 0, NULL);
    const char *name;
    const json_t *figures;
    json_object_foreach (by_order, name, figures) {
        struct placed_order *placed = find_by_name(remote, name);
        if (placed) {
            placed->usage = usage_from_json(figures);
            placed->usage_at = now_monotonic();
        }
    }
}

/* ---- Orders that will never be reported on ---- */

void orders_void(struct remote *remote) {
    HASH_FOREACH (struct placed_order, placed, &remote->orders, by_id)
        placed->is_void = placed->order.is_fenced;
}

static bool is_from_before_reboot(const struct remote *remote, const struct placed_order *placed) {
    return !placed->is_over && remote->profile.incarnation != 0 &&
           placed->order.incarnation != remote->profile.incarnation;
}

bool orders_have_rebooted(const struct remote *remote) {
    HASH_FOREACH (struct placed_order, placed, &remote->orders, by_id)
        if (is_from_before_reboot(remote, placed))
            return true;
    return false;
}

static usec_t realtime_of(usec_t moment) {
    return now_realtime() - (now_monotonic() - moment);
}

/* So that the time for which its node was down is not put on its account. 0 for now. */
static usec_t last_seen_realtime(const struct remote *remote, const struct placed_order *placed) {
    if (is_from_before_reboot(remote, placed))
        return MIN(now_realtime(), MAX(remote->profile.last_boot_realtime,
                                       placed->usage_at != 0 ? realtime_of(placed->usage_at) : 0));
    return placed->is_void ? realtime_of(remote->heard_at) : 0;
}

static void end(const struct remote *remote, struct placed_order *placed, enum end_reason reason,
                const char *what_happened) {
    struct controller *controller = remote->leader->controller;
    struct attempt *attempt = attempt_by_id(controller, placed->order.id);
    if (attempt)
        attempt->last_seen_realtime = last_seen_realtime(remote, placed);
    placed->is_over = true;
    if (!attempt)
        return;
    char message[CONFIG_NAME_LENGTH_MAX + 160];
    (void)snprintf(message, sizeof(message), "Node %s %s.", remote->host->name, what_happened);
    const struct attempt_outcome outcome = attempt_blank_outcome(attempt, reason, message);
    attempt->may_still_run = !placed->order.is_fenced;
    attempt_ended(controller, attempt, &outcome);
}

void orders_give_up(struct remote *remote) {
    HASH_FOREACH (struct placed_order, placed, &remote->orders, by_id) {
        const enum end_reason stop_reason = placed->order.wishes.stop;
        if (placed->is_over)
            continue;
        if (is_from_before_reboot(remote, placed))
            end(remote, placed, END_NODE_LOST, "was restarted while it ran");
        else if (placed->is_void)
            end(remote, placed, stop_reason == END_CANCELLED ? END_CANCELLED : END_NODE_LOST,
                "was out of touch for longer than lost-after");
        /* One that is not fenced may run on and finish, so it stays until someone stops it. */
        else if (remote->is_lost && stop_reason != END_NONE)
            end(remote, placed, stop_reason, "is out of touch, and kills it when it is back");
    }
}

/* ---- Taking over ---- */

int orders_inherit(struct remote *remote, const char *name, const char *text, int64_t created) {
    struct order order;
    struct placed_order *placed;
    int r = order_parse(text, &order);
    if (r == -EBADMSG) {
        delete_keys(remote, name);
        return 0;
    }
    if (r == 0)
        r = add(remote, name, order, &placed);
    if (r == 0)
        placed->created = created;
    return r;
}

static int recover_order(struct remote *remote, struct placed_order *placed) {
    struct controller *controller = remote->leader->controller;
    struct attempt_status status = status_of(placed);
    const usec_t age = MAX(now_realtime() - order_placed_realtime(&placed->order), 0);
    status.booking = order_booking(&placed->order, controller_names(controller));
    status.started = now_monotonic() - age;
    placed->is_void = placed->order.is_fenced && placed->created < remote->lost_revision;
    const int r = recover_found(controller, remote->host, &status);
    if (r == -EBADMSG || (r == 0 && !attempt_by_id(controller, status.id)))
        withdraw(remote, placed);
    return r == -EBADMSG ? 0 : r;
}

int orders_recover(struct remote *remote) {
    int r = 0;
    HASH_FOREACH (struct placed_order, placed, &remote->orders, by_id)
        if (r == 0)
            r = recover_order(remote, placed);
    HASH_FOREACH (struct placed_cached_launch, cached_launch, &remote->cached_launches, by_job)
        drop_cached_launch_if_unused(remote, cached_launch);
    return r;
}

void orders_free(struct remote *remote) {
    HASH_FOREACH (struct placed_order, placed, &remote->orders, by_id)
        placed_order_free(remote, placed);
    HASH_FOREACH (struct placed_cached_launch, cached_launch, &remote->cached_launches, by_job) {
        hash_remove(&remote->cached_launches, &cached_launch->by_job);
        free(cached_launch);
    }
    hash_clear(&remote->orders);
    hash_clear(&remote->orders_by_name);
    hash_clear(&remote->cached_launches);
}
