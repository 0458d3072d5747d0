#include "base/text.h"
#include "cli/format/output.h"
#include "cli/format/values.h"
#include "cli/slurm/request/native.h"
#include "cli/submission/script.h"
#include "cli/submission/submission.h"
#include "cli/verbs/verbs.h"

static int submit(const struct invocation *invocation) {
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

/* Without a "-", a terminal is not read: its user has more likely forgotten the command. */
static int submit_input(const struct invocation *invocation) {
    if (option_given(invocation, "in-place") && invocation->n_arguments > 0)
        return usage_error(invocation->verb, "--in-place needs a script that is in a file.");
    const bool reads = invocation->n_arguments > 0 ||
                       (!isatty(STDIN_FILENO) && !option_given(invocation, "in-place"));
    const char *problem = NULL;
    const char *text = reads ? script_read_whole(SCRIPT_INPUT, &problem) : "";
    if (!text)
        return usage_error(invocation->verb, "%s", problem);
    if (!text[strspn(text, " \t\n")])
        return usage_error(invocation->verb,
                           "submit needs COMMAND, or a script on standard input.");
    script_set_input(text);
    const int n_words = MAX(invocation->n_arguments, 1);
    AUTO_FREE char **words = must(calloc((size_t)n_words + 1, sizeof(char *)));
    words[0] = scratch_format("%s", SCRIPT_FROM_INPUT);
    for (int i = 1; i < n_words; i++)
        words[i] = invocation->arguments[i];
    struct invocation of_script = *invocation;
    of_script.arguments = words;
    of_script.n_arguments = n_words;
    return submit(&of_script);
}

static int run_submit(const struct invocation *invocation) {
    const bool is_input = invocation->n_arguments == 0 || text_equal(invocation->arguments[0], "-");
    return (is_input ? submit_input : submit)(invocation);
}

static const struct verb_option options[] = {
    {"in-place", 0, NULL, "Run a script as it is when the task starts, not as it is now"},
    {0},
};

const struct verb verb_submit = {
    .name = "submit",
    .arguments = "[COMMAND...]",
    .max_arguments = ARGUMENTS_ANY,
    .takes_command = true,
    .reports = true,
    .summary = "Queue a job and print its id",
    .description = "The command runs in your directory, with your environment and umask. Options "
                   "end at its first word.\n"
                   "A script is copied, so editing it changes no job. The #CAPSCHED lines above "
                   "its first command are options, which the command line overrides. Without any, "
                   "its #SBATCH lines are. With - for the command, or none, the script comes on "
                   "standard input.",
    .example = "capsched submit -c 4 --mem 8G -t 2h python train.py\n"
               "capsched submit -a 1-100%10 ./sweep.sh",
    .job_options = FOR_SUBMIT,
    .options = {options},
    .run = run_submit,
};
