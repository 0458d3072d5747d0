/* The resources that consist of devices: those that [node] lists, and the GPUs that are found. */
#include "config/reader.h"

#include "base/array.h"
#include "base/text.h"

#include <stdio.h>

#define MIG_FILES "/dev/nvidia-caps/"
#define MIG_ADVICE                                                                                 \
    "MIG instances are not handed out, nor is a GPU that has them unless devices.gpu lists it. "   \
    "Turn MIG off, or set devices.gpu = none to leave all GPUs open to every task."
#define AMD_ADVICE                                                                                 \
    "AMD GPUs are not detected, so every task may use them. To hand them out, list their render "  \
    "nodes, as in devices.gpu = /dev/dri/renderD128, /dev/dri/renderD129."

static bool is_listed(const struct node_config *node, unsigned minor_number) {
    for (int resource = RESOURCE_FIRST_NAMED; resource < RESOURCE_MAX; resource++)
        for (char *const *file = node->device_files[resource]; file && *file; file++) {
            unsigned listed;
            if (gpu_file_is_nvidia(*file, &listed) && listed == minor_number)
                return true;
        }
    return false;
}

/* Returns how many. A GPU that another resource lists is given out under that name alone. */
static size_t find_free_gpus(const struct node_config *node, unsigned *ret_minor_numbers) {
    size_t count = 0;
    for (const struct gpu *gpu = node->gpus.items; gpu < node->gpus.items + node->gpus.count; gpu++)
        if (!gpu->has_mig && !is_listed(node, gpu->minor_number))
            ret_minor_numbers[count++] = gpu->minor_number;
    return count;
}

static void adopt_gpus(struct reader *reader, int gpu, const unsigned *minor_numbers,
                       size_t count) {
    struct node_config *node = &reader->draft.config.node;
    strings_free(MOVE(node->device_files[gpu]));
    node->capacity.amount[gpu] = (int64_t)count * MILLI;
    node->is_detected[gpu] = true;
    reader->is_declared[gpu] = true;
    for (size_t i = 0; i < count; i++) {
        char file[32];
        (void)snprintf(file, sizeof(file), "/dev/nvidia%u", minor_numbers[i]);
        if (strings_append(&node->device_files[gpu], file) < 0)
            reader->out_of_memory = true;
    }
}

static void adopt_all_gpus(struct reader *reader) {
    unsigned minor_numbers[DEVICES_MAX];
    const size_t count = find_free_gpus(&reader->draft.config.node, minor_numbers);
    const int gpu = count > 0 ? resource_intern(&reader->names, GPU_RESOURCE)
                              : resource_find(&reader->names, GPU_RESOURCE);
    if (gpu == -ENOSPC)
        reader_warning(reader, (struct location){0},
                       "the detected GPUs are left out: there are too many other resources");
    else if (count > 0)
        adopt_gpus(reader, gpu, minor_numbers, count);
    else if (gpu >= 0)
        reader->draft.config.node.is_detected[gpu] = true;
}

/* Turns `resource.gpu = N` into N devices, since with a bare count every task would use the first
 * GPU. If no GPU is found, the count is trusted: a driver that is loaded later numbers its GPUs
 * from 0. */
static void adopt_some_gpus(struct reader *reader, const struct setting *setting) {
    const struct node_config *node = &reader->draft.config.node;
    const int64_t wanted_milli = node->capacity.amount[setting->resource];
    unsigned minor_numbers[DEVICES_MAX];
    size_t count = find_free_gpus(node, minor_numbers);
    if (reader->options->ignore_own_gpus || (node->gpus.count == 0 && !node->gpus.has_driver)) {
        if (wanted_milli % MILLI != 0 || wanted_milli > DEVICES_MAX * MILLI)
            return;
        for (count = 0; count < DEVICES_MAX; count++)
            minor_numbers[count] = (unsigned)count;
    }
    count = MIN(count, (size_t)(wanted_milli / MILLI));
    if ((int64_t)count * MILLI != wanted_milli)
        reader_warning(reader, setting->location,
                       "resource.gpu is %s, but only %zu can be handed out on this machine",
                       format_milli(wanted_milli).text, count);
    adopt_gpus(reader, setting->resource, minor_numbers, count);
}

static void choose_gpus(struct reader *reader, const struct section *section) {
    struct node_config *node = &reader->draft.config.node;
    const int gpu = resource_find(&reader->names, GPU_RESOURCE);
    char *const *listed = gpu >= 0 ? node->device_files[gpu] : NULL;
    const struct setting *count = gpu >= 0 ? setting_find(section, "resource", gpu) : NULL;
    if (listed && listed[0])
        return;
    if (listed && node->capacity.amount[gpu] == 0)
        node->leaves_gpus_open = true;
    else if (count)
        adopt_some_gpus(reader, count);
    else
        adopt_all_gpus(reader);
}

static void advise_on_gpus(struct reader *reader) {
    struct node_config *node = &reader->draft.config.node;
    const int gpu = resource_find(&reader->names, GPU_RESOURCE);
    bool has_mig = false;
    for (char *const *file = gpu >= 0 ? node->device_files[gpu] : NULL; file && *file; file++) {
        unsigned minor_number;
        node->lists_render_nodes |= gpu_file_is_render_node(*file, &minor_number);
        has_mig |= text_after(*file, MIG_FILES) != NULL;
    }
    for (size_t i = 0; i < node->gpus.count; i++)
        has_mig |= node->gpus.items[i].has_mig;
    const bool has_amd = node->gpus.has_amd && !node->lists_render_nodes;
    if (node->leaves_gpus_open || (!has_mig && !has_amd))
        return;
    node->gpu_advice = !has_amd ? MIG_ADVICE : !has_mig ? AMD_ADVICE : MIG_ADVICE " " AMD_ADVICE;
    reader_warning(reader, (struct location){0}, "%s", node->gpu_advice);
}

static void look_for_files(struct reader *reader, const struct section *section, int resource) {
    struct node_config *node = &reader->draft.config.node;
    for (size_t i = 0; node->device_files[resource][i]; i++) {
        const char *file = node->device_files[resource][i];
        unsigned minor_number;
        if (access(file, F_OK) == 0 || errno != ENOENT)
            continue;
        node->missing_files[resource] |= (device_mask_t)1 << i;
        if (!gpu_file_is_nvidia(file, &minor_number) || !gpus_get(&node->gpus, minor_number))
            reader_warning(reader, setting_locate(section, "devices", resource),
                           "devices.%s: %s does not exist", reader->names.name[resource], file);
    }
}

static void count_listed(struct reader *reader, const struct section *section, int resource) {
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
    if (reader_is_on_the_node(reader))
        look_for_files(reader, section, resource);
}

void reader_count_devices(struct reader *reader) {
    const struct config_machine *machine = reader->options->machine;
    const struct section *section = section_find(reader, SECTION_NODE, "", "");
    struct node_config *node = &reader->draft.config.node;
    if (machine && machine->gpus)
        node->gpus = *machine->gpus;
    else if (!machine && gpus_find("", &node->gpus) < 0)
        reader->out_of_memory = true;

    choose_gpus(reader, section);
    advise_on_gpus(reader);
    for (int resource = RESOURCE_FIRST_NAMED; resource < reader->names.count; resource++)
        if (!node->is_detected[resource])
            count_listed(reader, section, resource);
}
