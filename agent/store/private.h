#pragma once

#include "agent/store/tables.h"
#include "agent/worker.h"

#include <pthread.h>

enum {
    STORE_FAILURE_SIZE = 256,
    /* Only someone's sqlite3 shell, or a backup, ever makes us wait. */
    STORE_BUSY_TIMEOUT_MSEC = 2000,
};

struct store {
    char *path;

    /* The writer's thread alone uses these while a batch is under way. */
    sqlite3 *db;
    sqlite3_stmt *put[TABLE_COUNT];
    sqlite3_stmt *remove[TABLE_COUNT];
    bool skips_sync;

    struct worker *writer;
    bool is_writing;

    pthread_mutex_t mutex;
    struct store_reader *idle_reader;
};

void store_reader_close(struct store_reader *reader);
/* SQLite's words for `code`, with the system's if they say more. */
void store_describe_failure(sqlite3 *db, int code, char ret_text[STORE_FAILURE_SIZE]);
