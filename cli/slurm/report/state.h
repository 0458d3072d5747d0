/* A TaskRow's state, in Slurm's words. */
#pragma once

#include "base/json.h"

/* What the functions below read. */
#define STATE_MEMBERS "state,cause,reason,earlier"

enum slurm_state {
    SLURM_PENDING,
    SLURM_RUNNING,
    SLURM_SUSPENDED,
    SLURM_COMPLETING,
    SLURM_COMPLETED, /* from here on, it has ended */
    SLURM_CANCELLED,
    SLURM_FAILED,
    SLURM_TIMEOUT,
    SLURM_NODE_FAIL,
    SLURM_PREEMPTED,
    SLURM_OUT_OF_MEMORY,
    SLURM_REQUEUED, /* only an earlier attempt */
    SLURM_STATE_COUNT,
};

/* A set of states has a bit for each. */
#define STATE_BIT(state) (1U << (state))
#define STATES_UNFINISHED (STATE_BIT(SLURM_COMPLETED) - 1)
#define STATES_ALL (STATE_BIT(SLURM_STATE_COUNT) - 1)

enum slurm_state row_state(const json_t *row);
/* Such as JobHeldUser, or None. */
const char *row_reason(const json_t *row);

const char *slurm_state_name(enum slurm_state state); /* PENDING */
const char *slurm_state_code(enum slurm_state state); /* PD */
/* Adds a state by its name or its code, or "all". False if Slurm has no such state. */
bool slurm_states_add(unsigned *set, const char *word);
/* The agent's states that these can come from, as a JSON array. */
json_t *slurm_states_to_native(unsigned set);
