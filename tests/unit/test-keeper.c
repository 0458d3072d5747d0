#include "agent/keeper/launch.h"
#include "agent/keeper/ledger.h"
#include "agent/keeper/protocol.h"
#include "agent/keeper/records.h"
#include "base/macro.h"

#include <fcntl.h>
#include <setjmp.h>
#include <signal.h>
#include <stdarg.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>

#include <cmocka.h>

/* Where the file's header has them, in every version. */
enum {
    BOOT_ID_OFFSET = 16,
    VERSION_OFFSET = 56,
};

struct state_directory {
    char path[32];
    int fd;
    struct records *records;
};

static int make_directory(void **state) {
    static struct state_directory directory;
    directory = (struct state_directory){.path = "/tmp/capsched-keeper-XXXXXX"};
    *state = &directory;
    if (!mkdtemp(directory.path))
        return -1;
    directory.fd = open(directory.path, O_PATH | O_CLOEXEC);
    return records_open(directory.fd, &directory.records);
}

static int remove_directory(void **state) {
    struct state_directory *directory = *state;
    records_close(directory->records);
    (void)unlinkat(directory->fd, RECORDS_FILE, 0);
    (void)unlinkat(directory->fd, LAST_BOOT_RECORDS_FILE, 0);
    close_fd(&directory->fd);
    return rmdir(directory->path);
}

static int reopen_with_byte(struct state_directory *directory, off_t offset, char byte) {
    records_close(MOVE(directory->records));
    AUTO_CLOSE int fd = openat(directory->fd, RECORDS_FILE, O_WRONLY | O_CLOEXEC);
    assert_int_equal(pwrite(fd, &byte, 1, offset), 1);
    return records_open(directory->fd, &directory->records);
}

static void test_only_the_first_claim_of_each_use_holds(void **state) {
    const struct state_directory *directory = *state;
    struct record *record = records_get(directory->records, 0);
    const uint32_t first_use = record_reset(record);
    assert_true(record_claim(record, first_use, 100));
    assert_true(record_claim(record, first_use, 100));
    assert_false(record_claim(record, first_use, 101));
    assert_false(record_claim(record, first_use, CLAIMANT_WITHDRAWN));

    const uint32_t second_use = record_reset(record);
    assert_false(record_claim(record, first_use, 102));
    assert_true(record_claim(record, second_use, CLAIMANT_WITHDRAWN));
    assert_false(record_claim(record, second_use, 103));
    assert_false(record_is_running(record));
}

static void test_growth_is_shared_and_has_its_disk_space(void **state) {
    const struct state_directory *directory = *state;
    AUTO(records_close) struct records *keepers = NULL;
    assert_int_equal(records_open(directory->fd, &keepers), 0);
    const uint32_t slot = records_count(keepers);
    assert_null(records_get(keepers, slot));
    assert_int_equal(records_grow(directory->records), 0);
    assert_true(record_claim(records_get(keepers, slot), 0, 100));
    assert_int_equal(record_claimant(records_get(directory->records, slot)), 100);

    struct stat status;
    assert_int_equal(fstatat(directory->fd, RECORDS_FILE, &status, 0), 0);
    assert_true(status.st_blocks * S_BLKSIZE >= status.st_size);
}

static void test_records_of_another_boot_are_dropped(void **state) {
    struct state_directory *directory = *state;
    assert_true(record_claim(records_get(directory->records, 0), 0, 100));
    assert_int_equal(reopen_with_byte(directory, VERSION_OFFSET + 1, 0), 0);
    assert_true(record_is_running(records_get(directory->records, 0)));
    assert_int_equal(reopen_with_byte(directory, BOOT_ID_OFFSET, '?'), 0);
    assert_false(record_is_running(records_get(directory->records, 0)));
}

static void test_records_of_another_version_are_refused(void **state) {
    assert_int_equal(reopen_with_byte(*state, VERSION_OFFSET + 1, 1), -EPROTONOSUPPORT);
}

static void test_a_launch_survives_encoding_and_no_part_of_it_is_taken(UNUSED void **state) {
    char *command[] = {(char[]){"echo"}, (char[]){""}, NULL};
    const gid_t groups[] = {5, 6};
    const struct launch launch = {.uid = 1000,
                                  .groups = groups,
                                  .n_groups = ARRAY_SIZE(groups),
                                  .append = true,
                                  .directory = "/work",
                                  .command = command};
    AUTO_FREE void *data = NULL;
    size_t bytes = 0;
    assert_int_equal(launch_encode(&launch, &data, &bytes), 0);
    assert_int_equal(launch_add_variable(&data, &bytes, "A=b"), 0);

    AUTO_FREE struct launch *decoded = NULL;
    for (size_t part = 0; part < bytes; part++)
        assert_int_equal(launch_decode(data, part, &decoded), -EBADMSG);
    assert_int_equal(launch_decode(data, bytes, &decoded), 0);
    assert_int_equal(decoded->uid, 1000);
    assert_memory_equal(decoded->groups, groups, sizeof groups);
    assert_true(decoded->append && !decoded->terminal);
    assert_string_equal(decoded->directory, "/work");
    assert_string_equal(decoded->output_path, "");
    assert_string_equal(decoded->command[1], "");
    assert_null(decoded->command[2]);
    assert_string_equal(decoded->environment[0], "A=b");
    assert_null(decoded->environment[1]);
}

static void test_a_message_of_another_version_is_told_from_a_broken_one(UNUSED void **state) {
    int ends[2];
    assert_int_equal(socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends), 0);
    struct keeper_message message;
    assert_int_equal(keeper_receive(ends[1], NULL, &message), -EAGAIN);
    const uint32_t versions[] = {KEEPER_PROTOCOL_VERSION + 1, KEEPER_PROTOCOL_VERSION};
    for (size_t i = 0; i < ARRAY_SIZE(versions); i++)
        assert_int_equal(write(ends[0], &versions[i], sizeof versions[i]), sizeof versions[i]);
    close_fd(&ends[0]);
    assert_int_equal(keeper_receive(ends[1], NULL, &message), -EPROTONOSUPPORT);
    assert_int_equal(keeper_receive(ends[1], NULL, &message), -EBADMSG);
    assert_int_equal(keeper_receive(ends[1], NULL, &message), -ECONNRESET);
    close_fd(&ends[1]);
}

static void test_a_booking_is_kept_by_name(UNUSED void **state) {
    char *gpus[] = {(char[]){"/dev/a"}, (char[]){"/dev/b"}, (char[]){"/dev/c"}, NULL};
    const struct resource_names before = {5, {"cpus", "memory", "vmem", "licence", "gpu"}};
    const struct resource_names after = {4, {"cpus", "memory", "vmem", "gpu"}};
    char **const files_before[RESOURCE_MAX] = {[4] = gpus};
    char **const files_after[RESOURCE_MAX] = {[3] = gpus + 1};
    const struct order order = {
        .start = &(struct order_start){.launch = &(struct job_launch){.job = NULL}},
        .booking = {.queue = "research.vision",
                    .resources = {{1500, GIB, 0, 1000, 2000}},
                    .devices = {{[4] = 6}}}};
    struct ledger ledger = {0};
    assert_int_equal(ledger_write(&ledger, &order, &before, files_before), 0);
    const struct attempt_booking booking = ledger_booking(&ledger, &after, files_after);
    const struct resources expected = {{1500, GIB, 0, 2000}};
    assert_string_equal(booking.queue, "research.vision");
    assert_memory_equal(&booking.resources, &expected, sizeof expected);
    assert_int_equal(booking.devices.mask[3], 3);
}

static void test_frozen_time_does_not_count_toward_the_time_limit(UNUSED void **state) {
    struct ledger ledger = {.time_limit = 100, .time_limit_at = 100};
    ledger_set_frozen(&ledger, true, 30);
    ledger_set_frozen(&ledger, true, 60);
    ledger_set_frozen(&ledger, false, 500);
    assert_int_equal(ledger.time_limit_at, 570);
}

static void test_a_stop_keeps_its_reason_and_its_kill_only_comes_sooner(UNUSED void **state) {
    struct ledger ledger = {.time_limit = USEC_NEVER, .frozen = true};
    ledger_stop(&ledger, END_RECLAIMED, SIGTERM, 100, 0);
    ledger_stop(&ledger, END_TIMEOUT, SIGUSR1, 200, 0);
    assert_false(ledger.frozen);
    assert_int_equal(ledger.stopping, END_RECLAIMED);
    assert_int_equal(ledger.kill_at, 100);
    ledger_stop(&ledger, END_CANCELLED, SIGUSR1, 50, 0);
    assert_int_equal(ledger.stopping, END_CANCELLED);
    assert_int_equal(ledger.kill_at, 50);
    assert_int_equal(ledger.pending_warning, SIGTERM);
}

#define IN_DIRECTORY(test) cmocka_unit_test_setup_teardown(test, make_directory, remove_directory)

int main(void) {
    const struct CMUnitTest tests[] = {
        IN_DIRECTORY(test_only_the_first_claim_of_each_use_holds),
        IN_DIRECTORY(test_growth_is_shared_and_has_its_disk_space),
        IN_DIRECTORY(test_records_of_another_boot_are_dropped),
        IN_DIRECTORY(test_records_of_another_version_are_refused),
        cmocka_unit_test(test_a_launch_survives_encoding_and_no_part_of_it_is_taken),
        cmocka_unit_test(test_a_message_of_another_version_is_told_from_a_broken_one),
        cmocka_unit_test(test_a_booking_is_kept_by_name),
        cmocka_unit_test(test_frozen_time_does_not_count_toward_the_time_limit),
        cmocka_unit_test(test_a_stop_keeps_its_reason_and_its_kill_only_comes_sooner),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
