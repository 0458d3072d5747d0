#include "agent/keeper/keeper.h"
#include "agent/keeper/protocol.h"
#include "agent/keeper/terminal.h"
#include "base/file.h"

#include <fcntl.h>
#include <getopt.h>
#include <paths.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/file.h>
#include <sys/prctl.h>
#include <sys/socket.h>

#define STATE_DIRECTORY_DEFAULT "/var/lib/capsched"
#define LOCK_FILE "keeper.lock"

enum {
    EXIT_USAGE = 2,
    /* A keeper that has just closed its socket still holds the lock for a moment. */
    LOCK_TRIES = 100,
    LOCK_PAUSE_USEC = 10000,
};

static const char usage[] =
    "Usage: " KEEPER_PROGRAM " [--state-dir DIR] [--private | --check]\n"
    "\n"
    "The parent of capsched's tasks. capsched-tasks.service runs it, or else capschedd does.\n"
    "\n"
    "  --state-dir DIR  The agent's state directory (" STATE_DIRECTORY_DEFAULT ")\n"
    "  --private        Go into the background, and end when there is neither agent nor task\n"
    "  --check          Only test that this program could take over from the running keeper\n"
    "  --version        Print the version\n"
    "\n"
    "HUP makes it run the binary that is now on disk. TERM ends it, once its tasks have had their\n"
    "warning and their grace.\n";

/* Returns whether this is only a check. */
static bool parse_arguments(int argc, char **argv, struct keeper *keeper) {
    static const struct option options[] = {
        {"state-dir", required_argument, NULL, 's'}, {"private", no_argument, NULL, 'p'},
        {"check", no_argument, NULL, 'c'},           {"help", no_argument, NULL, 'h'},
        {"version", no_argument, NULL, 'v'},         {0}};
    bool is_check = false;
    int option;
    while ((option = getopt_long(argc, argv, "h", options, NULL)) != -1 && option != '?') {
        if (option == 's') {
            keeper->state_directory = optarg;
        } else if (option == 'c') {
            is_check = true;
        } else if (option == 'p') {
            keeper->is_private = true;
        } else {
            (void)fputs(option == 'h' ? usage : KEEPER_PROGRAM " " CAPSCHED_VERSION "\n", stdout);
            exit(EXIT_SUCCESS);
        }
    }
    if (option == '?' || optind < argc) {
        (void)fputs(usage, stderr);
        exit(EXIT_USAGE);
    }
    return is_check;
}

/* A descriptor of ours must never land on a standard stream. */
static void fill_standard_streams(void) {
    AUTO_CLOSE int fd = -1;
    do
        fd = open(_PATH_DEVNULL, O_RDWR);
    while (fd >= 0 && fd <= STDERR_FILENO);
}

static int take_lock(struct keeper *keeper, int state_fd) {
    keeper->lock_fd = openat(state_fd, LOCK_FILE, O_RDWR | O_CREAT | O_CLOEXEC | O_NOFOLLOW, 0600);
    if (keeper->lock_fd < 0)
        return -errno;
    for (int tries = 1; flock(keeper->lock_fd, LOCK_EX | LOCK_NB) < 0; tries++) {
        if (errno != EWOULDBLOCK || tries == LOCK_TRIES)
            return -errno;
        (void)usleep(LOCK_PAUSE_USEC);
    }
    return 0;
}

static int start_listening(struct keeper *keeper, int state_fd) {
    const struct sockaddr_un address = keeper_address(state_fd);
    (void)unlinkat(state_fd, KEEPER_SOCKET, 0);
    keeper->listen_fd = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    if (keeper->listen_fd < 0 ||
        bind(keeper->listen_fd, (const struct sockaddr *)&address, sizeof address) < 0 ||
        listen(keeper->listen_fd, SOMAXCONN) < 0)
        return -errno;
    return 0;
}

static int start_afresh(struct keeper *keeper, int state_fd, const char *state_directory) {
    int r = take_lock(keeper, state_fd);
    if (r == -EWOULDBLOCK)
        return keeper_log_errno(-EBUSY, "Another keeper is using %s", state_directory);
    if (r < 0)
        return keeper_log_errno(r, "Cannot lock %s/" LOCK_FILE, state_directory);
    records_mark_lost(keeper->records);
    records_set_shutting_down(keeper->records, false);
    r = start_listening(keeper, state_fd);
    if (r < 0)
        return keeper_log_errno(r, "Cannot listen at %s/" KEEPER_SOCKET, state_directory);
    /* The agent waits for this process to exit as the sign of readiness. The daemon drops the
     * standard streams, so that a reader of the agent's output does not wait for the keeper to
     * end. */
    if (keeper->is_private && daemon(0, 0) < 0)
        return keeper_log_errno(-errno, "Cannot go into the background");
    if (prctl(PR_SET_CHILD_SUBREAPER, 1) < 0)
        return keeper_log_errno(-errno, "Cannot become a subreaper");
    keeper->supervisor = getpid();
    keeper_notify(keeper, "READY=1");
    return 0;
}

static int set_up(struct keeper *keeper, bool is_check) {
    const char *state_directory = keeper->state_directory;
    const bool is_afresh = !is_check && !keeper_resume(keeper);
    /* It may outlive the agent, and must not hold what the agent was handed by its own parent. */
    if (is_afresh)
        (void)file_close_from(STDERR_FILENO + 1);
    if (readlink("/proc/self/exe", keeper->program, sizeof keeper->program - 1) < 0)
        return keeper_log_errno(-errno, "Cannot find this program's file");
    (void)directory_make(state_directory, 0700);
    AUTO_CLOSE int state_fd = open(state_directory, O_PATH | O_DIRECTORY | O_CLOEXEC);
    if (state_fd < 0)
        return keeper_log_errno(-errno, "Cannot open the state directory %s", state_directory);
    const int r = records_open(state_fd, &keeper->records);
    if (r < 0)
        return keeper_log_errno(r, "Cannot use %s/" RECORDS_FILE, state_directory);
    return is_afresh ? start_afresh(keeper, state_fd, state_directory) : 0;
}

int main(int argc, char **argv) {
    static struct keeper keeper = {
        .state_directory = STATE_DIRECTORY_DEFAULT, .lock_fd = -1, .listen_fd = -1};
    if (argc == 3 && strcmp(argv[1], TERMINAL_HOLD_OPTION) == 0)
        terminal_hold(argv[2]);
    keeper.arguments = argv;
    const bool is_check = parse_arguments(argc, argv, &keeper);
    fill_standard_streams();

    sigset_t all_signals;
    sigfillset(&all_signals);
    (void)sigprocmask(SIG_SETMASK, &all_signals, NULL);
    /* Where CHLD is ignored, the kernel throws exit statuses away. */
    if (signal(SIGCHLD, SIG_DFL) == SIG_ERR || set_up(&keeper, is_check) < 0)
        return EXIT_FAILURE;
    if (is_check)
        return EXIT_SUCCESS;
    return keeper.role == ROLE_SUPERVISOR ? supervisor_run(&keeper) : serve_run(&keeper);
}
