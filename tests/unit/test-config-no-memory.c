/* A reload without memory must fail whole: no crash, no leak, and no configuration with a piece
 * missing. mk/test-config.mk sends the allocations here. */
#include "base/array.h"
#include "base/macro.h"
#include "config/config.h"

#include <setjmp.h>
#include <stdarg.h>
#include <string.h>

#include <cmocka.h>

static long n_until_fault = -1;
static bool is_lasting;
static bool has_fired;

static bool should_fail(void) {
    const bool fails = n_until_fault-- == 0 || (is_lasting && has_fired);
    has_fired |= fails;
    return fails;
}

/* NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp): the linker's names */
#define WRAP(type, name, parameters, arguments, failure)                                           \
    type __real_##name parameters;                                                                 \
    type __wrap_##name parameters;                                                                 \
    type __wrap_##name parameters {                                                                \
        return should_fail() ? (failure) : __real_##name arguments;                                \
    }

WRAP(void *, malloc, (size_t size), (size), NULL)
WRAP(void *, calloc, (size_t count, size_t size), (count, size), NULL)
WRAP(void *, reallocarray, (void *old, size_t count, size_t size), (old, count, size), NULL)
WRAP(char *, strdup, (const char *text), (text), NULL)
WRAP(int, vasprintf, (char **ret, const char *format, va_list list), (ret, format, list), -1)
/* NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */

static void fail_each_allocation(const char *text, int result) {
    static const struct gpus one_gpu = {.count = 1};
    const struct config_machine machine = {"host", MILLI, GIB, &one_gpu};
    const struct config_options options = {.machine = &machine};
    for (long round = 0;; round++) {
        struct config *config = NULL;
        struct config_report report;
        n_until_fault = round / 2;
        is_lasting = round % 2;
        has_fired = false;
        const int r = config_parse("f", text, strlen(text), &options, &config, &report);
        n_until_fault = -1;
        is_lasting = false;

        /* The hash table of sections does without growing. */
        const bool has_coped = has_fired && r == result && round % 2 == 0;
        assert_true(has_coped || r == (has_fired ? -ENOMEM : result));
        assert_int_equal(config != NULL, r == 0);
        if (config) {
            assert_int_equal(strings_count(config->policy.queues[1].admin_acl), 2);
            assert_string_equal(config->policy.users[0].queue, "a.b");
            assert_string_equal(config->node.health_command, "true");
            assert_string_equal(config->cluster.endpoints[1], "https://two:2379");
            assert_non_null(report.warnings);
        }
        config_free(config);
        config_report_clear(&report);
        if (!has_fired) {
            assert_true(round > 20);
            return;
        }
    }
}

static void test_a_valid_file(UNUSED void **state) {
    fail_each_allocation("[node]\nhealth-command = true\ndevices.x = /dev/x\n[defaults]\n"
                         "admin-acl = ann @lab\n[queue a.b]\n[queue c]\n[user ann in b]\n"
                         "[cluster]\netcd = one two\nca-file = /ca\n",
                         0);
}

static void test_a_file_with_errors(UNUSED void **state) {
    fail_each_allocation("[node]\nname = a\nname = b\n[user ann in nowhere]\nwieght = 1", -EINVAL);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_a_valid_file),
        cmocka_unit_test(test_a_file_with_errors),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
