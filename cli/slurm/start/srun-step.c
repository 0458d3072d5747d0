/* srun inside a job: from Slurm's options to a step, and from a rank to Slurm's variables. */
#include "base/clock.h"
#include "base/text.h"
#include "cli/format/output.h"
#include "cli/format/values.h"
#include "cli/slurm/start/allocation.h"
#include "cli/slurm/start/srun.h"
#include "cli/step/variables.h"

#include <limits.h>
#include <signal.h>
#include <sys/wait.h>

struct context {
    const struct slurm_request *request;
    bool keeps_task_count;
};

static const char *variable(const char *name) {
    return or_else(getenv(name), "");
}

static void set_all(const char *value, const char *const *names) {
    for (; *names; names++)
        (void)(value ? setenv(*names, value, true) : unsetenv(*names));
}

/* NULL unsets them. */
#define SET(value, ...) set_all(value, (const char *const[]){__VA_ARGS__, NULL})

static const char *number(int64_t value) {
    return scratch_format("%" PRId64, value);
}

static const char *host_name(void) {
    char host[HOST_NAME_MAX + 1] = "";
    (void)gethostname(host, sizeof(host) - 1);
    return scratch_format("%.*s", (int)strcspn(host, "."), host);
}

/* A job from `capsched submit` has none of Slurm's variables, or those of its submitter's job. */
void srun_adopt_task(const struct task_booking *booking) {
    const char *id = or_else(getenv("CAPSCHED_TASK_ID"), variable("CAPSCHED_JOB_ID"));
    if (text_equal(variable("SLURM_JOB_ID"), id))
        return;
    if (getenv("SLURM_JOB_ID"))
        SET(NULL, "SLURM_NTASKS", "SLURM_NPROCS", "SLURM_NTASKS_PER_NODE", "SLURM_CPUS_PER_TASK",
            "SLURM_GPUS_ON_NODE", "SLURM_JOB_GPUS", "SLURM_MEM_PER_NODE", "SLURM_MEM_PER_CPU",
            "SLURM_ARRAY_JOB_ID", "SLURM_ARRAY_TASK_ID", "SLURM_JOB_NAME", "SLURM_EXPORT_ENV");
    SET(id, "SLURM_JOB_ID", "SLURM_JOBID");
    SET(host_name(), "SLURM_JOB_NODELIST", "SLURM_NODELIST", "SLURMD_NODENAME");
    SET("1", "SLURM_JOB_NUM_NODES", "SLURM_NNODES");
    SET(number(booking->cpus), "SLURM_CPUS_ON_NODE", "SLURM_JOB_CPUS_PER_NODE");
    SET(variable("CAPSCHED_QUEUE"), "SLURM_JOB_PARTITION");
}

/* ---- The ranks ---- */

static void set_step_variables(const struct step *step, const struct context *context) {
    char ranks[STEP_RANKS_MAX * sizeof("9999")] = "0";
    for (int rank = 1, length = 1; rank < step->n_ranks; rank++)
        length += snprintf(ranks + length, sizeof(ranks) - (size_t)length, ",%d", rank);
    SET(ranks, "SLURM_GTIDS");
    SET(number(step->place->id), "SLURM_STEP_ID", "SLURM_STEPID");
    SET(number(step->n_ranks), "SLURM_STEP_NUM_TASKS", "SLURM_STEP_TASKS_PER_NODE");
    if (!context->keeps_task_count)
        SET(number(step->n_ranks), "SLURM_NTASKS", "SLURM_NPROCS", "SLURM_TASKS_PER_NODE");
    SET("1", "SLURM_STEP_NUM_NODES");
    SET("0", "SLURM_NODEID");
    SET(variable("SLURMD_NODENAME"), "SLURM_STEP_NODELIST");
    SET("127.0.0.1", "SLURM_LAUNCH_NODE_IPADDR", "SLURM_SRUN_COMM_HOST");
    const struct slurm_shape *shape = &context->request->shape;
    if (shape->cpus_per_task > 0) {
        SET(number(shape->cpus_per_task), "SLURM_CPUS_PER_TASK");
        SET(number(shape->cpus_per_task * step->n_ranks), "SLURM_CPUS_ON_NODE");
    }
    if (shape->ntasks_per_node > 0)
        SET(number(shape->ntasks_per_node), "SLURM_NTASKS_PER_NODE");
    const char *gpus = or_else(getenv("SLURM_STEP_GPUS"), getenv("SLURM_JOB_GPUS"));
    if (gpus)
        SET(step->place->n_gpus > 0 ? step_gpus_among(step, gpus) : gpus, "SLURM_STEP_GPUS");
    if (step->place->n_gpus > 0)
        SET(number(step->place->n_gpus), "SLURM_GPUS_ON_NODE");
}

/* What a job exported by name and value is in the environment already, and its script may have
 * changed it since. */
static const char *export_list(const struct slurm_request *request) {
    const char *list = slurm_request_value(request, "export");
    const bool is_of_job = list && text_equal(list, variable("SLURM_EXPORT_ENV"));
    return is_of_job && strncasecmp(list, "ALL,", strlen("ALL,")) == 0 ? NULL : list;
}

static char **exported_variables(const char *list) {
    AUTO_JSON json_t *exported = slurm_exported(list);
    size_t count = 0;
    while (environ[count])
        count++;
    char **variables = must(calloc(count + json_object_size(exported) + 1, sizeof(char *)));
    size_t n_variables = 0;
    const char *name;
    const json_t *value;
    json_object_foreach (exported, name, value) {
        AUTO_JSON json_t *entry = json_sprintf("%s=%s", name, json_string_value(value));
        variables[n_variables++] = must(json_to_bytes(entry));
    }
    for (char *const *entry = environ; *entry; entry++)
        if (variable_describes_rank(*entry) &&
            !json_object_get(exported, scratch_format("%.*s", (int)strcspn(*entry, "="), *entry)))
            variables[n_variables++] = *entry;
    return variables;
}

/* As in Slurm, the program is sought on srun's own PATH and then in the directory, and the exit
 * status for one that cannot be run is the errno. */
static int execute(const struct step *step, int rank) {
    const struct context *context = step->context;
    SET(number(rank), "SLURM_PROCID", "SLURM_LOCALID");
    SET(number(getpid()), "SLURM_TASK_PID");
    const char *list = export_list(context->request);
    char *const *variables = list ? exported_variables(list) : environ;
    const char *program = step->command[0];
    (void)execvpe(program, step->command, variables);
    if (errno == ENOENT && *program && !strchr(program, '/'))
        (void)execvpe(scratch_format("./%s", program), step->command, variables);
    const int error = errno;
    (void)slurm_error("execve(): %s: %s", program, strerror(error));
    return error;
}

static void report_failure(UNUSED const struct step *step, int rank, int wait_status) {
    (void)slurm_error("%s: task %d: %s", variable("SLURMD_NODENAME"), rank,
                      WIFSIGNALED(wait_status)
                          ? strsignal(WTERMSIG(wait_status))
                          : scratch_format("Exited with exit code %d", WEXITSTATUS(wait_status)));
}

static void report_cutoff(const struct step *step, enum step_cutoff cutoff) {
    static const char *const reasons[] = {
        [CUTOFF_FAILURE] = "a task has failed",
        [CUTOFF_TIME_LIMIT] = "CANCELLED DUE TO TIME LIMIT",
        [CUTOFF_STRAGGLERS] = "the time of --wait is over",
        [CUTOFF_MPI] = "its MPI program has aborted or lost a task",
    };
    (void)slurm_error("Terminating StepId=%s.%" PRId64 ": %s", variable("SLURM_JOB_ID"),
                      step->place->id, reasons[cutoff]);
}

/* ---- The step ---- */

static int refuse(const char *why, const char *detail) {
    return slurm_error("Unable to create step for job %s: %s (%s)", variable("SLURM_JOB_ID"), why,
                       detail);
}

/* A job that was given no size of memory grows, so no step asks for too much of it. */
static int check_memory_and_node(const struct slurm_request *request) {
    const int64_t wanted = member_integer(json_member(request->submit, "resources"), "memory");
    int64_t booked;
    if ((getenv("SLURM_MEM_PER_NODE") || getenv("SLURM_MEM_PER_CPU")) &&
        !parse_integer(variable("CAPSCHED_MEMORY"), 1, INT64_MAX, &booked) && wanted > booked)
        return refuse("Memory specification can not be satisfied",
                      scratch_format("the job has %s", format_size(booked).text));
    const char *node = variable("SLURMD_NODENAME");
    const char *listed = or_else(slurm_request_value(request, "nodelist"), "");
    const bool is_listed = !*listed || text_equal(listed, node) || text_equal(listed, host_name());
    if (!is_listed || text_equal(or_else(slurm_request_value(request, "exclude"), "?"), node))
        return refuse("Requested node configuration is not available",
                      scratch_format("the job has only %s", node));
    return 0;
}

/* Without --cpus-per-task a rank takes what the job meant each to have, if there is that much. */
static int64_t cpus_per_rank(const struct slurm_shape *shape, const struct task_booking *booking,
                             int64_t n_ranks) {
    if (shape->cpus_per_task > 0)
        return shape->cpus_per_task;
    return MAX(MIN(variable_number("SLURM_CPUS_PER_TASK", 1), booking->cpus / n_ranks), 1);
}

static int size_step(const struct invocation *invocation, const struct slurm_request *request,
                     const struct task_booking *booking, struct step *step,
                     struct step_demand *demand) {
    const struct slurm_shape *shape = &request->shape;
    const int64_t n_ranks = MAX(shape->ntasks, 1);
    const int64_t each = cpus_per_rank(shape, booking, n_ranks);
    const bool overcommits = slurm_request_has(request, "overcommit");
    const int64_t cpus = overcommits ? shape->cpus : MAX(shape->cpus, each * n_ranks);
    if (n_ranks > STEP_RANKS_MAX)
        return refuse("Task count specification invalid",
                      scratch_format("a step has at most %d", STEP_RANKS_MAX));
    if (cpus > booking->cpus)
        return refuse("More processors requested than permitted",
                      scratch_format("the job has %d", booking->cpus));
    if (shape->gpus > booking->gpus)
        return refuse("Invalid generic resource (gres) specification",
                      scratch_format("the job has %s", show_count(booking->gpus, "GPU")));
    const bool is_exact = shape->cpus_per_task > 0 || getenv("SLURM_CPUS_PER_TASK") ||
                          option_given(invocation, "exact") ||
                          option_given(invocation, "exclusive");
    const int64_t sharers = MAX(n_ranks, variable_number("SLURM_NTASKS", 1));
    step->n_ranks = (int)n_ranks;
    step->threads_per_rank = (int)(is_exact ? each : MAX(booking->cpus / sharers, 1));
    step->gpus_per_rank = (int)shape->gpus_per_task;
    *demand =
        (struct step_demand){(int)cpus, (int)shape->gpus, option_given(invocation, "overlap")};
    return check_memory_and_node(request);
}

static int read_number(const struct invocation *invocation, const char *name, int64_t *ret) {
    const char *text = or_else(option_value(invocation, name), "1");
    const char *why = parse_integer(text, 0, INT32_MAX, ret);
    *ret = option_given(invocation, name) ? *ret : 0;
    return why ? slurm_error("--%s '%s' %s.", name, text, why) : 0;
}

static int read_conduct(const struct invocation *invocation, const struct slurm_request *request,
                        struct step *step) {
    int64_t kills = 0;
    int64_t wait_seconds = 0;
    if (read_number(invocation, "kill-on-bad-exit", &kills) != 0 ||
        read_number(invocation, "wait", &wait_seconds) != 0)
        return EXIT_FAILURE;
    step->ends_on_failure = kills != 0;
    step->straggler_wait = wait_seconds * USEC_PER_SEC;
    step->time_limit = json_to_usec(json_member(request->submit, "time_limit"));
    step->is_interactive = option_given(invocation, "pty");
    step->labels_lines = option_given(invocation, "label") && !step->is_interactive;
    step->is_unbuffered = option_given(invocation, "unbuffered");
    if (step->is_interactive && !isatty(STDIN_FILENO))
        print_note("The job has no terminal, so --pty gives none.");
    const char *directory = slurm_request_value(request, "chdir");
    if (directory && chdir(directory) < 0)
        return slurm_error("--chdir '%s' cannot be entered: %s.", directory, strerror(errno));
    AUTO_FREE char *entered = directory ? get_current_dir_name() : NULL;
    if (entered)
        SET(entered, "PWD");
    return 0;
}

static int take_place(const struct invocation *invocation, const struct task_booking *booking,
                      const struct step_demand *demand, struct step_place *place) {
    usec_t patience = 0;
    if (allocation_read_patience(invocation, &patience) != 0)
        return EXIT_FAILURE;
    if (patience == 0)
        return step_place_take(place, booking, demand, USEC_NEVER) ? 0 : EXIT_FAILURE;
    return step_place_take(place, booking, demand, now_monotonic() + patience)
               ? 0
               : refuse("Requested nodes are busy", "other steps have what it needs");
}

int srun_step(const struct invocation *invocation, const struct slurm_request *request,
              const struct task_booking *booking) {
    const struct context context = {request, option_given(invocation, "preserve-env")};
    AUTO_STEP_PLACE struct step_place place = STEP_PLACE_NONE;
    __attribute__((cleanup(srun_streams_close))) struct srun_streams streams = {0};
    struct step_demand demand;
    struct step step = {
        .command = invocation->arguments,
        .place = &place,
        .execute = execute,
        .report_failure = report_failure,
        .report_cutoff = report_cutoff,
        .context = &context,
    };
    if (size_step(invocation, request, booking, &step, &demand) != 0 ||
        read_conduct(invocation, request, &step) != 0 ||
        take_place(invocation, booking, &demand, &place) != 0 ||
        srun_streams_open(&streams, invocation, &step) != 0)
        return EXIT_FAILURE;
    step.streams = streams.of_ranks;
    set_step_variables(&step, &context);
    return step_run(&step);
}
