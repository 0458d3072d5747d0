#include "cli/submission/submission.h"

#include "base/text.h"
#include "cli/format/output.h"
#include "cli/format/values.h"
#include "cli/submission/findings.h"
#include "cli/submission/job-options.h"
#include "cli/submission/script.h"

#include <sys/random.h>
#include <sys/stat.h>

/* Once the call is sent, the job may exist. Wait longer for the answer than for a connection. */
#define ANSWER_PATIENCE (60 * USEC_PER_SEC)

int submission_add_process_state(json_t *request) {
    AUTO_FREE char *directory = get_current_dir_name();
    if (!directory)
        return print_failure("Cannot find the current directory: %s. Change to one that exists.",
                             strerror(errno));
    uint64_t token[2];
    if (getrandom(token, sizeof(token), 0) != (ssize_t)sizeof(token))
        return print_failure("Cannot get random bytes from the kernel: %s.", strerror(errno));
    const mode_t mask = umask(0);
    (void)umask(mask);
    (void)json_object_update_missing_new(
        request, json_pack("{s:o, s:o, s:i, s:s}", "directory", json_from_bytes(directory),
                           "environment", json_from_strings(environ), "umask", (int)mask, "token",
                           scratch_format("%016" PRIx64 "%016" PRIx64, token[0], token[1])));
    return 0;
}

/* `run` behaves as if the command had been typed, so it runs the file itself if it can. */
static bool runs_in_place(const struct invocation *invocation, bool attached, bool is_converted) {
    const char *path = invocation->arguments[0];
    return option_given(invocation, "in-place") ||
           (attached && !is_converted && strchr(path, '/') && access(path, X_OK) == 0);
}

/* Bash runs a script that has no #! line itself, and other shells give it to sh. */
static const char *default_interpreter_line(void) {
    const char *shell = or_else(getenv("SHELL"), "");
    return shell[0] == '/' && text_equal(basename(shell), "bash") ? scratch_format("#!%s\n", shell)
                                                                  : "#!/bin/sh\n";
}

static void add_script(const struct invocation *invocation, bool attached, json_t *request) {
    bool is_converted = false;
    const char *text = script_read(invocation->arguments[0], &is_converted);
    if (!text || runs_in_place(invocation, attached, is_converted))
        return;
    const char *interpreter = text_after(text, "#!") ? "" : default_interpreter_line();
    (void)json_object_set_new(request, "script",
                              json_from_bytes(scratch_format("%s%s", interpreter, text)));
}

json_t *submission_begin(const struct invocation *invocation, bool attached) {
    json_t *request = json_pack("{s:o, s:b}", "command", json_from_strings(invocation->arguments),
                                "attached", attached);
    add_script(invocation, attached, request);
    return request;
}

/* Lets a script that was written for submit be tried with run. */
int submission_drop_batch_options(const struct invocation *invocation, json_t *request) {
    if (json_member(request, "array"))
        return usage_error(invocation->verb, "%s asks for an array. Use 'capsched submit'.",
                           invocation->arguments[0]);
    job_options_keep(request, FOR_RUN);
    return 0;
}

int submission_build(const struct invocation *invocation, bool attached, json_t **ret_request) {
    if (!*invocation->arguments[0])
        return usage_error(invocation->verb, "The command is empty.");
    AUTO_JSON json_t *request = submission_begin(invocation, attached);
    int status = script_apply_directives(invocation->arguments, request);
    if (status == 0)
        status = job_options_apply(invocation, request);
    if (status == 0 && attached)
        status = submission_drop_batch_options(invocation, request);
    if (status == 0)
        status = submission_add_process_state(request);
    if (status == 0 && !attached)
        (void)json_object_set_new(request, "findings", findings_for(request));
    if (status == 0)
        *ret_request = MOVE(request);
    return status;
}

json_t *submission_send(struct client *client, json_t *request) {
    json_t *answer = NULL;
    int r = client_call_quietly(client, "Submit", json_incref(request), &answer);
    if (client_error_is_transient(r) && r != -ECONNRESET && client->has_sent) {
        print_note("The agent went away before it answered. Waiting for it to come back.");
        client->retry_period = ANSWER_PATIENCE;
        r = client_call_quietly(client, "Submit", json_incref(request), &answer);
    }
    if (r < 0) {
        (void)client_report(client, r);
        if (r != -EREMOTE && client->has_sent && !member_is_true(request, "attached"))
            print_note("The job may have been queued. Look in 'capsched jobs --all --me' before "
                       "you submit it again.");
        return NULL;
    }
    print_notes(json_member(answer, "notes"));
    return answer;
}
