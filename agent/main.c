#include "agent/agent.h"
#include "agent/api/server.h"
#include "agent/controller/controller.h"
#include "agent/first-config.h"
#include "agent/reload.h"
#include "agent/runtime/state-lock.h"
#include "agent/store/reader.h"
#include "base/timeslice.h"
#include "base/varlink.h"
#include "systemd/journal.h"
#include "systemd/notify.h"
#include "systemd/unit-property.h"

#include <fcntl.h>
#include <getopt.h>
#include <malloc.h>
#include <signal.h>
#include <stdio.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sysexits.h>

#define STATE_DIRECTORY_DEFAULT "/var/lib/capsched"

enum {
    EXIT_USAGE = 2,
    KEEP_GOING = -1,
    AGENT_NICE = -15,
    AGENT_SLICE_USEC = 500 /* below a task's, which is 700 or more */
};

struct arguments {
    const char *config_path;
    const char *state_directory;
    const char *socket_path;
    bool only_checks;
    bool only_cleans_up;
};

DEFINE_AUTO(sd_event *, sd_event_unref);

static const char usage[] =
    "Usage: capschedd [--config FILE] [--state-dir DIR] [--socket PATH]\n"
    "\n"
    "The capsched agent. It stays in the foreground. HUP reloads; TERM stops it and\n"
    "leaves tasks running.\n"
    "\n"
    "  --config FILE    Queues and limits (" CONFIG_PATH_DEFAULT ")\n"
    "  --state-dir DIR  Jobs and history (" STATE_DIRECTORY_DEFAULT ")\n"
    "  --socket PATH    Where clients find it (" CAPSCHED_SOCKET_DEFAULT ")\n"
    "  --check          Only tell whether it has a configuration to start with\n"
    "  --clean-up       Only undo what the service has set on other units\n"
    "  --version        Print the version\n"
    "  -h, --help       Print this\n";

/* Returns KEEP_GOING or an exit status. */
static int parse_arguments(int argc, char **argv, struct arguments *arguments) {
    static const struct option options[] = {
        {"config", required_argument, NULL, 'c'}, {"state-dir", required_argument, NULL, 'd'},
        {"socket", required_argument, NULL, 's'}, {"version", no_argument, NULL, 'V'},
        {"help", no_argument, NULL, 'h'},         {"check", no_argument, NULL, 'k'},
        {"clean-up", no_argument, NULL, 'u'},     {0},
    };
    int option;
    while ((option = getopt_long(argc, argv, "h", options, NULL)) != -1 && option != '?') {
        if (option == 'h' || option == 'V')
            return fputs(option == 'h' ? usage : "capschedd " CAPSCHED_VERSION "\n", stdout) == EOF;
        if (option == 'k')
            arguments->only_checks = true;
        else if (option == 'u')
            arguments->only_cleans_up = true;
        else
            *(option == 'c'   ? &arguments->config_path
              : option == 'd' ? &arguments->state_directory
                              : &arguments->socket_path) = optarg;
    }
    if (option == -1 && optind == argc)
        return KEEP_GOING;
    if (option == -1)
        (void)fputs("capschedd: it takes options only.\n", stderr);
    (void)fputs("Try `capschedd --help`.\n", stderr);
    return EXIT_USAGE;
}

static void prepare_process(sigset_t *ret_handled) {
    /* Otherwise the database or a socket could end up as a standard stream. */
    int fd;
    while ((fd = open("/dev/null", O_RDWR)) >= 0 && fd <= STDERR_FILENO)
        continue;
    close_fd(&fd);

    struct rlimit files;
    if (getrlimit(RLIMIT_NOFILE, &files) == 0) {
        files.rlim_cur = files.rlim_max;
        (void)setrlimit(RLIMIT_NOFILE, &files);
    }
    /* Deadlines must be kept on a machine that tasks have filled. Only root may do this, and tasks
     * do not inherit it. */
    if (getpriority(PRIO_PROCESS, 0) == 0)
        (void)setpriority(PRIO_PROCESS, 0, AGENT_NICE);
    timeslice_request(AGENT_SLICE_USEC, TIMESLICE_INHERITED);
#ifdef M_ARENA_MAX
    (void)mallopt(M_ARENA_MAX, 2); /* each thread's own heap would stay at its peak */
#endif
    (void)umask(022);
    (void)signal(SIGPIPE, SIG_IGN);
    (void)signal(SIGXFSZ, SIG_IGN); /* a file size limit is then an error, like a full disk */
    json_object_seed(0);            /* before any thread can race to do it */

    sigemptyset(ret_handled);
    sigaddset(ret_handled, SIGTERM);
    sigaddset(ret_handled, SIGINT);
    sigaddset(ret_handled, SIGHUP);
    (void)sigprocmask(SIG_BLOCK, ret_handled, NULL);
}

static int on_signal(sd_event_source *source, const struct signalfd_siginfo *info, void *userdata) {
    if (info->ssi_signo != SIGHUP)
        return sd_event_exit(sd_event_source_get_event(source), 0);
    reload(userdata, NULL);
    return 0;
}

static void announce(const struct agent *agent, const char *socket_path) {
    const struct log_fields fields = {.node = agent->context.node_name};
    struct node_ability ability;
    for (size_t i = 0; node_get_ability(agent->node, i, &ability); i++)
        log_event(EVENT_ABILITY, &fields, "%s: %s%s.%s%s", ability.name,
                  ability.mechanism ? "by " : "not available",
                  ability.mechanism ? ability.mechanism : "", ability.advice ? " " : "",
                  ability.advice ? ability.advice : "");
    const struct controller *controller = agent->mode->controller(agent);
    const struct summary summary =
        controller ? summary_make(controller) : (struct summary){"joining its cluster"};
    log_event(EVENT_AGENT_STARTED, &fields,
              "capsched %s is serving node %s on %s (cgroups: %s): %s.", CAPSCHED_VERSION,
              agent->context.node_name, socket_path, node_cgroup_layout(agent->node), summary.text);
    notify_status(summary.text);
    notify_ready();
}

/* Returns the loop's exit code. */
static int serve(struct agent *agent, const sigset_t *handled, const char *socket_path) {
    int r = sd_event_set_watchdog(agent->context.event, true);
    for (int number = 1; r >= 0 && number < NSIG; number++)
        if (sigismember(handled, number) > 0)
            r = sd_event_add_signal(agent->context.event, NULL, number, on_signal, agent);
    if (r >= 0) {
        reloader_confirm_start(agent);
        announce(agent, socket_path);
        store_forbid_reading();
        while (r >= 0 && sd_event_get_state(agent->context.event) != SD_EVENT_FINISHED) {
            r = sd_event_run(agent->context.event, UINT64_MAX);
            struct controller *controller = agent->mode->controller(agent);
            if (controller)
                controller_tick(controller);
        }
        store_allow_reading();
    }
    int code = 0;
    if (r >= 0)
        r = sd_event_get_exit_code(agent->context.event, &code);
    if (code != AGENT_START_AFRESH)
        notify_stopping();
    return r < 0 ? log_errno(r, "The event loop failed") : code;
}

static int start(struct agent *agent, struct server *server, const struct agent_message *message) {
    const bool has_cluster = agent->context.config->cluster.endpoints != NULL;
    agent->before = *message;
    if (has_cluster && message->join_time == JOIN_NOW)
        return cluster_start(agent, server);
    agent->context.join_obstacle = has_cluster ? agent->before.join_obstacle : NULL;
    return standalone_start(agent, server);
}

static int run_agent(const struct arguments *arguments, const sigset_t *handled,
                     const char *state_directory, struct agent_message *message) {
    AUTO(sd_event_unref) sd_event *event = NULL;
    int r = sd_event_new(&event);
    if (r < 0)
        return log_errno(r, "Cannot make the event loop");

    /* Listening comes first, so that clients queue up while a large backlog is loaded. */
    struct server *server;
    struct agent *agent = NULL;
    r = server_new(event, arguments->socket_path, &server);
    if (r < 0)
        return r;
    r = agent_new(event, arguments->config_path, state_directory, &agent);
    if (r == 0)
        r = start(agent, server, message);
    if (r == 0)
        r = serve(agent, handled, arguments->socket_path);
    if (agent)
        *message = agent->next;
    server_stop(server);
    agent_free(agent);
    server_free(server);
    return r;
}

static int run(const struct arguments *arguments, const sigset_t *handled) {
    AUTO_FREE char *state_directory = NULL;
    AUTO_CLOSE int lock = state_directory_lock(arguments->state_directory, &state_directory);
    struct agent_message message = {0};
    int r = lock < 0 ? lock : AGENT_START_AFRESH;
    while (r == AGENT_START_AFRESH)
        r = run_agent(arguments, handled, state_directory, &message);
    return r;
}

static int check(const struct arguments *arguments) {
    AUTO(config_files) struct config_files files = {0};
    AUTO(config_free) struct config *config = NULL;
    char refusal[REFUSAL_SIZE];
    return first_config_choose(arguments->config_path, arguments->state_directory, &files, &config,
                               refusal);
}

static int clean_up(void) {
    const int r = unit_property_undo_all();
    return r < 0 ? log_errno(r, "Cannot undo the properties of systemd's units") : 0;
}

int main(int argc, char **argv) {
    struct arguments arguments = {NULL, STATE_DIRECTORY_DEFAULT, CAPSCHED_SOCKET_DEFAULT, false,
                                  false};
    const int status = parse_arguments(argc, argv, &arguments);
    if (status != KEEP_GOING)
        return status;
    sigset_t handled;
    prepare_process(&handled);
    log_open();
    const int r = arguments.only_cleans_up ? clean_up()
                  : arguments.only_checks  ? check(&arguments)
                                           : run(&arguments, &handled);
    log_close();
    /* The unit does not restart after this status, since only an admin can help. */
    if (r == NO_USABLE_CONFIG)
        return EX_CONFIG;
    return r < 0 ? EXIT_FAILURE : EXIT_SUCCESS;
}
