#include "base/pool.h"

#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#define HUGE_PAGE ((size_t)2 << 20)

static size_t region_size(size_t position) {
    return HUGE_PAGE << position;
}

static size_t grains(size_t size) {
    return (size + POOL_GRAIN - 1) / POOL_GRAIN;
}

static bool add_region(struct pool *pool) {
    const size_t size = region_size(pool->n_regions);
    char *region = pool->n_regions < POOL_REGIONS_MAX ? aligned_alloc(HUGE_PAGE, size) : NULL;
    if (!region)
        return false;
    /* Small pages serve too. */
    (void)madvise(region, size, MADV_HUGEPAGE);
    pool->regions[pool->n_regions++] = region;
    pool->unused = region;
    pool->n_unused_bytes = size;
    return true;
}

static void *take_from_regions(struct pool *pool, size_t n_grains) {
    void *object = pool->given_back[n_grains];
    if (object) {
        pool->given_back[n_grains] = *(void **)object;
        return object;
    }
    if (pool->n_unused_bytes < n_grains * POOL_GRAIN && !add_region(pool))
        return NULL;
    object = pool->unused;
    pool->unused += n_grains * POOL_GRAIN;
    pool->n_unused_bytes -= n_grains * POOL_GRAIN;
    return object;
}

void *pool_take(struct pool *pool, size_t size) {
    if (size > POOL_LARGEST)
        return malloc(size);
    const bool is_large = pool->n_regions > 0 || pool->n_heap_bytes + size > POOL_SMALL;
    void *object = is_large ? take_from_regions(pool, grains(size)) : NULL;
    if (object)
        return object;
    object = malloc(size);
    pool->n_heap_bytes += object ? size : 0;
    return object;
}

void *pool_take_zeroed(struct pool *pool, size_t size) {
    void *object = pool_take(pool, size);
    return object ? memset(object, 0, size) : NULL;
}

static bool is_in_regions(const struct pool *pool, const void *object) {
    for (size_t i = pool->n_regions; i-- > 0;)
        if ((uintptr_t)object - (uintptr_t)pool->regions[i] < region_size(i))
            return true;
    return false;
}

void pool_give(struct pool *pool, void *object, size_t size) {
    if (object && is_in_regions(pool, object)) {
        *(void **)object = pool->given_back[grains(size)];
        pool->given_back[grains(size)] = object;
        return;
    }
    pool->n_heap_bytes -= object && size <= POOL_LARGEST ? size : 0;
    free(object);
}

void pool_clear(struct pool *pool) {
    for (size_t i = 0; i < pool->n_regions; i++)
        free(pool->regions[i]);
    *pool = (struct pool){0};
}
