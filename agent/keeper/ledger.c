#include "agent/keeper/ledger.h"

#include "base/clock.h"
#include "base/hash.h"
#include "base/macro.h"
#include "model/requeue.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#define LIMIT_SIGNAL_BEFORE_DEFAULT_SEC 60

/* By name, because a resource's position lasts only as long as one agent. */
struct named_resource {
    char name[RESOURCE_NAME_SIZE];
    int64_t amount;
    device_mask_t devices;
};

_Static_assert(RESOURCE_MAX * sizeof(struct named_resource) < LEDGER_DATA_BYTES,
               "every resource must fit");

struct attempt_name attempt_name(struct attempt_id id) {
    struct attempt_name name;
    (void)snprintf(name.text, sizeof name.text, "%" PRId64 ".%" PRIu32 ".%" PRIu32, id.job, id.task,
                   id.attempt);
    return name;
}

static size_t device_offset(const struct ledger *ledger, size_t number) {
    return sizeof ledger->data - (number + 1) * sizeof(uint32_t);
}

size_t ledger_free_bytes(const struct ledger *ledger) {
    const size_t end = sizeof ledger->data - ledger->n_devices * sizeof(uint32_t);
    return end > ledger->note_offset ? end - ledger->note_offset : 0;
}

/* A device's position changes when the list is edited, so it is known by its file. */
static int write_devices(struct ledger *ledger, char *const *files, device_mask_t mask) {
    for (size_t i = 0; files && i < DEVICES_MAX && files[i]; i++) {
        const uint32_t hash = (uint32_t)hash_string(files[i]);
        if (!(mask >> i & 1))
            continue;
        if (ledger_free_bytes(ledger) < sizeof hash)
            return -E2BIG;
        memcpy(ledger->data + device_offset(ledger, ledger->n_devices++), &hash, sizeof hash);
    }
    return 0;
}

static device_mask_t read_devices(const struct ledger *ledger, char *const *files, size_t first,
                                  size_t end) {
    device_mask_t mask = 0;
    for (size_t number = first; number < MIN(end, ledger->n_devices); number++) {
        uint32_t hash;
        memcpy(&hash, ledger->data + device_offset(ledger, number), sizeof hash);
        for (size_t i = 0; files && i < DEVICES_MAX && files[i]; i++)
            mask |= (device_mask_t)(hash == (uint32_t)hash_string(files[i])) << i;
    }
    return mask;
}

static int write_booking(struct ledger *ledger, const struct attempt_booking *booking,
                         const struct resource_names *names,
                         char **const device_files[RESOURCE_MAX]) {
    ledger->cpus_milli = booking->resources.amount[RESOURCE_CPUS];
    ledger->memory_bytes = booking->resources.amount[RESOURCE_MEMORY];
    ledger->vmem_bytes = booking->resources.amount[RESOURCE_VMEM];
    ledger->borrowed = booking->borrowed;
    size_t used_bytes = 0;
    for (int resource = RESOURCE_FIRST_NAMED; resource < names->count; resource++) {
        struct named_resource named = {.amount = booking->resources.amount[resource],
                                       .devices = booking->devices.mask[resource]};
        if (named.amount == 0)
            continue;
        memcpy(named.name, names->name[resource], sizeof named.name);
        memcpy(ledger->data + used_bytes, &named, sizeof named);
        used_bytes += sizeof named;
        ledger->n_named++;
    }
    const size_t queue_bytes = strlen(booking->queue) + 1;
    if (used_bytes + queue_bytes > sizeof ledger->data)
        return -ENAMETOOLONG;
    memcpy(ledger->data + used_bytes, booking->queue, queue_bytes);
    ledger->note_offset = (uint16_t)((used_bytes + queue_bytes + 7) & ~(size_t)7);
    int r = 0;
    for (int resource = RESOURCE_FIRST_NAMED; r == 0 && resource < names->count; resource++)
        r = write_devices(ledger, device_files[resource], booking->devices.mask[resource]);
    return r;
}

static void write_signals(struct ledger *ledger, const struct job_launch *launch) {
    ledger->reclaim_signal = (uint8_t)launch->reclaim_signal;
    ledger->limit_signal = (uint8_t)launch->limit_signal;
    ledger->limit_signal_to =
        (uint8_t)MAX(WORD_FIND(signal_target_names, launch->limit_signal_to), SIGNAL_TO_COMMAND);
    const int64_t lead_sec = (launch->limit_signal_before + USEC_PER_SEC - 1) / USEC_PER_SEC;
    ledger->limit_signal_before_sec =
        lead_sec > 0 ? MIN(lead_sec, (1 << LEDGER_LEAD_BITS) - 1) : LIMIT_SIGNAL_BEFORE_DEFAULT_SEC;
}

int ledger_write(struct ledger *ledger, const struct order *order,
                 const struct resource_names *names, char **const device_files[RESOURCE_MAX]) {
    ledger->id = order->id;
    ledger->uid = geteuid() == 0 ? order->start->credentials.uid : geteuid();
    ledger->started = now_monotonic();
    ledger->started_realtime = now_realtime();
    ledger->kill_at = USEC_NEVER;
    ledger->warn_signal = order->warn_signal;
    ledger->time_limit = order->time_limit;
    ledger->grace = order->grace;
    ledger->time_limit_at = usec_add(ledger->started, order->time_limit);
    ledger->usage = usage_unknown;
    ledger->is_elastic = order->is_elastic;
    write_signals(ledger, order->start->launch);
    return write_booking(ledger, &order->booking, names, device_files);
}

const char *ledger_queue(const struct ledger *ledger) {
    return ledger->data + ledger->n_named * sizeof(struct named_resource);
}

struct attempt_booking ledger_booking(const struct ledger *ledger,
                                      const struct resource_names *names,
                                      char **const device_files[RESOURCE_MAX]) {
    struct attempt_booking booking = {.queue = ledger_queue(ledger), .borrowed = ledger->borrowed};
    booking.resources.amount[RESOURCE_CPUS] = ledger->cpus_milli;
    booking.resources.amount[RESOURCE_MEMORY] = ledger->memory_bytes;
    booking.resources.amount[RESOURCE_VMEM] = ledger->vmem_bytes;
    size_t n_devices = 0;
    for (size_t i = 0; i < ledger->n_named; i++) {
        struct named_resource named;
        memcpy(&named, ledger->data + i * sizeof named, sizeof named);
        const size_t first_device = n_devices;
        n_devices += (size_t)__builtin_popcountll(named.devices);
        const int resource = resource_find(names, named.name);
        if (resource < 0)
            continue;
        booking.resources.amount[resource] = named.amount;
        booking.devices.mask[resource] =
            read_devices(ledger, device_files[resource], first_device, n_devices);
    }
    return booking;
}

bool ledger_is_paged_out(const struct ledger *ledger) {
    return ledger->suspension.depth == SUSPENSION_IN_SWAP &&
           ledger->paged_out_in == ledger->suspension.count;
}

int64_t ledger_booked_memory(const struct ledger *ledger) {
    return ledger->phase == PHASE_LIVE && !ledger_is_paged_out(ledger) ? ledger->memory_bytes : 0;
}

void ledger_set_suspension(struct ledger *ledger, const struct suspension *suspension) {
    struct suspension figures = *suspension;
    figures.depth = ledger->suspension.depth;
    ledger->suspension = figures;
    atomic_signal_fence(memory_order_seq_cst);
    ledger->suspension.depth = suspension->depth;
}

void ledger_set_frozen(struct ledger *ledger, bool frozen, usec_t now) {
    if (frozen == ledger->frozen)
        return;
    if (ledger->time_limit != USEC_NEVER && frozen)
        ledger->time_left = MAX(ledger->time_limit_at - now, 0);
    else if (ledger->time_limit != USEC_NEVER)
        ledger->time_limit_at = usec_add(now, ledger->time_left);
    ledger->frozen = frozen;
}

/* The limit is stored last, so a crash in between gives the time twice and never loses it. */
void ledger_raise_time_limit(struct ledger *ledger, usec_t time_limit) {
    usec_t *clock = ledger->frozen ? &ledger->time_left : &ledger->time_limit_at;
    *clock = usec_add(*clock, time_limit - ledger->time_limit);
    atomic_signal_fence(memory_order_seq_cst);
    ledger->time_limit = time_limit;
}

void ledger_stop(struct ledger *ledger, enum end_reason reason, int signal, usec_t kill_at,
                 usec_t now) {
    if (ledger_is_paged_out(ledger)) {
        signal = 0;
        kill_at = 0;
    } else {
        ledger_set_frozen(ledger, false, now);
    }
    if (signal != 0 && ledger->reclaim_signal != 0 && end_is_interruption(reason))
        signal = ledger->reclaim_signal;
    if (stop_overrides(reason, ledger->stopping) && ledger->stopping != reason)
        ledger->cause_bytes = 0;
    if (ledger->stopping == END_NONE) {
        ledger->sent_warning = 0;
        ledger->pending_warning = signal;
        ledger->kill_at = kill_at;
        ledger->stopping = reason;
        return;
    }
    if (stop_overrides(reason, ledger->stopping))
        ledger->stopping = reason;
    if (kill_at < ledger->kill_at)
        ledger->kill_at = kill_at;
}

void ledger_set_cause(struct ledger *ledger, const char *cause) {
    const size_t free_bytes = ledger_free_bytes(ledger) - ledger->note_bytes;
    if (ledger->cause_bytes > 0 || free_bytes == 0 || cause[0] == '\0')
        return;
    char *text = ledger->data + ledger->note_offset + ledger->note_bytes;
    (void)snprintf(text, free_bytes, "%s", cause);
    ledger->cause_bytes = (uint32_t)strlen(text) + 1;
}

const char *ledger_cause(const struct ledger *ledger) {
    return ledger->cause_bytes > 0 ? ledger->data + ledger->note_offset + ledger->note_bytes : NULL;
}

bool ledger_may_hide_work(const struct ledger *ledger) {
    return ledger->frozen || ledger->needs_thaw ||
           now_realtime() - ledger->outlasted_realtime < USEC_PER_SEC;
}

bool ledger_is_warning_due(const struct ledger *ledger, struct warning *warning, usec_t now) {
    if (ledger->stopping == END_NONE)
        return false;
    if (warning->signal == 0) {
        const int pending = ledger->pending_warning;
        *warning = (struct warning){.signal = pending != 0 ? pending : ledger->sent_warning,
                                    .is_resumed = pending == 0};
    }
    return warning_is_round_due(warning, now);
}

int ledger_send_warning(struct ledger *ledger, struct warning *warning, const pid_t *pids,
                        size_t n_pids, usec_t now) {
    const usec_t kill_at = ledger->kill_at; /* a reclaim's warning sets none */
    warning->grace = kill_at == USEC_NEVER ? ledger->grace : kill_at - now;
    const int r = warning_send_round(warning, pids, n_pids, now);
    if (r < 0)
        return r;
    ledger->sent_warning = warning->signal;
    ledger->pending_warning = 0;
    return 0;
}
