#include "agent/accounts.h"

#include "base/array.h"

#include <grp.h>
#include <pwd.h>
#include <stdio.h>
#include <string.h>

enum {
    ENTRY_FIRST_BYTES = 4096,
    ENTRY_MAX_BYTES = 16 * 1024 * 1024, /* a group's entry lists all its members */
    GROUPS_FIRST_COUNT = 64,
};

typedef int look_up_fn(id_t id, char *buffer, size_t size, const char **ret_name);

static int look_up_user(id_t id, char *buffer, size_t size, const char **ret_name) {
    struct passwd entry;
    struct passwd *found = NULL;
    const int error = getpwuid_r(id, &entry, buffer, size, &found);
    *ret_name = found ? found->pw_name : NULL;
    return error;
}

static int look_up_group(id_t id, char *buffer, size_t size, const char **ret_name) {
    struct group entry;
    struct group *found = NULL;
    const int error = getgrgid_r(id, &entry, buffer, size, &found);
    *ret_name = found ? found->gr_name : NULL;
    return error;
}

static int find_name(look_up_fn *look_up, id_t id, char **ret_name) {
    for (size_t size = ENTRY_FIRST_BYTES; size <= ENTRY_MAX_BYTES; size *= 4) {
        AUTO_FREE char *buffer = malloc(size);
        if (!buffer)
            return -ENOMEM;
        const char *name;
        const int error = look_up(id, buffer, size, &name);
        if (error == ERANGE)
            continue;
        if (!name)
            return error == 0 || error == ENOENT ? -ESRCH : -error;
        *ret_name = strdup(name);
        return *ret_name ? 0 : -ENOMEM;
    }
    return -ERANGE;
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
    for (int room = GROUPS_FIRST_COUNT;;) {
        AUTO_FREE gid_t *groups = calloc((size_t)room, sizeof(gid_t));
        if (!groups)
            return -ENOMEM;
        int count = user ? room : 1;
        groups[0] = gid;
        if (!user || getgrouplist(user, gid, groups, &count) >= 0) {
            *ret_groups = MOVE(groups);
            return count;
        }
        if (count <= room)
            return -ENOMEM;
        room = count;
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

static int find_numbers(const char *user, struct credentials *ret) {
    for (size_t size = ENTRY_FIRST_BYTES; size <= ENTRY_MAX_BYTES; size *= 4) {
        AUTO_FREE char *buffer = malloc(size);
        if (!buffer)
            return -ENOMEM;
        struct passwd entry;
        struct passwd *found = NULL;
        const int error = getpwnam_r(user, &entry, buffer, size, &found);
        if (error == ERANGE)
            continue;
        if (!found)
            return error == 0 || error == ENOENT ? -ESRCH : -error;
        *ret = (struct credentials){.uid = found->pw_uid, .gid = found->pw_gid};
        return 0;
    }
    return -ERANGE;
}

int account_find_credentials(const char *user, const char *group, struct credentials *ret) {
    const int r = find_numbers(user, ret);
    const int count = r < 0 ? r : list_memberships(user, ret->gid, &ret->groups);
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
