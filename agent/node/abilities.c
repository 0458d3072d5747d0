/* What this node really enforces, and by which means. */
#include "agent/node/internal.h"

enum {
    POSITION_PRESSURE = CGROUP_ABILITY_COUNT,
    POSITION_ACCOUNTING,
    POSITION_OUTSIDE,
    POSITION_PAGE_OUT,
    POSITION_GPUS, /* from here on, only those that have advice */
};

bool node_kernel_limits_memory(const struct node *node) {
    return cgroup_tree_ability(node->tree, CGROUP_MEMORY_LIMIT).by_kernel;
}

static struct node_ability from_cgroups(const struct node *node, enum cgroup_ability_id id) {
    const struct cgroup_ability found = cgroup_tree_ability(node->tree, id);
    struct node_ability ability = {
        .name = found.name, .mechanism = found.mechanism, .advice = found.advice};
    if (!found.by_kernel && id == CGROUP_MEMORY_LIMIT)
        ability.mechanism = "polling /proc";
    if (!found.by_kernel && id == CGROUP_MEMORY_GUARANTEE)
        ability.mechanism = "admission";
    if (found.by_kernel)
        ability.enforcement = ENFORCED_BY_KERNEL;
    else
        ability.enforcement = ability.mechanism ? ENFORCED_BY_AGENT : ENFORCED_NOT;
    return ability;
}

static struct node_ability from_monitor(const char *name, const char *mechanism,
                                        const char *advice) {
    return (struct node_ability){.name = name,
                                 .enforcement = mechanism ? ENFORCED_BY_KERNEL : ENFORCED_NOT,
                                 .mechanism = mechanism,
                                 .advice = advice};
}

static struct node_ability from_outside(const struct node *node) {
    const struct outside_ability found = outside_get_ability(node->outside);
    struct node_ability ability = from_monitor("outside-use", found.mechanism, found.advice);
    if (found.mechanism && found.advice)
        ability.enforcement = ENFORCED_BY_AGENT;
    return ability;
}

static struct node_ability from_swap(struct node *node) {
    const char *advice = swap_advice(node);
    return from_monitor("page-out", advice ? NULL : "memory.reclaim", advice);
}

static bool get_gpu_ability(const struct node *node, size_t position,
                            struct node_ability *ret_ability) {
    const struct node_ability abilities[] = {
        from_monitor("outside-gpus", NULL, outside_gpu_advice(node->outside)),
        from_monitor("other-gpus", NULL, node->config->node.gpu_advice),
    };
    for (size_t i = 0; i < ARRAY_SIZE(abilities); i++)
        if (abilities[i].advice && position-- == 0) {
            *ret_ability = abilities[i];
            return true;
        }
    return false;
}

bool node_get_ability(struct node *node, size_t position, struct node_ability *ret_ability) {
    if (position < CGROUP_ABILITY_COUNT)
        *ret_ability = from_cgroups(node, (enum cgroup_ability_id)position);
    else if (position == POSITION_PRESSURE)
        *ret_ability = from_monitor("memory-pressure", pressure_watch_mechanism(node->pressure),
                                    pressure_watch_advice(node->pressure));
    else if (position == POSITION_ACCOUNTING)
        *ret_ability = from_monitor("process-accounting", taskstats_mechanism(node->taskstats),
                                    taskstats_advice(node->taskstats));
    else if (position == POSITION_OUTSIDE)
        *ret_ability = from_outside(node);
    else if (position == POSITION_PAGE_OUT)
        *ret_ability = from_swap(node);
    else
        return get_gpu_ability(node, position - POSITION_GPUS, ret_ability);
    return true;
}

const char *node_cgroup_layout(const struct node *node) {
    return cgroup_tree_layout(node->tree);
}
