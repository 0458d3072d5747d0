#include "cli/attach/inherited.h"

#include "base/bundle.h"
#include "base/cleanup.h"
#include "cli/format/output.h"

#include <dirent.h>
#include <fcntl.h>
#include <string.h>
#include <sys/ioctl.h>
#include <termios.h>

enum {
    BUNDLE_POSITION = VARLINK_FDS_MAX - 1,
    INHERITED_MAX = BUNDLE_FDS_MAX - 2, /* besides BUNDLE_TERMINAL and BUNDLE_REPORTS */
};

DEFINE_AUTO(DIR *, closedir);

/* Returns the next inherited descriptor, or -1 after the last. Those are the ones without
 * close-on-exec, which this program sets on all that it opens. */
static int next_inherited(DIR *listing) {
    for (const struct dirent *entry; listing && (entry = readdir(listing));) {
        const int fd = (int)strtol(entry->d_name, NULL, 10);
        if (fd > STDERR_FILENO && fcntl(fd, F_GETFD) == 0)
            return fd;
    }
    return -1;
}

/* Returns `terminal_fd` if `fd` is our controlling terminal, else `fd`. tcgetsid() also succeeds on
 * the master of a pseudo-terminal, which TIOCGPTN tells apart. */
static int substitute(int fd, int terminal_fd) {
    unsigned number;
    return terminal_fd >= 0 && isatty(fd) && tcgetsid(fd) >= 0 && ioctl(fd, TIOCGPTN, &number) < 0
               ? terminal_fd
               : fd;
}

static void add(struct bundle *bundle, int fd, int number) {
    bundle->fds[bundle->count] = fd;
    bundle->numbers[bundle->count++] = number;
}

static int pack_with_terminal(struct inherited *inherited, struct bundle *bundle, int terminal_fd) {
    int ends[2];
    if (pipe2(ends, O_CLOEXEC | O_NONBLOCK) < 0)
        return -errno;
    inherited->reports_fd = ends[0];
    AUTO_CLOSE int writer = ends[1];
    add(bundle, terminal_fd, BUNDLE_TERMINAL);
    add(bundle, writer, BUNDLE_REPORTS);
    return bundle_pack(bundle);
}

int inherited_collect(struct inherited *inherited, int terminal_fd) {
    for (int i = STDIN_FILENO; i <= STDERR_FILENO; i++)
        inherited->fds[i] = substitute(inherited->fds[i], terminal_fd);
    struct bundle bundle = {.count = 0};
    AUTO(closedir) DIR *listing = opendir("/proc/self/fd");
    for (int fd; (fd = next_inherited(listing)) >= 0;) {
        if (bundle.count == INHERITED_MAX)
            return print_failure("More than %d descriptors are open besides the standard streams, "
                                 "and a task cannot inherit so many. Close some first.",
                                 INHERITED_MAX);
        add(&bundle, substitute(fd, terminal_fd), fd);
    }
    if (bundle.count == 0 && terminal_fd < 0)
        return 0;
    const int bundle_fd = terminal_fd < 0 ? bundle_pack(&bundle)
                                          : pack_with_terminal(inherited, &bundle, terminal_fd);
    if (bundle_fd < 0)
        return print_failure("Cannot pass on the open descriptors: %s.", strerror(-bundle_fd));
    inherited->fds[BUNDLE_POSITION] = bundle_fd;
    return 0;
}

void inherited_release(struct inherited *inherited) {
    if (inherited->fds[BUNDLE_POSITION] < 0)
        return;
    close_fd(&inherited->fds[BUNDLE_POSITION]);
    AUTO(closedir) DIR *listing = opendir("/proc/self/fd");
    for (int fd; (fd = next_inherited(listing)) >= 0;)
        close_fd(&fd);
}
