/* One Varlink call, as a method sees it. The method owns the call until it finishes it, once, with
 * call_reply() or call_fail(). It is freed after the present event. */
#pragma once

#include "agent/api/peer.h"
#include "agent/controller/save.h"
#include "agent/controller/storage.h"
#include "agent/runtime/caller.h"
#include "agent/runtime/worker.h"
#include "agent/store/reader.h"
#include "base/varlink.h"

#define ERROR_NO_SUCH_JOB "io.capsched.NoSuchJob"
#define ERROR_NOT_PERMITTED "io.capsched.NotPermitted"
#define ERROR_INVALID_REQUEST "io.capsched.InvalidRequest"
#define ERROR_REFUSED "io.capsched.Refused"
#define ERROR_LIMIT_EXCEEDED "io.capsched.LimitExceeded"
#define ERROR_BAD_CONFIGURATION "io.capsched.BadConfiguration"
#define ERROR_FAILED "io.capsched.Failed"

struct call;
struct connection;
struct method;

typedef void call_step_fn(struct call *call);
/* Runs on a thread: it may read the call's parameters and set its `result` and `userdata`, and
 * nothing else. No result means a lack of memory. */
typedef void call_query_fn(struct call *call, struct store_reader *reader);

/* On a cluster's leader, this stands in for the connection of a call from some node. */
struct remote_caller {
    struct call *call; /* NULL once it has finished */
    /* `answer` is NULL for a lack of memory. */
    void (*answer)(struct remote_caller *caller, const json_t *answer, bool is_last);
};

struct call {
    struct server *server;
    const struct context *context;
    struct controller *controller; /* NULL where calls are forwarded */
    struct store *store;
    struct store *archive; /* for a call that reads it after another store */
    const struct method *method;
    const struct peer *peer;
    json_t *parameters; /* they match the method's table */
    int fds[VARLINK_FDS_MAX];
    size_t n_fds;
    bool wants_more;
    /* Its queries may read every job. Those take turns on one thread, so that they hold up no other
     * query, and leave CPUs to the tasks that a deadline needs to end and to start. */
    bool scans_history;
    /* Its client may ask for one full page after another. Those have a thread of their own too. */
    bool lists_pages;
    json_t *result; /* the method's own; freed with the call */
    void *userdata;
    void (*free_userdata)(void *userdata); /* may be NULL */
    /* Set by a method that can wait for ever: must finish the call, since its client has gone. */
    call_step_fn *abort;

    struct list link;
    struct connection *connection; /* NULL for a remote call */
    struct remote_caller *remote;  /* NULL once its caller has gone */
    size_t size_bytes;
    bool is_oneway;
    bool has_stepped_aside;
    bool is_finished;
    json_t *answer;
    struct save_waiter waiter;
    struct work work;
    call_query_fn *query;
    call_step_fn *next_step;
    call_step_fn *after_work;
    call_step_fn *after_query;
    struct storage_count storage_count;
    call_step_fn *after_count;
    int work_error;
    char *failure;
    struct peer names; /* while they are being looked up, or a remote caller's */
    bool looks_up_groups;
};

/* Takes over `parameters`; NULL stands for a lack of memory. */
void call_reply(struct call *call, json_t *parameters);
/* An answer that is not the last. It is dropped if the client has not read the earlier ones. */
void call_reply_more(struct call *call, json_t *parameters);
void call_fail(struct call *call, const char *error, const char *format, ...) PRINTF_LIKE(3);
void call_fail_with(struct call *call, const char *error, json_t *parameters);
/* Takes over a whole Varlink answer, as from the leader. */
void call_finish(struct call *call, json_t *answer);
/* For a fault of ours. `error` is a negative errno. */
void call_fail_errno(struct call *call, int error);

/* Lets the connection's next call start before this one has finished. */
void call_step_aside(struct call *call);
/* Goes on once all changes so far have been written, or tried; `failure` then says which. */
void call_after_save(struct call *call, call_step_fn *next_step);
/* A step for after a change: replies with `result`, or says that the change was not saved. */
void call_reply_result(struct call *call);
/* Runs `query` on what has been saved by then, and goes on, unless it fails the call. */
void call_query(struct call *call, call_query_fn *query, call_step_fn *next_step);

/* Runs `run` on a thread, and goes on, unless it has set `work_error` and perhaps `failure`. */
void call_work(struct call *call, void (*run)(struct work *work), call_step_fn *next_step);

static inline const json_t *call_parameter(const struct call *call, const char *name) {
    return json_member(call->parameters, name);
}

static inline int64_t call_integer(const struct call *call, const char *name, int64_t fallback) {
    const json_t *value = call_parameter(call, name);
    return value ? json_integer_value(value) : fallback;
}

static inline bool call_flag(const struct call *call, const char *name) {
    return json_is_true(call_parameter(call, name));
}

/* Takes the descriptors that were sent beside the call into `fds`. Returns their number. */
size_t call_take_fds(struct call *call);

/* For attaching a job to the calling process. Fails the call if it returns false. */
bool call_describe_caller(struct call *call, char ret_description[CALLER_DESCRIPTION_SIZE]);
/* Nobody is left to read its answer. */
bool call_is_abandoned(const struct call *call);

/* Takes over `peer`, even on failure. The answer may come before this returns. */
int call_start_remote(struct server *server, struct remote_caller *caller, struct peer *peer,
                      const json_t *message);
/* Its caller has gone. What it has begun is still done, but nothing is answered. */
void call_abandon_remote(struct remote_caller *caller);

/* For the connection. */
void call_start(struct connection *connection, const json_t *message, size_t size_bytes);
/* Answers a message that could not be read. */
void call_reject(struct connection *connection, const char *error, const char *message);
void call_free(struct call *call);
