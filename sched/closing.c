/* A node that closes at a known moment takes only the tasks that would end by then.
 *
 * What suits a node is cached, so its time left does not follow the clock. It is brought up to date
 * at the moments when a shape stops fitting into it. */
#include "sched/internal.h"

static void watch(struct sched *sched, const struct sched_node *node, const struct shape *shape) {
    if (node->closes_at != USEC_NEVER && shape_ends_before_closing(shape, node))
        sched->closings_due =
            MIN(sched->closings_due, node->closes_at - shape_expected_time(shape) + 1);
}

void closings_note_shape(struct sched *sched, const struct shape *shape) {
    for (size_t i = 0; sched->has_closings && i < sched->n_nodes; i++)
        watch(sched, sched->nodes[i], shape);
}

static void follow_clock(struct sched *sched, struct sched_node *node) {
    const usec_t before = node->time_left;
    bool shuts_out = false;
    node->time_left = node->closes_at - sched->now;
    HASH_FOREACH (const struct shape, shape, &sched->shapes, link) {
        shuts_out |=
            shape_expected_time(shape) <= before && !shape_ends_before_closing(shape, node);
        watch(sched, node, shape);
    }
    if (shuts_out)
        node_follow_change(sched, node);
}

void closings_follow_clock(struct sched *sched) {
    sched->closings_due = USEC_NEVER;
    sched->has_closings = false;
    for (size_t i = 0; i < sched->n_nodes; i++)
        if (sched->nodes[i]->closes_at != USEC_NEVER) {
            sched->has_closings = true;
            follow_clock(sched, sched->nodes[i]);
        }
}

void sched_node_set_closing(struct sched *sched, struct sched_node *node, usec_t closes_at) {
    if (node->closes_at == closes_at)
        return;
    node->closes_at = closes_at;
    node->time_left = closes_at == USEC_NEVER ? USEC_NEVER : closes_at - sched->now;
    sched->closings_due = sched->now;
    node_follow_change(sched, node);
}

usec_t sched_node_time_to_empty(const struct sched *sched, const struct sched_node *node) {
    bounds_refresh(sched);
    return usec_add(sched->longest_grace, teardown_margin(node->capacity.amount[RESOURCE_MEMORY]));
}

bool claim_would_come_too_late(const struct sched *sched, const struct claim *claim,
                               const struct sched_node *node) {
    return !claim->run && node->closes_at != USEC_NEVER &&
           MAX(claim->urgency.due, sched->now) >
               node->closes_at - shape_expected_time(claim->shape);
}

const struct sched_node *closing_in_the_way(const struct sched *sched, const struct shape *shape) {
    const struct node_span nodes = nodes_allowed(sched, &shape->key.node);
    const struct sched_node *last = NULL;
    for (size_t i = 0; i < nodes.count; i++) {
        const struct sched_node *node = nodes.at[i];
        if (!shape_suits_but_for_time(shape, node))
            continue;
        if (shape_ends_before_closing(shape, node))
            return NULL;
        if (!last || node->closes_at > last->closes_at)
            last = node;
    }
    return last;
}

const char *sched_job_kept_back_by(const struct sched *sched, const struct sched_job *job) {
    const struct sched_node *node =
        sched->has_closings ? closing_in_the_way(sched, job->shape) : NULL;
    return node ? node->name : NULL;
}
