/* The options that say when and how a job runs. */
#include "base/text.h"
#include "cli/format/output.h"
#include "cli/format/values.h"
#include "cli/slurm/request/private.h"
#include "cli/slurm/syntax/dependency.h"
#include "cli/slurm/syntax/values.h"
#include "cli/submission/array.h"

#include <ctype.h>
#include <time.h>

#define DIGITS "0123456789"

enum {
    NICE_DEFAULT = 100,
    SIGNAL_LEAD_DEFAULT_SECONDS = 60,
    SIGNAL_LEAD_MAX_SECONDS = 65535,
    SUBMITIT_ALWAYS_TIMEOUT_SECONDS = 600,
};

const char *take_without_effect(struct slurm_request *request, const struct slurm_choice *choice) {
    request->without_effect =
        list_with(request->without_effect, scratch_format("--%s", choice->row->option.name));
    return NULL;
}

const char *take_refusal(struct slurm_request *request, const struct slurm_choice *choice) {
    (void)request;
    return treatment_of(choice)->text;
}

/* An empty value undoes the option. */
const char *take_text(struct slurm_request *request, const struct slurm_choice *choice) {
    return *choice->value
               ? request_set(request, treatment_of(choice)->text, json_from_bytes(choice->value))
               : NULL;
}

const char *take_flag(struct slurm_request *request, const struct slurm_choice *choice) {
    return request_set(request, treatment_of(choice)->text, json_true());
}

const char *take_label(struct slurm_request *request, const struct slurm_choice *choice) {
    if (*choice->value)
        request_add_label(request, choice->row->option.name, choice->value);
    return NULL;
}

const char *take_site_label(struct slurm_request *request, const struct slurm_choice *choice) {
    (void)take_label(request, choice);
    return take_without_effect(request, choice);
}

const char *take_time(struct slurm_request *request, const struct slurm_choice *choice) {
    usec_t limit;
    const char *why = slurm_parse_time_limit(choice->value, &limit);
    return why || limit == USEC_NEVER ? why
                                      : request_set(request, "time_limit", json_from_usec(limit));
}

const char *take_begin(struct slurm_request *request, const struct slurm_choice *choice) {
    int64_t seconds;
    const char *why = slurm_parse_moment(choice->value, true, &seconds);
    return why || seconds <= time(NULL) ? why
                                        : request_set(request, "start_at", json_integer(seconds));
}

const char *take_nice(struct slurm_request *request, const struct slurm_choice *choice) {
    int64_t nice = NICE_DEFAULT;
    if (choice->value && parse_integer(choice->value, -INT32_MAX, INT32_MAX, &nice))
        return "is no whole number";
    return nice == 0 ? NULL : request_set(request, "priority", json_integer(-nice));
}

const char *take_priority(struct slurm_request *request, const struct slurm_choice *choice) {
    int64_t priority = INT32_MAX;
    if (strcasecmp(choice->value, "top") != 0 &&
        parse_integer(choice->value, 0, UINT32_MAX, &priority))
        return "is neither a whole number nor TOP";
    return request_set(request, "priority", json_integer(MIN(priority, INT32_MAX)));
}

const char *take_dependency(struct slurm_request *request, const struct slurm_choice *choice) {
    return slurm_parse_dependencies(choice->value, request->submit);
}

/* A job whose dependency can never be met is always cancelled. */
const char *take_invalid_dependency(struct slurm_request *request,
                                    const struct slurm_choice *choice) {
    if (strcasecmp(choice->value, "no") == 0)
        return take_without_effect(request, choice);
    return strcasecmp(choice->value, "yes") == 0 ? NULL : "is neither yes nor no";
}

const char *take_signal(struct slurm_request *request, const struct slurm_choice *choice) {
    char *lead = scratch_format("%s", choice->value);
    const char *name = strsep(&lead, "@");
    const size_t n_flags = strspn(name, "BRbr");
    const bool has_flags = n_flags > 0 && name[n_flags] == ':';
    const bool is_for_script = has_flags && strcspn(name, "Bb") < n_flags;
    int number;
    int64_t seconds = SIGNAL_LEAD_DEFAULT_SECONDS;
    if (parse_signal(has_flags ? name + n_flags + 1 : name, &number) ||
        (lead && parse_integer(lead, 0, SIGNAL_LEAD_MAX_SECONDS, &seconds)))
        return "is no signal such as USR1, USR1@90 or B:TERM@300";
    (void)request_set(request, "limit_signal", json_integer(number));
    (void)request_set(request, "limit_signal_before", json_integer(MAX(seconds, 1)));
    return request_set(request, "limit_signal_to", json_string(is_for_script ? "script" : "steps"));
}

static bool is_part_of_name(char character) {
    return isalnum((unsigned char)character) || (character && strchr("_-.", character));
}

/* Which lines a handler reaches cannot be told from the text, so all count but comments. */
static bool mentions_sbatch(const char *script) {
    char *rest = scratch_format("%s", script);
    for (const char *line; (line = strsep(&rest, "\n"));) {
        if (line[strspn(line, " \t")] == '#')
            continue;
        for (const char *word = line; (word = strstr(word, "sbatch")); word++)
            if ((word == line || !is_part_of_name(word[-1])) &&
                !is_part_of_name(word[strlen("sbatch")]))
                return true;
    }
    return false;
}

/* The signal runs the job's checkpoint handler at a reclaim too, unless that would do harm. A job
 * that is never requeued is better frozen. submitit takes the signal for a timeout whenever its
 * limit is short. And a script that goes on by submitting itself would be requeued as well. */
void settle_reclaim_signal(struct slurm_request *request) {
    json_t *signal = json_member(request->submit, "limit_signal");
    const int64_t limit_seconds = member_integer(request->submit, "time_limit");
    const bool means_timeout =
        text_equal(or_else(slurm_request_value(request, "wckey"), ""), "submitit") &&
        limit_seconds > 0 && limit_seconds <= SUBMITIT_ALWAYS_TIMEOUT_SECONDS;
    if (signal && !json_member(request->submit, "reclaim_signal") && !means_timeout &&
        !member_is_true(request->submit, "no_requeue") &&
        !mentions_sbatch(or_else(slurm_request_value(request, "wrap"),
                                 or_else(member_text(request->submit, "script"), ""))))
        (void)request_set(request, "reclaim_signal", json_incref(signal));
}

/* Slurm lets brackets enclose the indices, and takes %0 for no limit. */
const char *take_array(struct slurm_request *request, const struct slurm_choice *choice) {
    char *at_once = scratch_format("%s", choice->value);
    char *indices = strsep(&at_once, "%");
    if (indices[0] == '[' && indices[strlen(indices) - 1] == ']') {
        indices[strlen(indices) - 1] = '\0';
        indices++;
    }
    json_t *array;
    const char *why = array_parse(
        at_once && !text_equal(at_once, "0") ? scratch_format("%s%%%s", indices, at_once) : indices,
        &array);
    return why ? why : request_set(request, "array", array);
}
