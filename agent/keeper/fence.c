#include "agent/keeper/fence.h"

#include "agent/keeper/fence-signals.h"
#include "base/clock.h"

#include <stdio.h>
#include <string.h>
#include <sys/timerfd.h>

/* Repeating the freeze makes up for one that failed, or that raced with a thaw. */
#define REPEAT_USEC USEC_PER_SEC

bool fence_is_due(const struct records *records) {
    const usec_t due = records_fence(records)->due;
    return due != 0 && now_boottime() >= due;
}

bool fence_holds(const struct records *records, const struct record *record) {
    return record->fenced_name[0] != '\0' && fence_is_due(records);
}

void fence_mark(struct record *record) {
    usec_t unmarked = 0;
    (void)atomic_compare_exchange_strong(&record->fenced_since, &unmarked, now_monotonic());
}

static bool arm(const struct fence_timer *timer, usec_t moment) {
    const struct itimerspec setting = {
        .it_value = {moment / USEC_PER_SEC, moment % USEC_PER_SEC * 1000}};
    return timerfd_settime(timer->fd, TFD_TIMER_ABSTIME, &setting, NULL) == 0;
}

bool fence_timer_update(struct fence_timer *timer, const struct records *records) {
    const usec_t due = records_fence(records)->due;
    if (due == timer->armed_for)
        return true;
    /* This clock goes on while the machine sleeps, as the cluster's does. */
    if (timer->fd < 0)
        timer->fd = timerfd_create(CLOCK_BOOTTIME, TFD_CLOEXEC | TFD_NONBLOCK);
    if (timer->fd < 0 || !arm(timer, due))
        return false;
    timer->armed_for = due;
    return true;
}

struct names {
    const char **sorted;
    size_t count;
};

static int compare_names(const void *a, const void *b) {
    return strcmp(*(const char *const *)a, *(const char *const *)b);
}

static bool is_among(void *userdata, const char *name) {
    const struct names *names = userdata;
    return bsearch(&name, names->sorted, names->count, sizeof(name), compare_names) != NULL;
}

static int freeze_all(const struct records *records, const struct cgroup_freezer *freezer) {
    const uint32_t n_records = records_count(records);
    AUTO_FREE const char **sorted = calloc(n_records, sizeof(*sorted));
    if (!sorted)
        return -ENOMEM;
    struct names names = {sorted, 0};
    for (uint32_t slot = 0; slot < n_records; slot++)
        if (records_get(records, slot)->fenced_name[0] != '\0')
            sorted[names.count++] = records_get(records, slot)->fenced_name;
    qsort(sorted, names.count, sizeof(*sorted), compare_names);
    return cgroup_freezer_sweep(freezer, is_among, &names);
}

static void mark_all(const struct records *records) {
    for (uint32_t slot = 0; slot < records_count(records); slot++)
        if (records_get(records, slot)->fenced_name[0] != '\0')
            fence_mark(records_get(records, slot));
}

bool fence_timer_expire(struct fence_timer *timer, const struct records *records) {
    uint64_t n_expiries;
    if (timer->fd >= 0 && read(timer->fd, &n_expiries, sizeof(n_expiries)) < 0 && errno != EAGAIN)
        return false;
    if (!fence_is_due(records))
        return false;
    /* Marked before and after: neither a crash of ours, nor an agent that lifts the fence just now,
     * may leave a task frozen without a mark. */
    mark_all(records);
    const struct cgroup_freezer *freezer = &records_fence(records)->freezer;
    const int r =
        freezer->version != 0 ? freeze_all(records, freezer) : fence_stop_processes(records);
    mark_all(records);
    if (r < 0)
        (void)fprintf(stderr, "capsched-keeper: Cannot freeze all tasks at the fence: %s\n",
                      strerror(-r));
    if (timer->fd >= 0)
        (void)arm(timer, now_boottime() + REPEAT_USEC);
    return true;
}
