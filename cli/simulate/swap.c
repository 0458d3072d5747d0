/* Page-outs in a replay. Each node writes one task at a time, and all that the task has booked. */
#include "cli/simulate/player.h"

static struct played_node *node_of(const struct player *player, const struct played_run *run) {
    struct sched_run_state state;
    struct sched_node_report report;
    sched_run_get_state(run->core, &state);
    sched_report_node(state.node, &report);
    return play_find_node(player, report.name);
}

static struct played_run *first_on(const struct played_node *node) {
    return LIST_FIRST(&node->paging, struct played_run, in_paging);
}

static void write_first(const struct player *player, struct played_node *node) {
    struct sched_run_state state;
    sched_run_get_state(first_on(node)->core, &state);
    node->first_paged_out_at =
        usec_add(player->now, mul_div(state.booked.amount[RESOURCE_MEMORY], USEC_PER_SEC,
                                      node->swap_bytes_per_sec));
}

void play_page_out_begin(struct player *player, struct played_run *run) {
    struct played_node *node = node_of(player, run);
    list_append(&node->paging, &run->in_paging);
    player->n_paging++;
    if (first_on(node) == run)
        write_first(player, node);
}

void play_page_out_drop(struct player *player, struct played_run *run) {
    if (list_is_empty(&run->in_paging))
        return;
    struct played_node *node = node_of(player, run);
    const bool was_first = first_on(node) == run;
    list_remove(&run->in_paging);
    player->n_paging--;
    if (was_first && first_on(node))
        write_first(player, node);
}

static size_t count_nodes_to_check(const struct player *player) {
    return player->n_paging > 0 ? json_object_size(player->node_positions) : 0;
}

void play_page_outs_finish(struct player *player) {
    for (size_t i = 0; i < count_nodes_to_check(player); i++) {
        const struct played_node *node = &player->nodes[i];
        for (struct played_run *run;
             (run = first_on(node)) && node->first_paged_out_at <= player->now;) {
            play_page_out_drop(player, run);
            sched_run_paged_out(player->sched, run->core);
            event_print(event_of_run(player, "paged-out", run));
        }
    }
}

usec_t play_page_outs_next(const struct player *player) {
    usec_t next = USEC_NEVER;
    for (size_t i = 0; i < count_nodes_to_check(player); i++)
        if (first_on(&player->nodes[i]))
            next = MIN(next, player->nodes[i].first_paged_out_at);
    return next;
}
