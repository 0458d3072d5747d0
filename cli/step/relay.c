#include "cli/step/relay.h"

#include "base/cleanup.h"
#include "cli/format/output.h"

#include <fcntl.h>
#include <poll.h>
#include <string.h>
#include <sys/ioctl.h>
#include <termios.h>

enum {
    LINE_BYTES_MAX = 64 * 1024, /* a longer one is passed on in pieces */
    DRAIN_READS_MAX = 256,      /* in case something that could not be killed still writes */
};

static int open_terminal(int ends[2]) {
    AUTO_CLOSE int master_fd = posix_openpt(O_RDWR | O_NOCTTY | O_CLOEXEC);
    struct termios modes;
    if (master_fd < 0 || unlockpt(master_fd) < 0 || tcgetattr(master_fd, &modes) < 0)
        return -1;
    cfmakeraw(&modes);
    (void)tcsetattr(master_fd, TCSANOW, &modes);
    ends[1] = ioctl(master_fd, TIOCGPTPEER, O_RDWR | O_NOCTTY | O_CLOEXEC);
    ends[0] = ends[1] < 0 ? -1 : move_fd(&master_fd);
    return ends[0];
}

int relay_open(struct relay *relay, bool as_terminal) {
    int ends[2];
    if ((!as_terminal || open_terminal(ends) < 0) && pipe2(ends, O_CLOEXEC) < 0)
        return -errno;
    (void)fcntl(ends[0], F_SETFL, O_NONBLOCK);
    relay->from_fd = ends[0];
    relay->held = must(malloc(LINE_BYTES_MAX));
    return ends[1];
}

/* After a failure the rank's own writes fail, as they would have with no relay. */
static void write_out(struct relay *relay, const char *data, size_t size) {
    while (size > 0) {
        const ssize_t written = write(relay->to_fd, data, size);
        if (written >= 0) {
            data += written;
            size -= (size_t)written;
        } else if (errno == EAGAIN) {
            (void)poll(&(struct pollfd){.fd = relay->to_fd, .events = POLLOUT}, 1, -1);
        } else if (errno != EINTR) {
            relay->has_lost_output = errno != EPIPE;
            if (relay->has_lost_output)
                print_note("Cannot write a rank's output: %s.", strerror(errno));
            close_fd(&relay->from_fd);
            return;
        }
    }
}

static void pass_on(struct relay *relay, size_t size) {
    AUTO_FREE char *text = NULL;
    size_t text_bytes = 0;
    FILE *out = must(open_memstream(&text, &text_bytes));
    for (const char *line = relay->held, *end = line + size; line < end;) {
        const char *newline = memchr(line, '\n', (size_t)(end - line));
        const char *next = newline ? newline + 1 : end;
        (void)fputs(relay->is_mid_line ? "" : relay->label, out);
        (void)fwrite(line, 1, (size_t)(next - line), out);
        relay->is_mid_line = !newline;
        line = next;
    }
    (void)must(fclose(out) == 0 ? text : NULL);
    write_out(relay, text, text_bytes);
    relay->held_bytes -= size;
    memmove(relay->held, relay->held + size, relay->held_bytes);
}

static void finish(struct relay *relay) {
    pass_on(relay, relay->held_bytes);
    if (relay->is_mid_line && relay->label[0] && relay->from_fd >= 0)
        write_out(relay, "\n", 1);
    close_fd(&relay->from_fd);
}

bool relay_copy(struct relay *relay) {
    if (relay->from_fd < 0)
        return false;
    const ssize_t length =
        read(relay->from_fd, relay->held + relay->held_bytes, LINE_BYTES_MAX - relay->held_bytes);
    if (length <= 0) {
        if (length == 0 || errno != EAGAIN)
            finish(relay);
        return false;
    }
    relay->held_bytes += (size_t)length;
    const char *newline = memrchr(relay->held, '\n', relay->held_bytes);
    if (relay->is_unbuffered || (!newline && relay->held_bytes == LINE_BYTES_MAX))
        pass_on(relay, relay->held_bytes);
    else if (newline)
        pass_on(relay, (size_t)(newline + 1 - relay->held));
    return true;
}

void relay_close(struct relay *relay) {
    for (int i = 0; i < DRAIN_READS_MAX && relay_copy(relay);)
        i++;
    if (relay->from_fd >= 0)
        finish(relay);
    free(MOVE(relay->held));
}
