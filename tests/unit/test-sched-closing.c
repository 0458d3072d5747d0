/* What a node takes ahead of a maintenance window. */
#include "tests/unit/support/sched-rig.h"

#define HALVES "[defaults]\nreclaim-within = 60s\ngrace = 10s\n[queue a]\n[queue b]\n"
#define HOURS(count) SECONDS((count)*3600)

static void close_in(struct stage *stage, usec_t duration) {
    sched_node_set_closing(stage->sched, stage->node, usec_add(stage->now, duration));
    stage_pass(stage, 0);
}

static void a_task_that_is_kept_back_blocks_nobody(void **state) {
    struct stage *stage = stage_open(state, 4, 0, "[queue a]\n");
    close_in(stage, HOURS(1));
    RUN(stage, .queue = "a", .time = SECONDS(60));
    const struct staged_job *big = RUN(stage, .queue = "a", .cpus = 4, .time = HOURS(2));
    const struct staged_job *small = RUN(stage, .queue = "a", .tasks = 3, .time = HOURS(1));
    assert_int_equal(small->n_running, 3);
    assert_int_equal(big->seen[SCHED_RESERVE] + big->seen[SCHED_CLAIM], 0);
    assert_int_equal(stage_why(stage, big).reason, WAIT_MAINTENANCE);
}

static void a_task_with_no_limit_starts_until_the_last_hours(void **state) {
    struct stage *stage = stage_open(state, 4, 0, "[queue a]\n");
    close_in(stage, HOURS(500));
    stage_pass(stage, HOURS(496));
    assert_int_equal(RUN(stage, .queue = "a")->n_running, 1);
    stage_pass(stage, SECONDS(1));
    const struct staged_job *late = RUN(stage, .queue = "a");
    assert_int_equal(late->n_running, 0);
    close_in(stage, USEC_NEVER);
    assert_int_equal(late->n_running, 1);
}

static void a_reservation_ends_when_its_task_no_longer_fits_in_time(void **state) {
    struct stage *stage = stage_open(state, 4, 0, "[queue a]\n");
    close_in(stage, HOURS(3));
    RUN(stage, .queue = "a", .time = HOURS(3));
    assert_int_equal(RUN(stage, .queue = "a", .cpus = 4, .time = HOURS(2))->seen[SCHED_RESERVE], 1);
    stage_pass(stage, HOURS(1));
    assert_int_equal(stage_queue(stage, "a").n_waiting_tasks, 1);
    stage_pass(stage, SECONDS(1));
    assert_int_equal(RUN(stage, .queue = "a", .time = HOURS(2) - SECONDS(1))->n_running, 1);
}

static void nobody_is_reclaimed_for_a_task_that_would_start_too_late(void **state) {
    struct stage *stage = stage_open(state, 4, 0, HALVES);
    const struct staged_job *borrower = RUN(stage, .queue = "b", .tasks = 4);
    close_in(stage, HOURS(1) + SECONDS(55));
    const struct staged_job *late = RUN(stage, .queue = "a", .time = HOURS(1));
    stage_pass(stage, SECONDS(120));
    assert_int_equal(borrower->seen[SCHED_WARN] + borrower->seen[SCHED_KILL], 0);
    assert_int_equal(late->seen[SCHED_MISS] + late->n_running, 0);
    const struct staged_job *brief = RUN(stage, .queue = "a", .time = SECONDS(600));
    stage_pass(stage, SECONDS(60));
    assert_int_equal(brief->n_running, 1);
}

static void a_claim_moves_to_a_node_that_stays_open(void **state) {
    struct stage *stage = stage_open(state, 4, 0, HALVES);
    stage_add_node(stage, "second", 4, 64 * GIB, 0);
    stage_configure(stage, HALVES "capacity = 0%\n");
    RUN(stage, .queue = "b", .tasks = 8);
    const struct staged_job *owner = RUN(stage, .queue = "a", .tasks = 4, .time = HOURS(2));
    close_in(stage, HOURS(1));
    stage_pass(stage, SECONDS(60));
    assert_int_equal(owner->n_running, 4);
    for (int i = 0; i < owner->n_running; i++)
        assert_ptr_not_equal(stage_run_state(owner, i).node, stage->node);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        STAGE_TEST(a_task_that_is_kept_back_blocks_nobody),
        STAGE_TEST(a_task_with_no_limit_starts_until_the_last_hours),
        STAGE_TEST(a_reservation_ends_when_its_task_no_longer_fits_in_time),
        STAGE_TEST(nobody_is_reclaimed_for_a_task_that_would_start_too_late),
        STAGE_TEST(a_claim_moves_to_a_node_that_stays_open),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
