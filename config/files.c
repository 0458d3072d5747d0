#include "config/files.h"

#include "base/array.h"
#include "base/file.h"
#include "base/text.h"

#include <dirent.h>
#include <fcntl.h>
#include <sys/stat.h>

void config_files_cleanup(struct config_files *files) {
    for (size_t i = 0; i < files->count; i++) {
        free(files->items[i].path);
        free(files->items[i].text);
    }
    free(files->items);
    *files = (struct config_files){0};
}

/* Takes `text` over, also when it fails. */
static int append(struct config_files *files, const char *path, char *text, size_t size,
                  int error) {
    char *copy = error == -ENOMEM ? NULL : strdup(path);
    if (!copy || ARRAY_RESERVE(files->items, files->capacity, files->count + 1) < 0) {
        free(copy);
        free(text);
        return -ENOMEM;
    }
    files->items[files->count++] = (struct config_file){copy, text, size, error};
    return 0;
}

int config_files_add(struct config_files *files, const char *path, const char *text, size_t size) {
    char *copy = malloc(size + 1);
    if (!copy)
        return -ENOMEM;
    *(char *)mempcpy(copy, text, size) = '\0';
    return append(files, path, copy, size, 0);
}

/* A link whose target is missing, as on a file system that is not mounted yet, is not absent but an
 * error. Otherwise the defaults would replace queues and ACLs that somebody has written. */
static bool is_absent(const char *path) {
    struct stat status;
    return lstat(path, &status) < 0;
}

static int read_file(struct config_files *files, const char *path, bool may_be_absent) {
    char *text = NULL;
    size_t size = 0;
    const int r = file_read(AT_FDCWD, path, CONFIG_FILE_BYTES_MAX, &text, &size);
    if (r == -ENOENT && may_be_absent && is_absent(path))
        return config_files_add(files, path, "", 0);
    return append(files, path, text, size, r);
}

static int is_drop_in(const struct dirent *entry) {
    const char *suffix = strrchr(entry->d_name, '.');
    return entry->d_name[0] != '.' && suffix && text_equal(suffix, ".conf");
}

/* Not alphasort(), whose order depends on the locale. */
static int compare_names(const struct dirent **a, const struct dirent **b) {
    return strcmp((*a)->d_name, (*b)->d_name);
}

static int read_drop_ins(struct config_files *files, const char *path) {
    AUTO_FREE char *directory = text_format("%s.d", path);
    if (!directory)
        return -ENOMEM;
    struct dirent **entries;
    const int count = scandir(directory, &entries, is_drop_in, compare_names);
    if (count < 0) {
        const int error = -errno;
        const bool has_none = error == -ENOTDIR || (error == -ENOENT && is_absent(directory));
        return has_none ? 0 : append(files, directory, NULL, 0, error);
    }
    int r = 0;
    for (int i = 0; i < count; i++) {
        AUTO_FREE char *file = text_format("%s/%s", directory, entries[i]->d_name);
        if (r == 0)
            r = file ? read_file(files, file, false) : -ENOMEM;
        free(entries[i]);
    }
    free(entries);
    return r;
}

int config_files_read(struct config_files *files, const char *path) {
    const int r = read_file(files, path ? path : CONFIG_PATH_DEFAULT, !path);
    return r < 0 ? r : read_drop_ins(files, path ? path : CONFIG_PATH_DEFAULT);
}
