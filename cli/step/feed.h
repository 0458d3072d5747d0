/* Private. Gives each of several ranks the whole of one input. */
#pragma once

#include <poll.h>
#include <stddef.h>

struct feed_reader {
    int fd; /* -1 once it has had all, or has closed its end */
    size_t offset;
};

struct feed {
    int from_fd; /* borrowed; -1 if it is not in use, or has ended */
    char *data;  /* what some reader has yet to take */
    size_t size;
    size_t capacity;
    struct feed_reader *readers;
    size_t n_readers;
};

/* Returns a new descriptor for a rank, or a negative errno. */
int feed_add_reader(struct feed *feed, int from_fd);
/* `fds` has room for the input and each reader. */
void feed_prepare_poll(const struct feed *feed, struct pollfd *fds);
void feed_copy(struct feed *feed, const struct pollfd *fds);
void feed_close(struct feed *feed);
