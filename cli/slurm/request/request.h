/* From the options that sbatch, srun and salloc share to a Submit call.
 *
 *     AUTO_SLURM_REQUEST struct slurm_request request = slurm_request_begin();
 *     slurm_request_add(&request, &command_srun, invocation, NULL);
 *     if (slurm_request_read(&request) != 0) ...        the shape is known; enough for a step
 *     ... set "command", and "attached" or "script", in request.submit ...
 *     if (slurm_request_complete(&request, &client) != 0) ...
 *     answer = slurm_request_send(&request, &client);
 */
#pragma once

#include "cli/client/client.h"
#include "cli/slurm/syntax/command.h"

extern const struct slurm_option slurm_job_options[];   /* of all three commands */
extern const struct slurm_option slurm_batch_options[]; /* of sbatch and #SBATCH lines */

enum {
    SLURM_EXIT_MALFORMED = 255, /* Slurm's status after an option that it cannot read */
};

/* What was asked for: 0 stands for what was not. */
struct slurm_shape {
    int64_t ntasks; /* also where it follows from --ntasks-per-node or --ntasks-per-gpu */
    int64_t ntasks_per_node;
    int64_t ntasks_per_gpu;
    int64_t cpus_per_task;
    int64_t cpus_per_gpu;
    int64_t min_cpus;
    int64_t gpus; /* in all */
    int64_t gpus_per_task;
    int64_t memory_bytes; /* by --mem */
    int64_t memory_per_cpu_bytes;
    int64_t memory_per_gpu_bytes;
    int64_t cpus; /* in all, and at least 1 */
};

struct slurm_request {
    json_t *submit; /* Submit's parameters */
    struct slurm_shape shape;
    bool is_batch; /* it is for a batch script */
    struct slurm_choice *choices;
    size_t n_choices;
    const char *without_effect; /* the options for the note, or NULL */
};

struct slurm_request slurm_request_begin(void);
void slurm_request_clear(struct slurm_request *request);
#define AUTO_SLURM_REQUEST __attribute__((cleanup(slurm_request_clear)))

/* Adds the options that are in the two tables, over those added before, and passes over others.
 * `line` is "FILE:LINE: " for a directive, and else NULL. Values are borrowed. */
void slurm_request_add(struct slurm_request *request, const struct slurm_command *command,
                       const struct invocation *invocation, const char *line);
bool slurm_request_has(const struct slurm_request *request, const char *option);
/* NULL if the option was not given, or has no value. */
const char *slurm_request_value(const struct slurm_request *request, const char *option);

/* These two return 0, or an exit status after saying why. The first sets the shape and the options'
 * parameters, and needs no agent. The second adds what depends on the site, the state of this
 * process, the environment and the SLURM_* variables, and prints the note. */
int slurm_request_read(struct slurm_request *request);
int slurm_request_complete(struct slurm_request *request, struct client *client);
/* Returns the agent's answer, or NULL after saying why. */
json_t *slurm_request_send(const struct slurm_request *request, struct client *client);

/* This process's environment as a value of --export filters it, as an object by name. */
json_t *slurm_exported(const char *export);
