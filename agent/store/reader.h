/* Reading the store, off the loop, without holding up the writer. A reader sees one snapshot.
 * A failure ends its cursors early and stays on the reader, so check it once, at the end:
 *
 *     struct task_row row;
 *     AUTO(store_cursor_end) struct store_cursor cursor = store_select_tasks(reader, ...);
 *     while (store_next(&cursor, &row))
 *         ...
 *     if (store_reader_failure(reader))
 */
#pragma once

#include "agent/store/store.h"

struct store_reader;
struct sqlite3_stmt;

/* This thread is about to run the event loop, and must not read meanwhile. */
void store_forbid_reading(void);
/* Its loop has ended. */
void store_allow_reading(void);

/* NULL without memory, which every function here takes for a reader that has failed. */
struct store_reader *store_reader_acquire(struct store *store);
void store_reader_release(struct store_reader *reader);
DEFINE_AUTO(struct store_reader *, store_reader_release);
/* NULL if all has gone well. */
const char *store_reader_failure(const struct store_reader *reader);
/* Whether it failed for want of memory or descriptors, so that a later try may succeed. */
bool store_reader_met_shortage(const struct store_reader *reader);

struct store_cursor {
    struct store_reader *reader;
    struct sqlite3_stmt *statement;
    const char *clauses;
    enum table_id table;
};

/* Fills the struct of the cursor's table. Its text is borrowed until the next call. */
bool store_next(struct store_cursor *cursor, void *ret_row);
/* A copy of that row with its text, in one allocation. NULL without memory. */
void *store_copy_row(const struct store_cursor *cursor, const void *row);
void store_cursor_end_cleanup(struct store_cursor *cursor);

struct job_filter {
    job_id_t first_id;
    bool with_ended;
    usec_t ended_since; /* 0, or leaves out the jobs that ended before */
    const char *user;   /* each of these may be NULL */
    const char *queue;  /* with those below it: where its tasks wait, run or, `with_ended`, ran */
    const char *state;
    const char *search; /* its id, or a part of its name in any case of ASCII */
};

/* All of these come in the order of their keys. */
struct store_cursor store_select_job(struct store_reader *reader, job_id_t job);
/* The last job at or below `id`: the only one that can have a task of that id. */
struct store_cursor store_select_job_up_to(struct store_reader *reader, job_id_t id);
struct store_cursor store_select_jobs(struct store_reader *reader, const struct job_filter *filter);
/* Those that were cancelled because this one did not succeed, or because of one of those. */
struct store_cursor store_select_stranded_jobs(struct store_reader *reader, job_id_t job);
struct store_cursor store_select_launch(struct store_reader *reader, job_id_t job);
struct store_cursor store_select_tasks(struct store_reader *reader, job_id_t job,
                                       int64_t first_task, int64_t last_task);
struct store_cursor store_select_attempts(struct store_reader *reader, job_id_t job,
                                          int64_t first_task, int64_t last_task);
struct store_cursor store_select_setting(struct store_reader *reader, const char *name);
struct store_cursor store_select_outside_use(struct store_reader *reader, usec_t ended_after);
struct store_cursor store_select_all(struct store_reader *reader, enum table_id table);

struct job_search {
    job_id_t first_id;
    usec_t ended_since; /* USEC_NEVER for the unfinished jobs alone */
    const char *name;   /* at most one of these two */
    const char *user;
};

/* The lowest ids that match, from an index, rising. Returns how many. */
size_t store_find_jobs(struct store_reader *reader, const struct job_search *search,
                       job_id_t *ret_ids, size_t max_ids);

/* Roughly how many bytes a user's jobs take. The user is matched by `name`, or by `uid` if that is
 * NULL. It reads every job. */
int64_t store_count_user_bytes(struct store_reader *reader, int64_t uid, const char *name,
                               int attempt_bytes);

/* The highest id of a job or of its tasks; 0 if there is no job. */
job_id_t store_newest_id(struct store_reader *reader);

/* For starting up. */
struct store_cursor store_select_newest_job(struct store_reader *reader);
/* One unfinished job for each set of named resources that they ask for. */
struct store_cursor store_select_named_requests(struct store_reader *reader);
struct store_cursor store_select_tasks_of_unfinished_jobs(struct store_reader *reader);
struct store_cursor store_select_running_attempts(struct store_reader *reader);
struct store_cursor store_select_claims(struct store_reader *reader);
struct store_cursor store_select_launches_of_dependents(struct store_reader *reader);
/* The launches with a token, of the newest job and the `n_before` before it. */
struct store_cursor store_select_tokens(struct store_reader *reader, int64_t n_before);
/* The table's part of a snapshot; see transcript.h. */
struct store_cursor store_select_live(struct store_reader *reader, enum table_id table);
