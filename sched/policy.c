#include "sched/policy.h"

#include "base/array.h"
#include "base/macro.h"

void queue_policy_init(struct queue_policy *queue) {
    *queue = (struct queue_policy){
        .parent = QUEUE_NO_PARENT,
        .weight_milli = MILLI,
        .reclaim_within = 300 * USEC_PER_SEC,
        .grace = 30 * USEC_PER_SEC,
        .preemptible = true,
        .init_jobs_per_user = 2,
        .max_jobs = UNLIMITED,
        .max_jobs_per_user = UNLIMITED,
        .default_time = USEC_NEVER,
        .max_time = USEC_NEVER,
    };
}

void policy_init(struct policy *policy) {
    *policy = (struct policy){
        .resource_names = RESOURCE_NAMES_BUILTIN,
        .max_task_memory = UNLIMITED,
        .max_task_vmem = UNLIMITED,
    };
}

void policy_clear(struct policy *policy) {
    for (size_t i = 0; i < policy->n_queues; i++) {
        free(policy->queues[i].path);
        strings_free(policy->queues[i].submit_acl);
        strings_free(policy->queues[i].admin_acl);
        strings_free(policy->queues[i].default_for);
        strings_free(policy->queues[i].units);
    }
    for (size_t i = 0; i < policy->n_users; i++) {
        free(policy->users[i].name);
        free(policy->users[i].queue);
    }
    free(policy->queues);
    free(policy->users);
    policy_init(policy);
}

int64_t policy_default_memory(const struct policy *policy, const struct resources *node,
                              int64_t cpus_milli) {
    if (policy->default_task_memory > 0)
        return policy->default_task_memory;
    if (node->amount[RESOURCE_CPUS] <= 0)
        return 0;
    return mul_div(node->amount[RESOURCE_MEMORY], cpus_milli, node->amount[RESOURCE_CPUS]) / 2;
}
