/* Stands in for libnvidia-ml. It reads the file that $FAKE_NVML names, which has a line for each
 * GPU: its UUID, its minor number, and the PIDs that compute on it. A handle is a line's number. */
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum {
    SUCCESS = 0,
    ERROR_UNINITIALIZED = 1,
    ERROR_NOT_FOUND = 6,
    ERROR_INSUFFICIENT_SIZE = 7,
    ERROR_DRIVER_NOT_LOADED = 9,
    UUID_LENGTH = 40,
};

struct process {
    unsigned pid;
    unsigned long long memory_bytes;
};

static bool is_open;
static char line[4096];

static bool read_line(uintptr_t number) {
    const char *path = getenv("FAKE_NVML");
    FILE *file = path ? fopen(path, "re") : NULL;
    if (!file)
        return false;
    uintptr_t n_read = 0;
    while (n_read <= number && fgets(line, sizeof(line), file))
        n_read++;
    (void)fclose(file);
    return n_read > number;
}

int nvmlInit_v2(void) {
    is_open = read_line(0);
    return is_open ? SUCCESS : ERROR_DRIVER_NOT_LOADED;
}

int nvmlShutdown(void) {
    is_open = false;
    return SUCCESS;
}

const char *nvmlErrorString(int result) {
    return result == ERROR_DRIVER_NOT_LOADED ? "Driver Not Loaded" : "Unknown Error";
}

int nvmlDeviceGetCount_v2(unsigned *ret_count) {
    for (*ret_count = 0; read_line(*ret_count);)
        ++*ret_count;
    return SUCCESS;
}

int nvmlDeviceGetHandleByIndex_v2(unsigned index, uintptr_t *ret_device) {
    *ret_device = index;
    return SUCCESS;
}

int nvmlDeviceGetHandleByUUID(const char *uuid, uintptr_t *ret_device) {
    for (*ret_device = 0; read_line(*ret_device); ++*ret_device)
        if (strncmp(line, uuid, UUID_LENGTH) == 0)
            return SUCCESS;
    return ERROR_NOT_FOUND;
}

int nvmlDeviceGetMinorNumber(uintptr_t device, unsigned *ret_number) {
    if (!read_line(device))
        return ERROR_NOT_FOUND;
    *ret_number = (unsigned)strtoul(line + UUID_LENGTH, NULL, 10);
    return SUCCESS;
}

int nvmlDeviceGetComputeRunningProcesses(uintptr_t device, unsigned *count,
                                         struct process *ret_processes) {
    if (!is_open || !read_line(device))
        return is_open ? ERROR_NOT_FOUND : ERROR_UNINITIALIZED;
    const unsigned room = *count;
    char *rest;
    (void)strtoul(line + UUID_LENGTH, &rest, 10);
    *count = 0;
    for (unsigned pid; (pid = (unsigned)strtoul(rest, &rest, 10)) != 0; ++*count)
        if (*count < room)
            ret_processes[*count] = (struct process){.pid = pid};
    return *count > room ? ERROR_INSUFFICIENT_SIZE : SUCCESS;
}
