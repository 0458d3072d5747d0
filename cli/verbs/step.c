#include "cli/step/step.h"

#include "cli/attach/attachment.h"
#include "cli/format/output.h"
#include "cli/format/values.h"
#include "cli/verbs/verbs.h"

#include <string.h>
#include <sys/wait.h>

static int execute(const struct step *step, UNUSED int rank) {
    (void)execvp(step->command[0], step->command);
    const int error = errno;
    print_note("Cannot run %s: %s.", step->command[0], strerror(error));
    return error == ENOENT ? EXIT_NOT_FOUND : EXIT_CANNOT_EXECUTE;
}

static void report_failure(const struct step *step, int rank, int wait_status) {
    if (step->n_ranks == 1)
        return;
    if (WIFSIGNALED(wait_status))
        print_note("Rank %d ended by %s.", rank, format_signal(WTERMSIG(wait_status)).text);
    else
        print_note("Rank %d exited with %d.", rank, WEXITSTATUS(wait_status));
}

static void report_cutoff(UNUSED const struct step *step, UNUSED enum step_cutoff cutoff) {
    print_note("Ending the other ranks.");
}

static int read_count(const struct invocation *invocation, const char *name, int *count) {
    const char *text = option_value(invocation, name);
    int64_t number = *count;
    const char *why = text ? parse_integer(text, 1, STEP_RANKS_MAX, &number) : NULL;
    *count = (int)number;
    return why ? option_error(invocation, name, why) : 0;
}

static int run_step(const struct invocation *invocation) {
    int n_ranks = 1;
    int cpus = 1;
    int gpus = 0;
    if (read_count(invocation, "ranks", &n_ranks) || read_count(invocation, "cpus", &cpus) ||
        read_count(invocation, "gpus", &gpus))
        return EXIT_USAGE;
    struct task_booking booking;
    if (!task_booking_read(&booking))
        return print_failure("A step runs inside a task. Put this in a job's script, or after "
                             "'capsched run'.");
    const struct step_demand demand = {.cpus = n_ranks * cpus, .gpus = n_ranks * gpus};
    if (demand.cpus > booking.cpus)
        return print_failure("The step needs %s, and the task has %d.",
                             show_count(demand.cpus, "CPU"), booking.cpus);
    if (demand.gpus > booking.gpus)
        return print_failure("The step needs %s, and the task has %d.",
                             show_count(demand.gpus, "GPU"), booking.gpus);
    AUTO_STEP_PLACE struct step_place place = STEP_PLACE_NONE;
    (void)step_place_take(&place, &booking, &demand, USEC_NEVER);
    return step_run(&(struct step){
        .command = invocation->arguments,
        .n_ranks = n_ranks,
        .threads_per_rank = cpus,
        .gpus_per_rank = gpus,
        .place = &place,
        .labels_lines = option_given(invocation, "label"),
        .ends_on_failure = option_given(invocation, "fail-fast"),
        .execute = execute,
        .report_failure = report_failure,
        .report_cutoff = report_cutoff,
    });
}

static const struct verb_option options[] = {
    {"ranks", 'n', "N", "How many copies to start (default: 1)"},
    {"cpus", 'c', "N", "The task's CPUs that each takes (default: 1)"},
    {"gpus", 0, "N", "The task's GPUs that each has to itself (default: all are shared)"},
    {"label", 0, NULL, "Begin each line of output with its rank"},
    {"fail-fast", 0, NULL, "End the other ranks when one fails"},
    {0},
};

const struct verb verb_step = {
    .name = "step",
    .arguments = "COMMAND...",
    .min_arguments = 1,
    .max_arguments = ARGUMENTS_ANY,
    .takes_command = true,
    .summary = "Inside a task, run copies of a command, each with its rank",
    .description = "Each copy has $CAPSCHED_RANK, from 0, and $CAPSCHED_RANKS. A step waits while "
                   "the task's other steps have the CPUs or GPUs that it needs. The exit status is "
                   "the highest of the copies'.",
    .example = "capsched run -c 8 capsched step -n 4 -c 2 ./solve",
    .options = {options},
    .run = run_step,
};
