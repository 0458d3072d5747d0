#include "cli/verbs/verbs.h"

#include "base/spelling.h"
#include "base/text.h"

static const struct verb *const job_verbs[] = {
    &verb_submit, &verb_run,     &verb_step,    &verb_wait,    &verb_logs,
    &verb_cancel, &verb_hold,    &verb_release, &verb_suspend, &verb_resume,
    &verb_signal, &verb_requeue, &verb_retry,   &verb_update,  NULL,
};

static const struct verb *const report_verbs[] = {
    &verb_jobs,    &verb_show,  &verb_why, &verb_queues, &verb_nodes,
    &verb_history, &verb_usage, &verb_web, NULL,
};

static const struct verb *const admin_verbs[] = {
    &verb_reload,  &verb_drain,  &verb_undrain, &verb_remove_node, &verb_backup,
    &verb_restore, &verb_doctor, &verb_health,  &verb_metrics,     NULL,
};

static const struct verb *const offline_verbs[] = {
    &verb_check, &verb_import_hadoop, &verb_simulate, &verb_completion, &verb_help, NULL,
};

const struct verb_group verb_groups[] = {
    {"Jobs", job_verbs},
    {"Reports", report_verbs},
    {"Administration", admin_verbs},
    {"Without an agent", offline_verbs},
    {0},
};

const struct verb *verb_at(size_t position) {
    for (const struct verb_group *group = verb_groups; group->title; group++)
        for (const struct verb *const *verb = group->verbs; *verb; verb++)
            if (position-- == 0)
                return *verb;
    return NULL;
}

const struct verb *verb_find(const char *name) {
    struct spelling spelling = spelling_begin(name);
    const struct verb *verb;
    for (size_t i = 0; (verb = verb_at(i)); i++) {
        if (text_equal(verb->name, name))
            return verb;
        spelling_consider(&spelling, verb->name);
    }
    (void)usage_error(NULL, "There is no verb '%s'.%s", name, did_you_mean("", spelling.nearest));
    return NULL;
}
