/* Waiting for the verdict of an errand. */
#pragma once

#include "model/errand.h"

#include <systemd/sd-event.h>

/* Takes over `fd`, even on failure. It is closed with the source. */
int verdict_watch(sd_event *event, int fd, sd_event_io_handler_t handler, void *userdata,
                  sd_event_source **ret_source);
/* For that handler. False if the errand was cut short, which the verdict then says. */
bool verdict_read(int fd, struct errand_verdict *ret_verdict);
/* For an errand that could not be handed to the keeper. `error` is a negative errno. */
struct errand_verdict verdict_of_error(int error);
