/* --mail-type and --mail-user, as --notify and --notify-to. */
#include "cli/format/output.h"
#include "cli/format/values.h"
#include "cli/slurm/request/private.h"
#include "model/notify.h"

#include <strings.h>

enum {
    ON_END = 1 << NOTIFY_END,
    ON_FAIL = 1 << NOTIFY_FAIL,
    ON_RECLAIM = 1 << NOTIFY_RECLAIM,
    ON_START = 1 << NOTIFY_START,
};

/* The others have no effect. */
static const struct mail_type {
    const char *name;
    unsigned events;
} mail_types[] = {
    {"BEGIN", ON_START},     {"END", ON_END},
    {"FAIL", ON_FAIL},       {"TIME_LIMIT", ON_FAIL},
    {"REQUEUE", ON_RECLAIM}, {"ALL", ON_START | ON_END | ON_FAIL | ON_RECLAIM},
};

static unsigned events_of(const char *name) {
    for (size_t i = 0; i < ARRAY_SIZE(mail_types); i++)
        if (strcasecmp(name, mail_types[i].name) == 0)
            return mail_types[i].events;
    return 0;
}

const char *take_mail_type(struct slurm_request *request, const struct slurm_choice *choice) {
    AUTO_FREE char *copy = strdup(choice->value);
    char *rest = copy;
    unsigned events = 0;
    for (const char *name; (name = strsep(&rest, ","));) {
        if (strcasecmp(name, "NONE") == 0)
            return NULL;
        events |= events_of(name);
        if (*name && events_of(name) == 0)
            request->without_effect =
                list_with(request->without_effect, scratch_format("the mail type '%s'", name));
    }
    const char *list = "";
    for (int event = 0; event < NOTIFY_EVENT_COUNT; event++)
        if (events >> event & 1)
            list = scratch_format("%s%s%s", list, *list ? "," : "", notify_event_names[event]);
    return *list ? request_set(request, "notify", json_string(list)) : NULL;
}

/* A script from elsewhere often has a placeholder or a list here, and should still run. */
const char *take_mail_user(struct slurm_request *request, const struct slurm_choice *choice) {
    if (notify_is_address(choice->value))
        return request_set(request, "notify_to", json_string(choice->value));
    return *choice->value ? take_without_effect(request, choice) : NULL;
}
