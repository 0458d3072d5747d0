/* Which of a holder's processes are ended. */
#include "agent/outside/processes.h"
#include "base/macro.h"

#include <errno.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include <cmocka.h>

static struct holder_process process(const char *name, int64_t mebibytes) {
    struct holder_process made = {.pid = 10, .stat.session = 10, .memory_bytes = mebibytes * MIB};
    (void)snprintf(made.stat.name, sizeof(made.stat.name), "%s", name);
    return made;
}

/* `on_gpu` is a name, or "". */
static void expect_chosen(int64_t excess_mebibytes, const char *on_gpu, const char *expected) {
    struct holder_process items[] = {process("sshd", 5),     process("small", 10),
                                     process("bash", 2000),  process("large", 400),
                                     process("systemd", 10), process("medium", 200)};
    for (size_t i = 0; i < ARRAY_SIZE(items); i++)
        items[i].is_on_wanted_gpu = strcmp(items[i].stat.name, on_gpu) == 0;
    struct holder_processes processes = {items, ARRAY_SIZE(items)};
    holder_processes_choose(&processes, excess_mebibytes * MIB);
    char names[ARRAY_SIZE(items) * sizeof(items[0]) + 1] = "";
    for (size_t i = 0; i < processes.count; i++)
        (void)snprintf(names + strlen(names), sizeof(names) - strlen(names), "%s%s", i ? " " : "",
                       items[i].stat.name);
    assert_string_equal(names, expected);
}

static void the_largest_go_first_and_no_more_than_it_takes(UNUSED void **state) {
    expect_chosen(0, "", "");
    expect_chosen(1, "", "large");
    expect_chosen(400, "", "large");
    expect_chosen(401, "", "large medium");
}

static void a_session_ends_only_if_it_holds_the_memory_itself(UNUSED void **state) {
    expect_chosen(620, "", "large medium small");
    expect_chosen(1900, "", "bash");
}

static void nothing_is_ended_for_memory_that_is_in_files(UNUSED void **state) {
    expect_chosen(5000, "", "");
    expect_chosen(5000, "small", "small");
}

static void a_process_on_a_wanted_gpu_counts_toward_the_memory(UNUSED void **state) {
    expect_chosen(0, "small", "small");
    expect_chosen(200, "medium", "medium");
    expect_chosen(201, "medium", "medium large");
}

static void a_pid_that_was_reused_gets_no_signal(UNUSED void **state) {
    struct holder_process self = {.pid = getpid()};
    assert_int_equal(proc_stat_read(self.pid, &self.stat), 0);
    assert_int_equal(holder_process_signal(&self, 0), 0);
    self.stat.start_ticks--;
    assert_int_equal(holder_process_signal(&self, 0), -ESRCH);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_largest_go_first_and_no_more_than_it_takes),
        cmocka_unit_test(a_session_ends_only_if_it_holds_the_memory_itself),
        cmocka_unit_test(nothing_is_ended_for_memory_that_is_in_files),
        cmocka_unit_test(a_process_on_a_wanted_gpu_counts_toward_the_memory),
        cmocka_unit_test(a_pid_that_was_reused_gets_no_signal),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
