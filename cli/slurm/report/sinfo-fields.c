#include "cli/slurm/report/site.h"
#include "cli/slurm/report/tables.h"
#include "cli/slurm/report/task-fields.h"
#include "cli/slurm/syntax/command.h"

#include <ctype.h>

static struct cell read_partition(const json_t *row, UNUSED const struct field *field) {
    const json_t *partition = json_member(row, "partition");
    return cell_text(scratch_format("%s%s", show_member(partition, "path"),
                                    member_is_true(partition, "default") ? "*" : ""));
}

static struct cell read_availability(const json_t *row, UNUSED const struct field *field) {
    return cell_text(member_equals(json_member(row, "partition"), "state", "running") ? "up"
                                                                                      : "drain");
}

static struct cell read_partition_time(const json_t *row, const struct field *field) {
    const json_t *seconds = partition_time(row, field->key);
    return seconds ? cell_duration((int64_t)json_number_value(seconds))
                   : (struct cell){.rank = __builtin_inf()};
}

/* With a key, its long name. */
static struct cell read_node_state(const json_t *row, const struct field *field) {
    const struct slurm_node_state *state = node_slurm_state(first_node(row));
    return cell_text(!first_node(row) ? "n/a" : field->key ? state->name : state->code);
}

static struct cell read_complete_state(const json_t *row, UNUSED const struct field *field) {
    char *flags =
        scratch_format("%s", first_node(row) ? node_slurm_state(first_node(row))->flags : "n/a");
    for (char *letter = flags; *letter; letter++)
        *letter = (char)tolower((unsigned char)*letter);
    return cell_text(flags);
}

static struct cell read_layout(const json_t *row, const struct field *field) {
    return cell_text(scratch_format("%s:1:1", read_node_cpus(row, field).text));
}

static struct cell show_uses(const int64_t counts[USE_COUNT], bool is_brief) {
    const char *brief =
        scratch_format("%" PRId64 "/%" PRId64, counts[USE_ALLOCATED], counts[USE_IDLE]);
    const int64_t total = counts[USE_ALLOCATED] + counts[USE_IDLE] + counts[USE_OTHER];
    return cell_text(
        is_brief ? brief
                 : scratch_format("%s/%" PRId64 "/%" PRId64, brief, counts[USE_OTHER], total));
}

/* With a key, only those allocated and idle. */
static struct cell read_node_uses(const json_t *row, const struct field *field) {
    const json_t *nodes = json_member(row, "nodes");
    int64_t counts[USE_COUNT] = {0};
    for (size_t i = 0; i < json_array_size(nodes); i++)
        counts[node_slurm_state(json_array_get(nodes, i))->use]++;
    return show_uses(counts, field->key);
}

static struct cell read_cpu_uses(const json_t *row, UNUSED const struct field *field) {
    int64_t counts[USE_COUNT] = {0};
    size_t i;
    const json_t *node;
    json_array_foreach (json_member(row, "nodes"), i, node) {
        const int64_t used = whole_cpus(json_member(node, "used"));
        const int64_t spare = whole_cpus(json_member(node, "capacity")) - used;
        counts[USE_ALLOCATED] += used;
        counts[node_reason(node) ? USE_OTHER : USE_IDLE] += MAX(spare, 0);
    }
    return show_uses(counts, false);
}

const struct field sinfo_fields[] = {
    {"AllocMem", 0, "ALLOCMEM", NODE_MEMORY("used")},
    {"AllocNodes", 'S', "ALLOCNODES", ALWAYS("all")},
    {"Available", 'a', "AVAIL", .read = read_availability},
    {"Cluster", 'V', "CLUSTER", ALWAYS(SLURM_CLUSTER)},
    {"Comment", 0, "COMMENT", ALWAYS("")},
    {"Cores", 'Y', "CORES", ALWAYS("1")},
    {"CPUs", 'c', "CPUS", NODE_CPUS("capacity")},
    {"CPUsLoad", 'O', "CPU_LOAD", ALWAYS("N/A")},
    {"CPUsState", 'C', "CPUS(A/I/O/T)", .read = read_cpu_uses, .is_total = true},
    {"DefaultTime", 'L', "DEFAULTTIME", .read = read_partition_time, .key = "default_time",
     .absent = "n/a"},
    {"Disk", 'd', "TMP_DISK", ALWAYS("0")},
    {"Extra", 0, "EXTRA", ALWAYS("")},
    {"Features", 'f', "AVAIL_FEATURES", ALWAYS("(null)")},
    {"features_act", 'b', "ACTIVE_FEATURES", ALWAYS("(null)")},
    {"FreeMem", 'e', "FREE_MEM", .read = read_node_free_memory},
    {"Gres", 'G', "GRES", NODE_GRES},
    {"GresUsed", 0, "GRES_USED", NODE_GRES, .key = "used"},
    {"Groups", 'g', "GROUPS", ALWAYS("all")},
    {"MaxCPUsPerNode", 'B', "MAX_CPUS_PER_NODE", ALWAYS("UNLIMITED")},
    {"Memory", 'm', "MEMORY", NODE_MEMORY("capacity")},
    {"NodeAddr", 'o', "NODE_ADDR", NODE_MEMBER("name")},
    {"NodeAI", 'A', "NODES(A/I)", .read = read_node_uses, .key = "brief", .is_total = true},
    {"NodeAIOT", 'F', "NODES(A/I/O/T)", .read = read_node_uses, .is_total = true},
    {"NodeHost", 'n', "HOSTNAMES", NODE_MEMBER("name")},
    {"NodeList", 'N', "NODELIST", NODES_LISTED},
    {"Nodes", 'D', "NODES", NODES_COUNTED},
    {"OverSubscribe", 'h', "OVERSUBSCRIBE", ALWAYS("NO")},
    {"Partition", 'P', "PARTITION", .read = read_partition},
    {"PartitionName", 'R', "PARTITION", PARTITION_MEMBER("path")},
    {"Port", 0, "PORT", ALWAYS("")},
    {"PreemptMode", 'M', "PREEMPT_MODE", ALWAYS("REQUEUE")},
    {"Priority", 0, "PRIO_TIER", ALWAYS("1")},
    {"PriorityJobFactor", 'I', "PRIO_JOB_FACTOR", ALWAYS("1")},
    {"PriorityTier", 'p', "PRIO_TIER", ALWAYS("1")},
    {"Reason", 'E', "REASON", .read = read_node_reason, .absent = "none"},
    {"Root", 'r', "ROOT", ALWAYS("no")},
    {"Size", 's', "JOB_SIZE", ALWAYS("1")},
    {"SocketCoreThread", 'z', "S:C:T", .read = read_layout, .key = "capacity"},
    {"Sockets", 'X', "SOCKETS", NODE_CPUS("capacity")},
    {"StateCompact", 't', "STATE", .read = read_node_state},
    {"StateComplete", 0, "STATECOMPLETE", .read = read_complete_state},
    {"StateLong", 'T', "STATE", .read = read_node_state, .key = "long"},
    {"Threads", 'Z', "THREADS", ALWAYS("1")},
    {"Time", 'l', "TIMELIMIT", .read = read_partition_time, .key = "max_time",
     .absent = "infinite"},
    {"TimeStamp", 'H', "TIMESTAMP", ALWAYS("Unknown")},
    {"User", 'u', "USER", ALWAYS("Unknown")},
    {"UserLong", 'U', "USER", ALWAYS("Unknown")},
    {"Version", 'v', "VERSION", ALWAYS(SLURM_VERSION)},
    {"Weight", 'w', "WEIGHT", ALWAYS("1")},
    {0},
};
