/* See agent.h. */
#include "agent/node/entry.h"
#include "agent/node/node.h"
#include "agent/runtime/timer.h"
#include "base/clock.h"
#include "base/macro.h"
#include "base/text.h"

enum {
    SLOTS = 256
};

struct slot {
    struct attempt_id id; /* its job is 0 while the slot is free */
    struct attempt_outcome outcome;
    bool has_started;
};

struct node {
    const struct node_events *events;
    void *userdata;
    sd_event_source *step;
    struct node_status status;
    struct slot slots[SLOTS];
};

static int on_step(UNUSED sd_event_source *source, void *userdata) {
    struct node *node = userdata;
    for (struct slot *slot = node->slots; slot < node->slots + SLOTS; slot++) {
        const bool has_ended = slot->outcome.reason != END_NONE;
        if (slot->id.job == 0 || (slot->has_started && !has_ended))
            continue;
        const struct report report = {.id = slot->id,
                                      .pid = 1,
                                      .started_realtime = now_realtime(),
                                      .has_ended = has_ended,
                                      .outcome = slot->outcome};
        slot->has_started = true;
        if (has_ended)
            *slot = (struct slot){0};
        node->events->report(node->userdata, &report);
    }
    return 0;
}

int node_new(sd_event *event, UNUSED const char *state_directory, const struct config *config,
             const struct node_events *events, void *userdata, struct node **ret_node) {
    struct node *node = calloc(1, sizeof(*node));
    if (!node)
        return -ENOMEM;
    node->events = events;
    node->userdata = userdata;
    node_set_config(node, config);
    *ret_node = node;
    return deferred_new(event, on_step, node, &node->step);
}

void node_free(struct node *node) {
    if (node)
        sd_event_source_disable_unref(node->step);
    free(node);
}

static struct slot *find_slot(struct node *node, struct attempt_id id) {
    for (struct slot *slot = node->slots; slot < node->slots + SLOTS; slot++)
        if (slot->id.job == id.job && slot->id.task == id.task)
            return slot;
    return NULL;
}

static int start(struct node *node, const struct order *order) {
    struct slot *slot = find_slot(node, (struct attempt_id){0});
    if (!slot)
        return -EAGAIN;
    const char *command = order->start->launch->command[0];
    slot->id = order->id;
    slot->outcome = (struct attempt_outcome){
        .reason = text_equal(command, "sleep") ? END_NONE : END_EXITED,
        .exit_code = text_equal(command, "false"),
        .ended_realtime = now_realtime(),
    };
    return 0;
}

int node_apply(struct node *node, const struct order *order) {
    const int r = order->start ? start(node, order) : 0;
    struct slot *slot = find_slot(node, order->id);
    if (slot && order->stop.reason != END_NONE)
        slot->outcome.reason = order->stop.reason;
    deferred_arm(node->step);
    return r;
}

usec_t node_last_seen(UNUSED struct node *node, UNUSED struct attempt_id id) {
    return now_realtime();
}

void node_get_usage(UNUSED struct node *node, UNUSED struct attempt_id id,
                    struct attempt_usage *ret_usage) {
    *ret_usage = (struct attempt_usage){0};
}

int node_recover(UNUSED struct node *node) {
    return 0;
}

bool node_has_attempts(const struct node *node) {
    for (const struct slot *slot = node->slots; slot < node->slots + SLOTS; slot++)
        if (slot->id.job != 0)
            return true;
    return false;
}

void node_set_outside_orders(UNUSED struct node *node, UNUSED const struct outside_order *orders,
                             UNUSED size_t n_orders) {
}

int node_set_shares(UNUSED struct node *node, UNUSED const struct queue_share *shares,
                    UNUSED size_t n_shares) {
    return 0;
}

bool node_get_ability(UNUSED struct node *node, UNUSED size_t position,
                      UNUSED struct node_ability *ret_ability) {
    return false;
}

const struct node_status *node_get_status(const struct node *node) {
    return &node->status;
}

void node_check_health(UNUSED struct node *node) {
}

const char *node_cgroup_layout(UNUSED const struct node *node) {
    return "none";
}

void node_set_config(struct node *node, const struct config *config) {
    node->status.names = config->policy.resource_names;
    node->status.capacity = config->node.capacity;
    for (int i = 0; i < RESOURCE_MAX; i++)
        node->status.is_devices[i] = config->node.device_files[i] != NULL;
}

void node_deny_new_device(UNUSED const struct node *node, UNUSED int resource,
                          UNUSED size_t position) {
}

void node_forget(UNUSED struct node *node, UNUSED struct attempt_id id) {
}

void node_set_fence(UNUSED struct node *node, UNUSED usec_t due) {
}

usec_t node_fence(UNUSED const struct node *node) {
    return 0;
}

uint64_t node_incarnation(UNUSED struct node *node) {
    return 1;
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
