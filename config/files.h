/* A configuration as text: its file and then its drop-ins, as they were when they were read. */
#pragma once

#include "config/config.h"

struct config_file {
    char *path;
    char *text; /* with a NUL after its `size` bytes; NULL if it could not be read */
    size_t size;
    int error; /* why it could not, as a negative errno */
};

struct config_files {
    struct config_file *items;
    size_t count;
    size_t capacity;
};

void config_files_cleanup(struct config_files *files);

/* Copies the path and the text. */
int config_files_add(struct config_files *files, const char *path, const char *text, size_t size);
/* Adds `path`, then the .conf files of `path`.d in name order. `path` is NULL for the default,
 * which alone may be missing. A file that cannot be read is added with its error, so the only
 * failure is -ENOMEM. */
int config_files_read(struct config_files *files, const char *path);

/* Returns 0, -EINVAL with the errors in `ret_report`, or -ENOMEM. The caller clears the report in
 * every case. */
int config_parse_files(const struct config_files *files, const struct config_options *options,
                       struct config **ret_config, struct config_report *ret_report);
/* Adds a warning for each user and group in valid files that the name service does not know. This
 * BLOCKS, for a few seconds at most. */
int config_check_people(const struct config_files *files, char ***warnings);
