#include "model/suspension.h"

#include "base/macro.h"

void suspension_set_depth(struct suspension *suspension, enum suspension_depth depth, usec_t placed,
                          usec_t now) {
    if (depth == SUSPENSION_NONE) {
        suspension->earlier = suspension_time(suspension, now);
    } else if (suspension->depth == SUSPENSION_NONE) {
        suspension->count++;
        suspension->since = now;
        suspension->kept = MAX(now - placed - suspension->earlier, 0);
    }
    suspension->depth = depth;
}

usec_t suspension_time(const struct suspension *suspension, usec_t now) {
    return suspension->earlier +
           (suspension->depth == SUSPENSION_NONE ? 0 : MAX(now - suspension->since, 0));
}
