#include "cli/client/client.h"
#include "cli/format/output.h"
#include "cli/format/table.h"
#include "cli/format/values.h"
#include "cli/verbs/drain.h"
#include "cli/verbs/verbs.h"

enum {
    STATE_COLUMN = 1,
};

static const struct column columns[] = {
    {"NODE", 0},
    {"STATE", 0},
    {"CPUS", COLUMN_RIGHT},
    {"MEMORY", COLUMN_RIGHT},
    {"OTHER", COLUMN_IF_USED | COLUMN_TRUNCATE},
    {"OUTSIDE", COLUMN_IF_USED | COLUMN_TRUNCATE},
    {"IN NO QUEUE", COLUMN_IF_USED | COLUMN_EXTRA},
    {"NOTES", COLUMN_IF_USED | COLUMN_TRUNCATE},
};

static const char *show_use(const json_t *node, const char *name) {
    return scratch_format("%s/%s", show_amount(json_member(node, "used"), name),
                          show_amount(json_member(node, "capacity"), name));
}

static const char *show_others(const json_t *node) {
    const char *list = NULL;
    const char *name;
    const json_t *amount;
    json_object_foreach (json_member(node, "capacity"), name, amount)
        if (strcmp(name, "cpus") != 0 && strcmp(name, "memory") != 0)
            list = list_with(list, scratch_format("%s %s", show_use(node, name), name));
    return list;
}

/* With the unit or user that has most of its memory. */
static const char *show_without_queue(const json_t *node) {
    const char *amounts = show_resources(json_member(node, "outside_without_queue"));
    size_t i;
    const json_t *holder;
    json_array_foreach (json_member(node, "outside_holders"), i, holder)
        if (amounts && !json_member(holder, "queue"))
            return scratch_format("%s (most: %s)", amounts, show_member(holder, "name"));
    return amounts;
}

static const char *show_notes(const json_t *node, bool is_alone) {
    const char *list = member_is_true(node, "leader") && !is_alone ? "leader" : NULL;
    list = list_with(list, member_is_true(node, "short_of_memory") ? "short of memory" : NULL);
    list = list_with(list, member_is_true(node, "config_differs") ? "configuration differs" : NULL);
    list = list_with(list, member_is_true(node, "config_refused") ? "configuration refused" : NULL);
    return list_with(list_with(list, member_text(node, "message")), show_planned_drain(node));
}

static int run_nodes(const struct invocation *invocation) {
    AUTO_CLIENT struct client client = client_for(invocation);
    AUTO_JSON json_t *answer = client_call(&client, "ListNodes", NULL);
    if (!answer)
        return EXIT_FAILURE;
    const json_t *nodes = json_member(answer, "nodes");
    if (option_given(invocation, "json"))
        return print_json(nodes);

    AUTO(table_free) struct table *table = table_new(columns, ARRAY_SIZE(columns));
    size_t i;
    const json_t *node;
    json_array_foreach (nodes, i, node) {
        struct table_row *row =
            TABLE_ADD(table, NULL, member_text(node, "name"), member_text(node, "state"),
                      show_use(node, "cpus"), show_use(node, "memory"), show_others(node),
                      show_resources(json_member(node, "outside")), show_without_queue(node),
                      show_notes(node, json_array_size(nodes) == 1));
        table_color(row, STATE_COLUMN,
                    member_equals(node, "state", "active") ? "green"
                    : node_is_drained(node)                ? "brown"
                                                           : "red");
    }
    table_print(table);
    if (isatty(STDOUT_FILENO))
        print_drains(nodes); /* since the notes may have been cut short */
    return EXIT_SUCCESS;
}

const struct verb verb_nodes = {
    .name = "nodes",
    .reports = true,
    .summary = "List the machines, with what is booked of their capacity",
    .example = "capsched nodes",
    .run = run_nodes,
};
