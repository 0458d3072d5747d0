/* The users. They know only what the agents' sockets tell them. */
#include "base/text.h"
#include "base/varlink.h"
#include "tests/cluster/world.h"

#include <stdio.h>
#include <sys/socket.h>

#define CALM_MAX_USEC SECONDS(600)

enum {
    SUBMISSIONS_MAX = 30,
    /* More than one entry of the log holds, and thirty of them make the leader write a snapshot. */
    BULK_BYTES = 400 * 1024,
};

struct submission {
    json_t *parameters;
    int n_tasks;
    bool fails;
    bool may_rerun;
    bool has_token;  /* so its user sends it again until it is acknowledged */
    bool is_settled; /* its user has stopped trying */
    bool may_be_cancelled;
    job_id_t acknowledged_as;
    job_id_t listed_as;
};

static struct submission submissions[SUBMISSIONS_MAX];

/* ---- Calls ---- */

/* `answer` is the parameters of a reply, or NULL after an outage or a broken connection. */
typedef void answer_fn(void *userdata, const json_t *answer);

struct user_call {
    struct varlink_stream stream;
    sd_event_source *source;
    answer_fn *answered;
    void *userdata;
};

static int n_open_calls;

static int on_socket(sd_event_source *source, UNUSED int fd, UNUSED uint32_t events,
                     void *userdata) {
    struct user_call *call = userdata;
    AUTO_JSON json_t *reply = NULL;
    if (varlink_flush(&call->stream, NULL, 0) != -EAGAIN)
        (void)sd_event_source_set_io_events(source, EPOLLIN);
    const int r = varlink_receive(&call->stream);
    if (r == -EAGAIN || (r > 0 && varlink_take(&call->stream, &reply) == 0))
        return 0;
    (void)sd_event_source_disable_unref(source);
    varlink_stream_close(&call->stream);
    n_open_calls--;

    const json_t *parameters = json_member(reply, "parameters");
    const char *error = json_member_text(reply, "error");
    CHECK(!error || json_is_true(json_member(parameters, "is_outage")), "A user was told %s: %s",
          error, json_member_text(parameters, "message"));
    call->answered(call->userdata, error ? NULL : parameters);
    return 0;
}

/* On any node. One whose agent is down counts as a broken connection. Takes over `parameters`. */
static void call_agent(const char *method, json_t *parameters, answer_fn *answered,
                       void *userdata) {
    const struct machine *machine = &world.machines[random_between(0, world.n_machines - 1)];
    AUTO_JSON json_t *message =
        json_pack("{ss+ so}", "method", "io.capsched.", method, "parameters", parameters);
    if (!machine->agent) {
        answered(userdata, NULL);
        return;
    }
    struct sockaddr_un address;
    const int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    MUST(fd >= 0 && unix_address(machine->socket_path, &address) == 0);
    MUST(connect(fd, (const struct sockaddr *)&address, sizeof(address)) == 0);
    struct user_call *call = keep(sizeof(*call));
    *call = (struct user_call){.answered = answered, .userdata = userdata};
    varlink_stream_init(&call->stream, fd, 64 * MIB);
    MUST(varlink_queue(&call->stream, message) == 0);
    (void)sd_event_add_io(&outside, &call->source, fd, EPOLLIN | EPOLLOUT, on_socket, call);
    n_open_calls++;
}

/* ---- Submitting and cancelling ---- */

static int number_of(const struct submission *submission) {
    return (int)(submission - submissions);
}

static void on_cancelled(void *userdata, const json_t *answer) {
    trace("The cancel of submission %d %s", number_of(userdata), answer ? "is done" : "failed");
}

static void cancel(void *userdata) {
    struct submission *submission = userdata;
    submission->may_be_cancelled = submission->is_settled = true;
    call_agent("Cancel", json_pack("{sI}", "id", (json_int_t)submission->acknowledged_as),
               on_cancelled, submission);
}

static void submit(void *userdata);

static void on_submitted(void *userdata, const json_t *answer) {
    struct submission *submission = userdata;
    submission->acknowledged_as = json_integer_value(json_member(answer, "id"));
    if (answer)
        trace("Submission %d is job %" PRId64, number_of(submission), submission->acknowledged_as);
    if (!answer && submission->has_token)
        later(&outside, random_between(0, SECONDS(2)), submit, submission);
    else if (answer && chance(200))
        later(&outside, random_between(0, SECONDS(15)), cancel, submission);
    else
        submission->is_settled = true;
}

static void submit(void *userdata) {
    struct submission *submission = userdata;
    call_agent("Submit", json_incref(submission->parameters), on_submitted, submission);
}

static void set(const struct submission *submission, const char *name, json_t *value) {
    MUST(json_object_set_new(submission->parameters, name, value) == 0);
}

static json_t *make_bulky_script(void) {
    return json_sprintf("#!/bin/sh\n%*s\n", BULK_BYTES, "");
}

static void invent(struct submission *submission, json_t *script) {
    submission->n_tasks = chance(700) ? 1 : (int)random_between(2, 6);
    submission->fails = chance(150);
    submission->may_rerun = chance(850);
    submission->has_token = chance(700);
    const usec_t longest = chance(600) ? 4 * world.lost_after : chance(600) ? SECONDS(1) : MSEC(20);
    const usec_t work = random_between(0, longest);
    json_t *name = json_sprintf("%d", number_of(submission));
    submission->parameters = json_pack("{so s[Ooo] ss}", "name", name, "command", name,
                                       json_sprintf("%" PRId64, work / USEC_PER_MSEC),
                                       json_sprintf("%d", submission->fails), "directory", "/");
    set(submission, "resources", json_pack("{si sI}", "cpus", 1, "memory", (json_int_t)MIB * 64));
    set(submission, "queue", json_string(chance(700) ? "a" : "b"));
    set(submission, "on_reclaim", json_string(submission->may_rerun ? "requeue" : "cancel"));
    set(submission, "retries", json_integer(submission->may_rerun && chance(500)));
    if (submission->n_tasks > 1)
        set(submission, "array", json_pack("{si si}", "first", 1, "last", submission->n_tasks));
    if (submission->has_token)
        set(submission, "token", json_incref(name));
    if (script)
        set(submission, "script", json_incref(script));
}

void users_start(void) {
    AUTO_JSON json_t *script = chance(50) ? make_bulky_script() : NULL;
    for (size_t i = 0; i < SUBMISSIONS_MAX; i++) {
        invent(&submissions[i], script);
        later(&outside, random_between(0, world.faults_until), submit, &submissions[i]);
    }
}

/* ---- What became of the jobs ---- */

static int64_t integer_of(const json_t *object, const char *name) {
    return json_integer_value(json_member(object, name));
}

static const json_t *find_item(const json_t *array, const char *name, int64_t value) {
    for (size_t i = 0; i < json_array_size(array); i++)
        if (integer_of(json_array_get(array, i), name) == value)
            return json_array_get(array, i);
    return NULL;
}

static bool has_finished(job_id_t job, int64_t task) {
    LIST_FOREACH (struct start, start, &starts, link)
        if (start->id.job == job && start->id.task == task && start->has_finished)
            return true;
    return false;
}

/* Whatever the faults were, a job that nobody cancelled ends as its command does. */
static void check_job(const json_t *job) {
    const job_id_t id = integer_of(job, "id");
    struct submission *submission = &submissions[strtol(json_member_text(job, "name"), NULL, 10)];
    CHECK(submission->listed_as == 0,
          "Submission %d is doubled: it is jobs %" PRId64 " and %" PRId64, number_of(submission),
          submission->listed_as, id);
    submission->listed_as = id;
    if (submission->may_be_cancelled || !submission->may_rerun)
        return;
    const json_t *tasks = json_member(job, "tasks");
    MUST(json_array_size(tasks) == (size_t)submission->n_tasks);
    for (size_t i = 0; i < json_array_size(tasks); i++) {
        const json_t *task = json_array_get(tasks, i);
        const char *state = json_member_text(task, "state");
        CHECK(text_equal(state, submission->fails ? "failed" : "succeeded"),
              "A task of job %" PRId64 " has %s, against its command", id, state);
        CHECK(has_finished(id, integer_of(task, "index")),
              "A task of job %" PRId64 " has %s, but never ran to its end", id, state);
    }
}

/* The history has every attempt that a node started. */
static void check_start(const struct start *start, const json_t *jobs) {
    const struct submission *submission = &submissions[start->submission];
    CHECK(submission->listed_as == start->id.job,
          "Submission %d ran as job %" PRId64 ", but is listed as %" PRId64, start->submission,
          start->id.job, submission->listed_as);
    const json_t *job = find_item(jobs, "id", start->id.job);
    const json_t *task = find_item(json_member(job, "tasks"), "index", start->id.task);
    const json_t *attempt = find_item(json_member(task, "attempts"), "attempt", start->id.attempt);
    CHECK(attempt && text_equal(json_member_text(attempt, "node"), start->machine->loop.name),
          "The history lacks attempt " ATTEMPT_FORMAT " on %s", ATTEMPT_PARTS(start->id),
          start->machine->loop.name);
}

static void on_listed(void *userdata, const json_t *answer) {
    CHECK(answer, "The cluster does not answer, long after the last fault");
    *(json_t **)userdata = json_incref(json_member(answer, "jobs"));
}

static json_t *list_jobs(bool all) {
    json_t *jobs = NULL;
    call_agent("ListJobs", json_pack("{sb sb}", "all", all, "with_tasks", all), on_listed, &jobs);
    const usec_t deadline = world.now + SECONDS(30);
    while (!jobs) {
        CHECK(world.now < deadline, "A user gets no list of jobs");
        run_until(world.now + MSEC(100));
    }
    return jobs;
}

static const char *describe_unfinished(void) {
    for (size_t i = 0; i < SUBMISSIONS_MAX; i++)
        if (!submissions[i].is_settled || n_open_calls > 0)
            return "A user still waits for an answer";
    AUTO_JSON json_t *jobs = list_jobs(false);
    AUTO_FREE char *text = json_dumps(json_array_get(jobs, 0), JSON_COMPACT);
    return keep_text(text);
}

void users_check_jobs(void) {
    for (const char *unfinished; (unfinished = describe_unfinished());) {
        CHECK(world.now < world.faults_until + CALM_MAX_USEC, "This never ends: %s", unfinished);
        run_until(world.now + SECONDS(10));
    }
    AUTO_JSON json_t *jobs = list_jobs(true);
    world.tally.n_jobs = (int64_t)json_array_size(jobs);
    for (size_t i = 0; i < json_array_size(jobs); i++)
        check_job(json_array_get(jobs, i));
    for (const struct submission *s = submissions; s < submissions + SUBMISSIONS_MAX; s++)
        CHECK(s->acknowledged_as == 0 || s->acknowledged_as == s->listed_as,
              "Job %" PRId64 " was acknowledged, and is lost", s->acknowledged_as);
    LIST_FOREACH (struct start, start, &starts, link)
        check_start(start, jobs);
}
