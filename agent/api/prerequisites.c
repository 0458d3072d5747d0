#include "agent/api/prerequisites.h"

#include "agent/api/access.h"
#include "agent/api/job-json.h"
#include "agent/api/request.h"
#include "agent/controller/records.h"
#include "model/dependency.h"

#include <inttypes.h>
#include <stdio.h>

bool call_has_prerequisites(const struct call *call) {
    return prerequisite_at(call->parameters, 0, &(struct prerequisite){0});
}

/* "7" or "7.3". */
static struct formatted label_of(struct prerequisite prerequisite) {
    struct formatted label;
    (void)snprintf(label.text, sizeof(label.text), "%" PRId64 ".%" PRId64, prerequisite.job,
                   prerequisite.index);
    if (prerequisite.index == PREREQUISITE_WHOLE_JOB)
        *strchr(label.text, '.') = '\0';
    return label;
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

static int read_task(struct store_reader *reader, const struct job_row *row, int64_t index,
                     json_t *stored) {
    AUTO_INDICES struct task_indices indices = {0};
    if (indices_from_row(row, &indices) < 0)
        return -ENOMEM;
    if (!task_number(indices, index, &(uint32_t){0}))
        return json_object_set_new(stored, "lacks", json_integer(index));
    AUTO(store_cursor_end) struct store_cursor cursor =
        store_select_tasks(reader, row->id, index, index);
    struct task_row task;
    return json_object_set_new(
        stored, "state",
        json_string(store_next(&cursor, &task) ? task.state : row->untouched_state));
}

/* The result has each prerequisite that is on disk, by its label, and the `failed` indices. */
static void read_prerequisites(struct call *call, struct store_reader *reader) {
    AUTO_JSON json_t *result = json_pack("{s[]}", "failed");
    struct prerequisite each;
    for (size_t i = 0; prerequisite_at(call->parameters, i, &each); i++) {
        AUTO(store_cursor_end) struct store_cursor cursor = store_select_job(reader, each.job);
        struct job_row row;
        if (!store_next(&cursor, &row))
            continue;
        json_t *stored = json_pack("{ss sI}", "state", row.state, "n_failed",
                                   (json_int_t)row.counts[JOB_FAILED] + row.counts[JOB_CANCELLED]);
        if (json_object_set_new(result, label_of(each).text, stored) < 0 ||
            (each.index != PREREQUISITE_WHOLE_JOB &&
             read_task(reader, &row, each.index, stored) < 0) ||
            (each.kind == DEPENDENCY_AFTER_EACH &&
             read_counterparts(call, reader, &row, stored, json_member(result, "failed")) < 0))
            return;
    }
    call->result = MOVE(result);
}

static int64_t count_failed(const struct job *job) {
    return (int64_t)job->counts[JOB_FAILED] + job->counts[JOB_CANCELLED];
}

/* Memory has what is unfinished, and the disk what has ended. Negative if the disk must be read
 * first, or again since something has ended meanwhile. */
static int find_state(const struct call *call, struct prerequisite prerequisite,
                      const json_t *stored) {
    const struct job *job = controller_find_job(call->controller, prerequisite.job);
    const int stored_state = WORD_FIND(job_state_names, json_member_text(stored, "state"));
    const int final_state =
        stored_state >= 0 && job_state_is_final(stored_state) ? stored_state : -1;
    uint32_t number;
    /* A submission need not wait for an earlier one's sync, since it is refused if that is. */
    if (!job || (job->is_new && call->method != &method_submit))
        return final_state;
    if (prerequisite.index != PREREQUISITE_WHOLE_JOB)
        return task_number(job->indices, prerequisite.index, &number) &&
                       !task_has_ended(call->controller, job, number)
                   ? JOB_WAITING
                   : final_state;
    return prerequisite.kind != DEPENDENCY_AFTER_EACH ||
                   (stored &&
                    json_integer_value(json_member(stored, "n_failed")) == count_failed(job))
               ? (int)job_state(job)
               : -1;
}

static bool check_one(struct call *call, struct prerequisite prerequisite,
                      struct submission *submission, call_step_fn *again) {
    const json_t *stored = json_object_get(call->result, label_of(prerequisite).text);
    const int state = find_state(call, prerequisite, stored);
    if (json_member(stored, "lacks"))
        call_fail(call, ERROR_REFUSED, "Job %" PRId64 " has no task %lld to run after.%s",
                  prerequisite.job, json_integer_value(json_member(stored, "lacks")),
                  prerequisite.kind == DEPENDENCY_AFTER_EACH
                      ? " Make both jobs arrays with the same indices, or wait for the whole job."
                      : "");
    else if (state < 0 && call->result && !stored)
        call_fail_no_job(call, prerequisite.job);
    else if (state < 0 && call->result && save_failure(call->controller))
        call_fail(call, ERROR_FAILED, "The agent cannot write its database: %s.",
                  save_failure(call->controller));
    else if (state < 0)
        call_query(call, read_prerequisites, again);
    else {
        if (dependency_check(prerequisite.kind, state) == DEPENDENCY_FAILED) {
            submission->failed_prerequisite = prerequisite;
            submission->failed_prerequisite_state = state;
        }
        return true;
    }
    return false;
}

bool prerequisites_check(struct call *call, struct submission *submission, call_step_fn *again) {
    struct prerequisite prerequisite;
    for (size_t i = 0; prerequisite_at(call->parameters, i, &prerequisite); i++)
        if (!check_one(call, prerequisite, submission, again))
            return false;
    submission->failed_counterparts = json_member(call->result, "failed");
    return true;
}

static const char *const outcomes[] = {[JOB_SUCCEEDED] = "has succeeded",
                                       [JOB_FAILED] = "has already failed",
                                       [JOB_CANCELLED] = "was cancelled"};

static const char *noun_for(struct prerequisite prerequisite) {
    return prerequisite.index == PREREQUISITE_WHOLE_JOB ? "Job" : "Task";
}

bool prerequisites_check_for_update(struct call *call, call_step_fn *again) {
    struct submission found = {0};
    if (!prerequisites_check(call, &found, again))
        return false;
    if (found.failed_prerequisite.job == 0)
        return true;
    call_fail(call, ERROR_REFUSED, "%s %s %s, so this job could never start. Nothing was changed.",
              noun_for(found.failed_prerequisite), label_of(found.failed_prerequisite).text,
              outcomes[found.failed_prerequisite_state]);
    return false;
}

void prerequisites_add_notes(json_t *notes, const struct call *call,
                             const struct submission *submission) {
    const struct prerequisite failed = submission->failed_prerequisite;
    if (failed.job != 0) {
        const enum job_state state = submission->failed_prerequisite_state;
        const bool may_come_back = state == JOB_FAILED && !submission->spec.is_attached &&
                                   failed.index == PREREQUISITE_WHOLE_JOB;
        notes_add(notes, "%s %s %s, so this job is cancelled and does not run.%s", noun_for(failed),
                  label_of(failed).text, outcomes[state],
                  may_come_back ? " A retry of that job brings back both." : "");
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
