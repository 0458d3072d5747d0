#include "base/text.h"
#include "cli/client/client.h"
#include "cli/format/output.h"
#include "cli/format/values.h"
#include "cli/http/server.h"
#include "cli/verbs/verbs.h"

/* Together, less than the ten seconds that Prometheus gives a scrape. */
#define AGENT_RETRY_PERIOD (2 * USEC_PER_SEC)
#define AGENT_TIMEOUT (5 * USEC_PER_SEC)

enum {
    CONNECTIONS_MAX = 64,
};

static struct http_reply answer_scrape(const struct http_request *request, void *client) {
    if (!text_equal(request->path, "/metrics"))
        return http_text(MHD_HTTP_NOT_FOUND, "See /metrics.\n");
    AUTO_JSON json_t *answer = client_call(client, "GetMetrics", NULL);
    const char *text = json_member_text(answer, "text");
    if (!text)
        return http_text(MHD_HTTP_SERVICE_UNAVAILABLE, "The capsched agent does not answer.\n");
    return (struct http_reply){MHD_HTTP_OK, "text/plain; version=0.0.4; charset=utf-8",
                               scratch_format("%s", text)};
}

static int serve_metrics(const struct invocation *invocation, struct client *client) {
    client->retry_period = AGENT_RETRY_PERIOD;
    client->answer_timeout = AGENT_TIMEOUT;
    const struct http_server server = {
        .address = option_value(invocation, "listen"),
        .path = "/metrics",
        .connections_max = CONNECTIONS_MAX,
        .answer = answer_scrape,
        .userdata = client,
    };
    return http_serve(invocation, &server);
}

/* A sample's line is a series, a space and a value. The series may have spaces in its labels. */
static json_t *values_by_series(const char *text) {
    json_t *values = json_object();
    char *rest = scratch_format("%s", text);
    for (char *line; (line = strsep(&rest, "\n"));) {
        char *space = strrchr(line, ' ');
        if (*line == '#' || !space)
            continue;
        *space = '\0';
        json_t *value = json_loads(space + 1, JSON_DECODE_ANY, NULL);
        (void)json_object_set_new(values, line, value ? value : json_null());
    }
    return values;
}

static int run_metrics(const struct invocation *invocation) {
    if (option_given(invocation, "listen") && option_given(invocation, "json"))
        return usage_error(invocation->verb, "Give --listen or --json, not both.");
    AUTO_CLIENT struct client client = client_for(invocation);
    if (option_given(invocation, "listen"))
        return serve_metrics(invocation, &client);
    AUTO_JSON json_t *answer = client_call(&client, "GetMetrics", NULL);
    if (!answer)
        return EXIT_FAILURE;
    const char *text = or_else(json_member_text(answer, "text"), "");
    if (option_given(invocation, "json")) {
        AUTO_JSON json_t *values = values_by_series(text);
        return print_json(values);
    }
    (void)fputs(text, stdout);
    return EXIT_SUCCESS;
}

static const struct verb_option options[] = {
    {"listen", 0, "ADDRESS",
     "Serve them at http://ADDRESS/metrics until stopped; a port alone is on loopback"},
    {0},
};

const struct verb verb_metrics = {
    .name = "metrics",
    .reports = true,
    .summary = "Print or serve metrics in Prometheus' text format",
    .description =
        "Serving needs no privilege, and has neither authentication nor TLS. With --json "
        "it prints an object with a number for each series.",
    .example = "capsched metrics --listen 127.0.0.1:9464",
    .options = {options},
    .run = run_metrics,
};
