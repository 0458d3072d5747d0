/* How fast the core places tasks on a full cluster with a long backlog, and how that cost grows.
 *
 * Tasks of a dozen shapes end in random order and are replaced in the backlog, so its length stays
 * the same. Half of the queues have the backlog and borrow all that they can. The others get one
 * job in ten, and take their share back, at once or within 2 s. The time is this process's CPU
 * time, and includes submitting and ending each task. */
#include "base/clock.h"
#include "base/hash.h"
#include "base/list.h"
#include "base/text.h"
#include "sched/sched.h"

#include <inttypes.h>
#include <malloc.h>
#include <stdio.h>

enum {
    GPU = RESOURCE_FIRST_NAMED,
    LEAVES_PER_PARENT = 25,
    USERS_PER_QUEUE = 3,
    TASKS_PER_JOB = 10,
    PLACEMENTS = 200000,
    SLOW_USEC = 25, /* for each placement */
    ENDS_PER_CLOCK_READ = 1000,
    OWNER_RARITY = 10,
    JOBS_FOR_MEMORY = 200000,
    SMALL_CLAIMS = 10000,
};

struct size {
    size_t nodes;
    size_t queues;
    size_t waiting;
};

struct job {
    struct list link;
    struct sched_job *handle;
    uint32_t n_unfinished;
};

struct task {
    struct job *job;
    struct sched_run *run;
    uint32_t number;
};

struct bench {
    struct size size;
    struct policy policy;
    struct sched *sched;
    struct list jobs;
    struct task *running;
    size_t n_running;
    size_t n_waiting;
    job_id_t last_id;
    uint64_t random_state;
    usec_t now;
    uint64_t n_placed;
    uint64_t n_reclaimed;
};

static void must(bool has_worked) {
    if (has_worked)
        return;
    (void)fputs("Out of memory.\n", stderr);
    _exit(EXIT_FAILURE);
}

static size_t draw(struct bench *bench, size_t bound) {
    return hash_u64(++bench->random_state) % MAX(bound, 1);
}

static size_t parent_count(const struct bench *bench) {
    const size_t count = (bench->size.queues + LEAVES_PER_PARENT - 1) / LEAVES_PER_PARENT;
    return MAX(count, 1);
}

static void make_cluster(struct bench *bench, size_t most_running) {
    struct policy *policy = &bench->policy;
    const size_t n_parents = parent_count(bench);
    list_init(&bench->jobs);
    policy_init(policy);
    must(resource_intern(&policy->resource_names, "gpu") == GPU);
    policy->n_queues = n_parents + bench->size.queues;
    policy->queues = calloc(policy->n_queues, sizeof(*policy->queues));
    bench->running = calloc(most_running, sizeof(*bench->running));
    must(policy->queues && bench->running);
    for (size_t i = 0; i < policy->n_queues; i++) {
        struct queue_policy *queue = &policy->queues[i];
        queue_policy_init(queue);
        queue->parent = i < n_parents ? QUEUE_NO_PARENT : (int)(i % n_parents);
        queue->path =
            i < n_parents ? text_format("p%zu", i) : text_format("p%d.q%zu", queue->parent, i);
        queue->reclaim_within = i % 2 * 2 * USEC_PER_SEC;
        queue->grace = USEC_PER_SEC;
        must(queue->path);
    }
    must(sched_new(policy, &bench->sched) == 0);
}

static void add_node(const struct bench *bench, size_t number, int64_t gpus) {
    char name[32];
    (void)snprintf(name, sizeof(name), "n%zu", number);
    struct sched_node_spec spec = {name, {{32 * MILLI, 128 * GIB, 0, gpus * MILLI}}, {false}};
    spec.is_devices[GPU] = gpus > 0;
    struct sched_node *node;
    must(sched_node_put(bench->sched, &spec, &node) == 0);
}

static void submit(struct bench *bench, size_t leaf, struct resources request, uint32_t count) {
    char user[32];
    (void)snprintf(user, sizeof(user), "u%zu",
                   leaf * USERS_PER_QUEUE + draw(bench, USERS_PER_QUEUE));
    struct job *job = calloc(1, sizeof(*job));
    must(job);
    job->n_unfinished = count;
    list_append(&bench->jobs, &job->link);
    const struct sched_job_spec spec = {
        .id = ++bench->last_id,
        .queue = bench->policy.queues[parent_count(bench) + leaf].path,
        .user = user,
        .request = request,
        .time_limit = USEC_NEVER,
        .userdata = job,
    };
    must(sched_job_add(bench->sched, &spec, &job->handle) == 0 &&
         sched_job_enqueue(bench->sched, job->handle, 0, count, 0) == 0);
    bench->n_waiting += count;
}

static void submit_mixed(struct bench *bench, uint32_t count, bool is_owner) {
    const size_t queues = bench->size.queues;
    const size_t leaf = draw(bench, queues / 2) + (is_owner ? queues / 2 : 0);
    const int64_t cpus = INT64_C(1) << draw(bench, 4);
    struct resources request = {{cpus * MILLI, cpus * GIB << draw(bench, 3)}};
    if (draw(bench, 50) == 0)
        request = (struct resources){{4 * MILLI, 16 * GIB, 0, MILLI}};
    submit(bench, leaf, request, count);
}

static void end_task(struct bench *bench, struct task *task, bool is_reclaimed) {
    struct job *job = task->job;
    sched_run_end(bench->sched, task->run);
    if (is_reclaimed) {
        must(sched_job_enqueue(bench->sched, job->handle, task->number, 1, 0) == 0);
        bench->n_waiting++;
        bench->n_reclaimed++;
    } else if (--job->n_unfinished == 0) {
        sched_job_remove(bench->sched, job->handle);
        list_remove(&job->link);
        free(job);
    }
    if (task != &bench->running[--bench->n_running]) {
        *task = bench->running[bench->n_running];
        sched_run_set_userdata(task->run, task);
    }
}

static void take_actions(struct bench *bench) {
    struct sched_action action;
    int r;
    while ((r = sched_next_action(bench->sched, bench->now, &action)) > 0) {
        if (action.kind == SCHED_START) {
            struct task *task = &bench->running[bench->n_running++];
            *task = (struct task){action.job_userdata, action.run, action.task};
            sched_run_set_userdata(action.run, task);
            bench->n_waiting--;
            bench->n_placed++;
        } else if (action.kind == SCHED_KILL) {
            end_task(bench, sched_run_userdata(action.run), true);
        }
    }
    must(r == 0);
}

static void tear_down(struct bench *bench) {
    sched_free(bench->sched);
    LIST_FOREACH (struct job, job, &bench->jobs, link)
        free(job);
    policy_clear(&bench->policy);
    free(bench->running);
}

/* A task lasts five minutes on average, whatever the size of the cluster. A slow size stops early,
 * so that the benchmark ends. */
static void churn(struct bench *bench, uint64_t placements) {
    const uint64_t end = bench->n_placed + placements;
    const usec_t stop = clock_read(CLOCK_PROCESS_CPUTIME_ID) + (usec_t)placements * SLOW_USEC;
    for (size_t i = 1; bench->n_placed < end && bench->n_running > 0; i++) {
        if (i % ENDS_PER_CLOCK_READ == 0 && clock_read(CLOCK_PROCESS_CPUTIME_ID) > stop)
            break;
        bench->now += 300 * USEC_PER_SEC / (usec_t)bench->n_running;
        end_task(bench, &bench->running[draw(bench, bench->n_running)], false);
        while (bench->n_waiting < bench->size.waiting)
            submit_mixed(bench, TASKS_PER_JOB, draw(bench, OWNER_RARITY) == 0);
        take_actions(bench);
    }
}

static double measure(struct size size, double baseline_usec) {
    struct bench bench = {.size = size};
    make_cluster(&bench, size.nodes * 32);
    for (size_t i = 0; i < size.nodes; i++)
        add_node(&bench, i, i % 10 == 0 ? 4 : 0);
    do {
        while (bench.n_waiting < size.waiting)
            submit_mixed(&bench, TASKS_PER_JOB, false);
        take_actions(&bench);
    } while (bench.n_waiting < size.waiting);
    churn(&bench, PLACEMENTS / 5);

    const uint64_t placed = bench.n_placed;
    const uint64_t reclaimed = bench.n_reclaimed;
    const usec_t start = clock_read(CLOCK_PROCESS_CPUTIME_ID);
    churn(&bench, PLACEMENTS);
    const double usec =
        (double)(clock_read(CLOCK_PROCESS_CPUTIME_ID) - start) / (double)(bench.n_placed - placed);
    printf("%zu nodes, %zu queues, %zu waiting, %" PRIu64 " reclaims: %.0f placements/s\n",
           size.nodes, size.queues, size.waiting, bench.n_reclaimed - reclaimed,
           USEC_PER_SEC / usec);
    if (baseline_usec > 0)
        printf("    At ten times this, a placement costs %.2f times as much.\n",
               baseline_usec / usec);
    (void)fflush(stdout);
    tear_down(&bench);
    return usec;
}

static void measure_memory(void) {
    struct bench bench = {.size = {.queues = 100}};
    make_cluster(&bench, 1);
    const size_t before = mallinfo2().uordblks;
    for (size_t i = 0; i < JOBS_FOR_MEMORY; i++)
        submit_mixed(&bench, 1, false);
    const size_t own =
        malloc_usable_size(LIST_FIRST(&bench.jobs, struct job, link)) + sizeof(size_t);
    printf("A waiting job takes %zu bytes.\n",
           (mallinfo2().uordblks - before) / JOBS_FOR_MEMORY - own);
    tear_down(&bench);
}

static void measure_small_claims(void) {
    struct bench bench = {.size = {.queues = 2}};
    const struct resources request = {{1, MIB}};
    make_cluster(&bench, 32 * MILLI);
    add_node(&bench, 0, 0);
    submit(&bench, 0, request, 32 * MILLI);
    take_actions(&bench);
    const usec_t start = clock_read(CLOCK_PROCESS_CPUTIME_ID);
    submit(&bench, 1, request, SMALL_CLAIMS);
    for (; bench.now != USEC_NEVER; bench.now = sched_wakeup(bench.sched))
        take_actions(&bench);
    printf("%" PRIu64 " reclaims at once on one node take %s.\n", bench.n_reclaimed,
           format_duration(clock_read(CLOCK_PROCESS_CPUTIME_ID) - start).text);
    tear_down(&bench);
}

static int measure_one(char *const *arguments) {
    int64_t numbers[3];
    for (size_t i = 0; i < ARRAY_SIZE(numbers); i++)
        if (parse_integer(arguments[i], 2, INT32_MAX, &numbers[i]))
            return -EINVAL;
    (void)measure((struct size){(size_t)numbers[0], (size_t)numbers[1], (size_t)numbers[2]}, 0);
    return 0;
}

int main(int argc, char **argv) {
    if (argc > 1) {
        if (argc == 4 && measure_one(argv + 1) == 0)
            return EXIT_SUCCESS;
        (void)fputs("Usage: core [NODES QUEUES WAITING_TASKS]\n", stderr);
        return 2;
    }
    measure_memory();
    measure_small_claims();
    const double usec = measure((struct size){10000, 1000, 1000000}, 0);
    (void)measure((struct size){1000, 1000, 1000000}, usec);
    (void)measure((struct size){10000, 100, 1000000}, usec);
    (void)measure((struct size){10000, 1000, 100000}, usec);
    return EXIT_SUCCESS;
}
