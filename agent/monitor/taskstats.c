#include "agent/monitor/taskstats.h"

#include "agent/monitor/exit-ledger.h"
#include "base/clock.h"
#include "base/file.h"

#include <assert.h>
#include <fcntl.h>
#include <linux/taskstats.h>
#include <netlink/genl/ctrl.h>
#include <netlink/genl/genl.h>
#include <string.h>

#define BATCH_USEC (100 * USEC_PER_MSEC)
#define SYSCTL_FRESH_USEC USEC_PER_SEC

enum {
    /* The kernel doubles this, and charges a record about 1.3 KiB: enough for 60,000 exits a second
     * between batches. Only what is waiting takes memory. */
    RECEIVE_BUFFER_BYTES = 4 << 20,
    /* More than the buffer holds, so a batch is cut short only if records arrive faster than they
     * are read. */
    BATCH_RECORDS_MAX = 16384,
};

struct taskstats_listener {
    struct nl_sock *socket; /* NULL if there is no taskstats for us */
    const char *advice;
    int family;
    char cpus[64];
    bool subscribed;
    sd_event_source *readable;
    sd_event_source *pause;
    struct exit_ledger ledger;
    size_t n_accounts;
    uint64_t n_losses;
    bool has_disk_delays;
    usec_t sysctl_read;
};

struct taskstats_account {
    struct taskstats_listener *listener;
    struct exit_account account;
    uint64_t losses_before;
    bool late;
    bool has_disk_delays;
};

DEFINE_AUTO(struct nl_msg *, nlmsg_free);

static const struct nlattr *find_statistics(struct nl_msg *message) {
    const struct nlattr *thread =
        nlmsg_find_attr(nlmsg_hdr(message), GENL_HDRLEN, TASKSTATS_TYPE_AGGR_PID);
    return thread ? nla_find(nla_data(thread), nla_len(thread), TASKSTATS_TYPE_STATS) : NULL;
}

static int on_record(struct nl_msg *message, void *userdata) {
    struct taskstats_listener *listener = userdata;
    const struct nlattr *statistics = find_statistics(message);
    struct exit_record record;
    if (nlmsg_get_src(message)->nl_pid != 0 || !statistics) /* only the kernel is believed */
        return NL_SKIP;
    if (exit_record_decode(nla_data(statistics), (size_t)nla_len(statistics), &record) < 0 ||
        exit_ledger_enter(&listener->ledger, &record) < 0)
        listener->n_losses++;
    return NL_OK;
}

static void drain(struct taskstats_listener *listener) {
    for (int i = 0; i < BATCH_RECORDS_MAX; i++) {
        const int r = nl_recvmsgs_default(listener->socket);
        if (r == -NLE_AGAIN)
            return;
        if (r >= 0)
            continue;
        /* libnl reports an overflow as a lack of memory. Either way some process's end went
         * unseen, so what waits under a PID can no longer be trusted. */
        listener->n_losses++;
        exit_ledger_flush(&listener->ledger);
        if (r != -NLE_NOMEM)
            return;
    }
}

/* The kernel acts on it before this returns. */
static int send_request(struct taskstats_listener *listener, int attribute, const void *value,
                        size_t size) {
    AUTO(nlmsg_free) struct nl_msg *message = nlmsg_alloc();
    if (!message ||
        !genlmsg_put(message, NL_AUTO_PORT, NL_AUTO_SEQ, listener->family, 0, 0, TASKSTATS_CMD_GET,
                     TASKSTATS_GENL_VERSION) ||
        nla_put(message, attribute, (int)size, value) < 0)
        return -NLE_NOMEM;
    const int r = nl_send_auto(listener->socket, message);
    return MIN(r, 0);
}

static int subscribe(struct taskstats_listener *listener, bool subscribed) {
    const int r = send_request(listener,
                               subscribed ? TASKSTATS_CMD_ATTR_REGISTER_CPUMASK
                                          : TASKSTATS_CMD_ATTR_DEREGISTER_CPUMASK,
                               listener->cpus, strlen(listener->cpus) + 1);
    if (r == 0)
        listener->subscribed = subscribed;
    return r;
}

static int on_readable(UNUSED sd_event_source *source, UNUSED int fd, UNUSED uint32_t events,
                       void *userdata) {
    struct taskstats_listener *listener = userdata;
    (void)sd_event_source_set_time_relative(listener->pause, BATCH_USEC);
    return sd_event_source_set_enabled(listener->pause, SD_EVENT_ONESHOT);
}

static int on_pause_over(UNUSED sd_event_source *source, UNUSED uint64_t usec, void *userdata) {
    struct taskstats_listener *listener = userdata;
    if (listener->n_accounts == 0 && listener->subscribed)
        (void)subscribe(listener, false);
    drain(listener);
    if (!listener->subscribed)
        exit_ledger_clear(&listener->ledger);
    return sd_event_source_set_enabled(listener->readable, SD_EVENT_ONESHOT);
}

static int on_own_record(struct nl_msg *message, void *userdata) {
    bool *understood = userdata;
    const struct nlattr *statistics = find_statistics(message);
    struct exit_record record;
    *understood = statistics && exit_record_decode(nla_data(statistics),
                                                   (size_t)nla_len(statistics), &record) == 0;
    return NL_OK;
}

/* Returns advice if there is no taskstats for us. Asking about ourselves shows both whether we may,
 * and whether we understand the answer. */
static const char *try_kernel(struct taskstats_listener *listener) {
    struct nl_sock *socket = listener->socket;
    listener->family = genl_connect(socket) < 0 ? -1 : genl_ctrl_resolve(socket, "TASKSTATS");
    if (listener->family < 0)
        return "There is no taskstats here. It takes a kernel with CONFIG_TASKSTATS, and the "
               "machine's own network namespace.";

    bool understood = false;
    const uint32_t pid = (uint32_t)getpid();
    nl_socket_disable_seq_check(socket);
    (void)nl_socket_modify_cb(socket, NL_CB_VALID, NL_CB_CUSTOM, on_own_record, &understood);
    const bool answered = send_request(listener, TASKSTATS_CMD_ATTR_PID, &pid, sizeof(pid)) == 0 &&
                          nl_recvmsgs_default(socket) >= 0 && nl_wait_for_ack(socket) >= 0;
    (void)nl_socket_modify_cb(socket, NL_CB_VALID, NL_CB_CUSTOM, on_record, listener);
    if (!answered)
        return "Reading taskstats takes CAP_NET_ADMIN. Run the agent as root.";
    if (!understood)
        return "This kernel's taskstats has a layout of its own, as in Linux 6.14. Upgrade it.";

    if (file_read_into(AT_FDCWD, "/sys/devices/system/cpu/possible", listener->cpus,
                       sizeof(listener->cpus)) < 0)
        return "Cannot read /sys/devices/system/cpu/possible. Mount /sys.";
    if (subscribe(listener, true) < 0 || nl_wait_for_ack(socket) < 0)
        return "The kernel sends no exit records into a container. Run the agent on the host.";
    return NULL;
}

static int listen_in_batches(struct taskstats_listener *listener, sd_event *event) {
    const int fd = nl_socket_get_fd(listener->socket);
    const int size = RECEIVE_BUFFER_BYTES;
    (void)setsockopt(fd, SOL_SOCKET, SO_RCVBUFFORCE, &size, sizeof(size));
    (void)nl_socket_set_nonblocking(listener->socket);
    nl_socket_disable_auto_ack(listener->socket);
    nl_socket_disable_msg_peek(listener->socket);
    (void)nl_socket_set_msg_buf_size(listener->socket, 4 * KIB);
    int r = sd_event_add_io(event, &listener->readable, fd, EPOLLIN, on_readable, listener);
    if (r >= 0)
        r = sd_event_source_set_enabled(listener->readable, SD_EVENT_OFF);
    if (r >= 0) /* which ends the trial subscription, unless an account comes first */
        r = sd_event_add_time_relative(event, &listener->pause, CLOCK_MONOTONIC, BATCH_USEC,
                                       BATCH_USEC / 10, on_pause_over, listener);
    return MIN(r, 0);
}

int taskstats_listener_new(sd_event *event, struct taskstats_listener **ret_listener) {
    AUTO(taskstats_listener_free)
    struct taskstats_listener *listener = calloc(1, sizeof(*listener));
    if (!listener)
        return -ENOMEM;
    exit_ledger_init(&listener->ledger);
    listener->socket = nl_socket_alloc();
    if (!listener->socket)
        return -ENOMEM;
    listener->advice = try_kernel(listener);
    if (listener->advice) {
        nl_socket_free(MOVE(listener->socket));
    } else {
        const int r = listen_in_batches(listener, event);
        if (r < 0)
            return r;
    }
    *ret_listener = MOVE(listener);
    return 0;
}

void taskstats_listener_free(struct taskstats_listener *listener) {
    if (!listener)
        return;
    assert(listener->n_accounts == 0);
    sd_event_source_disable_unref(listener->readable);
    sd_event_source_disable_unref(listener->pause);
    if (listener->socket && listener->subscribed)
        (void)subscribe(listener, false);
    nl_socket_free(listener->socket);
    exit_ledger_clear(&listener->ledger);
    free(listener);
}

/* Kernels from before the sysctl always measure them. */
static bool measures_disk_delays(void) {
    char text[8];
    return file_read_into(AT_FDCWD, "/proc/sys/kernel/task_delayacct", text, sizeof(text)) < 0 ||
           text[0] != '0';
}

const char *taskstats_mechanism(const struct taskstats_listener *listener) {
    return listener->socket ? "taskstats" : NULL;
}

const char *taskstats_advice(const struct taskstats_listener *listener) {
    if (listener->advice || measures_disk_delays())
        return listener->advice;
    return "Processes' waits for disk are not measured. Run sysctl kernel.task_delayacct=1.";
}

struct taskstats_account *taskstats_account_new(struct taskstats_listener *listener, bool late) {
    struct taskstats_account *account = malloc(sizeof(*account));
    if (!account)
        return NULL;
    if (listener->socket && !listener->subscribed && subscribe(listener, true) < 0)
        late = true;
    if (listener->socket && now_monotonic() - listener->sysctl_read > SYSCTL_FRESH_USEC) {
        listener->has_disk_delays = measures_disk_delays();
        listener->sysctl_read = now_monotonic();
    }
    *account = (struct taskstats_account){
        .listener = listener,
        .losses_before = listener->n_losses,
        .late = late,
        .has_disk_delays = listener->has_disk_delays,
    };
    exit_account_begin(&account->account, &listener->ledger);
    listener->n_accounts++;
    return account;
}

void taskstats_account_free(struct taskstats_account *account) {
    if (!account)
        return;
    exit_account_end(&account->account);
    account->listener->n_accounts--;
    free(account);
}

void taskstats_account_add(struct taskstats_account *account, pid_t pid) {
    if (account && account->listener->socket && exit_account_add(&account->account, pid) < 0)
        account->late = true;
}

struct taskstats_totals taskstats_account_totals(struct taskstats_account *account) {
    if (!account || !account->listener->socket)
        return taskstats_all_unknown;
    drain(account->listener);
    struct taskstats_totals totals = account->account.totals;
    if (account->late || account->losses_before != account->listener->n_losses)
        totals.read_bytes = totals.written_bytes = totals.cpu_wait = totals.disk_wait =
            TASKSTATS_UNKNOWN;
    if (!account->has_disk_delays)
        totals.disk_wait = TASKSTATS_UNKNOWN;
    return totals;
}
