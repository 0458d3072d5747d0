/* The end of a task's output, for a notice. */
#pragma once

enum {
    QUOTE_BYTES_MAX = 4096 /* which any pipe takes without a reader */
};

/* Writes the file's last lines, each escaped and indented, or a sentence on why not. It can hang,
 * and must be called with the identity of the file's owner. */
void quote_file_end(const char *path, int output_fd);
