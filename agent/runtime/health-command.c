#include "agent/runtime/health-command.h"

#include "agent/runtime/timer.h"
#include "base/cleanup.h"
#include "base/clock.h"
#include "base/oom-score.h"
#include "base/text.h"
#include "base/timeslice.h"
#include "systemd/journal.h"

#include <fcntl.h>
#include <signal.h>
#include <spawn.h>
#include <stdarg.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#define TIMEOUT_USEC (60 * USEC_PER_SEC)

enum {
    OUTPUT_READ_BYTES = 16 * 1024,
    QUOTED_BYTES = 200,
    CHECK_EVERY_INTERVALS = 10, /* of `monitor-interval` */
};

struct health_command {
    sd_event *event;
    void (*changed)(void *userdata);
    void *userdata;
    char *command;
    usec_t interval;
    sd_event_source *timer; /* the next run, or the present one's time limit */
    sd_event_source *ended;
    pid_t pid;
    int pid_fd;
    int output_fd;
    bool awaits_verdict;
    bool is_outdated; /* the present run is of an earlier configuration */
    char failure[320];
};

PRINTF_LIKE(2) static void set_failure(struct health_command *check, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(check->failure, sizeof(check->failure), format, arguments);
    va_end(arguments);
}

static void announce(struct health_command *check) {
    check->awaits_verdict = false;
    check->changed(check->userdata);
}

static void end_run(struct health_command *check) {
    if (check->pid > 0) {
        (void)kill(-check->pid, SIGKILL);
        /* One that is stuck in the kernel is not waited for. */
        (void)waitpid(check->pid, NULL, WNOHANG);
    }
    check->pid = 0;
    check->ended = sd_event_source_disable_unref(check->ended);
    close_fd(&check->pid_fd);
    close_fd(&check->output_fd);
}

static void take_verdict(struct health_command *check, const siginfo_t *status) {
    char output[OUTPUT_READ_BYTES] = "";
    const ssize_t length = pread(check->output_fd, output, sizeof(output) - 1, 0);
    output[MAX(length, 0)] = '\0';
    const char *later_error = strstr(output, "\nERROR");
    const char *error = text_after(output, "ERROR") ? output : later_error ? later_error + 1 : NULL;
    const char *line = error ? error : output;
    const int line_length = (int)MIN(strcspn(line, "\n"), QUOTED_BYTES);

    if (status->si_code != CLD_EXITED)
        set_failure(check, "its health-command was ended by %s (the time limit is %s)",
                    format_signal(status->si_status).text, format_duration(TIMEOUT_USEC).text);
    else if (status->si_status != 0 || error)
        set_failure(check, "its health-command exited %d%s%.*s", status->si_status,
                    line_length > 0 ? ": " : "", line_length, line);
    else
        check->failure[0] = '\0';
}

static int on_ended(UNUSED sd_event_source *source, UNUSED int fd, UNUSED uint32_t events,
                    void *userdata) {
    struct health_command *check = userdata;
    siginfo_t status = {0};
    if (waitid(P_PID, (id_t)check->pid, &status, WEXITED | WNOWAIT) == 0 && !check->is_outdated)
        take_verdict(check, &status);
    end_run(check);
    timer_arm(check->timer, !check->command ? USEC_NEVER
                                            : usec_add(now_monotonic(),
                                                       check->is_outdated ? 0 : check->interval));
    if (!check->is_outdated)
        announce(check);
    check->is_outdated = false;
    return 0;
}

static int spawn(struct health_command *check) {
    const char *const arguments[] = {"sh", "-c", check->command, NULL};
    const char *const environment[] = {
        "PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin", NULL};
    posix_spawnattr_t attributes;
    posix_spawn_file_actions_t actions;
    sigset_t signals;
    posix_spawnattr_init(&attributes);
    posix_spawn_file_actions_init(&actions);
    sigemptyset(&signals);
    posix_spawnattr_setsigmask(&attributes, &signals);
    sigfillset(&signals);
    posix_spawnattr_setsigdefault(&attributes, &signals);
    posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGMASK | POSIX_SPAWN_SETSIGDEF |
                                              POSIX_SPAWN_SETPGROUP);
    int error = posix_spawn_file_actions_addopen(&actions, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
    for (int fd = STDOUT_FILENO; error == 0 && fd <= STDERR_FILENO; fd++)
        error = posix_spawn_file_actions_adddup2(&actions, check->output_fd, fd);
    if (error == 0)
        error = posix_spawn(&check->pid, "/bin/sh", &actions, &attributes, (char *const *)arguments,
                            (char *const *)environment);
    posix_spawn_file_actions_destroy(&actions);
    posix_spawnattr_destroy(&attributes);
    return -error;
}

static int begin_run(struct health_command *check) {
    check->output_fd = memfd_create("health-command", MFD_CLOEXEC);
    if (check->output_fd < 0)
        return -errno;
    /* It needs none of our precedence. */
    const usec_t own_slice = timeslice_request(TIMESLICE_DEFAULT, TIMESLICE_INHERITED);
    const int r = spawn(check);
    timeslice_request(own_slice, TIMESLICE_INHERITED);
    if (r < 0)
        return r;
    (void)setpriority(PRIO_PGRP, (id_t)check->pid, 0);
    (void)oom_score_write(check->pid, 0);
    check->pid_fd = (int)syscall(SYS_pidfd_open, check->pid, 0);
    return check->pid_fd < 0 ? -errno
                             : sd_event_add_io(check->event, &check->ended, check->pid_fd, EPOLLIN,
                                               on_ended, check);
}

static int on_timer(UNUSED sd_event_source *source, UNUSED uint64_t usec, void *userdata) {
    struct health_command *check = userdata;
    if (check->pid > 0) {
        /* No second one starts until it has gone, so a dead mount does not pile them up. */
        (void)kill(-check->pid, SIGKILL);
        set_failure(check, "its health-command did not end within %s",
                    format_duration(TIMEOUT_USEC).text);
        announce(check);
        return 0;
    }
    const int r = begin_run(check);
    timer_arm(check->timer, usec_add(now_monotonic(), r < 0 ? check->interval : TIMEOUT_USEC));
    if (r < 0) {
        end_run(check);
        set_failure(check, "its health-command cannot be started: %s", strerror(-r));
        announce(check);
    }
    return 0;
}

int health_command_new(sd_event *event, void (*changed)(void *userdata), void *userdata,
                       struct health_command **ret_check) {
    struct health_command *check = malloc(sizeof(*check));
    if (!check)
        return -ENOMEM;
    *check = (struct health_command){
        .event = event, .changed = changed, .userdata = userdata, .pid_fd = -1, .output_fd = -1};
    const int r = timer_new(event, on_timer, check, &check->timer);
    if (r < 0) {
        health_command_free(check);
        return r;
    }
    *ret_check = check;
    return 0;
}

void health_command_free(struct health_command *check) {
    if (!check)
        return;
    end_run(check);
    sd_event_source_disable_unref(check->timer);
    free(check->command);
    free(check);
}

void health_command_configure(struct health_command *check, const struct node_config *node) {
    const char *command = node->health_command;
    char *copy = command ? strdup(command) : NULL;
    if (command && !copy) {
        (void)log_errno(-ENOMEM, "Cannot change the health-command");
        return;
    }
    if (!command)
        check->failure[0] = '\0';
    check->awaits_verdict = command && (check->awaits_verdict || !check->command);
    free(check->command);
    check->command = copy;
    check->interval = mul_div(node->monitor_interval, CHECK_EVERY_INTERVALS, 1);
    check->is_outdated = check->pid > 0;
    if (check->is_outdated)
        (void)kill(-check->pid, SIGKILL);
    timer_arm(check->timer, command && !check->is_outdated ? now_monotonic() : USEC_NEVER);
}

const char *health_command_failure(const struct health_command *check) {
    return check->failure[0] ? check->failure : NULL;
}

bool health_command_awaits_verdict(const struct health_command *check) {
    return check->awaits_verdict;
}
