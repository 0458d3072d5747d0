/* A file either gives errors that are safe to print, or a tree that divides soundly. */
#include "base/text.h"
#include "config/config.h"
#include "tests/fuzz/fuzz.h"

static void check_messages(char *const *messages) {
    for (; messages && *messages; messages++) {
        AUTO_FREE char *escaped = text_escape(*messages);
        REQUIRE(text_after(*messages, "fuzz:") && text_equal(escaped, *messages));
    }
}

static void check_division(const struct config *config) {
    const struct policy *policy = &config->policy;
    AUTO_FREE struct queue_bounds *bounds = calloc(policy->n_queues, sizeof(*bounds));
    REQUIRE(bounds);
    policy_divide(policy, &config->node.capacity, bounds);

    /* Each queue takes its guarantee out of what its parent has left. */
    struct resources whole = config->node.capacity;
    for (size_t i = 0; i < policy->n_queues; i++) {
        const int parent = policy->queues[i].parent;
        REQUIRE(parent < (int)i);
        struct resources *left = parent == QUEUE_NO_PARENT ? &whole : &bounds[parent].guarantee;
        for (int resource = 0; resource < RESOURCE_MAX; resource++) {
            const int64_t guarantee = bounds[i].guarantee.amount[resource];
            REQUIRE(guarantee >= 0 && guarantee <= left->amount[resource]);
            REQUIRE(guarantee <= bounds[i].ceiling.amount[resource]);
            left->amount[resource] -= guarantee;
        }
    }
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    static const struct gpus one_gpu = {.count = 1};
    const struct config_machine machine = {"host", 8 * MILLI, 16 * GIB, &one_gpu};
    const struct config_options options = {.machine = &machine};
    AUTO(config_free) struct config *config = NULL;
    struct config_report report;
    const int r = config_parse("fuzz", (const char *)data, size, &options, &config, &report);
    REQUIRE(r == 0 ? config && !report.errors : r == -EINVAL && !config && report.errors);
    check_messages(report.errors);
    check_messages(report.warnings);
    config_report_clear(&report);
    if (config)
        check_division(config);
    return 0;
}
