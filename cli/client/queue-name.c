#include "cli/client/queue-name.h"

#include "base/spelling.h"
#include "base/text.h"
#include "cli/format/output.h"
#include "cli/format/values.h"

static bool has_alias(const json_t *queue, const char *name) {
    size_t i;
    const json_t *alias;
    json_array_foreach (json_member(queue, "aliases"), i, alias)
        if (text_equal(show_json(alias), name))
            return true;
    return false;
}

const char *queue_name_resolve(struct client *client, const char *name, const char **ret_error) {
    *ret_error = NULL;
    AUTO_JSON json_t *answer = client_call(client, "ListQueues", NULL);
    if (!answer)
        return NULL;
    struct spelling spelling = spelling_begin(name);
    const char *matches = NULL;
    size_t n_matches = 0;
    size_t i;
    const json_t *queue;
    json_array_foreach (json_member(answer, "queues"), i, queue) {
        const char *path = show_member(queue, "path");
        const char *dot = strrchr(path, '.');
        if (text_equal(path, name) || has_alias(queue, name))
            return path;
        spelling_consider(&spelling, path);
        if (dot)
            spelling_consider(&spelling, dot + 1);
        if (dot && text_equal(dot + 1, name)) {
            matches = list_with(matches, path);
            n_matches++;
        }
    }
    if (n_matches == 1)
        return matches;
    *ret_error =
        n_matches > 1
            ? scratch_format("'%s' could be any of %s. Give the whole path.", name, matches)
            : scratch_format("There is no queue '%s'.%s 'capsched queues' lists them.", name,
                             did_you_mean("", spelling.nearest));
    return NULL;
}
