/* Fills in the name, the CPUs and the memory that [node] leaves to detection. */
#include "config/machine.h"
#include "config/reader.h"

#include "base/text.h"

#include <string.h>

#define RESERVED_MEMORY_SHARE (SHARE_WHOLE / 20)
#define RESERVED_MEMORY_MIN_BYTES (256 * MIB)

static int64_t reserve_of(const struct config_draft *draft, int resource, int64_t detected) {
    if (resource == RESOURCE_CPUS)
        return draft->reserved_cpus_milli;
    if (draft->reserved_memory.kind == PORTION_AMOUNT)
        return draft->reserved_memory.value;
    if (draft->reserved_memory.kind == PORTION_SHARE)
        return mul_div(detected, draft->reserved_memory.value, SHARE_WHOLE);
    return MAX(mul_div(detected, RESERVED_MEMORY_SHARE, SHARE_WHOLE), RESERVED_MEMORY_MIN_BYTES);
}

static void size_by_detection(struct reader *reader, int resource, int64_t detected,
                              int64_t outer_limit) {
    const struct section *section = section_find(reader, SECTION_NODE, "", "");
    const char *key = resource == RESOURCE_CPUS ? "reserved-cpus" : "reserved-memory";
    const int64_t reserved = reserve_of(&reader->draft, resource, detected);
    int64_t *capacity = &reader->draft.config.node.capacity.amount[resource];
    if (*capacity > 0)
        return;
    reader->draft.config.node.follows_outer_limits = true;
    *capacity = MAX(detected - reserved, 0);
    if (*capacity == 0 && !reader->options->ignore_node_size)
        reader_error(reader, setting_locate(section, key, NO_RESOURCE),
                     "%s (%s) leaves nothing of the machine's %s; lower it, or set %s in [node]",
                     key, format_amount(resource, reserved).text,
                     format_resource(&reader->names, resource, detected).text,
                     reader->names.name[resource]);

    /* A reserve that suits the machine must not keep the agent from starting in a small part. */
    if (outer_limit < detected) {
        const int64_t kept_back =
            MIN(reserve_of(&reader->draft, resource, outer_limit), outer_limit / 2);
        *capacity = MIN(*capacity, outer_limit - kept_back);
    }
}

static struct outer_limits find_outer_limits(struct reader *reader) {
    const struct outer_limits_options options = {
        .root = "",
        .cgroup_root = reader->draft.config.node.cgroup_root,
        .is_for_service = reader->options->is_for_service,
    };
    struct outer_limits limits = {UNLIMITED, UNLIMITED};
    if (!reader->options->machine && outer_limits_read(&options, &limits) < 0)
        reader->out_of_memory = true;
    return limits;
}

bool config_is_service(void) {
    return text_equal(getenv("CAPSCHED_KEEPER") ?: "", "external");
}

void reader_size_node(struct reader *reader) {
    const struct config_machine machine =
        reader->options->machine ? *reader->options->machine : machine_detect();
    struct node_config *node = &reader->draft.config.node;
    node->outer_limits = find_outer_limits(reader);
    if (!setting_find(section_find(reader, SECTION_NODE, "", ""), "outside-use", NO_RESOURCE))
        node->counts_outside_use = reader->options->is_for_service || config_is_service();
    if (!node->name)
        node->name = reader_allocated(reader, strdup(machine.host_name));
    node->reserved_cpus_milli = reader->draft.reserved_cpus_milli;
    node->reserved_memory_bytes = reserve_of(&reader->draft, RESOURCE_MEMORY, machine.memory_bytes);
    size_by_detection(reader, RESOURCE_CPUS, machine.cpus_milli, node->outer_limits.cpus_milli);
    size_by_detection(reader, RESOURCE_MEMORY, machine.memory_bytes,
                      node->outer_limits.memory_bytes);
}
