/* A process that wakes preempts the running one only if its time slice is the shorter, whatever
 * their weights. A short slice gives it no more CPU time. Kernels before 6.12 ignore the request.
 */
#pragma once

#include "base/units.h"

#define TIMESLICE_DEFAULT ((usec_t)0)

enum timeslice_heirs {
    TIMESLICE_INHERITED,
    TIMESLICE_NOT_INHERITED, /* nor is a negative nice value inherited, even by threads */
};

/* For the calling thread, unless an admin has given it another scheduling policy. Returns the
 * length that it had. */
usec_t timeslice_request(usec_t length, enum timeslice_heirs heirs);
