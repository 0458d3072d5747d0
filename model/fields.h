/* The one table of a job's fields. The command line's options, the API's parameters and their
 * bounds, what is stored, what a cluster sends to a node, GetJob and `show` all follow from it. */
#pragma once

#include "base/json.h"
#include "base/option.h"
#include "model/job.h"
#include "model/limits.h"

enum field_type {
    FIELD_FLAG,
    FIELD_NEGATION, /* an option that clears the flag with the same key */
    FIELD_INTEGER,
    FIELD_SIZE, /* in bytes; 0 stands for none */
    FIELD_SIGNAL,
    FIELD_DURATION,
    FIELD_MOMENT, /* since the epoch */
    FIELD_TEXT,
    FIELD_TEXTS,
    FIELD_ENVIRONMENT, /* texts, which the option picks from its own environment */
    FIELD_CHOICE,      /* one of the words of its option's argument, "a|b|c" */
    FIELD_JOB_IDS,
    FIELD_RESOURCE, /* one member of the object `resources` */
    FIELD_ARRAY,
    FIELD_OBJECT,
};

enum field_use {
    FOR_SUBMIT = 1 << 0, /* these four name the verbs, and so the methods, that take it */
    FOR_RUN = 1 << 1,
    FOR_UPDATE = 1 << 2,
    FOR_RETRY = 1 << 3,
    FOR_NEW = FOR_SUBMIT | FOR_RUN,
    FOR_NODE = 1 << 4,     /* a cluster's leader sends it to the node */
    FOR_EVERYONE = 1 << 5, /* GetJob gives it */
    FOR_MANAGERS = 1 << 6, /* GetJob gives it to the owner, the queue's admins and root */
    FOR_FORMAT_2 = 1 << 7, /* a node of a cluster's first format would ignore it, and do harm */
};

enum field_home {
    HOME_NONE,     /* it is handled by code of its own */
    HOME_SETTINGS, /* a member of struct job_settings, stored in a column */
    HOME_LAUNCH,   /* stored in the description, so a new one needs no migration */
};

/* NOLINTNEXTLINE(clang-analyzer-optin.performance.Padding): in the order that rows read best */
struct job_field {
    const char *key; /* in JSON */
    enum field_type type;
    int64_t minimum; /* of a number; else of its entries, or its bytes with a NUL for each of
                        several texts */
    int64_t maximum;
    enum field_use uses;
    struct verb_option option; /* without a name if the command line has none */
    enum field_home home;
    size_t offset;
    size_t size;          /* 0 if it has no member. A number is a bool, a uint32_t or an int64_t */
    const char *resource; /* NULL if the option's value names it */
    int64_t initial;      /* of a number that is not given */
    int show_position;    /* from 1, among the options that `show` lists; 0 if it is not listed */
    bool is_required;
};

/* In the order of --help. It ends with a field that has no key. */
extern const struct job_field job_fields[];
#define JOB_FIELD_FOREACH(field)                                                                   \
    for (const struct job_field *field = job_fields; field->key; field++)

/* NULL unless the field has one of `uses`. */
const struct job_field *job_field_find(const char *key, enum field_use uses);

bool job_field_has_choice(const struct job_field *field, const char *word);
struct choices_text {
    char text[96];
};
/* "a, b and c", where `conjunction` is "and". */
struct choices_text job_field_choices(const struct job_field *field, const char *conjunction);

/* These three are for a field that has a member. `object` is the struct of its home. */
static inline void *job_field_member(const struct job_field *field, const void *object) {
    return (char *)object + field->offset;
}
/* It takes its initial value if `value` is NULL. */
void job_field_set_number(const struct job_field *field, void *object, const json_t *value);
/* NULL without memory. */
json_t *job_field_to_json(const struct job_field *field, const void *object);

struct job_settings job_settings_initial(void);
/* Overwrites what `parameters` have, and borrows from them. They must have been checked. */
void job_settings_read(struct job_settings *settings, const json_t *parameters);
