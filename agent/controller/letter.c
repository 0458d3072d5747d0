#include "agent/controller/letter.h"

#include "agent/runtime/accounts.h"
#include "agent/store/reader.h"
#include "base/array.h"
#include "base/indices.h"
#include "base/text.h"

#include <inttypes.h>
#include <stdio.h>

enum {
    SUBJECT_NAME_BYTES = 80,
    FIELD_BYTES = 900, /* a mail's line may have 998 */
};

struct facts {
    const struct occasion *occasion;
    struct job_row *job;
    struct job_launch *launch;
    struct attempt_row *attempt; /* the one that the notice is about, or NULL */
    int64_t n_attempts;
    usec_t cpu_time;           /* negative if none was measured */
    int64_t peak_memory_bytes; /* likewise */
};

struct occasion_name occasion_name(const struct occasion *occasion) {
    struct occasion_name name;
    (void)snprintf(name.text, sizeof(name.text), "%" PRId64 ".%s.%" PRId64, occasion->job,
                   notify_event_names[occasion->event], occasion->moment);
    return name;
}

bool occasion_parse(const char *name, struct occasion *ret_occasion) {
    for (enum notify_event event = 0; event < NOTIFY_EVENT_COUNT; event++) {
        const char *last_dot = strrchr(name, '.');
        *ret_occasion = (struct occasion){.job = strtoll(name, NULL, 10),
                                          .event = event,
                                          .moment = last_dot ? strtoll(last_dot + 1, NULL, 10) : 0};
        if (text_equal(occasion_name(ret_occasion).text, name))
            return true;
    }
    return false;
}

void letter_clear(struct letter *letter) {
    free(letter->to);
    free(letter->text);
    free(letter->quoted_path);
    strings_free(letter->variables);
    free(letter->owner.groups);
    *letter = (struct letter){0};
}

/* ---- The facts ---- */

/* The first task that failed, if one did. */
static int64_t find_failed_task(struct store_reader *reader, job_id_t job) {
    AUTO(store_cursor_end) struct store_cursor cursor =
        store_select_tasks(reader, job, 0, INT64_MAX);
    for (struct task_row row; store_next(&cursor, &row);)
        if (text_equal(row.state, job_state_names[JOB_FAILED]))
            return row.task;
    return -1;
}

/* A reclaimed task may be running again by now, but its notice is about the attempt before. */
static bool is_told_of(const struct facts *facts, const struct attempt_row *row, int64_t task) {
    if (task < 0)
        return !facts->attempt || row->task == facts->attempt->task;
    return row->task == task && (!facts->attempt || row->started <= facts->occasion->moment);
}

static int read_attempts(struct store_reader *reader, struct facts *facts) {
    const struct occasion *occasion = facts->occasion;
    const int64_t task =
        occasion->task_index >= 0 ? occasion->task_index : find_failed_task(reader, occasion->job);
    AUTO(store_cursor_end) struct store_cursor cursor =
        store_select_attempts(reader, occasion->job, 0, INT64_MAX);
    for (struct attempt_row row; store_next(&cursor, &row); facts->n_attempts++) {
        if (row.cpu_time >= 0)
            facts->cpu_time = usec_add(MAX(facts->cpu_time, 0), row.cpu_time);
        facts->peak_memory_bytes = MAX(facts->peak_memory_bytes, row.peak_memory);
        if (!is_told_of(facts, &row, task))
            continue;
        free(facts->attempt);
        facts->attempt = store_copy_row(&cursor, &row);
        if (!facts->attempt)
            return -ENOMEM;
    }
    return 0;
}

/* -ENOENT if the job is no longer on record. */
static int read_facts(struct store *store, struct facts *facts) {
    const job_id_t id = facts->occasion->job;
    AUTO(store_reader_release) struct store_reader *reader = store_reader_acquire(store);
    AUTO(store_cursor_end) struct store_cursor jobs = store_select_job(reader, id);
    AUTO(store_cursor_end) struct store_cursor launches = store_select_launch(reader, id);
    struct job_row job;
    struct launch_row launch;
    if (!store_next(&jobs, &job) || !store_next(&launches, &launch))
        return store_reader_failure(reader) ? -EIO : -ENOENT;
    facts->job = store_copy_row(&jobs, &job);
    int r = facts->job ? job_launch_parse(launch.description, "[]", NULL, &facts->launch) : -ENOMEM;
    if (r == 0)
        r = read_attempts(reader, facts);
    return store_reader_failure(reader) ? -EIO : r;
}

/* The groups are those that the owner has now. */
static int find_owner(const struct facts *facts, bool users_by_name, struct credentials *ret) {
    if (users_by_name)
        return account_find_credentials(facts->job->user, facts->launch->group, ret);
    struct job_launch *launch = facts->launch;
    if (launch->user_is_named) {
        struct credentials present = {0};
        const int r = account_find_credentials(facts->job->user, NULL, &present);
        if (r < 0)
            return r;
        credentials_drop_revoked(&launch->credentials, &present, launch->unlisted_groups,
                                 launch->n_unlisted_groups);
        free(present.groups);
    }
    *ret = launch->credentials;
    ret->uid = (uid_t)facts->job->uid;
    launch->credentials.groups = NULL;
    return 0;
}

static job_id_t find_task_id(const struct job_row *job, int64_t index) {
    AUTO_INDICES struct task_indices indices = {.first = (uint32_t)job->array_first,
                                                .step = (uint32_t)job->array_step,
                                                .count = (uint32_t)job->n_tasks,
                                                .is_array = true};
    uint32_t number;
    if (job->last_id == ROW_NULL || job->array_first == ROW_NULL ||
        (job->array_indices && task_indices_parse(job->array_indices, &indices) < 0) ||
        !task_number(indices, index, &number))
        return job->id;
    return task_id(job->id, indices.count, number);
}

/* The error file, unless the attempt went well. NULL if there is none. */
static char *find_quoted_path(const struct facts *facts) {
    const struct attempt_row *attempt = facts->attempt;
    const struct job_launch *launch = facts->launch;
    if (!attempt || !launch->output || facts->occasion->event == NOTIFY_START)
        return NULL;
    const struct output_names names = {.job = facts->job->id,
                                       .task = (uint32_t)attempt->task,
                                       .job_name = launch->name,
                                       .user = facts->job->user,
                                       .task_id = find_task_id(facts->job, attempt->task),
                                       .node = attempt->node};
    return output_path(launch->directory, attempt->exit_code == 0 ? launch->output : launch->error,
                       &names);
}

/* ---- The text ---- */

struct subject {
    char text[SUBJECT_NAME_BYTES + 96];
};

static bool tells_of_hold(const struct facts *facts) {
    return facts->occasion->event == NOTIFY_FAIL && facts->job->held_for_failures > 0 &&
           facts->job->counts[JOB_HELD] > 0;
}

static const char *find_news(const struct facts *facts) {
    const bool is_array = facts->job->array_first != ROW_NULL;
    if (facts->occasion->event == NOTIFY_START)
        return "started";
    if (facts->occasion->event == NOTIFY_RECLAIM)
        return is_array ? "had a task reclaimed" : "was reclaimed";
    if (tells_of_hold(facts))
        return "is held, because its tasks keep failing";
    if (facts->job->ended == ROW_NULL)
        return facts->occasion->event == NOTIFY_FAIL ? "has failed tasks"
                                                     : "ended, and was retried";
    return text_equal(facts->job->state, job_state_names[JOB_CANCELLED]) ? "was cancelled"
                                                                         : facts->job->state;
}

/* It is a header, so it has only printable ASCII, and nothing that reads as an encoded word. */
static struct subject make_subject(const struct facts *facts) {
    struct subject subject;
    (void)snprintf(subject.text, sizeof(subject.text), "Job %" PRId64 " (%.*s) %s", facts->job->id,
                   SUBJECT_NAME_BYTES, facts->job->name, find_news(facts));
    for (char *letter = subject.text; *letter; letter++)
        if (*letter < ' ' || *letter > '~' || (*letter == '=' && letter[1] == '?'))
            *letter = '_';
    return subject;
}

static void print_field(FILE *out, const char *label, const char *value) {
    AUTO_FREE char *escaped = value ? text_escape(value) : NULL;
    if (!escaped)
        return;
    size_t length = strnlen(escaped, FIELD_BYTES);
    while ((escaped[length] & 0xc0) == 0x80)
        length--;
    (void)fprintf(out, "%-10s%.*s%s\n", label, (int)length, escaped, escaped[length] ? "..." : "");
}

static void print_tasks(FILE *out, const struct job_row *job) {
    (void)fprintf(out, "%-10s%" PRId64, "Tasks", job->n_tasks);
    const char *separator = ":";
    for (int state = 0; state < JOB_STATE_COUNT; state++) {
        if (job->counts[state] == 0)
            continue;
        (void)fprintf(out, "%s %" PRId64 " %s", separator, job->counts[state],
                      job_state_names[state]);
        separator = ",";
    }
    (void)fputc('\n', out);
}

static void print_use(FILE *out, const struct facts *facts) {
    const struct job_row *job = facts->job;
    if (job->started != ROW_NULL && job->ended != ROW_NULL)
        print_field(out, "Took", format_duration(MAX(job->ended - job->started, 0)).text);
    if (facts->cpu_time >= 0)
        (void)fprintf(out, "%-10s%s in %" PRId64 " %s, with --cpus %s\n", "CPU time",
                      format_duration(facts->cpu_time).text, facts->n_attempts,
                      facts->n_attempts == 1 ? "attempt" : "attempts",
                      format_milli(job->request.cpus).text);
    if (facts->peak_memory_bytes >= 0)
        (void)fprintf(out, "%-10s%s at most\n", "Memory",
                      format_size(facts->peak_memory_bytes).text);
}

static void print_attempt(FILE *out, const struct facts *facts) {
    const struct attempt_row *attempt = facts->attempt;
    (void)fputc('\n', out);
    if (facts->job->array_first != ROW_NULL)
        (void)fprintf(out, "%-10s%" PRId64 ".%" PRId64 "\n", "Task", attempt->job, attempt->task);
    print_field(out, "Node", attempt->node);
    if (facts->occasion->event == NOTIFY_START)
        return;
    if (attempt->reason && attempt->signal > 0)
        (void)fprintf(out, "%-10s%s (%s)\n", "Outcome", attempt->reason,
                      format_signal((int)attempt->signal).text);
    else if (attempt->reason && attempt->exit_code >= 0)
        (void)fprintf(out, "%-10s%s (status %" PRId64 ")\n", "Outcome", attempt->reason,
                      attempt->exit_code);
    else
        print_field(out, "Outcome", attempt->reason);
    print_field(out, "Cause", attempt->message);
}

static int write_text(const struct facts *facts, struct letter *letter) {
    const struct job_row *job = facts->job;
    size_t size = 0;
    FILE *out = open_memstream(&letter->text, &size);
    if (!out)
        return -ENOMEM;
    (void)fprintf(out,
                  "To: %s\nSubject: [capsched] %s\nMessage-ID: <%s@capsched.invalid>\n"
                  "Auto-Submitted: auto-generated\nMIME-Version: 1.0\n"
                  "Content-Type: text/plain; charset=UTF-8\nContent-Transfer-Encoding: 8bit\n\n"
                  "%-10s%" PRId64 "\n",
                  letter->to, make_subject(facts).text, occasion_name(facts->occasion).text, "Job",
                  job->id);
    print_field(out, "Name", job->name);
    print_field(out, "Queue", job->queue);
    print_field(out, "State", job->state);
    if (job->array_first != ROW_NULL)
        print_tasks(out, job);
    print_use(out, facts);
    if (facts->attempt)
        print_attempt(out, facts);
    else
        print_field(out, "Cause", job->message);
    print_field(out, "Output", letter->quoted_path);
    if (tells_of_hold(facts))
        (void)fprintf(out,
                      "\nWhen the cause is mended, 'capsched release %" PRId64
                      "' lets the rest start,\n"
                      "and 'capsched retry %" PRId64 "' runs those again that have failed.\n",
                      job->id, job->id);
    (void)fprintf(out, "\n'capsched show %" PRId64 "' has more.\n%s", job->id,
                  letter->quoted_path ? "\nThe end of the output:\n" : "");
    const bool is_whole = !ferror(out);
    return fclose(out) == 0 && is_whole ? 0 : -ENOMEM;
}

static int set_variables(const struct facts *facts, struct letter *letter) {
    char id[24];
    (void)snprintf(id, sizeof(id), "%" PRId64, facts->job->id);
    const struct subject subject = make_subject(facts);
    const char *const pairs[][2] = {
        {"EVENT", notify_event_names[facts->occasion->event]},
        {"JOB_ID", id},
        {"JOB_NAME", facts->job->name},
        {"USER", facts->job->user},
        {"QUEUE", facts->job->queue},
        {"STATE", facts->job->state},
        {"TO", letter->to},
        {"SUBJECT", subject.text},
    };
    for (size_t i = 0; i < ARRAY_SIZE(pairs); i++) {
        AUTO_FREE char *variable = text_format("CAPSCHED_%s=%s", pairs[i][0], pairs[i][1]);
        if (!variable || strings_append(&letter->variables, variable) < 0)
            return -ENOMEM;
    }
    return 0;
}

static void compose(const struct facts *facts, bool users_by_name, struct letter *letter) {
    const char *to = facts->launch->notify_to ? facts->launch->notify_to : facts->job->user;
    if (!notify_is_address(to)) {
        letter->failure = "its owner's name is no mail address, and it has no --notify-to";
        return;
    }
    const int r = find_owner(facts, users_by_name, &letter->owner);
    letter->may_pass = r != -EKEYEXPIRED;
    if (r < 0) {
        letter->failure = "its owner's account cannot be found here, or has expired";
        return;
    }
    letter->to = strdup(to);
    letter->quoted_path = find_quoted_path(facts);
    if (!letter->to || write_text(facts, letter) < 0 || set_variables(facts, letter) < 0)
        letter->failure = "the agent is out of memory";
}

void letter_write(struct store *store, const struct occasion *occasion, bool users_by_name,
                  struct letter *letter) {
    struct facts facts = {.occasion = occasion, .cpu_time = -1, .peak_memory_bytes = -1};
    const int r = read_facts(store, &facts);
    if (r == 0) {
        compose(&facts, users_by_name, letter);
    } else {
        letter->failure = "its job cannot be read from the database";
        letter->may_pass = r != -ENOENT;
    }
    free(facts.job);
    free(facts.attempt);
    job_launch_free(facts.launch);
}
