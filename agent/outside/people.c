#include "agent/outside/people.h"

#include "agent/outside/survey.h"
#include "agent/runtime/accounts.h"
#include "agent/runtime/worker.h"
#include "base/array.h"
#include "base/clock.h"
#include "base/hash.h"
#include "base/text.h"

#include <stdio.h>

#define LOOK_UP_AGAIN_USEC (5 * 60 * USEC_PER_SEC)
#define RETRY_USEC (15 * USEC_PER_SEC)

struct account {
    char *name;
    char **groups;
};

struct entry {
    struct hash_link by_uid;
    struct people *people;
    uid_t uid;
    char number[16];
    struct account account; /* empty until it is found */
    const char *queue;      /* in the policy */
    bool has_queue;         /* `queue` has been worked out */
    bool is_wanted;
    usec_t look_up_at; /* USEC_NEVER while `work` is under way */

    struct work work;
    struct account found;
};

struct people {
    struct hash_table entries;
    struct worker *worker;
    size_t n_looking;
    bool has_news;
    void (*learnt)(void *userdata);
    void *userdata;
};

static void account_cleanup(struct account *account) {
    free(MOVE(account->name));
    strings_free(MOVE(account->groups));
}

static void look_up(struct work *work) {
    struct entry *entry = CONTAINER_OF(work, struct entry, work);
    struct account *found = &entry->found;
    struct credentials credentials = {0};
    if (account_find_user(entry->uid, &found->name) < 0)
        return;
    if (account_find_credentials(found->name, NULL, &credentials) == 0)
        (void)account_name_groups(NULL, credentials.gid, credentials.groups, credentials.n_groups,
                                  &found->groups);
    free(credentials.groups);
}

/* If the name service fails, the last answer stands. */
static void on_looked_up(struct work *work, bool abandoned) {
    struct entry *entry = CONTAINER_OF(work, struct entry, work);
    struct people *people = entry->people;
    const bool is_whole = entry->found.groups;
    entry->look_up_at = now_monotonic() + (is_whole ? LOOK_UP_AGAIN_USEC : RETRY_USEC);
    if (is_whole || (entry->found.name && !entry->account.name)) {
        account_cleanup(&entry->account);
        entry->account = entry->found;
        entry->found = (struct account){0};
        entry->has_queue = false;
        people->has_news = true;
    }
    account_cleanup(&entry->found);
    if (--people->n_looking > 0 || !people->has_news || abandoned)
        return;
    people->has_news = false;
    people->learnt(people->userdata);
}

static struct entry *find_or_add(struct people *people, uid_t uid) {
    HASH_FOREACH_MATCH (struct entry, entry, &people->entries, by_uid, hash_u64(uid))
        if (entry->uid == uid)
            return entry;
    struct entry *added = malloc(sizeof(*added));
    if (!added)
        return NULL;
    *added = (struct entry){
        .people = people, .uid = uid, .work = {.run = look_up, .done = on_looked_up}};
    (void)snprintf(added->number, sizeof(added->number), "%u", uid);
    hash_insert(&people->entries, &added->by_uid, hash_u64(uid));
    return added;
}

static const char *find_queue(const struct entry *entry, const struct policy *policy) {
    const struct account *account = &entry->account;
    const int position =
        policy_default_queue(policy, account->name, account->groups, uid_is_person(entry->uid));
    return position == QUEUE_NONE ? NULL : policy->queues[position].path;
}

int people_get(struct people *people, uid_t uid, const struct policy *policy,
               struct person *ret_person) {
    struct entry *entry = find_or_add(people, uid);
    if (!entry)
        return -ENOMEM;
    entry->is_wanted = true;
    if (entry->look_up_at <= now_monotonic() && worker_submit(people->worker, &entry->work) == 0) {
        entry->look_up_at = USEC_NEVER;
        people->n_looking++;
    }
    if (!entry->has_queue)
        entry->queue = entry->account.name ? find_queue(entry, policy) : NULL;
    entry->has_queue = true;
    *ret_person = (struct person){entry->account.name ?: entry->number, entry->queue};
    return 0;
}

static void entry_free(struct entry *entry) {
    hash_remove(&entry->people->entries, &entry->by_uid);
    account_cleanup(&entry->account);
    free(entry);
}

void people_sweep(struct people *people) {
    HASH_FOREACH (struct entry, entry, &people->entries, by_uid)
        if (entry->is_wanted || entry->look_up_at == USEC_NEVER)
            entry->is_wanted = false;
        else
            entry_free(entry);
}

void people_review(struct people *people) {
    HASH_FOREACH (struct entry, entry, &people->entries, by_uid) {
        entry->has_queue = false;
        if (entry->look_up_at != USEC_NEVER)
            entry->look_up_at = 0;
    }
}

int people_new(sd_event *event, void (*learnt)(void *userdata), void *userdata,
               struct people **ret_people) {
    AUTO_FREE struct people *people = malloc(sizeof(*people));
    if (!people)
        return -ENOMEM;
    *people = (struct people){.learnt = learnt, .userdata = userdata};
    const int r = worker_new(event, 1, &people->worker);
    if (r < 0)
        return r;
    *ret_people = MOVE(people);
    return 0;
}

void people_free(struct people *people) {
    if (!people)
        return;
    worker_free(people->worker);
    HASH_FOREACH (struct entry, entry, &people->entries, by_uid)
        entry_free(entry);
    hash_clear(&people->entries);
    free(people);
}
