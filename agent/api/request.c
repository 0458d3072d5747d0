#include "agent/api/request.h"

#include "base/text.h"

#include <stdarg.h>
#include <stdio.h>

static bool read_amount(struct call *call, const char *typed_name, const json_t *value,
                        struct resources *request) {
    char name[RESOURCE_NAME_SIZE + 1];
    (void)snprintf(name, sizeof(name), "%s", typed_name);
    config_fold_name(name);
    const int resource = resource_find(controller_resource_names(call->controller), name);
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
    if (!json_is_number(value) || (amount <= 0 && !may_be_zero) || amount > LIMIT_AMOUNT) {
        call_fail(call, amount > LIMIT_AMOUNT ? ERROR_REFUSED : ERROR_INVALID_REQUEST,
                  "The amount of %s must be a number from %s to %s.", name,
                  format_amount(resource, 1).text, format_amount(resource, LIMIT_AMOUNT).text);
        return false;
    }
    request->amount[resource] = amount;
    return true;
}

static bool read_resources(struct call *call, struct job_spec *spec) {
    int64_t *amount = spec->request.amount;
    const struct resources old = spec->request;
    amount[RESOURCE_MEMORY] = amount[RESOURCE_VMEM] = -1; /* to see whether the call gives them */
    const char *name;
    const json_t *value;
    json_object_foreach ((json_t *)call_parameter(call, "resources"), name, value)
        if (!json_is_null(value) && !read_amount(call, name, value, &spec->request))
            return false;
    if (amount[RESOURCE_VMEM] < 0)
        amount[RESOURCE_VMEM] = old.amount[RESOURCE_VMEM];
    else if (amount[RESOURCE_VMEM] > 0)
        spec->given |= GIVEN_VMEM;
    else
        spec->given &= ~GIVEN_VMEM;
    if (amount[RESOURCE_MEMORY] > 0)
        spec->given |= GIVEN_MEMORY;
    else if (spec->given & GIVEN_MEMORY || amount[RESOURCE_CPUS] == old.amount[RESOURCE_CPUS])
        amount[RESOURCE_MEMORY] = old.amount[RESOURCE_MEMORY];
    else
        amount[RESOURCE_MEMORY] = 0; /* the default for the new number of CPUs */
    return true;
}

static const char *find_fault(const struct job_spec *spec) {
    const struct job_settings *settings = &spec->settings;
    const int on_reclaim = WORD_FIND(on_reclaim_names, settings->on_reclaim);
    if (spec->time_limit == 0)
        return "A time limit of 0 would end the job at once. Leave it out for no limit.";
    if (spec->is_attached && (on_reclaim == ON_RECLAIM_REQUEUE || settings->retries > 0 ||
                              settings->retry_memory_bytes > 0))
        return "An attached job is never requeued or retried. Use `capsched submit` for that.";
    return NULL;
}

static bool read_options(struct call *call, struct job_spec *spec) {
    JOB_FIELD_FOREACH (field) {
        const bool matters = field->type == FIELD_CHOICE || field->uses & FOR_FORMAT_2;
        const json_t *value = matters ? call_parameter(call, field->key) : NULL;
        if (!value || json_is_false(value))
            continue;
        if (field->type == FIELD_CHOICE && !job_field_has_choice(field, json_string_value(value))) {
            call_fail(call, ERROR_INVALID_REQUEST, "`%s` must be %s.", field->key,
                      job_field_choices(field, "or").text);
            return false;
        }
        if (field->uses & FOR_FORMAT_2)
            spec->later_feature = field->key;
    }
    return true;
}

bool request_read(struct call *call, struct job_spec *spec) {
    if (!read_options(call, spec) || !read_resources(call, spec))
        return false;
    const char *queue = json_member_text(call->parameters, "queue");
    if (queue && spec->queue && !text_equal(queue, spec->queue) && !(spec->given & GIVEN_TIME))
        spec->time_limit = USEC_NEVER; /* the new queue's default */
    /* An admin's word holds for that queue, and for no more time than they gave. */
    if ((queue && spec->queue && !text_equal(queue, spec->queue)) ||
        json_to_usec(call_parameter(call, "time_limit")) > spec->time_limit)
        spec->given &= ~GIVEN_TIME_BY_ADMIN;
    if (queue)
        spec->queue = queue;
    if (call_parameter(call, "time_limit")) {
        spec->time_limit = json_to_usec(call_parameter(call, "time_limit"));
        spec->given |= GIVEN_TIME;
    }
    job_settings_read(&spec->settings, call->parameters);
    const char *fault = find_fault(spec);
    if (fault)
        call_fail(call, ERROR_INVALID_REQUEST, "%s", fault);
    return !fault;
}

bool call_check_admission(struct call *call, int r, const struct admission *admission) {
    static const char *const errors[] = {
        [ADMISSION_REFUSED] = ERROR_REFUSED,
        [ADMISSION_NOT_PERMITTED] = ERROR_NOT_PERMITTED,
        [ADMISSION_OVER_LIMIT] = ERROR_LIMIT_EXCEEDED,
    };
    if (r < 0)
        call_fail_errno(call, r);
    else if (admission->verdict != ADMISSION_OK)
        call_fail(call, errors[admission->verdict], "%s", admission->message);
    return r >= 0 && admission->verdict == ADMISSION_OK;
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

void notes_add_for_request(json_t *notes, const struct call *call, const struct job_spec *spec) {
    if (spec->settings.priority != 0 &&
        (call_parameter(call, "priority") || call_parameter(call, "queue")) &&
        !sched_queue_has_priorities(controller_sched(call->controller), spec->queue))
        notes_add(notes,
                  "Priorities are off in queue %s, so --priority does not move the job up or "
                  "down the line. An admin can set `priorities = yes` there.",
                  spec->queue);
}
