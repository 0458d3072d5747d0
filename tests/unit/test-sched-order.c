/* Who runs: shares, borrowing, users, priorities, reservations and the window. */
#include "tests/unit/support/sched-rig.h"

#define HALVES "[queue a]\n[queue b]\n"

static void unset_queues_split_what_is_left(void **state) {
    const struct stage *stage = stage_open(
        state, 16, 0, "[queue a]\ncapacity = 25%\n[queue b]\n[queue c]\n[queue d]\n[queue e]\n");
    assert_int_equal(stage_queue(stage, "e").bounds.share, 187500000);
    assert_int_equal(stage_queue(stage, "b").bounds.guarantee.amount[RESOURCE_CPUS], 3 * MILLI);
}

#define WEIGHTS "[queue a]\nweight = 3\n[queue b]\nweight = 2\n[queue c]\nweight = 5\n"

static void assert_cpus(const struct stage *stage, const char *path, int64_t cpus) {
    assert_int_equal(stage_queue(stage, path).bounds.guarantee.amount[RESOURCE_CPUS], cpus * MILLI);
}

static void weights_follow_a_new_sibling(void **state) {
    struct stage *stage = stage_open(state, 100, 0, WEIGHTS);
    assert_cpus(stage, "a", 30);
    assert_cpus(stage, "b", 20);
    assert_cpus(stage, "c", 50);
    stage_configure(stage, WEIGHTS "[queue d]\nweight = 10\n");
    assert_cpus(stage, "a", 15);
    assert_cpus(stage, "b", 10);
    assert_cpus(stage, "c", 25);
    assert_cpus(stage, "d", 50);
}

static void one_queue_fills_an_idle_machine(void **state) {
    struct stage *stage = stage_open(state, 4, 0, HALVES);
    assert_int_equal(RUN(stage, .queue = "a", .tasks = 10)->n_running, 4);
    assert_int_equal(stage_queue(stage, "a").borrowed.amount[RESOURCE_CPUS], 2 * MILLI);
    assert_int_equal(stage_queue(stage, "a").waiting.amount[RESOURCE_CPUS], 6 * MILLI);
}

static void a_guarantee_below_one_task_still_borrows(void **state) {
    struct stage *stage = stage_open(state, 4, 0, "[queue a]\ncapacity = 10%\n[queue b]\n");
    assert_int_equal(RUN(stage, .queue = "a", .tasks = 10)->n_running, 4);
    assert_true(stage->admission.borrows_only);
}

static void idle_capacity_is_lent_in_proportion_to_guarantees(void **state) {
    struct stage *stage = stage_open(
        state, 16, 0,
        "[queue a]\nweight = 3\n[queue b]\n[queue c]\nweight = 4\n[queue z]\ncapacity = 0%\n");
    const struct staged_job *z = SUBMIT(stage, .queue = "z", .tasks = 50);
    struct staged_job *b = SUBMIT(stage, .queue = "b", .tasks = 50);
    struct staged_job *a = RUN(stage, .queue = "a", .tasks = 50);
    for (int i = 0; i < 20; i++) {
        assert_int_equal(a->n_running, 12);
        assert_int_equal(b->n_running, 4);
        stage_finish(stage, i % 3 ? a : b);
    }
    assert_int_equal(z->seen[SCHED_START], 0);
}

static void two_users_share_a_borrowing_queue(void **state) {
    struct stage *stage = stage_open(state, 4, 0, "[defaults]\nmin-user-share = 25%\n" HALVES);
    const struct staged_job *first = SUBMIT(stage, .queue = "a", .user = "ann", .tasks = 10);
    assert_int_equal(RUN(stage, .queue = "a", .user = "bob", .tasks = 10)->n_running, 2);
    assert_int_equal(first->n_running, 2);
}

static void the_user_limit_falls_to_its_minimum(void **state) {
    static const char *const USERS[] = {"u1", "u2", "u3", "u4", "u5"};
    static const int LIMITS[] = {0, 0, 6, 4, 3, 3};
    struct stage *stage = stage_open(state, 12, 0, "[queue a]\nmin-user-share = 25%\n");
    for (int n_users = 2; n_users <= 5; n_users++) {
        struct staged_job *jobs = &stage->jobs[stage->n_jobs];
        for (int i = 0; i < n_users; i++)
            SUBMIT(stage, .queue = "a", .user = USERS[i], .tasks = 20);
        stage_pass(stage, 0);
        for (int i = 0; i < n_users; i++) {
            assert_int_equal(jobs[i].n_running, i < 4 ? LIMITS[n_users] : 0);
            stage_withdraw(stage, &jobs[i]);
        }
        for (int i = 0; i < n_users; i++)
            while (jobs[i].n_running > 0)
                stage_finish(stage, &jobs[i]);
    }
}

static void a_newcomer_gets_the_next_free_slots(void **state) {
    struct stage *stage = stage_open(state, 4, 0, "");
    struct staged_job *old = RUN(stage, .user = "ann", .tasks = 20);
    const struct staged_job *new = RUN(stage, .user = "bob", .tasks = 20);
    for (int i = 1; i <= 4; i++) {
        stage_pass(stage, SECONDS(10));
        stage_finish(stage, old);
        assert_int_equal(new->n_running, MIN(i, 2));
    }
}

static void a_user_s_weight_scales_their_share(void **state) {
    struct stage *stage = stage_open(state, 12, 0, "[user ann]\nweight = 2\n");
    const struct staged_job *heavy = SUBMIT(stage, .user = "ann", .tasks = 20);
    assert_int_equal(RUN(stage, .user = "bob", .tasks = 20)->n_running, 4);
    assert_int_equal(heavy->n_running, 8);
}

static void user_max_has_overrides(void **state) {
    struct stage *stage =
        stage_open(state, 12, 0,
                   "[queue a]\nuser-max = 25%\n[queue a.x]\n[user bob in a]\nuser-max.cpus = 5\n");
    assert_int_equal(RUN(stage, .queue = "x", .user = "ann", .tasks = 20)->n_running, 3);
    assert_int_equal(RUN(stage, .queue = "x", .user = "bob", .tasks = 20)->n_running, 5);
}

static void the_allotment_holds_across_queues(void **state) {
    struct stage *stage = stage_open(state, 8, 0, "[scheduler]\nallotment.cpus = 3\n" HALVES);
    struct staged_job *first = RUN(stage, .queue = "a", .tasks = 2, .no_preempt = true);
    const struct staged_job *second = RUN(stage, .queue = "b", .tasks = 4, .no_preempt = true);
    assert_int_equal(second->n_running, 1);
    assert_int_equal(stage_why(stage, second).reason, WAIT_ALLOTMENT);
    stage_finish(stage, first);
    assert_int_equal(second->n_running, 2);
}

static void priority_orders_waiting_jobs_only_where_it_is_on(void **state) {
    struct stage *stage = stage_open(state, 1, 0, "[queue default]\npriorities = yes\n");
    struct staged_job *low = RUN(stage, .tasks = 3);
    struct staged_job *high = RUN(stage, .tasks = 3, .priority = 5);
    assert_int_equal(low->n_running, 1);
    stage_finish(stage, low);
    assert_int_equal(high->n_running, 1);
    stage_configure(stage, "[queue default]\n");
    stage_finish(stage, high);
    assert_int_equal(low->n_running, 1);
}

static void a_wait_for_gpus_does_not_idle_the_cpus(void **state) {
    struct stage *stage = stage_open(state, 64, 4, "");
    assert_int_equal(RUN(stage, .tasks = 20, .gpus_milli = MILLI)->n_running, 4);
    assert_int_equal(RUN(stage, .tasks = 3, .cpus = 16)->n_running, 3);
}

static void a_large_task_gets_through_a_stream_of_small_ones(void **state) {
    struct stage *stage = stage_open(state, 64, 4, "");
    struct staged_job *running = RUN(stage, .tasks = 4, .gpus_milli = MILLI);
    const struct staged_job *large = RUN(stage, .user = "bob", .gpus_milli = 4 * MILLI);
    const struct staged_job *stream = RUN(stage, .tasks = 1000000, .gpus_milli = MILLI);
    for (int i = 0; i < 4; i++)
        stage_finish(stage, running);
    assert_int_equal(large->n_running, 1);
    assert_int_equal(stream->seen[SCHED_START], 0);
}

/* Each round ends a small task, whose place the next one would take if nothing stopped it. */
static void assert_gets_through(struct stage *stage, struct staged_job *stream,
                                const struct staged_job *large) {
    for (int round = 0; round < 20 && large->n_running == 0; round++) {
        stage_pass(stage, SECONDS(100));
        stage_finish(stage, stream);
    }
    assert_int_equal(large->n_running, 1);
}

static void a_large_task_does_not_starve_under_a_ceiling(void **state) {
    struct stage *stage = stage_open(state, 8, 0, "[queue a]\nmax-capacity = 50%\n[queue b]\n");
    struct staged_job *stream = RUN(stage, .queue = "a", .tasks = 1000000);
    assert_gets_through(stage, stream, RUN(stage, .queue = "a", .user = "bob", .cpus = 4));
}

static void a_large_task_does_not_starve_behind_another_s_reservation(void **state) {
    struct stage *stage = stage_open(state, 5, 4, "[queue a]\ncapacity = 80%\n[queue b]\n");
    RUN(stage, .queue = "b", .tasks = 2, .gpus_milli = 4 * MILLI);
    struct staged_job *stream = RUN(stage, .queue = "a", .tasks = 1000000);
    assert_gets_through(stage, stream, RUN(stage, .queue = "a", .user = "bob", .cpus = 4));
}

static void a_short_task_passes_a_reservation(void **state) {
    struct stage *stage = stage_open(state, 4, 0, "");
    struct staged_job *first = RUN(stage, .cpus = 2, .time = SECONDS(100));
    const struct staged_job *large = RUN(stage, .cpus = 4);
    const struct staged_job *too_long = RUN(stage, .time = SECONDS(101));
    struct staged_job *short_enough = RUN(stage, .time = SECONDS(100));
    assert_int_equal(short_enough->n_running, 1);
    assert_int_equal(stage_why(stage, too_long).reason, WAIT_RESERVATION);
    assert_int_equal(stage_why(stage, too_long).ahead_job, 2);
    stage_finish(stage, first);
    stage_finish(stage, short_enough);
    assert_int_equal(large->n_running, 1);
}

static void fractions_share_devices(void **state) {
    struct stage *stage = stage_open(state, 16, 4, "");
    const struct staged_job *job = RUN(stage, .tasks = 13, .gpus_milli = 333);
    assert_int_equal(job->n_running, 12);
    for (int i = 0; i < 12; i++)
        assert_int_equal(stage_run_state(job, i).devices.mask[GPU], 1U << (i / 3));
}

static void a_fraction_goes_to_the_fullest_device_that_fits(void **state) {
    struct stage *stage = stage_open(state, 16, 2, "");
    RUN(stage, .gpus_milli = 500);
    RUN(stage, .gpus_milli = 700);
    assert_int_equal(stage_run_state(RUN(stage, .gpus_milli = 200), 0).devices.mask[GPU], 2);
    assert_int_equal(stage_why(stage, RUN(stage, .gpus_milli = 600)).reason, WAIT_FRAGMENTED);
}

static void an_exclusive_task_has_a_node_to_itself(void **state) {
    struct stage *stage = stage_open(state, 4, 2, "");
    struct staged_job *small = RUN(stage, .tasks = 1);
    const struct staged_job *whole = RUN(stage, .exclusive = true);
    const struct staged_job *later = RUN(stage, .tasks = 1);
    stage_finish(stage, small);
    assert_int_equal(stage_run_state(whole, 0).devices.mask[GPU], 3);
    assert_int_equal(later->n_running, 0);
}

static void an_array_keeps_to_its_throttle(void **state) {
    struct stage *stage = stage_open(state, 4, 0, "");
    struct staged_job *job = RUN(stage, .tasks = 10, .at_once = 2);
    assert_int_equal(stage_why(stage, job).reason, WAIT_THROTTLE);
    assert_int_equal(sched_job_dequeue(stage->sched, job->handle, 3, 5), 0);
    stage_finish(stage, job);
    stage_finish(stage, job);
    assert_int_equal(job->n_running, 2);
    assert_int_equal(stage_run_state(job, 0).task, 2);
    assert_int_equal(stage_run_state(job, 1).task, 8);
}

static void a_retry_may_ask_for_more_memory(void **state) {
    struct stage *stage = stage_open(state, 1, 0, "");
    struct staged_job *job = RUN(stage, .tasks = 2);
    stage_finish(stage, job);
    assert_int_equal(sched_job_enqueue(stage->sched, job->handle, 0, 1, GIB), 0);
    stage_finish(stage, job);
    assert_int_equal(stage_run_state(job, 0).booked.amount[RESOURCE_MEMORY], GIB);
}

static void more_shapes_than_classes_keep_their_order(void **state) {
    struct stage *stage = stage_open(state, 1, 0, "");
    for (int i = 0; i < 200; i++)
        RUN(stage, .memory = (1 + i * 7 % 200) * MIB);
    for (int i = 0; i < 200; i++)
        stage_finish(stage, &stage->jobs[i]);
    assert_int_equal(stage_queue(stage, "default").n_waiting_tasks, 0);
}

static void the_window_holds_the_users_whose_turn_is_next(void **state) {
    static const char *const USERS[] = {"u1", "u2", "u3"};
    struct stage *stage =
        stage_open(state, 1, 0, "[queue default]\nmin-user-share = 100%\npriorities = yes\n");
    RUN(stage, .user = "owner");
    for (int i = 0; i < 12; i++)
        RUN(stage, .user = USERS[i / 4]);
    const struct staged_job *fourth = RUN(stage, .user = "u4");
    assert_int_equal(stage_queue(stage, "default").n_initialized_jobs, 6);
    for (int i = 0; i < 12; i++)
        assert_int_equal(stage->jobs[1 + i].is_initialized, i % 4 < 2);
    assert_false(fourth->is_initialized);

    struct sched_job_spec spec;
    sched_job_get_spec(fourth->handle, &spec);
    spec.priority = 1;
    assert_int_equal(sched_job_update(stage->sched, fourth->handle, &spec), 0);
    stage_pass(stage, 0);
    assert_true(fourth->is_initialized);
    assert_false(stage->jobs[9].is_initialized);

    stage_configure(stage, "[queue default]\ninit-jobs-per-user = 3\n");
    stage_pass(stage, 0);
    assert_int_equal(stage_queue(stage, "default").n_initialized_jobs, 10);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        STAGE_TEST(unset_queues_split_what_is_left),
        STAGE_TEST(weights_follow_a_new_sibling),
        STAGE_TEST(one_queue_fills_an_idle_machine),
        STAGE_TEST(a_guarantee_below_one_task_still_borrows),
        STAGE_TEST(idle_capacity_is_lent_in_proportion_to_guarantees),
        STAGE_TEST(two_users_share_a_borrowing_queue),
        STAGE_TEST(the_user_limit_falls_to_its_minimum),
        STAGE_TEST(a_newcomer_gets_the_next_free_slots),
        STAGE_TEST(a_user_s_weight_scales_their_share),
        STAGE_TEST(user_max_has_overrides),
        STAGE_TEST(the_allotment_holds_across_queues),
        STAGE_TEST(priority_orders_waiting_jobs_only_where_it_is_on),
        STAGE_TEST(a_wait_for_gpus_does_not_idle_the_cpus),
        STAGE_TEST(a_large_task_gets_through_a_stream_of_small_ones),
        STAGE_TEST(a_large_task_does_not_starve_under_a_ceiling),
        STAGE_TEST(a_large_task_does_not_starve_behind_another_s_reservation),
        STAGE_TEST(a_short_task_passes_a_reservation),
        STAGE_TEST(fractions_share_devices),
        STAGE_TEST(a_fraction_goes_to_the_fullest_device_that_fits),
        STAGE_TEST(an_exclusive_task_has_a_node_to_itself),
        STAGE_TEST(an_array_keeps_to_its_throttle),
        STAGE_TEST(a_retry_may_ask_for_more_memory),
        STAGE_TEST(more_shapes_than_classes_keep_their_order),
        STAGE_TEST(the_window_holds_the_users_whose_turn_is_next),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
