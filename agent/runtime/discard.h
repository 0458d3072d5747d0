/* Closing descriptors that came from a client. close() can block for as long as the client likes,
 * as on a socket that lingers, so it is done on a thread of that user's own. */
#pragma once

#include <stdbool.h>
#include <sys/types.h>

enum {
    DISCARD_BACKLOG_MAX = 4096
};

/* Takes over *fd, if it is open, and sets it to -1. */
void discard_fd(uid_t sender, int *fd);
/* So many of this user's descriptors wait to be closed that we should take no more. */
bool discard_is_backed_up(uid_t sender);
