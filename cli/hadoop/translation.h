/* From Hadoop's properties to the text of a capsched.conf. mapred.c and yarn.c know the two forms
 * of the keys; translation.c, capacity.c and people.c have what they share. */
#pragma once

#include "base/resources.h"
#include "cli/hadoop/properties.h"

/* A section of the result. Its strings are scratch strings. */
struct block {
    struct block *next; /* in the order written */
    const char *header;
    char **lines;
};

struct hadoop_queue {
    struct block block;
    const char *hadoop_name;
    const char *prefix; /* of its properties, with the last dot */
    const char *path;   /* ours; empty for the root */
    struct hadoop_queue *parent;
    struct hadoop_queue *first_child;
    struct hadoop_queue *next_sibling;
    struct hadoop_queue *next; /* parents before their children */

    struct property *capacity;
    share_t share;             /* of the parent; negative unless `capacity` is a percentage */
    double weight;             /* 0 unless `capacity` is a weight */
    struct resources amounts;  /* those that `capacity` lists */
    double share_of_the_whole; /* negative if amounts make it depend on the machine */
    bool is_open_to_all;
    char **default_for;
};

struct translation {
    struct properties *properties;
    struct block node;
    struct block scheduler;
    struct block defaults;
    struct hadoop_queue root;
    struct hadoop_queue *last_queue;
    size_t n_queues;
    struct block *users;
    struct resource_names resource_names;
    char **remarks; /* differences that no one property stands for */
};

/* Both return false if the properties are not of that form. */
bool translate_yarn(struct translation *translation);
bool translate_mapred(struct translation *translation);

/* translation.c */
void translation_init(struct translation *translation, struct properties *properties);
void translation_clear(struct translation *translation);
/* The configuration, as a scratch string. */
const char *translation_text(const struct translation *translation);
void list_add(char ***list, const char *text);
void block_set(struct block *block, const char *key, const char *value);
/* NULL after an error. `source` is the property that names the queue. */
struct hadoop_queue *hadoop_queue_add(struct translation *translation, struct hadoop_queue *parent,
                                      const char *name, const char *prefix,
                                      struct property *source);
struct property *hadoop_queue_take(struct translation *translation,
                                   const struct hadoop_queue *queue, const char *key);
/* Scratch strings, with as many digits as the reader keeps. */
const char *number_text(double value, const char *unit);

/* How a number of Hadoop's becomes a value of ours. */
struct conversion {
    const char *key;
    const char *unit; /* "" for a count */
    double minimum;   /* below it the setting is off */
    double maximum;
};

/* These do nothing for a NULL property, and return whether they set the key. */
bool carry_number(struct translation *translation, const struct property *property,
                  struct block *block, struct conversion conversion);
bool carry_boolean(struct translation *translation, const struct property *property,
                   struct block *block, const char *key);
void carry_state(struct translation *translation, const struct property *property,
                 struct block *block);

/* capacity.c. Reads the `capacity` of each child, and writes their guarantees and ceilings. */
void carry_capacities(struct translation *translation, struct hadoop_queue *parent);
void carry_user_limit_factor(struct translation *translation, struct hadoop_queue *queue,
                             struct property *factor);

/* people.c */
/* Adds the entries of a Hadoop ACL, as we write them. */
void acl_read(struct property *acl, char ***people);
/* For a person who cannot be written in our lists, notes the change and returns NULL. */
const char *person_text(struct property *source, const char *name, bool is_group);
void block_set_people(struct block *block, const char *key, char *const *people);
void carry_admin_acl(struct property *acl, struct block *block, char *const *inherited);
bool admin_acl_is_kept(struct property *acl);
