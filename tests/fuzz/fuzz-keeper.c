/* Any packet is refused or understood, and a launch that is accepted encodes to the same size. */
#include "agent/keeper/launch.h"
#include "agent/keeper/protocol.h"
#include "base/cleanup.h"
#include "tests/fuzz/fuzz.h"

#include <sys/socket.h>

static void check_launch(const void *payload, size_t size) {
    /* An exact copy, so that reading past its end is noticed. */
    AUTO_FREE void *copy = malloc(size > 0 ? size : 1);
    REQUIRE(copy);
    memcpy(copy, payload, size);
    AUTO_FREE struct launch *launch = NULL;
    if (launch_decode(copy, size, &launch) < 0)
        return;
    AUTO_FREE void *encoded = NULL;
    size_t encoded_size = 0;
    REQUIRE(launch_encode(launch, &encoded, &encoded_size) == 0);
    REQUIRE(encoded_size == size);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    static char buffer[KEEPER_INLINE_BYTES];
    int ends[2];
    REQUIRE(socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) == 0);
    (void)send(ends[0], data, size, MSG_DONTWAIT);
    struct keeper_message message;
    if (keeper_receive(ends[1], buffer, &message) == 0) {
        REQUIRE(message.payload_fd < 0 && message.cgroup_fd < 0);
        REQUIRE(message.streams_fd < 0 && message.n_join_fds == 0);
        check_launch(message.payload, message.payload_bytes);
    }
    close_fd(&ends[0]);
    close_fd(&ends[1]);
    return 0;
}
