/* What /proc says of one process. A process that has gone gives a negative errno. */
#pragma once

#include "base/units.h"

#include <sys/types.h>

struct process_memory {
    int64_t vmem_bytes;
    int64_t resident_bytes;  /* with mapped files, and with all of each page that it shares */
    int64_t anonymous_bytes; /* the part of that which is neither a file nor shared memory */
};

/* `proc_fd` is /proc. This takes microseconds. */
int process_read_memory(int proc_fd, pid_t pid, struct process_memory *ret_memory);

/* Whether one of its threads runs, or waits for a CPU or a disk. */
bool process_is_busy(pid_t pid);

/* Like SIGSTOP, but it takes no signal that is sent afterwards until it is continued. */
void process_stop(pid_t pid);

/* Through read() and write(), with those of the children it has waited for. */
struct process_transfers {
    int64_t read_bytes;
    int64_t written_bytes;
};

/* Zeroes if the process hides them. */
struct process_transfers process_read_transfers(int proc_fd, pid_t pid);

/* A standard input that is a pipe with no writer left. */
struct process_last_input {
    uint64_t pipe; /* its inode number; 0 if the input is anything else, or is hidden */
    bool has_unread;
};

struct process_last_input process_read_last_input(int proc_fd, pid_t pid);

/* How often its first thread has gone to sleep; 0 if that is not known. */
int64_t process_count_sleeps(int proc_fd, pid_t pid);

/* Its part of the memory that dropping the page cache would not free, with each shared page
 * divided among the sharers. The kernel walks its page tables for this, which BLOCKS. */
int process_read_owned_memory(int proc_fd, pid_t pid, bool with_swap, int64_t *ret_bytes);
