/* The key `units`: which of systemd's units belong to a queue. */
#include "config/reader.h"

#include "base/array.h"
#include "base/text.h"

#include <ctype.h>
#include <fnmatch.h>

enum {
    UNIT_NAME_LENGTH_MAX = 255
};

/* A backslash is part of many units' names, as in "a\x2db.slice". */
static bool matches(const char *pattern, const char *unit) {
    return fnmatch(pattern, unit, FNM_NOESCAPE) == 0;
}

static bool are_brackets_paired(const char *pattern) {
    while ((pattern = strpbrk(pattern, "[]"))) {
        const char *end = strpbrk(pattern + 1, "[]");
        if (*pattern != '[' || !end || *end != ']' || end == pattern + 1)
            return false;
        pattern = end + 1;
    }
    return true;
}

const char *units_check_pattern(const char *pattern) {
    static const char *const own_units[] = {"-.slice", "capsched.slice", "capsched.service",
                                            "capsched-tasks.service"};
    if (strchr(pattern, '/'))
        return "is a path; give only the unit's name, which is found at any depth";
    for (const char *next = pattern; *next; next++)
        if (!isalnum((unsigned char)*next) && !strchr(":-_.\\@*?[]!", *next))
            return "has a character that is neither in units' names nor one of * ? [ ]";
    if (strlen(pattern) > UNIT_NAME_LENGTH_MAX)
        return "is too long";
    if (!are_brackets_paired(pattern))
        return "has a bracket that does not enclose a set, as in [0-9]";
    if (!matches("?*.service", pattern) && !matches("?*.scope", pattern) &&
        !matches("?*.slice", pattern))
        return "does not end in .service, .scope or .slice";
    for (size_t i = 0; i < ARRAY_SIZE(own_units); i++)
        if (matches(pattern, own_units[i]))
            return "takes in capsched's own units, which are not outside it; name fewer";
    return NULL;
}

const char *config_queue_of_unit(const struct config *config, const char *unit) {
    for (size_t i = 0; i < config->policy.n_queues; i++)
        for (char *const *pattern = config->policy.queues[i].units; pattern && *pattern; pattern++)
            if (matches(*pattern, unit))
                return config->policy.queues[i].path;
    return NULL;
}

/* Finds the patterns of which one takes in the other. Two that only overlap are left to the order
 * of the queues. */
static void check_pair(struct reader *reader, struct location location,
                       const struct queue_policy *earlier, const struct queue_policy *later) {
    for (char *const *theirs = earlier->units; theirs && *theirs; theirs++)
        for (char *const *ours = later->units; *ours; ours++)
            if (text_equal(*theirs, *ours) || matches(*theirs, *ours) || matches(*ours, *theirs))
                reader_error(reader, location,
                             "units: '%s' names a unit that %s has too, by '%s'; a unit belongs "
                             "to one queue",
                             *ours, earlier->path, *theirs);
}

void reader_check_units(struct reader *reader) {
    const struct queue_policy *queues = reader->draft.config.policy.queues;
    for (size_t i = 0; i < reader->n_queues; i++) {
        if (strings_count(queues[i].units) == 0)
            continue;
        const struct section *section = reader->queue_sections[i];
        const struct location location = setting_locate(section, "units", NO_RESOURCE);
        if (section->first_child)
            reader_error(reader, location,
                         "units: %s has queues below it; move this to one of them", queues[i].path);
        for (size_t earlier = 0; earlier < i; earlier++)
            check_pair(reader, location, &queues[earlier], &queues[i]);
    }
}
