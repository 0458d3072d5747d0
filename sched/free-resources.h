/* What is free on a node: amounts and, where a resource consists of devices, each device. */
#pragma once

#include "sched/demand.h"

struct device_loads {
    uint8_t count[RESOURCE_MAX];
    int32_t milli[RESOURCE_MAX][DEVICES_MAX];
};

struct free_resources {
    resource_mask_t devices; /* which resources consist of devices */
    int busy_resource;
    device_mask_t
        busy; /* those of its devices that are used outside capsched: none of them is free */
    struct device_loads *loads; /* NULL if the node has never had devices */
    struct resources total;     /* negative where more is booked than there is */
};

/* The resources in which the demand does not fit beside `held`. */
resource_mask_t free_resources_lack(const struct free_resources *free, struct demand demand,
                                    const struct resources *held);
/* Chooses devices by best fit. It writes a mask only for the demand's device resources, and that
 * mask is 0 if the resource does not fit. */
void free_resources_choose_devices(const struct free_resources *free, struct demand demand,
                                   struct device_grant *ret);
/* `times` is 1 to book and -1 to give back. `grant` may be NULL. */
void free_resources_book(struct free_resources *free, struct demand demand,
                         const struct device_grant *grant, int times);
void free_resources_set_busy(struct free_resources *free, int resource, device_mask_t busy);
