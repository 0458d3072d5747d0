/* Private to the controller: keeps a power cut from repeating an attempt's number.
 *
 * A node's record of an attempt does not outlive a power cut, and the database learns of a start a
 * moment late. So on one machine a task starts only once the database has an announcement that it
 * may. If the node then loses its records, each announced task that is still stored as waiting
 * passes over one number.
 *
 * A start that is not announced yet waits for the disk. Most are: with their submission, with their
 * claim, or along with the starts before them. Announcements lapse quickly, so that a task which
 * only waits keeps its number. In a cluster the orders in etcd do this job. */
#pragma once

#include "agent/controller/private.h"

int announcer_new(struct controller *controller);
void announcer_free(struct announcer *announcer);

/* Returns 1 if the task may start now, 0 if it may once what is marked is saved, or -ENOMEM. */
int announce_start(struct controller *controller, const struct job *job, uint32_t number);
/* These only spare a start the wait. */
void announce_submission(struct controller *controller, const struct job *job);
/* USEC_NEVER closes the claim. */
void announce_claim(struct controller *controller, job_id_t id, uint32_t index, usec_t due);

/* For the saver. */
int announcements_put(const struct controller *controller, struct store_batch *batch);
void announcements_saved(struct controller *controller);
/* Nothing more will start. */
void announcements_close(struct controller *controller);

/* After the attempts have been recovered, and before the missing ones are ended. */
int announcements_recover(struct controller *controller, uint64_t incarnation);
