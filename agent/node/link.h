/* The agent's connection to the keeper, which it makes again whenever it breaks. */
#pragma once

#include "agent/keeper/protocol.h"

#include <systemd/sd-event.h>

struct keeper_link;

struct link_events {
    /* Anything may have changed meanwhile, and what was sent may not have arrived. */
    void (*reconnected)(void *userdata, bool is_new_keeper);
    void (*lost)(void *userdata); /* both its processes are gone */
    void (*changed)(void *userdata, uint32_t slot);
    void (*writable)(void *userdata); /* after -EAGAIN from link_send() */
};

struct link_options {
    const char *state_directory; /* both are borrowed for the link's life */
    int state_fd;
    bool is_private; /* start a keeper whenever there is none */
    const struct link_events *events;
    void *userdata;
};

/* Blocks until a keeper has answered, and logs its own failures. */
int link_new(sd_event *event, const struct link_options *options, struct keeper_link **ret_link);
/* With `await_exit`, blocks for a moment while a private keeper that has no task ends. */
void link_free(struct keeper_link *link, bool await_exit);

bool link_is_up(const struct keeper_link *link);
bool link_runs_errands(const struct keeper_link *link);
/* One of its processes. */
pid_t link_keeper_pid(const struct keeper_link *link);
/* -EAGAIN means that `writable` or `reconnected` will follow. */
int link_send(struct keeper_link *link, const struct keeper_message *message);
