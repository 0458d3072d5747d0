#include "agent/standalone-files.h"

#include "agent/cluster/handover/joining.h"
#include "systemd/journal.h"

#include <stdio.h>

struct facts {
    bool has_jobs;
    bool is_of_cluster;
};

static int inspect(const struct context *context, const char *file, struct facts *ret_facts) {
    AUTO(store_free) struct store *store = NULL;
    const int r = store_open(context->event, context->state_directory, file, &store);
    if (r != 0)
        return r;
    struct store_reader *reader = store_reader_acquire(store);
    *ret_facts = (struct facts){store_newest_id(reader) > 0, backup_is_of_cluster(reader)};
    const bool has_failed = store_reader_failure(reader) != NULL;
    if (has_failed)
        log_message(LOG_ERR, "Cannot read %s: %s.", file, store_reader_failure(reader));
    store_reader_release(reader);
    if (has_failed)
        return -EIO;
    /* An empty batch moves what is in its log into the file. */
    return store_commit_last(store, store_batch_new()) ? 0 : -EIO;
}

/* Restore has checked the same, but a job may have come since, or [cluster] have gone. */
static int take_staged(struct agent *agent) {
    const char *directory = agent->context.state_directory;
    struct facts own = {0};
    struct facts staged = {0};
    int r = inspect(&agent->context, STORE_FILE, &own);
    if (r == 0)
        r = inspect(&agent->context, BACKUP_STAGED_FILE, &staged);
    if (r < 0)
        return r;
    const char *refusal = own.has_jobs           ? "this machine has jobs"
                          : staged.is_of_cluster ? "it is of a cluster, and this machine is in none"
                                                 : NULL;
    if (refusal) {
        log_message(LOG_ERR, "The backup was not restored: %s.", refusal);
        (void)snprintf(agent->before.restore_refusal, sizeof(agent->before.restore_refusal), "%s",
                       refusal);
    }
    r = refusal ? backup_drop_staged(directory) : backup_install_staged(directory);
    return r < 0 ? log_errno(r, "Cannot move %s/" BACKUP_STAGED_FILE, directory) : 0;
}

int standalone_prepare_files(struct agent *agent) {
    const char *directory = agent->context.state_directory;
    if (joining_read(directory, &(struct backup_id){0}) == 0) {
        log_message(LOG_ERR,
                    "This machine was giving its jobs to a cluster, which may be running them. Put "
                    "[cluster] back, so that it can finish. If that cluster is gone, remove "
                    "%s/" JOINING_FILE ".",
                    directory);
        return -EBUSY;
    }
    return backup_is_staged(directory) ? take_staged(agent) : 0;
}
