#include "agent/outside/summary.h"

#include "base/text.h"

/* A change matters from this size on, or on a large machine from this part of it. */
#define MEMORY_STEP_BYTES (16 * MIB)
#define MEMORY_STEPS_MAX 1024
#define CPU_STEP_MILLI (MILLI / 10)
#define CPU_STEPS_MAX 100
/* A task may be waiting for less than a step. */
#define EXACT_WITHIN_USEC (60 * USEC_PER_SEC)

static bool is_same_queue(const struct outside_holder *a, const struct outside_holder *b) {
    return text_equal(a->queue ?: "", b->queue ?: "");
}

static void add_to(struct outside_holder *sum, const struct outside_holder *holder) {
    sum->cpus_milli += holder->cpus_milli;
    sum->memory_bytes += holder->memory_bytes;
    sum->gpus |= holder->gpus;
}

static struct outside_holder total_of(const struct outside_use *use) {
    struct outside_holder total = {0};
    for (size_t i = 0; i < use->n_holders; i++)
        add_to(&total, &use->holders[i]);
    return total;
}

/* In steps, of the resource of which it has the most. */
static int64_t size_of(const struct outside_holder *holder, const struct outside_holder *step) {
    return holder->gpus ? INT64_MAX
                        : MAX(mul_div(holder->cpus_milli, MILLI, step->cpus_milli),
                              mul_div(holder->memory_bytes, MILLI, step->memory_bytes));
}

static int compare_sizes(const void *a, const void *b, void *step) {
    return COMPARE(size_of(b, step), size_of(a, step));
}

/* Returns how many are left. */
static size_t fold(struct outside_holder *holders, size_t count, struct outside_holder *step) {
    qsort_r(holders, count, sizeof(*holders), compare_sizes, step);
    size_t n_kept = MIN(count, (size_t)SUMMARY_HOLDERS_MAX);
    for (size_t i = n_kept; i < count; i++) {
        const struct outside_holder small = holders[i];
        size_t sum = 0;
        while (sum < n_kept &&
               (holders[sum].kind != HOLDER_SYSTEM || !is_same_queue(&holders[sum], &small)))
            sum++;
        if (sum == n_kept)
            holders[n_kept++] = (struct outside_holder){.kind = HOLDER_SYSTEM,
                                                        .name = small.queue ? "others" : "system",
                                                        .queue = small.queue};
        add_to(&holders[sum], &small);
    }
    return n_kept;
}

static bool differs(const struct outside_holder *a, const struct outside_holder *b,
                    const struct outside_holder *step) {
    return a->gpus != b->gpus || llabs(a->cpus_milli - b->cpus_milli) >= step->cpus_milli ||
           llabs(a->memory_bytes - b->memory_bytes) >= step->memory_bytes;
}

static struct outside_holder find_like(const struct outside_use *use,
                                       const struct outside_holder *like) {
    for (size_t i = 0; i < use->n_holders; i++) {
        const struct outside_holder *holder = &use->holders[i];
        if (holder->kind == like->kind && text_equal(holder->name, like->name) &&
            is_same_queue(holder, like))
            return *holder;
    }
    return (struct outside_holder){0};
}

static bool some_holder_differs(const struct outside_use *of, const struct outside_use *from,
                                const struct outside_holder *step) {
    for (size_t i = 0; i < of->n_holders; i++) {
        const struct outside_holder other = find_like(from, &of->holders[i]);
        if (differs(&of->holders[i], &other, step))
            return true;
    }
    return false;
}

static bool takes_room(const struct outside_use *use) {
    const struct outside_holder total = total_of(use);
    return total.gpus || total.memory_bytes > use->spare_memory_bytes ||
           total.cpus_milli >= use->spare_cpus_milli + MILLI / 2;
}

static bool matters(const struct summary *summary, const struct outside_use *use, usec_t now,
                    const struct outside_holder *step) {
    const struct outside_use *last = &summary->use;
    const struct outside_holder last_total = total_of(last);
    const struct outside_holder total = total_of(use);
    return !summary->json || last->spare_cpus_milli != use->spare_cpus_milli ||
           last->spare_memory_bytes != use->spare_memory_bytes ||
           (takes_room(last) && (!takes_room(use) || now - summary->made >= EXACT_WITHIN_USEC)) ||
           differs(&last_total, &total, step) || some_holder_differs(use, last, step) ||
           some_holder_differs(last, use, step);
}

int summary_update(struct summary *summary, const struct outside_reading *reading,
                   const struct node_config *node, bool is_forced) {
    if (reading->n_holders == 0) {
        const bool had_any = summary->json;
        summary_cleanup(summary);
        return had_any;
    }
    AUTO_FREE struct outside_holder *holders = calloc(reading->n_holders, sizeof(*holders));
    if (!holders)
        return -ENOMEM;
    for (size_t i = 0; i < reading->n_holders; i++)
        holders[i] = reading->holders[i].holder;
    struct outside_holder step = {
        .cpus_milli = MAX(CPU_STEP_MILLI, reading->machine_cpus_milli / CPU_STEPS_MAX),
        .memory_bytes = MAX(MEMORY_STEP_BYTES, reading->machine_memory_bytes / MEMORY_STEPS_MAX),
    };
    const int64_t *capacity = node->capacity.amount;
    struct outside_use use = {
        .holders = holders,
        .n_holders = fold(holders, reading->n_holders, &step),
        .spare_cpus_milli =
            MAX(reading->machine_cpus_milli - capacity[RESOURCE_CPUS], node->reserved_cpus_milli),
        .spare_memory_bytes = MAX(reading->machine_memory_bytes - capacity[RESOURCE_MEMORY],
                                  node->reserved_memory_bytes),
    };
    /* In whole steps, since any change of the spare amount is reported. */
    const int64_t residue_bytes =
        (reading->residue_bytes + MEMORY_STEP_BYTES - 1) / MEMORY_STEP_BYTES * MEMORY_STEP_BYTES;
    use.spare_memory_bytes = MAX(use.spare_memory_bytes - residue_bytes, 0);
    if (!is_forced && !matters(summary, &use, reading->taken, &step))
        return 0;
    struct summary made = {.json = outside_use_to_json(&use), .made = reading->taken};
    const int r = made.json ? outside_use_from_json(made.json, &made.use) : -ENOMEM;
    if (r < 0) {
        json_decref(made.json);
        return r;
    }
    summary_cleanup(summary);
    *summary = made;
    return 1;
}

void summary_cleanup(struct summary *summary) {
    outside_use_cleanup(&summary->use);
    json_decref(MOVE(summary->json));
}

int64_t summary_memory_bytes(const struct summary *summary) {
    return total_of(&summary->use).memory_bytes;
}

bool summary_takes_room(const struct summary *summary) {
    return takes_room(&summary->use);
}
