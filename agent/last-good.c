/* One file, so that one rename replaces it, and plain text, so that an admin can read it:
 *
 *     ## 14 bytes of /etc/capsched.conf
 *     (those bytes, and a newline)
 *     ## 80 bytes of /etc/capsched.conf.d/gpus.conf
 *     (those bytes, and a newline)
 *     ## end
 */
#include "agent/last-good.h"

#include "base/file.h"
#include "base/text.h"

#include <fcntl.h>
#include <stdio.h>

#define NEW_NAME LAST_GOOD_NAME ".new"
#define MARK "## "
#define AFTER_SIZE " bytes of "
#define END_LINE MARK "end\n"

/* NULL without memory. */
static char *join_files(const struct config_files *files) {
    AUTO_FREE char *text = NULL;
    size_t size = 0;
    FILE *out = open_memstream(&text, &size);
    if (!out)
        return NULL;
    bool is_whole = true;
    for (size_t i = 0; is_whole && i < files->count; i++) {
        const struct config_file *file = &files->items[i];
        AUTO_FREE char *path = text_escape(file->path);
        is_whole = path &&
                   fprintf(out, MARK "%zu" AFTER_SIZE "%s\n%s\n", file->size, path, file->text) > 0;
    }
    is_whole = is_whole && fputs(END_LINE, out) != EOF;
    return fclose(out) == 0 && is_whole ? MOVE(text) : NULL;
}

static int replace_copy(int directory_fd, const char *text) {
    AUTO_FREE char *old = NULL;
    if (file_read(directory_fd, LAST_GOOD_NAME, strlen(text), &old, NULL) == 0 &&
        text_equal(old, text))
        return 0;
    AUTO_CLOSE int fd =
        openat(directory_fd, NEW_NAME, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);
    const int r = fd < 0 ? -errno : file_write_all(fd, text, strlen(text));
    if (r < 0)
        return r;
    if (fsync(fd) < 0 || renameat(directory_fd, NEW_NAME, directory_fd, LAST_GOOD_NAME) < 0 ||
        fsync(directory_fd) < 0)
        return -errno;
    return 0;
}

int last_good_save(const char *state_directory, const struct config_files *files) {
    AUTO_CLOSE int directory_fd = open(state_directory, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (directory_fd < 0)
        return -errno;
    AUTO_FREE char *text = join_files(files);
    const int r = text ? replace_copy(directory_fd, text) : -ENOMEM;
    if (r < 0) {
        (void)unlinkat(directory_fd, NEW_NAME, 0);
        (void)unlinkat(directory_fd, LAST_GOOD_NAME, 0);
    }
    return r;
}

/* Moves `*next` past the file that begins there. */
static int take_file(char **next, struct config_files *files) {
    const char *number = text_after(*next, MARK);
    char *newline = strchr(*next, '\n');
    if (!number || !newline)
        return -EBADMSG;
    *newline = '\0';
    char *after_number;
    const size_t size = strtoul(number, &after_number, 10);
    const char *path = text_after(after_number, AFTER_SIZE);
    char *text = newline + 1;
    if (!path || size >= strlen(text) || text[size] != '\n')
        return -EBADMSG;
    *next = text + size + 1;
    return config_files_add(files, path, text, size);
}

int last_good_load(const char *state_directory, struct config_files *files) {
    AUTO_FREE char *path = text_format("%s/" LAST_GOOD_NAME, state_directory);
    AUTO_FREE char *text = NULL;
    int r = path ? file_read(AT_FDCWD, path, SIZE_MAX, &text, NULL) : -ENOMEM;
    for (char *next = text; r == 0 && (files->count == 0 || !text_equal(next, END_LINE));)
        r = take_file(&next, files);
    return r;
}
