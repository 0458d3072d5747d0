#include "agent/api/outside-holders.h"

#include "base/array.h"
#include "base/text.h"
#include "model/queue-path.h"
#include "sched/outside.h"

const char *holder_kind_text(enum holder_kind kind) {
    return kind == HOLDER_USER ? "user" : kind == HOLDER_UNIT ? "unit" : "system";
}

static bool is_wanted(const struct outside_holder *holder, const char *queue) {
    return (holder->cpus_milli > 0 || holder->memory_bytes > 0 || holder->gpus != 0) &&
           (!queue || (holder->queue && queue_path_is_within(holder->queue, queue)));
}

static struct holder_total total_of(const struct outside_holder *holder, int gpu) {
    struct holder_total total = {holder->kind, holder->name, holder->queue, {{0}}};
    total.used.amount[RESOURCE_CPUS] = holder->cpus_milli;
    total.used.amount[RESOURCE_MEMORY] = holder->memory_bytes;
    if (gpu >= 0)
        total.used.amount[gpu] = (int64_t)__builtin_popcountll(holder->gpus) * MILLI;
    return total;
}

static int compare_holders(const void *a, const void *b) {
    const struct holder_total *left = a;
    const struct holder_total *right = b;
    if (left->kind != right->kind)
        return COMPARE(left->kind, right->kind);
    const int order = strcmp(left->name, right->name);
    return order != 0 ? order
                      : strcmp(left->queue ? left->queue : "", right->queue ? right->queue : "");
}

static void merge_equals(struct holder_totals *totals) {
    if (totals->count == 0)
        return;
    qsort(totals->all, totals->count, sizeof(*totals->all), compare_holders);
    struct holder_total *last = totals->all;
    for (size_t i = 1; i < totals->count; i++) {
        if (compare_holders(last, &totals->all[i]) != 0)
            *++last = totals->all[i];
        else
            for (int r = 0; r < RESOURCE_MAX; r++)
                last->used.amount[r] += totals->all[i].used.amount[r];
    }
    totals->count = (size_t)(last - totals->all) + 1;
}

int holder_totals_gather(const struct controller *controller, const struct host *host,
                         const char *queue, struct holder_totals *ret_totals) {
    const int gpu = resource_find(controller_resource_names(controller), "gpu");
    AUTO_FREE struct holder_total *all = NULL;
    size_t count = 0;
    size_t capacity = 0;
    LIST_FOREACH (const struct host, each, controller_hosts(controller), link) {
        if (host ? each != host : each->scheduled_state != NODE_ACTIVE)
            continue;
        const struct outside_use *use = sched_node_outside(each->scheduled);
        if (ARRAY_RESERVE(all, capacity, count + use->n_holders) < 0)
            return -ENOMEM;
        for (size_t i = 0; i < use->n_holders; i++)
            if (is_wanted(&use->holders[i], queue))
                all[count++] = total_of(&use->holders[i], gpu);
    }
    *ret_totals = (struct holder_totals){MOVE(all), count};
    merge_equals(ret_totals);
    return 0;
}

static int compare_amounts(const void *a, const void *b, void *userdata) {
    const int resource = *(const int *)userdata;
    const int64_t left = ((const struct holder_total *)a)->used.amount[resource];
    const int64_t right = ((const struct holder_total *)b)->used.amount[resource];
    return left != right ? COMPARE(right, left) : compare_holders(a, b);
}

void holder_totals_sort(struct holder_totals *totals, int resource) {
    if (totals->count > 0)
        qsort_r(totals->all, totals->count, sizeof(*totals->all), compare_amounts, &resource);
}

json_t *holder_totals_json(struct holder_totals *totals, const struct resource_names *names,
                           size_t limit) {
    AUTO_JSON json_t *holders = json_array();
    holder_totals_sort(totals, RESOURCE_MEMORY);
    for (size_t i = 0; i < MIN(totals->count, limit); i++) {
        const struct holder_total *total = &totals->all[i];
        const struct json_field fields[] = {
            {"kind", json_string(holder_kind_text(total->kind))},
            {"name", json_from_bytes(total->name)},
            {"queue", json_from_bytes(total->queue)},
            {"used", json_from_resources(names, &total->used)},
        };
        if (json_array_append_new(holders, JSON_FROM_FIELDS(fields)) < 0)
            return NULL;
    }
    return MOVE(holders);
}
