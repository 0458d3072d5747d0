#include "base/timeslice.h"

#include <linux/sched.h>
#include <sched.h>
#include <sys/syscall.h>
#include <unistd.h>

/* The kernel's struct sched_attr, whose header clashes with libc's. */
struct attributes {
    uint32_t size;
    uint32_t policy;
    uint64_t flags;
    int32_t nice;
    uint32_t priority;
    uint64_t runtime_nsec;
    uint64_t deadline_nsec;
    uint64_t period_nsec;
};

usec_t timeslice_request(usec_t length, enum timeslice_heirs heirs) {
    struct attributes attributes = {0};
    if (syscall(SYS_sched_getattr, 0, &attributes, sizeof attributes, 0) < 0 ||
        attributes.policy != SCHED_OTHER)
        return TIMESLICE_DEFAULT;
    const usec_t previous = (usec_t)(attributes.runtime_nsec / 1000);
    attributes.runtime_nsec = (uint64_t)length * 1000;
    if (heirs == TIMESLICE_NOT_INHERITED)
        attributes.flags |= SCHED_FLAG_RESET_ON_FORK;
    (void)syscall(SYS_sched_setattr, 0, &attributes, 0);
    return previous;
}
