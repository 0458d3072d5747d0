#include "agent/controller/start-time.h"

#include "agent/controller/dependency.h"
#include "agent/runtime/timer.h"
#include "base/clock.h"

/* The timer is monotonic, so this bounds how late a job is after the clock has been set. */
#define LONGEST_SLEEP_USEC (60 * USEC_PER_SEC)

struct start_time {
    struct tree_link link;
    struct job *job;
    struct task *task; /* NULL for the whole job */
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
        struct task *task = next->task;
        start_time_forget(controller, task ? &task->start_time : &job->start_time);
        if (task)
            task_offer(controller, task);
        else if (job->ended == 0)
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

static struct start_time *add(struct controller *controller, struct start_time wanted) {
    struct start_time *start_time = malloc(sizeof(*start_time));
    if (!start_time)
        return NULL;
    *start_time = wanted;
    tree_insert(&controller->start_times, &start_time->link, is_earlier);
    arm(controller);
    return start_time;
}

int start_time_add(struct controller *controller, struct job *job, usec_t moment) {
    if (moment <= now_realtime() || job->started != 0)
        return 0;
    job->start_time = add(controller, (struct start_time){.job = job, .moment = moment});
    job->n_unmet_dependencies += job->start_time != NULL;
    return job->start_time ? 0 : -ENOMEM;
}

int start_time_add_task(struct controller *controller, struct task *task, usec_t moment) {
    start_time_forget(controller, &task->start_time);
    if (moment <= now_realtime())
        return 0;
    task->start_time =
        add(controller, (struct start_time){.job = task->job, .task = task, .moment = moment});
    return task->start_time ? 0 : -ENOMEM;
}

void start_time_forget(struct controller *controller, struct start_time **start_time) {
    if (*start_time)
        tree_remove(&controller->start_times, &(*start_time)->link);
    free(MOVE(*start_time));
}

usec_t task_start_time(const struct task *task) {
    return task->start_time ? task->start_time->moment : 0;
}

usec_t job_start_time(const struct job *job) {
    return job->start_time ? job->start_time->moment : 0;
}
