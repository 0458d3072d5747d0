#include "agent/outside/oom-marks.h"

#include "agent/monitor/process.h"
#include "base/macro.h"
#include "base/oom-score.h"

/* A shell, sshd or a new tmux has less of its own, and its death would free nothing. */
#define SMALL_BYTES (4 * MIB)

/* Logins have 0, a user's systemd 100 and its services 200. Their marks are x81, x82 and x83, where
 * x is the level. A process with any other score has chosen it, and keeps it. */
enum {
    STEP = 100,
    N_USUAL_SCORES = 3,
    FIRST_MARK = 81,
    PER_MILLE = 1000,
};

/* The score that it has without a mark. */
static int unmarked(int score) {
    const int position = score % STEP - FIRST_MARK;
    return position >= 0 && position < N_USUAL_SCORES ? position * STEP : score;
}

static int marked(int score, int level) {
    const int usual = unmarked(score);
    const bool is_usual = usual >= 0 && usual < N_USUAL_SCORES * STEP && usual % STEP == 0;
    return is_usual ? level * STEP + FIRST_MARK + usual / STEP : score;
}

/* The highest that keeps a process of this size behind the smallest borrowed task. */
static int level_for(int64_t bytes, int64_t machine_bytes) {
    const int64_t size = mul_div(bytes, PER_MILLE, machine_bytes);
    return (int)MAX((OOM_SCORE_BORROWED - size - FIRST_MARK - N_USUAL_SCORES) / STEP, 0);
}

static bool is_large(int proc_fd, pid_t pid, struct process_memory *ret_memory) {
    return process_read_memory(proc_fd, pid, ret_memory) == 0 &&
           ret_memory->anonymous_bytes >= SMALL_BYTES;
}

bool oom_marks_set(int proc_fd, const pid_t *pids, size_t n_pids, const struct mark_terms *terms) {
    struct process_memory memory;
    int64_t total_bytes = 0;
    int64_t largest_bytes = 0;
    for (size_t i = 0; i < n_pids; i++) {
        if (!is_large(proc_fd, pids[i], &memory))
            continue;
        total_bytes += memory.resident_bytes;
        largest_bytes = MAX(largest_bytes, memory.resident_bytes);
    }
    if (total_bytes == 0 || total_bytes < terms->least_bytes)
        return false;

    /* One level for all keeps the kernel's order among them, which is by size. */
    const int level = level_for(largest_bytes + terms->available_bytes, terms->machine_bytes);
    for (size_t i = 0; i < n_pids; i++) {
        int score = 0;
        if (oom_score_read(pids[i], &score) < 0)
            continue;
        const int wanted =
            is_large(proc_fd, pids[i], &memory) ? marked(score, level) : unmarked(score);
        if (wanted != score)
            (void)oom_score_write(pids[i], wanted);
    }
    return true;
}

void oom_marks_clear(const pid_t *pids, size_t n_pids) {
    for (size_t i = 0; i < n_pids; i++) {
        int score = 0;
        if (oom_score_read(pids[i], &score) == 0 && score != unmarked(score))
            (void)oom_score_write(pids[i], unmarked(score));
    }
}

void oom_marks_clear_guarantee(const pid_t *pids, size_t n_pids) {
    for (size_t i = 0; i < n_pids; i++) {
        int score = 0;
        if (oom_score_read(pids[i], &score) == 0 && score == OOM_SCORE_GUARANTEED)
            (void)oom_score_write(pids[i], 0);
    }
}
