/* Keys as they are typed, and the settings of a section. */
#include "config/reader.h"

#include "base/array.h"
#include "base/spelling.h"
#include "base/text.h"

#include <ctype.h>
#include <stdio.h>

void config_fold_name(char *name) {
    for (; *name; name++)
        *name = (char)(*name == '_' ? '-' : tolower((unsigned char)*name));
}

static void report_unknown_key(struct reader *reader, const struct section *section,
                               struct location location, const char *typed, const char *name) {
    struct spelling here = spelling_begin(name);
    const struct config_key *elsewhere = NULL;
    for (const struct config_key *key = config_keys; key < config_keys + config_key_count; key++)
        if (key_belongs_in(key, section->kind))
            spelling_consider(&here, key->name);
        else if (!elsewhere && text_equal(key->name, name))
            elsewhere = key;

    if (elsewhere)
        reader_error(reader, location, "'%s' is not a key of [%s]; it belongs in [%s]", typed,
                     section_titles[section->kind], section_titles[elsewhere->section]);
    else
        reader_error(reader, location, "unknown key '%s' in [%s]%s", typed,
                     section_titles[section->kind],
                     suggest(here.nearest, "capsched.conf(5) lists the keys").text);
}

static bool is_resource_name(const char *name) {
    const size_t length = strspn(name, "abcdefghijklmnopqrstuvwxyz0123456789-");
    return length > 0 && length < RESOURCE_NAME_SIZE && name[length] == '\0' && *name != '-';
}

static bool resolve_resource(struct reader *reader, struct setting *setting, const char *name) {
    const struct config_key *key = setting->key;
    if (!name) {
        if (key->flags & KEY_MUST_NAME_RESOURCE)
            reader_error(reader, setting->location, "'%s' needs a resource, as in %s.gpu",
                         key->name, key->name);
        return !(key->flags & KEY_MUST_NAME_RESOURCE);
    }
    if (!(key->flags & (KEY_MAY_NAME_RESOURCE | KEY_MUST_NAME_RESOURCE))) {
        reader_error(reader, setting->location, "'%s' takes no resource; remove '.%s'", key->name,
                     excerpt(name).text);
        return false;
    }
    if (!is_resource_name(name)) {
        reader_error(
            reader, setting->location,
            "'%s' cannot name a resource: use up to %d ASCII letters, digits and inner '-'",
            excerpt(name).text, RESOURCE_NAME_SIZE - 1);
        return false;
    }
    setting->resource = resource_intern(&reader->names, name);
    if (setting->resource < 0) {
        reader_error(
            reader, setting->location,
            "'%s' is one resource too many: there can be %d besides cpus, memory and vmem, "
            "counting all that a running agent has seen since it started",
            name, RESOURCE_MAX - RESOURCE_FIRST_NAMED);
        return false;
    }
    if (!(key->flags & KEY_DECLARES_RESOURCE))
        return true;
    if (setting->resource < RESOURCE_FIRST_NAMED) {
        reader_error(reader, setting->location, "'%s' is built in; set it with the key '%s' alone",
                     name, name);
        return false;
    }
    reader->is_declared[setting->resource] = true;
    return true;
}

static struct setting *find(const struct section *section, const struct config_key *key,
                            int resource) {
    for (size_t i = 0; i < section->n_settings; i++)
        if (section->settings[i].key == key && section->settings[i].resource == resource)
            return &section->settings[i];
    return NULL;
}

const struct setting *setting_find(const struct section *section, const char *key_name,
                                   int resource) {
    return section ? find(section, key_find(section->kind, key_name), resource) : NULL;
}

struct location setting_locate(const struct section *section, const char *key_name, int resource) {
    const struct setting *setting = setting_find(section, key_name, resource);
    return setting ? setting->location : (struct location){0};
}

struct phrase setting_name(const struct reader *reader, const struct setting *setting) {
    struct phrase out;
    const bool has_resource = setting->resource != NO_RESOURCE;
    (void)snprintf(out.text, sizeof(out.text), "%s%s%s", setting->key->name,
                   has_resource ? "." : "",
                   has_resource ? reader->names.name[setting->resource] : "");
    return out;
}

/* Where the setting goes: in place of an earlier file's, or at the end. NULL if it is a repeat. */
static struct setting *find_or_add_slot(struct reader *reader, struct section *section,
                                        const struct setting *setting) {
    struct setting *earlier = find(section, setting->key, setting->resource);
    if (earlier && earlier->location.file == setting->location.file) {
        reader_error(reader, setting->location,
                     "'%s' is already set on line %u; keep one of the two",
                     setting_name(reader, setting).text, earlier->location.line);
        return NULL;
    }
    if (earlier) {
        value_clear(&earlier->value);
        return earlier;
    }
    if (ARRAY_RESERVE(section->settings, section->settings_capacity, section->n_settings + 1) < 0)
        return reader_allocated(reader, NULL);
    return &section->settings[section->n_settings++];
}

const struct setting *setting_add(struct reader *reader, struct section *section,
                                  struct location location, char *key_text,
                                  const char *value_text) {
    const struct phrase typed = excerpt(key_text);
    config_fold_name(key_text);
    char *resource_name = key_text;
    const char *name = strsep(&resource_name, ".");

    struct setting setting = {
        .key = key_find(section->kind, name), .resource = NO_RESOURCE, .location = location};
    if (!setting.key) {
        report_unknown_key(reader, section, location, typed.text, name);
        return NULL;
    }
    if (!resolve_resource(reader, &setting, resource_name))
        return NULL;
    setting.is_valid = value_parse(reader, &setting, value_text);

    struct setting *slot = find_or_add_slot(reader, section, &setting);
    if (slot)
        *slot = setting;
    else
        value_clear(&setting.value);
    return slot;
}
