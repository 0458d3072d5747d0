#include "cli/verbs/change.h"

#include "base/clock.h"
#include "cli/client/selection.h"
#include "cli/format/output.h"
#include "cli/format/values.h"

enum {
    /* Few enough that their answers fit in what the agent buffers for one client. */
    CALLS_AHEAD = 256
};

/* Calls are sent ahead of their answers, so that many share one write to the disk or to etcd. */
struct pipeline {
    struct client *client;
    const struct change *change;
    const json_t *targets;
    size_t n_sent;
    size_t n_answered;
};

static json_t *parameters_for(const struct pipeline *pipeline, size_t position) {
    json_t *parameters = json_copy(json_array_get(pipeline->targets, position));
    if (pipeline->change->parameters)
        (void)json_object_update(parameters, pipeline->change->parameters);
    return parameters;
}

static int receive_next(struct pipeline *pipeline, json_t **ret_answer) {
    struct client *client = pipeline->client;
    const size_t end = MIN(json_array_size(pipeline->targets), pipeline->n_answered + CALLS_AHEAD);
    int r = 0;
    for (; r == 0 && pipeline->n_sent < end; pipeline->n_sent++) {
        AUTO_JSON json_t *parameters = parameters_for(pipeline, pipeline->n_sent);
        r = client_send(client, pipeline->change->method, parameters, false);
    }
    bool continues;
    if (r == 0)
        r = client_receive(client, usec_add(now_monotonic(), client->answer_timeout), ret_answer,
                           &continues);
    return r == 0 ? -ETIMEDOUT : MIN(r, 0);
}

/* Returns 1, 0 if no task was changed, or an error of client_call_quietly(). */
static int change_next(struct pipeline *pipeline) {
    AUTO_JSON json_t *answer = NULL;
    int r = receive_next(pipeline, &answer);
    if (client_error_is_transient(r)) {
        r = client_call_quietly(pipeline->client, pipeline->change->method,
                                parameters_for(pipeline, pipeline->n_answered), &answer);
        pipeline->n_sent = pipeline->n_answered + 1;
    }
    pipeline->n_answered++;
    print_notes(json_member(answer, "notes"));
    if (json_member(answer, "delivered"))
        return member_is_true(answer, "delivered");
    return r < 0 ? r : !json_member(answer, "changed") || member_integer(answer, "changed") > 0;
}

static void reverse(json_t *array) {
    for (size_t low = 0, end = json_array_size(array); low + 1 < end; low++, end--) {
        json_t *first = json_incref(json_array_get(array, low));
        (void)json_array_set(array, low, json_array_get(array, end - 1));
        (void)json_array_set_new(array, end - 1, first);
    }
}

static int64_t first_task_of(const json_t *target) {
    int64_t first;
    int64_t last;
    target_get_bounds(target, &first, &last);
    return first;
}

static int compare_newest_first(const void *left, const void *right) {
    const json_t *a = *(json_t *const *)left;
    const json_t *b = *(json_t *const *)right;
    return COMPARE(member_integer(b, "id"), member_integer(a, "id"))
               ?: COMPARE(first_task_of(b), first_task_of(a));
}

static void sort_newest_first(json_t *targets) {
    const size_t count = json_array_size(targets);
    AUTO_FREE json_t **sorted = must(calloc(count, sizeof(json_t *)));
    for (size_t i = 0; i < count; i++)
        sorted[i] = json_incref(json_array_get(targets, i));
    qsort(sorted, count, sizeof(json_t *), compare_newest_first);
    for (size_t i = 0; i < count; i++)
        (void)json_array_set_new(targets, i, sorted[i]);
}

/* Appends what to make a call for to `calls`. Returns the same as an array for each target. */
static json_t *unfold_all(struct client *client, const json_t *targets, const struct change *change,
                          json_t *calls) {
    AUTO_JSON json_t *parts = json_array();
    for (size_t i = 0; i < json_array_size(targets); i++) {
        json_t *tasks = target_unfold(client, json_array_get(targets, i));
        if (!tasks)
            return NULL;
        if (!change->lets_tasks_start)
            reverse(tasks);
        (void)json_array_extend(calls, tasks);
        (void)json_array_append_new(parts, tasks);
    }
    return MOVE(parts);
}

/* As change_next(), for all the calls of one target. It reports only their first refusal. */
static int change_target(struct pipeline *pipeline, size_t n_calls) {
    bool has_changed = false;
    int error = 0;
    for (size_t i = 0; i < n_calls && (error == 0 || error == -EREMOTE); i++) {
        const int r = change_next(pipeline);
        has_changed |= r > 0;
        if (r < 0 && r != error) {
            (void)client_report(pipeline->client, r);
            error = r;
        }
    }
    return error < 0 ? error : has_changed;
}

static int change_by_id(struct client *client, const struct invocation *invocation,
                        const struct change *change) {
    AUTO_JSON json_t *targets = targets_parse(invocation);
    if (!targets)
        return EXIT_USAGE;
    if (!change->lets_tasks_start)
        sort_newest_first(targets);
    AUTO_JSON json_t *calls = json_array();
    AUTO_JSON json_t *parts = unfold_all(client, targets, change, calls);
    if (!parts)
        return EXIT_FAILURE;
    int status = EXIT_SUCCESS;
    struct pipeline pipeline = {.client = client, .change = change, .targets = calls};
    size_t i;
    const json_t *target;
    json_array_foreach (targets, i, target) {
        const int r = change_target(&pipeline, json_array_size(json_array_get(parts, i)));
        if (r == 0)
            print_note("%s %s", show_target(target), change->if_none);
        if (r < 0 || (r == 0 && change->none_is_failure))
            status = EXIT_FAILURE;
        if (r < 0 && r != -EREMOTE)
            break;
    }
    return status;
}

static int add_target(json_t *job, void *targets) {
    return json_array_append_new(targets, json_pack("{s:O}", "id", json_member(job, "id")));
}

/* Newest first: otherwise the resources that each job frees would start the next one. */
static int change_by_filter(struct client *client, const struct invocation *invocation,
                            const struct change *change) {
    AUTO_JSON json_t *parameters = json_object();
    AUTO_JSON json_t *targets = json_array();
    int status = jobs_visit(client, invocation, parameters, add_target, targets);
    if (status != 0)
        return status;
    reverse(targets);
    int64_t changed = 0;
    int64_t foreign = 0;
    struct pipeline pipeline = {.client = client, .change = change, .targets = targets};
    while (pipeline.n_answered < json_array_size(targets)) {
        const int r = change_next(&pipeline);
        changed += r > 0;
        /* Refusals of other users' jobs are only counted. With --me each is reported, since it is
         * unexpected. */
        if (r == -EREMOTE && client_refused_with(client, "NotPermitted") &&
            !option_given(invocation, "me"))
            foreign++;
        else if (r < 0)
            status = client_report(client, r);
        if (r < 0 && r != -EREMOTE)
            break;
    }
    print_note("%s %s.", change->done, show_count(changed, "job"));
    if (foreign > 0)
        return print_failure("Left %s alone that you may not change. --me picks your own.",
                             show_count(foreign, "job"));
    return status;
}

int change_jobs(const struct invocation *invocation, const struct change *change) {
    const int status = selection_check(invocation);
    if (status != 0)
        return status;
    const bool by_filter = filter_given(invocation);
    AUTO_CLIENT struct client client = client_for(invocation);
    return (by_filter ? change_by_filter : change_by_id)(&client, invocation, change);
}
