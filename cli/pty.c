#include "cli/pty.h"

#include "base/cleanup.h"
#include "base/file.h"

#include <fcntl.h>
#include <string.h>
#include <sys/ioctl.h>

enum {
    /* More than the kernel buffers, so that a writer that outlives the job cannot hold us. */
    DRAIN_READS_MAX = 256,
};

void pty_copy_size(const struct pty *pty) {
    struct winsize size;
    for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++)
        if (ioctl(fd, TIOCGWINSZ, &size) == 0) {
            (void)ioctl(pty->master_fd, TIOCSWINSZ, &size);
            return;
        }
}

int pty_open(struct pty *pty) {
    pty->master_fd = posix_openpt(O_RDWR | O_NOCTTY | O_CLOEXEC | O_NONBLOCK);
    if (pty->master_fd < 0 || unlockpt(pty->master_fd) < 0)
        return -errno;
    const char *path = ptsname(pty->master_fd);
    pty->task_fd = path ? open(path, O_RDWR | O_NOCTTY | O_CLOEXEC) : -1;
    if (pty->task_fd < 0)
        return -errno;
    struct termios modes;
    if (tcgetattr(STDIN_FILENO, &modes) == 0)
        (void)tcsetattr(pty->task_fd, TCSANOW, &modes);
    pty_copy_size(pty);
    return 0;
}

void pty_start(struct pty *pty) {
    pty->is_started = true;
    if (pty->is_raw || tcgetattr(STDIN_FILENO, &pty->saved_modes) < 0)
        return;
    struct termios raw = pty->saved_modes;
    cfmakeraw(&raw);
    pty->is_raw = tcsetattr(STDIN_FILENO, TCSADRAIN, &raw) == 0;
}

void pty_restore_modes(struct pty *pty) {
    if (pty->is_raw)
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

void pty_close(struct pty *pty) {
    for (int i = 0; i < DRAIN_READS_MAX && pty->master_fd >= 0; i++)
        if (copy_output(pty) <= 0)
            break;
    pty_restore_modes(pty);
    close_fd(&pty->task_fd);
    close_fd(&pty->master_fd);
}

void pty_prepare_poll(const struct pty *pty, struct pollfd fds[PTY_POLL_FDS]) {
    const bool wants_input = pty->is_started && !pty->input_ended && pty->input_bytes == 0;
    fds[0] = (struct pollfd){.fd = wants_input ? STDIN_FILENO : -1, .events = POLLIN};
    fds[1] = (struct pollfd){.fd = pty->master_fd,
                             .events = pty->input_bytes > 0 ? POLLIN | POLLOUT : POLLIN};
}

/* A terminal has no end but its end-of-file key, which in the middle of a line only sends it. */
static void end_input(struct pty *pty) {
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
    } else if (length == 0 || (errno != EAGAIN && errno != EINTR)) {
        end_input(pty);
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
    if (fds[0].revents)
        read_input(pty);
    if (pty->input_bytes > 0)
        write_input(pty);
    return fds[1].revents & POLLIN ? copy_output(pty) : 0;
}
