/* The core against invented worlds.
 *
 *     sim                         a few seconds' worth, checked against a pinned digest
 *     sim --worlds N [--from S]   a long run
 *     sim --seed S                one world, with all that happens in it */
#include "base/hash.h"
#include "base/text.h"
#include "tests/sim/world.h"

#include <inttypes.h>
#include <stdio.h>

enum {
    DEFAULT_WORLDS = 150,
    REPLAY_EVERY = 5,
};

/* Of all actions in the default worlds. It is the same with every compiler and option. */
#define PINNED_DIGEST UINT64_C(0xa3065dbac94942a4)

/* Worlds beyond the default ones, each of which reaches a rare case. */
static const uint64_t RARE_SEEDS[] = {
    1938,  /* a large task has its user's turn, and other queues' turns pass its reservation */
    2080,  /* only a teammate's larger task can give a part */
    2521,  /* a part needs two tasks paged out */
    2742,  /* a victim for one claim of a user covers another, which lacks something else */
    3229,  /* a queue's first claim for a turn takes it past its guarantee, with a second open */
    3293,  /* a user whose part has no limit holds all that is divided */
    4394,  /* cancelled tasks end in time for a later claim only */
    5061,  /* a crowded node's last claim is met while its victims are being paged out */
    5515,  /* a part can be had from idle CPUs on a node that is about to close */
    8266,  /* a reservation gets its node only as another's task starts there */
    8799,  /* a large task loses its reservation more often than once in a least turn */
    12267, /* a reservation is made anew as soon as it has its user's turn */
    12676, /* a node shrinks below the size of a task that is paged out there */
    12920, /* a reservation gets its node from one that another queue's turn has passed */
    13182, /* a task that is frozen for a part could claim in a teammate's place */
    15560, /* teammates' tasks are each paged out for another queue as soon as they start */
    18995, /* a whole-node task's reservation stalls, and is then made anew */
};

static bool replays(uint64_t seed, uint64_t digest) {
    if (world_play(seed, false, &(struct totals){0}) == digest)
        return true;
    printf("Seed %" PRIu64 ": it is not true that a seed gives the same run.\n", seed);
    return false;
}

static bool covers_everything(const struct totals *totals) {
    for (int ground = GROUND_PART; ground < GROUND_COUNT; ground++)
        if (totals->sharing_victims[ground] == 0)
            return false;
    return totals->page_outs > 0 && totals->growths > 0 && totals->outside_reclaims > 0;
}

static bool play_worlds(uint64_t first, uint64_t count) {
    struct totals totals = {0};
    uint64_t all_actions = 0;
    for (uint64_t seed = first; seed < first + count; seed++) {
        const uint64_t digest = world_play(seed, false, &totals);
        /* Which allocations fail depends on how many a build makes. */
        if (seed % FAULTY_EVERY != 0)
            all_actions = hash_u64(all_actions + digest);
        if (seed % REPLAY_EVERY == 0 && !replays(seed, digest))
            return false;
    }
    printf("%" PRIu64 " worlds: %" PRIu64 " starts, %" PRIu64 " claims, %" PRIu64 " kills, %" PRIu64
           " suspensions, %" PRIu64 " page-outs, %" PRIu64 " restarts elsewhere, %" PRIu64
           " growths, %" PRIu64 " reservations, %" PRIu64 " outside reclaims, %" PRIu64
           " excused misses, %" PRIu64 " failed allocations\n",
           count, totals.starts, totals.claims, totals.reclaims, totals.suspensions,
           totals.page_outs, totals.restarts, totals.growths, totals.reservations,
           totals.outside_reclaims, totals.excused_misses, faults_count());
    (void)fputs("Victims of sharing claims:", stdout);
    for (int ground = GROUND_PART; ground < GROUND_COUNT; ground++)
        printf(" %s %" PRIu64, claim_ground_names[ground], totals.sharing_victims[ground]);
    printf("\nDigest of the actions: %016" PRIx64 "\n", all_actions);
    if (first != 1 || count != DEFAULT_WORLDS)
        return true;
    if (!covers_everything(&totals)) {
        puts("The default worlds no longer have every kind of reclaim, so some promises go "
             "unchecked.");
        return false;
    }
    for (size_t i = 0; i < ARRAY_SIZE(RARE_SEEDS); i++)
        (void)world_play(RARE_SEEDS[i], false, &totals);
    if (all_actions == PINNED_DIGEST)
        return true;
    puts(
        "The core's decisions, or the worlds, have changed. If that is meant, set PINNED_DIGEST in "
        "tests/sim/main.c to this digest and say in the commit what changed.");
    return false;
}

int main(int argc, char **argv) {
    int64_t first = 1;
    int64_t count = DEFAULT_WORLDS;
    int64_t seed = 0;
    for (int i = 1; i < argc; i += 2) {
        int64_t *value = text_equal(argv[i], "--worlds") ? &count
                         : text_equal(argv[i], "--from") ? &first
                         : text_equal(argv[i], "--seed") ? &seed
                                                         : NULL;
        if (!value || i + 1 == argc || parse_integer(argv[i + 1], 1, INT64_MAX / 2, value)) {
            (void)fputs("Usage: sim [--worlds N] [--from SEED] | --seed SEED\n", stderr);
            return 2;
        }
    }
    if (seed > 0) {
        (void)world_play((uint64_t)seed, true, &(struct totals){0});
        return EXIT_SUCCESS;
    }
    return play_worlds((uint64_t)first, (uint64_t)count) ? EXIT_SUCCESS : EXIT_FAILURE;
}
