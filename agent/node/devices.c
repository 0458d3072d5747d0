/* Devices as resources: which files a task is refused, and how it learns of those it was given. */
#include "agent/node/internal.h"
#include "base/array.h"
#include "base/text.h"

#include <ctype.h>
#include <stdio.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>

#define GPU_RESOURCE "gpu"

enum {
    NVIDIA_MAJOR = 195
};

static bool is_granted(device_mask_t mask, size_t position) {
    return position < DEVICES_MAX && (mask >> position & 1);
}

int devices_denied(const struct node *node, const struct device_grant *grant, char ***ret_files) {
    AUTO(strings_free) char **denied = NULL;
    for (int resource = RESOURCE_FIRST_NAMED; resource < RESOURCE_MAX; resource++) {
        char *const *files = node->config->node.device_files[resource];
        for (size_t i = 0; files && files[i]; i++)
            if (!is_granted(grant->mask[resource], i) && strings_append(&denied, files[i]) < 0)
                return -ENOMEM;
    }
    *ret_files = MOVE(denied);
    return 0;
}

/* CUDA numbers the GPUs that it can open from 0. So where the kernel hides the others, a task's
 * first GPU is 0 whichever it is; elsewhere it has the number of its device file. */
static size_t cuda_number(const struct node *node, const char *file, size_t position,
                          size_t n_before) {
    struct stat status;
    if (stat(file, &status) < 0 || !S_ISCHR(status.st_mode) ||
        major(status.st_rdev) != NVIDIA_MAJOR)
        return position;
    return cgroup_tree_ability(node->tree, CGROUP_DEVICES).by_kernel ? n_before
                                                                     : minor(status.st_rdev);
}

/* Takes over `text` and returns it longer, or NULL without memory. */
static char *extend(char *text, bool is_first, const char *item) {
    AUTO_FREE char *before = text;
    return before ? text_format("%s%s%s", before, is_first ? "" : ",", item) : NULL;
}

static char *cuda_variable(const struct node *node, char *const *files, device_mask_t mask) {
    char *variable = strdup("CUDA_VISIBLE_DEVICES=");
    size_t count = 0;
    for (size_t i = 0; files[i]; i++) {
        if (!is_granted(mask, i))
            continue;
        char number[24];
        (void)snprintf(number, sizeof number, "%zu", cuda_number(node, files[i], i, count));
        variable = extend(variable, count++ == 0, number);
    }
    return variable;
}

static char *files_variable(const char *resource_name, char *const *files, device_mask_t mask) {
    char *variable = text_format("CAPSCHED_DEVICES_%s=", resource_name);
    for (char *next = variable; next && *next != '='; next++)
        *next = (char)(isalnum((unsigned char)*next) ? toupper((unsigned char)*next) : '_');
    size_t count = 0;
    for (size_t i = 0; files[i]; i++)
        if (is_granted(mask, i))
            variable = extend(variable, count++ == 0, files[i]);
    return variable;
}

/* A task that was given none has them set too, and empty. */
bool devices_add_variables(const struct node *node, const struct device_grant *grant,
                           char ***variables) {
    const struct resource_names *names = &node->config->policy.resource_names;
    for (int resource = RESOURCE_FIRST_NAMED; resource < names->count; resource++) {
        char *const *files = node->config->node.device_files[resource];
        const device_mask_t mask = grant->mask[resource];
        if (!files)
            continue;
        if (!environment_add(variables, files_variable(names->name[resource], files, mask)) ||
            (text_equal(names->name[resource], GPU_RESOURCE) &&
             !environment_add(variables, cuda_variable(node, files, mask))))
            return false;
    }
    return true;
}
