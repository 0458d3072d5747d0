#include "agent/api/findings.h"

#include "agent/api/methods.h"
#include "agent/api/prerequisites.h"
#include "agent/controller/controller.h"
#include "base/file.h"
#include "base/output-pattern.h"
#include "base/text.h"
#include "model/limits.h"

enum {
    PROBLEM_MAX_BYTES = 3 * LIMIT_PATH_BYTES,
    MOUNT_POINTS_MAX_BYTES = 3 * (LIMIT_PATH_BYTES + 1),
};

static bool check_pattern(struct call *call, const json_t *pattern, const char *place,
                          const char *letters) {
    const char *unknown =
        pattern ? pattern_find_unknown(json_string_value(pattern), letters) : NULL;
    if (!unknown)
        return true;
    const size_t n_digits = strspn(unknown + 1, "0123456789");
    uint32_t letter;
    const size_t length = 1 + n_digits + utf8_decode(unknown + 1 + n_digits, &letter);
    call_fail(
        call, ERROR_INVALID_REQUEST,
        "%.*s stands for nothing in %s. There are %%j (the job's id, an array's too), %%a (the "
        "index), %%i (the task's id), %%x (the name), %%u (the user), %%N (the node) and %%%% "
        "(a %% sign).",
        (int)length, unknown, place);
    return false;
}

static bool check_patterns(struct call *call) {
    const json_t *variables = call_parameter(call, "variables");
    for (size_t i = 0; i < json_array_size(variables); i++)
        if (!check_pattern(call, json_array_get(variables, i), "a variable", VARIABLE_LETTERS))
            return false;
    return check_pattern(call, call_parameter(call, "output"), "the name of an output file",
                         OUTPUT_LETTERS) &&
           check_pattern(call, call_parameter(call, "error"), "the name of an error file",
                         OUTPUT_LETTERS);
}

bool findings_check(struct call *call) {
    static const struct parameter table[] = {
        {"output_problem", FIELD_TEXT, 1, PROBLEM_MAX_BYTES, false},
        {"command_problem", FIELD_TEXT, 1, PROBLEM_MAX_BYTES, false},
        {"mount_points", FIELD_TEXTS, 0, MOUNT_POINTS_MAX_BYTES, false},
        {0},
    };
    const json_t *findings = call_parameter(call, "findings");
    if (!check_patterns(call) || (findings && !parameters_check(call, findings, table)))
        return false;
    const char *problem = json_member_text(findings, "output_problem");
    /* Another node may have a command that the submitter's lacks. */
    if (!problem && list_count(controller_hosts(call->controller)) <= 1)
        problem = json_member_text(findings, "command_problem");
    if (!problem || call_has_prerequisites(call))
        return true;
    call_fail(call, ERROR_INVALID_REQUEST, "%s", problem);
    return false;
}

static int describe_mount_points(const json_t *mount_points, const char *mark,
                                 json_t *description) {
    AUTO_JSON json_t *lines = NULL;
    for (size_t i = 0; i < json_array_size(mount_points); i++) {
        const char *path = json_string_value(json_array_get(mount_points, i));
        if (strchr(path, '\n'))
            continue;
        AUTO_JSON json_t *before = MOVE(lines);
        lines = before ? json_sprintf("%s\n%s%s", json_string_value(before), mark, path)
                       : json_sprintf("%s%s", mark, path);
        if (!lines)
            return -ENOMEM;
    }
    return lines && json_object_set(description, "mount_points", lines) < 0 ? -ENOMEM : 0;
}

int findings_describe(const struct call *call, json_t *description) {
    const json_t *findings = call_parameter(call, "findings");
    const json_t *mount_points = json_member(findings, "mount_points");
    if (!findings)
        return 0;
    if (json_object_set_new(description, "found",
                            json_pack("{sb sb}", "output", !json_member(findings, "output_problem"),
                                      "command", !json_member(findings, "command_problem"))) < 0)
        return -ENOMEM;
    if (json_array_size(mount_points) == 0)
        return 0;
    return describe_mount_points(
        mount_points, peer_shares_mounts(call->peer) ? "" : MOUNT_POINT_IF_IN_FSTAB, description);
}
