/* The keeper's working process: it starts what the agent asks for and tells it what has changed. */
#include "agent/keeper/child.h"
#include "agent/keeper/errand.h"
#include "agent/keeper/fence.h"
#include "agent/keeper/keeper.h"
#include "agent/keeper/note.h"
#include "agent/keeper/reap.h"
#include "agent/keeper/shutdown.h"
#include "base/clock.h"
#include "base/crash.h"
#include "base/file.h"
#include "base/timeslice.h"

#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/socket.h>
#include <sys/wait.h>

/* How long a new private worker waits for its agent to connect. */
#define AGENT_WAIT_USEC (5 * USEC_PER_SEC)

/* How often it notes that it is alive while tasks run. The kernel writes that out in its own time.
 */
#define ALIVE_EVERY_USEC (10 * USEC_PER_SEC)

enum {
    FENCE_POLL_MSEC = 100, /* used only if the timer cannot be created */
    SLICE_USEC = 100,      /* below the agent's, which goes on working after it has woken us */
};

struct server {
    struct keeper *keeper;
    struct defaults defaults;
    struct fence_timer fence;
    struct shutdown shutdown;
    int signal_fd;
    int agent_fd;
    bool agent_is_behind; /* a notice did not fit into the socket */
    usec_t stay_until;
    usec_t alive_due; /* USEC_NEVER while no task runs */
    bool stopping;
    _Alignas(max_align_t) char payload[KEEPER_INLINE_BYTES];
};

static void notify(struct server *server, uint32_t slot) {
    if (server->agent_fd < 0)
        return;
    struct keeper_message message = KEEPER_MESSAGE(KEEPER_CHANGED);
    message.slot = server->agent_is_behind ? KEEPER_SLOT_ALL : slot;
    server->agent_is_behind = keeper_send(server->agent_fd, &message) < 0;
}

static bool is_our_user(int fd) {
    struct ucred peer;
    socklen_t size = sizeof peer;
    return getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &peer, &size) == 0 && peer.uid == geteuid();
}

static void accept_agent(struct server *server) {
    // cppcheck-suppress nullPointer ; the address is optional
    AUTO_CLOSE int fd = accept4(server->keeper->listen_fd, NULL, NULL, SOCK_CLOEXEC);
    if (fd < 0 || !is_our_user(fd))
        return;
    struct keeper_message hello = KEEPER_MESSAGE(KEEPER_HELLO);
    hello.supervisor = getppid() == server->keeper->supervisor ? server->keeper->supervisor : 0;
    hello.worker = getpid();
    hello.serial = KEEPER_RUNS_ERRANDS;
    if (keeper_send(fd, &hello) < 0)
        return;
    close_fd(&server->agent_fd);
    server->agent_fd = move_fd(&fd);
    server->agent_is_behind = false;
    server->stay_until = 0;
}

static void start_task(struct server *server, const struct keeper_message *request,
                       struct record *record) {
    if (record_claimant(record) != CLAIMANT_NONE)
        return;
    if (fence_holds(server->keeper->records, record) ||
        records_is_shutting_down(server->keeper->records)) {
        (void)record_claim(record, request->serial, CLAIMANT_WITHDRAWN);
        return;
    }
    if (server->alive_due == USEC_NEVER)
        server->alive_due = 0;
    CRASH_POINT("keeper-start-received");
    const pid_t pid = child_start_task(request, record, &server->defaults);
    CRASH_POINT("keeper-start-forked");
    if (pid < 0)
        record->start_error = pid;
    /* The child claims the record too, in case the keeper dies before this point. */
    (void)record_claim(record, request->serial, pid < 0 ? CLAIMANT_WITHDRAWN : pid);
    CRASH_POINT("keeper-start-claimed");
}

static void serve_request(struct server *server) {
    struct keeper_message request;
    const int r = keeper_receive(server->agent_fd, server->payload, &request);
    if (r < 0) {
        if (r != -EAGAIN && r != -ECONNRESET)
            (void)keeper_log_errno(r, "Cannot read the agent's request");
        if (r != -EAGAIN)
            close_fd(&server->agent_fd);
        return;
    }
    struct record *record = records_get(server->keeper->records, request.slot);
    if (request.type == KEEPER_ERRAND) {
        errand_start(server->keeper, &request, &server->defaults);
    } else if (record && record_serial(record) == request.serial) {
        if (request.type == KEEPER_START)
            start_task(server, &request, record);
        else if (request.type == KEEPER_NOTE)
            note_start(&request, record, &server->defaults);
        notify(server, request.slot);
    }
    keeper_message_close(&request);
}

/* Whoever signals all of a unit's processes begins with the main one. So if that signal ended a
 * task, the supervisor has TERM pending by now, or is gone. The end must not be recorded before the
 * shutdown is. */
static bool unit_is_stopping(const struct keeper *keeper) {
    if (keeper->is_private || records_is_shutting_down(keeper->records))
        return false;
    char path[32];
    char status[4096];
    (void)snprintf(path, sizeof path, "/proc/%d/status", keeper->supervisor);
    const char *pending = file_read_into(AT_FDCWD, path, status, sizeof status) > 0
                              ? strstr(status, "\nShdPnd:")
                              : NULL;
    return getppid() != keeper->supervisor ||
           (pending && (strtoull(pending + strlen("\nShdPnd:"), NULL, 16) >> (SIGTERM - 1) & 1));
}

static void collect_children(struct server *server) {
    struct ended_child child;
    while (!server->stopping && reap_peek(&child)) {
        uint32_t slot;
        server->stopping = unit_is_stopping(server->keeper);
        if (!server->stopping && reap_finish(server->keeper->records, &child, &slot))
            notify(server, slot);
    }
}

/* Nobody is left to see the end of the tasks that the supervisor had inherited. */
static void on_supervisor_gone(struct server *server) {
    const struct keeper *keeper = server->keeper;
    if (getppid() == keeper->supervisor)
        return;
    for (uint32_t slot = 0; slot < records_count(keeper->records); slot++) {
        struct record *record = records_get(keeper->records, slot);
        siginfo_t info;
        if (record_is_running(record) &&
            waitid(P_PID, (id_t)record_claimant(record), &info, WEXITED | WNOHANG | WNOWAIT) < 0)
            record->state = PROCESS_LOST;
    }
    notify(server, KEEPER_SLOT_ALL);
}

static void read_signal(struct server *server) {
    struct signalfd_siginfo info;
    if (read(server->signal_fd, &info, sizeof info) != sizeof info)
        return;
    if (info.ssi_signo == SIGCHLD)
        collect_children(server);
    else if (info.ssi_signo == SIGUSR1)
        notify(server, KEEPER_SLOT_ALL);
    else if (info.ssi_signo == SIGUSR2)
        on_supervisor_gone(server);
    else if (info.ssi_signo == SIGHUP)
        keeper_reexecute(server->keeper);
    else
        server->stopping = true;
}

static bool has_tasks(const struct keeper *keeper) {
    for (uint32_t slot = 0; slot < records_count(keeper->records); slot++)
        if (record_is_running(records_get(keeper->records, slot)))
            return true;
    return false;
}

static bool is_unneeded(const struct server *server) {
    return server->keeper->is_private && server->agent_fd < 0 && !has_tasks(server->keeper);
}

static void note_alive(struct server *server, usec_t now) {
    if (now < server->alive_due)
        return;
    records_note_alive(server->keeper->records);
    server->alive_due = has_tasks(server->keeper) ? now + ALIVE_EVERY_USEC : USEC_NEVER;
}

static void wait_and_serve(struct server *server, usec_t until) {
    const int timeout_msec =
        until == USEC_NEVER ? -1 : (int)(MAX(until - now_monotonic(), 0) / USEC_PER_MSEC) + 1;
    const bool has_timer = fence_timer_update(&server->fence, server->keeper->records);
    struct pollfd watched[] = {
        {.fd = server->signal_fd, .events = POLLIN},
        {.fd = server->agent_fd, .events = POLLIN | (server->agent_is_behind ? POLLOUT : 0)},
        {.fd = server->keeper->listen_fd, .events = POLLIN},
        {.fd = server->fence.fd, .events = POLLIN},
    };
    if (poll(watched, ARRAY_SIZE(watched), has_timer ? timeout_msec : FENCE_POLL_MSEC) < 0)
        return;
    if ((watched[3].revents || !has_timer) &&
        fence_timer_expire(&server->fence, server->keeper->records))
        notify(server, KEEPER_SLOT_ALL);
    if (watched[1].revents & POLLOUT)
        notify(server, KEEPER_SLOT_ALL);
    if (watched[1].revents & ~POLLOUT)
        serve_request(server);
    if (watched[0].revents)
        read_signal(server);
    if (watched[2].revents)
        accept_agent(server);
}

static int open_signals(void) {
    const int wanted[] = {SIGCHLD, SIGUSR1, SIGUSR2, SIGHUP, SIGTERM};
    sigset_t signals;
    sigemptyset(&signals);
    for (size_t i = 0; i < ARRAY_SIZE(wanted); i++)
        sigaddset(&signals, wanted[i]);
    return signalfd(-1, &signals, SFD_CLOEXEC | SFD_NONBLOCK);
}

int serve_run(struct keeper *keeper) {
    static struct server server; /* so that only the part of `payload` that is used costs memory */
    server.keeper = keeper;
    server.agent_fd = server.fence.fd = -1;
    server.stay_until = now_monotonic() + AGENT_WAIT_USEC;
    server.signal_fd = open_signals();
    if (server.signal_fd < 0) {
        (void)keeper_log_errno(-errno, "Cannot watch for signals");
        return EXIT_FAILURE;
    }
    timeslice_request(SLICE_USEC, TIMESLICE_NOT_INHERITED);
    defaults_prepare(&server.defaults);
    (void)prctl(PR_SET_PDEATHSIG, SIGUSR2);
    on_supervisor_gone(&server);
    collect_children(&server);
    while (!server.stopping) {
        const usec_t now = now_monotonic();
        usec_t next = USEC_NEVER;
        if (records_is_shutting_down(keeper->records)) {
            next = shutdown_step(&server.shutdown, keeper->records, &server.defaults, now);
            if (next == USEC_NEVER)
                break;
        } else if (is_unneeded(&server)) {
            next = server.stay_until;
            if (now >= next)
                break;
        }
        note_alive(&server, now);
        wait_and_serve(&server, MIN(next, server.alive_due));
    }
    shutdown_clear(&server.shutdown);
    return server.stopping ? EXIT_FAILURE : EXIT_SUCCESS;
}
