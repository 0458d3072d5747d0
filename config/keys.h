/* The one table of configuration keys. The reader, its suggestions and the manual's check all
 * come from it. */
#pragma once

#include "config/config.h"

enum section_kind {
    SECTION_NODE,
    SECTION_SCHEDULER,
    SECTION_QUEUE,
    SECTION_DEFAULTS,
    SECTION_USER,
    SECTION_USER_IN_QUEUE,
    SECTION_CLUSTER,
    SECTION_KIND_COUNT,
};

/* With the type of the field that each is stored in. */
enum value_type {
    VALUE_COUNT,         /* int64_t */
    VALUE_MILLI,         /* int64_t */
    VALUE_SIZE,          /* int64_t */
    VALUE_DURATION,      /* usec_t */
    VALUE_PERCENT,       /* share_t */
    VALUE_BOOLEAN,       /* bool */
    VALUE_STOPPED,       /* bool */
    VALUE_SIZE_OR_SHARE, /* struct portion */
    VALUE_PORTIONS,      /* struct portions */
    VALUE_NAME,          /* char * */
    VALUE_PATH,          /* char * */
    VALUE_TEXT,          /* char * */
    VALUE_PEOPLE,        /* char ** */
    VALUE_DEVICES,       /* char ** */
    VALUE_ENDPOINTS,     /* char ** */
    VALUE_ALIASES,       /* char ** */
    VALUE_UNITS,         /* char ** */
};

enum key_flag {
    KEY_MAY_NAME_RESOURCE = 1 << 0,
    KEY_MUST_NAME_RESOURCE = 1 << 1,
    KEY_DECLARES_RESOURCE = 1 << 2, /* its field is an array, by resource */
    KEY_NONE_IS_UNLIMITED = 1 << 3,
    KEY_NONE_IS_UNSET = 1 << 4,
    KEY_INHERITED = 1 << 5, /* a queue has its parent's value unless it sets its own */
    KEY_NOT_IN_DEFAULTS = 1 << 6,
    KEY_MAY_BE_NEVER = 1 << 7,
};

struct config_key {
    enum section_kind section;
    enum value_type type;
    const char *name;
    size_t offset; /* in struct config_draft, queue_policy or user_policy, by section */
    size_t size;
    unsigned flags;
    int64_t minimum;
    int64_t maximum;     /* 0 for no more than the type's */
    const char *initial; /* as it would be typed; NULL if the field starts as zero */
    const char *help;
};

/* What the keys of [node], [scheduler] and [cluster] fill in. */
struct config_draft {
    struct config config;
    int64_t reserved_cpus_milli;
    struct portion reserved_memory;
    bool allow_plain_http;
};

extern const struct config_key config_keys[];
extern const size_t config_key_count;
/* As the manual writes them: "queue PATH". */
extern const char *const section_titles[SECTION_KIND_COUNT];

bool key_belongs_in(const struct config_key *key, enum section_kind section);
const struct config_key *key_find(enum section_kind section, const char *name);
