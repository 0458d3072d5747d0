/* What a job's timeline tells those who do not manage the job. */
#include "agent/api/job-json.h"
#include "model/timeline.h"

#include <setjmp.h>
#include <stdarg.h>
#include <string.h>

#include <cmocka.h>

static void a_failed_launch_keeps_its_path_to_itself(UNUSED void **state) {
    AUTO_JSON json_t *job = json_pack("{si s[{s[{si si si ss ss}]}]}", "submitted", 1, "tasks",
                                      "attempts", "attempt", 1, "started", 2, "ended", 2, "reason",
                                      "launch-failed", "message", "Cannot run /secret.");
    assert_int_equal(timeline_set(job, json_member(job, "tasks")), 0);
    AUTO_FREE char *whole = json_dumps(json_member(job, "timeline"), 0);
    assert_non_null(strstr(whole, "/secret"));
    job_json_redact(job);
    AUTO_FREE char *redacted = json_dumps(job, 0);
    assert_null(strstr(redacted, "/secret"));
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(a_failed_launch_keeps_its_path_to_itself)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
