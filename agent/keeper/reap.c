#include "agent/keeper/reap.h"

#include "base/clock.h"
#include "base/crash.h"

#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/wait.h>

enum {
    RUSAGE_BLOCK_BYTES = 512
};

static usec_t usec_of(struct timeval time) {
    return time.tv_sec * USEC_PER_SEC + time.tv_usec;
}

bool reap_peek(struct ended_child *ret_child) {
    siginfo_t info = {0};
    struct rusage usage = {0};
    /* glibc's waitid() hides the last argument. */
    if (syscall(SYS_waitid, P_ALL, 0, &info, WEXITED | WNOHANG | WNOWAIT, &usage) < 0 ||
        info.si_pid == 0)
        return false;
    const bool exited = info.si_code == CLD_EXITED;
    ret_child->pid = info.si_pid;
    ret_child->end = (struct process_end){
        .realtime = now_realtime(),
        .cpu_time = usec_of(usage.ru_utime) + usec_of(usage.ru_stime),
        .peak_resident_bytes = usage.ru_maxrss * KIB,
        .read_bytes = (int64_t)usage.ru_inblock * RUSAGE_BLOCK_BYTES,
        .written_bytes = (int64_t)usage.ru_oublock * RUSAGE_BLOCK_BYTES,
        .exit_code = exited ? info.si_status : -1,
        .signal = exited ? 0 : info.si_status,
    };
    return true;
}

static bool note_end(struct record *record, const struct ended_child *child) {
    if (record_claimant(record) == child->pid && record->state == PROCESS_RUNNING) {
        CRASH_POINT("keeper-exit-seen");
        record->end = child->end;
        record->state = PROCESS_ENDED;
        CRASH_POINT("keeper-exit-recorded");
        return true;
    }
    int32_t writer = child->pid;
    return record->note_writer == writer &&
           atomic_compare_exchange_strong(&record->note_writer, &writer, -1);
}

/* The agent reuses slots, so the search is as long as the number of tasks that run at once. */
bool reap_finish(const struct records *records, const struct ended_child *child,
                 uint32_t *ret_slot) {
    const uint32_t count = records_count(records);
    uint32_t slot = 0;
    while (slot < count && !note_end(records_get(records, slot), child))
        slot++;
    (void)waitpid(child->pid, NULL, WNOHANG);
    *ret_slot = slot;
    return slot < count;
}
