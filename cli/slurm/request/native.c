#include "cli/slurm/request/native.h"

#include "base/text.h"
#include "cli/format/output.h"
#include "cli/format/values.h"
#include "cli/slurm/request/header.h"
#include "cli/slurm/request/private.h"
#include "cli/submission/job-options.h"
#include "cli/submission/script.h"
#include "cli/submission/submission.h"

/* What each of capsched's own options leaves of the directives, where it is more than to replace
 * one parameter. */
static const struct {
    const char *own;
    const char *slurms[3];
} overrides[] = {
    {"queue", {"partition"}},
    {"array", {"array"}},
    {"time", {"time"}},
    {"priority", {"nice", "priority"}},
    {"export", {"export", "export-file", "get-user-env"}},
    {"start-at", {"begin"}},
    {"output", {"output"}},
    {"error", {"error"}},
    {"mem", {"mem", "mem-per-cpu", "mem-per-gpu"}},
    {"gpus", {"gpus", "gpus-per-node", "gpus-per-task"}},
};

static int check_directives(const struct slurm_request *request) {
    static const char *const sbatch_only[] = {"wrap", "wait", "test-only"};
    for (size_t i = 0; i < ARRAY_SIZE(sbatch_only); i++)
        if (slurm_request_has(request, sbatch_only[i]))
            return choice_refuse(choice_find(request, sbatch_only[i]), "is only for sbatch");
    return 0;
}

static int64_t whole_amount(const json_t *resources, const char *name) {
    return (json_to_milli(json_member(resources, name)) + MILLI - 1) / MILLI;
}

static int read_under(struct slurm_request *request, const struct invocation *invocation,
                      json_t *own) {
    for (size_t i = 0; i < ARRAY_SIZE(overrides); i++)
        for (size_t k = 0; k < ARRAY_SIZE(overrides[i].slurms) && overrides[i].slurms[k]; k++)
            if (option_given(invocation, overrides[i].own))
                choice_drop(request, overrides[i].slurms[k]);
    if (json_member(own, "array"))
        (void)request_set(request, "array", json_incref(json_member(own, "array")));
    const json_t *resources = json_member(own, "resources");
    request->shape.gpus = whole_amount(resources, "gpu");
    if (slurm_request_read(request) != 0)
        return EXIT_USAGE;
    if (json_member(resources, "gpu"))
        request->shape.gpus = whole_amount(resources, "gpu");
    if (json_member(resources, "cpus"))
        shape_set_cpus(request, whole_amount(resources, "cpus"));
    (void)json_object_update_recursive(request->submit, own);
    return 0;
}

/* The script was named from here, and --chdir has the job run elsewhere. */
static void anchor_script(json_t *command, const char *path) {
    AUTO_FREE char *directory = get_current_dir_name();
    for (size_t i = 0; directory && *path != '/' && i < json_array_size(command); i++) {
        if (text_equal(show_json(json_array_get(command, i)), path)) {
            (void)json_array_set_new(command, i,
                                     json_from_bytes(scratch_format("%s/%s", directory, path)));
            return;
        }
    }
}

int slurm_submission_build(const struct invocation *invocation, bool attached,
                           json_t **ret_request) {
    const char *path;
    const char *text = script_find(invocation->arguments, &path);
    if (!slurm_header_is_alone(text))
        return submission_build(invocation, attached, ret_request);
    AUTO_SLURM_REQUEST struct slurm_request request = slurm_request_begin();
    AUTO_JSON json_t *own = submission_begin(invocation, attached);
    if (slurm_header_read(&request, path, text) != 0 || check_directives(&request) != 0 ||
        slurm_header_check_others(&request, path, text) != 0 ||
        job_options_apply(invocation, own) != 0 || read_under(&request, invocation, own) != 0)
        return EXIT_USAGE;
    if (slurm_request_has(&request, "chdir"))
        anchor_script(json_member(request.submit, "command"), path);
    AUTO_CLIENT struct client client = client_for(invocation);
    if (slurm_request_complete(&request, &client) != 0)
        return EXIT_FAILURE;
    const int status = attached ? submission_drop_batch_options(invocation, request.submit) : 0;
    if (status == 0)
        *ret_request = json_incref(request.submit);
    return status;
}
