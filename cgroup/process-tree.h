/* Knowing a task's processes without cgroups or privilege.
 *
 * A process joins a family if it is the first process, or its parent is a member, or it shares a
 * member's session, or it carries the family's mark in its environment; and it never leaves. One
 * escapes only by leaving its session, losing its parent and hiding the mark, all between two
 * looks.
 *
 * One table of the machine's processes serves every family. A look lists /proc and reads only the
 * processes that are new, and any look that is late enough answers a question. A member's PID is
 * checked against its start time before any signal. */
#pragma once

#include "base/hash.h"
#include "base/list.h"
#include "cgroup/group.h"

/* All zeroes is empty. */
struct process_table {
    struct hash_table processes; /* by PID */
    struct hash_table sessions;  /* the members, by session */
    struct hash_table leaders;   /* the families, by first process */
    struct hash_table marks;     /* the families, by mark */
    usec_t scanned;              /* when the last whole look began */
    uint64_t n_scans;
    bool has_unread_marks; /* it caught some process in an exec, when no mark can be read */
};

struct process_tree {
    struct process_table *table; /* NULL until it begins */
    struct hash_link by_leader;
    struct hash_link by_mark;
    struct list members;
    pid_t leader; /* 0 until it is known, like the next two */
    uint64_t leader_start_ticks;
    uid_t uid;
    /* False if the number may have been reused while nobody watched. */
    bool owns_leader_session;
    usec_t changed; /* a look from before this may lack some of its members */
};

void process_table_clear(struct process_table *table);
/* The oldest moment at which a look still counts as current. */
usec_t process_table_recent(const struct process_table *table);

void process_tree_begin(struct process_tree *tree, struct process_table *table, const char *mark);
void process_tree_end(struct process_tree *tree);
void process_tree_set_leader(struct process_tree *tree, pid_t pid, uint64_t start_ticks, uid_t uid);
/* Adds the live members to `list`, after a look from no earlier than `since`. */
int process_tree_list(struct process_tree *tree, usec_t since, struct pid_list *list);
/* Only as a recent look saw them, at no cost for each: for measuring, not for signalling. */
int process_tree_list_seen(struct process_tree *tree, struct pid_list *list);
int process_tree_is_empty(struct process_tree *tree);
