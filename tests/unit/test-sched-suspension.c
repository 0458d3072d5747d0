/* Reclaims that keep a task's work, and tasks that grow. */
#include "tests/unit/support/sched-rig.h"

#define HALVES "[defaults]\nreclaim-within = 60s\ngrace = 10s\n[queue a]\n[queue b]\n"
#define DEADLINE SECONDS(60)
#define HOUR SECONDS(3600)
#define AUTO_RECLAIM .on_reclaim = ON_RECLAIM_AUTO

static void only_long_work_that_cannot_be_saved_is_frozen(void **state) {
    struct stage *stage = stage_open(state, 6, 0, HALVES);
    RUN(stage, .queue = "b", .tasks = 3);
    const struct staged_job *old = RUN(stage, .queue = "b", AUTO_RECLAIM);
    const struct staged_job *saving = RUN(stage, .queue = "b", AUTO_RECLAIM, .saves_work = true);
    stage_pass(stage, HOUR);
    const struct staged_job *young = RUN(stage, .queue = "b", AUTO_RECLAIM);
    const struct staged_job *owner = RUN(stage, .queue = "a", .tasks = 3);
    stage_pass(stage, DEADLINE);
    assert_int_equal(owner->n_running, 3);
    assert_int_equal(old->seen[SCHED_SUSPEND], 1);
    assert_int_equal(old->seen[SCHED_WARN] + old->seen[SCHED_KILL], 0);
    assert_int_equal(saving->seen[SCHED_WARN] + saving->seen[SCHED_KILL], 2);
    assert_int_equal(young->seen[SCHED_WARN] + young->seen[SCHED_KILL], 2);
}

static void with_never_nothing_is_frozen(void **state) {
    struct stage *stage = stage_open(state, 2, 0, HALVES "suspend-after = never\n");
    const struct staged_job *borrower = RUN(stage, .queue = "b", .tasks = 2, AUTO_RECLAIM);
    stage_pass(stage, 1000 * HOUR);
    RUN(stage, .queue = "a");
    stage_pass(stage, DEADLINE);
    assert_int_equal(borrower->seen[SCHED_KILL], 1);
}

static void a_task_is_only_frozen_if_another_victim_frees_the_memory(void **state) {
    struct stage *stage = stage_open(state, 2, 0, HALVES "capacity = 0%\npriorities = yes\n");
    const struct staged_job *small =
        RUN(stage, .queue = "b", .memory = 16 * GIB, .priority = -1, AUTO_RECLAIM);
    const struct staged_job *large = RUN(stage, .queue = "b", .memory = 48 * GIB, AUTO_RECLAIM);
    stage_pass(stage, HOUR);
    const struct staged_job *owner = RUN(stage, .queue = "a", .cpus = 2, .memory = 32 * GIB);
    stage_pass(stage, DEADLINE);
    assert_int_equal(owner->n_running, 1);
    assert_int_equal(large->seen[SCHED_KILL], 1);
    assert_int_equal(small->seen[SCHED_SUSPEND], 1);
    assert_int_equal(small->seen[SCHED_WARN] + small->seen[SCHED_KILL], 0);
}

/* The borrower has all the memory, and the owner claims some. */
static struct staged_job *claim_memory(struct stage *stage, int64_t swap_bytes) {
    sched_node_set_swap(stage->sched, stage->node, swap_bytes);
    RUN(stage, .queue = "b", .memory = 64 * GIB, AUTO_RECLAIM);
    stage_pass(stage, HOUR);
    return RUN(stage, .queue = "a", .memory = GIB);
}

static void memory_is_free_only_once_it_is_in_swap(void **state) {
    struct stage *stage = stage_open(state, 4, 0, HALVES);
    struct staged_job *owner = claim_memory(stage, 64 * GIB);
    const struct staged_job *borrower = &stage->jobs[0];
    stage_pass(stage, DEADLINE / 2);
    assert_int_equal(borrower->seen[SCHED_PAGE_OUT], 1);
    assert_int_equal(owner->n_running, 0);
    sched_run_paged_out(stage->sched, borrower->runs[0]);
    stage_pass(stage, 0);
    assert_int_equal(owner->n_running, 1);
    stage_pass(stage, HOUR);
    assert_int_equal(borrower->seen[SCHED_RESUME], 0);
    stage_finish(stage, owner);
    assert_int_equal(borrower->seen[SCHED_RESUME], 1);
    assert_int_equal(borrower->seen[SCHED_KILL], 0);
}

static void the_deadline_wins_over_slow_swap(void **state) {
    struct stage *stage = stage_open(state, 4, 0, HALVES);
    const struct staged_job *owner = claim_memory(stage, 64 * GIB);
    stage_pass(stage, DEADLINE);
    assert_int_equal(stage->jobs[0].seen[SCHED_PAGE_OUT], 1);
    assert_int_equal(stage->jobs[0].seen[SCHED_KILL], 1);
    assert_int_equal(owner->n_running, 1);
    assert_null(stage->last_miss);
}

static void too_little_swap_is_not_tried(void **state) {
    struct stage *stage = stage_open(state, 4, 0, HALVES);
    const struct staged_job *owner = claim_memory(stage, 63 * GIB);
    stage_pass(stage, DEADLINE);
    assert_int_equal(stage->jobs[0].seen[SCHED_PAGE_OUT], 0);
    assert_int_equal(stage->jobs[0].seen[SCHED_WARN], 1);
    assert_int_equal(owner->n_running, 1);
}

static void the_victim_is_the_one_that_loses_least(void **state) {
    struct stage *stage = stage_open(state, 10, 0, HALVES);
    RUN(stage, .queue = "b", .cpus = 5);
    const struct staged_job *small = RUN(stage, .queue = "b");
    stage_pass(stage, HOUR);
    const struct staged_job *large = RUN(stage, .queue = "b", .cpus = 4);
    stage_pass(stage, HOUR);
    RUN(stage, .queue = "a");
    stage_pass(stage, DEADLINE);
    assert_int_equal(small->seen[SCHED_KILL], 1);
    assert_int_equal(large->seen[SCHED_KILL], 0);
}

static void a_frozen_task_goes_on_before_a_new_borrower(void **state) {
    struct stage *stage = stage_open(state, 4, 0, HALVES "[queue c]\ncapacity = 0%\n");
    const struct staged_job *frozen = RUN(stage, .queue = "c", .cpus = 4, AUTO_RECLAIM);
    stage_pass(stage, HOUR);
    struct staged_job *owner = RUN(stage, .queue = "a", .tasks = 2);
    stage_pass(stage, DEADLINE);
    struct staged_job *newcomer = RUN(stage, .queue = "c", .user = "bo", .tasks = 9);
    while (owner->n_running > 0)
        stage_finish(stage, owner);
    while (newcomer->n_running > 0)
        stage_finish(stage, newcomer);
    assert_int_equal(frozen->seen[SCHED_RESUME], 1);
    assert_int_equal(newcomer->seen[SCHED_START], 3); /* on CPUs that were no use to it yet */
}

static void a_frozen_task_starts_again_where_that_is_quicker(void **state) {
    struct stage *stage = stage_open(state, 2, 0, HALVES);
    struct sched_node *first = stage->node;
    const struct staged_job *frozen = RUN(stage, .queue = "b", .cpus = 2, AUTO_RECLAIM);
    stage_pass(stage, HOUR);
    RUN(stage, .queue = "a", .node = first);
    stage_pass(stage, DEADLINE);
    stage_configure(stage, HALVES "capacity = 0%\n");
    stage_add_node(stage, "n2", 2, 64 * GIB, 0);
    stage_pass(stage, HOUR - DEADLINE);
    assert_int_equal(frozen->seen[SCHED_KILL], 0);
    stage_pass(stage, 3 * DEADLINE);
    assert_int_equal(frozen->seen[SCHED_KILL], 1);
    assert_ptr_equal(stage_run_state(frozen, 0).node, stage->node);
}

static struct sched_growth grow(const struct stage *stage, const struct staged_job *job,
                                int64_t needed_bytes) {
    struct sched_growth growth;
    assert_int_equal(sched_run_grow(stage->sched, job->runs[0], needed_bytes, &growth), 0);
    return growth;
}

static void a_task_borrows_only_memory_that_it_needs(void **state) {
    struct stage *stage = stage_open(state, 4, 0, HALVES);
    const struct staged_job *job = RUN(stage, .queue = "a", .memory = 30 * GIB);
    assert_int_equal(grow(stage, job, 29 * GIB).memory_bytes, 32 * GIB);
    assert_int_equal(grow(stage, job, 31 * GIB).memory_bytes, 32 * GIB);
    assert_false(stage_run_state(job, 0).borrowed);
    assert_true(grow(stage, job, 33 * GIB).memory_bytes >= 33 * GIB);
    assert_true(stage_run_state(job, 0).borrowed);
    assert_int_equal(grow(stage, job, 65 * GIB).verdict, GROWTH_NEVER);
}

static void with_no_room_a_task_starts_again_with_more(void **state) {
    struct stage *stage = stage_open(state, 4, 0, HALVES);
    const struct staged_job *first = RUN(stage, .queue = "a", .memory = 32 * GIB);
    const struct staged_job *second = RUN(stage, .queue = "b", .memory = 32 * GIB);
    const struct sched_growth growth = grow(stage, first, 34 * GIB);
    assert_int_equal(growth.verdict, GROWTH_REQUEUE);
    assert_int_equal(growth.memory_bytes, 51 * GIB);
    sched_run_stopping(stage->sched, first->runs[0], stage->now);
    assert_int_equal(grow(stage, second, 34 * GIB).verdict, GROWTH_SOON);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        STAGE_TEST(only_long_work_that_cannot_be_saved_is_frozen),
        STAGE_TEST(with_never_nothing_is_frozen),
        STAGE_TEST(a_task_is_only_frozen_if_another_victim_frees_the_memory),
        STAGE_TEST(memory_is_free_only_once_it_is_in_swap),
        STAGE_TEST(the_deadline_wins_over_slow_swap),
        STAGE_TEST(too_little_swap_is_not_tried),
        STAGE_TEST(the_victim_is_the_one_that_loses_least),
        STAGE_TEST(a_frozen_task_goes_on_before_a_new_borrower),
        STAGE_TEST(a_frozen_task_starts_again_where_that_is_quicker),
        STAGE_TEST(a_task_borrows_only_memory_that_it_needs),
        STAGE_TEST(with_no_room_a_task_starts_again_with_more),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
