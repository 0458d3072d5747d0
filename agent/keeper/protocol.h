/* What the agent and the keeper say to each other, on a SOCK_SEQPACKET socket in the state
 * directory. The facts are in the records: a message only asks for a process or points at a
 * record, so a lost connection costs no more than asking and looking again. */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>
#include <sys/un.h>

#define KEEPER_SOCKET "keeper.sock"
#define KEEPER_SLOT_ALL UINT32_MAX

enum {
    KEEPER_PROTOCOL_VERSION = 2,
    KEEPER_JOIN_FDS_MAX = 16,
    /* An attached task's standard streams, and then a bundle of its other descriptors or -1. */
    KEEPER_BUNDLE_POSITION = 3,
    KEEPER_STREAM_FDS = KEEPER_BUNDLE_POSITION + 1,
    KEEPER_INLINE_BYTES = 32 * 1024, /* a larger payload travels in a memfd */
};

enum keeper_message_type {
    KEEPER_HELLO = 1, /* from the keeper, first on each connection */
    KEEPER_CHANGED,   /* from the keeper: look at `slot` */
    KEEPER_START,     /* from the agent, with a launch */
    KEEPER_NOTE,      /* from the agent, with a launch: append its text to its error path */
    KEEPER_ERRAND,    /* from the agent; see errand.h */
};

/* The `serial` of KEEPER_HELLO has these bits. An earlier release sets none. */
enum keeper_ability {
    KEEPER_RUNS_ERRANDS = 1 << 0,
};

struct keeper_message {
    enum keeper_message_type type;
    uint32_t slot;
    uint32_t serial;
    pid_t supervisor; /* in KEEPER_HELLO: the keeper's two processes */
    pid_t worker;

    const void *payload;
    size_t payload_bytes;
    int payload_fd;                    /* on receipt, in place of a large `payload`; else -1 */
    int cgroup_fd;                     /* the v2 cgroup to be born in, or -1 */
    int join_fds[KEEPER_JOIN_FDS_MAX]; /* files to which a process writes "0" to join a cgroup */
    size_t n_join_fds;
    int streams_fd; /* from keeper_wrap_streams(), or -1 */
};

#define KEEPER_MESSAGE(message_type)                                                               \
    ((struct keeper_message){                                                                      \
        .type = (message_type), .payload_fd = -1, .cgroup_fd = -1, .streams_fd = -1})

/* Goes through the descriptor, since the directory's path may be too long for an address. */
struct sockaddr_un keeper_address(int state_fd);

/* Neither blocks. Sending borrows the descriptors. */
int keeper_send(int socket_fd, const struct keeper_message *message);
/* The payload is left in `buffer`, which has KEEPER_INLINE_BYTES or is NULL if none is expected.
 * Errors include -EAGAIN, -ECONNRESET at the end, -EPROTONOSUPPORT and -EBADMSG. */
int keeper_receive(int socket_fd, void *buffer, struct keeper_message *ret_message);
void keeper_message_close(struct keeper_message *message);

/* Closing a user's file can hang, so an attached task's streams pass through the keeper inside a
 * socket, from which only the task's own process takes them. */
int keeper_wrap_streams(const int fds[KEEPER_STREAM_FDS], int *ret_streams_fd);
int keeper_unwrap_streams(int streams_fd, int ret_fds[KEEPER_STREAM_FDS]);
