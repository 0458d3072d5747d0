/* Which cgroups are ours, and the groups and settings that the kernel ends up with. */
#include "base/array.h"
#include "base/text.h"
#include "cgroup/internal.h"
#include "cgroup/ownership.h"
#include "tests/unit/support/cgroup-rig.h"

#include <fcntl.h>
#include <sys/stat.h>

static const struct cgroup_limits one_cpu = {.cpus_milli = MILLI};

static void test_only_a_cgroup_that_was_handed_over_is_claimed(UNUSED void **state) {
    static const struct {
        struct ownership_facts facts;
        enum ownership ownership;
    } cases[] = {
        {{"", NULL, NULL, true}, OWNERSHIP_TOP},
        {{"", NULL, NULL, false}, OWNERSHIP_REFUSED_UNPRIVILEGED},
        {{"/other", NULL, NULL, true}, OWNERSHIP_REFUSED_MANAGED},
        {{"/a.slice/b.service", "/a.slice/b.service", NULL, false}, OWNERSHIP_DELEGATED},
        /* v1: the unit is delegated, but not in this hierarchy. */
        {{"/a.slice", "/a.slice/b.service", NULL, true}, OWNERSHIP_REFUSED_MANAGED},
        {{"", "/a.slice/b.service", NULL, true}, OWNERSHIP_TOP},
        {{"/mine", "/mine", "/mine", true}, OWNERSHIP_DELEGATED},
        {{"", "/mine", "/mine", true}, OWNERSHIP_TOP},
        {{"/mine", NULL, "/mine", false}, OWNERSHIP_NAMED},
        {{"/mine/agent", NULL, "/mine", false}, OWNERSHIP_NAMED},
        {{"", NULL, "/mine", true}, OWNERSHIP_NAMED},
        {{"/other", NULL, "/mine", true}, OWNERSHIP_REFUSED_OUTSIDE},
        {{"/mine2", NULL, "/mine", true}, OWNERSHIP_REFUSED_OUTSIDE},
        {{"/other", NULL, "", true}, OWNERSHIP_REFUSED_OUTSIDE},
    };
    for (size_t i = 0; i < ARRAY_SIZE(cases); i++)
        assert_int_equal(ownership_decide(&cases[i].facts), cases[i].ownership);
}

static int64_t cpu_setting(const struct rig *rig, const char *group, const char *v2_file,
                           const char *v1_file) {
    const struct hierarchy *cpu = rig->tree->with[CONTROLLER_CPU];
    return group_read_number(cpu, group, hierarchy_is_v2(cpu) ? v2_file : v1_file);
}

static int64_t weight_of(const struct rig *rig, const char *group) {
    return cpu_setting(rig, group, "cpu.weight", "cpu.shares");
}

/* CGROUP_UNKNOWN if there is none. */
static int64_t quota_of(const struct rig *rig, const char *group) {
    return cpu_setting(rig, group, "cpu.max", "cpu.cfs_quota_us");
}

static size_t count_hierarchies_with(const struct rig *rig, const char *group) {
    size_t count = 0;
    for (size_t i = 0; i < rig->tree->n_hierarchies; i++)
        count += group_has(&rig->tree->hierarchies[i], group, ".");
    return count;
}

#define SET_QUEUES(rig, ...)                                                                       \
    do {                                                                                           \
        const struct cgroup_queue queues_[] = {__VA_ARGS__};                                       \
        assert_int_equal(cgroup_tree_set_queues((rig)->tree, queues_, ARRAY_SIZE(queues_)), 0);    \
        assert_int_equal(cgroup_tree_write_queues((rig)->tree, SIZE_MAX), 0);                      \
    } while (0)

static void test_weights_keep_their_proportions_at_any_scale(void **state) {
    struct rig *rig = *state;
    rig_need(rig, CGROUP_CPU_SHARES);
    SET_QUEUES(rig, {"big", 512000, 0, UNLIMITED, 0, 0}, {"big.x", 4, 0, UNLIMITED, 0, 0},
               {"big.y", 1, 0, UNLIMITED, 0, 0}, {"small", 512, 0, UNLIMITED, 0, 0},
               {"none", 0, 0, UNLIMITED, 0, 0});
    assert_int_equal(weight_of(rig, "queues/big"), 1000 * weight_of(rig, "queues/small"));
    assert_int_equal(weight_of(rig, "queues/big/x"), 4 * weight_of(rig, "queues/big/y"));
    assert_in_range(weight_of(rig, "queues/none"), 1, weight_of(rig, "queues/small") - 1);

    (void)rig_start(rig, "small", &(struct cgroup_limits){.cpus_milli = 500}, "true");
    (void)rig_start(rig, "small", &one_cpu, "true");
    (void)rig_start(rig, "small", &(struct cgroup_limits){.cpus_milli = 4000}, "true");
    assert_int_equal(weight_of(rig, "queues/small/2.0.1"),
                     2 * weight_of(rig, "queues/small/1.0.1"));
    assert_int_equal(weight_of(rig, "queues/small/3.0.1"),
                     4 * weight_of(rig, "queues/small/2.0.1"));
}

static void test_nested_ceilings_go_down_up_and_away(void **state) {
    struct rig *rig = *state;
    rig_need(rig, CGROUP_CPU_CEILING);
    SET_QUEUES(rig, {"a", 1, 0, 4000, 0, 0}, {"a.b", 1, 0, 3000, 0, 0},
               {"a.old", 1, 0, 4000, 0, 0});
    (void)rig_start(rig, "a.old", NULL, "sleep 600");
    rig_reopen(rig);
    SET_QUEUES(rig, {"a", 1, 0, 1500, 0, 0}, {"a.b", 1, 0, 1, 0, 0});
    assert_int_equal(quota_of(rig, "queues/a"), 150000);
    assert_int_equal(quota_of(rig, "queues/a/b"), 1000);
    SET_QUEUES(rig, {"a", 1, 0, UNLIMITED, 0, 0}, {"a.b", 1, 0, 8000, 0, 0});
    assert_int_equal(quota_of(rig, "queues/a"), CGROUP_UNKNOWN);
    assert_int_equal(quota_of(rig, "queues/a/b"), 800000);
}

static void test_guarantees_become_memory_protection(void **state) {
    struct rig *rig = *state;
    rig_need(rig, CGROUP_MEMORY_GUARANTEE);
    SET_QUEUES(rig, {"a", 1, 3 * GIB, UNLIMITED, 0, 0}, {"a.b", 1, 2 * GIB, UNLIMITED, 0, 0},
               {"c", 1, GIB, UNLIMITED, 0, 0});
    assert_int_equal(group_read_number(rig->tree->unified, "queues/a/b", "memory.low"), 2 * GIB);
    assert_int_equal(group_read_number(rig->tree->unified, "queues", "memory.low"), 4 * GIB);
}

static int note_task(void *userdata, const char *queue, const char *name) {
    return strings_append(userdata, group_path_format("%s %s", queue, name).text);
}

static void test_tasks_are_found_again_whatever_their_queues_are_called(void **state) {
    struct rig *rig = *state;
    rig_need(rig, CGROUP_CONTAINMENT);
    SET_QUEUES(rig, {"tasks", 1, 0, UNLIMITED, 0, 0}, {"_tasks", 1, 0, UNLIMITED, 0, 0},
               {"cpu", 1, 0, UNLIMITED, 0, 0}, {"cpu.max", 1, 0, UNLIMITED, 0, 0});
    (void)rig_start(rig, "tasks", NULL, "true");
    (void)rig_start(rig, "_tasks", NULL, "true");
    (void)rig_start(rig, "cpu.max", NULL, "true");
    (void)rig_start(rig, "7.notify_on_release", NULL, "true");
    rig_reopen(rig);

    AUTO(strings_free) char **found = NULL;
    assert_int_equal(cgroup_tree_each_task(rig->tree, note_task, &found), 0);
    assert_int_equal(strings_count(found), 4);
    assert_true(strings_contain(found, "tasks 1.0.1"));
    assert_true(strings_contain(found, "_tasks 2.0.1"));
    assert_true(strings_contain(found, "cpu.max 3.0.1"));
    assert_true(strings_contain(found, "7.notify_on_release 4.0.1"));
}

static void test_a_dropped_queue_goes_with_its_last_task(void **state) {
    struct rig *rig = *state;
    rig_need(rig, CGROUP_CONTAINMENT);
    SET_QUEUES(rig, {"a", 1, 0, UNLIMITED, 0, 0}, {"a.busy", 1, 0, UNLIMITED, 0, 0},
               {"a.idle", 1, 0, UNLIMITED, 0, 0});
    const struct rig_task *task = rig_start(rig, "a.busy", NULL, "sleep 600");
    rig_reopen(rig);
    SET_QUEUES(rig, {"b", 1, 0, UNLIMITED, 0, 0});
    assert_int_equal(count_hierarchies_with(rig, "queues/a/idle"), 0);
    assert_int_equal(cgroup_task_remove(task->task), -EBUSY);
    assert_true(rig_is_alive(task->pid));

    rig_finish(cgroup_task_kill, task);
    RIG_WAIT_UNTIL(cgroup_task_remove(task->task) == 0);
    assert_int_equal(count_hierarchies_with(rig, "queues/a"), 0);
    assert_int_equal(count_hierarchies_with(rig, "queues/b"), rig->tree->n_hierarchies);
}

static void test_groups_that_were_swept_away_come_back_with_their_settings(void **state) {
    struct rig *rig = *state;
    rig_need(rig, CGROUP_CPU_CEILING);
    SET_QUEUES(rig, {"a", 1, 0, 2000, 0, 0}, {"a.b", 1, 0, 1000, 0, 0});
    assert_int_equal(group_remove_all(rig->tree->with[CONTROLLER_CPU], GROUP_QUEUES), 0);
    (void)rig_start(rig, "a.b", NULL, "true");
    assert_int_equal(quota_of(rig, "queues/a"), 200000);
    assert_int_equal(quota_of(rig, "queues/a/b"), 100000);
}

static void test_a_task_need_not_wait_for_its_queues_slice(void **state) {
    struct rig *rig = *state;
    rig_need(rig, CGROUP_CPU_CEILING);
    SET_QUEUES(rig, {"a", 1, 0, 4000, 0, 0}, {"a.old", 1, 0, 3000, 0, 0},
               {"gone", 1, 0, UNLIMITED, 0, 0});
    const struct cgroup_queue queues[] = {{"first", 1, 0, UNLIMITED, 0, 0},
                                          {"a", 1, 0, 2000, 0, 0},
                                          {"a.old", 1, 0, 1000, 0, 0},
                                          {"a.new", 1, 0, 500, 0, 0}};
    assert_int_equal(cgroup_tree_set_queues(rig->tree, queues, ARRAY_SIZE(queues)), 0);
    (void)rig_start(rig, "a.new", NULL, "true");
    assert_int_equal(quota_of(rig, "queues/a/new"), 50000);
    assert_int_equal(cgroup_tree_write_queues(rig->tree, 1), 1);
    assert_int_equal(count_hierarchies_with(rig, "queues/gone"), rig->tree->n_hierarchies);

    int r;
    while ((r = cgroup_tree_write_queues(rig->tree, 1)) > 0)
        continue;
    assert_int_equal(r, 0);
    assert_int_equal(quota_of(rig, "queues/a"), 200000);
    assert_int_equal(quota_of(rig, "queues/a/old"), 100000);
    assert_int_equal(count_hierarchies_with(rig, "queues/gone"), 0);
}

static void test_only_an_empty_group_is_replaced(void **state) {
    struct rig *rig = *state;
    rig_need(rig, CGROUP_CONTAINMENT);
    const struct rig_task *task = rig_start(rig, "a", NULL, "sleep 600");
    AUTO(cgroup_task_free) struct cgroup_task *again = NULL;
    assert_int_equal(cgroup_task_create(rig->tree, "a", task->name, &one_cpu, &again), -EBUSY);
    assert_int_equal(cgroup_task_create(rig->tree, "a", "../1.0", &one_cpu, &again), -EINVAL);
    assert_true(rig_is_alive(task->pid));

    rig_finish(cgroup_task_freeze, task);
    rig_finish(cgroup_task_kill, task);
    (void)rig_wait(task);
    RIG_WAIT_UNTIL(cgroup_task_create(rig->tree, "a", task->name, &one_cpu, &again) == 0);
    assert_int_equal(cgroup_task_usage(again, CGROUP_COUNT_CPU).cpu_time, 0);
}

static void test_a_missing_group_is_an_empty_task(void **state) {
    const struct rig *rig = *state;
    AUTO(cgroup_task_free) struct cgroup_task *task = NULL;
    struct cgroup_wait wait;
    assert_int_equal(cgroup_task_open(rig->tree, "a", "1.0.1", &task), 0);
    rig_finish(cgroup_task_kill, &(struct rig_task){.task = task});
    assert_int_equal(cgroup_task_is_empty(task, &wait), 1);
    assert_int_equal(cgroup_task_thaw(task), 0);
    assert_int_equal(cgroup_task_usage(task, CGROUP_COUNT_ALL).cpu_time, CGROUP_UNKNOWN);
    assert_int_equal(cgroup_task_remove(task), 0);
}

static void test_a_private_tree_is_its_own_and_leaves_nothing(void **state) {
    struct rig *rig = *state;
    rig_need(rig, CGROUP_CONTAINMENT);
    const struct rig_task *task = rig_start(rig, "a", NULL, "sleep 600");
    const struct group_path namesake = group_path_format("/elsewhere%s", rig->directory);
    struct cgroup_tree_options options = rig->options;
    options.private_state_directory = namesake.text;
    AUTO(cgroup_tree_free) struct cgroup_tree *other = NULL;
    assert_int_equal(cgroup_tree_open(&options, &other), 0);
    assert_int_equal(cgroup_tree_remove(other), 0);
    for (size_t i = 0; i < other->n_hierarchies; i++)
        assert_false(group_has(&other->hierarchies[i], GROUP_TOP, "."));
    assert_int_equal(access(cgroup_task_path(task->task), F_OK), 0);
}

static void test_a_root_that_is_not_there_is_explained(void **state) {
    const struct rig *rig = *state;
    struct cgroup_tree_options options = rig->options;
    options.root = "no/such//cgroup/";
    AUTO(cgroup_tree_free) struct cgroup_tree *tree = NULL;
    assert_int_equal(cgroup_tree_open(&options, &tree), 0);
    assert_string_equal(cgroup_tree_layout(tree), "none");
    rig_need(rig, CGROUP_CPU_SHARES);
    assert_non_null(strstr(cgroup_tree_ability(tree, CGROUP_CPU_SHARES).advice, "cgroup-root"));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_only_a_cgroup_that_was_handed_over_is_claimed),
        RIG_TEST(test_weights_keep_their_proportions_at_any_scale),
        RIG_TEST(test_nested_ceilings_go_down_up_and_away),
        RIG_TEST(test_guarantees_become_memory_protection),
        RIG_TEST(test_tasks_are_found_again_whatever_their_queues_are_called),
        RIG_TEST(test_a_dropped_queue_goes_with_its_last_task),
        RIG_TEST(test_groups_that_were_swept_away_come_back_with_their_settings),
        RIG_TEST(test_a_task_need_not_wait_for_its_queues_slice),
        RIG_TEST(test_only_an_empty_group_is_replaced),
        RIG_TEST(test_a_missing_group_is_an_empty_task),
        RIG_TEST(test_a_private_tree_is_its_own_and_leaves_nothing),
        RIG_TEST(test_a_root_that_is_not_there_is_explained),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
