/* Submit and Attach. */
#include "agent/controller/submit.h"
#include "agent/api/findings.h"
#include "agent/api/job-json.h"
#include "agent/api/maintenance.h"
#include "agent/api/prerequisites.h"
#include "agent/api/request.h"
#include "agent/controller/attachment.h"
#include "agent/controller/host.h"
#include "agent/controller/notices.h"
#include "model/launch.h"

#include <inttypes.h>
#include <stdio.h>

struct owned_token {
    char text[LIMIT_TOKEN_BYTES + LIMIT_NAME_BYTES + 2];
};

/* The user is part of the token, so that one user's token never matches another's job. */
static struct owned_token own_token(const struct call *call) {
    struct owned_token token = {""};
    const char *given = json_member_text(call->parameters, "token");
    if (given && controller_options(call->controller)->users_by_name)
        (void)snprintf(token.text, sizeof(token.text), "%.256s:%s", call->peer->name, given);
    else if (given)
        (void)snprintf(token.text, sizeof(token.text), "%u:%s", call->peer->uid, given);
    return token;
}

static const char *find_array_fault(const json_t *array, int error) {
    const bool has_range =
        json_member(array, "first") || json_member(array, "last") || json_member(array, "step");
    if (json_member(array, "indices") ? has_range
                                      : !json_member(array, "first") || !json_member(array, "last"))
        return "An array has either `first` and `last`, or `indices`.";
    if (error == -EINVAL)
        return "`indices` must be a list such as 1,6-7,10-90:20.";
    return error == -ERANGE ? "The array ends before its first index, or its indices do not rise."
                            : NULL;
}

static bool read_indices(struct call *call, struct task_indices *ret_indices) {
    static const struct parameter table[] = {
        {"first", FIELD_INTEGER, 0, INT32_MAX, false},
        {"last", FIELD_INTEGER, 0, INT32_MAX, false},
        {"step", FIELD_INTEGER, 1, INT32_MAX, false},
        {"indices", FIELD_TEXT, 1, LIMIT_INDEX_LIST_BYTES, false},
        {"at_once", FIELD_INTEGER, 1, INT32_MAX, false},
        {0},
    };
    const json_t *array = call_parameter(call, "array");
    if (array && !parameters_check(call, array, table))
        return false;
    const int r = indices_from_json(array, ret_indices);
    const char *fault = array ? find_array_fault(array, r) : NULL;
    if (fault)
        call_fail(call, ERROR_INVALID_REQUEST, "%s", fault);
    else if (r < 0)
        call_fail_errno(call, r);
    else if (ret_indices->count > LIMIT_ARRAY_TASKS)
        call_fail(call, ERROR_LIMIT_EXCEEDED,
                  "The array has %" PRIu32 " tasks, above the limit of %d. Submit it in parts.",
                  ret_indices->count, LIMIT_ARRAY_TASKS);
    else
        return true;
    return false;
}

static bool are_all_named(const json_t *entries) {
    for (size_t i = 0; i < json_array_size(entries); i++)
        if (!strchr(json_string_value(json_array_get(entries, i)), '='))
            return false;
    return true;
}

static const char *find_fault(struct call *call) {
    if (json_member_text(call->parameters, "directory")[0] != '/')
        return "`directory` must be an absolute path.";
    if (json_string_length(json_array_get(call_parameter(call, "command"), 0)) == 0)
        return "The command is empty.";
    if (!are_all_named(call_parameter(call, "environment")))
        return "Each entry of `environment` must be NAME=VALUE.";
    if (!are_all_named(call_parameter(call, "variables")) ||
        !are_all_named(call_parameter(call, "labels")))
        return "Each variable and each label must be NAME=TEXT.";
    if (!call_parameter(call, "limit_signal") &&
        (call_parameter(call, "limit_signal_before") || call_parameter(call, "limit_signal_to")))
        return "The job says when or where its limit signal goes, but has no --limit-signal.";
    if (notify_parse_events(json_member_text(call->parameters, "notify")) < 0)
        return "--notify takes end, fail, reclaim or start, or several with commas between them.";
    if (call_parameter(call, "notify_to") &&
        !notify_is_address(json_member_text(call->parameters, "notify_to")))
        return "--notify-to takes one plain mail address, such as ada@example.org.";
    if (!call_flag(call, "attached"))
        return call_flag(call, "terminal") ? "Only an attached job can have a terminal." : NULL;
    if (call_parameter(call, "array") || call_parameter(call, "output") ||
        call_parameter(call, "error"))
        return "An attached job is one task on its caller's streams: it takes no array and no "
               "output files. Use `capsched submit` for those.";
    return call->peer->caller || call_take_fds(call) >= STREAM_COUNT
               ? NULL
               : "An attached job needs its three standard streams sent beside the call.";
}

static json_t *groups_json(const gid_t *groups, size_t n_groups) {
    AUTO_JSON json_t *array = json_array();
    for (size_t i = 0; i < n_groups; i++)
        if (json_array_append_new(array, json_integer(groups[i])) < 0)
            return NULL;
    return MOVE(array);
}

static json_t *describe(const struct call *call, const char *name) {
    /* In a cluster, the node that runs a task looks its user up, by name. */
    const struct peer *peer = call->peer;
    const bool by_name = controller_options(call->controller)->users_by_name;
    const char *output = json_member_text(call->parameters, "output");
    const char *error = json_member_text(call->parameters, "error");
    if (!output && !call_flag(call, "attached"))
        output = call_parameter(call, "array") ? "capsched-%j.%a.out" : "capsched-%j.out";
    AUTO_JSON json_t *description = job_description_new(call->parameters);
    json_t *added =
        json_pack("{so ss* ss* sI so so ss so* sb}", "name", json_from_bytes(name), "output",
                  output, "error", error ? error : output, "gid", (json_int_t)peer->gid, "groups",
                  groups_json(peer->groups, peer->n_groups), "unlisted_groups",
                  groups_json(peer->unlisted_groups, peer->n_unlisted_groups), "ulimits",
                  ulimits_format(&peer->ulimits).text, "group",
                  by_name ? json_from_bytes(peer->group_names[0]) : NULL, "user_is_named",
                  peer->has_account && !by_name);
    if (json_object_update_new(description, added) < 0 || findings_describe(call, description) < 0)
        return NULL;
    return MOVE(description);
}

static char *choose_name(const struct call *call) {
    if (call_parameter(call, "name"))
        return json_to_bytes(call_parameter(call, "name"));
    AUTO_FREE char *program = json_to_bytes(json_array_get(call_parameter(call, "command"), 0));
    return program ? strndup(*basename(program) ? basename(program) : program, LIMIT_NAME_BYTES)
                   : NULL;
}

static void on_submitted(void *userdata, const struct job *job, const char *failure) {
    struct call *call = userdata;
    if (job)
        call_reply(call, json_pack("{sI ss so}", "id", (json_int_t)job->id, "queue",
                                   job_sched_spec(job).queue, "notes",
                                   call->result ? MOVE(call->result) : json_array()));
    else
        call_fail(call, ERROR_FAILED,
                  "The job was not accepted, because the agent cannot write its database: %s. "
                  "Submit it again when an admin has seen to that.",
                  failure);
}

/* Uses the longest possible id and index, so that the result holds for every task. */
static bool has_overlong_path(const struct call *call, const char *name) {
    static const char *const keys[] = {"output", "error"};
    const struct output_names names = {.job = INT64_MAX,
                                       .task = UINT32_MAX,
                                       .job_name = name,
                                       .user = call->peer->name,
                                       .task_id = INT64_MAX};
    for (size_t i = 0; i < ARRAY_SIZE(keys); i++) {
        const char *pattern = json_member_text(call->parameters, keys[i]);
        AUTO_FREE char *path = pattern ? output_path("/", pattern, &names) : NULL;
        if (pattern && (!path || strlen(path) > LIMIT_PATH_BYTES))
            return true;
    }
    return false;
}

/* NULL without memory. */
static json_t *make_notes(const struct call *call, const struct submission *submission,
                          const struct admission *admission) {
    const struct job_spec *spec = &submission->spec;
    json_t *notes = admission_notes(admission);
    notes_add_for_request(notes, call, spec);
    prerequisites_add_notes(notes, call, submission);
    notes_add_for_maintenance(notes, call->controller, spec);
    if (call_parameter(call, "notify") && !notices_can_be_sent(call->controller))
        notes_add(
            notes,
            "No notice can be sent until an admin installs a sendmail or sets notify-command.");
    const struct host *host = spec->node ? host_of(call->controller, spec->node) : NULL;
    if (host && host->state != NODE_ACTIVE)
        notes_add(notes, "It runs only on this node, which starts no task for now, because %s.",
                  host_cause(host).text);
    return notes;
}

/* It takes a copy of the submission, since it makes that point to its own variables. */
static void submit_checked(struct call *call, struct submission submission) {
    AUTO_FREE char *name = choose_name(call);
    AUTO_FREE char *script = json_to_bytes(call_parameter(call, "script"));
    AUTO_JSON json_t *description = name ? describe(call, name) : NULL;
    const struct owned_token token = own_token(call);
    submission.spec.name = name;
    submission.script = script;
    submission.description = description;
    submission.token = token.text[0] ? token.text : NULL;

    if (name && has_overlong_path(call, name)) {
        call_fail(call, ERROR_LIMIT_EXCEEDED,
                  "An output path, with its %% letters filled in, is above the limit of %d bytes.",
                  LIMIT_PATH_BYTES);
        return;
    }
    struct admission admission = {0};
    const bool is_whole = description && (script || !call_parameter(call, "script"));
    const int r = is_whole ? submit_job(call->controller, &submission, &admission) : -ENOMEM;
    if (call_check_admission(call, r, &admission)) {
        json_t *notes = make_notes(call, &submission, &admission);
        json_decref(call->result);
        call->result = notes;
        json_decref(MOVE(call->parameters)); /* thousands of these may wait for one sync */
        call_step_aside(call);
    }
}

static void submit(struct call *call);

static void give_streams(struct call *call, const struct job *job) {
    if (job->attachment && job->ended == 0 && job->started == 0 &&
        call_take_fds(call) >= STREAM_COUNT)
        submit_streams(call->controller, job->id, call->fds);
}

static void answer_repeat(struct call *call) {
    const json_t *job = json_member(call->result, "job");
    const struct job *live = call_find_job(call);
    if (!job) {
        on_submitted(call, NULL,
                     save_failure(call->controller) ? save_failure(call->controller)
                                                    : "the first try failed");
        return;
    }
    if (live)
        give_streams(call, live);
    call_reply(call, json_pack("{sO sO s[]}", "id", json_member(job, "id"), "queue",
                               json_member(job, "queue"), "notes"));
}

/* False if the call has been answered, or continues after a query. */
static bool check_caller(struct call *call) {
    const job_id_t earlier = call_parameter(call, "token")
                                 ? submit_find_token(call->controller, own_token(call).text)
                                 : 0;
    const bool by_name = controller_options(call->controller)->users_by_name;
    if (by_name && !call->peer->has_account)
        call_fail(call, ERROR_NOT_PERMITTED,
                  "A cluster knows its users by name, and uid %u has none on node %s. Ask an admin "
                  "for an account.",
                  call->peer->uid, call->peer->node);
    else if (!by_name && geteuid() != 0 && call->peer->uid != geteuid())
        call_fail(call, ERROR_NOT_PERMITTED,
                  "This is a private agent: it runs only the jobs of uid %u.", geteuid());
    else if (earlier != 0 && json_object_set_new(call->parameters, "id", json_integer(earlier)) < 0)
        call_fail_errno(call, -ENOMEM);
    else if (earlier != 0)
        call_query(call, query_job, answer_repeat);
    else
        return call_count_storage(call, call->peer->uid, call->peer->name, submit);
    return false;
}

#define CALLER_TEXT_SIZE (CALLER_DESCRIPTION_SIZE + CONFIG_NAME_LENGTH_MAX + 2)

/* False if the call has been answered. */
static bool read_attachment(struct call *call, struct submission *submission,
                            char ret_caller[CALLER_TEXT_SIZE]) {
    const struct peer *peer = call->peer;
    submission->caller = ret_caller;
    if (!controller_options(call->controller)->has_remote_callers) {
        submission->stream_fds = call->fds;
        return call_describe_caller(call, ret_caller);
    }
    const struct host *host = host_find(call->controller, peer->node);
    if (!host) {
        call_fail(call, ERROR_FAILED, "Node %s has not joined the cluster.", peer->node);
        return false;
    }
    submission->spec.node = host->scheduled;
    (void)snprintf(ret_caller, CALLER_TEXT_SIZE, "%s@%s", peer->caller, peer->node);
    return true;
}

/* One CPU, unless no node has that much, as in a small container. */
static int64_t default_cpus_milli(const struct controller *controller) {
    int64_t largest = 0;
    LIST_FOREACH (const struct host, host, controller_hosts(controller), link) {
        struct sched_node_report node;
        sched_report_node(host->scheduled, &node);
        largest = MAX(largest, node.capacity.amount[RESOURCE_CPUS]);
        if (largest >= MILLI)
            return MILLI;
    }
    return largest > 0 ? largest : MILLI;
}

static struct job_spec default_spec(const struct call *call) {
    struct job_spec spec = {
        .user = call->peer->name,
        .request.amount[RESOURCE_CPUS] = default_cpus_milli(call->controller),
        .time_limit = USEC_NEVER,
        .settings = job_settings_initial(),
        .uid = call->peer->uid,
        .is_attached = call_flag(call, "attached"),
    };
    spec.settings.at_once =
        json_integer_value(json_member(call_parameter(call, "array"), "at_once"));
    if (call_parameter(call, "warn_signal"))
        spec.given |= GIVEN_WARN_SIGNAL;
    if (call_parameter(call, "reclaim_signal"))
        spec.given |= GIVEN_RECLAIM_SIGNAL;
    if (call_flag(call, "keep_going"))
        spec.given |= GIVEN_KEEP_GOING;
    return spec;
}

static void submit(struct call *call) {
    char caller[CALLER_TEXT_SIZE] = "";
    struct submission submission = {
        .actor = {caller_identity(call), AUTHORITY_OWNER},
        .spec = default_spec(call),
        .environment = call_parameter(call, "environment"),
        .is_held = call_flag(call, "hold"),
        .done = on_submitted,
        .userdata = call,
    };
    const char *fault = find_fault(call);
    if (fault)
        call_fail(call, ERROR_INVALID_REQUEST, "%s", fault);
    else if (check_caller(call) && findings_check(call) &&
             read_indices(call, &submission.indices) && request_read(call, &submission.spec) &&
             (!submission.spec.is_attached || read_attachment(call, &submission, caller)) &&
             prerequisites_check(call, &submission, submit))
        submit_checked(call, submission);
    task_indices_clear(&submission.indices);
}

const struct method method_submit = {
    .name = "Submit",
    .run = submit,
    .acts_on_arrival = true,
    .needs_names = true,
    .dispensable = DISPENSABLE("findings"),
    .job_fields = FOR_SUBMIT,
};

/* The caller's agent, which keeps the streams, takes this out of the answer. */
static json_t *attachment_json(const struct job *job) {
    return json_pack("{ss sb}", "caller", attachment_describe(job->attachment), "needs_streams",
                     job->started == 0 && job->ended == 0);
}

static void attach(struct call *call) {
    const struct job *job = call_find_job(call);
    if (job && !caller_is(call, job->owner->uid, job->owner->name)) {
        call_fail(call, ERROR_NOT_PERMITTED,
                  "Job %" PRId64 " belongs to %s, and only they can attach to it.", job->id,
                  job->owner->name);
        return;
    }
    if (job)
        give_streams(call, job);
    (void)call_take_fds(call); /* if they were not needed, they close with the call */
    const bool is_remote = controller_options(call->controller)->has_remote_callers;
    call_reply(call, job && job->attachment && is_remote ? attachment_json(job) : json_object());
}

const struct method method_attach = {
    .name = "Attach", .run = attach, .waits = true, .parameters = PARAMETERS(PARAMETER_JOB_ID)};
