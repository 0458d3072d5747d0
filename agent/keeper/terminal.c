#include "agent/keeper/terminal.h"

#include "agent/keeper/keeper.h"
#include "base/bundle.h"
#include "base/cleanup.h"
#include "base/file.h"

#include <fcntl.h>
#include <paths.h>
#include <signal.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <sys/wait.h>

enum {
    REPORTS_FD = STDOUT_FILENO
};

/* The holder ignores signals, which are meant for the command. It first forwards those that arrived
 * before the command's group was recorded. */
static void give_up_signals(pid_t command) {
    sigset_t pending;
    (void)sigpending(&pending);
    for (int number = 1; number < NSIG; number++) {
        if (number == SIGCHLD)
            continue;
        if (sigismember(&pending, number) == 1)
            (void)kill(command, number);
        (void)signal(number, SIG_IGN);
    }
}

static void set_foreground(pid_t group) {
    AUTO_CLOSE int fd = open(_PATH_TTY, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
    (void)tcsetpgrp(fd, group);
}

static bool report(int fd, enum holder_report what) {
    return write(fd, &(char){(char)what}, 1) == 1;
}

/* The exec drops the memory inherited from the keeper, which would count as the task's. It fails if
 * the user may not run the keeper's file. */
static _Noreturn void become_holder(pid_t command, int reports_fd) {
    if (reports_fd < 0 || dup2(reports_fd, REPORTS_FD) < 0)
        (void)close(REPORTS_FD);
    char pid_text[16];
    (void)snprintf(pid_text, sizeof pid_text, "%d", command);
    (void)execle("/proc/self/exe", KEEPER_PROGRAM, TERMINAL_HOLD_OPTION, pid_text, (char *)NULL,
                 (char *[]){NULL});
    terminal_hold(pid_text);
}

int terminal_fork_command(struct record *record, int reports_fd) {
    sigset_t all;
    sigset_t before;
    (void)sigfillset(&all);
    (void)sigprocmask(SIG_SETMASK, &all, &before);
    (void)report(reports_fd, HOLDER_STARTING);
    const pid_t command = fork();
    if (command < 0)
        return -errno;
    (void)setpgid(command, command); /* both do, since either may come first */
    if (command == 0) {
        set_foreground(getpid());
    } else {
        record->command_group = command;
        give_up_signals(command);
    }
    (void)sigprocmask(SIG_SETMASK, &before, NULL);
    if (command > 0)
        become_holder(command, reports_fd);
    return 0;
}

static _Noreturn void end_like(const siginfo_t *end) {
    if (end->si_code != CLD_EXITED) {
        (void)prctl(PR_SET_DUMPABLE, 0); /* ours would replace the command's core file */
        (void)signal(end->si_status, SIG_DFL);
        (void)raise(end->si_status);
    }
    _exit(end->si_status);
}

_Noreturn void terminal_hold(const char *command_pid) {
    const pid_t command = (pid_t)strtol(command_pid, NULL, 10);
    (void)prctl(PR_SET_NAME, KEEPER_PROGRAM);
    /* A pipe ends when the command closes it. Our input stays, since a warning looks there for the
     * pipe that feeds the task. */
    (void)file_close_from(REPORTS_FD + 1);
    siginfo_t end = {0};
    do {
        if (waitid(P_PID, (id_t)command, &end, WEXITED | WSTOPPED) < 0)
            _exit(EXIT_FAILURE);
        /* If `run` cannot be told of the stop, no shell will resume the command, so resume it
         * here. */
        if (end.si_code == CLD_STOPPED && end.si_status == SIGTSTP &&
            !report(REPORTS_FD, HOLDER_COMMAND_STOPPED))
            (void)kill(-command, SIGCONT);
    } while (end.si_code == CLD_STOPPED);
    set_foreground(getpid()); /* so the HUP reaches nobody */
    end_like(&end);
}
