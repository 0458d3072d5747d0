#include "base/varlink.h"

#include "base/array.h"

#include <string.h>
#include <sys/ioctl.h>
#include <sys/socket.h>

enum {
    RECEIVE_CHUNK_BYTES = 16 * 1024,
    /* The most that the kernel passes at once. With a smaller buffer it would close the excess
     * itself, which could block this thread. */
    KERNEL_FDS_MAX = 253,
    CONTAINER_WEIGHT = 100,
};

union fd_control {
    struct cmsghdr header;
    char space[CMSG_SPACE(KERNEL_FDS_MAX * sizeof(int))];
};

static int buffer_reserve(struct varlink_buffer *buffer, size_t size) {
    if (buffer->start > 0 && buffer->end + size > buffer->capacity) {
        memmove(buffer->data, buffer->data + buffer->start, buffer->end - buffer->start);
        buffer->end -= buffer->start;
        buffer->start = 0;
    }
    return ARRAY_RESERVE(buffer->data, buffer->capacity, buffer->end + size);
}

/* An empty buffer is freed, so that a connection that waits for a week costs next to nothing. */
static void buffer_consume(struct varlink_buffer *buffer, size_t size) {
    buffer->start += size;
    if (buffer->start == buffer->end) {
        free(buffer->data);
        *buffer = (struct varlink_buffer){0};
    }
}

static void drop_fd(struct varlink_stream *stream, int *fd) {
    if (stream->discard_fd)
        stream->discard_fd(stream, fd);
    else
        close_fd(fd);
}

static void drop_fds(struct varlink_stream *stream) {
    while (stream->n_received_fds > 0)
        drop_fd(stream, &stream->received_fds[--stream->n_received_fds]);
}

void varlink_stream_init(struct varlink_stream *stream, int fd, size_t message_max_bytes) {
    *stream = (struct varlink_stream){.fd = fd, .message_max_bytes = message_max_bytes};
}

void varlink_stream_close(struct varlink_stream *stream) {
    drop_fds(stream);
    /* What is unread may hold descriptors, which close with the socket. */
    int n_unread = 0;
    if (stream->discard_fd && shutdown(stream->fd, SHUT_RDWR) == 0 &&
        ioctl(stream->fd, FIONREAD, &n_unread) == 0 && n_unread > 0)
        drop_fd(stream, &stream->fd);
    close_fd(&stream->fd);
    free(stream->input.data);
    free(stream->output.data);
    varlink_stream_init(stream, -1, stream->message_max_bytes);
}

static void keep_fds(struct varlink_stream *stream, struct msghdr *message) {
    for (struct cmsghdr *header = CMSG_FIRSTHDR(message); header;
         header = CMSG_NXTHDR(message, header)) {
        if (header->cmsg_level != SOL_SOCKET || header->cmsg_type != SCM_RIGHTS)
            continue;
        drop_fds(stream);

        for (size_t i = 0; i < (header->cmsg_len - CMSG_LEN(0)) / sizeof(int); i++) {
            int fd;
            memcpy(&fd, CMSG_DATA(header) + i * sizeof(int), sizeof(int));
            if (stream->n_received_fds < VARLINK_FDS_MAX)
                stream->received_fds[stream->n_received_fds++] = fd;
            else
                drop_fd(stream, &fd);
        }
    }
}

int varlink_receive(struct varlink_stream *stream) {
    struct varlink_buffer *input = &stream->input;
    const int r = buffer_reserve(input, RECEIVE_CHUNK_BYTES);
    if (r < 0)
        return r;

    union fd_control control;
    struct iovec unused = {input->data + input->end, input->capacity - input->end};
    struct msghdr message = {
        .msg_iov = &unused,
        .msg_iovlen = 1,
        .msg_control = control.space,
        .msg_controllen = sizeof(control.space),
    };
    const ssize_t length = recvmsg(stream->fd, &message, MSG_CMSG_CLOEXEC);
    if (length <= 0) {
        const int result = length < 0 ? -errno : 0;
        buffer_consume(input, 0);
        return result;
    }
    keep_fds(stream, &message);
    input->end += (size_t)length;
    return 1;
}

/* jansson cannot be told how deep to recurse, or how long to go on. */
static int check_shape(const char *text, size_t values_max) {
    int depth = 0;
    size_t n_values = 0;
    bool in_string = false;
    for (; *text && depth <= VARLINK_DEPTH_MAX; text++) {
        if (*text == '"') {
            in_string = !in_string;
        } else if (in_string) {
            text += *text == '\\' && text[1];
        } else if (*text == '{' || *text == '[') {
            depth++;
            n_values += CONTAINER_WEIGHT;
        } else {
            depth -= *text == '}' || *text == ']';
            n_values += *text == ',';
        }
    }
    return depth > VARLINK_DEPTH_MAX                 ? -ELOOP
           : values_max > 0 && n_values > values_max ? -E2BIG
                                                     : 0;
}

static int parse_message(const struct varlink_stream *stream, const char *text, size_t length,
                         json_t **ret_message) {
    const int r = check_shape(text, stream->values_max);
    if (r < 0)
        return r;
    json_error_t error;
    errno = 0;
    AUTO_JSON json_t *message = json_loadb(text, length, JSON_REJECT_DUPLICATES, &error);
    if (!json_is_object(message))
        return !message && errno == ENOMEM ? -ENOMEM : -EBADMSG;
    *ret_message = MOVE(message);
    return 1;
}

int varlink_take(struct varlink_stream *stream, json_t **ret_message) {
    const size_t available = stream->input.end - stream->input.start;
    if (available == 0)
        return 0;
    const char *text = stream->input.data + stream->input.start;
    const size_t length = stream->scanned_bytes +
                          strnlen(text + stream->scanned_bytes, available - stream->scanned_bytes);
    if (length > stream->message_max_bytes)
        return -EMSGSIZE;
    if (length == available) {
        stream->scanned_bytes = length;
        return 0;
    }
    const int r = parse_message(stream, text, length, ret_message);
    stream->scanned_bytes = 0;
    buffer_consume(&stream->input, length + 1);
    return r;
}

bool varlink_has_input(const struct varlink_stream *stream) {
    return stream->input.end - stream->input.start > stream->scanned_bytes;
}

size_t varlink_take_fds(struct varlink_stream *stream, int ret_fds[VARLINK_FDS_MAX]) {
    const size_t count = stream->n_received_fds;
    for (size_t i = 0; i < VARLINK_FDS_MAX; i++)
        ret_fds[i] = i < count ? stream->received_fds[i] : -1;
    stream->n_received_fds = 0;
    return count;
}

struct dump {
    struct varlink_buffer *output;
    bool has_failed; /* jansson goes on after a failure to write an object's key */
};

static int append_output(const char *data, size_t size, void *userdata) {
    struct dump *dump = userdata;
    dump->has_failed = dump->has_failed || buffer_reserve(dump->output, size) < 0;
    if (dump->has_failed)
        return -1;
    memcpy(dump->output->data + dump->output->end, data, size);
    dump->output->end += size;
    return 0;
}

int varlink_queue(struct varlink_stream *stream, const json_t *message) {
    struct varlink_buffer *output = &stream->output;
    struct dump dump = {.output = output};
    const size_t queued_before = varlink_queued_bytes(stream);
    const int r =
        json_is_string(message)
            ? append_output(json_string_value(message), json_string_length(message), &dump)
            : json_dump_callback(message, append_output, &dump, JSON_COMPACT);
    if (r < 0 || append_output("", 1, &dump) < 0) {
        output->end = output->start + queued_before;
        return -ENOMEM;
    }
    return 0;
}

size_t varlink_queued_bytes(const struct varlink_stream *stream) {
    return stream->output.end - stream->output.start;
}

int varlink_flush(struct varlink_stream *stream, const int *fds, size_t n_fds) {
    if (n_fds > VARLINK_FDS_MAX)
        return -EINVAL;
    while (varlink_queued_bytes(stream) > 0) {
        union fd_control control = {.space = {0}};
        struct iovec data = {stream->output.data + stream->output.start,
                             varlink_queued_bytes(stream)};
        struct msghdr message = {.msg_iov = &data, .msg_iovlen = 1};
        if (n_fds > 0) {
            control.header.cmsg_len = CMSG_LEN(n_fds * sizeof(int));
            control.header.cmsg_level = SOL_SOCKET;
            control.header.cmsg_type = SCM_RIGHTS;
            memcpy(control.space + CMSG_LEN(0), fds, n_fds * sizeof(int));
            message.msg_control = control.space;
            message.msg_controllen = CMSG_SPACE(n_fds * sizeof(int));
        }
        const ssize_t length = TEMP_FAILURE_RETRY(sendmsg(stream->fd, &message, MSG_NOSIGNAL));
        if (length < 0)
            return -errno;
        buffer_consume(&stream->output, (size_t)length);
        n_fds = 0;
    }
    return 0;
}

int unix_address(const char *path, struct sockaddr_un *ret_address) {
    const size_t length = strlen(path);
    if (length >= sizeof(ret_address->sun_path))
        return -ENAMETOOLONG;
    *ret_address = (struct sockaddr_un){.sun_family = AF_UNIX};
    memcpy(ret_address->sun_path, path, length);
    return 0;
}
