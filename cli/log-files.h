/* Copies tasks' output files to the standard streams, each from where it left off. The files are
 * opened with the caller's own rights: the agent only names them. */
#pragma once

#include "base/json.h"

struct log_files {
    json_t *offsets;   /* by path; null for a file that cannot be read */
    char *last_path;   /* the file that the last heading named */
    bool has_headings; /* for the files of several tasks */
    bool has_failed;
};

void log_files_clear(struct log_files *files);

/* `may_be_missing` is for a task that has yet to open the file. */
void log_files_copy(struct log_files *files, const json_t *path, FILE *stream, bool may_be_missing);
