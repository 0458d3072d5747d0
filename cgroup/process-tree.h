/* Tracks a task's processes without cgroups or privilege.
 *
 * A process joins a task's tree if it is the first process, or its parent is in the tree, or it
 * shares a session with one that is, or it has the task's mark in its environment. It never leaves.
 * A process escapes only by leaving its session, losing its parent and hiding the mark, all between
 * two scans.
 *
 * One table of the machine's processes serves every tree. A scan lists /proc and reads only the
 * processes that are new, and any scan that is recent enough is reused. A PID is checked against
 * its start time before any signal. */
#pragma once

#include "base/hash.h"
#include "base/list.h"
#include "cgroup/group.h"

/* All zeroes is empty. */
struct process_table {
    struct hash_table processes; /* by PID */
    struct hash_table sessions;  /* the processes that are in a tree, by session */
    struct hash_table leaders;   /* the trees, by first process */
    struct hash_table marks;     /* the trees, by mark */
    usec_t scanned;              /* when the last complete scan began */
    uint64_t n_scans;
    bool has_unread_marks; /* that scan met a process in an exec, whose mark is unreadable */
};

struct process_tree {
    struct process_table *table; /* NULL until process_tree_begin() */
    struct hash_link by_leader;
    struct hash_link by_mark;
    struct list members;
    pid_t leader; /* 0 until it is known, like the next two */
    uint64_t leader_start_ticks;
    uid_t uid;
    /* False if the leader's PID may have been reused while no agent was watching. */
    bool owns_leader_session;
    usec_t changed; /* a scan from before this may lack some of its processes */
};

void process_table_clear(struct process_table *table);
/* The earliest moment from which a scan still counts as current. */
usec_t process_table_recent(const struct process_table *table);

void process_tree_begin(struct process_tree *tree, struct process_table *table, const char *mark);
void process_tree_end(struct process_tree *tree);
void process_tree_set_leader(struct process_tree *tree, pid_t pid, uint64_t start_ticks, uid_t uid);
/* Takes in a process that leads a session and is in no other tree. */
int process_tree_adopt(struct process_tree *tree, pid_t pid);
/* Adds the live processes to `list`, using a scan from no earlier than `since`. */
int process_tree_list(struct process_tree *tree, usec_t since, struct pid_list *list);
/* Adds the processes that a recent scan saw, without checking each. Use it to measure, never to
 * signal. */
int process_tree_list_seen(struct process_tree *tree, struct pid_list *list);
int process_tree_is_empty(struct process_tree *tree);
