#include "agent/controller/conditions.h"

#include "agent/controller/change.h"
#include "agent/controller/dependency.h"
#include "agent/controller/save.h"
#include "agent/controller/start-time.h"
#include "base/array.h"

#include <inttypes.h>
#include <stdio.h>

static bool is_condition(const struct job_field *field) {
    return field->uses & FOR_UPDATE && field->home == HOME_LAUNCH && field->size == 0;
}

bool conditions_are_given(const json_t *parameters) {
    JOB_FIELD_FOREACH (field)
        if (is_condition(field) && json_member(parameters, field->key))
            return true;
    return false;
}

int conditions_overlay(json_t *description, const char *conditions) {
    return conditions && json_object_update_new(description, json_loads(conditions, 0, NULL)) < 0
               ? -ENOMEM
               : 0;
}

static struct formatted key_of(job_id_t id) {
    struct formatted key;
    (void)snprintf(key.text, sizeof(key.text), "%" PRId64, id);
    return key;
}

static int add_dependents(json_t *found, const struct job *job, bool only_singletons) {
    for (const struct dependency *item = job->dependents; item; item = item->next)
        if ((!only_singletons || item->kind == DEPENDENCY_SINGLETON) &&
            !json_object_get(found, key_of(item->dependent).text) &&
            json_object_set_new(found, key_of(item->dependent).text,
                                json_integer(item->dependent)) < 0)
            return -ENOMEM;
    return 0;
}

/* A singleton is linked only to its latest namesake, but waits for the earlier ones too. */
static int add_followers(json_t *found, const struct job *job) {
    int r = add_dependents(found, job, false);
    for (const struct job *later = job_next_namesake(job);
         r == 0 && later && !json_object_get(found, key_of(later->id).text);
         later = job_next_namesake(later))
        r = add_dependents(found, later, true);
    return r;
}

/* The job and all that wait for it, however indirectly, as the keys of an object. NULL without
 * memory. */
static json_t *find_followers(const struct controller *controller, const struct job *job) {
    AUTO_JSON json_t *found = json_pack("{sI}", key_of(job->id).text, (json_int_t)job->id);
    /* jansson goes on to the members that are added meanwhile. */
    for (void *next = json_object_iter(found); next; next = json_object_iter_next(found, next)) {
        const struct job *other =
            job_find(controller, json_integer_value(json_object_iter_value(next)));
        if (other && add_followers(found, other) < 0)
            return NULL;
    }
    return MOVE(found);
}

bool conditions_admit(const struct controller *controller, const struct job *job,
                      const json_t *parameters, struct admission *ret_admission) {
    if (job->started != 0 || job->n_attempts_in_memory > 0)
        return admission_refuse(ret_admission, ADMISSION_REFUSED,
                                "Job %" PRId64 " has started, so it is too late to change what it "
                                "waits for. `capsched hold` keeps its other tasks back.",
                                job->id);
    AUTO_JSON json_t *followers = find_followers(controller, job);
    if (!followers)
        return admission_refuse(ret_admission, ADMISSION_REFUSED, "The agent is short of memory.");
    struct prerequisite prerequisite;
    for (size_t i = 0; prerequisite_at(parameters, i, &prerequisite); i++)
        if (json_object_get(followers, key_of(prerequisite.job).text))
            return admission_refuse(ret_admission, ADMISSION_REFUSED,
                                    "Job %" PRId64 " cannot wait for job %" PRId64
                                    ": each would wait for the other.",
                                    job->id, prerequisite.job);
    return admit_later_feature(controller, "Changing what a job waits for", ret_admission);
}

static void drop_replaced(struct controller *controller, struct job *job, const json_t *given) {
    HASH_FOREACH (struct job, other, &controller->jobs, by_id) {
        for (struct dependency **link = &other->dependents; *link;) {
            struct dependency *item = *link;
            if (item->dependent != job->id || item->generation != job->generation ||
                item->kind >= DEPENDENCY_AFTER_EACH ||
                !json_member(given, dependency_key(item->kind, item->is_on_task))) {
                link = &item->next;
                continue;
            }
            *link = item->next;
            free(item);
            job->n_unmet_dependencies--;
        }
    }
    if (json_member(given, "start_at") && job->start_time) {
        start_time_forget(controller, &job->start_time);
        job->n_unmet_dependencies--;
    }
}

int conditions_update(struct controller *controller, job_id_t id, const json_t *parameters) {
    struct job *job = job_find(controller, id);
    AUTO_JSON json_t *given = json_object();
    AUTO_JSON json_t *all = json_object();
    JOB_FIELD_FOREACH (field) {
        json_t *value = is_condition(field) ? json_member(parameters, field->key) : NULL;
        if (value && json_object_set(given, field->key, value) < 0)
            return -ENOMEM;
    }
    char *text =
        all && conditions_overlay(all, job->conditions) == 0 && json_object_update(all, given) == 0
            ? json_dumps(all, JSON_COMPACT)
            : NULL;
    if (!text)
        return -ENOMEM;
    free(job->conditions);
    job->conditions = text;
    job_withdraw(controller, job);
    drop_replaced(controller, job, given);
    const int r = dependencies_add(controller, job, given);
    if (r < 0)
        (void)change_job(
            controller, id, ALL_TASKS, CHANGE_HOLD,
            &(struct actor){.identity.user = "capsched", .authority = AUTHORITY_OWNER});
    save_job(controller, job);
    job_offer(controller, job);
    return r;
}
