#include "agent/keeper/quote.h"

#include "base/cleanup.h"
#include "base/file.h"
#include "base/text.h"

#include <fcntl.h>
#include <stdio.h>
#include <sys/stat.h>

enum {
    READ_BYTES = 16 * 1024,
    LINES_MAX = 20,
    LINE_BYTES_MAX = 200, /* escaped, it is still within the 998 that a mail's line may have */
};

/* As a terminal would show it, so that a progress bar appears once. NULL without memory. */
static char *quote_line(char *line) {
    size_t length = strlen(line);
    while (length > 0 && line[length - 1] == '\r')
        line[--length] = '\0';
    const char *last_return = strrchr(line, '\r');
    const char *shown = last_return ? last_return + 1 : line;
    AUTO_FREE char *cut = strndup(shown, LINE_BYTES_MAX);
    AUTO_FREE char *escaped = cut ? text_escape(cut) : NULL;
    return escaped ? text_format("    %s%s\n", escaped, shown[strlen(cut)] ? "..." : "") : NULL;
}

static void write_last_lines(char *text, size_t length, int output_fd) {
    for (size_t i = 0; i < length; i++)
        if (text[i] == '\0' || text[i] == '\t')
            text[i] = ' ';
    text[length - (text[length - 1] == '\n')] = '\0';
    char quote[QUOTE_BYTES_MAX];
    size_t start = sizeof quote;
    for (int count = 0; count < LINES_MAX; count++) {
        char *newline = strrchr(text, '\n');
        AUTO_FREE char *line = quote_line(newline ? newline + 1 : text);
        const size_t bytes = line ? strlen(line) : 0;
        if (!line || bytes > start)
            break;
        start -= bytes;
        // NOLINTNEXTLINE(bugprone-not-null-terminated-result): it is written by its length
        memcpy(quote + start, line, bytes);
        if (!newline)
            break;
        *newline = '\0';
    }
    (void)file_write_all(output_fd, quote + start, sizeof quote - start);
}

/* Opening a FIFO or a device has effects, so the kind is looked at first. */
void quote_file_end(const char *path, int output_fd) {
    struct stat status;
    const bool is_there = stat(path, &status) == 0;
    if (is_there && !S_ISREG(status.st_mode)) {
        (void)dprintf(output_fd, "It is not a regular file.\n");
        return;
    }
    AUTO_CLOSE int fd = is_there ? open(path, O_RDONLY | O_NONBLOCK | O_NOCTTY | O_CLOEXEC) : -1;
    char text[READ_BYTES + 1];
    const off_t size = fd < 0 || fstat(fd, &status) < 0 ? -1 : status.st_size;
    const off_t wanted = MIN(size, (off_t)READ_BYTES);
    const ssize_t length = size < 0 ? -1 : pread(fd, text, (size_t)wanted, size - wanted);
    if (length < 0)
        (void)dprintf(output_fd, "It cannot be read from here: %s.\n", strerror(errno));
    else if (length == 0)
        (void)dprintf(output_fd, "It is empty.\n");
    else
        write_last_lines(text, (size_t)length, output_fd);
}
