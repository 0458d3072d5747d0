#include "agent/cluster/member/cached-launch.h"

#include "agent/runtime/accounts.h"
#include "base/clock.h"

#include <stdio.h>
#include <string.h>

enum {
    THREADS_MAX = 8
};

struct cached_launch {
    struct work work;
    struct hash_link by_job;
    struct cached_launches *cache;
    job_id_t job;
    bool is_unpacking; /* a thread has all that follows */
    bool is_removed;
    usec_t valid_until; /* monotonic */
    struct job_launch *launch;
    char *user;
    struct credentials credentials;
    enum obstacle obstacle;
    char failure[512];
    char text[];
};

static void drop_contents(struct cached_launch *entry) {
    job_launch_free(MOVE(entry->launch));
    free(MOVE(entry->user));
    free(MOVE(entry->credentials.groups));
    entry->obstacle = OBSTACLE_NONE;
    entry->failure[0] = '\0';
}

static void cached_launch_free(struct cached_launch *entry) {
    drop_contents(entry);
    free(entry);
}

static void find_user(struct cached_launch *entry, const char *user) {
    const char *node = entry->cache->context->node_name;
    const int r = account_find_credentials(user, entry->launch->group, &entry->credentials);
    if (r < 0 && r != -EKEYEXPIRED)
        entry->obstacle = OBSTACLE_ACCOUNT;
    if (r == -EKEYEXPIRED)
        (void)snprintf(entry->failure, sizeof(entry->failure),
                       "The account of %s has expired on node %s.", user, node);
    else if (r == -ESRCH)
        (void)snprintf(entry->failure, sizeof(entry->failure),
                       "Node %s has no user %s. A cluster matches users by name: ask an admin for "
                       "an account there.",
                       node, user);
    else if (r < 0)
        (void)snprintf(entry->failure, sizeof(entry->failure),
                       "Node %s cannot look up user %s: %s.", node, user, strerror(-r));
    else if (geteuid() != 0 && entry->credentials.uid != geteuid())
        (void)snprintf(entry->failure, sizeof(entry->failure),
                       "Node %s has a private agent, which runs only the jobs of uid %u.", node,
                       geteuid());
}

static void unpack(struct work *work) {
    struct cached_launch *entry = CONTAINER_OF(work, struct cached_launch, work);
    drop_contents(entry);
    AUTO_JSON json_t *object = json_loads(entry->text, 0, NULL);
    entry->user = json_to_bytes(json_member(object, "user"));
    AUTO_FREE char *script = json_to_bytes(json_member(object, "script"));
    int r = entry->user && (script || !json_member(object, "script")) ? 0 : -EBADMSG;
    if (r == 0)
        r = job_launch_new(json_member(object, "description"), json_member(object, "environment"),
                           script, &entry->launch);
    if (r == 0)
        find_user(entry, entry->user);
    else
        (void)snprintf(entry->failure, sizeof(entry->failure),
                       "Node %s cannot read its command: %s.", entry->cache->context->node_name,
                       strerror(-r));
}

static void on_unpacked(struct work *work, bool abandoned) {
    struct cached_launch *entry = CONTAINER_OF(work, struct cached_launch, work);
    struct cached_launches *cache = entry->cache;
    entry->is_unpacking = false;
    if (entry->is_removed) {
        cached_launch_free(entry);
    } else if (!abandoned) {
        entry->valid_until = USEC_NEVER;
        cache->unpacked(cache->userdata, entry->job);
        /* A failure is not cached: it fails only the attempts that were waiting for it. */
        entry->valid_until = entry->failure[0] ? 0 : now_monotonic() + ACCOUNT_VALID_USEC;
    }
}

static struct cached_launch *find(const struct cached_launches *cache, job_id_t job) {
    return HASH_ENTRY(hash_find(&cache->by_job, hash_u64((uint64_t)job), NULL),
                      struct cached_launch, by_job);
}

static void remove_cached_launch(struct cached_launch *entry) {
    hash_remove(&entry->cache->by_job, &entry->by_job);
    entry->is_removed = true;
    if (!entry->is_unpacking)
        cached_launch_free(entry);
}

int cached_launches_set(struct cached_launches *cache, job_id_t job, const char *text) {
    struct cached_launch *entry = find(cache, job);
    if (entry && text && strcmp(entry->text, text) == 0)
        return 0;
    if (entry)
        remove_cached_launch(entry);
    if (!text)
        return 0;
    const size_t text_size = strlen(text) + 1;
    entry = malloc(sizeof(*entry) + text_size);
    if (!entry)
        return -ENOMEM;
    *entry = (struct cached_launch){
        .work = {.run = unpack, .done = on_unpacked}, .cache = cache, .job = job};
    memcpy(entry->text, text, text_size);
    hash_insert(&cache->by_job, &entry->by_job, hash_u64((uint64_t)job));
    return 0;
}

void cached_launches_forget_all(struct cached_launches *cache) {
    HASH_FOREACH (struct cached_launch, entry, &cache->by_job, by_job)
        remove_cached_launch(entry);
}

void cached_launches_clear(struct cached_launches *cache) {
    cached_launches_forget_all(cache);
    worker_free(MOVE(cache->worker));
    hash_clear(&cache->by_job);
}

static int begin_unpacking(struct cached_launches *cache, struct cached_launch *entry) {
    int r = cache->worker ? 0 : worker_new(cache->context->event, THREADS_MAX, &cache->worker);
    if (r == 0)
        r = worker_submit(cache->worker, &entry->work);
    entry->is_unpacking = r == 0;
    return r == 0 ? -EAGAIN : -ENOMEM;
}

int cached_launch_fill(struct cached_launches *cache, job_id_t job, struct order_start *start,
                       struct cached_launch_failure *ret_failure) {
    struct cached_launch *entry = find(cache, job);
    if (entry && entry->is_unpacking)
        return -EAGAIN;
    if (entry && now_monotonic() >= entry->valid_until)
        return begin_unpacking(cache, entry);
    if (!entry || entry->failure[0]) {
        *ret_failure =
            entry ? (struct cached_launch_failure){entry->failure, entry->obstacle}
                  : (struct cached_launch_failure){.message = "Its command is missing from etcd."};
        return -EINVAL;
    }
    start->launch = entry->launch;
    start->user = entry->user;
    start->credentials = entry->credentials;
    return 0;
}
