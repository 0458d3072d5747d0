/* The SLURM_* variables of a job. What is known only at the start goes to the agent as a pattern.
 * The rest, which has all of the user's text, goes into the environment as it is. */
#include "base/indices.h"
#include "base/text.h"
#include "cli/format/output.h"
#include "cli/format/values.h"
#include "cli/slurm/request/private.h"
#include "cli/slurm/syntax/values.h"

#include <limits.h>

/* How the names begin that describe one job or step, and would mislead in the next. */
static const char *const stale_prefixes[] = {
    "SLURM_JOB",        "SLURM_ARRAY_",     "SLURM_STEP",     "SLURM_NTASKS",
    "SLURM_NPROCS",     "SLURM_CPUS_",      "SLURM_MEM_PER_", "SLURM_GPUS",
    "SLURM_NODE",       "SLURM_NNODES",     "SLURM_TASK",     "SLURM_PROCID",
    "SLURM_LOCALID",    "SLURM_GTIDS",      "SLURM_SUBMIT_",  "SLURM_RESTART_",
    "SLURM_OPEN_MODE",  "SLURM_EXPORT_ENV", "SLURM_LAUNCH_",  "SLURM_SRUN_",
    "SLURM_OVERCOMMIT", "SLURMD_",          "PMI_",           "SRUN_CPUS_PER_TASK",
};

static const char *const patterns[] = {
    "SLURM_JOB_ID=%i",       "SLURM_JOBID=%i",
    "SLURM_JOB_NODELIST=%N", "SLURM_NODELIST=%N",
    "SLURMD_NODENAME=%N",    "SLURM_JOB_PARTITION=%q",
    "SLURM_CPUS_ON_NODE=%c", "SLURM_JOB_CPUS_PER_NODE=%c",
    "SLURM_JOB_USER=%u",     "SLURM_RESTART_COUNT=%r",
    "SLURM_JOB_GPUS=%g",
};

/* Those that repeat an option, if it was given. */
static const struct {
    const char *name;
    const char *option;
} echoes[] = {
    {"SLURM_JOB_ACCOUNT", "account"},
    {"SLURM_JOB_QOS", "qos"},
    {"SLURM_JOB_RESERVATION", "reservation"},
    {"SLURM_JOB_DEPENDENCY", "dependency"},
    {"SLURM_EXPORT_ENV", "export"},
    {"SLURM_GPUS", "gpus"},
    {"SLURM_GPUS_PER_NODE", "gpus-per-node"},
    {"SLURM_GPUS_PER_TASK", "gpus-per-task"},
    {"SLURM_CPUS_PER_GPU", "cpus-per-gpu"},
    {"SLURM_NTASKS_PER_GPU", "ntasks-per-gpu"},
    {"SLURM_NTASKS_PER_CORE", "ntasks-per-core"},
    {"SLURM_NTASKS_PER_SOCKET", "ntasks-per-socket"},
};

void variables_drop_stale(json_t *environment) {
    if (!getenv("SLURM_JOB_ID") && !getenv("SLURM_JOBID"))
        return;
    const char *name;
    const json_t *value;
    void *next;
    json_object_foreach_safe(environment, next, name, value) {
        bool is_stale = false;
        for (size_t i = 0; i < ARRAY_SIZE(stale_prefixes); i++)
            is_stale |= text_after(name, stale_prefixes[i]) != NULL;
        if (is_stale)
            (void)json_object_del(environment, name);
    }
}

static void set_number(json_t *environment, const char *name, int64_t number) {
    environment_set(environment, name, scratch_format("%" PRId64, number));
}

static void set_if_asked(json_t *environment, const char *name, int64_t number) {
    if (number > 0)
        set_number(environment, name, number);
}

static void add_pattern(struct slurm_request *request, const char *pattern) {
    request_append(request, "variables", json_string(pattern));
}

static void add_array(struct slurm_request *request, json_t *environment, const json_t *array) {
    int64_t first = member_integer(array, "first");
    int64_t last = member_integer(array, "last");
    const int64_t step = MAX(member_integer(array, "step"), 1);
    const char *list = member_text(array, "indices");
    int64_t count = list ? 0 : (last - first) / step + 1;
    for (struct index_range range; list && *list && index_range_parse(&list, &range) >= 0;) {
        first = count == 0 ? range.first : first;
        last = range.first + (int64_t)(range.count - 1) * range.step;
        count += range.count;
    }
    add_pattern(request, "SLURM_ARRAY_JOB_ID=%j");
    add_pattern(request, "SLURM_ARRAY_TASK_ID=%a");
    set_number(environment, "SLURM_ARRAY_TASK_MIN", first);
    set_number(environment, "SLURM_ARRAY_TASK_MAX", last);
    set_number(environment, "SLURM_ARRAY_TASK_STEP", step);
    set_number(environment, "SLURM_ARRAY_TASK_COUNT", count);
}

/* Lightning starts no processes once it sees SLURM_NTASKS, so that is never set unasked. Open MPI
 * always needs SLURM_TASKS_PER_NODE, which is its number of slots. */
static void add_shape(struct slurm_request *request, json_t *environment) {
    const struct slurm_shape *shape = &request->shape;
    set_if_asked(environment, "SLURM_NTASKS", shape->ntasks);
    set_if_asked(environment, "SLURM_NPROCS", shape->ntasks);
    set_if_asked(environment, "SLURM_NTASKS_PER_NODE", shape->ntasks_per_node);
    set_if_asked(environment, "SLURM_CPUS_PER_TASK", shape->cpus_per_task);
    set_if_asked(environment, "SLURM_GPUS_ON_NODE", shape->gpus);
    set_if_asked(environment, "SLURM_MEM_PER_CPU", shape->memory_per_cpu_bytes / MIB);
    set_if_asked(environment, "SLURM_MEM_PER_GPU", shape->memory_per_gpu_bytes / MIB);
    set_if_asked(environment, "SLURM_OVERCOMMIT", slurm_request_has(request, "overcommit"));
    if (shape->memory_per_cpu_bytes == 0 && shape->memory_per_gpu_bytes == 0 &&
        (slurm_request_has(request, "mem") ||
         json_member(json_member(request->submit, "resources"), "memory")))
        add_pattern(request, "SLURM_MEM_PER_NODE=%m");
    if (shape->ntasks == 0 && shape->cpus_per_task <= 1)
        add_pattern(request, "SLURM_TASKS_PER_NODE=%c");
    else
        set_number(environment, "SLURM_TASKS_PER_NODE",
                   shape->ntasks > 0 ? shape->ntasks : MAX(shape->cpus / shape->cpus_per_task, 1));
}

static void add_identity(const struct slurm_request *request, json_t *environment) {
    char host[HOST_NAME_MAX + 1] = "";
    (void)gethostname(host, sizeof(host) - 1);
    environment_set(environment, "SLURM_SUBMIT_HOST", host);
    environment_set(environment, "SLURM_SUBMIT_DIR", show_member(request->submit, "directory"));
    environment_set(environment, "SLURM_JOB_NAME", show_member(request->submit, "name"));
    environment_set(environment, "SLURM_CLUSTER_NAME", SLURM_CLUSTER);
    set_number(environment, "SLURM_JOB_UID", geteuid());
    set_number(environment, "SLURM_JOB_GID", getegid());
    set_number(environment, "SLURM_JOB_NUM_NODES", 1);
    set_number(environment, "SLURM_NNODES", 1);
    if (!request->is_batch)
        return;
    environment_set(environment, "ENVIRONMENT", "BATCH");
    set_number(environment, "SLURM_NODEID", 0);
    set_number(environment, "SLURM_PROCID", 0);
    set_number(environment, "SLURM_LOCALID", 0);
    set_number(environment, "SLURM_GTIDS", 0);
}

void variables_add(struct slurm_request *request, json_t *environment) {
    for (size_t i = 0; i < ARRAY_SIZE(patterns); i++)
        add_pattern(request, patterns[i]);
    add_identity(request, environment);
    add_shape(request, environment);
    if (json_member(request->submit, "array"))
        add_array(request, environment, json_member(request->submit, "array"));
    for (size_t i = 0; i < ARRAY_SIZE(echoes); i++)
        if (slurm_request_value(request, echoes[i].option))
            environment_set(environment, echoes[i].name,
                            slurm_request_value(request, echoes[i].option));
    if (json_member(request->submit, "output_mode"))
        environment_set(environment, "SLURM_OPEN_MODE",
                        member_equals(request->submit, "output_mode", "append") ? "a" : "t");
    /* MPICH would start its processes through srun, which may not be installed. */
    if (!json_member(environment, "HYDRA_BOOTSTRAP"))
        environment_set(environment, "HYDRA_BOOTSTRAP", "fork");
}
