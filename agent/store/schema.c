#include "agent/store/schema.h"

#include "systemd/journal.h"

#include <errno.h>
#include <stdio.h>

enum {
    APPLICATION_ID = 0x63617073
}; /* "caps" */

/* Entry N takes a database from version N to N + 1. A released entry never changes: add one, and
 * a stored database of the new version to tests/e2e/databases/. */
static const char *const migrations[] = {
    "CREATE TABLE jobs ("
    "  id INTEGER PRIMARY KEY, name TEXT NOT NULL, uid INTEGER NOT NULL, user TEXT NOT NULL,"
    "  queue TEXT NOT NULL, state TEXT NOT NULL,"
    "  submitted INTEGER NOT NULL, started INTEGER, ended INTEGER,"
    "  cpus INTEGER NOT NULL, memory INTEGER NOT NULL, vmem INTEGER NOT NULL, named_resources TEXT,"
    "  priority INTEGER NOT NULL, time_limit INTEGER,"
    "  array_first INTEGER, array_step INTEGER NOT NULL, n_tasks INTEGER NOT NULL,"
    "  at_once INTEGER NOT NULL, no_preempt INTEGER NOT NULL, whole_node INTEGER NOT NULL,"
    "  warn_signal INTEGER NOT NULL,"
    "  on_reclaim TEXT NOT NULL, retries INTEGER NOT NULL, retry_memory INTEGER NOT NULL,"
    "  caller TEXT, n_unmet_dependencies INTEGER NOT NULL, untouched_state TEXT NOT NULL,"
    "  n_waiting INTEGER NOT NULL, n_held INTEGER NOT NULL, n_running INTEGER NOT NULL,"
    "  n_suspended INTEGER NOT NULL, n_succeeded INTEGER NOT NULL, n_failed INTEGER NOT NULL,"
    "  n_cancelled INTEGER NOT NULL, n_borrowed INTEGER NOT NULL,"
    "  exit_status INTEGER, reason TEXT, message TEXT);"
    "CREATE INDEX jobs_by_end ON jobs (ended);"
    "CREATE TABLE launches ("
    "  job INTEGER PRIMARY KEY, token TEXT, description TEXT NOT NULL, environment TEXT NOT NULL,"
    "  script TEXT);"
    "CREATE TABLE tasks ("
    "  job INTEGER, task INTEGER, state TEXT NOT NULL, n_attempts INTEGER NOT NULL,"
    "  n_failures INTEGER NOT NULL, memory INTEGER NOT NULL, cancelling INTEGER NOT NULL,"
    "  suspended_by_user INTEGER NOT NULL, suspended_by_reclaim INTEGER NOT NULL,"
    "  PRIMARY KEY (job, task)) WITHOUT ROWID;"
    "CREATE TABLE attempts ("
    "  job INTEGER, task INTEGER, attempt INTEGER, node TEXT NOT NULL, queue TEXT NOT NULL,"
    "  pid INTEGER, cgroup TEXT, borrowed INTEGER NOT NULL,"
    "  cpus INTEGER NOT NULL, memory INTEGER NOT NULL, vmem INTEGER NOT NULL, named_resources TEXT,"
    "  started INTEGER NOT NULL, ended INTEGER, deadline_margin INTEGER,"
    "  reason TEXT, exit_code INTEGER, signal INTEGER, message TEXT,"
    "  cpu_time INTEGER, peak_memory INTEGER, peak_memory_without_cache INTEGER, peak_vmem INTEGER,"
    "  read_bytes INTEGER, written_bytes INTEGER, cpu_wait INTEGER, disk_wait INTEGER,"
    "  PRIMARY KEY (job, task, attempt)) WITHOUT ROWID;"
    "CREATE INDEX attempts_running ON attempts (job) WHERE ended IS NULL;"
    "CREATE TABLE claims ("
    "  job INTEGER, task INTEGER, due INTEGER NOT NULL, boot TEXT NOT NULL,"
    "  PRIMARY KEY (job, task)) WITHOUT ROWID;"
    "CREATE TABLE settings (name TEXT PRIMARY KEY, value TEXT NOT NULL) WITHOUT ROWID;",

    "ALTER TABLE jobs ADD COLUMN array_indices TEXT;"
    "ALTER TABLE jobs ADD COLUMN given INTEGER;"
    "ALTER TABLE jobs ADD COLUMN held_by INTEGER;"
    "ALTER TABLE jobs ADD COLUMN met_prerequisites TEXT;"
    "ALTER TABLE jobs ADD COLUMN cancelled_for INTEGER;"
    "ALTER TABLE jobs ADD COLUMN weight_kib INTEGER;"
    "ALTER TABLE jobs ADD COLUMN suspended_by INTEGER;"
    "ALTER TABLE jobs ADD COLUMN conditions TEXT;"
    "ALTER TABLE jobs ADD COLUMN n_quick_failures INTEGER;"
    "ALTER TABLE jobs ADD COLUMN held_for_failures INTEGER;"
    "ALTER TABLE tasks ADD COLUMN retry_at INTEGER;"
    "ALTER TABLE jobs ADD COLUMN notify INTEGER;"
    "ALTER TABLE jobs ADD COLUMN last_id INTEGER;"
    "ALTER TABLE jobs ADD COLUMN no_requeue INTEGER;"
    "ALTER TABLE jobs ADD COLUMN ready INTEGER;"
    "ALTER TABLE jobs ADD COLUMN changes TEXT;"
    "ALTER TABLE tasks ADD COLUMN held_by INTEGER;"
    "ALTER TABLE attempts ADD COLUMN time_limit INTEGER;"
    "ALTER TABLE attempts ADD COLUMN no_preempt INTEGER;"
    "ALTER TABLE attempts ADD COLUMN n_suspensions INTEGER;"
    "ALTER TABLE attempts ADD COLUMN suspended_time INTEGER;"
    "ALTER TABLE attempts ADD COLUMN suspended_since INTEGER;"
    "ALTER TABLE attempts ADD COLUMN kept_time INTEGER;"
    "ALTER TABLE attempts ADD COLUMN unbooked_kib_seconds INTEGER;"
    "ALTER TABLE attempts ADD COLUMN ready INTEGER;"
    "ALTER TABLE attempts ADD COLUMN events TEXT;"
    "UPDATE jobs SET cancelled_for = CAST(substr(message, 25) AS INTEGER)"
    "  WHERE started IS NULL AND message GLOB 'It was to run after job *';"
    "CREATE INDEX jobs_by_cause ON jobs (cancelled_for) WHERE cancelled_for NOT NULL;"
    "CREATE INDEX jobs_by_user ON jobs (user, ended);"
    "CREATE INDEX jobs_by_name ON jobs (name, ended);"
    "CREATE TABLE outside_use ("
    "  started INTEGER, is_unit INTEGER, name TEXT, queue TEXT, ended INTEGER NOT NULL,"
    "  cpu_time INTEGER NOT NULL, memory_kib_seconds INTEGER NOT NULL, gpu_time INTEGER NOT NULL,"
    "  PRIMARY KEY (started, is_unit, name, queue)) WITHOUT ROWID;"
    "CREATE TABLE samples ("
    "  step INTEGER, queue TEXT, started INTEGER, ended INTEGER NOT NULL,"
    "  guaranteed_cpus INTEGER, guaranteed_memory INTEGER, guaranteed_gpus INTEGER,"
    "  used_cpus INTEGER, used_memory INTEGER, used_gpus INTEGER,"
    "  borrowed_cpus INTEGER, borrowed_memory INTEGER, borrowed_gpus INTEGER,"
    "  outside_cpus INTEGER, outside_memory INTEGER, outside_gpus INTEGER,"
    "  waiting_cpus INTEGER, waiting_memory INTEGER, waiting_gpus INTEGER,"
    "  n_reclaims INTEGER, n_suspensions INTEGER, n_missed_deadlines INTEGER,"
    "  PRIMARY KEY (step, queue, started)) WITHOUT ROWID;"
    "CREATE TABLE spans ("
    "  job INTEGER, task INTEGER, first_started INTEGER, last_ended INTEGER, accounts TEXT,"
    "  UNIQUE (job, task));"
    "INSERT INTO spans (job, task) VALUES (0, 0);"
    "CREATE TRIGGER attempt_written AFTER INSERT ON attempts BEGIN"
    "  UPDATE spans SET accounts = NULL WHERE accounts NOT NULL AND rowid = (SELECT rowid FROM "
    "spans"
    "  WHERE (job, task) <= (new.job, new.task) ORDER BY job DESC, task DESC LIMIT 1); END;"
    "CREATE TRIGGER attempt_deleted AFTER DELETE ON attempts BEGIN"
    "  UPDATE spans SET accounts = NULL WHERE accounts NOT NULL AND rowid = (SELECT rowid FROM "
    "spans"
    "  WHERE (job, task) <= (old.job, old.task) ORDER BY job DESC, task DESC LIMIT 1); END;",
};

enum {
    SCHEMA_VERSION = ARRAY_SIZE(migrations)
};

static int read_integer(sqlite3 *db, const char *sql, int *ret_value) {
    sqlite3_stmt *statement = NULL;
    int code = sqlite3_prepare_v2(db, sql, -1, &statement, NULL);
    if (code == SQLITE_OK)
        code = sqlite3_step(statement);
    *ret_value = code == SQLITE_ROW ? sqlite3_column_int(statement, 0) : 0;
    sqlite3_finalize(statement);
    return code == SQLITE_ROW ? 0 : -EIO;
}

static int migrate(sqlite3 *db, int version) {
    char finish[128];
    (void)snprintf(finish, sizeof(finish),
                   "PRAGMA application_id = %d; PRAGMA user_version = %d; COMMIT", APPLICATION_ID,
                   SCHEMA_VERSION);
    int code = sqlite3_exec(db, "BEGIN IMMEDIATE", NULL, NULL, NULL);
    for (; code == SQLITE_OK && version < SCHEMA_VERSION; version++)
        code = sqlite3_exec(db, migrations[version], NULL, NULL, NULL);
    return code == SQLITE_OK ? sqlite3_exec(db, finish, NULL, NULL, NULL) : code;
}

int schema_prepare(sqlite3 *db, const char *path) {
    int application_id;
    int version;
    int n_objects;
    if (read_integer(db, "PRAGMA application_id", &application_id) < 0 ||
        read_integer(db, "PRAGMA user_version", &version) < 0 ||
        read_integer(db, "SELECT count(*) FROM sqlite_master", &n_objects) < 0) {
        log_message(LOG_ERR, "Cannot read %s: %s.", path, sqlite3_errmsg(db));
        const int code = sqlite3_errcode(db);
        return code == SQLITE_CORRUPT || code == SQLITE_NOTADB ? -EBADMSG : -EIO;
    }

    const bool is_empty = application_id == 0 && version == 0 && n_objects == 0;
    if (!is_empty && (application_id != APPLICATION_ID || version < 1)) {
        log_message(LOG_ERR, "%s is not a capsched database.", path);
        return -EBADMSG;
    }
    if (version > SCHEMA_VERSION) {
        log_message(LOG_ERR,
                    "%s is from a newer capsched: its format is version %d, and this one reads up "
                    "to %d. It was left as it is. Install the newer capsched again, or restore a "
                    "backup from before the upgrade.",
                    path, version, SCHEMA_VERSION);
        return -EPROTONOSUPPORT;
    }

    int code = sqlite3_exec(db,
                            "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL;"
                            "PRAGMA cache_size = -1024; PRAGMA journal_size_limit = 8388608",
                            NULL, NULL, NULL);
    if (code == SQLITE_OK && version < SCHEMA_VERSION)
        code = migrate(db, version);
    if (code != SQLITE_OK) {
        log_message(LOG_ERR, "Cannot set up %s: %s.", path, sqlite3_errmsg(db));
        return -EIO;
    }
    return 0;
}
