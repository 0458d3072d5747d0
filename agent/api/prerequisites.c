#include "agent/api/prerequisites.h"

#include "agent/api/access.h"
#include "agent/api/job-json.h"
#include "agent/api/request.h"
#include "agent/controller/records.h"
#include "model/dependency.h"

#include <inttypes.h>
#include <stdio.h>

bool call_has_prerequisites(const struct call *call) {
    for (int kind = 0; kind < DEPENDENCY_LISTS; kind++)
        if (json_array_size(call_parameter(call, dependency_key(kind))) > 0)
            return true;
    return false;
}

static struct formatted id_key(job_id_t id) {
    struct formatted key;
    (void)snprintf(key.text, sizeof(key.text), "%" PRId64, id);
    return key;
}

static bool has_not_succeeded(const char *state) {
    const int number = WORD_FIND(job_state_names, state);
    return number == JOB_FAILED || number == JOB_CANCELLED;
}

/* For --after-each. Gives `stored` the first index of ours that the job lacks, and adds to `failed`
 * those at which it has not succeeded. */
static int read_counterparts(const struct call *call, struct store_reader *reader,
                             const struct job_row *row, json_t *stored, json_t *failed) {
    AUTO_INDICES struct task_indices ours = {0};
    AUTO_INDICES struct task_indices theirs = {0};
    if (indices_from_json(call_parameter(call, "array"), &ours) < 0 ||
        indices_from_row(row, &theirs) < 0)
        return -ENOMEM;
    AUTO(store_cursor_end)
    struct store_cursor cursor = store_select_tasks(reader, row->id, 0, INT64_MAX);
    struct task_row task;
    bool has_task = store_next(&cursor, &task);
    for (uint32_t number = 0; number < ours.count; number++) {
        const uint32_t index = task_index(ours, number);
        if (!task_number(theirs, index, &(uint32_t){0}))
            return json_object_set_new(stored, "lacks", json_integer(index));
        while (has_task && task.task < index)
            has_task = store_next(&cursor, &task);
        if (has_not_succeeded(has_task && task.task == index ? task.state : row->untouched_state) &&
            json_array_append_new(failed, json_integer(index)) < 0)
            return -ENOMEM;
    }
    return 0;
}

/* The result has each prerequisite that is on disk, by its id, and the `failed` indices. */
static void read_prerequisites(struct call *call, struct store_reader *reader) {
    AUTO_JSON json_t *result = json_pack("{s[]}", "failed");
    for (int kind = 0; kind < DEPENDENCY_LISTS; kind++) {
        const json_t *ids = call_parameter(call, dependency_key(kind));
        for (size_t i = 0; i < json_array_size(ids); i++) {
            const job_id_t id = json_integer_value(json_array_get(ids, i));
            AUTO(store_cursor_end) struct store_cursor cursor = store_select_job(reader, id);
            struct job_row row;
            if (!store_next(&cursor, &row))
                continue;
            json_t *stored =
                json_pack("{ss sI}", "state", row.state, "n_failed",
                          (json_int_t)row.counts[JOB_FAILED] + row.counts[JOB_CANCELLED]);
            if (json_object_set_new(result, id_key(id).text, stored) < 0 ||
                (kind == DEPENDENCY_AFTER_EACH &&
                 read_counterparts(call, reader, &row, stored, json_member(result, "failed")) < 0))
                return;
        }
    }
    call->result = MOVE(result);
}

static int64_t count_failed(const struct job *job) {
    return (int64_t)job->counts[JOB_FAILED] + job->counts[JOB_CANCELLED];
}

/* Memory has the state of an unfinished job, but not of its tasks that have ended. */
static bool must_look_up(const struct job *job, const json_t *stored, enum dependency_kind kind) {
    if (!job || job->is_new)
        return !stored ||
               !job_state_is_final(WORD_FIND(job_state_names, json_member_text(stored, "state")));
    return kind == DEPENDENCY_AFTER_EACH &&
           (!stored || json_integer_value(json_member(stored, "n_failed")) != count_failed(job));
}

static bool check_one(struct call *call, job_id_t id, enum dependency_kind kind,
                      struct submission *submission, call_step_fn *again) {
    const struct job *job = controller_find_job(call->controller, id);
    const json_t *stored = json_object_get(call->result, id_key(id).text);
    if (must_look_up(job, stored, kind)) {
        if (call->result && !stored)
            call_fail_no_job(call, id);
        else if (call->result && save_failure(call->controller))
            call_fail(call, ERROR_FAILED, "The agent cannot write its database: %s.",
                      save_failure(call->controller));
        else
            call_query(call, read_prerequisites, again);
        return false;
    }
    if (json_member(stored, "lacks")) {
        call_fail(call, ERROR_REFUSED,
                  "Job %" PRId64 " has no task %lld for this job's to run after. Give both the "
                  "same indices, or use --after.",
                  id, json_integer_value(json_member(stored, "lacks")));
        return false;
    }
    const int state = job && !job->is_new
                          ? (int)job_state(job)
                          : WORD_FIND(job_state_names, json_member_text(stored, "state"));
    if (dependency_check(kind, state) == DEPENDENCY_FAILED) {
        submission->failed_prerequisite = id;
        submission->failed_prerequisite_state = state;
    }
    return true;
}

bool prerequisites_check(struct call *call, struct submission *submission, call_step_fn *again) {
    for (int kind = 0; kind < DEPENDENCY_LISTS; kind++) {
        const json_t *ids = call_parameter(call, dependency_key(kind));
        for (size_t i = 0; i < json_array_size(ids); i++)
            if (!check_one(call, json_integer_value(json_array_get(ids, i)), kind, submission,
                           again))
                return false;
    }
    submission->failed_counterparts = json_member(call->result, "failed");
    return true;
}

void prerequisites_add_notes(json_t *notes, const struct call *call,
                             const struct submission *submission) {
    static const char *const outcomes[] = {[JOB_SUCCEEDED] = "has succeeded",
                                           [JOB_FAILED] = "has already failed",
                                           [JOB_CANCELLED] = "was cancelled"};
    if (submission->failed_prerequisite != 0) {
        const enum job_state state = submission->failed_prerequisite_state;
        notes_add(notes, "Job %" PRId64 " %s, so this job is cancelled and does not run.%s",
                  submission->failed_prerequisite, outcomes[state],
                  state == JOB_FAILED && !submission->spec.is_attached
                      ? " A retry of that job brings back both."
                      : "");
        return;
    }
    const json_t *ids = call_parameter(call, "after");
    for (size_t i = 0; i < json_array_size(ids); i++) {
        const struct job *job =
            controller_find_job(call->controller, json_integer_value(json_array_get(ids, i)));
        if (job && count_failed(job) > 0)
            notes_add(notes,
                      "Job %" PRId64 " has tasks that failed or were cancelled. If it ends that "
                      "way, this job is cancelled.",
                      job->id);
    }
}
