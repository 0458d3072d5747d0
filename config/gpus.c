#include "config/gpus.h"

#include "base/cleanup.h"
#include "base/file.h"
#include "base/hash.h"
#include "base/text.h"

#include <fcntl.h>
#include <glob.h>
#include <limits.h>
#include <stdio.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>

#define DRIVER_GPUS "/proc/driver/nvidia/gpus"
#define DRIVER_CAPABILITIES "/proc/driver/nvidia/capabilities"
#define MINOR_FIELD "Device Minor:"
#define NVIDIA_FILE "/dev/nvidia"
#define RENDER_FILE "/dev/dri/renderD"
#define AMD_COMPUTE_FILE "/dev/kfd"
#define PCI_VENDOR_NVIDIA "0x10de"
#define PCI_CLASS_DISPLAY "0x03"

struct path {
    char text[PATH_MAX];
};

static struct path path_of(const char *first, const char *second) {
    struct path path;
    (void)snprintf(path.text, sizeof(path.text), "%s%s", first, second);
    return path;
}

static void globfree_cleanup(glob_t *found) {
    globfree(found);
}

/* Adds the matches to `found`, which begins as all zeroes. */
static int find_paths(const char *root, const char *pattern, glob_t *found) {
    const int flags = found->gl_pathc > 0 ? GLOB_APPEND : 0;
    return glob(path_of(root, pattern).text, flags, NULL, found) == GLOB_NOSPACE ? -ENOMEM : 0;
}

struct field {
    char text[64];
};

/* The value on the line "Name: value", or empty. */
static struct field read_field(const char *information, const char *name) {
    struct field field = {""};
    for (const char *line = information; *line; line += strspn(line, "\n")) {
        const char *value = text_after(line, name);
        if (value) {
            value += strspn(value, " \t");
            (void)snprintf(field.text, sizeof(field.text), "%.*s", (int)strcspn(value, " \t\n"),
                           value);
        }
        line += strcspn(line, "\n");
    }
    return field;
}

/* In place of digits that it does not know, the driver prints question marks. */
static bool is_uuid(const char *text) {
    const char *digits = text_after(text, "GPU-");
    return digits && strlen(text) == GPU_UUID_SIZE - 1 &&
           digits[strspn(digits, "0123456789abcdefABCDEF-")] == '\0';
}

static bool parse_minor(const char *text, unsigned first, unsigned last, unsigned *ret_number) {
    int64_t number;
    if (!text || parse_integer(text, first, last, &number) != NULL)
        return false;
    *ret_number = (unsigned)number;
    return true;
}

/* False for a GPU that no program can use. Older drivers say "Blacklisted". */
static bool parse_information(const char *information, struct gpu *gpu) {
    const struct field uuid = read_field(information, "GPU UUID:");
    if (is_uuid(uuid.text))
        memcpy(gpu->uuid, uuid.text, sizeof(gpu->uuid));
    return parse_minor(read_field(information, MINOR_FIELD).text, 0, NVIDIA_LAST_GPU_MINOR,
                       &gpu->minor_number) &&
           !text_equal(read_field(information, "GPU Excluded:").text, "Yes") &&
           !text_equal(read_field(information, "Blacklisted:").text, "Yes");
}

/* A container sees the whole of the driver's list, but its /dev is not the kernel's, and has the
 * files of just those GPUs that it was given. Returns 1 in the machine itself. */
static int has_kernels_dev(const char *root) {
    AUTO_FREE char *mounts = NULL;
    const int r =
        file_read(AT_FDCWD, path_of(root, "/proc/self/mountinfo").text, 64 * MIB, &mounts, NULL);
    if (r < 0)
        return r == -ENOENT ? 1 : r;
    for (char *rest = mounts; rest;) {
        const char *line = strsep(&rest, "\n");
        if (strstr(line, " / /dev ") && strstr(line, " - devtmpfs "))
            return 1;
    }
    return 0;
}

static int add_gpu(const char *root, struct gpu gpu, bool needs_file, struct gpus *gpus) {
    char name[sizeof(DRIVER_CAPABILITIES) + 32];
    (void)snprintf(name, sizeof(name), NVIDIA_FILE "%u", gpu.minor_number);
    /* A file's mode gives EACCES, and only a cgroup gives EPERM. */
    const bool is_denied = access(path_of(root, name).text, R_OK) < 0 &&
                           (errno == EPERM || (errno == ENOENT && needs_file));
    if (is_denied || gpus->count == DEVICES_MAX || gpus_get(gpus, gpu.minor_number))
        return 0;

    AUTO(globfree) glob_t instances = {0};
    (void)snprintf(name, sizeof(name), DRIVER_CAPABILITIES "/gpu%u/mig/gi*", gpu.minor_number);
    const int r = find_paths(root, name, &instances);
    gpu.has_mig = instances.gl_pathc > 0;
    gpus->items[gpus->count++] = gpu;
    return r;
}

/* Each directory is named after its GPU's place on the bus. */
static int ask_driver(const char *root, struct gpus *gpus, bool *ret_names_no_files) {
    const int is_machine = has_kernels_dev(root);
    if (is_machine < 0)
        return is_machine;
    AUTO(globfree) glob_t files = {0};
    int r = find_paths(root, DRIVER_GPUS "/*/information", &files);
    *ret_names_no_files = files.gl_pathc > 0;
    for (size_t i = 0; r == 0 && i < files.gl_pathc; i++) {
        char information[4096];
        struct gpu gpu = {.bus_rank = (unsigned)gpus->count};
        const ssize_t length =
            file_read_into(AT_FDCWD, files.gl_pathv[i], information, sizeof(information));
        if (length == -ENOMEM || length == -EMFILE || length == -ENFILE)
            r = -ENOMEM;
        else if (length > 0 && parse_information(information, &gpu))
            r = add_gpu(root, gpu, /* needs_file = */ !is_machine, gpus);
        if (length > 0 && strstr(information, MINOR_FIELD))
            *ret_names_no_files = false;
    }
    return r;
}

static int go_by_files(const char *root, struct gpus *gpus) {
    AUTO(globfree) glob_t files = {0};
    int r = find_paths(root, NVIDIA_FILE "[0-9]*", &files);
    for (size_t i = 0; r == 0 && i < files.gl_pathc; i++) {
        unsigned number;
        if (parse_minor(text_after(files.gl_pathv[i], path_of(root, NVIDIA_FILE).text), 0,
                        NVIDIA_LAST_GPU_MINOR, &number))
            r = add_gpu(root, (struct gpu){.minor_number = number, .bus_rank = number},
                        /* needs_file = */ true, gpus);
    }
    return r;
}

static bool file_begins(const char *directory, const char *name, const char *prefix) {
    char text[32];
    return file_read_into(AT_FDCWD, path_of(directory, name).text, text, sizeof(text)) > 0 &&
           text_after(text, prefix);
}

static int look_for_card(const char *root, struct gpus *gpus) {
    AUTO(globfree) glob_t devices = {0};
    const int r = find_paths(root, "/sys/bus/pci/devices/*", &devices);
    for (size_t i = 0; i < devices.gl_pathc && !gpus->awaits_driver; i++)
        gpus->awaits_driver = file_begins(devices.gl_pathv[i], "/vendor", PCI_VENDOR_NVIDIA) &&
                              file_begins(devices.gl_pathv[i], "/class", PCI_CLASS_DISPLAY);
    return r;
}

static int compare_minors(const void *a, const void *b) {
    return (int)((const struct gpu *)a)->minor_number - (int)((const struct gpu *)b)->minor_number;
}

int gpus_find(const char *root, struct gpus *ret_gpus) {
    struct gpus gpus = {.has_driver = access(path_of(root, DRIVER_GPUS).text, F_OK) == 0,
                        .has_amd = access(path_of(root, AMD_COMPUTE_FILE).text, F_OK) == 0};
    /* An old driver does not say which file is which GPU's. */
    bool needs_files = true;
    int r = gpus.has_driver ? ask_driver(root, &gpus, &needs_files) : 0;
    if (r == 0 && needs_files) {
        gpus.has_driver = false;
        r = go_by_files(root, &gpus);
    }
    if (r == 0 && gpus.count == 0)
        r = look_for_card(root, &gpus);
    if (r < 0)
        return r;
    qsort(gpus.items, gpus.count, sizeof(*gpus.items), compare_minors);
    *ret_gpus = gpus;
    return 0;
}

int gpus_fingerprint(const char *root, uint64_t *ret_fingerprint) {
    static const char *const patterns[] = {DRIVER_GPUS, DRIVER_GPUS "/*/information",
                                           DRIVER_CAPABILITIES "/gpu*/mig/gi*",
                                           NVIDIA_FILE "[0-9]*", AMD_COMPUTE_FILE};
    AUTO(globfree) glob_t found = {0};
    for (size_t i = 0; i < ARRAY_SIZE(patterns); i++)
        if (find_paths(root, patterns[i], &found) < 0)
            return -ENOMEM;
    *ret_fingerprint = 0;
    for (size_t i = 0; i < found.gl_pathc; i++)
        *ret_fingerprint += hash_string(found.gl_pathv[i]);
    return 0;
}

bool gpus_equal(const struct gpus *a, const struct gpus *b) {
    if (a->count != b->count || a->has_driver != b->has_driver || a->has_amd != b->has_amd)
        return false;
    for (size_t i = 0; i < a->count; i++) {
        const struct gpu *ours = &a->items[i];
        const struct gpu *theirs = &b->items[i];
        if (ours->minor_number != theirs->minor_number || ours->bus_rank != theirs->bus_rank ||
            ours->has_mig != theirs->has_mig || !text_equal(ours->uuid, theirs->uuid))
            return false;
    }
    return true;
}

const struct gpu *gpus_get(const struct gpus *gpus, unsigned minor_number) {
    for (size_t i = 0; i < gpus->count; i++)
        if (gpus->items[i].minor_number == minor_number)
            return &gpus->items[i];
    return NULL;
}

static bool file_is_among(const char *file, const char *usual_name, unsigned major_number,
                          unsigned first_minor, unsigned last_minor, unsigned *ret_minor_number) {
    struct stat status;
    if (stat(file, &status) < 0 || !S_ISCHR(status.st_mode) ||
        major(status.st_rdev) != major_number)
        return parse_minor(text_after(file, usual_name), first_minor, last_minor, ret_minor_number);
    *ret_minor_number = minor(status.st_rdev);
    return *ret_minor_number >= first_minor && *ret_minor_number <= last_minor;
}

bool gpu_file_is_nvidia(const char *file, unsigned *ret_minor_number) {
    return file_is_among(file, NVIDIA_FILE, NVIDIA_MAJOR, 0, NVIDIA_LAST_GPU_MINOR,
                         ret_minor_number);
}

bool gpu_file_is_render_node(const char *file, unsigned *ret_minor_number) {
    return file_is_among(file, RENDER_FILE, RENDER_MAJOR, RENDER_FIRST_MINOR, RENDER_LAST_MINOR,
                         ret_minor_number);
}
