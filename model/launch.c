#include "model/launch.h"

#include "base/array.h"
#include "model/fields.h"

#include <string.h>

json_t *job_description_new(const json_t *parameters) {
    AUTO_JSON json_t *description = json_object();
    JOB_FIELD_FOREACH (field) {
        if (field->home != HOME_LAUNCH || !(field->uses & FOR_NEW))
            continue;
        json_t *value = json_incref(json_member(parameters, field->key));
        if (!value && (field->type != FIELD_FLAG || field->size == 0) && field->initial == 0)
            continue;
        if (!value)
            value = field->type == FIELD_FLAG ? json_false() : json_integer(field->initial);
        if (json_object_set_new(description, field->key, value) < 0)
            return NULL;
    }
    return MOVE(description);
}

json_t *job_description_for_node(const struct job_launch *launch) {
    AUTO_JSON json_t *description =
        json_pack("{ss}", "ulimits", ulimits_format(&launch->ulimits).text);
    JOB_FIELD_FOREACH (field)
        if (field->uses & FOR_NODE &&
            json_object_set_new(description, field->key, job_field_to_json(field, launch)) < 0)
            return NULL;
    return MOVE(description);
}

static bool is_text(const struct job_field *field) {
    return field->type == FIELD_TEXT || field->type == FIELD_CHOICE;
}

static int read_field(const struct job_field *field, const json_t *value,
                      struct job_launch *launch) {
    if (field->type == FIELD_TEXTS)
        return json_to_strings(value, job_field_member(field, launch));
    if (!is_text(field)) {
        job_field_set_number(field, launch, value);
        return 0;
    }
    char **text = job_field_member(field, launch);
    *text = json_to_bytes(value);
    return *text || !value ? 0 : json_is_string(value) ? -ENOMEM : -EBADMSG;
}

static int copy_groups(const json_t *array, gid_t **ret_groups, size_t *ret_n_groups) {
    *ret_n_groups = json_array_size(array);
    *ret_groups = calloc(*ret_n_groups + 1, sizeof(gid_t));
    if (!*ret_groups)
        return -ENOMEM;
    for (size_t i = 0; i < *ret_n_groups; i++) {
        if (!json_is_integer(json_array_get(array, i)))
            return -EBADMSG;
        (*ret_groups)[i] = (gid_t)json_integer_value(json_array_get(array, i));
    }
    return 0;
}

int job_launch_new(const json_t *description, const json_t *environment, const char *script,
                   struct job_launch **ret_launch) {
    AUTO(job_launch_free) struct job_launch *launch = calloc(1, sizeof(*launch));
    if (!launch)
        return -ENOMEM;
    list_init(&launch->idle_link);
    const json_t *found = json_member(description, "found");
    launch->ulimits = ulimits_parse(json_member_text(description, "ulimits"));
    launch->findings = (struct findings){found != NULL, json_is_true(json_member(found, "output")),
                                         json_is_true(json_member(found, "command"))};
    launch->script = script ? strdup(script) : NULL;

    int r =
        script && !launch->script ? -ENOMEM : json_to_strings(environment, &launch->environment);
    JOB_FIELD_FOREACH (field)
        if (r == 0 && field->home == HOME_LAUNCH && field->size > 0)
            r = read_field(field, json_member(description, field->key), launch);
    if (r == 0)
        r = copy_groups(json_member(description, "groups"), &launch->credentials.groups,
                        &launch->credentials.n_groups);
    if (r == 0)
        r = copy_groups(json_member(description, "unlisted_groups"), &launch->unlisted_groups,
                        &launch->n_unlisted_groups);
    if (r != 0)
        return r;
    /* A missing gid would read as root's. */
    if (!json_is_integer(json_member(description, "gid")) || !launch->command[0] ||
        !launch->directory || !launch->name || !launch->output != !launch->error)
        return -EBADMSG;
    *ret_launch = MOVE(launch);
    return 0;
}

int job_launch_parse(const char *description_text, const char *environment_text, const char *script,
                     struct job_launch **ret_launch) {
    errno = 0;
    AUTO_JSON json_t *description = json_loads(description_text, 0, NULL);
    AUTO_JSON json_t *environment = json_loads(environment_text, 0, NULL);
    if (!description || !environment)
        return errno == ENOMEM ? -ENOMEM : -EBADMSG;
    return job_launch_new(description, environment, script, ret_launch);
}

void job_launch_free(struct job_launch *launch) {
    if (!launch)
        return;
    list_remove(&launch->idle_link);
    JOB_FIELD_FOREACH (field)
        if (field->home == HOME_LAUNCH && is_text(field))
            free(*(char **)job_field_member(field, launch));
        else if (field->home == HOME_LAUNCH && field->type == FIELD_TEXTS && field->size > 0)
            strings_free(*(char ***)job_field_member(field, launch));
    strings_free(launch->environment);
    free(launch->script);
    free(launch->credentials.groups);
    free(launch->unlisted_groups);
    free(launch);
}
