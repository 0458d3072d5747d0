#include "base/clock.h"
#include "base/vocabulary.h"
#include "cli/client/follower.h"
#include "cli/client/selection.h"
#include "cli/format/output.h"
#include "cli/format/values.h"
#include "cli/verbs/log-files.h"
#include "cli/verbs/verbs.h"

/* Polling, since inotify sees nothing of what another machine writes to a shared directory. */
#define POLL_INTERVAL (200 * USEC_PER_MSEC)

/* A shared directory shows a new file within this time, as a rule. */
#define OVERDUE_SECONDS 3.0

enum {
    /* Listing a large array is work for the agent, so it takes at most this part of the time. */
    LISTING_DUTY_DIVISOR = 10,
};

struct logs {
    struct client client;
    const json_t *target;
    struct log_files files;
    json_t *live_tasks; /* started and not ended, as of the last listing */
    int64_t started_tasks;
    bool has_unfinished_tasks; /* as of the last listing */
    bool follows;
    json_t *abilities; /* for this node's name */
};

static void logs_close(struct logs *logs) {
    client_close(&logs->client);
    log_files_clear(&logs->files);
    json_decref(logs->live_tasks);
    json_decref(logs->abilities);
}

static struct log_source source_of(const struct logs *logs, const json_t *task, bool is_live) {
    const json_t *attempts = json_member(task, "attempts");
    const json_t *last = json_array_get(attempts, json_array_size(attempts) - 1);
    const json_t *here = json_member(logs->abilities, "node");
    const bool is_here = !here || json_equal(here, json_member(last, "node"));
    const double age = (double)now_realtime() / USEC_PER_SEC - member_number(last, "started");
    return (struct log_source){is_here ? NULL : member_text(last, "node"),
                               is_live && (is_here || logs->follows), age > OVERDUE_SECONDS};
}

static void copy_task(struct logs *logs, const json_t *task, bool is_live) {
    const struct log_source source = source_of(logs, task, is_live);
    log_files_copy(&logs->files, json_member(task, "output"), stdout, source);
    if (!json_equal(json_member(task, "output"), json_member(task, "error")))
        log_files_copy(&logs->files, json_member(task, "error"), stderr, source);
}

static void visit_task(UNUSED const json_t *job, json_t *task, void *context) {
    struct logs *logs = context;
    const bool is_live =
        !job_state_is_final(WORD_FIND(job_state_names, json_member_text(task, "state")));
    logs->has_unfinished_tasks |= is_live;
    if (json_array_size(json_member(task, "attempts")) == 0)
        return;
    logs->started_tasks++;
    copy_task(logs, task, is_live);
    if (is_live)
        (void)json_array_append(logs->live_tasks, task);
}

static int list_and_copy(struct logs *logs) {
    (void)json_array_clear(logs->live_tasks);
    logs->has_unfinished_tasks = false;
    /* Only its tasks tell when a range has ended. */
    const bool needs_all = logs->follows && json_member(logs->target, "tasks");
    AUTO_JSON json_t *job = (needs_all ? job_visit_tasks : job_visit_started_tasks)(
        &logs->client, logs->target, visit_task, logs);
    logs->has_unfinished_tasks |= target_is_job(logs->target) && !json_member(job, "ended");
    logs->files.n_last_lines = -1; /* a file that appears later is new from its first line */
    return job ? 0 : EXIT_FAILURE;
}

static int check_job(struct logs *logs) {
    const json_t *id = json_member(logs->target, "id");
    AUTO_JSON json_t *answer =
        client_call(&logs->client, "GetJob",
                    json_pack("{s:O, s:i, s:O*}", "id", id, "max_tasks", 1, "before_cluster",
                              json_member(logs->target, "before_cluster")));
    const json_t *job = json_member(answer, "job");
    if (!job)
        return EXIT_FAILURE;
    if (member_is_true(job, "attached"))
        return print_failure(
            "Job %s has no log: its output goes to the 'capsched run' that started it.",
            show_json(id));
    if (!json_member(json_array_get(json_member(job, "tasks"), 0), "output"))
        return print_failure("Job %s is %s's. Only they, the queue's admins and root may see where "
                             "its output goes.",
                             show_json(id), show_member(job, "user"));
    logs->follows &= !member_is_true(job, "before_cluster");
    logs->files.has_headings = json_member(job, "array") && !json_member(logs->target, "task");
    return 0;
}

static int follow(struct logs *logs, struct follower *follower) {
    bool is_stale = false;
    usec_t next_listing = 0;
    while (!ferror(stdout)) {
        const size_t mark = scratch_mark();
        const int r = follower_wait(follower, NULL, 0, now_monotonic() + POLL_INTERVAL);
        if (r < 0)
            return EXIT_FAILURE;
        if (follower->has_ended)
            return list_and_copy(logs);
        is_stale |= r > 0;
        const usec_t now = now_monotonic();
        if (is_stale && follower->is_subscribed && now >= next_listing) {
            if (list_and_copy(logs) != 0)
                return EXIT_FAILURE;
            if (!logs->has_unfinished_tasks)
                return EXIT_SUCCESS;
            next_listing = now + (now_monotonic() - now) * LISTING_DUTY_DIVISOR;
            is_stale = false;
        }
        for (size_t i = 0; i < json_array_size(logs->live_tasks); i++)
            copy_task(logs, json_array_get(logs->live_tasks, i), true);
        scratch_release(mark);
    }
    return EXIT_FAILURE;
}

static int run_logs(const struct invocation *invocation) {
    AUTO_JSON json_t *target = target_parse(invocation->verb, invocation->arguments[0]);
    if (!target)
        return EXIT_USAGE;
    target_read_before_cluster(invocation, target);
    const char *tail = option_value(invocation, "tail");
    int64_t n_last_lines = -1;
    const char *why = tail ? parse_integer(tail, 0, INT64_MAX, &n_last_lines) : NULL;
    if (why)
        return option_error(invocation, "tail", why);
    __attribute__((cleanup(logs_close))) struct logs logs = {
        .client = client_for(invocation),
        .target = target,
        .files = {.offsets = json_object(), .awaited = json_object(), .n_last_lines = n_last_lines},
        .live_tasks = json_array(),
        .follows = option_given(invocation, "follow"),
    };
    int status = check_job(&logs);
    if (status == 0)
        (void)client_call_quietly(&logs.client, "GetAbilities", NULL, &logs.abilities);
    if (status == 0 && logs.follows) {
        AUTO_JSON json_t *followed = json_copy(target);
        (void)json_object_del(followed, "tasks"); /* the listings tell when a range has ended */
        AUTO_FOLLOWER struct follower follower = follower_for(invocation, followed);
        follower.knows_agent = follower.client.has_sent = true;
        logs.client.retry_period = USEC_NEVER;
        status = follow(&logs, &follower);
    } else if (status == 0) {
        status = list_and_copy(&logs);
    }
    if (status == 0 && logs.started_tasks == 0)
        print_note("%s has not started, so there is no output.", show_target(target));
    return logs.files.has_failed ? EXIT_FAILURE : status;
}

static const struct verb_option options[] = {
    {"follow", 'f', NULL, "Go on printing until the job has ended"},
    {"tail", 'n', "N", "Begin with the last N lines of each file"},
    {0},
};

const struct verb verb_logs = {
    .name = "logs",
    .arguments = "ID",
    .min_arguments = 1,
    .max_arguments = 1,
    .summary = "Print a job's output",
    .description = "7.3 names one task; a range such as 7.1-5, or a whole array, gets a heading "
                   "for each file. A separate "
                   "error file goes to standard error. The files are read with your own rights.",
    .example = "capsched logs -f 7\ncapsched logs --tail 20 8.1-5",
    .options = {options, before_cluster_options},
    .run = run_logs,
};
