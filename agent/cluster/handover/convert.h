/* Private to the handover: a job of another database, as its rows must be in the cluster's. All of
 * this may run on any thread. */
#pragma once

#include "agent/store/reader.h"
#include "base/json.h"

struct conversion {
    job_id_t offset;  /* is added to every id */
    const char *node; /* that the job ran on alone; NULL if it is a cluster's already */
};

/* Puts the job, with its launch, tasks and attempts, and adds their size to `size_bytes`. */
int convert_job(struct store_reader *source, const struct job_row *job,
                const struct conversion *conversion, struct store_batch *batch,
                int64_t *size_bytes);
/* NULL without memory. */
json_t *convert_description(const struct job_row *job, const struct launch_row *launch,
                            const struct conversion *conversion);
/* Allocated. The job must be attached. */
char *convert_caller(const struct job_row *job, const struct conversion *conversion);
/* Of the job's own id and those of its prerequisites. */
job_id_t lowest_id_named(const struct job_row *job, const struct launch_row *launch);
int64_t launch_bytes(const struct launch_row *launch);
