#include "cli/attach/shared-terminal.h"

#include "base/cleanup.h"
#include "base/clock.h"
#include "base/file.h"
#include "base/macro.h"
#include "cli/attach/terminal-users.h"

#include <fcntl.h>
#include <paths.h>
#include <signal.h>
#include <string.h>
#include <sys/ioctl.h>

#define LOOK_INTERVAL_MIN USEC_PER_MSEC
#define LOOK_INTERVAL_MAX PTY_BACKGROUND_INTERVAL
/* Input must lie unread for this long before the costly search for pollers. By then another program
 * would have read it, and a task that blocks in read() would have been found. */
#define POLLER_INTERVAL_MIN (8 * USEC_PER_MSEC)
/* After a fruitless search for pollers, wait this many times the CPU time that it took. */
#define POLLER_REST_FACTOR 50

/* With EXTPROC the kernel neither echoes nor edits what we pass on, and reports each change of the
 * modes in a packet. `stty sane` clears it. */
static int read_task_modes(struct shared_terminal *terminal) {
    struct termios *modes = &terminal->task_modes;
    if (tcgetattr(terminal->probe_fd, modes) < 0)
        return -errno;
    if (modes->c_lflag & EXTPROC)
        return 0;
    modes->c_lflag |= EXTPROC;
    return tcsetattr(terminal->probe_fd, TCSANOW, modes) < 0 ? -errno : 0;
}

static bool modes_equal(const struct termios *a, const struct termios *b) {
    return a->c_iflag == b->c_iflag && a->c_oflag == b->c_oflag && a->c_lflag == b->c_lflag &&
           memcmp(a->c_cc, b->c_cc, sizeof a->c_cc) == 0;
}

static void look_again(struct shared_terminal *terminal, usec_t interval) {
    terminal->look_interval = MIN(interval, LOOK_INTERVAL_MAX);
    terminal->look_at = now_monotonic() + terminal->look_interval;
}

void shared_terminal_copy_size(const struct shared_terminal *terminal) {
    struct winsize size;
    if (terminal->keyboard_fd >= 0 && ioctl(terminal->keyboard_fd, TIOCGWINSZ, &size) == 0)
        (void)ioctl(terminal->pty.master_fd, TIOCSWINSZ, &size);
}

int shared_terminal_open(struct shared_terminal *terminal) {
    terminal->keyboard_fd = open(_PATH_TTY, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
    if (terminal->keyboard_fd < 0)
        return 0;
    terminal->screen_fd = open(_PATH_TTY, O_WRONLY | O_CLOEXEC);
    if (terminal->screen_fd < 0)
        return -errno;
    terminal->is_foreground = tcgetpgrp(terminal->keyboard_fd) == getpgrp();
    int r = pty_open(&terminal->pty, terminal->keyboard_fd);
    if (r < 0)
        return r;
    const int master_fd = terminal->pty.master_fd;
    terminal->probe_fd = terminal_open_probe(master_fd);
    r = terminal->probe_fd < 0 ? -errno : read_task_modes(terminal);
    if (r < 0)
        return r;
    terminal->first_modes = terminal->task_modes;
    shared_terminal_copy_size(terminal);
    if (!terminal->is_foreground)
        look_again(terminal, LOOK_INTERVAL_MAX);
    return ioctl(master_fd, TIOCPKT, &(int){1}) < 0 ? -errno : 0;
}

/* A terminal that has hung up stays so. What the task writes from then on is dropped. */
static void follow_foreground(struct shared_terminal *terminal) {
    const pid_t group = terminal->keyboard_fd >= 0 ? tcgetpgrp(terminal->keyboard_fd) : -1;
    const bool is_foreground = group == getpgrp();
    if (is_foreground && !terminal->is_foreground)
        shared_terminal_copy_size(terminal);
    terminal->is_foreground = is_foreground;
    terminal->is_cut_off = group < 0 || (terminal->is_cut_off && !is_foreground);
    if (group < 0)
        close_fd(&terminal->keyboard_fd);
    if (!is_foreground && terminal->look_at == USEC_NEVER)
        look_again(terminal, LOOK_INTERVAL_MAX);
}

void shared_terminal_restore_modes(struct shared_terminal *terminal) {
    if (terminal->has_task_modes && tcgetpgrp(terminal->keyboard_fd) == getpgrp())
        (void)tcsetattr(terminal->keyboard_fd, TCSANOW, &terminal->caller_modes);
    terminal->has_task_modes = false;
}

void shared_terminal_resume(struct shared_terminal *terminal) {
    if (terminal->probe_fd < 0)
        return;
    shared_terminal_copy_size(terminal);
    look_again(terminal, 0);
}

/* The caller's terminal is left alone unless the task has changed something, since another program
 * in the pipeline may have. */
static void pass_on_modes(struct shared_terminal *terminal, bool has_changed) {
    if (modes_equal(&terminal->task_modes, &terminal->first_modes)) {
        shared_terminal_restore_modes(terminal);
        return;
    }
    if (!terminal->is_foreground || (terminal->has_task_modes && !has_changed))
        return;
    if (!terminal->has_task_modes && tcgetattr(terminal->keyboard_fd, &terminal->caller_modes) < 0)
        return;
    struct termios modes = terminal->caller_modes;
    modes.c_iflag = terminal->task_modes.c_iflag;
    modes.c_oflag = terminal->task_modes.c_oflag;
    modes.c_lflag = (terminal->task_modes.c_lflag & ~(tcflag_t)EXTPROC) | (modes.c_lflag & EXTPROC);
    memcpy(modes.c_cc, terminal->task_modes.c_cc, sizeof modes.c_cc);
    terminal->has_task_modes = tcsetattr(terminal->keyboard_fd, TCSANOW, &modes) == 0;
}

static bool has_input(int fd) {
    return poll(&(struct pollfd){.fd = fd, .events = POLLIN}, 1, 0) > 0;
}

static bool adds_returns(int fd) {
    struct termios modes;
    return tcgetattr(fd, &modes) == 0 && (modes.c_oflag & OPOST) && (modes.c_oflag & ONLCR);
}

/* Both terminals would put a carriage return before each newline, and a read may end between the
 * two. The byte before `text` is free for a return that was held back. */
static void show(struct shared_terminal *terminal, char *text, size_t length) {
    const bool is_doubled = adds_returns(terminal->screen_fd) && adds_returns(terminal->probe_fd);
    if (terminal->holds_return) {
        *--text = '\r';
        length++;
    }
    terminal->holds_return = text[length - 1] == '\r' && has_input(terminal->pty.master_fd);
    length -= terminal->holds_return;
    size_t n_kept = 0;
    for (size_t i = 0; i < length; i++)
        if (!is_doubled || text[i] != '\r' || i + 1 == length || text[i + 1] != '\n')
            text[n_kept++] = text[i];
    (void)file_write_all(terminal->screen_fd, text, n_kept);
}

/* The kernel reports a change of modes ahead of pending output, so echo is off before the prompt
 * for a password appears. False if there was no packet. */
static bool take_packet(struct shared_terminal *terminal) {
    char packet[1 + PTY_BUFFER_BYTES];
    const ssize_t length = read(terminal->pty.master_fd, packet, sizeof packet);
    if (length <= 0)
        return false;
    if (packet[0] == TIOCPKT_DATA && length > 1)
        show(terminal, packet + 1, (size_t)length - 1);
    else if (packet[0] & TIOCPKT_IOCTL) {
        (void)read_task_modes(terminal);
        pass_on_modes(terminal, true);
    }
    return true;
}

void shared_terminal_drain(struct shared_terminal *terminal) {
    if (terminal->probe_fd >= 0)
        follow_foreground(terminal);
    for (int i = 0; i < PTY_DRAIN_READS_MAX && terminal->probe_fd >= 0; i++)
        if (!take_packet(terminal))
            break;
}

void shared_terminal_close(struct shared_terminal *terminal, bool keeps_modes) {
    shared_terminal_drain(terminal);
    if (terminal->holds_return)
        (void)file_write_all(terminal->screen_fd, "\r", 1);
    if (!keeps_modes)
        shared_terminal_restore_modes(terminal);
    close_fd(&terminal->probe_fd);
    close_fd(&terminal->pty.task_fd);
    close_fd(&terminal->pty.master_fd);
    close_fd(&terminal->keyboard_fd);
    close_fd(&terminal->screen_fd);
    *terminal = SHARED_TERMINAL_CLOSED;
}

bool shared_terminal_signal_inner_job(const struct shared_terminal *terminal, int number) {
    const int master_fd = terminal->pty.master_fd;
    return (number == SIGINT || number == SIGQUIT || number == SIGTSTP) &&
           terminal_has_inner_job(master_fd) && ioctl(master_fd, TIOCSIG, number) == 0;
}

void shared_terminal_cut_off(struct shared_terminal *terminal) {
    terminal->is_cut_off = true;
}

/* Under EXTPROC, the end-of-file key by itself ends the input. */
static void pass_on_end(const struct shared_terminal *terminal) {
    (void)file_write_all(terminal->pty.master_fd, &terminal->task_modes.c_cc[VEOF], 1);
}

/* In the usual mode the caller's terminal gives one line at a time. */
static void pass_on_input(const struct shared_terminal *terminal) {
    char input[PTY_BUFFER_BYTES];
    const ssize_t length = read(terminal->keyboard_fd, input, sizeof input);
    if (length > 0)
        (void)file_write_all(terminal->pty.master_fd, input, (size_t)length);
    else if (length == 0)
        pass_on_end(terminal);
}

static bool reads_single_keys(const struct shared_terminal *terminal) {
    return terminal->has_task_modes && !(terminal->task_modes.c_lflag & ICANON);
}

static bool reads_without_waiting(const struct shared_terminal *terminal) {
    return (fcntl(terminal->pty.task_fd, F_GETFL) & O_NONBLOCK) != 0;
}

static bool has_poller(struct shared_terminal *terminal) {
    if (terminal->look_interval < POLLER_INTERVAL_MIN || now_monotonic() < terminal->search_at)
        return false;
    const clock_t began = clock();
    const bool is_found = terminal_has_poller(terminal->probe_fd);
    const usec_t cpu_time = (clock() - began) * USEC_PER_SEC / CLOCKS_PER_SEC;
    terminal->search_at = is_found ? 0 : now_monotonic() + cpu_time * POLLER_REST_FACTOR;
    return is_found;
}

static bool waits_for_input(struct shared_terminal *terminal) {
    return !has_input(terminal->probe_fd) &&
           (reads_single_keys(terminal) || reads_without_waiting(terminal) ||
            terminal_has_reader(terminal->probe_fd) || has_poller(terminal));
}

static void look_in_foreground(struct shared_terminal *terminal) {
    if (!has_input(terminal->keyboard_fd)) {
        terminal->look_at = USEC_NEVER;
        terminal->look_interval = 0;
    } else if (waits_for_input(terminal)) {
        pass_on_input(terminal);
        /* Give the reader time to return from read(), or it would look as if it wanted more. */
        look_again(terminal, LOOK_INTERVAL_MIN);
    } else {
        look_again(terminal, MAX(2 * terminal->look_interval, LOOK_INTERVAL_MIN));
    }
}

static int look_in_background(struct shared_terminal *terminal) {
    look_again(terminal, LOOK_INTERVAL_MAX);
    if (has_input(terminal->probe_fd) || !terminal_has_reader(terminal->probe_fd))
        return 0;
    if (!terminal->is_cut_off)
        return SIGTTIN;
    pass_on_end(terminal);
    return 0;
}

usec_t shared_terminal_prepare_poll(const struct shared_terminal *terminal,
                                    struct pollfd fds[PTY_POLL_FDS]) {
    const bool awaits_keys = terminal->look_at == USEC_NEVER;
    fds[0] = (struct pollfd){.fd = awaits_keys ? terminal->keyboard_fd : -1, .events = POLLIN};
    fds[1] = (struct pollfd){.fd = terminal->pty.master_fd, .events = POLLIN};
    return terminal->look_at;
}

int shared_terminal_step(struct shared_terminal *terminal, const struct pollfd fds[PTY_POLL_FDS]) {
    if (terminal->probe_fd < 0)
        return 0;
    follow_foreground(terminal);
    pass_on_modes(terminal, false);
    const struct termios modes_before = terminal->task_modes;
    if (fds[1].revents)
        (void)take_packet(terminal);
    if (!terminal->is_foreground && !terminal->is_cut_off &&
        !modes_equal(&terminal->task_modes, &modes_before) &&
        !modes_equal(&terminal->task_modes, &terminal->first_modes))
        return SIGTTOU;
    if (!fds[0].revents && now_monotonic() < terminal->look_at)
        return 0;
    if (!terminal->is_foreground)
        return look_in_background(terminal);
    look_in_foreground(terminal);
    return 0;
}
