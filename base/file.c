#include "base/file.h"

#include "base/array.h"

#include <dirent.h>
#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/syscall.h>

enum {
    READ_CHUNK_BYTES = 4096
};

int file_read_fd(int fd, size_t max_size, char **ret_text, size_t *ret_size) {
    char *text = NULL;
    size_t size = 0;
    size_t capacity = 0;
    int r;
    while ((r = ARRAY_RESERVE(text, capacity, size + READ_CHUNK_BYTES)) == 0) {
        const ssize_t length = TEMP_FAILURE_RETRY(read(fd, text + size, capacity - size - 1));
        if (length <= 0) {
            r = length < 0 ? -errno : 0;
            break;
        }
        size += (size_t)length;
        if (size > max_size) {
            r = -EFBIG;
            break;
        }
    }
    if (r != 0) {
        free(text);
        return r;
    }
    text[size] = '\0';
    *ret_text = text;
    if (ret_size)
        *ret_size = size;
    return 0;
}

int file_read(int directory_fd, const char *path, size_t max_size, char **ret_text,
              size_t *ret_size) {
    AUTO_CLOSE int fd = openat(directory_fd, path, O_RDONLY | O_CLOEXEC | O_NOCTTY);
    return fd < 0 ? -errno : file_read_fd(fd, max_size, ret_text, ret_size);
}

ssize_t file_read_into(int directory_fd, const char *path, char *buffer, size_t size) {
    AUTO_CLOSE int fd = openat(directory_fd, path, O_RDONLY | O_CLOEXEC | O_NOCTTY);
    if (fd < 0)
        return -errno;
    const ssize_t length = TEMP_FAILURE_RETRY(read(fd, buffer, size - 1));
    if (length < 0)
        return -errno;
    buffer[length] = '\0';
    return length;
}

ssize_t file_reread(int fd, char *buffer, size_t size) {
    const ssize_t length = TEMP_FAILURE_RETRY(pread(fd, buffer, size - 1, 0));
    if (length < 0)
        return -errno;
    buffer[length] = '\0';
    return length;
}

int file_write_all(int fd, const void *data, size_t size) {
    for (const char *next = data; size > 0;) {
        const ssize_t length = TEMP_FAILURE_RETRY(write(fd, next, size));
        if (length < 0)
            return -errno;
        next += length;
        size -= (size_t)length;
    }
    return 0;
}

int file_write(int directory_fd, const char *path, const char *text) {
    AUTO_CLOSE int fd = openat(directory_fd, path, O_WRONLY | O_CLOEXEC | O_NOCTTY);
    return fd < 0 ? -errno : file_write_all(fd, text, strlen(text));
}

static int close_listed_descriptors(int first_fd) {
    DIR *listing = opendir("/proc/self/fd");
    if (!listing)
        return -errno;
    for (const struct dirent *entry; (entry = readdir(listing));) {
        const int fd = (int)strtol(entry->d_name, NULL, 10);
        if (fd >= first_fd && fd != dirfd(listing))
            (void)close(fd);
    }
    return closedir(listing) < 0 ? -errno : 0;
}

/* Linux has the call since 5.9, and glibc has closefrom() since 2.34. */
int file_close_from(int first_fd) {
    return syscall(__NR_close_range, first_fd, ~0U, 0) == 0 ? 0
                                                            : close_listed_descriptors(first_fd);
}

int directory_make(const char *path, mode_t mode) {
    AUTO_FREE char *partial = strdup(path);
    if (!partial)
        return -ENOMEM;
    for (char *slash = strchr(partial + strspn(partial, "/"), '/');
         slash && slash[strspn(slash, "/")]; slash = strchr(slash + 1, '/')) {
        *slash = '\0';
        (void)mkdir(partial, 0755); /* if this fails, so does the last mkdir() */
        *slash = '/';
    }
    return mkdir(path, mode) < 0 && errno != EEXIST ? -errno : 0;
}

bool file_is_mount_point(const char *directory) {
    /* With O_DIRECTORY, this sets off an automount. */
    AUTO_CLOSE int fd = open(directory, O_PATH | O_DIRECTORY | O_CLOEXEC);
    struct stat inside;
    struct stat outside;
    return fd >= 0 && fstat(fd, &inside) == 0 && fstatat(fd, "..", &outside, 0) == 0 &&
           inside.st_dev != outside.st_dev;
}
