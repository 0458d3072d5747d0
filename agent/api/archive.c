#include "agent/api/archive.h"

#include "agent/api/access.h"
#include "agent/api/job-json.h"
#include "agent/api/jobs.h"
#include "base/text.h"

#include <inttypes.h>

static int inspect(struct store *archive, job_id_t *ret_last_job, bool *ret_has_unfinished) {
    AUTO(store_reader_release) struct store_reader *reader = store_reader_acquire(archive);
    AUTO(store_cursor_end) struct store_cursor unfinished =
        store_select_jobs(reader, &(struct job_filter){0});
    struct job_row row;
    *ret_last_job = store_newest_id(reader);
    *ret_has_unfinished = store_next(&unfinished, &row);
    if (!store_reader_failure(reader))
        return 0;
    log_message(LOG_ERR, "Cannot read this node's own history: %s.", store_reader_failure(reader));
    store_log_damage_advice(archive);
    return -EIO;
}

int archive_open(const struct context *context, struct store **ret_archive, job_id_t *ret_last_job,
                 bool *ret_has_unfinished) {
    AUTO_FREE char *path = text_format("%s/" STORE_FILE, context->state_directory);
    AUTO(store_free) struct store *archive = NULL;
    *ret_archive = NULL;
    *ret_last_job = 0;
    *ret_has_unfinished = false;
    if (path && access(path, F_OK) < 0 && errno == ENOENT)
        return 0;
    int r = store_open(context->event, context->state_directory, STORE_FILE, &archive);
    if (r == 0)
        r = inspect(archive, ret_last_job, ret_has_unfinished);
    if (r == 0 && *ret_last_job > 0)
        *ret_archive = MOVE(archive);
    return r;
}

/* Its queue's admins are not known any more. */
static int present(const struct call *call, json_t *job) {
    if (!caller_owns(call, job) && !call->peer->is_operator)
        job_json_redact(job);
    return json_object_set_new(job, "before_cluster", json_true());
}

static void fail_no_job(struct call *call) {
    call_fail(call, ERROR_NO_SUCH_JOB,
              "This node has no job %" PRId64 " from before it joined a cluster.",
              call_integer(call, "id", 0));
}

/* Until the call finishes, `answer` is the leader's, if it was asked. */
static void answer_job(struct call *call) {
    AUTO_JSON json_t *answer = MOVE(call->answer);
    json_t *job = json_member(call->result, "job");
    if (job)
        call_reply(call, present(call, job) < 0 ? NULL : MOVE(call->result));
    else if (answer)
        call_finish(call, MOVE(answer));
    else
        fail_no_job(call);
}

void archive_get_job(struct call *call, struct store *archive) {
    call->store = archive;
    if (archive)
        call_query(call, query_get_job, answer_job);
    else
        fail_no_job(call);
}

struct job_page {
    const json_t *jobs;
    size_t position;
    job_id_t end; /* it has every job below this */
};

static struct job_page page_of(const json_t *parameters) {
    const json_t *next_id = json_member(parameters, "next_id");
    return (struct job_page){json_member(parameters, "jobs"), 0,
                             next_id ? json_integer_value(next_id) : INT64_MAX};
}

static job_id_t next_id_of(const struct job_page *page) {
    const json_t *job = json_array_get(page->jobs, page->position);
    return job ? json_integer_value(json_member(job, "id")) : INT64_MAX;
}

static json_t *merge(const struct call *call, struct job_page own, struct job_page shared) {
    const job_id_t end = MIN(own.end, shared.end);
    AUTO_JSON json_t *jobs = json_array();
    while (MIN(next_id_of(&own), next_id_of(&shared)) < end) {
        struct job_page *page = next_id_of(&own) <= next_id_of(&shared) ? &own : &shared;
        json_t *job = json_array_get(page->jobs, page->position++);
        if ((page == &own && present(call, job) < 0) || json_array_append(jobs, job) < 0)
            return NULL;
    }
    return json_pack("{sO so}", "jobs", jobs, "next_id",
                     end == INT64_MAX ? json_null() : json_integer(end));
}

static void answer_jobs(struct call *call) {
    AUTO_JSON json_t *answer = MOVE(call->answer);
    call_reply(call,
               merge(call, page_of(call->result), page_of(json_member(answer, "parameters"))));
}

void archive_complete(struct call *call, struct store *archive, json_t *answer) {
    const char *error = json_member_text(answer, "error");
    if (call->method == &method_get_job && error && text_equal(error, ERROR_NO_SUCH_JOB)) {
        call->answer = answer;
        archive_get_job(call, archive);
    } else if (call->method == &method_list_jobs && !error && !call_parameter(call, "order")) {
        call->answer = answer;
        call->store = archive;
        call_query(call, query_list_jobs, answer_jobs);
    } else {
        call_finish(call, answer);
    }
}
