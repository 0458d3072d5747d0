#include "cli/client/selection.h"

#include "base/spelling.h"
#include "base/text.h"
#include "base/vocabulary.h"
#include "cli/client/queue-name.h"
#include "cli/format/output.h"
#include "cli/format/values.h"

#include <fnmatch.h>
#include <pwd.h>

json_t *target_parse(const struct verb *verb, const char *text) {
    char *task_text = scratch_format("%s", text);
    const char *id_text = strsep(&task_text, ".");
    int64_t id;
    int64_t task = 0;
    if (parse_integer(id_text, 0, INT64_MAX, &id) ||
        (task_text && parse_integer(task_text, 0, UINT32_MAX, &task))) {
        (void)usage_error(verb,
                          "'%s' is no job id. Write 7 for a job, or 7.3 for one of its tasks; "
                          "'capsched jobs' lists them.",
                          text);
        return NULL;
    }
    return json_pack("{s:I, s:o*}", "id", (json_int_t)id, "task",
                     task_text ? json_integer(task) : NULL);
}

json_t *targets_parse(const struct invocation *invocation) {
    AUTO_JSON json_t *targets = json_array();
    for (char *const *argument = invocation->arguments; *argument; argument++)
        if (json_array_append_new(targets, target_parse(invocation->verb, *argument)) < 0)
            return NULL;
    return MOVE(targets);
}

const char *show_target(const json_t *target) {
    const char *id = show_member(target, "id");
    const char *task = member_text(target, "task");
    return task ? scratch_format("Task %s.%s", id, task) : scratch_format("Job %s", id);
}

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

static json_t *filters_as_parameters(const struct invocation *invocation, const char *queue) {
    return json_pack("{s:o, s:o, s:s?}", "user", json_from_bytes(filter_user(invocation)), "queue",
                     json_from_bytes(queue), "state", option_value(invocation, "state"));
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
    int status = check_filters(invocation);
    if (status != 0)
        return status;
    const char *queue = option_value(invocation, "queue");
    const char *error_text = NULL;
    const char *path = queue ? queue_name_resolve(client, queue, &error_text) : NULL;
    if (queue && !path && !error_text)
        return EXIT_FAILURE;
    (void)json_object_update_new(parameters,
                                 filters_as_parameters(invocation, or_else(path, queue)));
    for (bool more = true; more && status == 0;) {
        AUTO_JSON json_t *page = client_call(client, "ListJobs", json_incref(parameters));
        if (!page)
            return EXIT_FAILURE;
        /* A queue that is gone may still have its jobs in the history. */
        if (json_array_size(json_member(page, "jobs")) > 0)
            error_text = NULL;
        status =
            visit_jobs(json_member(page, "jobs"), option_value(invocation, "name"), visit, context);
        more = json_object_set(parameters, "first_id", json_member(page, "next_id")) == 0;
    }
    return error_text ? print_failure("%s", error_text) : status;
}

static int collect_job(json_t *job, void *jobs) {
    return json_array_append(jobs, job);
}

int jobs_select(struct client *client, const struct invocation *invocation, json_t **ret_jobs) {
    AUTO_JSON json_t *parameters = json_pack("{s:b}", "all", option_given(invocation, "all"));
    AUTO_JSON json_t *jobs = json_array();
    const int status = jobs_visit(client, invocation, parameters, collect_job, jobs);
    if (status == 0)
        *ret_jobs = MOVE(jobs);
    return status;
}

static void visit_page(json_t *job, task_visitor *visit, void *context) {
    size_t i;
    json_t *task;
    json_array_foreach (json_member(job, "tasks"), i, task) {
        const size_t mark = scratch_mark();
        visit(task, context);
        scratch_release(mark);
    }
    (void)json_object_del(job, "tasks");
    (void)json_object_del(job, "next_task");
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

json_t *job_visit_tasks(struct client *client, const json_t *target, task_visitor *visit,
                        void *context) {
    const json_t *index = json_member(target, "task");
    AUTO_JSON json_t *parameters =
        json_pack("{s:O, s:O*, s:O*, s:o*}", "id", json_member(target, "id"), "before_cluster",
                  json_member(target, "before_cluster"), "first_task", index, "max_tasks",
                  index ? json_integer(1) : NULL);
    for (;;) {
        AUTO_JSON json_t *page = client_call(client, "GetJob", json_incref(parameters));
        json_t *job = json_member(page, "job");
        if (!job)
            return NULL;
        const json_t *first = json_array_get(json_member(job, "tasks"), 0);
        if (index && !json_equal(index, json_member(first, "index"))) {
            const char *id = show_member(target, "id");
            print_note("Job %s has no task %s. 'capsched show %s' gives its range.", id,
                       show_json(index), id);
            return NULL;
        }
        visit_page(job, visit, context);
        if (index || json_object_set(parameters, "first_task", json_member(page, "next_task")) < 0)
            return json_incref(job);
    }
}
