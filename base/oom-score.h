/* A process's oom_score_adj. When memory runs out, the kernel kills the process for which this
 * score plus its size, in thousandths of the machine, is highest. Children inherit it. */
#pragma once

#include <sys/types.h>

enum {
    /* Below any process of score 0 whatever the task's size, and above the agent and the keeper,
     * whose units have -1000. */
    OOM_SCORE_GUARANTEED = -997,
    OOM_SCORE_BORROWED = 1000,
};

/* -ENOENT or -ESRCH if the process has gone. */
int oom_score_read(pid_t pid, int *ret_score);
/* With CAP_SYS_RESOURCE, this also becomes the lowest score that the process may give itself. */
int oom_score_write(pid_t pid, int score);
