#include "cli/verbs/log-files.h"

#include "base/text.h"
#include "cli/format/output.h"
#include "cli/format/values.h"

#include <fcntl.h>
#include <sys/stat.h>

enum {
    CHUNK_BYTES = 64 * 1024,
};

void log_files_clear(struct log_files *files) {
    json_decref(files->offsets);
    json_decref(files->awaited);
    free(files->last_path);
}

static void print_heading(struct log_files *files, const char *path, FILE *stream) {
    if (!files->has_headings || (files->last_path && text_equal(files->last_path, path)))
        return;
    (void)fprintf(stream, "%s==> %s <==\n", files->last_path ? "\n" : "",
                  scratch_keep(text_escape(path)));
    free(files->last_path);
    files->last_path = must(strdup(path));
}

/* `text` has a NUL at `length`, and may have others before it. */
static void write_escaped(char *text, size_t length, FILE *stream) {
    for (const char *end = text + length; text < end;) {
        const size_t span = strcspn(text, "\n\t");
        const char separator = text[span];
        text[span] = '\0';
        AUTO_FREE char *escaped = must(text_escape(text));
        (void)fputs(escaped, stream);
        if (separator)
            (void)fputc(separator, stream);
        text += span + 1;
    }
}

/* Stops at the size that the file had, or a fast writer would keep the other files waiting. */
static int copy_range(int fd, const struct stat *status, off_t *offset, FILE *stream) {
    /* Another user's file is escaped, so that it cannot send control sequences to this terminal. */
    const bool must_escape = status->st_uid != geteuid() && isatty(fileno(stream));
    char chunk[CHUNK_BYTES + 1];
    while (*offset < status->st_size && !ferror(stream)) {
        const ssize_t length = pread(fd, chunk, CHUNK_BYTES, *offset);
        if (length <= 0)
            return length < 0 ? -errno : 0;
        chunk[length] = '\0';
        if (must_escape)
            write_escaped(chunk, (size_t)length, stream);
        else
            (void)fwrite(chunk, 1, (size_t)length, stream);
        *offset += length;
    }
    return 0;
}

/* The offset at which the last lines begin, or a negative errno. It reads backward, since a log may
 * be huge. */
static off_t find_last_lines(int fd, off_t size, int64_t n_lines) {
    if (n_lines == 0)
        return size;
    char chunk[CHUNK_BYTES];
    /* A final newline begins no line. */
    for (off_t end = size - 1; end > 0; end -= CHUNK_BYTES) {
        const off_t begin = MAX(end - CHUNK_BYTES, 0);
        const ssize_t length = pread(fd, chunk, (size_t)(end - begin), begin);
        if (length < 0)
            return -errno;
        for (ssize_t i = length; i > 0; i--)
            if (chunk[i - 1] == '\n' && --n_lines == 0)
                return begin + i;
    }
    return 0;
}

static int copy_file(struct log_files *files, const char *path, off_t *offset, FILE *stream) {
    /* Merely opening a FIFO or a device can disturb it. */
    struct stat status;
    if (stat(path, &status) < 0)
        return -errno;
    if (!S_ISREG(status.st_mode))
        return -ESPIPE;
    AUTO_CLOSE int fd = open(path, O_RDONLY | O_CLOEXEC | O_NOCTTY | O_NONBLOCK);
    if (fd < 0 || fstat(fd, &status) < 0)
        return -errno;
    if (status.st_size < *offset)
        *offset = 0;
    if (*offset == 0 && files->n_last_lines >= 0)
        *offset = find_last_lines(fd, status.st_size, files->n_last_lines);
    if (*offset < 0)
        return (int)*offset;
    if (status.st_size > *offset)
        print_heading(files, path, stream);
    const int r = copy_range(fd, &status, offset, stream);
    (void)fflush(stream);
    return r;
}

static const char *advice_for(int error, const char *node) {
    if (error == -ENOENT && node)
        return scratch_format("It is not here. The task ran on node %s, so look there", node);
    switch (-error) {
    case ESPIPE:
        return "It is no regular file, so nothing was kept";
    case EACCES:
        return "Permission denied. Ask the job's owner for access";
    case ENOENT:
        return "It was removed or never made. See 'capsched show'";
    default:
        return strerror(-error);
    }
}

void log_files_copy(struct log_files *files, const json_t *path, FILE *stream,
                    struct log_source source) {
    const char *key = json_string_value(path);
    if (!key || json_is_null(json_object_get(files->offsets, key)))
        return;
    off_t offset = (off_t)member_integer(files->offsets, key);
    const int r = copy_file(files, show_json(path), &offset, stream);
    if (r == -ENOENT && source.may_be_missing) {
        if (source.node && source.is_overdue && !json_object_get(files->awaited, key)) {
            print_note("%s is not here: the task runs on node %s. Waiting for it to appear.",
                       show_json(path), source.node);
            (void)json_object_set_new(files->awaited, key, json_true());
        }
        return;
    }
    (void)json_object_set_new(files->offsets, key, r < 0 ? json_null() : json_integer(offset));
    if (r < 0) {
        print_note("Cannot read %s: %s.", show_json(path), advice_for(r, source.node));
        files->has_failed = true;
    }
}
