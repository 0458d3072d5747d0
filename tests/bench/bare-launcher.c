/* The least that any program must do to give each task cgroups of its own: make them, start
 * /bin/true in them, wait, and remove them. It sets no limit, and reads and records nothing.
 *
 *     bare-launcher TASKS SLOTS [PARENT-CGROUP...] */
#include <err.h>
#include <fcntl.h>
#include <linux/magic.h>
#include <linux/sched.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/vfs.h>
#include <sys/wait.h>
#include <unistd.h>

enum {
    PARENTS_MAX = 8,
    SLOTS_MAX = 64,
};

struct parents {
    int fds[PARENTS_MAX];
    int count;
    int unified_fd; /* one of `fds`, or -1 */
};

struct path {
    char text[32];
};

static struct path path_of(int slot, const char *file) {
    struct path path;
    (void)snprintf(path.text, sizeof path.text, "bare-%d/%s", slot, file);
    return path;
}

static int require(long result, const char *action) {
    if (result < 0)
        err(EXIT_FAILURE, "Cannot %s", action);
    return (int)result;
}

static void join(int parent_fd, int slot) {
    const int fd = require(openat(parent_fd, path_of(slot, "tasks").text, O_WRONLY | O_CLOEXEC),
                           "open a cgroup");
    require(write(fd, "0", 1), "join a cgroup");
}

static _Noreturn void become_task(const struct parents *parents, int slot) {
    for (int i = 0; i < parents->count; i++)
        if (parents->fds[i] != parents->unified_fd)
            join(parents->fds[i], slot);
    (void)execl("/bin/true", "/bin/true", NULL);
    err(EXIT_FAILURE, "Cannot run /bin/true");
}

static pid_t start_task(const struct parents *parents, int slot) {
    const struct path group = path_of(slot, "");
    for (int i = 0; i < parents->count; i++)
        require(mkdirat(parents->fds[i], group.text, 0755), "make a cgroup");
    struct clone_args arguments = {.exit_signal = SIGCHLD};
    if (parents->unified_fd >= 0) {
        arguments.flags = CLONE_INTO_CGROUP;
        arguments.cgroup =
            (unsigned)require(openat(parents->unified_fd, group.text, O_PATH), "open a cgroup");
    }
    const pid_t pid = require(syscall(SYS_clone3, &arguments, sizeof arguments), "fork");
    if (pid == 0)
        become_task(parents, slot);
    if (parents->unified_fd >= 0)
        (void)close((int)arguments.cgroup);
    return pid;
}

/* Returns the slot that has come free. */
static int finish_task(const struct parents *parents, const pid_t pids[SLOTS_MAX]) {
    int status;
    const pid_t pid = require(wait(&status), "wait");
    if (status != 0)
        errx(EXIT_FAILURE, "A task failed");
    int slot = 0;
    while (pids[slot] != pid)
        slot++;
    for (int i = 0; i < parents->count; i++)
        require(unlinkat(parents->fds[i], path_of(slot, "").text, AT_REMOVEDIR), "remove a cgroup");
    return slot;
}

int main(int argc, char **argv) {
    const long n_tasks = argc > 2 ? strtol(argv[1], NULL, 10) : 0;
    const long n_slots = argc > 2 ? strtol(argv[2], NULL, 10) : 0;
    if (n_slots < 1 || n_slots > SLOTS_MAX || n_tasks < n_slots || argc > 3 + PARENTS_MAX)
        errx(EXIT_FAILURE, "Usage: bare-launcher TASKS SLOTS [PARENT-CGROUP...]");
    struct parents parents = {.unified_fd = -1};
    for (int i = 3; i < argc; i++) {
        struct statfs file_system;
        const int fd = require(open(argv[i], O_PATH | O_CLOEXEC), "open a parent cgroup");
        require(fstatfs(fd, &file_system), "examine a parent cgroup");
        parents.fds[parents.count++] = fd;
        if (file_system.f_type == CGROUP2_SUPER_MAGIC)
            parents.unified_fd = fd;
    }
    pid_t pids[SLOTS_MAX] = {0};
    for (long task = 0; task < n_tasks + n_slots; task++) {
        const int slot = task < n_slots ? (int)task : finish_task(&parents, pids);
        pids[slot] = task < n_tasks ? start_task(&parents, slot) : 0;
    }
    return EXIT_SUCCESS;
}
