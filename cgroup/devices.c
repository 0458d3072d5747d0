#include "cgroup/devices.h"

#include "base/array.h"
#include "base/text.h"

#include <fcntl.h>
#include <linux/bpf.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/sysmacros.h>

struct device {
    bool block;
    unsigned major_number;
    unsigned minor_number;
};

enum {
    NVIDIA_MAJOR = 195,
    NVIDIA_LAST_GPU = 253,
    PROLOGUE_LENGTH = 4,
    RULE_LENGTH = 5,
    VERDICT_LENGTH = 2,
    TYPE_MASK = 0xffff, /* of access_type; the rest is the kind of access */
};

/* NVIDIA's files are made on first use, by a helper that any task can run. Their numbers are fixed.
 */
static bool foresee_device(const char *file, struct device *ret_device) {
    const char *number = text_after(file, "/dev/nvidia");
    int64_t minor_number;
    if (!number || parse_integer(number, 0, NVIDIA_LAST_GPU, &minor_number) != NULL)
        return false;
    *ret_device = (struct device){false, NVIDIA_MAJOR, (unsigned)minor_number};
    return true;
}

/* Returns how many of the files are devices. */
static int find_devices(char *const *files, struct device *devices) {
    int count = 0;
    for (char *const *file = files; *file; file++) {
        struct stat status;
        if (stat(*file, &status) < 0) {
            if (errno != ENOENT && errno != ENOTDIR)
                return -errno;
            count += foresee_device(*file, &devices[count]);
        } else if (S_ISCHR(status.st_mode) || S_ISBLK(status.st_mode)) {
            devices[count++] = (struct device){S_ISBLK(status.st_mode), major(status.st_rdev),
                                               minor(status.st_rdev)};
        }
    }
    return count;
}

static struct bpf_insn load_field(uint8_t target, size_t offset) {
    return (struct bpf_insn){.code = BPF_LDX | BPF_MEM | BPF_W,
                             .dst_reg = target,
                             .src_reg = BPF_REG_1,
                             .off = (int16_t)offset};
}

static struct bpf_insn skip_unless(uint8_t source, unsigned value, int16_t distance) {
    return (struct bpf_insn){
        .code = BPF_JMP | BPF_JNE | BPF_K, .dst_reg = source, .off = distance, .imm = (int)value};
}

static struct bpf_insn operate(uint8_t operation, uint8_t target, int value) {
    return (struct bpf_insn){
        .code = BPF_ALU64 | operation | BPF_K, .dst_reg = target, .imm = value};
}

static struct bpf_insn *emit_verdict(struct bpf_insn *code, bool allow) {
    code[0] = operate(BPF_MOV, BPF_REG_0, allow);
    code[1] = (struct bpf_insn){.code = BPF_JMP | BPF_EXIT};
    return code + VERDICT_LENGTH;
}

/* For each device: if the type, the major and the minor all match, deny. At the end, allow. */
static void emit_program(struct bpf_insn *code, const struct device *devices, size_t n_devices) {
    *code++ = load_field(BPF_REG_2, offsetof(struct bpf_cgroup_dev_ctx, access_type));
    *code++ = operate(BPF_AND, BPF_REG_2, TYPE_MASK);
    *code++ = load_field(BPF_REG_3, offsetof(struct bpf_cgroup_dev_ctx, major));
    *code++ = load_field(BPF_REG_4, offsetof(struct bpf_cgroup_dev_ctx, minor));
    for (size_t i = 0; i < n_devices; i++) {
        /* The minor goes first: the verifier then learns nothing on the common way through, and
         * has few paths to follow. */
        *code++ = skip_unless(BPF_REG_4, devices[i].minor_number, RULE_LENGTH - 1);
        *code++ = skip_unless(BPF_REG_3, devices[i].major_number, RULE_LENGTH - 2);
        *code++ =
            skip_unless(BPF_REG_2, devices[i].block ? BPF_DEVCG_DEV_BLOCK : BPF_DEVCG_DEV_CHAR,
                        RULE_LENGTH - 3);
        code = emit_verdict(code, false);
    }
    (void)emit_verdict(code, true);
}

static int call_bpf(enum bpf_cmd command, union bpf_attr *attributes) {
    const long r = syscall(SYS_bpf, command, attributes, sizeof(*attributes));
    return r < 0 ? -errno : (int)r;
}

static int load_program(const struct bpf_insn *code, size_t length) {
    union bpf_attr attributes;
    memset(&attributes, 0, sizeof(attributes));
    attributes.prog_type = BPF_PROG_TYPE_CGROUP_DEVICE;
    attributes.insns = (uintptr_t)code;
    attributes.insn_cnt = (uint32_t)length;
    attributes.license = (uintptr_t) ""; /* it matters only to programs that call helpers */
    memcpy(attributes.prog_name, "capsched", sizeof("capsched"));
    return call_bpf(BPF_PROG_LOAD, &attributes);
}

/* Unlike a BPF link, this lasts as long as the group, whatever becomes of the agent. ALLOW_MULTI
 * keeps the programs of the units above in force. */
static int attach_program(const struct hierarchy *unified, const char *group, int program_fd) {
    AUTO_CLOSE int group_fd = group_open(unified, group, ".", O_RDONLY | O_DIRECTORY);
    if (group_fd < 0)
        return group_fd;
    union bpf_attr attributes;
    memset(&attributes, 0, sizeof(attributes));
    attributes.target_fd = (uint32_t)group_fd;
    attributes.attach_bpf_fd = (uint32_t)program_fd;
    attributes.attach_type = BPF_CGROUP_DEVICE;
    attributes.attach_flags = BPF_F_ALLOW_MULTI;
    return call_bpf(BPF_PROG_ATTACH, &attributes);
}

static void clear_slot(struct device_program *slot) {
    if (slot->code)
        close_fd(&slot->fd);
    free(MOVE(slot->code));
}

void device_programs_clear(struct device_programs *programs) {
    for (size_t i = 0; i < DEVICE_PROGRAMS_KEPT; i++)
        clear_slot(&programs->slots[i]);
}

/* The descriptor stays with `programs`. */
static int get_program(struct device_programs *programs, const struct device *devices,
                       size_t n_devices) {
    const size_t length = PROLOGUE_LENGTH + n_devices * RULE_LENGTH + VERDICT_LENGTH;
    const size_t size = length * sizeof(struct bpf_insn);
    AUTO_FREE struct bpf_insn *code = malloc(size);
    if (!code)
        return -ENOMEM;
    emit_program(code, devices, n_devices);
    for (size_t i = 0; i < DEVICE_PROGRAMS_KEPT; i++) {
        const struct device_program *kept = &programs->slots[i];
        if (kept->code && kept->size == size && memcmp(kept->code, code, size) == 0)
            return kept->fd;
    }

    const int fd = load_program(code, length);
    if (fd < 0)
        return fd;
    struct device_program *slot = &programs->slots[programs->next_slot++ % DEVICE_PROGRAMS_KEPT];
    clear_slot(slot);
    *slot = (struct device_program){.code = MOVE(code), .size = size, .fd = fd};
    return fd;
}

/* Loading does not prove that we may attach: a container's runtime can forbid that below it. */
int devices_probe_bpf(const struct hierarchy *unified) {
    static const char group[] = "device-probe";
    struct bpf_insn code[VERDICT_LENGTH];
    (void)emit_verdict(code, true);
    AUTO_CLOSE int fd = load_program(code, ARRAY_SIZE(code));
    if (fd < 0)
        return fd;
    int r = group_make_leaf(unified, group);
    if (r == 0 || r == -EEXIST)
        r = attach_program(unified, group, fd);
    (void)group_remove(unified, group);
    return r;
}

static int deny_v1(const struct hierarchy *hierarchy, const char *group,
                   const struct device *device) {
    const struct group_path rule = group_path_format("%c %u:%u rwm", device->block ? 'b' : 'c',
                                                     device->major_number, device->minor_number);
    return group_write(hierarchy, group, "devices.deny", rule.text);
}

int devices_deny(const struct hierarchy *hierarchy, struct device_programs *programs,
                 const char *group, char *const *files) {
    AUTO_FREE struct device *devices = calloc(strings_count(files) + 1, sizeof(*devices));
    if (!devices)
        return -ENOMEM;
    const int n_devices = find_devices(files, devices);
    if (n_devices <= 0)
        return n_devices;
    if (hierarchy_is_v2(hierarchy)) {
        const int fd = get_program(programs, devices, (size_t)n_devices);
        return fd < 0 ? fd : attach_program(hierarchy, group, fd);
    }
    int r = 0;
    for (int i = 0; r == 0 && i < n_devices; i++)
        r = deny_v1(hierarchy, group, &devices[i]);
    return r;
}
