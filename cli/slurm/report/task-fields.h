/* What the commands' tables can show of a TaskRow. Each macro is the part of a `struct field` that
 * says where its value comes from. A row with a member `step` stands for that step of its task. */
#pragma once

#include "cli/slurm/report/layout.h"
#include "cli/slurm/report/state.h"

#define FROM(function, needed) .read = (function), .members = (needed)
#define FROM_KEY(function, name, needed) FROM(function, needed), .key = (name)
#define ALWAYS(text) .absent = (text)

#define ID_MEMBERS "job,index,indices,at_once"
#define ELAPSED_MEMBERS "started,ended,suspended_seconds"

#define TASK_MEMBER(name) FROM_KEY(read_member, name, name)
#define TASK_TEXT(name) FROM_KEY(read_users_member, name, name)
#define TASK_MOMENT(name) FROM_KEY(read_moment_member, name, name)
#define TASK_LABEL(name) FROM_KEY(read_label, name, "labels")
#define TASK_FLAG(name) FROM_KEY(read_flag, name, name)
#define TASK_ID FROM(read_id, ID_MEMBERS)
#define TASK_PLAIN_ID FROM(read_plain_id, "id")
#define TASK_INDEX FROM(read_index, ID_MEMBERS)
#define TASK_STATE FROM(read_state, STATE_MEMBERS)
#define TASK_REASON FROM(read_reason, STATE_MEMBERS)
#define TASK_GROUP FROM(read_group, "gid")
#define TASK_CPUS FROM(read_cpus, "resources")
#define TASK_MEMORY FROM(read_memory, "resources")
#define TASK_MIN_MEMORY FROM(read_min_memory, "resources,labels")
#define TASK_TRES FROM(read_tres, "resources")
#define TASK_GRES FROM(read_gres, "resources")
#define TASK_PRIORITY FROM(read_priority, "priority,state")
#define TASK_NICE FROM(read_nice, "priority")
#define TASK_REQUEUE FROM(read_requeue, "no_requeue,attached")
#define TASK_BATCH FROM(read_batch, "attached")
#define TASK_OVERSUBSCRIBE FROM(read_oversubscribe, "exclusive")
#define TASK_COMMAND FROM(read_command, "command")
#define TASK_ELIGIBLE FROM(read_eligible, "submitted,start_at")
#define TASK_START FROM(read_start, "started,start_at," STATE_MEMBERS)
#define TASK_END FROM(read_end, "time_limit," ELAPSED_MEMBERS)
#define TASK_RUN_TIME FROM(read_run_time, ELAPSED_MEMBERS)
#define TASK_TIME_LIMIT FROM(read_time_limit, "time_limit"), .absent = "UNLIMITED"
#define TASK_EXIT_CODE FROM(read_exit_code, "exit_code,signal," STATE_MEMBERS)
#define TASK_DEPENDENCY                                                                            \
    FROM(read_dependency,                                                                          \
         "after,after_any,after_failure,after_start,after_each,singleton,after_tasks,"             \
         "after_any_tasks,after_failure_tasks," STATE_MEMBERS)

field_fn read_label, read_flag, read_id, read_plain_id, read_index, read_state, read_reason,
    read_group, read_cpus, read_memory, read_min_memory, read_tres, read_gres, read_priority,
    read_nice, read_requeue, read_batch, read_oversubscribe, read_command, read_eligible,
    read_start, read_end, read_run_time, read_time_limit, read_exit_code, read_dependency;

/* 7, 7_3 or 7_[4-9%2]. */
const char *row_id(const json_t *row);
/* NULL if it has none. */
const char *row_label(const json_t *row, const char *name);
/* Without the time for which it was paused. */
int64_t row_elapsed_seconds(const json_t *row);
/* From its submission to its start, or to its end or now if it has not started. */
int64_t row_waited_seconds(const json_t *row);
#define WAITED_MEMBERS "submitted,started,ended"
/* The nearest that there is to its largest resident size. */
double row_peak_bytes(const json_t *row);
#define PEAK_MEMBERS "peak_memory,peak_memory_without_cache"
/* Makes the row stand for its script or command. False if that has not started. It needs
 * STEP_MEMBERS. */
bool row_turn_into_step(json_t *row);
#define STEP_MEMBERS "started,attached"

/* Rounded up. */
int64_t whole_cpus(const json_t *resources);
int64_t memory_mib(const json_t *resources);
/* "cpu=2,mem=1G,gres/gpu=1", with `node` before the named resources. */
const char *show_tres(const json_t *resources, const char *node);
/* "PREFIXgpu:1", for each named resource; NULL for none. */
const char *show_gres(const json_t *resources, const char *prefix, char separator);
