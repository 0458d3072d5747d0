/* Each command's fields. */
#pragma once

#include "cli/slurm/report/layout.h"

extern const struct field squeue_fields[], sacct_fields[], sinfo_fields[];
