/* Exit records from the real kernel. */
#include "agent/monitor/taskstats.h"
#include "base/macro.h"

#include <setjmp.h>
#include <stdarg.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include <cmocka.h>

enum {
    NOBODY = 65534,
    DESCRIPTORS_SEARCHED = 64,
};

struct bench {
    sd_event *event;
    struct taskstats_listener *listener;
};

static int setup(void **state) {
    static struct bench bench;
    *state = &bench;
    const int r = sd_event_new(&bench.event);
    return r < 0 ? r : taskstats_listener_new(bench.event, &bench.listener);
}

static int teardown(void **state) {
    const struct bench *bench = *state;
    taskstats_listener_free(bench->listener);
    sd_event_unref(bench->event);
    return 0;
}

static void need_taskstats(const struct bench *bench) {
    if (taskstats_mechanism(bench->listener))
        return;
    print_message("%s\n", taskstats_advice(bench->listener));
    skip();
}

static pid_t run(const char *script) {
    const pid_t pid = fork();
    assert_true(pid >= 0);
    if (pid == 0) {
        if (script)
            (void)execl("/bin/sh", "sh", "-c", script, NULL);
        _exit(0);
    }
    assert_int_equal(waitpid(pid, NULL, 0), pid);
    return pid;
}

static struct taskstats_totals close_account(struct taskstats_account *account, pid_t first) {
    taskstats_account_add(account, first);
    const struct taskstats_totals totals = taskstats_account_totals(account);
    taskstats_account_free(account);
    return totals;
}

static void test_a_brief_grandchilds_peak_goes_to_its_own_task(void **state) {
    const struct bench *bench = *state;
    need_taskstats(bench);
    struct taskstats_account *large = taskstats_account_new(bench->listener, false);
    struct taskstats_account *small = taskstats_account_new(bench->listener, false);
    const pid_t large_pid = run("(dd if=/dev/zero of=/dev/null bs=64M count=1 status=none; :); :");
    const pid_t small_pid = run(":");

    const struct taskstats_totals totals = close_account(large, large_pid);
    assert_in_range(totals.peak_resident_bytes, 63 * MIB, totals.peak_vmem_bytes);
    assert_in_range(close_account(small, small_pid).peak_resident_bytes, 0, 63 * MIB);
}

static void test_listening_stops_without_tasks_and_starts_again(void **state) {
    const struct bench *bench = *state;
    need_taskstats(bench);
    while (sd_event_run(bench->event, 300 * USEC_PER_MSEC) > 0) {
    }
    (void)run(NULL);
    assert_int_equal(sd_event_run(bench->event, 0), 0);

    struct taskstats_account *account = taskstats_account_new(bench->listener, false);
    assert_true(close_account(account, run(":")).peak_vmem_bytes > 0);
}

static void shrink_netlink_buffers(void) {
    for (int fd = 0; fd < DESCRIPTORS_SEARCHED; fd++) {
        int value = 0;
        socklen_t size = sizeof(value);
        if (getsockopt(fd, SOL_SOCKET, SO_DOMAIN, &value, &size) == 0 && value == AF_NETLINK)
            assert_int_equal(setsockopt(fd, SOL_SOCKET, SO_RCVBUF, &(int){32768}, size), 0);
    }
}

static void test_an_overflow_makes_sums_unknown_and_is_survived(void **state) {
    const struct bench *bench = *state;
    need_taskstats(bench);
    shrink_netlink_buffers();
    struct taskstats_account *account = taskstats_account_new(bench->listener, false);
    const pid_t pid = run("i=0; while [ $i -lt 150 ]; do (:); i=$((i + 1)); done");
    assert_int_equal(close_account(account, pid).cpu_wait, TASKSTATS_UNKNOWN);

    account = taskstats_account_new(bench->listener, false);
    assert_true(close_account(account, run(":")).peak_vmem_bytes > 0);
}

static bool is_all_unknown_for_an_ordinary_user(void) {
    void *state;
    if ((geteuid() == 0 && setuid(NOBODY) < 0) || setup(&state) < 0)
        return false;
    const struct bench *bench = state;
    struct taskstats_account *account = taskstats_account_new(bench->listener, false);
    const struct taskstats_totals totals = close_account(account, run(":"));
    return !taskstats_mechanism(bench->listener) && taskstats_advice(bench->listener) &&
           totals.cpu_wait == TASKSTATS_UNKNOWN && totals.peak_vmem_bytes == TASKSTATS_UNKNOWN;
}

static void test_without_the_privilege_figures_are_unknown(UNUSED void **state) {
    const pid_t pid = fork();
    assert_true(pid >= 0);
    if (pid == 0)
        _exit(is_all_unknown_for_an_ordinary_user() ? EXIT_SUCCESS : EXIT_FAILURE);
    int status;
    assert_int_equal(waitpid(pid, &status, 0), pid);
    assert_int_equal(status, 0);
}

#define BENCH_TEST(test) cmocka_unit_test_setup_teardown(test, setup, teardown)

int main(void) {
    const struct CMUnitTest tests[] = {
        BENCH_TEST(test_a_brief_grandchilds_peak_goes_to_its_own_task),
        BENCH_TEST(test_listening_stops_without_tasks_and_starts_again),
        BENCH_TEST(test_an_overflow_makes_sums_unknown_and_is_survived),
        cmocka_unit_test(test_without_the_privilege_figures_are_unknown),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
