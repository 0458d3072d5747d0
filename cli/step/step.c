/* The launcher. The ranks stay in its process group, so a terminal treats them as one job with it.
 */
#include "cli/step/step.h"

#include "base/clock.h"
#include "cli/format/output.h"
#include "cli/step/feed.h"
#include "cli/step/pmi.h"
#include "cli/step/processes.h"
#include "cli/step/relay.h"
#include "cli/step/variables.h"

#include <fcntl.h>
#include <signal.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>

/* From TERM to KILL, for the ranks of a step that is cut off. */
#define GRACE (30 * USEC_PER_SEC)
#define KILL_AGAIN_INTERVAL (10 * USEC_PER_MSEC)

enum {
    SIGNAL_STATUS_BASE = 128,
    OUTPUTS = 2,
    POLL_FDS_PER_RANK = OUTPUTS + 1,
};

struct rank {
    pid_t pid; /* 0 unless it runs */
    struct relay relays[OUTPUTS];
};

struct launcher {
    const struct step *step;
    struct rank *ranks;
    int n_running;
    struct strangers strangers;
    struct feed feed;
    struct pmi pmi;
    int signal_fd;
    int status;
    bool saw_interrupt_key;
    bool is_cut_off;
    usec_t time_limit_at; /* these three are monotonic, or USEC_NEVER */
    usec_t stragglers_at;
    usec_t kill_at;
    /* As we found them, for the ranks. */
    sigset_t signal_mask;
    struct rlimit open_files;
};

/* ---- Starting ---- */

static int stream_of(const struct step *step, int rank, int stream) {
    return step->streams ? step->streams[rank][stream] : stream;
}

static bool is_shared(const struct step *step, int rank, int stream) {
    return step->n_ranks > 1 &&
           stream_of(step, rank, stream) == stream_of(step, rank == 0 ? 1 : 0, stream);
}

/* Returns a new descriptor for the rank, or a negative errno. */
static int open_stream(struct launcher *launcher, int rank, int stream) {
    const struct step *step = launcher->step;
    const int fd = stream_of(step, rank, stream);
    const bool needs_terminal = step->is_unbuffered && stream == STDOUT_FILENO && !isatty(fd);
    if (stream == STDIN_FILENO && is_shared(step, rank, stream) && (rank > 0 || !isatty(fd)))
        return feed_add_reader(&launcher->feed, fd);
    if (stream == STDIN_FILENO || !(step->labels_lines || needs_terminal ||
                                    (is_shared(step, rank, stream) && !step->is_unbuffered))) {
        const int copy_fd = fcntl(fd, F_DUPFD_CLOEXEC, STEP_STREAMS);
        return copy_fd < 0 ? -errno : copy_fd;
    }
    struct relay *relay = &launcher->ranks[rank].relays[stream - STDOUT_FILENO];
    relay->to_fd = fd;
    relay->is_unbuffered = step->is_unbuffered && !step->labels_lines;
    if (step->labels_lines)
        (void)snprintf(relay->label, sizeof relay->label,
                       "%*d: ", (int)strlen(scratch_format("%d", step->n_ranks - 1)), rank);
    return relay_open(relay, step->is_unbuffered && stream == STDOUT_FILENO);
}

static _Noreturn void become_rank(const struct launcher *launcher, pid_t launcher_pid, int rank,
                                  const int *streams, int pmi_fd) {
    if (prctl(PR_SET_PDEATHSIG, SIGKILL) < 0 || getppid() != launcher_pid)
        _exit(EXIT_FAILURE);
    for (int stream = 0; stream < STEP_STREAMS; stream++)
        (void)dup2(streams[stream], stream);
    if (pmi_fd >= 0)
        (void)fcntl(pmi_fd, F_SETFD, 0);
    variables_set_for_rank(launcher->step, rank, pmi_fd);
    (void)setrlimit(RLIMIT_NOFILE, &launcher->open_files);
    (void)sigprocmask(SIG_SETMASK, &launcher->signal_mask, NULL);
    _exit(launcher->step->execute(launcher->step, rank));
}

static int start_rank(struct launcher *launcher, int rank) {
    int streams[STEP_STREAMS] = {-1, -1, -1};
    const bool has_peers = launcher->step->n_ranks > 1;
    AUTO_CLOSE int pmi_fd = has_peers ? pmi_connect(&launcher->pmi, rank) : -1;
    int r = has_peers ? pmi_fd : 0;
    for (int stream = 0; r >= 0 && stream < STEP_STREAMS; stream++)
        r = streams[stream] = open_stream(launcher, rank, stream);
    const pid_t launcher_pid = getpid();
    const pid_t pid = r < 0 ? r : fork();
    if (pid == 0)
        become_rank(launcher, launcher_pid, rank, streams, pmi_fd);
    if (r >= 0 && pid < 0)
        r = -errno;
    launcher->ranks[rank].pid = MAX(pid, 0);
    launcher->n_running += pid > 0;
    for (int stream = 0; stream < STEP_STREAMS; stream++)
        close_fd(&streams[stream]);
    return r;
}

/* All that would end us are caught. Those that stop us stop the ranks with us, by our group. */
static int catch_signals(struct launcher *launcher) {
    static const int left_alone[] = {SIGTSTP, SIGTTIN, SIGTTOU, SIGCONT, SIGWINCH, SIGURG};
    sigset_t set;
    (void)sigfillset(&set);
    for (size_t i = 0; i < ARRAY_SIZE(left_alone); i++)
        (void)sigdelset(&set, left_alone[i]);
    (void)signal(SIGCHLD, SIG_DFL);
    (void)sigprocmask(SIG_BLOCK, &set, &launcher->signal_mask);
    launcher->signal_fd = signalfd(-1, &set, SFD_CLOEXEC | SFD_NONBLOCK);
    return launcher->signal_fd < 0 ? -errno : 0;
}

static int start(struct launcher *launcher) {
    const struct step *step = launcher->step;
    for (int rank = 0; rank < step->n_ranks; rank++)
        for (int i = 0; i < OUTPUTS; i++)
            launcher->ranks[rank].relays[i].from_fd = -1;
    pmi_begin(&launcher->pmi, step->n_ranks);
    (void)getrlimit(RLIMIT_NOFILE, &launcher->open_files);
    const rlim_t most = launcher->open_files.rlim_max;
    (void)setrlimit(RLIMIT_NOFILE, &(struct rlimit){most, most});
    int r = catch_signals(launcher);
    become_launcher(&launcher->strangers);
    (void)fflush(NULL);
    for (int rank = 0; r >= 0 && rank < step->n_ranks; rank++)
        r = start_rank(launcher, rank);
    return r;
}

/* ---- Waiting ---- */

static void cut_off(struct launcher *launcher, enum step_cutoff cutoff) {
    if (launcher->is_cut_off || launcher->n_running == 0)
        return;
    launcher->is_cut_off = true;
    launcher->step->report_cutoff(launcher->step, cutoff);
    launcher->kill_at = now_monotonic() + GRACE;
    (void)signal_descendants(&launcher->strangers, SIGTERM);
    (void)signal_descendants(&launcher->strangers, SIGCONT);
}

static void handle_end(struct launcher *launcher, int rank, int wait_status) {
    const struct step *step = launcher->step;
    const int status = WIFSIGNALED(wait_status) ? SIGNAL_STATUS_BASE + WTERMSIG(wait_status)
                                                : WEXITSTATUS(wait_status);
    launcher->ranks[rank].pid = 0;
    launcher->n_running--;
    launcher->status = MAX(launcher->status, status);
    pmi_rank_ended(&launcher->pmi, rank);
    /* Its last words come before ours. */
    for (int i = 0; i < OUTPUTS; i++)
        (void)relay_copy(&launcher->ranks[rank].relays[i]);
    if (status != 0)
        step->report_failure(step, rank, wait_status);
    if (status != 0 && step->ends_on_failure)
        cut_off(launcher, CUTOFF_FAILURE);
    if (step->straggler_wait > 0)
        launcher->stragglers_at =
            MIN(launcher->stragglers_at, usec_add(now_monotonic(), step->straggler_wait));
}

static void reap(struct launcher *launcher) {
    int wait_status;
    for (pid_t pid; (pid = waitpid(-1, &wait_status, WNOHANG)) > 0;)
        for (int rank = 0; rank < launcher->step->n_ranks; rank++)
            if (launcher->ranks[rank].pid == pid)
                handle_end(launcher, rank, wait_status);
}

static void handle_signals(struct launcher *launcher) {
    struct signalfd_siginfo info;
    while (read(launcher->signal_fd, &info, sizeof info) == (ssize_t)sizeof info) {
        const int number = (int)info.ssi_signo;
        launcher->saw_interrupt_key |= number == SIGINT && info.ssi_code == SI_KERNEL;
        /* A failed write of ours brings a PIPE or an XFSZ that seems to come from us. */
        if (number == SIGCHLD)
            reap(launcher);
        else if ((pid_t)info.ssi_pid != getpid() && !signal_reached_ranks(&info))
            (void)signal_descendants(&launcher->strangers, number);
    }
}

/* Returns how long poll() may wait. */
static int handle_deadlines(struct launcher *launcher) {
    const usec_t now = now_monotonic();
    if (now >= launcher->time_limit_at)
        cut_off(launcher, CUTOFF_TIME_LIMIT);
    if (now >= launcher->stragglers_at)
        cut_off(launcher, CUTOFF_STRAGGLERS);
    if (pmi_is_broken(&launcher->pmi))
        cut_off(launcher, CUTOFF_MPI);
    if (now >= launcher->kill_at) {
        (void)signal_descendants(&launcher->strangers, SIGKILL);
        launcher->kill_at = USEC_NEVER;
    }
    const usec_t due = launcher->is_cut_off ? launcher->kill_at
                                            : MIN(launcher->time_limit_at, launcher->stragglers_at);
    return (int)MIN((due - now) / USEC_PER_MSEC + 1, INT32_MAX);
}

static void wait_for_ranks(struct launcher *launcher) {
    const int n_ranks = launcher->step->n_ranks;
    const size_t n_rank_fds = (size_t)n_ranks * POLL_FDS_PER_RANK;
    const size_t n_fds = 1 + n_rank_fds + 1 + launcher->feed.n_readers;
    AUTO_FREE struct pollfd *fds = must(calloc(n_fds, sizeof *fds));
    struct pollfd(*rank_fds)[POLL_FDS_PER_RANK] = (void *)(fds + 1);
    struct pollfd *feed_fds = fds + 1 + n_rank_fds;
    fds[0] = (struct pollfd){launcher->signal_fd, POLLIN, 0};
    while (launcher->n_running > 0) {
        for (int rank = 0; rank < n_ranks; rank++) {
            for (int i = 0; i < OUTPUTS; i++)
                rank_fds[rank][i] =
                    (struct pollfd){launcher->ranks[rank].relays[i].from_fd, POLLIN, 0};
            rank_fds[rank][OUTPUTS] = (struct pollfd){launcher->pmi.clients[rank].fd, POLLIN, 0};
        }
        feed_prepare_poll(&launcher->feed, feed_fds);
        (void)poll(fds, n_fds, handle_deadlines(launcher));
        for (int rank = 0; rank < n_ranks; rank++) {
            for (int i = 0; i < OUTPUTS; i++)
                if (rank_fds[rank][i].revents)
                    (void)relay_copy(&launcher->ranks[rank].relays[i]);
            if (rank_fds[rank][OUTPUTS].revents)
                pmi_serve(&launcher->pmi, rank);
        }
        feed_copy(&launcher->feed, feed_fds);
        handle_signals(launcher);
    }
}

/* ---- Ending ---- */

/* The next step may take this one's CPUs, so nothing of it may stay. */
static void kill_leftovers(struct launcher *launcher) {
    while (signal_descendants(&launcher->strangers, SIGKILL) > 0)
        (void)usleep(KILL_AGAIN_INTERVAL);
    while (waitpid(-1, NULL, WNOHANG) > 0)
        continue;
    free(launcher->strangers.processes);
}

/* A shell goes on with its loop or script after Ctrl-C unless the command died of it. */
static void die_of_interrupt(const struct launcher *launcher) {
    (void)raise(SIGINT);
    (void)sigprocmask(SIG_SETMASK, &launcher->signal_mask, NULL);
}

/* Returns the step's exit status. */
static int finish(struct launcher *launcher) {
    kill_leftovers(launcher);
    for (int rank = 0; rank < launcher->step->n_ranks; rank++) {
        for (int i = 0; i < OUTPUTS; i++) {
            struct relay *relay = &launcher->ranks[rank].relays[i];
            relay_close(relay);
            if (relay->has_lost_output && launcher->status == 0)
                launcher->status = EXIT_FAILURE;
        }
    }
    feed_close(&launcher->feed);
    pmi_end(&launcher->pmi);
    close_fd(&launcher->signal_fd);
    free(launcher->ranks);
    if (launcher->saw_interrupt_key && launcher->status == SIGNAL_STATUS_BASE + SIGINT)
        die_of_interrupt(launcher);
    return launcher->pmi.abort_status != 0 ? launcher->pmi.abort_status : launcher->status;
}

int step_run(const struct step *step) {
    struct launcher launcher = {
        .step = step,
        .ranks = must(calloc((size_t)step->n_ranks, sizeof(struct rank))),
        .feed = {.from_fd = -1},
        .signal_fd = -1,
        .time_limit_at =
            step->time_limit > 0 ? usec_add(now_monotonic(), step->time_limit) : USEC_NEVER,
        .stragglers_at = USEC_NEVER,
        .kill_at = USEC_NEVER,
    };
    const int r = start(&launcher);
    if (r < 0)
        launcher.status =
            print_failure("Cannot start rank %d: %s.", launcher.n_running, strerror(-r));
    else
        wait_for_ranks(&launcher);
    return finish(&launcher);
}
