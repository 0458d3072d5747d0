/* Resource vectors. Memory and vmem are in bytes, everything else in thousandths. */
#pragma once

#include "base/units.h"

#include <stddef.h>

enum {
    RESOURCE_CPUS,
    RESOURCE_MEMORY,
    RESOURCE_VMEM,
    RESOURCE_FIRST_NAMED, /* from here on, what nodes declare: gpu, map-slot, a licence */
    RESOURCE_MAX = 16,
};

enum {
    RESOURCE_NAME_SIZE = 32,
    DEVICES_MAX = 64, /* of one resource on one node: a bit each in a device_mask_t */
};

typedef uint64_t device_mask_t;

struct resources {
    int64_t amount[RESOURCE_MAX];
};

/* Which devices a task was given, for each resource that consists of devices. */
struct device_grant {
    device_mask_t mask[RESOURCE_MAX];
};

/* The names of the vector's positions. A process only ever adds names, so a vector stays valid
 * across reloads. What is stored or sent uses the names. */
struct resource_names {
    int count;
    char name[RESOURCE_MAX][RESOURCE_NAME_SIZE];
};

#define RESOURCE_NAMES_BUILTIN ((struct resource_names){3, {"cpus", "memory", "vmem"}})

/* Both return the position. Errors: -ENOENT; -ENAMETOOLONG, and -ENOSPC past RESOURCE_MAX. */
int resource_find(const struct resource_names *names, const char *name);
int resource_intern(struct resource_names *names, const char *name);

static inline bool resource_is_bytes(int resource) {
    return resource == RESOURCE_MEMORY || resource == RESOURCE_VMEM;
}

/* The amount alone: "1.5", "4G". */
struct formatted format_amount(int resource, int64_t amount);

struct formatted_resources {
    char text[RESOURCE_MAX * (RESOURCE_NAME_SIZE + 24)];
};

/* The amounts that are not zero: "2 CPUs, 4G memory, 1 gpu", or "nothing". */
struct formatted_resources format_resources(const struct resource_names *names,
                                            const struct resources *resources);
/* One amount with its name, even if it is zero: "1 CPU". */
struct formatted_resources format_resource(const struct resource_names *names, int resource,
                                           int64_t amount);
