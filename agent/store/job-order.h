/* Finds the first jobs in an order that a person has chosen. */
#pragma once

#include "agent/store/reader.h"

enum job_order {
    JOB_ORDER_ID,
    JOB_ORDER_NAME,
    JOB_ORDER_USER,
    JOB_ORDER_QUEUE,
    JOB_ORDER_STATE,
    JOB_ORDER_STARTED,
    JOB_ORDER_ENDED,
    JOB_ORDER_COUNT,
};

extern const char *const job_order_names[JOB_ORDER_COUNT];

/* Gives the first ids, with the newest first among equals, and returns how many. The filter's
 * `first_id` does not apply, and its `queue` finds an ended job only where that ended. */
size_t store_order_jobs(struct store_reader *reader, const struct job_filter *filter,
                        enum job_order order, bool is_descending, job_id_t *ret_ids,
                        size_t max_ids);
