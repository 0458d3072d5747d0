/* A watch that reports only changes. If etcd has compacted some away, it finds them by comparing a
 * snapshot with the keys that it knows. */
#pragma once

#include "agent/cluster/session/session.h"

struct mirror;

/* The keys come without the prefix. The first call has all that there is, oldest first, and
 * only that one may have nothing. */
typedef void mirror_changed_fn(void *userdata, const struct etcd_pair *pairs, size_t n_pairs,
                               bool is_first);

int mirror_new(struct session *session, struct key prefix, mirror_changed_fn *changed,
               void *userdata, struct mirror **ret_mirror);
/* Must not be called from within `changed`. */
void mirror_free(struct mirror *mirror);
