/* MemoryLow= on capsched's slice and the tasks' unit. The kernel protects a queue's memory only as
 * far as the cgroups above it are protected, so these follow what guaranteed tasks have booked. */
#pragma once

#include "agent/outside/properties.h"
#include "agent/outside/reading.h"

struct protection;

/* `properties` is borrowed. */
int protection_new(sd_event *event, struct properties *properties, booked_memory_t *booked,
                   void *userdata, struct protection **ret_protection);
void protection_free(struct protection *protection);
void protection_update(struct protection *protection, const struct outside_reading *reading);
/* What is booked has changed. This is cheap enough to call for every task. */
void protection_review_soon(struct protection *protection);
