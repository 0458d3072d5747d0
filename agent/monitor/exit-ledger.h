/* Decoding exit records and finding whose they are. No I/O.
 *
 * Children mostly end before their parents. So the figures of a process that no account is known to
 * own wait under its PID, and move up to its parent's when it ends, until they reach one that is
 * owned. What nobody claims is dropped, oldest first. */
#pragma once

#include "agent/monitor/taskstats.h"
#include "base/hash.h"
#include "base/list.h"

/* Of one thread. */
struct exit_record {
    pid_t process;
    pid_t parent;
    bool last_thread;
    struct taskstats_totals figures;
};

/* From the kernel's struct taskstats, at any alignment. -EPROTO if its version or size is wrong. */
int exit_record_decode(const void *data, size_t size, struct exit_record *ret_record);

enum {
    LEDGER_UNOWNED_MAX = 4096
};

struct exit_ledger {
    struct hash_table entries;
    struct list unowned; /* the least recently changed first */
    size_t n_unowned;
    uint64_t n_records;
};

struct exit_account {
    struct exit_ledger *ledger;
    struct list entries;
    uint64_t first_record; /* earlier ones were of other processes, whatever their PID */
    bool has_first;
    struct taskstats_totals totals;
};

void exit_ledger_init(struct exit_ledger *ledger);
/* Drops all that is unowned. */
void exit_ledger_flush(struct exit_ledger *ledger);
/* After the accounts have ended. */
void exit_ledger_clear(struct exit_ledger *ledger);
/* -ENOMEM means that the figures may be lost. */
int exit_ledger_enter(struct exit_ledger *ledger, const struct exit_record *record);

void exit_account_begin(struct exit_account *account, struct exit_ledger *ledger);
void exit_account_end(struct exit_account *account);
int exit_account_add(struct exit_account *account, pid_t pid);

extern const struct taskstats_totals taskstats_all_unknown;
