/* Applies the log to this node's database, which therefore has the live state that a leader needs,
 * and the history. The leader's own changes reach its database in the same way. */
#pragma once

#include "agent/cluster/log/log.h"
#include "agent/store/store.h"

struct replica;

/* Opens this node's copy of the database. Logs its failures. */
int replica_new(struct session *session, struct replica **ret_replica);
void replica_free(struct replica *replica);
struct store *replica_store(const struct replica *replica);
/* Called when a session begins, and when it ends. */
void replica_start(struct replica *replica);
void replica_stop(struct replica *replica);

/* Whether it follows the log, and writes its database without delay. */
bool replica_is_ready(const struct replica *replica);
/* Whether it was away while part of the log was deleted, so its history lacks some jobs. */
bool replica_has_gaps(const struct replica *replica);
/* When it found that etcd has another log than the one it had followed; monotonic, or 0. */
usec_t replica_log_replaced_at(const struct replica *replica);
int64_t replica_last_entry(const struct replica *replica);
/* Whether its database has every whole transcript up to that entry. */
bool replica_has_saved(const struct replica *replica, int64_t entry);
struct log_shape replica_shape(const struct replica *replica);

/* For the leader. `done` follows once the database has all that came before the election of `term`,
 * and `entry`, or has failed. There is one wait at a time, and NULL for `done` drops it. */
void replica_wait(struct replica *replica, int64_t term, int64_t entry, store_done_fn *done,
                  void *userdata);
