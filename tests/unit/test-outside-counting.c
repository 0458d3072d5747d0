/* From surveys to holders, and from readings to what the controller is told. */
#include "agent/outside/holders.h"
#include "agent/outside/summary.h"
#include "base/text.h"

#include <setjmp.h>
#include <stdarg.h>
#include <stdio.h>

#include <cmocka.h>

/* On a machine with 8 CPUs and 20G. */
static struct config *load(const char *text) {
    const struct config_machine machine = {"host", 8 * MILLI, 20 * GIB, NULL};
    struct config *config = NULL;
    struct config_report report;
    assert_int_equal(config_parse("f", text, strlen(text),
                                  &(struct config_options){.machine = &machine}, &config, &report),
                     0);
    config_report_clear(&report);
    return config;
}

static const char *default_queue(const struct config *config, const char *user, const char *group,
                                 bool is_anyone) {
    const int position =
        policy_default_queue(&config->policy, user, (char *[]){(char *)group, NULL}, is_anyone);
    return position == QUEUE_NONE ? "" : config->policy.queues[position].path;
}

static void test_a_system_account_has_a_queue_only_by_name_or_group(UNUSED void **state) {
    AUTO(config_free) struct config *plain = load("");
    assert_string_equal(default_queue(plain, "ann", NULL, true), "default");
    assert_string_equal(default_queue(plain, "root", NULL, false), "");
    AUTO(config_free) struct config *config =
        load("[queue all]\ndefault-for = everyone\n[queue ops]\ndefault-for = @adm, backup\n"
             "[queue ops.first]\n[queue ops.default]\n");
    assert_string_equal(default_queue(config, "ann", NULL, true), "all");
    assert_string_equal(default_queue(config, "root", NULL, false), "");
    assert_string_equal(default_queue(config, "root", "adm", false), "ops.default");
    assert_string_equal(default_queue(config, "backup", NULL, false), "ops.default");
}

/* The smoothed figure after one CPU was used for so long, with a reading every two seconds. */
static int64_t smoothed_after(usec_t busy) {
    struct survey last = {.taken = 1};
    for (usec_t elapsed = 0; elapsed < busy; elapsed += 2 * USEC_PER_SEC) {
        struct survey next = {.taken = last.taken + 2 * USEC_PER_SEC,
                              .machine.cpu_time = last.machine.cpu_time + 2 * USEC_PER_SEC};
        survey_smooth(&next, &last);
        assert_int_equal(next.machine.recent_cpus_milli, MILLI);
        last = next;
    }
    return last.machine.cpus_milli;
}

static void test_a_short_burst_hardly_shows_and_lasting_use_does(UNUSED void **state) {
    assert_in_range(smoothed_after(4 * USEC_PER_SEC), 1, 250);
    assert_in_range(smoothed_after(30 * USEC_PER_SEC), 800, 1000);
}

static void assert_holder(const struct holder_reading *reading, const char *name, const char *queue,
                          int64_t mebibytes) {
    assert_string_equal(reading->holder.name, name);
    assert_string_equal(reading->holder.queue ?: "", queue);
    assert_int_equal(reading->holder.memory_bytes, mebibytes * MIB);
}

static void ignore(UNUSED void *userdata) {
}

static void test_nothing_is_counted_twice_and_the_rest_is_the_systems(UNUSED void **state) {
    AUTO(config_free) struct config *config =
        load("[queue hub]\nunits = hub.slice\n[queue lab]\nunits = lab-*.service user-7.slice\n");
    struct survey_sample samples[] = {
        {"/hub.slice", UID_NONE, .memory_bytes = 900 * MIB},
        {"/hub.slice/lab-1.service", UID_NONE, .memory_bytes = 200 * MIB},
        {"/hub.slice/large.service", UID_NONE, .memory_bytes = 600 * MIB},
        {"/system.slice", UID_NONE, .memory_bytes = 510 * MIB},
        {"/system.slice/database.service", UID_NONE, .memory_bytes = 500 * MIB},
        {"/system.slice/small.service", UID_NONE, .memory_bytes = 10 * MIB},
        {"/user.slice", UID_NONE, .memory_bytes = 30 * MIB},
        {"/user.slice/user-7.slice", 7, .memory_bytes = 30 * MIB},
    };
    const struct survey survey = {.samples = samples, .n_samples = ARRAY_SIZE(samples)};
    sd_event *event;
    struct people *people;
    struct holders holders;
    assert_true(sd_event_new(&event) >= 0);
    assert_int_equal(people_new(event, ignore, NULL, &people), 0);
    assert_int_equal(holders_from_survey(&survey, 1500 * MIB, config, people, &holders), 0);
    assert_int_equal(holders.count, 5);
    assert_holder(&holders.items[0], "hub.slice", "hub", 700);
    assert_holder(&holders.items[1], "lab-1.service", "lab", 200);
    assert_holder(&holders.items[2], "database.service", "", 500);
    assert_holder(&holders.items[3], "7", "lab", 30);
    assert_holder(&holders.items[4], "system", "", 70);
    holders_cleanup(&holders);
    people_free(people);
    sd_event_unref(event);
}

static struct outside_reading reading_of(const struct holder_reading *holders, size_t count) {
    return (struct outside_reading){.holders = holders,
                                    .n_holders = count,
                                    .machine_cpus_milli = 8 * MILLI,
                                    .machine_memory_bytes = 20 * GIB};
}

static void test_only_a_change_that_matters_is_reported(UNUSED void **state) {
    AUTO(config_free) struct config *config = load("");
    struct holder_reading ann = {.holder = {HOLDER_USER, "ann", "a", .memory_bytes = 2 * GIB}};
    struct outside_reading reading = reading_of(&ann, 1);
    struct summary summary = {0};
    assert_int_equal(summary_update(&summary, &reading, &config->node, false), 1);
    ann.holder.memory_bytes -= MIB;
    ann.holder.cpus_milli += 20;
    assert_int_equal(summary_update(&summary, &reading, &config->node, false), 0);
    reading.taken += 60 * USEC_PER_SEC;
    assert_int_equal(summary_update(&summary, &reading, &config->node, false), 1);
    ann.holder.memory_bytes += 100 * MIB;
    assert_int_equal(summary_update(&summary, &reading, &config->node, false), 1);
    ann.holder.queue = "b";
    assert_int_equal(summary_update(&summary, &reading, &config->node, false), 1);
    assert_string_equal(summary.use.holders[0].queue, "b");
    summary_cleanup(&summary);
}

static void test_the_smallest_holders_are_folded_by_queue(UNUSED void **state) {
    AUTO(config_free) struct config *config = load("");
    struct holder_reading holders[200];
    for (int i = 0; i < 200; i++)
        holders[i] = (struct holder_reading){
            .holder = {HOLDER_USER, "user", i % 2 ? "odd" : "even", .memory_bytes = i * MIB}};
    holders[0].holder.gpus = 1;
    const struct outside_reading reading = reading_of(holders, ARRAY_SIZE(holders));
    struct summary summary = {0};
    assert_int_equal(summary_update(&summary, &reading, &config->node, false), 1);
    assert_int_equal(summary.use.n_holders, SUMMARY_HOLDERS_MAX + 2);
    assert_int_equal(summary.use.holders[0].gpus, 1);
    assert_int_equal(summary.use.holders[1].memory_bytes, 199 * MIB);
    int64_t odd_bytes = 0;
    for (size_t i = 0; i < summary.use.n_holders; i++)
        if (text_equal(summary.use.holders[i].queue, "odd"))
            odd_bytes += summary.use.holders[i].memory_bytes;
    assert_int_equal(odd_bytes, 10000 * MIB);
    summary_cleanup(&summary);
}

static void assert_spare(const char *text, int64_t cpus, int64_t gibibytes) {
    AUTO(config_free) struct config *config = load(text);
    const struct holder_reading system = {.holder = {.kind = HOLDER_SYSTEM, .name = "system"}};
    const struct outside_reading reading = reading_of(&system, 1);
    struct summary summary = {0};
    assert_int_equal(summary_update(&summary, &reading, &config->node, false), 1);
    assert_int_equal(summary.use.spare_cpus_milli, cpus * MILLI);
    assert_int_equal(summary.use.spare_memory_bytes, gibibytes * GIB);
    summary_cleanup(&summary);
}

static void test_the_spare_is_what_the_node_leaves_and_at_least_the_reserve(UNUSED void **state) {
    assert_spare("", 0, 1);
    assert_spare("[node]\ncpus = 5\nmemory = 12G", 3, 8);
    assert_spare("[node]\ncpus = 64\nreserved-cpus = 1\nmemory = 64G", 1, 1);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_a_system_account_has_a_queue_only_by_name_or_group),
        cmocka_unit_test(test_a_short_burst_hardly_shows_and_lasting_use_does),
        cmocka_unit_test(test_nothing_is_counted_twice_and_the_rest_is_the_systems),
        cmocka_unit_test(test_only_a_change_that_matters_is_reported),
        cmocka_unit_test(test_the_smallest_holders_are_folded_by_queue),
        cmocka_unit_test(test_the_spare_is_what_the_node_leaves_and_at_least_the_reserve),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
