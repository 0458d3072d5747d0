/* How much of the database each user's jobs take, the ended ones included.
 *
 * Counting that reads the whole history, so it is done only for a user who may have reached the
 * bound. Until then the figure is an upper estimate: all of the file as we found it, and what the
 * user has added since. */
#pragma once

#include "agent/controller/job.h"
#include "agent/store/reader.h"

enum {
    /* About what an attempt's row takes, with its task's. A first attempt counts from the
     * submission, or a user could queue any number of large arrays. */
    STORAGE_ATTEMPT_BYTES = 256
};

int64_t storage_bound_bytes(const struct controller *controller);
void storage_charge(struct controller *controller, const struct owner *owner, int64_t bytes);
/* By a count, never by an estimate alone. */
bool storage_is_full(const struct controller *controller, uid_t uid, const char *name);

struct storage_count {
    uint64_t user_hash;
    uid_t uid;
    char *name; /* in a cluster */
    int64_t charged_bytes;
    int64_t counted_bytes;
};

/* Returns 1 if the user has to be counted before a job is admitted, and else 0 or -ENOMEM. The
 * caller then waits for what is marked to be saved, and calls the other two. */
int storage_count_begin(struct controller *controller, uid_t uid, const char *name,
                        struct storage_count *ret_count);
/* On any thread. */
void storage_count_read(struct storage_count *count, struct store_reader *reader);
void storage_count_end(struct controller *controller, const struct storage_count *count);
void storage_count_clear(struct storage_count *count);
