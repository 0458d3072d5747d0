#include "agent/monitor/exit-ledger.h"

#include <linux/taskstats.h>
#include <string.h>

/* The layout is spelled out because the headers that we are built with may be older than the
 * kernel, or be those of version 15, which alone moved the fields. */
enum {
    VERSION_OLDEST = 6,
    VERSION_WITH_TGID = 12,
    VERSION_REARRANGED = 15,
    AT_VERSION = 0,
    AT_FLAGS = 8,
    AT_CPU_COUNT = 16,
    AT_CPU_DELAY = 24,
    AT_DISK_DELAY = 40,
    AT_PID = 128,
    AT_PARENT = 132,
    AT_PEAK_RESIDENT = 200,
    AT_PEAK_VMEM = 208,
    AT_READ_BYTES = 248,
    AT_WRITTEN_BYTES = 256,
    AT_TGID = 368,
    FLAG_LAST_THREAD = 0x20,
};

#if TASKSTATS_VERSION >= 12 && TASKSTATS_VERSION != 15
_Static_assert(AT_PARENT == offsetof(struct taskstats, ac_ppid) &&
                   AT_PEAK_VMEM == offsetof(struct taskstats, hiwater_vm) &&
                   AT_WRITTEN_BYTES == offsetof(struct taskstats, write_bytes) &&
                   AT_TGID == offsetof(struct taskstats, ac_tgid),
               "struct taskstats is laid out differently here");
#endif

const struct taskstats_totals taskstats_all_unknown = {
    TASKSTATS_UNKNOWN, TASKSTATS_UNKNOWN, TASKSTATS_UNKNOWN,
    TASKSTATS_UNKNOWN, TASKSTATS_UNKNOWN, TASKSTATS_UNKNOWN,
};

static int64_t figure_at(const uint8_t *data, size_t offset) {
    int64_t value;
    memcpy(&value, data + offset, sizeof(value));
    return MAX(value, 0);
}

static pid_t pid_at(const uint8_t *data, size_t offset) {
    int32_t value;
    memcpy(&value, data + offset, sizeof(value));
    return value;
}

int exit_record_decode(const void *data, size_t size, struct exit_record *ret_record) {
    const uint8_t *bytes = data;
    uint16_t version;
    if (size < AT_WRITTEN_BYTES + sizeof(uint64_t))
        return -EPROTO;
    memcpy(&version, bytes + AT_VERSION, sizeof(version));
    const bool has_tgid = version >= VERSION_WITH_TGID;
    if (version < VERSION_OLDEST || version == VERSION_REARRANGED ||
        (has_tgid && size < AT_TGID + sizeof(uint32_t)))
        return -EPROTO;

    /* Every thread has run, so a count of 0 means that the kernel does not measure delays. Without
     * the tgid, the sums would miss the other threads of a task's first process, so they are left
     * unknown. */
    const bool has_delays = has_tgid && figure_at(bytes, AT_CPU_COUNT) > 0;
    const int64_t peak_vmem_kib = figure_at(bytes, AT_PEAK_VMEM);
    *ret_record = (struct exit_record){
        .process = pid_at(bytes, has_tgid ? AT_TGID : AT_PID),
        .parent = pid_at(bytes, AT_PARENT),
        .last_thread = !has_tgid || (bytes[AT_FLAGS] & FLAG_LAST_THREAD),
        .figures = taskstats_all_unknown,
    };
    struct taskstats_totals *figures = &ret_record->figures;
    if (has_delays) {
        figures->cpu_wait = figure_at(bytes, AT_CPU_DELAY) / 1000;
        figures->disk_wait = figure_at(bytes, AT_DISK_DELAY) / 1000;
    }
    if (peak_vmem_kib > 0) { /* else the kernel lacks CONFIG_TASK_XACCT */
        figures->peak_vmem_bytes = mul_div(peak_vmem_kib, KIB, 1);
        figures->peak_resident_bytes = mul_div(figure_at(bytes, AT_PEAK_RESIDENT), KIB, 1);
    }
    if (peak_vmem_kib > 0 && has_tgid) {
        figures->read_bytes = figure_at(bytes, AT_READ_BYTES);
        figures->written_bytes = figure_at(bytes, AT_WRITTEN_BYTES);
    }
    return 0;
}

struct entry {
    struct hash_link by_pid;
    struct list link; /* among the unowned, or its owner's */
    struct exit_account *owner;
    struct taskstats_totals held; /* while it has no owner */
    uint64_t last_record;
    bool ended;
};

static void add_known(int64_t *sum, int64_t value) {
    if (value >= 0)
        *sum = usec_add(MAX(*sum, 0), value);
}

static void merge(struct taskstats_totals *into, const struct taskstats_totals *from) {
    into->peak_resident_bytes = MAX(into->peak_resident_bytes, from->peak_resident_bytes);
    into->peak_vmem_bytes = MAX(into->peak_vmem_bytes, from->peak_vmem_bytes);
    add_known(&into->read_bytes, from->read_bytes);
    add_known(&into->written_bytes, from->written_bytes);
    add_known(&into->cpu_wait, from->cpu_wait);
    add_known(&into->disk_wait, from->disk_wait);
}

static struct entry *find_entry(const struct exit_ledger *ledger, pid_t pid) {
    return HASH_ENTRY(hash_find(&ledger->entries, hash_u64((uint64_t)pid), NULL), struct entry,
                      by_pid);
}

static void drop_entry(struct exit_ledger *ledger, struct entry *entry) {
    if (!entry->owner)
        ledger->n_unowned--;
    hash_remove(&ledger->entries, &entry->by_pid);
    list_remove(&entry->link);
    free(entry);
}

static struct entry *new_entry(struct exit_ledger *ledger, pid_t pid) {
    struct entry *entry = malloc(sizeof(*entry));
    if (!entry)
        return NULL;
    *entry = (struct entry){.held = taskstats_all_unknown, .last_record = ledger->n_records};
    hash_insert(&ledger->entries, &entry->by_pid, hash_u64((uint64_t)pid));
    list_append(&ledger->unowned, &entry->link);
    ledger->n_unowned++;
    return entry;
}

/* Credits the process that now has this PID. An entry that has ended belongs to an earlier process,
 * and is replaced. */
static struct entry *credit(struct exit_ledger *ledger, pid_t pid,
                            const struct taskstats_totals *figures) {
    struct entry *entry = find_entry(ledger, pid);
    if (entry && entry->ended && !entry->owner)
        drop_entry(ledger, MOVE(entry));
    if (!entry && !(entry = new_entry(ledger, pid)))
        return NULL;
    merge(entry->owner ? &entry->owner->totals : &entry->held, figures);
    entry->last_record = ledger->n_records;
    if (!entry->owner) {
        list_remove(&entry->link);
        list_append(&ledger->unowned, &entry->link);
    }
    return entry;
}

int exit_ledger_enter(struct exit_ledger *ledger, const struct exit_record *record) {
    ledger->n_records++;
    while (ledger->n_unowned >= LEDGER_UNOWNED_MAX)
        drop_entry(ledger, LIST_FIRST(&ledger->unowned, struct entry, link));
    struct entry *entry = credit(ledger, record->process, &record->figures);
    if (!entry)
        return -ENOMEM;
    if (!record->last_thread || record->parent == record->process)
        return 0;
    entry->ended = true;
    if (entry->owner) {
        /* The emptied entry is kept for a while, in case a stale list of processes names this PID
         * again. */
        entry->owner = NULL;
        entry->held = taskstats_all_unknown;
        list_remove(&entry->link);
        list_append(&ledger->unowned, &entry->link);
        ledger->n_unowned++;
        return 0;
    }
    return credit(ledger, record->parent, &entry->held) ? 0 : -ENOMEM;
}

void exit_ledger_init(struct exit_ledger *ledger) {
    *ledger = (struct exit_ledger){0};
    list_init(&ledger->unowned);
}

void exit_ledger_flush(struct exit_ledger *ledger) {
    LIST_FOREACH (struct entry, entry, &ledger->unowned, link)
        drop_entry(ledger, entry);
}

void exit_ledger_clear(struct exit_ledger *ledger) {
    exit_ledger_flush(ledger);
    hash_clear(&ledger->entries);
}

void exit_account_begin(struct exit_account *account, struct exit_ledger *ledger) {
    *account = (struct exit_account){
        .ledger = ledger,
        .first_record = ledger->n_records + 1,
        .totals = taskstats_all_unknown,
    };
    list_init(&account->entries);
}

void exit_account_end(struct exit_account *account) {
    LIST_FOREACH (struct entry, entry, &account->entries, link)
        drop_entry(account->ledger, entry);
}

int exit_account_add(struct exit_account *account, pid_t pid) {
    struct exit_ledger *ledger = account->ledger;
    struct entry *entry = find_entry(ledger, pid);
    if (entry && entry->owner == account)
        return 0;
    if (entry && (entry->owner || entry->last_record < account->first_record))
        drop_entry(ledger, MOVE(entry));
    if (!entry && !(entry = new_entry(ledger, pid)))
        return -ENOMEM;

    /* A process that has ended has passed its figures to its parent, so they must not be added
     * twice. The exception is the first process, whose parent is outside the task. */
    if (!entry->ended || !account->has_first)
        merge(&account->totals, &entry->held);
    account->has_first = true;
    entry->held = taskstats_all_unknown;
    if (entry->ended)
        return 0;
    entry->owner = account;
    list_remove(&entry->link);
    list_append(&account->entries, &entry->link);
    ledger->n_unowned--;
    return 0;
}
