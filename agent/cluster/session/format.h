/* Releases share a cluster while it is upgraded. Each node says which format its release knows. The
 * key `format` has the one that a node must know to join, and the leader raises it only when it
 * stores something that an earlier release would get wrong.
 *
 *     1    the first; it stops at a table that it lacks, so a new table needs 2
 *     2    lists of array indices, the tables of outside use and samples, `auto` for on_reclaim,
 * the ids of tasks, Requeue, signals' targets, and the fields that are FOR_FORMAT_2
 */
#pragma once

#include "base/json.h"
#include "base/macro.h"

enum {
    CLUSTER_FORMAT_FIRST = 1,
    CLUSTER_FORMAT = 2,
};

/* Reads the format from a node's or the leader's description of itself. */
static inline int64_t format_of(const json_t *description) {
    return MAX(json_integer_value(json_member(description, "format")), CLUSTER_FORMAT_FIRST);
}
