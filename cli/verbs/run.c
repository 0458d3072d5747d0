#include "base/text.h"
#include "cli/attach/attachment.h"
#include "cli/format/output.h"
#include "cli/slurm/request/native.h"
#include "cli/step/visit.h"
#include "cli/verbs/verbs.h"

enum {
    EXIT_OWN_FAILURE = 125,
};

static void tell(enum attach_event event, const char *id) {
    if (event == ATTACH_WAITING && isatty(STDERR_FILENO))
        print_note("Job %s is waiting to start. 'capsched why %s' says what for.", id, id);
}

static int run_inside(const struct invocation *invocation) {
    for (size_t i = 0; i < invocation->n_options; i++) {
        const char *name = invocation->options[i].option->name;
        if (!text_equal(name, "in") && !text_equal(name, "pty") && !text_equal(name, "socket"))
            return usage_error(
                invocation->verb,
                "--%s is for a new job. With --in, the command has what the task has.", name);
    }
    const struct visit_options how = {
        .id = option_value(invocation, "in"),
        .command = invocation->arguments,
        .has_pty = option_given(invocation, "pty"),
        .failure_status = EXIT_OWN_FAILURE,
    };
    return visit_run(invocation, &how);
}

static int run_attached(const struct invocation *invocation) {
    if (option_given(invocation, "in"))
        return run_inside(invocation);
    AUTO_JSON json_t *request = NULL;
    const int status = slurm_submission_build(invocation, true, &request);
    if (status != 0)
        return status == EXIT_USAGE ? EXIT_USAGE : EXIT_OWN_FAILURE;
    const struct attach_options how = {
        .has_pty = option_given(invocation, "pty"),
        .failure_status = EXIT_OWN_FAILURE,
        .tell = tell,
    };
    return attachment_run(invocation, request, &how);
}

static const struct verb_option options[] = {
    {"pty", 0, NULL, "Put the command's three streams on a terminal, wherever yours go"},
    {"in", 0, "ID", "Run it inside this running task of yours, and not as a new job"},
    {0},
};

const struct verb verb_run = {
    .name = "run",
    .arguments = "COMMAND...",
    .min_arguments = 1,
    .max_arguments = ARGUMENTS_ANY,
    .takes_command = true,
    .summary = "Run a command as a job, with your streams, signals and exit status",
    .description = "The job ends if this command does, and is never requeued. The exit status is "
                   "the task's, or 125 for a reclaim or a failure of capsched's own.",
    .example = "capsched run -c 8 --mem 16G make -j8\n"
               "capsched run --gpus 1 --pty bash\n"
               "capsched run --in 7 bash",
    .job_options = FOR_RUN,
    .options = {options},
    .run = run_attached,
};
