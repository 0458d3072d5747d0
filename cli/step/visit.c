#include "cli/step/visit.h"

#include "base/clock.h"
#include "base/text.h"
#include "cli/attach/pty.h"
#include "cli/attach/signals.h"
#include "cli/attach/stop-notice.h"
#include "cli/client/follower.h"
#include "cli/client/selection.h"
#include "cli/format/output.h"
#include "cli/format/values.h"
#include "cli/step/processes.h"
#include "cli/step/visitor.h"

#include <fcntl.h>
#include <paths.h>
#include <sys/syscall.h>
#include <sys/wait.h>

enum {
    POLL_SIGNALS,
    POLL_TASK,
    POLL_TERMINAL,
    POLL_COUNT = POLL_TERMINAL + PTY_POLL_FDS,
};

enum {
    /* On cgroup v1 a frozen process does not die, so the wait for the last ones has an end. */
    KILL_ROUNDS_MAX = 200,
    KILL_PAUSE_MSEC = 5,
    /* A kill of the whole task may reach the command first. */
    TASK_END_WAIT_MSEC = 200,
};

struct visit {
    const struct visit_options *options;
    struct follower follower;
    struct stop_notice notice;
    struct strangers strangers;
    struct pty pty;
    struct termios modes;
    int terminal_fd; /* ours, if the command shares it and we began in its foreground; or -1 */
    int task_fd;     /* readable once the task's first process has ended */
    int signal_fd;
    pid_t command;
    bool has_own_session;
    bool is_following;
    bool saw_interrupt_key;
    bool has_ended;
    int wait_status;
};

static void visit_close(struct visit *visit) {
    pty_close(&visit->pty);
    follower_close(&visit->follower);
    close_fd(&visit->terminal_fd);
    close_fd(&visit->task_fd);
    close_fd(&visit->signal_fd);
    free(visit->strangers.processes);
}

/* ---- Finding the task ---- */

static void note_if_running(UNUSED const json_t *job, json_t *task, void *running) {
    const json_t *attempts = json_member(task, "attempts");
    const json_t *last = json_array_get(attempts, json_array_size(attempts) - 1);
    if (last && !json_member(last, "ended"))
        (void)json_array_append_new(
            running, json_pack("{sO sO sO}", "task", json_member(task, "index"), "attempt",
                               json_member(last, "attempt"), "node", json_member(last, "node")));
}

/* Enter's parameters for the one running task that `target` means. NULL after saying why. */
static json_t *find_attempt(struct client *client, const json_t *target) {
    AUTO_JSON json_t *running = json_array();
    AUTO_JSON json_t *job = job_visit_started_tasks(client, target, note_if_running, running);
    AUTO_JSON json_t *here = job ? client_call(client, "GetAbilities", NULL) : NULL;
    if (!here)
        return NULL;
    const char *id = show_member(target, "id");
    const json_t *first = json_array_get(running, 0);
    if (!first)
        print_note("%s is not running. 'capsched show %s' gives its state.", show_target(target),
                   id);
    else if (json_array_size(running) > 1)
        print_note("Job %s has %zu running tasks. Name one, such as %s.%s.", id,
                   json_array_size(running), id, show_member(first, "task"));
    else if (!json_equal(json_member(first, "node"), json_member(here, "node")))
        print_note("%s runs on node %s, and this is %s. Log in there and try again.",
                   show_target(target), show_member(first, "node"), show_member(here, "node"));
    else
        return json_pack("{sO sO sO}", "id", json_member(target, "id"), "task",
                         json_member(first, "task"), "attempt", json_member(first, "attempt"));
    return NULL;
}

/* ---- The terminal ---- */

/* The command shares our terminal and our process group, as if it had been typed, with two
 * exceptions. Another user's processes must not get at root's terminal. And without cgroups a task
 * takes in the whole session of any of its processes. */
static int prepare_terminal(struct visit *visit, const json_t *task) {
    const bool is_another_user = (uid_t)member_integer(task, "uid") != geteuid();
    const bool has_no_cgroup = json_member(task, "mark") != NULL;
    const bool needs_pty =
        visit->options->has_pty ||
        (is_another_user ? isatty(STDIN_FILENO) || isatty(STDOUT_FILENO) || isatty(STDERR_FILENO)
                         : has_no_cgroup && isatty(STDIN_FILENO) && isatty(STDOUT_FILENO));
    visit->has_own_session = needs_pty || is_another_user || has_no_cgroup;
    if (needs_pty)
        return pty_open(&visit->pty, STDIN_FILENO);
    if (!visit->has_own_session)
        visit->terminal_fd = open(_PATH_TTY, O_RDWR | O_NONBLOCK | O_CLOEXEC);
    if (tcgetpgrp(visit->terminal_fd) != getpgrp() ||
        tcgetattr(visit->terminal_fd, &visit->modes) < 0)
        close_fd(&visit->terminal_fd);
    return 0;
}

/* A shell that is killed leaves the foreground to a group that is gone, and its own modes. */
static void mend_terminal(const struct visit *visit) {
    if (visit->terminal_fd < 0)
        return;
    (void)signal(SIGTTOU, SIG_IGN);
    const pid_t foreground = tcgetpgrp(visit->terminal_fd);
    if (foreground > 0 && kill(-foreground, 0) < 0 && errno == ESRCH)
        (void)tcsetpgrp(visit->terminal_fd, getpgrp());
    if (tcgetpgrp(visit->terminal_fd) == getpgrp() && WIFSIGNALED(visit->wait_status))
        (void)tcsetattr(visit->terminal_fd, TCSANOW, &visit->modes);
}

/* ---- Following the command ---- */

static void reap(struct visit *visit) {
    int status;
    for (pid_t pid; (pid = waitpid(-1, &status, WNOHANG)) > 0;) {
        if (pid == visit->command) {
            visit->has_ended = true;
            visit->wait_status = status;
        }
    }
}

static void handle_signal(struct visit *visit) {
    struct signalfd_siginfo info;
    if (read(visit->signal_fd, &info, sizeof(info)) != (ssize_t)sizeof(info))
        return;
    const int number = (int)info.ssi_signo;
    const bool is_from_terminal = info.ssi_code == SI_KERNEL;
    visit->saw_interrupt_key |= number == SIGINT && is_from_terminal;
    if (number == SIGCHLD)
        reap(visit);
    else if (number == SIGWINCH && visit->pty.master_fd >= 0)
        pty_copy_size(&visit->pty);
    else if (visit->has_own_session && kill(-visit->command, number) == 0)
        return;
    else if (visit->has_own_session || !is_from_terminal || number == SIGHUP)
        (void)kill(visit->command, number);
}

/* The visit needs no agent once it has begun, so it goes on if this fails. */
static void wait_for_events(struct visit *visit, struct pollfd fds[POLL_COUNT], usec_t deadline) {
    if (!visit->is_following) {
        (void)poll(fds, POLL_COUNT, milliseconds_until(deadline));
        return;
    }
    const int r = follower_wait(&visit->follower, fds, POLL_COUNT, deadline);
    visit->is_following = r >= 0 && !visit->follower.has_ended;
    if (r > 0 && visit->is_following)
        stop_notice_update(&visit->notice, visit->options->id, visit->follower.progress);
}

/* Until the command or the task ends. A negative errno if the output cannot be written. */
static int follow(struct visit *visit) {
    const bool has_pty = visit->pty.master_fd >= 0;
    if (has_pty)
        pty_start(&visit->pty);
    int r = 0;
    while (r >= 0 && !visit->has_ended) {
        struct pollfd fds[POLL_COUNT] = {{.fd = visit->signal_fd, .events = POLLIN},
                                         {.fd = visit->task_fd, .events = POLLIN},
                                         {.fd = -1},
                                         {.fd = -1}};
        wait_for_events(visit, fds,
                        has_pty ? pty_prepare_poll(&visit->pty, fds + POLL_TERMINAL) : USEC_NEVER);
        if (fds[POLL_SIGNALS].revents)
            handle_signal(visit);
        else if (fds[POLL_TASK].revents)
            break;
        else if (has_pty)
            r = pty_copy(&visit->pty, fds + POLL_TERMINAL);
    }
    return r;
}

/* What stayed would pass for the task's own work, and keep it from ending. */
static void kill_the_rest(struct visit *visit) {
    for (int i = 0; i < KILL_ROUNDS_MAX && signal_descendants(&visit->strangers, SIGKILL) > 0; i++)
        (void)poll(NULL, 0, KILL_PAUSE_MSEC);
    reap(visit);
}

static int report_end(const struct visit *visit, int error) {
    const int status = visit->wait_status;
    const bool was_killed =
        !visit->has_ended || (WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL);
    if (error == -EPIPE)
        return EXIT_SIGNAL_BASE + SIGPIPE;
    if (error < 0) {
        print_note("Cannot write the command's output: %s.", strerror(-error));
        return visit->options->failure_status;
    }
    struct pollfd task = {.fd = visit->task_fd, .events = POLLIN};
    if (was_killed && poll(&task, 1, TASK_END_WAIT_MSEC) > 0) {
        print_note("Job %s has ended, and the command with it.", visit->options->id);
        return visit->options->failure_status;
    }
    if (WIFEXITED(status))
        return WEXITSTATUS(status);
    /* A shell goes on with its loop or script after Ctrl-C unless the command died of it. */
    if (WTERMSIG(status) == SIGINT && (visit->saw_interrupt_key || visit->pty.was_interrupted))
        signal_end_self(SIGINT);
    return EXIT_SIGNAL_BASE + WTERMSIG(status);
}

static int start(struct visit *visit, const struct invocation *invocation, const json_t *attempt) {
    static const int caught[] = {SIGCHLD, SIGHUP,  SIGINT,  SIGQUIT,
                                 SIGTERM, SIGUSR1, SIGUSR2, SIGWINCH};
    sigset_t set;
    sigset_t before;
    (void)sigemptyset(&set);
    for (size_t i = 0; i < ARRAY_SIZE(caught); i++)
        (void)sigaddset(&set, caught[i]);
    (void)signal(SIGCHLD, SIG_DFL);
    (void)sigprocmask(SIG_BLOCK, &set, &before);
    visit->signal_fd = signalfd(-1, &set, SFD_CLOEXEC | SFD_NONBLOCK);
    if (visit->signal_fd < 0)
        return -errno;
    adopt_orphans(&visit->strangers);
    const struct visitor visitor = {
        invocation, visit->options, attempt, visit->has_own_session, visit->pty.task_fd, getpid()};
    visit->command = fork();
    if (visit->command < 0)
        return -errno;
    if (visit->command == 0) {
        (void)sigprocmask(SIG_SETMASK, &before, NULL);
        visitor_run(&visitor);
    }
    (void)signal(SIGPIPE, SIG_IGN);
    return 0;
}

int visit_run(const struct invocation *invocation, const struct visit_options *options) {
    AUTO_JSON json_t *target = target_parse(invocation->verb, options->id);
    if (!target)
        return EXIT_USAGE;
    __attribute__((cleanup(visit_close))) struct visit visit = {
        .options = options,
        .follower = follower_for(invocation, target),
        .pty = PTY_CLOSED,
        .terminal_fd = -1,
        .task_fd = -1,
        .signal_fd = -1,
        .is_following = true,
        .wait_status = W_EXITCODE(0, SIGKILL),
    };
    AUTO_JSON json_t *attempt = find_attempt(&visit.follower.client, target);
    AUTO_JSON json_t *task = attempt ? visitor_ask(&visit.follower.client, attempt, true) : NULL;
    if (!task)
        return options->failure_status;
    visit.follower.knows_agent = true;
    /* The visitor asks again, which shows that the number was still that process's. */
    visit.task_fd = (int)syscall(SYS_pidfd_open, (pid_t)member_integer(task, "first_pid"), 0);
    int r = visit.task_fd < 0 ? -errno : prepare_terminal(&visit, task);
    if (r >= 0)
        r = start(&visit, invocation, attempt);
    if (r < 0) {
        print_note("Cannot start a command in job %s: %s.", options->id, strerror(-r));
        return options->failure_status;
    }
    r = follow(&visit);
    kill_the_rest(&visit);
    pty_close(&visit.pty);
    mend_terminal(&visit);
    return report_end(&visit, r);
}
