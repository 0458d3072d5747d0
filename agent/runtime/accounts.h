/* Users and groups by the name service. These can block for long, so they run on threads. */
#pragma once

#include "base/units.h"
#include "model/launch.h"

#include <stddef.h>
#include <sys/types.h>

/* A task starts only if its owner's account was looked up this recently. */
#define ACCOUNT_VALID_USEC USEC_PER_SEC

/* -ESRCH if there is no such user. */
int account_find_user(uid_t uid, char **ret_name);

/* The names of these groups and of those that `user` is a member of; `user` may be NULL. A group
 * without a name is given by its number. */
int account_name_groups(const char *user, gid_t gid, const gid_t *groups, size_t n_groups,
                        char ***ret_names);

/* The user's numbers on this machine. `group` is made their first group if they are a member of it
 * here, and may be NULL. -ESRCH if there is no such user, and -EKEYEXPIRED if the
 * account has expired. The caller frees `groups`. */
int account_find_credentials(const char *user, const char *group, struct credentials *ret);

/* The groups that a process has and that the name service does not list for its user, such as those
 * from pam_group or a unit's SupplementaryGroups=. */
int account_find_unlisted_groups(const struct credentials *process, const char *user,
                                 gid_t **ret_groups, size_t *ret_n_groups);
/* Takes away the groups that the name service listed at submission and lists no longer. */
void credentials_drop_revoked(struct credentials *submitted, const struct credentials *present,
                              const gid_t *unlisted, size_t n_unlisted);
