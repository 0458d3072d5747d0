/* Private. The processes above and below a launcher. */
#pragma once

#include <stdbool.h>
#include <sys/signalfd.h>
#include <sys/types.h>

/* Children that are no part of the step. A shell leaves its own to the command that replaces it. */
struct strangers {
    struct process *processes;
    size_t count;
};

void adopt_orphans(struct strangers *ret);
/* The same, and takes the name by which the agent knows a launcher. */
void become_launcher(struct strangers *ret);
pid_t find_first_process_of_task(void);
/* Whether the ranks have had this signal too, from the agent or from a terminal. */
bool signal_reached_ranks(const struct signalfd_siginfo *info);
/* Returns how many it reached. */
size_t signal_descendants(const struct strangers *strangers, int number);
