/* The wiring of a handover: whether this agent has one to make, and what follows from its outcome.
 */
#pragma once

#include "agent/agent.h"
#include "agent/cluster/handover/handover.h"

struct pending_handover {
    struct agent *agent;
    struct handover_options options; /* `source` is NULL if there is nothing to hand over */
    struct handover *handover;       /* during a session */
    bool is_over;
};

/* `own` is the machine's database if it has unfinished jobs, and else NULL. Logs its failures.
 * Returns AGENT_START_AFRESH if the machine must work alone. */
int pending_handover_init(struct pending_handover *pending, struct agent *agent,
                          struct member *member, struct replica *replica, struct store *own);
void pending_handover_clear(struct pending_handover *pending);
/* Called when a session begins, and when it ends. */
void pending_handover_start(struct pending_handover *pending);
void pending_handover_stop(struct pending_handover *pending);

/* A `wait` that began before the jobs got new ids would now follow a stranger's job. This fails
 * such a call, and returns false. */
bool call_check_not_renumbered(const struct agent *agent, struct call *call);
