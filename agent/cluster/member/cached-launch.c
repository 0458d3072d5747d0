#include "agent/cluster/member/cached-launch.h"

#include "agent/runtime/accounts.h"
#include "base/clock.h"

#include <stdio.h>
#include <string.h>

enum {
    THREADS_MAX = 8
};

struct kit {
    struct work work;
    struct hash_link by_job;
    struct kits *kits;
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

json_t *kit_to_json(const struct job *job) {
    const struct job_launch *launch = job->launch;
    return json_pack(
        "{so s{so so so so sI si sb ss so} so so}", "user", json_from_bytes(job->owner->name),
        "description", "command", json_from_strings(launch->command), "directory",
        json_from_bytes(launch->directory), "name", json_from_bytes(launch->name), "group",
        json_from_bytes(launch->group), "gid", (json_int_t)launch->credentials.gid, "umask",
        (int)launch->umask, "terminal", launch->terminal, "ulimits",
        ulimits_format(&launch->ulimits).text, "mount_points",
        json_from_bytes(launch->mount_points), "environment",
        json_from_strings(launch->environment), "script", json_from_bytes(launch->script));
}

static void drop_contents(struct kit *kit) {
    job_launch_free(MOVE(kit->launch));
    free(MOVE(kit->credentials.groups));
    kit->obstacle = OBSTACLE_NONE;
    kit->failure[0] = '\0';
}

static void kit_free(struct kit *kit) {
    drop_contents(kit);
    free(kit);
}

static void find_user(struct kit *kit, const char *user) {
    const char *node = kit->kits->agent->node_name;
    const int r = account_find_credentials(user, kit->launch->group, &kit->credentials);
    if (r < 0 && r != -EKEYEXPIRED)
        kit->obstacle = OBSTACLE_ACCOUNT;
    if (r == -EKEYEXPIRED)
        (void)snprintf(kit->failure, sizeof(kit->failure),
                       "The account of %s has expired on node %s.", user, node);
    else if (r == -ESRCH)
        (void)snprintf(kit->failure, sizeof(kit->failure),
                       "Node %s has no user %s. A cluster matches users by name: ask an admin for "
                       "an account there.",
                       node, user);
    else if (r < 0)
        (void)snprintf(kit->failure, sizeof(kit->failure), "Node %s cannot look up user %s: %s.",
                       node, user, strerror(-r));
    else if (geteuid() != 0 && kit->credentials.uid != geteuid())
        (void)snprintf(kit->failure, sizeof(kit->failure),
                       "Node %s has a private agent, which runs only the jobs of uid %u.", node,
                       geteuid());
}

static void unpack(struct work *work) {
    struct kit *kit = CONTAINER_OF(work, struct kit, work);
    drop_contents(kit);
    AUTO_JSON json_t *object = json_loads(kit->text, 0, NULL);
    AUTO_FREE char *user = json_to_bytes(json_member(object, "user"));
    AUTO_FREE char *script = json_to_bytes(json_member(object, "script"));
    int r = user && (script || !json_member(object, "script")) ? 0 : -EBADMSG;
    if (r == 0)
        r = job_launch_new(json_member(object, "description"), json_member(object, "environment"),
                           script, &kit->launch);
    if (r == 0)
        find_user(kit, user);
    else
        (void)snprintf(kit->failure, sizeof(kit->failure), "Node %s cannot read its command: %s.",
                       kit->kits->agent->node_name, strerror(-r));
}

static void on_unpacked(struct work *work, bool abandoned) {
    struct kit *kit = CONTAINER_OF(work, struct kit, work);
    struct kits *kits = kit->kits;
    kit->is_unpacking = false;
    if (kit->is_removed) {
        kit_free(kit);
    } else if (!abandoned) {
        kit->valid_until = USEC_NEVER;
        kits->unpacked(kits->userdata, kit->job);
        /* A failure answers for those who waited, and no others. */
        kit->valid_until = kit->failure[0] ? 0 : now_monotonic() + ACCOUNT_VALID_USEC;
    }
}

static struct kit *find(const struct kits *kits, job_id_t job) {
    return HASH_ENTRY(hash_find(&kits->by_job, hash_u64((uint64_t)job), NULL), struct kit, by_job);
}

static void remove_kit(struct kit *kit) {
    hash_remove(&kit->kits->by_job, &kit->by_job);
    kit->is_removed = true;
    if (!kit->is_unpacking)
        kit_free(kit);
}

int kits_set(struct kits *kits, job_id_t job, const char *text) {
    struct kit *kit = find(kits, job);
    if (kit && text && strcmp(kit->text, text) == 0)
        return 0;
    if (kit)
        remove_kit(kit);
    if (!text)
        return 0;
    const size_t text_size = strlen(text) + 1;
    kit = malloc(sizeof(*kit) + text_size);
    if (!kit)
        return -ENOMEM;
    *kit = (struct kit){.work = {.run = unpack, .done = on_unpacked}, .kits = kits, .job = job};
    memcpy(kit->text, text, text_size);
    hash_insert(&kits->by_job, &kit->by_job, hash_u64((uint64_t)job));
    return 0;
}

void kits_forget_all(struct kits *kits) {
    HASH_FOREACH (struct kit, kit, &kits->by_job, by_job)
        remove_kit(kit);
}

void kits_clear(struct kits *kits) {
    kits_forget_all(kits);
    worker_free(MOVE(kits->worker));
    hash_clear(&kits->by_job);
}

static int begin_unpacking(struct kits *kits, struct kit *kit) {
    int r = kits->worker ? 0 : worker_new(kits->agent->event, THREADS_MAX, &kits->worker);
    if (r == 0)
        r = worker_submit(kits->worker, &kit->work);
    kit->is_unpacking = r == 0;
    return r == 0 ? -EAGAIN : -ENOMEM;
}

int kit_fill(struct kits *kits, struct attempt_launch *launch, struct kit_failure *ret_failure) {
    struct kit *kit = find(kits, launch->id.job);
    if (kit && kit->is_unpacking)
        return -EAGAIN;
    if (kit && now_monotonic() >= kit->valid_until)
        return begin_unpacking(kits, kit);
    if (!kit || kit->failure[0]) {
        *ret_failure = kit ? (struct kit_failure){kit->failure, kit->obstacle}
                           : (struct kit_failure){.message = "Its command is missing from etcd."};
        return -EINVAL;
    }
    launch->uid = kit->credentials.uid;
    launch->gid = kit->credentials.gid;
    launch->groups = kit->credentials.groups;
    launch->n_groups = kit->credentials.n_groups;
    launch->umask = kit->launch->umask;
    launch->ulimits = kit->launch->ulimits;
    launch->directory = kit->launch->directory;
    launch->command = kit->launch->command;
    launch->environment = kit->launch->environment;
    launch->script = kit->launch->script;
    launch->terminal = kit->launch->terminal;
    return 0;
}
