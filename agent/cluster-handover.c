#include "agent/cluster-handover.h"

#include "agent/api/methods.h"
#include "agent/cluster/handover/joining.h"
#include "base/clock.h"
#include "base/proc-stat.h"
#include "systemd/journal.h"

#include <inttypes.h>
#include <stdio.h>

/* Each try costs the cluster its leader for a moment. */
#define DELAY_STEP_USEC (5 * USEC_PER_SEC)
#define DELAY_MAX_USEC (60 * USEC_PER_SEC)

static void note_restore(struct agent *agent, const struct handover_outcome *outcome) {
    if (outcome->result == HANDOVER_DONE) {
        log_message(LOG_NOTICE, "The cluster has the jobs of the backup.");
        return;
    }
    log_message(LOG_ERR, "The backup was not restored: %s.", outcome->cause);
    (void)snprintf(agent->next.restore_refusal, sizeof(agent->next.restore_refusal), "%s",
                   outcome->cause);
}

static void note_join(struct agent *agent, const struct handover_outcome *outcome) {
    const struct log_fields fields = {.node = agent->context.node_name};
    if (outcome->result != HANDOVER_DONE) {
        agent_stay_alone(agent, outcome->result == HANDOVER_BUSY ? JOIN_WHEN_IDLE : JOIN_WHEN_EMPTY,
                         outcome->cause);
    } else if (outcome->offset == 0) {
        log_event(EVENT_JOINED, &fields, "The cluster has taken the unfinished jobs of node %s.",
                  fields.node);
    } else {
        log_event(EVENT_JOINED, &fields,
                  "The cluster has taken the unfinished jobs of node %s. Their ids were in use, so "
                  "%" PRId64 " is added to each: job %" PRId64 " is now job %" PRId64 ".",
                  fields.node, outcome->offset, outcome->first_job,
                  outcome->first_job + outcome->offset);
        agent->next.renumbering = (struct renumbering){outcome->first_job, outcome->last_job,
                                                       outcome->offset, now_boottime()};
    }
}

static void on_finished(void *userdata, const struct handover_outcome *outcome) {
    struct pending_handover *pending = userdata;
    pending->is_over = true;
    (pending->options.is_restore ? note_restore : note_join)(pending->agent, outcome);
    agent_start_afresh(pending->agent);
}

void pending_handover_start(struct pending_handover *pending) {
    const int r = pending->is_over ? 0 : handover_new(&pending->options, &pending->handover);
    if (r < 0)
        session_end_errno(pending->options.member->session, r);
}

void pending_handover_stop(struct pending_handover *pending) {
    if (pending->handover)
        pending->options.delay = MIN(pending->options.delay + DELAY_STEP_USEC, DELAY_MAX_USEC);
    handover_free(MOVE(pending->handover));
}

int pending_handover_init(struct pending_handover *pending, struct agent *agent,
                          struct member *member, struct replica *replica, struct store *own) {
    const char *directory = agent->context.state_directory;
    *pending = (struct pending_handover){.agent = agent,
                                         .options = {.member = member,
                                                     .replica = replica,
                                                     .source = own,
                                                     .finished = on_finished,
                                                     .userdata = pending}};
    if (own && !replica) {
        agent_stay_alone(agent, JOIN_WHEN_EMPTY,
                         "it has unfinished jobs, and needs `may-lead = yes` to hand them over");
        return AGENT_START_AFRESH;
    }
    int r = own ? 0 : joining_end(directory);
    if (r < 0)
        return log_errno(r, "Cannot remove %s/" JOINING_FILE, directory);
    if (!own && replica && backup_is_staged(directory)) {
        pending->options.is_restore = true;
        r = store_open(agent->context.event, directory, BACKUP_STAGED_FILE,
                       &pending->options.source);
    }
    if (pending->options.source)
        agent->context.join_obstacle = "it is giving jobs to the cluster";
    return r;
}

void pending_handover_clear(struct pending_handover *pending) {
    handover_free(MOVE(pending->handover));
    if (!pending->options.is_restore)
        return;
    const char *directory = pending->agent->context.state_directory;
    store_free(MOVE(pending->options.source));
    const int r = pending->is_over ? backup_drop_staged(directory) : 0;
    if (r < 0)
        (void)log_errno(r, "Cannot remove %s/" BACKUP_STAGED_FILE, directory);
}

bool call_check_not_renumbered(const struct agent *agent, struct call *call) {
    const struct renumbering *moved = &agent->before.renumbering;
    if (moved->offset == 0 || call->method != &method_wait)
        return true;
    const job_id_t id = call_integer(call, "id", 0);
    struct proc_stat caller;
    if (id < moved->first_job || id > moved->last_job ||
        proc_stat_read(call->peer->pid, &caller) < 0 ||
        (usec_t)caller.start_ticks * (USEC_PER_SEC / sysconf(_SC_CLK_TCK)) > moved->boottime)
        return true;
    call_fail(call, ERROR_REFUSED,
              "This machine has joined a cluster, and job %" PRId64 " is now job %" PRId64
              " unless it had ended.",
              id, id + moved->offset);
    return false;
}
