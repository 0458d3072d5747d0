#include "agent/controller/storage.h"

#include "agent/controller/private.h"
#include "agent/controller/save.h"
#include "base/clock.h"

#include <string.h>

/* A user who goes on submitting is refused from memory for this long. */
#define COUNT_LASTS_USEC (5 * USEC_PER_SEC)

enum {
    USERS_TO_FILL_FILE_SYSTEM = 4
};

struct user_storage {
    struct hash_link by_user;
    int64_t base_bytes; /* these two add up to the figure */
    int64_t charged_bytes;
    usec_t counted; /* monotonic; 0 if never */
};

struct storage {
    struct hash_table users;
    struct store_size size;
};

int storage_new(struct controller *controller) {
    controller->storage = calloc(1, sizeof(*controller->storage));
    return controller->storage ? store_measure(controller->store, &controller->storage->size)
                               : -ENOMEM;
}

void storage_free(struct storage *storage) {
    if (!storage)
        return;
    HASH_FOREACH (struct user_storage, user, &storage->users, by_user)
        free(user);
    hash_clear(&storage->users);
    free(storage);
}

static struct user_storage *find_user(const struct storage *storage, uint64_t hash) {
    return HASH_ENTRY(hash_find(&storage->users, hash, NULL), struct user_storage, by_user);
}

/* NULL without memory. */
static struct user_storage *get_user(struct storage *storage, uint64_t hash) {
    struct user_storage *user = find_user(storage, hash);
    if (user || !(user = malloc(sizeof(*user))))
        return user;
    *user = (struct user_storage){.base_bytes = storage->size.database_bytes};
    hash_insert(&storage->users, &user->by_user, hash);
    return user;
}

int64_t storage_bound_bytes(const struct controller *controller) {
    const int64_t file_system_bytes = controller->storage->size.file_system_bytes;
    return MIN(controller->config->max_state_per_user_bytes,
               file_system_bytes > 0 ? file_system_bytes / USERS_TO_FILL_FILE_SYSTEM : UNLIMITED);
}

static bool is_at_bound(const struct controller *controller, const struct user_storage *user) {
    return user->base_bytes + user->charged_bytes >= storage_bound_bytes(controller);
}

void storage_charge(struct controller *controller, const struct owner *owner, int64_t bytes) {
    struct user_storage *user = get_user(controller->storage, owner->by_user.hash);
    if (user)
        user->charged_bytes += bytes;
}

bool storage_is_full(const struct controller *controller, uid_t uid, const char *name) {
    const struct user_storage *user =
        find_user(controller->storage, owner_hash(controller, uid, name));
    return user && user->counted != 0 && is_at_bound(controller, user);
}

int storage_count_begin(struct controller *controller, uid_t uid, const char *name,
                        struct storage_count *ret_count) {
    const uint64_t hash = owner_hash(controller, uid, name);
    const struct user_storage *user = get_user(controller->storage, hash);
    if (!user)
        return -ENOMEM;
    if (!is_at_bound(controller, user) ||
        (user->counted != 0 && now_monotonic() - user->counted < COUNT_LASTS_USEC))
        return 0;
    *ret_count = (struct storage_count){hash, uid, NULL, user->charged_bytes, 0};
    if (controller->options->users_by_name && !(ret_count->name = strdup(name)))
        return -ENOMEM;
    save_prune(controller); /* pruning needs a write, and only this user may be writing */
    return 1;
}

void storage_count_read(struct storage_count *count, struct store_reader *reader) {
    count->counted_bytes =
        store_count_user_bytes(reader, count->uid, count->name, STORAGE_ATTEMPT_BYTES);
}

void storage_count_end(struct controller *controller, const struct storage_count *count) {
    struct user_storage *user = find_user(controller->storage, count->user_hash);
    user->base_bytes = count->counted_bytes - count->charged_bytes;
    user->counted = now_monotonic();
}

void storage_count_clear(struct storage_count *count) {
    free(MOVE(count->name));
}
