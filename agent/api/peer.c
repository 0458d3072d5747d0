#include "agent/api/peer.h"

#include "agent/runtime/accounts.h"
#include "base/array.h"
#include "base/clock.h"
#include "base/text.h"

#include <sys/socket.h>
#include <sys/stat.h>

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
    ret_peer->is_operator = credentials.uid == 0 || credentials.uid == geteuid();
    ret_peer->ulimits = ulimits_of_process(credentials.pid, credentials.uid);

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
    free(MOVE(peer->unlisted_groups));
    free(MOVE(peer->name));
    strings_free(MOVE(peer->group_names));
    free(MOVE(peer->node));
    free(MOVE(peer->caller));
}

static gid_t *copy_groups(const gid_t *groups, size_t count) {
    gid_t *copy = calloc(count + 1, sizeof(gid_t));
    return copy && count > 0 ? memcpy(copy, groups, count * sizeof(gid_t)) : copy;
}

int peer_copy(struct peer *destination, const struct peer *source) {
    struct peer copy = *source;
    copy.pid = destination->pid;
    copy.ulimits = destination->ulimits;
    copy.groups = copy_groups(source->groups, source->n_groups);
    copy.unlisted_groups = copy_groups(source->unlisted_groups, source->n_unlisted_groups);
    copy.name = source->name ? strdup(source->name) : NULL;
    copy.group_names = NULL;
    copy.node = copy.caller = NULL;
    int r = !copy.groups || !copy.unlisted_groups || !copy.name != !source->name ? -ENOMEM : 0;
    for (char *const *name = source->group_names; r == 0 && name && *name; name++)
        r = strings_append(&copy.group_names, *name);
    peer_clear(r == 0 ? destination : &copy);
    if (r == 0)
        *destination = copy;
    return r;
}

int peer_look_up_names(struct peer *peer, bool with_groups) {
    free(MOVE(peer->name));
    strings_free(MOVE(peer->group_names));
    int r = account_find_user(peer->uid, &peer->name);
    peer->has_account = r == 0;
    if (r == -ESRCH) {
        peer->name = text_format("%u", peer->uid);
        r = peer->name ? 0 : -ENOMEM;
    }
    free(MOVE(peer->unlisted_groups));
    peer->n_unlisted_groups = 0;
    const struct credentials process = {peer->uid, peer->gid, peer->groups, peer->n_groups};
    if (peer->has_account)
        r = account_find_unlisted_groups(&process, peer->name, &peer->unlisted_groups,
                                         &peer->n_unlisted_groups);
    if (r == 0 && with_groups)
        r = account_name_groups(peer->has_account ? peer->name : NULL, peer->gid, peer->groups,
                                peer->n_groups, &peer->group_names);
    peer->named_at = now_monotonic();
    return r;
}

bool peer_names_apply(const struct peer *named, const struct peer *peer, bool with_groups) {
    return named->name && (named->group_names || !with_groups) &&
           now_monotonic() - named->named_at < NAMES_VALID_USEC && named->uid == peer->uid &&
           named->gid == peer->gid && named->n_groups == peer->n_groups &&
           (peer->n_groups == 0 ||
            memcmp(named->groups, peer->groups, peer->n_groups * sizeof(gid_t)) == 0);
}

static ino_t mount_namespace_of(pid_t pid) {
    char path[32];
    struct stat status;
    (void)snprintf(path, sizeof(path), "/proc/%d/ns/mnt", pid);
    return stat(path, &status) == 0 ? status.st_ino : 0;
}

/* The installed agent has a namespace of its own, and the keeper has that of process 1. */
bool peer_shares_mounts(const struct peer *peer) {
    const ino_t namespace = mount_namespace_of(peer->pid);
    return namespace != 0 &&
           (namespace == mount_namespace_of(getpid()) || namespace == mount_namespace_of(1));
}

json_t *peer_to_json(const struct peer *peer) {
    return json_pack("{sI sI so so sb sb ss}", "uid", (json_int_t)peer->uid, "gid",
                     (json_int_t)peer->gid, "name", json_from_bytes(peer->name), "groups",
                     json_from_strings(peer->group_names), "has_account", peer->has_account,
                     "operator", peer->is_operator, "ulimits", ulimits_format(&peer->ulimits).text);
}

int peer_from_json(const json_t *object, const char *node, struct peer *ret_peer) {
    *ret_peer = (struct peer){
        .uid = (uid_t)json_integer_value(json_member(object, "uid")),
        .gid = (gid_t)json_integer_value(json_member(object, "gid")),
        .name = json_to_bytes(json_member(object, "name")),
        .has_account = json_is_true(json_member(object, "has_account")),
        .ulimits = ulimits_parse(json_member_text(object, "ulimits")),
        .node = strdup(node),
        .caller = json_to_bytes(json_member(object, "caller")),
        .is_operator = json_is_true(json_member(object, "operator")),
    };
    if (!ret_peer->name || !ret_peer->node)
        return json_member_text(object, "name") ? -ENOMEM : -EBADMSG;
    return json_to_strings(json_member(object, "groups"), &ret_peer->group_names);
}
