#include "cli/client/target.h"

#include "cli/format/output.h"
#include "cli/format/values.h"

static bool is_list_of_ranges(const char *text) {
    struct index_range range;
    do {
        if (index_range_parse(&text, &range) < 0)
            return false;
    } while (*text);
    return true;
}

json_t *target_parse(const struct verb *verb, const char *text) {
    char *tasks = scratch_format("%s", text);
    const char *id_text = strsep(&tasks, ".");
    int64_t id;
    int64_t task;
    if (!parse_integer(id_text, 0, INT64_MAX, &id)) {
        if (!tasks)
            return json_pack("{sI}", "id", (json_int_t)id);
        if (!parse_integer(tasks, 0, UINT32_MAX, &task))
            return json_pack("{sI sI}", "id", (json_int_t)id, "task", (json_int_t)task);
        if (is_list_of_ranges(tasks))
            return json_pack("{sI ss}", "id", (json_int_t)id, "tasks", tasks);
    }
    (void)usage_error(verb,
                      "'%s' is no job id. Write 7 for a job, 7.3 for one of its tasks, or 7.1-5,9 "
                      "for several; 'capsched jobs' lists them.",
                      text);
    return NULL;
}

json_t *targets_parse(const struct invocation *invocation) {
    AUTO_JSON json_t *targets = json_array();
    for (char *const *argument = invocation->arguments; *argument; argument++)
        if (json_array_append_new(targets, target_parse(invocation->verb, *argument)) < 0)
            return NULL;
    return MOVE(targets);
}

const char *show_target(const json_t *target) {
    const char *id = show_member(target, "id");
    if (json_member(target, "tasks"))
        return scratch_format("Range %s.%s", id, show_member(target, "tasks"));
    const char *task = member_text(target, "task");
    return task ? scratch_format("Task %s.%s", id, task) : scratch_format("Job %s", id);
}

bool target_is_job(const json_t *target) {
    return !json_member(target, "task") && !json_member(target, "tasks");
}

static int64_t last_of(struct index_range range) {
    return range.first + (int64_t)(range.count - 1) * range.step;
}

static bool range_has(struct index_range range, int64_t index) {
    return index >= range.first && index <= last_of(range) &&
           (index - range.first) % range.step == 0;
}

void target_get_bounds(const json_t *target, int64_t *ret_first, int64_t *ret_last) {
    const char *text = json_member_text(target, "tasks");
    *ret_first = text ? INT64_MAX : member_integer(target, "task");
    *ret_last = target_is_job(target) ? INT64_MAX : member_integer(target, "task");
    for (struct index_range range; text && *text && index_range_parse(&text, &range) == 0;) {
        *ret_first = MIN(*ret_first, (int64_t)range.first);
        *ret_last = MAX(*ret_last, last_of(range));
    }
}

bool target_has_task(const json_t *target, int64_t index) {
    const char *text = json_member_text(target, "tasks");
    if (!text)
        return target_is_job(target) || member_integer(target, "task") == index;
    for (struct index_range range; *text && index_range_parse(&text, &range) == 0;)
        if (range_has(range, index))
            return true;
    return false;
}

int64_t target_count_tasks(const json_t *target, const json_t *job) {
    AUTO_INDICES struct task_indices indices = {0};
    if (indices_from_json(json_member(job, "array"), &indices) < 0)
        return 0;
    if (target_is_job(target))
        return indices.count;
    int64_t first;
    int64_t last;
    target_get_bounds(target, &first, &last);
    const uint32_t end = task_count_below(indices, last + 1);
    int64_t count = 0;
    for (uint32_t number = task_count_below(indices, first); number < end; number++)
        count += target_has_task(target, task_index(indices, number));
    return count;
}

/* Returns whether the range has any. */
static bool mark_tasks(struct task_indices indices, struct index_range range, bool *is_named) {
    bool has_any = false;
    const uint32_t end = task_count_below(indices, last_of(range) + 1);
    for (uint32_t number = task_count_below(indices, range.first); number < end; number++)
        if (range_has(range, task_index(indices, number)))
            has_any = is_named[number] = true;
    return has_any;
}

json_t *target_unfold(struct client *client, const json_t *target) {
    const char *text = json_member_text(target, "tasks");
    if (!text)
        return json_pack("[O]", target);
    json_t *id = json_member(target, "id");
    AUTO_JSON json_t *answer =
        client_call(client, "GetJob", json_pack("{sO si}", "id", id, "max_tasks", 0));
    if (!answer)
        return NULL;
    AUTO_INDICES struct task_indices indices = {0};
    if (indices_from_json(json_member(json_member(answer, "job"), "array"), &indices) < 0) {
        print_note("Cannot read which tasks job %s has.", show_json(id));
        return NULL;
    }
    AUTO_FREE bool *is_named = must(calloc(indices.count, sizeof(bool)));
    struct index_range range;
    for (const char *next = text; *text && index_range_parse(&next, &range) == 0; text = next) {
        if (!mark_tasks(indices, range, is_named)) {
            print_note("Job %s has no task %.*s. 'capsched show %s' gives its range.",
                       show_json(id), (int)strcspn(text, ","), text, show_json(id));
            return NULL;
        }
    }
    json_t *tasks = json_array();
    for (uint32_t number = 0; number < indices.count; number++)
        if (is_named[number])
            (void)json_array_append_new(tasks, json_pack("{sO sI}", "id", id, "task",
                                                         (json_int_t)task_index(indices, number)));
    return tasks;
}
