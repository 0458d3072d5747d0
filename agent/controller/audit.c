#include "agent/controller/audit.h"

#include "agent/controller/change.h"
#include "agent/controller/private.h"
#include "agent/controller/save.h"
#include "base/clock.h"
#include "base/text.h"

#include <stdio.h>

enum {
    ENTRIES_MAX = 8
};

/* The owner's entries go first, so that they cannot push out what an admin did. */
static void make_room(json_t *entries, const json_t *owner) {
    while (json_array_size(entries) >= ENTRIES_MAX) {
        size_t i = 0;
        while (i < json_array_size(entries) &&
               !json_equal(json_member(json_array_get(entries, i), "by"), owner))
            i++;
        (void)json_array_remove(entries, i < json_array_size(entries) ? i : 0);
    }
}

void audit_record(struct controller *controller, struct job *job, const struct actor *actor,
                  const char *action, uint32_t number, const char *detail) {
    if (!actor->identity.user)
        return;
    AUTO_JSON json_t *entries = job->changes ? json_loads(job->changes, 0, NULL) : json_array();
    AUTO_JSON json_t *owner = json_from_bytes(job->owner->name);
    if (!owner)
        return;
    make_room(entries, owner);
    const bool is_task = number != ALL_TASKS && job->indices.is_array;
    json_t *entry = json_pack("{so so ss so* ss*}", "time", json_from_usec(now_realtime()), "by",
                              json_from_bytes(actor->identity.user), "action", action, "task",
                              is_task ? json_integer(task_index(job->indices, number)) : NULL,
                              "detail", detail && *detail ? detail : NULL);
    char *text =
        json_array_append_new(entries, entry) == 0 ? json_dumps(entries, JSON_COMPACT) : NULL;
    if (!text)
        return;
    free(job->changes);
    job->changes = text;
    save_job(controller, job);
}

static void mention(struct audit_detail *detail, bool differs, const char *name) {
    const size_t length = strlen(detail->text);
    if (differs)
        (void)snprintf(detail->text + length, sizeof(detail->text) - length, "%s%s",
                       length > 0 ? ", " : "", name);
}

struct audit_detail audit_compare(const struct job *job, const struct job_spec *spec) {
    const struct job_spec old = job_get_spec(job);
    struct audit_detail detail = {""};
    mention(&detail, !text_equal(old.name, spec->name), "name");
    mention(&detail, !text_equal(old.queue, spec->queue), "queue");
    mention(&detail, memcmp(&old.request, &spec->request, sizeof(old.request)) != 0, "resources");
    mention(&detail, old.time_limit != spec->time_limit, "time limit");
    mention(&detail, old.settings.priority != spec->settings.priority, "priority");
    mention(&detail, old.settings.at_once != spec->settings.at_once, "tasks at once");
    mention(&detail, old.settings.retries != spec->settings.retries, "retries");
    return detail;
}
