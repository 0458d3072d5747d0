/* What the kernel refuses a task, and what it counts. */
#include "base/array.h"
#include "base/text.h"
#include "tests/unit/support/cgroup-rig.h"

#include <poll.h>
#include <signal.h>
#include <sys/wait.h>

/* dd holds its block in memory. */
#define USE_100M "dd if=/dev/zero of=/dev/null bs=100M count=1 status=none"

static const struct cgroup_limits small = {.cpus_milli = MILLI, .memory_bytes = 32 * MIB};
static const struct cgroup_limits large = {.cpus_milli = MILLI, .memory_bytes = 256 * MIB};

static void test_passing_the_limit_ends_the_whole_task_and_no_other(void **state) {
    rig_need(*state, CGROUP_MEMORY_LIMIT);
    const struct rig_task *neighbor = rig_start(*state, "a", &small, "sleep 600");
    const struct rig_task *task = rig_start(*state, "a", &small, USE_100M "; sleep 600");
    struct pollfd event = {.fd = cgroup_task_oom_fd(task->task), .events = POLLIN};
    if (event.fd >= 0) {
        RIG_WAIT_UNTIL(poll(&event, 1, 0) == 1);
        assert_int_equal(cgroup_task_oom(task->task), CGROUP_OOM_OWN_LIMIT);
        rig_finish(cgroup_task_kill, task);
    }
    assert_int_equal(WTERMSIG(rig_wait(task)), SIGKILL);
    assert_int_equal(cgroup_task_oom(task->task), CGROUP_OOM_OWN_LIMIT);
    assert_int_equal(cgroup_task_oom(neighbor->task), CGROUP_OOM_NONE);
    assert_true(rig_is_alive(neighbor->pid));
}

static void test_an_oom_is_known_to_the_next_agent(void **state) {
    rig_need(*state, CGROUP_MEMORY_LIMIT);
    const struct rig_task *task = rig_start(*state, "a", &small, USE_100M);
    (void)rig_wait(task);
    rig_reopen(*state);
    assert_int_equal(cgroup_task_oom(task->task), CGROUP_OOM_OWN_LIMIT);
}

static void test_a_parents_limit_is_not_the_tasks_own(void **state) {
    struct rig *rig = *state;
    rig_need(rig, CGROUP_MEMORY_LIMIT);
    assert_int_equal(cgroup_tree_set_memory_limit(rig->tree, 48 * MIB), 0);
    const struct rig_task *neighbor = rig_start(rig, "b", &small, "sleep 600");
    const struct rig_task *task = rig_start(rig, "a", &large, "exec " USE_100M);
    assert_int_equal(WTERMSIG(rig_wait(task)), SIGKILL);
    assert_int_equal(cgroup_task_oom(task->task), CGROUP_OOM_OUTSIDE);
    assert_int_equal(cgroup_task_oom(neighbor->task), CGROUP_OOM_NONE);

    assert_int_equal(cgroup_tree_set_memory_limit(rig->tree, UNLIMITED), 0);
    task = rig_start(rig, "a", &large, USE_100M);
    assert_int_equal(rig_wait(task), 0);
    const int64_t peak_bytes = cgroup_task_usage(task->task, CGROUP_COUNT_PEAK).peak_memory_bytes;
    assert_in_range(peak_bytes, 100 * MIB, large.memory_bytes);
}

static void test_page_cache_kills_nobody_and_is_counted_apart(void **state) {
    rig_need(*state, CGROUP_MEMORY_LIMIT);
    const struct rig_task *task = rig_start(
        *state, "a", &small, "dd if=/dev/zero of=file bs=1M count=48 oflag=dsync status=none");
    assert_int_equal(rig_wait(task), 0);
    assert_int_equal(cgroup_task_oom(task->task), CGROUP_OOM_NONE);
    const struct cgroup_usage usage = cgroup_task_usage(task->task, CGROUP_COUNT_ALL);
    assert_in_range(usage.memory_without_cache_bytes, 0, usage.memory_bytes / 2);
    if (usage.written_bytes != CGROUP_UNKNOWN)
        assert_in_range(usage.written_bytes, 48 * MIB, 64 * MIB);
}

static void test_tmpfs_files_stay_charged_after_the_task(void **state) {
    const struct rig *rig = *state;
    rig_need(rig, CGROUP_MEMORY_LIMIT);
    AUTO_FREE char *file = text_format("/dev/shm/cgroup-rig-%d", getpid());
    AUTO_FREE char *script = text_format("head -c 16M /dev/zero >%s", file);
    const struct rig_task *task = rig_start(*state, "a.b", &small, script);
    assert_int_equal(rig_wait(task), 0);
    RIG_WAIT_UNTIL(cgroup_task_usage(task->task, CGROUP_COUNT_ALL).shmem_bytes == 16 * MIB);
    RIG_WAIT_UNTIL(cgroup_task_remove(task->task) == 0);
    RIG_WAIT_UNTIL(cgroup_queue_usage(rig->tree, "a.b", CGROUP_COUNT_ALL).shmem_bytes == 16 * MIB);
    assert_int_equal(unlink(file), 0);
    RIG_WAIT_UNTIL(cgroup_queue_usage(rig->tree, "a.b", CGROUP_COUNT_ALL).shmem_bytes == 0);
}

static void test_forks_fail_at_the_process_limit(void **state) {
    rig_need(*state, CGROUP_PROCESS_LIMIT);
    const struct rig_task *task =
        rig_start(*state, "a", &(struct cgroup_limits){.cpus_milli = MILLI, .max_processes = 4},
                  "exec 2>/dev/null; for i in 1 2 3 4 5 6; do sleep 600 & done");
    assert_int_not_equal(rig_wait(task), 0);
    assert_int_equal(rig_count_processes(task), 3);
}

static void test_only_what_is_asked_for_is_counted(void **state) {
    rig_need(*state, CGROUP_CONTAINMENT);
    const struct rig_task *task = rig_start(*state, "a", NULL, "true");
    assert_int_equal(rig_wait(task), 0);
    const struct cgroup_usage usage = cgroup_task_usage(task->task, CGROUP_COUNT_CPU);
    assert_in_range(usage.cpu_time, 1, 60 * USEC_PER_SEC);
    assert_int_equal(usage.memory_bytes, CGROUP_UNKNOWN);
    assert_int_equal(usage.cpu_stall, CGROUP_UNKNOWN);
}

static const struct rig_task *try_devices(struct rig *rig, char *const *denied) {
    return rig_start(
        rig, "a", &(struct cgroup_limits){.cpus_milli = MILLI, .denied_devices = denied},
        "opened=; for name in zero full urandom; do "
        "(: </dev/$name) 2>/dev/null; opened=$opened$(($? == 0)); done; echo 9$opened");
}

static void test_a_task_is_denied_just_the_listed_devices(void **state) {
    rig_need(*state, CGROUP_DEVICES);
    AUTO(strings_free) char **denied = NULL;
    assert_int_equal(strings_append(&denied, "/dev/no-such-device"), 0);
    assert_int_equal(strings_append(&denied, "/proc/version"), 0);
    assert_int_equal(rig_read_number(try_devices(*state, denied)), 9111);
    assert_int_equal(strings_append(&denied, "/dev/full"), 0);
    assert_int_equal(rig_read_number(try_devices(*state, denied)), 9101);
    assert_int_equal(rig_read_number(try_devices(*state, denied)), 9101);
    assert_int_equal(strings_append(&denied, "/dev/zero"), 0);
    assert_int_equal(rig_read_number(try_devices(*state, denied)), 9001);
}

/* Making a device's file is refused along with opening it. */
static void test_a_gpu_is_denied_before_its_file_exists(void **state) {
    rig_need(*state, CGROUP_DEVICES);
    AUTO(strings_free) char **denied = NULL;
    assert_int_equal(strings_append(&denied, "/dev/nvidia200"), 0);
    const struct rig_task *task = rig_start(
        *state, "a", &(struct cgroup_limits){.cpus_milli = MILLI, .denied_devices = denied},
        "for n in 200 201; do mknod gpu$n c 195 $n 2>/dev/null; echo $(($? == 0)); done");
    assert_int_equal(rig_read_number(task), 0);
    assert_int_equal(rig_read_number(task), 1);
}

static void test_a_denial_outlives_the_agent(void **state) {
    rig_need(*state, CGROUP_DEVICES);
    AUTO(strings_free) char **denied = NULL;
    for (int i = 0; i < 256; i++)
        assert_int_equal(strings_append(&denied, i < 255 ? "/dev/zero" : "/dev/full"), 0);
    const struct rig_task *task = rig_start(
        *state, "a", &(struct cgroup_limits){.cpus_milli = MILLI, .denied_devices = denied},
        "trap '(: </dev/full) 2>/dev/null; echo $(($? == 0))' USR1; sleep 600 & echo 1; wait");
    assert_int_equal(rig_read_number(task), 1);
    rig_reopen(*state);
    assert_int_equal(kill(task->pid, SIGUSR1), 0);
    assert_int_equal(rig_read_number(task), 0);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        RIG_TEST(test_passing_the_limit_ends_the_whole_task_and_no_other),
        RIG_TEST(test_an_oom_is_known_to_the_next_agent),
        RIG_TEST(test_a_parents_limit_is_not_the_tasks_own),
        RIG_TEST(test_page_cache_kills_nobody_and_is_counted_apart),
        RIG_TEST(test_tmpfs_files_stay_charged_after_the_task),
        RIG_TEST(test_forks_fail_at_the_process_limit),
        RIG_TEST(test_only_what_is_asked_for_is_counted),
        RIG_TEST(test_a_task_is_denied_just_the_listed_devices),
        RIG_TEST(test_a_gpu_is_denied_before_its_file_exists),
        RIG_TEST(test_a_denial_outlives_the_agent),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
