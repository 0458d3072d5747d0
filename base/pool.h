/* Memory for many small objects that are used in no order. All zeroes is an empty pool.
 *
 * A pool that holds little is just malloc(). A large one takes its objects from huge pages, each at
 * the start of a cache line, so that reaching one seldom costs a walk through the page tables. What
 * is given back there is used again for the same size, and is freed only with the pool. */
#pragma once

#include <stddef.h>

enum {
    POOL_GRAIN = 64,
    POOL_LARGEST = 4096,   /* larger objects always come from malloc() */
    POOL_SMALL = 1 << 20,  /* what it may hold and still be just malloc() */
    POOL_REGIONS_MAX = 16, /* each twice the size of the last */
};

struct pool {
    size_t n_heap_bytes;
    size_t n_regions;
    char *unused; /* the end of the last region */
    size_t n_unused_bytes;
    char *regions[POOL_REGIONS_MAX];
    void *given_back[POOL_LARGEST / POOL_GRAIN + 1]; /* a chain for each size */
};

/* These two return NULL if there is no memory. `size` is not 0. */
void *pool_take(struct pool *pool, size_t size);
void *pool_take_zeroed(struct pool *pool, size_t size);
/* `object` may be NULL. `size` is the one that it was taken with. */
void pool_give(struct pool *pool, void *object, size_t size);
/* All objects must have been given back. */
void pool_clear(struct pool *pool);
