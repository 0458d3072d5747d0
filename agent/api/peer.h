/* Who is calling: the credentials that the kernel gives, and the names that go with them. */
#pragma once

#include "base/json.h"
#include "base/ulimits.h"

#include <sys/types.h>

struct peer {
    uid_t uid;
    gid_t gid;
    pid_t pid;        /* 0 if we cannot see its process */
    bool is_operator; /* root, or the user that a private agent runs as */
    gid_t *groups;
    size_t n_groups;
    struct ulimits ulimits;
    /* The rest is set for the methods that ask for names. */
    char *name;             /* the number, for a user without an account */
    char **group_names;     /* NULL unless they were asked for */
    gid_t *unlisted_groups; /* see account_find_unlisted_groups() */
    size_t n_unlisted_groups;
    bool has_account;
    usec_t named_at; /* monotonic */
    /* Only on a cluster's leader, where the caller's own agent vouches for all of this. */
    char *node;
    char *caller; /* an attached job's process, as caller_describe() gives it there */
};

int peer_read(int socket_fd, struct peer *ret_peer);
void peer_clear(struct peer *peer);
/* Replaces `destination`, but for its PID and ulimits. */
int peer_copy(struct peer *destination, const struct peer *source);

/* Blocks on the name service. */
int peer_look_up_names(struct peer *peer, bool with_groups);
/* Whether `named` is the same identity as `peer`, with names that are recent enough to trust. */
bool peer_names_apply(const struct peer *named, const struct peer *peer, bool with_groups);

/* Whether it sees the file systems that tasks will, as a process in a container does not. */
bool peer_shares_mounts(const struct peer *peer);

/* For passing a named peer on to the leader. */
json_t *peer_to_json(const struct peer *peer);
int peer_from_json(const json_t *object, const char *node, struct peer *ret_peer);
