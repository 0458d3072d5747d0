#include "cli/client/follower.h"
#include "cli/client/selection.h"
#include "cli/format/output.h"
#include "cli/format/values.h"
#include "cli/verbs/verbs.h"

enum {
    BAR_WIDTH = 20,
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

static int wait_for(struct follower *follower) {
    int r = 0;
    bool was_held = false;
    while (r >= 0 && !follower->has_ended) {
        r = follower_wait(follower, NULL, 0, USEC_NEVER);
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

static int run_wait(const struct invocation *invocation) {
    AUTO_JSON json_t *targets = targets_parse(invocation);
    if (!targets)
        return EXIT_USAGE;
    AUTO_JSON json_t *ends = json_array();
    int first_failure = EXIT_SUCCESS;
    for (size_t i = 0; i < json_array_size(targets); i++) {
        AUTO_FOLLOWER struct follower follower =
            follower_for(invocation, json_array_get(targets, i));
        follower.knows_agent = follower.client.has_sent = i > 0;
        const int status = wait_for(&follower);
        if (status < 0 && status != -EREMOTE)
            return EXIT_FAILURE;
        if (first_failure == EXIT_SUCCESS)
            first_failure = status < 0 ? EXIT_FAILURE : status;
        if (status >= 0 && json_object_update(follower.progress, json_array_get(targets, i)) == 0)
            (void)json_array_append(ends, follower.progress);
    }
    if (option_given(invocation, "json"))
        (void)print_json(ends);
    return first_failure;
}

const struct verb verb_wait = {
    .name = "wait",
    .arguments = "ID...",
    .min_arguments = 1,
    .max_arguments = ARGUMENTS_ANY,
    .reports = true,
    .summary = "Wait until jobs have ended",
    .description =
        "The exit status is 0 if all succeeded. Otherwise it is the first failure's: its "
        "exit code, 128 + its signal, or 1 if it has neither. ID.TASK names one task. A "
        "restart of the agent does not end the wait.",
    .example = "capsched wait 7 8.3",
    .run = run_wait,
};
