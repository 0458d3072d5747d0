/* The options whose meaning depends on the queues and nodes that there are. The agent is asked only
 * if one of them is given, or a directive books something. */
#include "base/text.h"
#include "cli/format/output.h"
#include "cli/format/values.h"
#include "cli/slurm/request/private.h"

#define DIGITS "0123456789"

static bool queue_is_called(const json_t *queue, const char *name) {
    const char *path = show_member(queue, "path");
    const char *dot = strrchr(path, '.');
    size_t i;
    const json_t *alias;
    json_array_foreach (json_member(queue, "aliases"), i, alias)
        if (text_equal(show_json(alias), name))
            return true;
    return text_equal(path, name) || (dot && text_equal(dot + 1, name));
}

/* The first in a list of names that is a queue's, or NULL after saying why. */
static const char *choose_queue(const struct slurm_request *request, struct client *client) {
    const char *names = show_member(request->submit, "queue");
    AUTO_JSON json_t *answer = client_call(client, "ListQueues", NULL);
    if (!answer)
        return NULL;
    size_t i;
    const json_t *queue;
    char *rest = scratch_format("%s", names);
    for (const char *name; (name = strsep(&rest, ","));)
        json_array_foreach (json_member(answer, "queues"), i, queue)
            if (member_is_true(queue, "leaf") && queue_is_called(queue, name))
                return name;
    const char *list = NULL;
    json_array_foreach (json_member(answer, "queues"), i, queue)
        if (member_is_true(queue, "leaf"))
            list = list_with(list, show_member(queue, "path"));
    (void)slurm_error("%sinvalid partition specified: %s. The queues here are: %s.",
                      choice_find(request, "partition")->origin, names, or_else(list, "none"));
    return NULL;
}

/* NULL if the agent does not know it, which Submit will report. */
static json_t *settings_of_queue(const struct slurm_request *request, struct client *client) {
    AUTO_JSON json_t *answer = NULL;
    if (client_call_quietly(client, "ListQueues", NULL, &answer) < 0)
        return NULL;
    const char *name =
        or_else(member_text(request->submit, "queue"), member_text(answer, "default_queue"));
    size_t i;
    const json_t *queue;
    json_array_foreach (json_member(answer, "queues"), i, queue) {
        AUTO_JSON json_t *detail = NULL;
        if (name && member_is_true(queue, "leaf") && queue_is_called(queue, name) &&
            client_call_quietly(client, "GetQueue",
                                json_pack("{sO}", "path", json_member(queue, "path")),
                                &detail) >= 0)
            return json_incref(json_member(detail, "settings"));
    }
    return NULL;
}

/* The agent would add a note of its own, about an option of capsched's. */
static void drop_idle_priority(struct slurm_request *request, struct client *client) {
    const struct slurm_choice *nice = choice_find(request, "nice");
    const struct slurm_choice *priority = choice_find(request, "priority");
    if ((!nice && !priority) || member_integer(request->submit, "priority") == 0)
        return;
    AUTO_JSON json_t *settings = settings_of_queue(request, client);
    if (!settings || member_is_true(settings, "priorities"))
        return;
    (void)json_object_del(request->submit, "priority");
    if (nice)
        (void)take_without_effect(request, nice);
    if (priority)
        (void)take_without_effect(request, priority);
}

/* Whether the digits at `name` are among ranges such as "01-04,7]". */
static bool ranges_have(const char *ranges, const char *name, size_t n_digits) {
    const unsigned long number = strtoul(scratch_format("%.*s", (int)n_digits, name), NULL, 10);
    for (char *end;; ranges = end + 1) {
        const unsigned long first = strtoul(ranges, &end, 10);
        const unsigned long last = *end == '-' ? strtoul(end + 1, &end, 10) : first;
        if (number >= first && number <= last)
            return true;
        if (*end != ',')
            return false;
    }
}

/* For a list such as "login,gpu[01-04,7]". */
static bool host_list_has(const char *list, const char *name) {
    const char *rest = name; /* NULL once this entry has failed to match */
    for (const char *next = list;; next++) {
        if (*next == ',' || !*next) {
            if ((rest && !*rest) || !*next)
                return rest && !*rest;
            rest = name;
        } else if (*next == '[' && strchr(next, ']')) {
            const size_t n_digits = rest ? strspn(rest, DIGITS) : 0;
            rest = n_digits > 0 && ranges_have(next + 1, rest, n_digits) ? rest + n_digits : NULL;
            next = strchr(next, ']');
        } else {
            rest = rest && *rest == *next ? rest + 1 : NULL;
        }
    }
}

/* A job cannot choose its node, so a choice must be one that every node satisfies. */
static int check_node_choice(const struct slurm_request *request, const json_t *nodes) {
    const struct slurm_choice *wanted = choice_find(request, "nodelist");
    const struct slurm_choice *excluded = choice_find(request, "exclude");
    size_t i;
    const json_t *node;
    json_array_foreach (nodes, i, node) {
        const char *name = show_member(node, "name");
        const char *why = scratch_format(
            "cannot be honoured: a job here cannot choose its node, and may run on %s", name);
        if (wanted && *wanted->value && !text_equal(wanted->value, name))
            return choice_refuse(wanted, why);
        if (excluded && (strchr(excluded->value, '/') || host_list_has(excluded->value, name)))
            return choice_refuse(excluded, why);
    }
    return 0;
}

/* Where the nodes differ, that of the smallest, so that any of them can run the job. */
static void book_whole_memory(struct slurm_request *request, const json_t *nodes) {
    int64_t least = 0;
    size_t i;
    const json_t *node;
    json_array_foreach (nodes, i, node) {
        const int64_t bytes = member_integer(json_member(node, "capacity"), "memory");
        if (bytes > 0 && (least == 0 || bytes < least))
            least = bytes;
    }
    if (least > 0)
        (void)json_object_set_new(json_member(request->submit, "resources"), "memory",
                                  json_integer(least));
}

/* The last directive that adds to a resource, or NULL. */
static const struct slurm_choice *directive_for(const struct slurm_request *request,
                                                const char *resource) {
    static const struct {
        const char *resource;
        const char *options[5];
    } sources[] = {
        {"cpus", {"cpus-per-task", "ntasks", "ntasks-per-node", "tasks-per-node", "cpus-per-gpu"}},
        {"memory", {"mem", "mem-per-cpu", "mem-per-gpu"}},
        {"gpu", {"gres", "gpus", "gpus-per-node", "gpus-per-task"}},
        {NULL, {"gres", "licenses"}},
    };
    size_t row = 0;
    while (sources[row].resource && !text_equal(sources[row].resource, resource))
        row++;
    for (size_t i = request->n_choices; i > 0; i--) {
        const struct slurm_choice *choice = &request->choices[i - 1];
        if (choice->source == FROM_DIRECTIVE &&
            WORD_FIND(sources[row].options, choice->row->option.name) >= 0)
            return choice;
    }
    return NULL;
}

/* The agent decides whether to refuse such a job, but cannot name the script's line. */
static void point_at_excess(const struct slurm_request *request, struct client *client) {
    AUTO_JSON json_t *answer = NULL;
    const char *name;
    const json_t *amount;
    json_object_foreach (json_member(request->submit, "resources"), name, amount) {
        const struct slurm_choice *choice = directive_for(request, name);
        if (!choice)
            continue;
        if (!answer && client_call_quietly(client, "ListNodes", NULL, &answer) < 0)
            return;
        double most = 0;
        size_t i;
        const json_t *node;
        json_array_foreach (json_member(answer, "nodes"), i, node)
            most = MAX(most, member_number(json_member(node, "capacity"), name));
        if (json_number_value(amount) > most)
            print_note("%sWith --%s '%s', the job asks for more %s than any node has.",
                       choice->origin, choice->row->option.name, choice->value, name);
    }
}

int site_apply(struct slurm_request *request, struct client *client) {
    if (*or_else(slurm_request_value(request, "partition"), "")) {
        const char *queue = choose_queue(request, client);
        if (!queue)
            return EXIT_FAILURE;
        (void)request_set(request, "queue", json_from_bytes(queue));
    }
    drop_idle_priority(request, client);
    point_at_excess(request, client);
    const bool wants_whole_memory =
        (slurm_request_has(request, "mem") || slurm_request_has(request, "mem-per-cpu")) &&
        !json_member(json_member(request->submit, "resources"), "memory") &&
        !member_is_true(request->submit, "exclusive");
    if (!wants_whole_memory && !slurm_request_has(request, "nodelist") &&
        !slurm_request_has(request, "exclude"))
        return 0;
    AUTO_JSON json_t *answer = client_call(client, "ListNodes", NULL);
    if (!answer)
        return EXIT_FAILURE;
    if (wants_whole_memory)
        book_whole_memory(request, json_member(answer, "nodes"));
    return check_node_choice(request, json_member(answer, "nodes"));
}
