#include "agent/keeper/records.h"

#include "base/clock.h"
#include "base/file.h"
#include "base/macro.h"

#include <fcntl.h>
#include <linux/fs.h>
#include <signal.h>
#include <string.h>
#include <sys/file.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/sendfile.h>
#include <sys/stat.h>

#define RECORDS_MAGIC "capsched records"

enum {
    HEADER_BYTES = 4096,
    /* Few, because the agent reads every record as it starts, which makes them all resident. */
    FIRST_RECORDS = 16,
    GROWTH_RECORDS_MAX = 128,
    BOOT_ID_BYTES = 40,
};

/* All of it is mapped from the start, so that growth moves nothing. */
#define MAPPING_BYTES (HEADER_BYTES + (size_t)RECORDS_MAX * RECORD_BYTES)

/* The members up to `count` must stay the same in every version. */
struct header {
    char magic[sizeof RECORDS_MAGIC - 1];
    char boot_id[BOOT_ID_BYTES];
    uint32_t version;
    _Atomic uint32_t count;
    struct fence fence;
    _Atomic usec_t alive_realtime;
    _Atomic bool is_shutting_down;
};

_Static_assert(sizeof(struct header) <= HEADER_BYTES, "the records follow it");

struct records {
    int fd;
    struct header *header;
};

static off_t file_bytes(uint32_t count) {
    return HEADER_BYTES + (off_t)count * RECORD_BYTES;
}

/* A copy-on-write file system would need new space for each store. Works on an empty file. */
static void ask_for_writes_in_place(int fd) {
    int flags = 0;
    if (ioctl(fd, FS_IOC_GETFLAGS, &flags) < 0)
        return;
    flags |= FS_NOCOW_FL;
    (void)ioctl(fd, FS_IOC_SETFLAGS, &flags);
}

static int start_afresh(int fd, const struct header *header) {
    if (ftruncate(fd, 0) < 0)
        return -errno;
    ask_for_writes_in_place(fd);
    const int error = posix_fallocate(fd, 0, file_bytes(header->count));
    if (error != 0)
        return -error;
    return pwrite(fd, header, sizeof *header, 0) < 0 ? -errno : 0;
}

/* This copy only makes the accounts more exact, so a failure must not keep tasks from running. */
static void keep_last_boot(int state_fd, int fd, off_t bytes) {
    (void)unlinkat(state_fd, LAST_BOOT_RECORDS_FILE, 0);
    AUTO_CLOSE int copy_fd =
        openat(state_fd, LAST_BOOT_RECORDS_FILE, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    if (copy_fd >= 0 && sendfile(copy_fd, fd, &(off_t){0}, (size_t)bytes) != bytes)
        (void)unlinkat(state_fd, LAST_BOOT_RECORDS_FILE, 0);
}

static int check_header(const struct header *header, off_t size_bytes) {
    if (header->version != RECORDS_VERSION)
        return -EPROTONOSUPPORT;
    const uint32_t count = header->count;
    return count == 0 || count > RECORDS_MAX || size_bytes < file_bytes(count) ? -EUCLEAN : 0;
}

static int prepare_file(int state_fd, int fd) {
    struct header fresh = {.version = RECORDS_VERSION, .count = FIRST_RECORDS};
    memcpy(fresh.magic, RECORDS_MAGIC, sizeof fresh.magic);
    const ssize_t length = file_read_into(AT_FDCWD, "/proc/sys/kernel/random/boot_id",
                                          fresh.boot_id, sizeof fresh.boot_id);
    if (length < 0)
        return (int)length;

    struct header found = {0};
    struct stat status;
    if (pread(fd, &found, sizeof found, 0) < 0 || fstat(fd, &status) < 0)
        return -errno;
    if (memcmp(found.magic, fresh.magic, sizeof found.magic) != 0)
        return start_afresh(fd, &fresh);
    if (memcmp(found.boot_id, fresh.boot_id, sizeof found.boot_id) == 0)
        return check_header(&found, status.st_size);
    keep_last_boot(state_fd, fd, status.st_size);
    return start_afresh(fd, &fresh);
}

static int map_file(struct records *records, int protection) {
    void *mapping = mmap(NULL, MAPPING_BYTES, protection, MAP_SHARED, records->fd, 0);
    if (mapping == MAP_FAILED)
        return -errno;
    (void)madvise(mapping, MAPPING_BYTES, MADV_RANDOM);
    records->header = mapping;
    return 0;
}

int records_open(int state_fd, struct records **ret_records) {
    AUTO(records_close) struct records *records = calloc(1, sizeof *records);
    if (!records)
        return -ENOMEM;
    records->fd = openat(state_fd, RECORDS_FILE, O_RDWR | O_CREAT | O_CLOEXEC | O_NOFOLLOW, 0600);
    if (records->fd < 0 || TEMP_FAILURE_RETRY(flock(records->fd, LOCK_EX)) < 0)
        return -errno;
    int r = prepare_file(state_fd, records->fd);
    (void)flock(records->fd, LOCK_UN);
    if (r == 0)
        r = map_file(records, PROT_READ | PROT_WRITE);
    if (r == 0)
        *ret_records = MOVE(records);
    return r;
}

int records_open_last_boot(int state_fd, struct records **ret_records) {
    AUTO(records_close) struct records *records = calloc(1, sizeof *records);
    if (!records)
        return -ENOMEM;
    struct header found = {0};
    struct stat status;
    records->fd = openat(state_fd, LAST_BOOT_RECORDS_FILE, O_RDONLY | O_CLOEXEC | O_NOFOLLOW);
    if (records->fd < 0 || pread(records->fd, &found, sizeof found, 0) < 0 ||
        fstat(records->fd, &status) < 0)
        return -errno;
    int r = check_header(&found, status.st_size);
    if (r == 0)
        r = map_file(records, PROT_READ);
    if (r == 0)
        *ret_records = MOVE(records);
    return r;
}

void records_close(struct records *records) {
    if (!records)
        return;
    if (records->header)
        (void)munmap(records->header, MAPPING_BYTES);
    close_fd(&records->fd);
    free(records);
}

struct fence *records_fence(const struct records *records) {
    return &records->header->fence;
}

uint32_t records_count(const struct records *records) {
    return records->header->count;
}

struct record *records_get(const struct records *records, uint32_t slot) {
    if (slot >= records_count(records))
        return NULL;
    return (struct record *)(void *)((char *)records->header + file_bytes(slot));
}

int records_grow(struct records *records) {
    const uint32_t count = records_count(records);
    const uint32_t growth = MIN(count, (uint32_t)GROWTH_RECORDS_MAX);
    if (count + growth > RECORDS_MAX)
        return -EUSERS;
    const int error = posix_fallocate(records->fd, file_bytes(count), (off_t)growth * RECORD_BYTES);
    if (error != 0)
        return -error;
    records->header->count = count + growth;
    return 0;
}

void records_note_alive(const struct records *records) {
    records->header->alive_realtime = now_realtime();
}

usec_t records_alive_realtime(const struct records *records) {
    return records->header->alive_realtime;
}

void records_set_shutting_down(const struct records *records, bool is_shutting_down) {
    records->header->is_shutting_down = is_shutting_down;
}

bool records_is_shutting_down(const struct records *records) {
    return records->header->is_shutting_down;
}

void records_mark_lost(const struct records *records) {
    for (uint32_t slot = 0; slot < records_count(records); slot++) {
        struct record *record = records_get(records, slot);
        if (!record_is_running(record))
            continue;
        record->end.realtime = records_alive_realtime(records);
        record->state = PROCESS_LOST;
    }
}

static uint64_t claim_of(uint32_t serial, pid_t claimant) {
    return (uint64_t)serial << 32 | (uint32_t)claimant;
}

uint32_t record_reset(struct record *record) {
    const uint32_t serial = record_serial(record) + 1;
    const size_t kept_bytes = offsetof(struct record, contained);
    record->claim = claim_of(serial, CLAIMANT_NONE);
    memset((char *)record + kept_bytes, 0, sizeof *record - kept_bytes);
    return serial;
}

uint32_t record_serial(const struct record *record) {
    return (uint32_t)(record->claim >> 32);
}

pid_t record_claimant(const struct record *record) {
    return (pid_t)(uint32_t)record->claim;
}

bool record_claim(struct record *record, uint32_t serial, pid_t claimant) {
    uint64_t found = claim_of(serial, CLAIMANT_NONE);
    const uint64_t wanted = claim_of(serial, claimant);
    return atomic_compare_exchange_strong(&record->claim, &found, wanted) || found == wanted;
}

/* A step's launcher passes on a queued signal, and not one that was sent to all processes. */
void record_signal_command(const struct record *record, int signal) {
    const pid_t leader = record_claimant(record);
    const pid_t command = record->command_group;
    if (command <= 0)
        (void)sigqueue(leader, signal, (union sigval){0});
    else if (getsid(command) == leader)
        (void)sigqueue(command, signal, (union sigval){0});
}

void record_signal_group(const struct record *record, int signal) {
    const pid_t leader = record_claimant(record);
    const pid_t group = record->command_group;
    (void)kill(-leader, signal);
    /* Once the command is reaped, its ID may be anyone's. */
    if (group > 0 && getsid(group) == leader)
        (void)kill(-group, signal);
}
