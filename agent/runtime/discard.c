#include "agent/runtime/discard.h"

#include "base/array.h"
#include "base/list.h"

#include <pthread.h>

enum {
    THREAD_STACK_BYTES = 128 * 1024
};

/* One user's descriptors that wait to be closed. It exists while its thread does. */
struct closer {
    struct list link;
    uid_t uid;
    int *fds;
    size_t n_fds;
    size_t capacity;
};

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static struct list closers = {&closers, &closers};

static struct closer *find_closer(uid_t uid) {
    LIST_FOREACH (struct closer, closer, &closers, link)
        if (closer->uid == uid)
            return closer;
    return NULL;
}

static void *close_all(void *userdata) {
    struct closer *closer = userdata;
    pthread_mutex_lock(&mutex);
    while (closer->n_fds > 0) {
        int fd = closer->fds[--closer->n_fds];
        pthread_mutex_unlock(&mutex);
        close_fd(&fd);
        pthread_mutex_lock(&mutex);
    }
    list_remove(&closer->link);
    free(closer->fds);
    free(closer);
    pthread_mutex_unlock(&mutex);
    return NULL;
}

/* The thread inherits the loop's mask, in which every signal that we handle is blocked. */
static struct closer *start_closer(uid_t uid) {
    AUTO_FREE struct closer *closer = calloc(1, sizeof(*closer));
    pthread_attr_t attributes;
    pthread_t thread;
    if (!closer || pthread_attr_init(&attributes) != 0)
        return NULL;
    (void)pthread_attr_setdetachstate(&attributes, PTHREAD_CREATE_DETACHED);
    (void)pthread_attr_setstacksize(&attributes, THREAD_STACK_BYTES);
    const int error = pthread_create(&thread, &attributes, close_all, closer);
    pthread_attr_destroy(&attributes);
    if (error != 0)
        return NULL;
    closer->uid = uid;
    list_append(&closers, &closer->link);
    return MOVE(closer);
}

void discard_fd(uid_t sender, int *fd) {
    if (*fd < 0)
        return;
    pthread_mutex_lock(&mutex);
    struct closer *closer = find_closer(sender);
    if (!closer)
        closer = start_closer(sender);
    if (closer && ARRAY_RESERVE(closer->fds, closer->capacity, closer->n_fds + 1) == 0)
        closer->fds[closer->n_fds++] = move_fd(fd);
    pthread_mutex_unlock(&mutex);
    close_fd(fd); /* without memory, risk blocking rather than leak it */
}

bool discard_is_backed_up(uid_t sender) {
    pthread_mutex_lock(&mutex);
    const struct closer *closer = find_closer(sender);
    const bool is_backed_up = closer && closer->n_fds > DISCARD_BACKLOG_MAX;
    pthread_mutex_unlock(&mutex);
    return is_backed_up;
}
