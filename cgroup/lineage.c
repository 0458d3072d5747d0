#include "cgroup/lineage.h"

#include "base/clock.h"
#include "base/file.h"
#include "base/proc-stat.h"
#include "base/text.h"

#include <dirent.h>
#include <fcntl.h>

enum {
    /* Listing /proc costs about a microsecond for each process, so however many tasks ask, looking
     * takes a small part of the time. */
    CURRENT_USEC_PER_PROCESS = 10,
    LISTINGS_MAX = 4,
};

#define ENVIRONMENT_MAX_BYTES ((size_t)(8 * MIB))
/* A process that never comes out of its exec must not keep every task from ending. */
#define EXEC_PATIENCE_USEC (200 * USEC_PER_MSEC)

struct process {
    struct hash_link by_pid;
    struct hash_link by_session; /* members only, like the next */
    struct list sibling;
    struct family *family;
    pid_t pid;
    pid_t parent;
    pid_t session;
    uint64_t start_ticks;
    ino_t inode; /* of its directory in /proc: a reused PID gets another */
    uint64_t last_look;
    usec_t first_seen;
    uint64_t mark_hash; /* 0 for none */
    bool mark_known;
    bool ended;
};

DEFINE_AUTO(DIR *, closedir);

static uint64_t hash_pid(pid_t pid) {
    return hash_u64((uint64_t)pid);
}

static struct process *find_process(const struct lineage *lineage, pid_t pid) {
    return HASH_ENTRY(hash_find(&lineage->processes, hash_pid(pid), NULL), struct process, by_pid);
}

static void join(struct process *process, struct family *family) {
    /* The first process may have been seen before its setsid(), in the keeper's session. */
    if (process->pid == family->leader)
        process->session = process->pid;
    process->family = family;
    list_append(&family->members, &process->sibling);
    hash_insert(&family->lineage->sessions, &process->by_session, hash_pid(process->session));
}

static void leave(struct process *process) {
    if (!process->family)
        return;
    hash_remove(&process->family->lineage->sessions, &process->by_session);
    list_remove(&process->sibling);
    process->family = NULL;
}

static void forget(struct lineage *lineage, struct process *process) {
    leave(process);
    hash_remove(&lineage->processes, &process->by_pid);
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
                              now_monotonic() - process->first_seen > EXEC_PATIENCE_USEC;
    }
    return 0;
}

static struct process *add_process(struct lineage *lineage, pid_t pid,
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
    hash_insert(&lineage->processes, &process->by_pid, hash_pid(pid));
    return process;
}

/* Takes in one entry of /proc. Returns 1 if it is of a process that ended before we could read it,
 * and so may have left a child that the listing lacks. */
static int notice(struct lineage *lineage, pid_t pid, ino_t inode) {
    struct process *process = find_process(lineage, pid);
    const bool known_to_have_ended = process && process->ended && process->inode == inode;
    if (!process || process->inode != inode) {
        struct proc_stat status;
        const int r = proc_stat_read(pid, &status);
        if (r == -EACCES || r == -EPERM) /* another user's, under hidepid= */
            return 0;
        if (r < 0)
            return r == -ESRCH ? 1 : r;
        if (process && process->start_ticks != status.start_ticks)
            forget(lineage, MOVE(process));
        if (!process && !(process = add_process(lineage, pid, &status)))
            return -ENOMEM;
        process->inode = inode;
    }
    process->last_look = lineage->n_looks;
    const int r = process->mark_known || process->family ? 0 : read_mark(process);
    return r < 0 ? r : process->ended && !known_to_have_ended;
}

static int list_proc(struct lineage *lineage) {
    AUTO(closedir) DIR *directory = opendir("/proc");
    if (!directory)
        return -errno;
    int missed = 0;
    for (const struct dirent *entry; (entry = readdir(directory));) {
        const pid_t pid = (pid_t)strtol(entry->d_name, NULL, 10);
        const int r = pid > 0 ? notice(lineage, pid, entry->d_ino) : 0;
        if (r < 0)
            return r;
        missed |= r;
    }
    return missed;
}

static struct family *family_by_leader(const struct lineage *lineage,
                                       const struct process *process) {
    HASH_FOREACH_MATCH (struct family, family, &lineage->leaders, by_leader, hash_pid(process->pid))
        if (family->leader_start_ticks == process->start_ticks)
            return family;
    const struct process *head = find_process(lineage, process->session);
    HASH_FOREACH_MATCH (struct family, family, &lineage->leaders, by_leader,
                        hash_pid(process->session))
        if (family->owns_leader_session && process->start_ticks >= family->leader_start_ticks &&
            (!head || head->start_ticks == family->leader_start_ticks))
            return family;
    return NULL;
}

static struct family *family_by_relative(const struct lineage *lineage,
                                         const struct process *process) {
    const struct process *parent = find_process(lineage, process->parent);
    if (parent && parent->family && parent->start_ticks <= process->start_ticks)
        return parent->family;
    /* A session is a family's only if its head, while there is one, is a member. */
    const struct process *head = find_process(lineage, process->session);
    if (head || process->session <= 0)
        return head && head->start_ticks <= process->start_ticks ? head->family : NULL;
    HASH_FOREACH_MATCH (struct process, member, &lineage->sessions, by_session,
                        hash_pid(process->session))
        if (process->start_ticks >= member->family->leader_start_ticks)
            return member->family;
    return NULL;
}

/* Anyone can copy a mark, so it counts only on a process of the task's own user. */
static struct family *family_by_mark(const struct lineage *lineage, const struct process *process) {
    if (process->mark_hash == 0)
        return NULL;
    HASH_FOREACH_MATCH (struct family, family, &lineage->marks, by_mark, process->mark_hash) {
        uid_t uid;
        if (process->start_ticks >= family->leader_start_ticks &&
            proc_real_uid(process->pid, &uid) == 0 &&
            uid == (family->leader ? family->uid : getuid()))
            return family;
    }
    return NULL;
}

static bool adopt_strays(struct lineage *lineage) {
    bool adopted = false;
    HASH_FOREACH (struct process, process, &lineage->processes, by_pid) {
        if (process->family)
            continue;
        struct family *family = family_by_leader(lineage, process);
        if (!family)
            family = family_by_relative(lineage, process);
        if (!family)
            family = family_by_mark(lineage, process);
        if (family) {
            join(process, family);
            adopted = true;
        }
    }
    return adopted;
}

static int look_since(struct lineage *lineage, usec_t since) {
    if (lineage->looked > since)
        return 0;
    const usec_t began = now_monotonic();
    int r = 1;
    for (int listing = 0; r > 0 && listing < LISTINGS_MAX; listing++) {
        lineage->n_looks++;
        r = list_proc(lineage);
    }
    if (r < 0)
        return r;

    /* Those that have gone still vouch for their children and sessions, this one last time. */
    while (adopt_strays(lineage)) {
    }
    lineage->unsettled = false;
    HASH_FOREACH (struct process, process, &lineage->processes, by_pid) {
        if (process->last_look != lineage->n_looks)
            forget(lineage, process);
        else if (!process->family && !process->mark_known)
            lineage->unsettled = true;
    }
    lineage->looked = began;
    return 0;
}

usec_t lineage_recent(const struct lineage *lineage) {
    return now_monotonic() - (usec_t)lineage->processes.count * CURRENT_USEC_PER_PROCESS;
}

void lineage_clear(struct lineage *lineage) {
    HASH_FOREACH (struct process, process, &lineage->processes, by_pid)
        forget(lineage, process);
    hash_clear(&lineage->processes);
    hash_clear(&lineage->sessions);
    hash_clear(&lineage->leaders);
    hash_clear(&lineage->marks);
}

void family_begin(struct family *family, struct lineage *lineage, const char *mark) {
    *family = (struct family){.lineage = lineage, .changed = now_monotonic()};
    list_init(&family->members);
    hash_insert(&lineage->marks, &family->by_mark, hash_string(mark));
}

void family_end(struct family *family) {
    if (!family->lineage)
        return;
    LIST_FOREACH (struct process, member, &family->members, sibling)
        leave(member);
    if (family->leader)
        hash_remove(&family->lineage->leaders, &family->by_leader);
    hash_remove(&family->lineage->marks, &family->by_mark);
    family->lineage = NULL;
}

void family_set_leader(struct family *family, pid_t pid, uint64_t start_ticks, uid_t uid) {
    if (family->leader)
        hash_remove(&family->lineage->leaders, &family->by_leader);
    family->leader = pid;
    family->leader_start_ticks = start_ticks;
    family->uid = uid;
    family->changed = now_monotonic();
    hash_insert(&family->lineage->leaders, &family->by_leader, hash_pid(pid));
}

static int check_alive(struct process *member) {
    if (member->ended)
        return 0;
    struct family *family = member->family;
    struct proc_stat status;
    const int r = proc_stat_read(member->pid, &status);
    if (r < 0 && r != -ESRCH)
        return r;
    if (r < 0 || status.ended || status.start_ticks != member->start_ticks) {
        member->ended = true;
        family->changed = now_monotonic(); /* it may have forked since the last look */
        return 0;
    }
    if (status.session == member->pid && member->session != member->pid) {
        hash_remove(&family->lineage->sessions, &member->by_session);
        member->session = member->pid;
        hash_insert(&family->lineage->sessions, &member->by_session, hash_pid(member->session));
    }
    return 1;
}

int family_list(struct family *family, usec_t since, struct pid_list *list) {
    int r = look_since(family->lineage, MAX(since, family->changed));
    LIST_FOREACH (struct process, member, &family->members, sibling) {
        if (r >= 0)
            r = check_alive(member);
        if (r > 0)
            r = pid_list_add(list, member->pid);
    }
    return r;
}

int family_list_seen(struct family *family, struct pid_list *list) {
    int r = look_since(family->lineage, MAX(lineage_recent(family->lineage), family->changed));
    LIST_FOREACH (struct process, member, &family->members, sibling)
        if (r == 0 && !member->ended)
            r = pid_list_add(list, member->pid);
    return r;
}

static int any_alive(struct family *family) {
    LIST_FOREACH (struct process, member, &family->members, sibling) {
        const int r = check_alive(member);
        if (r != 0)
            return r;
    }
    return 0;
}

/* It is empty when a look that began after its last member was seen to end finds no other. */
int family_is_empty(struct family *family) {
    struct lineage *lineage = family->lineage;
    int r = any_alive(family);
    if (r == 0)
        r = look_since(lineage, lineage->unsettled ? MAX(lineage_recent(lineage), family->changed)
                                                   : family->changed);
    if (r == 0)
        r = any_alive(family);
    if (r != 0)
        return r < 0 ? r : 0;
    if (lineage->looked < family->changed || lineage->unsettled)
        return 0;
    if (family->leader)
        family->owns_leader_session = false;
    return 1;
}
