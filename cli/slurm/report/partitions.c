#include "cli/slurm/report/partitions.h"

#include "base/text.h"
#include "cli/slurm/report/cell.h"
#include "cli/slurm/syntax/command.h"

json_t *slurm_ask(struct client *client, const char *operation, const char *method,
                  json_t *parameters) {
    json_t *answer = NULL;
    const int r = client_call_quietly(client, method, parameters, &answer);
    if (r >= 0)
        return answer;
    /* Without this line, some tools take the failure to mean that their job is gone. */
    if (r != -EREMOTE || client_refused_with(client, "Failed")) {
        const char *cause = r == -ETIMEDOUT
                                ? "Socket timed out on send/recv operation"
                                : "Unable to contact slurm controller (connect failure)";
        if (operation)
            (void)fprintf(stderr, "%s error: %s\n", operation, cause);
        else
            (void)slurm_error("%s", cause);
    }
    (void)client_report(client, r);
    return NULL;
}

json_t *partitions_load(struct client *client, const char *operation, bool with_settings) {
    AUTO_JSON json_t *answer = slurm_ask(client, operation, "ListQueues", NULL);
    if (!answer)
        return NULL;
    AUTO_JSON json_t *partitions = json_array();
    size_t i;
    json_t *queue;
    json_array_foreach (json_member(answer, "queues"), i, queue) {
        json_t *path = json_member(queue, "path");
        if (!member_is_true(queue, "leaf"))
            continue;
        (void)json_array_append(partitions, queue);
        (void)json_object_set_new(
            queue, "default", json_boolean(json_equal(path, json_member(answer, "default_queue"))));
        if (!with_settings)
            continue;
        AUTO_JSON json_t *detail =
            slurm_ask(client, operation, "GetQueue", json_pack("{sO}", "path", path));
        if (!detail)
            return NULL;
        (void)json_object_set(queue, "settings", json_object_get(detail, "settings"));
    }
    return MOVE(partitions);
}

bool partition_is_called(const json_t *partition, const char *name) {
    const char *path = show_member(partition, "path");
    const char *dot = strrchr(path, '.');
    return text_equal(path, name) || (dot && text_equal(dot + 1, name)) ||
           list_has(json_member(partition, "aliases"), name);
}

bool partition_is_any_of(const json_t *partition, const json_t *names) {
    for (size_t i = 0; i < json_array_size(names); i++)
        if (partition_is_called(partition, show_json(json_array_get(names, i))))
            return true;
    return false;
}
