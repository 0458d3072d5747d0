/* Varlink framing: JSON objects, each ended by a NUL, on a unix stream socket. Descriptors travel
 * beside a message as SCM_RIGHTS. Works on blocking and non-blocking sockets. */
#pragma once

#include "base/json.h"

#include <sys/un.h>

#define CAPSCHED_SOCKET_DEFAULT "/run/capsched/capsched.sock"

enum {
    VARLINK_FDS_MAX = 4, /* an attached task's standard streams, and a bundle of its others */
    VARLINK_DEPTH_MAX = 32,
};

struct varlink_buffer {
    char *data;
    size_t start; /* what lies before this is consumed */
    size_t end;
    size_t capacity;
};

struct varlink_stream {
    int fd;
    size_t message_max_bytes;
    struct varlink_buffer input;
    size_t scanned_bytes; /* of the input, known to hold no NUL */
    struct varlink_buffer output;
    int received_fds[VARLINK_FDS_MAX];
    size_t n_received_fds;

    /* A server may set these, to guard against its clients. */
    size_t values_max; /* in one message, where an object or array counts as a hundred; 0 for any */
    void (*discard_fd)(struct varlink_stream *stream, int *fd); /* in place of close_fd() */
};

/* Takes over `fd`. */
void varlink_stream_init(struct varlink_stream *stream, int fd, size_t message_max_bytes);
void varlink_stream_close(struct varlink_stream *stream);

/* One read. Returns 1, 0 at the end of the stream, or a negative errno such as -EAGAIN. Newly
 * received descriptors replace any that were not taken. */
int varlink_receive(struct varlink_stream *stream);
/* Takes a message from what was received: 1, or 0 if none is complete. Errors: -EMSGSIZE past the
 * size limit, -ELOOP past the depth limit, -E2BIG past `values_max`, -EBADMSG if it is no JSON
 * object, -ENOMEM. */
int varlink_take(struct varlink_stream *stream, json_t **ret_message);
bool varlink_has_input(const struct varlink_stream *stream);
/* Moves the received descriptors to `ret_fds`, fills the rest with -1, and returns their number. */
size_t varlink_take_fds(struct varlink_stream *stream, int ret_fds[VARLINK_FDS_MAX]);

/* `message` is an object, or a string that holds one already encoded. */
int varlink_queue(struct varlink_stream *stream, const json_t *message);
size_t varlink_queued_bytes(const struct varlink_stream *stream);
/* Writes what is queued, with `fds` beside the first byte. -EAGAIN if some is left. */
int varlink_flush(struct varlink_stream *stream, const int *fds, size_t n_fds);

/* -ENAMETOOLONG if the path does not fit. */
int unix_address(const char *path, struct sockaddr_un *ret_address);
