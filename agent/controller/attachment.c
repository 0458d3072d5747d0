#include "agent/controller/attachment.h"

#include "agent/controller/change.h"
#include "agent/discard.h"
#include "base/file.h"
#include "base/text.h"

#include <fcntl.h>
#include <stdio.h>
#include <sys/syscall.h>

enum {
    DESCRIPTION_SIZE = 96,
    STAT_FIELD_NAME = 2,
    STAT_FIELD_START_TIME = 22,
};

struct attachment {
    struct controller *controller;
    struct job *job;
    sd_event_source *caller_ended;
    int pid_fd;
    int streams[STREAM_COUNT];
    char description[DESCRIPTION_SIZE]; /* "PID START-TIME BOOT-ID" */
};

static int describe_process(const struct controller *controller, pid_t pid,
                            char ret_description[DESCRIPTION_SIZE]) {
    char path[32];
    char stat[1024];
    (void)snprintf(path, sizeof(path), "/proc/%d/stat", pid);
    const ssize_t length = file_read_into(AT_FDCWD, path, stat, sizeof(stat));
    if (length < 0)
        return length == -ENOENT ? -ESRCH : (int)length;
    const char *field = strrchr(stat, ')'); /* the name may hold anything */
    for (int i = STAT_FIELD_NAME; field && i < STAT_FIELD_START_TIME; i++)
        field = strchr(field + 1, ' ');
    if (!field)
        return -EIO;
    (void)snprintf(ret_description, DESCRIPTION_SIZE, "%d %llu %s", pid, strtoull(field, NULL, 10),
                   controller->boot_id);
    return 0;
}

static int cancel_job(UNUSED sd_event_source *source, void *userdata) {
    struct attachment *attachment = userdata;
    attachment->caller_ended = sd_event_source_disable_unref(attachment->caller_ended);
    close_fd(&attachment->pid_fd);
    change_cancel_for_cause(attachment->controller, attachment->job,
                            "The `capsched run` that it was attached to has ended.");
    return 0;
}

static int on_caller_ended(sd_event_source *source, UNUSED int fd, UNUSED uint32_t events,
                           void *userdata) {
    return cancel_job(source, userdata);
}

static struct attachment *attach(struct controller *controller, struct job *job) {
    job->attachment = malloc(sizeof(struct attachment));
    if (job->attachment)
        *job->attachment = (struct attachment){
            .controller = controller, .job = job, .pid_fd = -1, .streams = {-1, -1, -1}};
    job->owner->n_attached_jobs += job->attachment != NULL;
    return job->attachment;
}

/* The descriptor comes first: whatever /proc then shows is this process, or this one has ended. */
static int open_caller(struct attachment *attachment, pid_t pid,
                       char ret_description[DESCRIPTION_SIZE]) {
    attachment->pid_fd = (int)syscall(SYS_pidfd_open, pid, 0);
    if (attachment->pid_fd < 0)
        return errno == EINVAL || errno == ENOENT ? -ESRCH : -errno; /* the number is a thread's */
    return describe_process(attachment->controller, pid, ret_description);
}

static int watch_caller(struct attachment *attachment) {
    const int r = sd_event_add_io(attachment->controller->event, &attachment->caller_ended,
                                  attachment->pid_fd, EPOLLIN, on_caller_ended, attachment);
    return MIN(r, 0);
}

int attachment_new(struct controller *controller, struct job *job, pid_t caller) {
    struct attachment *attachment = attach(controller, job);
    const int r = attachment ? open_caller(attachment, caller, attachment->description) : -ENOMEM;
    return r < 0 ? r : watch_caller(attachment);
}

int attachment_restore(struct controller *controller, struct job *job, const char *description) {
    struct attachment *attachment = attach(controller, job);
    if (!attachment)
        return -ENOMEM;
    (void)snprintf(attachment->description, DESCRIPTION_SIZE, "%s", description);

    char present[DESCRIPTION_SIZE] = "";
    int r = open_caller(attachment, (pid_t)strtol(description, NULL, 10), present);
    if (r < 0 && r != -ESRCH)
        return r;
    if (text_equal(present, description))
        return watch_caller(attachment);
    r = sd_event_add_defer(controller->event, &attachment->caller_ended, cancel_job, attachment);
    return MIN(r, 0);
}

void attachment_free(struct attachment *attachment) {
    if (!attachment)
        return;
    sd_event_source_disable_unref(attachment->caller_ended);
    close_fd(&attachment->pid_fd);
    attachment_close_streams(attachment);
    attachment->job->owner->n_attached_jobs--;
    free(attachment);
}

const char *attachment_describe(const struct attachment *attachment) {
    return attachment->description;
}

void attachment_set_streams(struct attachment *attachment, int fds[STREAM_COUNT]) {
    attachment_close_streams(attachment);
    for (int i = 0; i < STREAM_COUNT; i++)
        attachment->streams[i] = move_fd(&fds[i]);
}

const int *attachment_streams(const struct attachment *attachment) {
    return attachment->streams[0] >= 0 ? attachment->streams : NULL;
}

void attachment_close_streams(struct attachment *attachment) {
    for (int i = 0; i < STREAM_COUNT; i++)
        discard_fd(attachment->job->owner->uid, &attachment->streams[i]);
}
