/* The keeper's first process. Under systemd every task is killed if it exits, so it does as little
 * as it can, and allocates nothing. */
#include "agent/keeper/keeper.h"
#include "agent/keeper/reap.h"
#include "agent/keeper/shutdown.h"
#include "base/clock.h"

#include <inttypes.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <sys/signalfd.h>
#include <sys/wait.h>

/* A worker that cannot stay up must not take a whole CPU. */
#define RESTART_PAUSE_USEC (100 * USEC_PER_MSEC)

struct supervisor {
    struct keeper *keeper;
    int signal_fd;
    /* Polled and never read: TERM stays pending, where the worker can see it. */
    int stop_fd;
    usec_t next_start;
    usec_t shutdown_due; /* 0 until it is told to stop */
    bool done;
};

static int open_signals(int first, int second) {
    sigset_t signals;
    sigemptyset(&signals);
    sigaddset(&signals, first);
    sigaddset(&signals, second);
    return signalfd(-1, &signals, SFD_CLOEXEC | SFD_NONBLOCK);
}

static void begin_shutdown_if_told(struct supervisor *supervisor) {
    const struct keeper *keeper = supervisor->keeper;
    if (supervisor->shutdown_due != 0 ||
        poll(&(struct pollfd){.fd = supervisor->stop_fd, .events = POLLIN}, 1, 0) <= 0)
        return;
    supervisor->shutdown_due = shutdown_order(keeper->records);
    char state[64];
    (void)snprintf(state, sizeof state, "EXTEND_TIMEOUT_USEC=%" PRId64,
                   supervisor->shutdown_due - now_monotonic());
    keeper_notify(keeper, state);
    if (keeper->worker > 0)
        (void)kill(keeper->worker, SIGUSR1);
}

static void start_worker(struct supervisor *supervisor) {
    struct keeper *keeper = supervisor->keeper;
    supervisor->next_start = now_monotonic() + RESTART_PAUSE_USEC;
    const pid_t pid = fork();
    if (pid < 0) {
        (void)keeper_log_errno(-errno, "Cannot start the working process");
        return;
    }
    keeper->worker = pid > 0 ? pid : getpid();
    if (pid > 0)
        return;
    keeper->role = ROLE_WORKER;
    close_fd(&supervisor->signal_fd);
    close_fd(&supervisor->stop_fd);
    _exit(serve_run(keeper));
}

static void on_worker_ended(struct supervisor *supervisor, const struct process_end *end) {
    supervisor->keeper->worker = 0;
    supervisor->done = end->exit_code == EXIT_SUCCESS;
    if (!supervisor->done)
        (void)fprintf(stderr, KEEPER_PROGRAM ": The working process ended (%s %d); tasks run on\n",
                      end->signal ? "signal" : "exit code",
                      end->signal ? end->signal : end->exit_code);
}

static void collect_children(struct supervisor *supervisor) {
    const struct keeper *keeper = supervisor->keeper;
    bool changed = false;
    struct ended_child child;
    while (reap_peek(&child)) {
        uint32_t slot;
        begin_shutdown_if_told(supervisor);
        if (child.pid == keeper->worker)
            on_worker_ended(supervisor, &child.end);
        changed |= reap_finish(keeper->records, &child, &slot);
    }
    if (changed && keeper->worker > 0)
        (void)kill(keeper->worker, SIGUSR1);
}

static void read_signals(const struct supervisor *supervisor) {
    const struct keeper *keeper = supervisor->keeper;
    struct signalfd_siginfo info;
    while (read(supervisor->signal_fd, &info, sizeof info) == sizeof info) {
        if (info.ssi_signo != SIGHUP)
            continue;
        if (keeper->worker > 0)
            (void)kill(keeper->worker, SIGHUP);
        keeper_reexecute(keeper);
    }
}

/* The tasks that are left are lost. systemd ends those of a service; the next agent kills any that
 * remain. */
static void stop(const struct keeper *keeper) {
    if (keeper->worker > 0) {
        (void)kill(keeper->worker, SIGKILL);
        (void)waitpid(keeper->worker, NULL, 0);
    }
    records_note_alive(keeper->records);
    records_mark_lost(keeper->records);
}

int supervisor_run(struct keeper *keeper) {
    struct supervisor supervisor = {.keeper = keeper,
                                    .signal_fd = open_signals(SIGCHLD, SIGHUP),
                                    .stop_fd = open_signals(SIGTERM, SIGINT)};
    if (supervisor.signal_fd < 0 || supervisor.stop_fd < 0) {
        (void)keeper_log_errno(-errno, "Cannot watch for signals");
        return EXIT_FAILURE;
    }
    for (;;) {
        read_signals(&supervisor);
        collect_children(&supervisor);
        begin_shutdown_if_told(&supervisor);
        const bool is_shutting_down = supervisor.shutdown_due != 0;
        if (supervisor.done || (is_shutting_down && now_monotonic() >= supervisor.shutdown_due))
            break;
        if (keeper->worker == 0 && now_monotonic() >= supervisor.next_start)
            start_worker(&supervisor);
        struct pollfd watched[] = {
            {.fd = supervisor.signal_fd, .events = POLLIN},
            {.fd = is_shutting_down ? -1 : supervisor.stop_fd, .events = POLLIN}};
        (void)poll(watched, ARRAY_SIZE(watched),
                   keeper->worker > 0 && !is_shutting_down
                       ? -1
                       : (int)(RESTART_PAUSE_USEC / USEC_PER_MSEC));
    }
    stop(keeper);
    return EXIT_SUCCESS;
}
