/* Inside a job, srun is a step. Outside, it is an attached job whose command is srun again. */
#include "cli/slurm/start/srun.h"

#include "base/text.h"
#include "cli/format/output.h"
#include "cli/format/values.h"
#include "cli/slurm/report/query.h"
#include "cli/slurm/start/allocation.h"
#include "cli/step/variables.h"
#include "cli/step/visit.h"

extern const struct slurm_command command_srun;

#define NO_PROLOG "put it in a script with the command"

/* The `detail` of a row is the reason why it is refused. */
// clang-format off
static const struct slurm_option step_options[] = {
    {{"label", 'l', NULL, "Begin each line of output with its rank"}, "LABELIO", NULL},
    {{"unbuffered", 'u', NULL, "Have output passed on at once"}, "UNBUFFEREDIO", NULL},
    {{"output", 'o', "FILE", "Where both streams go: a name with %t (rank), %s (step), %j; a rank; none"},
     "STDOUTMODE", NULL},
    {{"error", 'e', "FILE", "Where standard error goes, if not with the output"}, "STDERRMODE", NULL},
    {{"input", 'i', "FILE", "Where input comes from, or the one rank that gets it"}, "STDINMODE", NULL},
    {{"open-mode", 0, "append|truncate", "What becomes of output files that exist"}, "OPEN_MODE", NULL},
    {{"pty", 0, NULL, "Give rank 0 a terminal, and the others no streams"}, NULL, NULL},
    {{"kill-on-bad-exit", 'K', "[0|1]", "End the step when a rank fails"}, "KILL_BAD_EXIT", NULL},
    {{"wait", 'W', "SECONDS", "End the step this long after a rank has ended"}, "WAIT", NULL},
    {{"overlap", 0, NULL, "Share CPUs and GPUs with other steps, and wait for none"}, "OVERLAP", NULL},
    {{"exact", 0, NULL, "Count on no more CPUs than were asked for"}, "EXACT", NULL},
    {{"preserve-env", 'E', NULL, "Leave $SLURM_NTASKS as the job has it"}, NULL, NULL},
    {{"mpi", 0, "TYPE", "Any type gives PMI-1, for MPICH. Start Open MPI with mpirun"}, "MPI_TYPE", NULL},

    /* A job has no CPUs of its own to bind to. The rest tune what is not here. */
    {.option = {"accel-bind", 0, "MODE", NULL}},
    {.option = {"cpu-bind", 0, "MODE", NULL}},
    {.option = {"cpu_bind", 0, "MODE", NULL}},
    {.option = {"compress", 0, "[TYPE]", NULL}},
    {.option = {"disable-status", 'X', NULL, NULL}},
    {.option = {"msg-timeout", 0, "SECONDS", NULL}},
    {.option = {"quit-on-interrupt", 0, NULL, NULL}},
    {.option = {"slurmd-debug", 0, "LEVEL", NULL}},
    {.option = {"threads", 'T', "N", NULL}},
    {.option = {"whole", 0, NULL, NULL}},
    {.option = {"x11", 0, "[NODES]", NULL}},

    {{"bcast", 0, "[PATH]", NULL}, NULL, "the program runs where it is"},
    {{"epilog", 0, "PROGRAM", NULL}, NULL, NO_PROLOG},
    {{"prolog", 0, "PROGRAM", NULL}, NULL, NO_PROLOG},
    {{"task-epilog", 0, "PROGRAM", NULL}, "TASK_EPILOG", NO_PROLOG},
    {{"task-prolog", 0, "PROGRAM", NULL}, "TASK_PROLOG", NO_PROLOG},
    {{"het-group", 0, "LIST", NULL}, NULL, "a job here has one component"},
    {{"multi-prog", 0, NULL, NULL}, NULL, "run a script that chooses by $SLURM_PROCID"},
    {{"no-allocate", 'Z', NULL, NULL}, NULL, "all work here is booked"},
    {{"test-only", 0, NULL, NULL}, NULL, "use sbatch --test-only"},
    {.option = {0}},
};

static const struct slurm_option own_options[] = {
    {{"immediate", 'I', "[SECONDS]", "Give up if it has not started by then"}, "IMMEDIATE", NULL},
    {.option = {"jobid", 0, "ID", "Run as a step of this running job of yours, on its node"}},
    {.option = {"relative", 'r', "N", NULL}},
    {.option = {"help", 'h', NULL, NULL}},
    {.option = {0}},
};
// clang-format on

/* Variables that are not named like their options. The later of two wins. */
static const struct {
    const char *variable;
    const char *option;
    bool counts_ranks;
} inputs[] = {
    {"SLURM_NPROCS", "ntasks", true},
    {"SLURM_NTASKS", "ntasks", true},
    {"SRUN_CPUS_PER_TASK", "cpus-per-task", false},
    {"SLURM_EXPORT_ENV", "export", false},
    {"SRUN_EXPORT_ENV", "export", false},
    {"SLURM_REMOTE_CWD", "chdir", false},
};

/* Inside a job, the variables of these describe the job, and ask nothing for the step. */
static const char *const options_of_job[] = {"gpus", "gpus-per-node", "gres",       "cpus-per-gpu",
                                             "mem",  "mem-per-cpu",   "mem-per-gpu"};

static bool is_from_variable(const struct given_option *given) {
    const char *name = slurm_option_of(given)->variable;
    return name && given->value && given->value == getenv(scratch_format("SLURM_%s", name));
}

static bool is_step_option(const struct given_option *given) {
    for (const struct slurm_option *row = step_options; row->option.name; row++)
        if (row == slurm_option_of(given))
            return true;
    return false;
}

static void add_inputs(struct slurm_request *request, const struct invocation *invocation) {
    const bool has_count = option_given(invocation, "ntasks-per-node") ||
                           option_given(invocation, "tasks-per-node") ||
                           option_given(invocation, "ntasks-per-gpu");
    for (size_t i = 0; i < ARRAY_SIZE(inputs); i++) {
        const char *value = getenv(inputs[i].variable);
        if (!value || !*value || (inputs[i].counts_ranks && has_count))
            continue;
        AUTO_INVOCATION struct invocation input = {0};
        char *const words[] = {scratch_format("--%s=%s", inputs[i].option, value), NULL};
        (void)slurm_parse(&command_srun, words, &input);
        slurm_request_add(request, &command_srun, &input,
                          scratch_format("$%s: ", inputs[i].variable));
    }
}

static int read_request(struct slurm_request *request, const struct invocation *invocation,
                        bool is_inside) {
    add_inputs(request, invocation);
    for (size_t i = 0; i < invocation->n_options; i++) {
        struct given_option *given = &invocation->options[i];
        const char *refusal = is_step_option(given) ? slurm_option_of(given)->detail : NULL;
        if (refusal && !text_equal(or_else(given->value, ""), "none"))
            return slurm_error("--%s cannot be honoured: %s.", given->option->name, refusal);
        /* A new job gets all of the environment, in which its step looks for the program. */
        const bool is_left_out = is_inside ? is_from_variable(given) &&
                                                 WORD_FIND(options_of_job, given->option->name) >= 0
                                           : text_equal(given->option->name, "export");
        if (!is_left_out)
            slurm_request_add(request, &command_srun,
                              &(struct invocation){.options = given, .n_options = 1}, NULL);
    }
    return slurm_request_read(request);
}

static int check_place(const struct invocation *invocation) {
    if (!text_equal(or_else(option_value(invocation, "relative"), "0"), "0"))
        return slurm_error("--relative needs more than one node, and a job here has one.");
    return 0;
}

/* The link that we were started through, since the program goes by its name. */
static const char *own_path(void) {
    const char *path = slurm_own_path();
    return text_equal(basename(path), command_srun.name) ? path : command_srun.name;
}

/* The step learns its size from the job's variables. */
static json_t *command_of_job(const struct invocation *invocation) {
    json_t *command = json_pack("[o]", json_from_bytes(own_path()));
    for (size_t i = 0; i < invocation->n_options; i++) {
        const struct given_option *given = &invocation->options[i];
        if (is_step_option(given) || text_equal(given->option->name, "export"))
            (void)json_array_append_new(
                command, json_from_bytes(scratch_format("--%s%s%s", given->option->name,
                                                        given->value ? "=" : "",
                                                        or_else(given->value, ""))));
    }
    (void)json_array_append_new(command, json_string("--"));
    AUTO_JSON json_t *words = json_from_strings(invocation->arguments);
    (void)json_array_extend(command, words);
    return command;
}

/* As capsched writes it, also for the plain id of an array's task. NULL after saying why. */
static const char *native_id(const struct invocation *invocation, const char *text) {
    int64_t id;
    int64_t index;
    const char *why = slurm_parse_job_id(text, &id, &index);
    if (why) {
        (void)slurm_error("--jobid '%s' %s.", text, why);
        return NULL;
    }
    if (index != SLURM_NO_INDEX)
        return scratch_format("%" PRId64 ".%" PRId64, id, index);
    AUTO_QUERY struct task_query query = task_query_new(invocation);
    task_query_need(&query, "id," ID_MEMBERS);
    AUTO_JSON json_t *rows = task_query_add_ids(&query, text) ? task_query_all(&query) : NULL;
    size_t i;
    const json_t *row;
    json_array_foreach (rows, i, row)
        if (member_integer(row, "id") == id && json_member(row, "index"))
            return scratch_format("%s.%s", show_member(row, "job"), show_member(row, "index"));
    return rows ? text : NULL;
}

/* It runs srun again inside the job, where one rank that waits for no other step is the default. */
static int enter_job(const struct invocation *invocation, const char *id) {
    char **words =
        must(calloc(invocation->n_options + (size_t)invocation->n_arguments + 5, sizeof(*words)));
    AUTO_FREE char **command = words;
    *words++ = scratch_format("%s", own_path());
    *words++ = scratch_format("--overlap");
    *words++ = scratch_format("--ntasks=1");
    for (size_t i = 0; i < invocation->n_options; i++) {
        const struct given_option *given = &invocation->options[i];
        if (!text_equal(given->option->name, "jobid"))
            *words++ = scratch_format("--%s%s%s", given->option->name, given->value ? "=" : "",
                                      or_else(given->value, ""));
    }
    *words++ = scratch_format("--");
    memcpy(words, invocation->arguments, (size_t)invocation->n_arguments * sizeof(*words));
    const struct visit_options how = {
        .id = native_id(invocation, id), .command = command, .failure_status = EXIT_FAILURE};
    return how.id ? visit_run(invocation, &how) : EXIT_FAILURE;
}

static void tell_errors(enum attach_event event, UNUSED const char *id) {
    if (event == ATTACH_GAVE_UP)
        (void)slurm_error("Unable to allocate resources: Requested nodes are busy");
}

static void tell(enum attach_event event, const char *id) {
    if (event == ATTACH_WAITING)
        print_note("job %s queued and waiting for resources", id);
    tell_errors(event, id);
}

static int run_srun(const struct invocation *invocation) {
    if (text_equal(or_else(option_value(invocation, "mpi"), ""), "list")) {
        print_line("MPI plugin types are...");
        (void)puts("\tnone\n\tpmi2");
        return EXIT_SUCCESS;
    }
    if (invocation->n_arguments == 0)
        return print_failure("fatal: No command given to execute.");
    struct task_booking booking;
    const bool is_inside = task_booking_read(&booking);
    if (is_inside)
        srun_adopt_task(&booking);
    const char *id = option_value(invocation, "jobid");
    if (id && !(is_inside && text_equal(id, or_else(getenv("SLURM_JOB_ID"), ""))))
        return enter_job(invocation, id);
    /* GPUs may be a resource that is only counted, with no devices to list. */
    if (is_inside && booking.gpus == 0)
        booking.gpus = variable_number("SLURM_GPUS_ON_NODE", 0);
    AUTO_SLURM_REQUEST struct slurm_request request = slurm_request_begin();
    const int status =
        check_place(invocation) != 0 ? EXIT_FAILURE : read_request(&request, invocation, is_inside);
    if (status != 0)
        return status;
    if (is_inside)
        return srun_step(invocation, &request, &booking);
    const struct attach_options how = {
        .has_pty = option_given(invocation, "pty"),
        .tell = slurm_request_has(&request, "quiet") ? tell_errors : tell,
    };
    return allocation_run(invocation, &request, basename(invocation->arguments[0]),
                          command_of_job(invocation), how);
}

const struct slurm_command command_srun = {
    .name = "srun",
    .arguments = "COMMAND...",
    .summary = "Run copies of a command as a step of the present job, or else as a job",
    .takes_command = true,
    .usage_status = SLURM_EXIT_MALFORMED,
    .variable_prefix = "SLURM_",
    .options = {slurm_job_options, step_options, own_options},
    .run = run_srun,
};
