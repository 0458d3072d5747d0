#include "base/array.h"
#include "base/text.h"
#include "config/machine.h"

#include <fcntl.h>
#include <sched.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdio.h>

#include <cmocka.h>

#define PERCENT (SHARE_WHOLE / 100)

static struct config_machine machine;
static struct config_options options;
static struct config *config;
static struct config_report report;

static int reset(UNUSED void **state) {
    config_free(MOVE(config));
    config_report_clear(&report);
    machine = (struct config_machine){"host", 8 * MILLI, 20 * GIB, NULL};
    options = (struct config_options){.machine = &machine};
    return 0;
}

static int parse(const char *text) {
    config_free(MOVE(config));
    config_report_clear(&report);
    return config_parse("f", text, strlen(text), &options, &config, &report);
}

static const struct policy *load(const char *text) {
    if (parse(text) < 0)
        fail_msg("%s", report.errors[0]);
    return &config->policy;
}

static void test_an_empty_file_gives_the_defaults(UNUSED void **state) {
    const struct policy *policy = load("");
    assert_null(report.warnings);
    assert_string_equal(config->node.name, "host");
    assert_int_equal(config->node.capacity.amount[RESOURCE_CPUS], 8 * MILLI);
    assert_int_equal(config->node.capacity.amount[RESOURCE_MEMORY], 19 * GIB);
    assert_int_equal(config->max_task_processes, 4096);
    assert_int_equal(config->keep_history, USEC_PER_SEC * 90 * 86400);
    assert_int_equal(policy->max_task_memory, UNLIMITED);
    assert_int_equal(policy->n_queues, 1);
    assert_string_equal(policy->queues[0].path, "default");

    struct queue_policy expected;
    queue_policy_init(&expected);
    const struct queue_policy *queue = policy->queues;
    assert_int_equal(queue->weight_milli, expected.weight_milli);
    assert_int_equal(queue->reclaim_within, expected.reclaim_within);
    assert_int_equal(queue->grace, expected.grace);
    assert_int_equal(queue->preemptible, expected.preemptible);
    assert_int_equal(queue->init_jobs_per_user, expected.init_jobs_per_user);
    assert_int_equal(queue->max_jobs, expected.max_jobs);
    assert_int_equal(queue->max_time, expected.max_time);
}

static void test_typed_forms_mean_the_same(UNUSED void **state) {
    static const char *const forms[] = {
        "[queue a]\nmax-capacity = 62.5%\ncapacity = 1\nreclaim-within = 90\n",
        "\ufeff[QUEUE  a]\r\nMax_Capacity: 62,5 %\r\ncapacity=1\r\nRECLAIM-WITHIN:0:01:30",
        "; it's a note\r[ queue \"a\" ]# here\r\tmax-capacity = '62.5' ; why\rcapacity = 1\r"
        "reclaim-within = \"1min 30s\" # it's long",
        "[queue: a]\nmax-capacity\u00a0=\u00a0\u201c62.5%\u201d\n[node]\n[queue a]\ncapacity = 1\n"
        "reclaim-within = 1.5 min\n",
    };
    for (size_t i = 0; i < ARRAY_SIZE(forms); i++) {
        const struct queue_policy *queue = load(forms[i])->queues;
        assert_string_equal(queue->path, "a");
        assert_int_equal(queue->max_capacity.all.value, 625000000);
        assert_int_equal(queue->reclaim_within, 90 * USEC_PER_SEC);
    }
}

static void test_lists_and_commands(UNUSED void **state) {
    const struct queue_policy *queue =
        load("[node]\nhealth-command = sh -c 'a ; b # c' # d\n[queue a]\nadmin-acl = none\n"
             "submit-acl = \"ann\",bo  @\"domain users\", Everyone\n")
            ->queues;
    assert_string_equal(config->node.health_command, "sh -c 'a ; b # c'");
    assert_int_equal(strings_count(queue->submit_acl), 4);
    assert_string_equal(queue->submit_acl[0], "ann");
    assert_string_equal(queue->submit_acl[2], "@domain users");
    assert_string_equal(queue->submit_acl[3], "*");
    assert_true(queue->admin_acl && !queue->admin_acl[0]);
    assert_null(queue->default_for);
}

static void test_parents_are_implied_and_pass_their_settings_down(UNUSED void **state) {
    const struct policy *policy =
        load("[queue a.x]\n[queue b.c.d]\n[queue a.y]\ngrace = 3\nmax-time = unlimited\n"
             "[queue a]\ngrace = 2\nweight = 5\n[defaults]\ngrace = 1\nmax-time = 1h\n");
    static const char *const paths[] = {"a", "a.x", "a.y", "b", "b.c", "b.c.d"};
    static const int parents[] = {-1, 0, 0, -1, 3, 4};
    static const int graces[] = {2, 2, 3, 1, 1, 1};
    assert_int_equal(policy->n_queues, ARRAY_SIZE(paths));
    for (size_t i = 0; i < ARRAY_SIZE(paths); i++) {
        assert_string_equal(policy->queues[i].path, paths[i]);
        assert_int_equal(policy->queues[i].parent, parents[i]);
        assert_int_equal(policy->queues[i].grace, graces[i] * USEC_PER_SEC);
    }
    assert_int_equal(policy->queues[1].weight_milli, MILLI);
    assert_int_equal(policy->queues[2].max_time, USEC_NEVER);
}

static void test_users_and_resources(UNUSED void **state) {
    const struct policy *policy =
        load("[user ann IN x]\nuser-max.map_slot = 2\nuser-max.memory = 10%\n"
             "[user ann]\nweight = 2\n[queue a.x]\n[node]\nresource.Map-Slot = 4\n");
    const int slot = resource_find(&policy->resource_names, "map-slot");
    assert_int_equal(config->node.capacity.amount[slot], 4 * MILLI);
    assert_string_equal(policy->users[0].queue, "a.x");
    assert_int_equal(policy->users[0].user_max.of[slot].kind, PORTION_AMOUNT);
    assert_int_equal(policy->users[0].user_max.of[slot].value, 2 * MILLI);
    assert_int_equal(policy->users[0].user_max.of[RESOURCE_MEMORY].value, 10 * PERCENT);
    assert_null(policy->users[1].queue);
    assert_int_equal(policy->users[1].weight_milli, 2 * MILLI);
}

static void test_known_resources_keep_their_positions(UNUSED void **state) {
    const struct resource_names known = {4, {"cpus", "memory", "vmem", "licence"}};
    options.known_names = &known;
    assert_int_equal(resource_find(&load("[node]\nresource.slot = 1")->resource_names, "slot"), 4);
    assert_int_equal(parse("[queue a]\ncapacity.licence = 1"), -EINVAL);
    options.known_names_are_declared = true;
    assert_int_equal(parse("[queue a]\ncapacity.licence = 1"), 0);
}

static void test_reserves_come_off_what_is_detected(UNUSED void **state) {
    load("[node]\nreserved-cpus = 0.5\nreserved-memory = 10%");
    assert_int_equal(config->node.capacity.amount[RESOURCE_CPUS], 7500);
    assert_int_equal(config->node.capacity.amount[RESOURCE_MEMORY], 18 * GIB);
    machine.memory_bytes = GIB;
    load("[node]\ncpus = 64\nreserved-cpus = 1");
    assert_int_equal(config->node.capacity.amount[RESOURCE_CPUS], 64 * MILLI);
    assert_int_equal(config->node.capacity.amount[RESOURCE_MEMORY], 768 * MIB);
}

static void assert_gpu_files(const char *text, const char *expected) {
    const int gpu = resource_find(&load(text)->resource_names, "gpu");
    char *const *files = config->node.device_files[gpu];
    char joined[256] = "";
    for (size_t i = 0; files && files[i]; i++)
        (void)snprintf(strchr(joined, '\0'), 32, "%s ", files[i]);
    assert_string_equal(joined, expected);
    assert_int_equal(config->node.capacity.amount[gpu], strings_count(files) * MILLI);
}

static void test_gpus_are_detected_unless_declared(UNUSED void **state) {
    static const struct gpus gpus = {
        .items = {{.minor_number = 2}, {.minor_number = 3, .has_mig = true}, {.minor_number = 10}},
        .count = 3};
    machine.gpus = &gpus;
    assert_gpu_files("", "/dev/nvidia2 /dev/nvidia10 ");
    assert_non_null(strstr(config->node.gpu_advice, "MIG"));
    assert_gpu_files("[node]\nresource.gpu = 1", "/dev/nvidia2 ");
    assert_gpu_files("[node]\nresource.gpu = 1.5", "/dev/nvidia2 ");
    assert_gpu_files("[node]\nresource.gpu = 8", "/dev/nvidia2 /dev/nvidia10 ");
    assert_gpu_files("[node]\ndevices.big = /dev/nvidia2", "/dev/nvidia10 ");
    assert_gpu_files("[node]\ndevices.gpu = /dev/a /dev/b", "/dev/a /dev/b ");
    assert_gpu_files("[node]\nresource.gpu = 0", "");
    assert_false(config->node.leaves_gpus_open);
    assert_gpu_files("[node]\ndevices.gpu = none", "");
    assert_true(config->node.leaves_gpus_open);
    assert_null(config->node.gpu_advice);
}

static void test_a_count_of_gpus_is_trusted_only_without_a_driver(UNUSED void **state) {
    assert_gpu_files("[node]\nresource.gpu = 2", "/dev/nvidia0 /dev/nvidia1 ");
    static const struct gpus none = {.has_driver = true};
    machine.gpus = &none;
    assert_gpu_files("[node]\nresource.gpu = 2", "");
}

static void test_detection_follows_affinity(UNUSED void **state) {
    cpu_set_t before;
    cpu_set_t one;
    assert_int_equal(sched_getaffinity(0, sizeof(before), &before), 0);
    CPU_ZERO(&one);
    CPU_SET(sched_getcpu(), &one);
    assert_int_equal(sched_setaffinity(0, sizeof(one), &one), 0);
    const struct config_machine detected = machine_detect();
    assert_int_equal(sched_setaffinity(0, sizeof(before), &before), 0);
    assert_int_equal(detected.cpus_milli, MILLI);
}

struct complaint {
    const char *text;
    const char *place;
    const char *phrase;
};

static void assert_only(char *const *lines, const struct complaint *expected) {
    if (strings_count(lines) != 1 || !text_after(lines[0], expected->place) ||
        !strstr(lines[0], expected->phrase))
        fail_msg("%s\ngave %zu, first: %s", expected->text, strings_count(lines),
                 lines ? lines[0] : "");
}

static void test_errors_name_the_line_and_the_cause(UNUSED void **state) {
    static const struct complaint errors[] = {
        {"[queue a]\ncapcity = 5", "f:2:", "did you mean 'capacity'?"},
        {"[node]\r\n\r\ngrace = 5", "f:3:", "belongs in [queue PATH]"},
        {"[defaults]\ncapacity = 5", "f:2:", "not a key of [defaults]"},
        {"[queu a]\ncapacity = 5", "f:1:", "did you mean [queue PATH]?"},
        {"[queue a\ncapacity = 5", "f:1:", "closing ']'"},
        {"[queue a] capacity = 5", "f:1:", "a line of its own"},
        {"cpus = 4", "f:1:", "before any section"},
        {"[queue a]\nunits = docker-*", "f:2:", "does not end in .service"},
        {"[queue a]\nunits = a[0.scope", "f:2:", "has a bracket"},
        {"[queue a]\nunits = a.slice/b.scope", "f:2:", "is a path"},
        {"[queue a]\nunits = *.service", "f:2:", "capsched's own units"},
        {"[queue a]\nunits = a.slice\n[queue a.b]", "f:2:", "has queues below it"},
        {"[queue a]\nunits = x*.scope\n[queue b]\nunits = x1.scope", "f:4:", "that a has too"},
        {"[node]\ncpus 4", "f:2:", "neither 'key = value'"},
        {"[node]\ncpus =", "f:2:", "has no value"},
        {"[node]\ncpus = 0", "f:2:", "at least 0.001"},
        {"[node]\nmemory = 4096", "f:2:", "needs a unit"},
        {"[node]\nreserved-cpus = 8", "f:2:", "leaves nothing"},
        {"[node]\nresource.cpus = 8", "f:2:", "built in"},
        {"[node]\nresource.x = 2\ndevices.x = /dev/x", "f:2:", "lists 1"},
        {"[node]\ndevices.x = /dev/x*", "f:2:", "is a pattern"},
        {"[queue a]\ngrace = 1\n[node]\n[queue a]\nGrace = 1", "f:5:", "already set on line 2"},
        {"[queue a]\nstate = stoped", "f:2:", "did you mean 'stopped'?"},
        {"[queue a]\ngrace = \x1b[2J", "f:2:", "'\\x1b[2J'"},
        {"[queue a]\ncapacity.cpuz = 1", "f:2:", "did you mean 'cpus'?"},
        {"[queue a]\ngrace.cpus = 1", "f:2:", "takes no resource"},
        {"[queue a]\nsubmit-acl = ,", "f:2:", "lists nothing"},
        {"[queue a]\ncapacity = none", "f:2:", "not a percentage"},
        {"[queue a/b]", "f:1:", "cannot name a queue"},
        {"[queue a..b]", "f:1:", "cannot name a queue"},
        {"[queue a.a.a.a.a.a.a.a.a.a.a.a.a.a.a.a.a]", "f:1:", "at most 16 parts"},
        {"[queue a]\ncapacity = 60\n[queue b]\ncapacity = 40.0001", "f:4:", "total 100.0001%"},
        {"[queue a]\ncapacity = 60\n[queue b]\ncapacity.cpus = 50%", "f:4:", "110% of cpus"},
        {"[queue a]\ncapacity = 60\nmax-capacity = 50", "f:3:", "below its guarantee of 60%"},
        {"[queue a]\ncapacity.cpus = 2\nmax-capacity.cpus = 1", "f:3:", "below its guarantee"},
        {"[node]\ncpus = 4\n[queue a]\nmax-capacity.cpus = 1", "f:4:", "below its guarantee"},
        {"[queue a]\ncapacity = x\nmax-capacity = 50", "f:2:", "not a percentage"},
        {"[queue a]\nmax-time = 1h\n[defaults]\ndefault-time = 2h", "f:4:", "above the max-time"},
        {"[scheduler]\nallotment = 1", "f:2:", "needs a resource"},
        {"[queue vision]\n[user ann in visoin]", "f:2:", "did you mean 'vision'?"},
        {"[queue a.x]\n[queue b.x]\n[user ann in x]", "f:3:", "could be a.x or b.x"},
        {"[user @staff]", "f:1:", "one user"},
    };
    for (size_t i = 0; i < ARRAY_SIZE(errors); i++) {
        const int r = parse(errors[i].text);
        assert_only(report.errors, &errors[i]);
        assert_int_equal(r, -EINVAL);
        assert_null(config);
    }
}

static void test_warnings_leave_the_file_valid(UNUSED void **state) {
    static const struct complaint warnings[] = {
        {"[queue a]\n[queue b]\ncapacity = 5%", "f:2:", "must wait for its queue's turn"},
        {"[queue a]\n[queue b]\ncapacity = 0%", "f:2:", "can never reclaim"},
        {"[queue a]\ncapacity.gpu = 1", "f:2:", "no GPU was detected"},
        {"[queue a]\ncapacity.cpus = 9", "f:2:", "scaled down"},
        {"[queue a]\nmax-capacity.cpus = 2", "f:2:", "cut to that on this machine"},
        {"[queue a]\ncapacity = 50\nweight = 2", "f:3:", "no effect"},
        {"[queue Lab]\n[queue lab.x]", "f:2:", "letter case"},
        {"[node]\nhealth-command = a ; b", "f:2:", "quote the whole value"},
        {"[cluster]\nname = lab", "f:2:", "no effect"},
    };
    for (size_t i = 0; i < ARRAY_SIZE(warnings); i++) {
        load(warnings[i].text);
        assert_only(report.warnings, &warnings[i]);
    }
}

static void test_percentages_that_total_100_are_valid(UNUSED void **state) {
    assert_int_equal(
        parse("[queue a]\ncapacity=33.334\n[queue b]\ncapacity=33.333\n[queue c]\ncapacity=33.333"),
        0);
    assert_int_equal(
        parse("[queue a]\ncapacity=10.3\n[queue b]\ncapacity=64.3\n[queue c]\ncapacity=25.4"), 0);
}

static void test_all_errors_come_in_line_order(UNUSED void **state) {
    assert_int_equal(parse("[user a in b]\n[queue x]\ncapacity.foo = 1\nbar = 1\ngrace = x"),
                     -EINVAL);
    static const char *const places[] = {"f:1:", "f:3:", "f:4:", "f:5:"};
    assert_int_equal(strings_count(report.errors), ARRAY_SIZE(places));
    for (size_t i = 0; i < ARRAY_SIZE(places); i++)
        assert_non_null(text_after(report.errors[i], places[i]));
}

static void test_the_most_queues_are_read_and_one_more_is_not(UNUSED void **state) {
    AUTO_FREE char *text = calloc(CONFIG_QUEUES_MAX + 1, sizeof("[queue q99999]\n"));
    assert_non_null(text);
    char *end = text;
    for (int i = 0; i < CONFIG_QUEUES_MAX; i++)
        end += sprintf(end, "[queue q%d]\n", i);
    assert_int_equal(load(text)->n_queues, CONFIG_QUEUES_MAX);
    assert_string_equal(report.warnings[CONFIG_MESSAGES_MAX], "f: and 19800 more warnings");
    (void)sprintf(end, "[queue extra]");
    assert_int_equal(parse(text), -EINVAL);
}

#define TEST(function) cmocka_unit_test_setup_teardown(function, reset, reset)

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(test_an_empty_file_gives_the_defaults),
        TEST(test_typed_forms_mean_the_same),
        TEST(test_lists_and_commands),
        TEST(test_parents_are_implied_and_pass_their_settings_down),
        TEST(test_users_and_resources),
        TEST(test_known_resources_keep_their_positions),
        TEST(test_reserves_come_off_what_is_detected),
        TEST(test_gpus_are_detected_unless_declared),
        TEST(test_a_count_of_gpus_is_trusted_only_without_a_driver),
        TEST(test_detection_follows_affinity),
        TEST(test_errors_name_the_line_and_the_cause),
        TEST(test_warnings_leave_the_file_valid),
        TEST(test_percentages_that_total_100_are_valid),
        TEST(test_all_errors_come_in_line_order),
        TEST(test_the_most_queues_are_read_and_one_more_is_not),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
