/* The sorted array against a plain array, through random changes. */
#include "base/hash.h"
#include "base/sorted-array.h"

#include <errno.h>
#include <setjmp.h>
#include <stdarg.h>

#include <cmocka.h>

enum {
    MOST_ITEMS = 300,
    N_CHANGES = 4000
};

struct item {
    sorted_array_key_t key;
    uint64_t marks; /* 0 while it is out */
};

static void assert_holds(const struct sorted_array *array, const struct item *items,
                         uint64_t marks) {
    uint64_t all_marks = 0;
    size_t count = 0;
    size_t n_marked = 0;
    for (size_t i = 0; i < MOST_ITEMS; i++) {
        all_marks |= items[i].marks;
        count += items[i].marks != 0;
        n_marked += (items[i].marks & marks) != 0;
    }
    assert_int_equal(array->marks, all_marks);
    assert_int_equal(array->count, count);
    for (size_t i = 1; i < count; i++)
        assert_true(array->entries[i - 1].key <= array->entries[i].key);

    const struct item *walked[MOST_ITEMS] = {NULL};
    size_t n_walked = 0;
    SORTED_ARRAY_FOREACH (const struct item, item, array, marks) {
        assert_true((item->marks & marks) && item->key == array->entries[item_at].key);
        walked[n_walked++] = item;
    }
    assert_int_equal(n_walked, n_marked);
    SORTED_ARRAY_FOREACH_BACKWARD (const struct item, item, array, marks)
        assert_ptr_equal(item, walked[--n_walked]);
    assert_int_equal(n_walked, 0);
}

static void change(struct sorted_array *array, struct item *item, struct item changed) {
    if (!item->marks && changed.marks) {
        assert_int_equal(sorted_array_reserve(array, array->count + 1), 0);
        sorted_array_insert(array, changed.key, item, changed.marks);
    } else if (changed.marks) {
        sorted_array_update(array, sorted_array_find(array, item->key, item), changed.key,
                            changed.marks);
    } else if (item->marks) {
        sorted_array_remove(array, sorted_array_find(array, item->key, item));
    }
    *item = changed;
}

/* Keys rise by `drift` with each change, as those of a queue do. */
static void play(size_t n_items, uint64_t drift) {
    struct sorted_array array = {0};
    struct item items[MOST_ITEMS] = {0};
    for (uint64_t step = 0; step < N_CHANGES; step++) {
        const uint64_t random = hash_u64(step);
        const struct item changed = {
            .key = step * drift + (random >> 16) % 100,
            .marks = (random >> 32) % 4 == 0 ? 0 : UINT64_C(1) << (random >> 40) % 64,
        };
        change(&array, &items[drift ? step % n_items : random % n_items], changed);
        assert_holds(&array, items, UINT64_C(0xf) << (random >> 48) % 60);
    }
    sorted_array_free(&array);
}

static void order_and_marks_survive_any_changes(void **state UNUSED) {
    const size_t sizes[] = {1, 3, 40, MOST_ITEMS};
    for (size_t i = 0; i < ARRAY_SIZE(sizes); i++) {
        play(sizes[i], 0);
        play(sizes[i], 10);
    }
}

static void a_key_sorts_by_each_number_in_turn(void **state UNUSED) {
    assert_true(sorted_array_key(INT32_MAX, INT64_MAX, UINT32_MAX) <
                sorted_array_key(0, INT64_MIN, 0));
    assert_true(sorted_array_key(0, INT64_MAX, UINT32_MAX) <
                sorted_array_key(INT32_MIN, INT64_MIN, 0));
    assert_true(sorted_array_key(0, -1, UINT32_MAX) < sorted_array_key(0, 0, 0));
    assert_true(sorted_array_key(0, 0, 0) < sorted_array_key(0, 0, 1));
}

static void a_reserve_that_fails_changes_nothing(void **state UNUSED) {
    struct sorted_array array = {0};
    struct item items[MOST_ITEMS] = {0};
    change(&array, &items[0], (struct item){7, 1});
    assert_int_equal(sorted_array_reserve(&array, UINT32_MAX), -ENOMEM);
    assert_holds(&array, items, 1);
    sorted_array_free(&array);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(order_and_marks_survive_any_changes),
        cmocka_unit_test(a_key_sorts_by_each_number_in_turn),
        cmocka_unit_test(a_reserve_that_fails_changes_nothing),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
