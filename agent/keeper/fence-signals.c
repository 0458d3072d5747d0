#include "agent/keeper/fence-signals.h"

#include "base/clock.h"
#include "base/proc-stat.h"
#include "base/text.h"
#include "cgroup/lineage.h"

#include <signal.h>

static int begin_family(struct family *family, struct lineage *lineage, const char *tree_name,
                        const struct record *record) {
    AUTO_FREE char *mark =
        text_format(CGROUP_MARK_VARIABLE "=%s/%s", tree_name, record->fenced_name);
    if (!mark)
        return -ENOMEM;
    family_begin(family, lineage, mark);
    const pid_t pid = record_claimant(record);
    struct proc_stat status;
    uid_t uid;
    /* Nobody else can have that number before we have reaped the process. */
    if (record_is_running(record) && proc_stat_read(pid, &status) == 0 &&
        proc_real_uid(pid, &uid) == 0) {
        family_set_leader(family, pid, status.start_ticks, uid);
        family->owns_leader_session = true;
    }
    return 0;
}

static int stop_family(struct family *family, usec_t since) {
    AUTO(pid_list) struct pid_list members = {0};
    const int r = family_list(family, since, &members);
    for (size_t i = 0; i < members.count; i++)
        (void)kill(members.pids[i], SIGSTOP);
    return MIN(r, 0);
}

/* This much needs no memory, and misses no process that is just being made. */
static void stop_process_groups(const struct records *records) {
    for (uint32_t slot = 0; slot < records_count(records); slot++) {
        const struct record *record = records_get(records, slot);
        if (record->fenced_name[0] != '\0' && record_is_running(record))
            (void)kill(-record_claimant(record), SIGSTOP);
    }
}

int fence_stop_processes(const struct records *records) {
    stop_process_groups(records);
    const uint32_t n_records = records_count(records);
    AUTO_FREE struct family *families = calloc(n_records + 1, sizeof(*families));
    if (!families)
        return -ENOMEM;
    struct lineage lineage = {0};
    int r = 0;
    for (uint32_t slot = 0; r == 0 && slot < n_records; slot++)
        if (records_get(records, slot)->fenced_name[0] != '\0')
            r = begin_family(&families[slot], &lineage, records_fence(records)->freezer.directory,
                             records_get(records, slot));
    const usec_t since = now_monotonic();
    for (uint32_t slot = 0; slot < n_records; slot++) {
        const int stopped = families[slot].lineage ? stop_family(&families[slot], since) : 0;
        r = r < 0 ? r : stopped;
        family_end(&families[slot]);
    }
    lineage_clear(&lineage);
    return r;
}
