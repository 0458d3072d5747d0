/* The tree against a plain array, through random changes. */
#include "base/hash.h"
#include "base/tree.h"

#include <setjmp.h>
#include <stdarg.h>

#include <cmocka.h>

enum {
    N_ITEMS = 100,
    N_CHANGES = 5000
};

/* Items sort by their place in the array. */
static bool before(const struct tree_link *a, const struct tree_link *b) {
    return a < b;
}

static void assert_walks(const struct tree *tree, const struct tree_link *items,
                         const bool *is_in) {
    const struct tree_link *next = NULL;
    const struct tree_link *next_marked = NULL;
    for (size_t i = N_ITEMS; i-- > 0;) {
        assert_int_equal(tree_contains(tree, &items[i]), is_in[i]);
        if (!is_in[i])
            continue;
        assert_ptr_equal(next ? tree_previous(next) : tree->last, &items[i]);
        assert_ptr_equal(tree_next(&items[i]), next);
        assert_ptr_equal(tree_next_marked(&items[i]), next_marked);
        next = &items[i];
        if (items[i].is_marked)
            next_marked = &items[i];
    }
    assert_ptr_equal(tree->first, next);
}

static void order_and_marks_survive_any_changes(void **state UNUSED) {
    struct tree tree = {0};
    struct tree_link items[N_ITEMS] = {0};
    bool is_in[N_ITEMS] = {false};
    for (uint64_t step = 0; step < N_CHANGES; step++) {
        const uint64_t random = hash_u64(step);
        const size_t i = random % N_ITEMS;
        const uint64_t change = (random >> 16) % 3;
        if (change == 0)
            tree_set_mark(&items[i], (random >> 24) % 8 == 0);
        else if (change == 1)
            tree_update(&tree, &items[i], before);
        else
            tree_remove(&tree, &items[i]);
        is_in[i] = change == 0 ? is_in[i] : change == 1;
        assert_walks(&tree, items, is_in);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(order_and_marks_survive_any_changes)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
