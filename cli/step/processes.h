/* Private. The processes above and below a launcher. */
#pragma once

#include <stdbool.h>
#include <sys/signalfd.h>
#include <sys/types.h>

/* Takes the name by which the agent knows a launcher, and adopts the orphans below us. */
void become_launcher(void);
pid_t find_first_process_of_task(void);
/* Whether the ranks have had this signal too, from the agent or from a terminal. */
bool signal_reached_ranks(const struct signalfd_siginfo *info);
void signal_descendants(int number);
