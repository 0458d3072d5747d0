/* What is free on a node: amounts and, where a resource consists of devices, each device. */
#pragma once

#include "sched/demand.h"

struct device_loads {
    uint8_t count[RESOURCE_MAX];
    int32_t milli[RESOURCE_MAX][DEVICES_MAX];
};

struct room {
    resource_mask_t devices;    /* which resources consist of devices */
    struct device_loads *loads; /* NULL if none ever did */
    struct resources free;      /* negative where more is booked than there is */
};

/* The resources in which the demand does not fit beside `held`. */
resource_mask_t room_lacks(const struct room *room, struct demand demand,
                           const struct resources *held);
/* Packs best-fit. It fills in the demand's device resources only, and those that fit with a mask
 * other than 0. */
void room_choose_devices(const struct room *room, struct demand demand, struct device_grant *ret);
/* `times` is 1 to book and -1 to give back. `grant` may be NULL. */
void room_book(struct room *room, struct demand demand, const struct device_grant *grant,
               int times);
