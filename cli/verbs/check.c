/* capsched check: validates a configuration and shows each queue's share on this machine. */
#include "cli/verbs/check.h"

#include "base/array.h"
#include "base/text.h"
#include "cli/format/output.h"
#include "cli/format/table.h"
#include "cli/verbs/fractions.h"
#include "cli/verbs/stranded.h"
#include "cli/verbs/verbs.h"
#include "config/files.h"

#include <inttypes.h>
#include <string.h>

struct config *config_load_and_report(const char *path, const struct config_options *options,
                                      char ***ret_warnings) {
    struct config *config = NULL;
    struct config_report report = {0};
    AUTO(config_files) struct config_files files = {0};
    int r = config_files_read(&files, path);
    if (r == 0)
        r = config_parse_files(&files, options, &config, &report);
    if (r == 0 && ret_warnings && (r = config_check_people(&files, &report.warnings)) < 0)
        config_free(MOVE(config));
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

/* A cluster's amounts are null, since one node's file does not give its total capacity. */
static json_t *describe_amounts(const struct config *config, const struct resources *amounts) {
    return config->cluster.endpoints ? json_null()
                                     : json_from_resources(&config->policy.resource_names, amounts);
}

static json_t *describe_queue(const struct config *config, const struct queue_policy *queue,
                              const struct queue_bounds *bounds) {
    return json_pack("{ss sb so so so so so so}", "path", queue->path, "leaf",
                     bounds->first_child == QUEUE_NONE, "percent", json_from_share(bounds->share),
                     "max_percent", json_from_share(bounds->max_share), "guaranteed",
                     describe_amounts(config, &bounds->guarantee), "ceiling",
                     describe_amounts(config, &bounds->ceiling), "reclaim_within",
                     json_from_usec(queue->reclaim_within), "grace", json_from_usec(queue->grace));
}

static struct formatted format_digest(const struct cluster_config *cluster) {
    struct formatted out;
    (void)snprintf(out.text, sizeof(out.text), "%016" PRIx64, cluster->policy_digest);
    return out;
}

static json_t *describe_cluster(const struct cluster_config *cluster) {
    if (!cluster->endpoints)
        return json_null();
    return json_pack("{ss so so sb ss}", "name", cluster->name, "etcd",
                     json_from_strings(cluster->endpoints), "lost_after",
                     json_from_usec(cluster->lost_after), "may_lead", cluster->may_lead,
                     "policy_digest", format_digest(cluster).text);
}

static int print_as_json(const struct config *config, const struct queue_bounds *bounds,
                         char *const *warnings, char *const *stranded) {
    const struct policy *policy = &config->policy;
    json_t *queues = json_array();
    for (size_t i = 0; i < policy->n_queues; i++)
        (void)json_array_append_new(queues, describe_queue(config, &policy->queues[i], &bounds[i]));
    AUTO(strings_free) char **notes = fractions_explain(config, bounds);
    AUTO_JSON json_t *result =
        json_pack("{so s{so so} so so so so}", "queues", queues, "node", "name",
                  json_from_bytes(config->node.name), "capacity",
                  json_from_resources(&policy->resource_names, &config->node.capacity), "cluster",
                  describe_cluster(&config->cluster), "warnings", json_from_strings(warnings),
                  "notes", json_from_strings(notes), "stranded", json_from_strings(stranded));
    return print_json(must(result));
}

/* "its share", or "its share, but 2 gpu, 25% of its parent's slot". */
static char *describe_terms(const struct resource_names *names, const struct queue_policy *queue) {
    const char *whose = queue->parent == QUEUE_NO_PARENT ? "the" : "its parent's";
    const char *separator = ", but ";
    char *terms = must(strdup("its share"));
    for (int i = 0; i < names->count; i++) {
        const struct portion portion = queue->capacity.of[i];
        if (portion.kind == PORTION_UNSET)
            continue;
        AUTO_FREE char *before = terms;
        terms = must(portion.kind == PORTION_AMOUNT
                         ? text_format("%s%s%s", before, separator,
                                       format_resource(names, i, portion.value).text)
                         : text_format("%s%s%s of %s %s", before, separator,
                                       format_percent(portion.value).text, whose, names->name[i]));
        separator = ", ";
    }
    return terms;
}

static void print_heading(const struct config *config) {
    print_line("The configuration is valid. Node %s has %s.", config->node.name,
               format_resources(&config->policy.resource_names, &config->node.capacity).text);
    if (config->cluster.endpoints)
        print_line("Shares are of all the nodes of the cluster %s. This policy's digest is %s.",
                   config->cluster.name, format_digest(&config->cluster).text);
}

static void print_paragraphs(char *const *paragraphs) {
    if (paragraphs)
        putchar('\n');
    for (; paragraphs && *paragraphs; paragraphs++)
        print_wrapped(*paragraphs, 0, prose_width());
}

static int print_as_table(const struct config *config, const struct queue_bounds *bounds,
                          char *const *stranded) {
    static const struct column columns[] = {
        {"QUEUE", COLUMN_TREE}, {"SHARE", COLUMN_RIGHT},
        {"MAX", COLUMN_RIGHT},  {"RECLAIM", COLUMN_RIGHT | COLUMN_EXTRA},
        {"GUARANTEE", 0},
    };
    const struct policy *policy = &config->policy;
    const struct resource_names *names = &policy->resource_names;
    AUTO(table_free) struct table *table = table_new(columns, ARRAY_SIZE(columns));
    AUTO_FREE struct table_row **rows = must(calloc(policy->n_queues, sizeof(struct table_row *)));
    for (size_t i = 0; i < policy->n_queues; i++) {
        const struct queue_policy *queue = &policy->queues[i];
        AUTO_FREE char *terms = config->cluster.endpoints ? describe_terms(names, queue) : NULL;
        rows[i] = TABLE_ADD(table, queue->parent == QUEUE_NO_PARENT ? NULL : rows[queue->parent],
                            queue->path, format_percent(bounds[i].share).text,
                            format_percent(bounds[i].max_share).text,
                            format_duration(queue->reclaim_within).text,
                            terms ? terms : format_resources(names, &bounds[i].guarantee).text);
    }
    print_heading(config);
    table_print(table);
    AUTO(strings_free) char **notes = fractions_explain(config, bounds);
    print_paragraphs(notes);
    print_paragraphs(stranded);
    return EXIT_SUCCESS;
}

static int run_check(const struct invocation *invocation) {
    const char *path = invocation->n_arguments > 0 ? invocation->arguments[0] : NULL;
    AUTO(strings_free) char **warnings = NULL;
    AUTO(config_free) struct config *config =
        config_load_and_report(path, &(struct config_options){.is_for_service = true}, &warnings);
    if (!config)
        return EXIT_FAILURE;
    if (!path && access(CONFIG_PATH_DEFAULT, F_OK) < 0)
        print_note("There is no %s, so the defaults apply.", CONFIG_PATH_DEFAULT);

    AUTO(strings_free) char **stranded = stranded_jobs_explain(invocation, config);
    AUTO_FREE struct queue_bounds *bounds = must(calloc(config->policy.n_queues, sizeof(*bounds)));
    policy_divide(&config->policy, &config->node.capacity, bounds);
    return option_given(invocation, "json") ? print_as_json(config, bounds, warnings, stranded)
                                            : print_as_table(config, bounds, stranded);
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
        "is one. Warnings, such as of a user or group that this machine does not know, do not "
        "change the exit status. Shares are of the whole machine, or of the whole cluster. "
        "Where a queue is guaranteed a fraction of a GPU or the like, it says what that will mean. "
        "If an agent answers, it also says which waiting jobs the configuration would strand.",
    .example = "capsched check\ncapsched check --json new.conf",
    .run = run_check,
};
