#include "systemd/journal.h"

#include "base/array.h"
#include "base/file.h"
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
    /* Some 20,000 entries. Beyond that they are dropped and counted: the history is in the
     * database. */
    BACKLOG_MAX_BYTES = 8 * 1024 * 1024,
};

/* The thread pauses between writes, since waking for every line would cost more than writing it. */
#define GATHER_USEC 10000

/* Entries, one after another: for the journal "FIELD=value" lines and an empty one, and for
 * standard error the finished line. */
struct backlog {
    char *text;
    size_t size;
    size_t capacity;
};

static struct {
    pthread_mutex_t mutex;
    pthread_cond_t has_entries;
    pthread_t thread;
    struct backlog backlog;
    size_t n_dropped;
    bool threaded;
    bool to_journal;
} logger = {.mutex = PTHREAD_MUTEX_INITIALIZER, .has_entries = PTHREAD_COND_INITIALIZER};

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

static void write_backlog(const struct backlog *backlog) {
    if (!logger.to_journal) {
        (void)file_write_all(STDERR_FILENO, backlog->text, backlog->size);
        return;
    }
    struct iovec fields[FIELDS_MAX];
    int count = 0;
    for (size_t offset = 0; offset < backlog->size;) {
        char *line = backlog->text + offset;
        const size_t length = (size_t)((char *)rawmemchr(line, '\n') - line);
        if (length > 0 && count < FIELDS_MAX)
            fields[count++] = (struct iovec){line, length};
        if (length == 0) {
            (void)sd_journal_sendv(fields, count);
            count = 0;
        }
        offset += length + 1;
    }
}

static void *thread_main(UNUSED void *userdata) {
    for (bool is_open = true; is_open;) {
        pthread_mutex_lock(&logger.mutex);
        while (logger.threaded && logger.backlog.size == 0)
            pthread_cond_wait(&logger.has_entries, &logger.mutex);
        const struct backlog backlog = logger.backlog;
        const size_t n_dropped = logger.n_dropped;
        logger.backlog = (struct backlog){0};
        logger.n_dropped = 0;
        is_open = logger.threaded;
        pthread_mutex_unlock(&logger.mutex);

        write_backlog(&backlog);
        free(backlog.text);
        if (n_dropped > 0)
            log_message(LOG_WARNING, "Dropped %zu messages: the log could not keep up.", n_dropped);
        if (is_open)
            (void)usleep(GATHER_USEC);
    }
    return NULL;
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

/* Does nothing for a NULL value. */
static bool add_line(struct backlog *backlog, const char *prefix, const char *value) {
    if (!value)
        return true;
    AUTO_FREE char *escaped = text_escape(value);
    if (!escaped || ARRAY_RESERVE(backlog->text, backlog->capacity,
                                  backlog->size + strlen(prefix) + strlen(escaped) + 2) < 0)
        return false;
    char *end = stpcpy(stpcpy(backlog->text + backlog->size, prefix), escaped);
    *end++ = '\n';
    backlog->size = (size_t)(end - backlog->text);
    return true;
}

static bool add_number(struct backlog *backlog, const char *prefix, int64_t number) {
    char text[24];
    (void)snprintf(text, sizeof(text), "%" PRId64, number);
    return add_line(backlog, prefix, text);
}

static bool add_fields(struct backlog *backlog, const struct log_fields *fields) {
    return (fields->job == 0 || add_number(backlog, "CAPSCHED_JOB=", fields->job)) &&
           (!fields->has_task || add_number(backlog, "CAPSCHED_TASK=", fields->task)) &&
           add_line(backlog, "CAPSCHED_QUEUE=", fields->queue) &&
           add_line(backlog, "CAPSCHED_USER=", fields->user) &&
           add_line(backlog, "CAPSCHED_NODE=", fields->node) &&
           add_line(backlog, "CAPSCHED_REASON=", fields->reason);
}

static bool add_entry(struct backlog *backlog, int priority, const struct event_description *event,
                      const struct log_fields *fields, const char *message) {
    if (!logger.to_journal)
        return add_line(backlog, "capschedd: ", message);
    return add_line(backlog, "MESSAGE=", message) && add_number(backlog, "PRIORITY=", priority) &&
           add_line(backlog, "SYSLOG_IDENTIFIER=", "capschedd") &&
           (!event || (add_line(backlog, "MESSAGE_ID=", event->message_id) &&
                       add_line(backlog, "CAPSCHED_EVENT=", event->name))) &&
           (!fields || add_fields(backlog, fields)) && add_line(backlog, "", "");
}

static void emit(int priority, const struct event_description *event,
                 const struct log_fields *fields, const char *message) {
    struct backlog *backlog = &logger.backlog;
    pthread_mutex_lock(&logger.mutex);
    const size_t size_before = backlog->size;
    if (size_before > BACKLOG_MAX_BYTES || !add_entry(backlog, priority, event, fields, message)) {
        backlog->size = size_before;
        logger.n_dropped++;
    }
    if (!logger.threaded) {
        write_backlog(backlog);
        free(backlog->text);
        *backlog = (struct backlog){0};
    }
    pthread_mutex_unlock(&logger.mutex);
    pthread_cond_signal(&logger.has_entries);
}

void log_event(enum log_event event, const struct log_fields *fields, const char *format, ...) {
    const struct event_description *description = &event_descriptions[event];
    va_list arguments;
    va_start(arguments, format);
    AUTO_FREE char *message = text_vformat(format, arguments);
    va_end(arguments);
    emit(description->priority, description, fields, message ? message : description->name);
}

void log_message(int priority, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    AUTO_FREE char *message = text_vformat(format, arguments);
    va_end(arguments);
    emit(priority, NULL, NULL, message ? message : format);
}

int log_errno(int error, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    AUTO_FREE char *message = text_vformat(format, arguments);
    va_end(arguments);
    log_message(LOG_ERR, "%s: %s", message ? message : format, strerror(-error));
    return error;
}
