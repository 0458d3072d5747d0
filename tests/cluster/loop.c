/* Time, chance and threads. The part of sd-event that the agent uses is defined here, so that the
 * clock can jump to whatever is due next on any loop. If the agent comes to use another of
 * sd-event's functions, add it here: the library's own would misread these structs. */
#include "agent/runtime/worker.h"
#include "base/hash.h"
#include "systemd/journal.h"
#include "tests/cluster/world.h"

#include <poll.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <systemd/sd-id128.h>

#define REALTIME_AT_START SECONDS(INT64_C(1800000000))

enum {
    /* A world takes some tens of thousands. */
    STEPS_MAX = 3000000,
    SOCKETS_MAX = 256,
};

sd_event outside = {.name = "-"};
static sd_event *current = &outside;

void enter(sd_event *loop) {
    current = loop;
}

/* ---- Chance ---- */

static uint64_t random_bits(void) {
    static uint64_t n_drawn;
    return hash_u64(hash_u64(world.seed) + ++n_drawn);
}

int64_t random_between(int64_t least, int64_t most) {
    return least + (int64_t)(random_bits() % (uint64_t)(most - least + 1));
}

bool chance(int permille) {
    return random_between(0, 999) < permille;
}

bool fault_chance(int permille) {
    return world.now < world.faults_until && chance(permille);
}

/* ---- Memory and the log ---- */

void *keep(size_t size) {
    static struct list kept = {&kept, &kept};
    struct list *link = calloc(1, sizeof(*link) + size);
    MUST(link);
    list_append(&kept, link);
    return link + 1;
}

char *keep_text(const char *text) {
    return text ? memcpy(keep(strlen(text) + 1), text, strlen(text)) : NULL;
}

void add_to_digest(const char *text) {
    world.tally.digest = hash_u64(world.tally.digest + (uint64_t)world.now) ^ hash_string(text);
}

static void print_line(bool is_wanted, const char *format, va_list arguments)
    __attribute__((format(printf, 2, 0)));

static void print_line(bool is_wanted, const char *format, va_list arguments) {
    if (!is_wanted)
        return;
    printf("%10.6f %-5s ", (double)world.now / USEC_PER_SEC, current->name);
    vprintf(format, arguments);
    putchar('\n');
}

#define PRINT_LINE(is_wanted, format)                                                              \
    do {                                                                                           \
        va_list arguments;                                                                         \
        va_start(arguments, format);                                                               \
        print_line(is_wanted, format, arguments);                                                  \
        va_end(arguments);                                                                         \
    } while (0)

void trace(const char *format, ...) {
    PRINT_LINE(world.is_verbose, format);
}

void fail(const char *format, ...) {
    PRINT_LINE(true, format);
    _exit(EXIT_FAILURE);
}

void log_event(UNUSED enum log_event event, UNUSED const struct log_fields *fields,
               const char *format, ...) {
    PRINT_LINE(world.is_verbose, format);
}

void log_message(UNUSED int priority, const char *format, ...) {
    PRINT_LINE(world.is_verbose, format);
}

/* No fault in a world makes a system call fail. */
int log_errno(int error, const char *format, ...) {
    PRINT_LINE(true, format);
    fail("The agent has logged that error: %s", strerror(-error));
}

/* ---- What the linker's --wrap sends here ---- */

/* NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */
int __wrap_clock_gettime(clockid_t clock, struct timespec *ret_time);
int __wrap_sd_id128_randomize(sd_id128_t *ret_id);
int __wrap_inotify_init1(int flags);
int __wrap_socket(int domain, int type, int protocol);
int __real_socket(int domain, int type, int protocol);

int __wrap_clock_gettime(clockid_t clock, struct timespec *ret_time) {
    const usec_t now =
        world.now + (clock == CLOCK_REALTIME ? REALTIME_AT_START : current->clock_offset);
    *ret_time = (struct timespec){now / USEC_PER_SEC, now % USEC_PER_SEC * 1000};
    return 0;
}

int __wrap_sd_id128_randomize(sd_id128_t *ret_id) {
    for (size_t i = 0; i < ARRAY_SIZE(ret_id->qwords); i++)
        ret_id->qwords[i] = random_bits();
    return 0;
}

/* These two keep news of the real machine's devices out of the world. */
int __wrap_inotify_init1(UNUSED int flags) {
    errno = ENOSYS;
    return -1;
}

int __wrap_socket(int domain, int type, int protocol) {
    if (domain == AF_UNIX)
        return __real_socket(domain, type, protocol);
    errno = EAFNOSUPPORT;
    return -1;
}
/* NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */

/* ---- The loops ---- */

struct sd_event_source {
    struct list link; /* on `enabled`, while it is */
    sd_event *loop;
    int mode;
    int64_t priority;
    usec_t due;
    void *userdata;
    /* It has one of these. */
    void (*on_later)(void *userdata);
    sd_event_handler_t on_defer;
    sd_event_time_handler_t on_time;
    sd_event_io_handler_t on_io;
    uint64_t time; /* on its loop's clock */
    struct pollfd io;
};

static struct list enabled = {&enabled, &enabled};

/* NOLINTBEGIN(readability-inconsistent-declaration-parameter-name) */
int sd_event_source_set_enabled(sd_event_source *source, int mode) {
    if (!source)
        return -EINVAL;
    source->mode = mode;
    list_remove(&source->link);
    if (mode != SD_EVENT_OFF)
        list_append(&enabled, &source->link);
    if (source->on_io || source->time >= (uint64_t)USEC_NEVER)
        source->due = USEC_NEVER;
    else
        source->due = MAX((usec_t)source->time - source->loop->clock_offset, world.now);
    return 0;
}

static int add_source(sd_event_source model, sd_event_source **ret_source) {
    sd_event_source *source = malloc(sizeof(*source));
    MUST(source && ret_source);
    *source = model;
    list_init(&source->link);
    *ret_source = source;
    return sd_event_source_set_enabled(source, model.on_io ? SD_EVENT_ON : SD_EVENT_ONESHOT);
}

int sd_event_add_time(sd_event *loop, sd_event_source **ret_source, clockid_t clock, uint64_t time,
                      UNUSED uint64_t accuracy, sd_event_time_handler_t handler, void *userdata) {
    MUST(clock != CLOCK_REALTIME);
    return add_source(
        (sd_event_source){.loop = loop, .on_time = handler, .time = time, .userdata = userdata},
        ret_source);
}

int sd_event_add_defer(sd_event *loop, sd_event_source **ret_source, sd_event_handler_t handler,
                       void *userdata) {
    return add_source((sd_event_source){.loop = loop, .on_defer = handler, .userdata = userdata},
                      ret_source);
}

int sd_event_add_io(sd_event *loop, sd_event_source **ret_source, int fd, uint32_t events,
                    sd_event_io_handler_t handler, void *userdata) {
    return add_source(
        (sd_event_source){
            .loop = loop, .on_io = handler, .io = {fd, (short)events, 0}, .userdata = userdata},
        ret_source);
}

void later(sd_event *loop, usec_t delay, void (*function)(void *userdata), void *userdata) {
    sd_event_source *source;
    (void)add_source((sd_event_source){.loop = loop, .on_later = function, .userdata = userdata},
                     &source);
    source->due += delay;
}

int sd_event_source_get_enabled(sd_event_source *source, int *ret_mode) {
    if (ret_mode)
        *ret_mode = source->mode;
    return source && source->mode != SD_EVENT_OFF;
}

int sd_event_source_set_time(sd_event_source *source, uint64_t time) {
    if (!source)
        return -EINVAL;
    source->time = time;
    return sd_event_source_set_enabled(source, source->mode);
}

int sd_event_source_set_io_events(sd_event_source *source, uint32_t events) {
    source->io.events = (short)events;
    return sd_event_source_set_enabled(source, source->mode);
}

int sd_event_source_set_priority(sd_event_source *source, int64_t priority) {
    source->priority = priority;
    return 0;
}

/* The agent uses it only to look at the real machine's devices. */
int sd_event_source_set_prepare(UNUSED sd_event_source *source, UNUSED sd_event_handler_t handler) {
    return 0;
}

sd_event_source *sd_event_source_disable_unref(sd_event_source *source) {
    if (source)
        list_remove(&source->link);
    free(source);
    return NULL;
}
/* NOLINTEND(readability-inconsistent-declaration-parameter-name) */

/* The sockets are real, but only this thread uses them, so luck has no part in what is ready. */
static void poll_sockets(void) {
    sd_event_source *sources[SOCKETS_MAX];
    struct pollfd fds[SOCKETS_MAX];
    size_t count = 0;
    LIST_FOREACH (sd_event_source, source, &enabled, link) {
        if (!source->on_io)
            continue;
        MUST(count < SOCKETS_MAX);
        sources[count] = source;
        fds[count++] = source->io;
    }
    MUST(poll(fds, count, 0) >= 0);
    for (size_t i = 0; i < count; i++) {
        sources[i]->io = fds[i];
        sources[i]->due = fds[i].revents ? world.now : USEC_NEVER;
    }
}

static usec_t runs_at(const sd_event_source *source) {
    return MAX(MAX(source->due, source->loop->paused_until), world.now);
}

/* sd-event's order, for two that run at one moment. */
static bool runs_before(const sd_event_source *a, const sd_event_source *b) {
    if (a->priority != b->priority)
        return a->priority < b->priority;
    return !a->on_defer != !b->on_defer ? a->on_defer != NULL : a->due < b->due;
}

static sd_event_source *find_next(void) {
    sd_event_source *next = NULL;
    usec_t earliest = USEC_NEVER;
    LIST_FOREACH (sd_event_source, source, &enabled, link) {
        const usec_t moment = runs_at(source);
        if (moment < earliest || (next && moment == earliest && runs_before(source, next))) {
            next = source;
            earliest = moment;
        }
    }
    MUST(next);
    return next;
}

static void dispatch(sd_event_source *source) {
    const sd_event_source copy = *source;
    enter(copy.loop);
    (void)sd_event_source_set_enabled(source, copy.mode == SD_EVENT_ON ? copy.mode : SD_EVENT_OFF);
    if (copy.on_later) {
        free(source);
        copy.on_later(copy.userdata);
    } else if (copy.on_defer) {
        MUST(copy.on_defer(source, copy.userdata) >= 0);
    } else if (copy.on_time) {
        MUST(copy.on_time(source, copy.time, copy.userdata) >= 0);
    } else {
        MUST(copy.on_io(source, copy.io.fd, (uint32_t)copy.io.revents, copy.userdata) >= 0);
    }
    enter(&outside);
}

void run_until(usec_t moment) {
    static int64_t n_steps;
    while (world.now < moment) {
        CHECK(++n_steps < STEPS_MAX, "Something spins");
        sd_event_source *next = find_next();
        if (runs_at(next) > world.now) {
            poll_sockets();
            next = find_next();
        }
        /* A step takes a microsecond, so that no clock stands still. */
        world.now = MIN(runs_at(next), moment) + 1;
        if (runs_at(next) == world.now)
            dispatch(next);
    }
}

/* ---- Worker threads: each piece of work takes a while, in order ---- */

struct worker {
    sd_event *loop;
    struct list pending;
    struct list finished;
};

static void finish_work(void *userdata) {
    struct worker *worker = userdata;
    if (list_is_empty(&worker->finished))
        return;
    struct work *work = CONTAINER_OF(list_pop(&worker->finished), struct work, link);
    work->done(work, false);
}

static usec_t work_delay(void) {
    return random_between(10, fault_chance(10) ? MSEC(1500) : MSEC(2));
}

static void run_work(void *userdata) {
    struct worker *worker = userdata;
    if (list_is_empty(&worker->pending))
        return;
    struct work *work = CONTAINER_OF(list_pop(&worker->pending), struct work, link);
    work->run(work);
    list_append(&worker->finished, &work->link);
    later(worker->loop, work_delay(), finish_work, worker);
}

int worker_new(sd_event *event, UNUSED unsigned max_threads, struct worker **ret_worker) {
    struct worker *worker = keep(sizeof(*worker));
    worker->loop = event;
    list_init(&worker->pending);
    list_init(&worker->finished);
    *ret_worker = worker;
    return 0;
}

int worker_new_paced(sd_event *event, unsigned max_threads, struct worker **ret_worker) {
    return worker_new(event, max_threads, ret_worker);
}

void worker_free(struct worker *worker) {
    if (!worker)
        return;
    list_splice(&worker->finished, &worker->pending);
    while (!list_is_empty(&worker->finished)) {
        struct work *work = CONTAINER_OF(list_pop(&worker->finished), struct work, link);
        work->done(work, true);
    }
}

int worker_submit(struct worker *worker, struct work *work) {
    list_append(&worker->pending, &work->link);
    later(worker->loop, work_delay(), run_work, worker);
    return 0;
}
