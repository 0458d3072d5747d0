#include "cgroup/devices.h"

#include "base/file.h"

#include <fcntl.h>
#include <linux/bpf.h>
#include <stdio.h>
#include <string.h>
#include <sys/syscall.h>

#define PROBE_GROUP "device-probe"

enum {
    ROOT_CHECK_LENGTH = 7,
    PROLOGUE_LENGTH = 3,
    RULE_LENGTH = 10,
    VERDICT_LENGTH = 2,
    TYPE_MASK = 0xffff, /* of access_type; the rest is the kind of access */
    OPEN_MASK = (BPF_DEVCG_ACC_READ | BPF_DEVCG_ACC_WRITE) << 16,
};

static struct bpf_insn load_field(size_t offset) {
    return (struct bpf_insn){.code = BPF_LDX | BPF_MEM | BPF_W,
                             .dst_reg = BPF_REG_2,
                             .src_reg = BPF_REG_1,
                             .off = (int16_t)offset};
}

static struct bpf_insn skip_if(uint8_t comparison, unsigned value, size_t distance) {
    return (struct bpf_insn){.code = BPF_JMP | comparison | BPF_K,
                             .dst_reg = BPF_REG_2,
                             .off = (int16_t)distance,
                             .imm = (int)value};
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

/* Each rule loads its fields anew. The verifier then carries nothing from one to the next, and has
 * few paths to follow. */
static struct bpf_insn *emit_rule(struct bpf_insn *code, const struct cgroup_device_range *range) {
    *code++ = load_field(offsetof(struct bpf_cgroup_dev_ctx, major));
    *code++ = skip_if(BPF_JNE, range->major_number, RULE_LENGTH - 2);
    *code++ = load_field(offsetof(struct bpf_cgroup_dev_ctx, minor));
    *code++ = skip_if(BPF_JLT, range->first_minor, RULE_LENGTH - 4);
    *code++ = skip_if(BPF_JGT, range->last_minor, RULE_LENGTH - 5);
    *code++ = load_field(offsetof(struct bpf_cgroup_dev_ctx, access_type));
    *code++ = operate(BPF_AND, BPF_REG_2, TYPE_MASK);
    *code++ = skip_if(BPF_JNE, range->is_block ? BPF_DEVCG_DEV_BLOCK : BPF_DEVCG_DEV_CHAR,
                      RULE_LENGTH - 8);
    return emit_verdict(code, false);
}

/* To open a device that is in one of the ranges is denied, and all else is allowed. */
static void emit_program(struct bpf_insn *code, const struct cgroup_devices *devices) {
    *code++ = load_field(offsetof(struct bpf_cgroup_dev_ctx, access_type));
    *code++ = operate(BPF_AND, BPF_REG_2, OPEN_MASK);
    *code++ = skip_if(BPF_JEQ, 0, devices->n_ranges * RULE_LENGTH);
    for (size_t i = 0; i < devices->n_ranges; i++)
        code = emit_rule(code, &devices->ranges[i]);
    (void)emit_verdict(code, true);
}

static struct bpf_insn copy_register(uint8_t width, uint8_t target, uint8_t source) {
    return (struct bpf_insn){.code = width | BPF_MOV | BPF_X, .dst_reg = target, .src_reg = source};
}

/* Allows all to root. The call overwrites the argument, and has the uid in the low half. */
static struct bpf_insn *emit_root_check(struct bpf_insn *code) {
    const struct bpf_insn get_ids = {.code = BPF_JMP | BPF_CALL,
                                     .imm = BPF_FUNC_get_current_uid_gid};
    *code++ = copy_register(BPF_ALU64, BPF_REG_6, BPF_REG_1);
    *code++ = get_ids;
    *code++ = copy_register(BPF_ALU64, BPF_REG_1, BPF_REG_6);
    *code++ = copy_register(BPF_ALU, BPF_REG_2, BPF_REG_0);
    *code++ = skip_if(BPF_JNE, 0, VERDICT_LENGTH);
    return emit_verdict(code, true);
}

static size_t program_length(const struct cgroup_devices *devices) {
    return PROLOGUE_LENGTH + devices->n_ranges * RULE_LENGTH + VERDICT_LENGTH;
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
    attributes.license = (uintptr_t) ""; /* it matters only for helpers that we do not call */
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

void device_program_clear(struct device_program *program) {
    if (program->code)
        close_fd(&program->fd);
    free(MOVE(program->code));
}

/* Returns a descriptor that `last` owns. */
static int get_program(struct device_program *last, const struct cgroup_devices *devices) {
    const size_t length = program_length(devices);
    const size_t size = length * sizeof(struct bpf_insn);
    AUTO_FREE struct bpf_insn *code = malloc(size);
    if (!code)
        return -ENOMEM;
    emit_program(code, devices);
    if (last->code && last->size == size && memcmp(last->code, code, size) == 0)
        return last->fd;
    const int fd = load_program(code, length);
    if (fd < 0)
        return fd;
    device_program_clear(last);
    *last = (struct device_program){.code = MOVE(code), .size = size, .fd = fd};
    return fd;
}

/* Loading does not prove that we may attach: a container's runtime can forbid that below it. */
int devices_probe_bpf(const struct hierarchy *unified) {
    struct bpf_insn code[VERDICT_LENGTH];
    (void)emit_verdict(code, true);
    AUTO_CLOSE int fd = load_program(code, ARRAY_SIZE(code));
    if (fd < 0)
        return fd;
    int r = group_make_leaf(unified, PROBE_GROUP);
    if (r == 0 || r == -EEXIST)
        r = attach_program(unified, PROBE_GROUP, fd);
    (void)group_remove(unified, PROBE_GROUP);
    return r;
}

/* v1 has no ranges, and cannot allow one device of a major number that is denied as a whole. */
static int deny_v1(const struct hierarchy *hierarchy, const char *group,
                   const struct cgroup_devices *devices) {
    AUTO_CLOSE int fd = group_open(hierarchy, group, "devices.deny", O_WRONLY);
    int r = MIN(fd, 0);
    for (size_t i = 0; i < devices->n_ranges; i++) {
        const struct cgroup_device_range *range = &devices->ranges[i];
        for (unsigned number = range->first_minor; r == 0 && number <= range->last_minor;
             number++) {
            char rule[32];
            (void)snprintf(rule, sizeof(rule), "%c %u:%u rw", range->is_block ? 'b' : 'c',
                           range->major_number, number);
            r = file_write_all(fd, rule, strlen(rule));
        }
    }
    return r;
}

/* Owning the group is not enough: a rule takes CAP_SYS_ADMIN. */
int devices_probe_v1(const struct hierarchy *hierarchy) {
    struct cgroup_device_range any = {0};
    int r = group_make_leaf(hierarchy, PROBE_GROUP);
    if (r == 0 || r == -EEXIST)
        r = deny_v1(hierarchy, PROBE_GROUP, &(struct cgroup_devices){&any, 1});
    (void)group_remove(hierarchy, PROBE_GROUP);
    return r;
}

int devices_deny(const struct hierarchy *hierarchy, struct device_program *last, const char *group,
                 const struct cgroup_devices *devices) {
    if (devices->n_ranges == 0)
        return 0;
    if (!hierarchy_is_v2(hierarchy))
        return deny_v1(hierarchy, group, devices);
    const int fd = get_program(last, devices);
    return fd < 0 ? fd : attach_program(hierarchy, group, fd);
}

int devices_deny_to_users(int group_fd, const struct cgroup_devices *devices) {
    const size_t length = ROOT_CHECK_LENGTH + program_length(devices);
    AUTO_FREE struct bpf_insn *code = calloc(length, sizeof(*code));
    if (!code)
        return -ENOMEM;
    emit_program(emit_root_check(code), devices);
    AUTO_CLOSE int program_fd = load_program(code, length);
    if (program_fd < 0)
        return program_fd;
    union bpf_attr attributes;
    memset(&attributes, 0, sizeof(attributes));
    attributes.link_create.prog_fd = (uint32_t)program_fd;
    attributes.link_create.target_fd = (uint32_t)group_fd;
    attributes.link_create.attach_type = BPF_CGROUP_DEVICE;
    return call_bpf(BPF_LINK_CREATE, &attributes);
}
