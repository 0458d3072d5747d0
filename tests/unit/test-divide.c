#include "base/macro.h"
#include "sched/policy.h"

#include <setjmp.h>
#include <stdarg.h>
#include <stdlib.h>

#include <cmocka.h>

enum {
    QUEUES_MAX = 24,
    GPU = RESOURCE_FIRST_NAMED,
};

struct tree {
    struct queue_policy queues[QUEUES_MAX];
    struct queue_bounds bounds[QUEUES_MAX];
    size_t count;
};

static struct portion percent(double value) {
    return (struct portion){PORTION_SHARE, (share_t)(value * 1e7 + 0.5)};
}

static struct portion amount(int64_t milli) {
    return (struct portion){PORTION_AMOUNT, milli};
}

static struct queue_policy *add(struct tree *tree, int parent) {
    struct queue_policy *queue = &tree->queues[tree->count++];
    queue_policy_init(queue);
    queue->parent = parent;
    return queue;
}

static void divide(struct tree *tree, int resource, int64_t total) {
    const struct policy policy = {.queues = tree->queues, .n_queues = tree->count};
    struct resources capacity = {0};
    capacity.amount[resource] = total;
    policy_divide(&policy, &capacity, tree->bounds);
}

static int64_t guarantee(const struct tree *tree, int queue, int resource) {
    return tree->bounds[queue].guarantee.amount[resource];
}

static void test_unset_siblings_split_the_rest(UNUSED void **state) {
    struct tree tree = {0};
    add(&tree, QUEUE_NO_PARENT)->capacity.all = percent(25);
    for (int i = 0; i < 4; i++)
        add(&tree, QUEUE_NO_PARENT);
    divide(&tree, RESOURCE_CPUS, 16 * MILLI);
    for (int i = 1; i <= 4; i++) {
        assert_int_equal(tree.bounds[i].share, percent(18.75).value);
        assert_int_equal(guarantee(&tree, i, RESOURCE_CPUS), 3 * MILLI);
    }
}

static void test_weights(UNUSED void **state) {
    static const int weights[] = {3, 2, 5, 10};
    struct tree tree = {0};
    for (int i = 0; i < 3; i++)
        add(&tree, QUEUE_NO_PARENT)->weight_milli = weights[i] * MILLI;
    divide(&tree, RESOURCE_CPUS, MILLI);
    for (int i = 0; i < 3; i++)
        assert_int_equal(tree.bounds[i].share, percent(weights[i] * 10).value);

    add(&tree, QUEUE_NO_PARENT)->weight_milli = weights[3] * MILLI;
    divide(&tree, RESOURCE_CPUS, MILLI);
    for (int i = 0; i < 4; i++)
        assert_int_equal(tree.bounds[i].share, percent(weights[i] * 5).value);
}

static void test_thirds_of_three_cpus_are_whole(UNUSED void **state) {
    struct tree tree = {0};
    for (int i = 0; i < 3; i++)
        add(&tree, QUEUE_NO_PARENT);
    divide(&tree, RESOURCE_CPUS, 3 * MILLI);
    for (int i = 0; i < 3; i++)
        assert_int_equal(guarantee(&tree, i, RESOURCE_CPUS), MILLI);

    for (int i = 0; i < 3; i++)
        tree.queues[i].capacity.all = percent(i == 0 ? 33.334 : 33.333);
    divide(&tree, RESOURCE_CPUS, 3 * MILLI);
    for (int i = 0; i < 3; i++)
        assert_int_equal(guarantee(&tree, i, RESOURCE_CPUS), MILLI);
}

static void test_a_whole_part_of_a_third_stays_whole(UNUSED void **state) {
    struct tree tree = {0};
    for (int i = 0; i < 3; i++)
        add(&tree, QUEUE_NO_PARENT);
    for (int i = 0; i < 3; i++)
        add(&tree, i)->capacity.all = percent(30);
    divide(&tree, RESOURCE_CPUS, 10 * MILLI);
    for (int i = 3; i < 6; i++) {
        assert_int_equal(guarantee(&tree, i, RESOURCE_CPUS), MILLI);
        assert_int_equal(tree.bounds[i].share, percent(10).value);
    }
}

static void test_amounts_scale_down_together(UNUSED void **state) {
    struct tree tree = {0};
    add(&tree, QUEUE_NO_PARENT)->capacity.of[GPU] = amount(6 * MILLI);
    add(&tree, QUEUE_NO_PARENT)->capacity.of[GPU] = amount(2 * MILLI);
    add(&tree, QUEUE_NO_PARENT);
    divide(&tree, GPU, 10 * MILLI);
    assert_int_equal(guarantee(&tree, 0, GPU), 6 * MILLI);
    assert_int_equal(guarantee(&tree, 2, GPU), 2 * MILLI);
    divide(&tree, GPU, 4 * MILLI);
    assert_int_equal(guarantee(&tree, 0, GPU), 3 * MILLI);
    assert_int_equal(guarantee(&tree, 1, GPU), MILLI);
    assert_int_equal(guarantee(&tree, 2, GPU), 0);
}

static void test_a_ceiling_is_a_part_of_the_parents_ceiling(UNUSED void **state) {
    struct tree tree = {0};
    struct queue_policy *parent = add(&tree, QUEUE_NO_PARENT);
    parent->capacity.all = percent(20);
    parent->max_capacity.all = percent(80);
    add(&tree, 0)->max_capacity.all = percent(50);
    divide(&tree, RESOURCE_CPUS, 10 * MILLI);
    assert_int_equal(tree.bounds[1].max_share, percent(40).value);
    assert_int_equal(tree.bounds[1].ceiling.amount[RESOURCE_CPUS], 4 * MILLI);
}

static struct portion random_portion(unsigned *seed, int64_t total) {
    const int kind = rand_r(seed) % 4;
    const int64_t share = rand_r(seed) % SHARE_WHOLE;
    if (kind == 0)
        return amount(mul_div(total, share, SHARE_WHOLE));
    return (struct portion){kind == 1 ? PORTION_SHARE : PORTION_UNSET, share};
}

static void assert_nested(const struct tree *tree, int64_t total) {
    int64_t given[QUEUES_MAX + 1] = {0};
    for (int i = 0; i < QUEUES_MAX; i++) {
        const int parent = tree->queues[i].parent;
        const int64_t ceiling = tree->bounds[i].ceiling.amount[GPU];
        given[parent + 1] += guarantee(tree, i, GPU);
        assert_in_range(given[parent + 1], 0, parent < 0 ? total : guarantee(tree, parent, GPU));
        assert_in_range(guarantee(tree, i, GPU), 0, ceiling);
        assert_in_range(ceiling, 0, parent < 0 ? total : tree->bounds[parent].ceiling.amount[GPU]);
    }
}

static void test_children_never_total_more_than_their_parent(UNUSED void **state) {
    for (unsigned round = 0; round < 2000; round++) {
        unsigned seed = round;
        const int64_t total = (INT64_MAX >> (round % 63)) - round % 2;
        struct tree tree = {0};
        for (int i = 0; i < QUEUES_MAX; i++) {
            struct queue_policy *queue = add(&tree, rand_r(&seed) % (i + 1) - 1);
            queue->weight_milli = 1 + rand_r(&seed) % 1000000000;
            queue->capacity.of[GPU] = random_portion(&seed, total);
            queue->max_capacity.of[GPU] = random_portion(&seed, total);
        }
        divide(&tree, GPU, total);
        assert_nested(&tree, total);
    }
}

static void test_default_memory_is_half_the_memory_per_cpu(UNUSED void **state) {
    struct policy policy;
    policy_init(&policy);
    const struct resources node = {{4 * MILLI, 8 * GIB}};
    assert_int_equal(policy_default_memory(&policy, &node, 500), 512 * MIB);
    policy.default_task_memory = MIB;
    assert_int_equal(policy_default_memory(&policy, &node, 500), MIB);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_unset_siblings_split_the_rest),
        cmocka_unit_test(test_weights),
        cmocka_unit_test(test_thirds_of_three_cpus_are_whole),
        cmocka_unit_test(test_a_whole_part_of_a_third_stays_whole),
        cmocka_unit_test(test_amounts_scale_down_together),
        cmocka_unit_test(test_a_ceiling_is_a_part_of_the_parents_ceiling),
        cmocka_unit_test(test_children_never_total_more_than_their_parent),
        cmocka_unit_test(test_default_memory_is_half_the_memory_per_cpu),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
