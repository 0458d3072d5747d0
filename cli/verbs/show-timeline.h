#pragma once

#include "base/json.h"

/* Prints a Job's `timeline`, a line for each event. */
void show_timeline(const json_t *job);
