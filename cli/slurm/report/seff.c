#include "cli/slurm/report/query.h"

static const char *show_memory(double bytes) {
    static const char units[] = "MGTP";
    double amount = bytes / MIB;
    size_t unit = 0;
    for (; amount >= 1024 && units[unit + 1]; unit++)
        amount /= 1024;
    return scratch_format("%.2f %cB", amount, units[unit]);
}

static double percent_of(double part, double whole) {
    return whole > 0 ? 100 * part / whole : 0;
}

static void print_use(const json_t *row) {
    const json_t *resources = json_member(row, "resources");
    const int64_t elapsed_seconds = row_elapsed_seconds(row);
    const int64_t booked_seconds = elapsed_seconds * whole_cpus(resources);
    const double cpu_seconds = member_number(row, "cpu_seconds");
    const double memory_bytes = member_number(resources, "memory");
    print_line("CPU Utilized: %s", cell_clock((int64_t)(cpu_seconds + 0.5)).text);
    const double exact_seconds = booked_seconds > 0 ? worked_seconds(row) : 0;
    print_line("CPU Efficiency: %.2f%% of %s core-walltime",
               percent_of(cpu_seconds, exact_seconds * (double)whole_cpus(resources)),
               cell_clock(booked_seconds).text);
    print_line("Job Wall-clock time: %s", cell_clock(elapsed_seconds).text);
    print_line("Memory Utilized: %s", show_memory(row_peak_bytes(row)));
    print_line("Memory Efficiency: %.2f%% of %s", percent_of(row_peak_bytes(row), memory_bytes),
               show_memory(memory_bytes));
}

static void print_job(const json_t *row) {
    const enum slurm_state state = row_state(row);
    const bool has_ended = !(STATE_BIT(state) & STATES_UNFINISHED);
    print_line("Job ID: %s", show_member(row, "id"));
    if (read_index(row, NULL).text)
        print_line("Array Job ID: %s", row_id(row));
    print_line("Cluster: " SLURM_CLUSTER);
    print_line("User/Group: %s/%s", show_member(row, "user"), read_group(row, NULL).text);
    print_line("State: %s%s", slurm_state_name(state),
               has_ended ? scratch_format(" (exit code %.0f)", read_exit_code(row, NULL).rank)
                         : "");
    const int64_t n_cpus = whole_cpus(json_member(row, "resources"));
    if (n_cpus > 1)
        print_line("Nodes: 1");
    print_line("%s: %" PRId64, n_cpus > 1 ? "Cores per node" : "Cores", n_cpus);
    if (has_ended)
        print_use(row);
    else
        print_line("Efficiency not available for jobs in the %s state.", slurm_state_name(state));
}

static int run_seff(const struct invocation *invocation) {
    AUTO_QUERY struct task_query query = task_query_new(invocation);
    if (invocation->n_arguments != 1)
        return slurm_error("Give one job's id, as in 'seff 7' or 'seff 7_3'.");
    if (!task_query_add_ids(&query, invocation->arguments[0]))
        return EXIT_FAILURE;
    task_query_set(&query, "since", json_integer(0));
    task_query_need(&query, "id,user,gid,resources,cpu_seconds,exit_code,signal," ID_MEMBERS
                            "," STATE_MEMBERS "," ELAPSED_MEMBERS "," PEAK_MEMBERS);
    AUTO_JSON json_t *rows = task_query_all(&query);
    if (json_array_size(rows) == 0)
        return rows ? slurm_error("Job not found.") : EXIT_FAILURE;
    /* An array's own id is that of its last task. */
    size_t chosen = 0;
    for (size_t i = 0; i < json_array_size(rows); i++)
        if (member_integer(json_array_get(rows, i), "id") ==
            member_integer(json_array_get(rows, i), "job"))
            chosen = i;
    print_job(json_array_get(rows, chosen));
    return EXIT_SUCCESS;
}

static const struct slurm_option options[] = {
    {.option = {"help", 'h', NULL, NULL}},
    {{0}, NULL, NULL},
};

const struct slurm_command command_seff = {
    .name = "seff",
    .arguments = "ID",
    .summary = "Compare what a job used with what it asked for",
    .options = {options},
    .run = run_seff,
};
