#include "agent/cluster/rpc/attached-job.h"

#include "agent/runtime/discard.h"

#include <stdio.h>
#include <string.h>

struct attached_job {
    struct hash_link by_job;
    struct attached_jobs *attached_jobs;
    job_id_t job;
    struct caller *caller;
    bool caller_has_ended;
    bool needs_no_streams;
    uid_t sender;
    int streams[CALLER_FDS_MAX];
    struct rpc_request request; /* a Wait, or a Cancel once the caller has ended */
};

static void discard_streams(struct attached_job *attached_job) {
    for (int i = 0; i < CALLER_FDS_MAX; i++)
        discard_fd(attached_job->sender, &attached_job->streams[i]);
}

static void attached_job_free(struct attached_job *attached_job) {
    hash_remove(&attached_job->attached_jobs->by_job, &attached_job->by_job);
    rpc_client_withdraw(&attached_job->request);
    caller_free(attached_job->caller);
    discard_streams(attached_job);
    free(attached_job);
}

static void on_answer(struct rpc_request *request, json_t *answer, bool is_last) {
    json_decref(answer);
    if (is_last)
        attached_job_free(CONTAINER_OF(request, struct attached_job, request));
}

static int ask(struct attached_job *attached_job, const char *method) {
    AUTO_JSON json_t *call =
        json_pack("{ss s{sI} s{ss sb}}", "method", method, "parameters", "id",
                  (json_int_t)attached_job->job, "peer", "name", "capsched", "operator", true);
    rpc_client_withdraw(&attached_job->request);
    attached_job->request =
        (struct rpc_request){.waits = true, .is_repeatable = true, .answer = on_answer};
    return rpc_client_send(attached_job->attached_jobs->rpc_client, &attached_job->request, call);
}

static void on_caller_ended(void *userdata) {
    struct attached_job *attached_job = userdata;
    attached_job->caller_has_ended = true;
    attached_job_close_streams(attached_job);
    attached_job->attached_jobs->changed(attached_job->attached_jobs->userdata, attached_job->job);
    /* If this fails, the job's order makes a new record, which finds the caller gone. */
    if (ask(attached_job, "io.capsched.Cancel") < 0)
        attached_job_free(attached_job);
}

struct attached_job *attached_job_find(const struct attached_jobs *attached_jobs, job_id_t job) {
    return HASH_ENTRY(hash_find(&attached_jobs->by_job, hash_u64((uint64_t)job), NULL),
                      struct attached_job, by_job);
}

struct attached_job *attached_job_get(struct attached_jobs *attached_jobs, job_id_t job,
                                      const char *description) {
    struct attached_job *attached_job = attached_job_find(attached_jobs, job);
    if (attached_job)
        return attached_job;
    attached_job = malloc(sizeof(*attached_job));
    if (!attached_job)
        return NULL;
    *attached_job = (struct attached_job){
        .attached_jobs = attached_jobs, .job = job, .streams = {-1, -1, -1, -1}};
    hash_insert(&attached_jobs->by_job, &attached_job->by_job, hash_u64((uint64_t)job));
    char process[CALLER_DESCRIPTION_SIZE];
    (void)snprintf(process, sizeof(process), "%.*s", (int)strcspn(description, "@"), description);
    if (caller_watch(attached_jobs->context, process, on_caller_ended, attached_job,
                     &attached_job->caller) == 0 &&
        ask(attached_job, "io.capsched.Wait") == 0)
        return attached_job;
    attached_job_free(attached_job);
    return NULL;
}

bool attached_job_caller_has_ended(const struct attached_job *attached_job) {
    return attached_job->caller_has_ended;
}

void attached_job_set_streams(struct attached_job *attached_job, uid_t sender,
                              int fds[CALLER_FDS_MAX]) {
    if (attached_job->needs_no_streams)
        return;
    discard_streams(attached_job);
    attached_job->sender = sender;
    for (int i = 0; i < CALLER_FDS_MAX; i++)
        attached_job->streams[i] = move_fd(&fds[i]);
    attached_job->attached_jobs->changed(attached_job->attached_jobs->userdata, attached_job->job);
}

const int *attached_job_streams(const struct attached_job *attached_job) {
    return attached_job->streams[0] >= 0 ? attached_job->streams : NULL;
}

void attached_job_close_streams(struct attached_job *attached_job) {
    attached_job->needs_no_streams = true;
    discard_streams(attached_job);
}

void attached_jobs_clear(struct attached_jobs *attached_jobs) {
    HASH_FOREACH (struct attached_job, attached_job, &attached_jobs->by_job, by_job)
        attached_job_free(attached_job);
    hash_clear(&attached_jobs->by_job);
}
