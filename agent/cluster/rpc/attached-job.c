#include "agent/cluster/rpc/attached-job.h"

#include "agent/runtime/discard.h"

#include <stdio.h>
#include <string.h>

struct tether {
    struct hash_link by_job;
    struct tethers *tethers;
    job_id_t job;
    struct caller *caller;
    bool is_cut;
    bool needs_no_streams;
    uid_t sender;
    int streams[CALLER_FDS_MAX];
    struct relay_request request; /* a Wait, and once it is cut a Cancel */
};

static void discard_streams(struct tether *tether) {
    for (int i = 0; i < CALLER_FDS_MAX; i++)
        discard_fd(tether->sender, &tether->streams[i]);
}

static void tether_free(struct tether *tether) {
    hash_remove(&tether->tethers->by_job, &tether->by_job);
    relay_withdraw(&tether->request);
    caller_free(tether->caller);
    discard_streams(tether);
    free(tether);
}

static void on_answer(struct relay_request *request, json_t *answer, bool is_last) {
    json_decref(answer);
    if (is_last)
        tether_free(CONTAINER_OF(request, struct tether, request));
}

static int ask(struct tether *tether, const char *method) {
    AUTO_JSON json_t *call =
        json_pack("{ss s{sI} s{ss sb}}", "method", method, "parameters", "id",
                  (json_int_t)tether->job, "peer", "name", "capsched", "operator", true);
    relay_withdraw(&tether->request);
    tether->request =
        (struct relay_request){.is_patient = true, .is_repeatable = true, .answer = on_answer};
    return relay_send(tether->tethers->relay, &tether->request, call);
}

static void on_caller_ended(void *userdata) {
    struct tether *tether = userdata;
    tether->is_cut = true;
    tether_close_streams(tether);
    tether->tethers->changed(tether->tethers->userdata, tether->job);
    /* If this fails, the job's order makes a new tether, which is cut at once. */
    if (ask(tether, "io.capsched.Cancel") < 0)
        tether_free(tether);
}

struct tether *tether_find(const struct tethers *tethers, job_id_t job) {
    return HASH_ENTRY(hash_find(&tethers->by_job, hash_u64((uint64_t)job), NULL), struct tether,
                      by_job);
}

struct tether *tether_get(struct tethers *tethers, job_id_t job, const char *description) {
    struct tether *tether = tether_find(tethers, job);
    if (tether)
        return tether;
    tether = malloc(sizeof(*tether));
    if (!tether)
        return NULL;
    *tether = (struct tether){.tethers = tethers, .job = job, .streams = {-1, -1, -1, -1}};
    hash_insert(&tethers->by_job, &tether->by_job, hash_u64((uint64_t)job));
    char process[CALLER_DESCRIPTION_SIZE];
    (void)snprintf(process, sizeof(process), "%.*s", (int)strcspn(description, "@"), description);
    if (caller_watch(tethers->agent, process, on_caller_ended, tether, &tether->caller) == 0 &&
        ask(tether, "io.capsched.Wait") == 0)
        return tether;
    tether_free(tether);
    return NULL;
}

bool tether_is_cut(const struct tether *tether) {
    return tether->is_cut;
}

void tether_set_streams(struct tether *tether, uid_t sender, int fds[CALLER_FDS_MAX]) {
    if (tether->needs_no_streams)
        return;
    discard_streams(tether);
    tether->sender = sender;
    for (int i = 0; i < CALLER_FDS_MAX; i++)
        tether->streams[i] = move_fd(&fds[i]);
    tether->tethers->changed(tether->tethers->userdata, tether->job);
}

const int *tether_streams(const struct tether *tether) {
    return tether->streams[0] >= 0 ? tether->streams : NULL;
}

void tether_close_streams(struct tether *tether) {
    tether->needs_no_streams = true;
    discard_streams(tether);
}

void tethers_clear(struct tethers *tethers) {
    HASH_FOREACH (struct tether, tether, &tethers->by_job, by_job)
        tether_free(tether);
    hash_clear(&tethers->by_job);
}
