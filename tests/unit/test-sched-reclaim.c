/* Who gives capacity back, and when. */
#include "tests/unit/support/sched-rig.h"

#include <string.h>

#define TIMES "[defaults]\nreclaim-within = 60s\ngrace = 10s\n"
#define HALVES TIMES "[queue a]\n[queue b]\n"
#define DEADLINE SECONDS(60)

static void the_owner_gets_its_share_by_the_deadline_and_no_sooner(void **state) {
    struct stage *stage = stage_open(state, 4, 0, HALVES);
    const struct staged_job *borrower = RUN(stage, .queue = "b", .tasks = 10);
    const struct staged_job *owner = RUN(stage, .queue = "a", .tasks = 4);
    stage_pass(stage, DEADLINE - SECONDS(1));
    assert_int_equal(borrower->seen[SCHED_WARN], 2);
    assert_int_equal(borrower->seen[SCHED_KILL], 0);
    stage_pass(stage, SECONDS(1));
    assert_int_equal(owner->n_running, 2);
    assert_int_equal(borrower->last_seen[SCHED_KILL] - borrower->last_seen[SCHED_WARN],
                     SECONDS(10));
    stage_pass(stage, 10 * DEADLINE);
    assert_int_equal(borrower->seen[SCHED_KILL], 2);
    assert_null(stage->last_miss);
}

static void short_tasks_do_not_keep_putting_the_deadline_off(void **state) {
    struct stage *stage = stage_open(state, 16, 0, HALVES);
    const struct staged_job *borrower = RUN(stage, .queue = "b", .tasks = 14);
    struct staged_job *owner = RUN(stage, .queue = "a", .tasks = 1000);
    for (uint32_t ended = 0; ended < 9; ended++) {
        stage_pass(stage, SECONDS(5));
        assert_int_equal(stage_run_state(owner, 0).task, ended);
        stage_finish(stage, owner);
    }
    stage_pass(stage, DEADLINE - stage->now);
    assert_int_equal(owner->n_running, 8);
    assert_int_equal(borrower->last_seen[SCHED_KILL] - borrower->last_seen[SCHED_WARN],
                     SECONDS(10));
    assert_null(stage->last_miss);
}

static void an_entitled_task_starts_before_a_reserving_borrower(void **state) {
    struct stage *stage = stage_open(state, 4, 0, HALVES);
    struct staged_job *first = RUN(stage, .queue = "a", .cpus = 2);
    const struct staged_job *large = RUN(stage, .queue = "b", .cpus = 4);
    const struct staged_job *entitled = RUN(stage, .queue = "a");
    stage_finish(stage, first);
    assert_int_equal(entitled->n_running, 1);
    assert_int_equal(large->seen[SCHED_START], 0);
}

static void only_a_queue_over_its_guarantee_gives(void **state) {
    struct stage *stage =
        stage_open(state, 4, 0, TIMES "[queue a]\nweight = 2\n[queue b]\n[queue c]\n");
    const struct staged_job *third = RUN(stage, .queue = "c");
    const struct staged_job *first = RUN(stage, .queue = "a", .tasks = 3);
    RUN(stage, .queue = "b", .tasks = 10);
    stage_pass(stage, 10 * DEADLINE);
    assert_int_equal(first->seen[SCHED_KILL], 1);
    assert_int_equal(third->seen[SCHED_WARN] + third->seen[SCHED_KILL], 0);
}

static void one_task_dies_for_one(void **state) {
    struct stage *stage =
        stage_open(state, 6, 0, TIMES "[queue a]\nweight = 3\n[queue b]\n[queue c]\n[queue d]\n");
    const struct staged_job *b = RUN(stage, .queue = "b", .tasks = 2);
    const struct staged_job *c = RUN(stage, .queue = "c", .tasks = 2);
    const struct staged_job *d = RUN(stage, .queue = "d", .tasks = 2);
    const struct staged_job *owner = RUN(stage, .queue = "a");
    stage_pass(stage, DEADLINE);
    assert_int_equal(owner->n_running, 1);
    assert_int_equal(b->seen[SCHED_KILL] + c->seen[SCHED_KILL] + d->seen[SCHED_KILL], 1);
}

static void siblings_give_in_proportion_to_their_excess(void **state) {
    struct stage *stage =
        stage_open(state, 12, 0, TIMES "[queue a]\nweight = 4\n[queue b]\n[queue c]\n");
    const struct staged_job *b = RUN(stage, .queue = "b", .tasks = 8);
    const struct staged_job *c = RUN(stage, .queue = "c", .tasks = 4);
    RUN(stage, .queue = "a", .tasks = 4);
    stage_pass(stage, DEADLINE);
    assert_int_equal(b->seen[SCHED_KILL], 3);
    assert_int_equal(c->seen[SCHED_KILL], 1);
}

static void a_subtree_within_its_guarantee_gives_last(void **state) {
    struct stage *stage =
        stage_open(state, 12, 0, TIMES "[queue a]\n[queue p.x]\n[queue p.y]\n[queue z]\n");
    const struct staged_job *inner = RUN(stage, .queue = "x", .tasks = 4);
    const struct staged_job *outer = RUN(stage, .queue = "z", .tasks = 8);
    RUN(stage, .queue = "a", .tasks = 4);
    stage_pass(stage, DEADLINE);
    assert_int_equal(inner->seen[SCHED_KILL], 0);
    assert_int_equal(outer->seen[SCHED_KILL], 4);
}

static void victims_go_by_priority_then_user_then_work_lost(void **state) {
    struct stage *stage = stage_open(
        state, 5, 0, TIMES "[queue a]\ncapacity = 100%\n[queue b]\nmin-user-share = 100%\n");
    const struct staged_job *low = RUN(stage, .queue = "b", .user = "cat", .priority = -1);
    const struct staged_job *old = RUN(stage, .queue = "b", .user = "ann", .tasks = 2);
    stage_pass(stage, SECONDS(1));
    const struct staged_job *young = RUN(stage, .queue = "b", .user = "ann");
    const struct staged_job *poor = RUN(stage, .queue = "b", .user = "bob");
    RUN(stage, .queue = "a");
    stage_pass(stage, DEADLINE);
    assert_int_equal(low->n_running, 0);
    RUN(stage, .queue = "a");
    stage_pass(stage, DEADLINE);
    assert_int_equal(young->n_running, 0);
    assert_int_equal(old->n_running + poor->n_running, 3);
}

static void a_cancelled_claim_signals_nothing(void **state) {
    struct stage *stage = stage_open(state, 4, 0, HALVES);
    const struct staged_job *borrower = RUN(stage, .queue = "b", .tasks = 4);
    const struct staged_job *owner = RUN(stage, .queue = "a", .tasks = 2);
    stage_pass(stage, SECONDS(40));
    stage_withdraw(stage, owner);
    stage_pass(stage, DEADLINE);
    assert_int_equal(owner->seen[SCHED_UNCLAIM], 2);
    assert_int_equal(borrower->seen[SCHED_WARN] + borrower->seen[SCHED_KILL], 0);
}

static void a_warned_victim_is_pardoned_when_its_kill_was_due(void **state) {
    struct stage *stage = stage_open(state, 4, 0, HALVES);
    const struct staged_job *borrower = RUN(stage, .queue = "b", .tasks = 4);
    const struct staged_job *owner = RUN(stage, .queue = "a");
    stage_pass(stage, SECONDS(55));
    stage_withdraw(stage, owner);
    stage_pass(stage, DEADLINE);
    assert_int_equal(borrower->n_running, 4);
    assert_int_equal(borrower->last_seen[SCHED_PARDON] - borrower->last_seen[SCHED_WARN],
                     SECONDS(10));
}

static void a_task_that_never_fitted_its_guarantee_is_reclaimed(void **state) {
    struct stage *stage = stage_open(state, 4, 0, HALVES);
    const struct staged_job *borrower = RUN(stage, .queue = "b", .cpus = 3);
    const struct staged_job *owner = RUN(stage, .queue = "a", .cpus = 2);
    stage_pass(stage, DEADLINE);
    assert_int_equal(borrower->n_running, 0);
    assert_int_equal(owner->n_running, 1);
}

static void a_later_start_does_not_void_a_claim(void **state) {
    struct stage *stage =
        stage_open(state, 5, 2, TIMES "[queue a]\ncapacity.cpus = 2\n[queue b]\n");
    RUN(stage, .queue = "b", .tasks = 2, .gpus_milli = MILLI);
    const struct staged_job *first = RUN(stage, .queue = "a", .cpus = 2, .gpus_milli = MILLI);
    assert_true(stage_run_state(RUN(stage, .queue = "a"), 0).borrowed);
    stage_pass(stage, DEADLINE);
    assert_false(stage_run_state(first, 0).borrowed);
}

static void resources_are_held_for_a_claim(void **state) {
    struct stage *stage = stage_open(state, 4, 2, HALVES);
    RUN(stage, .queue = "b", .tasks = 2, .gpus_milli = MILLI);
    const struct staged_job *first = RUN(stage, .queue = "a", .cpus = 2, .gpus_milli = MILLI);
    const struct staged_job *second = RUN(stage, .queue = "a");
    assert_int_equal(second->n_running, 0);
    stage_pass(stage, DEADLINE);
    assert_int_equal(first->n_running, 1);
    assert_true(second->n_running == 0 || stage_run_state(second, 0).borrowed);
}

static void headroom_is_taken_under_the_ceiling(void **state) {
    struct stage *stage = stage_open(state, 8, 0,
                                     TIMES "[queue p]\nmax-capacity = 50%\n[queue p.a]\n[queue "
                                           "p.b]\n[queue x]\n[queue x.a]\n[queue x.idle]\n");
    const struct staged_job *sibling = RUN(stage, .queue = "p.a", .tasks = 8);
    const struct staged_job *outsider = RUN(stage, .queue = "x.a", .tasks = 8);
    const struct staged_job *owner = RUN(stage, .queue = "p.b", .tasks = 2);
    stage_pass(stage, DEADLINE);
    assert_int_equal(owner->n_running, 2);
    assert_int_equal(sibling->seen[SCHED_KILL], 2);
    assert_int_equal(outsider->seen[SCHED_KILL], 0);
}

static void user_max_limits_what_is_reclaimed(void **state) {
    struct stage *stage =
        stage_open(state, 8, 0, TIMES "[queue a]\nuser-max.cpus = 1\n[queue b]\n");
    const struct staged_job *borrower = RUN(stage, .queue = "b", .tasks = 8);
    RUN(stage, .queue = "a", .tasks = 4);
    stage_pass(stage, 10 * DEADLINE);
    assert_int_equal(borrower->seen[SCHED_KILL], 1);
}

static void a_lack_of_gpus_costs_only_a_gpu_task(void **state) {
    struct stage *stage = stage_open(state, 16, 2, HALVES);
    const struct staged_job *gpu = RUN(stage, .queue = "b", .tasks = 2, .gpus_milli = MILLI);
    const struct staged_job *cpu = RUN(stage, .queue = "b", .tasks = 12);
    RUN(stage, .queue = "a", .gpus_milli = MILLI);
    stage_pass(stage, DEADLINE);
    assert_int_equal(gpu->seen[SCHED_KILL], 1);
    assert_int_equal(cpu->seen[SCHED_KILL], 0);
}

static void a_task_too_big_for_the_guarantee_hides_no_other(void **state) {
    struct stage *stage = stage_open(state, 6, 0, HALVES);
    RUN(stage, .queue = "b", .tasks = 6);
    RUN(stage, .queue = "a", .cpus = 4);
    const struct staged_job *second = RUN(stage, .queue = "a", .cpus = 3);
    stage_pass(stage, DEADLINE);
    assert_int_equal(second->n_running, 1);
}

static void a_large_victim_spares_a_small_one(void **state) {
    struct stage *stage = stage_open(state, 5, 0, TIMES "[queue a]\ncapacity = 100%\n[queue b]\n");
    const struct staged_job *large = RUN(stage, .queue = "b", .cpus = 4);
    const struct staged_job *small = RUN(stage, .queue = "b");
    SUBMIT(stage, .queue = "a");
    RUN(stage, .queue = "a", .cpus = 3);
    stage_pass(stage, DEADLINE);
    assert_int_equal(large->seen[SCHED_KILL], 1);
    assert_int_equal(small->seen[SCHED_WARN] + small->seen[SCHED_KILL], 0);
}

static void a_deadline_of_zero_kills_at_once(void **state) {
    struct stage *stage = stage_open(state, 2, 0, "[queue a]\nreclaim-within = 0\n[queue b]\n");
    const struct staged_job *borrower = RUN(stage, .queue = "b", .tasks = 2);
    assert_int_equal(RUN(stage, .queue = "a")->n_running, 1);
    assert_int_equal(borrower->seen[SCHED_WARN], 0);
}

static void a_large_victim_gets_a_longer_teardown(void **state) {
    struct stage *stage = stage_open(state, 2, 0, HALVES);
    const struct staged_job *borrower = RUN(stage, .queue = "b", .cpus = 2, .memory = 60 * GIB);
    RUN(stage, .queue = "a");
    stage_pass(stage, DEADLINE);
    assert_int_equal(borrower->last_seen[SCHED_KILL], DEADLINE - SECONDS(3));
}

/* The caller sleeps through the kill, through the kill and the deadline, or through the deadline
 * alone. A delay that ends before the kill is due is not blamed. */
static void a_miss_is_blamed_on_a_late_agent(void **state) {
    static const struct {
        usec_t asleep;
        usec_t awake;
        const char *cause;
    } naps[] = {
        {DEADLINE - SECONDS(5), DEADLINE - USEC_PER_MSEC, "the agent itself was late"},
        {DEADLINE - SECONDS(5), DEADLINE + SECONDS(1), "the agent itself was late"},
        {DEADLINE - USEC_PER_MSEC, DEADLINE + SECONDS(1), "the agent itself was late"},
        {SECONDS(1), DEADLINE - SECONDS(5), "torn down"},
    };
    for (size_t i = 0; i < ARRAY_SIZE(naps); i++) {
        assert_int_equal(stage_teardown(state), 0);
        assert_int_equal(stage_setup(state), 0);
        struct stage *stage = stage_open(state, 4, 0, HALVES);
        stage->kills_hang = true;
        RUN(stage, .queue = "b", .tasks = 4);
        RUN(stage, .queue = "a");
        stage_pass(stage, naps[i].asleep);
        stage->now = naps[i].awake;
        stage_pass(stage, SECONDS(10));
        assert_non_null(strstr(stage->last_miss, naps[i].cause));
    }
}

static void a_slow_victim_costs_no_second_and_the_miss_says_why(void **state) {
    struct stage *stage = stage_open(state, 4, 0, HALVES);
    stage->kills_hang = true;
    const struct staged_job *borrower = RUN(stage, .queue = "b", .tasks = 4);
    const struct staged_job *owner = RUN(stage, .queue = "a");
    stage_pass(stage, DEADLINE + SECONDS(5));
    assert_int_equal(borrower->seen[SCHED_KILL], 1);
    assert_int_equal(owner->seen[SCHED_MISS], 1);
    assert_non_null(strstr(stage->last_miss, "torn down"));

    sched_run_stuck(stage->sched, borrower->runs[3]);
    stage_pass(stage, 0);
    assert_int_equal(borrower->seen[SCHED_KILL], 2);
    assert_int_equal(stage_why(stage, owner).stuck, MILLI);
}

static void a_task_that_is_being_cancelled_counts_or_is_hurried(void **state) {
    struct stage *stage = stage_open(state, 4, 0, HALVES);
    const struct staged_job *soon = RUN(stage, .queue = "b", .tasks = 3);
    const struct staged_job *late = RUN(stage, .queue = "b");
    sched_run_stopping(stage->sched, soon->runs[2], SECONDS(30));
    sched_run_stopping(stage->sched, late->runs[0], SECONDS(300));
    RUN(stage, .queue = "a", .tasks = 2);
    stage_pass(stage, DEADLINE);
    assert_int_equal(soon->seen[SCHED_WARN] + soon->seen[SCHED_KILL], 0);
    assert_int_equal(late->seen[SCHED_KILL], 1);
}

static void a_suspended_task_is_thawed_ahead_of_its_queue(void **state) {
    struct stage *stage = stage_open(state, 2, 0, HALVES);
    const struct staged_job *borrower =
        RUN(stage, .queue = "b", .tasks = 5, .on_reclaim = ON_RECLAIM_SUSPEND);
    struct staged_job *owner = RUN(stage, .queue = "a");
    stage_pass(stage, DEADLINE);
    assert_true(stage_run_state(borrower, 1).suspended);
    assert_int_equal(stage_queue(stage, "b").used.amount[RESOURCE_MEMORY], 2 * MIB);
    stage_finish(stage, owner);
    assert_int_equal(borrower->seen[SCHED_RESUME], 1);
    assert_int_equal(borrower->seen[SCHED_START], 2);
    assert_int_equal(borrower->seen[SCHED_WARN] + borrower->seen[SCHED_KILL], 0);
}

static void a_suspended_task_still_gives_its_memory(void **state) {
    struct stage *stage = stage_open(state, 4, 0, HALVES);
    const struct staged_job *borrower =
        RUN(stage, .queue = "b", .cpus = 4, .memory = 60 * GIB, .on_reclaim = ON_RECLAIM_SUSPEND);
    RUN(stage, .queue = "a");
    stage_pass(stage, DEADLINE);
    assert_true(stage_why(stage, borrower).suspended);
    const struct staged_job *owner = RUN(stage, .queue = "a", .memory = 8 * GIB);
    stage_pass(stage, DEADLINE);
    assert_int_equal(borrower->seen[SCHED_KILL], 1);
    assert_int_equal(owner->n_running, 1);
}

static void observe_only_names_each_victim_once(void **state) {
    struct stage *stage = stage_open(state, 4, 0, "[scheduler]\nobserve-only = yes\n" HALVES);
    const struct staged_job *borrower = RUN(stage, .queue = "b", .tasks = 4);
    RUN(stage, .queue = "a");
    stage_pass(stage, 2 * DEADLINE);
    const struct staged_job *owner = RUN(stage, .queue = "a");
    stage_pass(stage, 2 * DEADLINE);
    assert_int_equal(borrower->seen[SCHED_OBSERVE], 2);
    assert_int_equal(borrower->seen[SCHED_WARN] + borrower->seen[SCHED_KILL], 0);
    stage_configure(stage, HALVES);
    stage_pass(stage, 0);
    assert_int_equal(owner->n_running, 1);
}

static void pressure_evicts_borrowers_one_at_a_time(void **state) {
    struct stage *stage = stage_open(state, 4, 0, HALVES);
    const struct staged_job *job = RUN(stage, .queue = "b", .tasks = 4);
    sched_node_set_pressure(stage->sched, stage->node, true, stage->now);
    stage_pass(stage, SECONDS(1));
    assert_int_equal(job->n_running, 3);
    stage_pass(stage, SECONDS(100));
    assert_int_equal(job->n_running, 2);
    assert_int_equal(stage_why(stage, job).reason, WAIT_PRESSURE);
    sched_node_set_pressure(stage->sched, stage->node, false, stage->now);
    stage_pass(stage, SECONDS(59));
    assert_int_equal(job->n_running, 2);
    stage_pass(stage, SECONDS(1));
    assert_int_equal(job->n_running, 4);
}

static void a_removed_queue_drains_and_gives_way(void **state) {
    struct stage *stage = stage_open(state, 4, 0, HALVES);
    const struct staged_job *old = RUN(stage, .queue = "b", .tasks = 2);
    stage_configure(stage, TIMES "[queue a]\n");
    stage_pass(stage, 10 * DEADLINE);
    assert_int_equal(old->seen[SCHED_DEMOTE], 2);
    assert_int_equal(stage_queue(stage, "b").n_running_tasks, 2);
    assert_int_equal(sched_queue_grace(stage->sched, "b"), SECONDS(10));
    assert_null(SUBMIT(stage, .queue = "b"));
    const struct staged_job *owner = RUN(stage, .queue = "a", .tasks = 4);
    stage_pass(stage, DEADLINE);
    assert_int_equal(owner->n_running, 4);
    sched_job_remove(stage->sched, old->handle);
    assert_null(stage_queue(stage, "b").path);
}

static void nothing_dies_when_no_victims_would_help(void **state) {
    struct stage *stage = stage_open(state, 4, 0, HALVES);
    RUN(stage, .queue = "b", .tasks = 2, .no_preempt = true);
    const struct staged_job *borrower = RUN(stage, .queue = "b", .tasks = 2);
    stage_configure(stage, TIMES "[queue a]\ncapacity = 75%\n[queue b]\n");
    const struct staged_job *owner = RUN(stage, .queue = "a", .cpus = 3);
    stage_pass(stage, 2 * DEADLINE);
    assert_int_equal(borrower->seen[SCHED_WARN] + borrower->seen[SCHED_KILL], 0);
    assert_true(stage_why(stage, owner).claim_has_no_plan);
    assert_non_null(strstr(stage->last_miss, "may not be reclaimed"));
}

static void victims_are_on_one_node_where_the_task_then_fits(void **state) {
    struct stage *stage = stage_open(state, 4, 0, HALVES);
    RUN(stage, .queue = "b", .tasks = 2, .no_preempt = true);
    stage_add_node(stage, "n2", 4, 64 * GIB, 0);
    const struct staged_job *borrower = RUN(stage, .queue = "b", .tasks = 6);
    const struct staged_job *owner = RUN(stage, .queue = "a", .cpus = 4);
    stage_pass(stage, DEADLINE);
    assert_ptr_equal(stage_run_state(owner, 0).node, stage->node);
    assert_int_equal(borrower->seen[SCHED_KILL], 4);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        STAGE_TEST(the_owner_gets_its_share_by_the_deadline_and_no_sooner),
        STAGE_TEST(only_a_queue_over_its_guarantee_gives),
        STAGE_TEST(short_tasks_do_not_keep_putting_the_deadline_off),
        STAGE_TEST(an_entitled_task_starts_before_a_reserving_borrower),
        STAGE_TEST(one_task_dies_for_one),
        STAGE_TEST(siblings_give_in_proportion_to_their_excess),
        STAGE_TEST(a_subtree_within_its_guarantee_gives_last),
        STAGE_TEST(victims_go_by_priority_then_user_then_work_lost),
        STAGE_TEST(a_cancelled_claim_signals_nothing),
        STAGE_TEST(a_warned_victim_is_pardoned_when_its_kill_was_due),
        STAGE_TEST(a_task_that_never_fitted_its_guarantee_is_reclaimed),
        STAGE_TEST(a_later_start_does_not_void_a_claim),
        STAGE_TEST(resources_are_held_for_a_claim),
        STAGE_TEST(headroom_is_taken_under_the_ceiling),
        STAGE_TEST(user_max_limits_what_is_reclaimed),
        STAGE_TEST(a_lack_of_gpus_costs_only_a_gpu_task),
        STAGE_TEST(a_task_too_big_for_the_guarantee_hides_no_other),
        STAGE_TEST(a_large_victim_spares_a_small_one),
        STAGE_TEST(a_deadline_of_zero_kills_at_once),
        STAGE_TEST(a_large_victim_gets_a_longer_teardown),
        STAGE_TEST(a_miss_is_blamed_on_a_late_agent),
        STAGE_TEST(a_slow_victim_costs_no_second_and_the_miss_says_why),
        STAGE_TEST(a_task_that_is_being_cancelled_counts_or_is_hurried),
        STAGE_TEST(a_suspended_task_is_thawed_ahead_of_its_queue),
        STAGE_TEST(a_suspended_task_still_gives_its_memory),
        STAGE_TEST(observe_only_names_each_victim_once),
        STAGE_TEST(pressure_evicts_borrowers_one_at_a_time),
        STAGE_TEST(a_removed_queue_drains_and_gives_way),
        STAGE_TEST(nothing_dies_when_no_victims_would_help),
        STAGE_TEST(victims_are_on_one_node_where_the_task_then_fits),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
