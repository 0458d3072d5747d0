#include "agent/outside/properties.h"

#include "agent/runtime/timer.h"
#include "agent/runtime/worker.h"
#include "base/clock.h"
#include "base/hash.h"
#include "base/text.h"
#include "systemd/journal.h"
#include "systemd/unit-property.h"

#include <stdatomic.h>

#define RETRY_AFTER (5 * USEC_PER_SEC)
/* Looking at every drop-in after each reading would be too dear with hundreds of users. */
#define VERIFY_EVERY (60 * USEC_PER_SEC)

struct entry {
    struct hash_link link;
    const char *name;
    bool is_wanted;
    uint64_t value;
    bool is_admins;

    /* The thread has these during a pass. */
    struct {
        struct entry *next;
        bool is_wanted;
        uint64_t value;
        bool is_done; /* systemd has been told, since it last reloaded */
        int result;
    } pass;
    char unit[];
};

struct properties {
    sd_event *event;
    struct hash_table entries;
    sd_event_source *timer;
    sd_bus *signals;
    bool has_reloaded;
    bool wants_pass;
    bool is_in_pass;
    int logged_error;
    usec_t verified;

    struct worker *worker;
    struct work work;
    atomic_bool is_quitting;
    /* The thread has these during a pass. */
    struct entry *first;
    bool verifies;
    bool has_cleared;
    bool needs_reload;
    int error;
};

DEFINE_AUTO(sd_bus *, sd_bus_close_unref);

static struct entry *find_entry(const struct properties *properties, const char *name,
                                const char *unit) {
    HASH_FOREACH_MATCH (struct entry, entry, &properties->entries, link, hash_string(unit))
        if (text_equal(entry->unit, unit) && text_equal(entry->name, name))
            return entry;
    return NULL;
}

static void drop_entry(struct properties *properties, struct entry *entry) {
    hash_remove(&properties->entries, &entry->link);
    free(entry);
}

/* The admin may have replaced our drop-in, and a transient unit that starts again has lost it. */
static bool is_settled(const struct entry *entry, bool verifies) {
    if (!entry->pass.is_done || entry->pass.result > 0)
        return entry->pass.is_done;
    return (!verifies && strstr(entry->unit, ".slice")) ||
           unit_property_is_ours(entry->unit, entry->name);
}

static void run_pass(struct work *work) {
    struct properties *properties = CONTAINER_OF(work, struct properties, work);
    properties->error = properties->has_cleared ? 0 : unit_property_undo_all();
    if (unit_property_is_bus_error(properties->error))
        return;
    properties->has_cleared = true;
    /* A connection for each pass, so that a bus that has restarted is nothing special. */
    AUTO(sd_bus_close_unref) sd_bus *bus = NULL;
    for (struct entry *entry = properties->first; entry; entry = entry->pass.next) {
        if (is_settled(entry, properties->verifies) || properties->is_quitting)
            continue;
        int r = bus ? 0 : unit_property_connect(&bus);
        if (r >= 0)
            r = entry->pass.is_wanted
                    ? unit_property_set(bus, entry->unit, entry->name, entry->pass.value)
                    : unit_property_undo(bus, entry->unit, entry->name);
        entry->pass.result = r;
        entry->pass.is_done = r >= 0;
        properties->needs_reload |= r == UNIT_PROPERTY_NEEDS_RELOAD;
        if (r < 0 && r != -ENOENT)
            properties->error = r;
        if (!bus || unit_property_is_bus_error(r))
            return;
    }
    /* Once, however many users one drop-in of the admin's is for. */
    if (bus && properties->needs_reload)
        properties->needs_reload = unit_property_reload(bus) < 0;
}

static void request_pass(struct properties *properties) {
    properties->wants_pass = true;
    if (!properties->is_in_pass)
        timer_arm(properties->timer, now_monotonic());
}

static void note_result(struct properties *properties, int result) {
    if (result < 0 && result != properties->logged_error)
        (void)log_errno(result, "Cannot set the properties of systemd's units");
    properties->logged_error = result;
    if (result < 0)
        timer_arm(properties->timer, now_monotonic() + RETRY_AFTER);
}

static void on_pass_done(struct work *work, bool abandoned) {
    struct properties *properties = CONTAINER_OF(work, struct properties, work);
    if (abandoned)
        return;
    properties->is_in_pass = false;
    HASH_FOREACH (struct entry, entry, &properties->entries, link) {
        const bool is_admins = entry->pass.result > 0;
        if (is_admins && !entry->is_admins)
            log_message(LOG_INFO, "%s keeps its own %s=.", entry->unit, entry->name);
        entry->is_admins = is_admins;
        if (!entry->is_wanted && !entry->pass.is_wanted && entry->pass.is_done)
            drop_entry(properties, entry);
    }
    if (properties->wants_pass)
        request_pass(properties);
    /* Entries that came during this pass have not had their try at connecting. */
    const bool is_deaf =
        !properties->signals && properties->entries.count > 0 && !properties->wants_pass;
    note_result(properties, is_deaf ? -ENOTCONN : properties->error);
}

static int on_reloading(sd_bus_message *message, void *userdata, UNUSED sd_bus_error *error) {
    struct properties *properties = userdata;
    int is_active = 0;
    if (sd_bus_message_read(message, "b", &is_active) > 0 && !is_active) {
        properties->has_reloaded = true;
        request_pass(properties);
    }
    return 0;
}

static int on_disconnected(UNUSED sd_bus_message *message, void *userdata,
                           UNUSED sd_bus_error *error) {
    struct properties *properties = userdata;
    properties->signals = sd_bus_close_unref(properties->signals);
    timer_arm(properties->timer, now_monotonic() + RETRY_AFTER);
    return 0;
}

/* After a daemon-reload the admin may have set or removed anything. */
static int listen_for_reloads(struct properties *properties) {
    AUTO(sd_bus_close_unref) sd_bus *bus = NULL;
    int r = sd_bus_open_system(&bus);
    if (r >= 0)
        r = sd_bus_attach_event(bus, properties->event, SD_EVENT_PRIORITY_NORMAL);
    if (r >= 0)
        r = sd_bus_match_signal_async(bus, NULL, NULL, NULL, "org.freedesktop.DBus.Local",
                                      "Disconnected", on_disconnected, NULL, properties);
    if (r >= 0)
        r = sd_bus_match_signal_async(bus, NULL, SYSTEMD_SERVICE, SYSTEMD_PATH, SYSTEMD_MANAGER,
                                      "Reloading", on_reloading, NULL, properties);
    if (r >= 0)
        r = sd_bus_call_method_async(bus, NULL, SYSTEMD_SERVICE, SYSTEMD_PATH, SYSTEMD_MANAGER,
                                     "Subscribe", NULL, NULL, "");
    if (r < 0)
        return r;
    (void)sd_bus_set_close_on_exit(bus, false); /* which would wait for the bus */
    properties->signals = MOVE(bus);
    properties->has_reloaded = true;
    return 0;
}

static int on_pass_due(UNUSED sd_event_source *source, UNUSED uint64_t usec, void *userdata) {
    struct properties *properties = userdata;
    properties->wants_pass = properties->is_in_pass;
    if (properties->is_in_pass)
        return 0;
    if (!properties->signals && properties->entries.count > 0)
        (void)listen_for_reloads(properties);
    properties->first = NULL;
    HASH_FOREACH (struct entry, entry, &properties->entries, link) {
        if (properties->has_reloaded || entry->pass.is_wanted != entry->is_wanted ||
            (entry->pass.value != entry->value && !entry->is_admins))
            entry->pass.is_done = false;
        entry->pass.is_wanted = entry->is_wanted;
        entry->pass.value = entry->value;
        entry->pass.next = properties->first;
        properties->first = entry;
    }
    properties->has_reloaded = false;
    properties->verifies = now_monotonic() - properties->verified >= VERIFY_EVERY;
    if (properties->verifies)
        properties->verified = now_monotonic();
    const int r = worker_submit(properties->worker, &properties->work);
    properties->is_in_pass = r >= 0;
    if (r < 0)
        note_result(properties, r);
    return 0;
}

int properties_new(sd_event *event, struct properties **ret_properties) {
    AUTO(properties_free) struct properties *properties = calloc(1, sizeof *properties);
    if (!properties)
        return -ENOMEM;
    properties->event = event;
    properties->work = (struct work){.run = run_pass, .done = on_pass_done};
    int r = worker_new(event, 1, &properties->worker);
    if (r >= 0)
        r = timer_new(event, on_pass_due, properties, &properties->timer);
    if (r < 0)
        return r;
    request_pass(properties);
    *ret_properties = MOVE(properties);
    return 0;
}

void properties_free(struct properties *properties) {
    if (!properties)
        return;
    properties->is_quitting = true;
    worker_free(properties->worker);
    sd_event_source_disable_unref(properties->timer);
    sd_bus_close_unref(properties->signals);
    HASH_FOREACH (struct entry, entry, &properties->entries, link)
        drop_entry(properties, entry);
    hash_clear(&properties->entries);
    free(properties);
}

static struct entry *add_entry(struct properties *properties, const char *name, const char *unit) {
    const size_t size = strlen(unit) + 1;
    struct entry *entry = calloc(1, sizeof *entry + size);
    if (!entry)
        return NULL;
    entry->name = name;
    memcpy(entry->unit, unit, size);
    hash_insert(&properties->entries, &entry->link, hash_string(unit));
    return entry;
}

int properties_want(struct properties *properties, const char *name,
                    const struct unit_value *values, size_t n_values) {
    for (size_t i = 0; i < n_values; i++)
        if (!find_entry(properties, name, values[i].unit) &&
            !add_entry(properties, name, values[i].unit))
            return -ENOMEM;
    HASH_FOREACH (struct entry, entry, &properties->entries, link)
        if (text_equal(entry->name, name))
            entry->is_wanted = false;
    for (size_t i = 0; i < n_values; i++) {
        struct entry *entry = find_entry(properties, name, values[i].unit);
        entry->is_wanted = true;
        entry->value = values[i].value;
    }
    if (properties->entries.count > 0)
        request_pass(properties);
    return 0;
}

bool properties_is_admins(const struct properties *properties, const char *name, const char *unit) {
    const struct entry *entry = find_entry(properties, name, unit);
    return entry && entry->is_admins;
}
