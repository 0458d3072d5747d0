/* What an attached task inherits from its `run` besides the standard streams. */
#pragma once

#include <stdbool.h>

struct inheritance {
    bool has_terminal;
    int reports_fd; /* close-on-exec, or -1 */
};

/* In the task's own process, as its user. Gives each descriptor in the bundle its number, takes the
 * terminal if there is one, and closes `bundle_fd`. */
int inherit_bundle(int bundle_fd, struct inheritance *inheritance);
