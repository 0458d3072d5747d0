/* What a client may ask for. Each is far above real use, and docs/api.md states them. */
#pragma once

#include <stdint.h>

enum {
    LIMIT_REQUEST_BYTES = 8 * 1024 * 1024,
    LIMIT_REQUEST_VALUES = 100000,
    LIMIT_BUFFERED_BYTES_PER_USER = 64 * 1024 * 1024,
    LIMIT_CONNECTIONS_PER_USER = 1024,
    LIMIT_ARRAY_TASKS = 1000000,
    LIMIT_INDEX_LIST_BYTES = 64 * 1024,
    LIMIT_COMMAND_BYTES = 2 * 1024 * 1024,
    LIMIT_ENVIRONMENT_BYTES = 1024 * 1024,
    LIMIT_VARIABLES_BYTES = 8 * 1024,
    LIMIT_LABELS_BYTES = 16 * 1024,
    LIMIT_SCRIPT_BYTES = 1024 * 1024,
    LIMIT_PATH_BYTES = 4095,
    LIMIT_NAME_BYTES = 256,
    LIMIT_TOKEN_BYTES = 128,
    LIMIT_PREREQUISITES = 1000,
    LIMIT_PREREQUISITE_TASKS_BYTES = 16 * 1024,
    LIMIT_RETRIES = 1000,
    LIMIT_PAGE_ITEMS = 1000,
};

/* Of a resource: above any machine, and far from overflow. */
#define LIMIT_AMOUNT (INT64_C(1) << 50)
/* A hundred years: sums of times stay far from overflow. */
#define SECONDS_MAX (INT64_C(100) * 365 * 24 * 3600)
