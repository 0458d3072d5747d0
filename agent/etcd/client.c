#include "agent/etcd/client.h"

#include "base/clock.h"
#include "systemd/journal.h"

#include <sys/eventfd.h>

static void send_mail(struct etcd *etcd, struct etcd_mailbox *mailbox, struct etcd_mail *mail) {
    pthread_mutex_lock(&etcd->mutex);
    const bool was_empty = list_is_empty(&mailbox->mails);
    list_append(&mailbox->mails, &mail->link);
    pthread_mutex_unlock(&etcd->mutex);
    if (was_empty)
        (void)eventfd_write(mailbox->event_fd, 1);
}

void etcd_send_to_thread(struct etcd *etcd, struct etcd_mail *mail) {
    send_mail(etcd, &etcd->to_thread, mail);
}

void etcd_send_to_loop(struct etcd *etcd, struct etcd_mail *mail) {
    send_mail(etcd, &etcd->to_loop, mail);
}

/* Moves the mailbox's contents to `mails`. Returns false once the client is quitting. */
static bool collect(struct etcd *etcd, struct etcd_mailbox *mailbox, struct list *mails) {
    eventfd_t ignored;
    (void)eventfd_read(mailbox->event_fd, &ignored);
    pthread_mutex_lock(&etcd->mutex);
    list_splice(mails, &mailbox->mails);
    const bool goes_on = !etcd->is_quitting;
    pthread_mutex_unlock(&etcd->mutex);
    return goes_on;
}

static void handle_first(struct list *mails, bool is_closing) {
    struct etcd_mail *mail = CONTAINER_OF(list_pop(mails), struct etcd_mail, link);
    mail->handle(mail, is_closing);
}

static void handle_all(struct list *mails, bool is_closing) {
    while (!list_is_empty(mails))
        handle_first(mails, is_closing);
}

static void run_thread(struct work *work) {
    struct etcd *etcd = CONTAINER_OF(work, struct etcd, work);
    struct etcd_gateway *gateway = &etcd->gateway;
    struct list mails;
    list_init(&mails);
    for (bool goes_on = true; goes_on;) {
        const usec_t next = etcd_gateway_run(gateway);
        if (etcd_http_wait(gateway->http, etcd->to_thread.event_fd, next - now_monotonic()))
            goes_on = collect(etcd, &etcd->to_thread, &mails);
        handle_all(&mails, false);
    }
    /* Closing a connection writes to it, and only here is SIGPIPE sure to be blocked. */
    LIST_FOREACH (struct etcd_exchange, exchange, &gateway->exchanges, link)
        etcd_exchange_end(exchange);
    etcd_http_free(MOVE(gateway->http));
}

static void on_thread_ended(UNUSED struct work *work, UNUSED bool abandoned) {
}

static int on_mail(UNUSED sd_event_source *source, UNUSED int fd, UNUSED uint32_t events,
                   void *userdata) {
    struct etcd *etcd = userdata;
    (void)collect(etcd, &etcd->to_loop, &etcd->unhandled);
    etcd->is_dispatching = true;
    while (!etcd->is_freed && !list_is_empty(&etcd->unhandled))
        handle_first(&etcd->unhandled, false);
    etcd->is_dispatching = false;
    if (etcd->is_freed)
        etcd_free(etcd);
    return 0;
}

static struct etcd *etcd_allocate(void) {
    struct etcd *etcd = calloc(1, sizeof(*etcd));
    if (!etcd)
        return NULL;
    list_init(&etcd->requests);
    list_init(&etcd->unhandled);
    list_init(&etcd->gateway.exchanges);
    list_init(&etcd->to_thread.mails);
    list_init(&etcd->to_loop.mails);
    etcd->to_thread.event_fd = etcd->to_loop.event_fd = -1;
    etcd->work = (struct work){.run = run_thread, .done = on_thread_ended};
    pthread_mutex_init(&etcd->mutex, NULL);
    pthread_cond_init(&etcd->all_answered, NULL);
    return etcd;
}

static int open_mailbox(struct etcd_mailbox *mailbox) {
    mailbox->event_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    return mailbox->event_fd < 0 ? -errno : 0;
}

static int start(struct etcd *etcd, sd_event *event, const struct etcd_options *options) {
    int r = etcd_endpoints_init(&etcd->gateway.endpoints, options->endpoints);
    if (r >= 0)
        r = etcd_http_new(options, &etcd->gateway.http);
    if (r >= 0)
        r = open_mailbox(&etcd->to_thread);
    if (r >= 0)
        r = open_mailbox(&etcd->to_loop);
    if (r >= 0)
        r = sd_event_add_io(event, &etcd->source, etcd->to_loop.event_fd, EPOLLIN, on_mail, etcd);
    if (r >= 0)
        r = worker_new(event, 1, &etcd->worker);
    return r < 0 ? r : worker_submit(etcd->worker, &etcd->work);
}

int etcd_new(sd_event *event, const struct etcd_options *options, struct etcd **ret_etcd) {
    struct etcd *etcd = etcd_allocate();
    const int r = etcd ? start(etcd, event, options) : -ENOMEM;
    if (r < 0) {
        etcd_free(etcd);
        return log_errno(r, "Cannot make a client for etcd");
    }
    *ret_etcd = etcd;
    return 0;
}

static void stop_thread(struct etcd *etcd) {
    pthread_mutex_lock(&etcd->mutex);
    etcd->is_quitting = true;
    pthread_mutex_unlock(&etcd->mutex);
    if (etcd->worker)
        (void)eventfd_write(etcd->to_thread.event_fd, 1);
    worker_free(etcd->worker);
}

void etcd_free(struct etcd *etcd) {
    if (!etcd)
        return;
    etcd->is_freed = true;
    if (etcd->is_dispatching)
        return;
    stop_thread(etcd);
    /* The thread's mailbox is empty unless the thread never ran. */
    handle_all(&etcd->to_thread.mails, true);
    handle_all(&etcd->unhandled, true);
    handle_all(&etcd->to_loop.mails, true);
    etcd_free_requests(etcd);

    etcd_http_free(etcd->gateway.http);
    etcd_endpoints_clear(&etcd->gateway.endpoints);
    sd_event_source_disable_unref(etcd->source);
    close_fd(&etcd->to_thread.event_fd);
    close_fd(&etcd->to_loop.event_fd);
    pthread_cond_destroy(&etcd->all_answered);
    pthread_mutex_destroy(&etcd->mutex);
    free(etcd);
}
