#include "agent/api/peer.h"

#include "agent/accounts.h"
#include "base/array.h"
#include "base/clock.h"
#include "base/text.h"

#include <sys/socket.h>

/* Long enough for a shell loop of submissions, and short enough for an admin who changes a group.
 */
#define NAMES_VALID_USEC USEC_PER_SEC

int peer_read(int socket_fd, struct peer *ret_peer) {
    struct ucred credentials;
    socklen_t size = sizeof(credentials);
    if (getsockopt(socket_fd, SOL_SOCKET, SO_PEERCRED, &credentials, &size) < 0)
        return -errno;
    ret_peer->uid = credentials.uid;
    ret_peer->gid = credentials.gid;
    ret_peer->pid = credentials.pid;

    size = 0;
    gid_t none;
    if (getsockopt(socket_fd, SOL_SOCKET, SO_PEERGROUPS, &none, &size) == 0)
        return 0; /* it has none */
    if (errno != ERANGE)
        return -errno;
    ret_peer->groups = malloc(size);
    if (!ret_peer->groups ||
        getsockopt(socket_fd, SOL_SOCKET, SO_PEERGROUPS, ret_peer->groups, &size) < 0)
        return -errno;
    ret_peer->n_groups = size / sizeof(gid_t);
    return 0;
}

void peer_clear(struct peer *peer) {
    free(MOVE(peer->groups));
    free(MOVE(peer->name));
    strings_free(MOVE(peer->group_names));
}

int peer_copy(struct peer *destination, const struct peer *source) {
    struct peer copy = *source;
    copy.pid = destination->pid;
    copy.groups = calloc(source->n_groups + 1, sizeof(gid_t));
    copy.name = source->name ? strdup(source->name) : NULL;
    copy.group_names = NULL;
    int r = !copy.groups || !copy.name != !source->name ? -ENOMEM : 0;
    for (size_t i = 0; r == 0 && i < source->n_groups; i++)
        copy.groups[i] = source->groups[i];
    for (char *const *name = source->group_names; r == 0 && name && *name; name++)
        r = strings_append(&copy.group_names, *name);
    peer_clear(r == 0 ? destination : &copy);
    if (r == 0)
        *destination = copy;
    return r;
}

int peer_look_up_names(struct peer *peer) {
    free(MOVE(peer->name));
    strings_free(MOVE(peer->group_names));
    int r = account_find_user(peer->uid, &peer->name);
    peer->has_account = r == 0;
    if (r == -ESRCH) {
        peer->name = text_format("%u", peer->uid);
        r = peer->name ? 0 : -ENOMEM;
    }
    if (r == 0)
        r = account_name_groups(peer->has_account ? peer->name : NULL, peer->gid, peer->groups,
                                peer->n_groups, &peer->group_names);
    peer->named_at = now_monotonic();
    return r;
}

bool peer_names_apply(const struct peer *named, const struct peer *peer) {
    return named->name && now_monotonic() - named->named_at < NAMES_VALID_USEC &&
           named->uid == peer->uid && named->gid == peer->gid &&
           named->n_groups == peer->n_groups &&
           (peer->n_groups == 0 ||
            memcmp(named->groups, peer->groups, peer->n_groups * sizeof(gid_t)) == 0);
}
