#include "cli/verbs/fractions.h"

#include "base/array.h"
#include "cli/format/output.h"

#include <inttypes.h>

/* From here on one unit is a small step for the queue, which borrows it and takes no turns. */
#define LARGE_GUARANTEE_MILLI (8 * MILLI)

static const char *describe_meaning(const struct queue_policy *queue, int64_t guarantee_milli,
                                    int64_t ceiling_milli) {
    const int64_t n_whole = guarantee_milli / MILLI;
    const char *usable = n_whole > 0 ? scratch_format("only %" PRId64, n_whole) : "none";
    const struct formatted time = format_percent(guarantee_milli % MILLI * (SHARE_WHOLE / MILLI));
    if (!queue->preemptible)
        return scratch_format("it may not borrow, so tasks that need whole ones get %s", usable);
    if (ceiling_milli / MILLI == n_whole)
        return scratch_format("under its max-capacity, tasks that need whole ones get %s", usable);
    if (n_whole == 0)
        return scratch_format("it takes turns, and has a whole one about %s of the time while "
                              "others want it too",
                              time.text);
    return scratch_format("it can always have %" PRId64 ", and takes turns at one more, which it "
                          "has about %s of the time while others want it too",
                          n_whole, time.text);
}

static void add_note(char ***notes, const char *note) {
    if (strings_append(notes, note) < 0)
        (void)must(NULL);
}

static void explain_resource(const struct config *config, const struct queue_bounds *bounds,
                             int resource, char ***notes) {
    const struct policy *policy = &config->policy;
    const struct formatted_resources total =
        format_resource(&policy->resource_names, resource, config->node.capacity.amount[resource]);
    for (size_t i = 0; i < policy->n_queues; i++) {
        const int64_t guarantee = bounds[i].guarantee.amount[resource];
        if (bounds[i].first_child != QUEUE_NONE || guarantee % MILLI == 0 ||
            guarantee >= LARGE_GUARANTEE_MILLI)
            continue;
        add_note(notes, scratch_format("%s is guaranteed %s of %s: %s.", policy->queues[i].path,
                                       format_milli(guarantee).text, total.text,
                                       describe_meaning(&policy->queues[i], guarantee,
                                                        bounds[i].ceiling.amount[resource])));
    }
}

char **fractions_explain(const struct config *config, const struct queue_bounds *bounds) {
    const struct policy *policy = &config->policy;
    char **notes = NULL;
    for (int r = RESOURCE_FIRST_NAMED; r < policy->resource_names.count; r++) {
        if (!config->cluster.endpoints)
            explain_resource(config, bounds, r, &notes);
        else if (policy->n_queues > 1)
            add_note(&notes,
                     scratch_format("Where a queue's share of the cluster's %s is not a whole "
                                    "number, it takes turns: with 0.5, it has one about half of "
                                    "the time while others want it too.",
                                    policy->resource_names.name[r]));
    }
    return notes;
}
