#include "cli/attach/signals.h"

#include "base/macro.h"

#include <errno.h>
#include <sys/signalfd.h>
#include <unistd.h>

enum {
    HOLD_SECONDS = 2,
};

static const int held_signals[] = {SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2};
/* These are not held during the submission, since a task that has yet to start has no use for
 * them. */
static const int terminal_signals[] = {SIGTSTP, SIGCONT, SIGWINCH};

static volatile sig_atomic_t is_held[NSIG];
static volatile sig_atomic_t first_held;

bool signal_asks_to_end(int number) {
    return number == SIGHUP || number == SIGINT || number == SIGQUIT || number == SIGTERM;
}

bool signal_stop_self(int number, bool with_group) {
    sigset_t set;
    sigset_t before;
    (void)sigemptyset(&set);
    (void)sigaddset(&set, number);
    (void)kill(with_group ? 0 : getpid(), number);
    (void)sigprocmask(SIG_UNBLOCK, &set, &before);
    (void)sigprocmask(SIG_SETMASK, &before, NULL);
    return sigpending(&set) == 0 && sigismember(&set, SIGCONT) == 1;
}

static bool is_ignored(int number) {
    struct sigaction action;
    return sigaction(number, NULL, &action) == 0 && action.sa_handler == SIG_IGN;
}

static void give_up(UNUSED int number) {
    _exit(EXIT_SIGNAL_BASE + first_held);
}

static void hold(int number) {
    is_held[number] = true;
    if (first_held)
        return;
    first_held = number;
    (void)signal(SIGALRM, give_up);
    (void)alarm(HOLD_SECONDS);
}

void signals_hold(void) {
    for (size_t i = 0; i < ARRAY_SIZE(held_signals); i++)
        if (!is_ignored(held_signals[i]))
            (void)signal(held_signals[i], hold);
}

static void add_unless_ignored(sigset_t *set, const int *numbers, size_t count) {
    for (size_t i = 0; i < count; i++)
        if (!is_ignored(numbers[i]))
            (void)sigaddset(set, numbers[i]);
}

int signals_catch(sigset_t *ret_held) {
    sigset_t set;
    (void)sigemptyset(&set);
    add_unless_ignored(&set, held_signals, ARRAY_SIZE(held_signals));
    add_unless_ignored(&set, terminal_signals, ARRAY_SIZE(terminal_signals));
    (void)sigprocmask(SIG_BLOCK, &set, NULL);
    if (first_held)
        (void)alarm(0);
    (void)sigemptyset(ret_held);
    for (size_t i = 0; i < ARRAY_SIZE(held_signals); i++)
        if (is_held[held_signals[i]])
            (void)sigaddset(ret_held, held_signals[i]);
    const int fd = signalfd(-1, &set, SFD_CLOEXEC | SFD_NONBLOCK);
    return fd < 0 ? -errno : fd;
}

void signal_end_self(int number) {
    sigset_t set;
    (void)sigemptyset(&set);
    (void)sigaddset(&set, number);
    (void)signal(number, SIG_DFL);
    (void)sigprocmask(SIG_UNBLOCK, &set, NULL);
    (void)raise(number);
}
