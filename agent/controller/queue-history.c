#include "agent/controller/queue-history.h"

#include "agent/controller/private.h"
#include "base/clock.h"

#define PUT_EVERY_USEC (60 * USEC_PER_SEC)
#define CLOCK_TOLERANCE_USEC (2 * USEC_PER_SEC)

enum {
    FORMAT_SAMPLES = 2
};

struct queue_history {
    struct history *samples;
    usec_t clock_offset;  /* from the monotonic clock to the wall clock */
    usec_t put_due;       /* monotonic */
    uint64_t put_version; /* 0, or that in the batch under way */
    uint64_t saved_version;
};

int queue_history_new(struct controller *controller) {
    struct queue_history *history = malloc(sizeof(*history));
    if (!history)
        return -ENOMEM;
    *history = (struct queue_history){.samples = history_new(),
                                      .clock_offset = now_realtime() - now_monotonic(),
                                      .put_due = now_monotonic() + PUT_EVERY_USEC};
    controller->queue_history = history;
    return history->samples ? 0 : -ENOMEM;
}

void queue_history_free(struct queue_history *history) {
    if (history)
        history_free(history->samples);
    free(history);
}

/* Lengths go by the monotonic clock, so neither setting the other nor sleeping counts as use. */
static usec_t catch_up(const struct controller *controller) {
    struct queue_history *history = controller->queue_history;
    const usec_t now = now_monotonic();
    const usec_t offset = now_realtime() - now;
    if (llabs(offset - history->clock_offset) > CLOCK_TOLERANCE_USEC) {
        history_interrupt(history->samples, now + history->clock_offset);
        history->clock_offset = offset;
    }
    if (controller->has_recovered)
        history_follow(history->samples, controller->sched, now + history->clock_offset);
    return now + history->clock_offset;
}

void queue_history_follow(struct controller *controller) {
    (void)catch_up(controller);
}

void queue_history_count(struct controller *controller, const char *queue,
                         enum sampled_event event) {
    history_count(controller->queue_history->samples, queue, event, catch_up(controller));
}

int queue_history_visit(struct controller *controller, history_visitor *visit, void *userdata) {
    return history_visit(controller->queue_history->samples, catch_up(controller), 0, visit,
                         userdata);
}

static int put_sample(const char *path, size_t step, const struct sample *sample, void *batch) {
    const struct sample_row row = sample_to_row(path, step, sample);
    return store_batch_put(batch, TABLE_SAMPLES, &row);
}

int queue_history_put(const struct controller *controller, struct store_batch *batch, bool is_all) {
    struct queue_history *history = controller->queue_history;
    if (!is_all && (now_monotonic() < history->put_due ||
                    history_version(history->samples) == history->saved_version))
        return 0;
    history->put_due = now_monotonic() + PUT_EVERY_USEC;
    const usec_t now = catch_up(controller);
    /* While a node of the first release is in the cluster, memory holds the whole history. */
    if (controller->options->require_format &&
        controller->options->require_format(controller->userdata, FORMAT_SAMPLES)) {
        history_forget(history->samples, 0, now - controller->config->keep_history);
        return 0;
    }
    const int r = history_visit(history->samples, now, is_all ? 0 : history->saved_version,
                                put_sample, batch);
    history->put_version = history_version(history->samples);
    return r;
}

void queue_history_note_commit(struct controller *controller, bool is_saved) {
    struct queue_history *history = controller->queue_history;
    if (is_saved && history->put_version > 0) {
        history->saved_version = history->put_version;
        history_forget(history->samples, history->saved_version, 0);
    }
    history->put_version = 0;
}
