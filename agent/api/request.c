#include "agent/api/request.h"

#include "base/text.h"

#include <stdarg.h>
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
    const int on_reclaim = word ? WORD_FIND(on_reclaim_names, word) : (int)spec->on_reclaim;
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

static bool read_resources(struct call *call, struct job_request *request) {
    int64_t *amount = request->spec.request.amount;
    const struct resources old = request->spec.request;
    amount[RESOURCE_MEMORY] = amount[RESOURCE_VMEM] = -1; /* to see whether the call gives them */
    const char *name;
    const json_t *value;
    json_object_foreach ((json_t *)call_parameter(call, "resources"), name, value)
        if (!json_is_null(value) && !read_amount(call, name, value, &request->spec.request))
            return false;
    if (amount[RESOURCE_VMEM] < 0)
        amount[RESOURCE_VMEM] = old.amount[RESOURCE_VMEM];
    else if (amount[RESOURCE_VMEM] > 0)
        request->given |= GIVEN_VMEM;
    else
        request->given &= ~GIVEN_VMEM;
    if (amount[RESOURCE_MEMORY] > 0)
        request->given |= GIVEN_MEMORY;
    else if (request->given & GIVEN_MEMORY || amount[RESOURCE_CPUS] == old.amount[RESOURCE_CPUS])
        amount[RESOURCE_MEMORY] = old.amount[RESOURCE_MEMORY];
    else
        amount[RESOURCE_MEMORY] = 0; /* the default for the new number of CPUs */
    return true;
}

bool request_read(struct call *call, struct job_request *request) {
    struct sched_job_spec *spec = &request->spec;
    if (!read_resources(call, request))
        return false;
    const char *queue = json_member_text(call->parameters, "queue");
    if (queue && spec->queue && !text_equal(queue, spec->queue) && !(request->given & GIVEN_TIME))
        spec->time_limit = USEC_NEVER; /* the new queue's default */
    if (queue)
        spec->queue = queue;
    if (call_parameter(call, "time_limit")) {
        spec->time_limit = json_to_usec(call_parameter(call, "time_limit"));
        request->given |= GIVEN_TIME;
    }
    if (spec->time_limit == 0) {
        call_fail(call, ERROR_INVALID_REQUEST,
                  "A time limit of 0 would end the job at once. Leave it out for no limit.");
        return false;
    }
    if (call_parameter(call, "no_preempt"))
        spec->no_preempt = call_flag(call, "no_preempt");
    spec->priority = (int32_t)call_integer(call, "priority", spec->priority);
    request->retries = (uint32_t)call_integer(call, "retries", request->retries);
    request->retry_memory_bytes = call_integer(call, "retry_memory", request->retry_memory_bytes);
    return read_on_reclaim(call, request->is_attached, spec);
}

void call_fail_admission(struct call *call, const struct admission *admission) {
    static const char *const errors[] = {
        [ADMISSION_REFUSED] = ERROR_REFUSED,
        [ADMISSION_NOT_PERMITTED] = ERROR_NOT_PERMITTED,
        [ADMISSION_OVER_LIMIT] = ERROR_LIMIT_EXCEEDED,
    };
    call_fail(call, errors[admission->verdict], "%s", admission->message);
}

json_t *admission_notes(const struct admission *admission) {
    return admission->message[0] ? json_pack("[o]", json_from_bytes(admission->message))
                                 : json_array();
}

void notes_add(json_t *notes, const char *format, ...) {
    char note[1024];
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(note, sizeof(note), format, arguments);
    va_end(arguments);
    (void)json_array_append_new(notes, json_from_bytes(note));
}

void notes_add_for_request(json_t *notes, const struct call *call,
                           const struct sched_job_spec *spec) {
    if (spec->priority != 0 &&
        (call_parameter(call, "priority") || call_parameter(call, "queue")) &&
        !sched_queue_has_priorities(call->controller->sched, spec->queue))
        notes_add(notes,
                  "Priorities are off in queue %s, so --priority does not move the job up or "
                  "down the line. An admin can set `priorities = yes` there.",
                  spec->queue);
}
