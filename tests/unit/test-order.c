/* How an order changes, and its form in etcd, which other releases read and write. */
#include "agent/cluster/session/wire.h"
#include "base/macro.h"

#include <setjmp.h>
#include <signal.h>
#include <stdarg.h>

#include <cmocka.h>

static void only_a_cancel_replaces_a_stop_and_only_a_reclaim_is_pardoned(UNUSED void **state) {
    struct order order = {.frozen = true, .stop = STOP_NONE};
    order_stop(&order, END_RECLAIMED, SIGUSR1, USEC_NEVER, "Reclaimed.");
    order_stop(&order, END_NODE_LOST, SIGTERM, 200, "Drained.");
    assert_false(order.frozen);
    assert_int_equal(order.stop.reason, END_RECLAIMED);
    assert_int_equal(order.stop.signal, SIGUSR1);
    assert_int_equal(order.stop.kill_at, 200);
    assert_string_equal(order.stop.cause, "Reclaimed.");

    order_pardon(&order);
    assert_int_equal(order.stop.reason, END_NONE);
    order_stop(&order, END_RECLAIMED, SIGUSR1, 300, "Reclaimed.");
    order_stop(&order, END_CANCELLED, SIGTERM, 400, NULL);
    order_pardon(&order);
    assert_int_equal(order.stop.reason, END_CANCELLED);
    assert_int_equal(order.stop.kill_at, 300);
    assert_string_equal(order.stop.cause, "");
}

static void an_inherited_order_is_written_again_as_it_was_read(UNUSED void **state) {
    static const char text[] =
        "{\"terms\":{\"job\":7,\"task\":2,\"attempt\":3,\"queue\":\"a\",\"of_a_later_release\":1},"
        "\"borrowed\":true,\"frozen\":true,\"stop\":\"reclaimed\",\"stop_cause\":\"Why.\","
        "\"stop_signal\":15,\"kill_in\":null,\"n_signals\":2,\"signals\":[10,12],"
        "\"suspension\":null}";
    struct order order;
    AUTO_JSON json_t *terms = NULL;
    assert_int_equal(order_parse(text, &order, &terms), 0);
    assert_true(attempt_id_equal(order.id, (struct attempt_id){7, 2, 3}));
    AUTO_JSON json_t *object = order_to_json(&order, terms);
    AUTO_FREE char *written = json_dumps(object, JSON_COMPACT);
    assert_string_equal(written, text);
}

static void a_page_out_and_its_report_reach_the_other_side(UNUSED void **state) {
    const struct order sent = {
        .frozen = true,
        .suspension = {.depth = SUSPENSION_IN_SWAP, .count = 2, .earlier = 5, .kept = 7},
        .stop.kill_at = USEC_NEVER};
    AUTO_JSON json_t *sent_terms = json_pack("{si si ss}", "job", 7, "attempt", 1, "queue", "a");
    AUTO_JSON json_t *object = order_to_json(&sent, sent_terms);
    AUTO_FREE char *text = json_dumps(object, JSON_COMPACT);
    struct order order;
    AUTO_JSON json_t *terms = NULL;
    assert_int_equal(order_parse(text, &order, &terms), 0);
    assert_int_equal(order.suspension.depth, SUSPENSION_IN_SWAP);
    assert_int_equal(order.suspension.earlier, 5);
    assert_int_equal(order.suspension.kept, 7);

    AUTO_JSON json_t *answer =
        report_to_json(&(struct report){.paged_out_in = order.suspension.count});
    AUTO_FREE char *answer_text = json_dumps(answer, JSON_COMPACT);
    struct report report;
    assert_int_equal(report_parse(answer_text, &report), 0);
    assert_int_equal(report.paged_out_in, 2);
    report_clear(&report);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(only_a_cancel_replaces_a_stop_and_only_a_reclaim_is_pardoned),
        cmocka_unit_test(an_inherited_order_is_written_again_as_it_was_read),
        cmocka_unit_test(a_page_out_and_its_report_reach_the_other_side),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
