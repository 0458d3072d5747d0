#include "base/vocabulary.h"
#include "cli/client/selection.h"
#include "cli/format/values.h"
#include "cli/verbs/change.h"
#include "cli/verbs/verbs.h"

static int run_signal(const struct invocation *invocation) {
    int number;
    const char *why = parse_signal(invocation->arguments[0], &number);
    if (why)
        return usage_error(invocation->verb, "'%s' %s.", invocation->arguments[0], why);
    const char *target = option_value(invocation, "to");
    if (target && WORD_FIND(signal_target_names, target) < 0)
        return option_error(invocation, "to", "is none of command, script, steps and all");
    AUTO_JSON json_t *parameters = json_pack("{si ss*}", "signal", number, "to", target);
    const struct change change = {
        .method = "Signal",
        .parameters = parameters,
        .done = "Signalled",
        .if_none = "has no running task.",
        .none_is_failure = true,
    };
    struct invocation of_ids = *invocation;
    of_ids.arguments++;
    of_ids.n_arguments--;
    return change_jobs(&of_ids, &change);
}

static const struct verb_option options[] = {
    {"to", 0, "command|script|steps|all",
     "The command's process group, which is the default; its first process alone; what its steps "
     "have started; or every process"},
    {0},
};

const struct verb verb_signal = {
    .name = "signal",
    .arguments = "SIGNAL [ID...]",
    .min_arguments = 1,
    .max_arguments = ARGUMENTS_ANY,
    .summary = "Send a signal to running tasks",
    .example = "capsched signal USR1 7\n"
               "capsched signal --to all HUP 8.3",
    .options = {options, filter_options},
    .run = run_signal,
};
