/* mk/test-sched.mk sends the program's allocations here. */
#include "base/hash.h"
#include "tests/sim/world.h"

enum {
    FAULT_RARITY = 3
};

static bool is_armed;
static bool is_allowed;
static uint64_t n_allocations;
static uint64_t n_faults;

void faults_arm(bool armed, uint64_t seed) {
    is_armed = armed;
    n_allocations = hash_u64(seed);
}

uint64_t faults_count(void) {
    return n_faults;
}

void faults_allow(bool allowed) {
    is_allowed = allowed;
}

static bool should_fail(void) {
    const bool fails = is_armed && is_allowed && hash_u64(++n_allocations) % FAULT_RARITY == 0;
    n_faults += fails;
    return fails;
}

/* NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp): the linker's names */
#define WRAP(name, parameters, arguments)                                                          \
    void *__real_##name parameters;                                                                \
    void *__wrap_##name parameters;                                                                \
    void *__wrap_##name parameters {                                                               \
        return should_fail() ? NULL : __real_##name arguments;                                     \
    }

WRAP(malloc, (size_t size), (size))
WRAP(calloc, (size_t count, size_t size), (count, size))
WRAP(reallocarray, (void *old, size_t count, size_t size), (old, count, size))
WRAP(strdup, (const char *text), (text))
/* NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */
