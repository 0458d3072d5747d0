/* How a task learns of the devices that it was given. CUDA and ROCm number from 0 the GPUs that
 * they can open. So where the kernel hides the others, a task's first GPU is 0 whichever it is. */
#include "agent/node/devices.h"
#include "agent/node/internal.h"
#include "base/text.h"

#include <ctype.h>
#include <stdio.h>

/* With commas between the items. */
struct gpu_list {
    char text[DEVICES_MAX * GPU_UUID_SIZE];
    size_t count;
};

/* The same GPUs, named in several ways. */
struct granted_gpus {
    struct gpu_list uuids;
    struct gpu_list cuda_numbers;
    struct gpu_list rocm_numbers;
    struct gpu_list hip_numbers; /* HIP counts among those that ROCm's runtime shows it */
    bool needs_bus_order;
};

static void list_add(struct gpu_list *list, const char *item) {
    const size_t length = strlen(list->text);
    (void)snprintf(list->text + length, sizeof(list->text) - length, "%s%s",
                   list->count++ > 0 ? "," : "", item);
}

static void list_add_number(struct gpu_list *list, size_t number) {
    char item[24];
    (void)snprintf(item, sizeof(item), "%zu", number);
    list_add(list, item);
}

static bool kernel_hides_devices(const struct node *node) {
    return cgroup_tree_ability(node->tree, CGROUP_DEVICES).by_kernel;
}

/* GPUs that resource.gpu declares where there is no sign of NVIDIA's are of some other make, which
 * the kernel was not told to hide. */
static void add_nvidia_gpu(const struct node *node, const char *file, unsigned minor_number,
                           struct granted_gpus *granted) {
    const struct gpus *gpus = &node->config->node.gpus;
    const struct gpu *gpu = gpus_get(gpus, minor_number);
    const bool is_nvidia = gpus->count > 0 || gpus->awaits_driver || access(file, F_OK) == 0;
    if (gpu && gpu->uuid[0])
        list_add(&granted->uuids, gpu->uuid);
    if (is_nvidia && kernel_hides_devices(node)) {
        list_add_number(&granted->cuda_numbers, granted->cuda_numbers.count);
    } else {
        list_add_number(&granted->cuda_numbers, gpu ? gpu->bus_rank : minor_number);
        granted->needs_bus_order = true;
    }
}

static void add_render_node(const struct node *node, size_t position,
                            struct granted_gpus *granted) {
    list_add_number(&granted->rocm_numbers,
                    kernel_hides_devices(node) ? granted->rocm_numbers.count : position);
    list_add_number(&granted->hip_numbers, granted->hip_numbers.count);
    list_add_number(&granted->cuda_numbers, granted->cuda_numbers.count);
}

/* NVIDIA's GPUs count under whichever resource lists them. */
static void find_granted_gpus(const struct node *node, const struct device_grant *grant,
                              struct granted_gpus *granted) {
    const int gpu = resource_find(&node->config->policy.resource_names, GPU_RESOURCE);
    for (int resource = RESOURCE_FIRST_NAMED; resource < RESOURCE_MAX; resource++) {
        char *const *files = node->config->node.device_files[resource];
        for (size_t i = 0; files && files[i]; i++) {
            unsigned minor_number;
            if (!device_is_granted(grant->mask[resource], i))
                continue;
            if (gpu_file_is_nvidia(files[i], &minor_number))
                add_nvidia_gpu(node, files[i], minor_number, granted);
            else if (resource == gpu && gpu_file_is_render_node(files[i], &minor_number))
                add_render_node(node, i, granted);
            else if (resource == gpu)
                list_add_number(&granted->cuda_numbers, i);
        }
    }
}

static bool add_list(char ***variables, const char *name, const struct gpu_list *list) {
    return environment_add(variables, text_format("%s=%s", name, list->text));
}

static bool add_gpu_variables(const struct node *node, const struct device_grant *grant,
                              char ***variables) {
    const struct node_config *config = &node->config->node;
    const int gpu = resource_find(&node->config->policy.resource_names, GPU_RESOURCE);
    const bool has_gpus = config->gpus.count > 0 || (gpu >= 0 && config->device_files[gpu]);
    if (config->leaves_gpus_open || !has_gpus)
        return true;
    struct granted_gpus granted = {0};
    find_granted_gpus(node, grant, &granted);

    /* Many programs cannot read numbers and UUIDs in one list. */
    const bool by_uuid = granted.uuids.count == granted.cuda_numbers.count;
    if (!by_uuid && granted.needs_bus_order &&
        !environment_add(variables, strdup("CUDA_DEVICE_ORDER=PCI_BUS_ID")))
        return false;
    if (config->lists_render_nodes &&
        !(add_list(variables, "ROCR_VISIBLE_DEVICES", &granted.rocm_numbers) &&
          add_list(variables, "HIP_VISIBLE_DEVICES", &granted.hip_numbers)))
        return false;
    return add_list(variables, "CUDA_VISIBLE_DEVICES",
                    by_uuid ? &granted.uuids : &granted.cuda_numbers);
}

static char *files_variable(const char *resource_name, char *const *files, device_mask_t mask) {
    char *variable = text_format("CAPSCHED_DEVICES_%s=", resource_name);
    for (char *next = variable; next && *next != '='; next++)
        *next = (char)(isalnum((unsigned char)*next) ? toupper((unsigned char)*next) : '_');
    size_t count = 0;
    for (size_t i = 0; variable && files[i]; i++) {
        if (!device_is_granted(mask, i))
            continue;
        AUTO_FREE char *before = variable;
        variable = text_format("%s%s%s", before, count++ > 0 ? "," : "", files[i]);
    }
    return variable;
}

/* A task that was given none has them set too, and empty. */
bool devices_add_variables(const struct node *node, const struct device_grant *grant,
                           char ***variables) {
    const struct resource_names *names = &node->config->policy.resource_names;
    for (int resource = RESOURCE_FIRST_NAMED; resource < names->count; resource++) {
        char *const *files = node->config->node.device_files[resource];
        if (files && !environment_add(variables, files_variable(names->name[resource], files,
                                                                grant->mask[resource])))
            return false;
    }
    return add_gpu_variables(node, grant, variables);
}
