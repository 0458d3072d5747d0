/* What runs on this machine outside capsched. This takes the readings, and hands each to the parts
 * that act on it. It is all that the node sees of this folder. */
#pragma once

#include "agent/outside/gpu-watch.h"
#include "agent/outside/reading.h"
#include "agent/outside/survey.h"
#include "agent/outside/weighing.h"
#include "config/config.h"

#include <systemd/sd-event.h>

struct outside;

struct outside_options {
    const char *state_directory; /* borrowed */
    bool is_private;
    /* outside_get_use() has changed. Never called from within one of these functions. */
    void (*changed)(void *userdata);
    booked_memory_t *booked_memory;
    /* What paged-out tasks still have of the node's reserve. */
    int64_t (*get_residue_bytes)(void *userdata);
    struct task_gpus (*get_task_gpus)(void *userdata);
    /* outside_knows_gpus() may have become true. */
    void (*gpus_known)(void *userdata);
    struct weighing_node weighing;
    void *userdata;
};

/* Blocks until it has the first reading. `config` is borrowed until it is replaced. */
int outside_new(sd_event *event, const struct config *config, const struct outside_options *options,
                const struct tasks_place *tasks, struct outside **ret_outside);
/* Undoes all that was set outside capsched. */
void outside_free(struct outside *outside);
DEFINE_AUTO(struct outside *, outside_free);
void outside_set_config(struct outside *outside, const struct config *config);

/* A task has started, ended, or been promoted or demoted. */
void outside_note_bookings(struct outside *outside);
void outside_set_tasks(struct outside *outside, const struct tasks_place *tasks);

/* For the node's status, or NULL if nothing is counted. outside_set_config() may change it too. */
json_t *outside_get_use(const struct outside *outside);
/* A cheap look before a start. If outside use has grown since it was last reported, this returns
 * how much of the node's memory it takes now, and a report follows. Otherwise 0. */
int64_t outside_unreported_booking(struct outside *outside);

/* Whether outside_busy_gpus() is from `since` or later. If not, `gpus_known` follows. */
bool outside_knows_gpus(struct outside *outside, usec_t since);
device_mask_t outside_busy_gpus(const struct outside *outside);
/* NULL, or what keeps it from seeing the GPUs' use or from closing them. */
const char *outside_gpu_advice(const struct outside *outside);

/* The complete list. Nothing is done unless outside use is enforced. */
void outside_set_orders(struct outside *outside, const struct outside_order *orders,
                        size_t n_orders);

struct outside_ability {
    const char *mechanism; /* NULL if nothing is counted */
    const char *advice;    /* NULL if it is enforced */
};

struct outside_ability outside_get_ability(const struct outside *outside);

/* Has a reading taken at once, and the parts updated with it. */
void outside_read_soon(struct outside *outside);
/* The latest, borrowed until the loop next runs. It has no holders if nothing is counted. */
const struct outside_reading *outside_get_reading(const struct outside *outside);
/* Whether this agent acts on what is outside it, and does not just count. */
bool outside_is_enforced(const struct outside *outside);
/* As weighing_queue_weight(). `outside` may be NULL. */
int64_t outside_queue_weight(const struct outside *outside, const char *queue,
                             enum weight_kind kind);
