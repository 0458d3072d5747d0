/* Scope-bound ownership.
 *
 *     AUTO(job_free) struct job *job = job_new();
 *     *ret_job = MOVE(job);
 *
 * A destructor accepts NULL and half-built objects. */
#pragma once

#include <errno.h>
#include <stdlib.h>
#include <unistd.h>

#define AUTO(destructor) __attribute__((cleanup(destructor##_cleanup)))
#define DEFINE_AUTO(type, destructor)                                                              \
    static inline void destructor##_cleanup(type *pointer) { /* NOLINT(*-macro-parentheses) */     \
        if (*pointer)                                                                              \
            (void)destructor(*pointer);                                                            \
    }                                                                                              \
    struct swallow_semicolon

#define MOVE(pointer)                                                                              \
    ({                                                                                             \
        __typeof__(pointer) moved_ = (pointer);                                                    \
        (pointer) = NULL;                                                                          \
        moved_;                                                                                    \
    })

static inline int move_fd(int *fd) {
    const int moved = *fd;
    *fd = -1;
    return moved;
}

static inline void free_cleanup(void *pointer) {
    free(*(void **)pointer);
}

/* Closes *fd if it is open and sets it to -1. Leaves errno alone. */
static inline void close_fd(int *fd) {
    const int saved_errno = errno;
    if (*fd >= 0)
        (void)close(*fd);
    *fd = -1;
    errno = saved_errno;
}

#define AUTO_FREE __attribute__((cleanup(free_cleanup)))
#define AUTO_CLOSE __attribute__((cleanup(close_fd)))
