/* The leader's orders to one node. An order is in etcd from an attempt's placement until its
 * outcome is saved, so it is to the next leader what the node's record is to the next agent on one
 * machine. */
#include "agent/cluster/leader/leader.h"
#include "agent/controller/recover.h"
#include "base/clock.h"
#include "base/text.h"

#include <assert.h>
#include <inttypes.h>
#include <stdio.h>

/* An order's key in etcd, and what the node has answered under the same name. */
struct order_key {
    struct hash_link by_id;
    struct hash_link by_name;
    char name[ORDER_NAME_SIZE];
    json_t *terms;
    struct order order;
    struct report report;
    int64_t created;     /* the revision, if it is inherited */
    bool must_not_start; /* it was written when its node was already being given up */
    bool is_void;        /* its node was marked as lost, and will not thaw it */
    bool is_over;        /* the controller has its outcome */
    struct expected_end expected_end;
    struct attempt_usage usage;
    usec_t usage_at; /* monotonic */
};

/* A job's launch is in etcd, once for each node, while any order there needs it. */
struct launch_key {
    struct hash_link by_job;
    job_id_t job;
    size_t n_orders;
};

static struct order_key *find(const struct remote *remote, struct attempt_id id) {
    HASH_FOREACH_MATCH (struct order_key, key, &remote->orders, by_id, attempt_id_hash(id))
        if (attempt_id_equal(key->order.id, id))
            return key;
    return NULL;
}

static struct order_key *find_by_name(const struct remote *remote, const char *name) {
    HASH_FOREACH_MATCH (struct order_key, key, &remote->orders_by_name, by_name, hash_string(name))
        if (text_equal(key->name, name))
            return key;
    return NULL;
}

/* ---- Launches ---- */

static struct launch_key *find_launch(const struct remote *remote, job_id_t job) {
    return HASH_ENTRY(hash_find(&remote->launches, hash_u64((uint64_t)job), NULL),
                      struct launch_key, by_job);
}

static struct key launch_path(const struct remote *remote, job_id_t job) {
    char name[24];
    (void)snprintf(name, sizeof(name), "%" PRId64, job);
    return remote_key(remote, "to", "job/", name);
}

int orders_inherit_launch(struct remote *remote, job_id_t job) {
    if (find_launch(remote, job))
        return 0;
    struct launch_key *launch = malloc(sizeof(*launch));
    if (!launch)
        return -ENOMEM;
    *launch = (struct launch_key){.job = job};
    hash_insert(&remote->launches, &launch->by_job, hash_u64((uint64_t)job));
    return 0;
}

static void drop_launch_if_unused(struct remote *remote, struct launch_key *launch) {
    if (launch->n_orders > 0)
        return;
    outbox_delete(remote->leader->outbox, launch_path(remote, launch->job));
    hash_remove(&remote->launches, &launch->by_job);
    free(launch);
}

/* ---- Orders ---- */

/* Takes a reference to `terms`. */
static int add(struct remote *remote, const char *name, const struct order *order, json_t *terms,
               struct order_key **ret_key) {
    struct order_key *key = malloc(sizeof(*key));
    if (!key || orders_inherit_launch(remote, order->id.job) < 0) {
        free(key);
        return -ENOMEM;
    }
    *key = (struct order_key){.terms = json_incref(terms),
                              .order = *order,
                              .report.id = order->id,
                              .usage = usage_unknown};
    key->order.start = NULL;
    list_init(&key->expected_end.link);
    (void)snprintf(key->name, sizeof(key->name), "%s", name);
    hash_insert(&remote->orders, &key->by_id, attempt_id_hash(order->id));
    hash_insert(&remote->orders_by_name, &key->by_name, hash_string(key->name));
    find_launch(remote, order->id.job)->n_orders++;
    *ret_key = key;
    return 0;
}

static void order_key_free(struct remote *remote, struct order_key *key) {
    hash_remove(&remote->orders, &key->by_id);
    hash_remove(&remote->orders_by_name, &key->by_name);
    list_remove(&key->expected_end.link);
    json_decref(key->terms);
    report_clear(&key->report);
    free(key);
}

static void publish(struct remote *remote, struct order_key *key, bool is_new) {
    struct stop *stop = &key->order.stop;
    if (key->must_not_start && stop->reason != END_CANCELLED)
        stop->reason = END_NODE_LOST;
    (is_new ? outbox_put_gathered : outbox_put)(remote->leader->outbox,
                                                remote_key(remote, "to", "run/", key->name),
                                                order_to_json(&key->order, key->terms));
    /* A lost node will not report the end, so orders_give_up() must. */
    if (key->must_not_start || (remote->is_lost && stop->reason != END_NONE))
        remote_review_soon(remote);
}

static void delete_keys(const struct remote *remote, const char *name) {
    outbox_delete(remote->leader->outbox, remote_key(remote, "to", "run/", name));
    outbox_delete(remote->leader->outbox, remote_key(remote, "from", "run/", name));
}

static void withdraw(struct remote *remote, struct order_key *key) {
    struct launch_key *launch = find_launch(remote, key->order.id.job);
    assert(launch && launch->n_orders > 0);
    delete_keys(remote, key->name);
    order_key_free(remote, key);
    launch->n_orders--;
    drop_launch_if_unused(remote, launch);
}

static int start(struct remote *remote, const struct order *order) {
    struct leader *leader = remote->leader;
    const bool needs_launch = !find_launch(remote, order->id.job);
    AUTO_JSON json_t *launch = needs_launch ? order_launch_to_json(order) : NULL;
    AUTO_JSON json_t *terms =
        order_terms_to_json(order, context_names(leader->context), remote->profile.incarnation);
    char name[ORDER_NAME_SIZE];
    (void)snprintf(name, sizeof(name), "%" PRId64 "-%" PRIu64, leader->term, ++leader->n_orders);
    struct order_key *key;
    if (!terms || (needs_launch && !launch) || add(remote, name, order, terms, &key) < 0)
        return -ENOMEM;
    if (needs_launch)
        outbox_put(leader->outbox, launch_path(remote, order->id.job), MOVE(launch));
    /* It was placed before the node went, and has waited for its command since. The node's mark as
     * lost covers only earlier orders. */
    key->must_not_start = remote->is_lost || remote->is_being_given_up;
    publish(remote, key, true);
    outbox_expect_end(leader->outbox, &key->expected_end);
    return 0;
}

static int apply(struct host *host, const struct order *order) {
    struct remote *remote = host->userdata;
    if (order->start)
        return start(remote, order);
    struct order_key *key = find(remote, order->id);
    if (!key || key->is_over)
        return 0;
    const struct resources *resources = &order->booking.resources;
    if (resources->amount[RESOURCE_MEMORY] > key->order.booking.resources.amount[RESOURCE_MEMORY] &&
        terms_set_resources(key->terms, context_names(remote->leader->context), resources) < 0)
        session_end_errno(remote->leader->session, -ENOMEM);
    if (order->time_limit != key->order.time_limit &&
        terms_set_time_limit(key->terms, order->time_limit) < 0)
        session_end_errno(remote->leader->session, -ENOMEM);
    key->order = *order;
    publish(remote, key, false);
    return 0;
}

static void forget(struct host *host, struct attempt_id id) {
    struct order_key *key = find(host->userdata, id);
    if (key)
        withdraw(host->userdata, key);
}

static usec_t get_usage(struct host *host, struct attempt_id id, struct attempt_usage *ret_usage) {
    const struct order_key *key = find(host->userdata, id);
    *ret_usage = key ? key->usage : usage_unknown;
    return key ? key->usage_at : 0;
}

/* The key goes with our session, so that no process is ended for a claim that nobody holds. */
static void set_outside_orders(struct host *host, const struct outside_order *orders,
                               size_t n_orders) {
    const struct remote *remote = host->userdata;
    const struct key key = remote_key(remote, "to", "outside", "");
    if (n_orders > 0)
        outbox_put_leased(remote->leader->outbox, key, outside_orders_to_json(orders, n_orders));
    else
        outbox_delete(remote->leader->outbox, key);
}

const struct host_ops order_ops = {.apply = apply,
                                   .forget = forget,
                                   .get_usage = get_usage,
                                   .set_outside_orders = set_outside_orders};

/* ---- Reports ---- */

/* It may free the order. */
static void tell_controller(const struct remote *remote, struct order_key *key) {
    if (key->is_over)
        return;
    key->is_over = key->report.has_ended;
    if (key->is_over)
        outbox_note_end(remote->leader->outbox, &key->expected_end);
    (void)host_take_report(remote->host, &key->report);
}

int orders_take_report(struct remote *remote, const char *name, const char *text, bool acts) {
    struct order_key *key = find_by_name(remote, name);
    if (!key) {
        delete_keys(remote, name); /* its order was deleted while it was on its way */
        return 0;
    }
    struct report report;
    const int r = report_parse(text, &report);
    report_clear(r < 0 ? &report : &key->report);
    if (r < 0)
        return r == -ENOMEM ? r : 0;
    key->report = report;
    key->report.id = key->order.id;
    if (acts)
        tell_controller(remote, key);
    return 0;
}

void orders_replay(struct remote *remote) {
    HASH_FOREACH (struct order_key, key, &remote->orders, by_id)
        tell_controller(remote, key);
}

void orders_take_usage(struct remote *remote, const char *text) {
    AUTO_JSON json_t *by_order = json_loads(text, 0, NULL);
    const char *name;
    const json_t *figures;
    json_object_foreach (by_order, name, figures) {
        struct order_key *key = find_by_name(remote, name);
        if (key) {
            key->usage = usage_from_json(figures);
            key->usage_at = now_monotonic();
        }
    }
}

/* ---- Orders that will never be reported on ---- */

void orders_void(struct remote *remote) {
    HASH_FOREACH (struct order_key, key, &remote->orders, by_id)
        key->is_void = key->order.is_fenced;
}

static bool is_from_before_reboot(const struct remote *remote, const struct order_key *key) {
    return !key->is_over && remote->profile.incarnation != 0 &&
           terms_incarnation(key->terms) != remote->profile.incarnation;
}

bool orders_have_rebooted(const struct remote *remote) {
    HASH_FOREACH (struct order_key, key, &remote->orders, by_id)
        if (is_from_before_reboot(remote, key))
            return true;
    return false;
}

static usec_t realtime_of(usec_t moment) {
    return now_realtime() - (now_monotonic() - moment);
}

/* When the attempt last ran, so that it is not charged for its node's downtime. 0 means now. */
static usec_t last_seen_realtime(const struct remote *remote, const struct order_key *key) {
    if (is_from_before_reboot(remote, key))
        return MIN(now_realtime(), MAX(remote->profile.last_boot_realtime,
                                       key->usage_at != 0 ? realtime_of(key->usage_at) : 0));
    return key->is_void ? realtime_of(remote->heard_at) : 0;
}

static void end(const struct remote *remote, struct order_key *key, enum end_reason reason,
                const char *what_happened) {
    const usec_t last_seen = last_seen_realtime(remote, key);
    key->is_over = true;
    char message[CONFIG_NAME_LENGTH_MAX + 160];
    (void)snprintf(message, sizeof(message), "Node %s %s.", remote->host->name, what_happened);
    host_give_up_attempt(remote->host, key->order.id, reason, message, last_seen);
}

void orders_give_up(struct remote *remote) {
    HASH_FOREACH (struct order_key, key, &remote->orders, by_id) {
        const enum end_reason stop_reason = key->order.stop.reason;
        if (key->is_over)
            continue;
        if (is_from_before_reboot(remote, key))
            end(remote, key, END_NODE_LOST, "was restarted while it ran");
        else if (key->is_void)
            end(remote, key, stop_reason == END_CANCELLED ? END_CANCELLED : END_NODE_LOST,
                "was out of touch for longer than lost-after");
        /* One that is not fenced may run on and finish, so it stays until someone stops it. */
        else if (remote->is_lost && stop_reason != END_NONE)
            end(remote, key, stop_reason, "is out of touch, and kills it when it is back");
    }
}

/* ---- Taking over ---- */

int orders_inherit(struct remote *remote, const char *name, const char *text, int64_t created) {
    struct order order;
    AUTO_JSON json_t *terms = NULL;
    struct order_key *key;
    int r = order_parse(text, &order, &terms);
    if (r == -EBADMSG) {
        delete_keys(remote, name);
        return 0;
    }
    if (r == 0)
        r = add(remote, name, &order, terms, &key);
    if (r == 0)
        key->created = created;
    return r;
}

static int recover_order(struct remote *remote, struct order_key *key) {
    struct controller *controller = remote->leader->controller;
    terms_read_resources(key->terms, controller_resource_names(controller), &key->order.booking);
    key->is_void = key->order.is_fenced && key->created < remote->lost_revision;
    const int r = recover_found(controller, remote->host, &key->order, &key->report);
    if (r == -EBADMSG || r == 0)
        withdraw(remote, key);
    return r == -EBADMSG ? 0 : MIN(r, 0);
}

int orders_recover(struct remote *remote) {
    int r = 0;
    HASH_FOREACH (struct order_key, key, &remote->orders, by_id)
        if (r == 0)
            r = recover_order(remote, key);
    HASH_FOREACH (struct launch_key, launch, &remote->launches, by_job)
        drop_launch_if_unused(remote, launch);
    return r;
}

void orders_free(struct remote *remote) {
    HASH_FOREACH (struct order_key, key, &remote->orders, by_id)
        order_key_free(remote, key);
    HASH_FOREACH (struct launch_key, launch, &remote->launches, by_job)
        free(launch);
    hash_clear(&remote->orders);
    hash_clear(&remote->orders_by_name);
    hash_clear(&remote->launches);
}
