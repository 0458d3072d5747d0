/* Enter: moves the calling process into a task on this node. The agent runs nothing for the caller
 * and hands over no descriptor, so the caller gains only what the task's own processes have. */
#include "agent/agent.h"
#include "agent/api/access.h"
#include "agent/api/methods.h"
#include "agent/node/entry.h"
#include "base/file.h"
#include "base/text.h"

#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>

enum {
    STATUS_MAX_BYTES = 1024 * 1024 /* it lists the process's groups */
};

struct passage {
    int process_fd; /* its directory in /proc, which never comes to stand for another process */
    pid_t pid;
    uid_t uid;
    struct cgroup_door door;
};

static void passage_free(void *userdata) {
    struct passage *passage = userdata;
    cgroup_door_close(&passage->door);
    close_fd(&passage->process_fd);
    free(passage);
}

static const struct node *node_of(const struct call *call) {
    return CONTAINER_OF(call->context, struct agent, context)->node;
}

static struct attempt_id attempt_of(const struct call *call) {
    return (struct attempt_id){call_integer(call, "id", 0), (uint32_t)call_integer(call, "task", 0),
                               (uint32_t)call_integer(call, "attempt", 0)};
}

/* The socket tells who connected. That process may since have run a setuid program, or have ended
 * and left its number to a stranger. */
static int check_process(const struct passage *passage) {
    AUTO_FREE char *status = NULL;
    size_t size = 0;
    const int r = file_read(passage->process_fd, "status", STATUS_MAX_BYTES, &status, &size);
    if (r < 0)
        return r;
    char line[64];
    const uid_t uid = passage->uid;
    (void)snprintf(line, sizeof(line), "\nUid:\t%u\t%u\t%u\t%u\n", uid, uid, uid, uid);
    return strstr(status, line) ? 0 : -EPERM;
}

static void move_process(struct work *work) {
    struct call *call = CONTAINER_OF(work, struct call, work);
    const struct passage *passage = call->userdata;
    int r = 0;
    for (size_t i = 0; r == 0 && i < passage->door.n_fds; i++) {
        r = check_process(passage);
        if (r == 0)
            r = cgroup_door_pass(&passage->door, i, passage->pid);
    }
    call->work_error = r;
    if (r < 0)
        call->failure = text_format("The agent cannot move the process into the task's cgroup: %s.",
                                    strerror(-r));
}

/* Fails or answers the call if it returns false. */
static bool check_task(struct call *call, struct entry_facts *ret_facts) {
    const job_id_t job = attempt_of(call).job;
    const enum entry_verdict verdict = node_check_entry(node_of(call), attempt_of(call), ret_facts);
    if (verdict == ENTRY_NOT_HERE)
        call_fail(call, ERROR_REFUSED, "That task of job %" PRId64 " does not run on node %s.", job,
                  call->context->node_name);
    else if (call->peer->uid != 0 && call->peer->uid != ret_facts->uid)
        call_fail(call, ERROR_NOT_PERMITTED,
                  "Only the owner of job %" PRId64 " and root may run a command in it.", job);
    else if (verdict == ENTRY_FROZEN)
        call_fail(call, ERROR_REFUSED,
                  "The task is frozen, and a command in it would be too. `capsched why %" PRId64
                  "` says what it waits for.",
                  job);
    else if (verdict == ENTRY_ENDING)
        call_fail(call, ERROR_REFUSED, "That task of job %" PRId64 " is ending.", job);
    else if (verdict == ENTRY_STARTING)
        call_reply(call, json_pack("{sb}", "starting", true));
    else
        return true;
    return false;
}

static void answer(struct call *call) {
    struct entry_facts facts;
    if (check_task(call, &facts))
        call_reply(call, json_pack("{sb sI si si ss?}", "starting", false, "uid",
                                   (json_int_t)facts.uid, "first_pid", facts.first_pid,
                                   "command_pid", facts.command_pid, "mark", facts.mark));
}

static int open_passage(struct call *call) {
    struct passage *passage = malloc(sizeof(*passage));
    if (!passage)
        return -ENOMEM;
    char path[32];
    (void)snprintf(path, sizeof(path), "/proc/%d", call->peer->pid);
    *passage = (struct passage){.process_fd = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC),
                                .pid = call->peer->pid,
                                .uid = call->peer->uid};
    call->userdata = passage;
    call->free_userdata = passage_free;
    const int r = passage->process_fd < 0 ? -errno : check_process(passage);
    return r < 0 ? r
                 : node_open_door(node_of(call), attempt_of(call), passage->pid, &passage->door);
}

static void enter(struct call *call) {
    struct entry_facts facts;
    if (!check_task(call, &facts))
        return;
    const char *user = caller_identity(call).user;
    if (user && policy_stops_user(&call->context->config->policy, user)) {
        call_fail(call, ERROR_NOT_PERMITTED,
                  "An admin has stopped user %s, who can start nothing for now. Ask them why.",
                  user);
        return;
    }
    if (call_integer(call, "pid", 0) != call->peer->pid) {
        call_fail(call, ERROR_REFUSED,
                  "The agent knows the caller by another PID. A task cannot be entered from a "
                  "container.");
        return;
    }
    if (call_flag(call, "check_only")) {
        answer(call);
        return;
    }
    const int r = open_passage(call);
    if (r == -EBUSY)
        call_fail(call, ERROR_REFUSED,
                  "A process cannot leave one task for another. Run this outside any task.");
    else if (r == -EPERM)
        call_fail(call, ERROR_NOT_PERMITTED, "A setuid process cannot enter a task.");
    else if (r < 0)
        call_fail_errno(call, r);
    else
        call_work(call, move_process, answer);
}

const struct method method_enter = {
    .name = "Enter",
    .run = enter,
    .is_local = true,
    .needs_names = true,
    .parameters = PARAMETERS(PARAMETER_JOB_ID, {"task", FIELD_INTEGER, 0, UINT32_MAX, true},
                             {"attempt", FIELD_INTEGER, 1, UINT32_MAX, true},
                             {"pid", FIELD_INTEGER, 1, INT32_MAX, true},
                             {"check_only", FIELD_FLAG, 0, 0, false}),
};
