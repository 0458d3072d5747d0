/* ListTasks: finds the jobs that a call chooses, by their ids or in an index, off the loop. */
#include "agent/api/access.h"
#include "agent/api/task-page.h"
#include "agent/controller/records.h"
#include "base/array.h"
#include "model/limits.h"

enum {
    NO_INDEX = -1,
    IDS_BYTES_MAX = 1024 * 1024,
    LIST_BYTES_MAX = 16 * 1024,
};

struct chosen {
    int64_t id; /* of a job or a task */
    int64_t index;
};

struct choice {
    struct task_filter filter;
    struct chosen *chosen; /* by rising id */
    size_t n_chosen;
};

static void choice_free(void *userdata) {
    struct choice *choice = userdata;
    strings_free(choice->filter.users);
    strings_free(choice->filter.names);
    strings_free(choice->filter.queues);
    free(choice->chosen);
    free(choice);
}

/* Ids, task numbers, and what begins with an id. */
static int compare_numbers(const void *a, const void *b) {
    return COMPARE(*(const int64_t *)a, *(const int64_t *)b);
}

static size_t sort_uniquely(int64_t *numbers, size_t count) {
    qsort(numbers, count, sizeof(*numbers), compare_numbers);
    size_t n_kept = 0;
    for (size_t i = 0; i < count; i++)
        if (n_kept == 0 || numbers[i] != numbers[n_kept - 1])
            numbers[n_kept++] = numbers[i];
    return n_kept;
}

static uint32_t first_number(const struct call *call, const struct listed_job *job) {
    return job->row.id == call_integer(call, "first_job", 0)
               ? task_count_below(job->indices, call_integer(call, "first_task", 0))
               : 0;
}

static int add_chosen_tasks(const struct call *call, struct row_page *page, struct listed_job *job,
                            const struct chosen *chosen, size_t count) {
    const uint32_t begin = first_number(call, job);
    for (size_t i = 0; i < count; i++)
        if (chosen[i].id == job->row.id && chosen[i].index == NO_INDEX)
            return row_page_add(page, job, begin, job->indices.count);
    AUTO_FREE int64_t *numbers = calloc(count, sizeof(*numbers));
    if (!numbers)
        return -ENOMEM;
    size_t n_numbers = 0;
    for (size_t i = 0; i < count; i++) {
        uint32_t number = task_number_of_id(job->row.id, job->indices.count, chosen[i].id);
        if (chosen[i].index == NO_INDEX ||
            (chosen[i].id == job->row.id && task_number(job->indices, chosen[i].index, &number)))
            numbers[n_numbers++] = number;
    }
    n_numbers = sort_uniquely(numbers, n_numbers);
    int r = 0;
    for (size_t i = 0; r == 0 && i < n_numbers; i++)
        r = row_page_add(page, job, MAX((uint32_t)numbers[i], begin), (uint32_t)numbers[i] + 1);
    return r;
}

/* Lists the job that has the first of `chosen`. Returns how many of them it has dealt with. */
static ssize_t add_job(const struct call *call, struct row_page *page, struct store_reader *reader,
                       const struct chosen *chosen, size_t n_chosen) {
    AUTO(store_cursor_end) struct store_cursor cursor = store_select_job_up_to(reader, chosen->id);
    __attribute__((cleanup(listed_job_clear))) struct listed_job job = {.reader = reader};
    if (!store_next(&cursor, &job.row))
        return 1;
    size_t count = 0;
    while (count < n_chosen && chosen[count].id <= MAX(job.row.id, job.row.last_id))
        count++;
    if (count == 0 || !job_row_is_sound(&job.row) || !task_filter_takes_job(page->filter, &job.row))
        return (ssize_t)MAX(count, 1);
    const int r = indices_from_row(&job.row, &job.indices);
    return r < 0 || add_chosen_tasks(call, page, &job, chosen, count) < 0 ? -ENOMEM
                                                                          : (ssize_t)count;
}

/* Chooses a page's worth of jobs. Sets `ret_next` to the one after them, if there is one. */
static int search(struct choice *choice, struct store_reader *reader, job_id_t first,
                  job_id_t *ret_next) {
    const size_t max_ids = LIMIT_PAGE_ITEMS + 1;
    const struct task_filter *filter = &choice->filter;
    char *const *keys = filter->names ? filter->names : filter->users;
    AUTO_FREE job_id_t *ids = calloc(2 * max_ids, sizeof(*ids));
    choice->chosen = calloc(LIMIT_PAGE_ITEMS, sizeof(struct chosen));
    if (!ids || !choice->chosen)
        return -ENOMEM;
    size_t count = 0;
    for (size_t i = 0; keys ? keys[i] != NULL : i == 0; i++) {
        struct job_search key = {.first_id = first, .ended_since = filter->ended_since};
        *(filter->names ? &key.name : &key.user) = keys ? keys[i] : NULL;
        count = sort_uniquely(ids, count + store_find_jobs(reader, &key, ids + count, max_ids));
        count = MIN(count, max_ids);
    }
    *ret_next = count == max_ids ? ids[--count] : 0;
    for (choice->n_chosen = 0; choice->n_chosen < count; choice->n_chosen++)
        choice->chosen[choice->n_chosen] = (struct chosen){ids[choice->n_chosen], NO_INDEX};
    return 0;
}

static void query_tasks(struct call *call, struct store_reader *reader) {
    struct choice *choice = call->userdata;
    const job_id_t first = call_integer(call, "first_job", 0);
    job_id_t next = 0;
    if (!choice->chosen && search(choice, reader, first, &next) < 0)
        return;
    AUTO_JSON json_t *rows = json_array();
    struct row_page page = {.filter = &choice->filter, .rows = rows};
    for (size_t i = 0; i < choice->n_chosen && page.next_job == 0;) {
        const ssize_t count =
            choice->chosen[i].id < first
                ? 1
                : add_job(call, &page, reader, &choice->chosen[i], choice->n_chosen - i);
        if (count < 0)
            return;
        i += (size_t)count;
    }
    next = page.next_job != 0 ? page.next_job : next;
    call->result = next == 0 ? json_pack("{sO sn sn}", "rows", rows, "next_job", "next_task")
                             : json_pack("{sO sI sI}", "rows", rows, "next_job", (json_int_t)next,
                                         "next_task", (json_int_t)page.next_task);
}

static bool caller_manages(const struct call *call, const struct job *job, const json_t *row) {
    return AUTHORITY_NONE !=
           (job ? caller_as_actor(call, job).authority
                : caller_authority(call, (uid_t)json_integer_value(json_member(row, "uid")),
                                   json_member_text(row, "user"), json_member_text(row, "queue")));
}

static void answer_tasks(struct call *call) {
    size_t i;
    json_t *row;
    int r = 0;
    json_array_foreach (json_member(call->result, "rows"), i, row) {
        const struct job *job =
            controller_find_job(call->controller, json_integer_value(json_member(row, "job")));
        if (job && r == 0)
            r = task_row_refine(row, call->controller, job);
        if (task_row_is_private(row) && !caller_manages(call, job, row))
            task_row_redact(row);
    }
    call_reply(call, r < 0 ? NULL : MOVE(call->result));
}

static bool parse_chosen(const char *text, struct chosen *ret) {
    char buffer[sizeof("9223372036854775807.2147483647")];
    if (strlen(text) >= sizeof(buffer))
        return false;
    char *index = memcpy(buffer, text, strlen(text) + 1);
    const char *id = strsep(&index, ".");
    ret->index = NO_INDEX;
    return !parse_integer(id, 0, INT64_MAX, &ret->id) &&
           !(index && parse_integer(index, 0, INT32_MAX, &ret->index));
}

/* These return NULL, or the text that makes no sense. */
static const char *read_ids(const json_t *ids, struct choice *choice) {
    for (; choice->n_chosen < json_array_size(ids); choice->n_chosen++) {
        const char *text = json_string_value(json_array_get(ids, choice->n_chosen));
        if (!parse_chosen(text, &choice->chosen[choice->n_chosen]))
            return text;
    }
    qsort(choice->chosen, choice->n_chosen, sizeof(struct chosen), compare_numbers);
    return NULL;
}

static const char *read_members(const json_t *names, struct task_filter *filter) {
    for (size_t i = 0; i < json_array_size(names); i++) {
        const char *name = json_string_value(json_array_get(names, i));
        if (task_row_member(name) == 0)
            return name;
        filter->members |= task_row_member(name);
    }
    return NULL;
}

static const char *read_states(const json_t *names, struct task_filter *filter) {
    filter->states = names ? 0 : ~0U;
    for (size_t i = 0; i < json_array_size(names); i++) {
        const char *name = json_string_value(json_array_get(names, i));
        const int state = WORD_FIND(job_state_names, name);
        if (state < 0)
            return name;
        filter->states |= 1U << state;
    }
    for (int state = 0; filter->ended_since == USEC_NEVER && state < JOB_STATE_COUNT; state++)
        if (job_state_is_final(state))
            filter->states &= ~(1U << state);
    return NULL;
}

static usec_t read_moment(const struct call *call, const char *name) {
    return call_parameter(call, name) ? json_to_usec(call_parameter(call, name)) : USEC_NEVER;
}

static bool read_list(const struct call *call, const char *name, char ***ret_list) {
    const json_t *list = call_parameter(call, name);
    return !list || json_to_strings(list, ret_list) == 0;
}

/* NULL without memory. The call frees it. */
static struct choice *choice_new(struct call *call) {
    struct choice *choice = calloc(1, sizeof(*choice));
    if (!choice)
        return NULL;
    call->userdata = choice;
    call->free_userdata = choice_free;
    choice->filter = (struct task_filter){
        .ended_since = read_moment(call, "since"),
        .submitted_until = read_moment(call, "until"),
        .unfolds = call_flag(call, "unfold"),
        .with_earlier = call_flag(call, "with_earlier"),
    };
    const json_t *ids = call_parameter(call, "ids");
    if (ids && !(choice->chosen = calloc(json_array_size(ids) + 1, sizeof(struct chosen))))
        return NULL;
    return read_list(call, "users", &choice->filter.users) &&
                   read_list(call, "names", &choice->filter.names) &&
                   read_list(call, "queues", &choice->filter.queues)
               ? choice
               : NULL;
}

static void list_tasks(struct call *call) {
    struct choice *choice = choice_new(call);
    const char *fault;
    call->lists_pages = !call_parameter(call, "ids");
    if (!choice)
        call_fail_errno(call, -ENOMEM);
    else if (choice->chosen && (fault = read_ids(call_parameter(call, "ids"), choice)))
        call_fail(call, ERROR_INVALID_REQUEST, "\"%s\" is no id such as 7 or 7.3.", fault);
    else if ((fault = read_members(call_parameter(call, "members"), &choice->filter)))
        call_fail(call, ERROR_INVALID_REQUEST, "A TaskRow has no member \"%s\".", fault);
    else if ((fault = read_states(call_parameter(call, "states"), &choice->filter)))
        call_fail(call, ERROR_INVALID_REQUEST, "\"%s\" is no State.", fault);
    else
        call_query(call, query_tasks, answer_tasks);
}

const struct method method_list_tasks = {
    .name = "ListTasks",
    .run = list_tasks,
    .changes_nothing = true,
    .needs_names = true,
    .parameters =
        PARAMETERS({"members", FIELD_TEXTS, 0, LIST_BYTES_MAX, true},
                   {"ids", FIELD_TEXTS, 0, IDS_BYTES_MAX, false},
                   {"users", FIELD_TEXTS, 0, LIST_BYTES_MAX, false},
                   {"names", FIELD_TEXTS, 0, LIST_BYTES_MAX, false},
                   {"queues", FIELD_TEXTS, 0, LIST_BYTES_MAX, false},
                   {"states", FIELD_TEXTS, 0, LIST_BYTES_MAX, false},
                   {"since", FIELD_DURATION, 0, 100 * SECONDS_MAX, false},
                   {"until", FIELD_DURATION, 0, 100 * SECONDS_MAX, false},
                   {"unfold", FIELD_FLAG, 0, 0, false}, {"with_earlier", FIELD_FLAG, 0, 0, false},
                   {"first_job", FIELD_INTEGER, 0, INT64_MAX, false},
                   {"first_task", FIELD_INTEGER, 0, INT64_MAX, false}),
};
