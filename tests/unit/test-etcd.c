/* What needs no server. tests/e2e/test_etcd.py has the rest. */
#include "agent/etcd/endpoints.h"
#include "agent/etcd/message.h"
#include "base/macro.h"

#include <setjmp.h>
#include <stdarg.h>
#include <string.h>

#include <cmocka.h>

static struct etcd_message message;

static int reset(UNUSED void **state) {
    etcd_pairs_clear(&message.pairs);
    return 0;
}

/* With ' for ". */
static int parse(const char *text) {
    AUTO_FREE char *json = strdup(text);
    assert_non_null(json);
    for (char *quote = json; (quote = strchr(quote, '\''));)
        *quote = '"';
    (void)reset(NULL);
    return etcd_message_parse(json, strlen(json), &message);
}

static void test_each_gateways_errors_are_read(UNUSED void **state) {
    static const char *const forms[] = {
        "{'error':'no leader','message':'no leader','code':14}",
        "{'error':'no leader','code':14}",
        "{'code':14,'message':'no leader','details':[]}",
        "{'error':{'grpc_code':14,'http_code':503,'message':'no leader'}}",
        "{'error':{'code':14,'message':'no leader'}}",
    };
    for (size_t i = 0; i < ARRAY_SIZE(forms); i++) {
        assert_int_equal(parse(forms[i]), 0);
        assert_int_equal(message.code, ETCD_UNAVAILABLE);
        assert_string_equal(message.cause, "no leader");
    }
}

static void test_integers_keep_all_64_bits(UNUSED void **state) {
    assert_int_equal(parse("{'header':{'cluster_id':'14841639068965178418','revision':7},"
                           "'ID':'9223372036854775807','TTL':'-1'}"),
                     0);
    assert_int_equal(message.revision, 7);
    assert_int_equal(message.lease, INT64_MAX);
    assert_int_equal(message.lease_ttl, 0);
}

static void test_what_is_not_etcds_is_no_success(UNUSED void **state) {
    static const char *const forms[] = {
        "",
        "{}",
        "[]",
        "{'result':{}}",
        "{'message':'hello'}",
        "{'header':{'revision':'1'}",
        "{'header':{'revision':'1x'}}",
        "{'header':{'revision':'9223372036854775808'}}",
        "{'header':{},'kvs':[{}]}",
        "{'header':{},'kvs':[{'key':'YQ='}]}",
        "{'header':{},'kvs':[{'key':'Y==='}]}",
        "{'header':{},'kvs':[{'key':'YQ==','value':'Y!=='}]}",
        "{'header':{},'kvs':[{'key':'YQ==','value':5}]}",
    };
    for (size_t i = 0; i < ARRAY_SIZE(forms); i++)
        assert_int_equal(parse(forms[i]), -EBADMSG);
}

static void test_a_transaction_knows_its_room(UNUSED void **state) {
    AUTO(etcd_txn_free) struct etcd_txn *txn = etcd_txn_new();
    etcd_txn_if_created(txn, "12", 0);
    etcd_txn_put(txn, "345", "6789", 0);
    assert_true(etcd_txn_can_add(txn, ETCD_TXN_STEPS_MAX - 1, ETCD_TXN_BYTES_MAX - 9));
    assert_false(etcd_txn_can_add(txn, ETCD_TXN_STEPS_MAX, 0));
    assert_false(etcd_txn_can_add(txn, 0, ETCD_TXN_BYTES_MAX - 8));
}

static void test_a_transaction_that_could_not_be_made_fails_at_its_commit(UNUSED void **state) {
    etcd_txn_if_modified(NULL, "k", 1);
    etcd_txn_put(NULL, "k", "v", 0);
    etcd_txn_delete(NULL, "k");
    etcd_txn_get(NULL, "k");
    etcd_txn_else_get(NULL, "k");
    assert_true(etcd_txn_can_add(NULL, 1, 1));
    assert_int_equal(etcd_commit(NULL, NULL, (struct etcd_call){0}), -ENOMEM);
}

static char move_on(struct etcd_endpoints *endpoints, bool is_alive, usec_t now) {
    etcd_endpoints_move_on(endpoints, is_alive, now);
    return endpoints->current->url[0];
}

static void test_a_dead_endpoint_is_passed_over_for_a_while(UNUSED void **state) {
    struct etcd_endpoints endpoints = {0};
    char *const urls[] = {(char[]){"a"}, (char[]){"b"}, (char[]){"c"}, NULL};
    assert_int_equal(etcd_endpoints_init(&endpoints, urls), 0);
    assert_int_equal(move_on(&endpoints, false, 0), 'b');
    assert_int_equal(move_on(&endpoints, true, 1), 'c');
    assert_int_equal(move_on(&endpoints, true, 2), 'b');
    assert_int_equal(move_on(&endpoints, false, 3), 'c');
    /* When all are dead, each has its turn. */
    assert_int_equal(move_on(&endpoints, false, 4), 'a');
    assert_int_equal(move_on(&endpoints, false, 5), 'b');
    assert_int_equal(move_on(&endpoints, true, 60 * USEC_PER_SEC), 'c');
    assert_int_equal(move_on(&endpoints, true, 60 * USEC_PER_SEC), 'a');
    etcd_endpoints_clear(&endpoints);
}

static void test_connecting_may_take_longer_once_all_have_failed(UNUSED void **state) {
    struct etcd_endpoint items[] = {{.is_failing = true}, {.is_failing = false}};
    const struct etcd_endpoints endpoints = {.items = items, .count = ARRAY_SIZE(items)};
    assert_int_equal(etcd_endpoints_connect_timeout(&endpoints), USEC_PER_SEC);
    items[1].is_failing = true;
    assert_int_equal(etcd_endpoints_connect_timeout(&endpoints), 5 * USEC_PER_SEC);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_each_gateways_errors_are_read),
        cmocka_unit_test(test_integers_keep_all_64_bits),
        cmocka_unit_test(test_what_is_not_etcds_is_no_success),
        cmocka_unit_test(test_a_transaction_knows_its_room),
        cmocka_unit_test(test_a_transaction_that_could_not_be_made_fails_at_its_commit),
        cmocka_unit_test(test_a_dead_endpoint_is_passed_over_for_a_while),
        cmocka_unit_test(test_connecting_may_take_longer_once_all_have_failed),
    };
    return cmocka_run_group_tests(tests, NULL, reset);
}
