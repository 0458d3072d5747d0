/* What a client may ask for. Each is far above real use, and docs/operations.md states them. */
#pragma once

enum {
    LIMIT_REQUEST_BYTES = 8 * 1024 * 1024,
    LIMIT_REQUEST_VALUES = 100000,
    LIMIT_BUFFERED_BYTES_PER_USER = 64 * 1024 * 1024,
    LIMIT_CONNECTIONS_PER_USER = 1024,
    LIMIT_JOBS_PER_USER = 1000000,
    LIMIT_ATTACHED_JOBS_PER_USER = 1024,
    LIMIT_ARRAY_TASKS = 1000000,
    LIMIT_COMMAND_BYTES = 2 * 1024 * 1024,
    LIMIT_ENVIRONMENT_BYTES = 1024 * 1024,
    LIMIT_SCRIPT_BYTES = 1024 * 1024,
    LIMIT_PATH_BYTES = 4095,
    LIMIT_NAME_BYTES = 256,
    LIMIT_PREREQUISITES = 1000,
    LIMIT_RETRIES = 1000,
    LIMIT_PAGE_ITEMS = 1000,
    /* In a cluster. With the log's copies, these keep etcd below its default quota of 2 GiB, and a
     * new leader's loading well within its lease. */
    LIMIT_WEIGHT_KIB = 256 * 1024,
    LIMIT_WEIGHT_KIB_PER_USER = 64 * 1024,
};
