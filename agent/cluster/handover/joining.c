#include "agent/cluster/handover/joining.h"

#include "base/file.h"
#include "base/macro.h"

#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <systemd/sd-id128.h>

#define NEW_FILE JOINING_FILE ".new"

static int open_directory(const char *path) {
    const int fd = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    return fd < 0 ? -errno : fd;
}

int joining_read(const char *state_directory, struct backup_id *ret_id) {
    AUTO_CLOSE int directory = open_directory(state_directory);
    const ssize_t length =
        directory < 0 ? directory
                      : file_read_into(directory, JOINING_FILE, ret_id->text, sizeof(ret_id->text));
    return (int)MIN(length, 0);
}

int joining_begin(const char *state_directory, struct backup_id *ret_id) {
    sd_id128_t id;
    AUTO_CLOSE int directory = open_directory(state_directory);
    int r = directory < 0 ? directory : sd_id128_randomize(&id);
    if (r < 0)
        return r;
    (void)sd_id128_to_string(id, ret_id->text);
    AUTO_CLOSE int fd = openat(directory, NEW_FILE, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);
    r = fd < 0 ? -errno : file_write_all(fd, ret_id->text, strlen(ret_id->text));
    if (r == 0 && (fsync(fd) < 0 || renameat(directory, NEW_FILE, directory, JOINING_FILE) < 0 ||
                   fsync(directory) < 0))
        r = -errno;
    return r;
}

int joining_end(const char *state_directory) {
    AUTO_CLOSE int directory = open_directory(state_directory);
    if (directory < 0)
        return directory;
    if (unlinkat(directory, JOINING_FILE, 0) < 0)
        return errno == ENOENT ? 0 : -errno;
    return fsync(directory) < 0 ? -errno : 0;
}
