/* capsched simulate: tries a configuration on a workload. */
#include "cli/format/output.h"
#include "cli/simulate/replay.h"
#include "cli/verbs/check.h"
#include "cli/verbs/verbs.h"

#include <inttypes.h>

static int run_simulate(const struct invocation *invocation) {
    struct replay_options options = {.until = USEC_NEVER,
                                     .print_events = option_given(invocation, "events"),
                                     .file_name = invocation->arguments[0]};
    const char *until = option_value(invocation, "until");
    const char *why = until ? parse_duration(until, &options.until) : NULL;
    if (why)
        return option_error(invocation, "until", why);

    AUTO(workload_free) struct workload *workload = workload_load(invocation->arguments[0]);
    if (!workload)
        return EXIT_FAILURE;
    /* A trace is of another machine, so this one's size is no default for it. */
    static const struct config_machine no_machine = {.host_name = "n1"};
    const bool is_trace = workload->format == WORKLOAD_SWF;
    const struct config_options config_options = {
        .known_names = &workload->resource_names,
        .known_names_are_declared = true,
        .ignore_own_gpus = true,
        .ignore_node_size = workload->n_nodes > 0 || is_trace,
        .machine = is_trace ? &no_machine : NULL,
    };
    AUTO(config_free) struct config *config =
        config_load_and_report(option_value(invocation, "config"), &config_options, NULL);
    if (!config)
        return EXIT_FAILURE;
    if (workload->n_nodes == 0 && config->node.capacity.amount[RESOURCE_CPUS] == 0)
        return print_failure("%s does not give its machine's size. Add a line such as "
                             "'; MaxProcs: 128' to it, or set cpus in [node].",
                             invocation->arguments[0]);
    if (workload->n_left_out > 0)
        print_note(
            "Tasks left out, since the record does not say how long they run or on what: %" PRIu64
            ".",
            workload->n_left_out);

    __attribute__((cleanup(summary_clear))) struct summary summary = {0};
    if (!replay(config, workload, options, &summary))
        return EXIT_FAILURE;
    if (options.print_events)
        return EXIT_SUCCESS;
    if (option_given(invocation, "json"))
        summary_print_json(&summary);
    else
        summary_print(&summary);
    return EXIT_SUCCESS;
}

static const struct verb_option simulate_options[] = {
    {"config", 0, "FILE", "The configuration to try, in place of " CONFIG_PATH_DEFAULT},
    {"until", 0, "SECONDS", "Stop at this moment of the virtual clock"},
    {"events", 0, NULL, "Print a line of JSON for each event, in place of the summary"},
    {0},
};

const struct verb verb_simulate = {
    .name = "simulate",
    .arguments = "WORKLOAD",
    .min_arguments = 1,
    .max_arguments = 1,
    .reports = true,
    .summary = "Try a configuration on a recorded or invented workload",
    .description =
        "Runs the real scheduler on a virtual clock, and prints each queue's waits, use, "
        "lost work and missed deadlines. Launches and kills take no time, and victims "
        "ignore warnings.\n"
        "WORKLOAD is the output of capsched history --json, a trace in the Standard "
        "Workload Format, or JSON Lines in time order. It may be gzipped, and - is "
        "standard input.",
    .example = "capsched history --json | capsched simulate --config new.conf -\n"
               "capsched simulate --config new.conf --events --until 3600 jobs.jsonl",
    .options = {simulate_options},
    .run = run_simulate,
};
