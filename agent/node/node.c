/* The node's beginning and end, and what it does when the keeper comes and goes. */
#include "agent/node/internal.h"
#include "agent/node/link.h"
#include "base/clock.h"
#include "base/text.h"
#include "systemd/journal.h"

#include <fcntl.h>

#define TREE_RETRY_USEC USEC_PER_SEC

static int on_wake(sd_event_source *source, void *userdata) {
    struct node *node = userdata;
    status_review_health(node);
    /* One at a time, so that the controller can replace an ended task before we turn to the next.
     */
    if (!list_is_empty(&node->awake))
        execution_advance(CONTAINER_OF(node->awake.next, struct execution, awake_link));
    if (!list_is_empty(&node->awake))
        deferred_arm(source);
    return 0;
}

/* Do no work while the keeper forks. The kernel would see our CPU as busy, and queue the new task
 * behind a running one on another CPU. */
static int on_idle(UNUSED sd_event_source *source, void *userdata) {
    struct node *node = userdata;
    if (node->n_sent == 0 && leftover_cgroups_step(node->leftover_cgroups))
        node_use_idle_time(node);
    return 0;
}

void node_use_idle_time(const struct node *node) {
    deferred_arm(node->idle_source);
}

static void wake_all(const struct node *node) {
    HASH_FOREACH (struct execution, execution, &node->executions, by_id)
        execution_wake(execution);
}

static int check_required(const struct cgroup_tree *tree) {
    static const enum cgroup_ability_id required[] = {CGROUP_CONTAINMENT, CGROUP_CPU_SHARES,
                                                      CGROUP_MEMORY_LIMIT};
    int r = 0;
    for (size_t i = 0; i < ARRAY_SIZE(required); i++) {
        const struct cgroup_ability ability = cgroup_tree_ability(tree, required[i]);
        if (ability.by_kernel)
            continue;
        log_message(LOG_ERR, "require-cgroups is set, but the kernel gives no %s here: %s",
                    ability.name, ability.advice ? ability.advice : "no cgroup is available");
        r = -EOPNOTSUPP;
    }
    return r;
}

static int open_tree(const struct node *node, struct cgroup_tree **ret_tree) {
    const struct cgroup_tree_options options = {
        .keeper_pid = link_keeper_pid(node->link),
        .private_state_directory = node->is_private ? node->state_directory : NULL,
        .root = node->config->node.cgroup_root,
    };
    const int r = cgroup_tree_open(&options, ret_tree);
    if (r < 0)
        return log_errno(r, "Cannot set up the cgroups%s%s", options.root ? " in " : "",
                         options.root ? options.root : "");
    /* Write it only if it has changed, since the keeper may be reading it. */
    struct cgroup_freezer freezer;
    struct cgroup_freezer *on_record = &records_fence(node->records)->freezer;
    cgroup_tree_get_freezer(*ret_tree, &freezer);
    if (memcmp(&freezer, on_record, sizeof freezer) != 0)
        *on_record = freezer;
    return node->config->node.require_cgroups ? check_required(*ret_tree) : 0;
}

/* systemd removes a stopped keeper's cgroups, so those of a new one are made afresh. Until they
 * are, nothing is started. */
static int on_tree_stale(UNUSED sd_event_source *source, UNUSED uint64_t due, void *userdata) {
    struct node *node = userdata;
    AUTO(cgroup_tree_free) struct cgroup_tree *tree = NULL;
    const int r = link_is_up(node->link) ? open_tree(node, &tree) : -ENOTCONN;
    if (r < 0) {
        fault_set(node, "it cannot set up its cgroups", r);
        timer_arm(node->tree_timer, now_monotonic() + TREE_RETRY_USEC);
        return 0;
    }
    page_out_leave_tree(node);
    HASH_FOREACH (struct execution, execution, &node->executions, by_id)
        cgroup_task_free(execution_detach_cgroup(execution));
    leftover_cgroups_leave_tree(node->leftover_cgroups);
    shares_leave_tree(node->shares);
    cgroup_tree_free(node->tree);
    node->tree = MOVE(tree);
    node->tree_is_stale = false;
    status_follow_tree(node);
    swap_review_soon(node);
    fault_set(node, "", 0);
    leftover_cgroups_sweep(node->leftover_cgroups);
    shares_refresh(node->shares);
    wake_all(node);
    start_send_waiting(node);
    return 0;
}

void node_remake_tree(struct node *node) {
    node->tree_is_stale = true;
    timer_arm(node->tree_timer, 0);
}

static void on_keeper_lost(void *userdata) {
    struct node *node = userdata;
    log_event(EVENT_KEEPER_LOST, NULL,
              "The keeper is gone. What is left of its tasks is killed, and they end as "
              "node-lost. None starts until there is a new keeper.");
    node->tree_is_stale = true;
    timer_arm(node->tree_timer, USEC_NEVER);
    fault_set(node, "its keeper is not running", 0);
    records_note_alive(node->records);
    records_mark_lost(node->records);
    wake_all(node);
}

static void follow_shutdown(struct node *node) {
    const bool was_known = node->is_shutting_down;
    node->is_shutting_down = records_is_shutting_down(node->records);
    if (was_known || !node->is_shutting_down)
        return;
    timer_arm(node->fault.retest_timer, USEC_NEVER);
    fault_set(node, "its keeper is stopping", 0);
    HASH_FOREACH (struct execution, execution, &node->executions, by_id)
        if (execution->ledger->phase == PHASE_LIVE && execution->ledger->stopping == END_NODE_LOST)
            execution_send_report(execution);
}

static void on_keeper_reconnected(void *userdata, bool is_new_keeper) {
    struct node *node = userdata;
    if (is_new_keeper && !node->tree_is_stale)
        on_keeper_lost(node);
    if (is_new_keeper)
        node_remake_tree(node);
    follow_shutdown(node);
    wake_all(node);
    start_resend(node);
}

static void on_record_changed(void *userdata, uint32_t slot) {
    struct node *node = userdata;
    follow_shutdown(node);
    if (slot == KEEPER_SLOT_ALL)
        wake_all(node);
    else if (slot < node->slots.count && node->slots.executions[slot])
        execution_wake(node->slots.executions[slot]);
}

static void on_keeper_writable(void *userdata) {
    start_send_waiting(userdata);
}

static int open_records(struct node *node) {
    node->state_fd = open(node->state_directory, O_PATH | O_DIRECTORY | O_CLOEXEC);
    int r = node->state_fd < 0 ? -errno : records_open(node->state_fd, &node->records);
    if (r == 0)
        r = slots_load(node);
    if (r == -EPROTONOSUPPORT || r == -EUCLEAN)
        log_message(LOG_ERR,
                    "%s/" RECORDS_FILE " is %s. To give up the tasks that are running, stop "
                    "capsched-tasks.service and remove that file; no waiting job is lost.",
                    node->state_directory, r == -EUCLEAN ? "damaged" : "from another release");
    else if (r < 0)
        (void)log_errno(r, "Cannot use %s/" RECORDS_FILE, node->state_directory);
    return r;
}

static int connect_keeper(struct node *node) {
    static const struct link_events events = {.reconnected = on_keeper_reconnected,
                                              .lost = on_keeper_lost,
                                              .changed = on_record_changed,
                                              .writable = on_keeper_writable};
    const struct link_options options = {.state_directory = node->state_directory,
                                         .state_fd = node->state_fd,
                                         .is_private = node->is_private,
                                         .events = &events,
                                         .userdata = node};
    return link_new(node->event, &options, &node->link);
}

static int make_parts(struct node *node, const char *state_directory) {
    node->state_directory = strdup(state_directory);
    if (!node->state_directory)
        return -ENOMEM;
    node->proc_fd = open("/proc", O_PATH | O_DIRECTORY | O_CLOEXEC);
    int r = node->proc_fd < 0 ? -errno : 0;
    if (r >= 0)
        r = sd_event_add_defer(node->event, &node->wake_source, on_wake, node);
    if (r >= 0)
        r = sd_event_add_defer(node->event, &node->idle_source, on_idle, node);
    if (r >= 0)
        r = sd_event_source_set_priority(node->idle_source, SD_EVENT_PRIORITY_IDLE);
    if (r >= 0)
        r = timer_new(node->event, on_tree_stale, node, &node->tree_timer);
    if (r >= 0)
        r = fault_init(node);
    if (r >= 0)
        r = hooks_init(node);
    if (r >= 0)
        r = shares_new(node, &node->shares);
    if (r >= 0)
        r = poller_new(node, &node->poller);
    if (r >= 0)
        r = taskstats_listener_new(node->event, &node->taskstats);
    if (r >= 0)
        r = status_init(node);
    return r < 0 ? r : leftover_cgroups_new(node, &node->leftover_cgroups);
}

int node_new(sd_event *event, const char *state_directory, const struct config *config,
             const struct node_events *events, void *userdata, struct node **ret_node) {
    AUTO(node_free) struct node *node = malloc(sizeof *node);
    if (!node)
        return log_errno(-ENOMEM, "Cannot set up the node");
    *node = (struct node){.event = event,
                          .config = config,
                          .events = *events,
                          .userdata = userdata,
                          .state_fd = -1,
                          .proc_fd = -1,
                          .swap.list_fd = -1,
                          .is_private = !config_is_service()};
    list_init(&node->awake);
    list_init(&node->page_out_line);
    list_init(&node->unsent);
    list_init(&node->sent);
    int r = make_parts(node, state_directory);
    if (r < 0)
        return log_errno(r, "Cannot set up the node");
    r = open_records(node);
    if (r == 0)
        r = connect_keeper(node);
    if (r == 0)
        r = open_tree(node, &node->tree);
    if (r < 0)
        return r;
    r = swap_watch(node);
    if (r < 0)
        return log_errno(r, "Cannot watch the swap");
    r = status_watch_outside(node);
    if (r < 0)
        return log_errno(r, "Cannot count what runs outside capsched");
    *ret_node = MOVE(node);
    return 0;
}

static bool has_processes(const struct node *node) {
    for (uint32_t slot = 0; node->records && slot < records_count(node->records); slot++)
        if (ledger_of(records_get(node->records, slot))->phase == PHASE_LIVE)
            return true;
    return false;
}

void node_free(struct node *node) {
    if (!node)
        return;
    const bool is_last = node->is_private && !has_processes(node);
    page_out_leave_tree(node);
    swap_clear(&node->swap);
    HASH_FOREACH (struct execution, execution, &node->executions, by_id)
        execution_free(execution);
    hash_clear(&node->executions);
    taskstats_listener_free(node->taskstats);
    status_clear(node);
    leftover_cgroups_free(node->leftover_cgroups);
    poller_free(node->poller);
    shares_free(node->shares);
    link_free(node->link, is_last);
    const int r = is_last && node->tree ? cgroup_tree_remove(node->tree) : 0;
    if (r < 0)
        (void)log_errno(r, "Cannot remove the cgroups");
    cgroup_tree_free(node->tree);
    sd_event_source_disable_unref(node->tree_timer);
    sd_event_source_disable_unref(node->wake_source);
    sd_event_source_disable_unref(node->idle_source);
    sd_event_source_disable_unref(node->prolog_fault.timer);
    fault_clear(&node->fault);
    slots_clear(&node->slots);
    records_close(node->records);
    records_close(node->last_boot);
    close_fd(&node->proc_fd);
    close_fd(&node->state_fd);
    free(node->state_directory);
    free(node);
}

static int recover_execution(struct node *node, uint32_t slot) {
    struct execution *execution = NULL;
    const int r = execution_new(node, slot, &execution);
    if (r != 0)
        return r;
    /* The last agent's start request is lost. Withdraw it, in case the keeper has yet to read it.
     */
    struct record *record = execution->record;
    (void)record_claim(record, record_serial(record), CLAIMANT_WITHDRAWN);
    /* If this fails, execution_advance() tries again and logs the error. */
    if (execution->ledger->phase == PHASE_LIVE && record_claimant(record) > 0)
        (void)execution_reopen_cgroup(execution);
    execution_wake(execution);
    const struct order order = execution_order(execution);
    const struct report report = execution_report(execution);
    node->events.found(node->userdata, &order, &report);
    return 0;
}

int node_recover(struct node *node) {
    for (uint32_t slot = 0; slot < node->slots.count; slot++) {
        if (node->slots.executions[slot] ||
            ledger_of(records_get(node->records, slot))->phase == PHASE_FREE)
            continue;
        const int r = recover_execution(node, slot);
        if (r < 0)
            return r;
    }
    node->recovered = true;
    swap_review_soon(node);
    leftover_cgroups_sweep(node->leftover_cgroups);
    shares_refresh(node->shares);
    return 0;
}

bool node_has_attempts(const struct node *node) {
    return node->executions.count > 0;
}

void node_set_config(struct node *node, const struct config *config) {
    node->config = config;
    hooks_forget_fault(node);
    status_set_capacity(node);
    outside_set_config(node->outside, config);
    status_take_outside(node);
    swap_review_soon(node);
    wake_all(node); /* their OOM scores depend on it */
    pressure_watch_set_reserve(node->pressure, config->node.reserved_memory_bytes);
    shares_refresh(node->shares);
}
