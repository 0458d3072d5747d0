#include "agent/controller/reconfigure.h"

#include "agent/controller/host.h"
#include "agent/controller/private.h"
#include "base/array.h"
#include "base/text.h"
#include "sched/strand.h"

enum {
    /* The survey runs on the loop. `capsched check` has no such bound. */
    JOBS_SURVEYED_MAX = 20000
};

void owners_follow_config(struct controller *controller) {
    bool has_changed = false;
    HASH_FOREACH (struct owner, owner, &controller->owners, by_user) {
        const bool is_stopped = policy_stops_user(&controller->config->policy, owner->name);
        has_changed |= is_stopped != owner->is_stopped;
        owner->was_stopped = owner->is_stopped;
        owner->is_stopped = is_stopped;
    }
    if (!has_changed)
        return;
    HASH_FOREACH (struct job, job, &controller->jobs, by_id)
        if (job->owner->is_stopped)
            job_withdraw(controller, job);
        else if (job->owner->was_stopped && controller->has_recovered)
            job_offer(controller, job);
}

static int add_nodes(const struct controller *controller, struct strand_survey *survey) {
    int r = 0;
    LIST_FOREACH (const struct host, host, &controller->hosts, link)
        if (r == 0)
            r = strand_survey_add_node(survey, host->name,
                                       text_equal(host->name, controller->context->node_name)
                                           ? &controller->config->node.capacity
                                           : &host->status.capacity);
    return r;
}

/* Returns whether it has got through them all. */
static bool add_jobs(const struct controller *controller, struct strand_survey *survey) {
    int n_left = JOBS_SURVEYED_MAX;
    HASH_FOREACH (const struct job, job, &controller->jobs, by_id) {
        if (job->counts[JOB_WAITING] + job->counts[JOB_HELD] == 0)
            continue;
        if (n_left-- == 0)
            return false;
        const struct sched_job_spec spec = job_sched_spec(job);
        strand_survey_add_job(survey, &spec);
    }
    return true;
}

int controller_list_stranded(const struct controller *controller, char ***warnings) {
    AUTO(strand_survey_free) struct strand_survey *survey = NULL;
    int r = strand_survey_new(&controller->config->policy, &survey);
    if (r == 0)
        r = add_nodes(controller, survey);
    if (r < 0)
        return r;
    const bool is_whole = add_jobs(controller, survey);
    struct strand_finding finding;
    for (size_t i = 0; r >= 0 && strand_survey_get(survey, i, &finding); i++)
        r = strings_append(warnings, finding.text);
    if (r >= 0 && !is_whole)
        r = strings_append(warnings, "Too many jobs wait to look at each now. `capsched check` "
                                     "says which of them cannot start.");
    return r;
}
