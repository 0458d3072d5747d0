/* When the outbox sends. tests/cluster checks what it sends, under faults.
 *
 * The clock stands where a test puts it. A timer's moment is noted, and it fires whenever the loop
 * is run. The functions of the session and of etcd's client that are defined here keep out the real
 * ones. */
#include "agent/cluster/session/outbox.h"

#include <setjmp.h>
#include <stdarg.h>
#include <time.h>

#include <cmocka.h>

#define TRANSACTION_USEC (2 * USEC_PER_MSEC)

static struct context context;
static struct session own_session = {.context = &context};
static struct outbox *outbox;
static struct expected_end ends[3];
static usec_t now;
static usec_t due;
static struct etcd_call under_way;

/* NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */
int __wrap_clock_gettime(clockid_t clock, struct timespec *ret_time);
int __wrap_sd_event_source_set_time(sd_event_source *timer, uint64_t moment);
int __real_sd_event_source_set_time(sd_event_source *timer, uint64_t moment);

int __wrap_clock_gettime(UNUSED clockid_t clock, struct timespec *ret_time) {
    *ret_time = (struct timespec){now / USEC_PER_SEC, now % USEC_PER_SEC * 1000};
    return 0;
}

int __wrap_sd_event_source_set_time(sd_event_source *timer, uint64_t moment) {
    due = (usec_t)moment;
    return __real_sd_event_source_set_time(timer, 0);
}
/* NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */

struct key session_key(UNUSED const struct session *session, UNUSED const char *format, ...) {
    return (struct key){"head"};
}

void session_end(UNUSED struct session *session, const char *format, ...) {
    fail_msg("The session has ended: %s", format);
}

void session_end_errno(UNUSED struct session *session, int error) {
    fail_msg("The session has ended: %d", error);
}

int etcd_commit(UNUSED struct etcd *etcd, struct etcd_txn *txn, struct etcd_call call) {
    etcd_txn_free(txn);
    under_way = call;
    return 0;
}

void etcd_abandon(UNUSED struct etcd *etcd, UNUSED const void *userdata) {
}

static void transact(usec_t duration) {
    now = MAX(now, due);
    under_way.done = NULL;
    while (!under_way.done)
        assert_true(sd_event_run(context.event, 30 * USEC_PER_SEC) > 0);
    now += duration;
    under_way.done(under_way.userdata, &(struct etcd_reply){.succeeded = true, .revision = 1});
}

/* Returns how long its report would wait. */
static usec_t report_end(size_t attempt) {
    now++;
    outbox_note_end(outbox, &ends[attempt]);
    outbox_put_gathered(outbox, (struct key){{(char)('a' + attempt)}}, json_object());
    return due - now;
}

static int set_up(UNUSED void **state) {
    now = USEC_PER_SEC;
    assert_true(sd_event_new(&context.event) >= 0);
    assert_int_equal(outbox_new(&own_session, "fence", 1, &outbox), 0);
    outbox_put(outbox, (struct key){"first"}, json_object());
    transact(TRANSACTION_USEC);
    for (size_t i = 0; i < ARRAY_SIZE(ends); i++)
        list_init(&ends[i].link);
    outbox_expect_end(outbox, &ends[0]);
    outbox_expect_end(outbox, &ends[1]);
    return 0;
}

static int tear_down(UNUSED void **state) {
    outbox_free(MOVE(outbox));
    context.event = sd_event_unref(context.event);
    return 0;
}

static void test_a_quick_end_waits_until_the_last_that_is_expected(UNUSED void **state) {
    assert_int_equal(report_end(0), 2 * TRANSACTION_USEC);
    assert_int_equal(report_end(1), 0);
}

static void test_the_order_that_waits_is_not_waited_for(UNUSED void **state) {
    assert_int_equal(report_end(0), 2 * TRANSACTION_USEC);
    outbox_expect_end(outbox, &ends[2]);
    assert_int_equal(report_end(1), 0);

    outbox_expect_end(outbox, &ends[0]);
    transact(TRANSACTION_USEC);
    assert_int_equal(report_end(2), 2 * TRANSACTION_USEC);
}

static void test_a_long_tasks_end_does_not_wait(UNUSED void **state) {
    now += 10 * TRANSACTION_USEC;
    outbox_expect_end(outbox, &ends[2]);
    assert_int_equal(report_end(0), 0);
}

static void test_a_long_task_is_not_waited_for(UNUSED void **state) {
    now += 10 * TRANSACTION_USEC;
    outbox_expect_end(outbox, &ends[2]);
    assert_int_equal(report_end(2), 0);
}

static void test_any_urgent_change_ends_the_wait(UNUSED void **state) {
    assert_int_equal(report_end(0), 2 * TRANSACTION_USEC);
    outbox_put(outbox, (struct key){"stop"}, json_object());
    assert_int_equal(due, now);
}

static void test_a_stall_of_etcd_makes_no_long_wait(UNUSED void **state) {
    outbox_put(outbox, (struct key){"slow"}, json_object());
    transact(USEC_PER_SEC);
    assert_int_equal(report_end(0), 20 * USEC_PER_MSEC);
}

static void test_attempts_outlive_the_outbox(UNUSED void **state) {
    outbox_free(MOVE(outbox));
    assert_true(list_is_empty(&ends[0].link) && list_is_empty(&ends[1].link));
}

#define TEST(function) cmocka_unit_test_setup_teardown(function, set_up, tear_down)

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(test_a_quick_end_waits_until_the_last_that_is_expected),
        TEST(test_the_order_that_waits_is_not_waited_for),
        TEST(test_a_long_tasks_end_does_not_wait),
        TEST(test_a_long_task_is_not_waited_for),
        TEST(test_any_urgent_change_ends_the_wait),
        TEST(test_a_stall_of_etcd_makes_no_long_wait),
        TEST(test_attempts_outlive_the_outbox),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
