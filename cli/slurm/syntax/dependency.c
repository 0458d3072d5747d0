#include "cli/slurm/syntax/dependency.h"

#include "base/text.h"
#include "cli/format/output.h"
#include "cli/format/values.h"
#include "cli/slurm/syntax/values.h"
#include "model/dependency.h"

#include <ctype.h>

static void append(json_t *parameters, const char *key, json_t *entry) {
    if (!json_member(parameters, key))
        (void)json_object_set_new(parameters, key, json_array());
    (void)json_array_append_new(json_member(parameters, key), entry);
}

static void append_task(json_t *parameters, enum dependency_kind kind, int64_t job, int64_t index) {
    append(parameters, dependency_key(kind, true),
           json_sprintf("%" PRId64 ".%" PRId64, job, index));
}

static const char *add_prerequisite(json_t *parameters, enum dependency_kind kind, char *text) {
    char *suffix = strchr(text, '_');
    if (suffix && text_equal(suffix, "_*"))
        *suffix = '\0';
    int64_t id;
    int64_t index;
    if (strchr(text, '+'))
        return "cannot be honoured: no job here waits for minutes after another. Use --begin";
    if (slurm_parse_job_id(text, &id, &index))
        return "needs a job's id after each colon, as in afterok:7:8";
    if (index == SLURM_NO_INDEX)
        append(parameters, dependency_key(kind, false), json_integer(id));
    else if (dependency_key(kind, true))
        append_task(parameters, kind, id, index);
    else
        return "cannot be honoured: after and aftercorr take only whole jobs here";
    return NULL;
}

static const char *add_dependency(json_t *parameters, char *text) {
    static const struct {
        const char *name;
        enum dependency_kind kind;
    } kinds[] = {
        {"afterok", DEPENDENCY_AFTER},
        {"afterany", DEPENDENCY_AFTER_ANY},
        {"afternotok", DEPENDENCY_AFTER_FAILURE},
        {"after", DEPENDENCY_AFTER_START},
        {"aftercorr", DEPENDENCY_AFTER_EACH},
        {"afterburstbuffer", DEPENDENCY_AFTER_ANY},
    };
    if (strcasecmp(text, "singleton") == 0) {
        (void)json_object_set_new(parameters, "singleton", json_true());
        return NULL;
    }
    if (isdigit((unsigned char)*text))
        return add_prerequisite(parameters, DEPENDENCY_AFTER_ANY, text);
    const char *name = strsep(&text, ":");
    for (size_t i = 0; text && i < ARRAY_SIZE(kinds); i++) {
        if (strcasecmp(name, kinds[i].name) != 0)
            continue;
        const char *why = NULL;
        for (char *id; !why && (id = strsep(&text, ":"));)
            why = add_prerequisite(parameters, kinds[i].kind, id);
        return why;
    }
    return "is none of after:ID, afterany:ID, afterok:ID, afternotok:ID, aftercorr:ID and "
           "singleton";
}

const char *slurm_parse_dependencies(const char *text, json_t *parameters) {
    if (strchr(text, '?'))
        return "cannot be honoured: a job here waits for all of its dependencies, not for any one";
    char *rest = text_equal(text, "0") ? NULL : scratch_format("%s", text);
    const char *why = NULL;
    for (char *part; !why && (part = strsep(&rest, ","));)
        why = *part ? add_dependency(parameters, part) : NULL;
    return why;
}

/* NULL unless the id is that of a task and not of a job. */
static const json_t *find_task(const json_t *rows, int64_t id) {
    size_t i;
    const json_t *row;
    json_array_foreach (rows, i, row)
        if (member_integer(row, "id") == id && member_integer(row, "job") != id)
            return row;
    return NULL;
}

static void move_tasks(json_t *parameters, enum dependency_kind kind, const json_t *rows) {
    json_t *ids = json_member(parameters, dependency_key(kind, false));
    for (size_t i = json_array_size(ids); i > 0; i--) {
        const json_t *task = find_task(rows, json_integer_value(json_array_get(ids, i - 1)));
        if (!task)
            continue;
        append_task(parameters, kind, member_integer(task, "job"), member_integer(task, "index"));
        (void)json_array_remove(ids, i - 1);
    }
}

int slurm_resolve_dependencies(json_t *parameters, struct client *client) {
    AUTO_JSON json_t *ids = json_array();
    struct prerequisite each;
    for (size_t i = 0; prerequisite_at(parameters, i, &each); i++)
        if (each.index == PREREQUISITE_WHOLE_JOB)
            (void)json_array_append_new(ids, json_sprintf("%" PRId64, each.job));
    AUTO_JSON json_t *query =
        json_pack("{s[sss] sO si}", "members", "id", "job", "index", "ids", ids, "since", 0);
    for (bool has_more = json_array_size(ids) > 0; has_more;) {
        AUTO_JSON json_t *page = client_call(client, "ListTasks", json_incref(query));
        if (!page)
            return EXIT_FAILURE;
        for (int kind = DEPENDENCY_AFTER; kind <= DEPENDENCY_AFTER_FAILURE; kind++)
            move_tasks(parameters, kind, json_member(page, "rows"));
        has_more = json_member(page, "next_job");
        (void)json_object_set(query, "first_job", json_object_get(page, "next_job"));
        (void)json_object_set(query, "first_task", json_object_get(page, "next_task"));
    }
    return 0;
}
