#include "agent/node/internal.h"
#include "base/array.h"
#include "base/text.h"

#include <inttypes.h>

bool environment_add(char ***variables, char *variable) {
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
    return environment_add(variables, text_format("CAPSCHED_JOB_ID=%" PRId64, launch->id.job)) &&
           environment_add(variables,
                           text_format("CAPSCHED_TASK_INDEX=%" PRIu32, launch->id.task)) &&
           environment_add(variables,
                           text_format("CAPSCHED_ATTEMPT=%" PRIu32, launch->id.attempt)) &&
           environment_add(variables, text_format("CAPSCHED_QUEUE=%s", launch->booking.queue)) &&
           environment_add(variables, text_format("CAPSCHED_CPUS=%s",
                                                  format_milli(amount[RESOURCE_CPUS]).text)) &&
           environment_add(variables,
                           text_format("CAPSCHED_MEMORY=%" PRId64, amount[RESOURCE_MEMORY]));
}

/* Left alone, OpenMP and the BLAS libraries start a thread for each CPU of the machine. */
static bool add_thread_count(char ***variables, const struct attempt_launch *launch) {
    const int64_t cpus_milli = launch->booking.resources.amount[RESOURCE_CPUS];
    const int64_t threads = MAX((cpus_milli + MILLI - 1) / MILLI, 1);
    return is_set(launch->environment, "OMP_NUM_THREADS") ||
           environment_add(variables, text_format("OMP_NUM_THREADS=%" PRId64, threads));
}

int environment_of_node(const struct node *node, const struct attempt_launch *launch,
                        char ***ret_variables) {
    AUTO(strings_free) char **variables = NULL;
    if (!add_identity(&variables, launch) || !add_thread_count(&variables, launch) ||
        !devices_add_variables(node, &launch->booking.devices, &variables))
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
