/* The admin's prolog and epilog. An attempt has its resources through both, so the next
 * task's prolog never meets the last one's epilog on the same device. */
#pragma once

#include "base/units.h"

#include <systemd/sd-event.h>

struct execution;
struct node;

/* The one of the two that an attempt waits for. */
struct hook_run {
    bool is_prolog_due;
    sd_event_source *verdict; /* NULL unless the keeper has it */
    usec_t next_try;
    usec_t give_up_at; /* on getting it to the keeper; 0 before the first try */
};

/* A prolog that fails is the node's fault. Only the next task can tell whether it is mended. */
struct prolog_fault {
    char text[384]; /* empty if there is none */
    usec_t pause;   /* the last; 0 once a prolog has passed */
    sd_event_source *timer;
};

int hooks_init(struct node *node);
/* Lets the next task try the prolog. */
void hooks_forget_fault(struct node *node);
/* For a new attempt. True if its request must wait for the prolog, which then queues it. */
bool hooks_begin(struct execution *execution);
/* Both return when to call them again. The second is for a settled attempt. */
usec_t hooks_follow_prolog(struct execution *execution, usec_t now);
usec_t hooks_follow_epilog(struct execution *execution, usec_t now);
bool hooks_await_epilog(const struct execution *execution);
/* Stops waiting, which kills a prolog and lets an epilog run on. */
void hook_run_clear(struct hook_run *run);
