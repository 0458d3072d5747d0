/* The kernel's counters for a group. */
#include "base/file.h"
#include "cgroup/internal.h"

#include <fcntl.h>
#include <stdio.h>
#include <string.h>

static usec_t read_cpu_time(const struct hierarchy *hierarchy, const char *group) {
    if (!hierarchy_is_v2(hierarchy)) {
        const int64_t nsec = group_read_number(hierarchy, group, "cpuacct.usage");
        return nsec < 0 ? CGROUP_UNKNOWN : nsec / 1000;
    }
    char text[512];
    if (group_read(hierarchy, group, "cpu.stat", text, sizeof(text)) < 0)
        return CGROUP_UNKNOWN;
    return keyed_number(text, "usage_usec");
}

static void read_memory(const struct hierarchy *memory, const char *group, unsigned counters,
                        struct cgroup_usage *usage) {
    const bool v2 = hierarchy_is_v2(memory);
    if (counters & CGROUP_COUNT_MEMORY)
        usage->memory_bytes =
            group_read_number(memory, group, v2 ? "memory.current" : "memory.usage_in_bytes");
    if (counters & CGROUP_COUNT_PEAK)
        usage->peak_memory_bytes =
            group_read_number(memory, group, v2 ? "memory.peak" : "memory.max_usage_in_bytes");

    char text[4096];
    if (!(counters & CGROUP_COUNT_MEMORY_KINDS) ||
        group_read(memory, group, "memory.stat", text, sizeof(text)) < 0)
        return;
    const int64_t anonymous_bytes = keyed_number(text, v2 ? "anon" : "total_rss");
    usage->shmem_bytes = keyed_number(text, v2 ? "shmem" : "total_shmem");
    if (anonymous_bytes >= 0 && usage->shmem_bytes >= 0)
        usage->memory_without_cache_bytes = anonymous_bytes + usage->shmem_bytes;
}

static int64_t sum_after(const char *text, const char *label) {
    int64_t sum = 0;
    for (const char *next = text; (next = strstr(next, label));) {
        next += strlen(label);
        sum += strtoll(next, NULL, 10);
    }
    return sum;
}

/* I/O to a volume of LVM or RAID shows again on the disks below it. */
static bool is_stacked(const char *device_line) {
    const int length = (int)strcspn(device_line, " ");
    return access(group_path_format("/sys/dev/block/%.*s/dm", length, device_line).text, F_OK) ==
               0 ||
           access(group_path_format("/sys/dev/block/%.*s/md", length, device_line).text, F_OK) == 0;
}

static void read_io(const struct hierarchy *io, const char *group, struct cgroup_usage *usage) {
    AUTO_CLOSE int fd = group_open(io, group, "io.stat", O_RDONLY);
    AUTO_FREE char *text = NULL;
    if (fd < 0 || file_read_fd(fd, (size_t)MIB, &text, NULL) < 0)
        return;
    /* Some kernels charge a stacked volume's I/O only at the top, others at every level. */
    int64_t read_bytes[2] = {0};
    int64_t written_bytes[2] = {0};
    char *state = NULL;
    for (const char *line = strtok_r(text, "\n", &state); line;
         line = strtok_r(NULL, "\n", &state)) {
        const bool stacked = is_stacked(line);
        read_bytes[stacked] += sum_after(line, " rbytes=");
        written_bytes[stacked] += sum_after(line, " wbytes=");
    }
    usage->read_bytes = read_bytes[0] ?: read_bytes[1];
    usage->written_bytes = written_bytes[0] ?: written_bytes[1];
}

/* The first line is the one for "some". */
static usec_t read_stall(const struct hierarchy *unified, const char *group, const char *file) {
    char text[256];
    if (group_read(unified, group, file, text, sizeof(text)) < 0)
        return CGROUP_UNKNOWN;
    const char *total = strstr(text, "total=");
    return total ? strtoll(total + strlen("total="), NULL, 10) : CGROUP_UNKNOWN;
}

static struct cgroup_usage read_usage(const struct cgroup_tree *tree, const char *group,
                                      unsigned counters) {
    struct cgroup_usage usage = {
        .cpu_time = CGROUP_UNKNOWN,
        .memory_bytes = CGROUP_UNKNOWN,
        .peak_memory_bytes = CGROUP_UNKNOWN,
        .memory_without_cache_bytes = CGROUP_UNKNOWN,
        .shmem_bytes = CGROUP_UNKNOWN,
        .read_bytes = CGROUP_UNKNOWN,
        .written_bytes = CGROUP_UNKNOWN,
        .cpu_stall = CGROUP_UNKNOWN,
        .io_stall = CGROUP_UNKNOWN,
    };
    if ((counters & CGROUP_COUNT_CPU) && tree->with[CONTROLLER_CPUACCT])
        usage.cpu_time = read_cpu_time(tree->with[CONTROLLER_CPUACCT], group);
    if (tree->with[CONTROLLER_MEMORY])
        read_memory(tree->with[CONTROLLER_MEMORY], group, counters, &usage);
    if ((counters & CGROUP_COUNT_IO) && tree->with[CONTROLLER_IO])
        read_io(tree->with[CONTROLLER_IO], group, &usage);
    if ((counters & CGROUP_COUNT_STALLS) && tree->unified) {
        usage.cpu_stall = read_stall(tree->unified, group, "cpu.pressure");
        usage.io_stall = read_stall(tree->unified, group, "io.pressure");
    }
    return usage;
}

struct cgroup_usage cgroup_task_usage(const struct cgroup_task *task, unsigned counters) {
    return read_usage(task->tree, task->group, counters);
}

struct cgroup_usage cgroup_queue_usage(const struct cgroup_tree *tree, const char *queue,
                                       unsigned counters) {
    return read_usage(tree, queue_group(queue).text, counters);
}

void cgroup_tree_directory(const struct cgroup_tree *tree, enum cgroup_counters counter,
                           char *buffer, size_t size) {
    const struct hierarchy *hierarchy =
        tree->with[counter == CGROUP_COUNT_CPU ? CONTROLLER_CPUACCT : CONTROLLER_MEMORY];
    (void)snprintf(buffer, size, "%s%s", hierarchy ? hierarchy->mount : "",
                   hierarchy ? group_full_name(hierarchy, GROUP_TOP).text : "");
}
