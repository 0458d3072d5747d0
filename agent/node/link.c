#include "agent/node/link.h"

#include "agent/keeper/keeper.h"
#include "base/clock.h"
#include "base/oom-score.h"
#include "base/text.h"
#include "systemd/journal.h"

#include <poll.h>
#include <signal.h>
#include <spawn.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#define FIRST_ANSWER_USEC (60 * USEC_PER_SEC)
#define RETRY_MIN_USEC (10 * USEC_PER_MSEC)
#define RETRY_MAX_USEC USEC_PER_SEC

enum {
    EXIT_WAIT_MSEC = 2000,
    NOTICES_AT_ONCE = 64,
};

struct keeper_link {
    struct link_options options;
    sd_event *event;
    char *program; /* of a private keeper */
    pid_t starter; /* a private keeper's first process, until it has gone into the background */
    int fd;
    sd_event_source *source;
    sd_event_source *retry_timer;
    usec_t retry_after;
    bool is_up;
    bool is_lost;
    bool runs_errands;
    pid_t supervisor;
    pid_t worker;
};

static char *find_program(void) {
    AUTO_FREE char *ours = realpath("/proc/self/exe", NULL);
    const char *slash = ours ? strrchr(ours, '/') : NULL;
    AUTO_FREE char *beside =
        slash ? text_format("%.*s/" KEEPER_PROGRAM, (int)(slash - ours), ours) : NULL;
    return beside && access(beside, X_OK) == 0 ? MOVE(beside)
                                               : strdup(LIBEXECDIR "/" KEEPER_PROGRAM);
}

static int spawn_keeper(struct keeper_link *link) {
    const char *arguments[] = {link->program, "--state-dir", link->options.state_directory,
                               "--private", NULL};
    const int error =
        posix_spawn(&link->starter, link->program, NULL, NULL, (char **)arguments, environ);
    return error == 0 ? 0 : log_errno(-error, "Cannot start %s", link->program);
}

static int connect_socket(struct keeper_link *link) {
    const struct sockaddr_un address = keeper_address(link->options.state_fd);
    AUTO_CLOSE int fd = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    if (fd < 0 || connect(fd, (const struct sockaddr *)&address, sizeof address) < 0)
        return errno == ENOENT ? -ECONNREFUSED : -errno;
    link->fd = move_fd(&fd);
    return 0;
}

static void disconnect(struct keeper_link *link) {
    link->source = sd_event_source_disable_unref(link->source);
    close_fd(&link->fd);
    link->is_up = false;
}

/* The keeper outlives upgrades of its unit, and must be as safe from the OOM killer as we are. */
static void share_oom_score(pid_t keeper) {
    int ours = 0;
    int its = 0;
    if (oom_score_read(getpid(), &ours) == 0 && oom_score_read(keeper, &its) == 0 && ours < its)
        (void)oom_score_write(keeper, ours);
}

/* True if it is another keeper than before. A private one can outlive its supervisor. */
static bool accept_hello(struct keeper_link *link, const struct keeper_message *hello) {
    const bool is_new =
        link->is_lost || (hello->supervisor != 0 && hello->supervisor != link->supervisor);
    link->supervisor = hello->supervisor;
    link->worker = hello->worker;
    link->runs_errands = hello->serial & KEEPER_RUNS_ERRANDS;
    if (!link->options.is_private) {
        share_oom_score(link->supervisor);
        share_oom_score(link->worker);
    }
    link->is_up = true;
    link->is_lost = false;
    link->retry_after = RETRY_MIN_USEC;
    return is_new;
}

static void retry_later(struct keeper_link *link) {
    (void)sd_event_source_set_time(link->retry_timer,
                                   (uint64_t)(now_monotonic() + link->retry_after));
    (void)sd_event_source_set_enabled(link->retry_timer, SD_EVENT_ONESHOT);
    link->retry_after = MIN(2 * link->retry_after, RETRY_MAX_USEC);
}

static int read_notice(struct keeper_link *link) {
    const struct link_options *options = &link->options;
    struct keeper_message message;
    const int r = keeper_receive(link->fd, NULL, &message);
    if (r < 0)
        return r;
    keeper_message_close(&message);
    if (message.type == KEEPER_HELLO)
        options->events->reconnected(options->userdata, accept_hello(link, &message));
    else if (message.type == KEEPER_CHANGED)
        options->events->changed(options->userdata, message.slot);
    return 0;
}

static int on_socket(sd_event_source *source, UNUSED int fd, uint32_t events, void *userdata) {
    struct keeper_link *link = userdata;
    int r = 0;
    for (int count = 0; r == 0 && count < NOTICES_AT_ONCE; count++)
        r = read_notice(link);
    if (r < 0 && r != -EAGAIN) {
        if (r != -ECONNRESET)
            (void)log_errno(r, "Cannot understand the keeper");
        disconnect(link);
        retry_later(link);
    } else if (events & EPOLLOUT) {
        (void)sd_event_source_set_io_events(source, EPOLLIN);
        link->options.events->writable(link->options.userdata);
    }
    return 0;
}

static int watch_socket(struct keeper_link *link) {
    return sd_event_add_io(link->event, &link->source, link->fd, EPOLLIN, on_socket, link);
}

/* Both of its processes hold the listening socket, so a refusal means that both are gone. */
static void on_keeper_absent(struct keeper_link *link) {
    if (!link->is_lost) {
        link->is_lost = true;
        link->options.events->lost(link->options.userdata);
    }
    if (link->options.is_private && link->starter == 0)
        (void)spawn_keeper(link);
}

static int on_retry(UNUSED sd_event_source *source, UNUSED uint64_t now, void *userdata) {
    struct keeper_link *link = userdata;
    if (link->starter > 0 && waitpid(link->starter, NULL, WNOHANG) != 0)
        link->starter = 0;
    int r = link->starter > 0 ? -EAGAIN : connect_socket(link);
    if (r == 0)
        r = watch_socket(link);
    if (r == -ECONNREFUSED)
        on_keeper_absent(link);
    if (r < 0) {
        disconnect(link);
        retry_later(link);
    }
    return 0;
}

static int start_keeper_and_wait(struct keeper_link *link) {
    const int r = spawn_keeper(link);
    if (r < 0)
        return r;
    int status = 0;
    (void)TEMP_FAILURE_RETRY(waitpid(link->starter, &status, 0));
    link->starter = 0;
    if (status == 0)
        return 0;
    log_message(LOG_ERR, "%s could not start", link->program);
    return -ECHILD;
}

static int greet(struct keeper_link *link, usec_t deadline) {
    int r = connect_socket(link);
    if (r < 0)
        return r;
    const usec_t left = deadline - now_monotonic();
    (void)poll(&(struct pollfd){.fd = link->fd, .events = POLLIN}, 1,
               (int)(MAX(left, 0) / USEC_PER_MSEC));
    struct keeper_message hello;
    r = keeper_receive(link->fd, NULL, &hello);
    if (r < 0) {
        disconnect(link);
        return r;
    }
    keeper_message_close(&hello);
    (void)accept_hello(link, &hello);
    return 0;
}

static bool is_told_to_stop(void) {
    sigset_t pending;
    return sigpending(&pending) == 0 &&
           (sigismember(&pending, SIGTERM) > 0 || sigismember(&pending, SIGINT) > 0);
}

static int connect_first(struct keeper_link *link) {
    const usec_t deadline = now_monotonic() + FIRST_ANSWER_USEC;
    int r;
    while ((r = greet(link, deadline)) == -ECONNREFUSED || r == -ECONNRESET || r == -EAGAIN) {
        if (now_monotonic() >= deadline || is_told_to_stop())
            return log_errno(r, "No keeper answers in %s%s", link->options.state_directory,
                             link->options.is_private ? "" : " (see capsched-tasks.service)");
        if (r != -ECONNREFUSED || !link->options.is_private)
            (void)usleep(RETRY_MIN_USEC);
        else if ((r = start_keeper_and_wait(link)) < 0)
            return r;
    }
    if (r == -EPROTONOSUPPORT)
        return log_errno(r, "The keeper is of another release; 'systemctl reload capsched-tasks', "
                            "or HUP to it, brings it up to date and ends no task");
    return r < 0 ? log_errno(r, "Cannot reach the keeper in %s", link->options.state_directory) : 0;
}

static int set_up(struct keeper_link *link) {
    if (link->options.is_private && !(link->program = find_program()))
        return log_errno(-ENOMEM, "Cannot find the keeper");
    int r = connect_first(link);
    if (r < 0)
        return r;
    r = sd_event_add_time(link->event, &link->retry_timer, CLOCK_MONOTONIC, UINT64_MAX,
                          USEC_PER_MSEC, on_retry, link);
    if (r >= 0)
        r = watch_socket(link);
    return r < 0 ? log_errno(r, "Cannot watch the keeper") : 0;
}

int link_new(sd_event *event, const struct link_options *options, struct keeper_link **ret_link) {
    struct keeper_link *link = malloc(sizeof *link);
    if (!link)
        return log_errno(-ENOMEM, "Cannot reach the keeper");
    *link = (struct keeper_link){.options = *options, .event = event, .fd = -1};
    const int r = set_up(link);
    if (r < 0) {
        link_free(link, false);
        return r;
    }
    *ret_link = link;
    return 0;
}

void link_free(struct keeper_link *link, bool await_exit) {
    if (!link)
        return;
    AUTO_CLOSE int keeper_fd =
        await_exit && link->is_up ? (int)syscall(SYS_pidfd_open, link_keeper_pid(link), 0) : -1;
    disconnect(link);
    if (keeper_fd >= 0)
        (void)poll(&(struct pollfd){.fd = keeper_fd, .events = POLLIN}, 1, EXIT_WAIT_MSEC);
    sd_event_source_disable_unref(link->retry_timer);
    free(link->program);
    free(link);
}

bool link_is_up(const struct keeper_link *link) {
    return link->is_up;
}

bool link_runs_errands(const struct keeper_link *link) {
    return link->runs_errands;
}

pid_t link_keeper_pid(const struct keeper_link *link) {
    return link->supervisor != 0 ? link->supervisor : link->worker;
}

int link_send(struct keeper_link *link, const struct keeper_message *message) {
    if (!link->is_up)
        return -EAGAIN;
    const int r = keeper_send(link->fd, message);
    if (r == -EAGAIN)
        (void)sd_event_source_set_io_events(link->source, EPOLLIN | EPOLLOUT);
    return r == -EPIPE || r == -ECONNRESET ? -EAGAIN : r;
}
