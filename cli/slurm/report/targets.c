#include "cli/slurm/report/targets.h"

#include "base/clock.h"

#include <signal.h>

/* Calls that are sent together share one write to the disk. This many fit in a socket's buffer. */
enum {
    CALLS_AT_ONCE = 200
};

static bool is_named(const struct task_query *query, const json_t *row) {
    return !task_query_has(query, BY_ID) || json_member(query->ids, show_member(row, "job"));
}

static void forget_ids(json_t *ids, const json_t *row) {
    const char *job = show_member(row, "job");
    (void)json_object_del(ids, job);
    (void)json_object_del(ids, show_member(row, "id"));
    (void)json_object_del(ids, scratch_format("%s.%" PRId64, job, member_integer(row, "index")));
}

json_t *targets_find(struct task_query *query) {
    /* Tasks of one job can differ in these. */
    const bool is_by_task = task_query_has(query, BY_STATE) || task_query_has(query, BY_NODE) ||
                            task_query_has(query, BY_PARTITION);
    task_query_set(query, "unfold", json_boolean(is_by_task));
    task_query_need(query, "id," ID_MEMBERS "," STATE_MEMBERS);
    AUTO_JSON json_t *rows = task_query_all(query);
    if (!rows)
        return NULL;
    json_t *targets = json_array();
    json_t *target = NULL;
    size_t i;
    json_t *row;
    json_array_foreach (rows, i, row) {
        const size_t mark = scratch_mark();
        const bool is_array = json_member(row, "index") || json_member(row, "indices");
        const bool is_whole = !is_array || (!is_by_task && is_named(query, row));
        if (!is_whole || member_integer(target, "job") != member_integer(row, "job")) {
            target = row;
            (void)json_object_set_new(target, "whole", json_boolean(is_whole));
            (void)json_array_append(targets, target);
        }
        (void)json_object_set_new(
            target, "states",
            json_integer(member_integer(target, "states") | STATE_BIT(row_state(row))));
        scratch_release(mark);
    }
    for (i = 0; i < json_array_size(rows) && json_object_size(query->ids) > 0; i++)
        forget_ids(query->ids, json_array_get(rows, i));
    return targets;
}

const char *target_name(const json_t *target) {
    return member_is_true(target, "whole") ? show_member(target, "job") : row_id(target);
}

bool target_has_state(const json_t *target, unsigned states) {
    return member_integer(target, "states") & states;
}

static json_t *parameters_for(const json_t *target, json_t *more) {
    json_t *parameters =
        json_pack("{sO sO*}", "id", json_member(target, "job"), "task",
                  member_is_true(target, "whole") ? NULL : json_member(target, "index"));
    (void)json_object_update(parameters, more);
    return parameters;
}

/* `r` is as from client_call_quietly(). Takes over `answer`. False if there was none. */
static bool note_outcome(const struct client *client, json_t *target, int r, json_t *answer) {
    const json_t *refusal = json_member(client->error, "parameters");
    if (r == -EREMOTE)
        (void)json_object_set_new(target, "refusal",
                                  json_from_bytes(or_else(member_text(refusal, "message"),
                                                          show_member(client->error, "error"))));
    else if (r >= 0)
        (void)json_object_set_new(target, "answer", answer);
    return r >= 0 || r == -EREMOTE;
}

/* Returns how many were answered, from `first` on. */
static size_t call_together(struct client *client, json_t *targets, size_t first,
                            const char *method, json_t *more) {
    const size_t count = MIN(json_array_size(targets) - first, CALLS_AT_ONCE);
    for (size_t i = 0; i < count; i++) {
        AUTO_JSON json_t *parameters = parameters_for(json_array_get(targets, first + i), more);
        if (client_send(client, method, parameters, false) < 0)
            return 0;
    }
    for (size_t i = 0; i < count; i++) {
        json_t *answer = NULL;
        bool continues;
        const int r = client_receive(client, usec_add(now_monotonic(), client->answer_timeout),
                                     &answer, &continues);
        if (r == 0 || !note_outcome(client, json_array_get(targets, first + i), r, answer)) {
            varlink_stream_close(&client->stream);
            return i;
        }
    }
    return count;
}

bool targets_call(struct client *client, json_t *targets, const char *method, json_t *more) {
    AUTO_JSON json_t *own = more;
    /* A task may name itself. Its warning then reaches this process too, before the answer. */
    if (getenv("CAPSCHED_JOB_ID"))
        (void)signal(SIGTERM, SIG_IGN);
    for (size_t i = 0; i < json_array_size(targets);) {
        const size_t n_answered = call_together(client, targets, i, method, own);
        i += n_answered;
        if (n_answered > 0)
            continue;
        /* This way outlasts a restart of the agent. */
        json_t *target = json_array_get(targets, i++);
        json_t *answer = NULL;
        const int r = client_call_quietly(client, method, parameters_for(target, own), &answer);
        if (!note_outcome(client, target, r, answer))
            return !client_report(client, r);
    }
    return true;
}
