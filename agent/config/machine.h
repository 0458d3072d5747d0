/* What this machine has. */
#pragma once

#include "agent/config/config.h"

/* The caller frees `gpu_files`. */
int machine_detect(struct config_machine *ret_machine);
/* The files nvidia0, nvidia1 and so on in `directory`, by number; at most DEVICES_MAX. */
int machine_find_gpus(const char *directory, char ***ret_files);
