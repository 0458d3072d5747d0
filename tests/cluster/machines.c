/* The machines, their agents, and what goes wrong with them. */
#include "agent/agent.h"
#include "agent/api/server.h"
#include "base/json.h"
#include "base/text.h"
#include "tests/cluster/keyspace.h"
#include "tests/cluster/world.h"

#include <sqlite3.h>
#include <stdio.h>
#include <sys/stat.h>

#define CLUSTER_NAME "test"
#define PREFIX "/capsched/" CLUSTER_NAME "/"

/* Two queues, so that each reclaims from the other. No packet goes to this endpoint. */
static void write_config(const struct machine *machine) {
    FILE *file = fopen(machine->config_path, "we");
    MUST(file);
    (void)fprintf(file,
                  "[node]\nname = %s\ncpus = 3\nmemory = 8G\n"
                  "[cluster]\nname = " CLUSTER_NAME "\netcd = 127.0.0.1\nallow-plain-http = yes\n"
                  "lost-after = %s\nmay-lead = %s\n"
                  "[queue a]\nreclaim-within = 6s\ngrace = 2s\n"
                  "[queue b]\nreclaim-within = 6s\ngrace = 2s\n",
                  machine->loop.name, format_duration(world.lost_after).text,
                  machine->may_lead ? "yes" : "no");
    MUST(fclose(file) == 0);
}

static void start_agent(void *userdata) {
    struct machine *machine = userdata;
    enter(&machine->loop);
    trace("STARTS");
    MUST(server_new(&machine->loop, machine->socket_path, &machine->server) == 0);
    MUST(agent_new(&machine->loop, machine->config_path, machine->loop.name, &machine->agent) == 0);
    MUST(cluster_start(machine->agent, machine->server) == 0);
    enter(&outside);
}

/* A killed agent is freed like a stopped one, but what it says meanwhile goes nowhere, and the work
 * that its threads have not begun is dropped. */
static void end_agent(struct machine *machine, bool is_killed) {
    enter(&machine->loop);
    machine->is_being_killed = is_killed;
    server_stop(machine->server);
    agent_free(MOVE(machine->agent));
    server_free(machine->server);
    machine->is_being_killed = false;
    machine->loop.paused_until = 0;
    enter(&outside);
}

/* ---- Faults ---- */

static const struct etcd_pair *find_key(const struct machine *machine, const char *name) {
    AUTO_FREE char *key = text_format(PREFIX "from/%s/%s", machine->loop.name, name);
    return keyspace_get(key);
}

static void cut_off(struct machine *machine, usec_t duration) {
    machine->cut_until = MAX(machine->cut_until, world.now + duration);
}

static void take_etcd_down(UNUSED struct machine *machine, usec_t duration) {
    for (int i = 0; i < world.n_machines; i++)
        cut_off(&world.machines[i], duration);
}

static void revoke_lease_of(const struct machine *machine, const char *key) {
    const struct etcd_pair *pair = find_key(machine, key);
    if (pair)
        (void)keyspace_revoke(pair->lease);
}

static void revoke_one_lease(struct machine *machine, UNUSED usec_t duration) {
    revoke_lease_of(machine, chance(500) ? "present" : "alive");
}

/* To etcd the node is gone, while it has every reason to let its tasks run. */
static void revoke_and_cut_off(struct machine *machine, usec_t duration) {
    cut_off(machine, duration);
    revoke_lease_of(machine, "present");
    revoke_lease_of(machine, "alive");
}

static void pause_agent(struct machine *machine, usec_t duration) {
    machine->loop.paused_until = world.now + duration;
}

static void kill_agent(struct machine *machine, usec_t duration) {
    end_agent(machine, true);
    later(&outside, duration, start_agent, machine);
}

static void stop_agent(struct machine *machine, usec_t duration) {
    end_agent(machine, false);
    later(&outside, duration, start_agent, machine);
}

static void reboot_machine(struct machine *machine, usec_t duration) {
    kill_agent(machine, duration);
    fake_node_boot(machine);
}

void machines_bring_fault(void *userdata) {
    static const struct {
        const char *name;
        void (*bring)(struct machine *machine, usec_t duration);
    } faults[] = {
        {"a cut", cut_off},
        {"an outage of etcd", take_etcd_down},
        {"a lease revoked", revoke_one_lease},
        {"a cut, with both leases revoked", revoke_and_cut_off},
        {"a pause", pause_agent},
        {"a kill", kill_agent},
        {"a stop", stop_agent},
        {"a reboot", reboot_machine},
    };
    struct machine *machine = userdata;
    if (world.now >= world.faults_until || !machine->agent)
        return;
    const int64_t kind = random_between(0, ARRAY_SIZE(faults) - 1);
    const usec_t longest = chance(500) ? SECONDS(3) : 2 * world.lost_after + SECONDS(5);
    const usec_t duration = random_between(0, MIN(longest, world.faults_until - world.now));
    trace("FAULT on %s: %s, for %s", machine->loop.name, faults[kind].name,
          format_duration(duration).text);
    world.tally.n_faults++;
    faults[kind].bring(machine, duration);
}

static void bring_faults_now_and_then(UNUSED void *userdata) {
    machines_bring_fault(&world.machines[random_between(0, world.n_machines - 1)]);
    later(&outside, random_between(0, 2 * world.lost_after), bring_faults_now_and_then, NULL);
}

/* ---- Beginning and end ---- */

void machines_start(void) {
    for (int i = 0; i < world.n_machines; i++) {
        struct machine *machine = &world.machines[i];
        (void)snprintf(machine->loop.name, sizeof(machine->loop.name), "node%d", i + 1);
        (void)snprintf(machine->config_path, sizeof(machine->config_path), "node%d.conf", i + 1);
        (void)snprintf(machine->socket_path, sizeof(machine->socket_path), "./node%d.sock", i + 1);
        machine->loop.clock_offset = random_between(SECONDS(1), SECONDS(100000));
        machine->may_lead = i < 2 || chance(700);
        MUST(mkdir(machine->loop.name, 0700) == 0);
        write_config(machine);
        fake_node_boot(machine);
        later(&outside, random_between(0, SECONDS(1)), start_agent, machine);
    }
    later(&outside, random_between(0, SECONDS(10)), bring_faults_now_and_then, NULL);
}

void machines_stop(void) {
    for (int i = 0; i < world.n_machines; i++)
        end_agent(&world.machines[i], false);
}

/* ---- The checks ---- */

/* A deposed leader changes nothing. */
void machines_check_writer(const struct machine *machine, const char *key) {
    if (!text_after(key, PREFIX "log/") && !text_after(key, PREFIX "to/"))
        return;
    const struct etcd_pair *leader = keyspace_get(PREFIX "leader");
    AUTO_JSON json_t *description = leader ? json_loads(leader->value, 0, NULL) : NULL;
    CHECK(leader && text_equal(json_member_text(description, "node"), machine->loop.name),
          "%s has changed %s, though it does not lead", machine->loop.name, key);
}

static int print_row(void *userdata, int n_columns, char **values, UNUSED char **names) {
    for (int i = 0; i < n_columns; i++)
        (void)fprintf(userdata, "%s%c", values[i] ? values[i] : "", i + 1 < n_columns ? '|' : '\n');
    return 0;
}

static char *dump_copy(const struct machine *machine) {
    AUTO_FREE char *path = text_format("%s/cluster-" CLUSTER_NAME ".db", machine->loop.name);
    char *text;
    size_t length;
    FILE *out = open_memstream(&text, &length);
    sqlite3 *db;
    MUST(out && sqlite3_open_v2(path, &db, SQLITE_OPEN_READONLY, NULL) == SQLITE_OK);
    MUST(sqlite3_exec(db,
                      "SELECT * FROM jobs; SELECT * FROM tasks; SELECT * FROM attempts;"
                      "SELECT * FROM launches; SELECT * FROM claims",
                      print_row, out, NULL) == SQLITE_OK);
    MUST(sqlite3_close(db) == SQLITE_OK && fclose(out) == 0);
    return text;
}

static void compare_copies(const struct machine *first, const struct machine *second) {
    AUTO_FREE char *a = dump_copy(first);
    AUTO_FREE char *b = dump_copy(second);
    size_t row = 0;
    for (size_t i = 0; a[i] && a[i] == b[i]; i++)
        row = a[i] == '\n' ? i + 1 : row;
    CHECK(text_equal(a, b), "The copies of %s and %s differ:\n%.*s\n%.*s", first->loop.name,
          second->loop.name, (int)MIN(strcspn(a + row, "\n"), 400), a + row,
          (int)MIN(strcspn(b + row, "\n"), 400), b + row);
}

void machines_check_at_rest(void) {
    for (int i = 0; i < world.n_machines; i++) {
        const struct machine *machine = &world.machines[i];
        CHECK(find_key(machine, "present"), "%s is not back in the cluster", machine->loop.name);
        CHECK(fake_node_is_empty(machine), "%s still has an attempt", machine->loop.name);
        if (i > 0 && machine->may_lead)
            compare_copies(&world.machines[0], machine);
    }
}
