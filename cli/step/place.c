/* How the steps of a task share its CPUs and GPUs, with no server and no file to clean up.
 *
 * Their ledger hangs on the task's first process, and so ends with the task. Each CPU and GPU is a
 * byte of one of its files in /proc, which a step locks for as long as it runs. The file is never
 * written, and only its owner can open it. The count of steps has to outlast them, so it is kept in
 * that process's RLIMIT_LOCKS, which Linux stores and does not enforce. */
#include "base/cleanup.h"
#include "base/clock.h"
#include "cli/format/output.h"
#include "cli/step/processes.h"
#include "cli/step/step.h"
#include "cli/step/variables.h"

#include <fcntl.h>
#include <string.h>
#include <sys/resource.h>

#define RETRY_INTERVAL (20 * USEC_PER_MSEC)

/* The ranges of bytes, each of RANGE_BYTES. */
enum range {
    RANGE_MUTEX,
    RANGE_LINES, /* a byte for each size of step: only the first in line looks for room */
    RANGE_CPUS,
    RANGE_GPUS,
    RANGE_COUNT,
};

enum {
    RANGE_BYTES = 1 << 20,
    COUNT_BITS = 32,
};

/* The steps inside a step have ranges of their own, or they would wait for it for ever. */
static off_t offset_of(enum range range) {
    const off_t scope = range == RANGE_MUTEX ? 0 : enclosing_step_id() + 1;
    return (scope * RANGE_COUNT + range) * RANGE_BYTES;
}

static bool set_lock(int fd, int command, short type, off_t start, off_t length) {
    struct flock lock = {.l_type = type, .l_start = start, .l_len = length};
    return fcntl(fd, command, &lock) == 0;
}

static void wait_for_lock(int fd, enum range range, int position) {
    (void)set_lock(fd, F_OFD_SETLKW, F_WRLCK, offset_of(range) + position, 1);
}

static void unlock(int fd, enum range range) {
    (void)set_lock(fd, F_OFD_SETLK, F_UNLCK, offset_of(range), RANGE_BYTES);
}

/* `ret_positions` may be NULL. */
static bool lock_some(int fd, enum range range, int wanted, int total, int *ret_positions) {
    const off_t offset = offset_of(range);
    int count = 0;
    for (int i = 0; count < wanted && i < total; i++) {
        if (!set_lock(fd, F_OFD_SETLK, F_WRLCK, offset + i, 1))
            continue;
        if (ret_positions)
            ret_positions[count] = i;
        count++;
    }
    return count == wanted;
}

/* The count is stored below the process's id, which tells it from a limit that was inherited. Where
 * it cannot be stored, our own id is at least distinct. */
static int64_t count_step(pid_t first) {
    struct rlimit limit;
    if (prlimit(first, RLIMIT_LOCKS, NULL, &limit) < 0)
        return getpid();
    const rlim_t none = (rlim_t)first << COUNT_BITS;
    const rlim_t count = limit.rlim_cur >> COUNT_BITS == (rlim_t)first ? limit.rlim_cur - none : 0;
    limit.rlim_cur = none + count + 1;
    return prlimit(first, RLIMIT_LOCKS, &limit, NULL) < 0 ? getpid() : (int64_t)count;
}

static bool try_to_take(struct step_place *place, const struct task_booking *booking,
                        const struct step_demand *demand, pid_t first) {
    const int fd = place->ledger_fd;
    wait_for_lock(fd, RANGE_MUTEX, 0);
    const bool has_room = demand->overlaps || fd < 0 ||
                          (lock_some(fd, RANGE_CPUS, demand->cpus, booking->cpus, NULL) &&
                           lock_some(fd, RANGE_GPUS, demand->gpus, booking->gpus, place->gpus));
    if (has_room) {
        place->id = fd < 0 ? getpid() : count_step(first);
    } else {
        unlock(fd, RANGE_CPUS);
        unlock(fd, RANGE_GPUS);
    }
    unlock(fd, RANGE_MUTEX);
    return has_room;
}

static void open_ledger(struct step_place *place, const struct step_demand *demand, pid_t first) {
    place->n_gpus = demand->gpus;
    place->gpus = must(calloc((size_t)demand->gpus + 1, sizeof(int)));
    for (int i = 0; i < demand->gpus; i++)
        place->gpus[i] = i;
    place->ledger_fd = open(scratch_format("/proc/%d/clear_refs", first), O_WRONLY | O_CLOEXEC);
    if (place->ledger_fd < 0 && !demand->overlaps)
        print_note("Cannot see the task's other steps, so this one does not wait for them: %s.",
                   strerror(errno));
}

bool step_place_take(struct step_place *place, const struct task_booking *booking,
                     const struct step_demand *demand, usec_t deadline) {
    const pid_t first = find_first_process_of_task();
    open_ledger(place, demand, first);
    if (deadline == USEC_NEVER && !demand->overlaps)
        wait_for_lock(place->ledger_fd, RANGE_LINES,
                      (demand->gpus * (booking->cpus + 1) + demand->cpus) % RANGE_BYTES);
    bool has_room;
    while (!(has_room = try_to_take(place, booking, demand, first)) && now_monotonic() < deadline)
        (void)usleep(RETRY_INTERVAL);
    unlock(place->ledger_fd, RANGE_LINES);
    return has_room;
}

void step_place_release(struct step_place *place) {
    close_fd(&place->ledger_fd);
    free(MOVE(place->gpus));
}
