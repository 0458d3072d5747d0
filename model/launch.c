#include "model/launch.h"

#include "base/array.h"
#include "base/text.h"

static int copy_text(const json_t *description, const char *key, char **ret_text) {
    const json_t *value = json_member(description, key);
    *ret_text = json_to_bytes(value);
    return *ret_text || !value ? 0 : json_is_string(value) ? -ENOMEM : -EBADMSG;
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
    const json_t *gid = json_member(description, "gid");
    const json_t *found = json_member(description, "found");
    launch->credentials.gid = (gid_t)json_integer_value(gid);
    launch->ulimits = ulimits_parse(json_member_text(description, "ulimits"));
    launch->findings = (struct findings){found != NULL, json_is_true(json_member(found, "output")),
                                         json_is_true(json_member(found, "command"))};
    launch->umask = (mode_t)json_integer_value(json_member(description, "umask"));
    launch->terminal = json_is_true(json_member(description, "terminal"));
    launch->user_is_named = json_is_true(json_member(description, "user_is_named"));
    launch->script = script ? strdup(script) : NULL;

    int r = script && !launch->script ? -ENOMEM : 0;
    if (r == 0)
        r = json_to_strings(json_member(description, "command"), &launch->command);
    if (r == 0)
        r = json_to_strings(environment, &launch->environment);
    if (r == 0)
        r = copy_text(description, "directory", &launch->directory);
    if (r == 0)
        r = copy_text(description, "name", &launch->name);
    if (r == 0)
        r = copy_text(description, "output", &launch->output);
    if (r == 0)
        r = copy_text(description, "error", &launch->error);
    if (r == 0)
        r = copy_text(description, "group", &launch->group);
    if (r == 0)
        r = copy_text(description, "mount_points", &launch->mount_points);
    if (r == 0)
        r = copy_groups(json_member(description, "groups"), &launch->credentials.groups,
                        &launch->credentials.n_groups);
    if (r == 0)
        r = copy_groups(json_member(description, "unlisted_groups"), &launch->unlisted_groups,
                        &launch->n_unlisted_groups);
    if (r != 0)
        return r;
    /* A missing gid would read as root's. */
    if (!json_is_integer(gid) || !launch->command[0] || !launch->directory || !launch->name ||
        !launch->output != !launch->error)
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
    strings_free(launch->command);
    strings_free(launch->environment);
    free(launch->script);
    free(launch->name);
    free(launch->directory);
    free(launch->output);
    free(launch->error);
    free(launch->group);
    free(launch->mount_points);
    free(launch->credentials.groups);
    free(launch->unlisted_groups);
    free(launch);
}
