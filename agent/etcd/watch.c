/* A watch reads its range in pages at one revision, then follows the changes from there, and reads
 * again whenever it cannot be sure of them. etcd never splits a revision between messages unless it
 * is asked to, and only whole messages are passed on. */
#include "agent/etcd/client.h"

#include "systemd/journal.h"

#include <string.h>

/* Parsing a message holds up the renewal of leases, so a larger page is asked for again in parts,
 * and a larger backlog of changes gives way to a snapshot. */
#define MESSAGE_BYTES_MAX (16 * MIB)
#define PAGE_TIMEOUT (5 * USEC_PER_SEC)
#define STREAM_TIMEOUT (2 * USEC_PER_SEC)

enum {
    PAGE_KEYS_MAX = 1000
};

struct etcd_watch {
    struct etcd *etcd;
    /* Used only by the loop. */
    struct etcd_watch_events events;
    void *userdata;
    bool is_freed;
    /* `stop_mail` goes to the thread and back before the watch is freed, so that it arrives after
     * every update that points to the watch. */
    struct etcd_mail start_mail;
    struct etcd_mail stop_mail;

    /* Used only by the thread. */
    struct etcd_buffer first_key;
    struct etcd_buffer end_key;
    struct etcd_exchange exchange;
    struct etcd_pairs pages;
    int64_t page_keys;
    int64_t revision; /* of the pages so far, or the last that was passed on; else 0 */
    bool has_warned;
};

struct update {
    struct etcd_mail mail;
    const struct etcd_watch *watch;
    struct etcd_pairs pairs;
    int64_t snapshot_revision; /* 0 for changes */
};

static void deliver(struct etcd_mail *mail, bool is_closing) {
    struct update *update = CONTAINER_OF(mail, struct update, mail);
    const struct etcd_watch *watch = update->watch;
    const bool is_wanted = !is_closing && !watch->is_freed;
    if (is_wanted && update->snapshot_revision > 0)
        watch->events.snapshot(watch->userdata, update->pairs.items, update->pairs.count,
                               update->snapshot_revision);
    else if (is_wanted)
        watch->events.changed(watch->userdata, update->pairs.items, update->pairs.count);
    etcd_pairs_clear(&update->pairs);
    free(update);
}

static void destroy(struct etcd_mail *mail, UNUSED bool is_closing) {
    struct etcd_watch *watch = CONTAINER_OF(mail, struct etcd_watch, stop_mail);
    etcd_buffer_clear(&watch->first_key);
    etcd_buffer_clear(&watch->end_key);
    etcd_buffer_clear(&watch->exchange.body);
    etcd_pairs_clear(&watch->pages);
    free(watch);
}

/* ---- On the thread ---- */

static const struct etcd_exchange_type paging;
static const struct etcd_exchange_type following;

static struct etcd_watch *watch_of(struct etcd_exchange *exchange) {
    return CONTAINER_OF(exchange, struct etcd_watch, exchange);
}

static int pass_on(struct etcd_watch *watch, struct etcd_pairs *pairs, int64_t snapshot_revision) {
    struct update *update = malloc(sizeof(*update));
    if (!update)
        return -ENOMEM;
    *update = (struct update){{.handle = deliver}, watch, *pairs, snapshot_revision};
    *pairs = (struct etcd_pairs){0};
    etcd_send_to_loop(watch->etcd, &update->mail);
    return 0;
}

static void read_afresh(struct etcd_watch *watch) {
    etcd_pairs_clear(&watch->pages);
    watch->revision = 0;
    etcd_exchange_begin(&watch->exchange, &paging, USEC_NEVER);
}

static void read_afresh_soon(struct etcd_watch *watch) {
    read_afresh(watch);
    etcd_exchange_pause(&watch->exchange);
}

static void on_refused(struct etcd_watch *watch) {
    if (!watch->has_warned)
        log_message(LOG_WARNING, "Cannot watch etcd at %s", watch->exchange.failure);
    watch->has_warned = true;
    read_afresh_soon(watch);
}

static void add_range(struct etcd_watch *watch, const char *before, const char *first,
                      size_t first_size) {
    struct etcd_buffer *body = &watch->exchange.body;
    etcd_buffer_add_base64(body, before, first, first_size);
    etcd_buffer_add_base64(body, ",\"range_end\":", watch->end_key.data, watch->end_key.size);
}

static void compose_page(struct etcd_exchange *exchange) {
    struct etcd_watch *watch = watch_of(exchange);
    const struct etcd_pairs *pages = &watch->pages;
    /* A key with its NUL is the least that sorts after it. */
    if (pages->count > 0)
        add_range(watch, "{\"key\":", pages->items[pages->count - 1].key, pages->last_key_size + 1);
    else
        add_range(watch, "{\"key\":", watch->first_key.data, watch->first_key.size);
    etcd_buffer_add_integer(&exchange->body, ",\"limit\":", watch->page_keys);
    etcd_buffer_add_integer(&exchange->body, ",\"revision\":", watch->revision);
    etcd_buffer_add_text(&exchange->body, "}");
}

static void on_page(struct etcd_exchange *exchange, struct etcd_message *message) {
    struct etcd_watch *watch = watch_of(exchange);
    if (watch->revision == 0)
        watch->revision = message->revision;

    if (message->code != ETCD_OK && message->code != ETCD_OUT_OF_RANGE)
        on_refused(watch);
    else if (message->code == ETCD_OUT_OF_RANGE || watch->revision <= 0 ||
             etcd_pairs_move(&watch->pages, &message->pairs) < 0 ||
             (!message->has_more && pass_on(watch, &watch->pages, watch->revision) < 0))
        read_afresh_soon(watch);
    else
        etcd_exchange_begin(exchange, message->has_more ? &paging : &following, USEC_NEVER);
}

static void on_page_too_large(struct etcd_exchange *exchange) {
    struct etcd_watch *watch = watch_of(exchange);
    if (watch->page_keys == 1) {
        on_refused(watch);
        return;
    }
    watch->page_keys = MAX(watch->page_keys / 4, 1);
    etcd_exchange_begin(exchange, &paging, USEC_NEVER);
}

/* The stream starts at the revision that we already have, not at the next. Older versions of etcd
 * accept a watch that starts exactly where the history was compacted, but lose that revision's
 * deletions. */
static void compose_stream(struct etcd_exchange *exchange) {
    struct etcd_watch *watch = watch_of(exchange);
    add_range(watch, "{\"create_request\":{\"key\":", watch->first_key.data, watch->first_key.size);
    etcd_buffer_add_integer(&exchange->body, ",\"start_revision\":", watch->revision);
    etcd_buffer_add_text(&exchange->body, "}}");
}

static void on_changes(struct etcd_watch *watch, struct etcd_pairs *pairs) {
    etcd_pairs_drop_through(pairs, watch->revision);
    if (pairs->count == 0)
        return;
    watch->revision = pairs->items[pairs->count - 1].modified;
    if (pass_on(watch, pairs, 0) < 0)
        read_afresh_soon(watch);
}

static void on_line(struct etcd_exchange *exchange, struct etcd_message *message) {
    struct etcd_watch *watch = watch_of(exchange);
    if (message->compacted_to > 0) {
        read_afresh(watch);
    } else if (message->code != ETCD_OK || message->watch_ended) {
        on_refused(watch);
    } else if (message->watch_began && message->revision < watch->revision) {
        /* Either this member lags, or etcd was restored and the revision may never come. */
        read_afresh_soon(watch);
    } else {
        watch->has_warned = false;
        on_changes(watch, &message->pairs);
    }
}

static void on_line_too_large(struct etcd_exchange *exchange) {
    read_afresh_soon(watch_of(exchange));
}

static const struct etcd_exchange_type paging = {
    .path = "/v3/kv/range",
    .max_reply_bytes = MESSAGE_BYTES_MAX,
    .first_reply_timeout = PAGE_TIMEOUT,
    .compose = compose_page,
    .answered = on_page,
    .gave_up = on_page_too_large,
};

static const struct etcd_exchange_type following = {
    .path = "/v3/watch",
    .max_reply_bytes = MESSAGE_BYTES_MAX,
    .first_reply_timeout = STREAM_TIMEOUT,
    .is_stream = true,
    .compose = compose_stream,
    .answered = on_line,
    .gave_up = on_line_too_large,
};

static void begin(struct etcd_mail *mail, bool is_closing) {
    if (!is_closing)
        read_afresh(CONTAINER_OF(mail, struct etcd_watch, start_mail));
}

static void end(struct etcd_mail *mail, UNUSED bool is_closing) {
    struct etcd_watch *watch = CONTAINER_OF(mail, struct etcd_watch, stop_mail);
    etcd_exchange_end(&watch->exchange);
    mail->handle = destroy;
    etcd_send_to_loop(watch->etcd, mail);
}

/* ---- On the loop ---- */

/* To etcd, a lone NUL is the least key as a start, and no limit as an end. */
static void set_range(struct etcd_watch *watch, const char *prefix, const char *first_key) {
    const char *first = first_key && strcmp(first_key, prefix) > 0 ? first_key : prefix;
    etcd_buffer_add(&watch->first_key, first, MAX(strlen(first), 1));

    size_t length = strlen(prefix);
    while (length > 0 && (unsigned char)prefix[length - 1] == UINT8_MAX)
        length--;
    const unsigned char last = length > 0 ? (unsigned char)prefix[--length] + 1 : 0;
    etcd_buffer_add(&watch->end_key, prefix, length);
    etcd_buffer_add(&watch->end_key, &last, 1);
}

int etcd_watch_new(struct etcd *etcd, const char *prefix, const char *first_key,
                   const struct etcd_watch_events *events, void *userdata,
                   struct etcd_watch **ret_watch) {
    struct etcd_watch *watch = malloc(sizeof(*watch));
    if (!watch)
        return -ENOMEM;
    *watch = (struct etcd_watch){
        .etcd = etcd,
        .events = *events,
        .userdata = userdata,
        .start_mail.handle = begin,
        .stop_mail.handle = end,
        .page_keys = PAGE_KEYS_MAX,
    };
    etcd_exchange_init(&watch->exchange, &etcd->gateway);
    set_range(watch, prefix, first_key);
    if (watch->first_key.out_of_memory || watch->end_key.out_of_memory) {
        destroy(&watch->stop_mail, true);
        return -ENOMEM;
    }
    etcd_send_to_thread(etcd, &watch->start_mail);
    *ret_watch = watch;
    return 0;
}

void etcd_watch_free(struct etcd_watch *watch) {
    if (!watch)
        return;
    watch->is_freed = true;
    etcd_send_to_thread(watch->etcd, &watch->stop_mail);
}
