/* A user's part of a queue, as an amount. */
#include "sched/internal.h"

/* Keeps rounding from putting a user who has exactly their part above it. */
#define ROUNDING (1 + 1e-9)

/* The part of the guarantee, or of the queue's use with `more` started if that is larger. */
static double part_with(const struct queue *leaf, double limit, size_t resource, int64_t more) {
    const int64_t guarantee = leaf->account[resource].guarantee;
    const int64_t use = guarantee - queue_unused_guarantee(leaf, resource);
    return limit * (double)MAX(guarantee, use + more) * ROUNDING;
}

/* A quick test that goes by equal parts of the guarantee. */
static bool may_be_coarse(const struct queue *leaf, struct demand demand) {
    MASK_FOREACH (r, demand.mask)
        if ((__int128)demand.amount[r] * FINE_GRAIN * (leaf->n_users + 1) >
            leaf->account[r].guarantee)
            return true;
    return false;
}

void part_note_grain(const struct sched *sched, struct queue *leaf) {
    if (leaf->waiting_users.count == 0)
        leaf->largest = NO_RESOURCES;
    leaf->is_coarse =
        may_be_coarse(leaf, (struct demand){leaf->largest.amount, sched->resources_in_use});
}

bool part_holds(const struct queue_user *queue_user, struct demand demand) {
    const double limit = queue_user_limit(queue_user);
    MASK_FOREACH (r, demand.mask)
        if ((double)(queue_user_holding(queue_user, r) + demand.amount[r]) >
            part_with(queue_user->queue, limit, r, demand.amount[r]))
            return false;
    return true;
}

/* The last such resource is taken, since a GPU is scarcer than the CPUs that go with it. */
int part_straddled(const struct queue_user *queue_user, struct demand demand) {
    if (!may_be_coarse(queue_user->queue, demand))
        return SCHED_NO_RESOURCE;
    const double limit = queue_user_limit(queue_user);
    int straddled = SCHED_NO_RESOURCE;
    MASK_FOREACH (r, demand.mask) {
        const double part = part_with(queue_user->queue, limit, r, demand.amount[r]);
        const double held = (double)queue_user_holding(queue_user, r);
        const double asked = (double)demand.amount[r];
        if (held < part && held + asked > part && asked * FINE_GRAIN > part)
            straddled = (int)r;
    }
    return straddled;
}

/* It stands still while sharing claims are open, so that a part does not shrink between a victim's
 * end and the claimant's start. People with no tasks are not among the users, so what they use
 * outside is not divided. */
void part_divide(const struct sched *sched, struct queue *leaf) {
    if (leaf->n_sharing_claims > 0)
        return;
    MASK_FOREACH (r, sched->resources_in_use) {
        const struct account *account = &leaf->account[r];
        const int64_t use =
            account->guarantee - queue_unused_guarantee(leaf, r) - account->tally[TALLY_LEAVING];
        int64_t of_others = account->tally[TALLY_OUTSIDE];
        if (of_others > 0)
            LIST_FOREACH (struct queue_user, queue_user, &leaf->all_users, queue_link)
                of_others -= queue_user_is_active(queue_user) ? queue_user->outside.amount[r] : 0;
        leaf->divided.amount[r] = MAX(MAX(account->guarantee, use) - MAX(of_others, 0), 0);
    }
    if (!sched->shares_vmem)
        leaf->divided.amount[RESOURCE_VMEM] = PLENTY;
}

int64_t part_amount(const struct queue_user *queue_user, size_t resource) {
    const struct queue *leaf = queue_user->queue;
    if (queue_user_limit(queue_user) >= 1)
        return PLENTY;
    const int64_t divided = leaf->divided.amount[resource];
    const int64_t equal = mul_div(divided, queue_user->weight_milli, leaf->active_weight_milli);
    const int64_t least = mul_div(mul_div(divided, leaf->settings.min_user_share, SHARE_WHOLE),
                                  queue_user->weight_milli, MILLI);
    return MAX(equal, least);
}

double part_standing(const struct sched *sched, const struct queue_user *queue_user,
                     size_t resource) {
    return record_average(sched, queue_user->record, resource) / (double)queue_user->weight_milli;
}
