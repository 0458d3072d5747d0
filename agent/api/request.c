#include "agent/api/request.h"

#include <stdio.h>

static bool read_amount(struct call *call, const char *typed_name, const json_t *value,
                        struct resources *request) {
    char name[RESOURCE_NAME_SIZE + 1];
    (void)snprintf(name, sizeof(name), "%s", typed_name);
    config_fold_name(name);
    const int resource = resource_find(controller_names(call->controller), name);
    if (resource < 0 && json_is_number(value) && json_number_value(value) == 0)
        return true;
    if (resource < 0) {
        call_fail(call, ERROR_REFUSED,
                  "No node has the resource \"%s\". `capsched nodes` shows what they have.",
                  typed_name);
        return false;
    }
    const int64_t amount = json_to_amount(resource, value);
    const bool may_be_zero =
        resource != RESOURCE_CPUS && resource != RESOURCE_MEMORY && json_number_value(value) == 0;
    if (!json_is_number(value) || (amount <= 0 && !may_be_zero) || amount > AMOUNT_MAX) {
        call_fail(call, amount > AMOUNT_MAX ? ERROR_REFUSED : ERROR_INVALID_REQUEST,
                  "The amount of %s must be a number from %s to %s.", name,
                  format_amount(resource, 1).text, format_amount(resource, AMOUNT_MAX).text);
        return false;
    }
    request->amount[resource] = amount;
    return true;
}

static bool read_on_reclaim(struct call *call, bool is_attached, struct sched_job_spec *spec) {
    const char *word = json_member_text(call->parameters, "on_reclaim");
    const int on_reclaim = word ? WORD_FIND(on_reclaim_names, word)

                                : (int)spec->on_reclaim;
    if (on_reclaim < 0) {
        call_fail(call, ERROR_INVALID_REQUEST, "`on_reclaim` must be requeue, cancel or suspend.");
        return false;
    }
    if (is_attached && (on_reclaim == ON_RECLAIM_REQUEUE || call_integer(call, "retries", 0) > 0 ||
                        call_integer(call, "retry_memory", 0) > 0)) {
        call_fail(call, ERROR_INVALID_REQUEST,
                  "An attached job is never requeued or retried. Use `capsched submit` for that.");
        return false;
    }
    spec->on_reclaim = on_reclaim;
    return true;
}

bool request_read(struct call *call, bool is_attached, struct sched_job_spec *spec) {
    /* A vmem that followed from the old memory follows from the new. */
    int64_t *amount = spec->request.amount;
    if (json_member(call_parameter(call, "resources"), "memory") &&
        amount[RESOURCE_VMEM] == mul_div(amount[RESOURCE_MEMORY],
                                         call->controller->config->policy.vmem_ratio_milli, MILLI))
        amount[RESOURCE_VMEM] = 0;

    const char *name;
    const json_t *value;
    json_object_foreach ((json_t *)call_parameter(call, "resources"), name, value)
        if (!json_is_null(value) && !read_amount(call, name, value, &spec->request))
            return false;
    if (call_parameter(call, "queue"))
        spec->queue = json_member_text(call->parameters, "queue");
    if (call_parameter(call, "time_limit"))
        spec->time_limit = json_to_usec(call_parameter(call, "time_limit"));
    if (spec->time_limit == 0) {
        call_fail(call, ERROR_INVALID_REQUEST,
                  "A time limit of 0 would end the job at once. Leave it out for no limit.");
        return false;
    }
    if (call_parameter(call, "no_preempt"))
        spec->no_preempt = call_flag(call, "no_preempt");
    spec->priority = (int32_t)call_integer(call, "priority", spec->priority);
    return read_on_reclaim(call, is_attached, spec);
}

json_t *request_notes(const struct sched_admission *admission) {
    return admission->borrows_only ? json_pack("[o]", json_from_bytes(admission->message))
                                   : json_array();
}

void call_fail_admission(struct call *call, const struct sched_admission *admission) {
    call_fail(call, admission->verdict == ADMIT_DENIED ? ERROR_NOT_PERMITTED : ERROR_REFUSED, "%s",
              admission->message);
}
