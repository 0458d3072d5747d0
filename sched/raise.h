/* More time or memory for a run, because someone asks for it. */
#pragma once

#include "sched/sched.h"

/* Of the run's own queue, which its job may have left. */
usec_t sched_run_max_time(const struct sched_run *run);
/* The other job that has reserved the run's node, or 0. */
job_id_t sched_run_reserving_job(const struct sched_run *run);
/* The other job whose reservation would be met later if the run had this limit and this memory, or
 * 0. Neither is less than it has. */
job_id_t sched_run_would_delay(struct sched *sched, const struct sched_run *run, usec_t time_limit,
                               int64_t memory_bytes);
/* To no less than it has. It refuses nothing. */
void sched_run_set_time_limit(struct sched *sched, struct sched_run *run, usec_t time_limit);

/* The most that it could have now: what is free and unclaimed on its node, within the limits of its
 * queue and user. A run that is suspended or on its way out can have no more than it has. */
int64_t sched_run_most_memory(struct sched *sched, const struct sched_run *run);
/* To no more than that. As in growth, its vmem may follow, and it may become borrowed. */
int sched_run_raise_memory(struct sched *sched, struct sched_run *run, int64_t memory_bytes);
