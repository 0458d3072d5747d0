#include "cli/attach/attachment.h"

#include "base/bundle.h"
#include "base/clock.h"
#include "base/vocabulary.h"
#include "cli/attach/inherited.h"
#include "cli/attach/pty.h"
#include "cli/attach/shared-terminal.h"
#include "cli/attach/signals.h"
#include "cli/attach/stop-notice.h"
#include "cli/attach/terminal-users.h"
#include "cli/client/follower.h"
#include "cli/format/output.h"
#include "cli/format/values.h"
#include "cli/submission/submission.h"
#include "model/requeue.h"

#include <sys/signalfd.h>

#define WAITING_NOTE_DELAY (2 * USEC_PER_SEC)

enum {
    POLL_SIGNALS,
    POLL_REPORTS,
    POLL_TERMINAL,
    POLL_COUNT = POLL_TERMINAL + PTY_POLL_FDS,
};

struct attachment {
    const struct attach_options *options;
    struct follower follower;
    struct client control;           /* the follower's connection is taken up by Wait */
    struct pty pty;                  /* with --pty */
    struct shared_terminal terminal; /* without */
    struct inherited inherited;
    struct stop_notice notice;
    int signal_fd;
    sigset_t undelivered; /* came before the id, or while the agent was away */
    int cancelled_by;     /* the signal that came while the task did not run, or 0 */
    bool saw_interrupt_key;
    bool hears_of_stops; /* the holder of the task's terminal reports them */
    bool passed_on_stop; /* we got TSTP, so the rest of our group got it too */
    usec_t waiting_note_at;
    usec_t give_up_at; /* monotonic, or USEC_NEVER */
};

/* A task that was cut short had no chance to put the terminal's modes back. */
static void close_terminal(struct attachment *attachment) {
    const json_t *end = attachment->follower.progress;
    pty_close(&attachment->pty);
    shared_terminal_close(&attachment->terminal, member_equals(end, "state", "succeeded"));
}

static void attachment_close(struct attachment *attachment) {
    close_terminal(attachment);
    inherited_release(&attachment->inherited);
    close_fd(&attachment->inherited.reports_fd);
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
    const bool is_delivered = member_is_true(answer, "delivered");
    /* A task that a reclaim has frozen might not get to the signal for hours. */
    if (r < 0 || (is_delivered && !attachment->notice.is_suspended) || !signal_asks_to_end(number))
        return r;
    attachment->cancelled_by = number;
    AUTO_JSON json_t *cancelled = NULL;
    return client_call_quietly(&attachment->control, "Cancel",
                               json_pack("{s:O, s:b}", "id", id, "now", !is_delivered), &cancelled);
}

static void deliver_later_signals(struct attachment *attachment) {
    for (int number = 1; number < SIGRTMIN; number++)
        if (sigismember(&attachment->undelivered, number) == 1 && deliver(attachment, number) >= 0)
            (void)sigdelset(&attachment->undelivered, number);
}

/* Stops this process once the task has stopped. Returns false if it could not stop. Either way a
 * CONT is pending afterwards, to be passed on. */
static bool stop_self(struct attachment *attachment, int number, bool with_group) {
    pty_drain(&attachment->pty);
    pty_restore_modes(&attachment->pty);
    shared_terminal_drain(&attachment->terminal);
    shared_terminal_restore_modes(&attachment->terminal);
    const bool has_stopped = signal_stop_self(number, with_group);
    if (!has_stopped)
        (void)raise(SIGCONT);
    if (attachment->pty.is_started)
        pty_start(&attachment->pty);
    shared_terminal_resume(&attachment->terminal);
    return has_stopped;
}

/* Whether TSTP would reach the command. A task without a terminal leads a session of its own, where
 * the kernel discards it. */
static bool can_handle_stop(const struct attachment *attachment) {
    const struct pty *pty = has_pty(attachment) ? &attachment->pty : &attachment->terminal.pty;
    return attachment->hears_of_stops && !terminal_is_stopped(pty->master_fd) &&
           !member_equals(attachment->follower.progress, "state", "suspended");
}

/* TSTP is preferred to STOP, so that the command can restore the screen first, or ignore it. */
static void stop_task(struct attachment *attachment) {
    attachment->passed_on_stop = can_handle_stop(attachment) && deliver(attachment, SIGTSTP) >= 0;
    if (attachment->passed_on_stop)
        return;
    (void)deliver(attachment, SIGSTOP);
    (void)stop_self(attachment, SIGSTOP, false);
}

/* The task has used the terminal from the background, which stops a whole pipeline. */
static void stop_for_terminal(struct attachment *attachment, int number) {
    (void)deliver(attachment, SIGSTOP);
    if (stop_self(attachment, number, true))
        return;
    if (has_pty(attachment))
        pty_end_input(&attachment->pty);
    else
        shared_terminal_cut_off(&attachment->terminal);
}

static void tell(const struct attachment *attachment, enum attach_event event) {
    if (attachment->options->tell)
        attachment->options->tell(event, show_member(attachment->follower.target, "id"));
}

static void handle_start(struct attachment *attachment) {
    attachment->waiting_note_at = attachment->give_up_at = USEC_NEVER;
    inherited_release(&attachment->inherited);
    if (has_pty(attachment))
        pty_start(&attachment->pty);
}

static void handle_report(struct attachment *attachment) {
    char report;
    attachment->hears_of_stops = read(attachment->inherited.reports_fd, &report, 1) == 1;
    if (!attachment->hears_of_stops)
        close_fd(&attachment->inherited.reports_fd);
    else if (report == HOLDER_STARTING)
        handle_start(attachment);
    else if (report == HOLDER_COMMAND_STOPPED)
        (void)stop_self(attachment, SIGTSTP, !attachment->passed_on_stop);
}

/* Returns 0 to go on, or an exit status. */
static int handle_signal(struct attachment *attachment) {
    struct signalfd_siginfo info;
    if (read(attachment->signal_fd, &info, sizeof(info)) != (ssize_t)sizeof(info))
        return 0;
    const int number = (int)info.ssi_signo;
    attachment->saw_interrupt_key |= number == SIGINT && info.ssi_code == SI_KERNEL;
    attachment->passed_on_stop &= number != SIGCONT;
    if (info.ssi_code == SI_KERNEL &&
        shared_terminal_signal_inner_job(&attachment->terminal, number))
        return 0;
    if (number == SIGTSTP) {
        stop_task(attachment);
    } else if (number == SIGWINCH && has_pty(attachment)) {
        pty_copy_size(&attachment->pty);
    } else if (number == SIGWINCH && attachment->terminal.screen_fd >= 0) {
        shared_terminal_copy_size(&attachment->terminal);
    } else if (deliver(attachment, number) < 0) {
        (void)sigaddset(&attachment->undelivered, number);
        if (signal_asks_to_end(number)) {
            close_terminal(attachment);
            print_note("The agent is away and cannot pass on %s. It ends job %s when it is back.",
                       format_signal(number).text, show_member(attachment->follower.target, "id"));
            return EXIT_SIGNAL_BASE + number;
        }
    }
    return 0;
}

static void handle_progress(struct attachment *attachment) {
    const struct follower *follower = &attachment->follower;
    deliver_later_signals(attachment);
    if (!follower->has_ended)
        stop_notice_update(&attachment->notice, show_member(follower->target, "id"),
                           follower->progress);
    if (member_equals(follower->progress, "state", "running"))
        handle_start(attachment);
}

static void note_waiting(struct attachment *attachment) {
    tell(attachment, ATTACH_WAITING);
    attachment->waiting_note_at = USEC_NEVER;
}

static int give_up(struct attachment *attachment) {
    json_t *id = json_member(attachment->follower.target, "id");
    AUTO_JSON json_t *answer = NULL;
    (void)client_call_quietly(&attachment->control, "Cancel",
                              json_pack("{s:O, s:b}", "id", id, "now", true), &answer);
    tell(attachment, ATTACH_GAVE_UP);
    return attachment->options->failure_status;
}

static bool is_own_failure(int reason, int status) {
    if (reason == END_LAUNCH_FAILED)
        return status != EXIT_CANNOT_EXECUTE && status != EXIT_NOT_FOUND;
    return reason < 0 || end_is_interruption(reason);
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
        print_note("Job %s ended: %s.%s%s", show_member(attachment->follower.target, "id"),
                   or_else(member_text(end, "reason"), show_member(end, "state")),
                   message ? " " : "", or_else(message, ""));
    return is_own_failure(reason, status) ? attachment->options->failure_status : status;
}

/* Returns the moment at which to wake even if no descriptor is ready. */
static usec_t prepare_poll(const struct attachment *attachment, struct pollfd fds[POLL_COUNT]) {
    fds[POLL_SIGNALS] = (struct pollfd){.fd = attachment->signal_fd, .events = POLLIN};
    fds[POLL_REPORTS] = (struct pollfd){.fd = attachment->inherited.reports_fd, .events = POLLIN};
    const usec_t due = has_pty(attachment) ? pty_prepare_poll(&attachment->pty, fds + POLL_TERMINAL)
                                           : shared_terminal_prepare_poll(&attachment->terminal,
                                                                          fds + POLL_TERMINAL);
    return MIN(due, MIN(attachment->waiting_note_at, attachment->give_up_at));
}

static int serve_terminal(struct attachment *attachment, const struct pollfd fds[PTY_POLL_FDS]) {
    const int r = has_pty(attachment) ? pty_copy(&attachment->pty, fds) : 0;
    const int stop_signal = pty_is_read_in_background(&attachment->pty)
                                ? SIGTTIN
                                : shared_terminal_step(&attachment->terminal, fds);
    if (stop_signal != 0)
        stop_for_terminal(attachment, stop_signal);
    return r;
}

static int follow(struct attachment *attachment) {
    while (!attachment->follower.has_ended) {
        struct pollfd fds[POLL_COUNT];
        const usec_t deadline = prepare_poll(attachment, fds);
        int r = follower_wait(&attachment->follower, fds, ARRAY_SIZE(fds), deadline);
        if (r < 0)
            return attachment->options->failure_status;
        if (r > 0)
            handle_progress(attachment);
        else if (now_monotonic() >= attachment->waiting_note_at)
            note_waiting(attachment);
        if (r == 0 && attachment->follower.progress && now_monotonic() >= attachment->give_up_at)
            return give_up(attachment);
        /* A signal that came during a stop goes before anything that would stop us again. */
        if (fds[POLL_SIGNALS].revents) {
            const int status = handle_signal(attachment);
            if (status != 0)
                return status;
        } else if (fds[POLL_REPORTS].revents) {
            handle_report(attachment);
        } else {
            r = serve_terminal(attachment, fds + POLL_TERMINAL);
        }
        if (r == -EPIPE)
            return EXIT_SIGNAL_BASE + SIGPIPE;
        if (r < 0) {
            pty_restore_modes(&attachment->pty);
            print_note("Cannot write the task's output: %s.", strerror(-r));
            return attachment->options->failure_status;
        }
    }
    close_terminal(attachment);
    return report_end(attachment);
}

static int use_pty(struct attachment *attachment, json_t *request) {
    const int r = pty_open(&attachment->pty, STDIN_FILENO);
    if (r < 0)
        return print_failure("Cannot open a terminal: %s. Try without --pty.", strerror(-r));
    for (int i = STDIN_FILENO; i <= STDERR_FILENO; i++)
        attachment->inherited.fds[i] = attachment->pty.task_fd;
    (void)json_object_set_new(request, "terminal", json_true());
    return inherited_collect(&attachment->inherited, attachment->pty.task_fd);
}

static int share_terminal(struct attachment *attachment) {
    const int r = shared_terminal_open(&attachment->terminal);
    if (r < 0)
        return print_failure("Cannot open a terminal for the task: %s. Try under 'setsid -w'.",
                             strerror(-r));
    return inherited_collect(&attachment->inherited, attachment->terminal.pty.task_fd);
}

static int submit(struct attachment *attachment, json_t *request, json_t *target) {
    struct client *client = &attachment->follower.client;
    signals_hold();
    client->fds = attachment->inherited.fds;
    const struct attach_options *options = attachment->options;
    AUTO_JSON json_t *answer =
        options->send ? options->send(options->context, client) : submission_send(client, request);
    client->fds = NULL;
    if (!answer)
        return EXIT_FAILURE;
    (void)json_object_set(target, "id", json_member(answer, "id"));
    attachment->follower.streams = attachment->inherited.fds;
    attachment->follower.knows_agent = attachment->control.has_sent = true;
    attachment->waiting_note_at = now_monotonic() + WAITING_NOTE_DELAY;
    if (options->patience > 0)
        attachment->give_up_at = usec_add(now_monotonic(), options->patience);
    (void)signal(SIGPIPE, SIG_IGN);
    attachment->signal_fd = signals_catch(&attachment->undelivered);
    if (attachment->signal_fd < 0)
        return print_failure("Cannot catch signals: %s.", strerror(-attachment->signal_fd));
    return 0;
}

int attachment_run(const struct invocation *invocation, json_t *request,
                   const struct attach_options *options) {
    AUTO_JSON json_t *target = json_object();
    __attribute__((cleanup(attachment_close))) struct attachment attachment = {
        .options = options,
        .follower = follower_for(invocation, target),
        .control = client_for(invocation),
        .pty = PTY_CLOSED,
        .terminal = SHARED_TERMINAL_CLOSED,
        .inherited = INHERITED_STREAMS,
        .signal_fd = -1,
        .give_up_at = USEC_NEVER,
    };
    int status = options->has_pty ? use_pty(&attachment, request) : share_terminal(&attachment);
    if (status != 0 || submit(&attachment, request, target) != 0)
        return options->failure_status;
    status = follow(&attachment);
    if (attachment.follower.has_ended)
        tell(&attachment, ATTACH_ENDED);
    if (status != EXIT_SIGNAL_BASE + SIGINT)
        return status;
    /* A shell goes on with its loop or script after Ctrl-C unless the command died of it. */
    if (attachment.pty.was_interrupted)
        (void)kill(0, SIGINT);
    if (attachment.pty.was_interrupted || attachment.saw_interrupt_key)
        signal_end_self(SIGINT);
    return status;
}
