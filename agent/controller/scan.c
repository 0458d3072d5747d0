#include "agent/controller/scan.h"

#include "base/macro.h"

#include <malloc.h>

enum {
    ROWS_AT_ONCE = 1024,
    BYTES_AT_ONCE = 512 * 1024,
};

/* The thread and the loop take turns, so neither needs a lock. */
struct scan {
    struct worker *worker;
    struct work work;
    struct controller *controller;
    struct store_reader *reader;
    const struct scan_step *step; /* NULL once it is done */
    const struct scan_step *end;
    struct store_cursor cursor; /* without a reader until the step has begun */
    int result;
    scan_done_fn *done;
    size_t n_rows;
    struct {
        const struct scan_step *step;
        void *row;
    } rows[ROWS_AT_ONCE];
};

static bool has_more(const struct scan *scan) {
    return scan->step < scan->end && scan->result == 0 && !store_reader_failure(scan->reader);
}

static void read_rows(struct work *work) {
    struct scan *scan = CONTAINER_OF(work, struct scan, work);
    if (!scan->reader)
        scan->reader = store_reader_acquire(scan->controller->store);
    size_t n_bytes = 0;
    while (has_more(scan) && scan->n_rows < ROWS_AT_ONCE && n_bytes < BYTES_AT_ONCE) {
        union any_row row;
        if (!scan->cursor.reader)
            scan->cursor = scan->step->select(scan->reader);
        if (!store_next(&scan->cursor, &row)) {
            store_cursor_end_cleanup(&scan->cursor);
            scan->cursor.reader = NULL;
            scan->step++;
            continue;
        }
        void *copy = store_copy_row(&scan->cursor, &row);
        if (!copy) {
            scan->result = -ENOMEM;
            return;
        }
        n_bytes += malloc_usable_size(copy);
        scan->rows[scan->n_rows].step = scan->step;
        scan->rows[scan->n_rows++].row = copy;
    }
}

static void end_reading(struct scan *scan) {
    store_cursor_end_cleanup(&scan->cursor);
    store_reader_release(MOVE(scan->reader));
}

static void take_rows(struct work *work, bool abandoned) {
    struct scan *scan = CONTAINER_OF(work, struct scan, work);
    for (size_t i = 0; i < scan->n_rows; i++) {
        if (scan->result == 0 && !abandoned)
            scan->result = scan->rows[i].step->take(scan->controller, scan->rows[i].row);
        free(scan->rows[i].row);
    }
    scan->n_rows = 0;
    if (abandoned)
        return;
    if (has_more(scan)) {
        if (scan->worker)
            (void)worker_submit(scan->worker, work); /* cannot fail, since it has a thread */
        return;
    }
    scan->step = NULL;
    scan->done(scan->controller, scan->result, store_reader_failure(scan->reader));
    end_reading(scan);
}

int scan_new(struct controller *controller, bool blocks, const struct scan_step *steps,
             size_t n_steps, scan_done_fn *done, struct scan **ret_scan) {
    struct scan *scan = malloc(sizeof(*scan));
    if (!scan)
        return -ENOMEM;
    *scan = (struct scan){.work = {.run = read_rows, .done = take_rows},
                          .controller = controller,
                          .step = steps,
                          .end = steps + n_steps,
                          .done = done};
    *ret_scan = scan;
    if (!blocks) {
        const int r = worker_new(controller->event, 1, &scan->worker);
        return r < 0 ? r : worker_submit(scan->worker, &scan->work);
    }
    while (scan->step) {
        read_rows(&scan->work);
        take_rows(&scan->work, false);
    }
    return 0;
}

void scan_free(struct scan *scan) {
    if (!scan)
        return;
    worker_free(scan->worker);
    end_reading(scan);
    free(scan);
}
