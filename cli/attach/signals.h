/* The signals that `run` passes on. One that the caller ignores, as under nohup, stays ignored. */
#pragma once

#include <signal.h>
#include <stdbool.h>

enum {
    EXIT_SIGNAL_BASE = 128,
};

/* Call this before submitting, since the task may start before its id comes back. From then on a
 * signal is saved for the job, but still ends this process if no id arrives soon after. */
void signals_hold(void);

/* Returns a signalfd for those to come, or a negative errno, and sets those that were held. */
int signals_catch(sigset_t *ret_held);

bool signal_asks_to_end(int number);
/* Sends a signal that stops, to this process or to its whole group, and returns when it is
 * continued. False if the kernel discarded the signal, as it does if no shell is left to do that.
 */
bool signal_stop_self(int number, bool with_group);
/* Ends this process by a signal that it has been catching. */
void signal_end_self(int number);
