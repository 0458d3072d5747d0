#include "agent/monitor/process.h"
#include "agent/monitor/sample.h"
#include "base/cleanup.h"
#include "base/macro.h"
#include "base/proc-stat.h"

#include <fcntl.h>
#include <setjmp.h>
#include <signal.h>
#include <stdarg.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>

#include <cmocka.h>

#define SHARED_BYTES (32 * MIB)

static pid_t fork_idle_child(void) {
    const pid_t pid = fork();
    assert_true(pid >= 0);
    if (pid > 0)
        return pid;
    (void)prctl(PR_SET_PDEATHSIG, SIGKILL);
    (void)pause();
    _exit(EXIT_SUCCESS);
}

static void end_child(pid_t pid) {
    assert_int_equal(kill(pid, SIGKILL), 0);
    assert_int_equal(waitpid(pid, NULL, 0), pid);
}

static void test_new_processes_may_take_a_task_to_twice_its_limit(UNUSED void **state) {
    assert_false(reading_exceeds((struct reading){.all_bytes = 200, .settled_bytes = 100}, 100));
    assert_true(reading_exceeds((struct reading){.all_bytes = 101, .settled_bytes = 101}, 100));
    assert_true(reading_exceeds((struct reading){.all_bytes = 201}, 100));
    assert_false(reading_exceeds((struct reading){.all_bytes = 201}, INT64_MAX - 1));
}

static void test_a_fork_doubles_the_upper_bound_but_not_the_exact_figure(UNUSED void **state) {
    AUTO_CLOSE int proc_fd = open("/proc", O_PATH | O_CLOEXEC);
    AUTO_FREE char *shared = malloc(SHARED_BYTES);
    assert_non_null(shared);
    explicit_bzero(shared, SHARED_BYTES);
    pid_t parent = getpid();
    const struct process_set before = {.pids = &parent, .count = 1};
    const struct sample alone = sample_take(proc_fd, &before, &before);

    const pid_t child = fork_idle_child();
    pid_t pids[] = {child, parent};
    const struct process_set both = process_set_from(pids, ARRAY_SIZE(pids));
    const struct sample forked = sample_take(proc_fd, &both, &before);
    const struct reading exact = sample_owned_memory(proc_fd, &both, &before);
    end_child(child);

    assert_true(forked.resident.all_bytes >= alone.resident.all_bytes + SHARED_BYTES);
    assert_true(forked.vmem.all_bytes >= 2 * alone.vmem.all_bytes);
    assert_true(forked.vmem.settled_bytes < alone.vmem.all_bytes + SHARED_BYTES);
    assert_in_range(exact.all_bytes, SHARED_BYTES, alone.resident.all_bytes + SHARED_BYTES / 2);
    assert_true(sample_take(proc_fd, &both, &both).vmem.all_bytes < forked.vmem.all_bytes);
}

static void test_a_status_is_read_whatever_the_process_is_called(UNUSED void **state) {
    struct proc_stat plain;
    struct proc_stat renamed;
    struct proc_stat forked;
    assert_int_equal(proc_stat_read(getpid(), &plain), 0);
    assert_int_equal(prctl(PR_SET_NAME, "a) R 1 2 (b"), 0);
    assert_int_equal(proc_stat_read(getpid(), &renamed), 0);
    assert_true(renamed.has_executed);
    assert_int_equal(renamed.start_ticks, plain.start_ticks);

    const pid_t child = fork_idle_child();
    assert_int_equal(proc_stat_read(child, &forked), 0);
    end_child(child);
    assert_false(forked.has_executed);
    assert_true(forked.start_ticks >= plain.start_ticks);
    assert_int_equal(proc_stat_read(child, &forked), -ESRCH);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_new_processes_may_take_a_task_to_twice_its_limit),
        cmocka_unit_test(test_a_fork_doubles_the_upper_bound_but_not_the_exact_figure),
        cmocka_unit_test(test_a_status_is_read_whatever_the_process_is_called),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
