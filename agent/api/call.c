#include "agent/api/call.h"

#include "agent/api/connection.h"
#include "agent/api/methods.h"
#include "agent/runtime/discard.h"
#include "agent/runtime/timer.h"
#include "base/text.h"

#include <assert.h>
#include <stdarg.h>
#include <stdio.h>
#include <sys/socket.h>

static struct call *call_alloc(struct server *server) {
    struct call *call = calloc(1, sizeof(*call));
    if (!call)
        return NULL;
    call->server = server;
    call->context = server->options.context;
    call->controller = server->options.controller;
    call->store = server->options.store;
    list_init(&call->link);
    server->n_calls++;
    return call;
}

static struct call *call_new(struct connection *connection, size_t size_bytes) {
    struct call *call = call_alloc(connection->server);
    if (!call) {
        /* Closing is the only answer left; the client's next read tells it. */
        (void)shutdown(connection->stream.fd, SHUT_RDWR);
        return NULL;
    }
    call->peer = &connection->peer;
    call->connection = connection;
    call->size_bytes = size_bytes;
    list_append(&connection->calls, &call->link);
    connection->n_calls++;
    connection->call_bytes += size_bytes;
    return call;
}

void call_free(struct call *call) {
    if (call->connection) {
        call->connection->n_calls--;
        call->connection->call_bytes -= call->size_bytes;
    }
    call->server->n_calls--;
    list_remove(&call->link);
    for (size_t i = 0; i < call->n_fds; i++)
        discard_fd(call->peer->uid, &call->fds[i]);
    if (call->free_userdata)
        call->free_userdata(call->userdata);
    json_decref(call->parameters);
    json_decref(call->result);
    json_decref(call->answer);
    free(call->failure);
    storage_count_clear(&call->storage_count);
    peer_clear(&call->names);
    free(call);
}

void call_finish(struct call *call, json_t *answer) {
    json_decref(call->answer);
    call->answer = answer;
    call->is_finished = true;
    if (call->connection) {
        connection_note_finished(call->connection);
        return;
    }
    list_append(&call->server->finished_remote_calls, &call->link);
    deferred_arm(call->server->answer_soon);
    if (call->remote) {
        call->remote->call = NULL;
        call->remote->answer(call->remote, answer, true);
    }
}

void call_fail_with(struct call *call, const char *error, json_t *parameters) {
    call_finish(call, json_pack("{ss so}", "error", error, "parameters", parameters));
}

void call_fail(struct call *call, const char *error, const char *format, ...) {
    char message[1024];
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(message, sizeof(message), format, arguments);
    va_end(arguments);
    call_fail_with(call, error, json_pack("{so}", "message", json_from_bytes(message)));
}

void call_fail_errno(struct call *call, int error) {
    call_fail(call, ERROR_FAILED, "The agent could not do this: %s. Try again later.",
              strerror(-error));
}

void call_reply(struct call *call, json_t *parameters) {
    if (parameters)
        call_finish(call, json_pack("{so}", "parameters", parameters));
    else
        call_fail_errno(call, -ENOMEM);
}

void call_reply_result(struct call *call) {
    if (call->failure)
        call_fail(call, ERROR_FAILED,
                  "It was done, but the agent cannot write its database: %s. If the agent restarts "
                  "before it can, do it again.",
                  call->failure);
    else
        call_reply(call, MOVE(call->result));
}

void call_reply_more(struct call *call, json_t *parameters) {
    struct connection *connection = call->connection;
    AUTO_JSON json_t *answer = json_pack("{so sb}", "parameters", parameters, "continues", true);
    if (answer && call->remote)
        call->remote->answer(call->remote, answer, false);
    if (answer && connection && !call->is_oneway && !connection->client_has_gone &&
        connection->calls.next == &call->link && varlink_queued_bytes(&connection->stream) == 0 &&
        varlink_queue(&connection->stream, answer) == 0)
        connection_send_soon(connection);
}

size_t call_take_fds(struct call *call) {
    if (call->n_fds == 0 && call->connection)
        call->n_fds = varlink_take_fds(&call->connection->stream, call->fds);
    return call->n_fds;
}

bool call_describe_caller(struct call *call, char ret_description[CALLER_DESCRIPTION_SIZE]) {
    const int r = caller_describe(call->context, call->peer->pid, ret_description);
    if (r == -ESRCH)
        call_fail(call, ERROR_REFUSED,
                  "The agent cannot see the calling process, so it cannot attach a job to it. Use "
                  "`capsched submit`.");
    else if (r < 0)
        call_fail_errno(call, r);
    return r == 0;
}

void call_step_aside(struct call *call) {
    call->has_stepped_aside = true;
    if (call->connection)
        connection_send_soon(call->connection);
}

bool call_is_abandoned(const struct call *call) {
    return call->connection ? call->connection->client_has_gone : !call->remote;
}

static void on_saved(struct save_waiter *waiter, const char *failure) {
    struct call *call = CONTAINER_OF(waiter, struct call, waiter);
    free(call->failure);
    call->failure = failure ? strdup(failure) : NULL;
    if (failure && !call->failure)
        call_fail_errno(call, -ENOMEM);
    else
        call->next_step(call);
}

void call_after_save(struct call *call, call_step_fn *next_step) {
    assert(call->controller && !call->is_finished);
    call->next_step = next_step;
    call->waiter = (struct save_waiter){.done = on_saved};
    save_wait(call->controller, &call->waiter);
}

static void finish_work(struct work *work, bool abandoned) {
    struct call *call = CONTAINER_OF(work, struct call, work);
    if (abandoned)
        call_fail_errno(call, -ESHUTDOWN);
    else if (call->work_error < 0 && call->failure)
        call_fail(call, ERROR_FAILED, "%s", call->failure);
    else if (call->work_error < 0)
        call_fail_errno(call, call->work_error);
    else
        call->after_work(call);
}

static void run_off_loop(struct call *call, struct worker *worker, void (*run)(struct work *work)) {
    free(MOVE(call->failure));
    call->work = (struct work){.run = run, .done = finish_work};
    const int r = worker ? worker_submit(worker, &call->work) : -ESHUTDOWN;
    if (r < 0)
        call_fail_errno(call, r);
}

/* Listing a user's groups asks every source of the name service, which may be a remote one. A
 * server that forwards calls cannot know what the receiver's file names. */
static bool needs_groups(const struct server *server) {
    return server->options.context->config->names_groups || server->options.forward;
}

static void look_up_names(struct work *work) {
    struct call *call = CONTAINER_OF(work, struct call, work);
    call->work_error = peer_look_up_names(&call->names, call->looks_up_groups);
    if (call->work_error < 0)
        call->failure =
            text_format("The agent cannot look up your account: %s.", strerror(-call->work_error));
}

static void run_with_names(struct call *call, const struct peer *named) {
    if (peer_copy(&call->connection->peer, named) < 0)
        call_fail_errno(call, -ENOMEM);
    else
        call->next_step(call);
}

static void start_look_up(struct call *call) {
    call->looks_up_groups = needs_groups(call->server);
    run_off_loop(call, call->server->name_lookups, look_up_names);
}

static void take_names(struct call *call) {
    if (needs_groups(call->server) && !call->looks_up_groups) { /* a reload came in between */
        start_look_up(call);
        return;
    }
    (void)peer_copy(&call->server->last_named, &call->names);
    run_with_names(call, &call->names);
}

static void run_when_named(struct call *call) {
    struct server *server = call->server;
    const bool with_groups = needs_groups(server);
    call->after_work = take_names;
    if (!call->connection || peer_names_apply(call->peer, call->peer, with_groups))
        call->next_step(call);
    else if (peer_names_apply(&server->last_named, call->peer, with_groups))
        run_with_names(call, &server->last_named);
    else if (peer_copy(&call->names, call->peer) < 0)
        call_fail_errno(call, -ENOMEM);
    else
        start_look_up(call);
}

static void run_query(struct work *work) {
    struct call *call = CONTAINER_OF(work, struct call, work);
    AUTO(store_reader_release) struct store_reader *reader = store_reader_acquire(call->store);
    json_decref(MOVE(call->result));
    call->query(call, reader);
    if (store_reader_failure(reader))
        call->failure =
            text_format("The agent cannot read its database: %s.", store_reader_failure(reader));
    call->work_error = call->result && !store_reader_failure(reader) ? 0 : -ENOMEM;
}

static void start_query(struct call *call) {
    const struct server *server = call->server;
    run_off_loop(call,
                 call->scans_history ? server->scans
                 : call->lists_pages ? server->pages
                                     : server->queries,
                 run_query);
}

/* The steps after a query check lists of people too, and a reload may have put a group in one. */
static void finish_query(struct call *call) {
    call->next_step = call->after_query;
    if (call->method->needs_names && needs_groups(call->server) && !call->peer->group_names)
        run_when_named(call);
    else
        call->next_step(call);
}

void call_query(struct call *call, call_query_fn *query, call_step_fn *next_step) {
    call->query = query;
    call->after_query = next_step;
    call->after_work = finish_query;
    if (call->controller)
        call_after_save(call, start_query);
    else
        start_query(call);
}

void call_work(struct call *call, void (*run)(struct work *work), call_step_fn *next_step) {
    call->after_work = next_step;
    run_off_loop(call, call->server->queries, run);
}

static void forward(struct call *call) {
    call->server->options.forward(call->server->options.userdata, call);
}

static void run_method(struct call *call) {
    const bool is_forwarded = call->server->options.forward && !call->method->is_local;
    call->next_step = is_forwarded ? forward : call->method->run;
    if (is_forwarded || call->method->needs_names)
        run_when_named(call);
    else
        call->next_step(call);
}

static void dispatch(struct call *call, const json_t *message) {
    call->wants_more = json_is_true(json_member(message, "more"));
    call->is_oneway = json_is_true(json_member(message, "oneway"));
    call->parameters = json_incref(json_member(message, "parameters"));
    const char *name = json_member_text(message, "method");
    call->method = name ? method_find(name, call->server->options.agent_methods) : NULL;
    if (!name || (call->parameters && !json_is_object(call->parameters)))
        call_fail(call, ERROR_INVALID_REQUEST,
                  "A call needs a method's name, and its parameters as an object.");
    else if (!call->method)
        call_fail_with(call, "org.varlink.service.MethodNotFound",
                       json_pack("{ss}", "method", name));
    else if (parameters_check_for_method(call))
        run_method(call);
}

void call_start(struct connection *connection, const json_t *message, size_t size_bytes) {
    struct call *call = call_new(connection, size_bytes);
    if (call)
        dispatch(call, message);
}

int call_start_remote(struct server *server, struct remote_caller *caller, struct peer *peer,
                      const json_t *message) {
    struct call *call = call_alloc(server);
    if (!call) {
        peer_clear(peer);
        return -ENOMEM;
    }
    call->names = *peer;
    call->peer = &call->names;
    call->remote = caller;
    caller->call = call;
    dispatch(call, message);
    return 0;
}

void call_abandon_remote(struct remote_caller *caller) {
    struct call *call = MOVE(caller->call);
    if (!call)
        return;
    call->remote = NULL;
    if (call->abort)
        call->abort(call);
}

void call_reject(struct connection *connection, const char *error, const char *message) {
    struct call *call = call_new(connection, 0);
    if (call)
        call_fail(call, error, "%s", message);
}
