#include "cgroup/process-tree.h"

#include "base/clock.h"
#include "base/file.h"
#include "base/proc-stat.h"
#include "base/text.h"

#include <assert.h>
#include <dirent.h>
#include <fcntl.h>

enum {
    /* Listing /proc costs about a microsecond for each process. Reusing a scan for ten times as
     * long bounds the cost, however many tasks ask. */
    CURRENT_USEC_PER_PROCESS = 10,
    LISTINGS_MAX = 4,
};

#define ENVIRONMENT_MAX_BYTES ((size_t)(8 * MIB))
/* A process that never comes out of its exec must not keep every task from ending. */
#define EXEC_TIMEOUT_USEC (200 * USEC_PER_MSEC)

struct process {
    struct hash_link by_pid;
    struct hash_link by_session; /* this and the next are used only while it is in a tree */
    struct list sibling;
    struct process_tree *tree;
    pid_t pid;
    pid_t parent;
    pid_t session;
    uint64_t start_ticks;
    ino_t inode; /* of its directory in /proc: a reused PID gets another */
    uint64_t last_scan;
    usec_t first_seen;
    uint64_t mark_hash; /* 0 for none */
    bool mark_known;
    bool ended;
};

DEFINE_AUTO(DIR *, closedir);

static uint64_t hash_pid(pid_t pid) {
    return hash_u64((uint64_t)pid);
}

static struct process *find_process(const struct process_table *table, pid_t pid) {
    return HASH_ENTRY(hash_find(&table->processes, hash_pid(pid), NULL), struct process, by_pid);
}

static void join(struct process *process, struct process_tree *tree) {
    assert(!process->tree);
    /* The first process may have been seen before its setsid(), in the keeper's session. */
    if (process->pid == tree->leader)
        process->session = process->pid;
    process->tree = tree;
    list_append(&tree->members, &process->sibling);
    hash_insert(&tree->table->sessions, &process->by_session, hash_pid(process->session));
}

static void leave(struct process *process) {
    if (!process->tree)
        return;
    hash_remove(&process->tree->table->sessions, &process->by_session);
    list_remove(&process->sibling);
    process->tree = NULL;
}

static void forget(struct process_table *table, struct process *process) {
    leave(process);
    hash_remove(&table->processes, &process->by_pid);
    free(process);
}

/* Leaves the mark unknown if the process is between two programs or on its way out. */
static int read_mark(struct process *process) {
    AUTO_FREE char *text = NULL;
    size_t size = 0;
    const int r = file_read(AT_FDCWD, group_path_format("/proc/%d/environ", process->pid).text,
                            ENVIRONMENT_MAX_BYTES, &text, &size);
    if (r == -ENOMEM || r == -EMFILE || r == -ENFILE)
        return r;
    for (size_t offset = 0; offset < size; offset += strlen(text + offset) + 1)
        if (text_after(text + offset, CGROUP_MARK_VARIABLE "="))
            process->mark_hash = hash_string(text + offset);

    process->mark_known = size > 0 || (r < 0 && r != -ESRCH && r != -ENOENT);
    if (!process->mark_known) {
        struct proc_stat status;
        process->ended = proc_stat_read(process->pid, &status) < 0 || status.ended;
        process->mark_known = process->ended || status.environment_is_empty ||
                              now_monotonic() - process->first_seen > EXEC_TIMEOUT_USEC;
    }
    return 0;
}

static struct process *add_process(struct process_table *table, pid_t pid,
                                   const struct proc_stat *status) {
    struct process *process = malloc(sizeof(*process));
    if (!process)
        return NULL;
    *process = (struct process){
        .pid = pid,
        .parent = status->parent,
        .session = status->session,
        .start_ticks = status->start_ticks,
        .first_seen = now_monotonic(),
        .mark_known = status->kernel_thread || status->ended,
        .ended = status->ended,
    };
    hash_insert(&table->processes, &process->by_pid, hash_pid(pid));
    return process;
}

/* Records one entry of /proc. Returns 1 if the process ended before it could be read, and so may
 * have left a child that the listing lacks. */
static int notice(struct process_table *table, pid_t pid, ino_t inode) {
    struct process *process = find_process(table, pid);
    const bool known_to_have_ended = process && process->ended && process->inode == inode;
    if (!process || process->inode != inode) {
        struct proc_stat status;
        const int r = proc_stat_read(pid, &status);
        if (r == -EACCES || r == -EPERM) /* another user's, under hidepid= */
            return 0;
        if (r < 0)
            return r == -ESRCH ? 1 : r;
        if (process && process->start_ticks != status.start_ticks)
            forget(table, MOVE(process));
        if (!process && !(process = add_process(table, pid, &status)))
            return -ENOMEM;
        process->inode = inode;
    }
    process->last_scan = table->n_scans;
    const int r = process->mark_known || process->tree ? 0 : read_mark(process);
    return r < 0 ? r : process->ended && !known_to_have_ended;
}

static int list_proc(struct process_table *table) {
    AUTO(closedir) DIR *directory = opendir("/proc");
    if (!directory)
        return -errno;
    int missed = 0;
    for (const struct dirent *entry; (entry = readdir(directory));) {
        const pid_t pid = (pid_t)strtol(entry->d_name, NULL, 10);
        const int r = pid > 0 ? notice(table, pid, entry->d_ino) : 0;
        if (r < 0)
            return r;
        missed |= r;
    }
    return missed;
}

static struct process_tree *tree_by_leader(const struct process_table *table,
                                           const struct process *process) {
    HASH_FOREACH_MATCH (struct process_tree, tree, &table->leaders, by_leader,
                        hash_pid(process->pid))
        if (tree->leader_start_ticks == process->start_ticks)
            return tree;
    const struct process *session_leader = find_process(table, process->session);
    HASH_FOREACH_MATCH (struct process_tree, tree, &table->leaders, by_leader,
                        hash_pid(process->session))
        if (tree->owns_leader_session && process->start_ticks >= tree->leader_start_ticks &&
            (!session_leader || session_leader->start_ticks == tree->leader_start_ticks))
            return tree;
    return NULL;
}

static struct process_tree *tree_by_relative(const struct process_table *table,
                                             const struct process *process) {
    const struct process *parent = find_process(table, process->parent);
    if (parent && parent->tree && parent->start_ticks <= process->start_ticks)
        return parent->tree;
    /* While a session's leader lives, the session belongs to a tree only if that leader does. */
    const struct process *session_leader = find_process(table, process->session);
    if (session_leader || process->session <= 0)
        return session_leader && session_leader->start_ticks <= process->start_ticks
                   ? session_leader->tree
                   : NULL;
    HASH_FOREACH_MATCH (struct process, member, &table->sessions, by_session,
                        hash_pid(process->session))
        if (process->start_ticks >= member->tree->leader_start_ticks)
            return member->tree;
    return NULL;
}

/* Anyone can copy a mark, so it counts only on a process of the task's own user. */
static struct process_tree *tree_by_mark(const struct process_table *table,
                                         const struct process *process) {
    if (process->mark_hash == 0)
        return NULL;
    HASH_FOREACH_MATCH (struct process_tree, tree, &table->marks, by_mark, process->mark_hash) {
        uid_t uid;
        if (process->start_ticks >= tree->leader_start_ticks &&
            proc_real_uid(process->pid, &uid) == 0 && uid == (tree->leader ? tree->uid : getuid()))
            return tree;
    }
    return NULL;
}

static bool assign_processes(struct process_table *table) {
    bool adopted = false;
    HASH_FOREACH (struct process, process, &table->processes, by_pid) {
        if (process->tree)
            continue;
        struct process_tree *tree = tree_by_leader(table, process);
        if (!tree)
            tree = tree_by_relative(table, process);
        if (!tree)
            tree = tree_by_mark(table, process);
        if (tree) {
            join(process, tree);
            adopted = true;
        }
    }
    return adopted;
}

static int scan_since(struct process_table *table, usec_t since) {
    if (table->scanned > since)
        return 0;
    const usec_t began = now_monotonic();
    int r = 1;
    for (int listing = 0; r > 0 && listing < LISTINGS_MAX; listing++) {
        table->n_scans++;
        r = list_proc(table);
    }
    if (r < 0)
        return r;

    /* Assign before forgetting ended processes, since their children and sessions are found through
     * them. */
    while (assign_processes(table)) {
    }
    table->has_unread_marks = false;
    HASH_FOREACH (struct process, process, &table->processes, by_pid) {
        if (process->last_scan != table->n_scans)
            forget(table, process);
        else if (!process->tree && !process->mark_known)
            table->has_unread_marks = true;
    }
    table->scanned = began;
    return 0;
}

usec_t process_table_recent(const struct process_table *table) {
    return now_monotonic() - (usec_t)table->processes.count * CURRENT_USEC_PER_PROCESS;
}

void process_table_clear(struct process_table *table) {
    HASH_FOREACH (struct process, process, &table->processes, by_pid)
        forget(table, process);
    hash_clear(&table->processes);
    hash_clear(&table->sessions);
    hash_clear(&table->leaders);
    hash_clear(&table->marks);
}

int process_tree_adopt(struct process_tree *tree, pid_t pid) {
    struct proc_stat status;
    const int r = proc_stat_read(pid, &status);
    if (r < 0 || status.session != pid)
        return r < 0 ? r : -EINVAL;
    struct process *process = find_process(tree->table, pid);
    if (process && process->tree && process->start_ticks == status.start_ticks)
        return process->tree == tree ? 0 : -EBUSY;
    /* A scan may have seen it in its former session. */
    if (process)
        forget(tree->table, process);
    process = add_process(tree->table, pid, &status);
    if (!process)
        return -ENOMEM;
    join(process, tree);
    return 0;
}

void process_tree_begin(struct process_tree *tree, struct process_table *table, const char *mark) {
    *tree = (struct process_tree){.table = table, .changed = now_monotonic()};
    list_init(&tree->members);
    hash_insert(&table->marks, &tree->by_mark, hash_string(mark));
}

void process_tree_end(struct process_tree *tree) {
    if (!tree->table)
        return;
    LIST_FOREACH (struct process, member, &tree->members, sibling)
        leave(member);
    if (tree->leader)
        hash_remove(&tree->table->leaders, &tree->by_leader);
    hash_remove(&tree->table->marks, &tree->by_mark);
    tree->table = NULL;
}

void process_tree_set_leader(struct process_tree *tree, pid_t pid, uint64_t start_ticks,
                             uid_t uid) {
    if (tree->leader)
        hash_remove(&tree->table->leaders, &tree->by_leader);
    tree->leader = pid;
    tree->leader_start_ticks = start_ticks;
    tree->uid = uid;
    tree->changed = now_monotonic();
    hash_insert(&tree->table->leaders, &tree->by_leader, hash_pid(pid));
}

static int check_alive(struct process *member) {
    if (member->ended)
        return 0;
    struct process_tree *tree = member->tree;
    struct proc_stat status;
    const int r = proc_stat_read(member->pid, &status);
    if (r < 0 && r != -ESRCH)
        return r;
    if (r < 0 || status.ended || status.start_ticks != member->start_ticks) {
        member->ended = true;
        tree->changed = now_monotonic(); /* it may have forked since the last scan */
        return 0;
    }
    if (status.session == member->pid && member->session != member->pid) {
        hash_remove(&tree->table->sessions, &member->by_session);
        member->session = member->pid;
        hash_insert(&tree->table->sessions, &member->by_session, hash_pid(member->session));
    }
    return 1;
}

int process_tree_list(struct process_tree *tree, usec_t since, struct pid_list *list) {
    int r = scan_since(tree->table, MAX(since, tree->changed));
    LIST_FOREACH (struct process, member, &tree->members, sibling) {
        if (r >= 0)
            r = check_alive(member);
        if (r > 0)
            r = pid_list_add(list, member->pid);
    }
    return r;
}

int process_tree_list_seen(struct process_tree *tree, struct pid_list *list) {
    int r = scan_since(tree->table, MAX(process_table_recent(tree->table), tree->changed));
    LIST_FOREACH (struct process, member, &tree->members, sibling)
        if (r == 0 && !member->ended)
            r = pid_list_add(list, member->pid);
    return r;
}

static int any_alive(struct process_tree *tree) {
    LIST_FOREACH (struct process, member, &tree->members, sibling) {
        const int r = check_alive(member);
        if (r != 0)
            return r;
    }
    return 0;
}

/* A tree is empty only if a scan that began after its last process ended finds no other. */
int process_tree_is_empty(struct process_tree *tree) {
    struct process_table *table = tree->table;
    int r = any_alive(tree);
    if (r == 0)
        r = scan_since(table, table->has_unread_marks
                                  ? MAX(process_table_recent(table), tree->changed)
                                  : tree->changed);
    if (r == 0)
        r = any_alive(tree);
    if (r != 0)
        return r < 0 ? r : 0;
    if (table->scanned < tree->changed || table->has_unread_marks)
        return 0;
    if (tree->leader)
        tree->owns_leader_session = false;
    return 1;
}
