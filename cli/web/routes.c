#include "cli/web/routes.h"

#include "base/clock.h"
#include "cli/format/values.h"
#include "cli/web/public.h"
#include "cli/web/report.h"

#define QUICK_TIMEOUT (5 * USEC_PER_SEC)
#define QUERY_TIMEOUT (60 * USEC_PER_SEC)

enum {
    QUEUES_ASKED_FOR_CLAIMS = 32,
    CLAIMS_FOR_EACH_QUEUE = 10,
    TASKS_ON_A_PAGE = 50,
};

/* Takes over `parameters`, and adds the public members of the answer to `answer`. */
static int ask(struct client *client, const char *method, json_t *parameters, enum public_kind kind,
               json_t *answer) {
    AUTO_JSON json_t *whole = NULL;
    const int r = client_call_quietly(client, method, parameters, &whole);
    if (r >= 0)
        (void)json_object_update_new(answer, public_copy(kind, whole));
    return r;
}

static int fetch_health(struct client *client, UNUSED const json_t *arguments,
                        json_t **ret_answer) {
    *ret_answer = json_object();
    return ask(client, "GetHealth", NULL, PUBLIC_HEALTH, *ret_answer);
}

static int add_claims(struct client *client, json_t *queue) {
    const int r = ask(client, "GetQueue", json_pack("{sO}", "path", json_member(queue, "path")),
                      PUBLIC_CLAIMS, queue);
    json_t *claims = json_member(queue, "claims");
    while (json_array_size(claims) > CLAIMS_FOR_EACH_QUEUE)
        (void)json_array_remove(claims, json_array_size(claims) - 1);
    return r;
}

static int add_nodes(struct client *client, json_t *answer) {
    const int r =
        ask(client, "ListNodes", json_pack("{sb}", "with_gpu_tasks", true), PUBLIC_NODES, answer);
    /* A cluster's leader may be of a release that does not list them. */
    if (r == -EREMOTE &&
        member_equals(client->error, "error", "org.varlink.service.InvalidParameter"))
        return ask(client, "ListNodes", NULL, PUBLIC_NODES, answer);
    return r;
}

static int fetch_now(struct client *client, UNUSED const json_t *arguments, json_t **ret_answer) {
    json_t *answer = *ret_answer = json_object();
    int r = ask(client, "ListQueues", NULL, PUBLIC_QUEUES, answer);
    const json_t *queues = json_member(answer, "queues");
    size_t n_asked = 0;
    for (size_t i = 0; r >= 0 && i < json_array_size(queues); i++) {
        json_t *queue = json_array_get(queues, i);
        if (member_is_true(queue, "leaf") && member_integer(queue, "open_claims") > 0 &&
            n_asked++ < QUEUES_ASKED_FOR_CLAIMS)
            r = add_claims(client, queue);
    }
    return r < 0 ? r : add_nodes(client, answer);
}

static int fetch_jobs(struct client *client, const json_t *arguments, json_t **ret_answer) {
    *ret_answer = json_object();
    return ask(client, "ListJobs", json_deep_copy(arguments), PUBLIC_JOBS, *ret_answer);
}

static int fetch_job(struct client *client, const json_t *arguments, json_t **ret_answer) {
    json_t *answer = *ret_answer = json_object();
    json_t *parameters = json_deep_copy(arguments);
    (void)json_object_set_new(parameters, "max_tasks", json_integer(TASKS_ON_A_PAGE));
    int r = ask(client, "GetJob", parameters, PUBLIC_JOB, answer);
    if (r < 0 || json_member(json_member(answer, "job"), "ended"))
        return r;
    AUTO_JSON json_t *why = NULL;
    r = client_call_quietly(client, "Why", json_pack("{sO}", "id", json_member(arguments, "id")),
                            &why);
    if (r >= 0)
        (void)json_object_set_new(answer, "why", public_copy(PUBLIC_WHY, why));
    return r;
}

/* A period is named by its length, so that all who look at the last day ask the same. */
static struct period period_of(const json_t *arguments) {
    const double until = json_member(arguments, "until") ? member_number(arguments, "until")
                                                         : (double)now_realtime() / USEC_PER_SEC;
    return (struct period){MAX(until - member_number(arguments, "seconds"), 0), until};
}

/* Without `until` it ends at the agent's own now, so that attempts that still run are counted. */
static json_t *period_parameters(const json_t *arguments, struct period period) {
    return json_pack("{sf sO* sO*}", "since", period.since, "until",
                     json_member(arguments, "until"), "queue", json_member(arguments, "queue"));
}

static int fetch_history(struct client *client, const json_t *arguments, json_t **ret_answer) {
    *ret_answer = json_object();
    return ask(client, "GetHistory", period_parameters(arguments, period_of(arguments)),
               PUBLIC_HISTORY, *ret_answer);
}

static json_t *describe_for_csv(const struct usage_report *report) {
    return usage_report_group(report, USAGE_BY_QUEUE | USAGE_BY_USER);
}

static json_t *describe_for_page(const struct usage_report *report) {
    return web_describe_usage(report, USAGE_BY_QUEUE | USAGE_BY_USER);
}

static int fetch_report(struct client *client, const json_t *arguments,
                        json_t *(*describe)(const struct usage_report *report),
                        json_t **ret_answer) {
    const struct period period = period_of(arguments);
    AUTO_JSON json_t *parameters = period_parameters(arguments, period);
    AUTO_JSON json_t *usage = NULL;
    const int r = usage_fetch(client, parameters, &usage);
    if (r < 0)
        return r;
    const struct usage_report report = usage_report_of(usage, period);
    *ret_answer = describe(&report);
    return 0;
}

static int fetch_usage(struct client *client, const json_t *arguments, json_t **ret_answer) {
    return fetch_report(client, arguments, describe_for_page, ret_answer);
}

/* The CSV's own table of columns is its list of what is public. */
static int fetch_accounts(struct client *client, const json_t *arguments, json_t **ret_answer) {
    return fetch_report(client, arguments, describe_for_csv, ret_answer);
}

#define PERIOD_ARGUMENTS                                                                           \
    {"seconds", ARGUMENT_NUMBER, true}, {"until", ARGUMENT_NUMBER, false}, {                       \
        "queue", ARGUMENT_TEXT, false                                                              \
    }

const struct route routes[ROUTE_COUNT] = {
    {.path = "/api/health",
     .fetch = fetch_health,
     .fresh_for = USEC_PER_SEC,
     .timeout = QUICK_TIMEOUT},
    {.path = "/api/now", .fetch = fetch_now, .fresh_for = USEC_PER_SEC, .timeout = QUICK_TIMEOUT},
    {.path = "/api/jobs",
     .arguments = {{"order", ARGUMENT_TEXT, true},
                   {"descending", ARGUMENT_FLAG, false},
                   {"offset", ARGUMENT_NUMBER, false},
                   {"all", ARGUMENT_FLAG, false},
                   {"search", ARGUMENT_TEXT, false},
                   {"user", ARGUMENT_TEXT, false},
                   {"queue", ARGUMENT_TEXT, false},
                   {"state", ARGUMENT_TEXT, false}},
     .fetch = fetch_jobs,
     .fresh_for = USEC_PER_SEC,
     .timeout = QUERY_TIMEOUT},
    {.path = "/api/job",
     .arguments = {{"id", ARGUMENT_NUMBER, true}, {"first_task", ARGUMENT_NUMBER, false}},
     .fetch = fetch_job,
     .fresh_for = USEC_PER_SEC,
     .timeout = QUERY_TIMEOUT},
    {.path = "/api/history",
     .arguments = {PERIOD_ARGUMENTS},
     .fetch = fetch_history,
     .fresh_for = 5 * USEC_PER_SEC,
     .timeout = QUERY_TIMEOUT},
    {.path = "/api/usage",
     .arguments = {PERIOD_ARGUMENTS},
     .fetch = fetch_usage,
     .fresh_for = 5 * USEC_PER_SEC,
     .timeout = QUERY_TIMEOUT},
    {.path = "/usage.csv",
     .arguments = {PERIOD_ARGUMENTS},
     .fetch = fetch_accounts,
     .write_csv = usage_write_csv,
     .fresh_for = 5 * USEC_PER_SEC,
     .timeout = QUERY_TIMEOUT},
};
