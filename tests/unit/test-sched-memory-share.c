/* Who gives way when the machine runs out of memory, and how much is protected. */
#include "base/macro.h"
#include "sched/memory-share.h"

#include <setjmp.h>
#include <stdarg.h>

#include <cmocka.h>

static const struct outside_holder holders[] = {
    {.name = "postgresql.service", .memory_bytes = 90 * GIB},
    {.name = "alice", .queue = "research", .memory_bytes = 60 * GIB},
    {.name = "bob", .queue = "default", .memory_bytes = 4 * GIB},
    {.name = "carol", .queue = "default", .memory_bytes = 8 * GIB},
};

static struct memory_excess furthest(int64_t research_booked_gib, int64_t default_gib) {
    const struct memory_share shares[] = {
        {"research", 90 * GIB, research_booked_gib * GIB},
        {"default", default_gib * GIB, 0},
        {"shrunk", 0, 50 * GIB}, /* over, but with nothing outside to give */
    };
    return memory_furthest_over(shares, ARRAY_SIZE(shares), holders, ARRAY_SIZE(holders));
}

static void test_the_queue_decides_and_then_the_size(UNUSED void **state) {
    assert_string_equal(holders[furthest(0, 10).holder].name, "carol");
    assert_int_equal(furthest(0, 10).bytes, 2 * GIB);
}

static void test_guaranteed_tasks_count_toward_the_queue(UNUSED void **state) {
    assert_string_equal(holders[furthest(31, 10).holder].name, "carol");
    assert_string_equal(holders[furthest(33, 10).holder].name, "alice");
    assert_int_equal(furthest(33, 10).bytes, 3 * GIB);
}

static void test_nobody_is_named_while_all_are_within_their_shares(UNUSED void **state) {
    assert_int_equal(furthest(30, 12).bytes, 0);
}

static void test_protection_covers_the_booking_and_leaves_a_tenth(UNUSED void **state) {
    assert_int_equal(memory_to_protect(0, 64 * GIB, GIB), 0);
    assert_int_equal(memory_to_protect(10 * GIB + 1, 64 * GIB, GIB), 11 * GIB);
    assert_int_equal(memory_to_protect(60 * GIB, 64 * GIB, 0), 57 * GIB);
    assert_int_equal(memory_to_protect(60 * GIB, 64 * GIB, 50 * GIB), 7 * GIB);
    assert_int_equal(memory_to_protect(60 * GIB, 64 * GIB, 63 * GIB), 0);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_the_queue_decides_and_then_the_size),
        cmocka_unit_test(test_guaranteed_tasks_count_toward_the_queue),
        cmocka_unit_test(test_nobody_is_named_while_all_are_within_their_shares),
        cmocka_unit_test(test_protection_covers_the_booking_and_leaves_a_tenth),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
