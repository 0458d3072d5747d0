/* The pool, while it is small and once it is large. */
#include "base/hash.h"
#include "base/pool.h"

#include <setjmp.h>
#include <stdarg.h>
#include <string.h>

#include <cmocka.h>

enum {
    N_OBJECTS = 4000,
    N_CHANGES = 12000,
};

struct object {
    unsigned char *bytes;
    size_t size;
    unsigned char filling;
};

static void check_and_give(struct pool *pool, const struct object *object) {
    if (object->bytes) {
        unsigned char expected[POOL_LARGEST + POOL_GRAIN];
        memset(expected, object->filling, object->size);
        assert_true(memcmp(object->bytes, expected, object->size) == 0);
    }
    pool_give(pool, object->bytes, object->size);
}

static void objects_never_overlap(void **state UNUSED) {
    static struct object objects[N_OBJECTS];
    struct pool pool = {0};
    for (uint64_t step = 0; step < N_CHANGES; step++) {
        const uint64_t random = hash_u64(step);
        struct object *object = &objects[random % N_OBJECTS];
        check_and_give(&pool, object);
        object->size = 1 + (random >> 16) % (POOL_LARGEST + POOL_GRAIN);
        object->filling = (unsigned char)(random >> 40);
        object->bytes = pool_take_zeroed(&pool, object->size);
        assert_non_null(object->bytes);
        assert_int_equal(object->bytes[0] | object->bytes[object->size - 1], 0);
        memset(object->bytes, object->filling, object->size);
    }
    assert_true(pool.n_regions > 1);
    for (size_t i = 0; i < N_OBJECTS; i++)
        check_and_give(&pool, &objects[i]);
    assert_int_equal(pool.n_heap_bytes, 0);
    pool_clear(&pool);
}

static void only_a_pool_that_holds_much_takes_a_region(void **state UNUSED) {
    struct pool pool = {0};
    void *held[POOL_SMALL / POOL_LARGEST];
    for (size_t i = 0; i < ARRAY_SIZE(held); i++) {
        pool_give(&pool, pool_take(&pool, POOL_LARGEST), POOL_LARGEST);
        held[i] = pool_take(&pool, POOL_LARGEST);
    }
    assert_int_equal(pool.n_regions, 0);

    void *last = pool_take(&pool, 1);
    assert_int_equal(pool.n_regions, 1);
    assert_int_equal((uintptr_t)last % POOL_GRAIN, 0);
    pool_give(&pool, last, 1);
    assert_ptr_equal(pool_take(&pool, POOL_GRAIN), last);

    pool_give(&pool, last, POOL_GRAIN);
    for (size_t i = 0; i < ARRAY_SIZE(held); i++)
        pool_give(&pool, held[i], POOL_LARGEST);
    pool_clear(&pool);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(objects_never_overlap),
        cmocka_unit_test(only_a_pool_that_holds_much_takes_a_region),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
