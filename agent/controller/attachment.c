#include "agent/controller/attachment.h"

#include "agent/controller/change.h"
#include "agent/controller/private.h"
#include "agent/runtime/discard.h"

#include <string.h>

struct attachment {
    struct controller *controller;
    struct job *job;
    struct caller *caller; /* NULL in a cluster */
    int streams[CALLER_FDS_MAX];
    char description[];
};

static void on_caller_ended(void *userdata) {
    const struct attachment *attachment = userdata;
    change_cancel_for_cause(attachment->controller, attachment->job, CALLER_ENDED_MESSAGE);
}

int attachment_new(struct controller *controller, struct job *job, const char *description) {
    const size_t description_size = strlen(description) + 1;
    struct attachment *attachment = malloc(sizeof(*attachment) + description_size);
    if (!attachment)
        return -ENOMEM;
    *attachment =
        (struct attachment){.controller = controller, .job = job, .streams = {-1, -1, -1, -1}};
    memcpy(attachment->description, description, description_size);
    job->attachment = attachment;
    job->owner->n_attached_jobs++;
    return controller->options->has_remote_callers
               ? 0
               : caller_watch(controller->context, description, on_caller_ended, attachment,
                              &attachment->caller);
}

void attachment_free(struct attachment *attachment) {
    if (!attachment)
        return;
    caller_free(attachment->caller);
    attachment_close_streams(attachment);
    attachment->job->owner->n_attached_jobs--;
    free(attachment);
}

const char *attachment_describe(const struct attachment *attachment) {
    return attachment->description;
}

void attachment_set_streams(struct attachment *attachment, int fds[CALLER_FDS_MAX]) {
    attachment_close_streams(attachment);
    for (int i = 0; i < CALLER_FDS_MAX; i++)
        attachment->streams[i] = move_fd(&fds[i]);
}

const int *attachment_streams(const struct attachment *attachment) {
    return attachment->streams[0] >= 0 ? attachment->streams : NULL;
}

void attachment_close_streams(struct attachment *attachment) {
    for (int i = 0; i < CALLER_FDS_MAX; i++)
        discard_fd(attachment->job->owner->uid, &attachment->streams[i]);
}

bool attachment_awaits_streams(const struct attachment *attachment) {
    return attachment->caller && !attachment_streams(attachment);
}
