/* Each allocation on the way of a series of calls is failed in turn. A call may be refused for
 * want of memory, and must then have changed nothing. Any other answer must be whole, and the agent
 * must go on and leak nothing. */
#include "agent/controller/job.h"
#include "agent/controller/save.h"
#include "agent/controller/stamp.h"
#include "base/clock.h"
#include "base/json.h"
#include "base/text.h"
#include "tests/rig/agent.h"

#include <ctype.h>
#include <inttypes.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdio.h>

#include <cmocka.h>

#define PATIENCE_USEC (20 * USEC_PER_SEC)

static atomic_long countdown;
static _Thread_local bool is_spared;
static struct agent_rig rig;
static unsigned n_failed_commits;

static bool fails_now(void) {
    const bool fails = !is_spared && atomic_fetch_sub(&countdown, 1) == 1;
    if (fails)
        errno = ENOMEM;
    return fails;
}

/* NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp): the linker's names */
#define WRAP(type, name, parameters, arguments)                                                    \
    type __real_##name parameters;                                                                 \
    type __wrap_##name parameters;                                                                 \
    type __wrap_##name parameters {                                                                \
        return fails_now() ? NULL : __real_##name arguments;                                       \
    }

WRAP(void *, malloc, (size_t size), (size))
WRAP(void *, calloc, (size_t count, size_t size), (count, size))
WRAP(void *, reallocarray, (void *old, size_t count, size_t size), (old, count, size))
WRAP(char *, strdup, (const char *text), (text))
WRAP(json_t *, json_object, (void), ())
WRAP(json_t *, json_array, (void), ())
WRAP(json_t *, json_string, (const char *text), (text))
WRAP(char *, json_dumps, (const json_t *value, size_t flags), (value, flags))

/* After a failed allocation the agent pauses for a second, which would add up to minutes. */
int __real_sd_event_source_set_time(sd_event_source *timer, uint64_t moment);
int __wrap_sd_event_source_set_time(sd_event_source *timer, uint64_t moment);
int __wrap_sd_event_source_set_time(sd_event_source *timer, uint64_t moment) {
    const uint64_t now = (uint64_t)now_monotonic();
    const bool is_pause = moment <= now + USEC_PER_SEC;
    return __real_sd_event_source_set_time(timer,
                                           is_pause ? MIN(moment, now + USEC_PER_MSEC) : moment);
}

/* So would the pauses before retries. */
int __real_start_time_add_task(struct controller *controller, struct task *task, usec_t moment);
int __wrap_start_time_add_task(struct controller *controller, struct task *task, usec_t moment);
int __wrap_start_time_add_task(struct controller *controller, struct task *task, usec_t moment) {
    return __real_start_time_add_task(controller, task,
                                      MIN(moment, now_realtime() + USEC_PER_MSEC));
}

/* A commit can fail and be made good within one call. */
void __real_stamp_note_commit(struct stamp *stamp, bool is_saved);
void __wrap_stamp_note_commit(struct stamp *stamp, bool is_saved);
void __wrap_stamp_note_commit(struct stamp *stamp, bool is_saved) {
    n_failed_commits += !is_saved;
    __real_stamp_note_commit(stamp, is_saved);
}
/* NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */

enum {
    ROUNDS_MAX = 5000,
    CALLS_MAX = 20,
    ANSWER_SIZE = 16 * 1024,
};

/* The first round fails no allocation, and its answers are the model for the others'. */
static struct series {
    long round;
    size_t position;
    bool was_refused; /* in this round */
    size_t n_refusals;
    char models[CALLS_MAX][ANSWER_SIZE];
} series;

static void begin_round(long round) {
    series.round = round;
    series.position = 0;
    series.was_refused = false;
}

static bool has_failed(void) {
    return series.round > 0 && atomic_load(&countdown) <= 0;
}

/* Ids and times differ from round to round. */
static void drop_numbers(const char *answer, char out[static ANSWER_SIZE]) {
    for (; *answer; answer += isdigit((unsigned char)*answer) ? strspn(answer, "0123456789.e-") : 1)
        *out++ = (char)(isdigit((unsigned char)*answer) ? '0' : *answer);
    *out = '\0';
}

/* The order of its events differs too. */
static void drop_timeline(char *answer) {
    char *timeline = strstr(answer, "\"timeline\":[");
    const char *rest = timeline ? strchr(timeline, ']') : NULL;
    if (rest)
        memmove(timeline, rest, strlen(rest) + 1);
}

/* What an estimate rests on changes as tasks age, and so do the words after each of these. */
static void drop_estimate(char *answer) {
    static const char *const openings[] = {"\"basis\":\"", "It may start in", "It rests on"};
    for (size_t i = 0; i < ARRAY_SIZE(openings); i++) {
        char *found = strstr(answer, openings[i]);
        if (!found)
            continue;
        char *words = found + strlen(openings[i]);
        const char *rest = words + strcspn(words, "\"");
        memmove(words, rest, strlen(rest) + 1);
    }
}

/* A change goes unlisted if memory is short, though the journal has it, and a call that is made
 * again is listed again. */
static void drop_changes(char *answer) {
    char *changes = strstr(answer, "\"changes\":[");
    const char *rest = changes ? strchr(changes, ']') : NULL;
    if (rest)
        memmove(changes, rest, strlen(rest) + 1);
}

/* A launch that is tried again comes after the others, and so may be the one that borrows. */
static void drop_borrowing(char *answer) {
    static const char key[] = "\"borrowed\":";
    for (char *at = answer; (at = strstr(at, key));) {
        at += strlen(key);
        const char *rest = at + strspn(at, "truefals");
        memmove(at, rest, strlen(rest) + 1);
    }
}

/* Some answers may do without a detail: a retry's notes, a failure's reason, a job's use. A reload
 * may warn of a part that it could not do. */
static bool may_differ(const char *answer) {
    return strstr(answer, "{\"changed\":1}") ||
           strstr(answer, "\"exit_status\":1,\"reason\":null") ||
           (strstr(answer, "\"tasks\":") && !strstr(answer, "\"used\":")) ||
           strstr(answer, "\"warnings\":[\"");
}

static void compare_with_model(const char *method, const char *answer) {
    assert_true(series.position < CALLS_MAX);
    char *model = series.models[series.position++];
    char plain[ANSWER_SIZE] = "";
    char *out = series.round == 0 ? model : plain;
    drop_numbers(answer, out);
    drop_timeline(out);
    drop_estimate(out);
    drop_changes(out);
    drop_borrowing(out);
    if (text_equal(out, model) || (has_failed() && may_differ(answer)))
        return;
    /* cmocka would cut these short. */
    (void)fprintf(stderr, "Expected: %sGot: %s", model, plain);
    fail_msg("Round %ld: %s gave another answer", series.round, method);
}

static bool is_refusal(const char *answer) {
    return strstr(answer, "\"io.capsched.Failed\"") && strstr(answer, " memory");
}

static void wait_for_database(void) {
    while (save_failure(rig.controller))
        assert_true(sd_event_run(rig.event, PATIENCE_USEC) > 0);
}

/* A node whose database fails is unhealthy and has no room. A question that met that moment got a
 * true answer about another state, and is asked again. */
static const char *exchange(const char *message) {
    const bool is_question = strstr(message, "capsched.Get") || strstr(message, "capsched.Why");
    const char *answer;
    unsigned n_failed_before;
    do {
        wait_for_database();
        n_failed_before = n_failed_commits;
        answer = agent_rig_exchange(&rig, message, strlen(message) + 1, PATIENCE_USEC);
    } while (is_question && n_failed_commits > n_failed_before);
    wait_for_database();
    return answer;
}

/* The answer must have `expected` in it. Only one allocation fails, so a call that is refused is
 * made again, and must then be answered as if it were the first. A change that was made but not yet
 * saved says so, and an agent that has no memory for any answer hangs up. */
PRINTF_LIKE(3)
static const char *call(const char *method, const char *expected, const char *format, ...) {
    char parameters[256];
    char message[512];
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(parameters, sizeof(parameters), format, arguments);
    va_end(arguments);
    (void)snprintf(message, sizeof(message), "{\"method\":\"io.capsched.%s\",\"parameters\":{%s}}",
                   method, parameters);
    const char *answer = exchange(message);
    if (!*answer || is_refusal(answer)) {
        assert_true(has_failed() && !series.was_refused);
        series.was_refused = true;
        series.n_refusals++;
        const bool is_done = strstr(answer, "It was done");
        const bool is_in_doubt = !*answer;
        answer = is_done ? answer : exchange(message);
        if (is_done || (is_in_doubt && strstr(answer, "\"changed\":0"))) {
            series.position++;
            return answer;
        }
    }
    if (!strstr(answer, expected) || strstr(answer, "\"error\":\"io."))
        fail_msg("Round %ld: %s gave\n%s\nwithout %s", series.round, method, answer, expected);
    compare_with_model(method, answer);
    return answer;
}

/* The token makes it safe to submit again. */
static job_id_t submit(const char *command, const char *more) {
    static unsigned n_tokens;
    static const char key[] = "\"id\":";
    const job_id_t before = controller_last_job_id(rig.controller);
    const char *answer =
        call("Submit", key, "\"command\":[\"%s\"],\"directory\":\"/\",\"token\":\"%u\"%s", command,
             ++n_tokens, more);
    const job_id_t id = strtoll(strstr(answer, key) + strlen(key), NULL, 10);
    const int n_ids = strstr(more, "array") ? 6 : 1;
    assert_true(id > before && id + n_ids - 1 == controller_last_job_id(rig.controller));
    return id;
}

static void wait_until_running(job_id_t id, uint32_t n_tasks) {
    while (controller_find_job(rig.controller, id)->counts[JOB_RUNNING] < n_tasks)
        assert_true(sd_event_run(rig.event, PATIENCE_USEC) > 0);
}

#define ID "\"id\":%" PRId64

static void play(void) {
    const job_id_t failing =
        submit("false", ",\"queue\":\"other\",\"resources\":{\"gpu\":1},\"retries\":1");
    char after[64];
    (void)snprintf(after, sizeof(after), ",\"after_any\":[%" PRId64 "]", failing);
    const job_id_t dependant = submit("true", after);
    call("Wait", "\"state\":\"succeeded\"", ID, dependant);
    call("Retry", "\"changed\":1", ID, failing);
    call("Wait", "\"state\":\"failed\"", ID, failing);

    const job_id_t sleeper = submit("sleep", ",\"array\":{\"first\":1,\"last\":6}");
    wait_until_running(sleeper, 4);
    call("Hold", "\"changed\":1", ID ",\"task\":6", sleeper);
    call("Update", "\"notes\":", ID ",\"name\":\"new\",\"retries\":1", sleeper);
    call("Why", "\"reason\":", ID, sleeper);
    call("GetJob", "\"name\":\"new\"", ID, sleeper);
    call("GetQueue", "\"path\":\"default\"", "\"path\":\"default\"");
    call("Reload", "\"warnings\":", "%s", "");
    call("Cancel", "\"changed\":6", ID, sleeper);
    call("Wait", "\"cancelled\":6", ID, sleeper);
}

static void the_agent_outlives_each_failed_allocation(UNUSED void **state) {
    agent_rig_start(&rig, "[node]\ncpus = 4\nmemory = 4G\nresource.gpu = "
                          "2\n[defaults]\nreclaim-within = 0\n[queue default]\n[queue other]\n");
    begin_round(0);
    play();
    for (bool may_fail = true; may_fail;) {
        assert_true(series.round < ROUNDS_MAX);
        begin_round(series.round + 1);
        atomic_store(&countdown, series.round);
        play();
        may_fail = atomic_exchange(&countdown, 0) <= 0;
    }
    assert_in_range(series.n_refusals, 1, series.round - 1);
    agent_rig_stop(&rig);
}

/* A held job's command is only in the database, and another thread reads it. */
static void a_task_waits_for_the_memory_to_read_its_command(UNUSED void **state) {
    agent_rig_start(&rig, "[node]\ncpus = 4\nmemory = 4G\n");
    is_spared = true;
    long round = 0;
    for (bool may_fail = true; may_fail; round++) {
        begin_round(round);
        call("Drain", "\"node\":", "%s", "");
        const job_id_t id = submit("true", "");
        call("Hold", "\"changed\":1", ID, id);
        call("Undrain", "\"active\"", "%s", "");
        atomic_store(&countdown, round);
        call("Release", "\"changed\":1", ID, id);
        call("Wait", "\"state\":\"succeeded\"", ID, id);
        may_fail = atomic_exchange(&countdown, 0) <= 0;
    }
    assert_true(round > 2);
    is_spared = false;
    agent_rig_stop(&rig);
}

static void a_report_is_whole_or_refused(UNUSED void **state) {
    agent_rig_start(&rig, "[node]\ncpus = 4\nmemory = 4G\n");
    begin_round(0);
    call("Wait", "\"state\":\"failed\"", ID, submit("false", ""));
    controller_tick(rig.controller);
    save_recent_use(rig.controller);
    series.n_refusals = 0;
    long round = 0;
    for (bool may_fail = true; may_fail; round++) {
        begin_round(round);
        atomic_store(&countdown, round);
        call("ListJobs", "\"total\":1", "\"all\":true,\"order\":\"name\",\"search\":\"als\"");
        call("GetUsage", "\"failures\":{\"exited\":1}", "%s", "");
        call("GetHistory", "\"path\":\"default\"", "\"since\":0,\"max_points\":2");
        may_fail = atomic_exchange(&countdown, 0) <= 0;
    }
    assert_true(series.n_refusals > 0);
    agent_rig_stop(&rig);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_agent_outlives_each_failed_allocation),
        cmocka_unit_test(a_task_waits_for_the_memory_to_read_its_command),
        cmocka_unit_test(a_report_is_whole_or_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
