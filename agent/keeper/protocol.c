#include "agent/keeper/protocol.h"

#include "base/cleanup.h"
#include "base/file.h"
#include "base/macro.h"

#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/socket.h>

enum {
    FDS_MAX = 3 + KEEPER_JOIN_FDS_MAX
};

/* The descriptors come in the order of these fields. */
struct wire_header {
    uint32_t version;
    uint32_t type;
    uint32_t slot;
    uint32_t serial;
    int32_t supervisor;
    int32_t worker;
    uint8_t has_payload_fd;
    uint8_t has_cgroup_fd;
    uint8_t has_streams;
    uint8_t n_join_fds;
};

struct fd_list {
    int fds[FDS_MAX];
    size_t count;
};

union control {
    struct cmsghdr alignment;
    char bytes[CMSG_SPACE(FDS_MAX * sizeof(int))];
};

struct sockaddr_un keeper_address(int state_fd) {
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    (void)snprintf(address.sun_path, sizeof address.sun_path, "/proc/self/fd/%d/" KEEPER_SOCKET,
                   state_fd);
    return address;
}

static void add_fds(struct fd_list *list, const int *fds, size_t count) {
    for (size_t i = 0; i < count; i++)
        if (fds[i] >= 0)
            list->fds[list->count++] = fds[i];
}

static int send_packet(int socket_fd, struct iovec parts[2], const struct fd_list *list) {
    union control control = {0};
    struct msghdr packet = {.msg_iov = parts, .msg_iovlen = 2};
    if (list->count > 0) {
        const size_t bytes = list->count * sizeof(int);
        packet.msg_control = &control;
        packet.msg_controllen = CMSG_SPACE(bytes);
        struct cmsghdr *rights = &control.alignment;
        rights->cmsg_level = SOL_SOCKET;
        rights->cmsg_type = SCM_RIGHTS;
        rights->cmsg_len = CMSG_LEN(bytes);
        memcpy(CMSG_DATA(rights), list->fds, bytes);
    }
    return sendmsg(socket_fd, &packet, MSG_DONTWAIT | MSG_NOSIGNAL) < 0 ? -errno : 0;
}

int keeper_send(int socket_fd, const struct keeper_message *message) {
    const bool is_large = message->payload_bytes > KEEPER_INLINE_BYTES;
    AUTO_CLOSE int payload_fd = -1;
    if (is_large) {
        payload_fd = memfd_create("capsched-launch", MFD_CLOEXEC);
        const int r = payload_fd < 0
                          ? -errno
                          : file_write_all(payload_fd, message->payload, message->payload_bytes);
        if (r < 0)
            return r;
    }
    struct wire_header header = {
        .version = KEEPER_PROTOCOL_VERSION,
        .type = message->type,
        .slot = message->slot,
        .serial = message->serial,
        .supervisor = message->supervisor,
        .worker = message->worker,
        .has_payload_fd = is_large,
        .has_cgroup_fd = message->cgroup_fd >= 0,
        .has_streams = message->streams_fd >= 0,
        .n_join_fds = (uint8_t)message->n_join_fds,
    };
    struct fd_list list = {0};
    add_fds(&list, &payload_fd, 1);
    add_fds(&list, &message->cgroup_fd, 1);
    add_fds(&list, &message->streams_fd, 1);
    add_fds(&list, message->join_fds, message->n_join_fds);
    struct iovec parts[] = {{&header, sizeof header},
                            {(void *)message->payload, is_large ? 0 : message->payload_bytes}};
    return send_packet(socket_fd, parts, &list);
}

static struct fd_list received_fds(const struct msghdr *packet) {
    struct fd_list list = {0};
    const struct cmsghdr *rights = CMSG_FIRSTHDR(packet);
    if (rights && rights->cmsg_level == SOL_SOCKET && rights->cmsg_type == SCM_RIGHTS) {
        list.count = MIN((rights->cmsg_len - CMSG_LEN(0)) / sizeof(int), (size_t)FDS_MAX);
        memcpy(list.fds, CMSG_DATA(rights), list.count * sizeof(int));
    }
    return list;
}

static int check_packet(const struct msghdr *packet, size_t length,
                        const struct wire_header *header, size_t n_fds) {
    if (length == 0)
        return -ECONNRESET;
    if (length >= sizeof header->version && header->version != KEEPER_PROTOCOL_VERSION)
        return -EPROTONOSUPPORT;
    if (length < sizeof *header || (packet->msg_flags & (MSG_TRUNC | MSG_CTRUNC)) ||
        header->type < KEEPER_HELLO || header->type > KEEPER_ERRAND ||
        header->n_join_fds > KEEPER_JOIN_FDS_MAX)
        return -EBADMSG;
    const size_t n_announced = (size_t)header->n_join_fds + (header->has_payload_fd ? 1 : 0) +
                               (header->has_cgroup_fd ? 1 : 0) + (header->has_streams ? 1 : 0);
    return n_announced == n_fds ? 0 : -EBADMSG;
}

static struct keeper_message unpack(const struct wire_header *header, const int *next_fd) {
    struct keeper_message message = KEEPER_MESSAGE((enum keeper_message_type)header->type);
    message.slot = header->slot;
    message.serial = header->serial;
    message.supervisor = header->supervisor;
    message.worker = header->worker;
    if (header->has_payload_fd)
        message.payload_fd = *next_fd++;
    if (header->has_cgroup_fd)
        message.cgroup_fd = *next_fd++;
    if (header->has_streams)
        message.streams_fd = *next_fd++;
    while (message.n_join_fds < header->n_join_fds)
        message.join_fds[message.n_join_fds++] = *next_fd++;
    return message;
}

int keeper_receive(int socket_fd, void *buffer, struct keeper_message *ret_message) {
    struct wire_header header = {0};
    union control control;
    struct iovec parts[] = {{&header, sizeof header}, {buffer, buffer ? KEEPER_INLINE_BYTES : 0}};
    struct msghdr packet = {.msg_iov = parts,
                            .msg_iovlen = 2,
                            .msg_control = &control,
                            .msg_controllen = sizeof control};
    const ssize_t length = recvmsg(socket_fd, &packet, MSG_DONTWAIT | MSG_CMSG_CLOEXEC);
    if (length < 0)
        return -errno;
    struct fd_list list = received_fds(&packet);
    const int r = check_packet(&packet, (size_t)length, &header, list.count);
    if (r < 0) {
        for (size_t i = 0; i < list.count; i++)
            close_fd(&list.fds[i]);
        return r;
    }
    *ret_message = unpack(&header, list.fds);
    ret_message->payload = buffer;
    ret_message->payload_bytes = (size_t)length - sizeof header;
    return 0;
}

void keeper_message_close(struct keeper_message *message) {
    close_fd(&message->payload_fd);
    close_fd(&message->cgroup_fd);
    close_fd(&message->streams_fd);
    for (size_t i = 0; i < message->n_join_fds; i++)
        close_fd(&message->join_fds[i]);
    message->n_join_fds = 0;
}

static int send_wrapped(int socket_fd, const int *fds, size_t count) {
    struct fd_list list = {0};
    add_fds(&list, fds, count);
    struct iovec parts[2] = {{(char[]){0}, 1}};
    return send_packet(socket_fd, parts, &list);
}

/* The bundle has a packet of its own, so a keeper that expects none still starts the task. */
int keeper_wrap_streams(const int fds[KEEPER_STREAM_FDS], int *ret_streams_fd) {
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) < 0)
        return -errno;
    int r = send_wrapped(ends[0], fds, KEEPER_BUNDLE_POSITION);
    if (r == 0 && fds[KEEPER_BUNDLE_POSITION] >= 0)
        r = send_wrapped(ends[0], &fds[KEEPER_BUNDLE_POSITION], 1);
    close_fd(&ends[0]);
    if (r < 0)
        close_fd(&ends[1]);
    *ret_streams_fd = ends[1];
    return r;
}

static int receive_wrapped(int socket_fd, struct fd_list *ret_list) {
    union control control;
    struct msghdr packet = {.msg_iov = &(struct iovec){(char[]){0}, 1},
                            .msg_iovlen = 1,
                            .msg_control = &control,
                            .msg_controllen = sizeof control};
    if (recvmsg(socket_fd, &packet, MSG_DONTWAIT | MSG_CMSG_CLOEXEC) < 0)
        return -errno;
    *ret_list = received_fds(&packet);
    return 0;
}

int keeper_unwrap_streams(int streams_fd, int ret_fds[KEEPER_STREAM_FDS]) {
    struct fd_list list = {0};
    const int r = receive_wrapped(streams_fd, &list);
    if (r < 0)
        return r;
    if (list.count != KEEPER_BUNDLE_POSITION)
        return -EBADMSG;
    memcpy(ret_fds, list.fds, list.count * sizeof(int));
    const bool has_bundle = receive_wrapped(streams_fd, &list) == 0 && list.count == 1;
    ret_fds[KEEPER_BUNDLE_POSITION] = has_bundle ? list.fds[0] : -1;
    return 0;
}
