#include "cli/slurm/report/task-fields.h"

#include "base/text.h"
#include "model/dependency.h"

#include <grp.h>
#include <time.h>

enum {
    /* Slurm's priorities are positive, and 0 means held. */
    PRIORITY_BASE = 1000000,
    OUT_OF_MEMORY_SIGNAL = 125, /* no signal, but what Slurm shows in its place */
};

const char *row_label(const json_t *row, const char *name) {
    const json_t *labels = json_member(row, "labels");
    for (size_t i = json_array_size(labels); i-- > 0;) {
        const char *rest = text_after(show_json(json_array_get(labels, i)), name);
        if (rest && *rest == '=')
            return rest + 1;
    }
    return NULL;
}

struct cell read_label(const json_t *row, const struct field *field) {
    return cell_users_text(row_label(row, field->key));
}

struct cell read_flag(const json_t *row, const struct field *field) {
    return cell_number(member_is_true(row, field->key));
}

struct cell read_index(const json_t *row, UNUSED const struct field *field) {
    const char *indices = json_member_text(row, "indices");
    if (!indices)
        return json_member(row, "index") ? cell_number(member_integer(row, "index"))
                                         : cell_text(NULL);
    if (json_member(row, "at_once"))
        indices = scratch_format("%s%%%" PRId64, indices, member_integer(row, "at_once"));
    return (struct cell){.text = indices, .rank = __builtin_inf()};
}

static const char *with_step(const char *id, const json_t *row) {
    const char *step = json_member_text(row, "step");
    return step ? scratch_format("%s.%s", id, step) : id;
}

const char *row_id(const json_t *row) {
    const char *job = cell_number(member_integer(row, "job")).text;
    const char *index = read_index(row, NULL).text;
    if (json_member(row, "indices"))
        return scratch_format("%s_[%s]", job, index);
    return with_step(index ? scratch_format("%s_%s", job, index) : job, row);
}

struct cell read_id(const json_t *row, UNUSED const struct field *field) {
    return (struct cell){.text = row_id(row), .rank = member_number(row, "job")};
}

struct cell read_plain_id(const json_t *row, UNUSED const struct field *field) {
    struct cell cell = cell_number(member_integer(row, "id"));
    cell.text = with_step(cell.text, row);
    return cell;
}

struct cell read_state(const json_t *row, UNUSED const struct field *field) {
    return cell_text(slurm_state_name(row_state(row)));
}

struct cell read_reason(const json_t *row, UNUSED const struct field *field) {
    return cell_text(row_reason(row));
}

/* Rows in a run mostly share their group, and looking it up may cross the network. */
struct cell read_group(const json_t *row, UNUSED const struct field *field) {
    static int64_t last_gid = -1;
    static char last_name[256];
    const int64_t gid = member_integer(row, "gid");
    if (gid != last_gid) {
        // cppcheck-suppress getgrgidCalled ; the command has one thread
        const struct group *group = getgrgid((gid_t)gid);
        (void)snprintf(last_name, sizeof(last_name), "%s",
                       group ? group->gr_name : cell_number(gid).text);
        last_gid = gid;
    }
    return cell_text(scratch_format("%s", last_name));
}

int64_t whole_cpus(const json_t *resources) {
    return (json_to_milli(json_member(resources, "cpus")) + MILLI - 1) / MILLI;
}

int64_t memory_mib(const json_t *resources) {
    return member_integer(resources, "memory") / MIB;
}

struct cell read_cpus(const json_t *row, UNUSED const struct field *field) {
    return cell_number(whole_cpus(json_member(row, "resources")));
}

struct cell read_memory(const json_t *row, UNUSED const struct field *field) {
    return cell_size(member_number(json_member(row, "resources"), "memory"), 'M');
}

struct cell read_min_memory(const json_t *row, const struct field *field) {
    const char *per_cpu = row_label(row, "mem-per-cpu");
    int64_t bytes;
    return per_cpu && !parse_integer(per_cpu, 0, INT64_MAX, &bytes) ? cell_size((double)bytes, 'M')
                                                                    : read_memory(row, field);
}

const char *show_gres(const json_t *resources, const char *prefix, char separator) {
    const char *list = NULL;
    const char *name;
    const json_t *amount;
    json_object_foreach ((json_t *)resources, name, amount)
        if (!text_equal(name, "cpus") && !text_equal(name, "memory") && !text_equal(name, "vmem"))
            list = text_joined(list, ",",
                               scratch_format("%s%s%c%s", prefix, name, separator,
                                              format_milli(json_to_milli(amount)).text));
    return list;
}

const char *show_tres(const json_t *resources, const char *node) {
    const char *gres = show_gres(resources, "gres/", '=');
    return scratch_format("cpu=%" PRId64 ",mem=%s%s%s%s", whole_cpus(resources),
                          cell_size(member_number(resources, "memory"), 'M').text, node,
                          gres ? "," : "", or_else(gres, ""));
}

struct cell read_tres(const json_t *row, UNUSED const struct field *field) {
    return cell_text(show_tres(json_member(row, "resources"), ",node=1"));
}

struct cell read_gres(const json_t *row, UNUSED const struct field *field) {
    return cell_text(show_gres(json_member(row, "resources"), "gres:", ':'));
}

struct cell read_priority(const json_t *row, UNUSED const struct field *field) {
    const int64_t priority = MAX(PRIORITY_BASE + member_integer(row, "priority"), 1);
    return cell_number(member_equals(row, "state", "held") ? 0 : priority);
}

struct cell read_nice(const json_t *row, UNUSED const struct field *field) {
    return cell_number(-member_integer(row, "priority"));
}

struct cell read_requeue(const json_t *row, UNUSED const struct field *field) {
    return cell_number(!member_is_true(row, "no_requeue") && !member_is_true(row, "attached"));
}

struct cell read_batch(const json_t *row, UNUSED const struct field *field) {
    return cell_number(!member_is_true(row, "attached"));
}

struct cell read_oversubscribe(const json_t *row, UNUSED const struct field *field) {
    return cell_text(member_is_true(row, "exclusive") ? "NO" : "OK");
}

struct cell read_command(const json_t *row, UNUSED const struct field *field) {
    const json_t *command = json_member(row, "command");
    return cell_users_text(command ? show_json(json_array_get(command, 0)) : NULL);
}

struct cell read_eligible(const json_t *row, UNUSED const struct field *field) {
    return cell_moment(MAX(member_number(row, "submitted"), member_number(row, "start_at")));
}

struct cell read_start(const json_t *row, UNUSED const struct field *field) {
    return cell_moment(
        member_number(row, member_equals(row, "cause", "start-time") ? "start_at" : "started"));
}

int64_t row_elapsed_seconds(const json_t *row) {
    if (!json_member(row, "started"))
        return 0;
    const int64_t end = json_member(row, "ended") ? member_integer(row, "ended") : time(NULL);
    return MAX(end - member_integer(row, "started") - member_integer(row, "suspended_seconds"), 0);
}

int64_t row_waited_seconds(const json_t *row) {
    const char *until = json_member(row, "started") ? "started" : "ended";
    const int64_t end = json_member(row, until) ? member_integer(row, until) : time(NULL);
    return MAX(end - member_integer(row, "submitted"), 0);
}

struct cell read_end(const json_t *row, UNUSED const struct field *field) {
    if (json_member(row, "ended") || !json_member(row, "started") ||
        !json_member(row, "time_limit"))
        return cell_moment(member_number(row, "ended"));
    return cell_moment(member_number(row, "started") + member_number(row, "time_limit") +
                       member_number(row, "suspended_seconds"));
}

struct cell read_run_time(const json_t *row, UNUSED const struct field *field) {
    return cell_clock(row_elapsed_seconds(row));
}

struct cell read_time_limit(const json_t *row, UNUSED const struct field *field) {
    return json_member(row, "time_limit") ? cell_clock(member_integer(row, "time_limit"))
                                          : (struct cell){.rank = __builtin_inf()};
}

struct cell read_exit_code(const json_t *row, UNUSED const struct field *field) {
    const enum slurm_state state = row_state(row);
    int64_t code = member_integer(row, "exit_code");
    int64_t signal = member_integer(row, "signal");
    if (state == SLURM_OUT_OF_MEMORY) {
        code = 0;
        signal = OUT_OF_MEMORY_SIGNAL;
    } else if (state == SLURM_FAILED && code == 0 && signal == 0) {
        code = 1;
    }
    return (struct cell){.text = scratch_format("%" PRId64 ":%" PRId64, code, signal),
                         .rank = (double)code};
}

struct cell read_dependency(const json_t *row, UNUSED const struct field *field) {
    static const char *const kinds[] = {
        [DEPENDENCY_AFTER] = "afterok",
        [DEPENDENCY_AFTER_ANY] = "afterany",
        [DEPENDENCY_AFTER_FAILURE] = "afternotok",
        [DEPENDENCY_AFTER_START] = "after",
        [DEPENDENCY_AFTER_EACH] = "aftercorr",
    };
    const bool is_held = member_equals(row, "state", "held");
    if (!is_held && !member_equals(row, "cause", "dependency"))
        return cell_text(NULL);
    const char *status = row_state(row) == SLURM_PENDING ? "unfulfilled" : "failed";
    const char *list =
        member_is_true(row, "singleton") ? scratch_format("singleton(%s)", status) : NULL;
    struct prerequisite each;
    for (size_t i = 0; prerequisite_at(row, i, &each); i++) {
        const char *index =
            each.index == PREREQUISITE_WHOLE_JOB ? "" : scratch_format("_%" PRId64, each.index);
        list = text_joined(
            list, ",",
            scratch_format("%s:%" PRId64 "%s(%s)", kinds[each.kind], each.job, index, status));
    }
    return cell_text(list);
}

double row_peak_bytes(const json_t *row) {
    const double without_cache = member_number(row, "peak_memory_without_cache");
    return without_cache > 0 ? without_cache : member_number(row, "peak_memory");
}

bool row_turn_into_step(json_t *row) {
    if (!json_member(row, "started"))
        return false;
    const bool is_batch = !member_is_true(row, "attached");
    (void)json_object_set_new(row, "step", json_string(is_batch ? "batch" : "0"));
    if (is_batch)
        (void)json_object_set(row, "name", json_member(row, "step"));
    return true;
}
