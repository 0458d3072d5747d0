/* Slurm runs salloc's command outside the allocation. Here it is the job, so that it is held to
 * the booking like all that it starts. */
#include "cli/format/output.h"
#include "cli/format/values.h"
#include "cli/slurm/start/allocation.h"

#include <paths.h>
#include <string.h>

/* The job says this itself, so that it comes before any output of the command. */
#define ANNOUNCE "echo \"salloc: Granted job allocation $SLURM_JOB_ID\" >&2; exec \"$@\""

extern const struct slurm_command command_salloc;

static void tell_errors(enum attach_event event, UNUSED const char *id) {
    if (event == ATTACH_GAVE_UP)
        (void)slurm_error("Unable to allocate resources: Requested nodes are busy");
}

static void tell(enum attach_event event, const char *id) {
    if (event == ATTACH_WAITING) {
        print_note("Pending job allocation %s", id);
        print_note("job %s queued and waiting for resources", id);
    } else if (event == ATTACH_ENDED) {
        print_note("Relinquishing job allocation %s", id);
    }
    tell_errors(event, id);
}

static int run_salloc(const struct invocation *invocation) {
    if (option_given(invocation, "no-shell") || option_given(invocation, "jobid"))
        return slurm_error(
            "--%s cannot be honoured: a job here lasts as long as its command, and "
            "cannot be entered from outside. Give salloc the command, or use sbatch.",
            option_given(invocation, "jobid") ? "jobid" : "no-shell");
    AUTO_SLURM_REQUEST struct slurm_request request = slurm_request_begin();
    slurm_request_add(&request, &command_salloc, invocation, NULL);
    const int status = slurm_request_read(&request);
    if (status != 0)
        return status;
    const bool is_quiet = slurm_request_has(&request, "quiet");
    const char *program = invocation->arguments[0];
    const char *shell = getenv("SHELL");
    json_t *command =
        is_quiet ? json_array() : json_pack("[ssss]", _PATH_BSHELL, "-c", ANNOUNCE, "salloc");
    AUTO_JSON json_t *words = json_from_strings(invocation->arguments);
    (void)json_array_extend(command, words);
    if (!program)
        (void)json_array_append_new(command,
                                    json_from_bytes(shell && *shell ? shell : _PATH_BSHELL));
    return allocation_run(invocation, &request, program ? basename(program) : "interactive",
                          command, (struct attach_options){.tell = is_quiet ? tell_errors : tell});
}

static const struct slurm_option own_options[] = {
    {{"immediate", 'I', "[SECONDS]", "Give up if the job has not started by then"},
     "IMMEDIATE",
     NULL},
    {.option = {"no-shell", 0, NULL, NULL}},
    {.option = {"jobid", 0, "ID", NULL}},
    {.option = {"help", 'h', NULL, NULL}},
    /* These change nothing for a command that is inside its job and has the caller's display. */
    {.option = {"kill-command", 'K', "[SIGNAL]", NULL}},
    {.option = {"bell", 0, NULL, NULL}},
    {.option = {"no-bell", 0, NULL, NULL}},
    {.option = {"x11", 0, "[NODES]", NULL}},
    {.option = {0}},
};

const struct slurm_command command_salloc = {
    .name = "salloc",
    .arguments = "[COMMAND...]",
    .summary = "Run a command, or your shell, as a job in which srun starts steps",
    .takes_command = true,
    .usage_status = SLURM_EXIT_MALFORMED,
    .variable_prefix = "SALLOC_",
    .options = {slurm_job_options, own_options},
    .run = run_salloc,
};
