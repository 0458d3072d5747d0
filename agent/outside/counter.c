#include "agent/outside/counter.h"

#include "agent/outside/holders.h"
#include "agent/outside/meters.h"
#include "agent/runtime/timer.h"
#include "agent/runtime/worker.h"
#include "base/clock.h"
#include "base/text.h"
#include "systemd/journal.h"

#include <fcntl.h>
#include <sys/inotify.h>

#define INTERVAL_USEC (2 * USEC_PER_SEC)
#define QUIET_INTERVAL_USEC (5 * USEC_PER_SEC) /* with nobody logged in */
/* Each unit or process takes some 50 us to read, so this keeps the cost near 0.25% of a CPU. */
#define INTERVAL_PER_ITEM_USEC (20 * USEC_PER_MSEC)
#define LONGEST_INTERVAL_USEC (30 * USEC_PER_SEC)
/* A rush of logins then costs a few readings, and not one for each. */
#define LEAST_INTERVAL_USEC (200 * USEC_PER_MSEC)
/* No process can take much memory in this time, and a hundred tasks can start in it. */
#define GLANCE_VALID_USEC (20 * USEC_PER_MSEC)

struct counter {
    const struct config *config;
    counter_read_t *on_read;
    void *userdata;
    struct survey_options options;
    struct people *people;
    sd_event_source *timer;
    sd_event_source *new_cgroups;
    usec_t due; /* of the next reading */
    bool is_failing;

    struct survey survey;
    struct holders holders;
    struct outside_reading reading;
    usec_t glanced;
    int64_t glanced_bytes;

    /* While `is_surveying` the thread has these, and reads `survey`. */
    struct worker *worker;
    struct work work;
    bool is_surveying;
    struct survey_options next_options;
    struct survey next;
    int next_result;
};

/* The tasks are read right beside the machine, or their growth would seem to be outside. */
static int64_t measure_memory(const struct counter *counter, const struct survey *survey,
                              struct machine_memory *ret_machine) {
    const int r = meter_machine_memory(ret_machine);
    if (r < 0)
        return r;
    const char *cgroup = counter->options.tasks.memory_cgroup;
    const int64_t by_cgroup = *cgroup ? meter_memory(AT_FDCWD, cgroup) : -1;
    const int64_t of_tasks = by_cgroup >= 0 ? by_cgroup : survey->tasks_memory_bytes;
    return MAX(ret_machine->total_bytes - ret_machine->available_bytes - of_tasks, 0);
}

static int make_reading(struct counter *counter) {
    struct machine_memory machine;
    struct holders holders;
    survey_smooth(&counter->next, &counter->survey);
    survey_cleanup(&counter->survey);
    counter->survey = counter->next;
    counter->next = (struct survey){0};
    const int64_t memory_bytes = measure_memory(counter, &counter->survey, &machine);
    if (memory_bytes < 0)
        return (int)memory_bytes;
    const int r = holders_from_survey(&counter->survey, memory_bytes, counter->config,
                                      counter->people, &holders);
    if (r < 0)
        return r;
    holders_cleanup(&counter->holders);
    counter->holders = holders;
    const int64_t cpus_milli = sysconf(_SC_NPROCESSORS_ONLN) * MILLI;
    counter->reading = (struct outside_reading){
        .taken = counter->survey.taken,
        .holders = holders.items,
        .n_holders = holders.count,
        .machine_cpus_milli = machine.is_container
                                  ? MIN(cpus_milli, counter->config->node.outer_limits.cpus_milli)
                                  : cpus_milli,
        .machine_memory_bytes = machine.total_bytes,
        .available_memory_bytes = machine.available_bytes,
    };
    return 0;
}

int counter_read_first(struct counter *counter) {
    const int r = survey_take(&counter->options, &counter->survey, &counter->next);
    return r < 0 ? r : make_reading(counter);
}

static void read_by(struct counter *counter, usec_t moment) {
    counter->due = MIN(counter->due, moment);
    if (!counter->is_surveying)
        timer_arm(counter->timer, counter->due);
}

void counter_read_soon(struct counter *counter) {
    read_by(counter, counter->survey.taken + LEAST_INTERVAL_USEC);
}

static usec_t paced(const struct counter *counter, usec_t interval) {
    const usec_t by_size = (usec_t)counter->survey.n_items_read * INTERVAL_PER_ITEM_USEC;
    return MAX(interval, MIN(by_size, LONGEST_INTERVAL_USEC));
}

static void finish_reading(struct counter *counter, int r) {
    if (r < 0 && !counter->is_failing)
        (void)log_errno(r, "Cannot count outside use, so its last figures stand");
    counter->is_failing = r < 0;
    const bool must_go_on = r < 0 || counter->on_read(counter->userdata, counter->holders.items,
                                                      counter->holders.count);
    usec_t interval = must_go_on || !counter->survey.wakes ? QUIET_INTERVAL_USEC : USEC_NEVER;
    if (counter->survey.has_logins || counter->holders.has_named_unit)
        interval = INTERVAL_USEC;
    read_by(counter, usec_add(now_monotonic(), paced(counter, interval)));
}

static void take_survey(struct work *work) {
    struct counter *counter = CONTAINER_OF(work, struct counter, work);
    counter->next_result = survey_take(&counter->next_options, &counter->survey, &counter->next);
}

static void on_surveyed(struct work *work, bool abandoned) {
    struct counter *counter = CONTAINER_OF(work, struct counter, work);
    counter->is_surveying = false;
    if (!abandoned)
        finish_reading(counter,
                       counter->next_result < 0 ? counter->next_result : make_reading(counter));
}

static int on_due(UNUSED sd_event_source *source, UNUSED uint64_t usec, void *userdata) {
    struct counter *counter = userdata;
    counter->due = USEC_NEVER;
    counter->next_options = counter->options;
    const int r = worker_submit(counter->worker, &counter->work);
    counter->is_surveying = r == 0;
    if (r < 0)
        finish_reading(counter, r);
    return 0;
}

static bool is_of_interest(const struct counter *counter, const struct inotify_event *event) {
    if (event->len == 0)
        return event->mask & IN_Q_OVERFLOW;
    return text_equal(strrchr(event->name, '.') ?: "", ".slice") ||
           config_queue_of_unit(counter->config, event->name);
}

static int on_new_cgroups(UNUSED sd_event_source *source, int fd, UNUSED uint32_t events,
                          void *userdata) {
    _Alignas(struct inotify_event) char buffer[4096];
    const ssize_t length = read(fd, buffer, sizeof(buffer));
    for (ssize_t offset = 0; offset < length;) {
        const struct inotify_event *event = (const void *)(buffer + offset);
        if (is_of_interest(userdata, event))
            counter_read_soon(userdata);
        offset += (ssize_t)(sizeof(*event) + event->len);
    }
    return 0;
}

static void on_people_learnt(void *userdata) {
    counter_read_soon(userdata);
}

int64_t counter_glance(struct counter *counter) {
    const usec_t now = now_monotonic();
    if (now - counter->glanced >= GLANCE_VALID_USEC) {
        counter->glanced = now;
        counter->glanced_bytes =
            measure_memory(counter, &counter->survey, &(struct machine_memory){0});
        if (now - counter->survey.taken > paced(counter, QUIET_INTERVAL_USEC))
            counter_read_soon(counter);
    }
    return counter->glanced_bytes;
}

const struct outside_reading *counter_reading(const struct counter *counter) {
    return &counter->reading;
}

void counter_set_config(struct counter *counter, const struct config *config) {
    counter->config = config;
    people_review(counter->people);
    counter_read_soon(counter);
}

void counter_set_tasks(struct counter *counter, const struct tasks_place *tasks) {
    counter->options.tasks = *tasks;
}

static int make_parts(struct counter *counter, sd_event *event) {
    int r = timer_new(event, on_due, counter, &counter->timer);
    if (r >= 0)
        r = worker_new(event, 1, &counter->worker);
    if (r >= 0)
        r = people_new(event, on_people_learnt, counter, &counter->people);
    /* Without inotify, as when a user has used up their instances, the counter never sleeps. */
    if (r >= 0 && counter->options.inotify_fd >= 0)
        r = sd_event_add_io(event, &counter->new_cgroups, counter->options.inotify_fd, EPOLLIN,
                            on_new_cgroups, counter);
    return r;
}

int counter_new(sd_event *event, const struct config *config, const struct tasks_place *tasks,
                bool by_units, counter_read_t *on_read, void *userdata,
                struct counter **ret_counter) {
    AUTO(counter_free) struct counter *counter = malloc(sizeof(*counter));
    if (!counter)
        return -ENOMEM;
    *counter = (struct counter){
        .config = config,
        .on_read = on_read,
        .userdata = userdata,
        .options = {by_units, *tasks, inotify_init1(IN_NONBLOCK | IN_CLOEXEC)},
        .due = USEC_NEVER,
        .work = {.run = take_survey, .done = on_surveyed},
    };
    const int r = make_parts(counter, event);
    if (r < 0)
        return r;
    counter_read_soon(counter);
    *ret_counter = MOVE(counter);
    return 0;
}

void counter_free(struct counter *counter) {
    if (!counter)
        return;
    worker_free(counter->worker);
    people_free(counter->people);
    sd_event_source_disable_unref(counter->timer);
    sd_event_source_disable_unref(counter->new_cgroups);
    close_fd(&counter->options.inotify_fd);
    survey_cleanup(&counter->survey);
    survey_cleanup(&counter->next);
    holders_cleanup(&counter->holders);
    free(counter);
}
