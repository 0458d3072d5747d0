/* What reclaims have done to an attempt without ending it. It is part of the attempt's order, and
 * so of the node's record, whose layout later releases must read. */
#pragma once

#include "base/units.h"

enum suspension_depth {
    SUSPENSION_NONE,
    SUSPENSION_FROZEN,
    SUSPENSION_IN_SWAP, /* it is frozen, and its memory is to go to swap */
};

/* Who got the room. */
enum suspension_purpose {
    SUSPENDED_FOR_GUARANTEE,
    SUSPENDED_FOR_PART,
    SUSPENDED_FOR_TURN,
    SUSPENDED_FOR_UNIT,
    SUSPENSION_PURPOSE_COUNT,
};

struct suspension {
    enum suspension_depth depth;
    uint32_t count;
    usec_t since;                    /* monotonic; when the latest began */
    usec_t earlier;                  /* how long those that are over lasted */
    usec_t kept;                     /* how long the attempt had run when the latest began */
    enum suspension_purpose purpose; /* of the latest */
};

/* `placed` is when the attempt began. */
void suspension_set_depth(struct suspension *suspension, enum suspension_depth depth, usec_t placed,
                          usec_t now);
/* How long all of them have lasted. */
usec_t suspension_time(const struct suspension *suspension, usec_t now);
