/* One page of ListTasks: the rows of one job after another, until it is full. Safe on any thread.
 */
#pragma once

#include "agent/api/task-row.h"

struct task_filter {
    char **users; /* each list is NULL for any */
    char **names;
    char **queues;
    unsigned states;    /* a bit for each */
    usec_t ended_since; /* USEC_NEVER leaves out all that have ended */
    usec_t submitted_until;
    member_set_t members;
    bool unfolds;
    bool with_earlier;
};

struct row_page {
    const struct task_filter *filter;
    json_t *rows;
    size_t cost;       /* of what was read and made for it */
    job_id_t next_job; /* 0 until something has found no room */
    int64_t next_task;
};

bool task_filter_takes_job(const struct task_filter *filter, const struct job_row *job);
/* Adds the tasks of numbers `begin` up to `end`, or as many as there is room for. */
int row_page_add(struct row_page *page, struct listed_job *job, uint32_t begin, uint32_t end);
