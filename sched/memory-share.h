/* Who outside capsched gives way when a machine runs out of memory, and how much of its memory can
 * be protected for guaranteed tasks. */
#pragma once

#include "model/outside.h"

/* A leaf queue on one machine. */
struct memory_share {
    const char *queue;
    int64_t guaranteed_bytes;
    int64_t booked_bytes; /* by its guaranteed tasks; borrowed ones give way before any holder */
};

struct memory_excess {
    size_t holder; /* a position in the holders */
    int64_t bytes; /* by which its queue is over; 0 if no queue is, and `holder` means nothing */
};

/* The largest holder in the queue that is furthest over its guarantee. */
struct memory_excess memory_furthest_over(const struct memory_share *shares, size_t n_shares,
                                          const struct outside_holder *holders, size_t n_holders);

/* What guaranteed tasks have booked, as far as that leaves the kernel something to reclaim beside
 * what is in use outside. It moves in steps, so that small changes leave it as it is. */
int64_t memory_to_protect(int64_t booked_bytes, int64_t machine_bytes, int64_t outside_bytes);
