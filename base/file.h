/* Small whole-file operations. All return 0 or a negative errno unless they say otherwise. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <sys/types.h>

/* Reads to the end into a new NUL-terminated buffer; -EFBIG past `max_size`. `ret_size` may be
 * NULL. */
int file_read_fd(int fd, size_t max_size, char **ret_text, size_t *ret_size);
int file_read(int directory_fd, const char *path, size_t max_size, char **ret_text,
              size_t *ret_size);

/* One read into the caller's buffer, NUL-terminated, for the kernel's small files. Returns the
 * length. */
ssize_t file_read_into(int directory_fd, const char *path, char *buffer, size_t size);
/* The same from the start of an open file, whose text the kernel then makes anew. */
ssize_t file_reread(int fd, char *buffer, size_t size);

int file_write_all(int fd, const void *data, size_t size);
/* Writes to a file that exists, such as one of the kernel's. */
int file_write(int directory_fd, const char *path, const char *text);

/* Closes every descriptor from this one up. */
int file_close_from(int first_fd);

/* Makes `path` with `mode`, and its missing parents with 0755. */
int directory_make(const char *path, mode_t mode);

/* Whether a directory is on another file system than the one that holds it. */
bool file_is_mount_point(const char *directory);

/* A prefix for a mount point that was seen on another machine, or in a container. The node needs it
 * mounted only if its own /etc/fstab has it. */
#define MOUNT_POINT_IF_IN_FSTAB "?"
