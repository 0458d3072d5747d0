/* Private to the reader. It works in three steps, and goes on after an error so as to report all:
 *
 *   1. syntax.c, sections.c, settings.c and values.c turn each file into sections of settings;
 *   2. assemble.c, node.c, devices.c and cluster.c lay them over the defaults;
 *   3. validate.c makes the checks that involve more than one line.
 *
 * A failed allocation is noted in the reader, and makes the whole read fail at its end. */
#pragma once

#include "base/hash.h"
#include "config/keys.h"

enum {
    NO_RESOURCE = -1
};

struct location {
    size_t file;   /* a position in the reader's files */
    unsigned line; /* 0 for the file as a whole */
};

struct value {
    int64_t number;
    enum portion_kind portion;
    char *text;
    char **list;
};

struct setting {
    const struct config_key *key;
    int resource;
    struct location location;
    bool is_valid;
    struct value value;
};

struct section {
    struct hash_link link;
    enum section_kind kind;
    char *name;               /* a queue's path or a user; else empty */
    char *queue;              /* of [user NAME in PATH]; else empty */
    struct location location; /* of the first header that names or implies it */
    struct setting *settings;
    size_t n_settings;
    size_t settings_capacity;
    struct section *next; /* in the order of first mention */

    /* Queues only. */
    struct section *parent;
    struct section *first_child;
    struct section *last_child;
    struct section *next_sibling;
    int position; /* in the policy's queues */
};

struct message {
    struct location location;
    char *text;
};

struct messages {
    struct message items[CONFIG_MESSAGES_MAX]; /* by location */
    size_t count;
    size_t n_left_out;
};

struct reader {
    const struct config_options *options;
    char **files;
    struct messages errors;
    struct messages warnings;
    bool out_of_memory;

    struct resource_names names;
    bool is_declared[RESOURCE_MAX];
    struct hash_table sections;
    struct section *first_section;
    struct section *last_section;
    struct section root; /* the parent of the queues at the top */
    size_t n_queues;

    struct config_draft draft;
    struct section **queue_sections; /* by position */
};

/* Notes a failed allocation, and passes the pointer on. */
static inline void *reader_allocated(struct reader *reader, void *pointer) {
    if (!pointer)
        reader->out_of_memory = true;
    return pointer;
}

/* Whether files that the configuration names should be found here. */
static inline bool reader_is_on_the_node(const struct reader *reader) {
    return !reader->options->machine && !reader->options->ignore_node_size;
}

/* report.c */
void reader_error(struct reader *reader, struct location location, const char *format, ...)
    PRINTF_LIKE(3);
void reader_warning(struct reader *reader, struct location location, const char *format, ...)
    PRINTF_LIKE(3);
/* Moves the messages to the report. */
void reader_report(struct reader *reader, struct config_report *ret_report);

struct phrase {
    char text[CONFIG_QUEUE_PATH_LENGTH_MAX + 64];
};

/* "; did you mean 'NEAREST'?", or `otherwise` if there is no nearest. */
struct phrase suggest(const char *nearest, const char *otherwise);
/* The text, cut short if it would swamp a message. */
struct phrase excerpt(const char *text);

/* syntax.c. `text` has a NUL after its `size` bytes, and is changed. */
void reader_parse(struct reader *reader, const char *file_name, char *text, size_t size);
/* Cuts the next word out of a list, without its quotes. NULL at the end. */
char *take_word(char **text, const char *separators);

/* sections.c */
struct section *section_open(struct reader *reader, struct location location, char *header);
struct section *section_add_queue(struct reader *reader, struct location location,
                                  const char *path);
struct section *section_find(const struct reader *reader, enum section_kind kind, const char *name,
                             const char *queue);
void sections_free(struct reader *reader);

/* settings.c */
const struct setting *setting_add(struct reader *reader, struct section *section,
                                  struct location location, char *key_text, const char *value_text);
/* `section` may be NULL. */
const struct setting *setting_find(const struct section *section, const char *key_name,
                                   int resource);
/* Where it is set, or else the file as a whole. */
struct location setting_locate(const struct section *section, const char *key_name, int resource);
/* "capacity" or "capacity.gpu". */
struct phrase setting_name(const struct reader *reader, const struct setting *setting);

/* values.c */
bool value_parse(struct reader *reader, struct setting *setting, const char *text);
void value_store(struct reader *reader, const struct setting *setting, void *target);
void value_clear(struct value *value);
bool is_account_name(const char *name);

/* assemble.c, node.c, devices.c, cluster.c, validate.c and digest.c */
void reader_assemble(struct reader *reader);
void reader_size_node(struct reader *reader);
void reader_count_devices(struct reader *reader);
void reader_complete_cluster(struct reader *reader);
void reader_validate(struct reader *reader);
uint64_t config_digest(const struct config_draft *draft);

/* aliases.c */
/* NULL, or what is wrong with it. */
const char *aliases_check_name(const char *name);
void reader_check_aliases(struct reader *reader);

/* units.c */
/* NULL, or what is wrong with it. */
const char *units_check_pattern(const char *pattern);
void reader_check_units(struct reader *reader);

/* people.c. Warns of the users and groups that the name service does not know. */
void reader_check_people(struct reader *reader);
