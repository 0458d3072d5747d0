/* What the kernel refuses a task, and what it counts. */
#include "base/resources.h"
#include "base/text.h"
#include "tests/unit/support/cgroup-rig.h"

#include <poll.h>
#include <signal.h>
#include <sys/resource.h>
#include <sys/utsname.h>
#include <sys/wait.h>

/* dd holds its block in memory. */
#define USE_100M "dd if=/dev/zero of=/dev/null bs=100M count=1 status=none"

static const struct cgroup_limits small = {.cpus_milli = MILLI, .memory_bytes = 32 * MIB};
static const struct cgroup_limits large = {.cpus_milli = MILLI, .memory_bytes = 256 * MIB};

static bool linux_is_before(const char *version) {
    struct utsname system;
    assert_int_equal(uname(&system), 0);
    return strverscmp(system.release, version) < 0;
}

/* An older kernel leaves some pages uncounted on each CPU. */
static bool has_shmem(struct cgroup_usage usage, int64_t bytes) {
    const int64_t error_bytes = linux_is_before("5.13") ? MIB : 0;
    return usage.shmem_bytes != CGROUP_UNKNOWN && llabs(usage.shmem_bytes - bytes) <= error_bytes;
}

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
    /* That is when cgroup v2 got memory.peak. */
    if (peak_bytes != CGROUP_UNKNOWN || !linux_is_before("5.19"))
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
    RIG_WAIT_UNTIL(has_shmem(cgroup_task_usage(task->task, CGROUP_COUNT_ALL), 16 * MIB));
    RIG_WAIT_UNTIL(cgroup_task_remove(task->task) == 0);
    RIG_WAIT_UNTIL(has_shmem(cgroup_queue_usage(rig->tree, "a.b", CGROUP_COUNT_ALL), 16 * MIB));
    assert_int_equal(unlink(file), 0);
    RIG_WAIT_UNTIL(has_shmem(cgroup_queue_usage(rig->tree, "a.b", CGROUP_COUNT_ALL), 0));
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

enum {
    MEMORY_MAJOR = 1, /* /dev/zero, /dev/full and /dev/urandom have the minors 5, 7 and 9 */
    LOCAL_MAJOR = 60,
};

static const struct rig_task *start_denied(struct rig *rig, struct cgroup_device_range *ranges,
                                           size_t n_ranges, const char *script) {
    const struct cgroup_limits limits = {.cpus_milli = MILLI, .denied = {ranges, n_ranges}};
    return rig_start(rig, "a", &limits, script);
}

static int64_t try_devices(struct rig *rig, struct cgroup_device_range range) {
    return rig_read_number(start_denied(
        rig, &range, 1,
        "opened=; for name in zero full urandom; do "
        "(: </dev/$name) 2>/dev/null; opened=$opened$(($? == 0)); done; echo 9$opened"));
}

static void test_a_task_is_denied_just_the_listed_devices(void **state) {
    rig_need(*state, CGROUP_DEVICES);
    static const struct {
        struct cgroup_device_range denied;
        int64_t opened;
    } cases[] = {
        {{true, MEMORY_MAJOR, 5, 9}, 9111},
        {{false, LOCAL_MAJOR, 5, 9}, 9111},
        {{false, MEMORY_MAJOR, 7, 7}, 9101},
        {{false, MEMORY_MAJOR, 5, 7}, 9001},
    };
    for (size_t i = 0; i < ARRAY_SIZE(cases); i++)
        assert_int_equal(try_devices(*state, cases[i].denied), cases[i].opened);
}

static void test_the_file_of_a_denied_device_may_be_made(void **state) {
    rig_need(*state, CGROUP_DEVICES);
    struct cgroup_device_range range = {false, LOCAL_MAJOR, 0, 255};
    const struct rig_task *task =
        start_denied(*state, &range, 1, "mknod device c 60 200; echo $(($? == 0))");
    assert_int_equal(rig_read_number(task), 1);
}

#define TRY_FULL_ON_USR1                                                                           \
    "trap '(: </dev/full) 2>/dev/null; echo $(($? == 0))' USR1; sleep 600 & echo 1; wait"

static void test_a_running_task_can_be_denied_more(void **state) {
    rig_need(*state, CGROUP_DEVICES);
    const struct rig_task *task = start_denied(*state, NULL, 0, TRY_FULL_ON_USR1);
    assert_int_equal(rig_read_number(task), 1);
    struct cgroup_device_range full = {false, MEMORY_MAJOR, 7, 7};
    for (int i = 0; i < 2; i++)
        assert_int_equal(cgroup_task_deny(task->task, &(struct cgroup_devices){&full, 1}), 0);
    assert_int_equal(kill(task->pid, SIGUSR1), 0);
    assert_int_equal(rig_read_number(task), 0);
}

/* With as many ranges as a configuration can lead to. */
static void test_a_denial_outlives_the_agent(void **state) {
    rig_need(*state, CGROUP_DEVICES);
    struct cgroup_device_range ranges[RESOURCE_MAX * DEVICES_MAX];
    for (unsigned i = 0; i < ARRAY_SIZE(ranges); i++)
        ranges[i] = (struct cgroup_device_range){false, LOCAL_MAJOR, 3 * i, 3 * i + 1};
    ranges[ARRAY_SIZE(ranges) - 1] = (struct cgroup_device_range){false, MEMORY_MAJOR, 7, 7};
    const struct rig_task *task =
        start_denied(*state, ranges, ARRAY_SIZE(ranges), TRY_FULL_ON_USR1);
    assert_int_equal(rig_read_number(task), 1);
    rig_reopen(*state);
    assert_int_equal(kill(task->pid, SIGUSR1), 0);
    assert_int_equal(rig_read_number(task), 0);
}

int main(void) {
    /* As capsched.service has it. */
    (void)setrlimit(RLIMIT_MEMLOCK, &(struct rlimit){64 * MIB, 64 * MIB});
    const struct CMUnitTest tests[] = {
        RIG_TEST(test_passing_the_limit_ends_the_whole_task_and_no_other),
        RIG_TEST(test_an_oom_is_known_to_the_next_agent),
        RIG_TEST(test_a_parents_limit_is_not_the_tasks_own),
        RIG_TEST(test_page_cache_kills_nobody_and_is_counted_apart),
        RIG_TEST(test_tmpfs_files_stay_charged_after_the_task),
        RIG_TEST(test_forks_fail_at_the_process_limit),
        RIG_TEST(test_only_what_is_asked_for_is_counted),
        RIG_TEST(test_a_task_is_denied_just_the_listed_devices),
        RIG_TEST(test_the_file_of_a_denied_device_may_be_made),
        RIG_TEST(test_a_running_task_can_be_denied_more),
        RIG_TEST(test_a_denial_outlives_the_agent),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
