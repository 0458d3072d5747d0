#include "agent/controller/start-time.h"

#include "agent/controller/dependency.h"
#include "agent/runtime/timer.h"
#include "base/clock.h"

/* The timer is monotonic, so this bounds how late a job is after the clock has been set. */
#define LONGEST_SLEEP_USEC (60 * USEC_PER_SEC)

struct start_time {
    struct tree_link link;
    struct job *job;
    usec_t moment;
};

static struct start_time *start_time_of(const struct tree_link *link) {
    return TREE_ENTRY((struct tree_link *)link, struct start_time, link);
}

static bool is_earlier(const struct tree_link *a, const struct tree_link *b) {
    return start_time_of(a)->moment < start_time_of(b)->moment;
}

static void arm(const struct controller *controller) {
    const struct start_time *next = start_time_of(controller->start_times.first);
    if (next && controller->has_recovered)
        timer_arm(controller->start_timer,
                  now_monotonic() + MIN(MAX(next->moment - now_realtime(), 0), LONGEST_SLEEP_USEC));
}

void start_times_review(struct controller *controller) {
    const struct start_time *next;
    while ((next = start_time_of(controller->start_times.first)) &&
           next->moment <= now_realtime()) {
        struct job *job = next->job;
        start_time_forget(controller, job);
        if (job->ended == 0)
            dependency_meet(controller, job);
    }
    arm(controller);
}

static int on_timer(UNUSED sd_event_source *source, UNUSED uint64_t now, void *userdata) {
    start_times_review(userdata);
    return 0;
}

int start_times_init(struct controller *controller) {
    return timer_new(controller->event, on_timer, controller, &controller->start_timer);
}

int start_time_add(struct controller *controller, struct job *job, usec_t moment) {
    if (moment <= now_realtime() || job->started != 0)
        return 0;
    job->start_time = malloc(sizeof(*job->start_time));
    if (!job->start_time)
        return -ENOMEM;
    *job->start_time = (struct start_time){.job = job, .moment = moment};
    tree_insert(&controller->start_times, &job->start_time->link, is_earlier);
    job->n_unmet_dependencies++;
    arm(controller);
    return 0;
}

void start_time_forget(struct controller *controller, struct job *job) {
    if (job->start_time)
        tree_remove(&controller->start_times, &job->start_time->link);
    free(MOVE(job->start_time));
}

usec_t job_start_time(const struct job *job) {
    return job->start_time ? job->start_time->moment : 0;
}
