/* The #SBATCH lines above a script's first command. */
#pragma once

#include "cli/slurm/request/request.h"

/* Whether the script has such lines, and no #CAPSCHED lines beside them. */
bool slurm_header_is_alone(const char *text);
/* Adds their options to the request. Returns 0, or an exit status after saying why. */
int slurm_header_read(struct slurm_request *request, const char *path, const char *text);
/* For after the command line has been added. Slurm translates #PBS and #BSUB lines, so a script
 * that has only those is refused. */
int slurm_header_check_others(const struct slurm_request *request, const char *path,
                              const char *text);
