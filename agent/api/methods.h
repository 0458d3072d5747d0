/* The methods of io.capsched.varlink. Each declares its parameters, which are checked before it
 * runs. */
#pragma once

#include "agent/api/call.h"
#include "model/fields.h"

/* A table of these ends with one that has no name. */
/* NOLINTNEXTLINE(clang-analyzer-optin.performance.Padding): in the order that tables read best */
struct parameter {
    const char *name;
    enum field_type type;
    int64_t minimum; /* as in struct job_field */
    int64_t maximum;
    bool is_required;
};

#define PARAMETER_JOB_ID                                                                           \
    { "id", FIELD_INTEGER, 0, INT64_MAX, true }
#define PARAMETER_TASK                                                                             \
    { "task", FIELD_INTEGER, 0, INT64_MAX, false }
#define PARAMETERS(...) ((const struct parameter[]){__VA_ARGS__, {0}})
#define DISPENSABLE(...) ((const char *const[]){__VA_ARGS__, NULL})

/* Fail the call and return false if the object does not match. `table` may be NULL for none. */
bool parameters_check(struct call *call, const json_t *object, const struct parameter *table);
bool parameters_check_for_method(struct call *call);

struct method {
    const char *name;
    call_step_fn *run;
    int variant; /* tells apart the methods that share a `run` */
    const struct parameter *parameters;
    enum field_use job_fields; /* it also takes the fields of a job that have this use */
    /* NULL, or the parameters that a cluster's leader may pass over if its release lacks them. */
    const char *const *dispensable;
    bool needs_names; /* of the caller and their groups */
    bool is_local;    /* about this node alone, so never forwarded to the leader */
    /* The rest tells a node of a cluster how to forward it. */
    bool changes_nothing;
    bool is_unrepeatable; /* doing it twice differs from doing it once */
    bool waits;           /* for as long as its caller does, even through an outage */
    bool acts_on_arrival; /* so a later call need not wait for its answer */
};

/* `more` is NULL, or further methods of io.capsched, ending with NULL. */
const struct method *method_find(const char *name, const struct method *const *more);

extern const struct method method_submit, method_attach, method_update;
extern const struct method method_wait;
extern const struct method method_cancel, method_hold, method_release, method_suspend,
    method_resume, method_signal, method_requeue;
extern const struct method method_retry;
extern const struct method method_get_job, method_list_jobs, method_get_outside_usage;
extern const struct method method_list_tasks, method_get_usage, method_get_history;
extern const struct method method_why;
extern const struct method method_list_queues, method_get_queue;
extern const struct method method_list_nodes, method_get_health, method_get_metrics, method_drain,
    method_undrain;
