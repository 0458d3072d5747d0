/* Headers, and the sections that they open. A section may be opened any number of times. */
#include "config/reader.h"

#include "base/spelling.h"
#include "base/text.h"

#include <ctype.h>
#include <strings.h>

static const char *const section_words[SECTION_KIND_COUNT + 1] = {
    [SECTION_NODE] = "node",       [SECTION_SCHEDULER] = "scheduler",
    [SECTION_QUEUE] = "queue",     [SECTION_DEFAULTS] = "defaults",
    [SECTION_USER] = "user",       [SECTION_USER_IN_QUEUE] = "user",
    [SECTION_CLUSTER] = "cluster",
};

static uint64_t hash_section(enum section_kind kind, const char *name, const char *queue) {
    return hash_u64(hash_string(name) + kind) ^ hash_string(queue);
}

struct section *section_find(const struct reader *reader, enum section_kind kind, const char *name,
                             const char *queue) {
    HASH_FOREACH_MATCH (struct section, section, &reader->sections, link,
                        hash_section(kind, name, queue))
        if (section->kind == kind && text_equal(section->name, name) &&
            text_equal(section->queue, queue))
            return section;
    return NULL;
}

static void section_free(struct section *section) {
    for (size_t i = 0; i < section->n_settings; i++)
        value_clear(&section->settings[i].value);
    free(section->settings);
    free(section->name);
    free(section->queue);
    free(section);
}

void sections_free(struct reader *reader) {
    while (reader->first_section) {
        struct section *section = reader->first_section;
        reader->first_section = section->next;
        section_free(section);
    }
    hash_clear(&reader->sections);
}

static struct section *section_get(struct reader *reader, struct location location,
                                   enum section_kind kind, const char *name, const char *queue) {
    struct section *section = section_find(reader, kind, name, queue);
    if (section)
        return section;
    section = reader_allocated(reader, calloc(1, sizeof(*section)));
    if (!section)
        return NULL;
    section->kind = kind;
    section->location = location;
    section->name = reader_allocated(reader, strdup(name));
    section->queue = reader_allocated(reader, strdup(queue));
    if (!section->name || !section->queue) {
        section_free(section);
        return NULL;
    }
    hash_insert(&reader->sections, &section->link, hash_section(kind, name, queue));
    *(reader->last_section ? &reader->last_section->next : &reader->first_section) = section;
    reader->last_section = section;
    return section;
}

static struct section *get_child(struct reader *reader, struct location location,
                                 struct section *parent, const char *path) {
    struct section *queue = section_find(reader, SECTION_QUEUE, path, "");
    if (queue)
        return queue;
    if (reader->n_queues == CONFIG_QUEUES_MAX) {
        reader_error(reader, location, "there can be at most %d queues", CONFIG_QUEUES_MAX);
        return NULL;
    }
    queue = section_get(reader, location, SECTION_QUEUE, path, "");
    if (!queue)
        return NULL;
    reader->n_queues++;
    queue->parent = parent;
    *(parent->last_child ? &parent->last_child->next_sibling : &parent->first_child) = queue;
    parent->last_child = queue;
    return queue;
}

/* Each part becomes the name of a cgroup's directory, and is typed on command lines. */
static bool check_queue_path(struct reader *reader, struct location location, const char *path) {
    const char *part = path;
    for (int depth = 1;; depth++) {
        size_t length = 0;
        while (isalnum((unsigned char)part[length]) || part[length] == '-' || part[length] == '_')
            length++;
        if (length == 0 || *part == '-' || (part[length] != '.' && part[length] != '\0')) {
            reader_error(reader, location,
                         "'%s' cannot name a queue: use ASCII letters, digits, '_' and inner '-', "
                         "with a dot between a parent and its child",
                         excerpt(path).text);
            return false;
        }
        if (length > CONFIG_NAME_LENGTH_MAX || depth > CONFIG_QUEUE_DEPTH_MAX ||
            part + length - path > CONFIG_QUEUE_PATH_LENGTH_MAX) {
            reader_error(reader, location,
                         "'%s' is too long: a queue's path has at most %d parts of %d characters, "
                         "and %d characters in all",
                         excerpt(path).text, CONFIG_QUEUE_DEPTH_MAX, CONFIG_NAME_LENGTH_MAX,
                         CONFIG_QUEUE_PATH_LENGTH_MAX);
            return false;
        }
        if (part[length] == '\0')
            return true;
        part += length + 1;
    }
}

struct section *section_add_queue(struct reader *reader, struct location location,
                                  const char *path) {
    if (!check_queue_path(reader, location, path))
        return NULL;
    char prefix[CONFIG_QUEUE_PATH_LENGTH_MAX + 1];
    struct section *queue = &reader->root;
    for (size_t length = 0; queue && path[length] != '\0';) {
        length += 1 + strcspn(path + length + 1, ".");
        *(char *)mempcpy(prefix, path, length) = '\0';
        queue = get_child(reader, location, queue, prefix);
    }
    return queue;
}

static struct section *open_queue(struct reader *reader, struct location location, char *rest) {
    const char *path = take_word(&rest, "");
    if (!path || take_word(&rest, "")) {
        reader_error(
            reader, location,
            "a queue's header needs one name with no spaces, as in [queue research.vision]");
        return NULL;
    }
    return section_add_queue(reader, location, path);
}

static struct section *open_user(struct reader *reader, struct location location, char *rest) {
    const char *name = take_word(&rest, "");
    const char *in = name ? take_word(&rest, "") : NULL;
    const char *queue = in ? take_word(&rest, "") : NULL;
    if (!name || (in && (strcasecmp(in, "in") != 0 || !queue || take_word(&rest, "")))) {
        reader_error(reader, location, "a user's header is [user NAME] or [user NAME in PATH]");
        return NULL;
    }
    if (!is_account_name(name)) {
        reader_error(reader, location, "'%s' is not the name of one user", excerpt(name).text);
        return NULL;
    }
    return section_get(reader, location, queue ? SECTION_USER_IN_QUEUE : SECTION_USER, name,
                       queue ? queue : "");
}

static void report_unknown_section(struct reader *reader, struct location location,
                                   const char *word) {
    static const char known[] = "the sections are [node], [scheduler], [queue PATH], [defaults], "
                                "[user NAME] and [cluster]";
    const char *nearest = spelling_nearest(word, section_words);
    for (int kind = 0; nearest && kind < SECTION_KIND_COUNT; kind++)
        if (text_equal(nearest, section_words[kind])) {
            reader_error(reader, location, "unknown section '%s'; did you mean [%s]?",
                         excerpt(word).text, section_titles[kind]);
            return;
        }
    reader_error(reader, location, "unknown section '%s'; %s", excerpt(word).text, known);
}

struct section *section_open(struct reader *reader, struct location location, char *header) {
    const char *word = take_word(&header, ":");
    enum section_kind kind = 0;
    while (word && kind < SECTION_KIND_COUNT && strcasecmp(word, section_words[kind]) != 0)
        kind++;
    if (!word || kind == SECTION_KIND_COUNT) {
        report_unknown_section(reader, location, word ? word : "");
        return NULL;
    }
    if (kind == SECTION_QUEUE)
        return open_queue(reader, location, header);
    if (kind == SECTION_USER)
        return open_user(reader, location, header);

    const char *extra = take_word(&header, "");
    if (extra)
        reader_error(reader, location, "[%s] takes no name; remove '%s'", section_words[kind],
                     excerpt(extra).text);
    return section_get(reader, location, kind, "", "");
}
