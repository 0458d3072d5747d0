#include "agent/keeper/terminal.h"

#include "agent/keeper/keeper.h"
#include "base/cleanup.h"

#include <fcntl.h>
#include <paths.h>
#include <signal.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <sys/wait.h>

/* Signals are sent to the whole group, and are meant for the command. */
static void ignore_signals(void) {
    for (int number = 1; number < NSIG; number++)
        if (number != SIGCHLD)
            (void)signal(number, SIG_IGN);
}

/* The exec leaves the keeper's memory behind, and with it the records. */
static int execute_holder(pid_t command) {
    char pid_text[16];
    (void)snprintf(pid_text, sizeof pid_text, "%d", command);
    (void)execle("/proc/self/exe", KEEPER_PROGRAM, TERMINAL_HOLD_OPTION, pid_text, (char *)NULL,
                 (char *[]){NULL});
    return -errno;
}

int terminal_fork_command(void) {
    sigset_t all;
    sigset_t before;
    (void)sigfillset(&all);
    (void)sigprocmask(SIG_SETMASK, &all, &before);
    const pid_t command = fork();
    if (command < 0)
        return -errno;
    if (command > 0)
        ignore_signals();
    (void)sigprocmask(SIG_SETMASK, &before, NULL);
    if (command == 0)
        return 0;
    const int r = execute_holder(command);
    (void)kill(command, SIGKILL);
    return r;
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
    closefrom(STDIN_FILENO); /* a pipe ends when the command closes it */
    siginfo_t end = {0};
    if (waitid(P_PID, (id_t)command, &end, WEXITED | WNOWAIT) < 0)
        _exit(EXIT_FAILURE);
    /* Until the command is reaped, the kernel takes its ID as that of a group. That group has no
     * members, so the HUP reaches nobody. */
    (void)tcsetpgrp(open(_PATH_TTY, O_RDONLY | O_NONBLOCK | O_CLOEXEC), command);
    (void)waitpid(command, NULL, 0); /* makes what it used a part of our own figures */
    end_like(&end);
}
