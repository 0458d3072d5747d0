/* Fills in what [node] leaves to detection. */
#include "agent/config/machine.h"
#include "agent/config/reader.h"

#include "base/array.h"

#include <string.h>

#define RESERVED_MEMORY_SHARE (SHARE_WHOLE / 20)
#define RESERVED_MEMORY_MIN_BYTES (256 * MIB)

static struct location locate(const struct section *section, const char *key, int resource) {
    const struct setting *setting = setting_find(section, key, resource);
    return setting ? setting->location : (struct location){0};
}

static int64_t reserved_memory(struct portion reserved, int64_t detected_bytes) {
    if (reserved.kind == PORTION_AMOUNT)
        return reserved.value;
    if (reserved.kind == PORTION_SHARE)
        return mul_div(detected_bytes, reserved.value, SHARE_WHOLE);
    return MAX(mul_div(detected_bytes, RESERVED_MEMORY_SHARE, SHARE_WHOLE),
               RESERVED_MEMORY_MIN_BYTES);
}

static void size_by_detection(struct reader *reader, const struct section *section, int resource,
                              int64_t detected, int64_t reserved) {
    const char *key = resource == RESOURCE_CPUS ? "reserved-cpus" : "reserved-memory";
    int64_t *capacity = &reader->draft.config.node.capacity.amount[resource];
    if (*capacity > 0)
        return;
    *capacity = MAX(detected - reserved, 0);
    if (*capacity == 0 && !reader->options->ignore_node_size)
        reader_error(reader, locate(section, key, NO_RESOURCE),
                     "%s (%s) leaves nothing of the machine's %s; lower it, or set %s in [node]",
                     key, format_amount(resource, reserved).text,
                     format_resource(&reader->names, resource, detected).text,
                     reader->names.name[resource]);
}

/* A count with no list takes the first of the detected GPUs, if there are that many. */
static void adopt_gpus(struct reader *reader, const struct section *section,
                       const struct config_machine *machine) {
    struct node_config *node = &reader->draft.config.node;
    const size_t n_detected = strings_count(machine->gpu_files);
    const int gpu = n_detected > 0 ? resource_intern(&reader->names, "gpu") : NO_RESOURCE;
    if (gpu == -ENOSPC)
        reader_warning(reader, (struct location){0},
                       "the detected GPUs are left out: there are too many other resources");
    if (gpu < 0 || node->device_files[gpu])
        return;
    reader->is_declared[gpu] = true;

    const struct setting *count = setting_find(section, "resource", gpu);
    const int64_t wanted = count ? node->capacity.amount[gpu] : (int64_t)n_detected * MILLI;
    if (count && (wanted % MILLI != 0 || wanted > (int64_t)n_detected * MILLI)) {
        reader_warning(reader, count->location,
                       "resource.gpu is %s, but %zu GPUs were detected, so tasks are not given "
                       "particular ones; list the files in devices.gpu",
                       format_milli(wanted).text, n_detected);
        return;
    }
    for (int64_t i = 0; i < wanted / MILLI; i++)
        if (strings_append(&node->device_files[gpu], machine->gpu_files[i]) < 0)
            reader->out_of_memory = true;
}

static void count_devices(struct reader *reader, const struct section *section, int resource) {
    struct node_config *node = &reader->draft.config.node;
    const size_t n_files = strings_count(node->device_files[resource]);
    if (n_files == 0) {
        strings_free(MOVE(node->device_files[resource]));
        return;
    }
    const char *name = reader->names.name[resource];
    const struct setting *count = setting_find(section, "resource", resource);
    if (count && count->is_valid && count->value.number != (int64_t)n_files * MILLI)
        reader_error(reader, count->location,
                     "resource.%s is %s, but devices.%s lists %zu; remove the count", name,
                     format_milli(count->value.number).text, name, n_files);
    node->capacity.amount[resource] = (int64_t)n_files * MILLI;

    for (size_t i = 0; reader_is_on_the_node(reader) && i < n_files; i++)
        if (access(node->device_files[resource][i], F_OK) < 0 && errno == ENOENT)
            reader_warning(reader, locate(section, "devices", resource),
                           "devices.%s: %s does not exist", name, node->device_files[resource][i]);
}

void reader_size_node(struct reader *reader) {
    struct config_machine detected = {0};
    if (!reader->options->machine && machine_detect(&detected) < 0)
        reader->out_of_memory = true;
    const struct config_machine *machine = reader->options->machine ?: &detected;
    const struct section *section = section_find(reader, SECTION_NODE, "", "");
    struct node_config *node = &reader->draft.config.node;
    if (!node->name)
        node->name = reader_allocated(reader, strdup(machine->host_name));

    node->reserved_memory_bytes =
        reserved_memory(reader->draft.reserved_memory, machine->memory_bytes);
    size_by_detection(reader, section, RESOURCE_CPUS, machine->cpus_milli,
                      reader->draft.reserved_cpus_milli);
    size_by_detection(reader, section, RESOURCE_MEMORY, machine->memory_bytes,
                      node->reserved_memory_bytes);
    adopt_gpus(reader, section, machine);
    strings_free(detected.gpu_files);
    for (int resource = RESOURCE_FIRST_NAMED; resource < reader->names.count; resource++)
        count_devices(reader, section, resource);
}
