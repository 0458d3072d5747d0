#include "agent/outside/meters.h"

#include "base/file.h"
#include "cgroup/group.h"

#include <fcntl.h>
#include <string.h>

enum {
    STAT_BYTES = 8192
};

static ssize_t read_in(int directory_fd, const char *cgroup, const char *file, char *text,
                       size_t size) {
    return file_read_into(directory_fd, group_path_format("%s/%s", cgroup, file).text, text, size);
}

/* 0 if the file is missing, or says "max". */
static int64_t read_number(int directory_fd, const char *cgroup, const char *file) {
    char text[32];
    return read_in(directory_fd, cgroup, file, text, sizeof(text)) < 0 ? 0
                                                                       : strtoll(text, NULL, 10);
}

int64_t meter_memory(int directory_fd, const char *cgroup) {
    /* v2 has as many of these as its kernel knows. */
    static const char *const keys[] = {
        "anon",   "shmem", "kernel_stack", "pagetables", "slab_unreclaimable",
        "percpu", "sock",  "hugetlb",      "zswap",
    };
    char text[STAT_BYTES];
    const ssize_t length = read_in(directory_fd, cgroup, "memory.stat", text, sizeof(text));
    if (length < 0)
        return length;
    const int64_t v1_bytes = keyed_number(text, "total_rss");
    if (v1_bytes >= 0)
        return v1_bytes + MAX(keyed_number(text, "total_shmem"), 0);
    int64_t bytes = 0;
    for (size_t i = 0; i < ARRAY_SIZE(keys); i++) {
        const int64_t value = keyed_number(text, keys[i]);
        bytes += MAX(value, 0);
    }
    return bytes;
}

usec_t meter_cpu_time(int directory_fd, const char *cgroup) {
    char text[512];
    if (read_in(directory_fd, cgroup, "cpu.stat", text, sizeof(text)) > 0 &&
        keyed_number(text, "usage_usec") >= 0)
        return keyed_number(text, "usage_usec");
    const ssize_t length = read_in(directory_fd, cgroup, "cpuacct.usage", text, sizeof(text));
    return length < 0 ? length : strtoll(text, NULL, 10) / 1000;
}

static int64_t number_after(const char *text, const char *label) {
    const char *found = strstr(text, label);
    return found ? strtoll(found + strlen(label), NULL, 10) : 0;
}

/* ZFS keeps its cache apart from the page cache, so MemAvailable leaves it out, though it too
 * shrinks on demand. Its lines are "NAME TYPE VALUE". */
static int64_t zfs_cache_bytes(void) {
    char text[STAT_BYTES];
    if (file_read_into(AT_FDCWD, "/proc/spl/kstat/zfs/arcstats", text, sizeof(text)) < 0)
        return 0;
    const char *size = strstr(text, "\nsize ");
    const char *least = strstr(text, "\nc_min ");
    return size && least ? MAX(number_after(size, " 4 ") - number_after(least, " 4 "), 0) : 0;
}

/* The top of the hierarchy has a limit only if it is a container's own cgroup. */
static void narrow_to_container(struct machine_memory *memory, const char *top, const char *file) {
    const int64_t limit_bytes = read_number(AT_FDCWD, top, file);
    if (limit_bytes <= 0 || limit_bytes > memory->total_bytes)
        return;
    const int64_t used_bytes = meter_memory(AT_FDCWD, top);
    memory->is_container = true;
    memory->total_bytes = limit_bytes;
    memory->available_bytes = MIN(memory->available_bytes, MAX(limit_bytes - used_bytes, 0));
}

int meter_machine_memory(struct machine_memory *ret_memory) {
    char text[256];
    const ssize_t length = file_read_into(AT_FDCWD, "/proc/meminfo", text, sizeof(text));
    if (length < 0)
        return (int)length;
    if (!strstr(text, "MemAvailable:"))
        return -ENODATA;
    *ret_memory = (struct machine_memory){
        .total_bytes = number_after(text, "MemTotal:") * KIB,
        .available_bytes = number_after(text, "MemAvailable:") * KIB + zfs_cache_bytes(),
    };
    narrow_to_container(ret_memory, CGROUP_MOUNT, "memory.max");
    narrow_to_container(ret_memory, CGROUP_MOUNT "/memory", "memory.limit_in_bytes");
    return 0;
}

usec_t meter_machine_cpu_time(void) {
    enum {
        USER,
        NICE,
        SYSTEM,
        IDLE,
        IOWAIT,
        IRQ,
        SOFTIRQ,
        FIELD_COUNT
    };
    const usec_t of_top = meter_cpu_time(AT_FDCWD, CGROUP_MOUNT);
    char text[256];
    if (of_top >= 0 || file_read_into(AT_FDCWD, "/proc/stat", text, sizeof(text)) <= 0)
        return MAX(of_top, 0);
    int64_t busy_ticks = 0;
    char *next = text + strcspn(text, " ");
    for (int field = USER; field < FIELD_COUNT; field++) {
        const int64_t ticks = strtoll(next, &next, 10);
        if (field != IDLE && field != IOWAIT)
            busy_ticks += ticks;
    }
    return mul_div(busy_ticks, USEC_PER_SEC, sysconf(_SC_CLK_TCK));
}
