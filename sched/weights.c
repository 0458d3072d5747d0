/* First the use of all is divided down the queues, as the kernel would if they were cgroups. A busy
 * cgroup then weighs what it is due, and a group with a busy child what its children will use, so
 * that one queue's unused share never falls to whoever happens to be beside it. The others weigh
 * more than they use, by their queue's guarantee, which lets them start at once and show as busy.
 *
 * Amounts are fractions of the use of all. */
#include "sched/weights.h"

#include "base/cleanup.h"
#include "base/macro.h"
#include "base/units.h"

#include <math.h>

#define BUSY_FROM 0.9       /* of the use per weight of the sibling that has the most */
#define BUSY_MIN 0.03       /* for all busy members together, so that no shell stands still */
#define RESTING_MIN 0.1     /* the guarantee by which one that is not busy weighs, at the least */
#define HEADROOM_MIN 1.5    /* times its use, for one that is not busy */
#define HEADROOM_MAX 8.0    /* and the most that its siblings are scaled down for */
#define HEADROOM_GROUP 1.06 /* times its use, in the weight of a busy group */
#define ROUNDING 0.01       /* the step between two weights at the top */
#define NOISE 0.002         /* of a group's use */
#define TOLERANCE 0.03      /* a busy weight that is this close stays */
#define STAKE_MIN 1e-3      /* so that those with no guarantee share what nobody else wants */
#define LIGHT_USE_MILLI 50  /* typing, which is never held to a share */

/* A queue or a member, in the tree of queues. */
struct part {
    struct part *parent;
    struct part *first_child;
    struct part *next_sibling;
    double stake;
    double guarantee;
    double demand;
    double due;
    bool is_served; /* it is due all that it demands */
    bool has_busy_member;
};

struct load {
    double use;
    double guarantee; /* a group's is the largest below it */
    double need;      /* what its weight must stand for */
    /* Of its children: */
    double resting_use; /* by those that are not busy */
    double largest_need;
    double busy_fixed_need;
    double busy_fixed_weight;
    double fixed_weight; /* the largest */
};

struct division {
    const struct weights_tree *tree;
    struct part *parts; /* the machine, all queues together, each queue, and each cgroup */
    struct load *loads; /* the top, and each cgroup */
    double level;       /* what the busy queues are due, over what they are guaranteed */
};

enum {
    PART_MACHINE,
    PART_QUEUES,
    PART_FIRST_QUEUE
};

static void sum_groups(const struct weights_tree *tree) {
    for (size_t i = 0; i < tree->n_cgroups; i++)
        if (tree->cgroups[i].role == WEIGHTS_GROUP) {
            tree->cgroups[i].use_milli = 0;
            tree->cgroups[i].is_busy = false;
        }
    for (size_t i = tree->n_cgroups; i-- > 0;) {
        const struct weights_cgroup *cgroup = &tree->cgroups[i];
        if (cgroup->parent == WEIGHTS_NONE)
            continue;
        tree->cgroups[cgroup->parent].use_milli += cgroup->use_milli;
        tree->cgroups[cgroup->parent].is_busy |= cgroup->is_busy;
    }
}

/* The kernel gives siblings that want more the same use per weight, and the others less. */
int weights_find_busy(const struct weights_tree *tree) {
    AUTO_FREE double *most = calloc(tree->n_cgroups + 1, sizeof *most);
    if (!most)
        return -ENOMEM;
    sum_groups(tree);
    for (size_t i = 0; i < tree->n_cgroups; i++) {
        const struct weights_cgroup *cgroup = &tree->cgroups[i];
        /* A small weight often gets more than its due, and must not set the mark for the rest. */
        const int64_t all_milli =
            cgroup->parent == WEIGHTS_NONE ? 0 : tree->cgroups[cgroup->parent].use_milli;
        const double use = (double)cgroup->use_milli - 1 - NOISE * (double)all_milli;
        most[cgroup->parent + 1] = fmax(most[cgroup->parent + 1], use / (double)cgroup->weight);
    }
    for (size_t i = 0; i < tree->n_cgroups; i++) {
        struct weights_cgroup *cgroup = &tree->cgroups[i];
        const double offered = most[cgroup->parent + 1] * (double)cgroup->weight;
        /* The 1 is for rounding. */
        cgroup->is_busy = offered > 0 && (double)cgroup->use_milli + 1 >= BUSY_FROM * offered &&
                          (cgroup->parent == WEIGHTS_NONE || tree->cgroups[cgroup->parent].is_busy);
    }
    return 0;
}

static struct part *queue_part(const struct division *division, int queue) {
    return &division->parts[PART_FIRST_QUEUE + queue];
}

static struct part *cgroup_part(const struct division *division, size_t position) {
    return &division->parts[PART_FIRST_QUEUE + division->tree->n_queues + position];
}

static void attach(struct part *part, struct part *parent, double stake) {
    part->parent = parent;
    part->next_sibling = parent->first_child;
    part->stake = fmax(stake, STAKE_MIN);
    parent->first_child = part;
}

/* What is booked beyond one queue's guarantee comes out of what its siblings have not booked. */
static void settle_stakes(const struct division *division, const struct part *parent) {
    const struct weights_queue *queues = division->tree->queues;
    double whole = 0;
    double booked = 0;
    double unbooked = 0;
    for (const struct part *part = parent->first_child; part; part = part->next_sibling) {
        const struct weights_queue *queue = &queues[part - queue_part(division, 0)];
        whole += (double)queue->guarantee_milli;
        booked += (double)queue->booked_milli;
        unbooked += fdim((double)queue->guarantee_milli, (double)queue->booked_milli);
    }
    if (parent->parent != &division->parts[PART_MACHINE])
        whole = parent->stake;
    const double kept = unbooked > 0 ? fmin(fdim(whole, booked) / unbooked, 1) : 0;
    const double total = fmax(booked + kept * unbooked, 1);
    for (struct part *part = parent->first_child; part; part = part->next_sibling) {
        const struct weights_queue *queue = &queues[part - queue_part(division, 0)];
        const double rest = fdim((double)queue->guarantee_milli, (double)queue->booked_milli);
        part->stake = fmax((double)queue->booked_milli + kept * rest, STAKE_MIN);
        part->guarantee = parent->guarantee * part->stake / total;
    }
}

static void add_queues(const struct division *division) {
    const struct weights_tree *tree = division->tree;
    attach(&division->parts[PART_QUEUES], &division->parts[PART_MACHINE], 1);
    division->parts[PART_QUEUES].guarantee = 1;
    for (int i = 0; i < (int)tree->n_queues; i++)
        attach(queue_part(division, i), queue_part(division, tree->queues[i].parent), 0);
    for (int i = WEIGHTS_NONE; i < (int)tree->n_queues; i++)
        settle_stakes(division, queue_part(division, i));
}

static void add_members(const struct division *division) {
    const struct weights_tree *tree = division->tree;
    int64_t total_milli = 0;
    for (size_t i = 0; i < tree->n_cgroups; i++)
        if (tree->cgroups[i].parent == WEIGHTS_NONE)
            total_milli += tree->cgroups[i].use_milli;
    for (size_t i = 0; i < tree->n_cgroups; i++) {
        const struct weights_cgroup *cgroup = &tree->cgroups[i];
        struct part *part = cgroup_part(division, i);
        struct load *load = &division->loads[i + 1];
        load->use = (double)cgroup->use_milli / (double)MAX(total_milli, 1);
        if (cgroup->role == WEIGHTS_GROUP)
            continue;
        const bool has_queue = cgroup->queue != WEIGHTS_NONE;
        if (cgroup->role == WEIGHTS_SERVICES)
            attach(part, &division->parts[PART_MACHINE], 1);
        else
            attach(part, queue_part(division, cgroup->queue),
                   has_queue ? (double)cgroup->stake_milli : 0);
        load->guarantee = cgroup->role != WEIGHTS_MEMBER
                              ? 1
                              : fmax(has_queue ? part->parent->guarantee : 0, RESTING_MIN);
        for (; part; part = part->parent)
            part->demand += cgroup->is_busy ? 1 : load->use;
    }
}

/* By stakes, with what one does not demand going to the others. */
static void divide_among_children(const struct part *parent) {
    for (bool is_done = false; !is_done;) {
        double rest = parent->due;
        double stakes = 0;
        for (const struct part *part = parent->first_child; part; part = part->next_sibling) {
            rest -= part->is_served ? part->due : 0;
            stakes += part->is_served ? 0 : part->stake;
        }
        is_done = true;
        for (struct part *part = parent->first_child; part; part = part->next_sibling) {
            if (part->is_served)
                continue;
            const double offered = fmax(rest, 0) * part->stake / stakes;
            part->is_served = part->demand <= offered * (1 + TOLERANCE);
            part->due = fmin(part->demand, part->is_served ? 1 : offered);
            is_done &= !part->is_served;
        }
    }
}

/* One that uses more than it is due is held to its share as well. Returns how many are busy. */
static size_t mark_busy(struct division *division) {
    size_t n_busy = 0;
    double due = 0;
    double guarantee = 0;
    for (size_t i = 0; i < division->tree->n_cgroups; i++) {
        struct weights_cgroup *cgroup = &division->tree->cgroups[i];
        const struct part *part = cgroup_part(division, i);
        if (cgroup->role == WEIGHTS_GROUP)
            continue;
        cgroup->is_busy |= !part->is_served && cgroup->use_milli > LIGHT_USE_MILLI;
        if (!cgroup->is_busy || cgroup->role == WEIGHTS_SERVICES)
            continue;
        n_busy++;
        due += part->due;
        if (!part->parent->has_busy_member)
            guarantee += cgroup->queue == WEIGHTS_NONE ? RESTING_MIN
                                                       : fmax(part->parent->guarantee, RESTING_MIN);
        part->parent->has_busy_member = true;
    }
    division->level = n_busy > 0 ? fmax(due, BUSY_MIN) / fmin(guarantee, 1) : 1;
    sum_groups(division->tree);
    return n_busy;
}

static void find_needs(const struct division *division, size_t n_busy) {
    for (size_t i = division->tree->n_cgroups; i-- > 0;) {
        const struct weights_cgroup *cgroup = &division->tree->cgroups[i];
        struct load *load = &division->loads[i + 1];
        struct load *parent = &division->loads[cgroup->parent + 1];
        if (!cgroup->is_busy)
            load->need = fmax(HEADROOM_MIN * load->use,
                              fmin(HEADROOM_MAX * load->use, division->level * load->guarantee));
        else if (cgroup->role != WEIGHTS_GROUP)
            load->need = fmax(cgroup_part(division, i)->due, BUSY_MIN / (double)MAX(n_busy, 1));
        else
            load->need += fmax(HEADROOM_GROUP * load->resting_use,
                               load->resting_use + fmin(load->resting_use, ROUNDING));
        if (cgroup->is_busy)
            parent->need += load->need;
        else
            parent->resting_use += load->use;
        parent->guarantee = fmax(parent->guarantee, load->guarantee);
        parent->largest_need = fmax(parent->largest_need, load->need);
        if (!cgroup->is_fixed)
            continue;
        parent->fixed_weight = fmax(parent->fixed_weight, (double)cgroup->weight);
        if (cgroup->is_busy) {
            parent->busy_fixed_need += load->need;
            parent->busy_fixed_weight += (double)cgroup->weight;
        }
    }
}

static double find_weight(const struct division *division, size_t position) {
    const struct weights_cgroup *cgroup = &division->tree->cgroups[position];
    const struct load *load = &division->loads[position + 1];
    const struct load *parent = &division->loads[cgroup->parent + 1];
    const bool is_top = cgroup->parent == WEIGHTS_NONE;
    if (!is_top && parent->fixed_weight == 0) {
        /* On this scale an idle user's weight is constant, and hundreds may be logged in. */
        const double weight = load->need / fmax(division->level, parent->largest_need);
        return WEIGHT_LARGEST * fmax(weight, cgroup->is_busy ? 0 : load->guarantee);
    }
    double largest = is_top ? WEIGHT_DEFAULT : fmax(parent->fixed_weight, WEIGHT_DEFAULT);
    if (parent->largest_need == 0)
        return largest * load->guarantee;
    double scale = largest / parent->largest_need;
    if (parent->busy_fixed_need > 0) {
        largest = is_top ? WEIGHT_DEFAULT : WEIGHT_LARGEST;
        scale = fmin(parent->busy_fixed_weight / parent->busy_fixed_need,
                     largest / parent->largest_need);
    }
    const double resting = cgroup->is_busy ? 0 : division->level * load->guarantee;
    return fmin(scale * fmax(load->need, resting), largest);
}

/* Only a busy weight has to be exact. */
static bool is_close_enough(const struct weights_cgroup *cgroup, double weight) {
    const double old = (double)cgroup->weight;
    if (cgroup->is_busy)
        return fabs(old - weight) <= fmax(TOLERANCE * weight, 0.75);
    return old >= BUSY_FROM * weight && old <= HEADROOM_MIN * weight;
}

int weights_adjust(const struct weights_tree *tree) {
    const size_t n_dividers = PART_FIRST_QUEUE + tree->n_queues;
    AUTO_FREE struct part *parts = calloc(n_dividers + tree->n_cgroups, sizeof *parts);
    AUTO_FREE struct load *loads = calloc(tree->n_cgroups + 1, sizeof *loads);
    if (!parts || !loads)
        return -ENOMEM;
    struct division division = {.tree = tree, .parts = parts, .loads = loads};
    sum_groups(tree);
    add_queues(&division);
    add_members(&division);
    parts[PART_MACHINE].due = 1;
    for (size_t i = 0; i < n_dividers; i++)
        divide_among_children(&parts[i]);
    find_needs(&division, mark_busy(&division));
    for (size_t i = 0; i < tree->n_cgroups; i++) {
        struct weights_cgroup *cgroup = &tree->cgroups[i];
        const double weight = fmax(find_weight(&division, i), 1);
        if (!cgroup->is_fixed && !is_close_enough(cgroup, weight))
            cgroup->weight = llround(weight);
    }
    return 0;
}
