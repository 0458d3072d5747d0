#include "agent/outside/outside.h"

#include "agent/outside/counter.h"
#include "agent/outside/eviction.h"
#include "agent/outside/gpu-lock.h"
#include "agent/outside/oom-order.h"
#include "agent/outside/protection.h"
#include "agent/outside/summary.h"
#include "base/clock.h"
#include "systemd/journal.h"

#include <systemd/sd-daemon.h>
#include <unistd.h>

/* Less growth than this is the noise of the kernel's own figures. */
#define UNSEEN_GROWTH_BYTES (16 * MIB)
/* An answer about the GPUs that is this old is asked for again at a reading. */
#define GPUS_FRESH_USEC USEC_PER_SEC

struct outside {
    sd_event *event;
    const struct config *config;
    struct outside_options options;
    bool can_enforce;
    struct properties *properties; /* NULL unless it can */
    struct tasks_place tasks;
    struct counter *counter; /* NULL while outside-use is off */
    struct gpu_watch *gpus;
    struct outside_reading reading;
    struct summary summary;
    bool owes_summary; /* a start was refused, so the controller must hear of the next reading */

    /* The parts that act. They exist only while `has_parts`. */
    bool has_parts;
    struct evictions *evictions;
    struct gpu_lock gpu_lock;
    struct oom_order *oom_order;
    struct protection *protection;
    struct weighing *weighing;
};

/* ---- The parts that act ---- */

/* Each accepts NULL, and undoes what it did. */
static void free_parts(struct outside *outside) {
    evictions_free(MOVE(outside->evictions));
    gpu_lock_clear(&outside->gpu_lock);
    oom_order_free(MOVE(outside->oom_order));
    protection_free(MOVE(outside->protection));
    weighing_free(MOVE(outside->weighing));
    outside->has_parts = false;
}

static void on_reading_wanted(void *userdata) {
    outside_read_soon(userdata);
}

static int make_parts(struct outside *outside) {
    const struct outside_options *options = &outside->options;
    int r = oom_order_new(outside->event, options->booked_memory, options->userdata,
                          &outside->oom_order);
    if (r >= 0)
        r = protection_new(outside->event, outside->properties, options->booked_memory,
                           options->userdata, &outside->protection);
    if (r >= 0)
        r = evictions_new(outside->event,
                          &(struct evictions_options){outside->gpus, on_reading_wanted, outside},
                          &outside->evictions);
    if (r >= 0)
        r = weighing_new(outside->properties, &options->weighing, options->userdata,
                         &outside->weighing);
    outside->has_parts = r >= 0;
    return r;
}

/* After each reading. A change of the configuration brings one. */
static void update_parts(struct outside *outside) {
    evictions_update(outside->evictions, &outside->reading, outside->config);
    gpu_lock_update(&outside->gpu_lock, outside->config);
    oom_order_update(outside->oom_order, &outside->reading, outside->config);
    protection_update(outside->protection, &outside->reading);
    weighing_update(outside->weighing, &outside->reading, outside->config);
}

void outside_note_bookings(struct outside *outside) {
    if (outside->protection)
        protection_review_soon(outside->protection);
}

int64_t outside_queue_weight(const struct outside *outside, const char *queue,
                             enum weight_kind kind) {
    return weighing_queue_weight(outside ? outside->weighing : NULL, queue, kind);
}

bool outside_is_enforced(const struct outside *outside) {
    return outside->can_enforce && outside->config->node.counts_outside_use &&
           !outside->config->policy.observe_only;
}

static void act_on_reading(struct outside *outside) {
    if (!outside_is_enforced(outside))
        return;
    const int r = outside->has_parts ? 0 : make_parts(outside);
    if (r < 0) {
        (void)log_errno(r, "Cannot hold outside use to the queues' shares");
        free_parts(outside);
        return;
    }
    update_parts(outside);
}

void outside_set_orders(struct outside *outside, const struct outside_order *orders,
                        size_t n_orders) {
    if (n_orders > 0 && !outside->has_parts)
        act_on_reading(outside);
    const int r =
        outside->has_parts ? evictions_set_orders(outside->evictions, orders, n_orders) : 0;
    if (r < 0)
        (void)log_errno(r, "Cannot reclaim from outside use");
}

/* ---- GPUs ---- */

static struct task_gpus get_task_gpus(void *userdata) {
    const struct outside *outside = userdata;
    return outside->options.get_task_gpus(outside->options.userdata);
}

static void on_gpus_answered(void *userdata, bool has_changed) {
    struct outside *outside = userdata;
    if (has_changed)
        outside_read_soon(outside);
    outside->options.gpus_known(outside->options.userdata);
}

bool outside_knows_gpus(struct outside *outside, usec_t since) {
    return gpu_watch_refresh(outside->gpus, since);
}

device_mask_t outside_busy_gpus(const struct outside *outside) {
    return gpu_watch_busy(outside->gpus);
}

const char *outside_gpu_advice(const struct outside *outside) {
    if (outside->config->node.closes_gpus && !outside_is_enforced(outside))
        return "close-gpus has no effect, since outside use is not enforced.";
    if (outside->gpu_lock.error != 0)
        return "The GPUs could not be closed to logins, which takes Linux 5.7 or later. The "
               "agent's log has the cause.";
    return gpu_watch_advice(outside->gpus);
}

/* ---- Readings ---- */

static bool has_systemd_on_v2(void) {
    return sd_booted() > 0 && access("/sys/fs/cgroup/cgroup.controllers", F_OK) == 0;
}

/* Returns whether the summary was replaced. */
static bool summarize(struct outside *outside) {
    outside->reading.residue_bytes = outside->options.get_residue_bytes(outside->options.userdata);
    const int r = summary_update(&outside->summary, &outside->reading, &outside->config->node,
                                 outside->owes_summary);
    if (r < 0)
        (void)log_errno(r, "Cannot report outside use");
    outside->owes_summary = r < 0;
    return r > 0;
}

static bool on_read(void *userdata, struct holder_reading *holders, size_t n_holders) {
    struct outside *outside = userdata;
    gpu_watch_fill(outside->gpus, holders, n_holders);
    (void)gpu_watch_refresh(outside->gpus, now_monotonic() - GPUS_FRESH_USEC);
    outside->reading = *counter_reading(outside->counter);
    if (summarize(outside))
        outside->options.changed(outside->options.userdata);
    act_on_reading(outside);
    return outside->owes_summary || summary_takes_room(&outside->summary);
}

/* Tasks that have no cgroup of their own would seem to be part of the unit that they are in. */
static bool can_count_units(const struct outside *outside) {
    return has_systemd_on_v2() && outside->tasks.memory_cgroup[0];
}

static int follow_config(struct outside *outside) {
    gpu_watch_set_config(outside->gpus, outside->config);
    if (!outside->config->node.counts_outside_use) {
        counter_free(MOVE(outside->counter));
        outside->reading = (struct outside_reading){0};
        summary_cleanup(&outside->summary);
        return 0;
    }
    if (!outside->counter)
        return counter_new(outside->event, outside->config, &outside->tasks,
                           can_count_units(outside), on_read, outside, &outside->counter);
    counter_set_config(outside->counter, outside->config);
    return 0;
}

void outside_read_soon(struct outside *outside) {
    if (outside->counter)
        counter_read_soon(outside->counter);
}

json_t *outside_get_use(const struct outside *outside) {
    return outside->summary.json;
}

int64_t outside_unreported_booking(struct outside *outside) {
    const int64_t memory_bytes = outside->counter ? counter_glance(outside->counter) : -1;
    const int64_t booked_bytes = memory_bytes - outside->summary.use.spare_memory_bytes;
    if (booked_bytes <= 0 ||
        memory_bytes < summary_memory_bytes(&outside->summary) + UNSEEN_GROWTH_BYTES)
        return 0;
    outside->owes_summary = true;
    counter_read_soon(outside->counter);
    return booked_bytes;
}

void outside_set_tasks(struct outside *outside, const struct tasks_place *tasks) {
    outside->tasks = *tasks;
    if (outside->counter)
        counter_set_tasks(outside->counter, tasks);
}

struct outside_ability outside_get_ability(const struct outside *outside) {
    if (!outside->counter)
        return (struct outside_ability){
            .advice = "Logins and services are not counted. Set outside-use = yes in [node]."};
    if (!can_count_units(outside))
        return (struct outside_ability){
            "polling /proc",
            "Each user's processes are counted, but the key `units` has no effect, and nothing "
            "outside capsched is held to its queue's share. That takes the installed service, on "
            "cgroup v2 under systemd."};
    const char *advice = NULL;
    if (!outside_is_enforced(outside))
        advice = outside->options.is_private
                     ? "Logins and services are counted, but only the installed service holds "
                       "them to their queues' shares."
                     : "Logins and services are counted, but not held to their queues' shares, "
                       "since observe-only is set.";
    return (struct outside_ability){"systemd's slices", advice};
}

const struct outside_reading *outside_get_reading(const struct outside *outside) {
    return &outside->reading;
}

void outside_set_config(struct outside *outside, const struct config *config) {
    outside->config = config;
    if (!outside_is_enforced(outside))
        free_parts(outside);
    const int r = follow_config(outside);
    if (r < 0)
        (void)log_errno(r, "Cannot count outside use");
}

int outside_new(sd_event *event, const struct config *config, const struct outside_options *options,
                const struct tasks_place *tasks, struct outside **ret_outside) {
    AUTO(outside_free) struct outside *outside = malloc(sizeof(*outside));
    if (!outside)
        return -ENOMEM;
    *outside = (struct outside){
        .event = event,
        .config = config,
        .options = *options,
        .can_enforce = !options->is_private && has_systemd_on_v2(),
        .tasks = *tasks,
    };
    int r =
        gpu_watch_new(event, &(struct gpu_watch_events){get_task_gpus, on_gpus_answered, outside},
                      &outside->gpus);
    if (r >= 0)
        r = follow_config(outside);
    if (r >= 0 && outside->can_enforce)
        r = properties_new(event, &outside->properties);
    if (r < 0)
        return r;
    /* If this fails, so does the next reading, which says why. */
    if (outside->counter && counter_read_first(outside->counter) == 0) {
        outside->reading = *counter_reading(outside->counter);
        (void)summarize(outside);
    }
    *ret_outside = MOVE(outside);
    return 0;
}

void outside_free(struct outside *outside) {
    if (!outside)
        return;
    free_parts(outside);
    properties_free(outside->properties);
    counter_free(outside->counter);
    gpu_watch_free(outside->gpus);
    summary_cleanup(&outside->summary);
    free(outside);
}
