#include "agent/runtime/context.h"

#include "base/array.h"
#include "base/text.h"

int context_check_devices(const struct context *context, const struct device_grant *held,
                          const char *holder, const struct config *config,
                          struct config_report *report) {
    for (int resource = RESOURCE_FIRST_NAMED; resource < RESOURCE_MAX; resource++) {
        /* The machine decides this list, and the node gives out no held device twice. */
        if (config->node.is_detected[resource])
            continue;
        char *const *before = context->config->node.device_files[resource];
        char *const *after = config->node.device_files[resource];
        for (size_t i = 0; before && before[i]; i++) {
            const bool is_held = held->mask[resource] >> i & 1;
            if (!is_held || (i < strings_count(after) && text_equal(before[i], after[i])))
                continue;
            AUTO_FREE char *error =
                text_format("devices.%s: %s is held by %s, so it must stay entry %zu of the list. "
                            "Keep its place, or drain the node first",
                            context_names(context)->name[resource], before[i], holder, i + 1);
            return error && strings_append(&report->errors, error) == 0 ? -EINVAL : -ENOMEM;
        }
    }
    return 0;
}
