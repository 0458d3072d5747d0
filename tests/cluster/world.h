/* A whole cluster in one thread, on a virtual clock. A seed decides all that happens in a world, so
 * the same seed gives the same run.
 *
 * The agents are the real ones. What is under them is replaced when this program is linked:
 *
 *     loop.c        sd-event, the clocks, randomness, worker threads and the journal
 *     fake-etcd.c   agent/etcd/etcd.h: the network, and etcd behind it (keyspace.c)
 *     fake-node.c   agent/node/node.h: tasks that only count time; checks each start and thaw
 *
 * and around them are:
 *
 *     machines.c    starts agents and brings faults on them; checks their writes and copies
 *     users.c       submits and cancels jobs through the sockets; checks what became of them
 *     main.c        a world from beginning to end, each in a process of its own
 */
#pragma once

#include "base/list.h"
#include "base/units.h"
#include "base/vocabulary.h"

#include <inttypes.h>
#include <systemd/sd-event.h>

#define MSEC(count) ((count)*USEC_PER_MSEC)
#define SECONDS(count) ((count)*USEC_PER_SEC)

enum {
    MACHINES_MAX = 4
};

/* One agent's event loop. */
struct sd_event {
    char name[16];
    usec_t clock_offset; /* no two machines' monotonic clocks agree */
    usec_t paused_until;
};

struct machine {
    sd_event loop; /* its name is the node's, and that of its state directory */
    bool may_lead;
    usec_t cut_until; /* off from etcd */
    char config_path[48];
    char socket_path[48];
    struct agent *agent; /* NULL while it is down */
    struct server *server;
    bool is_being_killed; /* nothing that the agent does now reaches etcd */
    struct node *node;    /* outlives its agents, as the keeper does */
};

/* What a world has been through. */
struct tally {
    uint64_t digest; /* of every change in etcd and every start, with their times */
    int64_t n_jobs;
    int64_t n_attempts;
    int64_t n_thaws; /* of tasks that the fence had frozen */
    int64_t n_faults;
    int64_t n_lost_messages;
    usec_t duration;
};

/* Its moments, and all others in this folder, are on the clock `now` unless they say otherwise. */
struct world {
    uint64_t seed;
    bool is_verbose;
    usec_t now;
    usec_t faults_until;
    usec_t lost_after;
    int loss_permille; /* how often a message is lost */
    int delay_permille;
    struct machine machines[MACHINES_MAX];
    int n_machines;
    struct tally tally;
};

extern struct world world;

static inline struct machine *machine_of(sd_event *loop) {
    return CONTAINER_OF(loop, struct machine, loop);
}

/* ---- loop.c ---- */

/* The loop of all that is not an agent. It is never paused. */
extern sd_event outside;

/* Calls `function` once, on that loop. Calls that are due at one moment keep their order. */
void later(sd_event *loop, usec_t delay, void (*function)(void *userdata), void *userdata);
void run_until(usec_t moment);
/* Makes the clocks and the log those of this loop, for calling into its agent. */
void enter(sd_event *loop);

int64_t random_between(int64_t least, int64_t most);
bool chance(int permille);
/* Like chance(), but never once the faults have stopped. */
bool fault_chance(int permille);

/* Zeroed memory that lasts as long as the world, so a late call never finds its object gone. */
void *keep(size_t size);
char *keep_text(const char *text);

void add_to_digest(const char *text);
void trace(const char *format, ...) PRINTF_LIKE(1);
_Noreturn void fail(const char *format, ...) PRINTF_LIKE(1);
#define CHECK(condition, ...) ((condition) ? (void)0 : fail(__VA_ARGS__))
#define MUST(condition) CHECK(condition, "%s:%d: %s", __FILE__, __LINE__, #condition)

/* ---- fake-node.c ---- */

/* An attempt that a node was told to start. Its command is {SUBMISSION, MILLISECONDS, EXIT CODE}.
 */
struct start {
    struct list link;
    struct attempt_id id;
    int submission;
    const struct machine *machine;
    bool has_finished; /* it ran to its own end */
};

extern struct list starts;

#define ATTEMPT_FORMAT "%" PRId64 ".%" PRIu32 ".%" PRIu32
#define ATTEMPT_PARTS(id) (id).job, (id).task, (id).attempt

/* Gives the machine a node with no tasks and no records. */
void fake_node_boot(struct machine *machine);
bool fake_node_is_empty(const struct machine *machine);

/* ---- machines.c ---- */

void machines_start(void);
/* One of any kind, on the machine that `userdata` is. */
void machines_bring_fault(void *userdata);
/* This machine's agent has just changed that key in etcd. */
void machines_check_writer(const struct machine *machine, const char *key);
void machines_check_at_rest(void);
void machines_stop(void);

/* ---- users.c ---- */

void users_start(void);
/* Waits for every job to end, and checks their history. */
void users_check_jobs(void);
