#include "agent/controller/admit.h"

#include "agent/controller/audit.h"
#include "agent/controller/change.h"
#include "agent/controller/private.h"
#include "agent/controller/storage.h"
#include "base/text.h"

#include <assert.h>
#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>

/* Each is far above real use, and docs/api.md states them. */
enum {
    LIMIT_JOBS_PER_USER = 1000000,
    LIMIT_ATTACHED_JOBS_PER_USER = 1024,
};

/* A leader from before this format of a cluster would take a list for one range and `auto` for
 * damage, would never let a task grow, and would give a task's id to the next job. */
enum {
    FORMAT_NEEDED = 2
};

bool admission_refuse(struct admission *admission, enum admission_verdict verdict,
                      const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(admission->message, sizeof(admission->message), format, arguments);
    va_end(arguments);
    admission->verdict = verdict;
    return false;
}

static bool check_holdings(const struct controller *controller, const struct job_spec *spec,
                           struct admission *admission) {
    const char *user = spec->user;
    const struct holdings held = owner_holdings(controller, spec->uid, user);
    const bool is_full = controller->weight_kib >= LIMIT_WEIGHT_KIB;
    if (spec->is_attached && held.n_attached_jobs >= LIMIT_ATTACHED_JOBS_PER_USER)
        return admission_refuse(admission, ADMISSION_OVER_LIMIT,
                                "You are at the limit of %d attached jobs. Use `capsched submit`.",
                                LIMIT_ATTACHED_JOBS_PER_USER);
    if (held.n_jobs >= LIMIT_JOBS_PER_USER)
        return admission_refuse(
            admission, ADMISSION_OVER_LIMIT,
            "User %s is at the limit of %d unfinished jobs. An array counts as one.", user,
            LIMIT_JOBS_PER_USER);
    if (controller->options->limits_weight &&
        (is_full || held.weight_kib >= LIMIT_WEIGHT_KIB_PER_USER))
        return admission_refuse(
            admission, ADMISSION_OVER_LIMIT,
            "The unfinished jobs of %s are at the limit of %s in etcd, with their commands and "
            "environments. Wait for some to end. An array counts as one job.",
            is_full ? "the cluster" : user,
            format_size((is_full ? LIMIT_WEIGHT_KIB : LIMIT_WEIGHT_KIB_PER_USER) * KIB).text);
    return true;
}

static bool check_storage(const struct controller *controller, const struct job_spec *spec,
                          struct admission *admission) {
    if (!storage_is_full(controller, spec->uid, spec->user))
        return true;
    const int64_t bound_bytes = storage_bound_bytes(controller);
    return admission_refuse(
        admission, ADMISSION_OVER_LIMIT,
        "The jobs of %s are at the limit of %s in the agent's database (%s), with their scripts, "
        "environments and tasks. Ended jobs count until keep-history (%s) has passed. Ask an admin "
        "for more room or a shorter history.",
        spec->user, format_size(bound_bytes).text,
        bound_bytes == controller->config->max_state_per_user_bytes
            ? "max-state-per-user"
            : "a quarter of its file system",
        format_duration(controller->config->keep_history).text);
}

/* An admin may still change or retry such a user's job, which then waits. */
static bool check_user(const struct controller *controller, const struct actor *actor,
                       const struct job_spec *spec, struct admission *admission) {
    const bool is_own = actor->identity.user && text_equal(actor->identity.user, spec->user);
    return !is_own || !policy_stops_user(&controller->config->policy, spec->user) ||
           admission_refuse(admission, ADMISSION_NOT_PERMITTED,
                            "An admin has stopped user %s, who can submit, update and retry "
                            "nothing for now. Ask them why.",
                            spec->user);
}

/* Moving it could make its owner an admin of it. */
static bool check_move(const struct actor *actor, const struct job *old, const char *queue,
                       struct admission *admission) {
    const enum authority holder =
        MAX(change_holder(old, CHANGE_RELEASE), change_holder(old, CHANGE_RESUME));
    return holder <= actor->authority || text_equal(queue, job_sched_spec(old).queue) ||
           admission_refuse(admission, ADMISSION_NOT_PERMITTED,
                            "Job %" PRId64 " is held or suspended by %s, so it stays in its queue.",
                            old->id, authority_name(holder));
}

static bool check_policy(const struct controller *controller, const struct actor *actor,
                         const struct job *old, struct job_spec *spec, const char *preface,
                         struct admission *admission) {
    struct sched_job_spec scheduled = job_spec_for_sched(spec, NULL);
    struct sched_admission decision;
    sched_admit(controller->sched, &actor->identity, &scheduled, old ? old->scheduled : NULL,
                &decision);
    if (decision.verdict != ADMIT_OK)
        return admission_refuse(admission,
                                decision.verdict == ADMIT_DENIED ? ADMISSION_NOT_PERMITTED
                                                                 : ADMISSION_REFUSED,
                                "%s%s", preface, decision.message);
    if (decision.borrows_only && !admission->message[0])
        (void)snprintf(admission->message, sizeof(admission->message), "%s%s", preface,
                       decision.message);
    spec->queue = scheduled.queue;
    spec->request = scheduled.request;
    spec->time_limit = scheduled.time_limit;
    return true;
}

/* The larger retry has to be possible too. All attempts have one vmem, so where that follows from
 * the memory, it follows from the larger. */
static bool check_request(const struct controller *controller, const struct actor *actor,
                          const struct job *old, struct job_spec *spec,
                          struct admission *admission) {
    int64_t *amount = spec->request.amount;
    const int64_t given_vmem_bytes = spec->given & GIVEN_VMEM ? amount[RESOURCE_VMEM] : 0;
    amount[RESOURCE_VMEM] = given_vmem_bytes;
    if (!check_policy(controller, actor, old, spec, "", admission))
        return false;
    if (spec->settings.retry_memory_bytes <= amount[RESOURCE_MEMORY])
        return true;
    struct job_spec retry = *spec;
    retry.request.amount[RESOURCE_MEMORY] = spec->settings.retry_memory_bytes;
    retry.request.amount[RESOURCE_VMEM] = given_vmem_bytes;
    if (!check_policy(controller, actor, old, &retry, "With its --retry-mem: ", admission))
        return false;
    spec->settings.retry_memory_bytes = retry.request.amount[RESOURCE_MEMORY];
    amount[RESOURCE_VMEM] = retry.request.amount[RESOURCE_VMEM];
    return true;
}

static const char *find_earlier_node(const struct controller *controller) {
    return controller->options->require_format
               ? controller->options->require_format(controller->userdata, FORMAT_NEEDED)
               : NULL;
}

bool admit_growth(const struct controller *controller) {
    return controller->config->has_elastic_memory && !find_earlier_node(controller);
}

bool admit_later_feature(const struct controller *controller, const char *feature,
                         struct admission *admission) {
    const char *node = find_earlier_node(controller);
    return !node || admission_refuse(admission, ADMISSION_REFUSED,
                                     "%s needs this release on every node, and node %s has an "
                                     "earlier one. Upgrade it.",
                                     feature, node);
}

/* This closes the cluster to earlier releases, so it comes last. */
static bool check_format(const struct controller *controller, const struct job *old,
                         struct job_spec *spec, struct admission *admission) {
    if (text_equal(spec->settings.on_reclaim, on_reclaim_names[ON_RECLAIM_AUTO]) &&
        find_earlier_node(controller))
        spec->settings.on_reclaim =
            on_reclaim_names[spec->is_attached ? ON_RECLAIM_CANCEL : ON_RECLAIM_REQUEUE];
    if (!old && spec->has_task_ids && find_earlier_node(controller))
        spec->has_task_ids = false;
    return !spec->later_feature || admit_later_feature(controller, spec->later_feature, admission);
}

static bool asks_for_the_same(const struct job *old, const struct job_spec *spec) {
    const struct job_spec present = job_get_spec(old);
    return text_equal(present.queue, spec->queue) &&
           memcmp(&present.request, &spec->request, sizeof(struct resources)) == 0 &&
           present.time_limit == spec->time_limit &&
           present.settings.no_preempt == spec->settings.no_preempt &&
           present.settings.retry_memory_bytes == spec->settings.retry_memory_bytes &&
           (present.given & GIVEN_VMEM) == (spec->given & GIVEN_VMEM);
}

bool job_admit(const struct controller *controller, const struct actor *actor, enum field_use use,
               const struct job *old, struct job_spec *spec, struct admission *ret_admission) {
    assert(use == FOR_RETRY || use == (old ? FOR_UPDATE : FOR_SUBMIT));
    ret_admission->verdict = ADMISSION_OK;
    ret_admission->message[0] = '\0';
    if (!check_user(controller, actor, spec, ret_admission))
        return false;
    if (!old)
        return check_holdings(controller, spec, ret_admission) &&
               check_storage(controller, spec, ret_admission) &&
               check_request(controller, actor, NULL, spec, ret_admission) &&
               check_format(controller, NULL, spec, ret_admission);
    if (use == FOR_RETRY)
        return check_storage(controller, spec, ret_admission) &&
               check_request(controller, actor, old, spec, ret_admission);
    /* A job's name, or its retries, can change even where the job would no longer be admitted. */
    return (asks_for_the_same(old, spec) ||
            (check_request(controller, actor, old, spec, ret_admission) &&
             check_move(actor, old, spec->queue, ret_admission))) &&
           check_format(controller, old, spec, ret_admission);
}

int job_update(struct controller *controller, const struct actor *actor, job_id_t id,
               struct job_spec *spec, struct admission *ret_admission) {
    struct job *job = job_find(controller, id);
    assert(job && job->ended == 0);
    if (!job_admit(controller, actor, FOR_UPDATE, job, spec, ret_admission))
        return 0;
    const struct audit_detail detail = audit_compare(job, spec);
    const int r = job_set_spec(controller, job, spec);
    if (r < 0)
        return r;
    audit_record(controller, job, actor, "updated", ALL_TASKS, detail.text);
    const struct log_fields fields = job_log_fields(job);
    log_event(EVENT_JOB_CHANGED, &fields,
              "%s updated job %" PRId64 " (%s) of %s: it is in queue %s at priority %" PRId64
              ", and asks for %s.",
              actor->identity.user, job->id, job->name, fields.user, fields.queue,
              spec->settings.priority,
              format_resources(controller_resource_names(controller), &spec->request).text);
    return 0;
}
