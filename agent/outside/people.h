/* The names and default queues of those who are logged in. The name service is asked on a thread of
 * its own, so that no reading waits for it. */
#pragma once

#include "sched/policy.h"

#include <sys/types.h>
#include <systemd/sd-event.h>

struct people;

struct person {
    const char *name;  /* the number, until the name service has given one */
    const char *queue; /* or NULL */
};

/* `learnt` is called when look-ups have ended. */
int people_new(sd_event *event, void (*learnt)(void *userdata), void *userdata,
               struct people **ret_people);
void people_free(struct people *people);

/* The result is borrowed until the loop next runs. */
int people_get(struct people *people, uid_t uid, const struct policy *policy,
               struct person *ret_person);
/* Forgets all whom people_get() was not asked for since the last call. */
void people_sweep(struct people *people);
/* The policy has been replaced, and the groups may have changed with it. */
void people_review(struct people *people);
