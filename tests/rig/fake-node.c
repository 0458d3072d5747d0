/* See agent.h. */
#include "agent/node/node.h"
#include "agent/runtime/timer.h"
#include "base/clock.h"
#include "base/macro.h"
#include "base/text.h"

enum {
    SLOTS = 256
};

struct slot {
    struct attempt_outcome outcome; /* its job is 0 while the slot is free */
    bool has_started;
};

struct node {
    const struct node_events *events;
    void *userdata;
    sd_event_source *step;
    struct slot slots[SLOTS];
};

static int on_step(UNUSED sd_event_source *source, void *userdata) {
    struct node *node = userdata;
    for (struct slot *slot = node->slots; slot < node->slots + SLOTS; slot++) {
        const struct attempt_outcome outcome = slot->outcome;
        if (outcome.id.job != 0 && !slot->has_started) {
            slot->has_started = true;
            node->events->started(node->userdata,
                                  &(struct attempt_status){.id = outcome.id,
                                                           .pid = 1,
                                                           .started_realtime = now_realtime()});
        }
        if (outcome.id.job != 0 && outcome.reason != END_NONE) {
            *slot = (struct slot){0};
            node->events->ended(node->userdata, &outcome);
        }
    }
    return 0;
}

int node_new(sd_event *event, UNUSED const char *state_directory,
             UNUSED const struct config *config, const struct node_events *events, void *userdata,
             struct node **ret_node) {
    struct node *node = calloc(1, sizeof(*node));
    if (!node)
        return -ENOMEM;
    node->events = events;
    node->userdata = userdata;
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
        if (slot->outcome.id.job == id.job && slot->outcome.id.task == id.task)
            return slot;
    return NULL;
}

int node_start(struct node *node, const struct attempt_launch *launch) {
    struct slot *slot = find_slot(node, (struct attempt_id){0});
    if (!slot)
        return -EAGAIN;
    slot->outcome = (struct attempt_outcome){
        .id = launch->id,
        .reason = text_equal(launch->command[0], "sleep") ? END_NONE : END_EXITED,
        .exit_code = text_equal(launch->command[0], "false"),
        .ended_realtime = now_realtime(),
    };
    deferred_arm(node->step);
    return 0;
}

void node_stop(struct node *node, struct attempt_id id, enum end_reason reason, UNUSED int signal,
               UNUSED usec_t kill_at) {
    struct slot *slot = find_slot(node, id);
    if (slot)
        slot->outcome.reason = reason;
    deferred_arm(node->step);
}

void node_explain_stop(UNUSED struct node *node, UNUSED struct attempt_id id,
                       UNUSED enum end_reason reason, UNUSED const char *cause) {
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

int node_set_shares(UNUSED struct node *node, UNUSED const struct queue_share *shares,
                    UNUSED size_t n_shares) {
    return 0;
}

bool node_get_ability(UNUSED const struct node *node, UNUSED size_t position,
                      UNUSED struct node_ability *ret_ability) {
    return false;
}

const char *node_fault(UNUSED const struct node *node) {
    return NULL;
}

const char *node_cgroup_layout(UNUSED const struct node *node) {
    return "none";
}

void node_set_config(UNUSED struct node *node, UNUSED const struct config *config) {
}

void node_pardon(UNUSED struct node *node, UNUSED struct attempt_id id) {
}

void node_signal(UNUSED struct node *node, UNUSED struct attempt_id id, UNUSED int signal) {
}

void node_set_frozen(UNUSED struct node *node, UNUSED struct attempt_id id, UNUSED bool frozen) {
}

void node_set_borrowed(UNUSED struct node *node, UNUSED struct attempt_id id,
                       UNUSED bool borrowed) {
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
