#include "cli/slurm/report/query.h"

#include "base/indices.h"
#include "base/text.h"
#include "cli/slurm/report/hostlist.h"
#include "cli/slurm/syntax/values.h"

#include <pwd.h>

enum {
    IDS_MAX = 50000 /* well within the values that one call may have */
};

struct task_query task_query_new(const struct invocation *invocation) {
    return (struct task_query){
        .client = client_for(invocation),
        .lists = json_object(),
        .ids = json_object(),
        .steps = json_object(),
        .parameters = json_object(),
        .members = json_object(),
        .states = STATES_ALL,
    };
}

void task_query_clear(struct task_query *query) {
    client_close(&query->client);
    json_decref(query->lists);
    json_decref(query->ids);
    json_decref(query->steps);
    json_decref(query->parameters);
    json_decref(query->members);
}

static json_t *list_of(struct task_query *query, const char *detail) {
    if (!json_member(query->lists, detail))
        (void)json_object_set_new(query->lists, detail, json_array());
    return json_member(query->lists, detail);
}

bool task_query_has(const struct task_query *query, const char *detail) {
    return json_member(query->lists, detail);
}

void task_query_set(struct task_query *query, const char *name, json_t *value) {
    (void)json_object_set_new(query->parameters, name, value);
}

void task_query_need(struct task_query *query, const char *members) {
    AUTO_JSON json_t *names = comma_list(members);
    for (size_t i = 0; i < json_array_size(names); i++)
        (void)json_object_set_new(query->members, json_string_value(json_array_get(names, i)),
                                  json_true());
}

void task_query_need_columns(struct task_query *query, const struct layout *layout) {
    for (size_t i = 0; i < layout->n_columns; i++)
        task_query_need(query, or_else(layout->columns[i].field->members, ""));
}

static void add_id(struct task_query *query, int64_t id, int64_t index) {
    char native[sizeof("9223372036854775807.2147483647")];
    char written[sizeof(native)];
    const int length = sprintf(native, "%" PRId64, id);
    if (index != SLURM_NO_INDEX)
        (void)sprintf(native + length, ".%d", (int)index);
    memcpy(written, native, sizeof(written));
    written[length] = index == SLURM_NO_INDEX ? '\0' : '_';
    (void)json_object_set_new(query->ids, native, json_string(written));
    query->n_ids_given++;
}

/* `ranges` follows the bracket. What squeue prints may come back here, with its limit. */
static bool add_ranges(struct task_query *query, int64_t id, char *ranges) {
    const char *const bracket = strchr(ranges, ']');
    if (!bracket || bracket[1])
        return false;
    ranges[strcspn(ranges, "%]")] = '\0';
    const char *rest = ranges;
    do {
        struct index_range range;
        if (index_range_parse(&rest, &range) < 0)
            return false;
        for (uint32_t i = 0; i < range.count && json_object_size(query->ids) <= IDS_MAX; i++)
            add_id(query, id, range.first + i * range.step);
    } while (*rest);
    return true;
}

static bool add_item(struct task_query *query, char *item) {
    char *step = item;
    (void)strsep(&step, ".");
    (void)json_object_set_new_nocheck(query->steps, or_else(step, ""), json_true());
    char *tasks = strstr(item, "_[") ? strstr(item, "_[") : strstr(item, "_*");
    if (tasks)
        *tasks++ = '\0';
    int64_t id;
    int64_t index;
    if (slurm_parse_job_id(item, &id, &index) || (tasks && index != SLURM_NO_INDEX))
        return false;
    if (tasks && !text_equal(tasks, "*"))
        return add_ranges(query, id, tasks + 1);
    add_id(query, id, index);
    return true;
}

bool task_query_add_ids(struct task_query *query, const char *text) {
    (void)list_of(query, BY_ID);
    while (*(text += strspn(text, ", \n"))) {
        size_t length = strcspn(text, "[, \n");
        if (text[length] == '[') {
            length += strcspn(text + length, "]");
            length += strcspn(text + length, ", \n");
        }
        if (!add_item(query, scratch_format("%.*s", (int)length, text)))
            return !slurm_error("Invalid job id: %.*s", (int)length, text);
        text += length;
    }
    return json_object_size(query->ids) <= IDS_MAX ||
           !slurm_error("At most %d ids can be named at once.", IDS_MAX);
}

void task_query_add_user(struct task_query *query, uid_t uid) {
    // cppcheck-suppress getpwuidCalled ; the command has one thread
    const struct passwd *account = getpwuid(uid);
    (void)json_array_append_new(
        list_of(query, BY_USER),
        json_from_bytes(account ? account->pw_name : cell_number(uid).text));
}

static void add_users(struct task_query *query, const json_t *users) {
    for (size_t i = 0; i < json_array_size(users); i++) {
        const char *name = show_json(json_array_get(users, i));
        int64_t uid;
        // cppcheck-suppress getpwnamCalled ; the command has one thread
        if (getpwnam(name)) {
            (void)json_array_append(list_of(query, BY_USER), json_array_get(users, i));
        } else if (!parse_integer(name, 0, UINT32_MAX, &uid)) {
            task_query_add_user(query, (uid_t)uid);
        } else {
            (void)slurm_error("Invalid user: %s", name);
            query->has_unknown_user = true;
        }
    }
}

/* A name stays too, since a queue that is gone still has its history. */
static bool add_partitions(struct task_query *query, json_t *names) {
    AUTO_JSON json_t *answer = partitions_load(&query->client, query->operation, false);
    if (!answer)
        return false;
    json_t *queues = list_of(query, BY_PARTITION);
    (void)json_array_extend(queues, names);
    for (size_t i = 0; i < json_array_size(answer); i++)
        if (partition_is_any_of(json_array_get(answer, i), names))
            (void)json_array_append(queues, json_member(json_array_get(answer, i), "path"));
    return true;
}

static bool read_states(struct task_query *query) {
    const json_t *words = json_member(query->lists, BY_STATE);
    if (words)
        query->states = 0;
    for (size_t i = 0; i < json_array_size(words); i++)
        if (!slurm_states_add(&query->states, show_json(json_array_get(words, i))))
            return !slurm_error("Invalid job state specified: %s",
                                show_json(json_array_get(words, i)));
    return true;
}

static bool take_option(struct task_query *query, const struct slurm_option *option,
                        const char *value) {
    const char *detail = option->detail;
    if (text_equal(detail, BY_ID))
        return task_query_add_ids(query, value);
    AUTO_JSON json_t *items =
        text_equal(detail, BY_NODE) ? hostlist_expand(value) : comma_list(value);
    if (!items)
        return !slurm_error("Invalid node list: %s", value);
    /* The command line takes the place of a variable. */
    if (option->variable)
        (void)json_object_del(query->lists, detail);
    json_t *list = list_of(query, detail);
    if (text_equal(detail, BY_PARTITION))
        return add_partitions(query, items);
    if (text_equal(detail, BY_USER))
        add_users(query, items);
    else
        (void)json_array_extend(list, items);
    return true;
}

bool task_query_take_options(struct task_query *query, const struct invocation *invocation) {
    for (size_t i = 0; i < invocation->n_options; i++) {
        const struct given_option *given = &invocation->options[i];
        if (slurm_option_of(given)->detail && given->value &&
            !take_option(query, slurm_option_of(given), given->value))
            return false;
    }
    if (option_given(invocation, "me")) {
        (void)json_object_del(query->lists, BY_USER);
        task_query_add_user(query, getuid());
    }
    return read_states(query);
}

static json_t *keys_of(json_t *object) {
    json_t *keys = json_array();
    for (void *item = json_object_iter(object); item; item = json_object_iter_next(object, item))
        (void)json_array_append_new(keys, json_string_nocheck(json_object_iter_key(item)));
    return keys;
}

static void complete_parameters(struct task_query *query) {
    static const char *const for_agent[] = {BY_USER, BY_NAME, BY_PARTITION};
    for (size_t i = 0; i < ARRAY_SIZE(for_agent); i++)
        if (task_query_has(query, for_agent[i]))
            task_query_set(query, for_agent[i], json_incref(list_of(query, for_agent[i])));
    if (task_query_has(query, BY_ID))
        task_query_set(query, "ids", keys_of(query->ids));
    if (query->states != STATES_ALL) {
        task_query_set(query, "states", slurm_states_to_native(query->states));
        task_query_need(query, STATE_MEMBERS);
    }
    const char *detail;
    const json_t *list;
    json_object_foreach (query->lists, detail, list)
        task_query_need(query, *detail == '='                 ? "labels"
                               : text_equal(detail, BY_NODE)  ? "node"
                               : text_equal(detail, BY_GROUP) ? "gid"
                                                              : "");
    task_query_set(query, "members", keys_of(query->members));
}

/* What the agent cannot choose by. */
static bool takes_row(const struct task_query *query, const json_t *row) {
    const char *detail;
    const json_t *list;
    json_object_foreach (query->lists, detail, list) {
        if ((*detail == '=' && !list_has(list, row_label(row, detail + 1))) ||
            (text_equal(detail, BY_NODE) && !list_has(list, member_text(row, "node"))) ||
            (text_equal(detail, BY_GROUP) && !list_has(list, show_member(row, "gid")) &&
             !list_has(list, read_group(row, NULL).text)))
            return false;
    }
    return query->states == STATES_ALL || query->states & STATE_BIT(row_state(row));
}

json_t *task_query_next(struct task_query *query) {
    if (!query->parameters)
        return NULL;
    if (!json_member(query->parameters, "members"))
        complete_parameters(query);
    AUTO_JSON json_t *answer =
        slurm_ask(&query->client, query->operation, "ListTasks", json_incref(query->parameters));
    query->has_failed = !answer;
    if (json_member(answer, "next_job")) {
        task_query_set(query, "first_job", json_incref(json_member(answer, "next_job")));
        task_query_set(query, "first_task", json_incref(json_member(answer, "next_task")));
    } else {
        json_decref(MOVE(query->parameters));
    }
    if (!answer)
        return NULL;
    const size_t mark = scratch_mark();
    json_t *rows = json_array();
    size_t i;
    json_t *row;
    json_array_foreach (json_member(answer, "rows"), i, row)
        if (takes_row(query, row))
            (void)json_array_append(rows, row);
    scratch_release(mark);
    return rows;
}

json_t *task_query_all(struct task_query *query) {
    AUTO_JSON json_t *rows = json_array();
    for (json_t *page; (page = task_query_next(query)); json_decref(page))
        (void)json_array_extend(rows, page);
    return query->has_failed ? NULL : MOVE(rows);
}
