#include "base/vocabulary.h"
#include "cli/client/selection.h"
#include "cli/format/json-stream.h"
#include "cli/format/output.h"
#include "cli/format/table.h"
#include "cli/format/values.h"
#include "cli/verbs/efficiency.h"
#include "cli/verbs/show-timeline.h"
#include "cli/verbs/verbs.h"
#include "model/timeline.h"

enum {
    ROWS_MAX = 10,
    TIMELINE_TASKS_MAX = 400, /* twice what a timeline can name */
};

/* An array may be of any size, so only a few of its tasks in each state are kept. */
struct summary {
    json_t *samples[JOB_STATE_COUNT];
    json_t *first_task;
    int64_t tasks;
    struct efficiency efficiency; /* of each task's last attempt */
};

static void summary_clear(struct summary *summary) {
    for (int state = 0; state < JOB_STATE_COUNT; state++)
        json_decref(summary->samples[state]);
    json_decref(summary->first_task);
}

static const json_t *last_attempt(const json_t *task) {
    const json_t *attempts = json_member(task, "attempts");
    return json_array_get(attempts, json_array_size(attempts) - 1);
}

static void summarize(UNUSED const json_t *job, json_t *task, void *context) {
    struct summary *summary = context;
    if (!summary->first_task)
        summary->first_task = json_incref(task);
    const int state = WORD_FIND(job_state_names, json_member_text(task, "state"));
    if (!last_attempt(task) || state < 0)
        return;
    efficiency_add(&summary->efficiency, last_attempt(task));
    if (!summary->samples[state])
        summary->samples[state] = json_array();
    if (json_array_size(summary->samples[state]) < ROWS_MAX)
        (void)json_array_append(summary->samples[state], task);
}

static const char *show_each(const char *label, const json_t *ids) {
    const char *list = NULL;
    for (size_t i = 0; i < json_array_size(ids); i++)
        list = list_with(list, scratch_format("%s %s", label, show_json(json_array_get(ids, i))));
    return list;
}

/* NULL if the job has what it would have without the option. */
static const char *show_option(const json_t *job, const struct job_field *field) {
    const char *name = field->option.name;
    const json_t *value = json_member(job, field->key);
    const bool is_given = field->type == FIELD_SIGNAL && member_is_true(job, "saves_work") &&
                          !json_member(job, "reclaim_signal");
    if (!value ||
        (json_is_integer(value) && json_integer_value(value) == field->initial && !is_given))
        return NULL;
    switch (field->type) {
    case FIELD_FLAG:
        return json_is_true(value) ? name : NULL;
    case FIELD_JOB_IDS:
        return list_with(show_each(name, value),
                         show_each(name, json_member(job, scratch_format("%s_tasks", field->key))));
    case FIELD_TEXTS:
        return show_each(name, value);
    case FIELD_SIZE:
        return scratch_format("%s %s", name, member_size(job, field->key));
    case FIELD_DURATION:
        return scratch_format("%s %s", name, member_seconds(job, field->key));
    case FIELD_SIGNAL:
        return scratch_format("%s %s", name, format_signal((int)json_integer_value(value)).text);
    case FIELD_MOMENT:
        return scratch_format("%s %s", name, member_moment(job, field->key));
    case FIELD_CHOICE:
        if (member_equals(job, field->key, on_reclaim_names[ON_RECLAIM_AUTO]))
            return NULL;
        break;
    default:
        break;
    }
    return scratch_format("%s %s", name, show_json(value));
}

static const struct job_field *field_at(int show_position) {
    JOB_FIELD_FOREACH (field)
        if (field->show_position == show_position)
            return field;
    return NULL;
}

static const char *show_options(const json_t *job) {
    const char *list = NULL;
    for (int position = 1; field_at(position); position++)
        list = list_with(list, show_option(job, field_at(position)));
    list =
        list_with(list, member_is_true(job, "before_cluster") ? "from before the cluster" : NULL);
    list =
        list_with(list, member_is_true(job, "held_for_failures") ? "held for its failures" : NULL);
    list = list_with(list, member_is_true(job, "attached") ? "attached" : NULL);
    return list_with(list, member_is_true(job, "terminal") ? "pty" : NULL);
}

static bool differs(const json_t *first, const json_t *second, const char *key) {
    return !json_equal(json_object_get(first, key), json_object_get(second, key));
}

/* How `terms`, which is an attempt or the job's `next`, differs from the job. NULL if it does not.
 */
static const char *show_other_terms(const json_t *job, const json_t *terms) {
    const char *list = NULL;
    if (differs(job, terms, "queue"))
        list = scratch_format("queue %s", show_member(terms, "queue"));
    if (json_member(terms, "request") && differs(job, terms, "request"))
        list = list_with(list, show_resources(json_member(terms, "request")));
    if (!json_member(terms, "no_preempt"))
        return list; /* an attempt from an earlier release has no more on record */
    const char *time_limit = member_seconds(terms, "time_limit");
    if (differs(job, terms, "time_limit"))
        list = list_with(list, time_limit ? scratch_format("a time limit of %s", time_limit)
                                          : "no time limit");
    if (differs(job, terms, "no_preempt"))
        list = list_with(list, member_is_true(terms, "no_preempt") ? "no-preempt" : "preempt");
    return list;
}

static const char *show_array(const json_t *array) {
    const char *text =
        or_else(member_text(array, "indices"),
                scratch_format("%s-%s", show_member(array, "first"), show_member(array, "last")));
    if (member_integer(array, "step") > 1)
        text = scratch_format("%s in steps of %s", text, show_member(array, "step"));
    if (member_integer(array, "at_once") > 0)
        text = scratch_format("%s, %s at once", text, show_member(array, "at_once"));
    return text;
}

static void print_job(const json_t *job) {
    print_field("Job", scratch_format("%s (%s)", show_member(job, "id"), show_member(job, "name")));
    print_field("State", member_text(job, "state"));
    print_field("", member_text(job, "message"));
    print_field("User", member_text(job, "user"));
    print_field("Queue", member_text(job, "queue"));
    print_field("Command", show_command(json_member(job, "command")));
    print_field("Directory", member_text(job, "directory"));
    print_field("Request", show_resources(json_member(job, "request")));
    print_field("Time limit", member_seconds(job, "time_limit"));
    print_field("Options", show_options(job));
    const json_t *next = json_member(job, "next");
    if (next && show_other_terms(job, next))
        print_field("Updated", scratch_format("tasks that start from now on get %s",
                                              show_other_terms(job, next)));
    print_field("Submitted", member_moment(job, "submitted"));
    if (!json_member(job, "array"))
        return;
    print_field("Started", member_moment(job, "started"));
    print_field("Ended", member_moment(job, "ended"));
    print_field("Array", show_array(json_member(job, "array")));
    print_field("Tasks", show_task_counts(json_member(job, "task_counts")));
}

static const struct column attempt_columns[] = {
    {"TASK", COLUMN_IF_USED}, {"ATTEMPT", COLUMN_RIGHT},  {"OUTCOME", 0},
    {"TIME", COLUMN_RIGHT},   {"CPU TIME", COLUMN_RIGHT}, {"PEAK MEM", COLUMN_RIGHT},
    {"NODE", COLUMN_EXTRA},   {"STARTED", COLUMN_EXTRA},
};

static void add_attempt(struct table *table, const char *task_id, const json_t *attempt) {
    TABLE_ADD(table, NULL, task_id, member_text(attempt, "attempt"), show_outcome(attempt),
              show_seconds(worked_seconds(attempt)),
              or_else(member_seconds(attempt, "cpu_seconds"), UNKNOWN),
              or_else(member_size(attempt, "peak_memory"), UNKNOWN), member_text(attempt, "node"),
              member_moment(attempt, "started"));
}

static void print_attempts(const json_t *attempts) {
    const size_t count = json_array_size(attempts);
    AUTO(table_free) struct table *table = table_new(attempt_columns, ARRAY_SIZE(attempt_columns));
    for (size_t i = count - MIN(count, ROWS_MAX); i < count; i++)
        add_attempt(table, NULL, json_array_get(attempts, i));
    putchar('\n');
    table_print(table);
}

static const char *show_suspensions(const json_t *attempt) {
    const int64_t count = member_integer(attempt, "suspensions");
    if (count == 0)
        return NULL;
    const char *text = scratch_format("%s by a reclaim, for %s in all", show_count(count, "time"),
                                      member_seconds(attempt, "suspended_seconds"));
    return was_reclaimed(attempt) ? text
                                  : scratch_format("%s, which kept %s of work", text,
                                                   member_seconds(attempt, "kept_seconds"));
}

static const char *show_growth(const json_t *job, const json_t *attempt) {
    const json_t *booked = json_member(attempt, "resources");
    const json_t *request = json_member(job, "request");
    if (member_number(booked, "memory") <= member_number(request, "memory"))
        return NULL;
    return scratch_format("raised from %s to %s", member_size(request, "memory"),
                          member_size(booked, "memory"));
}

static void print_attempt(const json_t *job, const json_t *attempt) {
    print_field("Attempt", scratch_format("%s, on %s, %s", show_member(attempt, "attempt"),
                                          show_member(attempt, "node"),
                                          member_is_true(attempt, "borrowed")
                                              ? "on borrowed capacity"
                                              : "within the queue's guarantee"));
    print_field("Started with", show_other_terms(job, attempt));
    print_field("Started", member_moment(attempt, "started"));
    print_field("Ended", member_moment(attempt, "ended"));
    if (json_member(attempt, "ended")) {
        print_field("Outcome", show_outcome(attempt));
    } else {
        print_field("PID", member_text(attempt, "pid"));
        print_field("Cgroup", member_text(attempt, "cgroup"));
    }
    if (!json_equal(json_member(attempt, "message"), json_member(job, "message")))
        print_field("", member_text(attempt, "message"));
    print_field("Run time", show_seconds(worked_seconds(attempt)));
    print_field("Suspended", show_suspensions(attempt));
    print_field("Memory", show_growth(job, attempt));
}

static void print_task(const json_t *job, const struct summary *summary) {
    const json_t *task = summary->first_task;
    if (json_member(job, "array"))
        print_field("Task", scratch_format("%s, %s", show_member(task, "index"),
                                           show_member(task, "state")));
    print_field("Output", member_text(task, "output"));
    if (!json_equal(json_member(task, "output"), json_member(task, "error")))
        print_field("Errors", member_text(task, "error"));
    if (!last_attempt(task))
        return;
    putchar('\n');
    print_attempt(job, last_attempt(task));
    efficiency_print(&summary->efficiency);
    if (json_array_size(json_member(task, "attempts")) > 1)
        print_attempts(json_member(task, "attempts"));
}

static void print_samples(const json_t *job, const struct summary *summary) {
    static const enum job_state by_interest[] = {JOB_FAILED,  JOB_SUSPENDED, JOB_RUNNING,  JOB_HELD,
                                                 JOB_WAITING, JOB_CANCELLED, JOB_SUCCEEDED};
    const char *id = show_member(job, "id");
    AUTO(table_free) struct table *table = table_new(attempt_columns, ARRAY_SIZE(attempt_columns));
    int64_t rows = 0;
    for (size_t i = 0; i < ARRAY_SIZE(by_interest); i++) {
        const json_t *tasks = summary->samples[by_interest[i]];
        for (size_t j = 0; j < json_array_size(tasks) && rows < ROWS_MAX; j++, rows++) {
            const json_t *task = json_array_get(tasks, j);
            add_attempt(table, scratch_format("%s.%s", id, show_member(task, "index")),
                        last_attempt(task));
        }
    }
    putchar('\n');
    table_print(table);
    if (rows < summary->tasks)
        print_line("%s not listed. 'capsched show %s.TASK' has one, and --json all.",
                   show_count(summary->tasks - rows, "task"), id);
}

static void print_array(const json_t *job, const struct summary *summary) {
    const json_t *first = summary->first_task;
    print_field("First output", member_text(first, "output"));
    if (!json_equal(json_member(first, "output"), json_member(first, "error")))
        print_field("First errors", member_text(first, "error"));
    if (summary->efficiency.attempts == 0)
        return;
    putchar('\n');
    print_field("Use", scratch_format("totals and highest peaks of %s, by last attempt",
                                      show_count(summary->efficiency.attempts, "task")));
    efficiency_print(&summary->efficiency);
    print_samples(job, summary);
}

/* The agent's is for one page of tasks, which need not be those that were asked for. */
static void set_timeline(json_t *job, const json_t *tasks) {
    (void)must(timeline_set(job, tasks) == 0 ? job : NULL);
}

static int show_as_text(struct client *client, const json_t *target) {
    __attribute__((cleanup(summary_clear))) struct summary summary = {0};
    AUTO_JSON json_t *job = job_visit_started_tasks(client, target, summarize, &summary);
    if (!job)
        return EXIT_FAILURE;
    summary.tasks = target_count_tasks(target, job);
    print_job(job);
    (summary.tasks == 1 ? print_task : print_array)(job, &summary);
    AUTO_JSON json_t *tasks = summary.tasks == 1 ? json_pack("[O]", summary.first_task) : NULL;
    set_timeline(job, tasks);
    putchar('\n');
    show_timeline(job);
    return EXIT_SUCCESS;
}

struct printing {
    struct json_stream tasks;
    json_t *started;    /* the tasks that may be on the timeline */
    int64_t n_left_out; /* the events of the others */
};

/* A copy of the job, with the timeline of these tasks. */
static json_t *timeline_of(const json_t *job, const json_t *tasks) {
    json_t *copy = json_copy((json_t *)job);
    set_timeline(copy, tasks);
    return copy;
}

static bool is_on_timeline(const json_t *timeline, const json_t *task) {
    for (size_t i = 0; i < json_array_size(timeline); i++) {
        const json_t *event = json_array_get(timeline, i);
        if (json_member(event, "attempt") &&
            json_equal(json_member(event, "task"), json_member(task, "index")))
            return true;
    }
    return false;
}

/* A timeline has only the latest events, so a task that is not on it now never will be. */
static void thin_out(struct printing *printing, const json_t *job) {
    AUTO_JSON json_t *before = timeline_of(job, printing->started);
    for (size_t i = json_array_size(printing->started); i > 0; i--)
        if (!is_on_timeline(json_member(before, "timeline"),
                            json_array_get(printing->started, i - 1)))
            (void)json_array_remove(printing->started, i - 1);
    AUTO_JSON json_t *after = timeline_of(job, printing->started);
    printing->n_left_out +=
        member_integer(before, "timeline_left_out") - member_integer(after, "timeline_left_out");
}

static void print_json_task(const json_t *job, json_t *task, void *context) {
    struct printing *printing = context;
    if (!printing->tasks.has_begun) {
        AUTO_JSON json_t *head = json_copy((json_t *)job);
        static const char *const later[] = {"tasks", "next_task", "timeline", "timeline_left_out"};
        for (size_t i = 0; i < ARRAY_SIZE(later); i++)
            (void)json_object_del(head, later[i]);
        json_stream_before(head, "tasks");
    }
    json_stream_add(&printing->tasks, task);
    if (last_attempt(task))
        (void)json_array_append(printing->started, task);
    if (json_array_size(printing->started) > TIMELINE_TASKS_MAX)
        thin_out(printing, job);
}

static int show_as_json(struct client *client, const json_t *target) {
    AUTO_JSON json_t *started = json_array();
    struct printing printing = {.started = started};
    AUTO_JSON json_t *job = job_visit_tasks(client, target, print_json_task, &printing);
    if (!job)
        return EXIT_FAILURE;
    json_stream_end(&printing.tasks);
    set_timeline(job, started);
    const json_int_t n_left_out = printing.n_left_out + member_integer(job, "timeline_left_out");
    AUTO_JSON json_t *tail =
        json_pack("{sn sO sI}", "tasks", "timeline", json_member(job, "timeline"),
                  "timeline_left_out", n_left_out);
    json_stream_after(tail, "tasks");
    putchar('\n');
    return EXIT_SUCCESS;
}

static int run_show(const struct invocation *invocation) {
    AUTO_JSON json_t *target = target_parse(invocation->verb, invocation->arguments[0]);
    if (!target)
        return EXIT_USAGE;
    target_read_before_cluster(invocation, target);
    AUTO_CLIENT struct client client = client_for(invocation);
    return (option_given(invocation, "json") ? show_as_json : show_as_text)(&client, target);
}

const struct verb verb_show = {
    .name = "show",
    .arguments = "ID",
    .min_arguments = 1,
    .max_arguments = 1,
    .reports = true,
    .summary = "Describe a job, and compare what it used with what it asked for",
    .description =
        "7.3 names one task, and 7.1-5 several. Peak memory includes page cache where the kernel "
        "measures it, and cache never gets a task killed. The peak without cache is "
        "sampled, so the truth may be higher.",
    .example = "capsched show 7\n"
               "capsched show 8.3 --json",
    .options = {before_cluster_options},
    .run = run_show,
};
