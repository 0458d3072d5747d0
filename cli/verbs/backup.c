/* backup, and its opposite. */
#include "cli/client/client.h"
#include "cli/format/output.h"
#include "cli/format/values.h"
#include "cli/verbs/drain.h"
#include "cli/verbs/verbs.h"

#include <fcntl.h>
#include <libgen.h>
#include <poll.h>
#include <signal.h>
#include <string.h>
#include <sys/stat.h>

/* The agent starts afresh in the middle of a restore, and loads the jobs before it answers. */
#define RESTORE_RETRY_PERIOD (60 * USEC_PER_SEC)

enum {
    POLL_INTERVAL_MSEC = 100
};

/* NULL after saying why. */
static json_t *call_with_file(struct client *client, const char *method, int fd) {
    const int fds[] = {fd, -1};
    client->fds = fds;
    client->answer_timeout = USEC_NEVER; /* it takes as long as the file is large */
    json_t *answer = client_call(client, method, NULL);
    client->fds = NULL;
    return answer;
}

/* The file that is being written. */
static char *part;

static void on_interrupt(int number) {
    (void)unlink(part);
    (void)signal(number, SIG_DFL);
    (void)raise(number);
}

static void remove_part_on_interrupt(void) {
    static const int numbers[] = {SIGHUP, SIGINT, SIGTERM};
    for (size_t i = 0; i < ARRAY_SIZE(numbers); i++)
        if (signal(numbers[i], on_interrupt) == SIG_IGN)
            (void)signal(numbers[i], SIG_IGN);
}

/* Neither way replaces a file. NFS refuses the flag, and FAT has no links. */
static int put_in_place(const char *path) {
    if (renameat2(AT_FDCWD, part, AT_FDCWD, path, RENAME_NOREPLACE) < 0 &&
        (errno != EINVAL || link(part, path) < 0 || unlink(part) < 0))
        return -errno;
    AUTO_CLOSE int directory = open(dirname(scratch_format("%s", path)), O_RDONLY | O_CLOEXEC);
    return directory >= 0 && fsync(directory) < 0 && errno != EINVAL ? -errno : 0;
}

static int run_backup(const struct invocation *invocation) {
    AUTO_CLIENT struct client client = client_for(invocation);
    const char *path = invocation->arguments[0];
    struct stat status;
    if (lstat(path, &status) == 0)
        return print_failure("%s exists, and a backup replaces no file. Give a new name.", path);
    /* It is private from the start, and has its name only once it is whole. */
    part = scratch_format("%s.part-XXXXXX", path);
    AUTO_CLOSE int fd = mkostemp(part, O_CLOEXEC);
    if (fd < 0)
        return print_failure("Cannot write %s: %s.", path, strerror(errno));
    remove_part_on_interrupt();
    AUTO_JSON json_t *answer = call_with_file(&client, "Backup", fd);
    const int r = answer ? put_in_place(path) : 0;
    if (!answer || r < 0)
        (void)unlink(part);
    if (r < 0)
        return print_failure("Cannot write %s: %s.", path, strerror(-r));
    print_notes(json_member(answer, "notes"));
    return answer ? EXIT_SUCCESS : EXIT_FAILURE;
}

static int report_restored(struct client *client) {
    print_line("The backup is restored.");
    (void)fflush(stdout);
    AUTO_JSON json_t *answer = NULL;
    bool is_drained = false;
    if (client_call_quietly(client, "ListNodes", NULL, &answer) < 0)
        return EXIT_SUCCESS;
    const json_t *nodes = json_member(answer, "nodes");
    for (size_t i = 0; i < json_array_size(nodes); i++)
        is_drained |= node_is_drained(json_array_get(nodes, i));
    if (is_drained)
        print_line("Its unfinished jobs may have run since, so nothing starts yet. Cancel those "
                   "that should not run again, and then run `capsched undrain` for each node.");
    return EXIT_SUCCESS;
}

static int run_restore(const struct invocation *invocation) {
    AUTO_CLIENT struct client client = client_for(invocation);
    const char *path = invocation->arguments[0];
    AUTO_CLOSE int fd = open(path, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
    struct stat status;
    if (fd < 0 || fstat(fd, &status) < 0)
        return print_failure("Cannot read %s: %s.", path, strerror(errno));
    if (!S_ISREG(status.st_mode))
        return print_failure("%s is not a regular file.", path);
    if (stat(scratch_format("%s-wal", path), &status) == 0 && status.st_size > 0)
        return print_failure("Part of that database is still in %s-wal. Make one file of the two "
                             "with sqlite3's .backup command, and restore that.",
                             path);
    AUTO_JSON json_t *answer = call_with_file(&client, "Restore", fd);
    client.retry_period = RESTORE_RETRY_PERIOD;
    while (answer && !member_is_true(answer, "is_done")) {
        (void)poll(NULL, 0, POLL_INTERVAL_MSEC);
        json_t *parameters = json_pack("{sO}", "backup", json_member(answer, "backup"));
        json_decref(answer);
        answer = client_call(&client, "Restore", parameters);
    }
    return answer ? report_restored(&client) : EXIT_FAILURE;
}

const struct verb verb_backup = {
    .name = "backup",
    .arguments = "FILE",
    .min_arguments = 1,
    .max_arguments = 1,
    .summary = "Save the jobs and the history in a new file",
    .description = "Tasks and requests go on meanwhile. In a cluster it saves all nodes' jobs, and "
                   "works on any node that may lead. The file holds users' environments, so only "
                   "you can read it. It does not hold the configuration or the jobs' output.",
    .example = "sudo capsched backup /root/capsched-$(date +%F).db",
    .run = run_backup,
};

const struct verb verb_restore = {
    .name = "restore",
    .arguments = "FILE",
    .min_arguments = 1,
    .max_arguments = 1,
    .summary = "Fill a machine or a cluster that has no jobs from a backup",
    .description = "Its unfinished jobs may have run since the backup was made, so the nodes are "
                   "drained if there are any. If the command is interrupted, the agent finishes "
                   "the restore or has not begun it, and the command can be run again.",
    .example = "sudo capsched restore /root/capsched-2030-01-31.db",
    .run = run_restore,
};
