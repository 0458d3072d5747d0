/* What the kernel takes first when the machine runs out of memory. A borrowed task has the highest
 * OOM score and no protected page cache; a guaranteed one has the lowest score.
 *
 * The keeper gives a task its first score. This follows promotions, demotions and reloads, and
 * makes up for a keeper of an earlier release. */
#include "agent/node/internal.h"
#include "base/oom-score.h"
#include "base/text.h"

/* A task that ends sooner costs nothing here. */
#define FIRST_PASS_USEC (250 * USEC_PER_MSEC)
/* A fork that races with a pass keeps the old score, so passes are repeated, at doubling pauses,
 * until one finds every process right. A task that never stops ending processes gets a few. */
#define FIRST_PAUSE_USEC (50 * USEC_PER_MSEC)

enum {
    PASSES_MAX = 8
};

int precedence_score(const struct node *node, bool borrowed) {
    if (!outside_is_enforced(node->outside))
        return 0;
    return borrowed ? OOM_SCORE_BORROWED : OOM_SCORE_GUARANTEED;
}

int64_t precedence_booked_memory(void *userdata, const char *queue) {
    const struct node *node = userdata;
    int64_t bytes = 0;
    HASH_FOREACH (struct execution, execution, &node->executions, by_id) {
        const struct ledger *ledger = execution->ledger;
        if (ledger->phase == PHASE_LIVE && !ledger->borrowed &&
            (!queue || text_equal(queue, ledger_queue(ledger))))
            bytes += ledger_booked_memory(ledger);
    }
    return bytes;
}

/* False if a process lacked the score, or ended unseen: either may have left a child without it. */
static bool give_score(struct cgroup_task *cgroup, int score) {
    AUTO_FREE pid_t *pids = NULL;
    size_t n_pids = 0;
    bool were_right = cgroup_task_list(cgroup, &pids, &n_pids) >= 0;
    for (size_t i = 0; i < n_pids; i++) {
        int present = 0;
        if (oom_score_read(pids[i], &present) == 0 && present == score)
            continue;
        (void)oom_score_write(pids[i], score);
        were_right = false;
    }
    return were_right;
}

usec_t precedence_follow(struct execution *execution, usec_t now) {
    struct ledger *ledger = execution->ledger;
    struct precedence *state = &execution->precedence;
    const int score = precedence_score(execution->node, ledger->borrowed);
    if (score == 0 && ledger->oom_score == 0)
        return USEC_NEVER;
    if (state->next_pass == 0 || score != state->score) {
        const bool is_news = score != ledger->oom_score;
        *state = (struct precedence){
            .score = score, .next_pass = is_news ? now : ledger->started + FIRST_PASS_USEC};
    }
    if (now < state->next_pass)
        return state->next_pass;
    if (!execution->record->contained)
        return now + FIRST_PAUSE_USEC;

    if (score != 0)
        ledger->oom_score = score;
    if (state->n_passes == 0)
        (void)cgroup_task_protect(execution->cgroup,
                                  score == OOM_SCORE_BORROWED ? 0 : ledger->memory_bytes);
    if (give_score(execution->cgroup, score) || state->n_passes + 1 == PASSES_MAX) {
        ledger->oom_score = score;
        state->next_pass = USEC_NEVER;
    } else {
        state->next_pass = now + (FIRST_PAUSE_USEC << state->n_passes++);
    }
    return state->next_pass;
}
