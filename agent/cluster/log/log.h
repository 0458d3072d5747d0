/* The jobs in etcd: a numbered series of entries that only the leader adds to.
 *
 * Each batch that the controller saves is one transcript (see store/transcript.h), cut into as many
 * entries as etcd's limits need. It counts only once its last entry is there, so a batch of any
 * size is all or nothing. Now and then the leader adds a snapshot of the unfinished jobs, and
 * deletes what came before the previous one. So the log begins with a snapshot, and its size
 * follows the live state, not the history.
 *
 * An entry is a line of JSON, the header, and then its slice of the transcript. */
#pragma once

#include "agent/cluster/session/session.h"

#define LOG_ELECTED                                                                                \
    "elected" /* written with the leader's key, so it comes after all older entries */

/* What the leader needs to know of the log to add to it. */
struct log_shape {
    int64_t snapshot_entry; /* the first of the latest snapshot; 0 if there is none */
    int64_t snapshot_bytes;
    int64_t later_bytes;
};

struct log_header {
    int64_t term;
    int64_t stamp; /* identifies the leader, since terms can repeat after etcd is restored */
    bool is_snapshot;
    bool is_first; /* of its transcript */
    bool is_last;
    struct log_shape shape; /* as it will be once the transcript is complete */
    int64_t n_columns;      /* in the leader's release; 0 for the first release */
};

struct key log_key(const struct session *session, int64_t entry);
/* NULL without memory. */
char *log_entry_format(const struct log_header *header, const char *slice, size_t length);
/* Returns the slice, or NULL if this is no entry. */
const char *log_entry_parse(const char *entry, struct log_header *ret_header);
