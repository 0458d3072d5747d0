/* The samples of the queues, and the charts that are made of them. */
#include "base/text.h"
#include "sched/history.h"
#include "tests/unit/support/sched-rig.h"

#include <stdio.h>

#define MINUTES(count) SECONDS(60 * (count))
#define HOURS(count) MINUTES(60 * (count))
#define DAYS(count) HOURS(24 * (count))

static const char queues[] = "[queue lab]\ncapacity = 75%\n[queue lab.a]\n[queue lab.b]\n"
                             "[queue rest]\ncapacity = 25%\n";

static void pass(struct stage *stage, struct history *history, usec_t duration) {
    stage_pass(stage, 0);
    history_follow(history, stage->sched, stage->now);
    stage_pass(stage, duration);
}

static const json_t *queue_in(const json_t *chart, const char *path) {
    const json_t *all = json_member(chart, "queues");
    for (size_t i = 0; i < json_array_size(all); i++)
        if (text_equal(json_member_text(json_array_get(all, i), "path"), path))
            return json_array_get(all, i);
    return NULL;
}

/* `resource` is NULL for a member that is no curve. */
static void expect(const json_t *chart, const char *path, const char *member, const char *resource,
                   const char *expected) {
    const json_t *points = json_member(queue_in(chart, path), member);
    AUTO_FREE char *text = json_dumps(resource ? json_member(points, resource) : points,
                                      JSON_COMPACT | JSON_REAL_PRECISION(9));
    assert_non_null(text);
    assert_string_equal(text, expected);
}

/* Its clock is then at the start of every step. */
static struct stage *open_stage(void **state) {
    struct stage *stage = stage_open(state, 8, 4, queues);
    stage_pass(stage, DAYS(1) - stage->now);
    return stage;
}

static void points_are_averages_over_time_and_parents_are_sums(void **state) {
    struct stage *stage = open_stage(state);
    AUTO(history_free) struct history *history = history_new();
    pass(stage, history, SECONDS(90));
    struct staged_job *job =
        SUBMIT(stage, .queue = "lab.a", .tasks = 3, .cpus = 3, .gpus_milli = MILLI);
    pass(stage, history, SECONDS(120));
    history_count(history, "lab.a", SAMPLED_RECLAIM, stage->now);
    stage_withdraw(stage, job);
    stage_finish(stage, job);
    stage_finish(stage, job);
    job = SUBMIT(stage, .queue = "rest");
    pass(stage, history, 6 * USEC_PER_MSEC);
    stage_finish(stage, job);
    pass(stage, history, DAYS(1) + MINUTES(5) - stage->now);

    AUTO_JSON json_t *chart = history_json(history, DAYS(1), stage->now, 5);
    expect(chart, "lab.a", "guaranteed", "cpus", "[3,3,3,3,3]");
    expect(chart, "lab.a", "used", "cpus", "[0,3,6,3,0]");
    expect(chart, "lab.a", "used", "gpu", "[0,1,2,1,0]");
    expect(chart, "lab.a", "borrowed", "cpus", "[0,1.5,3,1.5,0]");
    expect(chart, "lab.a", "waiting", "cpus", "[0,1.5,3,1.5,0]");
    expect(chart, "lab.b", "used", "cpus", "[0,0,0,0,0]");
    expect(chart, "lab", "guaranteed", "cpus", "[6,6,6,6,6]");
    expect(chart, "lab", "reclaims", NULL, "[0,0,0,1,0]");
    expect(chart, "rest", "reclaims", NULL, "[0,0,0,0,0]");
    expect(chart, "", "guaranteed", "cpus", "[8,8,8,8,8]");
    expect(chart, "", "used", "cpus", "[0,3,6,3.0001,0]");
}

static void a_gap_is_not_use_and_a_removed_queue_keeps_its_past(void **state) {
    struct stage *stage = open_stage(state);
    AUTO(history_free) struct history *history = history_new();
    SUBMIT(stage, .queue = "rest", .cpus = 2);
    pass(stage, history, SECONDS(75));
    history_interrupt(history, stage->now);
    stage_pass(stage, SECONDS(135));
    pass(stage, history, SECONDS(30));
    stage_configure(stage, "[queue rest]\n");
    pass(stage, history, SECONDS(60));

    AUTO_JSON json_t *chart = history_json(history, DAYS(1), stage->now, 5);
    expect(chart, "rest", "recorded", NULL, "[60,15,0,30,60]");
    expect(chart, "rest", "used", "cpus", "[2,2,null,2,2]");
    expect(chart, "rest", "guaranteed", "cpus", "[2,2,null,2,8]");
    expect(chart, "lab.b", "guaranteed", "cpus", "[3,3,null,3,null]");
}

static void what_runs_on_a_node_that_is_being_drained_is_use(void **state) {
    struct stage *stage = open_stage(state);
    AUTO(history_free) struct history *history = history_new();
    struct staged_job *job = SUBMIT(stage, .queue = "rest", .cpus = 2);
    pass(stage, history, MINUTES(1));
    sched_node_set_state(stage->sched, stage->node, NODE_DECOMMISSIONING);
    pass(stage, history, MINUTES(1));
    stage_finish(stage, job);
    pass(stage, history, MINUTES(1));
    AUTO_JSON json_t *chart = history_json(history, DAYS(1), stage->now, 3);
    expect(chart, "", "used", "cpus", "[2,2,0]");
}

static void outside_use_is_apart_from_use(void **state) {
    struct stage *stage = open_stage(state);
    AUTO(history_free) struct history *history = history_new();
    const struct outside_holder holder = {HOLDER_USER, "ann", "lab.b", 1500, GIB, 0};
    pass(stage, history, MINUTES(1));
    assert_int_equal(
        sched_node_set_outside(stage->sched, stage->node,
                               &(struct outside_use){.holders = &holder, .n_holders = 1}),
        0);
    pass(stage, history, MINUTES(1));
    AUTO_JSON json_t *chart = history_json(history, DAYS(1), stage->now, 2);
    expect(chart, "lab", "outside", "cpus", "[0,1.5]");
    expect(chart, "lab", "outside", "memory", "[0,1073741824]");
    expect(chart, "lab", "used", "memory", "[0,0]");
}

struct census {
    const char *path;
    size_t count;
};

static int count_sample(const char *path, UNUSED size_t step, UNUSED const struct sample *sample,
                        void *userdata) {
    struct census *census = userdata;
    census->count += text_equal(path, census->path);
    return 0;
}

static size_t count_samples(struct history *history, usec_t now, uint64_t changed_after,
                            const char *path) {
    struct census census = {path, 0};
    assert_int_equal(history_visit(history, now, changed_after, count_sample, &census), 0);
    return census.count;
}

static void ninety_days_stay_small_and_every_range_adds_up(void **state) {
    struct stage *stage = open_stage(state);
    AUTO(history_free) struct history *history = history_new();
    while (stage->now < DAYS(91)) {
        struct staged_job *job = SUBMIT(stage, .queue = "rest", .cpus = 2);
        pass(stage, history, SECONDS(75));
        stage_finish(stage, job);
        sched_job_remove(stage->sched, job->handle);
        stage->jobs[--stage->n_jobs] = (struct staged_job){0};
        pass(stage, history, SECONDS(225));
    }
    assert_in_range(count_samples(history, stage->now, 0, "rest"), 360, 1400);
    assert_in_range(count_samples(history, stage->now, 0, "lab.a"), 1, 2 * SAMPLE_STEP_COUNT);

    static const usec_t ranges[][2] = {
        {HOURS(1), MINUTES(1)}, {DAYS(1), MINUTES(10)}, {DAYS(7), HOURS(1)}, {DAYS(90), HOURS(12)}};
    for (size_t i = 0; i < ARRAY_SIZE(ranges); i++) {
        AUTO_JSON json_t *chart =
            history_json(history, stage->now - ranges[i][0], stage->now, CHART_POINTS_DEFAULT);
        const json_t *used = json_member(json_member(queue_in(chart, "rest"), "used"), "cpus");
        assert_int_equal(json_to_usec(json_member(chart, "step")), ranges[i][1]);
        assert_int_equal(json_array_size(used), ranges[i][0] / ranges[i][1]);
        int64_t sum_milli = 0;
        for (size_t k = 0; k < json_array_size(used); k++)
            sum_milli += json_to_milli(json_array_get(used, k));
        assert_int_equal(sum_milli, MILLI / 2 * json_array_size(used));
    }

    const uint64_t saved = history_version(history);
    history_forget(history, saved, 0);
    history_count(history, "lab.a", SAMPLED_SUSPENSION, stage->now);
    assert_int_equal(count_samples(history, stage->now, saved, "lab.b"), 0);
    assert_int_equal(count_samples(history, stage->now, saved, "lab.a"), 2 * SAMPLE_STEP_COUNT);
}

static void an_axis_covers_its_period_with_samples_that_are_kept(UNUSED void **state) {
    const usec_t now = DAYS(20000) + 1234567;
    for (usec_t age = 1; age < now; age = age * 3 + 1)
        for (size_t most = CHART_POINTS_MIN; most <= CHART_POINTS_MAX; most += 199) {
            const usec_t until = now - age / 2;
            const struct chart_axis axis = chart_axis_for(now - age, until, now, most);
            assert_in_range(axis.n_points, 1, most);
            assert_true(axis.start <= now - age && chart_axis_end(&axis) >= until);
            assert_int_equal(axis.step % sample_steps[axis.sample_step].length, 0);
            assert_true(sample_steps[axis.sample_step].kept >= age);
        }
}

static void of_too_many_queues_those_nearest_the_top_are_chosen(UNUSED void **state) {
    const struct chart_axis axis = chart_axis_for(0, 1, 1, CHART_POINTS_MIN);
    AUTO(chart_free) struct chart *chart = chart_new(&axis, "lab");
    for (int i = 0; i < 100; i++) {
        char path[32];
        (void)snprintf(path, sizeof(path), "lab.a.%02d", i);
        assert_int_equal(chart_offer(chart, path), 0);
    }
    static const char *const others[] = {"lab.z", "labs", "", "lab", "lab.a", "lab"};
    for (size_t i = 0; i < ARRAY_SIZE(others); i++)
        assert_int_equal(chart_offer(chart, others[i]), 0);
    assert_int_equal(chart_choose(chart), 0);
    assert_string_equal(chart_path(chart, 0), "lab");
    assert_string_equal(chart_path(chart, CHART_QUEUES_MAX - 1), "lab.z");
    AUTO_JSON json_t *answer = chart_json(chart, 1);
    assert_int_equal(json_integer_value(json_member(answer, "queues_left_out")),
                     103 - CHART_QUEUES_MAX);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        STAGE_TEST(points_are_averages_over_time_and_parents_are_sums),
        STAGE_TEST(a_gap_is_not_use_and_a_removed_queue_keeps_its_past),
        STAGE_TEST(what_runs_on_a_node_that_is_being_drained_is_use),
        STAGE_TEST(outside_use_is_apart_from_use),
        STAGE_TEST(ninety_days_stay_small_and_every_range_adds_up),
        cmocka_unit_test(an_axis_covers_its_period_with_samples_that_are_kept),
        cmocka_unit_test(of_too_many_queues_those_nearest_the_top_are_chosen),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
