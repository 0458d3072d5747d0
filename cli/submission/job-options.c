#include "cli/submission/job-options.h"

#include "base/text.h"
#include "base/vocabulary.h"
#include "cli/format/output.h"
#include "cli/submission/array.h"
#include "config/config.h"

const struct verb_option job_options[] = {
    {"queue", 'q', "QUEUE", "The queue; a new job goes to your default one"},
    {"name", 'J', "NAME", "A name for the job; a new one has its command's"},
    {"cpus", 'c', "N", "CPUs for each task, such as 4 or 0.5; a new job has 1"},
    {"mem", 0, "SIZE", "Memory for each task, such as 4G; a task that passes it is ended"},
    {"vmem", 0, "SIZE", "A limit on the address space of all of a task's processes"},
    {"gpus", 0, "N", "GPUs for each task, or a part of one such as 0.5 or 1/3"},
    {"resource", 0, "NAME=N", "Another resource that the nodes declare; may be repeated"},
    {"time", 't', "DURATION", "A time limit for each task, such as 90min or 1:30:00"},
    {"priority", 0, "N", "Higher is sooner, in a queue that has priorities; a new job has 0"},
    {"no-preempt", 0, NULL, "Start only within the queue's guarantee, never to be reclaimed"},
    {"on-reclaim", 0, "requeue|cancel|suspend",
     "What becomes of a task when the capacity that it borrowed is needed"},
    {0},
};

const struct verb_option launch_options[] = {
    {"after", 0, "ID", "Start once this job has succeeded; may be repeated, or a list"},
    {"after-any", 0, "ID", "Start once this job has ended in any way"},
    {"warn-signal", 0, "SIGNAL", "The warning before a kill, if not TERM"},
    {"exclusive", 0, NULL, "Take a whole node"},
    {0},
};

const struct verb_option batch_options[] = {
    {"array", 'a', "INDICES",
     "A task for each index, in $CAPSCHED_TASK_INDEX: 1-100, 0-90:10 or 1,6-7,12; a last %N runs "
     "N at once"},
    {"output", 'o', "FILE",
     "Where both streams go, if not capsched-%j.out or capsched-%j.%a.out: %j is the job, %a the "
     "index, %x the name, %u the user"},
    {"error", 'e', "FILE", "Where standard error goes, if not with the output"},
    {"retries", 0, "N", "Run a task that fails again, up to N times"},
    {"retry-mem", 0, "SIZE", "Run a task that runs out of memory again, with this much"},
    {0},
};

/* A setter puts `text` into object[key], or returns why not, as the parsers of base/units.h do. */
typedef const char *setter(json_t *object, const char *key, const char *text);

static const char *set(json_t *object, const char *key, json_t *value) {
    (void)json_object_set_new(object, key, value);
    return NULL;
}

static const char *set_flag(json_t *object, const char *key, UNUSED const char *text) {
    return set(object, key, json_true());
}

static const char *clear_flag(json_t *object, const char *key, UNUSED const char *text) {
    return set(object, key, json_false());
}

static const char *set_text(json_t *object, const char *key, const char *text) {
    return *text ? set(object, key, json_from_bytes(text)) : "is empty";
}

static const char *set_in_range(json_t *object, const char *key, const char *text, int64_t minimum,
                                int64_t maximum) {
    int64_t value;
    if (parse_integer(text, minimum, maximum, &value))
        return scratch_format("is no whole number from %lld to %lld", (long long)minimum,
                              (long long)maximum);
    return set(object, key, json_integer(value));
}

static const char *set_integer(json_t *object, const char *key, const char *text) {
    return set_in_range(object, key, text, INT32_MIN, INT32_MAX);
}

static const char *set_count(json_t *object, const char *key, const char *text) {
    return set_in_range(object, key, text, 0, INT32_MAX);
}

static bool is_bare_number(const char *text) {
    int64_t milli;
    return !parse_milli(text, &milli) && milli > 0;
}

static const char *set_size(json_t *object, const char *key, const char *text) {
    if (is_bare_number(text))
        return scratch_format("needs a unit, as in %sM or %sG", text, text);
    int64_t bytes;
    const char *why = parse_size(text, &bytes);
    if (why)
        return why;
    return bytes > 0 ? set(object, key, json_integer(bytes)) : "must be above zero, or left out";
}

static const char *set_duration(json_t *object, const char *key, const char *text) {
    if (is_bare_number(text))
        return scratch_format("needs a unit, as in %ss, %smin or %sh", text, text, text);
    usec_t usec;
    const char *why = parse_duration_with_unit(text, &usec);
    if (why)
        return why;
    return usec > 0 ? set(object, key, json_from_usec(usec)) : "must be above zero, or left out";
}

/* A fraction is rounded down, so that three thirds fit in one. */
static const char *parse_amount(const char *text, int64_t *ret_milli) {
    if (!strchr(text, '/'))
        return parse_milli(text, ret_milli);
    char *denominator_text = scratch_format("%s", text);
    const char *numerator_text = strsep(&denominator_text, "/");
    int64_t numerator;
    int64_t denominator;
    if (parse_integer(numerator_text, 1, INT32_MAX, &numerator) ||
        parse_integer(denominator_text, 1, MILLI, &denominator))
        return "is no fraction such as 1/3, of at least 1/1000";
    *ret_milli = numerator * MILLI / denominator;
    return NULL;
}

static const char *set_amount(json_t *object, const char *key, const char *text) {
    int64_t milli;
    const char *why = parse_amount(text, &milli);
    if (why)
        return why;
    if (milli == 0 && text_equal(key, "cpus"))
        return "must be at least 0.001";
    return set(object, key, json_from_milli(milli));
}

static const char *set_named_amount(json_t *object, UNUSED const char *key, const char *text) {
    char *amount = scratch_format("%s", text);
    char *typed_name = strsep(&amount, "=");
    if (!amount || !*typed_name)
        return "needs a name and an amount, as in licence=1";
    config_fold_name(typed_name);
    AUTO_JSON json_t *name = json_from_bytes(typed_name);
    const bool is_size = resource_is_bytes(resource_find(&RESOURCE_NAMES_BUILTIN, typed_name));
    return (is_size ? set_size : set_amount)(object, json_string_value(name), amount);
}

static const char *set_signal(json_t *object, const char *key, const char *text) {
    int number;
    const char *why = parse_signal(text, &number);
    return why ? why : set(object, key, json_integer(number));
}

static const char *set_on_reclaim(json_t *object, const char *key, const char *text) {
    if (WORD_FIND(on_reclaim_names, text) < 0)
        return "is none of requeue, cancel and suspend";
    return set_text(object, key, text);
}

static const char *add_job_ids(json_t *object, const char *key, const char *text) {
    if (!json_member(object, key))
        (void)set(object, key, json_array());
    char *rest = scratch_format("%s", text);
    for (const char *word; (word = strsep(&rest, ","));) {
        int64_t id;
        if (parse_integer(word, 1, INT64_MAX, &id))
            return "is no job id such as 7, or list such as 7,8";
        (void)json_array_append_new(json_member(object, key), json_integer(id));
    }
    return NULL;
}

static const char *set_array(json_t *object, const char *key, const char *text) {
    json_t *array;
    const char *why = array_parse(text, &array);
    return why ? why : set(object, key, array);
}

static const struct mapping {
    const char *option;
    setter *set;
    const char *key;
    bool is_resource;
} mappings[] = {
    {"queue", set_text, "queue", false},
    {"name", set_text, "name", false},
    {"cpus", set_amount, "cpus", true},
    {"mem", set_size, "memory", true},
    {"vmem", set_size, "vmem", true},
    {"gpus", set_amount, "gpu", true},
    {"resource", set_named_amount, NULL, true},
    {"time", set_duration, "time_limit", false},
    {"priority", set_integer, "priority", false},
    {"after", add_job_ids, "after", false},
    {"after-any", add_job_ids, "after_any", false},
    {"no-preempt", set_flag, "no_preempt", false},
    {"preempt", clear_flag, "no_preempt", false},
    {"on-reclaim", set_on_reclaim, "on_reclaim", false},
    {"warn-signal", set_signal, "warn_signal", false},
    {"exclusive", set_flag, "exclusive", false},
    {"array", set_array, "array", false},
    {"output", set_text, "output", false},
    {"error", set_text, "error", false},
    {"retries", set_count, "retries", false},
    {"retry-mem", set_size, "retry_memory", false},
};

static const char *apply(const struct given_option *given, json_t *request) {
    for (size_t i = 0; i < ARRAY_SIZE(mappings); i++) {
        const struct mapping *mapping = &mappings[i];
        if (!text_equal(mapping->option, given->option->name))
            continue;
        if (mapping->is_resource && !json_member(request, "resources"))
            (void)set(request, "resources", json_object());
        json_t *object = mapping->is_resource ? json_member(request, "resources") : request;
        return mapping->set(object, mapping->key, given->value);
    }
    return NULL;
}

int job_options_apply(const struct invocation *invocation, json_t *request) {
    for (size_t i = 0; i < invocation->n_options; i++) {
        const struct given_option *given = &invocation->options[i];
        const char *why = apply(given, request);
        if (why)
            return usage_error(invocation->verb, "--%s '%s' %s.", given->option->name, given->value,
                               why);
    }
    return 0;
}
