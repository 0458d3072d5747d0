/* Finds the hierarchies, keeps those that were handed to us, and says why not for the rest. v2 goes
 * first, and a v1 hierarchy is used only for what is still missing: each costs every task a
 * directory. v1's blkio is never used, since it does not see buffered writes. */
#include "base/file.h"
#include "base/text.h"
#include "cgroup/internal.h"
#include "cgroup/ownership.h"
#include "cgroup/v1.h"

#include <fcntl.h>
#include <linux/magic.h>
#include <stdarg.h>
#include <stdio.h>
#include <sys/vfs.h>
#include <sys/xattr.h>

#define MOUNTS "/sys/fs/cgroup"
#define HOW_TO_GET_ONE                                                                             \
    "Run capsched.service, or start the agent with systemd-run --scope -p Delegate=yes, or set "   \
    "cgroup-root to a cgroup that is yours."

struct probe {
    struct cgroup_tree *tree;
    const struct cgroup_tree_options *options;
    pid_t pid;
    const char *unified_mount; /* or NULL */
    struct group_path unified_own;
    bool is_delegated;
    struct group_path delegated;
};

static void explain(char *advice, const char *format, ...) PRINTF_LIKE(2);
static void explain(char *advice, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(advice, ADVICE_SIZE, format, arguments);
    va_end(arguments);
}

static bool is_mounted(const char *path, long type) {
    struct statfs status;
    return statfs(path, &status) == 0 && status.f_type == type;
}

static bool cut_suffix(char *text, const char *suffix) {
    const size_t length = strlen(text);
    const size_t suffix_length = strlen(suffix);
    if (length < suffix_length || !text_equal(text + length - suffix_length, suffix))
        return false;
    text[length - suffix_length] = '\0';
    return true;
}

/* With a slash before each name and none at the end. */
static struct group_path tidy_path(const char *text, size_t length) {
    struct group_path path = {""};
    for (const char *end = text + length; (text += strspn(text, "/")) < end;) {
        const size_t name_length = MIN(strcspn(text, "/"), (size_t)(end - text));
        path = group_path_format("%s/%.*s", path.text, (int)name_length, text);
        text += name_length;
    }
    return path;
}

/* `controllers` is the middle field of a line of /proc/PID/cgroup. */
static bool find_own(const char *lines, const char *controllers, struct group_path *ret_own) {
    for (const char *line = lines; *line; line += strspn(line, "\n")) {
        const char *rest = text_after(line + strspn(line, "0123456789"), controllers);
        if (rest) {
            *ret_own = tidy_path(rest, strcspn(rest, "\n"));
            return true;
        }
        line += strcspn(line, "\n");
    }
    return false;
}

static bool has_delegation_mark(const char *mount, const char *cgroup) {
    const struct group_path path = group_path_format("%s%s", mount, cgroup);
    char value = '\0';
    return (getxattr(path.text, "user.delegate", &value, 1) == 1 ||
            getxattr(path.text, "trusted.delegate", &value, 1) == 1) &&
           value == '1';
}

/* An earlier agent may have moved the keeper down. What counts is where it was started. */
static void undo_move(struct probe *probe) {
    struct group_path above = probe->unified_own;
    if (!cut_suffix(above.text, "/" GROUP_KEEPER))
        return;
    if (cut_suffix(above.text, group_path_format("/%s", probe->tree->name).text) ||
        (!probe->options->private_state_directory &&
         has_delegation_mark(probe->unified_mount, above.text)))
        probe->unified_own = above;
}

/* systemd marks a delegated cgroup in the hierarchy where it tracks its units. */
static int locate_keeper(struct probe *probe) {
    AUTO_FREE char *lines = NULL;
    const int r = file_read(AT_FDCWD, group_path_format("/proc/%d/cgroup", probe->pid).text,
                            (size_t)MIB, &lines, NULL);
    if (r < 0) /* a kernel without cgroups has no such file for anyone */
        return r == -ENOENT && access("/proc/self/cgroup", F_OK) < 0 ? 0 : r;

    if (is_mounted(MOUNTS, CGROUP2_SUPER_MAGIC))
        probe->unified_mount = MOUNTS;
    else if (is_mounted(MOUNTS "/unified", CGROUP2_SUPER_MAGIC))
        probe->unified_mount = MOUNTS "/unified";

    if (probe->unified_mount && find_own(lines, "::", &probe->unified_own)) {
        undo_move(probe);
        probe->delegated = probe->unified_own;
        probe->is_delegated = has_delegation_mark(probe->unified_mount, probe->delegated.text);
    } else {
        probe->unified_mount = NULL;
    }
    if (!probe->is_delegated && find_own(lines, ":name=systemd:", &probe->delegated))
        probe->is_delegated = has_delegation_mark(MOUNTS "/systemd", probe->delegated.text);
    return 0;
}

/* People write cgroup-root as /proc shows it or as a directory, which on v1 is in some one
 * hierarchy and stands for the same path in all. */
static struct group_path named_root(const char *setting) {
    const struct group_path path = tidy_path(setting, strlen(setting));
    if (!cgroup_path_is_within(path.text, MOUNTS))
        return path;
    const char *rest = path.text + strlen(MOUNTS);
    if (*rest && !is_mounted(MOUNTS, CGROUP2_SUPER_MAGIC))
        rest = strchrnul(rest + 1, '/');
    return group_path_format("%s", rest);
}

static bool explain_refusal(enum ownership ownership, const char *mount,
                            const struct ownership_facts *facts, char *advice) {
    if (ownership == OWNERSHIP_REFUSED_MANAGED)
        explain(advice, "Something else manages %s%s, which capsched was started in. %s", mount,
                facts->own, HOW_TO_GET_ONE);
    else if (ownership == OWNERSHIP_REFUSED_UNPRIVILEGED)
        explain(advice, "Only root may use the top of %s. %s", mount, HOW_TO_GET_ONE);
    else if (ownership == OWNERSHIP_REFUSED_OUTSIDE)
        explain(advice,
                "cgroup-root would take tasks out of %s%s, which capsched was started in. Start "
                "the agent inside the cgroup that it names.",
                mount, facts->own);
    else
        return false;
    return true;
}

/* On v2, starting a process in a group takes the right to move processes in the nearest group
 * that holds both it and the keeper. */
static int open_base(struct hierarchy *hierarchy, const char *own) {
    const char *common = strlen(own) < strlen(hierarchy->base) ? own : hierarchy->base;
    const struct group_path needed =
        hierarchy_is_v2(hierarchy)
            ? group_path_format("%s%s/cgroup.procs", hierarchy->mount, common)
            : group_path_format("%s%s", hierarchy->mount, hierarchy->base);
    if (faccessat(AT_FDCWD, needed.text, W_OK, AT_EACCESS) < 0)
        return -errno;
    hierarchy->base_fd = open(group_path_format("%s%s", hierarchy->mount, hierarchy->base).text,
                              O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    return hierarchy->base_fd < 0 ? -errno : hierarchy_make_top(hierarchy);
}

/* NULL, with `advice` filled in, if it is not ours to use. */
static struct hierarchy *take_hierarchy(struct probe *probe, const char *v1_controller,
                                        const char *mount, const char *own, char *advice) {
    struct cgroup_tree *tree = probe->tree;
    const struct group_path named = named_root(probe->options->root ?: "");
    const struct ownership_facts facts = {
        .own = own,
        .delegated = probe->is_delegated ? probe->delegated.text : NULL,
        .named = probe->options->root ? named.text : NULL,
        .privileged = geteuid() == 0,
    };
    const enum ownership ownership = ownership_decide(&facts);
    if (explain_refusal(ownership, mount, &facts, advice))
        return NULL;

    const bool all_ours =
        ownership == OWNERSHIP_DELEGATED && !probe->options->private_state_directory;
    struct hierarchy *hierarchy = &tree->hierarchies[tree->n_hierarchies];
    *hierarchy = (struct hierarchy){.v1_controller = v1_controller, .base_fd = -1};
    (void)snprintf(hierarchy->mount, sizeof(hierarchy->mount), "%s", mount);
    (void)snprintf(hierarchy->base, sizeof(hierarchy->base), "%s",
                   ownership == OWNERSHIP_NAMED ? named.text : own);
    (void)snprintf(hierarchy->top, sizeof(hierarchy->top), "%s", all_ours ? GROUP_TOP : tree->name);
    const int r = open_base(hierarchy, own);
    if (r < 0) {
        explain(advice, "Cannot make cgroups in %s%s: %s. %s", mount, hierarchy->base, strerror(-r),
                HOW_TO_GET_ONE);
        close_fd(&hierarchy->base_fd);
        return NULL;
    }
    tree->n_hierarchies++;
    return hierarchy;
}

static void explain_v2_controller(const struct hierarchy *unified, enum controller controller,
                                  int enabled, char *advice) {
    if (enabled == -EUSERS)
        explain(advice,
                "%s%s holds other processes, so the kernel gives its children no controllers. "
                "Start the agent alone in it, or move them into a group below it.",
                unified->mount, unified->base);
    else if (enabled < 0)
        explain(advice, "Cannot enable controllers in %s%s: %s. %s", unified->mount, unified->base,
                strerror(-enabled), HOW_TO_GET_ONE);
    else
        explain(advice,
                "The %s controller is not available in %s%s. Add it to Delegate= of that unit, "
                "and of user@.service for a user's.",
                controller_names[controller], unified->mount, unified->base);
}

static void probe_unified(struct probe *probe) {
    struct cgroup_tree *tree = probe->tree;
    char advice[ADVICE_SIZE];
    struct hierarchy *unified =
        take_hierarchy(probe, NULL, probe->unified_mount, probe->unified_own.text, advice);
    if (!unified) {
        for (enum controller controller = 0; controller < CONTROLLER_COUNT; controller++)
            explain(tree->lack[controller], "%s", advice);
        return;
    }
    tree->unified = tree->with[CONTROLLER_CPUACCT] = unified;

    const int enabled = unified_enable_controllers(unified, probe->pid);
    for (enum controller controller = 0; controller <= CONTROLLER_IO; controller++)
        if (enabled > 0 && (enabled & (1 << controller)))
            tree->with[controller] = unified;
        else
            explain_v2_controller(unified, controller, enabled, tree->lack[controller]);

    if (group_has(unified, GROUP_QUEUES, "cgroup.freeze"))
        tree->with[CONTROLLER_FREEZER] = unified;
    else
        explain(tree->lack[CONTROLLER_FREEZER], "Freezing a v2 cgroup takes Linux 5.2.");

    const int r = devices_probe_bpf(unified);
    if (r == 0)
        tree->with[CONTROLLER_DEVICES] = unified;
    else
        explain(tree->lack[CONTROLLER_DEVICES],
                "Cannot use a BPF device program: %s. That takes an agent that runs as root, and "
                "a kernel with CONFIG_CGROUP_BPF.",
                strerror(-r));
}

static void probe_v1_controller(struct probe *probe, enum controller controller) {
    struct cgroup_tree *tree = probe->tree;
    AUTO_FREE char *mount = NULL;
    AUTO_FREE char *own = NULL;
    if (v1_locate(controller_names[controller], probe->pid, &mount, &own) < 0 ||
        !is_mounted(mount, CGROUP_SUPER_MAGIC))
        return;
    for (size_t i = 0; i < tree->n_hierarchies; i++)
        if (text_equal(tree->hierarchies[i].mount, mount)) {
            tree->with[controller] = &tree->hierarchies[i];
            return;
        }
    tree->with[controller] =
        take_hierarchy(probe, controller_names[controller], mount, tidy_path(own, strlen(own)).text,
                       tree->lack[controller]);
}

/* Every task is denied some devices, so no task could start if the kernel refused such rules. */
static void probe_v1_devices(struct cgroup_tree *tree) {
    const struct hierarchy *hierarchy = tree->with[CONTROLLER_DEVICES];
    const int r = hierarchy && !hierarchy_is_v2(hierarchy) ? devices_probe_v1(hierarchy) : 0;
    if (r == 0)
        return;
    tree->with[CONTROLLER_DEVICES] = NULL;
    explain(tree->lack[CONTROLLER_DEVICES],
            "Cannot write to devices.deny: %s. That takes an agent with CAP_SYS_ADMIN.",
            strerror(-r));
}

static void probe_v1(struct probe *probe) {
    struct cgroup_tree *tree = probe->tree;
    const int r = v1_init();
    for (enum controller controller = 0; controller < CONTROLLER_COUNT; controller++) {
        const char *name = controller_names[controller];
        if (tree->with[controller] || controller == CONTROLLER_IO)
            continue;
        if (r == 0)
            probe_v1_controller(probe, controller);
        else if (r == -ENOSYS &&
                 is_mounted(group_path_format(MOUNTS "/%s", name).text, CGROUP_SUPER_MAGIC))
            explain(tree->lack[controller],
                    "The %s controller is on cgroup v1, and this build has no libcgroup. Boot with "
                    "systemd.unified_cgroup_hierarchy=1, or build with WITH_LIBCGROUP=1.",
                    name);
    }
    probe_v1_devices(tree);
}

int tree_probe(struct cgroup_tree *tree, const struct cgroup_tree_options *options) {
    for (enum controller controller = 0; controller < CONTROLLER_COUNT; controller++)
        if (options->process_tree_only)
            explain(tree->lack[controller], "This agent was told to use no cgroups.");
        else
            explain(tree->lack[controller],
                    "No cgroup hierarchy with the %s controller is mounted. Mount cgroup2 on %s.",
                    controller_names[controller], MOUNTS);
    if (options->process_tree_only)
        return 0;

    struct probe probe = {.tree = tree, .options = options, .pid = options->keeper_pid ?: getpid()};
    const int r = locate_keeper(&probe);
    if (r < 0)
        return r;
    if (probe.unified_mount)
        probe_unified(&probe);
    if (!is_mounted(MOUNTS, CGROUP2_SUPER_MAGIC))
        probe_v1(&probe);
    return 0;
}
