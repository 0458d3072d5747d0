#include "base/resources.h"

#include "base/macro.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>

/* People write these after the options --mem and --gpus. */
static const char *proper_name(const char *name) {
    static const char *const aliases[][2] = {{"cpu", "cpus"}, {"mem", "memory"}, {"gpus", "gpu"}};
    for (size_t i = 0; i < ARRAY_SIZE(aliases); i++)
        if (strcmp(aliases[i][0], name) == 0)
            return aliases[i][1];
    return name;
}

int resource_find(const struct resource_names *names, const char *name) {
    name = proper_name(name);
    for (int i = 0; i < names->count; i++)
        if (strcmp(names->name[i], name) == 0)
            return i;
    return -ENOENT;
}

int resource_intern(struct resource_names *names, const char *name) {
    name = proper_name(name);
    const int found = resource_find(names, name);
    if (found >= 0)
        return found;
    const size_t size = strlen(name) + 1;
    if (size > RESOURCE_NAME_SIZE)
        return -ENAMETOOLONG;
    if (names->count == RESOURCE_MAX)
        return -ENOSPC;
    memcpy(names->name[names->count], name, size);
    return names->count++;
}

struct formatted format_amount(int resource, int64_t amount) {
    return resource_is_bytes(resource) ? format_size(amount) : format_milli(amount);
}

static void append_amount(struct formatted_resources *out, const struct resource_names *names,
                          int resource, int64_t amount) {
    const char *cpus = amount == MILLI ? "CPU" : "CPUs";
    const size_t length = strlen(out->text);
    (void)snprintf(out->text + length, sizeof(out->text) - length, "%s%s %s", length ? ", " : "",
                   format_amount(resource, amount).text,
                   resource == RESOURCE_CPUS ? cpus : names->name[resource]);
}

struct formatted_resources format_resources(const struct resource_names *names,
                                            const struct resources *resources) {
    struct formatted_resources out = {""};
    for (int i = 0; i < names->count; i++)
        if (resources->amount[i] != 0)
            append_amount(&out, names, i, resources->amount[i]);
    return out.text[0] ? out : (struct formatted_resources){"nothing"};
}

struct formatted_resources format_resource(const struct resource_names *names, int resource,
                                           int64_t amount) {
    struct formatted_resources out = {""};
    append_amount(&out, names, resource, amount);
    return out;
}
