/* At each moment, the tasks that are due end, then the workload's steps apply, and only then does
 * the core decide. */
#include "base/array.h"
#include "cli/format/output.h"
#include "cli/simulate/player.h"

#include <assert.h>

struct queue_summary *play_find_queue(const struct player *player, const char *path) {
    const json_t *position = path ? json_object_get(player->queue_positions, path) : NULL;
    return position ? &player->summary->queues[json_integer_value(position)] : NULL;
}

struct played_node *play_find_node(const struct player *player, const char *name) {
    const json_t *position = json_object_get(player->node_positions, name);
    return position ? &player->nodes[json_integer_value(position)] : NULL;
}

void play_count(const struct player *player, const struct played_job *job,
                enum sampled_event event) {
    if (player->options.history)
        history_count(player->options.history, job->queue->path, event, player->now);
}

bool play_is_devices(int64_t gpus_milli) {
    return gpus_milli % MILLI == 0 && gpus_milli <= DEVICES_MAX * MILLI;
}

static void put_node(struct player *player, const struct sched_node_spec *spec, int64_t swap_bytes,
                     int64_t swap_bytes_per_sec) {
    const bool is_new = !json_object_get(player->node_positions, spec->name);
    if (is_new)
        (void)json_object_set_new_nocheck(
            player->node_positions, spec->name,
            json_integer((json_int_t)json_object_size(player->node_positions)));
    struct played_node *node = play_find_node(player, spec->name);
    assert(node);
    struct sched_node_report before = {0};
    if (is_new)
        list_init(&node->paging);
    else
        sched_report_node(node->core, &before);
    player->cpus_milli +=
        spec->capacity.amount[RESOURCE_CPUS] - before.capacity.amount[RESOURCE_CPUS];
    must_succeed(sched_node_put(player->sched, spec, &node->core));
    sched_node_set_swap(player->sched, node->core, swap_bytes);
    node->swap_bytes_per_sec = swap_bytes_per_sec;
}

static void put_configured_node(struct player *player, const struct node_config *node) {
    struct sched_node_spec spec = {.name = node->name, .capacity = node->capacity};
    for (int i = 0; i < RESOURCE_MAX; i++)
        spec.is_devices[i] = node->device_files[i];
    put_node(player, &spec, node->swap_bytes == UNLIMITED ? 0 : node->swap_bytes,
             WORKLOAD_SWAP_BYTES_PER_SEC);
}

static void put_workload_node(struct player *player, const struct workload_node *node) {
    struct sched_node_spec spec = {.name = node->name, .capacity = node->capacity};
    const int gpu = resource_find(&player->policy->resource_names, "gpu");
    if (gpu >= 0)
        spec.is_devices[gpu] = play_is_devices(spec.capacity.amount[gpu]);
    put_node(player, &spec, node->swap_bytes, node->swap_bytes_per_sec);
}

static void apply_step(struct player *player, const struct step *step) {
    switch (step->kind) {
    case STEP_NODE:
        put_workload_node(player, &player->workload->nodes[step->subject]);
        break;
    case STEP_OUTSIDE_START:
        play_use_start(player, &player->all_uses[step->subject]);
        break;
    case STEP_OUTSIDE_END:
        play_use_end(player, &player->all_uses[step->subject]);
        break;
    case STEP_SUBMIT:
        play_job_submit(player, &player->jobs[step->subject]);
        break;
    case STEP_FINISH:
        play_job_finish_oldest(player, &player->jobs[step->subject]);
        break;
    case STEP_CANCEL:
        play_job_cancel(player, &player->jobs[step->subject]);
        break;
    }
}

static void print_reclaim(const struct player *player, const char *name,
                          const struct sched_action *action) {
    json_t *event = event_of_run(player, name, sched_run_userdata(action->run));
    if (action->kind == SCHED_WARN)
        event_add_seconds(event, "kill_at", action->moment);
    event_add_claimant(event, &action->claimant);
    event_print(event);
}

static void apply_action(struct player *player, const struct sched_action *action) {
    struct played_job *job = action->job_userdata;
    switch (action->kind) {
    case SCHED_START:
        play_run_start(player, job, action);
        break;
    case SCHED_WARN:
        print_reclaim(player, "warn", action);
        break;
    case SCHED_KILL:
        play_run_evict(player, sched_run_userdata(action->run),
                       action->claimant.job != 0 ? &action->claimant : NULL);
        break;
    case SCHED_SUSPEND:
        play_run_suspend(player, sched_run_userdata(action->run));
        print_reclaim(player, "suspend", action);
        break;
    case SCHED_PAGE_OUT:
        play_run_suspend(player, sched_run_userdata(action->run));
        play_page_out_begin(player, sched_run_userdata(action->run));
        print_reclaim(player, "page-out", action);
        break;
    case SCHED_RESUME:
        play_page_out_drop(player, sched_run_userdata(action->run));
        play_run_proceed(player, sched_run_userdata(action->run));
        event_print(event_of_run(player, "resume", sched_run_userdata(action->run)));
        break;
    case SCHED_OBSERVE:
        job->queue->n_observed++;
        break;
    case SCHED_MISS:
        job->queue->n_deadlines_missed++;
        play_count(player, job, SAMPLED_MISSED_DEADLINE);
        job->queue->outside.n_deadlines_missed += action->is_for_outside;
        break;
    case SCHED_RECLAIM_OUTSIDE:
        play_uses_warn(player);
        break;
    case SCHED_RESERVE:
        event_print(event_of_task(player, "reserve", job, action->task, action->node));
        break;
    default:
        break;
    }
}

static struct played_run *next_to_end(const struct player *player) {
    return TREE_ENTRY(player->endings.first, struct played_run, in_endings);
}

static void play_moment(struct player *player, size_t *next_step) {
    const struct workload *workload = player->workload;
    for (struct played_run *run; (run = next_to_end(player)) && run->ends <= player->now;)
        play_run_expire(player, run);
    play_page_outs_finish(player);
    for (; *next_step < workload->n_steps && workload->steps[*next_step].at <= player->now;
         ++*next_step)
        apply_step(player, &workload->steps[*next_step]);

    for (;;) {
        play_jobs_settle(player);
        if (play_uses_reclaim_one(player))
            continue;
        struct sched_action action;
        const int r = sched_next_action(player->sched, player->now, &action);
        must_succeed(r);
        if (r == 0)
            return;
        apply_action(player, &action);
    }
}

/* Tasks with no end could take turns for ever. */
static bool only_turns_are_left(const struct player *player, size_t next_step) {
    const struct played_run *run = next_to_end(player);
    return player->options.until == USEC_NEVER && next_step == player->workload->n_steps &&
           (!run || run->ends == USEC_NEVER) && play_page_outs_next(player) == USEC_NEVER &&
           sched_only_takes_turns(player->sched);
}

static usec_t next_moment(const struct player *player, size_t next_step) {
    const usec_t own =
        only_turns_are_left(player, next_step) ? USEC_NEVER : sched_wakeup(player->sched);
    const usec_t wakeup = MIN(own, play_uses_next_reclaim(player));
    usec_t next = MAX(MIN(wakeup, play_page_outs_next(player)), player->now + 1);
    const struct played_run *run = next_to_end(player);
    if (run)
        next = MIN(next, run->ends);
    if (next_step < player->workload->n_steps)
        next = MIN(next, player->workload->steps[next_step].at);
    return next;
}

static void advance(struct player *player, usec_t moment) {
    player->summary->offered_cpu_seconds +=
        (double)player->cpus_milli / MILLI * (double)(moment - player->now) / USEC_PER_SEC;
    player->now = moment;
}

static void play(struct player *player) {
    size_t next_step = 0;
    usec_t next = 0;
    while (next != USEC_NEVER && next <= player->options.until && !ferror(stdout)) {
        advance(player, next);
        const size_t mark = scratch_mark();
        play_moment(player, &next_step);
        scratch_release(mark);
        if (player->options.history)
            history_follow(player->options.history, player->sched, player->now);
        next = next_moment(player, next_step);
    }
    if (player->options.until != USEC_NEVER &&
        (next != USEC_NEVER || next_to_end(player) || !list_is_empty(&player->uses)))
        advance(player, player->options.until);
    player->summary->ended = player->now;
}

/* Records do not say which groups a user was in, and a trace has no memory. */
static void fit_policy(struct policy *policy, enum workload_format format) {
    for (size_t i = 0; format != WORKLOAD_LINES && i < policy->n_queues; i++)
        strings_free(MOVE(policy->queues[i].submit_acl));
    if (format == WORKLOAD_SWF) {
        policy->default_task_memory = 0;
        policy->memory_quantum = 0;
        policy->vmem_ratio_milli = 0;
    }
}

static void list_leaves(struct player *player) {
    const struct policy *policy = player->policy;
    struct queue_summary *queues = must(calloc(policy->n_queues, sizeof(*queues)));
    *player->summary = (struct summary){.queues = queues,
                                        .n_queues = policy->n_queues,
                                        .has_outside_use = player->workload->n_uses > 0};
    for (size_t i = 0; i < policy->n_queues; i++) {
        queues[i].path = policy->queues[i].path;
        if (policy->queues[i].parent != QUEUE_NO_PARENT)
            queues[policy->queues[i].parent].path = NULL;
    }
    for (size_t i = 0; i < policy->n_queues; i++)
        if (queues[i].path)
            (void)json_object_set_new(player->queue_positions, queues[i].path,
                                      json_integer((json_int_t)i));
}

bool replay(struct config *config, const struct workload *workload, struct replay_options options,
            struct summary *ret_summary) {
    fit_policy(&config->policy, workload->format);
    struct player player = {
        .workload = workload,
        .policy = &config->policy,
        .options = options,
        .summary = ret_summary,
        .queue_positions = json_object(),
        .node_positions = json_object(),
        .nodes = must(calloc(workload->n_nodes + 1, sizeof(struct played_node))),
        .all_uses = must(calloc(workload->n_uses + 1, sizeof(struct played_use))),
        .jobs = must(calloc(workload->n_jobs + 1, sizeof(struct played_job))),
    };
    list_init(&player.ended_jobs);
    list_init(&player.uses);
    list_leaves(&player);
    for (size_t i = 0; i < workload->n_jobs; i++) {
        player.jobs[i].source = workload->jobs[i];
        list_init(&player.jobs[i].runs);
    }
    must_succeed(sched_new(player.policy, &player.sched));
    if (workload->n_nodes == 0)
        put_configured_node(&player, &config->node);

    const bool is_valid = play_uses_prepare(&player, &config->node);
    if (is_valid)
        play(&player);

    for (size_t i = 0; i < workload->n_uses; i++)
        play_use_abandon(&player, &player.all_uses[i]);
    for (size_t i = 0; i < workload->n_jobs; i++)
        play_job_abandon(&player, &player.jobs[i]);
    sched_free(player.sched);
    free(player.jobs);
    json_decref(player.queue_positions);
    json_decref(player.node_positions);
    free(player.nodes);
    free(player.all_uses);
    return is_valid;
}
