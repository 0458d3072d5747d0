#include "base/text.h"
#include "cli/client/follower.h"
#include "cli/format/output.h"
#include "cli/format/values.h"
#include "cli/slurm/request/header.h"
#include "cli/slurm/syntax/values.h"
#include "cli/submission/script.h"

#include <paths.h>
#include <sys/stat.h>

#define NAMELESS_SCRIPT SCRIPT_NOWHERE "slurm_script"

extern const struct slurm_command command_sbatch;

static const char *find_script(const char *name) {
    if (strchr(name, '/') || access(name, F_OK) == 0)
        return name;
    char *rest = scratch_format("%s", or_else(getenv("PATH"), ""));
    for (const char *directory; (directory = strsep(&rest, ":"));) {
        const char *candidate = scratch_format("%s/%s", directory, name);
        if (*directory && access(candidate, R_OK) == 0)
            return candidate;
    }
    return name;
}

/* Returns the text, or NULL after saying why. */
static const char *read_script(const char *path) {
    const char *problem;
    const char *text = script_read_whole(path, &problem);
    if (!text)
        (void)slurm_error("%s", problem);
    else if (!text[strspn(text, " \t\n")])
        (void)slurm_error("The batch script is empty.");
    else if (!text_after(text, "#!"))
        (void)slurm_error("%s:1: A batch script begins with #! and its interpreter, as in "
                          "#!/bin/sh.",
                          path);
    else
        return text;
    return NULL;
}

/* The path by which the job will know its script. */
static const char *lasting_path(const char *path) {
    struct stat status;
    if (text_equal(path, SCRIPT_INPUT) || text_after(path, "/dev/fd/") ||
        text_after(path, "/proc/") || stat(path, &status) < 0 || !S_ISREG(status.st_mode))
        return NAMELESS_SCRIPT;
    AUTO_FREE char *directory = *path == '/' ? NULL : get_current_dir_name();
    return directory ? scratch_format("%s/%s", directory, or_else(text_after(path, "./"), path))
                     : path;
}

static int describe_script(const struct invocation *invocation, struct slurm_request *request) {
    const char *name = invocation->arguments[0];
    if (name && text_equal(name, ":"))
        return slurm_error("A job here cannot have several components. Submit each by itself.");
    const char *path = name ? find_script(name) : SCRIPT_INPUT;
    const char *text = read_script(path);
    const int status = text ? slurm_header_read(request, path, text) : EXIT_FAILURE;
    if (status != 0)
        return status;
    if (slurm_request_has(request, "wrap"))
        return slurm_error("%s: --wrap takes the place of a script, so it cannot be in one.", path);
    slurm_request_add(request, &command_sbatch, invocation, NULL);
    json_t *command = json_from_strings(invocation->arguments);
    (void)json_array_remove(command, 0);
    (void)json_array_insert_new(command, 0, json_from_bytes(lasting_path(path)));
    (void)json_object_update_new(request->submit,
                                 json_pack("{so so so}", "command", command, "script",
                                           json_from_bytes(text), "name",
                                           json_from_bytes(name ? basename(name) : "sbatch")));
    return slurm_header_check_others(request, path, text);
}

static int describe_wrapped(const struct invocation *invocation, struct slurm_request *request) {
    if (invocation->n_arguments > 0)
        return slurm_error("--wrap takes the place of a script, so '%s' is one too many. Quote the "
                           "whole command.",
                           invocation->arguments[0]);
    request->is_batch = true;
    slurm_request_add(request, &command_sbatch, invocation, NULL);
    (void)json_object_update_new(request->submit,
                                 json_pack("{s[ssso] ss}", "command", _PATH_BSHELL, "-c", "--",
                                           json_from_bytes(option_value(invocation, "wrap")),
                                           "name", "wrap"));
    return 0;
}

static bool node_has(const json_t *node, json_t *resources) {
    const char *name;
    const json_t *amount;
    json_object_foreach (resources, name, amount)
        if (json_number_value(amount) > member_number(json_member(node, "capacity"), name))
            return false;
    return true;
}

/* Only a real submission meets the queue's own limits, or has a place in its order. */
static int test_only(const struct slurm_request *request, struct client *client) {
    const json_t *findings = json_member(request->submit, "findings");
    const char *problem =
        or_else(member_text(findings, "output_problem"), member_text(findings, "command_problem"));
    if (problem)
        return slurm_error("%s", problem);
    AUTO_JSON json_t *answer = client_call(client, "ListNodes", NULL);
    if (!answer)
        return EXIT_FAILURE;
    json_t *resources = json_member(request->submit, "resources");
    size_t i;
    const json_t *node;
    json_array_foreach (json_member(answer, "nodes"), i, node) {
        if (node_has(node, resources)) {
            print_note("The job would ask for %s, which %s has. Nothing was submitted, so the "
                       "queue's limits are unchecked and the start is unknown.",
                       show_resources(resources), show_member(node, "name"));
            return EXIT_SUCCESS;
        }
    }
    return slurm_error("No node has %s.", show_resources(resources));
}

static int status_of_task(const json_t *task) {
    const json_t *attempts = json_member(task, "attempts");
    const json_t *last = json_array_get(attempts, json_array_size(attempts) - 1);
    return member_equals(task, "state", "succeeded")
               ? EXIT_SUCCESS
               : MAX((int)member_integer(last, "exit_code"), EXIT_FAILURE);
}

/* The highest exit code of any task, where a task that has none counts as 1. */
static int status_of_failed_job(struct client *client, json_t *id) {
    int highest = EXIT_FAILURE;
    for (int64_t first = 0; first >= 0;) {
        AUTO_JSON json_t *answer = client_call(
            client, "GetJob", json_pack("{sO sI}", "id", id, "first_task", (json_int_t)first));
        size_t i;
        const json_t *task;
        json_array_foreach (json_member(json_member(answer, "job"), "tasks"), i, task)
            highest = MAX(highest, status_of_task(task));
        first = json_member(answer, "next_task") ? member_integer(answer, "next_task") : -1;
    }
    return highest;
}

/* A tool that reads both streams as one would look for the id in a note. */
static void hold_notes_from_tools(void) {
    struct stat output;
    struct stat error;
    if (!isatty(STDOUT_FILENO) && fstat(STDOUT_FILENO, &output) == 0 &&
        fstat(STDERR_FILENO, &error) == 0 && output.st_dev == error.st_dev &&
        output.st_ino == error.st_ino)
        notes_hold();
}

static int wait_for_job(const struct invocation *invocation, struct client *client, json_t *id) {
    AUTO_JSON json_t *target = json_pack("{sO}", "id", id);
    AUTO_FOLLOWER struct follower follower = follower_for(invocation, target);
    follower.knows_agent = follower.client.has_sent = true;
    hold_notes_from_tools();
    int r = 0;
    while (r >= 0 && !follower.has_ended)
        r = follower_wait(&follower, NULL, 0, USEC_NEVER);
    notes_release(r < 0);
    if (r < 0)
        return EXIT_FAILURE;
    return member_equals(follower.progress, "state", "succeeded")
               ? EXIT_SUCCESS
               : status_of_failed_job(client, id);
}

static void print_id(const struct slurm_request *request, const char *id) {
    const char *cluster = slurm_cluster_named(
        or_else(slurm_request_value(request, "clusters"), slurm_request_value(request, "cluster")));
    if (slurm_request_has(request, "parsable"))
        print_line("%s%s%s", id, cluster ? ";" : "", or_else(cluster, ""));
    else if (!slurm_request_has(request, "quiet"))
        print_line("Submitted batch job %s%s%s", id, cluster ? " on cluster " : "",
                   or_else(cluster, ""));
}

static int run_sbatch(const struct invocation *invocation) {
    AUTO_SLURM_REQUEST struct slurm_request request = slurm_request_begin();
    AUTO_CLIENT struct client client = client_for(invocation);
    const bool is_wrapped = option_given(invocation, "wrap");
    hold_notes_from_tools();
    int status = (is_wrapped ? describe_wrapped : describe_script)(invocation, &request);
    if (status == 0)
        status = slurm_request_read(&request);
    if (status == 0)
        status = slurm_request_complete(&request, &client);
    const bool submits = status == 0 && !slurm_request_has(&request, "test-only");
    AUTO_JSON json_t *answer = submits ? slurm_request_send(&request, &client) : NULL;
    notes_release(!answer);
    if (status != 0)
        return status;
    if (!submits)
        return test_only(&request, &client);
    if (!answer)
        return EXIT_FAILURE;
    print_id(&request, show_member(answer, "id"));
    if (fflush(stdout) != 0)
        return slurm_error("The job is queued, as %s, but its id cannot be written: %s.",
                           show_member(answer, "id"), strerror(errno));
    if (!slurm_request_has(&request, "wait"))
        return EXIT_SUCCESS;
    client_close(&client);
    client = client_for(invocation);
    return wait_for_job(invocation, &client, json_member(answer, "id"));
}

static const struct slurm_option own_options[] = {
    {.option = {"help", 'h', NULL, NULL}},
    {.option = {0}},
};

const struct slurm_command command_sbatch = {
    .name = "sbatch",
    .arguments = "[SCRIPT [ARGUMENT...]]",
    .summary = "Queue a script, from a file or from standard input",
    .takes_command = true,
    .usage_status = SLURM_EXIT_MALFORMED,
    .variable_prefix = "SBATCH_",
    .options = {slurm_job_options, slurm_batch_options, own_options},
    .run = run_sbatch,
};
