#include "cli/format/output.h"
#include "cli/simulate/player.h"

void event_add_text(json_t *event, const char *key, const char *text) {
    if (event)
        (void)json_object_set_new(event, key, json_from_bytes(text));
}

void event_add_seconds(json_t *event, const char *key, usec_t usec) {
    if (event)
        (void)json_object_set_new(event, key, json_from_usec(usec));
}

void event_add_claimant(json_t *event, const struct sched_claimant *claimant) {
    if (!claimant)
        return;
    event_add_text(event, "for_queue", claimant->queue);
    event_add_seconds(event, "due", claimant->due);
    if (claimant->ground != GROUND_GUARANTEE)
        event_add_text(event, "ground", claim_ground_names[claimant->ground]);
}

static json_t *event_new(const struct player *player, const char *name,
                         const struct played_job *job, json_t *task) {
    json_t *event = json_object();
    event_add_seconds(event, "at", player->now);
    event_add_text(event, "event", name);
    event_add_text(event, "job", job->source->name);
    (void)json_object_set_new(event, "task", task);
    event_add_text(event, "queue", job->queue ? job->queue->path : job->source->queue);
    event_add_text(event, "user", job->source->user);
    return event;
}

json_t *event_of_job(const struct player *player, const char *name, const struct played_job *job) {
    return player->options.print_events ? event_new(player, name, job, json_null()) : NULL;
}

json_t *event_of_task(const struct player *player, const char *name, const struct played_job *job,
                      uint32_t task, const struct sched_node *node) {
    if (!player->options.print_events)
        return NULL;
    const struct recorded_task *recorded = job->source->tasks;
    json_t *event =
        event_new(player, name, job, json_integer(recorded ? recorded[task].index : task));
    struct sched_node_report report;
    sched_report_node(node, &report);
    event_add_text(event, "node", report.name);
    return event;
}

json_t *event_of_run(const struct player *player, const char *name, const struct played_run *run) {
    if (!player->options.print_events)
        return NULL;
    struct sched_run_state state;
    sched_run_get_state(run->core, &state);
    json_t *event = event_of_task(player, name, run->job, run->task, state.node);
    (void)json_object_set_new(event, "borrowed", json_boolean(state.borrowed));
    return event;
}

json_t *event_of_use(const struct player *player, const char *name, const struct played_use *use) {
    if (!player->options.print_events)
        return NULL;
    const struct workload_use *source = use->source;
    const struct json_field fields[] = {
        {"at", json_from_usec(player->now)},
        {"event", json_string(name)},
        {"job", json_null()},
        {"task", json_null()},
        {"queue", json_from_bytes(use->queue ? use->queue->path : NULL)},
        {"user", json_from_bytes(source->is_unit ? NULL : source->name)},
        {"unit", json_from_bytes(source->is_unit ? source->name : NULL)},
        {"node", json_from_bytes(use->node_name)},
        {"cpus", json_from_milli(source->cpus_milli)},
        {"mem", json_integer(source->memory_bytes)},
        {"gpus", json_integer(source->n_gpus)},
    };
    return must(JSON_FROM_FIELDS(fields));
}

void event_print(json_t *event) {
    if (!event)
        return;
    (void)print_json(event);
    json_decref(event);
}
