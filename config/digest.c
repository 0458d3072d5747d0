/* A digest of the parsed policy, so that the layout of the files does not count. Parts whose order
 * does not matter are summed. It detects mistakes, and is not cryptographic. Nodes of different
 * releases compare it, so each release must give a file the same digest. */
#include "config/reader.h"

#include "base/text.h"

static uint64_t mix(uint64_t digest, uint64_t value) {
    return hash_u64(hash_u64(digest + 1) ^ value);
}

/* Not hash_string(), which depends on the machine's byte order. */
static uint64_t digest_text(const char *text) {
    uint64_t digest = 0;
    for (; text && *text; text++)
        digest = mix(digest, (unsigned char)*text);
    return digest;
}

/* An empty list is not the same as none. */
static uint64_t digest_people(char *const *people) {
    uint64_t digest = people != NULL;
    for (; people && *people; people++)
        digest += digest_text(*people);
    return digest;
}

static uint64_t digest_portion(const char *resource, struct portion portion) {
    if (portion.kind == PORTION_UNSET)
        return 0;
    return mix(mix(digest_text(resource), portion.kind), portion.value);
}

static uint64_t digest_portions(const struct config_key *key, const struct portions *portions,
                                const struct resource_names *names) {
    const bool limits_nothing = key->section == SECTION_QUEUE &&
                                (key->flags & KEY_NONE_IS_UNLIMITED) &&
                                portions->all.value == SHARE_WHOLE;
    uint64_t digest = limits_nothing ? 0 : digest_portion(NULL, portions->all);
    for (int i = 0; i < names->count; i++)
        digest += digest_portion(names->name[i], portions->of[i]);
    return digest;
}

static uint64_t digest_field(const struct config_key *key, const void *field,
                             const struct resource_names *names) {
    switch (key->type) {
    case VALUE_COUNT:
    case VALUE_MILLI:
    case VALUE_SIZE:
    case VALUE_DURATION:
    case VALUE_PERCENT:
        return *(const int64_t *)field;
    case VALUE_BOOLEAN:
    case VALUE_STOPPED:
        return *(const bool *)field;
    case VALUE_SIZE_OR_SHARE:
        return digest_portion(NULL, *(const struct portion *)field);
    case VALUE_PORTIONS:
        return digest_portions(key, field, names);
    case VALUE_NAME:
    case VALUE_PATH:
    case VALUE_TEXT:
        return digest_text(*(char *const *)field);
    case VALUE_PEOPLE:
    case VALUE_DEVICES:
    case VALUE_ENDPOINTS:
    case VALUE_ALIASES:
    case VALUE_UNITS:
        return digest_people(*(char **const *)field);
    }
    return 0;
}

static uint64_t digest_key(const struct config_key *key, const void *target,
                           const struct resource_names *names) {
    return digest_field(key, (const char *)target + key->offset, names);
}

/* `text` is a default, which is valid, or NULL for a field that is zero. */
static uint64_t digest_default(const struct config_key *key, const char *text,
                               const struct resource_names *names) {
    struct reader scratch = {0};
    struct setting setting = {.key = key, .resource = NO_RESOURCE};
    if (!text || !value_parse(&scratch, &setting, text))
        return 0;
    const struct value *value = &setting.value;
    const struct portions portions = {.all = {value->portion, value->number}};
    const uint64_t digest =
        key->type == VALUE_PORTIONS || key->type == VALUE_SIZE_OR_SHARE
            ? digest_portions(key, &portions, names)
            : (uint64_t)value->number + digest_text(value->text) + digest_people(value->list);
    value_clear(&setting.value);
    return digest;
}

/* ---- The keys of the first release ---- */

/* These count always, and in this order. Never add to them. */
static const struct first_key {
    enum section_kind section;
    const char *name;
    const char *first_default; /* if it has changed since */
} first_keys[] = {
    {SECTION_SCHEDULER, "max-task-memory", NULL},
    {SECTION_SCHEDULER, "max-task-vmem", NULL},
    {SECTION_SCHEDULER, "max-task-processes", "4096"},
    {SECTION_SCHEDULER, "default-task-memory", NULL},
    {SECTION_SCHEDULER, "vmem-ratio", NULL},
    {SECTION_SCHEDULER, "memory-quantum", NULL},
    {SECTION_SCHEDULER, "allotment", NULL},
    {SECTION_SCHEDULER, "init-workers", NULL},
    {SECTION_SCHEDULER, "keep-history", NULL},
    {SECTION_SCHEDULER, "observe-only", NULL},
    {SECTION_QUEUE, "capacity", NULL},
    {SECTION_QUEUE, "weight", NULL},
    {SECTION_QUEUE, "max-capacity", NULL},
    {SECTION_QUEUE, "reclaim-within", NULL},
    {SECTION_QUEUE, "grace", NULL},
    {SECTION_QUEUE, "preemptible", NULL},
    {SECTION_QUEUE, "priorities", NULL},
    {SECTION_QUEUE, "min-user-share", NULL},
    {SECTION_QUEUE, "user-max", NULL},
    {SECTION_QUEUE, "init-jobs-per-user", NULL},
    {SECTION_QUEUE, "max-jobs", NULL},
    {SECTION_QUEUE, "max-jobs-per-user", NULL},
    {SECTION_QUEUE, "default-time", NULL},
    {SECTION_QUEUE, "max-time", NULL},
    {SECTION_QUEUE, "submit-acl", NULL},
    {SECTION_QUEUE, "admin-acl", NULL},
    {SECTION_QUEUE, "default-for", NULL},
    {SECTION_QUEUE, "state", NULL},
    {SECTION_USER, "weight", NULL},
    {SECTION_USER, "allotment", NULL},
    {SECTION_USER_IN_QUEUE, "weight", NULL},
    {SECTION_USER_IN_QUEUE, "user-max", NULL},
};

/* One for each of first_keys, so that thousands of queues need not look them up. */
struct first_field {
    const struct config_key *key;
    uint64_t today_default;
    uint64_t first_default;
};

static struct first_field find_first_field(const struct first_key *first,
                                           const struct resource_names *names) {
    const struct config_key *key = key_find(first->section, first->name);
    return (struct first_field){
        key, digest_default(key, key->initial, names),
        digest_default(key, first->first_default ? first->first_default : key->initial, names)};
}

static uint64_t digest_section(uint64_t digest, const struct first_field *fields,
                               enum section_kind kind, const void *target,
                               const struct resource_names *names) {
    for (const struct first_field *field = fields; field < fields + ARRAY_SIZE(first_keys);
         field++) {
        if (field->key->section != kind)
            continue;
        const uint64_t value = digest_key(field->key, target, names);
        digest = mix(digest, value == field->today_default ? field->first_default : value);
    }
    return digest;
}

/* The order of queues counts only for `default-for`: the first match wins, and a parent's may lead
 * to its first leaf. */
static uint64_t digest_routes(const struct policy *policy) {
    uint64_t digest = 0;
    for (size_t i = 0; i < policy->n_queues; i++) {
        if (!policy->queues[i].default_for)
            continue;
        size_t leaf = i;
        while (leaf + 1 < policy->n_queues && policy->queues[leaf + 1].parent == (int)leaf)
            leaf++;
        digest = mix(digest, digest_text(policy->queues[leaf].path));
    }
    return digest;
}

static uint64_t digest_user(const struct user_policy *user) {
    return mix(digest_text(user->name), digest_text(user->queue));
}

static enum section_kind user_section(const struct user_policy *user) {
    return user->queue ? SECTION_USER_IN_QUEUE : SECTION_USER;
}

static uint64_t digest_first_keys(const struct config_draft *draft) {
    const struct policy *policy = &draft->config.policy;
    const struct resource_names *names = &policy->resource_names;
    struct first_field fields[ARRAY_SIZE(first_keys)];
    for (size_t i = 0; i < ARRAY_SIZE(first_keys); i++)
        fields[i] = find_first_field(&first_keys[i], names);
    uint64_t digest = digest_section(mix(digest_routes(policy), draft->config.cluster.lost_after),
                                     fields, SECTION_SCHEDULER, draft, names);
    for (size_t i = 0; i < policy->n_queues; i++)
        digest += digest_section(digest_text(policy->queues[i].path), fields, SECTION_QUEUE,
                                 &policy->queues[i], names);
    for (size_t i = 0; i < policy->n_users; i++) {
        const struct user_policy *user = &policy->users[i];
        digest += digest_section(digest_user(user), fields, user_section(user), user, names);
    }
    return digest;
}

/* ---- Later keys count only where they are not at their default ---- */

static bool is_first_key(const struct config_key *key) {
    for (size_t i = 0; i < ARRAY_SIZE(first_keys); i++)
        if (first_keys[i].section == key->section && text_equal(first_keys[i].name, key->name))
            return true;
    return false;
}

static uint64_t digest_change(uint64_t section, uint64_t value, uint64_t default_value) {
    return value == default_value ? 0 : mix(section, value);
}

static uint64_t digest_later_key(const struct config_key *key, const struct config_draft *draft) {
    const struct policy *policy = &draft->config.policy;
    const struct resource_names *names = &policy->resource_names;
    const uint64_t name = digest_text(key->name);
    const uint64_t initial = digest_default(key, key->initial, names);
    if (key->section == SECTION_SCHEDULER)
        return digest_change(name, digest_key(key, draft, names), initial);
    uint64_t digest = 0;
    for (size_t i = 0; key->section == SECTION_QUEUE && i < policy->n_queues; i++)
        digest += digest_change(mix(name, digest_text(policy->queues[i].path)),
                                digest_key(key, &policy->queues[i], names), initial);
    for (size_t i = 0; i < policy->n_users; i++)
        if (key->section == user_section(&policy->users[i]))
            digest += digest_change(mix(name, digest_user(&policy->users[i])),
                                    digest_key(key, &policy->users[i], names), 0);
    return digest;
}

uint64_t config_digest(const struct config_draft *draft) {
    uint64_t digest = digest_first_keys(draft);
    for (const struct config_key *key = config_keys; key < config_keys + config_key_count; key++)
        if (key->section != SECTION_NODE && key->section != SECTION_CLUSTER && !is_first_key(key))
            digest += digest_later_key(key, draft);
    return digest;
}
