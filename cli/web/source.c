#include "cli/web/source.h"

#include "base/clock.h"
#include "base/text.h"
#include "cli/format/output.h"
#include "cli/format/values.h"
#include "model/limits.h"

#define JSON_TYPE "application/json"
#define CSV_TYPE "text/csv; charset=utf-8"
/* Enough to notice a broken connection and make a new one. The page asks again by itself. */
#define AGENT_RETRY_PERIOD (20 * USEC_PER_MSEC)
#define FAILURE_FRESH_FOR USEC_PER_SEC
/* The largest that a browser's numbers hold exactly. */
#define NUMBER_MAX ((INT64_C(1) << 53) - 1)

enum {
    /* An answer lasts this many times as long as it took, so that a costly one is seldom made.
     * The quicker of the last two counts, or one stall of the agent would freeze the page. */
    FRESH_FOR_COSTS = 4,
};

void source_init(struct source *source, const struct route *route, struct client client) {
    *source = (struct source){.route = route, .lock = PTHREAD_MUTEX_INITIALIZER, .client = client};
    source->client.retry_period = AGENT_RETRY_PERIOD;
    source->client.answer_timeout = route->timeout;
}

void source_clear(struct source *source) {
    client_close(&source->client);
    for (size_t i = 0; i < SOURCE_ANSWERS_KEPT; i++) {
        free(source->answers[i].question);
        free(source->answers[i].body);
    }
}

static struct http_reply failure(unsigned status, const char *message) {
    AUTO_JSON json_t *body = json_pack("{so}", "message", json_from_bytes(message));
    return (struct http_reply){status, JSON_TYPE, scratch_keep(json_dumps(body, JSON_COMPACT))};
}

/* The agent's refusals of these calls repeat only what was asked. Its faults may name its files. */
static struct http_reply failure_of(const struct client *client, int error) {
    if (error == -ETIMEDOUT || error == -EAGAIN)
        return failure(MHD_HTTP_SERVICE_UNAVAILABLE, "The agent does not answer.");
    if (error == -EACCES)
        return failure(MHD_HTTP_BAD_GATEWAY, "capsched web may not use the agent's socket.");
    if (error != -EREMOTE)
        return failure(MHD_HTTP_SERVICE_UNAVAILABLE, "The agent is stopped or restarting.");
    if (client_met_outage(client))
        return failure(MHD_HTTP_SERVICE_UNAVAILABLE, "The cluster has no leader for now.");
    const char *message = show_member(json_member(client->error, "parameters"), "message");
    if (client_refused_with(client, "NoSuchJob"))
        return failure(MHD_HTTP_NOT_FOUND, message);
    if (client_refused_with(client, "InvalidRequest") || client_refused_with(client, "Refused"))
        return failure(MHD_HTTP_BAD_REQUEST, message);
    if (client_refused_with(client, "Failed"))
        return failure(MHD_HTTP_BAD_GATEWAY, "The agent failed to answer. Its journal says why.");
    return failure(MHD_HTTP_BAD_GATEWAY,
                   "The agent does not understand the request. Correct the address, or upgrade "
                   "and restart the agent, which in a cluster is the leader.");
}

/* Returns NULL, or what is wrong with the text. */
static const char *parse_argument(const struct route_argument *argument, const char *text,
                                  json_t **ret_value) {
    if (argument->type == ARGUMENT_TEXT) {
        if (strlen(text) > LIMIT_NAME_BYTES)
            return "is too long";
        json_t *value = json_string(text);
        *ret_value = value;
        return value ? NULL : "is not UTF-8";
    }
    const bool is_flag = argument->type == ARGUMENT_FLAG;
    int64_t number;
    const char *why = parse_integer(text, 0, is_flag ? 1 : NUMBER_MAX, &number);
    if (!why)
        *ret_value = is_flag ? json_boolean(number) : json_integer(number);
    return why;
}

/* Returns NULL, or what is wrong with the request. */
static const char *read_arguments(const struct route *route, const struct http_request *request,
                                  json_t *arguments) {
    for (size_t i = 0; i < ROUTE_ARGUMENTS_MAX && route->arguments[i].name; i++) {
        const struct route_argument *argument = &route->arguments[i];
        const char *text = or_else(http_argument(request, argument->name), "");
        json_t *value = NULL;
        const char *why = *text                   ? parse_argument(argument, text, &value)
                          : argument->is_required ? "is missing"
                                                  : NULL;
        if (why)
            return scratch_format("In the address, '%s' %s.", argument->name, why);
        if (value)
            (void)json_object_set_new(arguments, argument->name, value);
    }
    return NULL;
}

static char *format_answer(const struct route *route, const json_t *answer) {
    char *text = NULL;
    size_t size;
    FILE *stream = must(open_memstream(&text, &size));
    if (route->write_csv)
        route->write_csv(stream, answer);
    else
        (void)json_print(stream, answer);
    return must(fclose(stream) == 0 ? text : NULL);
}

static void renew(struct source *source, const json_t *arguments, struct kept_answer *kept) {
    const usec_t began = now_monotonic();
    AUTO_JSON json_t *answer = NULL;
    const int r = source->route->fetch(&source->client, arguments, &answer);
    const usec_t now = now_monotonic();
    const usec_t usual_cost = MIN(kept->cost, now - began);
    kept->cost = r < 0 ? 0 : now - began;
    free(kept->body);
    if (r < 0) {
        const struct http_reply reply = failure_of(&source->client, r);
        kept->status = reply.status;
        kept->body = must(strdup(reply.body));
        kept->fresh_until = now + FAILURE_FRESH_FOR;
        return;
    }
    kept->status = MHD_HTTP_OK;
    kept->body = format_answer(source->route, answer);
    kept->fresh_until = now + MAX(source->route->fresh_for, FRESH_FOR_COSTS * usual_cost);
}

/* The answer to this question, or else the stalest one, emptied for it. */
static struct kept_answer *find_place(struct source *source, const char *question) {
    struct kept_answer *stalest = source->answers;
    for (struct kept_answer *kept = stalest; kept < source->answers + SOURCE_ANSWERS_KEPT; kept++) {
        if (kept->question && text_equal(kept->question, question))
            return kept;
        if (kept->fresh_until < stalest->fresh_until)
            stalest = kept;
    }
    free(stalest->question);
    stalest->question = must(strdup(question));
    stalest->fresh_until = 0;
    stalest->cost = 0;
    return stalest;
}

struct http_reply source_answer(struct source *source, const struct http_request *request) {
    AUTO_JSON json_t *arguments = json_object();
    const char *problem = read_arguments(source->route, request, arguments);
    if (problem)
        return failure(MHD_HTTP_BAD_REQUEST, problem);
    const struct timespec deadline = {.tv_sec =
                                          (now_realtime() + source->route->timeout) / USEC_PER_SEC};
    if (pthread_mutex_timedlock(&source->lock, &deadline) != 0)
        return failure(MHD_HTTP_SERVICE_UNAVAILABLE, "The agent is slow to answer.");
    struct kept_answer *kept = find_place(source, scratch_keep(json_dumps(arguments, 0)));
    if (kept->fresh_until <= now_monotonic())
        renew(source, arguments, kept);
    const bool is_csv = source->route->write_csv && kept->status == MHD_HTTP_OK;
    const struct http_reply reply = {kept->status, is_csv ? CSV_TYPE : JSON_TYPE,
                                     scratch_keep(strdup(kept->body))};
    (void)pthread_mutex_unlock(&source->lock);
    return reply;
}
