#include "cli/attach/stop-notice.h"

#include "base/cleanup.h"
#include "base/clock.h"
#include "base/text.h"
#include "base/vocabulary.h"
#include "cli/format/output.h"
#include "cli/format/values.h"

#include <fcntl.h>
#include <paths.h>
#include <stdio.h>

#define NOTABLE_SHIFT (5 * USEC_PER_SEC)

/* On the terminal, even if standard error is redirected. It starts a line of its own, as the cursor
 * may be behind a prompt, and the task may have made the terminal raw. */
static void show(const char *text) {
    AUTO_CLOSE int fd = open(_PATH_TTY, O_WRONLY | O_CLOEXEC);
    if (fd >= 0)
        (void)dprintf(fd, "\r\n\acapsched: %s\r\n", scratch_keep(text_escape(text)));
    else
        print_note("%s", text);
}

static const char *describe_reason(const char *reason) {
    switch (WORD_FIND(end_reason_names, reason)) {
    case END_RECLAIMED:
    case END_NODE_PRESSURE:
        return "is being reclaimed";
    case END_DRAINED:
        return "is being stopped for a drain";
    case END_TIMEOUT:
        return "has reached its time limit";
    case END_CANCELLED:
        return "was cancelled";
    default:
        return "is being stopped";
    }
}

static bool has_changed(const struct stop_notice *notice, const char *reason, usec_t kill_at) {
    return !text_equal(reason, notice->reason) || llabs(kill_at - notice->kill_at) > NOTABLE_SHIFT;
}

static void tell_of_suspension(struct stop_notice *notice, const char *job_id,
                               const json_t *suspension) {
    const char *message = member_text(suspension, "message");
    if (suspension && !notice->is_suspended)
        show(scratch_format("Job %s is paused, and keeps its work.%s%s It goes on when there is "
                            "room, and 'capsched cancel %s' ends it.",
                            job_id, message ? " " : "", or_else(message, ""), job_id));
    else if (!suspension && notice->is_suspended)
        show(scratch_format("Job %s goes on.", job_id));
    notice->is_suspended = suspension != NULL;
}

void stop_notice_update(struct stop_notice *notice, const char *job_id, const json_t *progress) {
    const json_t *stopping = json_member(progress, "stopping");
    if (!stopping)
        tell_of_suspension(notice, job_id, json_member(progress, "suspension"));
    if (!stopping && notice->reason[0]) {
        notice->reason[0] = '\0';
        show(scratch_format("Job %s is spared, and may run on.", job_id));
    }
    const char *reason = json_member_text(stopping, "reason");
    const usec_t left = json_to_usec(json_member(stopping, "seconds_left"));
    const usec_t kill_at = usec_add(now_monotonic(), left);
    /* There is nothing to announce for a task that is killed at once. */
    if (!reason || left <= 0 || !has_changed(notice, reason, kill_at))
        return;
    (void)snprintf(notice->reason, sizeof notice->reason, "%s", reason);
    notice->kill_at = kill_at;
    const usec_t seconds = MAX((left + USEC_PER_SEC / 2) / USEC_PER_SEC, 1);
    const char *message = member_text(stopping, "message");
    show(scratch_format("Job %s %s, and will be killed in %s.%s%s", job_id, describe_reason(reason),
                        format_duration(seconds * USEC_PER_SEC).text, message ? " " : "",
                        or_else(message, "")));
}
