#include "cli/format/output.h"
#include "cli/format/values.h"
#include "cli/slurm/request/native.h"
#include "cli/submission/submission.h"
#include "cli/verbs/verbs.h"

static int run_submit(const struct invocation *invocation) {
    AUTO_JSON json_t *request = NULL;
    const int status = slurm_submission_build(invocation, false, &request);
    if (status != 0)
        return status;
    AUTO_CLIENT struct client client = client_for(invocation);
    AUTO_JSON json_t *answer = submission_send(&client, request);
    if (!answer)
        return EXIT_FAILURE;
    if (option_given(invocation, "json"))
        (void)print_json(answer);
    else
        print_line("%s", show_member(answer, "id"));
    if (fflush(stdout) != 0)
        return print_failure("The job is queued, as %s, but its id cannot be written: %s.",
                             show_member(answer, "id"), strerror(errno));
    return EXIT_SUCCESS;
}

static const struct verb_option options[] = {
    {"in-place", 0, NULL, "Run a script as it is when the task starts, not as it is now"},
    {0},
};

const struct verb verb_submit = {
    .name = "submit",
    .arguments = "COMMAND...",
    .min_arguments = 1,
    .max_arguments = ARGUMENTS_ANY,
    .takes_command = true,
    .reports = true,
    .summary = "Queue a job and print its id",
    .description = "The command runs in your directory, with your environment and umask. Options "
                   "end at its first word.\n"
                   "A script is copied, so editing it changes no job. The #CAPSCHED lines above "
                   "its first command are options, which the command line overrides. Without any, "
                   "its #SBATCH lines are.",
    .example = "capsched submit -c 4 --mem 8G -t 2h python train.py\n"
               "capsched submit -a 1-100%10 ./sweep.sh",
    .job_options = FOR_SUBMIT,
    .options = {options},
    .run = run_submit,
};
