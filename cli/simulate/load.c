/* A workload's file. zlib reads both plain and gzipped ones. */
#include "base/array.h"
#include "base/text.h"
#include "cli/format/library.h"
#include "cli/format/output.h"
#include "cli/simulate/workload.h"

#include <fcntl.h>
#include <zlib.h>

#define WORKLOAD_FILE_BYTES_MAX (2 * GIB)

enum {
    CHUNK_BYTES = 256 * 1024
};

#define ZLIB_FUNCTIONS(F, table)                                                                   \
    F(table, gzdopen)                                                                              \
    F(table, gzread)                                                                               \
    F(table, gzerror)                                                                              \
    F(table, gzclose)
DEFINE_LIBRARY(zlib, ZLIB_FUNCTIONS);

/* Returns why it failed, or NULL. The caller frees the text in either case. */
static const char *read_all(gzFile file, char **text, size_t *size) {
    size_t capacity = 0;
    int length;
    do {
        if (*size > WORKLOAD_FILE_BYTES_MAX)
            return scratch_format("it is larger than %s; split it",
                                  format_size(WORKLOAD_FILE_BYTES_MAX).text);
        must_succeed(ARRAY_RESERVE(*text, capacity, *size + CHUNK_BYTES + 1));
        length = zlib.gzread(file, *text + *size, CHUNK_BYTES);
        *size += (size_t)MAX(length, 0);
    } while (length > 0);
    (*text)[*size] = '\0';

    const int saved_errno = errno;
    int error;
    (void)zlib.gzerror(file, &error);
    if (error == Z_OK)
        return NULL;
    return error == Z_ERRNO ? strerror(saved_errno) : "its compressed data is damaged or cut short";
}

struct workload *workload_load(const char *path) {
    if (!library_load("libz.so.1", zlib_functions, ARRAY_SIZE(zlib_functions)))
        return NULL;
    const int fd =
        text_equal(path, "-") ? dup(STDIN_FILENO) : open(path, O_RDONLY | O_CLOEXEC | O_NOCTTY);
    if (fd < 0) {
        (void)print_failure("Cannot read %s: %s.", path, strerror(errno));
        return NULL;
    }
    gzFile file = must(zlib.gzdopen(fd, "r"));
    AUTO_FREE char *text = NULL;
    size_t size = 0;
    const char *why = read_all(file, &text, &size);
    (void)zlib.gzclose(file);
    if (why) {
        (void)print_failure("Cannot read %s: %s.", path, why);
        return NULL;
    }

    struct workload *workload = workload_parse(path, text, size);
    if (!*workload->cause)
        return workload;
    if (workload->line > 0)
        (void)print_failure("%s:%zu: %s", path, workload->line, workload->cause);
    else
        (void)print_failure("%s: %s", path, workload->cause);
    workload_free(workload);
    return NULL;
}
