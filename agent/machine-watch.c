/* /proc cannot be watched, and an idle agent should sleep. So it looks when the kernel or udev
 * announces some device, and when a file appears in /dev. Neither may reach a container, so it also
 * looks whenever it is awake for another reason. A look reads only names. The driver and the
 * cgroups can be slow to answer, so a thread asks them, in a survey. */
#include "agent/machine-watch.h"

#include "agent/reload.h"
#include "agent/runtime/worker.h"
#include "base/clock.h"
#include "systemd/journal.h"

#include <libgen.h>
#include <limits.h>
#include <linux/netlink.h>
#include <stdio.h>
#include <string.h>
#include <sys/inotify.h>
#include <sys/socket.h>

#define LOOK_INTERVAL_USEC USEC_PER_SEC
#define LIMITS_INTERVAL_USEC (3 * USEC_PER_SEC)

enum {
    UEVENTS_OF_KERNEL = 1 << 0,
    UEVENTS_OF_UDEV = 1 << 1,
};

struct survey {
    struct work work;
    bool is_running;
    bool is_of_gpus; /* or else of the limits */
    char cgroup_root[PATH_MAX];
    int result;
    struct gpus gpus;
    struct outer_limits limits;
};

struct machine_watch {
    struct agent *agent;
    sd_event_source *before_sleep;
    sd_event_source *uevent_source;
    sd_event_source *inotify_source;
    int inotify_fd;
    usec_t next_look;
    const struct config *config; /* at the last look; only for comparing */
    uint64_t fingerprint;
    bool gpus_may_have_changed;
    usec_t next_limits_survey;
    struct worker *worker;
    struct survey survey;
};

static void run_survey(struct work *work) {
    struct survey *survey = CONTAINER_OF(work, struct survey, work);
    const struct outer_limits_options options = {.root = "", .cgroup_root = survey->cgroup_root};
    survey->result = survey->is_of_gpus ? gpus_find("", &survey->gpus)
                                        : outer_limits_read(&options, &survey->limits);
}

static bool differs(const struct survey *survey, const struct node_config *config) {
    if (survey->is_of_gpus)
        return !gpus_equal(&survey->gpus, &config->gpus);
    return survey->limits.cpus_milli != config->outer_limits.cpus_milli ||
           survey->limits.memory_bytes != config->outer_limits.memory_bytes;
}

static void finish_survey(struct work *work, bool abandoned) {
    struct machine_watch *watch = CONTAINER_OF(work, struct machine_watch, survey.work);
    struct survey *survey = &watch->survey;
    survey->is_running = false;
    if (survey->result < 0)
        watch->gpus_may_have_changed |= survey->is_of_gpus;
    else if (watch->gpus_may_have_changed)
        watch->next_look = 0;
    if (!abandoned && survey->result == 0 && differs(survey, &watch->agent->context.config->node))
        reload_detect_again(watch->agent);
}

/* False if it cannot begin now. */
static bool begin_survey(struct machine_watch *watch, bool is_of_gpus) {
    struct survey *survey = &watch->survey;
    if (survey->is_running)
        return false;
    const char *cgroup_root = watch->agent->context.config->node.cgroup_root;
    (void)snprintf(survey->cgroup_root, sizeof(survey->cgroup_root), "%s", cgroup_root ?: "");
    survey->is_of_gpus = is_of_gpus;
    survey->is_running = worker_submit(watch->worker, &survey->work) == 0;
    return survey->is_running;
}

static bool lacks_a_uuid(const struct gpus *gpus) {
    for (size_t i = 0; gpus->has_driver && i < gpus->count; i++)
        if (!gpus->items[i].uuid[0])
            return true;
    return false;
}

/* Asking the driver wakes a sleeping GPU, so ask only after a sign of change. */
static void survey_if_due(struct machine_watch *watch, usec_t now) {
    const struct node_config *config = &watch->agent->context.config->node;
    const uint64_t before = watch->fingerprint;
    (void)gpus_fingerprint("", &watch->fingerprint);
    watch->gpus_may_have_changed |= watch->fingerprint != before;
    if (watch->gpus_may_have_changed) {
        watch->gpus_may_have_changed = !begin_survey(watch, /* is_of_gpus = */ true);
    } else if (config->follows_outer_limits && now >= watch->next_limits_survey) {
        watch->next_limits_survey = now + LIMITS_INTERVAL_USEC;
        (void)begin_survey(watch, /* is_of_gpus = */ false);
    } else if (lacks_a_uuid(&config->gpus)) {
        (void)begin_survey(watch, /* is_of_gpus = */ true);
    }
}

/* Each look sets the watches anew, so one that is not wanted any more wakes us once at most. */
static bool watch_directory(const struct machine_watch *watch, const char *directory) {
    const uint32_t events = IN_CREATE | IN_DELETE | IN_MOVED_TO | IN_ONESHOT;
    return inotify_add_watch(watch->inotify_fd, directory, events) >= 0;
}

static void watch_nearest_directory(const struct machine_watch *watch, const char *file) {
    char path[PATH_MAX];
    (void)snprintf(path, sizeof(path), "%s", file);
    char *directory = dirname(path);
    while (!watch_directory(watch, directory) && errno == ENOENT && strlen(directory) > 1)
        directory = dirname(directory);
}

static void look_for_listed_files(const struct machine_watch *watch, int resource) {
    struct node_config *config = &watch->agent->context.config->node;
    char *const *files = config->is_detected[resource] ? NULL : config->device_files[resource];
    for (size_t i = 0; files && files[i]; i++) {
        const device_mask_t bit = (device_mask_t)1 << i;
        if (access(files[i], F_OK) < 0) {
            config->missing_files[resource] |= bit;
            watch_nearest_directory(watch, files[i]);
        }
        /* It may have come just before its directory was watched. */
        if ((config->missing_files[resource] & bit) && access(files[i], F_OK) == 0) {
            config->missing_files[resource] &= ~bit;
            node_deny_new_device(watch->agent->node, resource, i);
        }
    }
}

static int look_if_due(UNUSED sd_event_source *source, void *userdata) {
    struct machine_watch *watch = userdata;
    const usec_t now = now_monotonic();
    if (now < watch->next_look && watch->config == watch->agent->context.config)
        return 0;
    watch->next_look = now + LOOK_INTERVAL_USEC;
    watch->config = watch->agent->context.config;
    (void)watch_directory(watch, "/dev");
    survey_if_due(watch, now);
    for (int resource = RESOURCE_FIRST_NAMED; resource < RESOURCE_MAX; resource++)
        look_for_listed_files(watch, resource);
    return 0;
}

/* What the messages say does not matter, nor does it if some were dropped. */
static int on_news(UNUSED sd_event_source *source, int fd, UNUSED uint32_t events, void *userdata) {
    struct machine_watch *watch = userdata;
    char messages[8192];
    while (read(fd, messages, sizeof(messages)) > 0)
        continue;
    watch->next_look = 0;
    return 0;
}

/* Takes over `fd`, which is -1 with errno set if it could not be had. */
static int listen_to(struct machine_watch *watch, int fd, sd_event_source **ret_source) {
    if (fd < 0)
        return -errno;
    const int r =
        sd_event_add_io(watch->agent->context.event, ret_source, fd, EPOLLIN, on_news, watch);
    if (r >= 0)
        return sd_event_source_set_io_fd_own(*ret_source, true);
    close_fd(&fd);
    return r;
}

static int open_uevents(void) {
    const struct sockaddr_nl address = {.nl_family = AF_NETLINK,
                                        .nl_groups = UEVENTS_OF_KERNEL | UEVENTS_OF_UDEV};
    AUTO_CLOSE int fd =
        socket(AF_NETLINK, SOCK_DGRAM | SOCK_NONBLOCK | SOCK_CLOEXEC, NETLINK_KOBJECT_UEVENT);
    if (fd < 0 || bind(fd, (const struct sockaddr *)&address, sizeof(address)) < 0)
        return -1;
    return move_fd(&fd);
}

static void listen_for_news(struct machine_watch *watch) {
    const int inotify_fd = inotify_init1(IN_NONBLOCK | IN_CLOEXEC);
    const int inotify_result = listen_to(watch, inotify_fd, &watch->inotify_source);
    watch->inotify_fd = inotify_result < 0 ? -1 : inotify_fd;
    const int uevent_result = listen_to(watch, open_uevents(), &watch->uevent_source);
    if (inotify_result < 0 || uevent_result < 0)
        log_message(LOG_NOTICE, "Cannot watch for new devices, so one may be noticed late: %s",
                    strerror(-MIN(inotify_result, uevent_result)));
}

int machine_watch_new(struct agent *agent, struct machine_watch **ret_watch) {
    struct machine_watch *watch = malloc(sizeof(*watch));
    if (!watch)
        return -ENOMEM;
    *watch = (struct machine_watch){.agent = agent,
                                    .next_limits_survey = now_monotonic() + LIMITS_INTERVAL_USEC,
                                    .survey.work = {.run = run_survey, .done = finish_survey}};
    listen_for_news(watch);
    int r = gpus_fingerprint("", &watch->fingerprint);
    if (r >= 0)
        r = worker_new(agent->context.event, 1, &watch->worker);
    /* This timer never fires. The loop prepares it each time before it sleeps. */
    if (r >= 0)
        r = sd_event_add_time(agent->context.event, &watch->before_sleep, CLOCK_MONOTONIC,
                              UINT64_MAX, 0, NULL, watch);
    if (r >= 0)
        r = sd_event_source_set_prepare(watch->before_sleep, look_if_due);
    if (r < 0) {
        machine_watch_free(watch);
        return r;
    }
    *ret_watch = watch;
    return 0;
}

void machine_watch_free(struct machine_watch *watch) {
    if (!watch)
        return;
    worker_free(watch->worker);
    sd_event_source_disable_unref(watch->before_sleep);
    sd_event_source_disable_unref(watch->uevent_source);
    sd_event_source_disable_unref(watch->inotify_source);
    free(watch);
}
