#include "agent/node/internal.h"
#include "base/array.h"
#include "base/variables.h"

#include <inttypes.h>

#define THREADS_VARIABLE "OMP_NUM_THREADS"
/* Set in a task whose thread count is the user's own. */
#define KEEP_THREADS_VARIABLE "CAPSCHED_KEEP_THREADS"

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

static bool add_identity(char ***variables, const struct order *order) {
    const int64_t *amount = order->booking.resources.amount;
    return environment_add(variables, text_format("CAPSCHED_JOB_ID=%" PRId64, order->id.job)) &&
           environment_add(variables,
                           text_format("CAPSCHED_TASK_INDEX=%" PRIu32, order->id.task)) &&
           environment_add(variables,
                           text_format("CAPSCHED_TASK_ID=%" PRId64, order->start->task_id)) &&
           environment_add(variables,
                           text_format("CAPSCHED_ATTEMPT=%" PRIu32, order->id.attempt)) &&
           environment_add(variables, text_format("CAPSCHED_QUEUE=%s", order->booking.queue)) &&
           environment_add(variables, text_format("CAPSCHED_CPUS=%s",
                                                  format_milli(amount[RESOURCE_CPUS]).text)) &&
           environment_add(variables,
                           text_format("CAPSCHED_MEMORY=%" PRId64, amount[RESOURCE_MEMORY]));
}

static int64_t thread_count(int64_t cpus_milli) {
    return MAX((cpus_milli + MILLI - 1) / MILLI, 1);
}

/* A submitter that is itself a task has the count that it was given, unless that was changed. */
static bool has_own_thread_count(char *const *submitted) {
    const char *threads = variables_find(submitted, THREADS_VARIABLE);
    const char *cpus = variables_find(submitted, "CAPSCHED_CPUS");
    int64_t count;
    int64_t cpus_milli;
    return threads && (!cpus || variables_find(submitted, KEEP_THREADS_VARIABLE) ||
                       parse_integer(threads, 1, INT64_MAX, &count) ||
                       parse_milli(cpus, &cpus_milli) || count != thread_count(cpus_milli));
}

/* Left alone, OpenMP and the BLAS libraries start a thread for each CPU of the machine. */
static bool add_thread_count(char ***variables, const struct order *order) {
    if (has_own_thread_count(order->start->launch->environment))
        return environment_add(variables, strdup(KEEP_THREADS_VARIABLE "=1"));
    const int64_t threads = thread_count(order->booking.resources.amount[RESOURCE_CPUS]);
    return environment_add(variables, text_format(THREADS_VARIABLE "=%" PRId64, threads));
}

/* Open MPI 4 and 5 would pin every task's ranks to the machine's first CPUs. */
static bool add_mpi_binding(char ***variables, const struct order *order) {
    static const char *const defaults[] = {"OMPI_MCA_hwloc_base_binding_policy=none",
                                           "PRTE_MCA_hwloc_default_binding_policy=none"};
    for (size_t i = 0; i < ARRAY_SIZE(defaults); i++)
        if (!is_set(order->start->launch->environment, defaults[i]) &&
            !environment_add(variables, strdup(defaults[i])))
            return false;
    return true;
}

/* capsched's own variables win, so that no pattern can give a task another's devices. */
static bool add_patterns(char ***variables, const struct node *node, const struct order *order) {
    const struct order_start *start = order->start;
    const int64_t *amount = order->booking.resources.amount;
    const int gpu = resource_find(&node->config->policy.resource_names, GPU_RESOURCE);
    const struct output_names names = {
        .job = order->id.job,
        .task = order->id.task,
        .job_name = start->launch->name,
        .user = start->user,
        .task_id = start->task_id,
        .node = node->config->node.name,
        .queue = order->booking.queue,
        .whole_cpus = thread_count(amount[RESOURCE_CPUS]),
        .memory_mib = amount[RESOURCE_MEMORY] / MIB,
        .gpus = gpu < 0 ? 0 : order->booking.devices.mask[gpu],
        .n_earlier_attempts = order->id.attempt - 1,
    };
    for (char *const *pattern = start->launch->variables; pattern && *pattern; pattern++) {
        AUTO_FREE char *variable = variable_from_pattern(*pattern, &names);
        if (!variable || (*variable && !is_set(*variables, variable) &&
                          !environment_add(variables, MOVE(variable))))
            return false;
    }
    return true;
}

int environment_of_node(const struct node *node, const struct order *order, char ***ret_variables) {
    AUTO(strings_free) char **variables = NULL;
    if (!add_identity(&variables, order) || !add_thread_count(&variables, order) ||
        !add_mpi_binding(&variables, order) ||
        !devices_add_variables(node, &order->booking.devices, &variables) ||
        !add_patterns(&variables, node, order))
        return -ENOMEM;
    *ret_variables = MOVE(variables);
    return 0;
}

/* A job that is submitted from inside a task must not inherit the variables that the node set for
 * that task. It may run on another node, and with the mark it would count as part of the task. */
static bool was_given(const char *variable, bool had_gpus) {
    return variable_value(variable, CGROUP_MARK_VARIABLE) ||
           variable_value(variable, KEEP_THREADS_VARIABLE) ||
           text_after(variable, "CAPSCHED_DEVICES_") ||
           (had_gpus && (variable_value(variable, "CUDA_VISIBLE_DEVICES") ||
                         variable_value(variable, "ROCR_VISIBLE_DEVICES") ||
                         variable_value(variable, "HIP_VISIBLE_DEVICES")));
}

char **environment_merge(char *const *submitted, char *const *ours) {
    const size_t n_submitted = strings_count(submitted);
    const size_t n_ours = strings_count(ours);
    char **merged = calloc(n_submitted + n_ours + 1, sizeof *merged);
    if (!merged)
        return NULL;
    const bool had_gpus = variables_find(submitted, "CAPSCHED_DEVICES_GPU") != NULL;
    size_t count = 0;
    for (size_t i = 0; i < n_submitted; i++)
        if (!is_set(ours, submitted[i]) && !was_given(submitted[i], had_gpus))
            merged[count++] = submitted[i];
    for (size_t i = 0; i < n_ours; i++)
        merged[count++] = ours[i];
    return merged;
}
