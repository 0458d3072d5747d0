/* Creates a reader, runs its three steps (see reader.h) and frees it. */
#include "config/files.h"
#include "config/reader.h"

#include "base/array.h"

#include <string.h>

static void config_clear(struct config *config) {
    free(config->node.name);
    free(config->node.cgroup_root);
    free(config->node.health_command);
    free(config->node.prolog);
    free(config->node.epilog);
    free(config->node.sendmail);
    free(config->node.notify_command);
    for (int i = 0; i < RESOURCE_MAX; i++)
        strings_free(config->node.device_files[i]);
    strings_free(config->cluster.endpoints);
    free(config->cluster.name);
    free(config->cluster.ca_file);
    free(config->cluster.cert_file);
    free(config->cluster.key_file);
    policy_clear(&config->policy);
}

void config_free(struct config *config) {
    if (config)
        config_clear(config);
    free(config);
}

static struct reader *reader_new(const struct config_options *options) {
    struct reader *reader = calloc(1, sizeof(*reader));
    if (!reader)
        return NULL;
    reader->options = options;
    reader->names = options->known_names ? *options->known_names : RESOURCE_NAMES_BUILTIN;
    for (int i = 0; i < reader->names.count; i++)
        reader->is_declared[i] = options->known_names_are_declared;
    return reader;
}

static void reader_free(struct reader *reader) {
    config_clear(&reader->draft.config);
    sections_free(reader);
    strings_free(reader->files);
    free(reader->queue_sections);
    free(reader);
}
DEFINE_AUTO(struct reader *, reader_free);

static void report_unreadable(struct reader *reader, const char *path, int error) {
    const struct location location = {.file = strings_count(reader->files)};
    if (strings_append(&reader->files, path) < 0)
        reader->out_of_memory = true;
    else if (error == -EFBIG)
        reader_error(reader, location, "is larger than %s; split it into drop-ins",
                     format_size(CONFIG_FILE_BYTES_MAX).text);
    else
        reader_error(reader, location, "cannot be read: %s", strerror(-error));
}

static void parse_files(struct reader *reader, const struct config_files *files) {
    for (size_t i = 0; i < files->count; i++) {
        const struct config_file *file = &files->items[i];
        if (!file->text) {
            report_unreadable(reader, file->path, file->error);
            continue;
        }
        AUTO_FREE char *copy = reader_allocated(reader, malloc(file->size + 1));
        if (copy)
            reader_parse(reader, file->path, memcpy(copy, file->text, file->size + 1), file->size);
    }
}

static bool has_group(char *const *people) {
    for (; people && *people; people++)
        if (**people == '@')
            return true;
    return false;
}

static bool names_groups(const struct policy *policy) {
    for (size_t i = 0; i < policy->n_queues; i++) {
        const struct queue_policy *queue = &policy->queues[i];
        if (has_group(queue->submit_acl) || has_group(queue->admin_acl) ||
            has_group(queue->default_for))
            return true;
    }
    return false;
}

static int reader_finish(struct reader *reader, struct config **ret_config,
                         struct config_report *ret_report) {
    if (!reader->out_of_memory)
        reader_assemble(reader);
    if (!reader->out_of_memory)
        reader_validate(reader);

    reader_report(reader, ret_report);
    if (reader->out_of_memory)
        return -ENOMEM;
    if (ret_report->errors)
        return -EINVAL;
    struct config *config = malloc(sizeof(*config));
    if (!config)
        return -ENOMEM;
    *config = reader->draft.config;
    config->cluster.policy_digest = config_digest(&reader->draft);
    config->names_groups = names_groups(&config->policy);
    reader->draft.config = (struct config){0};
    *ret_config = config;
    return 0;
}

int config_parse_files(const struct config_files *files, const struct config_options *options,
                       struct config **ret_config, struct config_report *ret_report) {
    *ret_report = (struct config_report){0};
    AUTO(reader_free) struct reader *reader = reader_new(options);
    if (!reader)
        return -ENOMEM;
    parse_files(reader, files);
    return reader_finish(reader, ret_config, ret_report);
}

int config_check_people(const struct config_files *files, char ***warnings) {
    const struct config_options options = {0};
    AUTO(reader_free) struct reader *reader = reader_new(&options);
    if (!reader)
        return -ENOMEM;
    parse_files(reader, files);
    struct config_report report = {0};
    reader_report(reader, &report); /* the caller has had these from config_parse_files() */
    config_report_clear(&report);

    reader_check_people(reader);
    report.warnings = *warnings;
    reader_report(reader, &report);
    *warnings = MOVE(report.warnings);
    config_report_clear(&report);
    return reader->out_of_memory ? -ENOMEM : 0;
}

int config_parse(const char *name, const char *text, size_t size,
                 const struct config_options *options, struct config **ret_config,
                 struct config_report *ret_report) {
    AUTO(config_files) struct config_files files = {0};
    *ret_report = (struct config_report){0};
    const int r = config_files_add(&files, name, text, size);
    return r < 0 ? r : config_parse_files(&files, options, ret_config, ret_report);
}
