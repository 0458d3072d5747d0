/* Counts of what the core has done, in all and in its latest run. */
#include "sched/internal.h"

const char *const sched_operation_names[OPERATION_COUNT] = {
    [OPERATION_ALLOCATION] = "allocation",
    [OPERATION_RELEASE] = "release",
    [OPERATION_RESERVATION] = "reservation",
    [OPERATION_FULFILLED_RESERVATION] = "fulfilled-reservation",
    [OPERATION_PREEMPTION] = "preemption",
};

void operations_note(struct sched *sched, const struct operation *operation) {
    struct health *health = &sched->health;
    const enum sched_operation kind = operation->kind;
    struct sched_operation_health *record = &health->report.operations[kind];
    health->count[kind]++;
    demand_add(&health->resources[kind], operation->demand, 1);
    health->operations |= 1U << kind;
    health->undated |= 1U << kind;
    record->total++;
    record->last_moment = sched->now;
    record->last_node = operation->node->name;
    record->last_queue = operation->queue->path;
    record->last_job = operation->job->id;
    record->last_task = operation->task;
}

void operations_note_run(struct sched *sched, enum sched_operation kind,
                         const struct sched_run *run) {
    operations_note(sched, &(struct operation){kind, run->job, run->task, run->queue, run->node,
                                               run_booking(run)});
}

void operations_date(struct sched *sched) {
    MASK_FOREACH (kind, sched->health.undated)
        sched->health.report.operations[kind].last_moment = sched->now;
    sched->health.undated = 0;
}

void operations_end_run(struct sched *sched) {
    struct health *health = &sched->health;
    if (!health->operations)
        return;
    health->report.last_run = sched->now;
    MASK_FOREACH (kind, health->operations | health->last_operations) {
        struct sched_operation_health *record = &health->report.operations[kind];
        record->last_run_count = health->count[kind];
        record->last_run_resources = health->resources[kind];
        health->count[kind] = 0;
        health->resources[kind] = NO_RESOURCES;
    }
    health->last_operations = health->operations;
    health->operations = 0;
}

static bool is_named(const struct health *health, const char *name) {
    for (int kind = 0; name && kind < OPERATION_COUNT; kind++) {
        const struct sched_operation_health *record = &health->report.operations[kind];
        if (record->last_queue == name || record->last_node == name)
            return true;
    }
    return false;
}

/* The report has at most two names for each kind of operation, so `gone_names` always has an unused
 * entry. */
void operations_release_name(struct sched *sched, char *name) {
    struct health *health = &sched->health;
    for (size_t i = 0; i < ARRAY_SIZE(health->gone_names) && is_named(health, name); i++)
        if (!is_named(health, health->gone_names[i])) {
            free(health->gone_names[i]);
            health->gone_names[i] = MOVE(name);
        }
    assert(!is_named(health, name));
    free(name);
}

void sched_report_health(const struct sched *sched, struct sched_health *ret) {
    *ret = sched->health.report;
}
