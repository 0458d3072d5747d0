/* The outside use of a replay. Each line of it is like one process: an order ends it whole. */
#include "sched/outside.h"
#include "base/array.h"
#include "base/text.h"
#include "cli/format/output.h"
#include "cli/simulate/player.h"

#define USE_FOREACH(use, player) LIST_FOREACH (struct played_use, use, &(player)->uses, link)

/* ---- Finding a line's queue and node ---- */

static bool refuse(const struct player *player, const struct played_use *use, const char *cause) {
    (void)print_failure("%s:%zu: %s", player->options.file_name, use->source->line, cause);
    return false;
}

/* As for a job, but a unit has no default queue, and a user need not have one. */
static bool choose_queue(const struct player *player, struct played_use *use) {
    static char *const no_groups[] = {NULL};
    const struct workload_use *source = use->source;
    if (source->is_unit && !source->queue)
        return true;
    const struct sched_identity identity = {source->name,
                                            source->groups ? source->groups : no_groups};
    struct sched_admission admission;
    use->queue = play_find_queue(
        player, sched_choose_queue(player->sched, &identity, source->queue, &admission));
    return use->queue || !source->queue || refuse(player, use, admission.message);
}

/* `gpus` has the number of GPUs of each node that there is by then. */
static bool choose_node(const struct player *player, struct played_use *use, json_t *gpus) {
    const char *name = use->source->node;
    if (!name && json_object_size(gpus) != 1)
        return refuse(player, use,
                      json_object_size(gpus) == 0
                          ? "there is no node yet; put a node line before this one"
                          : "there are several nodes; name one, as in \"node\":\"n1\"");
    name = name ? name : json_object_iter_key(json_object_iter(gpus));
    const json_t *n_gpus = json_object_get(gpus, name);
    if (!n_gpus)
        return refuse(
            player, use,
            scratch_format("there is no node '%.80s' by then; put a node line before this one",
                           name));
    if (use->source->n_gpus > json_integer_value(n_gpus))
        return refuse(player, use,
                      scratch_format("gpus is more than the %d whole GPUs of node '%.80s'",
                                     (int)json_integer_value(n_gpus), name));
    use->node_name = must(strdup(name));
    return true;
}

static int count_gpus(const struct player *player, const struct resources *capacity) {
    const int gpu = resource_find(&player->policy->resource_names, "gpu");
    return gpu >= 0 && play_is_devices(capacity->amount[gpu]) ? (int)(capacity->amount[gpu] / MILLI)
                                                              : 0;
}

bool play_uses_prepare(struct player *player, const struct node_config *configured) {
    const struct workload *workload = player->workload;
    AUTO_JSON json_t *gpus = json_object();
    if (workload->n_nodes == 0)
        (void)json_object_set_new_nocheck(gpus, configured->name,
                                          json_integer(count_gpus(player, &configured->capacity)));
    for (const struct step *step = workload->steps;
         workload->n_uses > 0 && step < workload->steps + workload->n_steps; step++) {
        if (step->kind == STEP_NODE) {
            const struct workload_node *node = &workload->nodes[step->subject];
            (void)json_object_set_new_nocheck(gpus, node->name,
                                              json_integer(count_gpus(player, &node->capacity)));
        } else if (step->kind == STEP_OUTSIDE_START) {
            struct played_use *use = &player->all_uses[step->subject];
            use->source = &workload->uses[step->subject];
            if (!choose_queue(player, use) || !choose_node(player, use, gpus))
                return false;
        }
    }
    return true;
}

/* ---- Starting and ending ---- */

static struct outside_holder *holder_for(const struct played_use *use,
                                         struct outside_holder *holders, size_t *count) {
    const struct outside_holder wanted = {.kind = use->source->is_unit ? HOLDER_UNIT : HOLDER_USER,
                                          .name = use->source->name,
                                          .queue = use->queue ? use->queue->path : NULL};
    for (size_t i = 0; i < *count; i++)
        if (holders[i].kind == wanted.kind && holders[i].queue == wanted.queue &&
            text_equal(holders[i].name, wanted.name))
            return &holders[i];
    holders[*count] = wanted;
    return &holders[(*count)++];
}

static void tell_core(struct player *player, struct sched_node *node) {
    AUTO_FREE struct outside_holder *holders =
        must(calloc(list_count(&player->uses) + 1, sizeof(*holders)));
    size_t count = 0;
    USE_FOREACH(use, player) {
        if (use->node != node)
            continue;
        struct outside_holder *holder = holder_for(use, holders, &count);
        holder->cpus_milli += use->source->cpus_milli;
        holder->memory_bytes += use->source->memory_bytes;
        holder->gpus |= use->gpus;
    }
    must_succeed(sched_node_set_outside(
        player->sched, node, &(struct outside_use){.holders = holders, .n_holders = count}));
}

static device_mask_t find_busy_gpus(const struct player *player, const struct sched_node *node) {
    const int gpu = resource_find(&player->policy->resource_names, "gpu");
    device_mask_t busy = 0;
    USE_FOREACH(use, player)
    busy |= use->node == node ? use->gpus : 0;
    for (size_t i = 0; gpu >= 0 && i < player->workload->n_jobs; i++)
        LIST_FOREACH (const struct played_run, run, &player->jobs[i].runs, in_job) {
            struct sched_run_state state;
            sched_run_get_state(run->core, &state);
            busy |= state.node == node ? state.devices.mask[gpu] : 0;
        }
    return busy;
}

/* Idle ones first, as a considerate user would. */
static device_mask_t choose_gpus(const struct player *player, const struct played_use *use) {
    struct sched_node_report node;
    sched_report_node(use->node, &node);
    const int count = count_gpus(player, &node.capacity);
    const device_mask_t busy = find_busy_gpus(player, use->node);
    device_mask_t chosen = 0;
    for (int i = 0; i < 2 * count && __builtin_popcountll(chosen) < use->source->n_gpus; i++)
        chosen |= UINT64_C(1) << (i % count) & (i < count ? ~busy : busy);
    return chosen;
}

void play_use_start(struct player *player, struct played_use *use) {
    use->node = play_find_node(player, use->node_name)->core;
    use->gpus = use->source->n_gpus > 0 ? choose_gpus(player, use) : 0;
    use->started = player->now;
    use->is_running = true;
    list_append(&player->uses, &use->link);
    tell_core(player, use->node);
    event_print(event_of_use(player, "outside-start", use));
}

static struct outside_summary *summary_of(const struct player *player,
                                          const struct played_use *use) {
    return use->queue ? &use->queue->outside : &player->summary->outside_without_queue;
}

static void stop(struct player *player, struct played_use *use) {
    struct outside_summary *summary = summary_of(player, use);
    const double seconds = (double)(player->now - use->started) / USEC_PER_SEC;
    summary->cpu_seconds += (double)use->source->cpus_milli / MILLI * seconds;
    summary->memory_byte_seconds += (double)use->source->memory_bytes * seconds;
    summary->gpu_seconds += __builtin_popcountll(use->gpus) * seconds;
    use->is_running = false;
    list_remove(&use->link);
}

static void end(struct player *player, struct played_use *use, enum end_reason reason) {
    stop(player, use);
    tell_core(player, use->node);
    json_t *event = event_of_use(player, "outside-end", use);
    event_add_text(event, "reason", end_reason_names[reason]);
    event_print(event);
}

void play_use_end(struct player *player, struct played_use *use) {
    if (use->is_running)
        end(player, use, END_EXITED);
}

void play_use_abandon(struct player *player, struct played_use *use) {
    if (use->is_running)
        stop(player, use);
    free(use->node_name);
}

/* ---- Orders ---- */

static bool is_holder_of(const struct played_use *use, const struct outside_order *order) {
    return use->source->is_unit == (order->kind == HOLDER_UNIT) &&
           text_equal(use->source->name, order->name);
}

/* The order that this line is in the way of, or NULL. */
static const struct outside_order *find_order(const struct player *player,
                                              const struct played_use *use) {
    const struct outside_order *orders;
    const size_t n_orders = sched_node_outside_orders(use->node, &orders);
    for (size_t i = 0; i < n_orders; i++) {
        if (!is_holder_of(use, &orders[i]))
            continue;
        int64_t memory_bytes = 0;
        USE_FOREACH(other, player)
        if (other->node == use->node && is_holder_of(other, &orders[i]))
            memory_bytes += other->source->memory_bytes;
        if ((use->gpus & orders[i].gpus) ||
            (use->source->memory_bytes > 0 && memory_bytes > orders[i].keep_memory_bytes))
            return &orders[i];
    }
    return NULL;
}

void play_uses_warn(struct player *player) {
    USE_FOREACH(use, player) {
        const struct outside_order *order = find_order(player, use);
        if (order && !use->is_warned) {
            json_t *event = event_of_use(player, "outside-warn", use);
            event_add_seconds(event, "kill_at", order->end_at);
            event_add_text(event, "for_queue", order->for_queue);
            event_print(event);
        }
        use->is_warned = order != NULL;
    }
}

bool play_uses_reclaim_one(struct player *player) {
    struct played_use *largest = NULL;
    USE_FOREACH(use, player) {
        const struct outside_order *order = find_order(player, use);
        if (order && order->end_at <= player->now &&
            (!largest || use->source->memory_bytes > largest->source->memory_bytes))
            largest = use;
    }
    if (!largest)
        return false;
    summary_of(player, largest)->n_reclaimed++;
    end(player, largest, END_RECLAIMED);
    return true;
}

usec_t play_uses_next_reclaim(const struct player *player) {
    usec_t next = USEC_NEVER;
    USE_FOREACH(use, player) {
        const struct outside_order *order = find_order(player, use);
        next = order ? MIN(next, order->end_at) : next;
    }
    return next;
}
