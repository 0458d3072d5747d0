/* Private. A server for version 1 of PMI's wire protocol, through which the ranks of a program
 * built with MPICH or one of its descendants find each other. */
#pragma once

#include "base/json.h"

enum {
    PMI_LINE_BYTES = 2048, /* room for the longest name, key and value that we allow */
};

struct pmi_client {
    int fd;
    bool is_active; /* between init and finalize */
    bool is_in_barrier;
    size_t line_bytes;
    char line[PMI_LINE_BYTES];
};

struct pmi {
    struct pmi_client *clients; /* by rank */
    int n_ranks;
    int n_in_barrier;
    json_t *values;
    bool has_lost_rank;
    bool is_aborted;
    int abort_status;
};

void pmi_begin(struct pmi *pmi, int n_ranks);
/* Returns the rank's end of its connection, or a negative errno. */
int pmi_connect(struct pmi *pmi, int rank);
/* Answers what the rank has sent, without waiting for more. */
void pmi_serve(struct pmi *pmi, int rank);
void pmi_rank_ended(struct pmi *pmi, int rank);
/* Whether the ranks that are left would wait for ever. */
bool pmi_is_broken(const struct pmi *pmi);
void pmi_end(struct pmi *pmi);
