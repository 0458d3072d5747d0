#include "agent/runtime/worker.h"

#include <pthread.h>
#include <signal.h>
#include <sys/eventfd.h>

/* Name service modules and SQLite want a fair stack; only what is touched costs memory. */
enum {
    THREAD_STACK_BYTES = 1024 * 1024
};

struct worker {
    pthread_mutex_t mutex;
    pthread_cond_t has_work;
    struct list pending;
    struct list finished;
    size_t n_unfinished;
    bool is_paced;
    bool quitting;

    int event_fd;
    sd_event_source *source;
    unsigned max_threads;
    unsigned n_threads;
    pthread_t threads[];
};

static void *thread_main(void *userdata) {
    struct worker *worker = userdata;
    pthread_mutex_lock(&worker->mutex);
    while (!worker->quitting) {
        struct work *work = LIST_FIRST(&worker->pending, struct work, link);
        if (!work || (worker->is_paced && !list_is_empty(&worker->finished))) {
            pthread_cond_wait(&worker->has_work, &worker->mutex);
            continue;
        }
        list_remove(&work->link);
        pthread_mutex_unlock(&worker->mutex);
        work->run(work);
        pthread_mutex_lock(&worker->mutex);
        worker->n_unfinished--;
        if (list_is_empty(&worker->finished))
            (void)eventfd_write(worker->event_fd, 1);
        list_append(&worker->finished, &work->link);
    }
    pthread_mutex_unlock(&worker->mutex);
    return NULL;
}

static int start_thread(struct worker *worker) {
    pthread_attr_t attributes;
    int error = pthread_attr_init(&attributes);
    if (error != 0)
        return -error;
    (void)pthread_attr_setstacksize(&attributes, THREAD_STACK_BYTES);

    sigset_t all_signals;
    sigset_t saved_mask;
    sigfillset(&all_signals);
    pthread_sigmask(SIG_SETMASK, &all_signals, &saved_mask);
    error = pthread_create(&worker->threads[worker->n_threads], &attributes, thread_main, worker);
    pthread_sigmask(SIG_SETMASK, &saved_mask, NULL);
    pthread_attr_destroy(&attributes);
    worker->n_threads += error == 0;
    return -error;
}

static void complete_all(struct list *works, bool abandoned) {
    LIST_FOREACH (struct work, work, works, link) {
        list_remove(&work->link);
        work->done(work, abandoned);
    }
}

static int on_finished(UNUSED sd_event_source *source, int fd, UNUSED uint32_t events,
                       void *userdata) {
    struct worker *worker = userdata;
    struct list finished;
    eventfd_t ignored;
    list_init(&finished);
    (void)eventfd_read(fd, &ignored);
    pthread_mutex_lock(&worker->mutex);
    list_splice(&finished, &worker->finished);
    if (worker->is_paced && !list_is_empty(&worker->pending))
        pthread_cond_broadcast(&worker->has_work);
    pthread_mutex_unlock(&worker->mutex);
    complete_all(&finished, false);
    return 0;
}

int worker_new(sd_event *event, unsigned max_threads, struct worker **ret_worker) {
    AUTO(worker_free)
    struct worker *worker = calloc(1, sizeof(struct worker) + max_threads * sizeof(pthread_t));
    if (!worker)
        return -ENOMEM;
    pthread_mutex_init(&worker->mutex, NULL);
    pthread_cond_init(&worker->has_work, NULL);
    list_init(&worker->pending);
    list_init(&worker->finished);
    worker->max_threads = max_threads;
    worker->event_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    if (worker->event_fd < 0)
        return -errno;
    const int r =
        sd_event_add_io(event, &worker->source, worker->event_fd, EPOLLIN, on_finished, worker);
    if (r < 0)
        return r;
    *ret_worker = MOVE(worker);
    return 0;
}

int worker_new_paced(sd_event *event, unsigned max_threads, struct worker **ret_worker) {
    const int r = worker_new(event, max_threads, ret_worker);
    if (r == 0)
        (*ret_worker)->is_paced = true;
    return r;
}

void worker_free(struct worker *worker) {
    if (!worker)
        return;
    pthread_mutex_lock(&worker->mutex);
    worker->quitting = true;
    pthread_cond_broadcast(&worker->has_work);
    pthread_mutex_unlock(&worker->mutex);
    for (unsigned i = 0; i < worker->n_threads; i++)
        pthread_join(worker->threads[i], NULL);

    complete_all(&worker->finished, true);
    complete_all(&worker->pending, true);
    sd_event_source_disable_unref(worker->source);
    close_fd(&worker->event_fd);
    pthread_cond_destroy(&worker->has_work);
    pthread_mutex_destroy(&worker->mutex);
    free(worker);
}

int worker_submit(struct worker *worker, struct work *work) {
    int r = 0;
    pthread_mutex_lock(&worker->mutex);
    if (worker->n_unfinished >= worker->n_threads && worker->n_threads < worker->max_threads)
        r = start_thread(worker);
    if (worker->n_threads > 0) {
        r = 0;
        list_append(&worker->pending, &work->link);
        worker->n_unfinished++;
    }
    pthread_mutex_unlock(&worker->mutex);
    pthread_cond_signal(&worker->has_work);
    return r;
}
