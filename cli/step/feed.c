#include "cli/step/feed.h"

#include "base/array.h"
#include "base/cleanup.h"
#include "base/units.h"
#include "cli/format/output.h"

#include <fcntl.h>
#include <paths.h>
#include <string.h>
#include <sys/stat.h>

/* How far one rank may get ahead of another, which perhaps never reads. */
#define LEAD_BYTES_MAX ((size_t)(64 * MIB))
#define CHUNK_BYTES ((size_t)(64 * KIB))

/* A file needs no copying, only a position for each reader. Negative for anything else. */
static int open_again(int fd) {
    struct stat status;
    if (fstat(fd, &status) < 0)
        return -1;
    if (S_ISCHR(status.st_mode))
        return isatty(fd) ? open(_PATH_DEVNULL, O_RDONLY | O_CLOEXEC)
                          : fcntl(fd, F_DUPFD_CLOEXEC, 0);
    if (!S_ISREG(status.st_mode))
        return -1;
    const int again_fd = open(scratch_format("/proc/self/fd/%d", fd), O_RDONLY | O_CLOEXEC);
    if (again_fd >= 0)
        (void)lseek(again_fd, lseek(fd, 0, SEEK_CUR), SEEK_SET);
    return again_fd;
}

int feed_add_reader(struct feed *feed, int from_fd) {
    const int fd = open_again(from_fd);
    if (fd >= 0)
        return fd;
    int ends[2];
    if (pipe2(ends, O_CLOEXEC) < 0)
        return -errno;
    (void)fcntl(ends[1], F_SETFL, O_NONBLOCK);
    feed->from_fd = from_fd;
    feed->readers = must(reallocarray(feed->readers, feed->n_readers + 1, sizeof *feed->readers));
    feed->readers[feed->n_readers++] = (struct feed_reader){.fd = ends[1]};
    return ends[0];
}

void feed_prepare_poll(const struct feed *feed, struct pollfd *fds) {
    bool is_wanted = false;
    for (size_t i = 0; i < feed->n_readers; i++) {
        const struct feed_reader *reader = &feed->readers[i];
        const bool has_all = reader->offset == feed->size;
        fds[1 + i] = (struct pollfd){.fd = reader->fd, .events = has_all ? 0 : POLLOUT};
        is_wanted |= reader->fd >= 0 && has_all;
    }
    const bool reads = is_wanted && feed->size < LEAD_BYTES_MAX;
    fds[0] = (struct pollfd){.fd = reads ? feed->from_fd : -1, .events = POLLIN};
}

static void read_more(struct feed *feed) {
    if (ARRAY_RESERVE(feed->data, feed->capacity, feed->size + CHUNK_BYTES) < 0)
        (void)must(NULL);
    const ssize_t length = read(feed->from_fd, feed->data + feed->size, CHUNK_BYTES);
    if (length > 0)
        feed->size += (size_t)length;
    else if (length == 0 || errno != EAGAIN)
        feed->from_fd = -1;
}

static void serve(const struct feed *feed, struct feed_reader *reader, short events) {
    if (events & POLLOUT) {
        const ssize_t written =
            write(reader->fd, feed->data + reader->offset, feed->size - reader->offset);
        reader->offset += written > 0 ? (size_t)written : 0;
    }
    if ((events & POLLERR) || (feed->from_fd < 0 && reader->offset == feed->size))
        close_fd(&reader->fd);
}

void feed_copy(struct feed *feed, const struct pollfd *fds) {
    if (fds[0].revents)
        read_more(feed);
    size_t taken = feed->size;
    for (size_t i = 0; i < feed->n_readers; i++) {
        serve(feed, &feed->readers[i], fds[1 + i].revents);
        if (feed->readers[i].fd >= 0)
            taken = MIN(taken, feed->readers[i].offset);
    }
    /* Waiting until half is taken keeps the cost of moving the rest linear. */
    if (taken == 0 || taken < feed->size / 2)
        return;
    feed->size -= taken;
    memmove(feed->data, feed->data + taken, feed->size);
    for (size_t i = 0; i < feed->n_readers; i++)
        feed->readers[i].offset -= MIN(taken, feed->readers[i].offset);
}

void feed_close(struct feed *feed) {
    for (size_t i = 0; i < feed->n_readers; i++)
        close_fd(&feed->readers[i].fd);
    free(feed->readers);
    free(feed->data);
}
