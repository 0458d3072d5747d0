#include "agent/controller/stamp.h"

#include "agent/controller/host.h"
#include "agent/store/backup.h"
#include "base/file.h"
#include "base/text.h"
#include "systemd/journal.h"

#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>

#define FILE_NAME "jobs.stamp"

struct stamp {
    struct controller *controller;
    int fd;
    int64_t n_saves;
    bool is_in_batch;
};

DEFINE_AUTO(struct stamp *, stamp_free);

void stamp_free(struct stamp *stamp) {
    if (stamp)
        close_fd(&stamp->fd);
    free(stamp);
}

static int write_file(const struct stamp *stamp) {
    char text[48];
    const int length = snprintf(text, sizeof(text), "%19" PRId64 " %19" PRId64 "\n", stamp->n_saves,
                                stamp->controller->last_job_id);
    return pwrite(stamp->fd, text, (size_t)length, 0) < 0 ? -errno : 0;
}

/* False if the file is new. */
static bool read_file(struct stamp *stamp) {
    char text[48];
    if (file_reread(stamp->fd, text, sizeof(text)) <= 0)
        return false;
    char *rest;
    stamp->n_saves = strtoll(text, &rest, 10);
    controller_reserve_job_ids(stamp->controller, strtoll(rest, NULL, 10));
    return true;
}

static void drain_for_restored_jobs(struct controller *controller) {
    struct host *host = LIST_FIRST(&controller->hosts, struct host, link);
    if (controller->jobs.count == 0 || !host)
        return;
    log_message(LOG_WARNING,
                "The database comes from a backup, and its unfinished jobs may have run since. "
                "Draining the node so that none runs twice: cancel those that `capsched jobs` "
                "should not list, and then run `capsched undrain`.");
    host_drain_after_restore(host);
}

static int compare_with_database(struct stamp *stamp) {
    const char *stored = json_member_text(stamp->controller->settings, SETTING_SAVES);
    const int64_t n_stored = stored ? MAX(strtoll(stored, NULL, 10), 0) : 0;
    AUTO_CLOSE int directory_fd =
        open(stamp->controller->context->state_directory, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (directory_fd >= 0)
        stamp->fd = openat(directory_fd, FILE_NAME, O_RDWR | O_CREAT | O_CLOEXEC, 0600);
    if (stamp->fd < 0)
        return -errno;

    const bool is_new = !read_file(stamp);
    if (is_new && n_stored > 0)
        stamp->n_saves = n_stored + 1; /* ahead, in case this agent ends before its first save */
    if (stamp->n_saves > n_stored || (stored && text_equal(stored, SAVES_RESTORED)))
        drain_for_restored_jobs(stamp->controller);
    stamp->n_saves = MAX(stamp->n_saves, n_stored);
    if (!is_new)
        return 0;
    /* It must be on disk before the database counts on it. */
    const int r = write_file(stamp);
    return r == 0 && (fsync(stamp->fd) < 0 || fsync(directory_fd) < 0) ? -errno : r;
}

struct stamp *stamp_open(struct controller *controller) {
    AUTO(stamp_free) struct stamp *stamp = malloc(sizeof(*stamp));
    if (stamp)
        *stamp = (struct stamp){.controller = controller, .fd = -1};
    const int r = stamp ? compare_with_database(stamp) : -ENOMEM;
    if (r == 0)
        return MOVE(stamp);
    (void)log_errno(r, "Cannot keep %s/" FILE_NAME ", so a restored backup may go unnoticed",
                    controller->context->state_directory);
    return NULL;
}

int stamp_put(struct stamp *stamp, struct store_batch *batch) {
    if (!stamp)
        return 0;
    char value[24];
    (void)snprintf(value, sizeof(value), "%" PRId64, ++stamp->n_saves);
    const int r =
        store_batch_put(batch, TABLE_SETTINGS, &(struct setting_row){SETTING_SAVES, value});
    stamp->is_in_batch = r == 0;
    return r;
}

void stamp_note_commit(struct stamp *stamp, bool has_succeeded) {
    if (!stamp)
        return;
    if (stamp->is_in_batch && has_succeeded)
        (void)write_file(stamp); /* a file that lags behind is harmless */
    stamp->is_in_batch = false;
}
