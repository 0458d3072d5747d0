#include "cli/hadoop/translation.h"

#include "base/array.h"
#include "base/text.h"
#include "cli/format/output.h"
#include "config/config.h"

#include <ctype.h>
#include <strings.h>

void translation_init(struct translation *translation, struct properties *properties) {
    *translation = (struct translation){
        .properties = properties,
        .node.header = "node",
        .scheduler.header = "scheduler",
        .defaults.header = "defaults",
        .root = {.path = "", .share_of_the_whole = 1},
        .last_queue = &translation->root,
        .resource_names = RESOURCE_NAMES_BUILTIN,
    };
}

void translation_clear(struct translation *translation) {
    while (translation->root.next) {
        struct hadoop_queue *queue = translation->root.next;
        translation->root.next = queue->next;
        strings_free(queue->block.lines);
        strings_free(queue->default_for);
        free(queue);
    }
    while (translation->users) {
        struct block *user = translation->users;
        translation->users = user->next;
        strings_free(user->lines);
        free(user);
    }
    strings_free(translation->node.lines);
    strings_free(translation->scheduler.lines);
    strings_free(translation->defaults.lines);
    strings_free(translation->remarks);
}

static void write_block(FILE *stream, const struct block *block) {
    fprintf(stream, "\n[%s]\n", block->header);
    for (char **line = block->lines; line && *line; line++)
        fprintf(stream, "%s\n", *line);
}

const char *translation_text(const struct translation *translation) {
    char *text = NULL;
    size_t size;
    FILE *stream = must(open_memstream(&text, &size));
    fputs("# Imported from Hadoop's capacity scheduler. See capsched.conf(5).\n", stream);
    const struct block *const general[] = {&translation->node, &translation->scheduler,
                                           &translation->defaults};
    for (size_t i = 0; i < ARRAY_SIZE(general); i++)
        if (general[i]->lines)
            write_block(stream, general[i]);
    for (const struct hadoop_queue *queue = translation->root.next; queue; queue = queue->next)
        write_block(stream, &queue->block);
    for (const struct block *user = translation->users; user; user = user->next)
        write_block(stream, user);
    return scratch_keep(fclose(stream) == 0 ? text : NULL);
}

void list_add(char ***list, const char *text) {
    if (!strings_contain(*list, text) && strings_append(list, text) < 0)
        (void)must(NULL);
}

void block_set(struct block *block, const char *key, const char *value) {
    list_add(&block->lines, scratch_format("%s = %s", key, value));
}

static const char *queue_path(const struct hadoop_queue *parent, const char *name,
                              struct property *source) {
    char *part = scratch_format("%s", name);
    for (char *next = part; *next; next++)
        if (!isalnum((unsigned char)*next) && (*next != '-' || next == part))
            *next = '_';
    if (!text_equal(part, name))
        property_change(source, "the queue '%s' is called %s here", name, part);
    return parent->parent ? scratch_format("%s.%s", parent->path, part) : part;
}

struct hadoop_queue *hadoop_queue_add(struct translation *translation, struct hadoop_queue *parent,
                                      const char *name, const char *prefix,
                                      struct property *source) {
    const char *path = queue_path(parent, name, source);
    struct hadoop_queue **link = &parent->first_child;
    while (*link && !text_equal((*link)->path, path))
        link = &(*link)->next_sibling;
    if (*link) {
        property_refuse(translation->properties, source,
                        "two queues would be called %s; rename one", path);
        return NULL;
    }
    if (translation->n_queues == CONFIG_QUEUES_MAX || strlen(path) > CONFIG_QUEUE_PATH_LENGTH_MAX) {
        property_refuse(translation->properties, source,
                        "there can be at most %d queues, with paths of up to %d characters",
                        CONFIG_QUEUES_MAX, CONFIG_QUEUE_PATH_LENGTH_MAX);
        return NULL;
    }

    struct hadoop_queue *queue = must(malloc(sizeof(*queue)));
    *queue = (struct hadoop_queue){
        .block.header = scratch_format("queue %s", path),
        .hadoop_name = name,
        .prefix = prefix,
        .path = path,
        .parent = parent,
        .share = -1,
    };
    *link = queue;
    translation->last_queue->next = queue;
    translation->last_queue = queue;
    translation->n_queues++;
    return queue;
}

struct property *hadoop_queue_take(struct translation *translation,
                                   const struct hadoop_queue *queue, const char *key) {
    return property_take(translation->properties, "%s%s", queue->prefix, key);
}

const char *number_text(double value, const char *unit) {
    const char *digits = scratch_format("%.7f", value);
    int length = (int)strlen(digits);
    while (digits[length - 1] == '0')
        length--;
    return scratch_format("%.*s%s", length - (digits[length - 1] == '.'), digits, unit);
}

bool carry_number(struct translation *translation, const struct property *property,
                  struct block *block, struct conversion conversion) {
    double value;
    if (!property_number(translation->properties, property, conversion.maximum, &value) ||
        value < conversion.minimum)
        return false;
    block_set(block, conversion.key, number_text(value, conversion.unit));
    return true;
}

bool carry_boolean(struct translation *translation, const struct property *property,
                   struct block *block, const char *key) {
    bool value;
    if (!property_boolean(translation->properties, property, &value))
        return false;
    block_set(block, key, value ? "yes" : "no");
    return true;
}

void carry_state(struct translation *translation, const struct property *property,
                 struct block *block) {
    const char *state = property ? trimmed(property->value) : "running";
    if (strcasecmp(state, "stopped") == 0 || strcasecmp(state, "draining") == 0)
        block_set(block, "state", "stopped");
    else if (strcasecmp(state, "running") != 0)
        property_refuse(translation->properties, property, "this is neither RUNNING nor STOPPED");
}
