#include "agent/controller/census.h"

#include "agent/controller/attachment.h"
#include "agent/controller/private.h"
#include "base/text.h"

size_t census_count_jobs(const struct controller *controller) {
    return controller->jobs.count;
}

size_t census_count_attached_jobs(const struct controller *controller) {
    size_t count = 0;
    HASH_FOREACH (const struct owner, owner, &controller->owners, by_user)
        count += owner->n_attached_jobs;
    return count;
}

job_id_t census_find_attached_job(const struct controller *controller, const char *node) {
    HASH_FOREACH (const struct job, job, &controller->jobs, by_id) {
        const char *own =
            job->attachment ? caller_node_in(attachment_describe(job->attachment)) : NULL;
        if (own && job->ended == 0 && text_equal(own, node))
            return job->id;
    }
    return 0;
}

bool census_has_job_up_to(const struct controller *controller, job_id_t id) {
    HASH_FOREACH (const struct job, job, &controller->jobs, by_id)
        if (job->id <= id)
            return true;
    return false;
}
