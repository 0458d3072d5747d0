/* Many small labs: one machine, few settings, and a few people whose tasks differ in CPUs,
 * memory and GPUs. The simulation's worlds have so much else in them that few stay the same for
 * long enough to show an endless exchange or an endless wait.
 *
 *     test-sched-labs [LABS [FIRST-SEED]] */
#include "base/hash.h"
#include "base/text.h"
#include "tests/unit/support/sched-rig.h"

#include <inttypes.h>

#define MINUTE SECONDS(60)
#define HOUR (60 * MINUTE)
#define WEEK (168 * HOUR)
#define STEP (30 * MINUTE)

enum {
    CPUS = 24,
    MEMORY_GIB = 64,
    GPUS = 4,
    JOBS_MAX = 5,
    BACKLOG_TASKS = 1000000,
};

struct lab {
    int64_t seed;
    uint64_t random_state;
    struct stage *stage;
    int n_queues;
    int n_jobs;
    struct order orders[JOBS_MAX];
};

static int64_t n_labs = 200;
static int64_t first_seed = 1;

static int draw(struct lab *lab, int bound) {
    return (int)(hash_u64(lab->random_state++) % (uint64_t)bound);
}

/* Small amounts are the more common. */
static int draw_amount(struct lab *lab, int most) {
    return 1 + draw(lab, 1 + draw(lab, most));
}

static void lab_open(struct lab *lab, int64_t seed) {
    static const char *const queues[] = {"a", "b", "c"};
    static const char *const users[JOBS_MAX] = {"ann", "bob", "cat", "dan", "eve"};
    static const char *const trees[] = {"[queue a]\n", "[queue a]\n[queue b]\n",
                                        "[queue a]\nweight = 2\n[queue b]\n[queue c]\n"};
    *lab = (struct lab){.seed = seed, .random_state = hash_u64((uint64_t)seed)};
    lab->n_queues = 1 + draw(lab, ARRAY_SIZE(queues));
    lab->n_jobs = 2 + draw(lab, JOBS_MAX - 1);
    /* With this half-life, nobody still pays at the end of a week for a good start. */
    AUTO_FREE char *configuration =
        text_format("[scheduler]\nhalf-life = 1d\n[defaults]\nkill-to-share = %s\n%s",
                    draw(lab, 3) == 0 ? "yes" : "no", trees[lab->n_queues - 1]);
    void *state;
    assert_int_equal(stage_setup(&state), 0);
    lab->stage = stage_open(&state, CPUS, GPUS, configuration);
    for (int i = 0; i < lab->n_jobs; i++) {
        struct order *order = &lab->orders[i];
        *order = (struct order){.user = users[draw(lab, JOBS_MAX)], .on_reclaim = ON_RECLAIM_AUTO};
        order->queue = queues[draw(lab, lab->n_queues)];
        order->cpus = draw_amount(lab, CPUS);
        order->memory = draw_amount(lab, MEMORY_GIB) * GIB;
        order->gpus_milli = draw(lab, 2) * (int64_t)MILLI;
        order->gpus_milli *= draw_amount(lab, GPUS);
        order->saves_work = draw(lab, 3) == 0;
    }
}

static void lab_close(const struct lab *lab) {
    void *state = lab->stage;
    (void)stage_teardown(&state);
}

/* A sweep goes on after a failure, and so shows how common that is. */
static int count_breach(const struct lab *lab, bool holds, const char *promise) {
    if (holds)
        return 0;
    print_message("Seed %" PRId64 ", with %d queues: it is not true that %s.\n", lab->seed,
                  lab->n_queues, promise);
    for (int i = 0; i < lab->n_jobs; i++) {
        const struct order *order = &lab->orders[i];
        const int *seen = lab->stage->jobs[i].seen;
        print_message("  %s in %s, %" PRId64 " CPUs, %" PRId64 "G, %" PRId64
                      " GPUs: %d starts, %d kills, %d suspensions\n",
                      order->user, order->queue, order->cpus, order->memory / GIB,
                      order->gpus_milli / MILLI, seen[SCHED_START], seen[SCHED_KILL],
                      seen[SCHED_SUSPEND]);
    }
    return 1;
}

static int count_evictions(const struct lab *lab) {
    int count = 0;
    for (int i = 0; i < lab->n_jobs; i++)
        count += lab->stage->jobs[i].seen[SCHED_KILL] + lab->stage->jobs[i].seen[SCHED_SUSPEND];
    return count;
}

/* It ends before the first least turn does. */
static void evictions_stop_while_no_task_ends(UNUSED void **state) {
    int n_breaches = 0;
    for (int64_t seed = first_seed; seed < first_seed + 10 * n_labs; seed++) {
        struct lab lab;
        lab_open(&lab, seed);
        for (int i = 0; i < lab.n_jobs; i++) {
            lab.orders[i].tasks = (uint32_t)draw_amount(&lab, 12);
            assert_non_null(stage_submit(lab.stage, &lab.orders[i]));
            stage_pass(lab.stage, draw(&lab, 3) * MINUTE);
        }
        stage_pass(lab.stage, 80 * MINUTE);
        const int n_evictions = count_evictions(&lab);
        stage_pass(lab.stage, 25 * MINUTE);
        n_breaches += count_breach(&lab, count_evictions(&lab) == n_evictions, "evictions stop");
        lab_close(&lab);
    }
    assert_int_equal(n_breaches, 0);
}

/* An end may evict others of the job's tasks, so the search begins again after each. */
static void end_tasks(struct stage *stage, struct staged_job *job, usec_t length) {
    for (int i = 0; i < job->n_running;) {
        const struct sched_run_state run = stage_run_state(job, i);
        const bool is_done =
            !run.suspended && stage->now - run.started - run.suspended_for >= length;
        if (is_done)
            stage_finish_at(stage, job, i);
        i = is_done ? 0 : i + 1;
    }
}

/* Other queues' guaranteed tasks may keep out one that is larger than its queue's guarantee. */
static bool is_within_guarantee(const struct lab *lab, const struct order *order) {
    const struct sched_queue_report queue = stage_queue(lab->stage, order->queue);
    const int64_t *guarantee = queue.bounds.guarantee.amount;
    return order->cpus * MILLI <= guarantee[RESOURCE_CPUS] &&
           order->memory <= guarantee[RESOURCE_MEMORY] && order->gpus_milli <= guarantee[GPU];
}

/* One job of a user may wait for ever behind their others. */
static bool has_waited_long(const struct lab *lab, const struct order *own) {
    for (int i = 0; i < lab->n_jobs; i++) {
        const struct order *order = &lab->orders[i];
        const usec_t *last_seen = lab->stage->jobs[i].last_seen;
        if (text_equal(order->user, own->user) && text_equal(order->queue, own->queue) &&
            (MAX(last_seen[SCHED_START], last_seen[SCHED_RESUME]) > WEEK / 2 ||
             !is_within_guarantee(lab, order)))
            return false;
    }
    return true;
}

static void everyone_with_a_backlog_gets_to_run(UNUSED void **state) {
    int n_breaches = 0;
    for (int64_t seed = first_seed; seed < first_seed + n_labs; seed++) {
        struct lab lab;
        usec_t lengths[JOBS_MAX] = {0};
        lab_open(&lab, seed);
        for (int i = 0; i < lab.n_jobs; i++) {
            lab.orders[i].tasks = BACKLOG_TASKS;
            lengths[i] = draw_amount(&lab, 12) * STEP;
            assert_non_null(stage_submit(lab.stage, &lab.orders[i]));
        }
        while (lab.stage->now < WEEK) {
            stage_pass(lab.stage, STEP);
            for (int i = 0; i < lab.n_jobs; i++)
                end_tasks(lab.stage, &lab.stage->jobs[i], lengths[i]);
        }
        for (int i = 0; i < lab.n_jobs; i++)
            n_breaches +=
                count_breach(&lab, !has_waited_long(&lab, &lab.orders[i]), "nobody waits for ever");
        lab_close(&lab);
    }
    assert_int_equal(n_breaches, 0);
}

int main(int argc, char **argv) {
    if ((argc > 1 && parse_integer(argv[1], 1, INT32_MAX, &n_labs)) ||
        (argc > 2 && parse_integer(argv[2], 1, INT32_MAX, &first_seed)))
        return 2;
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(evictions_stop_while_no_task_ends),
        cmocka_unit_test(everyone_with_a_backlog_gets_to_run),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
