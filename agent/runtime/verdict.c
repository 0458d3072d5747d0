#include "agent/runtime/verdict.h"

#include <stdio.h>
#include <string.h>
#include <sys/socket.h>

int verdict_watch(sd_event *event, int fd, sd_event_io_handler_t handler, void *userdata,
                  sd_event_source **ret_source) {
    const int r = sd_event_add_io(event, ret_source, fd, EPOLLIN, handler, userdata);
    if (r < 0) {
        close_fd(&fd);
        return r;
    }
    return sd_event_source_set_io_fd_own(*ret_source, true);
}

bool verdict_read(int fd, struct errand_verdict *ret_verdict) {
    if (recv(fd, ret_verdict, sizeof(*ret_verdict), MSG_DONTWAIT) != sizeof(*ret_verdict)) {
        *ret_verdict = (struct errand_verdict){-1, "was cut short"};
        return false;
    }
    ret_verdict->failure[sizeof(ret_verdict->failure) - 1] = '\0';
    return true;
}

struct errand_verdict verdict_of_error(int error) {
    struct errand_verdict verdict = {.exit_code = -1};
    (void)snprintf(verdict.failure, sizeof(verdict.failure), "cannot be started: %s",
                   error == -EAGAIN       ? "the keeper does not answer"
                   : error == -EOPNOTSUPP ? "the keeper is of an earlier release, until "
                                            "'systemctl reload capsched-tasks'"
                                          : strerror(-error));
    return verdict;
}
