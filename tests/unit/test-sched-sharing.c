/* Users' parts, whole units, turns, and the estimate of a start. */
#include "sched/recent.h"
#include "tests/unit/support/sched-rig.h"

#define DEADLINE SECONDS(300)
#define HOUR SECONDS(3600)
#define DAY (24 * HOUR)
#define THREE_TEAMS                                                                                \
    "[queue a]\ncapacity = 50%\n[queue b]\ncapacity = 30%\n[queue c]\ncapacity = 20%\n"

static int count_working(const struct staged_job *job) {
    int count = 0;
    for (int i = 0; i < job->n_running; i++)
        count += !stage_run_state(job, i).suspended;
    return count;
}

/* Ann has filled the node for an hour when Bob comes. Returns Bob's job at the deadline. */
static struct staged_job *come_second(struct stage *stage, struct order order) {
    order.tasks = 40;
    assert_non_null(stage_submit(stage, &order));
    stage_pass(stage, HOUR);
    order.user = "bob";
    order.no_preempt = false;
    struct staged_job *late = stage_submit(stage, &order);
    stage_pass(stage, DEADLINE);
    return late;
}

static void a_second_user_has_half_by_the_deadline_and_no_work_is_lost(void **state) {
    struct stage *stage = stage_open(state, 12, 0, "");
    struct staged_job *late = come_second(stage, (struct order){0});
    struct staged_job *early = &stage->jobs[0];
    assert_int_equal(late->n_running, 6);
    assert_int_equal(count_working(early), 6);
    for (int i = 0; i < 20; i++) {
        stage_pass(stage, HOUR);
        stage_finish(stage, late);
        assert_int_equal(late->n_running, 6);
    }
    assert_int_equal(early->seen[SCHED_SUSPEND], 6);
    stage_withdraw(stage, late);
    while (late->n_running > 0)
        stage_finish(stage, late);
    assert_int_equal(count_working(early), 12);
    assert_int_equal(early->seen[SCHED_WARN] + early->seen[SCHED_KILL], 0);
}

static void weights_and_keys_decide_the_part(void **state) {
    static const struct {
        const char *configuration;
        bool no_preempt;
        int expected;
    } CASES[] = {
        {"[user bob]\nweight = 3\n", false, 9},
        {"[queue default]\nmin-user-share = 75%\n", false, 3},
        {"[queue default]\nmin-user-share = 100%\n", false, 0},
        {"[queue default]\npreemptible = no\n", false, 0},
        {"[queue default]\n[user bob in default]\nuser-max.cpus = 2\n", false, 2},
        {"", true, 0},
    };
    for (size_t i = 0; i < ARRAY_SIZE(CASES); i++) {
        struct stage *stage = stage_open(state, 12, 0, CASES[i].configuration);
        assert_int_equal(
            come_second(stage, (struct order){.no_preempt = CASES[i].no_preempt})->n_running,
            CASES[i].expected);
        assert_int_equal(stage_teardown(state) + stage_setup(state), 0);
    }
}

static void the_teammate_furthest_above_gives(void **state) {
    struct stage *stage = stage_open(state, 12, 0, "");
    const struct staged_job *poorer = RUN(stage, .user = "cat", .tasks = 5);
    const struct staged_job *richer = RUN(stage, .tasks = 7);
    RUN(stage, .user = "bob", .tasks = 2);
    stage_pass(stage, DEADLINE);
    assert_int_equal(count_working(richer), 5);
    assert_int_equal(count_working(poorer), 5);
}

static void a_large_task_gives_where_a_small_one_first_would_not_do(void **state) {
    struct stage *stage = stage_open(state, 12, 0, "[user bob]\nweight = 11\n");
    RUN(stage, .user = "bob", .cpus = 8);
    const struct staged_job *large = RUN(stage, .cpus = 3);
    const struct staged_job *small = RUN(stage, .cpus = 1);
    const struct staged_job *late = RUN(stage, .user = "bob", .cpus = 3);
    stage_pass(stage, DEADLINE);
    assert_int_equal(late->n_running, 1);
    assert_int_equal(count_working(large), 0);
    assert_int_equal(small->seen[SCHED_SUSPEND], 0);
}

static void borrowed_tasks_give_way_first_and_as_usual(void **state) {
    struct stage *stage = stage_open(state, 12, 0, "[queue a]\ncapacity = 75%\n[queue b]\n");
    assert_int_equal(come_second(stage, (struct order){.queue = "a"})->n_running, 6);
    assert_int_equal(stage->jobs[0].seen[SCHED_KILL], 3);
    assert_int_equal(stage->jobs[0].seen[SCHED_SUSPEND], 3);
}

static void a_user_of_short_tasks_gets_their_part_too(void **state) {
    struct stage *stage = stage_open(state, 12, 0, "");
    RUN(stage, .tasks = 11);
    struct staged_job *brief = RUN(stage, .user = "bob", .tasks = 1000);
    for (usec_t time = 0; time < DEADLINE; time += SECONDS(10)) {
        stage_pass(stage, SECONDS(10));
        stage_finish(stage, brief);
    }
    assert_int_equal(brief->n_running, 6);
}

static void outside_use_counts_toward_the_part(void **state) {
    struct stage *stage = stage_open(state, 12, 0, "");
    RUN(stage, .tasks = 40);
    const struct outside_holder login = {HOLDER_USER, "bob", "default", 4 * MILLI, 0, 0};
    assert_int_equal(
        sched_node_set_outside(stage->sched, stage->node,
                               &(struct outside_use){.holders = &login, .n_holders = 1}),
        0);
    const struct staged_job *late = RUN(stage, .user = "bob", .tasks = 40);
    stage_pass(stage, DEADLINE);
    /* They divide the 16 CPUs that the queue uses. */
    assert_int_equal(late->n_running, 4);
}

static void a_guaranteed_task_is_paged_out_for_memory_and_never_killed(void **state) {
    struct stage *stage = stage_open(state, 12, 0, "");
    const struct staged_job *late = come_second(stage, (struct order){.memory = 32 * GIB});
    const struct staged_job *early = &stage->jobs[0];
    assert_int_equal(late->n_running, 0);
    assert_int_equal(count_working(early), 2);

    /* No page-out finishes here, so each task is tried once. */
    sched_node_set_swap(stage->sched, stage->node, 64 * GIB);
    stage_pass(stage, DAY);
    assert_int_equal(early->seen[SCHED_PAGE_OUT], 2);
    assert_int_equal(count_working(early), 2);
    assert_int_equal(early->seen[SCHED_WARN] + early->seen[SCHED_KILL], 0);
}

static void a_gpu_comes_from_a_teammate_only_with_the_key(void **state) {
    struct stage *stage = stage_open(state, 12, 4, "");
    const struct staged_job *late = come_second(stage, (struct order){.gpus_milli = MILLI});
    assert_int_equal(late->n_running, 0);
    stage_configure(stage, "[queue default]\nkill-to-share = yes\n");
    stage_pass(stage, DEADLINE);
    assert_int_equal(late->n_running, 2);
    assert_int_equal(stage->jobs[0].seen[SCHED_WARN], 2);
}

static void a_queue_with_no_gpu_gets_one_that_can_be_spared(void **state) {
    struct stage *stage = stage_open(state, 12, 2, "[queue a]\n[queue b]\n[queue c]\n");
    const struct staged_job *first = RUN(stage, .queue = "a", .tasks = 9, .gpus_milli = MILLI);
    const struct staged_job *second = RUN(stage, .queue = "b", .tasks = 9, .gpus_milli = MILLI);
    const struct staged_job *third = RUN(stage, .queue = "c", .tasks = 9, .gpus_milli = MILLI);
    stage_pass(stage, DEADLINE);
    assert_int_equal(first->n_running, 1);
    assert_int_equal(second->n_running, 1);
    stage_pass(stage, 30 * DAY);
    assert_int_equal(third->n_running, 0);
    assert_int_equal(first->seen[SCHED_KILL] + second->seen[SCHED_KILL], 1);
}

/* Each job's tasks last so many hours. */
static void play_month(struct stage *stage, const int lengths[3], int ret_hours[3]) {
    int left = 0;
    stage_pass(stage, 0);
    for (int hour = 0; hour < 30 * 24; hour++) {
        size_t i = 0;
        while (i < 2 && stage->jobs[i].n_running == 0)
            i++;
        assert_int_equal(stage->jobs[i].n_running, 1);
        left = (left > 0 ? left : lengths[i]) - 1;
        ret_hours[i]++;
        stage_pass(stage, HOUR);
        if (left == 0)
            stage_finish(stage, &stage->jobs[i]);
    }
}

static void one_gpu_goes_round_by_the_guarantees(void **state) {
    struct stage *stage = stage_open(state, 12, 1, THREE_TEAMS);
    SUBMIT(stage, .queue = "a", .tasks = 1000, .gpus_milli = MILLI);
    SUBMIT(stage, .queue = "b", .tasks = 1000, .gpus_milli = MILLI);
    SUBMIT(stage, .queue = "c", .tasks = 1000, .gpus_milli = MILLI);
    int hours[3] = {0};
    play_month(stage, (const int[3]){1, 3, 12}, hours);
    assert_in_range(hours[0] * 100 / 720, 48, 52);
    assert_in_range(hours[1] * 100 / 720, 28, 32);
    assert_in_range(hours[2] * 100 / 720, 18, 22);
    assert_in_range(stage_queue(stage, "b").recent.amount[GPU], 270, 330);
}

static void week_long_tasks_get_no_more_than_their_share(void **state) {
    struct stage *stage = stage_open(state, 12, 1, THREE_TEAMS);
    SUBMIT(stage, .queue = "a", .tasks = 1000, .gpus_milli = MILLI);
    SUBMIT(stage, .queue = "b", .tasks = 1000, .gpus_milli = MILLI);
    SUBMIT(stage, .queue = "c", .tasks = 1000, .gpus_milli = MILLI);
    int hours[3] = {0};
    play_month(stage, (const int[3]){1, 1, 7 * 24}, hours);
    assert_int_equal(hours[2], 7 * 24);
}

static void using_an_idle_gpu_does_not_shut_a_queue_out(void **state) {
    struct stage *stage = stage_open(state, 12, 1, THREE_TEAMS);
    const struct staged_job *early =
        SUBMIT(stage, .queue = "a", .tasks = 2000, .gpus_milli = MILLI);
    int hours[3] = {0};
    play_month(stage, (const int[3]){1}, hours);
    struct staged_job *late = RUN(stage, .queue = "b", .tasks = 1000, .gpus_milli = MILLI);
    const int n_before = early->seen[SCHED_START];
    for (int hour = 0; hour < 24; hour++) {
        stage_pass(stage, HOUR);
        stage_finish(stage, late->n_running > 0 ? late : &stage->jobs[0]);
    }
    assert_in_range(early->seen[SCHED_START] - n_before, 4, 6);
}

static void no_turn_is_given_that_a_unit_would_take_back(void **state) {
    struct stage *stage = stage_open(state, 12, 2, THREE_TEAMS);
    const struct staged_job *large = RUN(stage, .queue = "a", .tasks = 9, .gpus_milli = MILLI);
    struct staged_job *small = RUN(stage, .queue = "c", .tasks = 1000, .gpus_milli = MILLI);
    for (int hour = 0; hour < 100; hour++) {
        stage_pass(stage, HOUR);
        stage_finish(stage, small);
    }
    assert_int_equal(large->seen[SCHED_KILL], 1);
}

static void a_teammate_s_large_tasks_wait_until_small_ones_have_had_as_much(void **state) {
    struct stage *stage = stage_open(state, 12, 4, "");
    struct staged_job *large = RUN(stage, .tasks = 9, .gpus_milli = 4 * MILLI);
    struct staged_job *small = RUN(stage, .user = "bob", .tasks = 1000, .gpus_milli = MILLI);
    stage_pass(stage, DAY);
    stage_finish(stage, large);
    int hours = 0;
    for (; large->n_running == 0; hours++) {
        stage_pass(stage, HOUR);
        for (int left = small->n_running; left > 0; left--)
            stage_finish(stage, small);
    }
    assert_in_range(hours, 21, 24);
}

static void teammates_share_one_gpu_by_time_and_not_by_tasks(void **state) {
    struct stage *stage = stage_open(state, 12, 1, "[user bob]\nweight = 3\n");
    SUBMIT(stage, .tasks = 1000, .gpus_milli = MILLI);
    SUBMIT(stage, .user = "bob", .tasks = 1000, .gpus_milli = MILLI);
    int hours[3] = {0};
    play_month(stage, (const int[3]){10, 1}, hours);
    assert_in_range(hours[0] * 100 / 720, 23, 27);
}

static void tasks_that_fill_the_node_take_turns_with_a_teammate_who_wants_no_gpu(void **state) {
    struct stage *stage = stage_open(state, 12, 2, "");
    SUBMIT(stage, .tasks = 1000, .cpus = 12, .gpus_milli = 2 * MILLI);
    SUBMIT(stage, .user = "bob", .tasks = 1000, .cpus = 12, .gpus_milli = 2 * MILLI);
    SUBMIT(stage, .user = "cat", .tasks = 1000, .cpus = 12);
    int hours[3] = {0};
    play_month(stage, (const int[3]){1, 1, 1}, hours);
    for (size_t i = 0; i < ARRAY_SIZE(hours); i++)
        assert_in_range(hours[i] * 100 / 720, 31, 35);
}

/* One is above their part of the CPUs, and the other of the memory. */
static void teammates_do_not_evict_each_other_for_different_resources(void **state) {
    struct stage *stage = stage_open(state, 24, 0, "[queue a]\nkill-to-share = yes\n[queue b]\n");
    RUN(stage, .queue = "b", .cpus = 12, .memory = 32 * GIB);
    const struct staged_job *ann =
        RUN(stage, .queue = "a", .tasks = 2, .cpus = 4, .memory = 7 * GIB);
    const struct staged_job *bob =
        RUN(stage, .queue = "a", .user = "bob", .tasks = 2, .cpus = 3, .memory = 10 * GIB);
    stage_pass(stage, DAY);
    assert_int_equal(ann->n_running + bob->n_running, 3);
    assert_in_range(ann->seen[SCHED_KILL] + bob->seen[SCHED_KILL], 0, 1);
}

static void a_turn_ends_only_late_and_only_where_work_is_kept(void **state) {
    struct stage *stage = stage_open(state, 12, 1, THREE_TEAMS);
    const struct staged_job *saving =
        RUN(stage, .queue = "a", .gpus_milli = MILLI, .saves_work = true);
    const struct staged_job *plain = RUN(stage, .queue = "b", .gpus_milli = MILLI);
    stage_pass(stage, 2 * HOUR);
    assert_int_equal(saving->seen[SCHED_WARN], 0);
    stage_pass(stage, 2 * DEADLINE);
    assert_int_equal(saving->seen[SCHED_KILL], 1);
    stage_pass(stage, 30 * DAY);
    assert_int_equal(plain->seen[SCHED_START], 1);
    assert_int_equal(plain->n_running, 1);
}

static void with_the_key_a_job_loses_work_to_a_turn_once(void **state) {
    struct stage *stage = stage_open(state, 12, 1, "[defaults]\nkill-to-share = yes\n" THREE_TEAMS);
    const struct staged_job *first = RUN(stage, .queue = "a", .gpus_milli = MILLI);
    const struct staged_job *second = RUN(stage, .queue = "b", .gpus_milli = MILLI);
    stage_pass(stage, 30 * DAY);
    assert_int_equal(first->seen[SCHED_KILL], 1);
    assert_int_equal(second->seen[SCHED_KILL], 1);
}

static void endless_whole_node_tasks_take_long_turns_frozen(void **state) {
    struct stage *stage = stage_open(state, 12, 0, "[queue a]\n[queue b]\n");
    const struct staged_job *first =
        RUN(stage, .queue = "a", .cpus = 12, .on_reclaim = ON_RECLAIM_AUTO);
    const struct staged_job *second =
        RUN(stage, .queue = "b", .cpus = 12, .on_reclaim = ON_RECLAIM_AUTO);
    stage_pass(stage, 90 * DAY);
    assert_in_range(first->seen[SCHED_SUSPEND], 5, 20);
    assert_in_range(stage_run_state(first, 0).suspended_for / DAY, 36, 54);
    assert_int_equal(first->seen[SCHED_KILL] + second->seen[SCHED_KILL], 0);
}

static void teammates_get_their_parts_while_a_long_task_keeps_a_large_one_out(void **state) {
    struct stage *stage = stage_open(state, 12, 0, "");
    struct staged_job *lasting = RUN(stage, .user = "ann");
    const struct staged_job *whole = RUN(stage, .user = "bob", .cpus = 12);
    struct staged_job *small = RUN(stage, .user = "cat", .tasks = 1000);
    stage_pass(stage, 2 * HOUR + DEADLINE);
    assert_int_equal(small->n_running, 4);
    stage_finish(stage, lasting);
    stage_pass(stage, DEADLINE);
    for (int left = small->n_running; left > 0; left--) {
        stage_finish(stage, small);
        stage_pass(stage, DEADLINE);
    }
    assert_int_equal(whole->n_running, 1);
}

static void a_task_that_guarantees_keep_out_stops_reserving(void **state) {
    struct stage *stage = stage_open(state, 8, 0, THREE_TEAMS);
    struct staged_job *steady = RUN(stage, .queue = "a");
    const struct staged_job *whole = RUN(stage, .queue = "b", .cpus = 8);
    struct staged_job *other = RUN(stage, .queue = "c", .cpus = 2);
    stage_pass(stage, 2 * HOUR + DEADLINE);
    assert_int_equal(other->n_running, 1);
    stage_finish(stage, steady);
    stage_finish(stage, other);
    assert_int_equal(whole->n_running, 1);
}

static void nothing_stays_idle_for_a_task_that_new_guaranteed_ones_keep_out(void **state) {
    struct stage *stage = stage_open(state, 12, 0, "[queue a]\n[queue b]\n");
    struct staged_job *small = RUN(stage, .queue = "a", .tasks = 1000);
    const struct staged_job *large = RUN(stage, .queue = "b", .cpus = 8);
    for (int i = 0; i < 36; i++) {
        stage_pass(stage, DEADLINE);
        stage_finish(stage, small);
    }
    assert_int_equal(small->n_running, 12);
    const struct sched_why why = stage_why(stage, large);
    struct sched_outlook outlook;
    sched_outlook(stage->sched, large->handle, &why, stage->now, &outlook);
    assert_true(outlook.is_kept_out);
    assert_int_equal(outlook.start, USEC_NEVER);
}

static struct sched_outlook outlook_of(const struct stage *stage, const struct staged_job *job) {
    const struct sched_why why = stage_why(stage, job);
    struct sched_outlook outlook;
    sched_outlook(stage->sched, job->handle, &why, stage->now, &outlook);
    return outlook;
}

static void the_estimate_follows_time_limits_and_then_past_runs(void **state) {
    struct stage *stage = stage_open(state, 4, 0, "");
    struct staged_job *ahead = RUN(stage, .tasks = 13, .time = 10 * HOUR);
    const struct staged_job *job = RUN(stage, .time = 10 * HOUR);
    struct sched_outlook outlook = outlook_of(stage, job);
    assert_int_equal(outlook.start, 30 * HOUR);
    assert_int_equal(outlook.basis, BASIS_TIME_LIMITS);
    assert_int_equal(outlook.n_ahead, 9);
    assert_int_equal(outlook.turn_job, 1);

    stage_pass(stage, HOUR);
    for (int i = 0; i < 4; i++)
        stage_finish(stage, ahead);
    outlook = outlook_of(stage, job);
    assert_int_equal(outlook.start, 3 * HOUR);
    assert_int_equal(outlook.basis, BASIS_PAST_RUNS);
}

static void the_outlook_names_whose_turn_it_is(void **state) {
    struct stage *stage = stage_open(state, 12, 1, THREE_TEAMS);
    RUN(stage, .queue = "a", .gpus_milli = MILLI, .time = HOUR);
    const struct staged_job *last =
        RUN(stage, .queue = "c", .user = "cat", .gpus_milli = MILLI, .time = HOUR);
    RUN(stage, .queue = "b", .user = "bob", .gpus_milli = MILLI, .time = HOUR);
    const struct sched_outlook outlook = outlook_of(stage, last);
    assert_string_equal(outlook.turn_queue, "b");
    assert_string_equal(outlook.turn_user, "bob");
    assert_true(outlook.is_by_recent_use);
    assert_int_equal(outlook.start, 2 * HOUR);
}

static int count_record(const struct sched_recent_use *use UNUSED, void *userdata) {
    ++*(int *)userdata;
    return 0;
}

static void a_user_s_record_outlives_their_jobs_until_it_has_faded(void **state) {
    struct stage *stage = stage_open(state, 4, 0, "");
    struct staged_job *job = RUN(stage, .tasks = 1);
    stage_pass(stage, DAY);
    stage_finish(stage, job);
    sched_job_remove(stage->sched, job->handle);
    stage_pass(stage, 0);
    int counts[2] = {0};
    assert_int_equal(sched_recent_use_visit(stage->sched, 30 * DAY, count_record, &counts[0]), 0);
    assert_int_equal(sched_recent_use_visit(stage->sched, 365 * DAY, count_record, &counts[1]), 0);
    assert_int_equal(counts[0] - counts[1], 1);
    assert_int_equal(sched_wakeup(stage->sched), USEC_NEVER);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        STAGE_TEST(a_second_user_has_half_by_the_deadline_and_no_work_is_lost),
        STAGE_TEST(weights_and_keys_decide_the_part),
        STAGE_TEST(the_teammate_furthest_above_gives),
        STAGE_TEST(a_large_task_gives_where_a_small_one_first_would_not_do),
        STAGE_TEST(borrowed_tasks_give_way_first_and_as_usual),
        STAGE_TEST(a_user_of_short_tasks_gets_their_part_too),
        STAGE_TEST(outside_use_counts_toward_the_part),
        STAGE_TEST(a_guaranteed_task_is_paged_out_for_memory_and_never_killed),
        STAGE_TEST(a_gpu_comes_from_a_teammate_only_with_the_key),
        STAGE_TEST(a_queue_with_no_gpu_gets_one_that_can_be_spared),
        STAGE_TEST(one_gpu_goes_round_by_the_guarantees),
        STAGE_TEST(week_long_tasks_get_no_more_than_their_share),
        STAGE_TEST(using_an_idle_gpu_does_not_shut_a_queue_out),
        STAGE_TEST(no_turn_is_given_that_a_unit_would_take_back),
        STAGE_TEST(a_teammate_s_large_tasks_wait_until_small_ones_have_had_as_much),
        STAGE_TEST(teammates_share_one_gpu_by_time_and_not_by_tasks),
        STAGE_TEST(tasks_that_fill_the_node_take_turns_with_a_teammate_who_wants_no_gpu),
        STAGE_TEST(teammates_do_not_evict_each_other_for_different_resources),
        STAGE_TEST(a_turn_ends_only_late_and_only_where_work_is_kept),
        STAGE_TEST(with_the_key_a_job_loses_work_to_a_turn_once),
        STAGE_TEST(endless_whole_node_tasks_take_long_turns_frozen),
        STAGE_TEST(teammates_get_their_parts_while_a_long_task_keeps_a_large_one_out),
        STAGE_TEST(a_task_that_guarantees_keep_out_stops_reserving),
        STAGE_TEST(nothing_stays_idle_for_a_task_that_new_guaranteed_ones_keep_out),
        STAGE_TEST(the_estimate_follows_time_limits_and_then_past_runs),
        STAGE_TEST(the_outlook_names_whose_turn_it_is),
        STAGE_TEST(a_user_s_record_outlives_their_jobs_until_it_has_faded),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
