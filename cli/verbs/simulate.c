/* capsched simulate: tries a configuration on a workload. */
#include "base/text.h"
#include "cli/format/output.h"
#include "cli/format/values.h"
#include "cli/simulate/replay.h"
#include "cli/verbs/check.h"
#include "cli/verbs/verbs.h"
#include "cli/web/report.h"

#include <inttypes.h>

/* NULL after saying why. */
static struct config *load_config(const char *path, const struct workload *workload,
                                  const char *workload_name) {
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
    AUTO(config_free) struct config *config = config_load_and_report(path, &config_options, NULL);
    if (!config)
        return NULL;
    if (workload->n_nodes == 0 && config->node.capacity.amount[RESOURCE_CPUS] == 0) {
        (void)print_failure("%s does not give its machine's size. Add a line such as "
                            "'; MaxProcs: 128' to it, or set cpus in [node].",
                            workload_name);
        return NULL;
    }
    return MOVE(config);
}

/* Only the last part of a path goes into the page, unless two would look the same. */
static const char *short_name(const char *path, const char *other) {
    return other && text_equal(basename(path), basename(other)) ? path : basename(path);
}

/* As web/report-simulate.js takes it. NULL after saying why. */
static json_t *describe_run(const char *path, const char *name, const struct workload *workload,
                            struct replay_options options) {
    AUTO(config_free) struct config *config = load_config(path, workload, options.file_name);
    AUTO(history_free) struct history *history = must(history_new());
    __attribute__((cleanup(summary_clear))) struct summary summary = {0};
    options.history = history;
    if (!config || !replay(config, workload, options, &summary))
        return NULL;
    /* A moment more, so that what happened at the very end is in a sample too. */
    return json_pack("{so so so}", "config", json_from_bytes(name), "summary",
                     summary_json(&summary), "shares",
                     must(history_json(history, 0, summary.ended + 1, CHART_POINTS_DEFAULT)));
}

static int print_page(const struct invocation *invocation, const struct workload *workload,
                      struct replay_options options) {
    const char *paths[] = {option_value(invocation, "config"), option_value(invocation, "compare")};
    const char *names[] = {or_else(paths[0], CONFIG_PATH_DEFAULT), paths[1]};
    AUTO_JSON json_t *runs = json_array();
    for (size_t i = 0; i < ARRAY_SIZE(paths) && names[i]; i++) {
        json_t *run = describe_run(paths[i], short_name(names[i], names[1 - i]), workload, options);
        if (json_array_append_new(runs, run) < 0)
            return EXIT_FAILURE;
    }
    const char *name =
        text_equal(options.file_name, "-") ? "Standard input" : basename(options.file_name);
    AUTO_JSON json_t *data = json_pack("{so sO}", "workload", json_from_bytes(name), "runs", runs);
    return web_print_report("capsched simulate", "report-simulate.js", data);
}

static int print_results(const struct invocation *invocation, const struct workload *workload,
                         struct replay_options options) {
    AUTO(config_free) struct config *config =
        load_config(option_value(invocation, "config"), workload, options.file_name);
    __attribute__((cleanup(summary_clear))) struct summary summary = {0};
    if (!config || !replay(config, workload, options, &summary))
        return EXIT_FAILURE;
    if (options.print_events)
        return EXIT_SUCCESS;
    if (option_given(invocation, "json")) {
        AUTO_JSON json_t *result = summary_json(&summary);
        return print_json(result);
    }
    summary_print(&summary);
    return EXIT_SUCCESS;
}

static int run_simulate(const struct invocation *invocation) {
    struct replay_options options = {.until = USEC_NEVER,
                                     .print_events = option_given(invocation, "events"),
                                     .file_name = invocation->arguments[0]};
    const char *until = option_value(invocation, "until");
    const char *why = until ? parse_duration(until, &options.until) : NULL;
    if (why)
        return option_error(invocation, "until", why);
    const bool is_page = option_given(invocation, "html");
    if (is_page && (options.print_events || option_given(invocation, "json")))
        return usage_error(invocation->verb, "Give only one of --html, --events and --json.");
    if (!is_page && option_given(invocation, "compare"))
        return usage_error(invocation->verb, "--compare needs --html.");

    AUTO(workload_free) struct workload *workload = workload_load(invocation->arguments[0]);
    if (!workload)
        return EXIT_FAILURE;
    if (workload->n_left_out > 0)
        print_note(
            "Tasks left out, since the record does not say how long they run or on what: %" PRIu64
            ".",
            workload->n_left_out);
    return (is_page ? print_page : print_results)(invocation, workload, options);
}

static const struct verb_option simulate_options[] = {
    {"config", 0, "FILE", "The configuration to try, in place of " CONFIG_PATH_DEFAULT},
    {"until", 0, "SECONDS", "Stop at this moment of the virtual clock"},
    {"events", 0, NULL, "Print a line of JSON for each event, in place of the summary"},
    {"html", 0, NULL, "Print a page with charts, as one file that needs no other"},
    {"compare", 0, "FILE", "With --html, a second configuration to show beside the first"},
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
               "capsched simulate --config new.conf --events --until 3600 jobs.jsonl\n"
               "capsched simulate --html --compare new.conf history.json > comparison.html",
    .options = {simulate_options},
    .run = run_simulate,
};
