/* Backup and Restore. The caller opens the file, since the agent's sandbox hides most paths. */
#include "agent/agent.h"
#include "agent/api/access.h"
#include "agent/store/backup.h"
#include "base/text.h"

#include <sys/stat.h>

static struct agent *agent_of(const struct call *call) {
    return CONTAINER_OF(call->context, struct agent, context);
}

/* Anything else could hold up a thread for ever. */
static bool take_file(struct call *call) {
    struct stat status;
    if (call_take_fds(call) > 0 && fstat(call->fds[0], &status) == 0 && S_ISREG(status.st_mode))
        return true;
    call_fail(call, ERROR_INVALID_REQUEST,
              "A backup must be a regular file, sent beside the call.");
    return false;
}

/* A query leaves a failure in its result. */
static json_t *failure_json(int error, const char *sentence) {
    return json_pack("{ss so}", "error", error == -EBADMSG ? ERROR_REFUSED : ERROR_FAILED,
                     "message",
                     sentence ? json_from_bytes(sentence)
                              : json_sprintf("The agent could not do this: %s.", strerror(-error)));
}

static void answer(struct call *call) {
    const char *error = json_member_text(call->result, "error");
    if (error)
        call_fail_with(call, error,
                       json_pack("{sO}", "message", json_member(call->result, "message")));
    else
        call_reply(call, MOVE(call->result));
}

static void with_store(struct call *call, call_step_fn *next_step) {
    struct agent *agent = agent_of(call);
    if (agent->mode->find_store)
        agent->mode->find_store(agent, call, next_step);
    else
        next_step(call);
}

/* ---- Backup ---- */

static void query_backup(struct call *call, struct store_reader *reader) {
    AUTO_FREE char *failure = NULL;
    if (store_reader_failure(reader))
        return;
    const int r = backup_write(reader, call->context->state_directory, call->fds[0], &failure);
    call->result = r < 0 ? failure_json(r, failure) : json_pack("{s[]}", "notes");
}

static void finish_backup(struct call *call) {
    struct agent *agent = agent_of(call);
    json_t *notes = json_member(call->result, "notes");
    if (notes && agent->mode->note_omissions)
        agent->mode->note_omissions(agent, notes);
    answer(call);
}

static void start_backup(struct call *call) {
    call->scans_history = true;
    call_query(call, query_backup, finish_backup);
}

static void backup(struct call *call) {
    if (call_check_operator(call, "make a backup") && take_file(call))
        with_store(call, start_backup);
}

const struct method method_backup = {.name = "Backup", .run = backup, .is_local = true};

/* ---- Restore ---- */

static json_t *progress_json(const char *id, bool is_done) {
    return json_pack("{ss sb}", "backup", id, "is_done", is_done);
}

static json_t *refuse_over_jobs(const struct call *call, struct taken taken) {
    AUTO_FREE char *sentence = text_format(
        "%s, and a restore never replaces jobs. To start from the backup all the same, %s.",
        taken.has_begun    ? "That backup has been restored already"
        : call->controller ? "This machine has jobs"
                           : "The cluster has jobs",
        call->controller
            ? "stop the agent, move " STORE_FILE "* out of its state directory, and start it"
            : "give the cluster a new `name` in [cluster] on every node, and restart them");
    return failure_json(-EBADMSG, sentence);
}

static void query_restore(struct call *call, struct store_reader *reader) {
    const char *directory = call->context->state_directory;
    AUTO_FREE char *failure = NULL;
    struct backup_id id = {""};
    if (store_reader_failure(reader))
        return;
    int r = backup_receive(reader, directory, call->fds[0], !call->controller, &id, &failure);
    const struct taken taken = backup_read_taken(reader, id.text);
    /* With a `next_job`, another node has begun with this backup and not finished. */
    const bool is_refused = r == 0 && store_newest_id(reader) > 0 && taken.next_job == 0;
    if (r == 0 && !is_refused && !store_reader_failure(reader) && !backup_is_staged(directory))
        r = backup_stage_received(directory);
    backup_drop_received(directory);
    call->result = r < 0                                        ? failure_json(r, failure)
                   : is_refused && !backup_is_staged(directory) ? refuse_over_jobs(call, taken)
                                                                : progress_json(id.text, false);
}

static void finish_restore(struct call *call) {
    if (!json_member(call->result, "error"))
        agent_start_afresh(agent_of(call));
    answer(call);
}

static void start_restore(struct call *call) {
    call->scans_history = true;
    call_query(call, query_restore, finish_restore);
}

static void query_progress(struct call *call, struct store_reader *reader) {
    const char *id = json_member_text(call->parameters, "backup");
    const struct taken taken = backup_read_taken(reader, id);
    call->result = progress_json(id, taken.has_begun && taken.next_job == 0);
}

static void finish_progress(struct call *call) {
    const char *refusal = agent_of(call)->before.restore_refusal;
    if (json_is_true(json_member(call->result, "is_done")))
        answer(call);
    else
        call_fail(call, ERROR_REFUSED, "The backup was not restored: %s.",
                  refusal[0] ? refusal : "the agent's journal has the cause");
}

static void start_progress(struct call *call) {
    call_query(call, query_progress, finish_progress);
}

static void restore(struct call *call) {
    const char *id = json_member_text(call->parameters, "backup");
    if (!call_check_operator(call, "restore a backup"))
        return;
    if (id && backup_is_staged(call->context->state_directory))
        call_reply(call, progress_json(id, false));
    else if (id)
        with_store(call, start_progress);
    else if (call->controller && call->context->join_obstacle)
        call_fail(call, ERROR_REFUSED,
                  "This machine has jobs, and has not joined its cluster yet.");
    else if (take_file(call))
        with_store(call, start_restore);
}

const struct method method_restore = {
    .name = "Restore",
    .run = restore,
    .is_local = true,
    .parameters = PARAMETERS({"backup", FIELD_TEXT, 1, sizeof(struct backup_id) - 1, false}),
};
