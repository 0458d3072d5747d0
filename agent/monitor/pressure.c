#include "agent/monitor/pressure.h"

#include "base/clock.h"
#include "base/file.h"
#include "base/macro.h"

#include <fcntl.h>
#include <string.h>

#define PRESSURE_FILE "/proc/pressure/memory"
/* A tenth of the time, over the shortest window that needs no privilege. */
#define TRIGGER "some 200000 2000000"
#define SAMPLE_USEC USEC_PER_SEC
#define SAMPLE_ACCURACY_USEC (50 * USEC_PER_MSEC)

enum {
    STALLED_PERCENT = 10,
    SUSTAINED_SAMPLES = 3,
};

struct pressure_watch {
    int64_t reserved_bytes;
    pressure_changed_t *changed;
    void *userdata;
    int trigger_fd;
    const char *advice;
    sd_event_source *trigger;
    sd_event_source *timer;
    struct pressure_verdict verdict;
    usec_t sampled;
    usec_t stall_total;
};

bool pressure_verdict_update(struct pressure_verdict *verdict,
                             const struct pressure_sample *sample) {
    /* Memory that has come back clears it at once, so that nothing more is evicted. */
    if (!sample->below_reserve) {
        *verdict = (struct pressure_verdict){0};
        return false;
    }
    const bool stalling = sample->stalled * 100 >= sample->elapsed * STALLED_PERCENT;
    if (stalling == verdict->short_of_memory)
        verdict->contrary_samples = 0;
    else if (++verdict->contrary_samples >= SUSTAINED_SAMPLES)
        *verdict = (struct pressure_verdict){.short_of_memory = stalling};
    return stalling || verdict->short_of_memory;
}

/* The number after the first `label`, or -1. */
static int64_t read_figure(const char *path, const char *label) {
    char text[512];
    const char *found =
        file_read_into(AT_FDCWD, path, text, sizeof(text)) < 0 ? NULL : strstr(text, label);
    return found ? strtoll(found + strlen(label), NULL, 10) : -1;
}

int64_t pressure_available_bytes(void) {
    const int64_t available_kib = read_figure("/proc/meminfo", "MemAvailable:");
    return available_kib >= 0 ? available_kib * KIB : INT64_MAX;
}

static struct pressure_sample take_sample(struct pressure_watch *watch) {
    const usec_t now = now_monotonic();
    const usec_t total = read_figure(PRESSURE_FILE, "total=");
    const struct pressure_sample sample = {
        .elapsed = now - watch->sampled,
        .stalled = total >= 0 && watch->stall_total >= 0 ? total - watch->stall_total : 0,
        .below_reserve = pressure_available_bytes() < watch->reserved_bytes,
    };
    watch->sampled = now;
    watch->stall_total = total;
    return sample;
}

static void sample_later(struct pressure_watch *watch) {
    (void)sd_event_source_set_time(watch->timer, (uint64_t)(watch->sampled + SAMPLE_USEC));
    (void)sd_event_source_set_enabled(watch->timer, SD_EVENT_ONESHOT);
}

static int on_timer(UNUSED sd_event_source *source, UNUSED uint64_t usec, void *userdata) {
    struct pressure_watch *watch = userdata;
    const bool was_short = watch->verdict.short_of_memory;
    const struct pressure_sample sample = take_sample(watch);
    if (pressure_verdict_update(&watch->verdict, &sample))
        sample_later(watch);
    if (watch->verdict.short_of_memory != was_short)
        watch->changed(watch->userdata, watch->verdict.short_of_memory);
    return 0;
}

static int on_trigger(UNUSED sd_event_source *source, UNUSED int fd, uint32_t events,
                      void *userdata) {
    struct pressure_watch *watch = userdata;
    if (events & EPOLLERR) /* the trigger is gone; this disables the source */
        return -EIO;
    if (sd_event_source_get_enabled(watch->timer, NULL) <= 0 && take_sample(watch).below_reserve)
        sample_later(watch);
    return 0;
}

static const char *arm_trigger(struct pressure_watch *watch) {
    if (read_figure(PRESSURE_FILE, "total=") < 0)
        return "The kernel does not report pressure. Boot with psi=1; it needs CONFIG_PSI.";
    watch->trigger_fd = open(PRESSURE_FILE, O_RDWR | O_NONBLOCK | O_CLOEXEC);
    /* The kernel takes the last byte for a terminator. */
    if (watch->trigger_fd < 0 || file_write_all(watch->trigger_fd, TRIGGER, sizeof(TRIGGER)) < 0)
        return "Cannot set a trigger on " PRESSURE_FILE ". Before Linux 6.5 that takes root, and "
               "it must be writable.";
    return NULL;
}

int pressure_watch_new(sd_event *event, int64_t reserved_bytes, pressure_changed_t *changed,
                       void *userdata, struct pressure_watch **ret_watch) {
    AUTO(pressure_watch_free) struct pressure_watch *watch = malloc(sizeof(*watch));
    if (!watch)
        return -ENOMEM;
    *watch = (struct pressure_watch){
        .reserved_bytes = reserved_bytes,
        .changed = changed,
        .userdata = userdata,
        .trigger_fd = -1,
    };
    watch->advice = arm_trigger(watch);
    if (!watch->advice) {
        int r = sd_event_add_time(event, &watch->timer, CLOCK_MONOTONIC, UINT64_MAX,
                                  SAMPLE_ACCURACY_USEC, on_timer, watch);
        if (r >= 0)
            r = sd_event_source_set_enabled(watch->timer, SD_EVENT_OFF);
        if (r >= 0)
            r = sd_event_add_io(event, &watch->trigger, watch->trigger_fd, EPOLLPRI, on_trigger,
                                watch);
        if (r < 0)
            return r;
    }
    *ret_watch = MOVE(watch);
    return 0;
}

void pressure_watch_free(struct pressure_watch *watch) {
    if (!watch)
        return;
    sd_event_source_disable_unref(watch->trigger);
    sd_event_source_disable_unref(watch->timer);
    close_fd(&watch->trigger_fd);
    free(watch);
}

void pressure_watch_set_reserve(struct pressure_watch *watch, int64_t reserved_bytes) {
    watch->reserved_bytes = reserved_bytes;
}

const char *pressure_watch_mechanism(const struct pressure_watch *watch) {
    return watch->advice ? NULL : "PSI trigger";
}

const char *pressure_watch_advice(const struct pressure_watch *watch) {
    return watch->advice;
}
