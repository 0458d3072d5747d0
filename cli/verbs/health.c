#include "cli/client/client.h"
#include "cli/format/output.h"
#include "cli/format/table.h"
#include "cli/format/values.h"
#include "cli/verbs/verbs.h"

/* Short, so that a stuck agent is reported soon, but longer than the 10 s that a node takes to give
 * up on etcd. */
#define ANSWER_TIMEOUT (20 * USEC_PER_SEC)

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
                  show_resources(json_member(operation, "last_run_resources")));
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
                  last ? show_task_id(last) : NULL, member_text(last, "queue"),
                  member_text(last, "node"));
    }
    table_print(table);
}

/* In place of the answer that the agent did not give, with the cause on standard error. */
static json_t *describe_no_answer(const struct client *client, int error) {
    const char *refusal =
        error == -EREMOTE ? member_text(json_member(client->error, "parameters"), "message") : NULL;
    (void)client_report(client, error);
    return json_pack("{ss s[{ss sn so}] sn s[]}", "verdict", "unhealthy", "problems", "name",
                     client_met_outage(client) ? "no-leader" : "no-answer", "node", "message",
                     json_from_bytes(or_else(refusal, "The agent does not answer.")), "last_run",
                     "operations");
}

static void print_health(const json_t *health) {
    print_line("Verdict: %s", or_else(member_text(health, "verdict"), UNKNOWN));
    size_t i;
    const json_t *problem;
    json_array_foreach (json_member(health, "problems"), i, problem) {
        (void)fputs("  - ", stdout);
        print_wrapped(show_member(problem, "message"), 4, prose_width());
    }
    const json_t *operations = json_member(health, "operations");
    if (json_array_size(operations) == 0)
        return;
    print_line("Last run: %s",
               or_else(member_moment(health, "last_run"), "none since the agent started"));
    putchar('\n');
    print_counts(operations);
    putchar('\n');
    print_latest(operations);
}

static int run_health(const struct invocation *invocation) {
    AUTO_CLIENT struct client client = client_for(invocation);
    client.answer_timeout = ANSWER_TIMEOUT;
    AUTO_JSON json_t *health = NULL;
    const int r = client_call_quietly(&client, "GetHealth", NULL, &health);
    if (r < 0)
        health = describe_no_answer(&client, r);
    if (option_given(invocation, "json"))
        (void)print_json(health);
    else
        print_health(health);
    return member_equals(health, "verdict", "healthy") ? EXIT_SUCCESS : EXIT_FAILURE;
}

const struct verb verb_health = {
    .name = "health",
    .reports = true,
    .summary = "Say whether all is well, and what the scheduler has been doing",
    .description = "It lists what an admin should see to, and exits with 1 if there is anything or "
                   "no agent answers. A drained node is no problem. A run is a pass of the "
                   "scheduler in which something happened. Totals are since the agent started.",
    .example = "capsched health",
    .run = run_health,
};
