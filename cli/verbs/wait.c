#include "base/clock.h"
#include "cli/client/follower.h"
#include "cli/client/selection.h"
#include "cli/format/output.h"
#include "cli/format/values.h"
#include "cli/verbs/verbs.h"

/* So that --timeout 0 asks once, and a job that has ended is never taken for one that has not. */
#define FIRST_ANSWER_PATIENCE (5 * USEC_PER_SEC)

enum {
    BAR_WIDTH = 20,
    EXIT_TIMED_OUT = 124, /* as timeout(1) has it */
};

static bool shows_progress(void) {
    const char *terminal = getenv("TERM");
    /* A background process that writes to the terminal would garble what its user is typing. */
    return terminal && strcmp(terminal, "dumb") != 0 && tcgetpgrp(STDERR_FILENO) == getpgrp();
}

static void draw_progress(const json_t *target, const json_t *task_counts) {
    int64_t total;
    const int64_t ended = task_counts_ended(task_counts, &total);
    char bar[BAR_WIDTH + 1] = "";
    for (int64_t i = 0; i < BAR_WIDTH; i++)
        bar[i] = (i + 1) * total <= ended * BAR_WIDTH ? '#' : '.';
    const size_t mark = scratch_mark();
    const char *line = scratch_format("%s [%s] %" PRIi64 "/%" PRIi64 "  %s", show_target(target),
                                      bar, ended, total, show_task_counts(task_counts));
    print_status_line(line);
    scratch_release(mark);
}

static int report_end(const json_t *target, const json_t *end) {
    if (member_equals(end, "state", "succeeded"))
        return EXIT_SUCCESS;
    const int status = MAX((int)member_integer(end, "exit_status"), EXIT_FAILURE);
    const char *outcome = member_equals(end, "state", "cancelled")
                              ? "was cancelled"
                              : scratch_format("failed with status %d", status);
    const char *message = member_text(end, "message");
    print_note("%s %s.%s%s", show_target(target), outcome, message ? " " : "",
               or_else(message, ""));
    return status;
}

/* Returns an exit status or a negative errno, which is -ETIME at the deadline. */
static int wait_for(struct follower *follower, usec_t deadline) {
    const usec_t first_deadline = MAX(deadline, now_monotonic() + FIRST_ANSWER_PATIENCE);
    int r = 0;
    bool was_held = false;
    while (r >= 0 && !follower->has_ended) {
        const usec_t due = follower->progress ? deadline : first_deadline;
        r = now_monotonic() < due ? follower_wait(follower, NULL, 0, due) : -ETIME;
        const bool is_held = member_is_true(follower->progress, "held_for_failures");
        if (is_held && !was_held)
            print_note("%s is held, because its tasks keep failing. See 'capsched why %s'.",
                       show_target(follower->target), show_member(follower->target, "id"));
        was_held = is_held;
        if (r > 0 && !follower->has_ended && shows_progress())
            draw_progress(follower->target, json_member(follower->progress, "task_counts"));
    }
    print_status_line(NULL);
    return r < 0 ? r : report_end(follower->target, follower->progress);
}

static int add_target_for_job(json_t *job, void *targets) {
    return json_array_append_new(targets, json_pack("{sO}", "id", json_member(job, "id")));
}

/* Appends the jobs and single tasks to wait for. Returns an exit status. */
static int choose_targets(const struct invocation *invocation, json_t *targets) {
    const int status = selection_check(invocation);
    if (status != 0)
        return status;
    AUTO_CLIENT struct client client = client_for(invocation);
    AUTO_JSON json_t *parameters = json_object();
    if (filter_given(invocation))
        return jobs_visit(&client, invocation, parameters, add_target_for_job, targets);
    AUTO_JSON json_t *named = targets_parse(invocation);
    for (size_t i = 0; i < json_array_size(named); i++) {
        AUTO_JSON json_t *parts = target_unfold(&client, json_array_get(named, i));
        if (json_array_extend(targets, parts) < 0)
            return EXIT_FAILURE;
    }
    return named ? 0 : EXIT_USAGE;
}

static int wait_for_all(const struct invocation *invocation, const json_t *targets,
                        usec_t deadline) {
    AUTO_JSON json_t *ends = json_array();
    int outcome = EXIT_SUCCESS;
    size_t i;
    json_t *target;
    json_array_foreach (targets, i, target) {
        AUTO_FOLLOWER struct follower follower = follower_for(invocation, target);
        follower.knows_agent = follower.client.has_sent = i > 0;
        const int status = wait_for(&follower, deadline);
        if (status == -ETIME) {
            print_note("%s has not ended within --timeout %s.", show_target(target),
                       option_value(invocation, "timeout"));
            outcome = EXIT_TIMED_OUT;
            break;
        }
        if (status < 0 && status != -EREMOTE)
            return EXIT_FAILURE;
        if (outcome == EXIT_SUCCESS)
            outcome = status < 0 ? EXIT_FAILURE : status;
        if (status >= 0 && json_object_update(follower.progress, target) == 0)
            (void)json_array_append(ends, follower.progress);
    }
    if (option_given(invocation, "json"))
        (void)print_json(ends);
    return outcome;
}

static int run_wait(const struct invocation *invocation) {
    const char *text = option_value(invocation, "timeout");
    usec_t timeout = USEC_NEVER;
    const char *why = text ? parse_duration_with_unit(text, &timeout) : NULL;
    if (why)
        return option_error(invocation, "timeout", why);
    const usec_t deadline = usec_add(now_monotonic(), timeout);
    AUTO_JSON json_t *targets = json_array();
    const int status = choose_targets(invocation, targets);
    if (status == 0 && json_array_size(targets) == 0)
        print_note("No job passes the filters, so there is nothing to wait for.");
    return status != 0 ? status : wait_for_all(invocation, targets, deadline);
}

static const struct verb_option options[] = {
    {"timeout", 0, "DURATION", "Give up after this long, with status 124. The jobs go on"},
    {0},
};

const struct verb verb_wait = {
    .name = "wait",
    .arguments = "[ID...]",
    .max_arguments = ARGUMENTS_ANY,
    .reports = true,
    .summary = "Wait until jobs have ended",
    .description =
        "The exit status is 0 if all succeeded. Otherwise it is the first failure's: its "
        "exit code, 128 + its signal, or 1 if it has neither. Filters choose among the jobs that "
        "are unfinished when it begins. A restart of the agent does not end the wait.",
    .example = "capsched wait 7 8.3 9.1-5\n"
               "capsched wait --me --name 'sweep-*' --timeout 2h",
    .options = {options, filter_options},
    .run = run_wait,
};
