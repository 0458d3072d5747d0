/* Collecting a child in two steps, with its record written in between. */
#pragma once

#include "agent/keeper/records.h"

struct ended_child {
    pid_t pid;
    struct process_end end;
};

/* Finds a child that has ended, and leaves it a zombie. */
bool reap_peek(struct ended_child *ret_child);
/* Records and reaps it. True if it belongs to a record, whose slot is then returned. */
bool reap_finish(const struct records *records, const struct ended_child *child,
                 uint32_t *ret_slot);
