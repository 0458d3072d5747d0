#include "agent/outside/gpu-watch.h"

#include "agent/outside/nvml.h"
#include "agent/runtime/timer.h"
#include "agent/runtime/worker.h"
#include "base/array.h"
#include "base/clock.h"
#include "base/proc-stat.h"
#include "base/text.h"
#include "cgroup/ownership.h"
#include "systemd/journal.h"

#include <stdio.h>

/* Nothing announces that a process has left a GPU. */
#define BUSY_INTERVAL_USEC (2 * USEC_PER_SEC)
/* A driver that hangs must not hold up every task that has a GPU. */
#define PATIENCE_USEC (10 * USEC_PER_SEC)
/* Opening the library costs far more than a question. */
#define STAY_OPEN_USEC (60 * USEC_PER_SEC)

struct gpu_user {
    pid_t pid;
    device_mask_t gpu;
    bool may_be_task; /* it is below the keeper, or cannot be found */
    uid_t uid;
    char *cgroup; /* NULL if it cannot be found */
};

struct gpu_users {
    struct gpu_user *items;
    size_t count;
    size_t capacity;
};

/* By position among the node's GPUs. */
struct watched {
    struct gpu gpus[DEVICES_MAX];
    device_mask_t mask;
};

/* The thread owns all this while it asks. */
struct question {
    struct work work;
    struct nvml nvml;
    usec_t opened; /* monotonic, like the next */
    usec_t asked;
    struct watched watched;
    struct task_gpus tasks;
    struct gpu_users users;
};

struct gpu_watch {
    struct gpu_watch_events events;
    struct worker *worker;
    sd_event_source *timer;
    struct watched watched;
    struct question question;
    bool is_asking;
    usec_t wanted; /* an answer to a question from before this will not do */

    usec_t asked; /* these three are the last answer */
    struct gpu_users users;
    char advice[400];
};

static void users_clear(struct gpu_users *users) {
    for (size_t i = 0; i < users->count; i++)
        free(users->items[i].cgroup);
    free(users->items);
    *users = (struct gpu_users){0};
}

/* ---- On the thread ---- */

static bool descends_from(pid_t pid, pid_t ancestor) {
    struct proc_stat stat = {.parent = pid};
    while (stat.parent > 1 && stat.parent != ancestor)
        if (proc_stat_read(stat.parent, &stat) < 0)
            return true; /* it is ending, so there is no telling */
    return ancestor > 0 && stat.parent == ancestor;
}

static void add_user(struct question *question, pid_t pid, device_mask_t gpu) {
    struct gpu_users *users = &question->users;
    if (ARRAY_RESERVE(users->items, users->capacity, users->count + 1) < 0)
        return;
    struct gpu_user *user = &users->items[users->count++];
    *user = (struct gpu_user){.pid = pid, .gpu = gpu};
    const bool is_found =
        proc_real_uid(pid, &user->uid) == 0 && proc_read_cgroup(pid, &user->cgroup) == 0;
    user->may_be_task = !is_found || descends_from(pid, question->tasks.keeper);
}

static void ask_driver(struct work *work) {
    struct question *question = CONTAINER_OF(work, struct question, work);
    struct nvml *nvml = &question->nvml;
    nvml->failure[0] = '\0';
    if (!nvml->is_open) {
        question->opened = question->asked;
        if (!question->watched.mask || !nvml_load(nvml) || !nvml_may_have_processes() ||
            !nvml_open(nvml))
            return;
    }
    for (size_t i = 0; i < DEVICES_MAX; i++) {
        const device_mask_t gpu = (device_mask_t)1 << i;
        AUTO(nvml_pids) struct nvml_pids list = {0};
        if ((question->watched.mask & gpu) && nvml_list(nvml, &question->watched.gpus[i], &list))
            for (size_t j = 0; j < list.count; j++)
                add_user(question, list.pids[j], gpu);
    }
    if (question->users.count == 0 &&
        (!question->watched.mask || question->asked >= question->opened + STAY_OPEN_USEC))
        nvml_close(nvml);
}

/* ---- On the loop ---- */

static void ask(struct gpu_watch *watch) {
    struct question *question = &watch->question;
    if (watch->is_asking)
        return;
    question->asked = now_monotonic();
    question->watched = watch->watched;
    question->tasks = watch->events.get_task_gpus(watch->events.userdata);
    watch->is_asking = worker_submit(watch->worker, &question->work) >= 0;
    timer_arm(watch->timer,
              question->asked + (watch->is_asking ? PATIENCE_USEC : BUSY_INTERVAL_USEC));
}

static bool is_overdue(const struct gpu_watch *watch) {
    return watch->is_asking && now_monotonic() >= watch->question.asked + PATIENCE_USEC;
}

/* `failure` is empty if there is none. */
static void advise(struct gpu_watch *watch, const char *failure, bool is_loaded) {
    const bool is_news = !watch->advice[0];
    watch->advice[0] = '\0';
    if (!failure[0])
        return;
    (void)snprintf(watch->advice, sizeof(watch->advice),
                   "A GPU that is in use outside capsched may be given to a task, since NVML "
                   "cannot be asked: %s. %s",
                   failure,
                   is_loaded ? "Check that nvidia-smi works."
                             : "Install the driver's libnvidia-ml.so.1.");
    if (is_news)
        log_message(LOG_WARNING, "%s", watch->advice);
}

static int on_timer(UNUSED sd_event_source *source, UNUSED uint64_t usec, void *userdata) {
    struct gpu_watch *watch = userdata;
    if (!watch->is_asking) {
        ask(watch);
    } else if (!is_overdue(watch)) {
        timer_arm(watch->timer, watch->question.asked + PATIENCE_USEC);
    } else {
        advise(watch, "it does not answer", true);
        watch->events.answered(watch->events.userdata, false);
    }
    return 0;
}

/* A process that has outlived its task is still below the keeper, and is outside use. */
static void drop_tasks(struct gpu_users *users, device_mask_t held) {
    size_t n_kept = 0;
    for (size_t i = 0; i < users->count; i++)
        if (users->items[i].may_be_task && (users->items[i].gpu & held))
            free(users->items[i].cgroup);
        else
            users->items[n_kept++] = users->items[i];
    users->count = n_kept;
}

static bool users_equal(const struct gpu_users *a, const struct gpu_users *b) {
    bool is_equal = a->count == b->count;
    for (size_t i = 0; is_equal && i < a->count; i++)
        is_equal = a->items[i].pid == b->items[i].pid && a->items[i].gpu == b->items[i].gpu;
    return is_equal;
}

static void take_answer(struct work *work, bool abandoned) {
    struct gpu_watch *watch = CONTAINER_OF(work, struct gpu_watch, question.work);
    struct question *question = &watch->question;
    watch->is_asking = false;
    if (abandoned)
        return;
    const struct task_gpus tasks = watch->events.get_task_gpus(watch->events.userdata);
    drop_tasks(&question->users, question->tasks.held | tasks.held);
    const bool has_changed = !users_equal(&watch->users, &question->users);
    users_clear(&watch->users);
    watch->users = question->users;
    question->users = (struct gpu_users){0};
    watch->asked = question->asked;
    advise(watch, question->nvml.failure, question->nvml.is_loaded);

    if (watch->asked < watch->wanted)
        timer_arm(watch->timer, 0);
    else if (question->nvml.is_open)
        timer_arm(watch->timer,
                  now_monotonic() + (watch->users.count > 0 ? BUSY_INTERVAL_USEC : STAY_OPEN_USEC));
    else
        timer_arm(watch->timer, USEC_NEVER);
    watch->events.answered(watch->events.userdata, has_changed);
}

bool gpu_watch_refresh(struct gpu_watch *watch, usec_t since) {
    if (!watch->watched.mask || watch->asked >= since || is_overdue(watch))
        return true;
    watch->wanted = MAX(watch->wanted, since);
    ask(watch);
    return false;
}

void gpu_watch_set_config(struct gpu_watch *watch, const struct config *config) {
    const int resource = resource_find(&config->policy.resource_names, GPU_RESOURCE);
    char *const *files = resource >= 0 && config->node.counts_outside_use
                             ? config->node.device_files[resource]
                             : NULL;
    const device_mask_t before = watch->watched.mask;
    watch->watched.mask = 0;
    for (size_t i = 0; files && files[i] && i < DEVICES_MAX; i++) {
        unsigned number;
        if (!gpu_file_is_nvidia(files[i], &number))
            continue;
        const struct gpu *found = gpus_get(&config->node.gpus, number);
        watch->watched.gpus[i] = found ? *found : (struct gpu){.minor_number = number};
        watch->watched.mask |= (device_mask_t)1 << i;
    }
    if (before | watch->watched.mask) {
        watch->wanted = now_monotonic();
        timer_arm(watch->timer, 0);
    }
}

/* The innermost cgroup, or else the user, or else the system. */
static size_t closeness(const struct holder_reading *holder, const struct gpu_user *user) {
    if (holder->holder.kind == HOLDER_SYSTEM)
        return 1;
    if (!user->cgroup)
        return 0;
    if (!holder->cgroup)
        return holder->holder.kind == HOLDER_USER && holder->uid == user->uid ? 2 : 0;
    return cgroup_path_is_within(user->cgroup, holder->cgroup) ? 3 + strlen(holder->cgroup) : 0;
}

void gpu_watch_fill(const struct gpu_watch *watch, struct holder_reading *holders,
                    size_t n_holders) {
    for (size_t i = 0; i < watch->users.count; i++) {
        const struct gpu_user *user = &watch->users.items[i];
        struct holder_reading *closest = NULL;
        for (size_t j = 0; j < n_holders; j++)
            if (closeness(&holders[j], user) > (closest ? closeness(closest, user) : 0))
                closest = &holders[j];
        if (closest)
            closest->holder.gpus |= user->gpu & watch->watched.mask;
    }
}

device_mask_t gpu_watch_busy(const struct gpu_watch *watch) {
    device_mask_t gpus = 0;
    for (size_t i = 0; i < watch->users.count; i++)
        gpus |= watch->users.items[i].gpu;
    return gpus & watch->watched.mask;
}

device_mask_t gpu_watch_of_process(const struct gpu_watch *watch, pid_t pid) {
    device_mask_t gpus = 0;
    for (size_t i = 0; i < watch->users.count; i++)
        gpus |= watch->users.items[i].pid == pid ? watch->users.items[i].gpu : 0;
    return gpus;
}

const char *gpu_watch_advice(const struct gpu_watch *watch) {
    return watch->advice[0] ? watch->advice : NULL;
}

int gpu_watch_new(sd_event *event, const struct gpu_watch_events *events,
                  struct gpu_watch **ret_watch) {
    AUTO(gpu_watch_free) struct gpu_watch *watch = calloc(1, sizeof(*watch));
    if (!watch)
        return -ENOMEM;
    watch->events = *events;
    watch->question.work = (struct work){.run = ask_driver, .done = take_answer};
    int r = timer_new(event, on_timer, watch, &watch->timer);
    if (r >= 0)
        r = worker_new(event, 1, &watch->worker);
    if (r < 0)
        return r;
    *ret_watch = MOVE(watch);
    return 0;
}

void gpu_watch_free(struct gpu_watch *watch) {
    if (!watch)
        return;
    worker_free(watch->worker);
    sd_event_source_disable_unref(watch->timer);
    nvml_close(&watch->question.nvml);
    users_clear(&watch->question.users);
    users_clear(&watch->users);
    free(watch);
}
