/* What this machine has. */
#pragma once

#include "config/config.h"

/* Its name, CPUs and memory. gpus.h finds the GPUs. */
struct config_machine machine_detect(void);
