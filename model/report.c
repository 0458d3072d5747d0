#include "model/report.h"

const struct attempt_usage usage_unknown = {
    .cpu_time = FIGURE_UNKNOWN,
    .memory_bytes = FIGURE_UNKNOWN,
    .peak_memory_bytes = FIGURE_UNKNOWN,
    .peak_memory_without_cache_bytes = FIGURE_UNKNOWN,
    .peak_vmem_bytes = FIGURE_UNKNOWN,
    .read_bytes = FIGURE_UNKNOWN,
    .written_bytes = FIGURE_UNKNOWN,
    .cpu_wait = FIGURE_UNKNOWN,
    .disk_wait = FIGURE_UNKNOWN,
};
