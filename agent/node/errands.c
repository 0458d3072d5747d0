/* Handing an errand to the keeper. */
#include "agent/keeper/errand.h"
#include "agent/node/internal.h"
#include "agent/node/link.h"

#include <sys/socket.h>

int errands_send(const struct node *node, const struct errand *errand,
                 const struct execution *execution) {
    if (link_is_up(node->link) && !link_runs_errands(node->link))
        return -EOPNOTSUPP;
    struct keeper_message request = KEEPER_MESSAGE(KEEPER_ERRAND);
    AUTO_FREE void *payload = NULL;
    int r = errand_encode(errand, &payload, &request.payload_bytes);
    if (r < 0)
        return r;
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) < 0)
        return -errno;
    request.payload = payload;
    request.streams_fd = ends[1];
    if (execution) {
        request.slot = execution->slot;
        request.serial = record_serial(execution->record);
    }
    r = link_send(node->link, &request);
    close_fd(&ends[1]);
    if (r < 0)
        close_fd(&ends[0]);
    return r < 0 ? r : ends[0];
}

int node_start_errand(const struct node *node, const struct errand *errand) {
    return errands_send(node, errand, NULL);
}
