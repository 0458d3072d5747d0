/* When the node counts as short of memory. */
#include "agent/monitor/pressure.h"
#include "base/macro.h"

#include <setjmp.h>
#include <stdarg.h>

#include <cmocka.h>

/* A sample a letter: Stalling below the reserve, Quiet below it, or stalling with Room to spare.
 * After each the node is short (!), being watched (w), or left to the trigger (.). */
static void check(const char *samples, const char *expected) {
    struct pressure_verdict verdict = {0};
    char states[32] = "";
    for (size_t i = 0; samples[i]; i++) {
        const struct pressure_sample sample = {
            .elapsed = USEC_PER_SEC,
            .stalled = (samples[i] == 'Q' ? 99 : 100) * USEC_PER_MSEC,
            .below_reserve = samples[i] != 'R',
        };
        const bool watching = pressure_verdict_update(&verdict, &sample);
        states[i] = ".wX!"[2 * verdict.short_of_memory + watching];
    }
    assert_string_equal(states, expected);
}

static void test_it_takes_both_signs_for_three_samples(UNUSED void **state) {
    check("SSSS", "ww!!");
    check("RRRR", "....");
    check("QQQQ", "....");
    check("SSQSSRSSS", "ww.ww.ww!");
}

static void test_returning_memory_clears_it_at_once_and_calm_slowly(UNUSED void **state) {
    check("SSSRS", "ww!.w");
    check("SSSQQSQQQ", "ww!!!!!!.");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_it_takes_both_signs_for_three_samples),
        cmocka_unit_test(test_returning_memory_clears_it_at_once_and_calm_slowly),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
