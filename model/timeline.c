#include "model/timeline.h"

#include "base/array.h"
#include "base/macro.h"

enum {
    TASK_EVENTS_MAX = 200
};

/* An event becomes JSON only if it is kept, since an array has many more. */
struct entry {
    usec_t time;
    size_t position;      /* orders those of one moment */
    const char *kind;     /* borrowed, like the rest */
    const json_t *source; /* has the time and `members` */
    const char *time_key;
    const char *const *members; /* ends with NULL */
    const json_t *task;         /* these two are NULL for the job's own */
    const json_t *attempt;
};

struct entries {
    struct entry *items;
    size_t count;
    size_t capacity;
    size_t n_of_tasks;
    bool has_failed;
};

static const char *const no_members[] = {NULL};
static const char *const change_members[] = {"task", "by", "detail", NULL};
static const char *const start_members[] = {"node", "borrowed", "deadline_margin", NULL};
static const char *const reclaim_members[] = {"reason", "for_queue", "for_job", "ground", NULL};
static const char *const end_members[] = {"reason", "exit_code", "signal", "message", NULL};

/* Passes over what has not happened yet. */
static void add(struct entries *entries, struct entry entry) {
    const json_t *time = json_member(entry.source, entry.time_key);
    if (!time || !entry.kind)
        return;
    if (ARRAY_RESERVE(entries->items, entries->capacity, entries->count + 1) < 0) {
        entries->has_failed = true;
        return;
    }
    entry.time = json_to_usec(time);
    entry.position = entries->count;
    entries->items[entries->count++] = entry;
    entries->n_of_tasks += entry.task != NULL;
}

static void add_own(struct entries *entries, const char *kind, const json_t *source,
                    const char *time_key, const char *const *members) {
    add(entries,
        (struct entry){.kind = kind, .source = source, .time_key = time_key, .members = members});
}

static void add_attempt(struct entries *entries, const json_t *task, const json_t *attempt) {
    const json_t *events = json_member(attempt, "events");
    add(entries, (struct entry){.kind = "started",
                                .source = attempt,
                                .time_key = "started",
                                .members = start_members,
                                .task = task,
                                .attempt = attempt});
    for (size_t i = 0; i < json_array_size(events); i++) {
        const json_t *event = json_array_get(events, i);
        add(entries, (struct entry){.kind = json_member_text(event, "kind"),
                                    .source = event,
                                    .time_key = "time",
                                    .members = reclaim_members,
                                    .task = task,
                                    .attempt = attempt});
    }
    add(entries, (struct entry){.kind = "ended",
                                .source = attempt,
                                .time_key = "ended",
                                .members = end_members,
                                .task = task,
                                .attempt = attempt});
}

static void add_job(struct entries *entries, const json_t *job, const json_t *tasks) {
    const json_t *changes = json_member(job, "changes");
    add_own(entries, "submitted", job, "submitted", no_members);
    for (size_t i = 0; i < json_array_size(changes); i++) {
        const json_t *change = json_array_get(changes, i);
        add_own(entries, json_member_text(change, "action"), change, "time", change_members);
    }
    for (size_t i = 0; i < json_array_size(tasks); i++) {
        const json_t *task = json_array_get(tasks, i);
        const json_t *attempts = json_member(task, "attempts");
        for (size_t k = 0; k < json_array_size(attempts); k++)
            add_attempt(entries, task, json_array_get(attempts, k));
    }
    /* A single task's last attempt tells the job's end. */
    if (json_member(job, "array"))
        add_own(entries, "ended", job, "ended", no_members);
    else if (entries->n_of_tasks == 0)
        add_own(entries, "ended", job, "ended", end_members);
}

static int compare_entries(const void *left, const void *right) {
    const struct entry *a = left;
    const struct entry *b = right;
    if (a->time != b->time)
        return a->time < b->time ? -1 : 1;
    return (a->position > b->position) - (a->position < b->position);
}

static json_t *event_json(const struct entry *entry, bool is_array) {
    AUTO_JSON json_t *event =
        json_pack("{sO ss sO* sO*}", "time", json_member(entry->source, entry->time_key), "kind",
                  entry->kind, "task", is_array ? json_member(entry->task, "index") : NULL,
                  "attempt", json_member(entry->attempt, "attempt"));
    for (const char *const *key = entry->members; *key; key++) {
        json_t *value = json_member(entry->source, *key);
        if (value && json_object_set(event, *key, value) < 0)
            return NULL;
    }
    return MOVE(event);
}

static json_t *events_json(const struct entries *entries, size_t n_left_out, bool is_array) {
    AUTO_JSON json_t *events = json_array();
    for (size_t i = 0; i < entries->count; i++) {
        const struct entry *entry = &entries->items[i];
        if (entry->task && n_left_out > 0)
            n_left_out--;
        else if (json_array_append_new(events, event_json(entry, is_array)) < 0)
            return NULL;
    }
    return MOVE(events);
}

int timeline_set(json_t *job, const json_t *tasks) {
    struct entries entries = {0};
    add_job(&entries, job, tasks);
    AUTO_FREE struct entry *items = entries.items;
    if (entries.has_failed)
        return -ENOMEM;
    if (items)
        qsort(items, entries.count, sizeof(*items), compare_entries);
    const size_t n_left_out = entries.n_of_tasks - MIN(entries.n_of_tasks, TASK_EVENTS_MAX);
    const struct json_field fields[] = {
        {"timeline", events_json(&entries, n_left_out, json_member(job, "array"))},
        {"timeline_left_out", json_integer((json_int_t)n_left_out)},
    };
    return json_set_fields(job, fields, ARRAY_SIZE(fields));
}
