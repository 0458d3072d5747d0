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
    struct cached_launches *cached_launches;
    job_id_t job;
    bool is_unpacking; /* a thread has all that follows */
    bool is_removed;
    usec_t valid_until; /* monotonic */
    struct job_launch *launch;
    struct credentials credentials;
    enum obstacle obstacle;
    char failure[512];
    char text[];
};

json_t *cached_launch_to_json(const struct job *job) {
    const struct job_launch *launch = job->launch;
    return json_pack("{so so so so}", "user", json_from_bytes(job->owner->name), "description",
                     job_description_for_node(launch), "environment",
                     json_from_strings(launch->environment), "script",
                     json_from_bytes(launch->script));
}

static void drop_contents(struct cached_launch *cached_launch) {
    job_launch_free(MOVE(cached_launch->launch));
    free(MOVE(cached_launch->credentials.groups));
    cached_launch->obstacle = OBSTACLE_NONE;
    cached_launch->failure[0] = '\0';
}

static void cached_launch_free(struct cached_launch *cached_launch) {
    drop_contents(cached_launch);
    free(cached_launch);
}

static void find_user(struct cached_launch *cached_launch, const char *user) {
    const char *node = cached_launch->cached_launches->agent->node_name;
    const int r =
        account_find_credentials(user, cached_launch->launch->group, &cached_launch->credentials);
    if (r < 0 && r != -EKEYEXPIRED)
        cached_launch->obstacle = OBSTACLE_ACCOUNT;
    if (r == -EKEYEXPIRED)
        (void)snprintf(cached_launch->failure, sizeof(cached_launch->failure),
                       "The account of %s has expired on node %s.", user, node);
    else if (r == -ESRCH)
        (void)snprintf(cached_launch->failure, sizeof(cached_launch->failure),
                       "Node %s has no user %s. A cluster matches users by name: ask an admin for "
                       "an account there.",
                       node, user);
    else if (r < 0)
        (void)snprintf(cached_launch->failure, sizeof(cached_launch->failure),
                       "Node %s cannot look up user %s: %s.", node, user, strerror(-r));
    else if (geteuid() != 0 && cached_launch->credentials.uid != geteuid())
        (void)snprintf(cached_launch->failure, sizeof(cached_launch->failure),
                       "Node %s has a private agent, which runs only the jobs of uid %u.", node,
                       geteuid());
}

static void unpack(struct work *work) {
    struct cached_launch *cached_launch = CONTAINER_OF(work, struct cached_launch, work);
    drop_contents(cached_launch);
    AUTO_JSON json_t *object = json_loads(cached_launch->text, 0, NULL);
    AUTO_FREE char *user = json_to_bytes(json_member(object, "user"));
    AUTO_FREE char *script = json_to_bytes(json_member(object, "script"));
    int r = user && (script || !json_member(object, "script")) ? 0 : -EBADMSG;
    if (r == 0)
        r = job_launch_new(json_member(object, "description"), json_member(object, "environment"),
                           script, &cached_launch->launch);
    if (r == 0)
        find_user(cached_launch, user);
    else
        (void)snprintf(cached_launch->failure, sizeof(cached_launch->failure),
                       "Node %s cannot read its command: %s.",
                       cached_launch->cached_launches->agent->node_name, strerror(-r));
}

static void on_unpacked(struct work *work, bool abandoned) {
    struct cached_launch *cached_launch = CONTAINER_OF(work, struct cached_launch, work);
    struct cached_launches *cached_launches = cached_launch->cached_launches;
    cached_launch->is_unpacking = false;
    if (cached_launch->is_removed) {
        cached_launch_free(cached_launch);
    } else if (!abandoned) {
        cached_launch->valid_until = USEC_NEVER;
        cached_launches->unpacked(cached_launches->userdata, cached_launch->job);
        /* A failure answers for those who waited, and no others. */
        cached_launch->valid_until =
            cached_launch->failure[0] ? 0 : now_monotonic() + ACCOUNT_VALID_USEC;
    }
}

static struct cached_launch *find(const struct cached_launches *cached_launches, job_id_t job) {
    return HASH_ENTRY(hash_find(&cached_launches->by_job, hash_u64((uint64_t)job), NULL),
                      struct cached_launch, by_job);
}

static void remove_cached_launch(struct cached_launch *cached_launch) {
    hash_remove(&cached_launch->cached_launches->by_job, &cached_launch->by_job);
    cached_launch->is_removed = true;
    if (!cached_launch->is_unpacking)
        cached_launch_free(cached_launch);
}

int cached_launches_set(struct cached_launches *cached_launches, job_id_t job, const char *text) {
    struct cached_launch *cached_launch = find(cached_launches, job);
    if (cached_launch && text && strcmp(cached_launch->text, text) == 0)
        return 0;
    if (cached_launch)
        remove_cached_launch(cached_launch);
    if (!text)
        return 0;
    const size_t text_size = strlen(text) + 1;
    cached_launch = malloc(sizeof(*cached_launch) + text_size);
    if (!cached_launch)
        return -ENOMEM;
    *cached_launch = (struct cached_launch){.work = {.run = unpack, .done = on_unpacked},
                                            .cached_launches = cached_launches,
                                            .job = job};
    memcpy(cached_launch->text, text, text_size);
    hash_insert(&cached_launches->by_job, &cached_launch->by_job, hash_u64((uint64_t)job));
    return 0;
}

void cached_launches_forget_all(struct cached_launches *cached_launches) {
    HASH_FOREACH (struct cached_launch, cached_launch, &cached_launches->by_job, by_job)
        remove_cached_launch(cached_launch);
}

void cached_launches_clear(struct cached_launches *cached_launches) {
    cached_launches_forget_all(cached_launches);
    worker_free(MOVE(cached_launches->worker));
    hash_clear(&cached_launches->by_job);
}

static int begin_unpacking(struct cached_launches *cached_launches,
                           struct cached_launch *cached_launch) {
    int r = cached_launches->worker
                ? 0
                : worker_new(cached_launches->agent->event, THREADS_MAX, &cached_launches->worker);
    if (r == 0)
        r = worker_submit(cached_launches->worker, &cached_launch->work);
    cached_launch->is_unpacking = r == 0;
    return r == 0 ? -EAGAIN : -ENOMEM;
}

int cached_launch_fill(struct cached_launches *cached_launches, struct attempt_launch *launch,
                       struct cached_launch_failure *ret_failure) {
    struct cached_launch *cached_launch = find(cached_launches, launch->id.job);
    if (cached_launch && cached_launch->is_unpacking)
        return -EAGAIN;
    if (cached_launch && now_monotonic() >= cached_launch->valid_until)
        return begin_unpacking(cached_launches, cached_launch);
    if (!cached_launch || cached_launch->failure[0]) {
        *ret_failure =
            cached_launch
                ? (struct cached_launch_failure){cached_launch->failure, cached_launch->obstacle}
                : (struct cached_launch_failure){.message = "Its command is missing from etcd."};
        return -EINVAL;
    }
    launch->uid = cached_launch->credentials.uid;
    launch->gid = cached_launch->credentials.gid;
    launch->groups = cached_launch->credentials.groups;
    launch->n_groups = cached_launch->credentials.n_groups;
    launch->umask = cached_launch->launch->umask;
    launch->ulimits = cached_launch->launch->ulimits;
    launch->directory = cached_launch->launch->directory;
    launch->command = cached_launch->launch->command;
    launch->environment = cached_launch->launch->environment;
    launch->script = cached_launch->launch->script;
    launch->terminal = cached_launch->launch->terminal;
    return 0;
}
