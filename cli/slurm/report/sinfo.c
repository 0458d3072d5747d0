#include "cli/slurm/report/hostlist.h"
#include "cli/slurm/report/listing.h"
#include "cli/slurm/report/partitions.h"
#include "cli/slurm/report/site.h"
#include "cli/slurm/report/tables.h"

static const char *default_format(const struct invocation *invocation) {
    const bool is_long = option_given(invocation, "long");
    if (option_given(invocation, "summarize"))
        return "%#P %.5a %.10l %.16F %N";
    if (option_given(invocation, "list-reasons"))
        return is_long ? "%20E %12U %19H %6t %N" : "%20E %9u %19H %N";
    if (option_given(invocation, "Node"))
        return is_long ? "%#9N %.6D %.#P %.11T %4c %.8z %.6m %.8d %.6w %.8f %20E"
                       : "%#9N %.6D %.#P %6t";
    return is_long ? "%#P %.5a %.10l %.10s %.4r %.8h %.10g %.6D %.11T %N"
                   : "%#P %.5a %.10l %.6D %.6t %N";
}

/* 1 or 0, or negative after saying why. */
static int takes_node(const struct invocation *invocation, const json_t *names,
                      const json_t *node) {
    const char *states = option_value(invocation, "states");
    AUTO_JSON json_t *words = comma_list(or_else(states, "all"));
    bool has_state = false;
    for (size_t i = 0; i < json_array_size(words); i++) {
        const int r = node_is_in_state(node, show_json(json_array_get(words, i)));
        if (r < 0)
            return -slurm_error("Invalid node state: %s", show_json(json_array_get(words, i)));
        has_state |= r > 0;
    }
    const bool is_down = node_is_in_state(node, "down") > 0;
    return has_state && (!names || list_has(names, show_member(node, "name"))) &&
           !option_given(invocation, is_down ? "responding" : "dead") &&
           (node_reason(node) || !option_given(invocation, "list-reasons"));
}

static bool keep_chosen_nodes(const struct invocation *invocation, json_t *nodes) {
    const char *list = option_value(invocation, "nodes");
    AUTO_JSON json_t *names = list ? hostlist_expand(list) : NULL;
    if (list && !names)
        return !slurm_error("Invalid node list: %s", list);
    for (size_t i = json_array_size(nodes); i-- > 0;) {
        const int r = takes_node(invocation, names, json_array_get(nodes, i));
        if (r < 0)
            return false;
        if (r == 0)
            (void)json_array_remove(nodes, i);
    }
    return true;
}

/* Nodes share a row if all that it shows of them, but for totals, is the same. */
static const char *likeness(const struct layout *layout, const json_t *row) {
    const char *text = "";
    for (size_t i = 0; i < layout->n_columns; i++)
        if (!layout->columns[i].field->is_total)
            text = text_joined(text, "\n", field_read(layout->columns[i].field, row).text);
    return text;
}

static void add_node(json_t *rows_by_likeness, const struct layout *layout, json_t *partition,
                     json_t *node, bool is_apart) {
    const size_t mark = scratch_mark();
    AUTO_JSON json_t *row = json_pack("{sO s[O*]}", "partition", partition, "nodes", node);
    const char *key = is_apart ? scratch_format("%zu", json_object_size(rows_by_likeness))
                               : likeness(layout, row);
    json_t *nodes = json_member(json_member(rows_by_likeness, key), "nodes");
    size_t i = 0;
    while (i < json_array_size(nodes) && json_array_get(nodes, i) != node)
        i++;
    if (!nodes)
        (void)json_object_set_nocheck(rows_by_likeness, key, row);
    else if (node && i == json_array_size(nodes))
        (void)json_array_append(nodes, node);
    scratch_release(mark);
}

static json_t *make_rows(const struct invocation *invocation, const struct site *site,
                         const struct layout *layout) {
    const char *list = option_value(invocation, "partition");
    AUTO_JSON json_t *names = list ? comma_list(list) : NULL;
    const bool is_by_node = option_given(invocation, "Node");
    const bool shows_empty = !is_by_node && !option_given(invocation, "list-reasons");
    AUTO_JSON json_t *rows_by_likeness = json_object();
    size_t i;
    json_t *item;
    json_array_foreach (site->partitions, i, item) {
        if (names && !partition_is_any_of(item, names))
            continue;
        for (size_t k = 0; k < MAX(json_array_size(site->nodes), shows_empty); k++)
            add_node(rows_by_likeness, layout, item, json_array_get(site->nodes, k), is_by_node);
    }
    json_t *rows = json_array();
    const char *key;
    json_object_foreach (rows_by_likeness, key, item)
        (void)json_array_append(rows, item);
    return rows;
}

static int list_partitions(const struct invocation *invocation) {
    const struct listing_formats formats = {sinfo_fields, "node", default_format(invocation),
                                            option_given(invocation, "Node") ? "N" : ""};
    AUTO_LAYOUT struct layout layout = {0};
    AUTO_LAYOUT struct layout order = {0};
    AUTO_SITE struct site site = {0};
    if (!listing_read_formats(invocation, &formats, &layout, &order) ||
        !site_load(invocation, &site) || !keep_chosen_nodes(invocation, site.nodes))
        return EXIT_FAILURE;
    AUTO_JSON json_t *rows = make_rows(invocation, &site, &layout);
    layout_sort(&order, rows);
    listing_print(invocation, &layout, rows);
    return EXIT_SUCCESS;
}

static int run_sinfo(const struct invocation *invocation) {
    if (!option_given(invocation, "reservation"))
        return listing_repeat(invocation, list_partitions);
    if (!option_given(invocation, "noheader"))
        print_line("No reservations in the system");
    return EXIT_SUCCESS;
}

static const struct slurm_option options[] = {
    {.option = {"dead", 'd', NULL, "Only nodes that do not answer"}},
    {{"format", 'o', "FORMAT", "Columns by letter, as in '%P %.6D'"}, .variable = "FORMAT"},
    {.option = {"Format", 'O', "FORMAT", "Columns by name, as in Partition,Nodes:6"}},
    {.option = {"iterate", 'i', "SECONDS", "List again and again"}},
    {.option = {"list-reasons", 'R', NULL, "Why nodes are out of service"}},
    {.option = {"long", 'l', NULL, "More columns"}},
    {.option = {"Node", 'N', NULL, "A line for each node in each partition"}},
    {.option = {"nodes", 'n', "LIST", "Only these nodes"}},
    {.option = {"noheader", 'h', NULL, "Leave out the titles"}},
    {{"partition", 'p', "LIST", "Only these queues"}, .variable = "PARTITION"},
    {.option = {"responding", 'r', NULL, "Only nodes that answer"}},
    {{"sort", 'S', "FIELDS", "The order, as in P,-t"}, .variable = "SORT"},
    {.option = {"states", 't', "LIST", "Only nodes in these states"}},
    {.option = {"summarize", 's', NULL, "A line for each partition"}},
    {.option = {"reservation", 'T', NULL, NULL}},
    {.option = {"clusters", 'M', "LIST", NULL}},
    /* With one cluster, nothing hidden and nothing approximate, these change nothing. */
    {.option = {"all", 'a', NULL, NULL}},
    {.option = {"exact", 'e', NULL, NULL}},
    {.option = {"federation", 0, NULL, NULL}},
    {.option = {"hide", 0, NULL, NULL}},
    {.option = {"local", 0, NULL, NULL}},
    {.option = {"noconvert", 0, NULL, NULL}},
    {.option = {"verbose", 'v', NULL, NULL}},
    {{0}, NULL, NULL},
};

const struct slurm_command command_sinfo = {
    .name = "sinfo",
    .summary = "List the queues, as partitions, and their nodes",
    .variable_prefix = "SINFO_",
    .options = {options},
    .run = run_sinfo,
};
