/* The history that a node had before it joined a cluster. It stays in the node's own database,
 * unchanged, and GetJob and ListJobs on that node find it beside the cluster's. */
#pragma once

#include "agent/api/call.h"

/* Sets NULL if there is none. Logs its failures. */
int archive_open(const struct context *context, struct store **ret_archive, job_id_t *ret_last_job,
                 bool *ret_has_unfinished);

/* Finishes a call with the leader's answer, which it takes over, and what the archive adds. */
void archive_complete(struct call *call, struct store *archive, json_t *answer);
/* Answers GetJob from the archive alone, which may be NULL. */
void archive_get_job(struct call *call, struct store *archive);
