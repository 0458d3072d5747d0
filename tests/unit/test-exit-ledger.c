/* Reading the kernel's exit records, and crediting each to the right task once. */
#include "agent/monitor/exit-ledger.h"

#include <setjmp.h>
#include <stdarg.h>
#include <string.h>

#include <cmocka.h>

enum {
    KEEPER = 2,
    RECORD_SIZE = 416, /* of version 13 */
};

static void put(uint8_t *record, size_t offset, uint64_t value) {
    memcpy(record + offset, &value, sizeof(value));
}

static int decode(uint16_t version, size_t size, struct exit_record *ret_record) {
    /* Exactly as long as it claims to be, and misaligned, for the sanitizers to see. */
    uint8_t whole[2 * RECORD_SIZE] = {0};
    memcpy(whole, &version, sizeof(version));
    put(whole, 16, 1);      /* cpu_count */
    put(whole, 24, 7000);   /* cpu_delay_total */
    put(whole, 208, 65536); /* hiwater_vm */
    AUTO_FREE uint8_t *copy = malloc(size + 1);
    if (!copy)
        return -ENOMEM;
    memcpy(copy + 1, whole, size);
    return exit_record_decode(copy + 1, size, ret_record);
}

static void test_a_record_is_read_only_in_a_known_layout(UNUSED void **state) {
    struct exit_record record = {0};
    assert_int_equal(decode(13, RECORD_SIZE, &record), 0);
    assert_int_equal(record.figures.cpu_wait, 7);
    assert_int_equal(record.figures.peak_vmem_bytes, 64 * MIB);
    assert_int_equal(decode(20, RECORD_SIZE + 200, &record), 0);
    assert_int_equal(decode(15, RECORD_SIZE + 200, &record), -EPROTO);
    assert_int_equal(decode(1, RECORD_SIZE, &record), -EPROTO);
    for (size_t size = 0; size < 372; size++)
        assert_int_equal(decode(13, size, &record), -EPROTO);

    assert_int_equal(decode(10, 352, &record), 0);
    assert_int_equal(record.figures.peak_vmem_bytes, 64 * MIB);
    assert_int_equal(record.figures.cpu_wait, TASKSTATS_UNKNOWN);
}

struct books {
    struct exit_ledger ledger;
    struct exit_account task;
};

static int open_books(void **state) {
    static struct books books;
    exit_ledger_init(&books.ledger);
    exit_account_begin(&books.task, &books.ledger);
    *state = &books;
    return 0;
}

static int close_books(void **state) {
    struct books *books = *state;
    exit_account_end(&books->task);
    exit_ledger_clear(&books->ledger);
    return books->ledger.n_unowned == 0 ? 0 : -1;
}

static void end_thread(struct books *books, pid_t pid, pid_t parent, bool last, int64_t figure) {
    struct exit_record record = {pid, parent, last, taskstats_all_unknown};
    record.figures.cpu_wait = record.figures.peak_resident_bytes = figure;
    assert_int_equal(exit_ledger_enter(&books->ledger, &record), 0);
}

static void play_a_family(struct books *books) {
    end_thread(books, 12, 11, false, 1);
    end_thread(books, 12, 11, true, 20);
    end_thread(books, 50, 49, true, 50000); /* a stranger */
    end_thread(books, 11, 10, true, 300);
    end_thread(books, 10, KEEPER, true, 4000);
}

static void test_descendants_add_up_and_peaks_do_not(void **state) {
    struct books *books = *state;
    assert_int_equal(exit_account_add(&books->task, 10), 0);
    play_a_family(books);
    assert_int_equal(books->task.totals.cpu_wait, 4321);
    assert_int_equal(books->task.totals.peak_resident_bytes, 4000);
    assert_int_equal(books->task.totals.read_bytes, TASKSTATS_UNKNOWN);
}

static void test_processes_named_after_their_end_count_once(void **state) {
    struct books *books = *state;
    play_a_family(books);
    for (int round = 0; round < 2; round++)
        for (pid_t pid = 10; pid <= 12; pid++)
            assert_int_equal(exit_account_add(&books->task, pid), 0);
    assert_int_equal(books->task.totals.cpu_wait, 4321);
}

static void test_an_orphan_counts_if_it_was_named(void **state) {
    struct books *books = *state;
    assert_int_equal(exit_account_add(&books->task, 10), 0);
    assert_int_equal(exit_account_add(&books->task, 11), 0);
    end_thread(books, 10, KEEPER, true, 1);
    end_thread(books, 11, KEEPER, true, 20);
    assert_int_equal(books->task.totals.cpu_wait, 21);
}

static void test_a_reused_pid_brings_and_takes_nothing(void **state) {
    struct books *books = *state;
    end_thread(books, 10, KEEPER, true, 500);
    exit_account_begin(&books->task, &books->ledger);
    assert_int_equal(exit_account_add(&books->task, 10), 0);
    assert_int_equal(books->task.totals.cpu_wait, TASKSTATS_UNKNOWN);
    end_thread(books, 10, KEEPER, true, 1);
    end_thread(books, 10, 49, true, 500);
    assert_int_equal(books->task.totals.cpu_wait, 1);
}

static void test_strangers_take_bounded_room_and_push_out_no_task(void **state) {
    struct books *books = *state;
    assert_int_equal(exit_account_add(&books->task, 10), 0);
    for (pid_t pid = 100; pid < 100 + 4 * LEDGER_UNOWNED_MAX; pid += 2)
        end_thread(books, pid, pid + 1, true, 500);
    assert_in_range(books->ledger.n_unowned, 1, LEDGER_UNOWNED_MAX + 1);
    end_thread(books, 10, KEEPER, true, 1);
    assert_int_equal(books->task.totals.cpu_wait, 1);
}

#define BOOKS_TEST(test) cmocka_unit_test_setup_teardown(test, open_books, close_books)

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_a_record_is_read_only_in_a_known_layout),
        BOOKS_TEST(test_descendants_add_up_and_peaks_do_not),
        BOOKS_TEST(test_processes_named_after_their_end_count_once),
        BOOKS_TEST(test_an_orphan_counts_if_it_was_named),
        BOOKS_TEST(test_a_reused_pid_brings_and_takes_nothing),
        BOOKS_TEST(test_strangers_take_bounded_room_and_push_out_no_task),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
