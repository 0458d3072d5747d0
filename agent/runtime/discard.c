#include "agent/runtime/discard.h"

#include "base/array.h"
#include "base/list.h"

#include <pthread.h>

enum {
    THREAD_STACK_BYTES = 128 * 1024
};

/* It exists while its thread does. */
struct bin {
    struct list link;
    uid_t uid;
    int *fds;
    size_t n_fds;
    size_t capacity;
};

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static struct list bins = {&bins, &bins};

static struct bin *find_bin(uid_t uid) {
    LIST_FOREACH (struct bin, bin, &bins, link)
        if (bin->uid == uid)
            return bin;
    return NULL;
}

static void *empty_bin(void *userdata) {
    struct bin *bin = userdata;
    pthread_mutex_lock(&mutex);
    while (bin->n_fds > 0) {
        int fd = bin->fds[--bin->n_fds];
        pthread_mutex_unlock(&mutex);
        close_fd(&fd);
        pthread_mutex_lock(&mutex);
    }
    list_remove(&bin->link);
    free(bin->fds);
    free(bin);
    pthread_mutex_unlock(&mutex);
    return NULL;
}

/* The thread inherits the loop's mask, in which every signal that we handle is blocked. */
static struct bin *start_bin(uid_t uid) {
    AUTO_FREE struct bin *bin = calloc(1, sizeof(*bin));
    pthread_attr_t attributes;
    pthread_t thread;
    if (!bin || pthread_attr_init(&attributes) != 0)
        return NULL;
    (void)pthread_attr_setdetachstate(&attributes, PTHREAD_CREATE_DETACHED);
    (void)pthread_attr_setstacksize(&attributes, THREAD_STACK_BYTES);
    const int error = pthread_create(&thread, &attributes, empty_bin, bin);
    pthread_attr_destroy(&attributes);
    if (error != 0)
        return NULL;
    bin->uid = uid;
    list_append(&bins, &bin->link);
    return MOVE(bin);
}

void discard_fd(uid_t sender, int *fd) {
    if (*fd < 0)
        return;
    pthread_mutex_lock(&mutex);
    struct bin *bin = find_bin(sender);
    if (!bin)
        bin = start_bin(sender);
    if (bin && ARRAY_RESERVE(bin->fds, bin->capacity, bin->n_fds + 1) == 0)
        bin->fds[bin->n_fds++] = move_fd(fd);
    pthread_mutex_unlock(&mutex);
    close_fd(fd); /* without memory, the risk of blocking is the lesser evil */
}

bool discard_is_backed_up(uid_t sender) {
    pthread_mutex_lock(&mutex);
    const struct bin *bin = find_bin(sender);
    const bool is_backed_up = bin && bin->n_fds > DISCARD_BACKLOG_MAX;
    pthread_mutex_unlock(&mutex);
    return is_backed_up;
}
