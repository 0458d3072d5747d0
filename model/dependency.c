#include "model/dependency.h"

#include "base/macro.h"

static const char *const keys[][2] = {
    [DEPENDENCY_AFTER] = {"after", "after_tasks"},
    [DEPENDENCY_AFTER_ANY] = {"after_any", "after_any_tasks"},
    [DEPENDENCY_AFTER_FAILURE] = {"after_failure", "after_failure_tasks"},
    [DEPENDENCY_AFTER_START] = {"after_start", NULL},
    [DEPENDENCY_AFTER_EACH] = {"after_each", NULL},
};

const char *dependency_key(enum dependency_kind kind, bool of_tasks) {
    return keys[kind][of_tasks];
}

static void read_entry(const json_t *entry, struct prerequisite *prerequisite) {
    prerequisite->job = json_integer_value(entry);
    prerequisite->index = PREREQUISITE_WHOLE_JOB;
    if (!json_is_string(entry))
        return;
    char *rest;
    const job_id_t job = strtoll(json_string_value(entry), &rest, 10);
    if (*rest == '.' && !parse_integer(rest + 1, 0, INT32_MAX, &prerequisite->index))
        prerequisite->job = job;
}

bool prerequisite_at(const json_t *object, size_t position, struct prerequisite *ret) {
    for (size_t kind = 0; kind < ARRAY_SIZE(keys); kind++) {
        for (size_t i = 0; i < ARRAY_SIZE(keys[kind]) && keys[kind][i]; i++) {
            const json_t *list = json_member(object, keys[kind][i]);
            if (position < json_array_size(list)) {
                ret->kind = kind;
                read_entry(json_array_get(list, position), ret);
                return true;
            }
            position -= json_array_size(list);
        }
    }
    return false;
}
