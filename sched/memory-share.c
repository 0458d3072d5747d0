#include "sched/memory-share.h"

#include "base/macro.h"

#include <string.h>

enum {
    /* If all that can be reclaimed is protected, the kernel scans in vain for minutes. */
    UNPROTECTED_PERCENT = 10,
    STEPS_PER_MACHINE = 64,
};

static struct memory_excess excess_of(const struct memory_share *share,
                                      const struct outside_holder *holders, size_t n_holders) {
    struct memory_excess excess = {.bytes = share->booked_bytes - share->guaranteed_bytes};
    int64_t largest_bytes = 0;
    for (size_t i = 0; i < n_holders; i++) {
        if (!holders[i].queue || strcmp(holders[i].queue, share->queue) != 0)
            continue;
        excess.bytes += holders[i].memory_bytes;
        if (holders[i].memory_bytes > largest_bytes) {
            largest_bytes = holders[i].memory_bytes;
            excess.holder = i;
        }
    }
    return largest_bytes > 0 ? excess : (struct memory_excess){0};
}

struct memory_excess memory_furthest_over(const struct memory_share *shares, size_t n_shares,
                                          const struct outside_holder *holders, size_t n_holders) {
    struct memory_excess furthest = {0};
    for (size_t i = 0; i < n_shares; i++) {
        const struct memory_excess excess = excess_of(&shares[i], holders, n_holders);
        if (excess.bytes > furthest.bytes)
            furthest = excess;
    }
    return furthest;
}

int64_t memory_to_protect(int64_t booked_bytes, int64_t machine_bytes, int64_t outside_bytes) {
    const int64_t step_bytes = MAX(machine_bytes / STEPS_PER_MACHINE / MIB, 1) * MIB;
    const int64_t most_bytes =
        machine_bytes - machine_bytes / 100 * UNPROTECTED_PERCENT - outside_bytes;
    const int64_t n_steps =
        MIN((booked_bytes + step_bytes - 1) / step_bytes, most_bytes / step_bytes);
    return MAX(n_steps, 0) * step_bytes;
}
