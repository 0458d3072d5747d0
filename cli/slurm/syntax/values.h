/* Values as Slurm's users write them. The parsers work like those of base/units.h. */
#pragma once

#include "base/units.h"

#define SLURM_NO_INDEX INT64_C(-1)
/* Slurm's name for the whole installation. */
#define SLURM_CLUSTER "capsched"

/* 90 (minutes), 1:30, 1:30:00, 1-2, 1-2:30 and 1-2:30:00, rounded up to minutes. 0, "infinite" and
 * "unlimited" give USEC_NEVER. */
const char *slurm_parse_time_limit(const char *text, usec_t *ret);
/* 4000 (megabytes), 4G, 4gb. */
const char *slurm_parse_size(const char *text, int64_t *ret_bytes);
/* In seconds since the epoch: 2026-12-31T16:00, 12/31/26, 1231, 16:00, now+2hours, tomorrow, noon.
 * A time of day alone, or a date without a year, is the next such if `looks_ahead`. Otherwise it is
 * today's, or that of the last twelve months. */
const char *slurm_parse_moment(const char *text, bool looks_ahead, int64_t *ret_seconds);
/* The name to answer with for a value of --clusters, since the one cluster goes by any. NULL if
 * `list` is NULL or empty. */
const char *slurm_cluster_named(const char *list);
/* 7, or 7_3. */
const char *slurm_parse_job_id(const char *text, int64_t *ret_id, int64_t *ret_index);
