/* The client runs on the event loop and on a thread of its own, which pass work to each other, in
 * order, through two mailboxes. A mail is embedded in the object that it is about, so sending one
 * allocates nothing and cannot fail. */
#pragma once

#include "agent/etcd/exchange.h"
#include "agent/runtime/worker.h"

#include <pthread.h>

struct etcd_mail {
    /* Runs on the side that it was sent to. `is_closing` means that it must only free memory. */
    void (*handle)(struct etcd_mail *mail, bool is_closing);
    struct list link;
};

struct etcd_mailbox {
    struct list mails;
    int event_fd;
};

struct etcd {
    /* Used only by the loop. */
    struct list requests;
    struct list unhandled;
    sd_event_source *source;
    struct worker *worker;
    bool is_dispatching;
    bool is_freed;

    /* Used only by the thread. */
    struct work work;
    struct etcd_gateway gateway;

    /* Under the mutex. */
    pthread_mutex_t mutex;
    struct etcd_mailbox to_thread;
    struct etcd_mailbox to_loop;
    size_t n_unanswered;
    pthread_cond_t all_answered;
    bool is_quitting;
};

void etcd_send_to_thread(struct etcd *etcd, struct etcd_mail *mail);
void etcd_send_to_loop(struct etcd *etcd, struct etcd_mail *mail);

/* May be called only after the thread has ended. */
void etcd_free_requests(struct etcd *etcd);
