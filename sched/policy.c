#include "sched/policy.h"

#include "base/array.h"
#include "base/macro.h"
#include "base/text.h"

void queue_policy_init(struct queue_policy *queue) {
    *queue = (struct queue_policy){
        .parent = QUEUE_NO_PARENT,
        .weight_milli = MILLI,
        .reclaim_within = 300 * USEC_PER_SEC,
        .grace = 30 * USEC_PER_SEC,
        .suspend_after = 600 * USEC_PER_SEC,
        .least_turn = 7200 * USEC_PER_SEC,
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
        .half_life = USEC_PER_SEC * 7 * 24 * 3600,
    };
}

void policy_clear(struct policy *policy) {
    for (size_t i = 0; i < policy->n_queues; i++) {
        free(policy->queues[i].path);
        strings_free(policy->queues[i].submit_acl);
        strings_free(policy->queues[i].admin_acl);
        strings_free(policy->queues[i].default_for);
        strings_free(policy->queues[i].aliases);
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

/* A name counts for more than a group, and that for more than everyone. */
enum match {
    MATCH_NONE,
    MATCH_EVERYONE,
    MATCH_GROUP,
    MATCH_NAME
};

static enum match match_people(char *const *people, const char *user, char *const *groups) {
    if (strings_contain(people, user))
        return MATCH_NAME;
    for (char *const *entry = people; entry && *entry; entry++)
        if (**entry == '@' && strings_contain(groups, *entry + 1))
            return MATCH_GROUP;
    return strings_contain(people, "*") ? MATCH_EVERYONE : MATCH_NONE;
}

bool policy_stops_user(const struct policy *policy, const char *user) {
    for (size_t i = 0; i < policy->n_users; i++)
        if (policy->users[i].stopped && text_equal(policy->users[i].name, user))
            return true;
    return false;
}

bool policy_lists(char *const *people, const char *user, char *const *groups) {
    return match_people(people, user, groups) != MATCH_NONE;
}

static bool has_children(const struct policy *policy, int position) {
    for (size_t i = (size_t)position + 1; i < policy->n_queues; i++)
        if (policy->queues[i].parent == position)
            return true;
    return false;
}

/* A `default-for` on a parent leads to the leaf below it that is called default, else the first. */
static int default_score(const struct policy *policy, int leaf, const char *user,
                         char *const *groups, bool is_anyone) {
    const char *path = policy->queues[leaf].path;
    const bool is_named_default = text_equal(strrchr(path, '.') ?: "", ".default");
    int best = is_anyone && text_equal(path, "default");
    for (int i = leaf; i != QUEUE_NO_PARENT; i = policy->queues[i].parent) {
        const enum match match = match_people(policy->queues[i].default_for, user, groups);
        const int nearness = i == leaf ? 2 : is_named_default;
        if (match >= (is_anyone ? MATCH_EVERYONE : MATCH_GROUP))
            best = MAX(best, 3 * (int)match + nearness);
    }
    return best;
}

int policy_default_queue(const struct policy *policy, const char *user, char *const *groups,
                         bool is_anyone) {
    int found = QUEUE_NONE;
    int best = 0;
    for (int i = 0; i < (int)policy->n_queues; i++) {
        const int score = default_score(policy, i, user, groups, is_anyone);
        if (score > best && !has_children(policy, i)) {
            best = score;
            found = i;
        }
    }
    return found;
}
