/* A node whose tasks only count the time for which they run. Like the keeper's, they go on without
 * their agent, and freeze at the fence. */
#include "agent/node/entry.h"
#include "agent/node/node.h"
#include "base/clock.h"
#include "tests/cluster/world.h"

#define TICK_USEC MSEC(200)

struct fake_task {
    struct list link;
    struct node *node;
    struct start *start;
    struct order order;
    struct report report;
    usec_t work_left;
    int exit_code;
    bool has_news; /* for its agent */
};

struct node {
    struct machine *machine;
    struct list tasks; /* on record */
    struct node_status status;
    uint64_t incarnation;
    usec_t booted_realtime;
    usec_t fence;                     /* on its machine's clock, as `kill_at` is */
    const struct node_events *events; /* NULL while it has no agent */
    void *userdata;
};

struct list starts = {&starts, &starts};

static usec_t local_time(const struct node *node) {
    return world.now + node->machine->loop.clock_offset;
}

static bool fence_is_due(const struct node *node) {
    return node->fence != 0 && local_time(node) >= node->fence;
}

static bool is_running(const struct fake_task *task) {
    const bool is_frozen = (task->order.frozen && task->order.stop.reason == END_NONE) ||
                           (task->order.is_fenced && fence_is_due(task->node));
    return !task->report.has_ended && !is_frozen;
}

/* ---- The checks ---- */

/* Called whenever a task starts or may have thawed. */
static void check_runs_alone(const struct fake_task *task) {
    const struct attempt_id id = task->order.id;
    for (int i = 0; is_running(task) && i < world.n_machines; i++)
        LIST_FOREACH (struct fake_task, other, &world.machines[i].node->tasks, link)
            CHECK(other == task || other->order.id.job != id.job ||
                      other->order.id.task != id.task || !is_running(other),
                  "A task runs twice: as " ATTEMPT_FORMAT " here and " ATTEMPT_FORMAT " on %s",
                  ATTEMPT_PARTS(id), ATTEMPT_PARTS(other->order.id), world.machines[i].loop.name);
}

static struct start *note_start(const struct node *node, struct attempt_id id, int submission) {
    trace("RUNS " ATTEMPT_FORMAT, ATTEMPT_PARTS(id));
    LIST_FOREACH (struct start, other, &starts, link)
        CHECK(!attempt_id_equal(other->id, id),
              "Attempt " ATTEMPT_FORMAT " starts again, after it ran on %s", ATTEMPT_PARTS(id),
              other->machine->loop.name);
    struct start *start = keep(sizeof(*start));
    *start = (struct start){.id = id, .submission = submission, .machine = node->machine};
    list_append(&starts, &start->link);
    add_to_digest(node->machine->loop.name);
    world.tally.n_attempts++;
    return start;
}

/* ---- A task's life ---- */

static void tell_agent(void *userdata) {
    struct fake_task *task = userdata;
    const struct node *node = task->node;
    if (!node->events || !task->has_news)
        return;
    task->has_news = false;
    node->events->report(node->userdata, &task->report);
}

static void tell_agent_soon(struct fake_task *task) {
    task->has_news = true;
    later(&task->node->machine->loop, random_between(0, MSEC(10)), tell_agent, task);
}

/* A task ignores its warning. */
static void end_if_due(struct fake_task *task) {
    const struct stop *stop = &task->order.stop;
    const bool has_finished = task->work_left <= 0;
    if (!has_finished && local_time(task->node) < stop->kill_at)
        return;
    task->start->has_finished = has_finished;
    task->report.has_ended = true;
    task->report.outcome = (struct attempt_outcome){
        .reason = stop->reason != END_NONE ? stop->reason : END_EXITED,
        .ended_realtime = now_realtime(),
        .exit_code = has_finished ? task->exit_code : -1,
        .signal = has_finished ? 0 : SIGKILL,
    };
    tell_agent_soon(task);
}

static void tick(void *userdata) {
    struct fake_task *task = userdata;
    if (task->report.has_ended || list_is_empty(&task->link))
        return;
    task->work_left -= is_running(task) ? TICK_USEC : 0;
    end_if_due(task);
    later(&outside, TICK_USEC, tick, task);
}

static struct fake_task *find_task(const struct node *node, struct attempt_id id) {
    LIST_FOREACH (struct fake_task, task, &node->tasks, link)
        if (attempt_id_equal(task->order.id, id))
            return task;
    return NULL;
}

static void start_task(struct node *node, const struct order *order) {
    char *const *command = order->start->launch->command;
    struct fake_task *task = keep(sizeof(*task));
    *task = (struct fake_task){
        .node = node,
        .start = note_start(node, order->id, (int)strtol(command[0], NULL, 10)),
        .order = *order,
        .report = {.id = order->id,
                   .pid = 1,
                   .started_realtime = now_realtime(),
                   .kill_at = USEC_NEVER},
        .work_left = MSEC(strtol(command[1], NULL, 10)),
        .exit_code = (int)strtol(command[2], NULL, 10),
    };
    task->order.start = NULL;
    task->order.booking.queue = keep_text(order->booking.queue);
    list_append(&node->tasks, &task->link);
    tell_agent_soon(task);
    later(&outside, random_between(0, TICK_USEC), tick, task);
}

int node_apply(struct node *node, const struct order *order) {
    if (order->start && !find_task(node, order->id))
        start_task(node, order);
    struct fake_task *task = find_task(node, order->id);
    if (!task || task->report.has_ended)
        return 0;
    const struct stop *stop = &order->stop;
    if (stop->reason != END_NONE)
        order_stop(&task->order, stop->reason, stop->signal, stop->kill_at, stop->cause);
    else
        order_pardon(&task->order);
    task->order.frozen = order->frozen;
    end_if_due(task);
    check_runs_alone(task);
    return 0;
}

void node_forget(struct node *node, struct attempt_id id) {
    struct fake_task *task = find_task(node, id);
    MUST(task && task->report.has_ended);
    list_remove(&task->link);
}

void node_set_fence(struct node *node, usec_t due) {
    const bool was_due = fence_is_due(node);
    node->fence = due;
    LIST_FOREACH (struct fake_task, task, &node->tasks, link) {
        world.tally.n_thaws += was_due && task->order.is_fenced && is_running(task);
        check_runs_alone(task);
    }
}

/* ---- The node's life ---- */

void fake_node_boot(struct machine *machine) {
    while (machine->node && !fake_node_is_empty(machine))
        (void)list_pop(&machine->node->tasks);
    machine->node = keep(sizeof(*machine->node));
    *machine->node = (struct node){.machine = machine,
                                   .incarnation = (uint64_t)random_between(1, INT64_MAX),
                                   .booted_realtime = now_realtime()};
    list_init(&machine->node->tasks);
}

bool fake_node_is_empty(const struct machine *machine) {
    return list_is_empty(&machine->node->tasks);
}

int node_new(sd_event *event, UNUSED const char *state_directory, const struct config *config,
             const struct node_events *events, void *userdata, struct node **ret_node) {
    struct node *node = machine_of(event)->node;
    node->events = events;
    node->userdata = userdata;
    node_set_config(node, config);
    *ret_node = node;
    return 0;
}

void node_free(struct node *node) {
    if (node)
        node->events = NULL;
}

int node_recover(struct node *node) {
    LIST_FOREACH (struct fake_task, task, &node->tasks, link) {
        const struct report report = {.id = task->order.id,
                                      .pid = task->report.pid,
                                      .started_realtime = task->report.started_realtime,
                                      .kill_at = USEC_NEVER};
        node->events->found(node->userdata, &task->order, &report);
        tell_agent_soon(task);
    }
    return 0;
}

void node_set_config(struct node *node, const struct config *config) {
    node->status.names = config->policy.resource_names;
    node->status.capacity = config->node.capacity;
}

const struct node_status *node_get_status(const struct node *node) {
    return &node->status;
}

usec_t node_fence(const struct node *node) {
    return node->fence;
}

uint64_t node_incarnation(struct node *node) {
    return node->incarnation;
}

usec_t node_last_seen(struct node *node, UNUSED struct attempt_id id) {
    return node->booted_realtime;
}

/* ---- What makes no difference here ---- */

void node_get_usage(UNUSED struct node *node, UNUSED struct attempt_id id,
                    struct attempt_usage *ret_usage) {
    *ret_usage = (struct attempt_usage){0};
}

int node_set_shares(UNUSED struct node *node, UNUSED const struct queue_share *shares,
                    UNUSED size_t n_shares) {
    return 0;
}

bool node_get_ability(UNUSED struct node *node, UNUSED size_t position,
                      UNUSED struct node_ability *ret_ability) {
    return false;
}

const char *node_cgroup_layout(UNUSED const struct node *node) {
    return "none";
}

void node_check_health(UNUSED struct node *node) {
}

void node_deny_new_device(UNUSED const struct node *node, UNUSED int resource,
                          UNUSED size_t position) {
}

void node_set_outside_orders(UNUSED struct node *node, UNUSED const struct outside_order *orders,
                             UNUSED size_t n_orders) {
}

int node_start_errand(UNUSED const struct node *node, UNUSED const struct errand *errand) {
    return -EOPNOTSUPP;
}

enum entry_verdict node_check_entry(UNUSED const struct node *node, UNUSED struct attempt_id id,
                                    UNUSED struct entry_facts *ret_facts) {
    return ENTRY_NOT_HERE;
}

int node_open_door(UNUSED const struct node *node, UNUSED struct attempt_id id, UNUSED pid_t pid,
                   UNUSED struct cgroup_door *ret_door) {
    return -EOPNOTSUPP;
}
