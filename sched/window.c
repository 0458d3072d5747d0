/* The initialization window: the next few unstarted jobs of the users whose turn is next, and
 * the jobs with a claim. It is looked at only when nothing else is left to do, so it never delays a
 * start, and a job that starts at once never enters it. */
#include "sched/internal.h"

enum {
    MOST_USERS = 32,
    SPARE_USERS = 2
};

static void touch_leaf(struct sched *sched, struct queue *leaf) {
    if (list_is_empty(&leaf->window_link))
        list_append(&sched->window_queues, &leaf->window_link);
}

void window_touch(struct sched *sched, struct queue_user *queue_user) {
    queue_user->window_is_stale = true;
    touch_leaf(sched, queue_user->queue);
}

/* Any range may change whose turn is next, but only an early one changes its own user's window. */
void window_note_range(struct sched *sched, const struct range *range) {
    struct queue_user *queue_user = range->lane->queue_user;
    const struct sched_job *job = range->job;
    if (!job->has_started && (job->has_slot || range_place(range) <= queue_user->window_end))
        queue_user->window_is_stale = true;
    touch_leaf(sched, queue_user->queue);
}

static struct slot *slot_find(const struct sched *sched, const struct sched_job *job) {
    if (job->has_slot)
        HASH_FOREACH_MATCH (struct slot, slot, &sched->slots, job_link, hash_u64((uint64_t)job->id))
            if (slot->job == job)
                return slot;
    return NULL;
}

static void slot_join(struct slot *slot, struct queue_user *queue_user) {
    list_append(&queue_user->window, &slot->user_link);
    if (list_is_empty(&queue_user->window_link))
        list_append(&queue_user->queue->window, &queue_user->window_link);
}

static void slot_set_wanted(struct sched *sched, struct slot *slot, bool wanted) {
    slot->is_wanted = wanted;
    if (list_is_empty(&slot->change_link) && (!wanted || !slot->is_announced))
        list_append(&sched->window_changes, &slot->change_link);
}

static struct slot *slot_want(struct sched *sched, struct sched_job *job) {
    struct slot *slot = slot_find(sched, job);
    if (!slot) {
        slot = malloc(sizeof(*slot));
        if (!slot)
            return NULL;
        *slot = (struct slot){.job = job};
        list_init(&slot->change_link);
        hash_insert(&sched->slots, &slot->job_link, hash_u64((uint64_t)job->id));
        job->has_slot = true;
        slot_join(slot, job->queue_user);
    }
    slot_set_wanted(sched, slot, true);
    return slot;
}

void window_drop(struct sched *sched, struct sched_job *job) {
    struct slot *slot = slot_find(sched, job);
    if (!slot)
        return;
    if (slot->is_announced)
        queue_user_count(job->queue_user, COUNT_INITIALIZED, -1);
    job->has_slot = false;
    list_remove(&slot->user_link);
    list_remove(&slot->change_link);
    hash_remove(&sched->slots, &slot->job_link);
    free(slot);
}

void window_move(struct sched *sched, struct sched_job *job, struct queue_user *queue_user) {
    struct slot *slot = slot_find(sched, job);
    if (!slot)
        return;
    queue_user_count(job->queue_user, COUNT_INITIALIZED, -slot->is_announced);
    queue_user_count(queue_user, COUNT_INITIALIZED, slot->is_announced);
    list_remove(&slot->user_link);
    slot_join(slot, queue_user);
    window_touch(sched, queue_user);
}

void window_admit(struct sched *sched, struct sched_job *job) {
    if (!job->has_started)
        (void)slot_want(sched, job);
}

/* How far a walk through a user's unstarted ranges has come. */
struct merge {
    uint32_t n_seen;   /* lanes that have a cursor */
    struct lane *last; /* whose cursor is at the range that was taken last */
};

static sorted_array_key_t cursor_place(const struct lane *lane) {
    return sorted_array_key(lane->window_cursor.rank, lane->window_cursor.job, 0);
}

/* Merges the user's lanes. A lane gets a cursor only once its head could come first. */
static struct range *take_next(const struct queue_user *queue_user, struct merge *merge) {
    if (merge->last)
        merge->last->window_cursor = range_next_unstarted_job(merge->last->window_cursor.range);
    struct lane *best = NULL;
    SORTED_ARRAY_FOREACH_ALL (struct lane, lane, &queue_user->lanes) {
        if (lane_at == merge->n_seen) {
            if (best && cursor_place(best) < queue_user->lanes.entries[lane_at].key)
                break;
            lane->window_cursor = lane->unstarted;
            merge->n_seen++;
        }
        if (lane->window_cursor.range && (!best || cursor_place(lane) < cursor_place(best)))
            best = lane;
    }
    merge->last = best;
    return best ? best->window_cursor.range : NULL;
}

static int refresh_user(struct sched *sched, struct queue_user *queue_user, int64_t n_jobs) {
    const uint64_t stamp = ++sched->serial;
    struct merge merge = {0};
    const struct range *range = NULL;
    while (n_jobs > 0 && (range = take_next(queue_user, &merge))) {
        struct slot *slot = slot_want(sched, range->job);
        if (!slot)
            return -ENOMEM;
        n_jobs -= slot->stamp != stamp;
        slot->stamp = stamp;
    }
    LIST_FOREACH (struct slot, slot, &queue_user->window, user_link)
        if (slot->stamp != stamp && slot->job->n_active == 0)
            slot_set_wanted(sched, slot, false);
    queue_user->window_is_stale = false;
    queue_user->window_end = range ? range_place(range) : SORTED_ARRAY_LAST_KEY;
    return 0;
}

static int64_t users_in_window(const struct queue *leaf) {
    const share_t least = leaf->settings.min_user_share;
    return least > 0 ? MIN(SHARE_WHOLE / least + SPARE_USERS, MOST_USERS) : MOST_USERS;
}

static int refresh_leaf(struct sched *sched, struct queue *leaf) {
    const uint64_t stamp = ++sched->serial;
    int64_t n_users = users_in_window(leaf);
    SORTED_ARRAY_FOREACH (struct queue_user, queue_user, &leaf->waiting_users, SHAPE_MARKS) {
        if (n_users-- == 0)
            break;
        if (queue_user->window_is_stale &&
            refresh_user(sched, queue_user, leaf->settings.init_jobs_per_user) < 0)
            return -ENOMEM;
        queue_user->stamp = stamp;
    }
    LIST_FOREACH (struct queue_user, queue_user, &leaf->window, window_link) {
        if (queue_user->stamp != stamp) {
            (void)refresh_user(sched, queue_user, 0);
            queue_user->window_is_stale = true;
        }
        if (list_is_empty(&queue_user->window))
            list_remove(&queue_user->window_link);
    }
    return 0;
}

static int announce(struct sched *sched, struct slot *slot, struct sched_action *action) {
    struct sched_job *job = slot->job;
    const bool is_wanted = slot->is_wanted;
    const bool has_changed = is_wanted != slot->is_announced;
    list_remove(&slot->change_link);
    if (!is_wanted) {
        window_drop(sched, job);
    } else if (has_changed) {
        slot->is_announced = true;
        queue_user_count(job->queue_user, COUNT_INITIALIZED, 1);
    }
    return has_changed
               ? action_for_task(job, 0, is_wanted ? SCHED_INITIALIZE : SCHED_UNLOAD, action)
               : STEP_IDLE;
}

int window_follow(struct sched *sched, struct sched_action *action) {
    LIST_FOREACH (struct queue, leaf, &sched->window_queues, window_link) {
        if (refresh_leaf(sched, leaf) < 0)
            return -ENOMEM;
        list_remove(&leaf->window_link);
    }
    LIST_FOREACH (struct slot, slot, &sched->window_changes, change_link)
        if (announce(sched, slot, action) == STEP_ACTED)
            return STEP_ACTED;
    return STEP_IDLE;
}
