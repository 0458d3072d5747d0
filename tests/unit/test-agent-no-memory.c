/* Each allocation on the way of a series of calls is failed in turn. The call in hand may be
 * refused; the agent must go on, leak nothing, and still run every job that it acknowledged. */
#include "base/json.h"
#include "base/text.h"
#include "tests/rig/agent.h"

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
/* NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */

PRINTF_LIKE(2) static const char *call(const char *method, const char *format, ...) {
    char parameters[256];
    char message[512];
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(parameters, sizeof(parameters), format, arguments);
    va_end(arguments);
    const int length =
        snprintf(message, sizeof(message), "{\"method\":\"io.capsched.%s\",\"parameters\":{%s}}",
                 method, parameters);
    return agent_rig_exchange(&rig, message, (size_t)length + 1, PATIENCE_USEC);
}

/* 0 if it was refused. */
static job_id_t submit(const char *command, const char *more) {
    const char *id = strstr(
        call("Submit", "\"command\":[\"%s\"],\"directory\":\"/\"%s", command, more), "\"id\":");
    return id ? strtoll(id + strlen("\"id\":"), NULL, 10) : 0;
}

enum {
    ROUNDS_MAX = 2000
};

static job_id_t must_succeed[ROUNDS_MAX];

static void play(size_t round) {
    const job_id_t sleeper = submit("sleep", ",\"array\":{\"first\":1,\"last\":5}");
    const job_id_t failing =
        submit("false", ",\"queue\":\"other\",\"resources\":{\"gpu\":1},\"retries\":1");
    char after[64] = "";
    if (failing != 0)
        (void)snprintf(after, sizeof(after), ",\"after_any\":[%" PRId64 "]", failing);
    must_succeed[round] = submit("true", after);
    (void)call("Hold", "\"id\":%" PRId64 ",\"task\":4", sleeper);
    (void)call("Update", "\"id\":%" PRId64 ",\"name\":\"new\",\"priority\":1", sleeper);
    (void)call("Why", "\"id\":%" PRId64, sleeper);
    (void)call("GetJob", "\"id\":%" PRId64, sleeper);
    (void)call("GetQueue", "\"path\":\"default\"");
    (void)call("Retry", "\"id\":%" PRId64, failing);
    (void)call("Reload", "%s", "");
    (void)call("Cancel", "\"id\":%" PRId64, sleeper);
}

static void cancel_sleepers(job_id_t first) {
    for (job_id_t id = first; id <= rig.agent->controller->last_job_id; id++)
        if (strstr(call("GetJob", "\"id\":%" PRId64, id), "[\"sleep\"]"))
            (void)call("Cancel", "\"id\":%" PRId64, id);
}

static void the_agent_outlives_each_failed_allocation(UNUSED void **state) {
    agent_rig_start(&rig, "[node]\ncpus = 4\nmemory = 4G\nresource.gpu = "
                          "2\n[defaults]\nreclaim-within = 0\n[queue default]\n[queue other]\n");
    size_t n_rounds = 0;
    for (bool has_failed = true; has_failed; n_rounds++) {
        assert_true(n_rounds < ROUNDS_MAX);
        const job_id_t first = rig.agent->controller->last_job_id + 1;
        atomic_store(&countdown, (long)n_rounds + 1);
        play(n_rounds);
        has_failed = atomic_exchange(&countdown, 0) <= 0;
        cancel_sleepers(first);
    }
    size_t n_refused = 0;
    for (size_t round = 0; round < n_rounds; round++) {
        n_refused += must_succeed[round] == 0;
        if (must_succeed[round] != 0)
            assert_non_null(strstr(call("Wait", "\"id\":%" PRId64, must_succeed[round]),
                                   "\"state\":\"succeeded\""));
    }
    assert_in_range(n_refused, 1, n_rounds / 2);
    agent_rig_stop(&rig);
}

/* A held job's command is only in the database, and another thread reads it. */
static void a_task_waits_for_the_memory_to_read_its_command(UNUSED void **state) {
    agent_rig_start(&rig, "[node]\ncpus = 4\nmemory = 4G\n");
    is_spared = true;
    long n_rounds = 0;
    for (bool has_failed = true; has_failed; n_rounds++) {
        (void)call("Drain", "%s", "");
        const job_id_t id = submit("true", "");
        (void)call("Hold", "\"id\":%" PRId64, id);
        (void)call("Undrain", "%s", "");
        atomic_store(&countdown, n_rounds + 1);
        (void)call("Release", "\"id\":%" PRId64, id);
        (void)call("Wait", "\"id\":%" PRId64, id);
        has_failed = atomic_exchange(&countdown, 0) <= 0;
        assert_non_null(strstr(call("Wait", "\"id\":%" PRId64, id), "\"state\":\"succeeded\""));
    }
    assert_true(n_rounds > 1);
    is_spared = false;
    agent_rig_stop(&rig);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_agent_outlives_each_failed_allocation),
        cmocka_unit_test(a_task_waits_for_the_memory_to_read_its_command),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
