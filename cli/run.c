/* An attached job. The task gets the caller's own descriptors, so no data passes through here
 * unless it has a terminal of its own. What is left is to forward signals and await the end. */
#include "base/clock.h"
#include "base/vocabulary.h"
#include "cli/follower.h"
#include "cli/job-options.h"
#include "cli/output.h"
#include "cli/pty.h"
#include "cli/shown.h"
#include "cli/signals.h"
#include "cli/submission.h"
#include "cli/verbs.h"

#include <sys/signalfd.h>

#define WAITING_NOTE_DELAY (2 * USEC_PER_SEC)

enum {
    EXIT_OWN_FAILURE = 125,
    EXIT_CANNOT_EXECUTE = 126,
    EXIT_NOT_FOUND = 127,
};

struct attachment {
    struct follower follower;
    struct client control; /* the follower's connection is taken up by Wait */
    struct pty pty;
    int streams[VARLINK_FDS_MAX];
    int signal_fd;
    sigset_t undelivered; /* came before the id, or while the agent was away */
    int cancelled_by;     /* the signal that came before the start, or 0 */
    bool saw_interrupt_key;
    usec_t waiting_note_at;
};

static void attachment_close(struct attachment *attachment) {
    pty_close(&attachment->pty);
    follower_close(&attachment->follower);
    client_close(&attachment->control);
    close_fd(&attachment->signal_fd);
}

static bool has_pty(const struct attachment *attachment) {
    return attachment->pty.master_fd >= 0;
}

static int deliver(struct attachment *attachment, int number) {
    json_t *id = json_member(attachment->follower.target, "id");
    AUTO_JSON json_t *answer = NULL;
    const int r = client_call_quietly(&attachment->control, "Signal",
                                      json_pack("{s:O, s:i}", "id", id, "signal", number), &answer);
    if (r < 0 || member_is_true(answer, "delivered") || !signal_asks_to_end(number))
        return r;
    attachment->cancelled_by = number;
    AUTO_JSON json_t *cancelled = NULL;
    return client_call_quietly(&attachment->control, "Cancel",
                               json_pack("{s:O, s:b}", "id", id, "now", true), &cancelled);
}

static void deliver_later_signals(struct attachment *attachment) {
    for (int number = 1; number < SIGRTMIN; number++)
        if (sigismember(&attachment->undelivered, number) == 1 && deliver(attachment, number) >= 0)
            (void)sigdelset(&attachment->undelivered, number);
}

/* The task is in a session of its own, where the kernel would discard SIGTSTP. */
static void stop_with_task(struct attachment *attachment) {
    (void)deliver(attachment, SIGSTOP);
    pty_restore_modes(&attachment->pty);
    (void)raise(SIGSTOP);
    if (attachment->pty.is_started)
        pty_start(&attachment->pty);
}

/* Returns 0 to go on, or an exit status. */
static int handle_signal(struct attachment *attachment) {
    struct signalfd_siginfo info;
    if (read(attachment->signal_fd, &info, sizeof(info)) != (ssize_t)sizeof(info))
        return 0;
    const int number = (int)info.ssi_signo;
    attachment->saw_interrupt_key |= number == SIGINT && info.ssi_code == SI_KERNEL;
    if (number == SIGTSTP) {
        stop_with_task(attachment);
    } else if (number == SIGWINCH && has_pty(attachment)) {
        pty_copy_size(&attachment->pty);
    } else if (deliver(attachment, number) < 0) {
        (void)sigaddset(&attachment->undelivered, number);
        if (signal_asks_to_end(number)) {
            pty_close(&attachment->pty);
            print_note("The agent is away and cannot pass on %s. It ends job %s when it is back.",
                       format_signal(number).text, member_shown(attachment->follower.target, "id"));
            return EXIT_SIGNAL_BASE + number;
        }
    }
    return 0;
}

static void handle_progress(struct attachment *attachment) {
    deliver_later_signals(attachment);
    if (!member_equals(attachment->follower.progress, "state", "running"))
        return;
    attachment->waiting_note_at = USEC_NEVER;
    if (has_pty(attachment))
        pty_start(&attachment->pty);
}

static void note_waiting(struct attachment *attachment) {
    const char *id = member_shown(attachment->follower.target, "id");
    if (isatty(STDERR_FILENO))
        print_note("Job %s is waiting to start. 'capsched why %s' says what for.", id, id);
    attachment->waiting_note_at = USEC_NEVER;
}

static bool is_own_failure(int reason, int status) {
    if (reason == END_LAUNCH_FAILED)
        return status != EXIT_CANNOT_EXECUTE && status != EXIT_NOT_FOUND;
    return reason < 0 || reason == END_RECLAIMED || reason == END_NODE_PRESSURE ||
           reason == END_NODE_LOST;
}

static int report_end(const struct attachment *attachment) {
    const json_t *end = attachment->follower.progress;
    if (member_equals(end, "state", "succeeded"))
        return EXIT_SUCCESS;
    if (attachment->cancelled_by && member_equals(end, "state", "cancelled"))
        return EXIT_SIGNAL_BASE + attachment->cancelled_by;
    const int status = MAX((int)member_integer(end, "exit_status"), EXIT_FAILURE);
    const int reason = WORD_FIND(end_reason_names, json_member_text(end, "reason"));
    const char *message = member_text(end, "message");
    if (reason != END_EXITED && reason != END_SIGNALED)
        print_note("Job %s ended: %s.%s%s", member_shown(attachment->follower.target, "id"),
                   or_else(member_text(end, "reason"), member_shown(end, "state")),
                   message ? " " : "", or_else(message, ""));
    return is_own_failure(reason, status) ? EXIT_OWN_FAILURE : status;
}

static int follow(struct attachment *attachment) {
    while (!attachment->follower.has_ended) {
        struct pollfd fds[1 + PTY_POLL_FDS] = {{.fd = attachment->signal_fd, .events = POLLIN}};
        pty_prepare_poll(&attachment->pty, fds + 1);
        int r =
            follower_wait(&attachment->follower, fds, ARRAY_SIZE(fds), attachment->waiting_note_at);
        if (r < 0)
            return EXIT_OWN_FAILURE;
        if (r > 0)
            handle_progress(attachment);
        else if (now_monotonic() >= attachment->waiting_note_at)
            note_waiting(attachment);
        r = pty_copy(&attachment->pty, fds + 1);
        if (r < 0) {
            pty_restore_modes(&attachment->pty);
            print_note("Cannot write the task's output: %s.", strerror(-r));
            return EXIT_OWN_FAILURE;
        }
        const int status = fds[0].revents ? handle_signal(attachment) : 0;
        if (status != 0)
            return status;
    }
    pty_close(&attachment->pty);
    return report_end(attachment);
}

static int use_pty(struct attachment *attachment, json_t *request) {
    const int r = pty_open(&attachment->pty);
    if (r < 0)
        return print_failure("Cannot open a terminal: %s. Try without --pty.", strerror(-r));
    for (size_t i = 0; i < VARLINK_FDS_MAX; i++)
        attachment->streams[i] = attachment->pty.task_fd;
    return json_object_set_new(request, "terminal", json_true());
}

static int submit(struct attachment *attachment, json_t *request, json_t *target) {
    struct client *client = &attachment->follower.client;
    signals_hold();
    client->fds = attachment->streams;
    AUTO_JSON json_t *answer = submission_send(client, request);
    client->fds = NULL;
    if (!answer)
        return EXIT_FAILURE;
    (void)json_object_set(target, "id", json_member(answer, "id"));
    attachment->follower.streams = attachment->streams;
    attachment->follower.knows_agent = attachment->control.has_sent = true;
    attachment->waiting_note_at = now_monotonic() + WAITING_NOTE_DELAY;
    (void)signal(SIGPIPE, SIG_IGN);
    attachment->signal_fd = signals_catch(&attachment->undelivered);
    if (attachment->signal_fd < 0)
        return print_failure("Cannot catch signals: %s.", strerror(-attachment->signal_fd));
    return 0;
}

static int run_attached(const struct invocation *invocation) {
    AUTO_JSON json_t *request = NULL;
    int status = submission_build(invocation, true, &request);
    if (status != 0)
        return status == EXIT_USAGE ? EXIT_USAGE : EXIT_OWN_FAILURE;
    AUTO_JSON json_t *target = json_object();
    __attribute__((cleanup(attachment_close))) struct attachment attachment = {
        .follower = follower_for(invocation, target),
        .control = client_for(invocation),
        .pty = PTY_CLOSED,
        .streams = {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO},
        .signal_fd = -1,
    };
    if (option_given(invocation, "pty") && use_pty(&attachment, request) != 0)
        return EXIT_OWN_FAILURE;
    if (submit(&attachment, request, target) != 0)
        return EXIT_OWN_FAILURE;
    status = follow(&attachment);
    /* A shell goes on with its loop or script after Ctrl-C unless the command died of it. */
    if (attachment.saw_interrupt_key && status == EXIT_SIGNAL_BASE + SIGINT)
        signal_end_self(SIGINT);
    return status;
}

static const struct verb_option options[] = {
    {"pty", 0, NULL, "Give the command a terminal of its own, as a shell or an editor needs"},
    {0},
};

const struct verb verb_run = {
    .name = "run",
    .arguments = "COMMAND...",
    .min_arguments = 1,
    .max_arguments = ARGUMENTS_ANY,
    .takes_command = true,
    .summary = "Run a command as a job, with your streams, signals and exit status",
    .description = "The job ends if this command does, and is never requeued. The exit status is "
                   "the task's, or 125 for a reclaim or a failure of capsched's own.",
    .example = "capsched run -c 8 --mem 16G make -j8\n"
               "capsched run --gpus 1 --pty bash",
    .options = {job_options, launch_options, options},
    .run = run_attached,
};
