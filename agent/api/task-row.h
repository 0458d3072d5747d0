/* The interface's TaskRow, made from the store's rows. Safe on any thread. */
#pragma once

#include "agent/controller/job.h"
#include "agent/store/reader.h"
#include "base/indices.h"
#include "base/json.h"

/* A bit for each member. */
typedef uint64_t member_set_t;

/* A job whose tasks are being listed. */
struct listed_job {
    struct store_reader *reader;
    struct job_row row;
    struct task_indices indices;
    char *description; /* NULL until a member needs it */
    json_t *described; /* those of its members that have been parsed */
    size_t described_bytes;
};

void listed_job_clear(struct listed_job *job);

/* One task, or several to which nothing has happened. */
struct listed_task {
    struct listed_job *job;
    uint32_t number;     /* the last one's */
    const char *indices; /* NULL for one task */
    enum job_state state;
    const struct task_row *task;       /* NULL if nothing has happened to it */
    const struct attempt_row *attempt; /* NULL while it waits, or if it ended while it did */
    bool is_earlier;                   /* the task went on after that attempt */
};

/* The member of that name, and those that come with it; none if there is no such member. */
member_set_t task_row_member(const char *name);
/* NULL without memory. */
json_t *task_row_json(const struct listed_task *task, member_set_t members);
/* On the loop: adds what the job in memory knows of why it waits. */
int task_row_refine(json_t *row, const struct controller *controller, const struct job *job);
/* Whether the row has something that only those who manage its job may see. */
bool task_row_is_private(const json_t *row);
void task_row_redact(json_t *row);

const char *listed_task_queue(const struct listed_task *task);
/* ROW_NULL if it has not, or if it was cancelled while it waited and its job goes on. */
usec_t listed_task_ended(const struct listed_task *task);
