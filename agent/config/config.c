/* Files and drop-ins, and the reader's life. */
#include "agent/config/machine.h"
#include "agent/config/reader.h"

#include "base/array.h"
#include "base/file.h"
#include "base/text.h"

#include <dirent.h>
#include <fcntl.h>

static void config_clear(struct config *config) {
    free(config->node.name);
    free(config->node.cgroup_root);
    free(config->node.health_command);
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
    if (error == -ENOMEM || strings_append(&reader->files, path) < 0)
        reader->out_of_memory = true;
    else if (error == -EFBIG)
        reader_error(reader, location, "is larger than %s; split it into drop-ins",
                     format_size(CONFIG_FILE_BYTES_MAX).text);
    else
        reader_error(reader, location, "cannot be read: %s", strerrordesc_np(-error));
}

static void read_file(struct reader *reader, const char *path, bool may_be_missing) {
    AUTO_FREE char *text = NULL;
    size_t size = 0;
    const int r = file_read(AT_FDCWD, path, CONFIG_FILE_BYTES_MAX, &text, &size);
    if (r == 0)
        reader_parse(reader, path, text, size);
    else if (r == -ENOENT && may_be_missing)
        reader_parse(reader, path, (char[]){""}, 0);
    else
        report_unreadable(reader, path, r);
}

static int is_drop_in(const struct dirent *entry) {
    const char *suffix = strrchr(entry->d_name, '.');
    return entry->d_name[0] != '.' && suffix && text_equal(suffix, ".conf");
}

/* Not alphasort(), whose order depends on the locale. */
static int compare_names(const struct dirent **a, const struct dirent **b) {
    return strcmp((*a)->d_name, (*b)->d_name);
}

static void read_drop_ins(struct reader *reader, const char *path) {
    AUTO_FREE char *directory = reader_allocated(reader, text_format("%s.d", path));
    if (!directory)
        return;
    struct dirent **entries;
    const int count = scandir(directory, &entries, is_drop_in, compare_names);
    if (count < 0) {
        if (errno != ENOENT && errno != ENOTDIR)
            report_unreadable(reader, directory, -errno);
        return;
    }
    for (int i = 0; i < count; i++) {
        AUTO_FREE char *file =
            reader_allocated(reader, text_format("%s/%s", directory, entries[i]->d_name));
        if (file)
            read_file(reader, file, false);
        free(entries[i]);
    }
    free(entries);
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
    struct config_machine detected = {0};
    if (!reader->options->machine && machine_detect(&detected) < 0)
        reader->out_of_memory = true;
    reader->machine = reader->options->machine ? reader->options->machine : &detected;
    if (!reader->out_of_memory)
        reader_assemble(reader);
    if (!reader->out_of_memory)
        reader_validate(reader);
    reader->machine = NULL;
    strings_free(detected.gpu_files);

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

int config_load_with(const char *path, const struct config_options *options,
                     struct config **ret_config, struct config_report *ret_report) {
    *ret_report = (struct config_report){0};
    AUTO(reader_free) struct reader *reader = reader_new(options);
    if (!reader)
        return -ENOMEM;
    read_file(reader, path ? path : CONFIG_PATH_DEFAULT, !path);
    read_drop_ins(reader, path ? path : CONFIG_PATH_DEFAULT);
    return reader_finish(reader, ret_config, ret_report);
}

int config_load(const char *path, const struct resource_names *known_names,
                struct config **ret_config, struct config_report *ret_report) {
    const struct config_options options = {.known_names = known_names};
    return config_load_with(path, &options, ret_config, ret_report);
}

int config_parse(const char *name, const char *text, size_t size,
                 const struct config_options *options, struct config **ret_config,
                 struct config_report *ret_report) {
    *ret_report = (struct config_report){0};
    AUTO(reader_free) struct reader *reader = reader_new(options);
    AUTO_FREE char *copy = malloc(size + 1);
    if (!reader || !copy)
        return -ENOMEM;
    *(char *)mempcpy(copy, text, size) = '\0';
    reader_parse(reader, name, copy, size);
    return reader_finish(reader, ret_config, ret_report);
}
