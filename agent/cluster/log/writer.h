/* The leader's side of the log: it adds the controller's batches and the snapshots, and deletes
 * what nobody needs. A failure ends the session, so a batch is saved or is never answered. */
#pragma once

#include "agent/cluster/log/replica.h"
#include "agent/cluster/session/outbox.h"

struct log_writer;

/* The replica must have caught up with the election. */
int log_writer_new(struct session *session, struct outbox *outbox, struct replica *replica,
                   int64_t term, struct log_writer **ret_writer);
void log_writer_free(struct log_writer *writer);

/* As store_commit(). `done` follows when both etcd and this node's database have the batch. */
int log_writer_commit(struct log_writer *writer, struct store_batch *batch, store_done_fn *done,
                      void *userdata);
