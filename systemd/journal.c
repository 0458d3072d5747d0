#include "systemd/journal.h"

#include "base/cleanup.h"
#include "base/file.h"
#include "base/list.h"
#include "base/text.h"

#include <inttypes.h>
#include <pthread.h>
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <sys/stat.h>
#include <sys/uio.h>

#define SD_JOURNAL_SUPPRESS_LOCATION
#include <systemd/sd-journal.h>

enum {
    FIELDS_MAX = 12,
    /* Some 20,000 entries. Past it they are dropped and counted: the history is in the database. */
    BACKLOG_MAX_BYTES = 8 * 1024 * 1024,
};

/* For the journal, "FIELD=value" lines; for standard error, the finished line. */
struct entry {
    struct list link;
    size_t size;
    char text[];
};

static struct {
    pthread_mutex_t mutex;
    pthread_cond_t has_entries;
    pthread_t thread;
    struct list backlog;
    size_t backlog_bytes;
    size_t n_dropped;
    bool threaded;
    bool to_journal;
} logger = {
    .mutex = PTHREAD_MUTEX_INITIALIZER,
    .has_entries = PTHREAD_COND_INITIALIZER,
    .backlog = {&logger.backlog, &logger.backlog},
};

/* $JOURNAL_STREAM is inherited, so it counts only if it names what standard error really is. */
static bool stderr_is_journal(void) {
    const char *stream = getenv("JOURNAL_STREAM");
    struct stat status;
    char expected[64];
    if (!stream || fstat(STDERR_FILENO, &status) < 0)
        return false;
    (void)snprintf(expected, sizeof(expected), "%ju:%ju", (uintmax_t)status.st_dev,
                   (uintmax_t)status.st_ino);
    return text_equal(stream, expected);
}

static void write_entry(char *text, size_t size) {
    if (!logger.to_journal) {
        (void)file_write_all(STDERR_FILENO, text, size);
        return;
    }
    struct iovec fields[FIELDS_MAX];
    int count = 0;
    for (char *end; count < FIELDS_MAX && (end = memchr(text, '\n', size)); text = end + 1) {
        fields[count++] = (struct iovec){text, (size_t)(end - text)};
        size -= (size_t)(end - text) + 1;
    }
    (void)sd_journal_sendv(fields, count);
}

static void *thread_main(UNUSED void *userdata) {
    for (;;) {
        struct list entries;
        list_init(&entries);
        pthread_mutex_lock(&logger.mutex);
        while (logger.threaded && list_is_empty(&logger.backlog))
            pthread_cond_wait(&logger.has_entries, &logger.mutex);
        list_splice(&entries, &logger.backlog);
        const size_t n_dropped = logger.n_dropped;
        logger.backlog_bytes = logger.n_dropped = 0;
        pthread_mutex_unlock(&logger.mutex);

        if (list_is_empty(&entries))
            return NULL;
        LIST_FOREACH (struct entry, entry, &entries, link) {
            write_entry(entry->text, entry->size);
            free(entry);
        }
        if (n_dropped > 0)
            log_message(LOG_WARNING, "Dropped %zu messages: the log could not keep up.", n_dropped);
    }
}

static void enqueue(char *text, size_t size) {
    pthread_mutex_lock(&logger.mutex);
    const bool threaded = logger.threaded;
    if (threaded) {
        struct entry *entry =
            logger.backlog_bytes < BACKLOG_MAX_BYTES ? malloc(sizeof(*entry) + size) : NULL;
        if (entry) {
            entry->size = size;
            memcpy(entry->text, text, size);
            list_append(&logger.backlog, &entry->link);
            logger.backlog_bytes += size;
        } else {
            logger.n_dropped++;
        }
    }
    pthread_mutex_unlock(&logger.mutex);
    if (threaded)
        pthread_cond_signal(&logger.has_entries);
    else
        write_entry(text, size);
}

void log_open(void) {
    sigset_t all_signals;
    sigset_t saved_mask;
    logger.to_journal = stderr_is_journal();
    sigfillset(&all_signals);
    pthread_sigmask(SIG_SETMASK, &all_signals, &saved_mask);
    pthread_mutex_lock(&logger.mutex);
    logger.threaded = pthread_create(&logger.thread, NULL, thread_main, NULL) == 0;
    pthread_mutex_unlock(&logger.mutex);
    pthread_sigmask(SIG_SETMASK, &saved_mask, NULL);
}

void log_close(void) {
    pthread_mutex_lock(&logger.mutex);
    const bool threaded = logger.threaded;
    logger.threaded = false;
    pthread_mutex_unlock(&logger.mutex);
    pthread_cond_signal(&logger.has_entries);
    if (threaded)
        pthread_join(logger.thread, NULL);
}

static void print_escaped(FILE *out, const char *prefix, const char *value) {
    AUTO_FREE char *escaped = value ? text_escape(value) : NULL;
    if (escaped)
        (void)fprintf(out, "%s%s\n", prefix, escaped);
}

static void print_fields(FILE *out, const struct log_fields *fields) {
    if (fields->job != 0)
        (void)fprintf(out, "CAPSCHED_JOB=%" PRId64 "\n", fields->job);
    if (fields->has_task)
        (void)fprintf(out, "CAPSCHED_TASK=%" PRIu32 "\n", fields->task);
    print_escaped(out, "CAPSCHED_QUEUE=", fields->queue);
    print_escaped(out, "CAPSCHED_USER=", fields->user);
    print_escaped(out, "CAPSCHED_NODE=", fields->node);
    print_escaped(out, "CAPSCHED_REASON=", fields->reason);
}

static void emit(int priority, const struct event_description *event,
                 const struct log_fields *fields, const char *message) {
    AUTO_FREE char *text = NULL;
    size_t size = 0;
    FILE *out = open_memstream(&text, &size);
    if (!out)
        return;
    if (logger.to_journal) {
        print_escaped(out, "MESSAGE=", message);
        (void)fprintf(out, "PRIORITY=%d\nSYSLOG_IDENTIFIER=capschedd\n", priority);
        if (event)
            (void)fprintf(out, "MESSAGE_ID=%s\nCAPSCHED_EVENT=%s\n", event->message_id,
                          event->name);
        if (fields)
            print_fields(out, fields);
    } else {
        print_escaped(out, "capschedd: ", message);
    }
    if (fclose(out) == 0 && text)
        enqueue(text, size);
}

__attribute__((format(printf, 1, 0))) static char *format_message(const char *format,
                                                                  va_list arguments) {
    char *message;
    return vasprintf(&message, format, arguments) < 0 ? NULL : message;
}

void log_event(enum log_event event, const struct log_fields *fields, const char *format, ...) {
    const struct event_description *description = &event_descriptions[event];
    va_list arguments;
    va_start(arguments, format);
    AUTO_FREE char *message = format_message(format, arguments);
    va_end(arguments);
    emit(description->priority, description, fields, message ? message : description->name);
}

void log_message(int priority, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    AUTO_FREE char *message = format_message(format, arguments);
    va_end(arguments);
    emit(priority, NULL, NULL, message ? message : format);
}

int log_errno(int error, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    AUTO_FREE char *message = format_message(format, arguments);
    va_end(arguments);
    log_message(LOG_ERR, "%s: %s", message ? message : format, strerror(-error));
    return error;
}
