#include "agent/runtime/accounts.h"

#include "base/array.h"
#include "base/clock.h"

#include <grp.h>
#include <pwd.h>
#include <shadow.h>
#include <stdio.h>
#include <string.h>

#define USEC_PER_DAY (24 * 3600 * USEC_PER_SEC)

enum {
    ENTRY_FIRST_BYTES = 4096,
    ENTRY_MAX_BYTES = 16 * 1024 * 1024, /* a group's entry lists all its members */
    GROUPS_FIRST_COUNT = 64,
};

/* What to look up, and then what was found. A user is looked up by name if one is given. */
struct entry {
    id_t id;
    const char *name;
    gid_t gid; /* a user's */
};

/* Leaves `name` in the buffer, or NULL if there is no such entry. */
typedef int look_up_fn(struct entry *entry, char *buffer, size_t size);

static int look_up_user(struct entry *entry, char *buffer, size_t size) {
    struct passwd user;
    struct passwd *found = NULL;
    const int error = entry->name ? getpwnam_r(entry->name, &user, buffer, size, &found)
                                  : getpwuid_r(entry->id, &user, buffer, size, &found);
    *entry =
        found ? (struct entry){found->pw_uid, found->pw_name, found->pw_gid} : (struct entry){0};
    return error;
}

static int look_up_group(struct entry *entry, char *buffer, size_t size) {
    struct group group;
    struct group *found = NULL;
    const int error = getgrgid_r(entry->id, &group, buffer, size, &found);
    entry->name = found ? found->gr_name : NULL;
    return error;
}

/* The name of what it finds is in `ret_buffer`. */
static int find_entry(look_up_fn *look_up, struct entry *entry, char **ret_buffer) {
    const struct entry wanted = *entry;
    for (size_t size = ENTRY_FIRST_BYTES; size <= ENTRY_MAX_BYTES; size *= 4) {
        free(*ret_buffer);
        *ret_buffer = malloc(size);
        if (!*ret_buffer)
            return -ENOMEM;
        *entry = wanted;
        const int error = look_up(entry, *ret_buffer, size);
        if (error == ERANGE)
            continue;
        if (!entry->name)
            return error == 0 || error == ENOENT ? -ESRCH : -error;
        return 0;
    }
    return -ERANGE;
}

static int find_name(look_up_fn *look_up, id_t id, char **ret_name) {
    AUTO_FREE char *buffer = NULL;
    struct entry entry = {.id = id};
    const int r = find_entry(look_up, &entry, &buffer);
    *ret_name = r == 0 && entry.name ? strdup(entry.name) : NULL;
    return r != 0 || *ret_name ? r : -ENOMEM;
}

int account_find_user(uid_t uid, char **ret_name) {
    return find_name(look_up_user, uid, ret_name);
}

static bool contains(const gid_t *groups, size_t n_groups, gid_t gid) {
    for (size_t i = 0; i < n_groups; i++)
        if (groups[i] == gid)
            return true;
    return false;
}

static int append_name(char ***names, gid_t gid) {
    AUTO_FREE char *name = NULL;
    char number[16];
    if (find_name(look_up_group, gid, &name) == -ENOMEM)
        return -ENOMEM;
    (void)snprintf(number, sizeof(number), "%u", gid);
    return strings_append(names, name ? name : number);
}

/* Returns their number. The list begins with `gid`. */
static int list_memberships(const char *user, gid_t gid, gid_t **ret_groups) {
    for (int capacity = GROUPS_FIRST_COUNT;;) {
        AUTO_FREE gid_t *groups = calloc((size_t)capacity, sizeof(gid_t));
        if (!groups)
            return -ENOMEM;
        int count = user ? capacity : 1;
        groups[0] = gid;
        if (!user || getgrouplist(user, gid, groups, &count) >= 0) {
            *ret_groups = MOVE(groups);
            return count;
        }
        if (count <= capacity)
            return -ENOMEM;
        capacity = count;
    }
}

int account_name_groups(const char *user, gid_t gid, const gid_t *groups, size_t n_groups,
                        char ***ret_names) {
    AUTO(strings_free) char **names = NULL;
    AUTO_FREE gid_t *memberships = NULL;
    const int n_memberships = list_memberships(user, gid, &memberships);
    if (n_memberships < 0)
        return n_memberships;
    for (int i = 0; i < n_memberships; i++)
        if (append_name(&names, memberships[i]) < 0)
            return -ENOMEM;
    for (size_t i = 0; i < n_groups; i++)
        if (!contains(memberships, (size_t)n_memberships, groups[i]) &&
            append_name(&names, groups[i]) < 0)
            return -ENOMEM;
    *ret_names = MOVE(names);
    return 0;
}

/* Only root can read that date, and only an agent of root's runs other people's jobs. */
static bool has_expired(const char *user) {
    char buffer[ENTRY_FIRST_BYTES];
    struct spwd entry;
    struct spwd *found = NULL;
    const bool expired = getspnam_r(user, &entry, buffer, sizeof(buffer), &found) == 0 && found &&
                         found->sp_expire >= 0 && now_realtime() / USEC_PER_DAY >= found->sp_expire;
    explicit_bzero(buffer, sizeof(buffer)); /* it holds the password's hash */
    return expired;
}

int account_find_credentials(const char *user, const char *group, struct credentials *ret) {
    AUTO_FREE char *buffer = NULL;
    struct entry entry = {.name = user};
    const int r = find_entry(look_up_user, &entry, &buffer);
    if (r != 0)
        return r;
    if (has_expired(user))
        return -EKEYEXPIRED;
    *ret = (struct credentials){.uid = entry.id, .gid = entry.gid};
    const int count = list_memberships(user, ret->gid, &ret->groups);
    if (count < 0)
        return count;
    ret->n_groups = (size_t)count;
    for (size_t i = 0; group && i < ret->n_groups; i++) {
        AUTO_FREE char *name = NULL;
        (void)find_name(look_up_group, ret->groups[i], &name);
        if (name && strcmp(name, group) == 0) {
            ret->gid = ret->groups[i];
            break;
        }
    }
    return 0;
}

int account_find_unlisted_groups(const struct credentials *process, const char *user,
                                 gid_t **ret_groups, size_t *ret_n_groups) {
    AUTO_FREE char *buffer = NULL;
    AUTO_FREE gid_t *listed = NULL;
    struct entry entry = {.name = user};
    const int r = find_entry(look_up_user, &entry, &buffer);
    const int n_listed = r != 0 ? r : list_memberships(user, entry.gid, &listed);
    if (n_listed < 0)
        return n_listed;
    gid_t *unlisted = calloc(process->n_groups + 1, sizeof(gid_t));
    if (!unlisted)
        return -ENOMEM;
    size_t count = 0;
    for (size_t i = 0; i <= process->n_groups; i++) {
        const gid_t gid = i < process->n_groups ? process->groups[i] : process->gid;
        if (!contains(listed, (size_t)n_listed, gid))
            unlisted[count++] = gid;
    }
    *ret_groups = unlisted;
    *ret_n_groups = count;
    return 0;
}

void credentials_drop_revoked(struct credentials *submitted, const struct credentials *present,
                              const gid_t *unlisted, size_t n_unlisted) {
    size_t count = 0;
    for (size_t i = 0; i < submitted->n_groups; i++)
        if (contains(present->groups, present->n_groups, submitted->groups[i]) ||
            contains(unlisted, n_unlisted, submitted->groups[i]))
            submitted->groups[count++] = submitted->groups[i];
    submitted->n_groups = count;
    if (!contains(present->groups, present->n_groups, submitted->gid) &&
        !contains(unlisted, n_unlisted, submitted->gid))
        submitted->gid = present->gid;
}
