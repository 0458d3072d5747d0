#include "agent/cluster/log/writer.h"

#include <assert.h>

#include "agent/runtime/timer.h"
#include "agent/runtime/worker.h"
#include "agent/store/transcript.h"
#include "base/clock.h"

/* Small enough that an order does not wait long behind one. */
#define SLICE_BYTES (256 * KIB)
/* What an entry costs etcd beside its slice. */
#define ENTRY_OVERHEAD_BYTES INT64_C(256)
/* A node that has missed less than this keeps its whole history. */
#define BYTES_BETWEEN_SNAPSHOTS_MIN (8 * MIB)
#define STALL_USEC (30 * USEC_PER_SEC)

struct log_writer {
    struct session *session;
    struct outbox *outbox;
    struct replica *replica;
    struct worker *worker;
    sd_event_source *stall_timer;
    int64_t next_entry;
    struct log_header header;

    struct store_batch *batch; /* NULL unless a commit waits to be transcribed */
    store_done_fn *done;
    void *userdata;

    /* The transcript under way. */
    bool is_busy;
    struct work work;
    const struct store_batch *source; /* NULL for a snapshot */
    char *text;
    size_t length;
    size_t n_sent_bytes;
    int result;
    int64_t obsolete_before; /* the entry that the log begins with once this snapshot is whole */
};

DEFINE_AUTO(struct log_writer *, log_writer_free);

static void begin_next(struct log_writer *writer);

static void on_applied(void *userdata, const struct store_result *result) {
    struct log_writer *writer = userdata;
    if (result->failure) {
        session_end(writer->session, "it cannot write its database: %s", result->failure);
        return;
    }
    timer_arm(writer->stall_timer, USEC_NEVER);
    writer->is_busy = false;
    if (!writer->header.is_snapshot)
        writer->done(writer->userdata, result);
    else if (writer->obsolete_before > 0)
        outbox_add(writer->outbox,
                   (struct outbox_change){
                       .key = log_key(writer->session, 0).text,
                       .range_end = log_key(writer->session, writer->obsolete_before).text});
    begin_next(writer);
}

static void send_slice(void *userdata, UNUSED bool was_made) {
    struct log_writer *writer = userdata;
    const size_t length = MIN(writer->length - writer->n_sent_bytes, (size_t)SLICE_BYTES);
    writer->header.is_first = writer->n_sent_bytes == 0;
    writer->header.is_last = writer->n_sent_bytes + length == writer->length;
    AUTO_FREE char *entry =
        log_entry_format(&writer->header, writer->text + writer->n_sent_bytes, length);
    if (!entry) {
        session_end_errno(writer->session, -ENOMEM);
        return;
    }
    writer->n_sent_bytes += length;
    timer_arm(writer->stall_timer, now_monotonic() + STALL_USEC);
    outbox_add(writer->outbox,
               (struct outbox_change){.key = log_key(writer->session, writer->next_entry).text,
                                      .value = entry,
                                      .done = writer->header.is_last ? NULL : send_slice,
                                      .userdata = writer});
    if (writer->header.is_last) {
        free(MOVE(writer->text));
        replica_wait(writer->replica, writer->header.term, writer->next_entry, on_applied, writer);
    }
    writer->next_entry++;
}

static void transcribe(struct work *work) {
    struct log_writer *writer = CONTAINER_OF(work, struct log_writer, work);
    AUTO(store_reader_release) struct store_reader *reader =
        store_reader_acquire(replica_store(writer->replica));
    FILE *out = open_memstream(&writer->text, &writer->length);
    if (!out) {
        writer->result = -ENOMEM;
        return;
    }
    writer->result = writer->source ? transcript_write_batch(out, writer->source, reader)
                                    : transcript_write_snapshot(out, reader);
    if (fclose(out) != 0 || !writer->text)
        writer->result = -ENOMEM;
    else if (store_reader_failure(reader))
        writer->result = -EIO;
}

static void on_transcribed(struct work *work, bool abandoned) {
    struct log_writer *writer = CONTAINER_OF(work, struct log_writer, work);
    if (abandoned)
        return;
    if (writer->result < 0) {
        session_end_errno(writer->session, writer->result);
        return;
    }
    struct log_shape *shape = &writer->header.shape;
    const int64_t size = (int64_t)writer->length + ENTRY_OVERHEAD_BYTES;
    writer->header.is_snapshot = !writer->source;
    if (writer->source) {
        store_batch_free(MOVE(writer->batch));
        shape->later_bytes += size;
    } else {
        writer->obsolete_before = shape->snapshot_entry;
        *shape = (struct log_shape){writer->next_entry, size, 0};
    }
    writer->n_sent_bytes = 0;
    send_slice(writer, true);
}

/* A snapshot is due after as many bytes of changes as the last snapshot had, so snapshots are at
 * most half of what is written. */
static bool snapshot_is_due(const struct log_shape *shape) {
    return shape->snapshot_entry == 0 ||
           shape->later_bytes >= MAX(shape->snapshot_bytes, BYTES_BETWEEN_SNAPSHOTS_MIN);
}

static void begin_next(struct log_writer *writer) {
    const bool needs_snapshot = snapshot_is_due(&writer->header.shape);
    if (writer->is_busy || (!needs_snapshot && !writer->batch))
        return;
    writer->is_busy = true;
    writer->source = needs_snapshot ? NULL : writer->batch;
    const int r = worker_submit(writer->worker, &writer->work);
    if (r < 0)
        session_end_errno(writer->session, r);
}

int log_writer_commit(struct log_writer *writer, struct store_batch *batch, store_done_fn *done,
                      void *userdata) {
    assert(!writer->batch);
    writer->batch = batch;
    writer->done = done;
    writer->userdata = userdata;
    begin_next(writer);
    return 0;
}

static int on_stalled(UNUSED sd_event_source *source, UNUSED uint64_t usec, void *userdata) {
    const struct log_writer *writer = userdata;
    session_end(writer->session, "what it wrote to etcd has not reached its database in %s",
                format_duration(STALL_USEC).text);
    return 0;
}

int log_writer_new(struct session *session, struct outbox *outbox, struct replica *replica,
                   int64_t term, struct log_writer **ret_writer) {
    AUTO(log_writer_free) struct log_writer *writer = malloc(sizeof(*writer));
    if (!writer)
        return -ENOMEM;
    *writer = (struct log_writer){
        .session = session,
        .outbox = outbox,
        .replica = replica,
        .next_entry = replica_last_entry(replica) + 1,
        .header = {.term = term,
                   .stamp = session->brief.id,
                   .shape = replica_shape(replica),
                   .n_columns = transcript_count_columns()},
        .work = {.run = transcribe, .done = on_transcribed},
    };
    int r = worker_new(session->context->event, 1, &writer->worker);
    if (r >= 0)
        r = timer_new(session->context->event, on_stalled, writer, &writer->stall_timer);
    if (r < 0)
        return r;
    *ret_writer = MOVE(writer);
    return 0;
}

void log_writer_free(struct log_writer *writer) {
    if (!writer)
        return;
    worker_free(writer->worker);
    replica_wait(writer->replica, 0, 0, NULL, NULL);
    sd_event_source_disable_unref(writer->stall_timer);
    store_batch_free(writer->batch);
    free(writer->text);
    free(writer);
}
