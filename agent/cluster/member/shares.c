/* A guarantee is the cluster's, and says nothing of where it is. So on each node a queue weighs
 * what its guaranteed tasks there have booked, and its borrowed ones use what is left. */
#include "agent/cluster/member/member.h"
#include "base/array.h"
#include "base/text.h"

static const struct resources nothing;

struct share_list {
    struct queue_share *shares; /* they own their paths */
    size_t count;
    size_t capacity;
};

static void share_list_cleanup(struct share_list *list) {
    for (size_t i = 0; i < list->count; i++)
        free((char *)list->shares[i].path);
    free(list->shares);
}

static int add(struct share_list *list, const char *path, size_t length,
               const struct resources *booked) {
    char *copy = strndup(path, length);
    if (!copy || ARRAY_RESERVE(list->shares, list->capacity, list->count + 1) < 0) {
        free(copy);
        return -ENOMEM;
    }
    list->shares[list->count++] = (struct queue_share){copy, booked->amount[RESOURCE_CPUS],
                                                       booked->amount[RESOURCE_MEMORY], UNLIMITED};
    return 0;
}

/* The queue is the leader's, and need not be in this node's file. */
static int add_with_ancestors(struct share_list *list, const struct order *order) {
    const struct attempt_booking *booking = &order->booking;
    struct resources booked = booking->borrowed ? nothing : booking->resources;
    /* A guaranteed task that is suspended has given these to a teammate's. */
    if (order->suspension.depth != SUSPENSION_NONE)
        booked.amount[RESOURCE_CPUS] = 0;
    if (order->suspension.depth == SUSPENSION_IN_SWAP)
        booked.amount[RESOURCE_MEMORY] = 0;
    int r = 0;
    for (size_t length = strlen(booking->queue); r == 0 && length > 0; length--)
        if (booking->queue[length] == '.' || booking->queue[length] == '\0')
            r = add(list, booking->queue, length, &booked);
    return r;
}

static int compare_paths(const void *a, const void *b) {
    return strcmp(((const struct queue_share *)a)->path, ((const struct queue_share *)b)->path);
}

/* This also puts parents before their children. */
static void sum_by_path(struct share_list *list) {
    if (list->count == 0)
        return;
    qsort(list->shares, list->count, sizeof(*list->shares), compare_paths);
    struct queue_share *last = list->shares;
    for (const struct queue_share *share = last + 1; share < list->shares + list->count; share++) {
        if (!text_equal(last->path, share->path)) {
            *++last = *share;
            continue;
        }
        last->guaranteed_cpus_milli += share->guaranteed_cpus_milli;
        last->guaranteed_memory_bytes += share->guaranteed_memory_bytes;
        free((char *)share->path);
    }
    list->count = (size_t)(last - list->shares) + 1;
}

int member_set_shares(const struct member *member) {
    const struct policy *policy = &member->context->config->policy;
    AUTO(share_list) struct share_list list = {0};
    int r = 0;
    /* With these, a queue's cgroup does not come and go with its tasks. */
    for (size_t i = 0; r == 0 && i < policy->n_queues; i++)
        r = add(&list, policy->queues[i].path, strlen(policy->queues[i].path), &nothing);
    HASH_FOREACH (struct assignment, assignment, &member->assignments_by_name, by_name)
        if (r == 0 && !assignment->report.has_ended)
            r = add_with_ancestors(&list, &assignment->order);
    sum_by_path(&list);
    return r < 0 ? r : node_set_shares(member->node, list.shares, list.count);
}
