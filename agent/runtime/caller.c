#include "agent/runtime/caller.h"

#include "base/macro.h"
#include "base/proc-stat.h"
#include "base/text.h"

#include <inttypes.h>
#include <stdio.h>
#include <sys/syscall.h>

struct caller {
    sd_event_source *source;
    int pid_fd;
    void (*ended)(void *userdata);
    void *userdata;
};

DEFINE_AUTO(struct caller *, caller_free);

/* "PID START-TIME BOOT-ID" */
int caller_describe(const struct context *context, pid_t pid,
                    char ret_description[CALLER_DESCRIPTION_SIZE]) {
    struct proc_stat stat;
    const int r = proc_stat_read(pid, &stat);
    if (r < 0)
        return r;
    (void)snprintf(ret_description, CALLER_DESCRIPTION_SIZE, "%d %" PRIu64 " %s", pid,
                   stat.start_ticks, context->boot_id);
    return 0;
}

static int on_ended(UNUSED sd_event_source *source, void *userdata) {
    struct caller *caller = userdata;
    caller->source = sd_event_source_disable_unref(caller->source);
    close_fd(&caller->pid_fd);
    caller->ended(caller->userdata);
    return 0;
}

static int on_exited(sd_event_source *source, UNUSED int fd, UNUSED uint32_t events,
                     void *userdata) {
    return on_ended(source, userdata);
}

/* The descriptor comes first: whatever /proc then shows is this process, or this one has ended. */
static int open_process(const struct context *context, struct caller *caller,
                        const char *description) {
    const pid_t pid = (pid_t)strtol(description, NULL, 10);
    caller->pid_fd = (int)syscall(SYS_pidfd_open, pid, 0);
    if (caller->pid_fd < 0)
        return errno == EINVAL || errno == ENOENT ? -ESRCH : -errno; /* the number is a thread's */
    char present[CALLER_DESCRIPTION_SIZE];
    const int r = caller_describe(context, pid, present);
    return r == 0 && !text_equal(present, description) ? -ESRCH : r;
}

int caller_watch(const struct context *context, const char *description,
                 void (*ended)(void *userdata), void *userdata, struct caller **ret_caller) {
    AUTO(caller_free) struct caller *caller = malloc(sizeof(*caller));
    if (!caller)
        return -ENOMEM;
    *caller = (struct caller){.pid_fd = -1, .ended = ended, .userdata = userdata};
    int r = open_process(context, caller, description);
    if (r == 0)
        r = sd_event_add_io(context->event, &caller->source, caller->pid_fd, EPOLLIN, on_exited,
                            caller);
    else if (r == -ESRCH)
        r = sd_event_add_defer(context->event, &caller->source, on_ended, caller);
    if (r < 0)
        return r;
    *ret_caller = MOVE(caller);
    return 0;
}

void caller_free(struct caller *caller) {
    if (!caller)
        return;
    sd_event_source_disable_unref(caller->source);
    close_fd(&caller->pid_fd);
    free(caller);
}

const char *caller_node_in(const char *description) {
    const char *mark = strchr(description, '@');
    return mark ? mark + 1 : NULL;
}
