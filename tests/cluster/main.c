/* Runs worlds; see world.h and docs/testing.md. */
#include "base/text.h"
#include "tests/cluster/world.h"

#include <ftw.h>
#include <getopt.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

enum {
    WORLDS_BY_DEFAULT = 10,
    /* So many worlds pass between those that are run twice, to show that a seed is a replay. */
    REPEAT_EVERY = 50,
};

struct world world;

static void live(void) {
    static const int permilles[] = {0, 5, 30, 100};
    world.n_machines = (int)random_between(2, MACHINES_MAX);
    world.lost_after = SECONDS(random_between(5, 20));
    world.faults_until = 10 * world.lost_after;
    world.loss_permille = permilles[random_between(0, ARRAY_SIZE(permilles) - 1)];
    world.delay_permille = permilles[random_between(0, ARRAY_SIZE(permilles) - 1)];
    trace("%d nodes, lost-after %s; of 1000 messages %d are lost and %d delayed", world.n_machines,
          format_duration(world.lost_after).text, world.loss_permille, world.delay_permille);

    machines_start();
    users_start();
    run_until(world.faults_until);
    trace("THE FAULTS STOP");
    /* What was delayed arrives, leases of the dead run out, and a leader takes over. */
    run_until(world.now + SECONDS(30));
    users_check_jobs();
    run_until(world.now + SECONDS(5));
    machines_check_at_rest();
    machines_stop();
    world.tally.duration = world.now;
}

static int remove_entry(const char *path, UNUSED const struct stat *status, UNUSED int type,
                        UNUSED struct FTW *position) {
    return remove(path);
}

/* In a process of its own, so that a crash or a leak is put down to its seed too. */
static bool run_world(uint64_t seed, struct tally *ret_tally) {
    char directory[64];
    (void)snprintf(directory, sizeof(directory), "%s/capsched-cluster-XXXXXX",
                   access("/dev/shm", W_OK) == 0 ? "/dev/shm" : "/tmp");
    struct tally *shared =
        mmap(NULL, sizeof(*shared), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    MUST(shared != MAP_FAILED && mkdtemp(directory));
    const pid_t pid = fork();
    if (pid == 0) {
        MUST(chdir(directory) == 0);
        world.seed = seed;
        live();
        *shared = world.tally;
        exit(EXIT_SUCCESS);
    }
    int status;
    MUST(pid > 0 && waitpid(pid, &status, 0) == pid);
    *ret_tally = *shared;
    MUST(munmap(shared, sizeof(*shared)) == 0);
    MUST(nftw(directory, remove_entry, 4, FTW_DEPTH | FTW_PHYS) == 0);
    return status == 0;
}

static bool test_seed(uint64_t seed, bool repeats, struct tally *total) {
    struct tally tally;
    struct tally again;
    if (!run_world(seed, &tally))
        return false;
    if (repeats && (!run_world(seed, &again) || again.digest != tally.digest)) {
        puts("The same seed has given another run");
        return false;
    }
    total->digest = total->digest * 31 + tally.digest;
    total->n_jobs += tally.n_jobs;
    total->n_attempts += tally.n_attempts;
    total->n_thaws += tally.n_thaws;
    total->n_faults += tally.n_faults;
    total->n_lost_messages += tally.n_lost_messages;
    total->duration += tally.duration;
    return true;
}

int main(int argc, char **argv) {
    static const struct option options[] = {
        {"worlds", required_argument, NULL, 'w'},
        {"first", required_argument, NULL, 'f'},
        {"seed", required_argument, NULL, 's'},
        {0},
    };
    int64_t first = 1;
    int64_t count = WORLDS_BY_DEFAULT;
    for (int option; (option = getopt_long(argc, argv, "", options, NULL)) != -1;) {
        if (option == '?' || parse_integer(optarg, 1, INT32_MAX, option == 'w' ? &count : &first)) {
            (void)fprintf(stderr, "Usage: %s [--worlds N] [--first SEED] | --seed SEED\n", argv[0]);
            return 2;
        }
        world.is_verbose |= option == 's';
    }
    count = world.is_verbose ? 1 : count;
    (void)setvbuf(stdout, NULL, _IOLBF, 0);
    (void)signal(SIGPIPE, SIG_IGN);
    (void)unsetenv("NOTIFY_SOCKET");

    struct tally total = {0};
    int64_t n_failed = 0;
    for (int64_t i = 0; i < count; i++) {
        if (test_seed((uint64_t)(first + i), !world.is_verbose && i % REPEAT_EVERY == 0, &total))
            continue;
        printf("FAILED. Replay it with: %s --seed %" PRId64 "\n", argv[0], first + i);
        n_failed++;
    }
    printf("%" PRId64 " of %" PRId64 " worlds passed, in %s of their time: %" PRId64
           " jobs, %" PRId64 " attempts, %" PRId64 " thaws, %" PRId64 " faults, %" PRId64
           " lost messages; digest %016" PRIx64 "\n",
           count - n_failed, count, format_duration(total.duration).text, total.n_jobs,
           total.n_attempts, total.n_thaws, total.n_faults, total.n_lost_messages, total.digest);
    return n_failed == 0 ? EXIT_SUCCESS : EXIT_FAILURE;
}
