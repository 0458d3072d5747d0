#include "cli/client/selection.h"

#include "base/spelling.h"
#include "base/text.h"
#include "base/vocabulary.h"
#include "cli/client/queue-name.h"
#include "cli/format/output.h"
#include "cli/format/values.h"
#include "model/limits.h"

#include <fnmatch.h>
#include <pwd.h>

const struct verb_option filter_options[] = {
    {"me", 0, NULL, "Only your own jobs"},
    {"user", 'u', "USER", "Only this user's jobs"},
    {"queue", 'q', "QUEUE", "Only jobs in this queue or below it"},
    {"state", 's', "waiting|held|running|suspended|succeeded|failed|cancelled",
     "Only jobs in this state"},
    {"name", 'J', "PATTERN", "Only jobs with this name, in which * and ? are wildcards"},
    {0},
};

bool filter_given(const struct invocation *invocation) {
    for (const struct verb_option *option = filter_options; option->name; option++)
        if (option_given(invocation, option->name))
            return true;
    return false;
}

static const char *own_user_name(void) {
    // cppcheck-suppress getpwuidCalled ; there is one thread
    const struct passwd *entry = getpwuid(geteuid());
    return entry ? scratch_format("%s", entry->pw_name) : scratch_format("%u", geteuid());
}

static int check_filters(const struct invocation *invocation) {
    if (option_given(invocation, "me") && option_given(invocation, "user"))
        return usage_error(invocation->verb, "Give --me or --user, not both.");
    const char *state = option_value(invocation, "state");
    if (!state || WORD_FIND(job_state_names, state) >= 0)
        return 0;
    struct spelling spelling = spelling_begin(state);
    const char *all = NULL;
    for (int i = 0; i < JOB_STATE_COUNT; i++) {
        spelling_consider(&spelling, job_state_names[i]);
        all = list_with(all, job_state_names[i]);
    }
    return usage_error(invocation->verb, "--state '%s' is none of %s.%s", state, all,
                       did_you_mean("", spelling.nearest));
}

const char *filter_user(const struct invocation *invocation) {
    return option_given(invocation, "me") ? own_user_name() : option_value(invocation, "user");
}

int filters_add_parameters(struct client *client, const struct invocation *invocation,
                           json_t *parameters, const char **ret_queue_problem) {
    *ret_queue_problem = NULL;
    const int status = check_filters(invocation);
    if (status != 0)
        return status;
    const char *queue = option_value(invocation, "queue");
    const char *path = queue ? queue_name_resolve(client, queue, ret_queue_problem) : NULL;
    if (queue && !path && !*ret_queue_problem)
        return EXIT_FAILURE;
    (void)json_object_update_missing_new(
        parameters, json_pack("{s:o, s:o, s:s?}", "user", json_from_bytes(filter_user(invocation)),
                              "queue", json_from_bytes(or_else(path, queue)), "state",
                              option_value(invocation, "state")));
    return 0;
}

int selection_check(const struct invocation *invocation) {
    const bool by_filter = filter_given(invocation);
    if (by_filter && invocation->n_arguments > 0)
        return usage_error(invocation->verb, "Give ids or filters, not both.");
    if (!by_filter && invocation->n_arguments == 0)
        return usage_error(invocation->verb, "%s needs a job's id, or a filter such as --me.",
                           invocation->verb->name);
    return 0;
}

static bool has_name(const json_t *job, const char *pattern) {
    AUTO_FREE char *name = json_to_bytes(json_member(job, "name"));
    return name && (text_equal(pattern, name) || fnmatch(pattern, name, 0) == 0);
}

static int visit_jobs(const json_t *jobs, const char *pattern, job_visitor *visit, void *context) {
    int status = 0;
    for (size_t i = 0; status == 0 && i < json_array_size(jobs); i++) {
        const size_t mark = scratch_mark();
        if (!pattern || has_name(json_array_get(jobs, i), pattern))
            status = visit(json_array_get(jobs, i), context);
        scratch_release(mark);
    }
    return status;
}

int jobs_visit(struct client *client, const struct invocation *invocation, json_t *parameters,
               job_visitor *visit, void *context) {
    const char *error_text;
    int status = filters_add_parameters(client, invocation, parameters, &error_text);
    if (status != 0)
        return status;
    for (bool more = true; more && status == 0;) {
        AUTO_JSON json_t *page = client_call(client, "ListJobs", json_incref(parameters));
        if (!page)
            return EXIT_FAILURE;
        if (json_array_size(json_member(page, "jobs")) > 0)
            error_text = NULL;
        status =
            visit_jobs(json_member(page, "jobs"), option_value(invocation, "name"), visit, context);
        more = json_object_set(parameters, "first_id", json_member(page, "next_id")) == 0;
    }
    return error_text ? print_failure("%s", error_text) : status;
}

/* Returns how many it visited. */
static size_t visit_page(json_t *job, const json_t *target, task_visitor *visit, void *context) {
    size_t n_visited = 0;
    size_t i;
    json_t *task;
    json_array_foreach (json_member(job, "tasks"), i, task) {
        if (!target_has_task(target, member_integer(task, "index")))
            continue;
        const size_t mark = scratch_mark();
        visit(job, task, context);
        scratch_release(mark);
        n_visited++;
    }
    (void)json_object_del(job, "tasks");
    (void)json_object_del(job, "next_task");
    return n_visited;
}

const struct verb_option before_cluster_options[] = {
    {"before-cluster", 0, NULL,
     "The job from before this node joined its cluster, if both have the id"},
    {0},
};

void target_read_before_cluster(const struct invocation *invocation, json_t *target) {
    if (option_given(invocation, "before-cluster"))
        (void)json_object_set_new(target, "before_cluster", json_true());
}

/* An agent of an earlier release does not say where the next attempt is. */
json_t *page_next_task(const json_t *page, bool only_started) {
    const bool skips = only_started && json_object_get(page, "next_started");
    return json_member(page, skips ? "next_started" : "next_task");
}

static json_t *visit_tasks(struct client *client, const json_t *target, bool only_started,
                           task_visitor *visit, void *context) {
    int64_t next;
    int64_t last;
    target_get_bounds(target, &next, &last);
    for (size_t n_visited = 0;;) {
        AUTO_JSON json_t *page = client_call(
            client, "GetJob",
            json_pack("{s:O, s:O*, s:I, s:I}", "id", json_member(target, "id"), "before_cluster",
                      json_member(target, "before_cluster"), "first_task", (json_int_t)next,
                      "max_tasks", (json_int_t)MIN(last - next, LIMIT_PAGE_ITEMS - 1) + 1));
        json_t *job = json_member(page, "job");
        if (!job)
            return NULL;
        n_visited += visit_page(job, target, visit, context);
        const json_t *next_task = page_next_task(page, only_started && n_visited > 0);
        next = json_integer_value(next_task);
        if (next_task && next <= last)
            continue;
        if (n_visited > 0)
            return json_incref(job);
        const char *id = show_member(target, "id");
        print_note("Job %s has no task %s. 'capsched show %s' gives its range.", id,
                   or_else(member_text(target, "task"), show_member(target, "tasks")), id);
        return NULL;
    }
}

json_t *job_visit_tasks(struct client *client, const json_t *target, task_visitor *visit,
                        void *context) {
    return visit_tasks(client, target, false, visit, context);
}

json_t *job_visit_started_tasks(struct client *client, const json_t *target, task_visitor *visit,
                                void *context) {
    return visit_tasks(client, target, true, visit, context);
}
