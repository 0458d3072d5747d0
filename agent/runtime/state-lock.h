/* One agent to a state directory. */
#pragma once

#include <sys/types.h>

/* Makes the directory, and returns the descriptor that holds its lock. It waits for an agent that
 * was killed and has not let go yet. Logs its failures. */
int state_directory_lock(const char *path, char **ret_absolute_path);

enum life {
    LIFE_RUNNING,
    LIFE_ENDING, /* it was killed or has crashed, and the kernel is not done with it */
    LIFE_OVER,
};

enum life agent_life(pid_t pid);
