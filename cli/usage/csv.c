/* The report for spreadsheets. */
#include "cli/format/csv.h"
#include "cli/format/values.h"
#include "cli/usage/report.h"

/* A column is a number of the account, perhaps within an object, divided by its unit. */
static const struct csv_column {
    const char *name;
    const char *member; /* NULL for one of its own name, as it is */
    const char *part;
    double unit;
    bool is_0_if_missing;
} csv_columns[] = {
    {.name = "queue"},
    {.name = "user"},
    {.name = "attempts"},
    {"cpu_hours", "booked_seconds", "cpus", SECONDS_PER_HOUR, true},
    {"used_cpu_hours", "cpu_seconds", NULL, SECONDS_PER_HOUR, false},
    {"memory_gib_hours", "booked_seconds", "memory", GIB *SECONDS_PER_HOUR, true},
    {"gpu_hours", "booked_seconds", "gpu", SECONDS_PER_HOUR, true},
    {.name = "reclaimed_attempts"},
    {"lost_cpu_hours", "lost_cpu_seconds", NULL, SECONDS_PER_HOUR, true},
    {.name = "deadlines_met"},
    {.name = "deadlines_missed"},
    {.name = "unit"},
    {"outside_cpu_hours", "outside_seconds", "cpus", SECONDS_PER_HOUR, true},
    {"outside_memory_gib_hours", "outside_seconds", "memory", GIB *SECONDS_PER_HOUR, true},
    {"outside_gpu_hours", "outside_seconds", "gpu", SECONDS_PER_HOUR, true},
    {.name = "suspensions"},
    {"kept_cpu_hours", "kept_cpu_seconds", NULL, SECONDS_PER_HOUR, true},
    {"idle_cpu_hours", "idle_seconds", "cpus", SECONDS_PER_HOUR, false},
    {"idle_memory_gib_hours", "idle_seconds", "memory", GIB *SECONDS_PER_HOUR, false},
    {"parked_gpu_hours", "parked_gpu_seconds", NULL, SECONDS_PER_HOUR, false},
    {.name = "median_wait"},
    {.name = "p95_wait"},
    {"cpu_percent_of_capacity", "percent_of_capacity", "cpus", 1, false},
    {"memory_percent_of_capacity", "percent_of_capacity", "memory", 1, false},
    {"gpu_percent_of_capacity", "percent_of_capacity", "gpu", 1, false},
    {"cpu_percent_of_guarantee", "percent_of_guarantee", "cpus", 1, false},
    {"memory_percent_of_guarantee", "percent_of_guarantee", "memory", 1, false},
    {"gpu_percent_of_guarantee", "percent_of_guarantee", "gpu", 1, false},
    {"failed_exited", "failures", "exited", 1, true},
    {"failed_signaled", "failures", "signaled", 1, true},
    {"failed_out_of_memory", "failures", "out-of-memory", 1, true},
    {"failed_over_vmem", "failures", "over-vmem", 1, true},
    {"failed_timeout", "failures", "timeout", 1, true},
    {"failed_node_lost", "failures", "node-lost", 1, true},
    {"failed_launch", "failures", "launch-failed", 1, true},
    {"failed_left_running", "failures", "left-running", 1, true},
};

static json_t *csv_cell(const struct csv_column *column, const json_t *account) {
    json_t *value = json_member(account, or_else(column->member, column->name));
    if (column->part)
        value = json_member(value, column->part);
    if (!value)
        return column->is_0_if_missing ? json_integer(0) : json_null();
    return json_is_real(value) ? json_real(json_real_value(value) / column->unit)
                               : json_incref(value);
}

void usage_write_csv(FILE *stream, const json_t *accounts) {
    const char *names[ARRAY_SIZE(csv_columns) + 1] = {0};
    for (size_t k = 0; k < ARRAY_SIZE(csv_columns); k++)
        names[k] = csv_columns[k].name;
    csv_write_heading(stream, names);
    for (size_t i = 0; i < json_array_size(accounts); i++) {
        AUTO_JSON json_t *row = json_object();
        for (size_t k = 0; k < ARRAY_SIZE(csv_columns); k++)
            (void)json_object_set_new(row, names[k],
                                      csv_cell(&csv_columns[k], json_array_get(accounts, i)));
        csv_write_row(stream, names, row);
    }
}
