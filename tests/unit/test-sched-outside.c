/* What runs outside capsched counts toward its queue, and is not free for tasks. */
#include "tests/unit/support/sched-rig.h"

#include <string.h>

#define TIMES "[defaults]\nreclaim-within = 60s\ngrace = 10s\n"
#define HALVES TIMES "[queue a]\n[queue b]\n"
#define DEADLINE SECONDS(60)

#define USE(stage, ...)                                                                            \
    use(stage,                                                                                     \
        (struct outside_use){(const struct outside_holder[]){__VA_ARGS__},                         \
                             ARRAY_SIZE(((const struct outside_holder[]){__VA_ARGS__})), 0, 0})
#define LOGIN(user, in, ...)                                                                       \
    { .kind = HOLDER_USER, .name = user, .queue = in, __VA_ARGS__ }

static void use(struct stage *stage, struct outside_use outside) {
    assert_int_equal(sched_node_set_outside(stage->sched, stage->node, &outside), 0);
    stage_pass(stage, 0);
}

/* 8 CPUs, 16G and 2 GPUs. */
static struct stage *open_node(void **state, const char *configuration) {
    stage_configure(*state, configuration);
    stage_add_node(*state, "n", 8, 16 * GIB, 2);
    return *state;
}

static void a_job_waits_for_a_login_that_came_first(void **state) {
    struct stage *stage = open_node(state, HALVES);
    USE(stage, LOGIN("bob", "b", .memory_bytes = 12 * GIB));
    const struct staged_job *job = RUN(stage, .queue = "a", .cpus = 4, .memory = 6 * GIB);
    stage_pass(stage, 2 * DEADLINE);
    assert_int_equal(job->n_running, 0);
    assert_int_equal(stage->n_outside_orders, 0);
    assert_non_null(strstr(stage->last_miss, "bob has 12G memory"));
    const struct sched_why why = stage_why(stage, job);
    assert_int_equal(why.reason, WAIT_OUTSIDE);
    assert_string_equal(why.holders[0].user, "bob");
    assert_int_equal(why.holders[0].amount, 12 * GIB);
    assert_int_equal(stage_queue(stage, "b").outside.amount[RESOURCE_MEMORY], 12 * GIB);
    assert_int_equal(stage_queue(stage, "b").used.amount[RESOURCE_MEMORY], 0);
    USE(stage, LOGIN("bob", "b", .memory_bytes = 10 * GIB));
    assert_int_equal(job->n_running, 1);
}

static void a_claim_that_a_login_blocks_keeps_nothing_idle(void **state) {
    struct stage *stage = open_node(state, HALVES);
    USE(stage, LOGIN("bob", "b", .memory_bytes = 12 * GIB));
    const struct staged_job *job = RUN(stage, .queue = "a", .cpus = 4, .memory = 6 * GIB);
    const struct staged_job *borrower = RUN(stage, .queue = "b", .tasks = 8);
    assert_int_equal(borrower->n_running, 8);
    stage_pass(stage, 2 * DEADLINE);
    assert_int_equal(borrower->seen[SCHED_WARN], 0);
    USE(stage, LOGIN("bob", "b", .memory_bytes = GIB));
    stage_pass(stage, SECONDS(10));
    assert_int_equal(job->n_running, 1);
    assert_int_equal(borrower->last_seen[SCHED_KILL] - borrower->last_seen[SCHED_WARN],
                     SECONDS(10));
}

static void a_job_that_a_login_blocks_holds_up_no_other(void **state) {
    struct stage *stage = open_node(state, TIMES "[queue a]\n");
    USE(stage, LOGIN("ann", "a", .memory_bytes = 12 * GIB));
    const struct staged_job *large = RUN(stage, .queue = "a", .memory = 6 * GIB);
    assert_int_equal(RUN(stage, .queue = "a")->n_running, 1);
    stage_pass(stage, 2 * DEADLINE);
    assert_int_equal(RUN(stage, .queue = "a")->n_running, 1);
    assert_int_equal(stage_why(stage, large).reason, WAIT_OUTSIDE);
    USE(stage, LOGIN("ann", "a", .memory_bytes = GIB));
    assert_int_equal(large->n_running, 1);
}

static void a_reading_demotes_and_evicts_nothing(void **state) {
    struct stage *stage = open_node(state, HALVES);
    const struct staged_job *job = RUN(stage, .queue = "a", .tasks = 8, .memory = 2 * GIB);
    USE(stage, LOGIN("ann", "a", .cpus_milli = 8 * MILLI, .memory_bytes = 8 * GIB),
        LOGIN("bob", "b", .cpus_milli = 8 * MILLI, .memory_bytes = 8 * GIB));
    stage_pass(stage, 10 * DEADLINE);
    assert_int_equal(job->seen[SCHED_DEMOTE] + job->seen[SCHED_WARN] + job->seen[SCHED_KILL], 0);
}

static void a_queue_whose_logins_use_its_guarantee_claims_no_more(void **state) {
    struct stage *stage = open_node(state, HALVES);
    const struct staged_job *borrower = RUN(stage, .queue = "b", .tasks = 8);
    USE(stage, LOGIN("ann", "a", .cpus_milli = 2900));
    const struct staged_job *job = RUN(stage, .queue = "a", .tasks = 4);
    stage_pass(stage, 10 * DEADLINE);
    assert_int_equal(job->n_running, 1);
    assert_int_equal(borrower->seen[SCHED_KILL], 1);
}

static void busy_cpus_are_not_lent_but_hold_no_guarantee_back(void **state) {
    struct stage *stage = open_node(state, HALVES);
    USE(stage, LOGIN("bob", "b", .cpus_milli = 8 * MILLI));
    const struct staged_job *job = RUN(stage, .queue = "a", .tasks = 8);
    assert_int_equal(job->n_running, 4);
    assert_int_equal(stage_why(stage, job).reason, WAIT_OUTSIDE);
    USE(stage, LOGIN("bob", "b", .cpus_milli = 2 * MILLI));
    assert_int_equal(job->n_running, 6);
    USE(stage, LOGIN("bob", "b", .cpus_milli = 500));
    assert_int_equal(job->n_running, 8);
}

static void use_that_belongs_to_no_queue_is_not_free(void **state) {
    struct stage *stage = open_node(state, TIMES "[queue a]\n");
    USE(stage, {HOLDER_UNIT, "db.service", NULL, 3 * MILLI, 10 * GIB, 0});
    assert_int_equal(RUN(stage, .queue = "a", .memory = 7 * GIB)->n_running, 0);
    assert_int_equal(RUN(stage, .queue = "a", .tasks = 8)->n_running, 5);
}

static void the_reserve_covers_outside_use_first(void **state) {
    struct stage *stage = open_node(state, TIMES "[queue a]\n");
    const struct outside_holder holders[] = {{HOLDER_SYSTEM, "system", NULL, 0, GIB, 0},
                                             LOGIN("ann", "a", .memory_bytes = GIB)};
    use(stage, (struct outside_use){holders, 2, .spare_memory_bytes = 2 * GIB});
    const struct staged_job *job = RUN(stage, .queue = "a", .memory = 16 * GIB, .no_preempt = true);
    assert_int_equal(job->n_running, 1);
}

static void an_exclusive_job_gets_what_an_idle_login_leaves(void **state) {
    struct stage *stage = open_node(state, TIMES "[queue a]\n");
    USE(stage, LOGIN("ann", "a", .memory_bytes = GIB));
    const struct staged_job *job = RUN(stage, .queue = "a", .exclusive = true);
    assert_int_equal(stage_run_state(job, 0).booked.amount[RESOURCE_MEMORY], 15 * GIB);
}

static void a_busy_gpu_is_not_handed_out(void **state) {
    struct stage *stage = open_node(state, HALVES);
    USE(stage, LOGIN("bob", "b", .gpus = 1));
    const struct staged_job *job = RUN(stage, .queue = "a", .tasks = 2, .gpus_milli = MILLI);
    assert_int_equal(job->n_running, 1);
    assert_int_equal(stage_run_state(job, 0).devices.mask[GPU], 2);
    assert_int_equal(stage_queue(stage, "b").outside.amount[GPU], MILLI);
    /* A login on the task's own GPU takes no second one. */
    USE(stage, LOGIN("bob", "b", .gpus = 2));
    assert_int_equal(job->n_running, 2);
}

static void an_admin_may_have_the_excess_ended(void **state) {
    struct stage *stage = open_node(state, HALVES "reclaim-outside = yes\n");
    USE(stage, LOGIN("bob", "b", .memory_bytes = 9 * GIB, .gpus = 3),
        LOGIN("cat", "b", .memory_bytes = 3 * GIB));
    const struct staged_job *job = RUN(stage, .queue = "a", .memory = 6 * GIB, .gpus_milli = MILLI);
    const struct outside_order *orders;
    assert_int_equal(sched_node_outside_orders(stage->node, &orders), 1);
    assert_string_equal(orders[0].name, "bob");
    assert_int_equal(orders[0].keep_memory_bytes, 7 * GIB);
    assert_int_equal(orders[0].gpus, 1);
    assert_int_equal(orders[0].end_at, DEADLINE - SECONDS(10));
    stage_pass(stage, DEADLINE - SECONDS(5));
    USE(stage, LOGIN("bob", "b", .memory_bytes = 7 * GIB, .gpus = 2),
        LOGIN("cat", "b", .memory_bytes = 3 * GIB));
    assert_int_equal(job->n_running, 1);
    assert_int_equal(stage->n_outside_orders, 0);
    assert_null(stage->last_miss);
}

static void an_order_is_called_off_with_its_claim(void **state) {
    struct stage *stage = open_node(state, HALVES "reclaim-outside = yes\n");
    USE(stage, LOGIN("bob", "b", .memory_bytes = 12 * GIB));
    const struct staged_job *job = RUN(stage, .queue = "a", .memory = 6 * GIB);
    assert_int_equal(stage->n_outside_orders, 1);
    stage_withdraw(stage, job);
    assert_int_equal(stage->n_outside_orders, 0);
}

static void a_later_claim_does_not_swell_an_order_that_is_nearly_due(void **state) {
    struct stage *stage = open_node(state, HALVES "reclaim-outside = yes\n");
    USE(stage, LOGIN("bob", "b", .memory_bytes = 16 * GIB));
    RUN(stage, .queue = "a", .memory = GIB);
    stage_pass(stage, DEADLINE - SECONDS(15));
    RUN(stage, .queue = "a", .memory = 6 * GIB);
    const struct outside_order *orders;
    assert_int_equal(sched_node_outside_orders(stage->node, &orders), 1);
    assert_int_equal(orders[0].keep_memory_bytes, 15 * GIB);
    stage_pass(stage, SECONDS(8));
    USE(stage, LOGIN("bob", "b", .memory_bytes = 15 * GIB));
    assert_int_equal(sched_node_outside_orders(stage->node, &orders), 1);
    assert_int_equal(orders[0].keep_memory_bytes, 9 * GIB);
    assert_int_equal(orders[0].end_at, 2 * DEADLINE - SECONDS(25));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        STAGE_TEST(a_job_waits_for_a_login_that_came_first),
        STAGE_TEST(a_claim_that_a_login_blocks_keeps_nothing_idle),
        STAGE_TEST(a_job_that_a_login_blocks_holds_up_no_other),
        STAGE_TEST(a_reading_demotes_and_evicts_nothing),
        STAGE_TEST(a_queue_whose_logins_use_its_guarantee_claims_no_more),
        STAGE_TEST(busy_cpus_are_not_lent_but_hold_no_guarantee_back),
        STAGE_TEST(use_that_belongs_to_no_queue_is_not_free),
        STAGE_TEST(the_reserve_covers_outside_use_first),
        STAGE_TEST(an_exclusive_job_gets_what_an_idle_login_leaves),
        STAGE_TEST(a_busy_gpu_is_not_handed_out),
        STAGE_TEST(an_admin_may_have_the_excess_ended),
        STAGE_TEST(an_order_is_called_off_with_its_claim),
        STAGE_TEST(a_later_claim_does_not_swell_an_order_that_is_nearly_due),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
