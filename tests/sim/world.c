/* Plays one world: a busy time and a time of fixed demand, or else a backlog, and then time for all
 * work to finish. */
#include "tests/sim/world.h"

#include "base/hash.h"

#include <inttypes.h>
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <sys/time.h>

enum {
    BUSY_STEPS = 150,
    /* More than any world needs: reaching it means that the core goes round in circles. */
    MOST_STEPS = 20000,
    MOST_CPU_SECONDS = 30,
};

/* Each reclaim under fixed demand may let another claim open, but the chain is short. */
#define SETTLING_TIME (16 * LONGEST_DEADLINE)

int64_t draw(struct world *world, int64_t bound) {
    return (int64_t)(hash_u64(++world->random_state) % (uint64_t)bound);
}

bool one_in(struct world *world, int64_t count) {
    return draw(world, count) == 0;
}

void tell(const struct world *world, const char *format, ...) {
    if (!world->is_verbose)
        return;
    va_list arguments;
    va_start(arguments, format);
    printf("%10.3f ", (double)world->now / USEC_PER_SEC);
    vprintf(format, arguments);
    putchar('\n');
    va_end(arguments);
}

static void tell_state(const struct world *world) {
    TASK_FOREACH (task, world)
        tell(world,
             "%" PRId64 ".%" PRIu32 " %s %s: %" PRId64 "m cpu %" PRId64 "M %" PRId64
             "m gpu, node %d claim on %d%s%s%s%s%s",
             task->job->spec.id, task->number, PATHS[task->queue], USERS[task->job->user],
             task->request.of[RESOURCE_CPUS], task->request.of[RESOURCE_MEMORY] / MIB,
             task->request.of[GPU], task->run ? task->node : ANY, task->claim_node,
             task->is_borrowed ? " borrowed" : "", task->is_suspended ? " suspended" : "",
             task->is_killed ? " killed" : "", task->warned_of != USEC_NEVER ? " warned" : "",
             task->stops_at != USEC_NEVER ? " stopping" : "");
}

void require(const struct world *world, bool holds, const struct task *task, const char *promise) {
    if (holds)
        return;
    tell_state(world);
    printf("Seed %" PRIu64 ", at %.3f s", world->seed, (double)world->now / USEC_PER_SEC);
    if (task)
        printf(", task %" PRId64 ".%" PRIu32, task->job->spec.id, task->number);
    printf(": it is not true that %s.\nTo watch it: sim --seed %" PRIu64 "\n", promise,
           world->seed);
    (void)fflush(stdout);
    _exit(EXIT_FAILURE);
}

static usec_t page_out_ends(const struct task *task) {
    return task->is_paging && !task->is_paged_out && !task->is_killed ? task->paged_out_at
                                                                      : USEC_NEVER;
}

static usec_t next_moment(const struct world *world) {
    usec_t moment = MIN(sched_wakeup(world->sched), outside_next_end(world));
    TASK_FOREACH (task, world)
        if (task->run)
            moment = MIN(moment, MIN(task->ends, page_out_ends(task)));
    return moment;
}

static void advance(struct world *world, usec_t moment) {
    backlog_note(world, moment);
    recent_advance(world, moment);
}

static void step_to(struct world *world, usec_t moment) {
    advance(world, moment);
    TASK_FOREACH (task, world) {
        if (task->run && task->ends <= moment) {
            events_end_run(world, task);
        } else if (page_out_ends(task) <= moment) {
            tell(world, "%" PRId64 ".%" PRIu32 " is paged out", task->job->spec.id, task->number);
            task->is_paged_out = true;
            sched_run_paged_out(world->sched, task->run);
        }
    }
    outside_carry_out_orders(world);
    actions_take_all(world);
    checks_at_rest(world);
}

static void play_until(struct world *world, usec_t end) {
    usec_t moment;
    for (int steps = 0; (moment = next_moment(world)) < end; steps++) {
        require(world, steps < MOST_STEPS, NULL, "things come to rest");
        step_to(world, moment);
    }
}

static void play_busy(struct world *world) {
    for (int i = 0; i < BUSY_STEPS; i++) {
        const usec_t pause = DRAW_FROM(world, 1, 200, 1000, 5000, 20000) * USEC_PER_MSEC;
        const usec_t moment = world->now + draw(world, pause);
        play_until(world, moment);
        advance(world, moment);
        do
            events_happen(world);
        while (one_in(world, 3));
        step_to(world, moment);
    }
}

static void play_backlog(struct world *world) {
    world->phase = PHASE_BACKLOG;
    backlog_submit(world);
    step_to(world, world->now);
    play_until(world, world->backlog_ends);
    step_to(world, world->backlog_ends);
    backlog_check(world);
}

static bool is_leaving(const struct task *task) {
    return task->is_killed || task->warned_of != USEC_NEVER || task->stops_at != USEC_NEVER;
}

static void play_fixed_demand(struct world *world) {
    const usec_t start = world->now;
    world->phase = PHASE_FIXED;
    for (int i = 0; i < world->n_nodes; i++) {
        events_set_pressure(world, &world->nodes[i], false);
        /* A window that draws near takes tasks out of the demand. */
        events_set_closing(world, &world->nodes[i], 0);
    }
    TASK_FOREACH (task, world)
        if (task->run && !is_leaving(task))
            task->ends = USEC_NEVER;
    step_to(world, start);
    play_until(world, start + 2 * SETTLING_TIME);
    require(world, world->last_reclaim < start + SETTLING_TIME || world->traits.turns, NULL,
            "evictions stop under fixed demand");
    step_to(world, start + 2 * SETTLING_TIME);
}

static void play_drain(struct world *world) {
    world->phase = PHASE_DRAIN;
    for (int i = 0; i < world->n_nodes; i++) {
        events_set_state(world, &world->nodes[i], NODE_ACTIVE);
        events_set_away(world, &world->nodes[i], false);
        events_set_closing(world, &world->nodes[i], 0);
        outside_end_all(world, &world->nodes[i]);
        for (int queue = 0; queue < N_PATHS; queue++)
            events_set_leftover(world, &world->nodes[i], queue, 0);
    }
    TASK_FOREACH (task, world)
        if (task->run && !task->is_suspended && task->ends == USEC_NEVER)
            task->ends = world->now + draw(world, LONGEST_DEADLINE);
    step_to(world, world->now);
    play_until(world, USEC_NEVER);
    /* Only a reload or a smaller node can leave a task that was accepted with no way to start. */
    if (!world->traits.reloads && !world->traits.outages)
        TASK_FOREACH (task, world)
            require(world, false, task, "every task runs in the end");
}

static char last_words[64];

static void say_last_words(void) {
    (void)!write(STDOUT_FILENO, last_words, strlen(last_words));
}

static void on_fatal_signal(int signal_number) {
    say_last_words();
    (void)signal(signal_number, SIG_DFL);
    (void)raise(signal_number);
}

/* NOLINTNEXTLINE(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */
void __sanitizer_set_death_callback(void (*callback)(void)) __attribute__((weak));

/* A crash or an endless loop names its seed too. */
static void name_seed_on_crash(uint64_t seed) {
    (void)snprintf(last_words, sizeof(last_words), "Seed %" PRIu64 " crashed or hung.\n", seed);
    if (__sanitizer_set_death_callback)
        __sanitizer_set_death_callback(say_last_words);
    else
        (void)signal(SIGSEGV, on_fatal_signal);
    (void)signal(SIGVTALRM, on_fatal_signal);
    (void)setitimer(ITIMER_VIRTUAL, &(struct itimerval){.it_value.tv_sec = MOST_CPU_SECONDS}, NULL);
}

uint64_t world_play(uint64_t seed, bool is_verbose, struct totals *totals) {
    struct world world = {
        .seed = seed, .random_state = hash_u64(seed), .is_verbose = is_verbose, .totals = totals};
    name_seed_on_crash(seed);
    faults_arm(seed % FAULTY_EVERY == 0, seed);
    setup_world(&world);
    step_to(&world, 0);
    if (world.traits.backlog) {
        play_backlog(&world);
    } else {
        play_busy(&world);
        play_fixed_demand(&world);
    }
    play_drain(&world);
    sched_free(world.sched);
    config_free(world.config);
    return world.digest;
}
