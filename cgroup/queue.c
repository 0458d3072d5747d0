/* Queues' groups: their names, their shares, and finding the tasks in them. */
#include "base/array.h"
#include "base/text.h"
#include "cgroup/internal.h"

#include <ctype.h>
#include <inttypes.h>

enum {
    /* Weights count only among siblings, so the largest gets the most that v2 allows and the rest
     * are in proportion: a ten-thousandth of it can be told apart on any size of machine. */
    WEIGHT_MAX = 10000,
    SHARES_PER_WEIGHT = 10,    /* about the kernel's own conversion */
    QUOTA_PER_MILLI_CPU = 100, /* microseconds of the default period of 100 ms */
    QUOTA_MIN_USEC = 1000,
    IO_WEIGHT_DEFAULT = 100,
    WEIGHTS_PER_BFQ_WEIGHT = 10,
    UNWRITTEN = -1,
};

struct queue_settings {
    int64_t weight;
    int64_t quota_usec; /* or UNLIMITED */
    int64_t low_bytes;
    int64_t io_weight;
};

struct queue_node {
    struct hash_link link;
    struct queue_node *parent; /* NULL at the first level, and if it is not listed */
    bool listed;
    bool made;
    int64_t cpus_milli;
    int64_t largest_child_milli;
    struct queue_settings wanted;
    struct queue_settings written;
    char group[];
};

static const struct queue_settings unwritten = {UNWRITTEN, UNWRITTEN, UNWRITTEN, UNWRITTEN};

/* The kernel's files have a dot in their names, which a queue's cannot, but for these. As in
 * systemd, an underscore goes before a name that would collide or that begins with one. */
static bool needs_escape(const char *name, size_t length) {
    static const char *const files[] = {"tasks", "notify_on_release", "release_agent"};
    for (size_t i = 0; i < ARRAY_SIZE(files); i++)
        if (strlen(files[i]) == length && strncmp(name, files[i], length) == 0)
            return true;
    return name[0] == '_';
}

struct group_path queue_group(const char *queue) {
    struct group_path group = group_path_format(GROUP_QUEUES);
    for (const char *name = queue; *(name += strspn(name, "./")) && *group.text;) {
        const size_t length = strcspn(name, "./");
        group = group_path_format("%s/%s%.*s", group.text, needs_escape(name, length) ? "_" : "",
                                  (int)length, name);
        name += length;
    }
    return group;
}

static bool cut_last_name(char *group) {
    char *slash = strrchr(group, '/');
    if (slash)
        *slash = '\0';
    return slash && !text_equal(group, GROUP_QUEUES);
}

static struct queue_node *find_node(const struct cgroup_tree *tree, const char *group) {
    HASH_FOREACH_MATCH (struct queue_node, node, &tree->queues, link, hash_string(group))
        if (text_equal(node->group, group))
            return node;
    return NULL;
}

static struct queue_node *get_node(struct cgroup_tree *tree, const char *group) {
    struct queue_node *node = find_node(tree, group);
    if (node)
        return node;
    const size_t size = strlen(group) + 1;
    node = calloc(1, sizeof(*node) + size);
    if (!node)
        return NULL;
    memcpy(node->group, group, size);
    node->written = unwritten;
    hash_insert(&tree->queues, &node->link, hash_string(group));
    return node;
}

static int configure_number(const struct hierarchy *hierarchy, const char *group, const char *file,
                            int64_t value) {
    return group_configure(hierarchy, group, file, group_path_format("%" PRId64, value).text);
}

static int write_weight(const struct hierarchy *cpu, const char *group, int64_t weight) {
    if (hierarchy_is_v2(cpu))
        return configure_number(cpu, group, "cpu.weight", weight);
    return configure_number(cpu, group, "cpu.shares", weight * SHARES_PER_WEIGHT);
}

static const char *quota_file(const struct hierarchy *cpu) {
    return hierarchy_is_v2(cpu) ? "cpu.max" : "cpu.cfs_quota_us";
}

static int write_quota(const struct hierarchy *cpu, const char *group, int64_t quota_usec) {
    const char *file = quota_file(cpu);
    if (quota_usec == UNLIMITED)
        return group_configure(cpu, group, file, hierarchy_is_v2(cpu) ? "max" : "-1");
    const int r = configure_number(cpu, group, file, quota_usec);
    /* v1 refuses a quota above an ancestor's. That ancestor is not ours and its limit is tighter,
     * so the refusal is harmless. */
    return r == -EINVAL && !hierarchy_is_v2(cpu) ? 0 : r;
}

/* For each quota that is written, the kernel walks all groups. Reading one is much cheaper. */
static void learn_quota(const struct hierarchy *cpu, struct queue_node *node) {
    char text[64];
    if (node->written.quota_usec != UNWRITTEN ||
        group_read(cpu, node->group, quota_file(cpu), text, sizeof(text)) < 0)
        return;
    node->written.quota_usec =
        isdigit((unsigned char)text[0]) ? strtoll(text, NULL, 10) : UNLIMITED;
}

static int write_low(const struct hierarchy *memory, const char *group, int64_t low_bytes) {
    return hierarchy_is_v2(memory) ? configure_number(memory, group, "memory.low", low_bytes) : 0;
}

/* Each file is there only if the kernel has that way of sharing a disk. */
static void write_io_weight(const struct hierarchy *io, const char *group, int64_t weight) {
    if (!hierarchy_is_v2(io))
        return;
    (void)configure_number(io, group, "io.weight", weight ?: IO_WEIGHT_DEFAULT);
    (void)configure_number(io, group, "io.bfq.weight",
                           weight ? MAX(weight / WEIGHTS_PER_BFQ_WEIGHT, 1) : IO_WEIGHT_DEFAULT);
}

static int write_changes(const struct cgroup_tree *tree, struct queue_node *node) {
    const struct hierarchy *cpu = tree->with[CONTROLLER_CPU];
    const struct hierarchy *memory = tree->with[CONTROLLER_MEMORY];
    int r = 0;
    if (cpu && node->wanted.weight != node->written.weight)
        r = write_weight(cpu, node->group, node->wanted.weight);
    if (cpu && tree->has_cpu_ceiling)
        learn_quota(cpu, node);
    if (cpu && tree->has_cpu_ceiling && node->wanted.quota_usec != node->written.quota_usec)
        r = first_error(r, write_quota(cpu, node->group, node->wanted.quota_usec));
    if (memory && node->wanted.low_bytes != node->written.low_bytes)
        r = first_error(r, write_low(memory, node->group, node->wanted.low_bytes));
    if (tree->with[CONTROLLER_IO] && node->wanted.io_weight != node->written.io_weight)
        write_io_weight(tree->with[CONTROLLER_IO], node->group, node->wanted.io_weight);
    node->written = r < 0 ? unwritten : node->wanted;
    return r;
}

static int apply_node(const struct cgroup_tree *tree, struct queue_node *node) {
    int r = 0;
    for (size_t i = 0; !node->made && i < tree->n_hierarchies; i++)
        r = first_error(r, group_make_inner(&tree->hierarchies[i], node->group));
    r = first_error(r, write_changes(tree, node));
    node->made = r == 0;
    return r;
}

static bool is_up_to_date(const struct queue_node *node) {
    return node->made && node->wanted.weight == node->written.weight &&
           node->wanted.quota_usec == node->written.quota_usec &&
           node->wanted.low_bytes == node->written.low_bytes &&
           node->wanted.io_weight == node->written.io_weight;
}

/* v1 refuses to put a parent's quota below a child's, so those that change are lifted first. True
 * if that took a system call. */
static bool lift_changing_quota(const struct cgroup_tree *tree, struct queue_node *node) {
    const struct hierarchy *cpu = tree->with[CONTROLLER_CPU];
    if (!tree->has_cpu_ceiling || hierarchy_is_v2(cpu))
        return false;
    const bool was_unknown = node->written.quota_usec == UNWRITTEN;
    learn_quota(cpu, node);
    const bool stays = node->listed && node->written.quota_usec == node->wanted.quota_usec;
    if (stays || node->written.quota_usec == UNLIMITED)
        return was_unknown;
    if (!group_has(cpu, node->group, ".") || write_quota(cpu, node->group, UNLIMITED) == 0)
        node->written.quota_usec = UNLIMITED;
    return true;
}

static bool is_task_name(const char *name) {
    return isdigit((unsigned char)name[0]) && strchr(name, '.');
}

static bool is_in_earlier_hierarchy(const struct cgroup_tree *tree, size_t position,
                                    const char *group) {
    for (size_t i = 0; i < position; i++)
        if (group_has(&tree->hierarchies[i], group, "."))
            return true;
    return false;
}

/* Adds the groups of the queues and of the tasks that this hierarchy is the first to have, each
 * queue after its parent. `tasks` may be NULL. */
static int list_groups(const struct cgroup_tree *tree, size_t position, char ***queues,
                       char ***tasks) {
    for (size_t i = 0; (*queues)[i]; i++) {
        AUTO(strings_free) char **names = NULL;
        const int r = group_children(&tree->hierarchies[position], (*queues)[i], &names);
        if (r < 0 && r != -ENOENT)
            return r;
        for (char **name = names; name && *name; name++) {
            char ***groups = is_task_name(*name) ? tasks : queues;
            const struct group_path group = group_path_format("%s/%s", (*queues)[i], *name);
            if (groups && !is_in_earlier_hierarchy(tree, position, group.text) &&
                strings_append(groups, group.text) < 0)
                return -ENOMEM;
        }
    }
    return 0;
}

static int list_all_groups(const struct cgroup_tree *tree, char ***queues, char ***tasks) {
    int r = strings_append(queues, GROUP_QUEUES);
    for (size_t i = 0; r == 0 && i < tree->n_hierarchies; i++)
        r = list_groups(tree, i, queues, tasks);
    return r;
}

static int learn_existing_queues(struct cgroup_tree *tree) {
    AUTO(strings_free) char **groups = NULL;
    int r = list_all_groups(tree, &groups, NULL);
    for (size_t i = 1; r == 0 && groups[i]; i++)
        r = get_node(tree, groups[i]) ? 0 : -ENOMEM;
    return r;
}

/* Removes `group`, then its parents, until one is listed or still holds something. */
static void prune(struct cgroup_tree *tree, struct group_path *group) {
    do {
        struct queue_node *node = find_node(tree, group->text);
        if (node && node->listed)
            return;
        for (size_t i = 0; i < tree->n_hierarchies; i++)
            if (group_remove(&tree->hierarchies[i], group->text) < 0)
                return;
    } while (cut_last_name(group->text));
}

void queue_prune_above(struct cgroup_tree *tree, const char *task_group) {
    struct group_path group = group_path_format("%s", task_group);
    /* Until the first list comes, no queue is known to be unwanted. */
    if (tree->queues.count > 0 && cut_last_name(group.text))
        prune(tree, &group);
}

static void drop_node(struct cgroup_tree *tree, struct queue_node *node) {
    struct group_path group = group_path_format("%s", node->group);
    hash_remove(&tree->queues, &node->link);
    free(node);
    prune(tree, &group);
}

static struct queue_node *list_queue(struct cgroup_tree *tree, const struct cgroup_queue *queue) {
    struct group_path group = queue_group(queue->path);
    struct queue_node *node = get_node(tree, group.text);
    if (!node)
        return NULL;
    node->listed = true;
    node->parent = cut_last_name(group.text) ? find_node(tree, group.text) : NULL;
    node->cpus_milli = queue->guaranteed_cpus_milli;
    node->largest_child_milli = 0;
    node->wanted.weight = queue->cpu_weight;
    node->wanted.io_weight = queue->io_weight;
    node->wanted.low_bytes = queue->guaranteed_memory_bytes;
    const int64_t quota_usec = mul_div(queue->ceiling_cpus_milli, QUOTA_PER_MILLI_CPU, 1);
    node->wanted.quota_usec = MAX(quota_usec, QUOTA_MIN_USEC);
    if (node->parent && node->parent->listed && node->wanted.quota_usec != UNLIMITED)
        node->wanted.quota_usec = MIN(node->wanted.quota_usec, node->parent->wanted.quota_usec);
    return node;
}

/* Sets the weights that were not given, and returns the memory that the first level is guaranteed.
 */
static int64_t weigh(struct queue_node *const *nodes, size_t n_nodes) {
    struct queue_node top = {0};
    int64_t memory_bytes = 0;
    for (size_t i = 0; i < n_nodes; i++) {
        struct queue_node *parent = nodes[i]->parent ?: &top;
        parent->largest_child_milli = MAX(parent->largest_child_milli, nodes[i]->cpus_milli);
        if (parent == &top)
            memory_bytes += nodes[i]->wanted.low_bytes;
    }
    for (size_t i = 0; i < n_nodes; i++) {
        const int64_t largest = (nodes[i]->parent ?: &top)->largest_child_milli;
        const int64_t weight =
            largest > 0 ? mul_div(nodes[i]->cpus_milli, WEIGHT_MAX, largest) : WEIGHT_MAX;
        nodes[i]->wanted.weight = nodes[i]->wanted.weight ?: MAX(weight, 1);
    }
    return memory_bytes;
}

static void plan_clear(struct queue_plan *plan) {
    free(plan->nodes);
    *plan = (struct queue_plan){0};
}

int cgroup_tree_set_queues(struct cgroup_tree *tree, const struct cgroup_queue *queues,
                           size_t n_queues) {
    int r = tree->queues.count == 0 ? learn_existing_queues(tree) : 0;
    AUTO_FREE struct queue_node **nodes =
        calloc(n_queues + tree->queues.count + 1, sizeof(struct queue_node *));
    if (!nodes)
        return -ENOMEM;
    plan_clear(&tree->plan);
    HASH_FOREACH (struct queue_node, node, &tree->queues, link)
        node->listed = false;
    size_t n_nodes = 0;
    for (size_t i = 0; i < n_queues; i++) {
        if (!*queues[i].path) /* the root is queues/ itself */
            continue;
        nodes[n_nodes] = list_queue(tree, &queues[i]);
        if (!nodes[n_nodes++])
            return -ENOMEM;
    }
    const int64_t memory_bytes = weigh(nodes, n_nodes);
    HASH_FOREACH (struct queue_node, node, &tree->queues, link)
        if (!node->listed)
            nodes[n_nodes++] = node;
    tree->plan = (struct queue_plan){.nodes = MOVE(nodes), .n_nodes = n_nodes};

    /* This passes on whatever protection the units above have been given. */
    if (tree->with[CONTROLLER_MEMORY])
        r = first_error(r, write_low(tree->with[CONTROLLER_MEMORY], GROUP_QUEUES, memory_bytes));
    return r;
}

/* Handles the plan's next queue. True if that took a system call. */
static bool advance_plan(struct cgroup_tree *tree, struct queue_plan *plan) {
    if (plan->n_lifted < plan->n_nodes)
        return lift_changing_quota(tree, plan->nodes[plan->n_lifted++]);
    struct queue_node *node = plan->nodes[plan->n_written++];
    if (!node->listed)
        drop_node(tree, node);
    else if (is_up_to_date(node))
        return false;
    else
        plan->error = first_error(plan->error, apply_node(tree, node));
    return true;
}

int cgroup_tree_write_queues(struct cgroup_tree *tree, size_t max_queues) {
    struct queue_plan *plan = &tree->plan;
    for (size_t count = 0; plan->n_written < plan->n_nodes; count += advance_plan(tree, plan))
        if (count == max_queues)
            return 1;
    const int r = plan->error;
    plan_clear(plan);
    return r;
}

int queue_restore(struct cgroup_tree *tree, const struct hierarchy *hierarchy, const char *group) {
    int r = hierarchy_make_top(hierarchy);
    for (const char *end = group + strlen(GROUP_QUEUES); r == 0 && *end;) {
        end = strchrnul(end + 1, '/');
        const struct group_path step = group_path_format("%.*s", (int)(end - group), group);
        r = group_make_inner(hierarchy, step.text);
        struct queue_node *node = find_node(tree, step.text);
        if (r == 0 && node && node->listed) {
            node->written = unwritten;
            (void)write_changes(tree,
                                node); /* may fail until the other hierarchies have the group */
            /* v1 may refuse a quota that is written out of the plan's order, so have the plan write
             * it again. */
            if (tree->plan.nodes)
                node->written = unwritten;
        }
    }
    return r;
}

void queues_free(struct cgroup_tree *tree) {
    plan_clear(&tree->plan);
    HASH_FOREACH (struct queue_node, node, &tree->queues, link) {
        hash_remove(&tree->queues, &node->link);
        free(node);
    }
    hash_clear(&tree->queues);
}

/* The reverse of queue_group(), in place. */
static const char *queue_of_group(char *group) {
    char *queue = group + strlen(GROUP_QUEUES);
    char *out = queue;
    for (const char *next = queue; *next; next++) {
        if (*next != '/') {
            *out++ = *next;
            continue;
        }
        *out++ = '.';
        if (next[1] == '_')
            next++;
    }
    *out = '\0';
    return *queue ? queue + 1 : queue;
}

int cgroup_tree_each_task(struct cgroup_tree *tree, cgroup_task_found_t *found, void *userdata) {
    AUTO(strings_free) char **queues = NULL;
    AUTO(strings_free) char **tasks = NULL;
    int r = list_all_groups(tree, &queues, &tasks);
    for (char **group = tasks; r >= 0 && group && *group; group++) {
        char *name = strrchr(*group, '/');
        *name++ = '\0';
        r = found(userdata, queue_of_group(*group), name);
    }
    return MIN(r, 0);
}
