#include "base/hash.h"
#include "base/json.h"
#include "base/ranges.h"
#include "base/text.h"

#include <setjmp.h>
#include <stdarg.h>

#include <cmocka.h>

static uint64_t next_random(uint64_t *seed) {
    return hash_u64(++*seed);
}

static void a_range_set_agrees_with_a_plain_array(UNUSED void **state) {
    enum {
        SIZE = 64
    };
    for (uint64_t seed = 0; seed < 100000; seed += 1000) {
        bool is_in[SIZE + 1];
        uint32_t count = SIZE;
        struct range_set set;
        range_set_init(&set, SIZE);
        for (uint32_t i = 0; i <= SIZE; i++)
            is_in[i] = i < SIZE;
        for (uint64_t random = seed; count > 0;) {
            const uint32_t number = next_random(&random) % (SIZE + 1);
            assert_int_equal(range_set_remove(&set, number), 0);
            count -= is_in[number];
            is_in[number] = false;
            assert_int_equal(range_set_size(&set), count);
            for (uint32_t i = 0; i <= SIZE; i++)
                assert_int_equal(range_set_contains(&set, i), is_in[i]);
            bool is_listed[SIZE + 1] = {false};
            RANGE_SET_FOREACH (range, &set) {
                assert_false(is_in[range.first + range.count]);
                memset(is_listed + range.first, true, range.count);
            }
            assert_memory_equal(is_listed, is_in, sizeof(is_in));
        }
        range_set_clear(&set);
    }
}

struct item {
    struct hash_link link;
    uint64_t key;
};

static void a_hash_table_keeps_equal_hashes_apart_as_it_grows_and_shrinks(UNUSED void **state) {
    static struct item items[1000];
    struct hash_table table = {0};
    for (uint64_t i = 0; i < ARRAY_SIZE(items); i++) {
        items[i].key = i;
        hash_insert(&table, &items[i].link, hash_u64(i / 4));
    }
    HASH_FOREACH (struct item, item, &table, link)
        if (item->key % 2 == 1)
            hash_remove(&table, &item->link);
    assert_int_equal(table.count, ARRAY_SIZE(items) / 2);
    for (uint64_t group = 0; group < ARRAY_SIZE(items) / 4; group++) {
        uint64_t sum = 0;
        HASH_FOREACH_MATCH (struct item, item, &table, link, hash_u64(group))
            sum += item->key;
        assert_int_equal(sum, 8 * group + 2);
    }
    hash_clear(&table);
}

static void escaping_keeps_letters_and_shows_the_rest(UNUSED void **state) {
    static const char *const cases[][2] = {
        {"caf\xc3\xa9 \xf0\x9f\x99\x82", "caf\xc3\xa9 \xf0\x9f\x99\x82"},
        {"a\nb\tc\x1b[0m\x7f", "a\\nb\\tc\\x1b[0m\\x7f"},
        {"\xc2\x9b", "\\xc2\\x9b"},          /* the one-character CSI */
        {"\xc0\xaf", "\\xc0\\xaf"},          /* an overlong slash */
        {"\xed\xa0\x80", "\\xed\\xa0\\x80"}, /* a surrogate */
        {"cut \xe2\x82", "cut \\xe2\\x82"},
    };
    for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
        AUTO_FREE char *escaped = text_escape(cases[i][0]);
        assert_string_equal(escaped, cases[i][1]);
    }
}

static void any_bytes_come_back_from_json_text(UNUSED void **state) {
    static const unsigned char alphabet[] = {'a',  '"',  '\\', '\n', 0x80, 0xa9, 0xbe,
                                             0xbf, 0xc3, 0xed, 0xee, 0xf0, 0xff};
    for (uint64_t seed = 0; seed < 40000;) {
        char bytes[8] = "";
        for (size_t i = 0; i < sizeof(bytes) - 1; i++)
            bytes[i] = (char)alphabet[next_random(&seed) % sizeof(alphabet)];
        AUTO_JSON json_t *array = json_pack("[s o]", "", json_from_bytes(bytes));
        AUTO_FREE char *text = json_dumps(array, JSON_COMPACT);
        assert_non_null(text);
        AUTO_JSON json_t *parsed = json_loads(text, 0, NULL);
        AUTO_FREE char *back = json_to_bytes(json_array_get(parsed, 1));
        assert_string_equal(back, bytes);
    }
}

static void numbers_round_to_the_nearest_and_saturate(UNUSED void **state) {
    AUTO_JSON json_t *values = json_pack("[f f f I]", 1.001, 1e300, -1e300, (json_int_t)INT64_MAX);
    assert_int_equal(json_to_milli(json_array_get(values, 0)), 1001);
    assert_int_equal(json_to_milli(json_array_get(values, 1)), INT64_MAX);
    assert_int_equal(json_to_usec(json_array_get(values, 2)), INT64_MIN);
    assert_int_equal(json_to_usec(json_array_get(values, 3)), INT64_MAX);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_range_set_agrees_with_a_plain_array),
        cmocka_unit_test(a_hash_table_keeps_equal_hashes_apart_as_it_grows_and_shrinks),
        cmocka_unit_test(escaping_keeps_letters_and_shows_the_rest),
        cmocka_unit_test(any_bytes_come_back_from_json_text),
        cmocka_unit_test(numbers_round_to_the_nearest_and_saturate),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
