#include "cli/step/visitor.h"

#include "base/array.h"
#include "base/clock.h"
#include "base/file.h"
#include "base/oom-score.h"
#include "base/text.h"
#include "cli/attach/attachment.h"
#include "cli/format/output.h"
#include "cli/format/values.h"

#include <fcntl.h>
#include <grp.h>
#include <limits.h>
#include <linux/keyctl.h>
#include <poll.h>
#include <pwd.h>
#include <signal.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#define START_PATIENCE (5 * USEC_PER_SEC)

enum {
    START_POLL_MSEC = 10,
    ENVIRONMENT_MAX_BYTES = 16 * 1024 * 1024,
};

json_t *visitor_ask(struct client *client, const json_t *attempt, bool check_only) {
    const usec_t deadline = now_monotonic() + START_PATIENCE;
    while (now_monotonic() < deadline) {
        json_t *parameters = json_pack("{si sb}", "pid", getpid(), "check_only", check_only);
        (void)json_object_update(parameters, (json_t *)attempt);
        AUTO_JSON json_t *answer = client_call(client, "Enter", parameters);
        if (!member_is_true(answer, "starting"))
            return MOVE(answer);
        (void)poll(NULL, 0, START_POLL_MSEC);
    }
    print_note("The task's command has not started yet. Try again in a moment.");
    return NULL;
}

static void require(const struct visitor *visitor, bool is_done, const char *action) {
    if (is_done)
        return;
    print_note("Cannot %s: %s.", action, strerror(errno));
    _exit(visitor->options->failure_status);
}

/* Root could read that of a setuid program too, which is not for the owner's eyes. */
static int read_environment(pid_t pid, uid_t owner, char ***ret_variables) {
    AUTO_CLOSE int fd = open(scratch_format("/proc/%d/environ", pid), O_RDONLY | O_CLOEXEC);
    struct stat status;
    if (fd < 0 || fstat(fd, &status) < 0)
        return -errno;
    if (status.st_uid != owner)
        return -EACCES;
    AUTO_FREE char *text = NULL;
    size_t size = 0;
    const int r = file_read_fd(fd, ENVIRONMENT_MAX_BYTES, &text, &size);
    for (size_t offset = 0; r >= 0 && offset < size; offset += strlen(text + offset) + 1)
        if (strchr(text + offset, '=') && strings_append(ret_variables, text + offset) < 0)
            return -ENOMEM;
    return MIN(r, 0);
}

/* Nothing of root's may stay within the owner's reach: descriptors, keys or groups. */
static void become_owner(const struct visitor *visitor, uid_t uid) {
    errno = ESRCH;
    // cppcheck-suppress getpwuidCalled ; this process has one thread
    const struct passwd *account = getpwuid(uid);
    require(visitor, account != NULL, "find the account of the task's owner");
    const gid_t gid = account->pw_gid;
    require(visitor, initgroups(account->pw_name, gid) == 0, "take on the owner's groups");
    errno = -file_close_from(STDERR_FILENO + 1);
    require(visitor, errno == 0, "close the caller's descriptors");
    (void)syscall(SYS_keyctl, KEYCTL_JOIN_SESSION_KEYRING, NULL);
    require(visitor, setresgid(gid, gid, gid) == 0 && setresuid(uid, uid, uid) == 0,
            "take on the owner's identity");
    (void)prctl(PR_SET_DUMPABLE, 0);
}

static void take_terminal(const struct visitor *visitor) {
    for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++)
        require(visitor, dup2(visitor->terminal_fd, fd) >= 0, "set up the standard streams");
    require(visitor, ioctl(STDIN_FILENO, TIOCSCTTY, 0) == 0, "take the terminal");
}

/* The terminal is the caller's, so its type is too. */
static void set_environment(char **variables, const char *mark) {
    const char *terminal_type = getenv("TERM");
    (void)clearenv();
    for (char **variable = variables; variable && *variable; variable++)
        (void)putenv(*variable);
    if (terminal_type)
        (void)setenv("TERM", terminal_type, true);
    if (mark)
        (void)putenv(must(strdup(mark)));
}

_Noreturn void visitor_run(const struct visitor *visitor) {
    require(visitor, !visitor->has_own_session || setsid() >= 0, "start a session");
    if (visitor->terminal_fd >= 0)
        take_terminal(visitor);
    struct client client = client_for(visitor->invocation);
    const json_t *task = visitor_ask(&client, visitor->attempt, false);
    client_close(&client);
    if (!task)
        _exit(visitor->options->failure_status);

    const uid_t owner = (uid_t)member_integer(task, "uid");
    const pid_t model = (pid_t)member_integer(task, "command_pid");
    char **variables = NULL;
    errno = -read_environment(model, owner, &variables);
    require(visitor, errno == 0, "read the environment of the task's command");
    char directory[PATH_MAX] = "";
    require(visitor,
            readlink(scratch_format("/proc/%d/cwd", model), directory, sizeof(directory) - 1) > 0,
            "find the task's directory");
    int score = 0;
    if (oom_score_read(model, &score) == 0)
        (void)oom_score_write(getpid(), score);
    if (owner != geteuid())
        become_owner(visitor, owner);
    /* After the change of identity, which would undo it. */
    (void)prctl(PR_SET_PDEATHSIG, SIGKILL);
    if (getppid() != visitor->parent)
        _exit(visitor->options->failure_status);
    require(visitor, chdir(directory) == 0, scratch_format("enter %s", directory));
    set_environment(variables, json_member_text(task, "mark"));

    char *const *command = visitor->options->command;
    (void)execvp(command[0], command);
    const int error = errno;
    print_note("Cannot run %s: %s.", command[0], strerror(error));
    _exit(error == ENOENT ? EXIT_NOT_FOUND : EXIT_CANNOT_EXECUTE);
}
