#include "cli/client.h"
#include "cli/output.h"
#include "cli/shown.h"
#include "cli/table.h"
#include "cli/verbs.h"

static void print_counts(const json_t *operations) {
    static const struct column columns[] = {
        {"OPERATION", 0},
        {"TOTAL", COLUMN_RIGHT},
        {"LAST RUN", COLUMN_RIGHT},
        {"RESOURCES IN LAST RUN", COLUMN_TRUNCATE},
    };
    AUTO(table_free) struct table *table = table_new(columns, ARRAY_SIZE(columns));
    size_t i;
    const json_t *operation;
    json_array_foreach (operations, i, operation) {
        TABLE_ADD(table, NULL, member_text(operation, "name"), member_text(operation, "total"),
                  member_text(operation, "last_run_count"),
                  resources_shown(json_member(operation, "last_run_resources")));
    }
    table_print(table);
}

static void print_latest(const json_t *operations) {
    static const struct column columns[] = {
        {"LATEST", 0},
        {"TIME", 0},
        {"TASK", 0},
        {"QUEUE", COLUMN_TRUNCATE},
        {"NODE", COLUMN_TRUNCATE},
    };
    AUTO(table_free) struct table *table = table_new(columns, ARRAY_SIZE(columns));
    size_t i;
    const json_t *operation;
    json_array_foreach (operations, i, operation) {
        const json_t *last = json_member(operation, "last");
        TABLE_ADD(table, NULL, member_text(operation, "name"), member_moment(last, "time"),
                  last ? task_id_shown(last) : NULL, member_text(last, "queue"),
                  member_text(last, "node"));
    }
    table_print(table);
}

static int run_health(const struct invocation *invocation) {
    AUTO_CLIENT struct client client = client_for(invocation);
    AUTO_JSON json_t *health = client_call(&client, "GetHealth", NULL);
    if (!health)
        return EXIT_FAILURE;
    if (option_given(invocation, "json"))
        return print_json(health);
    print_line("Last run: %s",
               or_else(member_moment(health, "last_run"), "none since the agent started"));
    putchar('\n');
    print_counts(json_member(health, "operations"));
    putchar('\n');
    print_latest(json_member(health, "operations"));
    return EXIT_SUCCESS;
}

const struct verb verb_health = {
    .name = "health",
    .reports = true,
    .summary = "Show what the scheduler has been doing",
    .description = "A run is a pass of the scheduler in which something happened. Totals are since "
                   "the agent started.",
    .example = "capsched health",
    .run = run_health,
};
