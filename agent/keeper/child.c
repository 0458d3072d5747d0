/* After the fork, each part of libc that the child uses is a page fault, and together those cost
 * more than its system calls. So the common path to the exec calls few libc functions. */
#include "agent/keeper/child.h"

#include "agent/keeper/inherit.h"
#include "agent/keeper/launch.h"
#include "agent/keeper/login.h"
#include "agent/keeper/script.h"
#include "agent/keeper/terminal.h"
#include "base/file.h"
#include "base/text.h"

#include <fcntl.h>
#include <fstab.h>
#include <grp.h>
#include <linux/keyctl.h>
#include <linux/sched.h>
#include <paths.h>
#include <signal.h>
#include <stdio.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/syscall.h>

enum {
    BUNDLE_FD = STDERR_FILENO + 1,
    NOTE_TIMEOUT_SEC = 10,
    FAILURE_PATH_MAX = 160,
};

/* Ends the child with "Cannot ACTION PATH: cause". `record` may be NULL. */
static _Noreturn void fail_with(int exit_code, struct record *record, int error, const char *action,
                                const char *path) {
    if (record) {
        /* The end of a long path says more than its beginning. */
        const size_t length = strlen(path);
        const size_t skipped = length > FAILURE_PATH_MAX ? length - FAILURE_PATH_MAX : 0;
        (void)snprintf(record->failure, sizeof record->failure, "Cannot %s%s%s%s: %s", action,
                       length > 0 ? " " : "", skipped > 0 ? "..." : "", path + skipped,
                       strerror(-error));
        if (exit_code >= EXIT_NOT_EXECUTABLE)
            (void)dprintf(STDERR_FILENO, "capsched: %s\n", record->failure);
    }
    _exit(exit_code);
}

static void require(int result, struct record *record, const char *action, const char *path) {
    if (result < 0)
        fail_with(EXIT_LAUNCH_FAILED, record, result, action, path);
}

static int result_of(long returned) {
    return returned < 0 ? -errno : 0;
}

static int read_launch(const struct keeper_message *request, struct launch **ret_launch) {
    if (request->payload_fd < 0)
        return launch_decode(request->payload, request->payload_bytes, ret_launch);
    struct stat status;
    if (fstat(request->payload_fd, &status) < 0)
        return -errno;
    const size_t bytes = (size_t)status.st_size;
    const void *data = mmap(NULL, bytes, PROT_READ, MAP_PRIVATE, request->payload_fd, 0);
    return data == MAP_FAILED ? -errno : launch_decode(data, bytes, ret_launch);
}

/* What is worked out before the fork, if it can be. */
struct description {
    struct launch *launch; /* NULL if it is yet to be read */
    struct ulimits ulimits;
};

static int read_description(const struct keeper_message *request, struct description *description) {
    const int r = read_launch(request, &description->launch);
    if (description->launch)
        description->ulimits = ulimits_parse(description->launch->ulimits);
    return r;
}

static int join_cgroups(const struct keeper_message *request, bool born_inside) {
    int r = 0;
    if (request->cgroup_fd >= 0 && !born_inside)
        r = file_write(request->cgroup_fd, "cgroup.procs", "0");
    for (size_t i = 0; r == 0 && i < request->n_join_fds; i++)
        r = file_write_all(request->join_fds[i], "0", 1);
    return r;
}

static int open_streams(const struct keeper_message *request, int ret_fds[KEEPER_STREAM_FDS]) {
    if (request->streams_fd >= 0)
        return keeper_unwrap_streams(request->streams_fd, ret_fds);
    ret_fds[0] = ret_fds[1] = ret_fds[2] = open(_PATH_DEVNULL, O_RDWR | O_CLOEXEC);
    return result_of(ret_fds[0]);
}

/* Close-on-exec would be too late: a user's path such as /dev/stderr or /proc/self/fd/4 could open
 * one of the keeper's descriptors. Returns 1 if the task has a bundle, which is left as
 * BUNDLE_FD. */
static int replace_descriptors(const struct keeper_message *request) {
    int streams[KEEPER_STREAM_FDS] = {-1, -1, -1, -1};
    int r = open_streams(request, streams);
    if (r < 0)
        return r;
    int fd = 0;
    for (; fd < KEEPER_STREAM_FDS && streams[fd] >= 0; fd++)
        if (dup2(streams[fd], fd) < 0)
            return -errno;
    r = file_close_from(fd);
    return r < 0 ? r : fd > BUNDLE_FD;
}

int child_become_user(const struct launch *launch) {
    if (geteuid() != 0)
        return 0;
    /* The task must not inherit the keeper's session keyring, whose keys it could use. A new one is
     * made before the uid changes, so that it counts against root's quota. */
    const bool has_own_keyring =
        launch->uid != 0 && syscall(SYS_keyctl, KEYCTL_JOIN_SESSION_KEYRING, NULL) >= 0;
    /* A user namespace may forbid setgroups(), which matters only to other users. */
    if (setgroups(launch->n_groups, launch->groups) < 0 && (errno != EPERM || launch->uid != 0))
        return -errno;
    if (setresgid(launch->gid, launch->gid, launch->gid) < 0 ||
        setresuid(launch->uid, launch->uid, launch->uid) < 0)
        return -errno;
    /* Until the exec we still map the records, which the user must not reach by ptrace. */
    const int r = result_of(prctl(PR_SET_DUMPABLE, 0));
    if (has_own_keyring)
        (void)syscall(SYS_keyctl, KEYCTL_LINK, KEY_SPEC_USER_KEYRING, KEY_SPEC_SESSION_KEYRING);
    return r;
}

static void unblock_signals(void) {
    static const sigset_t none;
    (void)syscall(SYS_rt_sigprocmask, SIG_SETMASK, &none, NULL, (size_t)NSIG / 8);
}

/* Always O_APPEND, so that tasks that share a file do not write over each other. */
static int redirect(int target_fd, const char *path, bool append) {
    const int fd = open(
        path, O_WRONLY | O_CREAT | O_APPEND | O_NOCTTY | O_CLOEXEC | (append ? 0 : O_TRUNC), 0666);
    return fd < 0 || dup2(fd, target_fd) < 0 ? -errno : result_of(close(fd));
}

static void open_outputs(const struct launch *launch, struct record *record) {
    int r = *launch->output_path ? redirect(STDOUT_FILENO, launch->output_path, launch->append) : 0;
    if (r < 0)
        fail_with(EXIT_NO_OUTPUT, record, r, "open the output file", launch->output_path);
    if (*launch->error_path)
        r = text_equal(launch->error_path, launch->output_path)
                ? result_of(dup2(STDOUT_FILENO, STDERR_FILENO))
                : redirect(STDERR_FILENO, launch->error_path, launch->append);
    if (r < 0)
        fail_with(EXIT_NO_OUTPUT, record, r, "open the error file", launch->error_path);
}

/* Checks the mounts too. If a file system is not mounted, the task could often still enter the
 * directory underneath, and would write there. */
static void enter_directory(const struct launch *launch, struct record *record) {
    if (chdir(launch->directory) < 0)
        fail_with(EXIT_NO_DIRECTORY, record, -errno, "enter the directory", launch->directory);
    char *rest = *launch->mount_points ? strdupa(launch->mount_points) : NULL;
    for (const char *line; (line = strsep(&rest, "\n"));) {
        const char *foreign = text_after(line, MOUNT_POINT_IF_IN_FSTAB);
        const char *mount_point = foreign ? foreign : line;
        // cppcheck-suppress getfsfileCalled ; the task's process has one thread
        if (!file_is_mount_point(mount_point) && (!foreign || getfsfile(mount_point)))
            fail_with(EXIT_NO_DIRECTORY, record, -ENODEV, "find the file system mounted on",
                      mount_point);
    }
}

static _Noreturn void execute(const struct launch *launch, struct record *record) {
    char **command = (char **)launch->command;
    environ = (char **)launch->environment; /* for the search of PATH */
    if (*launch->text)
        require(script_prepare(launch, &record->has_script_copy, &command), record,
                "make a copy of the script", command[0]);
    (void)execvp(command[0], command);
    const int error = errno;
    /* ENOENT for a file that exists means that its interpreter is missing. */
    const bool lacks_interpreter = *launch->text || (error == ENOENT && strchr(command[0], '/') &&
                                                     access(command[0], F_OK) == 0);
    fail_with(error == ENOENT ? EXIT_NOT_FOUND : EXIT_NOT_EXECUTABLE, record, -error,
              lacks_interpreter ? "run the interpreter of" : "run", launch->command[0]);
}

static _Noreturn void become_task(const struct keeper_message *request,
                                  struct description *description, struct record *record,
                                  const struct defaults *defaults, bool born_inside) {
    if (!record_claim(record, request->serial, getpid()))
        _exit(EXIT_LAUNCH_FAILED);
    (void)setsid();
    require(join_cgroups(request, born_inside), record, "join the task's cgroup", "");
    if (!description->launch)
        require(read_description(request, description), record, "read the task's description", "");
    const struct launch *launch = description->launch;
    require(launch && launch->command[0] ? 0 : -EINVAL, record, "run an empty command", "");
    const int has_bundle = replace_descriptors(request);
    require(has_bundle, record, "set up the standard streams", "");
    require(defaults_apply(defaults, &description->ulimits, launch->oom_score), record,
            "reset the process's limits", "");
    record->contained = true;

    require(child_become_user(launch), record, "take on the submitter's identity", "");
    unblock_signals();
    (void)umask(launch->umask);
    if (request->streams_fd < 0)
        login_leave((char **)launch->environment);
    struct inheritance inheritance = {.reports_fd = -1};
    if (has_bundle)
        require(inherit_bundle(BUNDLE_FD, &inheritance), record, "pass on the descriptors", "");
    /* The argument 0 keeps even root from taking a terminal from another session. */
    if (launch->terminal)
        require(result_of(ioctl(STDIN_FILENO, TIOCSCTTY, 0)), record, "take the terminal", "");
    enter_directory(launch, record);
    open_outputs(launch, record);
    if (inheritance.has_terminal || launch->terminal)
        require(terminal_fork_command(record, inheritance.reports_fd), record, "hold the terminal",
                "");
    execute(launch, record);
}

/* Starting in the cgroup avoids moving there, which can wait milliseconds for a kernel lock. */
static pid_t fork_into(int cgroup_fd) {
    struct clone_args arguments = {
        .flags = CLONE_INTO_CGROUP, .exit_signal = SIGCHLD, .cgroup = (unsigned)cgroup_fd};
    return (pid_t)syscall(SYS_clone3, &arguments, sizeof arguments);
}

pid_t child_start_task(const struct keeper_message *request, struct record *record,
                       const struct defaults *defaults) {
    /* A small launch is decoded before the fork, because malloc() would cost the child page faults.
     * The child decodes one that is large or failed here, and reports any error. */
    struct description description = {0};
    if (request->payload_fd < 0)
        (void)read_description(request, &description);
    pid_t pid = request->cgroup_fd >= 0 ? fork_into(request->cgroup_fd) : -1;
    const bool born_inside = pid >= 0;
    if (!born_inside)
        pid = fork();
    if (pid == 0)
        become_task(request, &description, record, defaults, born_inside);
    const pid_t result = pid < 0 ? -errno : pid;
    free(description.launch);
    return result;
}

static _Noreturn void write_note(const struct keeper_message *request,
                                 const struct defaults *defaults) {
    struct launch *launch = NULL;
    (void)setsid();
    if (read_launch(request, &launch) < 0 || !launch || replace_descriptors(request) < 0 ||
        defaults_apply(defaults, &ulimits_default, 0) < 0 || child_become_user(launch) < 0)
        _exit(EXIT_FAILURE);
    unblock_signals();
    (void)alarm(NOTE_TIMEOUT_SEC);
    if (launch->command[0])
        script_remove_copy(launch);
    if (!*launch->text)
        _exit(EXIT_SUCCESS);
    const int fd =
        open(launch->error_path, O_WRONLY | O_APPEND | O_NONBLOCK | O_NOCTTY | O_CLOEXEC);
    _exit(fd < 0 || file_write_all(fd, launch->text, strlen(launch->text)) < 0 ? EXIT_FAILURE
                                                                               : EXIT_SUCCESS);
}

pid_t child_start_note(const struct keeper_message *request, const struct defaults *defaults) {
    const pid_t pid = fork();
    if (pid == 0)
        write_note(request, defaults);
    return pid < 0 ? -errno : pid;
}
