#include "agent/store/backup.h"

#include "agent/store/private.h"
#include "base/file.h"
#include "base/hash.h"
#include "base/text.h"

#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <sys/stat.h>
#include <sys/statvfs.h>

#define SCRATCH_FILE "backup.tmp"
#define TRAILER_PREFIX "\ncapsched backup "
/* The copy must not take the room that the running agent needs for its own writes. */
#define SPARE_BYTES (16 * MIB)

enum {
    CHECKSUM_DIGITS = 16,
    TRAILER_BYTES = sizeof(TRAILER_PREFIX) - 1 + CHECKSUM_DIGITS + 1,
    BLOCK_BYTES = 64 * 1024, /* the checksum depends on it */
    PAGE_BYTES_MIN = 512,
};

static void close_database(sqlite3 *db) {
    (void)sqlite3_close(db);
}

DEFINE_AUTO(sqlite3 *, close_database);

/* ---- Settings ---- */

struct taken backup_read_taken(struct store_reader *reader, const char *id) {
    char name[sizeof(SETTING_TAKEN_PREFIX) + sizeof(struct backup_id)];
    (void)snprintf(name, sizeof(name), SETTING_TAKEN_PREFIX "%s", id);
    AUTO(store_cursor_end) struct store_cursor cursor = store_select_setting(reader, name);
    struct setting_row row;
    if (!store_next(&cursor, &row))
        return (struct taken){0};
    char *rest;
    const job_id_t offset = strtoll(row.value, &rest, 10);
    return (struct taken){true, offset, strtoll(rest, NULL, 10)};
}

int backup_put_taken(struct store_batch *batch, const char *id, struct taken taken) {
    AUTO_FREE char *name = text_format(SETTING_TAKEN_PREFIX "%s", id);
    AUTO_FREE char *value = text_format("%" PRId64 " %" PRId64, taken.offset, taken.next_job);
    return name && value
               ? store_batch_put(batch, TABLE_SETTINGS, &(struct setting_row){name, value})
               : -ENOMEM;
}

bool backup_read_id(struct store_reader *reader, const char *setting, struct backup_id *ret_id) {
    AUTO(store_cursor_end) struct store_cursor cursor = store_select_setting(reader, setting);
    struct setting_row row;
    const bool exists = store_next(&cursor, &row);
    (void)snprintf(ret_id->text, sizeof(ret_id->text), "%s", exists ? row.value : "");
    return exists;
}

bool backup_is_of_cluster(struct store_reader *reader) {
    return backup_read_id(reader, SETTING_LOG_POSITION, &(struct backup_id){0});
}

/* ---- Files ---- */

struct path {
    char text[PATH_MAX];
};

static struct path path_of(const char *directory, const char *file, const char *suffix) {
    struct path path;
    (void)snprintf(path.text, sizeof(path.text), "%s/%s%s", directory, file, suffix);
    return path;
}

static int remove_file(struct path path) {
    return unlink(path.text) < 0 && errno != ENOENT ? -errno : 0;
}

/* SQLite would apply a log that was left behind to the next database of that name. */
static int remove_logs(const char *directory, const char *file) {
    const int r = remove_file(path_of(directory, file, "-wal"));
    return r < 0 ? r : remove_file(path_of(directory, file, "-shm"));
}

static int remove_database(const char *directory, const char *file) {
    const int r = remove_file(path_of(directory, file, ""));
    return r < 0 ? r : remove_logs(directory, file);
}

static int sync_path(const char *path) {
    AUTO_CLOSE int fd = open(path, O_RDONLY | O_CLOEXEC);
    return fd < 0 || fsync(fd) < 0 ? -errno : 0;
}

static int replace_database(const char *directory, const char *file, const char *by) {
    int r = remove_logs(directory, file);
    if (r == 0)
        r = sync_path(path_of(directory, by, "").text);
    if (r == 0 && rename(path_of(directory, by, "").text, path_of(directory, file, "").text) < 0)
        r = -errno;
    if (r == 0)
        r = remove_logs(directory, by);
    return r < 0 ? r : sync_path(directory);
}

/* Returns its descriptor. */
static int make_scratch(const char *directory, int64_t size_bytes, char **ret_failure) {
    struct statvfs space;
    int r = remove_database(directory, SCRATCH_FILE);
    if (r == 0 && statvfs(directory, &space) < 0)
        r = -errno;
    if (r != 0)
        return r;
    if (space.f_blocks > 0 &&
        (int64_t)(space.f_bavail * space.f_frsize) < size_bytes + SPARE_BYTES) {
        *ret_failure = text_format("This needs %s free in %s for a while, and there is less.",
                                   format_size(size_bytes + SPARE_BYTES).text, directory);
        return -ENOSPC;
    }
    const int fd = open(path_of(directory, SCRATCH_FILE, "").text,
                        O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    return fd < 0 ? -errno : fd;
}

static int read_at(int fd, char *buffer, size_t size, off_t offset) {
    const ssize_t length = pread(fd, buffer, size, offset);
    return length < 0 ? -errno : (size_t)length == size ? 0 : -EIO;
}

static int copy(int from, int to, off_t size_bytes, struct backup_id *ret_checksum) {
    AUTO_FREE char *block = malloc(BLOCK_BYTES);
    uint64_t sum = 0;
    int r = block ? 0 : -ENOMEM;
    for (off_t offset = 0; r == 0 && offset < size_bytes; offset += BLOCK_BYTES) {
        const size_t length = (size_t)MIN(size_bytes - offset, BLOCK_BYTES);
        r = read_at(from, block, length, offset);
        if (r != 0)
            break;
        sum = hash_u64(sum) ^ hash_bytes(block, length);
        r = file_write_all(to, block, length);
    }
    (void)snprintf(ret_checksum->text, sizeof(ret_checksum->text), "%016" PRIx64, sum);
    return r;
}

static int open_scratch(const char *directory, sqlite3 **ret_db) {
    return sqlite3_open_v2(path_of(directory, SCRATCH_FILE, "").text, ret_db,
                           SQLITE_OPEN_READWRITE | SQLITE_OPEN_NOMUTEX, NULL);
}

/* 0 if the query fails. */
static int64_t read_integer(sqlite3 *db, const char *sql) {
    sqlite3_stmt *statement = NULL;
    const bool has_row = sqlite3_prepare_v2(db, sql, -1, &statement, NULL) == SQLITE_OK &&
                         sqlite3_step(statement) == SQLITE_ROW;
    const int64_t value = has_row ? sqlite3_column_int64(statement, 0) : 0;
    sqlite3_finalize(statement);
    return value;
}

/* ---- Making one ---- */

static int copy_database(sqlite3 *source, const char *directory, char **ret_failure) {
    AUTO(close_database) sqlite3 *db = NULL;
    int code = open_scratch(directory, &db);
    if (code == SQLITE_OK)
        code = sqlite3_exec(db, "PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF", NULL, NULL,
                            NULL);
    sqlite3_backup *backup =
        code == SQLITE_OK ? sqlite3_backup_init(db, "main", source, "main") : NULL;
    code = backup ? sqlite3_backup_step(backup, -1) : sqlite3_errcode(db);
    (void)sqlite3_backup_finish(backup);
    if (code == SQLITE_DONE)
        return 0;
    *ret_failure = text_format("Cannot copy the database: %s.", sqlite3_errstr(code));
    return -EIO;
}

/* Pages are copied unread, so damage would otherwise go unnoticed until the backup is needed. */
static bool is_sound(sqlite3 *db) {
    return read_integer(db, "SELECT integrity_check = 'ok' FROM pragma_integrity_check") == 1;
}

static int send_scratch(int scratch, int fd, char **ret_failure) {
    struct stat status;
    struct backup_id checksum = {""};
    int r = fstat(scratch, &status) < 0 || ftruncate(fd, 0) < 0 || lseek(fd, 0, SEEK_SET) < 0
                ? -errno
                : copy(scratch, fd, status.st_size, &checksum);
    if (r == 0 && (dprintf(fd, TRAILER_PREFIX "%s\n", checksum.text) < 0 || fsync(fd) < 0))
        r = -errno;
    if (r < 0)
        *ret_failure = text_format("Cannot write the backup: %s.", strerror(-r));
    return r;
}

int backup_write(struct store_reader *reader, const char *state_directory, int fd,
                 char **ret_failure) {
    sqlite3 *db = store_reader_database(reader);
    if (!is_sound(db)) {
        *ret_failure = strdup("The database is damaged, so a backup of it could not be restored. "
                              "Keep the earlier ones.");
        return -EIO;
    }
    const int64_t size_bytes =
        read_integer(db, "PRAGMA page_count") * read_integer(db, "PRAGMA page_size");
    AUTO_CLOSE int scratch = make_scratch(state_directory, size_bytes, ret_failure);
    int r = scratch < 0 ? scratch : copy_database(db, state_directory, ret_failure);
    if (r == 0)
        r = send_scratch(scratch, fd, ret_failure);
    backup_drop_received(state_directory);
    return r;
}

/* ---- Reading one ---- */

static int refuse(char **ret_failure, const char *sentence) {
    *ret_failure = strdup(sentence);
    return -EBADMSG;
}

static int copy_in(int fd, const char *directory, struct backup_id *ret_id, char **ret_failure) {
    static const char magic[] = "SQLite format 3";
    char start[sizeof(magic)];
    char trailer[TRAILER_BYTES + 1] = "";
    struct stat status;
    if (fstat(fd, &status) < 0)
        return -errno;
    int r = status.st_size < PAGE_BYTES_MIN ? 0 : read_at(fd, start, sizeof(start), 0);
    if (r != 0)
        return r;
    if (status.st_size < PAGE_BYTES_MIN || memcmp(start, magic, sizeof(magic)) != 0)
        return refuse(ret_failure, "That file is not a backup of capsched.");

    const off_t size_bytes = status.st_size - status.st_size % PAGE_BYTES_MIN;
    const bool has_trailer = size_bytes < status.st_size;
    if (status.st_size - size_bytes == TRAILER_BYTES)
        r = read_at(fd, trailer, TRAILER_BYTES, size_bytes);
    AUTO_CLOSE int scratch = r < 0 ? r : make_scratch(directory, size_bytes, ret_failure);
    r = scratch < 0 ? scratch : copy(fd, scratch, size_bytes, ret_id);
    const char *checksum = text_after(trailer, TRAILER_PREFIX);
    if (r == 0 && has_trailer && (!checksum || !text_after(checksum, ret_id->text)))
        return refuse(ret_failure, "The backup is damaged or cut short: its checksum is wrong.");
    return r;
}

static int check(sqlite3 *db, sqlite3 *own, bool is_for_cluster, char **ret_failure) {
    if (!is_sound(db))
        return refuse(ret_failure,
                      "The backup is damaged or cut short: SQLite cannot read all of it.");
    const int64_t version = read_integer(db, "PRAGMA user_version");
    const int64_t own_version = read_integer(own, "PRAGMA user_version");
    if (version < 1 ||
        read_integer(db, "PRAGMA application_id") != read_integer(own, "PRAGMA application_id"))
        return refuse(ret_failure, "That file is a database, but not one of capsched.");
    if (version > own_version) {
        *ret_failure =
            text_format("The backup is from a newer capsched: its format is version "
                        "%" PRId64 ", and this one reads up to %" PRId64 ". Upgrade first.",
                        version, own_version);
        return -EBADMSG;
    }
    /* One machine runs jobs under their owners' numbers, which a cluster takes from any node. */
    if (!is_for_cluster &&
        read_integer(db, "SELECT 1 FROM settings WHERE name = '" SETTING_LOG_POSITION "'"))
        return refuse(ret_failure, "The backup is of a cluster, and this machine is in none. Set "
                                   "up [cluster] first; one node is enough.");
    return 0;
}

static int label(sqlite3 *db, const struct backup_id *id, char **ret_failure) {
    AUTO_FREE char *sql =
        text_format("REPLACE INTO settings VALUES ('" SETTING_BACKUP_ID "', '%s'),"
                    " ('" SETTING_TAKEN_PREFIX "%s', '0 0'),"
                    " ('" SETTING_SAVES "', '" SAVES_RESTORED "');"
                    "PRAGMA wal_checkpoint(TRUNCATE)",
                    id->text, id->text);
    if (!sql)
        return -ENOMEM;
    if (sqlite3_exec(db, sql, NULL, NULL, NULL) == SQLITE_OK)
        return 0;
    *ret_failure = text_format("Cannot take in the backup: %s.", sqlite3_errmsg(db));
    return -EIO;
}

int backup_receive(struct store_reader *reader, const char *state_directory, int fd,
                   bool is_for_cluster, struct backup_id *ret_id, char **ret_failure) {
    sqlite3 *db = NULL;
    int r = copy_in(fd, state_directory, ret_id, ret_failure);
    if (r == 0 && open_scratch(state_directory, &db) != SQLITE_OK)
        r = -EIO;
    if (r == 0)
        r = check(db, store_reader_database(reader), is_for_cluster, ret_failure);
    if (r == 0)
        r = label(db, ret_id, ret_failure);
    close_database(db);
    if (r < 0)
        backup_drop_received(state_directory);
    return r;
}

int backup_stage_received(const char *state_directory) {
    return replace_database(state_directory, BACKUP_STAGED_FILE, SCRATCH_FILE);
}

void backup_drop_received(const char *state_directory) {
    (void)remove_database(state_directory, SCRATCH_FILE); /* the next use tries again */
}

bool backup_is_staged(const char *state_directory) {
    return access(path_of(state_directory, BACKUP_STAGED_FILE, "").text, F_OK) == 0;
}

int backup_install_staged(const char *state_directory) {
    return replace_database(state_directory, STORE_FILE, BACKUP_STAGED_FILE);
}

int backup_drop_staged(const char *state_directory) {
    return remove_database(state_directory, BACKUP_STAGED_FILE);
}
