#include "tests/unit/support/cgroup-rig.h"

#include "base/clock.h"
#include "base/file.h"
#include "base/proc-stat.h"
#include "cgroup/group.h"

#include <fcntl.h>
#include <ftw.h>
#include <poll.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <sys/wait.h>

enum {
    PATIENCE_MSEC = 60000,
    PAUSE_MSEC = 2,
};

static int setup(void **state, bool process_tree_only) {
    struct rig *rig = calloc(1, sizeof(*rig));
    if (!rig)
        return -1;
    *state = rig;
    (void)snprintf(rig->directory, sizeof(rig->directory), "/var/tmp/cgroup-rig-XXXXXX");
    rig->options = (struct cgroup_tree_options){
        .private_state_directory = rig->directory,
        .root = getenv("CAPSCHED_TEST_CGROUP_ROOT"),
        .process_tree_only = process_tree_only,
    };
    if (!mkdtemp(rig->directory) || prctl(PR_SET_CHILD_SUBREAPER, 1) < 0)
        return -1;
    return cgroup_tree_open(&rig->options, &rig->tree);
}

int rig_setup(void **state) {
    return setup(state, false);
}

int rig_setup_without_cgroups(void **state) {
    return setup(state, true);
}

static int remove_entry(const char *path, UNUSED const struct stat *status, UNUSED int type,
                        UNUSED struct FTW *position) {
    return remove(path);
}

static bool has_reaped_all(void) {
    pid_t pid;
    while ((pid = waitpid(-1, NULL, WNOHANG)) > 0) {
    }
    return pid < 0;
}

int rig_teardown(void **state) {
    AUTO_FREE struct rig *rig = *state;
    for (struct rig_task *task = rig->tasks; task < rig->tasks + rig->n_tasks; task++)
        rig_finish(cgroup_task_kill, task);
    RIG_WAIT_UNTIL(has_reaped_all());
    for (struct rig_task *task = rig->tasks; task < rig->tasks + rig->n_tasks; task++) {
        RIG_WAIT_UNTIL(cgroup_task_remove(task->task) == 0);
        cgroup_task_free(task->task);
        close_fd(&task->output_fd);
    }
    const int r = cgroup_tree_remove(rig->tree);
    cgroup_tree_free(rig->tree);
    return r < 0 ? r : nftw(rig->directory, remove_entry, 4, FTW_DEPTH | FTW_PHYS);
}

void rig_need(const struct rig *rig, enum cgroup_ability_id ability) {
    const struct cgroup_ability found = cgroup_tree_ability(rig->tree, ability);
    if (found.by_kernel)
        return;
    print_message("Needs %s. %s\n", found.name, found.advice);
    skip();
}

void rig_need_guest(void) {
    if (getenv("CAPSCHED_TEST_GUEST"))
        return;
    print_message("Could harm a real machine: make test-vm runs it.\n");
    skip();
}

static void enter_and_run(const struct rig *rig, const struct cgroup_entry *entry, int output_fd,
                          const char *script) {
    bool entered = setsid() > 0 && chdir(rig->directory) == 0 && dup2(output_fd, 1) == 1;
    if (entry->directory)
        entered &= file_write(AT_FDCWD, group_path_format("%s/cgroup.procs", entry->directory).text,
                              "0") == 0;
    for (size_t i = 0; i < entry->n_files; i++)
        entered &= file_write(AT_FDCWD, entry->files[i], "0") == 0;
    const char *const environment[] = {"PATH=/usr/bin:/bin", entry->mark, NULL};
    if (entered && write(1, "0\n", 2) == 2)
        (void)execle("/bin/sh", "sh", "-c", script, NULL, environment);
    _exit(127);
}

struct rig_task *rig_start(struct rig *rig, const char *queue, const struct cgroup_limits *limits,
                           const char *script) {
    static const struct cgroup_limits plain = {.cpus_milli = MILLI};
    assert_true(rig->n_tasks < RIG_TASKS_MAX);
    struct rig_task *task = &rig->tasks[rig->n_tasks];
    task->queue = queue;
    (void)snprintf(task->name, sizeof(task->name), "%u.0.1", (unsigned)rig->n_tasks + 1);
    assert_int_equal(
        cgroup_task_create(rig->tree, queue, task->name, limits ?: &plain, &task->task), 0);
    rig->n_tasks++;

    int pipe_fds[2];
    assert_int_equal(pipe2(pipe_fds, O_CLOEXEC), 0);
    task->pid = fork();
    assert_true(task->pid >= 0);
    if (task->pid == 0)
        enter_and_run(rig, cgroup_task_entry(task->task), pipe_fds[1], script);
    close_fd(&pipe_fds[1]);
    task->output_fd = pipe_fds[0];

    struct proc_stat status;
    assert_int_equal(proc_stat_read(task->pid, &status), 0);
    task->start_ticks = status.start_ticks;
    assert_int_equal(cgroup_task_set_leader(task->task, task->pid, task->start_ticks, getuid()), 0);
    assert_int_equal(rig_read_number(task), 0);
    return task;
}

void rig_reopen(struct rig *rig) {
    for (size_t i = 0; i < rig->n_tasks; i++)
        cgroup_task_free(rig->tasks[i].task);
    cgroup_tree_free(rig->tree);
    assert_int_equal(cgroup_tree_open(&rig->options, &rig->tree), 0);
    for (struct rig_task *task = rig->tasks; task < rig->tasks + rig->n_tasks; task++) {
        assert_int_equal(cgroup_task_open(rig->tree, task->queue, task->name, &task->task), 0);
        assert_int_equal(cgroup_task_set_leader(task->task, task->pid, task->start_ticks, getuid()),
                         0);
    }
}

long rig_read_number(const struct rig_task *task) {
    char line[32] = "";
    for (size_t length = 0; length < sizeof(line) - 1; length++) {
        struct pollfd readable = {.fd = task->output_fd, .events = POLLIN};
        assert_int_equal(poll(&readable, 1, PATIENCE_MSEC), 1);
        assert_int_equal(read(task->output_fd, &line[length], 1), 1);
        if (line[length] == '\n')
            break;
    }
    return strtol(line, NULL, 10);
}

int rig_wait(const struct rig_task *task) {
    int status = 0;
    RIG_WAIT_UNTIL(waitpid(task->pid, &status, WNOHANG) == task->pid);
    return status;
}

void rig_finish(rig_step_t *step, const struct rig_task *task) {
    const usec_t deadline = now_monotonic() + PATIENCE_MSEC * USEC_PER_MSEC;
    struct cgroup_wait wait;
    int r;
    while ((r = step(task->task, &wait)) == 0) {
        struct pollfd event = {.fd = wait.fd, .events = POLLPRI};
        (void)poll(&event, 1, (int)MIN(wait.retry_after / USEC_PER_MSEC, PATIENCE_MSEC));
        assert_true(now_monotonic() < deadline);
    }
    assert_int_equal(r, 1);
}

bool rig_is_alive(pid_t pid) {
    struct proc_stat status;
    return proc_stat_read(pid, &status) == 0 && !status.ended;
}

size_t rig_count_processes(const struct rig_task *task) {
    AUTO_FREE pid_t *pids = NULL;
    size_t n_pids = 0;
    assert_int_equal(cgroup_task_list(task->task, &pids, &n_pids), 0);
    return n_pids;
}

void rig_pause(usec_t *deadline, const char *waiting_for) {
    if (*deadline == 0)
        *deadline = now_monotonic() + PATIENCE_MSEC * USEC_PER_MSEC;
    if (now_monotonic() > *deadline) {
        print_message("Timed out waiting until %s\n", waiting_for);
        fail();
    }
    (void)poll(NULL, 0, PAUSE_MSEC);
}
