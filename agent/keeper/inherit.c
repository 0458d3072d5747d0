#include "agent/keeper/inherit.h"

#include "base/bundle.h"
#include "base/cleanup.h"

#include <fcntl.h>
#include <sys/ioctl.h>

static int place(struct bundle *bundle, size_t position) {
    const int number = bundle->numbers[position];
    if (bundle->fds[position] == number)
        return fcntl(number, F_SETFD, 0) < 0 ? -errno : 0;
    /* One that has yet to be placed may have arrived under this number. */
    for (size_t i = position + 1; i < bundle->count; i++)
        if (bundle->fds[i] == number && (bundle->fds[i] = fcntl(number, F_DUPFD_CLOEXEC, 0)) < 0)
            return -errno;
    AUTO_CLOSE int fd = bundle->fds[position];
    if (number == BUNDLE_TERMINAL)
        return ioctl(fd, TIOCSCTTY, 0) < 0 ? -errno : 0;
    return dup2(fd, number) < 0 ? -errno : 0;
}

int inherit_bundle(int bundle_fd, struct inheritance *inheritance) {
    struct bundle bundle;
    int r = bundle_unpack(bundle_fd, &bundle);
    close_fd(&bundle_fd);
    for (size_t i = 0; r == 0 && i < bundle.count; i++) {
        inheritance->has_terminal |= bundle.numbers[i] == BUNDLE_TERMINAL;
        if (bundle.numbers[i] == BUNDLE_REPORTS)
            inheritance->reports_fd = bundle.fds[i];
        else
            r = place(&bundle, i);
    }
    return r;
}
