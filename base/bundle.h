/* Descriptors with their numbers, packed into one socket. `run` makes it and the task's own process
 * unpacks it, so that all who pass it on hold a single descriptor and need not know what is in it.
 */
#pragma once

#include <stddef.h>

enum {
    BUNDLE_FDS_MAX = 253, /* the most that the kernel passes at once */
    /* These come in place of a number. */
    BUNDLE_TERMINAL = -1, /* the task's controlling terminal */
    BUNDLE_REPORTS = -2,  /* comes last: a pipe for what the holder of that terminal reports */
};

/* Each is one byte. */
enum holder_report {
    HOLDER_STARTING = 'B',        /* before anything that the command writes */
    HOLDER_COMMAND_STOPPED = 'S', /* by TSTP, and whoever reads this is to continue it */
};

struct bundle {
    int fds[BUNDLE_FDS_MAX];
    int numbers[BUNDLE_FDS_MAX]; /* what each is to be in the task */
    size_t count;
};

/* Borrows the descriptors. Returns the socket, or a negative errno. */
int bundle_pack(const struct bundle *bundle);
/* Works once, and never blocks. The descriptors are close-on-exec. */
int bundle_unpack(int socket_fd, struct bundle *ret_bundle);
