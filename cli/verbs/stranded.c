#include "cli/verbs/stranded.h"

#include "base/array.h"
#include "cli/client/client.h"
#include "cli/format/output.h"
#include "cli/format/values.h"
#include "sched/strand.h"

/* A check must not hang on the agent that its user is trying to mend. */
#define ANSWER_TIMEOUT_USEC (3 * USEC_PER_SEC)

static int add_nodes(struct strand_survey *survey, struct config *config, const json_t *nodes) {
    int r = strand_survey_add_node(survey, config->node.name, &config->node.capacity);
    for (size_t i = 0; r == 0 && config->cluster.endpoints && i < json_array_size(nodes); i++) {
        const json_t *node = json_array_get(nodes, i);
        struct resources capacity;
        if (member_equals(node, "name", config->node.name))
            continue;
        r = json_to_resources(json_member(node, "capacity"), &config->policy.resource_names,
                              &capacity);
        if (r == 0)
            r = strand_survey_add_node(survey, show_member(node, "name"), &capacity);
    }
    return r;
}

static int add_job(struct strand_survey *survey, struct resource_names *names, const json_t *job) {
    const json_t *counts = json_member(job, "task_counts");
    if (member_integer(counts, "waiting") + member_integer(counts, "held") == 0)
        return 0;
    const json_t *terms = json_member(job, "next") ? json_member(job, "next") : job;
    const json_t *time_limit = json_member(terms, "time_limit");
    struct sched_job_spec spec = {
        .id = member_integer(job, "id"),
        .queue = show_member(terms, "queue"),
        .user = show_member(job, "user"),
        .time_limit = time_limit ? json_to_usec(time_limit) : USEC_NEVER,
        .no_preempt = member_is_true(terms, "no_preempt"),
        .exclusive = member_is_true(job, "exclusive"),
    };
    const int r = json_to_resources(json_member(terms, "request"), names, &spec.request);
    if (r == 0)
        strand_survey_add_job(survey, &spec);
    return r;
}

static int add_jobs(struct strand_survey *survey, struct resource_names *names,
                    struct client *client) {
    for (json_int_t first_id = 1; first_id > 0;) {
        AUTO_JSON json_t *page = NULL;
        int r =
            client_call_quietly(client, "ListJobs", json_pack("{sI}", "first_id", first_id), &page);
        const json_t *jobs = json_member(page, "jobs");
        const size_t mark = scratch_mark();
        for (size_t i = 0; r >= 0 && i < json_array_size(jobs); i++)
            r = add_job(survey, names, json_array_get(jobs, i));
        scratch_release(mark);
        if (r < 0)
            return r;
        first_id = member_integer(page, "next_id");
    }
    return 0;
}

char **stranded_jobs_explain(const struct invocation *invocation, struct config *config) {
    AUTO_CLIENT struct client client = client_for(invocation);
    client.retry_period = 0;
    client.answer_timeout = ANSWER_TIMEOUT_USEC;
    AUTO_JSON json_t *answer = NULL;
    AUTO(strand_survey_free) struct strand_survey *survey = NULL;
    int r = client_call_quietly(&client, "ListNodes", NULL, &answer);
    if (r >= 0)
        r = strand_survey_new(&config->policy, &survey);
    if (r >= 0)
        r = add_nodes(survey, config, json_member(answer, "nodes"));
    if (r >= 0)
        r = add_jobs(survey, &config->policy.resource_names, &client);
    if (r < 0) {
        if (client.has_sent)
            print_note("The waiting jobs were not checked, since the agent did not list them.");
        return NULL;
    }
    char **sentences = NULL;
    struct strand_finding finding;
    for (size_t i = 0; r >= 0 && strand_survey_get(survey, i, &finding); i++)
        r = strings_append(&sentences, finding.text);
    return sentences;
}
