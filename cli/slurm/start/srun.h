/* Private. The parts of srun. */
#pragma once

#include "cli/slurm/request/request.h"
#include "cli/step/step.h"

/* srun-step.c. The first gives any task the variables of a job of Slurm's. */
void srun_adopt_task(const struct task_booking *booking);
int srun_step(const struct invocation *invocation, const struct slurm_request *request,
              const struct task_booking *booking);

/* srun-streams.c */
struct srun_streams {
    int (*of_ranks)[STEP_STREAMS];
    struct srun_file *files;
    size_t n_files;
};

/* Follows --input, --output, --error and --pty. Returns 0, or EXIT_FAILURE after saying why. */
int srun_streams_open(struct srun_streams *streams, const struct invocation *invocation,
                      const struct step *step);
void srun_streams_close(struct srun_streams *streams);
