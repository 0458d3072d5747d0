#include "cli/change.h"

#include "cli/output.h"
#include "cli/selection.h"
#include "cli/shown.h"

/* Returns 1, 0 if no task was changed, or an error of client_call_quietly(). */
static int change_one(struct client *client, const struct change *change, json_t *target) {
    json_t *parameters = json_copy(target);
    if (change->parameters)
        (void)json_object_update(parameters, change->parameters);
    AUTO_JSON json_t *answer = NULL;
    const int r = client_call_quietly(client, change->method, parameters, &answer);
    return r < 0 ? r : !json_member(answer, "changed") || member_integer(answer, "changed") > 0;
}

static int change_by_id(struct client *client, const struct invocation *invocation,
                        const struct change *change) {
    AUTO_JSON json_t *targets = targets_parse(invocation);
    if (!targets)
        return EXIT_USAGE;
    int status = EXIT_SUCCESS;
    size_t i;
    json_t *target;
    json_array_foreach (targets, i, target) {
        const int r = change_one(client, change, target);
        if (r == 0)
            print_note("%s %s", target_shown(target), change->if_none);
        if (r < 0)
            (void)client_report(client, r);
        if (r < 0 || (r == 0 && change->none_is_failure))
            status = EXIT_FAILURE;
        if (r < 0 && r != -EREMOTE)
            break;
    }
    return status;
}

/* Newest first: otherwise the room that each job frees would start the next one. */
static int change_by_filter(struct client *client, const struct invocation *invocation,
                            const struct change *change) {
    AUTO_JSON json_t *jobs = NULL;
    int status = jobs_select(client, invocation, &jobs);
    if (status != 0)
        return status;
    int64_t changed = 0;
    int64_t foreign = 0;
    for (size_t i = json_array_size(jobs); i > 0; i--) {
        AUTO_JSON json_t *target =
            json_pack("{s:O}", "id", json_member(json_array_get(jobs, i - 1), "id"));
        const int r = change_one(client, change, target);
        changed += r > 0;
        if (r == -EREMOTE && client_refused_with(client, "NotPermitted"))
            foreign++;
        else if (r < 0)
            status = client_report(client, r);
        if (r < 0 && r != -EREMOTE)
            break;
    }
    print_note("%s %s.", change->done, count_shown(changed, "job"));
    if (foreign > 0)
        return print_failure("Left %s alone that you may not change. --me picks your own.",
                             count_shown(foreign, "job"));
    return status;
}

int change_jobs(const struct invocation *invocation, const struct change *change) {
    const bool by_filter = filter_given(invocation);
    if (by_filter && invocation->n_arguments > 0)
        return usage_error(invocation->verb, "Give ids or filters, not both.");
    if (!by_filter && invocation->n_arguments == 0)
        return usage_error(invocation->verb, "%s needs a job's id, or a filter such as --me.",
                           invocation->verb->name);
    AUTO_CLIENT struct client client = client_for(invocation);
    return (by_filter ? change_by_filter : change_by_id)(&client, invocation, change);
}
