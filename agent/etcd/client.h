/* The client's two sides, the loop and its thread, and the letters that pass between them in
 * order. A letter is part of the object that it is about, so sending one cannot fail. */
#pragma once

#include "agent/etcd/exchange.h"
#include "agent/runtime/worker.h"

#include <pthread.h>

struct etcd_mail {
    /* Runs on the side that it was sent to. `is_closing` means: free what is left, and no more. */
    void (*handle)(struct etcd_mail *mail, bool is_closing);
    struct list link;
};

struct etcd_mailbox {
    struct list mails;
    int event_fd;
};

struct etcd {
    /* The loop's. */
    struct list requests;
    struct list unhandled;
    sd_event_source *source;
    struct worker *worker;
    bool is_dispatching;
    bool is_freed;

    /* The thread's. */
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

/* For when the thread has ended. */
void etcd_free_requests(struct etcd *etcd);
