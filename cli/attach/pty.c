#include "cli/attach/pty.h"

#include "base/cleanup.h"
#include "base/clock.h"
#include "base/file.h"
#include "cli/attach/terminal-users.h"

#include <fcntl.h>
#include <string.h>
#include <sys/ioctl.h>

void pty_copy_size(const struct pty *pty) {
    struct winsize size;
    for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++)
        if (ioctl(fd, TIOCGWINSZ, &size) == 0) {
            (void)ioctl(pty->master_fd, TIOCSWINSZ, &size);
            return;
        }
}

static bool is_in_background_of(int terminal_fd) {
    const pid_t group = tcgetpgrp(terminal_fd);
    return group > 0 && group != getpgrp();
}

int pty_open(struct pty *pty, int model_fd) {
    pty->master_fd = posix_openpt(O_RDWR | O_NOCTTY | O_CLOEXEC | O_NONBLOCK);
    if (pty->master_fd < 0 || unlockpt(pty->master_fd) < 0)
        return -errno;
    const char *path = ptsname(pty->master_fd);
    pty->task_fd = path ? open(path, O_RDWR | O_NOCTTY | O_CLOEXEC) : -1;
    if (pty->task_fd < 0)
        return -errno;
    struct termios modes;
    if (!is_in_background_of(model_fd) && tcgetattr(model_fd, &modes) == 0) {
        modes.c_lflag &= ~(tcflag_t)EXTPROC; /* the model may be the shared terminal of a task */
        (void)tcsetattr(pty->task_fd, TCSANOW, &modes);
    }
    pty_copy_size(pty);
    return 0;
}

/* Reads what was typed ahead before the terminal is made raw, which would turn each pending Ctrl-D
 * into a zero byte. */
static void take_whole_lines(struct pty *pty) {
    struct pollfd keyboard = {.fd = STDIN_FILENO, .events = POLLIN};
    while (pty->input_bytes < sizeof(pty->input) && poll(&keyboard, 1, 0) > 0 &&
           keyboard.revents == POLLIN) {
        char *end = pty->input + pty->input_bytes;
        const ssize_t length = read(STDIN_FILENO, end, sizeof(pty->input) - pty->input_bytes);
        if (length < 0)
            return;
        if (length == 0)
            *end = (char)pty->saved_modes.c_cc[VEOF];
        pty->input_bytes += length == 0 ? 1 : (size_t)length;
    }
}

void pty_start(struct pty *pty) {
    pty->is_started = true;
    pty->is_in_background = is_in_background_of(STDIN_FILENO);
    if (pty->is_in_background || pty->is_raw || tcgetattr(STDIN_FILENO, &pty->saved_modes) < 0)
        return;
    pty_copy_size(pty);
    if (pty->saved_modes.c_lflag & ICANON)
        take_whole_lines(pty);
    struct termios raw = pty->saved_modes;
    cfmakeraw(&raw);
    pty->is_raw = tcsetattr(STDIN_FILENO, TCSADRAIN, &raw) == 0;
}

void pty_restore_modes(struct pty *pty) {
    if (pty->is_raw && !is_in_background_of(STDIN_FILENO))
        (void)tcsetattr(STDIN_FILENO, TCSADRAIN, &pty->saved_modes);
    pty->is_raw = false;
}

/* Returns 1, or 0 if there was nothing. */
static int copy_output(const struct pty *pty) {
    char buffer[PTY_BUFFER_BYTES];
    const ssize_t length = read(pty->master_fd, buffer, sizeof(buffer));
    if (length <= 0)
        return 0;
    const int r = file_write_all(STDOUT_FILENO, buffer, (size_t)length);
    return r < 0 ? r : 1;
}

void pty_drain(const struct pty *pty) {
    for (int i = 0; i < PTY_DRAIN_READS_MAX && pty->master_fd >= 0; i++)
        if (copy_output(pty) <= 0)
            break;
}

void pty_close(struct pty *pty) {
    pty_drain(pty);
    pty_restore_modes(pty);
    close_fd(&pty->task_fd);
    close_fd(&pty->master_fd);
}

bool pty_is_read_in_background(const struct pty *pty) {
    if (!pty->is_in_background || pty->input_ended)
        return false;
    AUTO_CLOSE int probe_fd = terminal_open_probe(pty->master_fd);
    return terminal_has_reader(probe_fd);
}

usec_t pty_prepare_poll(const struct pty *pty, struct pollfd fds[PTY_POLL_FDS]) {
    const bool wants_input =
        pty->is_started && !pty->is_in_background && !pty->input_ended && pty->input_bytes == 0;
    fds[0] = (struct pollfd){.fd = wants_input ? STDIN_FILENO : -1, .events = POLLIN};
    fds[1] = (struct pollfd){.fd = pty->master_fd,
                             .events = pty->input_bytes > 0 ? POLLIN | POLLOUT : POLLIN};
    return pty->is_in_background ? now_monotonic() + PTY_BACKGROUND_INTERVAL : USEC_NEVER;
}

/* Only the end-of-file key ends a terminal's input. In the middle of a line the first one just
 * flushes the line, so two are needed. */
void pty_end_input(struct pty *pty) {
    struct termios modes;
    pty->input_ended = true;
    if (tcgetattr(pty->task_fd, &modes) < 0)
        return;
    pty->input_bytes = pty->is_mid_line ? 2 : 1;
    memset(pty->input, modes.c_cc[VEOF], pty->input_bytes);
}

static void read_input(struct pty *pty) {
    const ssize_t length = read(STDIN_FILENO, pty->input, sizeof(pty->input));
    if (length > 0) {
        pty->input_bytes = (size_t)length;
        pty->is_mid_line = pty->input[length - 1] != '\n';
        pty->was_interrupted =
            pty->is_raw && (cc_t)pty->input[length - 1] == pty->saved_modes.c_cc[VINTR];
    } else if (length == 0 || (errno != EAGAIN && errno != EINTR)) {
        pty_end_input(pty);
    }
}

static void write_input(struct pty *pty) {
    const ssize_t length = write(pty->master_fd, pty->input, pty->input_bytes);
    if (length <= 0)
        return;
    pty->input_bytes -= (size_t)length;
    memmove(pty->input, pty->input + length, pty->input_bytes);
}

int pty_copy(struct pty *pty, const struct pollfd fds[PTY_POLL_FDS]) {
    if (pty->is_in_background)
        pty_start(pty);
    else if (fds[0].revents && pty->input_bytes == 0)
        read_input(pty);
    if (pty->input_bytes > 0)
        write_input(pty);
    return fds[1].revents & POLLIN ? copy_output(pty) : 0;
}
