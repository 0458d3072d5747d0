#include "base/macro.h"
#include "base/spelling.h"
#include "base/units.h"

#include <setjmp.h>
#include <signal.h>
#include <stdarg.h>
#include <string.h>

#include <cmocka.h>

typedef const char *parser_t(const char *text, int64_t *ret);

static const struct {
    parser_t *parse;
    const char *text;
    int64_t value;
} accepted[] = {
    {parse_milli, "2", 2000},
    {parse_milli, " 0,5 ", 500},
    {parse_milli, ".25", 250},
    {parse_milli, "0,125", 125},
    {parse_milli, "0.3333", 333},
    {parse_size, "4G", 4 * GIB},
    {parse_size, "4GB", 4 * GIB},
    {parse_size, "4GiB", 4 * GIB},
    {parse_size, "4 g", 4 * GIB},
    {parse_size, "4\u00a0Gi", 4 * GIB},
    {parse_size, "1,5G", 1536 * MIB},
    {parse_size, "0", 0},
    {parse_size, "12 bytes", 12},
    {parse_percent, "60", 600000000},
    {parse_percent, "60 %", 600000000},
    {parse_percent, "12,5%", 125000000},
    {parse_percent, "33,333%", 333330000},
    {parse_percent, "16.666666666666666666", 166666666},
    {parse_percent, "100.0", SHARE_WHOLE},
    {parse_duration, "90", 90 * USEC_PER_SEC},
    {parse_duration, "1min 30s", 90 * USEC_PER_SEC},
    {parse_duration, "1M30S", 90 * USEC_PER_SEC},
    {parse_duration, "0:01:30", 90 * USEC_PER_SEC},
    {parse_duration, "1 minute, 30 seconds", 90 * USEC_PER_SEC},
    {parse_duration, "1.5h", 5400 * USEC_PER_SEC},
    {parse_duration, "1-01:00:00", 90000 * USEC_PER_SEC},
    {parse_duration_with_unit, "2-12", 60 * USEC_PER_SEC * 3600},
    {parse_duration_with_unit, "3-0", 72 * USEC_PER_SEC * 3600},
    {parse_duration_with_unit, "0-01:30", 5400 * USEC_PER_SEC},
    {parse_duration, "250ms", 250000},
    {parse_duration_with_unit, "0", 0},
};

static const struct {
    parser_t *parse;
    const char *text;
    const char *cause;
} refused[] = {
    {parse_milli, "", "not a number"},
    {parse_milli, "1e3", "not a number"},
    {parse_milli, "-1", "negative"},
    {parse_milli, "0.0001", "too small"},
    {parse_milli, "1,000", "ambiguous"},
    {parse_milli, "99999999999999999999999", "too large"},
    {parse_size, "4096", "needs a unit"},
    {parse_size, "4X", "the units are"},
    {parse_size, "4G 2M", "not a size"},
    {parse_size, "1,024M", "ambiguous"},
    {parse_size, "9999999P", "too large"},
    {parse_percent, "100.01", "more than 100%"},
    {parse_percent, "60%%", "not a percentage"},
    {parse_percent, "-1", "negative"},
    {parse_duration, "1:30", "hours, minutes and seconds"},
    {parse_duration, "2-", "days and hours"},
    {parse_duration, "2-12h", "days and hours"},
    {parse_duration, "2030-01-31", "days and hours"},
    {parse_duration, "2-12:60", "more than 59"},
    {parse_duration, "-2-12", "negative"},
    {parse_duration, "0:90:00", "more than 59"},
    {parse_duration, "1min 30", "not a duration"},
    {parse_duration, "2 months", "not a duration"},
    {parse_duration, "99999999999999w", "too large"},
    {parse_duration_with_unit, "90", "needs a unit"},
};

static void test_values_are_read_as_people_type_them(UNUSED void **state) {
    for (size_t i = 0; i < ARRAY_SIZE(accepted); i++) {
        int64_t value = -1;
        if (accepted[i].parse(accepted[i].text, &value) || value != accepted[i].value)
            fail_msg("'%s' gave %lld", accepted[i].text, (long long)value);
    }
}

static void test_refusals_name_the_cause_and_leave_the_result(UNUSED void **state) {
    for (size_t i = 0; i < ARRAY_SIZE(refused); i++) {
        int64_t value = -1;
        const char *cause = refused[i].parse(refused[i].text, &value);
        if (!cause || !strstr(cause, refused[i].cause) || value != -1)
            fail_msg("'%s' %s", refused[i].text, cause ? cause : "was accepted");
    }
}

static void test_integers_keep_to_their_range(UNUSED void **state) {
    int64_t value = 0;
    assert_null(parse_integer("-9223372036854775808", INT64_MIN, INT64_MAX, &value));
    assert_true(value == INT64_MIN);
    assert_non_null(parse_integer("9223372036854775808", INT64_MIN, INT64_MAX, &value));
    assert_non_null(parse_integer("340282366920938463463374607431768211457", 0, 9, &value));
    assert_non_null(parse_integer("0", 1, 9, &value));
    assert_non_null(parse_integer("1.5", 1, 9, &value));
}

static void test_booleans_and_signals(UNUSED void **state) {
    bool flag = false;
    assert_null(parse_boolean("On", &flag));
    assert_true(flag);
    assert_null(parse_boolean("FALSE", &flag));
    assert_false(flag);
    assert_non_null(parse_boolean("yes please", &flag));
    assert_non_null(parse_boolean("", &flag));

    int number = 0;
    assert_null(parse_signal("sigusr1", &number));
    assert_int_equal(number, SIGUSR1);
    assert_null(parse_signal("15", &number));
    assert_int_equal(number, SIGTERM);
    assert_non_null(parse_signal("0", &number));
    assert_non_null(parse_signal("SIG", &number));
}

static void test_formatting(UNUSED void **state) {
    assert_string_equal(format_milli(2000).text, "2");
    assert_string_equal(format_milli(-50).text, "-0.05");
    assert_string_equal(format_size(1536 * MIB).text, "1.5G");
    assert_string_equal(format_size(1000).text, "1000B");
    assert_string_equal(format_percent(125000000).text, "12.5%");
    assert_string_equal(format_percent(50000).text, "0.005%");
    assert_string_equal(format_duration(0).text, "0s");
    assert_string_equal(format_duration(250000).text, "250ms");
    assert_string_equal(format_duration(1500000).text, "1.5s");
    assert_string_equal(format_duration(90 * USEC_PER_SEC).text, "1min 30s");
    assert_string_equal(format_duration(51 * USEC_PER_SEC * 3600).text, "2d 3h");
    assert_string_equal(format_signal(SIGTERM).text, "SIGTERM");
    for (int each = 1; each < 32; each++) {
        int parsed = 0;
        assert_null(parse_signal(format_signal(each).text, &parsed));
        assert_int_equal(parsed, each);
    }
    assert_string_equal(format_signal(-1).text, "signal -1");
    assert_string_equal(format_signal(1000).text, "signal 1000");
}

static void test_spelling_suggests_only_what_is_near(UNUSED void **state) {
    static const char *const words[] = {"capacity", "max-capacity", "reclaim-within", "jobs", NULL};
    assert_string_equal(spelling_nearest("capcity", words), "capacity");
    assert_string_equal(spelling_nearest("MAXIMUM_CAPACITY", words), "max-capacity");
    assert_string_equal(spelling_nearest("reclaim", words), "reclaim-within");
    assert_string_equal(spelling_nearest("josb", words), "jobs");
    assert_null(spelling_nearest("colour", words));
    assert_null(spelling_nearest("", words));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_values_are_read_as_people_type_them),
        cmocka_unit_test(test_refusals_name_the_cause_and_leave_the_result),
        cmocka_unit_test(test_integers_keep_to_their_range),
        cmocka_unit_test(test_booleans_and_signals),
        cmocka_unit_test(test_formatting),
        cmocka_unit_test(test_spelling_suggests_only_what_is_near),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
