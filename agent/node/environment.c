#include "agent/node/internal.h"
#include "base/array.h"
#include "base/text.h"

#include <inttypes.h>

/* Takes over `variable`, which is NULL if there was no memory for it. */
static bool add(char ***variables, char *variable) {
    AUTO_FREE char *owned = variable;
    return owned && strings_append(variables, owned) >= 0;
}

/* Whether one of `variables` has the name that `variable` has. */
static bool is_set(char *const *variables, const char *variable) {
    const size_t name_length = strcspn(variable, "=");
    for (size_t i = 0; variables && variables[i]; i++)
        if (strncmp(variables[i], variable, name_length) == 0 && variables[i][name_length] == '=')
            return true;
    return false;
}

static bool add_identity(char ***variables, const struct attempt_launch *launch) {
    const int64_t *amount = launch->booking.resources.amount;
    return add(variables, text_format("CAPSCHED_JOB_ID=%" PRId64, launch->id.job)) &&
           add(variables, text_format("CAPSCHED_TASK_INDEX=%" PRIu32, launch->id.task)) &&
           add(variables, text_format("CAPSCHED_ATTEMPT=%" PRIu32, launch->id.attempt)) &&
           add(variables, text_format("CAPSCHED_QUEUE=%s", launch->booking.queue)) &&
           add(variables,
               text_format("CAPSCHED_CPUS=%s", format_milli(amount[RESOURCE_CPUS]).text)) &&
           add(variables, text_format("CAPSCHED_MEMORY=%" PRId64, amount[RESOURCE_MEMORY]));
}

int environment_of_node(UNUSED const struct node *node, const struct attempt_launch *launch,
                        char ***ret_variables) {
    AUTO(strings_free) char **variables = NULL;
    if (!add_identity(&variables, launch))
        return -ENOMEM;
    *ret_variables = MOVE(variables);
    return 0;
}

char **environment_merge(char *const *submitted, char *const *ours) {
    const size_t n_submitted = strings_count(submitted);
    const size_t n_ours = strings_count(ours);
    char **merged = calloc(n_submitted + n_ours + 1, sizeof *merged);
    if (!merged)
        return NULL;
    size_t count = 0;
    /* A job that a task submitted would otherwise pass for a part of that task. */
    for (size_t i = 0; i < n_submitted; i++)
        if (!is_set(ours, submitted[i]) && !text_after(submitted[i], CGROUP_MARK_VARIABLE "="))
            merged[count++] = submitted[i];
    for (size_t i = 0; i < n_ours; i++)
        merged[count++] = ours[i];
    return merged;
}
