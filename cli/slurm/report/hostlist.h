/* Lists of nodes, such as "n[01-03,7],login". */
#pragma once

#include "base/json.h"

/* The names, as a JSON array. NULL if the text is no such list, or stands for too many. */
json_t *hostlist_expand(const char *text);
/* A scratch string. Only neighbours are joined, so the order stays. */
const char *hostlist_compress(const json_t *names);
