#include "base/bundle.h"

#include "base/cleanup.h"

#include <string.h>
#include <sys/socket.h>

union rights {
    struct cmsghdr header;
    char space[CMSG_SPACE(BUNDLE_FDS_MAX * sizeof(int))];
};

static struct msghdr describe(struct iovec *numbers, union rights *rights) {
    return (struct msghdr){.msg_iov = numbers,
                           .msg_iovlen = 1,
                           .msg_control = rights,
                           .msg_controllen = CMSG_SPACE(numbers->iov_len)};
}

int bundle_pack(const struct bundle *bundle) {
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) < 0)
        return -errno;
    AUTO_CLOSE int writer = ends[0];
    AUTO_CLOSE int reader = ends[1];
    struct iovec numbers = {(void *)bundle->numbers, bundle->count * sizeof(int)};
    union rights rights = {.space = {0}};
    rights.header.cmsg_len = CMSG_LEN(numbers.iov_len);
    rights.header.cmsg_level = SOL_SOCKET;
    rights.header.cmsg_type = SCM_RIGHTS;
    memcpy(rights.space + CMSG_LEN(0), bundle->fds, numbers.iov_len);
    const struct msghdr packet = describe(&numbers, &rights);
    return sendmsg(writer, &packet, 0) < 0 ? -errno : move_fd(&reader);
}

int bundle_unpack(int socket_fd, struct bundle *ret_bundle) {
    struct iovec numbers = {ret_bundle->numbers, sizeof ret_bundle->numbers};
    union rights rights = {.space = {0}};
    struct msghdr packet = describe(&numbers, &rights);
    const ssize_t bytes = recvmsg(socket_fd, &packet, MSG_DONTWAIT | MSG_CMSG_CLOEXEC);
    if (bytes < 0)
        return -errno;
    if ((packet.msg_flags & (MSG_TRUNC | MSG_CTRUNC)) || rights.header.cmsg_level != SOL_SOCKET ||
        rights.header.cmsg_type != SCM_RIGHTS || rights.header.cmsg_len != CMSG_LEN((size_t)bytes))
        return -EBADMSG;
    ret_bundle->count = (size_t)bytes / sizeof(int);
    memcpy(ret_bundle->fds, rights.space + CMSG_LEN(0), (size_t)bytes);
    return 0;
}
