#pragma once

#include "base/text.h"

/* Whether the queue is `branch` or lies below it. With no `branch`, every queue does. */
static inline bool queue_path_is_within(const char *path, const char *branch) {
    const char *rest = branch ? text_after(path, branch) : "";
    return rest && (*rest == '\0' || *rest == '.');
}
