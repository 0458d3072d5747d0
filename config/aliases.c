/* The key `aliases`: other names of a queue. */
#include "config/reader.h"

#include "base/array.h"
#include "base/text.h"

#include <ctype.h>

const char *aliases_check_name(const char *name) {
    for (const char *next = name; *next; next++)
        if (!isalnum((unsigned char)*next) && !strchr("_-.", *next))
            return "has a character other than ASCII letters, digits, '_', '-' and '.'";
    return NULL;
}

void reader_check_aliases(struct reader *reader) {
    const struct queue_policy *queues = reader->draft.config.policy.queues;
    for (size_t i = 0; i < reader->n_queues; i++) {
        if (strings_count(queues[i].aliases) == 0)
            continue;
        const struct section *section = reader->queue_sections[i];
        const struct location location = setting_locate(section, "aliases", NO_RESOURCE);
        if (section->first_child)
            reader_error(reader, location,
                         "aliases: %s has queues below it; move this to one of them",
                         queues[i].path);
        for (char *const *alias = queues[i].aliases; *alias; alias++)
            for (size_t other = 0; other < reader->n_queues; other++)
                if (other != i && (text_equal(queues[other].path, *alias) ||
                                   (other < i && strings_contain(queues[other].aliases, *alias))))
                    reader_error(reader, location, "aliases: '%s' already names queue %s", *alias,
                                 queues[other].path);
    }
}
