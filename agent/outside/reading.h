/* One look at all that runs on this machine outside capsched. */
#pragma once

#include "model/outside.h"

#include <sys/types.h>

struct holder_reading {
    struct outside_holder holder;
    uid_t uid; /* of a HOLDER_USER */
    /* Its cgroup as in /proc/PID/cgroup, such as "/user.slice/user-1000.slice". The last part is
     * its unit. NULL for HOLDER_SYSTEM, and where the holder was counted by its processes. */
    const char *cgroup;
    int64_t recent_cpus_milli; /* since the last reading, not smoothed */
};

/* It has every user who is logged in and every unit that a queue names, however idle. No use is
 * counted twice: a holder's figures leave out any holder below it. */
struct outside_reading {
    usec_t taken; /* monotonic */
    const struct holder_reading *holders;
    size_t n_holders;
    int64_t machine_cpus_milli;
    int64_t machine_memory_bytes;
    int64_t available_memory_bytes; /* the page cache included */
    int64_t residue_bytes;          /* that paged-out tasks still have of the node's reserve */
};

/* The memory that guaranteed tasks have booked on this node: a leaf queue's, or with NULL all. */
typedef int64_t booked_memory_t(void *userdata, const char *queue);
