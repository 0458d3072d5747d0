/* capsched check: judges a configuration and shows what it comes to on this machine. */
#include "cli/check.h"

#include "base/array.h"
#include "cli/output.h"
#include "cli/table.h"
#include "cli/verbs.h"

#include <string.h>

struct config *config_load_aloud(const char *path, const struct config_options *options,
                                 char ***ret_warnings) {
    struct config *config = NULL;
    struct config_report report;
    const int r = config_load_with(path, options, &config, &report);
    for (char **error = report.errors; error && *error; error++)
        (void)print_failure("%s", *error);
    if (r == -ENOMEM)
        (void)print_failure("Cannot read the configuration: %s.", strerror(-r));
    for (char **warning = report.warnings; ret_warnings && warning && *warning; warning++)
        print_note("warning: %s", *warning);
    if (ret_warnings)
        *ret_warnings = MOVE(report.warnings);
    config_report_clear(&report);
    return config;
}

static json_t *json_from_share(share_t share) {
    return json_real((double)share * 100 / (double)SHARE_WHOLE);
}

static json_t *describe_queue(const struct policy *policy, const struct queue_policy *queue,
                              const struct queue_bounds *bounds) {
    return json_pack("{ss sb so so so so so so}", "path", queue->path, "leaf",
                     bounds->first_child == QUEUE_NONE, "percent", json_from_share(bounds->share),
                     "max_percent", json_from_share(bounds->max_share), "guaranteed",
                     json_from_resources(&policy->resource_names, &bounds->guarantee), "ceiling",
                     json_from_resources(&policy->resource_names, &bounds->ceiling),
                     "reclaim_within", json_from_usec(queue->reclaim_within), "grace",
                     json_from_usec(queue->grace));
}

static int print_as_json(const struct config *config, const struct queue_bounds *bounds,
                         char *const *warnings) {
    const struct policy *policy = &config->policy;
    json_t *queues = json_array();
    for (size_t i = 0; i < policy->n_queues; i++)
        (void)json_array_append_new(queues, describe_queue(policy, &policy->queues[i], &bounds[i]));
    AUTO_JSON json_t *result = json_pack(
        "{so s{so so} so}", "queues", queues, "node", "name", json_from_bytes(config->node.name),
        "capacity", json_from_resources(&policy->resource_names, &config->node.capacity),
        "warnings", json_from_strings(warnings));
    return print_json(must(result));
}

static int print_as_table(const struct config *config, const struct queue_bounds *bounds) {
    static const struct column columns[] = {
        {"QUEUE", COLUMN_TREE}, {"SHARE", COLUMN_RIGHT},
        {"MAX", COLUMN_RIGHT},  {"RECLAIM", COLUMN_RIGHT | COLUMN_EXTRA},
        {"GUARANTEE", 0},
    };
    const struct policy *policy = &config->policy;
    AUTO(table_free) struct table *table = table_new(columns, ARRAY_SIZE(columns));
    AUTO_FREE struct libscols_line **rows =
        must(calloc(policy->n_queues, sizeof(struct libscols_line *)));
    for (size_t i = 0; i < policy->n_queues; i++) {
        const struct queue_policy *queue = &policy->queues[i];
        rows[i] = TABLE_ADD(table, queue->parent == QUEUE_NO_PARENT ? NULL : rows[queue->parent],
                            queue->path, format_percent(bounds[i].share).text,
                            format_percent(bounds[i].max_share).text,
                            format_duration(queue->reclaim_within).text,
                            format_resources(&policy->resource_names, &bounds[i].guarantee).text);
    }
    print_line("The configuration is valid. Node %s has %s.", config->node.name,
               format_resources(&policy->resource_names, &config->node.capacity).text);
    table_print(table);
    return EXIT_SUCCESS;
}

static int run_check(const struct invocation *invocation) {
    const char *path = invocation->n_arguments > 0 ? invocation->arguments[0] : NULL;
    AUTO(strings_free) char **warnings = NULL;
    AUTO(config_free) struct config *config =
        config_load_aloud(path, &(struct config_options){0}, &warnings);
    if (!config)
        return EXIT_FAILURE;
    if (!path && access(CONFIG_PATH_DEFAULT, F_OK) < 0)
        print_note("There is no %s, so the defaults apply.", CONFIG_PATH_DEFAULT);

    AUTO_FREE struct queue_bounds *bounds = must(calloc(config->policy.n_queues, sizeof(*bounds)));
    policy_divide(&config->policy, &config->node.capacity, bounds);
    return option_given(invocation, "json") ? print_as_json(config, bounds, warnings)
                                            : print_as_table(config, bounds);
}

const struct verb verb_check = {
    .name = "check",
    .arguments = "[FILE]",
    .max_arguments = 1,
    .reports = true,
    .summary = "Check a configuration, and show each queue's share",
    .description =
        "Reads FILE, or " CONFIG_PATH_DEFAULT ", and then the .conf files in FILE.d, as the "
        "agent would. It lists every error with its file and line, and exits 1 if there "
        "is one. Warnings do not change the exit status. Shares are of the whole machine.",
    .example = "capsched check\ncapsched check --json new.conf",
    .run = run_check,
};
