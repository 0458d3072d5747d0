/* Jobs that are tied to one node, nodes that are away, and claims among several nodes. */
#include "tests/unit/support/sched-rig.h"

#include <string.h>

#define TWO_QUEUES "[queue a]\nreclaim-within = 10s\ngrace = 0\n[queue b]\ngrace = 0\n"

struct pair {
    struct stage *stage;
    struct sched_node *first;
    struct sched_node *second;
};

static struct pair open_pair(void **state, int64_t first_cpus, int64_t second_cpus,
                             const char *configuration) {
    struct pair pair = {.stage = stage_open(state, first_cpus, 0, configuration)};
    pair.first = pair.stage->node;
    stage_add_node(pair.stage, "second", second_cpus, 64 * GIB, 0);
    pair.second = pair.stage->node;
    return pair;
}

static void a_tied_job_is_admitted_by_its_own_node(void **state) {
    const struct pair pair = open_pair(state, 8, 2, "");
    struct stage *stage = pair.stage;
    assert_null(SUBMIT(stage, .cpus = 4, .node = pair.second));
    assert_non_null(strstr(stage->admission.message, "the capacity of node second is 2 CPUs"));
    const struct staged_job *job = RUN(stage, .exclusive = true, .node = pair.first);
    struct sched_job_spec spec;
    sched_job_get_spec(job->handle, &spec);
    assert_ptr_equal(spec.node, pair.first);
    assert_int_equal(spec.request.amount[RESOURCE_CPUS], 8 * MILLI);
}

static void a_tied_job_waits_for_its_node_and_holds_up_no_other(void **state) {
    const struct pair pair = open_pair(state, 8, 2, "");
    struct stage *stage = pair.stage;
    struct staged_job *tied = RUN(stage, .tasks = 3, .node = pair.second);
    assert_int_equal(tied->n_running, 2);
    assert_string_equal(stage_why(stage, tied).node, "second");
    assert_int_equal(RUN(stage, .tasks = 4)->n_running, 4);
    stage_finish(stage, tied);
    assert_ptr_equal(stage_run_state(tied, 1).node, pair.second);
}

static void a_tied_job_keeps_its_node_known(void **state) {
    const struct pair pair = open_pair(state, 8, 2, "");
    struct stage *stage = pair.stage;
    sched_node_set_state(stage->sched, pair.second, NODE_LOST);
    const struct staged_job *job = RUN(stage, .node = pair.second);
    assert_int_equal(stage_why(stage, job).reason, WAIT_NO_NODE);
    assert_string_equal(stage_why(stage, job).node, "second");
    assert_int_equal(sched_node_remove(stage->sched, pair.second), -EBUSY);
    sched_job_remove(stage->sched, job->handle);
    assert_int_equal(sched_node_remove(stage->sched, pair.second), 0);
}

static void a_tied_job_reclaims_on_its_own_node(void **state) {
    const struct pair pair = open_pair(state, 4, 4, TWO_QUEUES);
    struct stage *stage = pair.stage;
    RUN(stage, .queue = "b", .tasks = 2, .node = pair.first);
    RUN(stage, .queue = "b", .tasks = 2, .node = pair.second);
    const struct staged_job *older = RUN(stage, .queue = "b", .tasks = 2, .node = pair.first);
    const struct staged_job *newer = RUN(stage, .queue = "b", .tasks = 2, .node = pair.second);
    const struct staged_job *owner = RUN(stage, .queue = "a", .node = pair.first);
    stage_pass(stage, SECONDS(10));
    assert_ptr_equal(stage_run_state(owner, 0).node, pair.first);
    assert_int_equal(older->seen[SCHED_KILL], 1);
    assert_int_equal(newer->seen[SCHED_KILL], 0);
}

static void a_node_that_is_away_gets_no_work_and_shrinks_no_guarantee(void **state) {
    const struct pair pair = open_pair(state, 4, 4, TWO_QUEUES);
    struct stage *stage = pair.stage;
    const struct staged_job *running = RUN(stage, .queue = "b", .tasks = 4, .node = pair.first);
    sched_node_set_away(stage->sched, pair.second, true);
    const struct staged_job *waiting = RUN(stage, .queue = "a");
    stage_pass(stage, SECONDS(5));
    assert_int_equal(waiting->n_running, 0);
    assert_int_equal(stage_queue(stage, "b").bounds.guarantee.amount[RESOURCE_CPUS], 4 * MILLI);
    assert_int_equal(running->seen[SCHED_DEMOTE], 0);
    sched_node_set_away(stage->sched, pair.second, false);
    stage_pass(stage, 0);
    assert_int_equal(waiting->n_running, 1);
}

static void a_node_that_is_away_has_no_victims(void **state) {
    const struct pair pair = open_pair(state, 4, 4, TWO_QUEUES);
    struct stage *stage = pair.stage;
    RUN(stage, .queue = "b", .tasks = 4, .node = pair.first);
    const struct staged_job *borrower = RUN(stage, .queue = "b", .tasks = 4);
    const struct staged_job *owner = RUN(stage, .queue = "a");
    sched_node_set_away(stage->sched, pair.second, true);
    stage_pass(stage, SECONDS(20));
    assert_int_equal(borrower->seen[SCHED_KILL], 0);
    sched_node_set_away(stage->sched, pair.second, false);
    stage_pass(stage, SECONDS(1));
    assert_int_equal(owner->n_running, 1);
}

static void a_hopeless_claim_keeps_no_other_off_its_node(void **state) {
    const struct pair pair = open_pair(state, 2, 12, TWO_QUEUES);
    struct stage *stage = pair.stage;
    RUN(stage, .queue = "a", .cpus = 2, .node = pair.first);
    RUN(stage, .queue = "b", .cpus = 7, .memory = 60 * GIB);
    RUN(stage, .queue = "b", .tasks = 5);
    const struct staged_job *big = RUN(stage, .queue = "a", .cpus = 3, .memory = 5 * GIB);
    assert_true(stage_why(stage, big).claim_has_no_plan);
    for (int i = 0; i < 2; i++) {
        const struct staged_job *small = RUN(stage, .queue = "a");
        stage_pass(stage, SECONDS(10));
        assert_int_equal(small->n_running, 1);
    }
}

static void a_node_may_bring_a_new_resource(void **state) {
    struct stage *stage = stage_open(state, 4, 0, TWO_QUEUES);
    const struct staged_job *job = RUN(stage, .queue = "a");
    struct policy *policy = &stage->config->policy;
    const int fpga = resource_intern(&policy->resource_names, "fpga");
    assert_int_equal(sched_set_policy(stage->sched, policy), 0);
    struct sched_node_spec spec = {.name = "second", .capacity = {{MILLI, GIB}}};
    spec.capacity.amount[fpga] = 4 * MILLI;
    assert_int_equal(sched_node_put(stage->sched, &spec, &stage->node), 0);
    stage_pass(stage, 0);
    assert_int_equal(stage_queue(stage, "a").bounds.guarantee.amount[fpga], 2 * MILLI);
    assert_int_equal(stage_queue(stage, "a").n_running_tasks, job->n_running);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        STAGE_TEST(a_tied_job_is_admitted_by_its_own_node),
        STAGE_TEST(a_tied_job_waits_for_its_node_and_holds_up_no_other),
        STAGE_TEST(a_tied_job_keeps_its_node_known),
        STAGE_TEST(a_tied_job_reclaims_on_its_own_node),
        STAGE_TEST(a_node_that_is_away_gets_no_work_and_shrinks_no_guarantee),
        STAGE_TEST(a_node_that_is_away_has_no_victims),
        STAGE_TEST(a_hopeless_claim_keeps_no_other_off_its_node),
        STAGE_TEST(a_node_may_bring_a_new_resource),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
