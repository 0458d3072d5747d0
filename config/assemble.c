/* From sections to the configuration. A queue's value is its own, else its nearest ancestor's if
 * the key is inherited, else that of [defaults], else the table's. */
#include "config/reader.h"

#include "base/array.h"
#include "base/spelling.h"
#include "base/text.h"

static void store_initial(struct reader *reader, enum section_kind kind, void *target) {
    for (const struct config_key *key = config_keys; key < config_keys + config_key_count; key++) {
        if (key->section != kind || !key->initial)
            continue;
        struct setting setting = {.key = key, .resource = NO_RESOURCE};
        setting.is_valid = value_parse(reader, &setting, key->initial);
        value_store(reader, &setting, target);
        value_clear(&setting.value);
    }
}

static void store_section(struct reader *reader, const struct section *section, void *target) {
    for (size_t i = 0; section && i < section->n_settings; i++)
        value_store(reader, &section->settings[i], target);
}

static void inherit(struct queue_policy *queue, const struct queue_policy *parent) {
    for (const struct config_key *key = config_keys; key < config_keys + config_key_count; key++)
        if (key->flags & KEY_INHERITED)
            memcpy((char *)queue + key->offset, (const char *)parent + key->offset, key->size);
}

/* Depth first. */
static struct section *next_queue(const struct section *queue) {
    if (queue->first_child)
        return queue->first_child;
    while (queue && !queue->next_sibling)
        queue = queue->parent;
    return queue ? queue->next_sibling : NULL;
}

static void assemble_queues(struct reader *reader, struct policy *policy) {
    if (reader->n_queues == 0)
        (void)section_add_queue(reader, (struct location){0}, "default");
    if (reader->n_queues == 0)
        return;
    policy->queues = reader_allocated(reader, calloc(reader->n_queues, sizeof(*policy->queues)));
    reader->queue_sections =
        reader_allocated(reader, calloc(reader->n_queues, sizeof(struct section *)));
    if (!policy->queues || !reader->queue_sections)
        return;

    struct queue_policy initial = {0};
    store_initial(reader, SECTION_QUEUE, &initial);
    const struct section *defaults = section_find(reader, SECTION_DEFAULTS, "", "");
    reader->root.position = QUEUE_NO_PARENT;
    for (struct section *section = next_queue(&reader->root); section;
         section = next_queue(section)) {
        section->position = (int)policy->n_queues++;
        reader->queue_sections[section->position] = section;
        struct queue_policy *queue = &policy->queues[section->position];
        *queue = initial;
        queue->path = reader_allocated(reader, strdup(section->name));
        queue->parent = section->parent->position;
        store_section(reader, defaults, queue);
        if (queue->parent != QUEUE_NO_PARENT)
            inherit(queue, &policy->queues[queue->parent]);
        store_section(reader, section, queue);
    }
}

static const char *last_part(const char *path) {
    const char *dot = strrchr(path, '.');
    return dot ? dot + 1 : path;
}

static void report_unknown_queue(struct reader *reader, const struct section *user) {
    struct spelling spelling = spelling_begin(user->queue);
    for (size_t i = 0; i < reader->n_queues && reader->errors.count < CONFIG_MESSAGES_MAX; i++)
        spelling_consider(&spelling, reader->queue_sections[i]->name);
    reader_error(reader, user->location, "there is no queue '%s'%s", excerpt(user->queue).text,
                 suggest(spelling.nearest, "add its [queue] section").text);
}

/* By its path, or a leaf by its last part. */
static const struct section *resolve_queue(struct reader *reader, const struct section *user) {
    const struct section *found = section_find(reader, SECTION_QUEUE, user->queue, "");
    if (found)
        return found;
    for (size_t i = 0; i < reader->n_queues; i++) {
        const struct section *queue = reader->queue_sections[i];
        if (queue->first_child || !text_equal(last_part(queue->name), user->queue))
            continue;
        if (found) {
            reader_error(reader, user->location, "'%s' could be %s or %s; write the whole path",
                         user->queue, found->name, queue->name);
            return NULL;
        }
        found = queue;
    }
    if (!found)
        report_unknown_queue(reader, user);
    else if (section_find(reader, SECTION_USER_IN_QUEUE, user->name, found->name))
        reader_error(reader, user->location,
                     "this section is also written [user %s in %s]; spell both that way",
                     user->name, found->name);
    return found;
}

static void assemble_users(struct reader *reader, struct policy *policy) {
    size_t capacity = 0;
    for (const struct section *section = reader->first_section; section; section = section->next) {
        const struct section *queue =
            section->kind == SECTION_USER_IN_QUEUE ? resolve_queue(reader, section) : NULL;
        if (section->kind != SECTION_USER && !queue)
            continue;
        if (ARRAY_RESERVE(policy->users, capacity, policy->n_users + 1) < 0) {
            reader->out_of_memory = true;
            return;
        }
        struct user_policy *user = &policy->users[policy->n_users++];
        *user = (struct user_policy){
            .name = reader_allocated(reader, strdup(section->name)),
            .queue = queue ? reader_allocated(reader, strdup(queue->name)) : NULL,
        };
        store_section(reader, section, user);
    }
}

void reader_assemble(struct reader *reader) {
    static const enum section_kind kinds[] = {SECTION_NODE, SECTION_SCHEDULER, SECTION_CLUSTER};
    struct config_draft *draft = &reader->draft;
    for (size_t i = 0; i < ARRAY_SIZE(kinds); i++) {
        store_initial(reader, kinds[i], draft);
        store_section(reader, section_find(reader, kinds[i], "", ""), draft);
    }
    draft->config.max_task_processes_is_per_cpu = !setting_find(
        section_find(reader, SECTION_SCHEDULER, "", ""), "max-task-processes", NO_RESOURCE);
    reader_size_node(reader);
    reader_count_devices(reader);
    reader_complete_cluster(reader);
    draft->config.policy.resource_names = reader->names;

    assemble_queues(reader, &draft->config.policy);
    if (!reader->out_of_memory)
        assemble_users(reader, &draft->config.policy);
}
