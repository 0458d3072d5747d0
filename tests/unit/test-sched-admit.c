/* What the core accepts, and what it reports. */
#include "tests/unit/support/sched-rig.h"

#include <string.h>

static void assert_refused(const struct stage *stage, const struct staged_job *job,
                           enum sched_verdict verdict, const char *words) {
    assert_null(job);
    assert_int_equal(stage->admission.verdict, verdict);
    if (!strstr(stage->admission.message, words))
        fail_msg("\"%s\" is not in \"%s\"", words, stage->admission.message);
}

static void a_task_above_the_limit_is_refused_with_both_numbers(void **state) {
    struct stage *stage = stage_open(state, 4, 0, "[scheduler]\nmax-task-memory = 1G\n");
    assert_refused(stage, SUBMIT(stage, .memory = 3 * GIB), ADMIT_TOO_BIG,
                   "3G memory, but max-task-memory is 1G");
}

static void what_could_never_start_is_refused(void **state) {
    struct stage *stage = stage_open(state, 8, 0,
                                     "[scheduler]\nallotment.cpus = 3\n[queue a]\ncapacity = "
                                     "25%\nmax-capacity = 50%\n[queue b]\nuser-max.cpus = 5\n");
    assert_refused(stage, SUBMIT(stage, .queue = "b", .cpus = 9), ADMIT_TOO_BIG,
                   "any node has is 8 CPUs");
    assert_refused(stage, SUBMIT(stage, .queue = "b", .gpus_milli = MILLI), ADMIT_TOO_BIG, "0 gpu");
    assert_refused(stage, SUBMIT(stage, .queue = "a", .cpus = 5), ADMIT_TOO_BIG,
                   "queue a is 4 CPUs");
    assert_refused(stage, SUBMIT(stage, .queue = "b", .cpus = 6), ADMIT_TOO_BIG, "user-max");
    assert_refused(stage, SUBMIT(stage, .queue = "a", .cpus = 3, .no_preempt = true), ADMIT_TOO_BIG,
                   "guarantee of queue a is 2 CPUs");
    assert_refused(stage, SUBMIT(stage, .queue = "b", .cpus = 4, .no_preempt = true), ADMIT_TOO_BIG,
                   "allotment");
}

static void a_node_that_is_out_refuses_nothing(void **state) {
    struct stage *stage = stage_open(state, 8, 0, "");
    sched_node_set_state(stage->sched, stage->node, NODE_UNHEALTHY);
    const struct staged_job *job = RUN(stage, .cpus = 8, .no_preempt = true);
    assert_int_equal(stage_why(stage, job).reason, WAIT_NO_NODE);
    sched_node_set_state(stage->sched, stage->node, NODE_ACTIVE);
    stage_pass(stage, 0);
    assert_int_equal(job->n_running, 1);
}

static void a_removed_node_no_longer_counts_at_admission(void **state) {
    struct stage *stage = stage_open(state, 4, 0, "");
    stage_add_node(stage, "big", 16, GIB, 0);
    sched_node_set_state(stage->sched, stage->node, NODE_LOST);
    const struct staged_job *job = RUN(stage, .cpus = 8);
    assert_int_equal(sched_node_remove(stage->sched, stage->node), 0);
    assert_refused(stage, SUBMIT(stage, .cpus = 8), ADMIT_TOO_BIG, "any node has is 4 CPUs");
    stage_pass(stage, 0);
    assert_int_equal(stage_why(stage, job).reason, WAIT_NO_NODE);
    stage_add_node(stage, "big", 16, GIB, 0);
    stage_pass(stage, 0);
    assert_int_equal(job->n_running, 1);
}

static void a_node_is_removed_only_once_its_runs_have_ended(void **state) {
    struct stage *stage = stage_open(state, 4, 0, "");
    stage_add_node(stage, "big", 16, 4 * GIB, 0);
    struct staged_job *job = RUN(stage, .cpus = 8);
    assert_int_equal(sched_node_set_leftover(stage->sched, stage->node, "default", GIB), 0);
    assert_int_equal(sched_node_remove(stage->sched, stage->node), -EBUSY);
    assert_int_equal(stage_queue(stage, "default").bounds.guarantee.amount[RESOURCE_CPUS],
                     20 * MILLI);
    stage_finish(stage, job);
    sched_node_set_pressure(stage->sched, stage->node, true, stage->now);
    assert_int_equal(sched_node_remove(stage->sched, stage->node), 0);
    assert_int_equal(sched_wakeup(stage->sched), USEC_NEVER);

    const struct sched_queue_report queue = stage_queue(stage, "default");
    assert_int_equal(queue.bounds.guarantee.amount[RESOURCE_CPUS], 4 * MILLI);
    assert_int_equal(queue.used.amount[RESOURCE_MEMORY], 0);
    struct sched_health health;
    sched_report_health(stage->sched, &health);
    assert_string_equal(health.operations[OPERATION_RELEASE].last_node, "big");
}

static void the_last_node_can_be_removed(void **state) {
    struct stage *stage = stage_open(state, 4, 0, "");
    const struct staged_job *job = SUBMIT(stage, .tasks = 2);
    assert_int_equal(sched_node_remove(stage->sched, stage->node), 0);
    stage_pass(stage, 0);
    assert_int_equal(stage_why(stage, job).reason, WAIT_NO_NODE);
    assert_refused(stage, SUBMIT(stage, .default_memory = true), ADMIT_TOO_BIG, "has is 0 CPUs");
}

static void memory_is_rounded_up_to_the_quantum(void **state) {
    struct stage *stage = stage_open(state, 64, 0, "[scheduler]\nmemory-quantum = 15G\n");
    stage_add_node(stage, "n1", 64, 300 * GIB, 0);
    struct staged_job *small = RUN(stage, .tasks = 30, .memory = 14 * GIB);
    assert_int_equal(small->n_running, 20);
    stage_withdraw(stage, small);
    while (small->n_running > 0)
        stage_finish(stage, small);
    assert_int_equal(RUN(stage, .tasks = 30, .memory = 28 * GIB)->n_running, 10);
}

static void defaults_come_from_the_leanest_node_and_the_queue(void **state) {
    struct stage *stage = stage_open(
        state, 4, 0,
        "[scheduler]\nvmem-ratio = 2.5\n[queue default]\ndefault-time = 1min\nmax-time = 1h\n");
    stage_add_node(stage, "n2", 8, 16 * GIB, 0);
    assert_int_equal(RUN(stage, .cpus = 2, .default_memory = true)->n_running, 1);
    assert_int_equal(stage->admitted.request.amount[RESOURCE_MEMORY], 2 * GIB);
    assert_int_equal(stage->admitted.request.amount[RESOURCE_VMEM], 5 * GIB);
    assert_int_equal(stage->admitted.time_limit, SECONDS(60));
    assert_refused(stage, SUBMIT(stage, .time = SECONDS(3601)), ADMIT_TOO_LONG, "1h");
}

static void queues_are_found_by_name_and_by_default(void **state) {
    struct stage *stage = stage_open(state, 4, 0,
                                     "[queue a]\ndefault-for = @lab\n[queue a.x]\n[queue "
                                     "a.y]\ndefault-for = bob\n[queue b.x]\n");
    static char lab[] = "lab";
    RUN(stage, .queue = "y");
    assert_string_equal(stage->admitted.queue, "a.y");
    RUN(stage, .group = lab);
    assert_string_equal(stage->admitted.queue, "a.x");
    RUN(stage, .user = "bob", .group = lab);
    assert_string_equal(stage->admitted.queue, "a.y");
    assert_refused(stage, SUBMIT(stage, .user = "cat"), ADMIT_NO_SUCH_QUEUE, "no default queue");
    assert_refused(stage, SUBMIT(stage, .queue = "x"), ADMIT_NO_SUCH_QUEUE, "a.x or b.x");
    assert_refused(stage, SUBMIT(stage, .queue = "a"), ADMIT_NO_SUCH_QUEUE, "queues below it");
    assert_refused(stage, SUBMIT(stage, .queue = "z"), ADMIT_NO_SUCH_QUEUE, "no queue z");
}

static void a_grant_on_an_ancestor_holds_below_it(void **state) {
    struct stage *stage = stage_open(state, 4, 0,
                                     "[queue a]\nsubmit-acl = @lab\nadmin-acl = eve\n[queue "
                                     "a.x]\nsubmit-acl = bob\n[queue open]\n");
    static char lab[] = "lab";
    assert_non_null(SUBMIT(stage, .queue = "x", .group = lab));
    assert_non_null(SUBMIT(stage, .queue = "x", .user = "bob"));
    assert_non_null(SUBMIT(stage, .queue = "open", .user = "cat"));
    assert_refused(stage, SUBMIT(stage, .queue = "x", .user = "cat"), ADMIT_DENIED, "submit-acl");
    assert_true(sched_is_queue_admin(stage->sched, "a.x", &(struct sched_identity){"eve", NULL}));
    assert_false(sched_is_queue_admin(stage->sched, "open", &(struct sched_identity){"eve", NULL}));
}

static void full_and_stopped_queues_refuse_new_jobs_but_not_updates(void **state) {
    struct stage *stage =
        stage_open(state, 4, 0, "[queue a]\nmax-jobs = 2\nmax-jobs-per-user = 1\n");
    const struct staged_job *job = SUBMIT(stage, .queue = "a", .user = "ann");
    assert_refused(stage, SUBMIT(stage, .queue = "a", .user = "ann"), ADMIT_TOO_MANY_JOBS,
                   "max-jobs-per-user of 1");
    assert_non_null(SUBMIT(stage, .queue = "a", .user = "bob"));
    assert_refused(stage, SUBMIT(stage, .queue = "a", .user = "cat"), ADMIT_TOO_MANY_JOBS,
                   "max-jobs of 2");
    stage_configure(stage, "[queue a]\nstate = stopped\nmax-jobs = 2\n");
    assert_refused(stage, SUBMIT(stage, .queue = "a", .user = "cat"), ADMIT_QUEUE_STOPPED,
                   "stopped");

    struct sched_job_spec spec;
    sched_job_get_spec(job->handle, &spec);
    sched_admit(stage->sched, &(struct sched_identity){"ann", NULL}, &spec, job->handle,
                &stage->admission);
    assert_int_equal(stage->admission.verdict, ADMIT_OK);
    stage_pass(stage, 0);
    assert_int_equal(job->n_running, 1);
}

static struct sched_operation_health health_of(const struct stage *stage,
                                               enum sched_operation operation) {
    struct sched_health health;
    sched_report_health(stage->sched, &health);
    return health.operations[operation];
}

static void health_counts_allocations(void **state) {
    struct stage *stage = stage_open(state, 8, 0, "[queue a]\n");
    stage_add_node(stage, "n1", 8, 5 * GIB, 0);
    SUBMIT(stage, .queue = "a", .memory = GIB);
    RUN(stage, .queue = "a", .memory = 2 * GIB);
    assert_int_equal(health_of(stage, OPERATION_ALLOCATION).total, 2);
    assert_int_equal(
        health_of(stage, OPERATION_ALLOCATION).last_run_resources.amount[RESOURCE_MEMORY], 3 * GIB);
    stage_pass(stage, SECONDS(7));
    RUN(stage, .queue = "a", .memory = 2 * GIB);
    const struct sched_operation_health health = health_of(stage, OPERATION_ALLOCATION);
    assert_int_equal(health.total, 3);
    assert_int_equal(health.last_run_count, 1);
    assert_int_equal(health.last_moment, SECONDS(7));
    assert_int_equal(health.last_job, 3);
    assert_string_equal(health.last_node, "n1");
    assert_string_equal(health.last_queue, "a");
}

static void health_counts_reservations(void **state) {
    struct stage *stage = stage_open(state, 8, 0, "[queue a]\n");
    stage_add_node(stage, "n1", 8, 2 * GIB, 0);
    struct staged_job *first = RUN(stage, .queue = "a", .memory = GIB);
    struct staged_job *second = RUN(stage, .queue = "a", .memory = 2 * GIB);
    assert_int_equal(health_of(stage, OPERATION_ALLOCATION).total, 1);
    assert_int_equal(health_of(stage, OPERATION_RESERVATION).total, 1);
    assert_int_equal(
        health_of(stage, OPERATION_RESERVATION).last_run_resources.amount[RESOURCE_MEMORY],
        2 * GIB);
    stage_finish(stage, first);
    assert_int_equal(health_of(stage, OPERATION_FULFILLED_RESERVATION).total, 1);

    stage_finish(stage, second);
    sched_job_remove(stage->sched, first->handle);
    sched_job_remove(stage->sched, second->handle);
    stage_configure(stage, "[queue b]\n");
    assert_string_equal(health_of(stage, OPERATION_RELEASE).last_queue, "a");
}

static void why_names_the_resource_its_holders_and_the_deadline(void **state) {
    struct stage *stage = stage_open(state, 4, 0, "[queue a]\nreclaim-within = 60s\n[queue b]\n");
    RUN(stage, .queue = "b", .user = "bob", .tasks = 3);
    const struct sched_why why = stage_why(stage, RUN(stage, .queue = "a", .cpus = 2));
    assert_int_equal(why.reason, WAIT_RESOURCES);
    assert_int_equal(why.resource, RESOURCE_CPUS);
    assert_int_equal(why.needed, 2 * MILLI);
    assert_int_equal(why.free, MILLI);
    assert_int_equal(why.claim_due, SECONDS(60));
    assert_int_equal(why.n_holders, 1);
    assert_string_equal(why.holders[0].user, "bob");
    assert_int_equal(why.holders[0].amount, 3 * MILLI);
    assert_int_equal(why.holders[0].borrowed, MILLI);
}

static void why_leaves_out_the_claims_that_come_later(void **state) {
    struct stage *stage = stage_open(state, 4, 0, "[queue a]\nweight = 2\n[queue b]\n[queue c]\n");
    RUN(stage, .queue = "a", .cpus = 3, .memory = 64 * GIB);
    const struct staged_job *first = RUN(stage, .queue = "b", .memory = GIB);
    RUN(stage, .queue = "c");
    assert_int_equal(stage_why(stage, first).resource, RESOURCE_MEMORY);
}

static void why_names_the_limit(void **state) {
    struct stage *stage =
        stage_open(state, 16, 0,
                   "[queue p]\ncapacity = 25%\nmax-capacity = 25%\n[queue p.x]\n[queue "
                   "b]\nuser-max.cpus = 1\n[queue c]\npreemptible = no\n");
    const struct sched_why capped =
        stage_why(stage, RUN(stage, .queue = "x", .tasks = 2, .cpus = 3));
    assert_int_equal(capped.reason, WAIT_CEILING);
    assert_string_equal(capped.queue, "p");
    assert_int_equal(capped.free, MILLI);
    assert_int_equal(stage_why(stage, RUN(stage, .queue = "b", .tasks = 2)).reason, WAIT_USER_MAX);
    assert_int_equal(stage_why(stage, RUN(stage, .queue = "c", .tasks = 7)).reason, WAIT_GUARANTEE);
}

static void leftover_memory_is_booked_until_it_goes(void **state) {
    struct stage *stage = stage_open(state, 4, 0, "");
    assert_int_equal(sched_node_set_leftover(stage->sched, stage->node, "default", 40 * GIB), 0);
    const struct staged_job *job = RUN(stage, .memory = 30 * GIB);
    assert_int_equal(stage_why(stage, job).leftover_bytes, 40 * GIB);
    assert_int_equal(sched_node_set_leftover(stage->sched, stage->node, "default", GIB), 0);
    stage_pass(stage, 0);
    assert_int_equal(stage_queue(stage, "default").used.amount[RESOURCE_MEMORY], 31 * GIB);
}

static int keep_user(const struct sched_user_report *user, void *userdata) {
    *(struct sched_user_report *)userdata = *user;
    return 0;
}

static void a_queue_reports_its_users(void **state) {
    struct stage *stage = stage_open(state, 4, 0, "");
    RUN(stage, .user = "ann", .tasks = 3);
    RUN(stage, .user = "bob", .tasks = 3);
    struct sched_user_report last = {0};
    assert_int_equal(sched_report_users(stage->sched, 0, keep_user, &last), 0);
    assert_string_equal(last.user, "bob");
    assert_int_equal(last.used.amount[RESOURCE_CPUS], MILLI);
    assert_int_equal(last.limit.amount[RESOURCE_CPUS], 2 * MILLI);
    assert_int_equal(last.n_waiting_tasks, 2);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        STAGE_TEST(a_task_above_the_limit_is_refused_with_both_numbers),
        STAGE_TEST(what_could_never_start_is_refused),
        STAGE_TEST(a_node_that_is_out_refuses_nothing),
        STAGE_TEST(a_removed_node_no_longer_counts_at_admission),
        STAGE_TEST(a_node_is_removed_only_once_its_runs_have_ended),
        STAGE_TEST(the_last_node_can_be_removed),
        STAGE_TEST(memory_is_rounded_up_to_the_quantum),
        STAGE_TEST(defaults_come_from_the_leanest_node_and_the_queue),
        STAGE_TEST(queues_are_found_by_name_and_by_default),
        STAGE_TEST(a_grant_on_an_ancestor_holds_below_it),
        STAGE_TEST(full_and_stopped_queues_refuse_new_jobs_but_not_updates),
        STAGE_TEST(health_counts_allocations),
        STAGE_TEST(health_counts_reservations),
        STAGE_TEST(why_names_the_resource_its_holders_and_the_deadline),
        STAGE_TEST(why_leaves_out_the_claims_that_come_later),
        STAGE_TEST(why_names_the_limit),
        STAGE_TEST(leftover_memory_is_booked_until_it_goes),
        STAGE_TEST(a_queue_reports_its_users),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
