#include "agent/outside/nvml.h"

#include "base/file.h"
#include "base/library.h"
#include "base/text.h"

#include <fcntl.h>
#include <stdio.h>

enum {
    NVML_SUCCESS = 0,
    NVML_ERROR_NOT_FOUND = 6,
    NVML_ERROR_INSUFFICIENT_SIZE = 7,
    SPARE_PROCESSES = 32, /* for those that start between two calls */
};

struct nvml_device;

/* The first version of the call, which every driver has. The struct of the later ones has changed
 * its size between drivers. */
struct nvml_process {
    unsigned pid;
    unsigned long long memory_bytes;
};

static struct {
    int (*init)(void);
    int (*shutdown)(void);
    const char *(*describe)(int result);
    int (*count_devices)(unsigned *ret_count);
    int (*device_by_index)(unsigned index, struct nvml_device **ret_device);
    int (*device_by_uuid)(const char *uuid, struct nvml_device **ret_device);
    int (*minor_number)(struct nvml_device *device, unsigned *ret_number);
    int (*list_computing)(struct nvml_device *device, unsigned *count,
                          struct nvml_process *ret_processes);
} library;

static const struct library_function functions[] = {
    {"nvmlInit_v2", &library.init},
    {"nvmlShutdown", &library.shutdown},
    {"nvmlErrorString", &library.describe},
    {"nvmlDeviceGetCount_v2", &library.count_devices},
    {"nvmlDeviceGetHandleByIndex_v2", &library.device_by_index},
    {"nvmlDeviceGetHandleByUUID", &library.device_by_uuid},
    {"nvmlDeviceGetMinorNumber", &library.minor_number},
    {"nvmlDeviceGetComputeRunningProcesses", &library.list_computing},
};

/* Every CUDA program holds a file of this module open. */
bool nvml_may_have_processes(void) {
    char users[16];
    if (file_read_into(AT_FDCWD, "/sys/module/nvidia_uvm/refcnt", users, sizeof(users)) > 0)
        return !text_equal(users, "0\n");
    return access("/sys/module/nvidia_uvm", F_OK) == 0 ||
           access("/sys/module/nvidia/refcnt", F_OK) < 0;
}

static bool fail(struct nvml *nvml, const char *reason) {
    (void)snprintf(nvml->failure, sizeof(nvml->failure), "%s", reason);
    return false;
}

bool nvml_load(struct nvml *nvml) {
    const char *reason = nvml->is_loaded
                             ? NULL
                             : library_open("libnvidia-ml.so.1", functions, ARRAY_SIZE(functions));
    nvml->is_loaded = !reason;
    return nvml->is_loaded || fail(nvml, reason);
}

bool nvml_open(struct nvml *nvml) {
    if (!nvml_load(nvml))
        return false;
    const int result = nvml->is_open ? NVML_SUCCESS : library.init();
    nvml->is_open = result == NVML_SUCCESS;
    return nvml->is_open || fail(nvml, library.describe(result));
}

void nvml_close(struct nvml *nvml) {
    if (nvml->is_open)
        (void)library.shutdown();
    nvml->is_open = false;
}

/* Some drivers do not tell a GPU's UUID before its first use. */
static int find_device(const struct gpu *gpu, struct nvml_device **ret_device) {
    if (gpu->uuid[0])
        return library.device_by_uuid(gpu->uuid, ret_device);
    unsigned count = 0;
    const int result = library.count_devices(&count);
    for (unsigned i = 0, number; i < count; i++)
        if (library.device_by_index(i, ret_device) == NVML_SUCCESS &&
            library.minor_number(*ret_device, &number) == NVML_SUCCESS &&
            number == gpu->minor_number)
            return NVML_SUCCESS;
    return result == NVML_SUCCESS ? NVML_ERROR_NOT_FOUND : result;
}

bool nvml_list(struct nvml *nvml, const struct gpu *gpu, struct nvml_pids *ret_list) {
    struct nvml_device *device = NULL;
    int result = find_device(gpu, &device);
    if (result != NVML_SUCCESS)
        return fail(nvml, library.describe(result));

    AUTO_FREE struct nvml_process *processes = NULL;
    unsigned count = 0;
    do {
        count += SPARE_PROCESSES;
        free(processes);
        if (!(processes = calloc(count, sizeof(*processes))))
            return fail(nvml, "out of memory");
        result = library.list_computing(device, &count, processes);
    } while (result == NVML_ERROR_INSUFFICIENT_SIZE);
    if (result != NVML_SUCCESS)
        return fail(nvml, library.describe(result));

    pid_t *pids = calloc(count + 1, sizeof(*pids));
    if (!pids)
        return fail(nvml, "out of memory");
    for (unsigned i = 0; i < count; i++)
        pids[i] = (pid_t)processes[i].pid;
    *ret_list = (struct nvml_pids){pids, count};
    return true;
}
