/* The client of etcd.h, and the network between it and keyspace.c. Each request and each answer
 * travels by itself, so they overtake each other, and any may be lost. A request may arrive long
 * after its sender has given up, or died. A watch may stall, but keeps its order. */
#include "base/text.h"
#include "tests/cluster/keyspace.h"
#include "tests/cluster/world.h"

struct etcd {
    struct machine *machine;
    struct list requests; /* that have not called back */
};

static bool is_cut_off(const struct etcd *etcd) {
    return world.now < etcd->machine->cut_until;
}

/* What is sent during a cut, and not lost, waits for its end, as TCP's data does. */
static usec_t travel_time(const struct etcd *etcd) {
    const usec_t longest = !fault_chance(world.delay_permille) ? MSEC(5)
                           : chance(850)                       ? MSEC(500)
                                                               : SECONDS(8);
    return MAX(etcd->machine->cut_until - world.now, 0) + random_between(100, longest);
}

static bool is_lost(const struct etcd *etcd) {
    const bool lost = is_cut_off(etcd) ? chance(700) : fault_chance(world.loss_permille);
    world.tally.n_lost_messages += lost;
    return lost;
}

/* ---- Requests ---- */

struct request {
    struct list link;
    struct etcd *etcd;
    struct etcd_call call;
    const struct etcd_txn *txn; /* or else an operation on a number */
    struct etcd_reply (*operation)(int64_t number);
    int64_t number;
    bool has_arrived;
    struct etcd_reply reply;
};

static void call_back(struct request *request, const struct etcd_reply *reply) {
    if (list_is_empty(&request->link))
        return;
    list_remove(&request->link);
    if (request->call.done)
        request->call.done(request->call.userdata, reply);
}

static void on_answer(void *userdata) {
    struct request *request = userdata;
    call_back(request, &request->reply);
}

static void on_timeout(void *userdata) {
    call_back(userdata, &(struct etcd_reply){.failure = "etcd: no answer in time"});
}

static void on_arrival(void *userdata) {
    struct request *request = userdata;
    if (request->has_arrived)
        return;
    request->has_arrived = true;
    const size_t n_changes = history.count;
    request->reply =
        request->txn ? keyspace_commit(request->txn) : request->operation(request->number);
    for (size_t i = n_changes; request->txn && i < history.count; i++)
        machines_check_writer(request->etcd->machine, history.changes[i]->key);
    if (!is_lost(request->etcd))
        later(&request->etcd->machine->loop, travel_time(request->etcd), on_answer, request);
}

static int send_request(struct etcd *etcd, struct request model, struct etcd_call call) {
    if (etcd->machine->is_being_killed)
        return 0;
    struct request *request = keep(sizeof(*request));
    *request = model;
    request->etcd = etcd;
    request->call = call;
    list_append(&etcd->requests, &request->link);
    if (!is_lost(etcd))
        later(&outside, travel_time(etcd), on_arrival, request);
    /* A broken connection fails at once, and says nothing of what became of the request. */
    later(&etcd->machine->loop,
          fault_chance(world.loss_permille) ? random_between(0, MSEC(5)) : call.timeout, on_timeout,
          request);
    return 0;
}

int etcd_commit(struct etcd *etcd, struct etcd_txn *txn, struct etcd_call call) {
    /* Faults at random moments would seldom find an agent in the middle of something. */
    if (fault_chance(12))
        later(&outside, random_between(0, MSEC(10)), machines_bring_fault, etcd->machine);
    return send_request(etcd, (struct request){.txn = txn}, call);
}

int etcd_lease_grant(struct etcd *etcd, usec_t ttl, struct etcd_call call) {
    return send_request(etcd, (struct request){.operation = keyspace_grant, .number = ttl}, call);
}

/* A member of etcd that does not know that it was deposed says yes, and the others never hear. */
static struct etcd_reply renew(int64_t lease) {
    if (fault_chance(world.loss_permille))
        return (struct etcd_reply){.lease_ttl = SECONDS(5)};
    return keyspace_renew(lease);
}

int etcd_lease_renew(struct etcd *etcd, int64_t lease, struct etcd_call call) {
    return send_request(etcd, (struct request){.operation = renew, .number = lease}, call);
}

int etcd_lease_revoke(struct etcd *etcd, int64_t lease, struct etcd_call call) {
    return send_request(etcd, (struct request){.operation = keyspace_revoke, .number = lease},
                        call);
}

int etcd_compact(struct etcd *etcd, int64_t revision, struct etcd_call call) {
    return send_request(etcd, (struct request){.operation = keyspace_compact, .number = revision},
                        call);
}

void etcd_abandon(struct etcd *etcd, const void *userdata) {
    LIST_FOREACH (struct request, request, &etcd->requests, link)
        if (request->call.userdata == userdata)
            list_remove(&request->link);
}

void etcd_drain(struct etcd *etcd, UNUSED usec_t timeout) {
    LIST_FOREACH (struct request, request, &etcd->requests, link) {
        list_remove(&request->link);
        if (!is_cut_off(etcd) && !etcd->machine->is_being_killed)
            on_arrival(request);
    }
}

/* ---- Watches: each has one message on its way at a time ---- */

struct etcd_watch {
    struct list link; /* on `watches` until it is freed */
    struct etcd *etcd;
    const char *first;
    const char *end;
    const struct etcd_watch_events *events;
    void *userdata;
    bool has_begun;
    size_t position; /* in the history: the first change that it has not been sent */
    bool is_busy;
    bool is_snapshot;
    struct etcd_reply message;
};

static struct list watches = {&watches, &watches};

static bool covers(const struct etcd_watch *watch, const struct etcd_pair *pair) {
    return strcmp(pair->key, watch->first) >= 0 && strcmp(pair->key, watch->end) < 0;
}

static void wake_watch(struct etcd_watch *watch);

static void deliver(void *userdata) {
    struct etcd_watch *watch = userdata;
    const struct etcd_reply *message = &watch->message;
    if (list_is_empty(&watch->link))
        return;
    if (watch->is_snapshot)
        watch->events->snapshot(watch->userdata, message->pairs, message->n_pairs,
                                message->revision);
    else
        watch->events->changed(watch->userdata, message->pairs, message->n_pairs);
    watch->is_busy = false;
    wake_watch(watch);
}

/* One or more whole revisions. */
static struct etcd_reply take_changes(struct etcd_watch *watch) {
    const int64_t last = chance(500) ? history.changes[watch->position]->modified : INT64_MAX;
    struct etcd_pair *pairs = keep((history.count - watch->position) * sizeof(*pairs));
    size_t count = 0;
    for (; watch->position < history.count && history.changes[watch->position]->modified <= last;
         watch->position++)
        if (covers(watch, history.changes[watch->position]))
            pairs[count++] = *history.changes[watch->position];
    return (struct etcd_reply){.pairs = pairs, .n_pairs = count};
}

static void send_message(void *userdata) {
    struct etcd_watch *watch = userdata;
    watch->is_snapshot =
        !watch->has_begun || history.changes[watch->position]->modified < history.compacted;
    watch->has_begun = true;
    watch->message =
        watch->is_snapshot ? keyspace_range(watch->first, watch->end) : take_changes(watch);
    if (watch->is_snapshot)
        watch->position = history.count;
    later(&watch->etcd->machine->loop, travel_time(watch->etcd), deliver, watch);
}

static void wake_watch(struct etcd_watch *watch) {
    if (watch->is_busy)
        return;
    while (watch->position < history.count && !covers(watch, history.changes[watch->position]))
        watch->position++;
    watch->is_busy = !watch->has_begun || watch->position < history.count;
    if (watch->is_busy)
        later(&outside, travel_time(watch->etcd), send_message, watch);
}

static void wake_watches(void) {
    LIST_FOREACH (struct etcd_watch, watch, &watches, link)
        wake_watch(watch);
}

int etcd_watch_new(struct etcd *etcd, const char *prefix, const char *first_key,
                   const struct etcd_watch_events *events, void *userdata,
                   struct etcd_watch **ret_watch) {
    char *end = keep_text(prefix);
    end[strlen(end) - 1]++;
    struct etcd_watch *watch = keep(sizeof(*watch));
    *watch = (struct etcd_watch){.etcd = etcd,
                                 .first = keep_text(first_key ? first_key : prefix),
                                 .end = end,
                                 .events = events,
                                 .userdata = userdata,
                                 .position = history.count};
    list_append(&watches, &watch->link);
    wake_watch(watch);
    *ret_watch = watch;
    return 0;
}

void etcd_watch_free(struct etcd_watch *watch) {
    if (watch)
        list_remove(&watch->link);
}

/* ---- Clients ---- */

int etcd_new(sd_event *event, UNUSED const struct etcd_options *options, struct etcd **ret_etcd) {
    struct etcd *etcd = keep(sizeof(*etcd));
    etcd->machine = machine_of(event);
    list_init(&etcd->requests);
    history.grown = wake_watches;
    *ret_etcd = etcd;
    return 0;
}

void etcd_free(struct etcd *etcd) {
    while (etcd && !list_is_empty(&etcd->requests))
        (void)list_pop(&etcd->requests);
}
