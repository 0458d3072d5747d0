/* Finding, signalling, freezing and killing a task's processes, with cgroups and without. */
#include "base/proc-stat.h"
#include "cgroup/internal.h"
#include "tests/unit/support/cgroup-rig.h"

#include <signal.h>
#include <sys/stat.h>
#include <sys/wait.h>

/* Prints its PID once it has left the session and become deaf to SIGTERM. */
#define DAEMON "setsid sh -c 'trap \"\" TERM; echo $$; exec sleep 600'"

static off_t size_of(const struct rig *rig, const char *file) {
    struct stat status;
    if (stat(group_path_format("%s/%s", rig->directory, file).text, &status) < 0)
        return 0;
    return status.st_size;
}

static void test_kill_ends_a_daemon_and_spares_the_neighbor(void **state) {
    const struct rig_task *neighbor = rig_start(*state, "a", NULL, "(" DAEMON " &); sleep 600");
    const struct rig_task *task = rig_start(*state, "a", NULL, "(" DAEMON " &); sleep 600");
    const pid_t neighbors_daemon = (pid_t)rig_read_number(neighbor);
    const pid_t daemon = (pid_t)rig_read_number(task);

    rig_finish(cgroup_task_kill, task);
    RIG_WAIT_UNTIL(!rig_is_alive(daemon) && !rig_is_alive(task->pid));
    assert_int_equal(rig_count_processes(task), 0);
    assert_true(rig_is_alive(neighbor->pid));
    assert_true(rig_is_alive(neighbors_daemon));
}

/* The daemon is still forking and executing when its task's first process ends. */
static void test_a_daemon_is_found_straight_after_a_normal_exit(void **state) {
    for (int i = 0; i < RIG_TASKS_MAX; i++) {
        const struct rig_task *task = rig_start(*state, "a", NULL, "setsid -f setsid -f sleep 600");
        assert_int_equal(waitpid(task->pid, NULL, 0), task->pid);
        assert_int_equal(cgroup_task_is_empty(task->task, NULL), 0);
    }
}

static void test_an_orphan_without_an_environment_is_found(void **state) {
    const struct rig_task *task =
        rig_start(*state, "a", NULL, "env -i /bin/sh -c 'echo $$; exec sleep 600' &");
    const pid_t orphan = (pid_t)rig_read_number(task);
    assert_int_equal(rig_wait(task), 0);
    rig_finish(cgroup_task_kill, task);
    RIG_WAIT_UNTIL(!rig_is_alive(orphan));
}

static void test_a_child_that_hid_in_every_way_is_remembered(void **state) {
    const struct rig_task *task = rig_start(*state, "a", NULL, "env -i /usr/bin/" DAEMON " & wait");
    const pid_t hidden = (pid_t)rig_read_number(task);
    RIG_WAIT_UNTIL(rig_count_processes(task) == 2);
    assert_int_equal(kill(task->pid, SIGKILL), 0);
    (void)rig_wait(task);
    rig_finish(cgroup_task_kill, task);
    RIG_WAIT_UNTIL(!rig_is_alive(hidden));
}

static void test_a_long_list_of_processes_is_whole(void **state) {
    const struct rig_task *task =
        rig_start(*state, "a", NULL, "for i in $(seq 80); do sleep 600 & done; echo 1; wait");
    assert_int_equal(rig_read_number(task), 1);
    RIG_WAIT_UNTIL(rig_count_processes(task) == 81);
}

static void test_a_list_follows_the_task(void **state) {
    struct rig *rig = *state;
    rig_need(rig, CGROUP_CONTAINMENT);
    const struct rig_task *task = rig_start(
        rig, "a", NULL, "trap 'sleep 600 & echo $!' USR1; sleep 600 & echo 1; wait; wait");
    assert_int_equal(rig_read_number(task), 1);
    assert_int_equal(rig_count_processes(task), 2);
    assert_int_equal(kill(task->pid, SIGUSR1), 0);
    const long child = rig_read_number(task);
    assert_int_equal(rig_count_processes(task), 3);

    const struct group_path below = group_path_format("%s/below", task->task->group);
    assert_int_equal(group_make_leaf(rig->tree->containment, below.text), 0);
    assert_int_equal(group_write_number(rig->tree->containment, below.text, "cgroup.procs", child),
                     0);
    assert_int_equal(rig_count_processes(task), 3);
    rig_finish(cgroup_task_kill, task);
    assert_int_equal(rig_count_processes(task), 0);
}

static void test_a_signal_reaches_every_process(void **state) {
    const struct rig_task *task =
        rig_start(*state, "a", NULL, "setsid -f sh -c 'echo 1; exec sleep 600'; exec sleep 600");
    assert_int_equal(rig_read_number(task), 1);
    RIG_WAIT_UNTIL(rig_count_processes(task) == 2);
    assert_int_equal(cgroup_task_signal(task->task, SIGUSR1), 0);
    rig_finish(cgroup_task_is_empty, task);
    assert_int_equal(WTERMSIG(rig_wait(task)), SIGUSR1);
}

static void test_a_frozen_task_stands_still_until_it_is_thawed(void **state) {
    struct rig *rig = *state;
    const struct rig_task *task =
        rig_start(rig, "a", NULL, "setsid -f sh -c 'while :; do echo >>task; sleep 0.002; done'");
    (void)rig_start(rig, "a", NULL, "while :; do echo >>clock; sleep 0.002; done");
    RIG_WAIT_UNTIL(size_of(rig, "task") > 0);

    rig_finish(cgroup_task_freeze, task);
    const off_t frozen_size = size_of(rig, "task");
    const off_t later = size_of(rig, "clock") + 10;
    RIG_WAIT_UNTIL(size_of(rig, "clock") > later);
    assert_int_equal(size_of(rig, "task"), frozen_size);

    rig_reopen(rig);
    assert_int_equal(cgroup_task_thaw(task->task), 0);
    RIG_WAIT_UNTIL(size_of(rig, "task") > frozen_size);
}

static void test_the_next_agent_kills_what_the_last_one_froze(void **state) {
    const struct rig_task *task = rig_start(*state, "a.b", NULL, "(" DAEMON " &); sleep 600");
    const pid_t daemon = (pid_t)rig_read_number(task);
    rig_finish(cgroup_task_freeze, task);
    rig_reopen(*state);
    rig_finish(cgroup_task_kill, task);
    RIG_WAIT_UNTIL(!rig_is_alive(daemon));
    assert_int_equal(WTERMSIG(rig_wait(task)), SIGKILL);
}

static void test_a_task_from_before_there_were_cgroups_is_still_killed(void **state) {
    struct rig *rig = *state;
    const struct rig_task *task = rig_start(rig, "a", NULL, "(" DAEMON " &); sleep 600");
    const pid_t daemon = (pid_t)rig_read_number(task);
    rig->options.process_tree_only = false;
    rig_reopen(rig);
    rig_finish(cgroup_task_kill, task);
    RIG_WAIT_UNTIL(!rig_is_alive(daemon) && !rig_is_alive(task->pid));
}

static void test_a_fork_loop_is_killed(void **state) {
    rig_need_guest();
    const struct rig_task *task = rig_start(
        *state, "a", NULL, "for i in 1 2 3; do while :; do setsid -f sleep 600; done & done; wait");
    RIG_WAIT_UNTIL(rig_count_processes(task) > 40);
    rig_finish(cgroup_task_kill, task);
    RIG_WAIT_UNTIL(waitpid(-1, NULL, WNOHANG) < 0);
}

static void test_a_reused_pid_is_left_alone(void **state) {
    struct rig *rig = *state;
    const struct rig_task *stranger = rig_start(rig, "a", NULL, "sleep 600 & echo $!; wait");
    const pid_t strangers_child = (pid_t)rig_read_number(stranger);
    struct cgroup_tree_options options = rig->options;
    AUTO(cgroup_tree_free) struct cgroup_tree *tree = NULL;
    options.process_tree_only = true;
    assert_int_equal(cgroup_tree_open(&options, &tree), 0);

    AUTO(cgroup_task_free) struct cgroup_task *old = NULL;
    assert_int_equal(cgroup_task_open(tree, "a", "9.0.1", &old), 0);
    assert_int_equal(
        cgroup_task_set_leader(old, stranger->pid, stranger->start_ticks - 1, getuid()), 0);
    rig_finish(cgroup_task_kill, &(struct rig_task){.task = old});
    assert_true(rig_is_alive(stranger->pid));
    assert_true(rig_is_alive(strangers_child));
}

static void test_a_mark_counts_only_for_the_tasks_own_user(void **state) {
    struct rig *rig = *state;
    const struct rig_task *task = rig_start(rig, "a", NULL, "(" DAEMON " &)");
    (void)rig_read_number(task);
    assert_int_equal(rig_wait(task), 0);
    assert_int_equal(cgroup_task_set_leader(task->task, task->pid, task->start_ticks, getuid() + 1),
                     0);
    assert_int_equal(rig_count_processes(task), 0);
    rig_reopen(rig);
    assert_int_equal(rig_count_processes(task), 1);
}

static void test_without_cgroups_nothing_is_claimed_or_counted(void **state) {
    const struct rig *rig = *state;
    assert_string_equal(cgroup_tree_layout(rig->tree), "none");
    for (enum cgroup_ability_id id = 0; id < CGROUP_ABILITY_COUNT; id++) {
        assert_false(cgroup_tree_ability(rig->tree, id).by_kernel);
        assert_non_null(cgroup_tree_ability(rig->tree, id).advice);
    }
    const struct rig_task *task = rig_start(*state, "a", NULL, "true");
    assert_null(cgroup_task_path(task->task));
    assert_int_equal(cgroup_task_usage(task->task, CGROUP_COUNT_ALL).cpu_time, CGROUP_UNKNOWN);
}

static void test_a_process_name_cannot_forge_its_fields(UNUSED void **state) {
    struct proc_stat status;
    assert_int_equal(
        proc_stat_parse("7 (a) Z 1 1 1\n) S 5 7 6 0 -1 0 0 0 0 0 0 0 0 0 20 0 1 0 99", &status), 0);
    assert_false(status.ended);
    assert_int_equal(status.parent, 5);
    assert_int_equal(status.session, 6);
    assert_int_equal(status.start_ticks, 99);
    assert_int_equal(proc_stat_parse("7 (a) S 5 7", &status), -EBADMSG);
    assert_int_equal(proc_stat_parse("", &status), -EBADMSG);
}

/* As on a kernel before 5.14. */
static int setup_without_kill(void **state) {
    const int r = rig_setup(state);
    if (r == 0)
        ((struct rig *)*state)->tree->has_kill = false;
    return r;
}

static int setup_without_freezer(void **state) {
    const int r = setup_without_kill(state);
    if (r == 0)
        ((struct rig *)*state)->tree->with[CONTROLLER_FREEZER] = NULL;
    return r;
}

#define WITHOUT_CGROUPS(test)                                                                      \
    { #test " without cgroups", test, rig_setup_without_cgroups, rig_teardown, NULL }
#define WITHOUT(feature, test)                                                                     \
    { #test " without " #feature, test, setup_without_##feature, rig_teardown, NULL }
#define BOTH_WAYS(test) RIG_TEST(test), WITHOUT_CGROUPS(test)
#define ALL_WAYS(test) BOTH_WAYS(test), WITHOUT(kill, test), WITHOUT(freezer, test)

int main(void) {
    const struct CMUnitTest tests[] = {
        ALL_WAYS(test_kill_ends_a_daemon_and_spares_the_neighbor),
        BOTH_WAYS(test_a_daemon_is_found_straight_after_a_normal_exit),
        BOTH_WAYS(test_an_orphan_without_an_environment_is_found),
        BOTH_WAYS(test_a_child_that_hid_in_every_way_is_remembered),
        RIG_TEST(test_a_long_list_of_processes_is_whole),
        RIG_TEST(test_a_list_follows_the_task),
        BOTH_WAYS(test_a_signal_reaches_every_process),
        BOTH_WAYS(test_a_frozen_task_stands_still_until_it_is_thawed),
        BOTH_WAYS(test_the_next_agent_kills_what_the_last_one_froze),
        ALL_WAYS(test_a_fork_loop_is_killed),
        WITHOUT_CGROUPS(test_a_task_from_before_there_were_cgroups_is_still_killed),
        WITHOUT_CGROUPS(test_a_reused_pid_is_left_alone),
        WITHOUT_CGROUPS(test_a_mark_counts_only_for_the_tasks_own_user),
        WITHOUT_CGROUPS(test_without_cgroups_nothing_is_claimed_or_counted),
        cmocka_unit_test(test_a_process_name_cannot_forge_its_fields),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
