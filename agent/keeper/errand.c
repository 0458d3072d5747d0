#include "agent/keeper/errand.h"

#include "agent/keeper/child.h"
#include "agent/keeper/launch.h"
#include "agent/keeper/quote.h"
#include "base/clock.h"
#include "base/file.h"
#include "base/text.h"

#include <fcntl.h>
#include <poll.h>
#include <pwd.h>
#include <signal.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>

/* It holds the keys of the latest notices that were sent. Locks beyond those are the attempts'. */
#define ERRANDS_FILE "errands"
#define ERRAND_PATH "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
#define QUOTE_LIMIT_USEC (5 * USEC_PER_SEC)

enum {
    KEYS_KEPT = 4096,
    VERDICT_FD = STDERR_FILENO + 1,
    KILL_WAIT_MSEC = 1000,
    LAST_LINE_BYTES = 200,
};

/* An encoded launch follows. */
struct wire_errand {
    uint64_t kind;
    usec_t time_limit;
    uint64_t key;
};

int errand_encode(const struct errand *errand, void **ret_data, size_t *ret_bytes) {
    const struct wire_errand wire = {errand->kind, errand->time_limit, errand->key};
    const struct launch launch = {.uid = errand->owner.uid,
                                  .gid = errand->owner.gid,
                                  .groups = errand->owner.groups,
                                  .n_groups = errand->owner.n_groups,
                                  .output_path = errand->quoted_path,
                                  .text = errand->input,
                                  .command = errand->command,
                                  .environment = errand->environment};
    AUTO_FREE void *encoded = NULL;
    size_t bytes = 0;
    const int r = launch_encode(&launch, &encoded, &bytes);
    if (r < 0)
        return r;
    if (sizeof wire + bytes > KEEPER_INLINE_BYTES)
        return -E2BIG;
    char *data = malloc(sizeof wire + bytes);
    if (!data)
        return -ENOMEM;
    memcpy(mempcpy(data, &wire, sizeof wire), encoded, bytes);
    *ret_data = data;
    *ret_bytes = sizeof wire + bytes;
    return 0;
}

static PRINTF_LIKE(2) struct errand_verdict failure(int exit_code, const char *format, ...) {
    struct errand_verdict verdict = {.exit_code = exit_code};
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(verdict.failure, sizeof verdict.failure, format, arguments);
    va_end(arguments);
    return verdict;
}

/* The child leads a process group, so that all that it starts can be killed. */
static pid_t fork_group(void) {
    const pid_t pid = fork();
    if (pid >= 0)
        (void)setpgid(pid, 0);
    return pid;
}

/* False if it had to be killed: at the limit, or because `caller_fd`, which may be -1, was closed.
 * One that is stuck in the kernel is left behind. */
static bool await_child(pid_t pid, usec_t limit, int caller_fd, int *ret_status) {
    AUTO_CLOSE int pid_fd = (int)syscall(SYS_pidfd_open, pid, 0);
    struct pollfd watched[] = {{.fd = pid_fd, .events = POLLIN}, {.fd = caller_fd}};
    (void)TEMP_FAILURE_RETRY(
        poll(watched, ARRAY_SIZE(watched), (int)MIN(limit / USEC_PER_MSEC, INT_MAX)));
    if (waitpid(pid, ret_status, WNOHANG) == pid)
        return true;
    (void)kill(-pid, SIGKILL);
    (void)poll(watched, 1, KILL_WAIT_MSEC);
    (void)waitpid(pid, NULL, WNOHANG);
    return false;
}

/* The path is a user's, so only a process of theirs touches it, and that may never return. */
static void add_quote(const struct launch *launch, int input_fd) {
    int ends[2];
    if (pipe2(ends, O_CLOEXEC | O_NONBLOCK) < 0)
        return;
    const pid_t pid = fork_group();
    if (pid == 0) {
        if (dup2(ends[1], STDOUT_FILENO) >= 0 && file_close_from(STDERR_FILENO) == 0 &&
            child_become_user(launch) == 0)
            quote_file_end(launch->output_path, STDOUT_FILENO);
        _exit(EXIT_SUCCESS);
    }
    int status;
    char quote[QUOTE_BYTES_MAX];
    const ssize_t length = pid > 0 && await_child(pid, QUOTE_LIMIT_USEC, -1, &status)
                               ? read(ends[0], quote, sizeof quote)
                               : 0;
    if (length > 0)
        (void)file_write_all(input_fd, quote, (size_t)length);
    else
        (void)dprintf(input_fd, "It could not be read within %s.\n",
                      format_duration(QUOTE_LIMIT_USEC).text);
    close_fd(&ends[0]);
    close_fd(&ends[1]);
}

/* The name service can hang, so it is asked here, within the time limit. */
static bool set_environment(const struct launch *launch, bool is_as_owner) {
    environ = (char **)launch->environment;
    const bool needs_account = is_as_owner || !getenv("CAPSCHED_USER");
    // cppcheck-suppress getpwuidCalled ; this process has one thread
    const struct passwd *owner = needs_account ? getpwuid(launch->uid) : NULL;
    return setenv("PATH", ERRAND_PATH, true) == 0 &&
           (!owner || setenv("CAPSCHED_USER", owner->pw_name, false) == 0) &&
           (!owner || !is_as_owner || setenv("HOME", owner->pw_dir, true) == 0);
}

static _Noreturn void execute(const struct launch *launch, bool is_as_owner, int input_fd,
                              int output_fd) {
    sigset_t none;
    sigemptyset(&none);
    (void)umask(022);
    int r = dup2(input_fd, STDIN_FILENO) < 0 || dup2(output_fd, STDOUT_FILENO) < 0 ||
                    dup2(output_fd, STDERR_FILENO) < 0 || chdir("/") < 0 ||
                    !set_environment(launch, is_as_owner)
                ? -errno
                : file_close_from(STDERR_FILENO + 1);
    if (r == 0 && is_as_owner)
        r = child_become_user(launch);
    if (r == 0) {
        (void)prctl(PR_SET_PDEATHSIG, SIGKILL);
        (void)sigprocmask(SIG_SETMASK, &none, NULL);
        (void)execv(launch->command[0], launch->command);
        r = -errno;
    }
    (void)dprintf(STDERR_FILENO, "Cannot run %s: %s\n", launch->command[0], strerror(-r));
    _exit(EXIT_NOT_FOUND);
}

static struct errand_verdict judge(int status, int output_fd) {
    if (status == 0)
        return (struct errand_verdict){0};
    if (WIFSIGNALED(status))
        return failure(-1, "was ended by %s", format_signal(WTERMSIG(status)).text);
    char end[LAST_LINE_BYTES + 1];
    const off_t size = lseek(output_fd, 0, SEEK_END);
    ssize_t length = pread(output_fd, end, LAST_LINE_BYTES, MAX(size - LAST_LINE_BYTES, 0));
    while (length > 0 && end[length - 1] == '\n')
        length--;
    end[MAX(length, 0)] = '\0';
    const char *newline = strrchr(end, '\n');
    AUTO_FREE char *line = text_escape(newline ? newline + 1 : end);
    return failure(WEXITSTATUS(status), "exited %d%s%s", WEXITSTATUS(status),
                   line && *line ? ": " : "", line ? line : "");
}

static struct errand_verdict run_command(const struct wire_errand *wire,
                                         const struct launch *launch) {
    AUTO_CLOSE int input_fd = memfd_create("errand-input", MFD_CLOEXEC);
    AUTO_CLOSE int output_fd = memfd_create("errand-output", MFD_CLOEXEC);
    const int r = input_fd < 0 || output_fd < 0
                      ? -errno
                      : file_write_all(input_fd, launch->text, strlen(launch->text));
    if (r < 0)
        return failure(-1, "cannot be started: %s", strerror(-r));
    if (*launch->output_path)
        add_quote(launch, input_fd);
    (void)lseek(input_fd, 0, SEEK_SET);
    const pid_t pid = fork_group();
    if (pid == 0)
        execute(launch, wire->kind == ERRAND_MAIL, input_fd, output_fd);
    if (pid < 0)
        return failure(-1, "cannot be started: %s", strerror(errno));
    int status;
    if (!await_child(pid, wire->time_limit, wire->kind == ERRAND_PROLOG ? VERDICT_FD : -1, &status))
        return failure(-1, "did not end within %s", format_duration(wire->time_limit).text);
    return judge(status, output_fd);
}

/* It lasts until this process ends. */
static bool take_lock(int errands_fd, off_t position) {
    const struct flock lock = {.l_type = F_WRLCK, .l_start = position, .l_len = 1};
    return TEMP_FAILURE_RETRY(fcntl(errands_fd, F_SETLKW, &lock)) == 0;
}

static struct errand_verdict send_once(int errands_fd, const struct wire_errand *wire,
                                       const struct launch *launch) {
    const off_t position = (off_t)(wire->key % KEYS_KEPT * sizeof wire->key);
    uint64_t sent = 0;
    if (!take_lock(errands_fd, position))
        return failure(-1, "cannot lock the file '" ERRANDS_FILE "': %s", strerror(errno));
    if (pread(errands_fd, &sent, sizeof sent, position) == sizeof sent && sent == wire->key)
        return (struct errand_verdict){0};
    const struct errand_verdict verdict = run_command(wire, launch);
    if (!verdict.failure[0] && pwrite(errands_fd, &wire->key, sizeof wire->key, position) < 0)
        (void)keeper_log_errno(-errno, "Cannot note that a notice was sent");
    return verdict;
}

static struct errand_verdict run_hook(int errands_fd, const struct keeper_message *request,
                                      struct record *record, const struct launch *launch) {
    const struct wire_errand *wire = request->payload;
    const bool is_prolog = wire->kind == ERRAND_PROLOG;
    if (!take_lock(errands_fd, (off_t)(KEYS_KEPT * sizeof wire->key + request->slot)))
        return failure(-1, "cannot lock the file '" ERRANDS_FILE "': %s", strerror(errno));
    if (!record || record_serial(record) != request->serial ||
        (is_prolog ? record_claimant(record) != CLAIMANT_NONE : !record->is_epilog_due))
        return (struct errand_verdict){0};
    const struct errand_verdict verdict = run_command(wire, launch);
    if (!is_prolog && record_serial(record) == request->serial)
        record->is_epilog_due = false;
    return verdict;
}

static _Noreturn void run_errand(const struct keeper *keeper, const struct keeper_message *request,
                                 const struct defaults *defaults) {
    const struct wire_errand *wire = request->payload;
    struct record *record = records_get(keeper->records, request->slot);
    struct launch *launch = NULL;
    (void)setsid();
    if (dup2(request->streams_fd, VERDICT_FD) < 0 || file_close_from(VERDICT_FD + 1) < 0 ||
        defaults_apply(defaults, &ulimits_default, 0) < 0 ||
        launch_decode(wire + 1, request->payload_bytes - sizeof *wire, &launch) < 0 ||
        !launch->command[0])
        _exit(EXIT_FAILURE);
    const char *path = text_format("%s/" ERRANDS_FILE, keeper->state_directory);
    const int errands_fd = path ? open(path, O_RDWR | O_CREAT | O_CLOEXEC, 0600) : -1;
    const struct errand_verdict verdict =
        errands_fd < 0 ? failure(-1, "cannot open the file '" ERRANDS_FILE "': %s", strerror(errno))
        : wire->kind == ERRAND_PROLOG || wire->kind == ERRAND_EPILOG
            ? run_hook(errands_fd, request, record, launch)
            : send_once(errands_fd, wire, launch);
    if (send(VERDICT_FD, &verdict, sizeof verdict, MSG_NOSIGNAL) < 0 && verdict.failure[0] &&
        wire->kind != ERRAND_PROLOG)
        (void)dprintf(STDERR_FILENO, "While the agent was away, %s %s.\n", launch->command[0],
                      verdict.failure);
    _exit(EXIT_SUCCESS);
}

void errand_start(const struct keeper *keeper, const struct keeper_message *request,
                  const struct defaults *defaults) {
    const struct wire_errand *wire = request->payload;
    if (request->payload_bytes >= sizeof *wire && wire->kind <= ERRAND_MAIL && fork() == 0)
        run_errand(keeper, request, defaults);
}
