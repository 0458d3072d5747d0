/* The weights, against a model of how the kernel divides CPU time down a tree of cgroups. */
#include "base/macro.h"
#include "sched/weights.h"

#include <math.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdlib.h>

#include <cmocka.h>

enum {
    QUEUES_MAX = 12,
    CGROUPS_MAX = 256,
    MACHINE = 16000,
    WORLDS = 1000,
    READINGS_TO_SETTLE = 4,
    NONE = WEIGHTS_NONE,
};

struct world {
    struct weights_queue queues[QUEUES_MAX];
    struct weights_cgroup cgroups[CGROUPS_MAX];
    struct weights_tree tree;
    int64_t demands[CGROUPS_MAX];
    int tasks[QUEUES_MAX]; /* each queue's own cgroup */
    int all_tasks;
    int users;
    int system;
    int services;
    int agent;
};

static int add_cgroup(struct world *world, int parent, enum weights_role role, int queue) {
    world->cgroups[world->tree.n_cgroups] = (struct weights_cgroup){
        .parent = parent, .role = role, .queue = queue, .stake_milli = 1000, .weight = 100};
    return (int)world->tree.n_cgroups++;
}

static void begin(struct world *world) {
    *world = (struct world){.tree = {.queues = world->queues, .cgroups = world->cgroups}};
    const int ours = add_cgroup(world, NONE, WEIGHTS_GROUP, NONE);
    world->agent = add_cgroup(world, ours, WEIGHTS_SERVICES, NONE);
    world->all_tasks = add_cgroup(world, ours, WEIGHTS_GROUP, NONE);
    world->users = add_cgroup(world, NONE, WEIGHTS_GROUP, NONE);
    world->system = add_cgroup(world, NONE, WEIGHTS_GROUP, NONE);
    world->services = add_cgroup(world, world->system, WEIGHTS_SERVICES, NONE);
    world->cgroups[world->agent].weight = 1000;
    world->cgroups[world->agent].is_fixed = true;
    world->cgroups[world->all_tasks].is_fixed = true;
    world->cgroups[world->services].is_fixed = true;
}

static int add_queue(struct world *world, int parent, int64_t guarantee_milli) {
    const int queue = (int)world->tree.n_queues++;
    const int above = parent == NONE ? world->all_tasks : world->tasks[parent];
    world->queues[queue] = (struct weights_queue){parent, guarantee_milli, 0};
    world->cgroups[above].role = WEIGHTS_GROUP;
    world->tasks[queue] = add_cgroup(world, above, WEIGHTS_MEMBER, queue);
    return queue;
}

static int add_member(struct world *world, int slice, int queue, int64_t demand_milli) {
    const int member = add_cgroup(world, slice, WEIGHTS_MEMBER, queue);
    world->demands[member] = demand_milli;
    return member;
}

/* Finds by bisection the use per weight at which the children take all of `amount`. */
static void share_out(struct world *world, const double *demands, double *uses, int parent,
                      double amount) {
    double low = 0;
    double high = MACHINE;
    for (int step = 0; step < 36; step++) {
        const double level = (low + high) / 2;
        double taken = 0;
        for (size_t i = 0; i < world->tree.n_cgroups; i++)
            if (world->cgroups[i].parent == parent)
                taken += uses[i] = fmin(demands[i], level * (double)world->cgroups[i].weight);
        *(taken < amount ? &low : &high) = level;
    }
}

static void run_kernel(struct world *world) {
    double demands[CGROUPS_MAX] = {0};
    double uses[CGROUPS_MAX] = {0};
    for (size_t i = 0; i < world->tree.n_cgroups; i++)
        for (int above = (int)i; above != NONE; above = world->cgroups[above].parent)
            demands[above] += (double)world->demands[i];
    share_out(world, demands, uses, NONE, MACHINE);
    for (size_t i = 0; i < world->tree.n_cgroups; i++) {
        if (world->cgroups[i].role == WEIGHTS_GROUP)
            share_out(world, demands, uses, (int)i, uses[i]);
        world->cgroups[i].use_milli = llround(uses[i]);
    }
}

/* Returns how many weights changed. */
static int take_readings(struct world *world, int count) {
    int n_changes = 0;
    for (run_kernel(world); count-- > 0; run_kernel(world)) {
        const struct world before = *world;
        assert_int_equal(weights_find_busy(&world->tree), 0);
        assert_int_equal(weights_adjust(&world->tree), 0);
        for (size_t i = 0; i < world->tree.n_cgroups; i++) {
            const struct weights_cgroup *cgroup = &world->cgroups[i];
            assert_in_range(cgroup->weight, 1, cgroup->parent == NONE ? 100 : 10000);
            assert_true(!cgroup->is_fixed || cgroup->weight == before.cgroups[i].weight);
            n_changes += cgroup->weight != before.cgroups[i].weight;
        }
    }
    return n_changes;
}

static int64_t percent_of(const struct world *world, int cgroup) {
    return (world->cgroups[cgroup].use_milli * 100 + MACHINE / 2) / MACHINE;
}

static int64_t pick(unsigned *seed, int64_t count) {
    return rand_r(seed) % count;
}

static void add_random_queues(struct world *world, unsigned *seed, int parent, int64_t whole) {
    for (int64_t left = 2 + pick(seed, 2); left > 0; left--) {
        const int64_t part = left == 1 ? whole : whole * pick(seed, 11) / 10;
        (void)add_queue(world, parent, part);
        whole -= part;
    }
}

/* One member wants the whole machine, so that there is contention. */
static void choose_demands(struct world *world, unsigned *seed) {
    for (size_t i = 0; i < world->tree.n_cgroups; i++) {
        const int64_t choices[] = {0, 0, pick(seed, 200), pick(seed, MACHINE / 2), MACHINE};
        if (world->cgroups[i].role == WEIGHTS_MEMBER)
            world->demands[i] = choices[pick(seed, ARRAY_SIZE(choices))];
    }
    world->demands[world->tree.n_cgroups - 1] = MACHINE;
}

static void make_random_world(struct world *world, unsigned *seed) {
    begin(world);
    add_random_queues(world, seed, NONE, MACHINE);
    for (int queue = (int)world->tree.n_queues; queue-- > 0;)
        if (pick(seed, 3) == 0)
            add_random_queues(world, seed, queue, world->queues[queue].guarantee_milli);
    const int machines = add_cgroup(world, NONE, WEIGHTS_GROUP, NONE);
    world->cgroups[add_cgroup(world, machines, WEIGHTS_SERVICES, NONE)].is_fixed = true;
    const int slices[] = {world->users, world->users, world->system, machines};
    for (int64_t left = 1 + pick(seed, 8); left > 0;) {
        const int queue = (int)pick(seed, (int64_t)world->tree.n_queues);
        if (world->cgroups[world->tasks[queue]].role == WEIGHTS_GROUP)
            continue;
        (void)add_member(world, slices[pick(seed, ARRAY_SIZE(slices))], queue, 0);
        left--;
    }
}

static bool keeps_guarantees(const struct world *world) {
    int64_t demands[QUEUES_MAX] = {0};
    int64_t uses[QUEUES_MAX] = {0};
    for (size_t i = 0; i < world->tree.n_cgroups; i++) {
        if (world->cgroups[i].role != WEIGHTS_MEMBER)
            continue;
        for (int queue = world->cgroups[i].queue; queue != NONE;
             queue = world->queues[queue].parent) {
            demands[queue] += world->demands[i];
            uses[queue] += world->cgroups[i].use_milli;
        }
    }
    for (size_t i = 0; i < world->tree.n_queues; i++)
        if (uses[i] < MIN(demands[i], world->queues[i].guarantee_milli) - MACHINE / 20)
            return false;
    return true;
}

/* Use alone cannot tell a member that wants just what it is offered from one that wants more, so a
 * rare load is misjudged at every other reading. */
static void test_each_queue_soon_has_its_guarantee_and_weights_rest(UNUSED void **state) {
    int n_missed = 0;
    int n_restless = 0;
    for (unsigned number = 0; number < WORLDS; number++) {
        unsigned seed = number;
        struct world world;
        make_random_world(&world, &seed);
        for (int load = 0; load < 2; load++) {
            choose_demands(&world, &seed);
            (void)take_readings(&world, READINGS_TO_SETTLE);
            for (int i = 0; i < READINGS_TO_SETTLE; i++) {
                n_missed += !keeps_guarantees(&world);
                (void)take_readings(&world, 1);
            }
            n_restless += take_readings(&world, 2) > 0;
        }
    }
    assert_in_range(n_missed, 0, 2 * WORLDS * READINGS_TO_SETTLE / 2000);
    assert_in_range(n_restless, 0, 2 * WORLDS / 200);
}

static void test_a_job_that_wakes_has_its_share_after_one_reading(UNUSED void **state) {
    struct world world;
    begin(&world);
    const int large = add_queue(&world, NONE, MACHINE * 9 / 10);
    const int small = add_queue(&world, NONE, MACHINE / 10);
    const int login = add_member(&world, world.users, small, MACHINE);
    for (int i = 0; i < 200; i++)
        (void)add_member(&world, world.users, i % 2 ? large : small, 0);
    (void)take_readings(&world, 2);
    assert_int_equal(percent_of(&world, login), 100);
    world.demands[world.tasks[large]] = MACHINE;
    assert_in_range(take_readings(&world, 1), 1, 5); /* no idle user's weight is among them */
    assert_in_range(percent_of(&world, login), 9, 11);
}

static void test_services_and_the_agent_get_what_they_had(UNUSED void **state) {
    struct world world;
    begin(&world);
    const int large = add_queue(&world, NONE, MACHINE);
    const int none = add_queue(&world, NONE, 0);
    (void)add_member(&world, world.users, large, MACHINE);
    (void)add_member(&world, world.system, none, MACHINE);
    world.demands[world.tasks[none]] = MACHINE;
    const int favored[] = {world.services, world.agent};
    for (size_t i = 0; i < ARRAY_SIZE(favored); i++) {
        (void)take_readings(&world, READINGS_TO_SETTLE);
        world.demands[favored[i]] = MACHINE;
        (void)take_readings(&world, 1);
        assert_in_range(percent_of(&world, favored[i]), 33, 51);
        world.demands[favored[i]] = 0;
    }
}

static void test_typing_needs_no_guarantee(UNUSED void **state) {
    struct world world;
    begin(&world);
    const int large = add_queue(&world, NONE, MACHINE);
    const int none = add_queue(&world, NONE, 0);
    world.demands[world.tasks[large]] = MACHINE;
    (void)add_member(&world, world.users, none, MACHINE);
    const int typist = add_member(&world, world.users, none, 0);
    (void)take_readings(&world, READINGS_TO_SETTLE);
    world.demands[typist] = 40;
    for (int count = 0; count < READINGS_TO_SETTLE; count++) {
        (void)take_readings(&world, count);
        assert_int_equal(world.cgroups[typist].use_milli, 40);
    }
}

static void test_others_are_weighed_against_the_admins_weight(UNUSED void **state) {
    struct world world;
    begin(&world);
    const int large = add_member(&world, world.users, add_queue(&world, NONE, 12000), MACHINE);
    const int small = add_member(&world, world.users, add_queue(&world, NONE, 4000), MACHINE);
    world.cgroups[small].is_fixed = true;
    world.cgroups[small].weight = 50;
    (void)take_readings(&world, 1);
    assert_int_equal(world.cgroups[large].weight, 150);
}

static void test_bookings_beyond_the_nodes_part_are_kept(UNUSED void **state) {
    struct world world;
    begin(&world);
    const int booked = add_queue(&world, NONE, MACHINE / 4);
    (void)add_member(&world, world.users, add_queue(&world, NONE, MACHINE * 3 / 4), MACHINE);
    world.queues[booked].booked_milli = MACHINE * 8 / 10;
    world.demands[world.tasks[booked]] = MACHINE;
    (void)take_readings(&world, 2);
    assert_in_range(percent_of(&world, world.tasks[booked]), 79, 81);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_each_queue_soon_has_its_guarantee_and_weights_rest),
        cmocka_unit_test(test_a_job_that_wakes_has_its_share_after_one_reading),
        cmocka_unit_test(test_services_and_the_agent_get_what_they_had),
        cmocka_unit_test(test_typing_needs_no_guarantee),
        cmocka_unit_test(test_others_are_weighed_against_the_admins_weight),
        cmocka_unit_test(test_bookings_beyond_the_nodes_part_are_kept),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
