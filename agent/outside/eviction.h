/* Carries out the controller's orders to holders: warns them, and when their time is up ends as few
 * of their processes as it takes. */
#pragma once

#include "agent/outside/gpu-watch.h"

struct evictions;

struct evictions_options {
    const struct gpu_watch *gpus;
    /* Asks for a reading, which must come later from the loop. */
    void (*read_soon)(void *userdata);
    void *userdata;
};

int evictions_new(sd_event *event, const struct evictions_options *options,
                  struct evictions **ret_evictions);
/* Ends nothing more. */
void evictions_free(struct evictions *evictions);
DEFINE_AUTO(struct evictions *, evictions_free);

/* The complete list, which it copies. */
int evictions_set_orders(struct evictions *evictions, const struct outside_order *orders,
                         size_t n_orders);
/* All is done from here, so that nobody is warned or loses a process by an old reading. */
void evictions_update(struct evictions *evictions, const struct outside_reading *reading,
                      const struct config *config);
