/* What the API says of outside use, and how its history adds up. */
#include "agent/controller/private.h"
#include "agent/controller/save.h"
#include "base/clock.h"
#include "sched/outside.h"
#include "tests/rig/agent.h"

#include <setjmp.h>
#include <sqlite3.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include <cmocka.h>

#define PATIENCE_USEC (20 * USEC_PER_SEC)
#define HOUR_USEC (3600 * USEC_PER_SEC)

static struct agent_rig rig;

static const struct outside_holder holders[] = {
    {HOLDER_USER, "alice", "a", 1500, 2 * GIB, 0},
    {HOLDER_UNIT, "jupyter\\x2d.slice", "a", 0, GIB / 2, 0},
    {HOLDER_UNIT, "db.service", NULL, 250, GIB / 2, 0},
};

static struct host *the_host(void) {
    return CONTAINER_OF(rig.controller->hosts.next, struct host, link);
}

static void set_outside(const struct outside_holder *given, size_t count, usec_t now) {
    outside_history_count_host(the_host(), now);
    assert_int_equal(
        sched_node_set_outside(rig.controller->sched, the_host()->scheduled,
                               &(struct outside_use){.holders = given, .n_holders = count}),
        0);
}

static int set_up(UNUSED void **state) {
    agent_rig_start(
        &rig,
        "[node]\ncpus = 4\nmemory = 4G\n[defaults]\nreclaim-within = 0\n[queue a]\n[queue b]\n");
    return 0;
}

static int tear_down(UNUSED void **state) {
    agent_rig_stop(&rig);
    return 0;
}

static const char *call(const char *method, const char *parameters) {
    char message[512];
    (void)snprintf(message, sizeof(message), "{\"method\":\"io.capsched.%s\",\"parameters\":{%s}}",
                   method, parameters);
    return agent_rig_exchange(&rig, message, strlen(message) + 1, PATIENCE_USEC);
}

static void expect(const char *answer, const char *part) {
    if (!strstr(answer, part))
        fail_msg("%s\nlacks %s", answer, part);
}

static void submit(const char *queue, const char *memory_bytes) {
    char parameters[256];
    (void)snprintf(parameters, sizeof(parameters),
                   "\"command\":[\"sleep\"],\"directory\":\"/"
                   "\",\"queue\":\"%s\",\"resources\":{\"memory\":%s}",
                   queue, memory_bytes);
    expect(call("Submit", parameters), "\"id\":");
}

static void queues_nodes_and_metrics_name_the_holders(UNUSED void **state) {
    expect(call("ListQueues", ""), "\"outside\":{\"cpus\":0,\"memory\":0}");
    set_outside(holders, ARRAY_SIZE(holders), now_monotonic());
    const char *answer = call("GetQueue", "\"path\":\"a\"");
    expect(answer, "\"used\":{\"cpus\":0,\"memory\":0}");
    expect(answer, "\"outside\":{\"cpus\":1.5,\"memory\":2684354560}");
    expect(answer, "\"outside_holders\":[{\"kind\":\"user\",\"name\":\"alice\",\"queue\":\"a\"");
    assert_null(strstr(answer, "db.service"));
    expect(call("ListNodes", ""), "\"outside_without_queue\":{\"cpus\":0.25,\"memory\":536870912}");
    answer = call("GetMetrics", "");
    expect(answer, "capsched_outside_cpus 1.75");
    expect(answer, "capsched_queue_outside_cpus{queue=\\\"a\\\"} 1.5");
    expect(answer, "name=\\\"jupyter\\\\\\\\x2d.slice\\\"} 536870912");
}

static void why_names_the_user_and_the_miss_has_its_cause(UNUSED void **state) {
    set_outside(holders, ARRAY_SIZE(holders), now_monotonic());
    submit("b", "2147483648");
    const struct queue_statistics *queue;
    while (!(queue = statistics_find_queue(&rig.controller->statistics, "b")))
        assert_true(sd_event_run(rig.event, PATIENCE_USEC) > 0);
    assert_int_equal(queue->n_missed_deadlines, 1);
    assert_int_equal(queue->n_missed_for_outside, 1);
    expect(call("GetHistory", "\"since\":0,\"queue\":\"b\",\"max_points\":2"),
           "1]}],\"queues_left_out\"");
    const char *answer = call("Why", "\"id\":1");
    expect(answer, "\"reason\":\"outside-use\"");
    expect(answer, "alice uses 2G memory outside capsched, which counts toward queue a.");
    expect(answer, "db.service uses 512M memory outside capsched, which counts toward no queue.");
    expect(answer, "set reclaim-outside for queue a");
    expect(call("GetHealth", ""), "because of outside use");
}

static void why_says_that_outside_use_has_taken_the_guarantee(UNUSED void **state) {
    set_outside(holders, 1, now_monotonic());
    submit("b", "2147483648");
    submit("a", "1073741824");
    expect(call("Why", "\"id\":2"),
           "Outside use of 2G memory counts toward that guarantee, and alice has 2G of it.");
}

static void assert_cpu_hours(usec_t since, double expected) {
    char parameters[64];
    (void)snprintf(parameters, sizeof(parameters), "\"user\":\"alice\",\"since\":%.6f",
                   (double)since / USEC_PER_SEC);
    AUTO_JSON json_t *answer = json_loads(call("GetOutsideUsage", parameters), 0, NULL);
    double seconds = 0;
    assert_int_equal(
        json_unpack(answer, "{s{s[{s{sf}}!]}}", "parameters", "usage", "seconds", "cpus", &seconds),
        0);
    assert_in_range((int64_t)seconds, (int64_t)(expected * 3600) - 2,
                    (int64_t)(expected * 3600) + 2);
}

static void the_history_counts_each_hour_once_and_drops_it_from_memory(UNUSED void **state) {
    const usec_t start = now_monotonic();
    const usec_t start_realtime = now_realtime();
    const struct outside_holder calmer = {HOLDER_USER, "alice", "a", 500, GIB, 0};
    set_outside(holders, ARRAY_SIZE(holders), start);
    set_outside(&calmer, 1, start + 2 * HOUR_USEC);
    outside_history_tick(rig.controller, start + 2 * HOUR_USEC);
    assert_cpu_hours(0, 3);
    set_outside(NULL, 0, start + 50 * HOUR_USEC);
    outside_history_tick(rig.controller, start + 50 * HOUR_USEC);
    assert_cpu_hours(0, 3 + 24);
    assert_int_equal(rig.controller->outside_history.sums.count, 1);
    assert_cpu_hours(0, 3 + 24);
    assert_cpu_hours(start_realtime + 10 * HOUR_USEC, 20);
    assert_null(strstr(call("GetOutsideUsage", ""), "db.service"));
    expect(call("GetOutsideUsage", "\"queue\":\"b\""), "\"usage\":[]");
}

static const char *name_old_node(UNUSED void *userdata, UNUSED int format) {
    return "old";
}

static int64_t count_stored_rows(void) {
    char path[128];
    sqlite3 *db;
    sqlite3_stmt *statement;
    (void)snprintf(path, sizeof(path), "%s/" STORE_FILE, rig.directory);
    assert_int_equal(sqlite3_open(path, &db), SQLITE_OK);
    assert_int_equal(
        sqlite3_prepare_v2(db, "SELECT count(*) FROM outside_use", -1, &statement, NULL),
        SQLITE_OK);
    assert_int_equal(sqlite3_step(statement), SQLITE_ROW);
    const int64_t count = sqlite3_column_int64(statement, 0);
    sqlite3_finalize(statement);
    sqlite3_close(db);
    return count;
}

static void steady_use_is_stored_once_no_node_is_too_old_for_it(UNUSED void **state) {
    const struct controller_options *own = rig.controller->options;
    struct controller_options mixed = *own;
    mixed.require_format = name_old_node;
    rig.controller->options = &mixed;
    const usec_t start = now_monotonic();
    set_outside(holders, 1, start);
    outside_history_tick(rig.controller, start + 2 * HOUR_USEC);
    assert_cpu_hours(0, 3);
    assert_int_equal(count_stored_rows(), 0);
    rig.controller->options = own;
    outside_history_tick(rig.controller, start + 4 * HOUR_USEC);
    assert_cpu_hours(0, 6);
    assert_in_range(count_stored_rows(), 2, 5);
}

static void stopping_saves_what_is_counted(UNUSED void **state) {
    set_outside(holders, ARRAY_SIZE(holders), now_monotonic());
    expect(call("GetOutsideUsage", ""), "alice");
    assert_int_equal(count_stored_rows(), 0);
    save_last(rig.controller);
    assert_in_range(count_stored_rows(), 2, 4);
}

#define TEST(function) cmocka_unit_test_setup_teardown(function, set_up, tear_down)

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(queues_nodes_and_metrics_name_the_holders),
        TEST(why_names_the_user_and_the_miss_has_its_cause),
        TEST(why_says_that_outside_use_has_taken_the_guarantee),
        TEST(the_history_counts_each_hour_once_and_drops_it_from_memory),
        TEST(steady_use_is_stored_once_no_node_is_too_old_for_it),
        TEST(stopping_saves_what_is_counted),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
