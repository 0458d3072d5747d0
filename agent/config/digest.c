/* A digest of the policy as it came out, so that how it was written does not count. What has no
 * order is added up. It shows up a mistake; it would not stop a forgery. */
#include "agent/config/reader.h"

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
        return digest_people(*(char **const *)field);
    }
    return 0;
}

static uint64_t digest_section(uint64_t digest, enum section_kind kind, const void *target,
                               const struct resource_names *names) {
    for (const struct config_key *key = config_keys; key < config_keys + config_key_count; key++)
        if (key->section == kind)
            digest = mix(digest, digest_field(key, (const char *)target + key->offset, names));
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

uint64_t config_digest(const struct config_draft *draft) {
    const struct policy *policy = &draft->config.policy;
    const struct resource_names *names = &policy->resource_names;
    uint64_t digest = digest_section(mix(digest_routes(policy), draft->config.cluster.lost_after),
                                     SECTION_SCHEDULER, draft, names);
    for (size_t i = 0; i < policy->n_queues; i++)
        digest += digest_section(digest_text(policy->queues[i].path), SECTION_QUEUE,
                                 &policy->queues[i], names);
    for (size_t i = 0; i < policy->n_users; i++) {
        const struct user_policy *user = &policy->users[i];
        digest += digest_section(mix(digest_text(user->name), digest_text(user->queue)),
                                 user->queue ? SECTION_USER_IN_QUEUE : SECTION_USER, user, names);
    }
    return digest;
}
