/* scontrol show, for all but jobs and steps. */
#include "base/text.h"
#include "cli/slurm/report/hostlist.h"
#include "cli/slurm/report/scontrol.h"
#include "cli/slurm/report/site.h"
#include "model/limits.h"

#include <ctype.h>
#include <time.h>

/* Every key has a capital, and tools search for keys anywhere in the text. */
static void print_value(struct cell cell) {
    bool may_end_key = false;
    for (const char *text = scratch_keep(text_escape(cell.text)); *text; text++) {
        if (cell.is_users && may_end_key && *text == '=')
            (void)fputs("\\x3d", stdout);
        else
            (void)putchar(*text);
        may_end_key = isupper((unsigned char)*text) ||
                      (may_end_key && (isalpha((unsigned char)*text) || *text == '_'));
    }
}

void record_print(const struct invocation *invocation, const struct field *const *lines,
                  const json_t *row) {
    const bool is_one_line = option_given(invocation, "oneliner");
    const size_t mark = scratch_mark();
    for (const char *separator = ""; *lines; lines++) {
        for (const struct field *field = *lines; field->name; field++) {
            if (!field->absent && !field->read(row, field).text)
                continue;
            printf("%s%s=", separator, field->name);
            print_value(field_read(field, row));
            separator = " ";
        }
        separator = is_one_line ? " " : "\n   ";
    }
    (void)fputs(is_one_line ? "\n" : "\n\n", stdout);
    scratch_release(mark);
}

static struct cell read_is_default(const json_t *row, UNUSED const struct field *field) {
    return cell_text(member_is_true(json_member(row, "partition"), "default") ? "YES" : "NO");
}

static struct cell read_partition_state(const json_t *row, UNUSED const struct field *field) {
    return cell_text(member_equals(json_member(row, "partition"), "state", "running") ? "UP"
                                                                                      : "DRAIN");
}

static struct cell read_partition_clock(const json_t *row, const struct field *field) {
    const json_t *seconds = partition_time(row, field->key);
    return seconds ? cell_clock((int64_t)json_number_value(seconds)) : cell_text(NULL);
}

static struct cell read_total_cpus(const json_t *row, UNUSED const struct field *field) {
    const json_t *nodes = json_member(row, "nodes");
    int64_t total = 0;
    for (size_t i = 0; i < json_array_size(nodes); i++)
        total += whole_cpus(json_member(json_array_get(nodes, i), "capacity"));
    return cell_number(total);
}

static const struct field *const partition_lines[] = {
    RECORD_LINE({"PartitionName", PARTITION_MEMBER("path")}),
    RECORD_LINE({"AllowAccounts", ALWAYS("ALL")}, {"AllowQos", ALWAYS("ALL")}),
    RECORD_LINE({"AllocNodes", ALWAYS("ALL")}, {"Default", .read = read_is_default},
                {"QoS", ALWAYS("N/A")}),
    RECORD_LINE(
        {"DefaultTime", .read = read_partition_clock, .key = "default_time", .absent = "NONE"},
        {"Hidden", ALWAYS("NO")}),
    RECORD_LINE({"MaxNodes", ALWAYS("1")},
                {"MaxTime", .read = read_partition_clock, .key = "max_time", .absent = "UNLIMITED"},
                {"MinNodes", ALWAYS("0")}, {"MaxCPUsPerNode", ALWAYS("UNLIMITED")}),
    RECORD_LINE({"Nodes", NODES_LISTED}),
    RECORD_LINE({"State", .read = read_partition_state}, {"TotalCPUs", .read = read_total_cpus},
                {"TotalNodes", NODES_COUNTED}),
    NULL,
};

static struct cell read_state_flags(const json_t *row, UNUSED const struct field *field) {
    return cell_text(node_slurm_state(first_node(row))->flags);
}

static struct cell read_node_tres(const json_t *row, const struct field *field) {
    return cell_text(show_tres(json_member(first_node(row), field->key), ""));
}

static const struct field *const node_lines[] = {
    RECORD_LINE({"NodeName", NODE_MEMBER("name")}, {"CoresPerSocket", ALWAYS("1")}),
    RECORD_LINE({"CPUAlloc", NODE_CPUS("used")}, {"CPUEfctv", NODE_CPUS("capacity")},
                {"CPUTot", NODE_CPUS("capacity")}, {"CPULoad", ALWAYS("N/A")}),
    RECORD_LINE({"AvailableFeatures", ALWAYS("(null)")}),
    RECORD_LINE({"ActiveFeatures", ALWAYS("(null)")}),
    RECORD_LINE({"Gres", NODE_GRES}),
    RECORD_LINE({"NodeAddr", NODE_MEMBER("name")}, {"NodeHostName", NODE_MEMBER("name")},
                {"Version", ALWAYS(SLURM_VERSION)}),
    RECORD_LINE({"RealMemory", NODE_MEMORY("capacity")}, {"AllocMem", NODE_MEMORY("used")},
                {"FreeMem", .read = read_node_free_memory}, {"Sockets", NODE_CPUS("capacity")},
                {"Boards", ALWAYS("1")}),
    RECORD_LINE({"State", .read = read_state_flags}, {"ThreadsPerCore", ALWAYS("1")},
                {"TmpDisk", ALWAYS("0")}, {"Weight", ALWAYS("1")}),
    RECORD_LINE({"Partitions", .read = read_member, .key = "partitions"}),
    RECORD_LINE({"CfgTRES", .read = read_node_tres, .key = "capacity"}),
    RECORD_LINE({"AllocTRES", .read = read_node_tres, .key = "used"}),
    RECORD_LINE({"Reason", .read = read_node_reason}),
    NULL,
};

static int show_partitions(const struct invocation *invocation, char *const *words) {
    AUTO_SITE struct site site = {0};
    if (!site_load(invocation, &site))
        return EXIT_FAILURE;
    bool has_shown = false;
    size_t i;
    json_t *partition;
    json_array_foreach (site.partitions, i, partition) {
        if (words[0] && !partition_is_called(partition, words[0]))
            continue;
        AUTO_JSON json_t *row = json_pack("{sO sO}", "partition", partition, "nodes", site.nodes);
        record_print(invocation, partition_lines, row);
        has_shown = true;
    }
    if (!has_shown && words[0])
        print_line("Partition %s not found", words[0]);
    return has_shown ? EXIT_SUCCESS : EXIT_FAILURE;
}

static json_t *expand(const char *list) {
    json_t *names = hostlist_expand(list);
    if (!names)
        (void)slurm_error("Invalid hostlist: %s", list);
    return names;
}

static int show_nodes(const struct invocation *invocation, char *const *words) {
    AUTO_JSON json_t *missing = words[0] ? expand(words[0]) : NULL;
    AUTO_SITE struct site site = {0};
    if ((words[0] && !missing) || !site_load(invocation, &site))
        return EXIT_FAILURE;
    const char *paths = NULL;
    size_t i;
    json_t *item;
    json_array_foreach (site.partitions, i, item)
        paths = text_joined(paths, ",", show_member(item, "path"));
    AUTO_JSON json_t *shown = json_array();
    json_array_foreach (site.nodes, i, item) {
        if (missing && !list_has(missing, show_member(item, "name")))
            continue;
        AUTO_JSON json_t *row =
            json_pack("{so s[O]}", "partitions", json_from_bytes(paths), "nodes", item);
        record_print(invocation, node_lines, row);
        (void)json_array_append(shown, json_member(item, "name"));
    }
    int status = EXIT_SUCCESS;
    json_array_foreach (missing, i, item) {
        if (!list_has(shown, show_json(item))) {
            print_line("Node %s not found", show_json(item));
            status = EXIT_FAILURE;
        }
    }
    return status;
}

static int show_hostnames(UNUSED const struct invocation *invocation, char *const *words) {
    const char *list =
        or_else(words[0], or_else(getenv("SLURM_JOB_NODELIST"), getenv("SLURM_NODELIST")));
    if (!list)
        return slurm_error("host list is empty");
    AUTO_JSON json_t *names = expand(list);
    for (size_t i = 0; i < json_array_size(names); i++)
        print_line("%s", show_json(json_array_get(names, i)));
    return names ? EXIT_SUCCESS : EXIT_FAILURE;
}

static int show_hostlist(UNUSED const struct invocation *invocation, char *const *words) {
    if (!words[0])
        return slurm_error("host list is empty");
    AUTO_JSON json_t *names = expand(words[0]);
    if (names)
        print_line("%s", hostlist_compress(names));
    return names ? EXIT_SUCCESS : EXIT_FAILURE;
}

/* Tools ask this often, also inside jobs, so it does without the agent. */
static int show_config(UNUSED const struct invocation *invocation, UNUSED char *const *words) {
    const char *const settings[][2] = {
        {"AccountingStorageEnforce", "none"},
        {"AccountingStorageType", "accounting_storage/slurmdbd"},
        {"ClusterName", SLURM_CLUSTER},
        {"JobRequeue", "1"},
        {"MaxArraySize", cell_number(LIMIT_ARRAY_TASKS).text},
        {"MinJobAge", scratch_format("%d sec", MIN_JOB_AGE_SECONDS)},
        {"PreemptMode", "REQUEUE"},
        {"SelectType", "select/cons_tres"},
        {"SelectTypeParameters", "CR_CPU_MEMORY"},
        {"SLURM_VERSION", SLURM_VERSION},
    };
    print_line("Configuration data as of %s", cell_moment((double)time(NULL)).text);
    for (size_t i = 0; i < ARRAY_SIZE(settings); i++)
        print_line("%-23s = %s", settings[i][0], settings[i][1]);
    return EXIT_SUCCESS;
}

static int show_reservations(UNUSED const struct invocation *invocation,
                             UNUSED char *const *words) {
    print_line("No reservations in the system");
    return EXIT_SUCCESS;
}

int control_show(const struct invocation *invocation, char *const *words) {
    static const struct {
        const char *keyword;
        size_t least_length;
        control_fn *show;
    } entities[] = {
        {"jobs", 1, control_show_job},      {"jobid", 1, control_show_job},
        {"partitions", 1, show_partitions}, {"partitionname", 1, show_partitions},
        {"nodes", 1, show_nodes},           {"nodename", 1, show_nodes},
        {"hostnames", 5, show_hostnames},   {"hostlist", 5, show_hostlist},
        {"config", 1, show_config},         {"reservations", 1, show_reservations},
        {"steps", 1, control_show_step},
    };
    if (!words[0])
        return slurm_error("too few arguments for keyword:show");
    /* The name may follow an equals sign. */
    char *name = scratch_format("%s", words[0]);
    const char *entity = strsep(&name, "=");
    if (words[1] && (name || words[2]))
        return slurm_error("too many arguments for keyword:show");
    for (size_t i = 0; i < ARRAY_SIZE(entities); i++)
        if (is_keyword(entity, entities[i].keyword, entities[i].least_length))
            return entities[i].show(invocation, (char *[]){name ? name : words[1], NULL});
    return slurm_error("invalid entity:%s for keyword:show", entity);
}
