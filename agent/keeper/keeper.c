#include "agent/keeper/keeper.h"

#include <fcntl.h>
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <sys/wait.h>

/* Read by the next release, so fields may only be added at the end. */
#define RESUME_VARIABLE "CAPSCHED_KEEPER_RESUME"

enum {
    CHECK_TIMEOUT_SEC = 10
};

int keeper_log_errno(int error, const char *format, ...) {
    char text[PATH_MAX + 256];
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    (void)fprintf(stderr, KEEPER_PROGRAM ": %s: %s\n", text, strerror(-error));
    return error;
}

void keeper_notify(const struct keeper *keeper, const char *state) {
    const char *path = getenv("NOTIFY_SOCKET");
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    if (keeper->is_private || !path || strlen(path) >= sizeof address.sun_path)
        return;
    memcpy(address.sun_path, path, strlen(path) + 1);
    if (path[0] == '@')
        address.sun_path[0] = '\0';
    AUTO_CLOSE int fd = socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    const socklen_t size = (socklen_t)(offsetof(struct sockaddr_un, sun_path) + strlen(path));
    if (fd < 0 || sendto(fd, state, strlen(state), 0, (const struct sockaddr *)&address, size) < 0)
        (void)keeper_log_errno(-errno, "Cannot notify the service manager at %s", path);
}

static void set_descriptor_flags(const struct keeper *keeper, int flags) {
    (void)fcntl(keeper->lock_fd, F_SETFD, flags);
    (void)fcntl(keeper->listen_fd, F_SETFD, flags);
}

/* An exec cannot be undone, and if the new program exits, every task ends. So it is tried in a
 * child first. */
static bool program_would_run(const struct keeper *keeper) {
    const pid_t pid = fork();
    if (pid == 0) {
        sigset_t none;
        sigemptyset(&none);
        (void)sigprocmask(SIG_SETMASK, &none, NULL);
        (void)alarm(CHECK_TIMEOUT_SEC);
        (void)execl(keeper->program, keeper->program, "--check", "--state-dir",
                    keeper->state_directory, (char *)NULL);
        _exit(EXIT_FAILURE);
    }
    int status = 0;
    return pid > 0 && TEMP_FAILURE_RETRY(waitpid(pid, &status, 0)) == pid && status == 0;
}

/* Children, the subreaper flag and blocked signals all survive an exec. */
void keeper_reexecute(const struct keeper *keeper) {
    if (!program_would_run(keeper)) {
        (void)fprintf(stderr, KEEPER_PROGRAM ": Carrying on as before, since %s --check fails\n",
                      keeper->program);
        return;
    }
    char state[64];
    (void)snprintf(state, sizeof state, "%d %d %d %d", keeper->supervisor, keeper->worker,
                   keeper->lock_fd, keeper->listen_fd);
    set_descriptor_flags(keeper, 0);
    if (setenv(RESUME_VARIABLE, state, 1) == 0)
        (void)execv(keeper->program, keeper->arguments);
    (void)keeper_log_errno(-errno, "Carrying on as before, since %s cannot be run",
                           keeper->program);
    set_descriptor_flags(keeper, FD_CLOEXEC);
}

bool keeper_resume(struct keeper *keeper) {
    char *next = getenv(RESUME_VARIABLE);
    if (!next)
        return false;
    keeper->supervisor = (pid_t)strtol(next, &next, 10);
    keeper->worker = (pid_t)strtol(next, &next, 10);
    keeper->lock_fd = (int)strtol(next, &next, 10);
    keeper->listen_fd = (int)strtol(next, &next, 10);
    keeper->role = getpid() == keeper->supervisor ? ROLE_SUPERVISOR : ROLE_WORKER;
    set_descriptor_flags(keeper, FD_CLOEXEC);
    return true;
}
