#include "cli/submission/export.h"

#include "base/text.h"
#include "cli/format/output.h"

/* Without these a task finds neither its command, its home nor the agent. */
#define LOGIN_NAMES "PATH,HOME,USER,LOGNAME,SHELL,LANG,CAPSCHED_SOCKET"

/* `entries` is by name, so that each name comes once. */
static void put(json_t *entries, const char *entry) {
    const char *name = scratch_format("%.*s", (int)strcspn(entry, "="), entry);
    (void)json_object_set_new_nocheck(entries, name, json_from_bytes(entry));
}

const char *export_parse(const char *text, json_t **ret_environment) {
    AUTO_JSON json_t *entries = json_object();
    AUTO_JSON json_t *named = json_object();
    char *rest = scratch_format(LOGIN_NAMES ",%s", text);
    for (const char *word; (word = strsep(&rest, ","));) {
        const char *value = getenv(word);
        if (!*word || *word == '=')
            return "is no list such as DATA,SEED=1, all,SEED=1 or none";
        if (strcasecmp(word, "all") == 0)
            for (char *const *entry = environ; *entry; entry++)
                put(entries, *entry);
        else if (strchr(word, '='))
            put(named, word);
        else if (value)
            put(named, scratch_format("%s=%s", word, value));
    }
    (void)json_object_update(entries, named);
    *ret_environment = json_array();
    const char *name;
    json_t *entry;
    json_object_foreach (entries, name, entry)
        (void)json_array_append(*ret_environment, entry);
    return NULL;
}
