/* The row for the rest of a job stands only for the tasks that this page went past. So each task is
 * in exactly one row, even if it starts between two pages. */
#include "agent/api/task-page.h"

#include "base/array.h"
#include "base/text.h"
#include "model/limits.h"

#include <inttypes.h>
#include <stdio.h>

/* A task that is only read costs 1. */
enum {
    ROW_COST = 100,
    DESCRIPTION_BYTES_PER_COST = 64,
    PAGE_COST_MAX = (ROW_COST + 10) * LIMIT_PAGE_ITEMS,
    STEPPED_RANGE_TASKS_MIN = 6, /* fewer read better as a list */
};

/* The tasks to which nothing has happened. */
struct rest {
    char *indices;
    size_t length;
    size_t capacity;
    uint32_t count;
    uint32_t last_number;
};

static bool takes_state(const struct task_filter *filter, enum job_state state) {
    return filter->states >> state & 1;
}

bool task_filter_takes_job(const struct task_filter *filter, const struct job_row *job) {
    bool has_state = false;
    for (int state = 0; state < JOB_STATE_COUNT; state++)
        has_state |= job->counts[state] > 0 && takes_state(filter, state);
    return has_state && job->submitted <= filter->submitted_until &&
           (job->ended == ROW_NULL || job->ended >= filter->ended_since) &&
           (!filter->users || strings_contain(filter->users, job->user)) &&
           (!filter->names || strings_contain(filter->names, job->name));
}

static bool takes_task(const struct task_filter *filter, const struct listed_task *task) {
    const usec_t ended = listed_task_ended(task);
    return takes_state(filter, task->state) &&
           (ended == ROW_NULL || ended >= filter->ended_since) &&
           (!filter->queues || strings_contain(filter->queues, listed_task_queue(task)));
}

static int add_row(struct row_page *page, const struct listed_task *task) {
    if (!takes_task(page->filter, task))
        return 0;
    json_t *row = task_row_json(task, page->filter->members);
    page->cost += ROW_COST + task->job->described_bytes / DESCRIPTION_BYTES_PER_COST;
    return json_array_append_new(page->rows, row) < 0 ? -ENOMEM : 0;
}

/* Whether the task of this number, and all after it, are for the next page. */
static bool is_full_at(struct row_page *page, const struct listed_job *job, uint32_t number) {
    if (page->next_job == 0 && page->cost >= PAGE_COST_MAX) {
        page->next_job = job->row.id;
        page->next_task = task_index(job->indices, number);
    }
    return page->next_job != 0;
}

static int rest_add_range(struct rest *rest, uint32_t first, uint32_t last, uint32_t step) {
    const size_t room = sizeof(",2147483647-2147483647:2147483647");
    if (ARRAY_RESERVE(rest->indices, rest->capacity, rest->length + room) < 0)
        return -ENOMEM;
    char *end = rest->indices + rest->length;
    end += sprintf(end, "%s%" PRIu32, rest->length > 0 ? "," : "", first);
    if (last > first)
        end += sprintf(end, "-%" PRIu32, last);
    if (last > first && step > 1)
        end += sprintf(end, ":%" PRIu32, step);
    rest->length = (size_t)(end - rest->indices);
    return 0;
}

/* How many tasks from `begin` on are `step` apart. */
static uint32_t count_evenly_spaced(struct task_indices indices, uint32_t begin, uint32_t end,
                                    uint32_t step) {
    uint32_t next = indices.list ? begin + 1 : end;
    while (next < end && task_index(indices, next) - task_index(indices, next - 1) == step)
        next++;
    return next - begin;
}

static int rest_add(struct rest *rest, struct task_indices indices, uint32_t begin, uint32_t end) {
    int r = 0;
    while (r == 0 && begin < end) {
        const uint32_t first = task_index(indices, begin);
        const uint32_t step = begin + 1 < end ? task_index(indices, begin + 1) - first : 1;
        uint32_t count = count_evenly_spaced(indices, begin, end, step);
        if (step > 1 && count < STEPPED_RANGE_TASKS_MIN)
            count = 1;
        r = rest_add_range(rest, first, first + (count - 1) * step, step);
        begin += count;
        rest->count += count;
        rest->last_number = begin - 1;
    }
    return r;
}

static struct listed_task untouched_task(struct listed_job *job, uint32_t number) {
    return (struct listed_task){
        .job = job,
        .number = number,
        .state = WORD_FIND(job_state_names, job->row.untouched_state),
    };
}

/* `rest` is NULL to give each a row. */
static int add_untouched(struct row_page *page, struct listed_job *job, struct rest *rest,
                         uint32_t begin, uint32_t end) {
    struct listed_task task = untouched_task(job, begin);
    if (begin == end || !takes_task(page->filter, &task) || is_full_at(page, job, begin))
        return 0;
    if (rest)
        return rest_add(rest, job->indices, begin, end);
    int r = 0;
    for (; r == 0 && task.number < end && !is_full_at(page, job, task.number); task.number++)
        r = add_row(page, &task);
    return r;
}

/* Whether the task's state comes from its last attempt, and not from what happened after that. */
static bool is_decisive(const struct listed_task *task, const struct attempt_row *last) {
    if (task->state == JOB_CANCELLED &&
        (task->task->cancelling || task->job->row.cancelled_for != ROW_NULL))
        return WORD_FIND(end_reason_names, last->reason) == END_CANCELLED;
    return task->state != JOB_WAITING && task->state != JOB_HELD;
}

static int add_earlier(struct row_page *page, struct listed_task task,
                       const struct attempt_row *attempt) {
    task.attempt = attempt;
    task.is_earlier = true;
    /* A task's rows are all on one page, and one that requeues itself has no bound on them. */
    return page->filter->with_earlier && attempt && attempt->ended != ROW_NULL &&
                   attempt->attempt + LIMIT_PAGE_ITEMS > task.task->n_attempts
               ? add_row(page, &task)
               : 0;
}

static int add_touched(struct row_page *page, struct listed_job *job, const struct task_row *row,
                       uint32_t number) {
    const int state = WORD_FIND(job_state_names, row->state);
    page->cost++;
    if (state < 0 || !takes_state(page->filter, state))
        return 0;
    struct listed_task task = {.job = job, .number = number, .state = state, .task = row};
    AUTO(store_cursor_end) struct store_cursor cursor =
        store_select_attempts(job->reader, row->job, row->task, row->task);
    AUTO_FREE struct attempt_row *last = NULL;
    struct attempt_row attempt;
    while (store_next(&cursor, &attempt)) {
        const int r = add_earlier(page, task, last);
        free(last);
        last = store_copy_row(&cursor, &attempt);
        if (r < 0 || !last)
            return -ENOMEM;
    }
    if (last && is_decisive(&task, last))
        task.attempt = last;
    const int r = task.attempt ? 0 : add_earlier(page, task, last);
    return r < 0 ? r : add_row(page, &task);
}

static int walk(struct row_page *page, struct listed_job *job, struct rest *rest, uint32_t begin,
                uint32_t end) {
    /* Most jobs are of one of these two kinds, where their tasks' rows would add nothing. */
    if (job->row.n_tasks == 1 &&
        job->row.counts[JOB_SUCCEEDED] + job->row.counts[JOB_FAILED] == 1 &&
        !page->filter->with_earlier) {
        const struct task_row row = {
            .job = job->row.id, .task = job->indices.first, .state = job->row.state};
        return add_touched(page, job, &row, 0);
    }
    if (job->row.started == ROW_NULL && job->row.counts[JOB_WAITING] == job->row.n_tasks &&
        untouched_task(job, begin).state == JOB_WAITING)
        return add_untouched(page, job, rest, begin, end);
    AUTO(store_cursor_end) struct store_cursor cursor =
        store_select_tasks(job->reader, job->row.id, task_index(job->indices, begin),
                           task_index(job->indices, end - 1));
    struct task_row row;
    while (store_next(&cursor, &row)) {
        uint32_t number;
        if (!task_number(job->indices, row.task, &number))
            continue;
        int r = add_untouched(page, job, rest, begin, number);
        if (r < 0 || is_full_at(page, job, number))
            return r;
        r = add_touched(page, job, &row, number);
        if (r < 0)
            return r;
        begin = number + 1;
    }
    return add_untouched(page, job, rest, begin, end);
}

int row_page_add(struct row_page *page, struct listed_job *job, uint32_t begin, uint32_t end) {
    if (begin >= end || is_full_at(page, job, begin))
        return 0;
    const bool folds = !page->filter->unfolds && end - begin > 1;
    struct rest rest = {0};
    int r = walk(page, job, folds ? &rest : NULL, begin, end);
    if (r == 0 && rest.count > 0) {
        struct listed_task task = untouched_task(job, rest.last_number);
        task.indices = rest.indices;
        r = add_row(page, &task);
    }
    free(rest.indices);
    return r;
}
