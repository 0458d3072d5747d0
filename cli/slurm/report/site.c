#include "cli/slurm/report/site.h"

#include "base/text.h"
#include "cli/slurm/report/hostlist.h"
#include "cli/slurm/report/partitions.h"
#include "cli/slurm/report/task-fields.h"

bool site_load(const struct invocation *invocation, struct site *site) {
    AUTO_CLIENT struct client client = client_for(invocation);
    site->partitions = partitions_load(&client, "slurm_load_partitions", true);
    AUTO_JSON json_t *answer =
        site->partitions ? slurm_ask(&client, "slurm_load_node", "ListNodes", NULL) : NULL;
    site->nodes = json_incref(json_member(answer, "nodes"));
    return answer;
}

void site_clear(struct site *site) {
    json_decref(MOVE(site->partitions));
    json_decref(MOVE(site->nodes));
}

const struct slurm_node_state *node_slurm_state(const json_t *node) {
    static const struct slurm_node_state idle = {"idle", "idle", "IDLE", USE_IDLE};
    static const struct slurm_node_state mixed = {"mix", "mixed", "MIXED", USE_ALLOCATED};
    static const struct slurm_node_state full = {"alloc", "allocated", "ALLOCATED", USE_ALLOCATED};
    static const struct slurm_node_state draining = {"drng", "draining", "MIXED+DRAIN",
                                                     USE_ALLOCATED};
    static const struct slurm_node_state drained = {"drain", "drained", "IDLE+DRAIN", USE_OTHER};
    static const struct slurm_node_state down = {"down*", "down*", "DOWN+NOT_RESPONDING",
                                                 USE_OTHER};
    const double used = member_number(json_member(node, "used"), "cpus");
    switch (WORD_FIND(node_state_names, json_member_text(node, "state"))) {
    case NODE_ACTIVE:
        if (used < member_number(json_member(node, "capacity"), "cpus"))
            return used > 0 ? &mixed : &idle;
        return &full;
    case NODE_UNHEALTHY:
    case NODE_DECOMMISSIONING:
    case NODE_DECOMMISSIONED:
        return used > 0 ? &draining : &drained;
    default:
        return &down;
    }
}

int node_is_in_state(const json_t *node, const char *word) {
    /* Each word, with the codes that it takes in. No node is ever in the last ones. */
    static const char *const words[][2] = {
        {"idle", "idle drain"},
        {"mix", "mix drng"},
        {"mixed", "mix drng"},
        {"alloc", "alloc mix drng"},
        {"allocated", "alloc mix drng"},
        {"drain", "drain drng"},
        {"drained", "drain"},
        {"draining", "drng"},
        {"drng", "drng"},
        {"down", "down*"},
        {"no_respond", "down*"},
        {"comp", ""},
        {"completing", ""},
        {"fail", ""},
        {"future", ""},
        {"maint", ""},
        {"planned", ""},
        {"resv", ""},
        {"reserved", ""},
        {"unk", ""},
        {"unknown", ""},
        {"power_down", ""},
        {"powered_down", ""},
    };
    for (size_t i = 0; i < ARRAY_SIZE(words); i++)
        if (strcasecmp(word, words[i][0]) == 0)
            return strstr(words[i][1], node_slurm_state(node)->code) != NULL;
    return strcasecmp(word, "all") == 0 ? 1 : -EINVAL;
}

const char *node_reason(const json_t *node) {
    return member_equals(node, "state", "active")
               ? NULL
               : or_else(member_text(node, "message"), show_member(node, "state"));
}

const json_t *partition_time(const json_t *row, const char *key) {
    return json_member(json_member(json_member(row, "partition"), "settings"), key);
}

struct cell read_partition_member(const json_t *row, const struct field *field) {
    return read_member(json_member(row, "partition"), field);
}

struct cell read_node_member(const json_t *row, const struct field *field) {
    return read_member(first_node(row), field);
}

struct cell read_node_cpus(const json_t *row, const struct field *field) {
    return cell_number(whole_cpus(json_member(first_node(row), field->key)));
}

struct cell read_node_memory(const json_t *row, const struct field *field) {
    return cell_number(memory_mib(json_member(first_node(row), field->key)));
}

struct cell read_node_free_memory(const json_t *row, UNUSED const struct field *field) {
    const json_t *node = first_node(row);
    const int64_t free_mib = memory_mib(json_member(node, "capacity")) -
                             memory_mib(json_member(node, "used")) -
                             memory_mib(json_member(node, "outside_booked"));
    return cell_number(MAX(free_mib, 0));
}

struct cell read_node_gres(const json_t *row, const struct field *field) {
    return cell_text(
        show_gres(json_member(first_node(row), or_else(field->key, "capacity")), "", ':'));
}

struct cell read_node_reason(const json_t *row, UNUSED const struct field *field) {
    return cell_users_text(node_reason(first_node(row)));
}

struct cell read_nodes_listed(const json_t *row, UNUSED const struct field *field) {
    const json_t *nodes = json_member(row, "nodes");
    AUTO_JSON json_t *names = json_array();
    for (size_t i = 0; i < json_array_size(nodes); i++)
        (void)json_array_append(names, json_member(json_array_get(nodes, i), "name"));
    return cell_text(hostlist_compress(names));
}

struct cell read_nodes_counted(const json_t *row, UNUSED const struct field *field) {
    return cell_number((int64_t)json_array_size(json_member(row, "nodes")));
}
