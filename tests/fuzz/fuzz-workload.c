/* A workload in any format is either refused or fit to replay. */
#include "cli/simulate/workload.h"
#include "tests/fuzz/fuzz.h"

static void check_job(const struct workload_job *job) {
    REQUIRE(job->n_tasks > 0 && job->runtime >= 0 && job->time_limit >= 0);
    for (int resource = 0; resource < RESOURCE_MAX; resource++)
        REQUIRE(job->request.amount[resource] >= 0);
    for (uint32_t i = 0; job->tasks && i < job->n_tasks; i++)
        REQUIRE(job->tasks[i].runtime >= 0);
    for (size_t i = 0; i < job->n_after; i++)
        REQUIRE(job->after[i].job < job->position);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    AUTO_FREE char *text = fuzz_text(data, size);
    AUTO(workload_free) struct workload *workload = workload_parse("fuzz", text, size);
    if (*workload->cause)
        return 0;
    usec_t now = 0;
    for (size_t i = 0; i < workload->n_steps; i++) {
        const struct step *step = &workload->steps[i];
        REQUIRE(step->at >= now && step->at <= WORKLOAD_USEC_MAX);
        REQUIRE(step->subject < (step->kind == STEP_NODE ? workload->n_nodes : workload->n_jobs));
        now = step->at;
    }
    for (size_t i = 0; i < workload->n_jobs; i++)
        check_job(workload->jobs[i]);
    return 0;
}
