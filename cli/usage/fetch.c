/* Asks the agent for what a report needs. */
#include "cli/format/values.h"
#include "cli/usage/report.h"

static int add_outside_use(struct client *client, const json_t *parameters, json_t *accounts) {
    if (json_member(parameters, "state") || json_member(parameters, "name"))
        return 0;
    AUTO_JSON json_t *answer = NULL;
    const int r =
        client_call_quietly(client, "GetOutsideUsage", json_deep_copy(parameters), &answer);
    /* A cluster's leader may be of a release that counts none. */
    if (r == -EREMOTE && client_met_unknown_method(client))
        return 0;
    if (r < 0)
        return r;
    size_t i;
    json_t *use;
    json_array_foreach (json_member(answer, "usage"), i, use) {
        json_t *seconds = json_member(use, "seconds");
        if (member_number(seconds, "gpu") <= 0)
            (void)json_object_del(seconds, "gpu");
        (void)json_object_set(use, "outside_seconds", seconds);
        (void)json_object_del(use, "seconds");
        (void)json_array_append(accounts, use);
    }
    return 0;
}

int usage_fetch(struct client *client, const json_t *parameters, json_t **ret_answer) {
    AUTO_JSON json_t *answer = NULL;
    int r = client_call_quietly(client, "GetUsage", json_deep_copy(parameters), &answer);
    if (r >= 0)
        r = add_outside_use(client, parameters, json_member(answer, "usage"));
    if (r >= 0)
        *ret_answer = MOVE(answer);
    return r;
}

struct usage_report usage_report_of(const json_t *answer, struct period period) {
    const double until = MIN(period.until, member_number(answer, "now"));
    const double first =
        json_member(answer, "first_started") ? member_number(answer, "first_started") : until;
    return (struct usage_report){.answer = answer,
                                 .since = period.since > 0 ? period.since : MIN(first, until),
                                 .until = until};
}
