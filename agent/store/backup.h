/* A backup is a copy of the database, followed by a line with the copy's checksum, which SQLite
 * passes over. A copy that sqlite3 made has no such line, and only its structure can be checked.
 *
 * A restore has two steps, so that it outlasts a crash. The backup is checked and becomes
 * BACKUP_STAGED_FILE. The agent then starts afresh, and takes the jobs from that file. */
#pragma once

#include "agent/store/reader.h"

#define BACKUP_STAGED_FILE "restore.db"

/* Settings that say where a database's jobs are from, and where they are going. */
#define SETTING_BACKUP_ID "backup"          /* in a staged file */
#define SETTING_TAKEN_PREFIX "taken from "  /* before an id; see struct taken */
#define SETTING_LOG_POSITION "log-position" /* only a cluster's copy has it */
#define SETTING_SAVES "saves"               /* see agent/controller/stamp.h */
#define SAVES_RESTORED "restored"

struct backup_id {
    char text[40];
};

/* How far a database has got with the jobs of another. */
struct taken {
    bool has_begun;
    job_id_t offset;   /* that was added to their ids */
    job_id_t next_job; /* the history from here on is still to come; 0 if all is there */
};

struct taken backup_read_taken(struct store_reader *reader, const char *id);
int backup_put_taken(struct store_batch *batch, const char *id, struct taken taken);
/* False if there is no such setting. */
bool backup_read_id(struct store_reader *reader, const char *setting, struct backup_id *ret_id);
bool backup_is_of_cluster(struct store_reader *reader);

/* These two block, use a file in `state_directory`, and run one at a time. A failure may come with
 * a sentence, which the caller frees. */

/* Replaces the contents of `fd`, a regular file. */
int backup_write(struct store_reader *reader, const char *state_directory, int fd,
                 char **ret_failure);
/* Checks the backup in `fd`, for the database of `reader`. -EBADMSG if it cannot be used. */
int backup_receive(struct store_reader *reader, const char *state_directory, int fd,
                   bool is_for_cluster, struct backup_id *ret_id, char **ret_failure);
/* One of these follows a backup_receive() that has succeeded. */
int backup_stage_received(const char *state_directory);
void backup_drop_received(const char *state_directory);

bool backup_is_staged(const char *state_directory);
/* Both need the staged file to be closed. The first replaces STORE_FILE, which must be too. */
int backup_install_staged(const char *state_directory);
int backup_drop_staged(const char *state_directory);
