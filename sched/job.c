/* What the caller tells the core about jobs and their waiting tasks. */
#include "sched/internal.h"

static struct shape_key key_of(const struct sched_job_spec *spec) {
    const bool is_shortened =
        spec->time_limit != USEC_NEVER &&
        sched_expected_time(spec->time_limit, spec->has_default_time) < spec->time_limit;
    return (struct shape_key){spec->request,    spec->node,      spec->time_limit,
                              spec->no_preempt, spec->exclusive, is_shortened};
}

/* Logins always use some memory, and an exclusive task must not wait for the last of them to end.
 */
int64_t exclusive_least_memory(int64_t bytes) {
    return bytes - bytes / 10;
}

static int64_t job_least_memory(const struct shape *shape) {
    const int64_t bytes = shape->key.request.amount[RESOURCE_MEMORY];
    return shape->key.exclusive ? exclusive_least_memory(bytes) : bytes;
}

static void follow_throttle(struct sched *sched, struct sched_job *job) {
    const bool is_throttled = job->at_once > 0 && job->n_active >= job->at_once;
    if (is_throttled == job->is_throttled)
        return;
    job->is_throttled = is_throttled;
    TREE_FOREACH (struct range, range, &job->ranges, job_link)
        if (is_throttled)
            range_leave_lane(sched, range);
        else
            range_enter_lane(sched, range);
}

void throttle_count(struct sched *sched, struct sched_job *job, int change) {
    assert(change > 0 || job->n_active > 0);
    job->n_active += (uint32_t)change;
    follow_throttle(sched, job);
}

void waiting_note_start(struct sched *sched, struct sched_job *job) {
    if (job->has_started)
        return;
    job->has_started = true;
    TREE_FOREACH (struct range, range, &job->ranges, job_link)
        range_note_start(range);
    window_drop(sched, job);
    window_touch(sched, job->queue_user);
}

static int acquire_parts(struct sched *sched, const struct sched_job_spec *spec, const char *user,
                         struct queue_user **ret_queue_user, struct shape **ret_shape) {
    const struct shape_key key = key_of(spec);
    int r = shape_acquire(sched, &key, ret_shape);
    if (r < 0)
        return r;
    r = queue_user_acquire(sched, spec->queue, user, ret_queue_user);
    if (r < 0)
        shape_release(sched, *ret_shape);
    return r;
}

static void copy_settings(struct sched_job *job, const struct sched_job_spec *spec) {
    job->priority = spec->priority;
    job->at_once = spec->at_once;
    job->on_reclaim = (uint8_t)spec->on_reclaim;
    job->saves_work = spec->saves_work;
    job->no_requeue = spec->no_requeue;
    job->userdata = spec->userdata;
}

int sched_job_add(struct sched *sched, const struct sched_job_spec *spec,
                  struct sched_job **ret_job) {
    AUTO_FREE struct sched_job *job = calloc(1, sizeof(*job));
    if (!job)
        return -ENOMEM;
    const int r = acquire_parts(sched, spec, spec->user, &job->queue_user, &job->shape);
    if (r < 0)
        return r;
    job->id = spec->id;
    copy_settings(job, spec);
    queue_user_count(job->queue_user, COUNT_JOBS, 1);
    list_append(&sched->jobs, &job->link);
    *ret_job = MOVE(job);
    return 0;
}

void sched_job_get_spec(const struct sched_job *job, struct sched_job_spec *ret_spec) {
    *ret_spec = (struct sched_job_spec){
        .id = job->id,
        .queue = job->queue_user->queue->path,
        .user = job->queue_user->user->name,
        .request = job->shape->key.request,
        .node = job->shape->key.node,
        .time_limit = job->shape->key.time_limit,
        .at_once = job->at_once,
        .priority = job->priority,
        .on_reclaim = job->on_reclaim,
        .saves_work = job->saves_work,
        .no_requeue = job->no_requeue,
        .no_preempt = job->shape->key.no_preempt,
        .exclusive = job->shape->key.exclusive,
        .has_default_time = job->shape->key.has_default_time,
        .userdata = job->userdata,
    };
}

static void unclaim(struct sched *sched, const struct range *range) {
    if (range->is_claimed)
        claim_close(sched, claim_find(sched, range->job, range->first));
}

void sched_job_remove(struct sched *sched, struct sched_job *job) {
    (void)sched_job_dequeue(sched, job, 0, UINT32_MAX);
    assert(job->n_active == 0 && !job->ranges.first);
    claim_forget_job(sched, job);
    window_drop(sched, job);
    queue_user_count(job->queue_user, COUNT_JOBS, -1);
    queue_user_release(sched, job->queue_user);
    shape_release(sched, job->shape);
    list_remove(&job->link);
    free(job);
}

/* Acquires the new lane of each of the job's ranges, in their order. */
static int acquire_lanes(struct sched *sched, const struct sched_job *job,
                         struct queue_user *queue_user, struct shape *shape,
                         struct lane ***ret_lanes) {
    size_t count = 0;
    TREE_FOREACH (const struct range, range, &job->ranges, job_link)
        count++;
    AUTO_FREE struct lane **lanes = calloc(count + 1, sizeof(struct lane *));
    if (!lanes)
        return -ENOMEM;
    count = 0;
    TREE_FOREACH (const struct range, range, &job->ranges, job_link) {
        int64_t bytes = job_least_memory(shape);
        /* A retried task keeps its raised memory, unless the job now asks for more. */
        if (range->has_own_memory)
            bytes = MAX(bytes, range->lane->shape->key.request.amount[RESOURCE_MEMORY]);
        if (lane_acquire(sched, queue_user, shape, bytes, &lanes[count]) < 0) {
            while (count-- > 0)
                lane_release(sched, lanes[count]);
            return -ENOMEM;
        }
        count++;
    }
    *ret_lanes = MOVE(lanes);
    return 0;
}

/* A claim outlives any change that leaves its task in the same lane. */
static void change_lanes(struct sched *sched, struct sched_job *job, struct lane *const *lanes) {
    TREE_FOREACH (struct range, range, &job->ranges, job_link) {
        const uint32_t count = range->count;
        if (range->lane != *lanes)
            unclaim(sched, range);
        range_leave_lane(sched, range);
        range_set_count(range, 0);
        lane_release(sched, range->lane);
        range->lane = *lanes++;
        range_set_count(range, count);
        range_enter_lane(sched, range);
    }
}

int sched_job_update(struct sched *sched, struct sched_job *job,
                     const struct sched_job_spec *spec) {
    struct queue_user *queue_user;
    struct shape *shape;
    int r = acquire_parts(sched, spec, job->queue_user->user->name, &queue_user, &shape);
    if (r < 0)
        return r;
    AUTO_FREE struct lane **lanes = NULL;
    r = acquire_lanes(sched, job, queue_user, shape, &lanes);
    if (r < 0) {
        queue_user_release(sched, queue_user);
        shape_release(sched, shape);
        return r;
    }

    copy_settings(job, spec);
    change_lanes(sched, job, lanes);
    follow_throttle(sched, job);
    window_move(sched, job, queue_user);
    queue_user_count(job->queue_user, COUNT_JOBS, -1);
    queue_user_count(queue_user, COUNT_JOBS, 1);
    queue_user_release(sched, job->queue_user);
    shape_release(sched, job->shape);
    job->queue_user = queue_user;
    job->shape = shape;
    queue_user->queue->may_be_overcommitted |= job->at_once > 0 && job->n_active > job->at_once;
    queue_touch(sched, queue_user->queue);
    return 0;
}

/* Tasks that are enqueued one after another share a range. */
static bool extends(const struct range *range, const struct lane *lane, uint32_t first,
                    bool has_own_memory) {
    return range && range->lane == lane && !range->is_claimed &&
           range->has_own_memory == has_own_memory && range->first + range->count == first;
}

int sched_job_enqueue(struct sched *sched, struct sched_job *job, uint32_t first, uint32_t count,
                      int64_t memory_bytes) {
    if (count == 0)
        return 0;
    const int64_t bytes = memory_bytes > 0 ? round_to_quantum(sched->policy, memory_bytes)
                                           : job_least_memory(job->shape);
    struct lane *lane;
    const int r = lane_acquire(sched, job->queue_user, job->shape, bytes, &lane);
    if (r < 0)
        return r;
    struct range *before = first > 0 ? range_from(job, first - 1) : NULL;
    if (extends(before, lane, first, memory_bytes > 0)) {
        range_set_count(before, before->count + count);
        lane_release(sched, lane);
        return 0;
    }

    struct range *range = range_allocate(job);
    if (!range) {
        lane_release(sched, lane);
        return -ENOMEM;
    }
    range_attach(range, job, lane, first);
    range->has_own_memory = memory_bytes > 0;
    range_set_count(range, count);
    range_enter_lane(sched, range);
    return 0;
}

/* Only a cut from the middle of a range allocates. Such a cut affects no other range, so a failure
 * changes nothing. */
static int cut(struct sched *sched, struct range *range, uint64_t first, uint64_t end) {
    const uint64_t range_end = (uint64_t)range->first + range->count;
    unclaim(sched, range);
    if (first <= range->first) {
        range_drop_first(sched, range, (uint32_t)(MIN(end, range_end) - range->first));
        return 0;
    }
    if (end < range_end && range_split(sched, range, (uint32_t)(end - range->first)) < 0)
        return -ENOMEM;
    range_set_count(range, (uint32_t)(first - range->first));
    return 0;
}

int sched_job_dequeue(struct sched *sched, struct sched_job *job, uint32_t first, uint32_t count) {
    const uint64_t end = (uint64_t)first + count;
    for (struct range *range;
         count > 0 && (range = range_from(job, first)) && range->first < end;) {
        const int r = cut(sched, range, first, end);
        if (r < 0)
            return r;
    }
    return 0;
}
