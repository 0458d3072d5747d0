#pragma once

#include "base/json.h"

/* One queue's amounts, settings, users and claims, from the answer to GetQueue. */
void queue_detail_print(const json_t *detail);
