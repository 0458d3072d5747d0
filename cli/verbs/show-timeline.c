#include "cli/verbs/show-timeline.h"

#include "cli/format/output.h"
#include "cli/format/values.h"

static const char *describe_start(const json_t *event) {
    const char *text = scratch_format("started on %s", show_member(event, "node"));
    const double margin = member_number(event, "deadline_margin");
    if (member_is_true(event, "borrowed"))
        text = list_with(text, "on borrowed capacity");
    return margin < 0 ? scratch_format("%s, %s after its deadline", text, show_seconds(-margin))
                      : text;
}

static const char *describe_cause(const json_t *event) {
    if (json_member(event, "for_job"))
        return scratch_format(" to make room for job %s in queue %s", show_member(event, "for_job"),
                              show_member(event, "for_queue"));
    return member_equals(event, "reason", "node-pressure") ? " since the node was short of memory"
                                                           : "";
}

static const char *describe(const json_t *event) {
    const char *kind = show_member(event, "kind");
    const char *detail = member_text(event, "detail");
    if (json_member(event, "by"))
        return scratch_format("%s by %s%s%s", kind, show_member(event, "by"), detail ? ": " : "",
                              or_else(detail, ""));
    if (member_equals(event, "kind", "started"))
        return describe_start(event);
    if (member_equals(event, "kind", "ended"))
        return json_member(event, "reason") ? scratch_format("ended: %s", show_outcome(event))
                                            : kind;
    if (member_equals(event, "kind", "paged-out"))
        return "paged out";
    return scratch_format("%s%s", kind, describe_cause(event));
}

void show_timeline(const json_t *job) {
    const json_t *events = json_member(job, "timeline");
    for (size_t i = 0; i < json_array_size(events); i++) {
        const json_t *event = json_array_get(events, i);
        const char *attempt = member_text(event, "attempt");
        const char *task = member_text(event, "task");
        const char *subject = attempt ? scratch_format("attempt %s ", attempt)
                              : task  ? scratch_format("task %s ", task)
                                      : "";
        print_field(
            i == 0 ? "Timeline" : "",
            scratch_format("%s  %s%s", member_moment(event, "time"), subject, describe(event)));
    }
    const int64_t n_left_out = member_integer(job, "timeline_left_out");
    if (n_left_out > 0)
        print_field("", scratch_format("%s left out", show_count(n_left_out, "early event")));
}
