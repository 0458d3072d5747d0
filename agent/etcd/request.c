/* The loop mails a request to the thread, which mails it back with the reply. */
#include "agent/etcd/client.h"
#include "agent/etcd/txn.h"

#include "base/clock.h"

#include <string.h>

/* More than the most that a transaction's gets can find. */
#define REPLY_BYTES_MAX (256 * MIB)

struct request {
    struct etcd *etcd;
    struct list link;      /* the loop's */
    struct etcd_call call; /* the loop's */

    struct etcd_mail mail;
    const struct etcd_exchange_type *type;
    usec_t deadline;
    struct etcd_exchange exchange;
    struct etcd_message message;
    bool has_failed;
};

static void request_free(struct request *request) {
    list_remove(&request->link);
    etcd_buffer_clear(&request->exchange.body);
    etcd_pairs_clear(&request->message.pairs);
    free(request);
}

static void deliver(struct etcd_mail *mail, bool is_closing) {
    struct request *request = CONTAINER_OF(mail, struct request, mail);
    const struct etcd_message *message = &request->message;
    const struct etcd_reply reply = {
        .failure = request->has_failed ? request->exchange.failure : NULL,
        .revision = message->revision,
        .succeeded = message->succeeded,
        .pairs = message->pairs.items,
        .n_pairs = message->pairs.count,
        .lease = message->lease,
        .lease_ttl = message->lease_ttl,
    };
    if (request->call.done && !is_closing)
        request->call.done(request->call.userdata, &reply);
    request_free(request);
}

/* ---- On the thread ---- */

static void begin(struct etcd_mail *mail, bool is_closing) {
    struct request *request = CONTAINER_OF(mail, struct request, mail);
    if (!is_closing)
        etcd_exchange_begin(&request->exchange, request->type, request->deadline);
}

static void send_back(struct etcd_exchange *exchange, bool has_failed) {
    struct request *request = CONTAINER_OF(exchange, struct request, exchange);
    struct etcd *etcd = request->etcd;
    request->has_failed = has_failed;
    request->mail.handle = deliver;
    etcd_send_to_loop(etcd, &request->mail);

    pthread_mutex_lock(&etcd->mutex);
    if (--etcd->n_unanswered == 0)
        pthread_cond_signal(&etcd->all_answered);
    pthread_mutex_unlock(&etcd->mutex);
}

static void on_gave_up(struct etcd_exchange *exchange) {
    send_back(exchange, true);
}

static void on_answer(struct etcd_exchange *exchange, struct etcd_message *message) {
    CONTAINER_OF(exchange, struct request, exchange)->message = *message;
    message->pairs = (struct etcd_pairs){0};
    send_back(exchange, message->code != ETCD_OK);
}

static void on_lease_answer(struct etcd_exchange *exchange, struct etcd_message *message) {
    if (message->code == ETCD_NOT_FOUND)
        message->code = ETCD_OK;
    on_answer(exchange, message);
}

static void on_compaction_answer(struct etcd_exchange *exchange, struct etcd_message *message) {
    /* A revision in the future has the same code. */
    if (message->code == ETCD_OUT_OF_RANGE && strstr(message->cause, "compacted"))
        message->code = ETCD_OK;
    on_answer(exchange, message);
}

#define REQUEST(request_path, handler)                                                             \
    .path = (request_path), .max_reply_bytes = REPLY_BYTES_MAX, .answered = (handler),             \
    .gave_up = on_gave_up

static const struct etcd_exchange_type writing = {REQUEST("/v3/kv/txn", on_answer), .is_bulk = true,
                                                  .happens_once = true};
static const struct etcd_exchange_type reading = {REQUEST("/v3/kv/txn", on_answer),
                                                  .is_bulk = true};
static const struct etcd_exchange_type granting = {REQUEST("/v3/lease/grant", on_answer)};
static const struct etcd_exchange_type renewing = {REQUEST("/v3/lease/keepalive", on_lease_answer)};
static const struct etcd_exchange_type revoking = {REQUEST("/v3/lease/revoke", on_lease_answer)};
static const struct etcd_exchange_type compacting = {
    REQUEST("/v3/kv/compaction", on_compaction_answer)};

/* ---- On the loop ---- */

/* Takes over the body, even on failure. */
static int submit(struct etcd *etcd, const struct etcd_exchange_type *type,
                  struct etcd_buffer *body, struct etcd_call call) {
    struct request *request = body->out_of_memory ? NULL : malloc(sizeof(*request));
    if (!request) {
        etcd_buffer_clear(body);
        return -ENOMEM;
    }
    *request = (struct request){
        .etcd = etcd,
        .call = call,
        .mail.handle = begin,
        .type = type,
        .deadline = usec_add(now_monotonic(), call.timeout),
    };
    etcd_exchange_init(&request->exchange, &etcd->gateway);
    request->exchange.body = *body;
    list_append(&etcd->requests, &request->link);

    pthread_mutex_lock(&etcd->mutex);
    etcd->n_unanswered++;
    pthread_mutex_unlock(&etcd->mutex);
    etcd_send_to_thread(etcd, &request->mail);
    return 0;
}

int etcd_commit(struct etcd *etcd, struct etcd_txn *txn, struct etcd_call call) {
    if (!txn)
        return -ENOMEM;
    const struct etcd_exchange_type *type = etcd_txn_is_read_only(txn) ? &reading : &writing;
    struct etcd_buffer body = {0};
    etcd_txn_encode(txn, &body);
    etcd_txn_free(txn);
    return submit(etcd, type, &body, call);
}

static int submit_number(struct etcd *etcd, const struct etcd_exchange_type *type,
                         const char *before, int64_t number, struct etcd_call call) {
    struct etcd_buffer body = {0};
    etcd_buffer_add_integer(&body, before, number);
    etcd_buffer_add_text(&body, "}");
    return submit(etcd, type, &body, call);
}

int etcd_lease_grant(struct etcd *etcd, usec_t ttl, struct etcd_call call) {
    const int64_t seconds = usec_add(ttl, USEC_PER_SEC - 1) / USEC_PER_SEC;
    return submit_number(etcd, &granting, "{\"TTL\":", seconds, call);
}

int etcd_lease_renew(struct etcd *etcd, int64_t lease, struct etcd_call call) {
    return submit_number(etcd, &renewing, "{\"ID\":", lease, call);
}

int etcd_lease_revoke(struct etcd *etcd, int64_t lease, struct etcd_call call) {
    return submit_number(etcd, &revoking, "{\"ID\":", lease, call);
}

int etcd_compact(struct etcd *etcd, int64_t revision, struct etcd_call call) {
    return submit_number(etcd, &compacting, "{\"revision\":", revision, call);
}

void etcd_abandon(struct etcd *etcd, const void *userdata) {
    LIST_FOREACH (struct request, request, &etcd->requests, link)
        if (request->call.userdata == userdata)
            request->call.done = NULL;
}

void etcd_drain(struct etcd *etcd, usec_t timeout) {
    LIST_FOREACH (struct request, request, &etcd->requests, link)
        request->call.done = NULL;

    const usec_t deadline = usec_add(now_monotonic(), timeout);
    const struct timespec until = {deadline / USEC_PER_SEC, deadline % USEC_PER_SEC * 1000};
    pthread_mutex_lock(&etcd->mutex);
    for (int error = 0; error == 0 && etcd->n_unanswered > 0;)
        error = pthread_cond_clockwait(&etcd->all_answered, &etcd->mutex, CLOCK_MONOTONIC, &until);
    pthread_mutex_unlock(&etcd->mutex);
}

void etcd_free_requests(struct etcd *etcd) {
    LIST_FOREACH (struct request, request, &etcd->requests, link)
        request_free(request);
}
