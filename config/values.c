/* Values: from text, and into the fields that the table names. */
#include "config/endpoint.h"
#include "config/reader.h"

#include "base/array.h"
#include "base/spelling.h"
#include "base/text.h"

#include <ctype.h>
#include <stdio.h>
#include <strings.h>

static bool is_any_of(const char *text, const char *const *words) {
    for (; *words; words++)
        if (strcasecmp(text, *words) == 0)
            return true;
    return false;
}

#define IS_ANY_OF(text, ...) is_any_of(text, (const char *const[]){__VA_ARGS__, NULL})

static bool is_text(enum value_type type) {
    return type == VALUE_NAME || type == VALUE_PATH || type == VALUE_TEXT;
}

bool is_account_name(const char *name) {
    for (const char *next = name; *next; next++)
        if (iscntrl((unsigned char)*next) || strchr(":,;=*[]\"#", *next))
            return false;
    return *name && !strchr("@%-", *name) && strlen(name) <= CONFIG_NAME_LENGTH_MAX;
}

static bool refuse(struct reader *reader, const struct setting *setting, const char *text,
                   const char *cause) {
    reader_error(reader, setting->location, "%s: '%s' %s", setting_name(reader, setting).text,
                 excerpt(text).text, cause);
    return false;
}

static const char *check_person(const char *item) {
    return text_equal(item, "*") || is_account_name(item + (*item == '@'))
               ? NULL
               : "is not a user, an @group or everyone";
}

static const char *check_device(const char *item, char *const *earlier) {
    if (*item != '/')
        return "is not an absolute path, such as /dev/nvidia0";
    if (strpbrk(item, "*?[{"))
        return "is a pattern; list each device file";
    return strings_contain(earlier, item) ? "is listed twice" : NULL;
}

static const char *check_item(enum value_type type, const char *item, char *const *earlier) {
    if (type == VALUE_ENDPOINTS)
        return endpoint_parse(item, &(struct endpoint){0});
    if (type == VALUE_ALIASES)
        return aliases_check_name(item);
    if (type == VALUE_UNITS)
        return units_check_pattern(item);
    return type == VALUE_PEOPLE ? check_person(item) : check_device(item, earlier);
}

static int most_items(enum value_type type) {
    if (type == VALUE_ENDPOINTS)
        return CONFIG_ENDPOINTS_MAX;
    return type == VALUE_DEVICES ? DEVICES_MAX : CONFIG_LIST_ITEMS_MAX;
}

static bool parse_list(struct reader *reader, struct setting *setting, const char *text) {
    const bool is_people = setting->key->type == VALUE_PEOPLE;
    const int most = most_items(setting->key->type);
    char ***list = &setting->value.list;
    *list = reader_allocated(reader, calloc(1, sizeof(char *)));
    AUTO_FREE char *copy = reader_allocated(reader, strdup(text));
    if (!*list || !copy)
        return false;
    if (IS_ANY_OF(text, "none"))
        return true;

    char *rest = copy;
    int count = 0;
    for (const char *item; (item = take_word(&rest, ",;"));) {
        if (is_people && IS_ANY_OF(item, "everyone"))
            item = "*";
        const char *cause = check_item(setting->key->type, item, *list);
        if (cause)
            return refuse(reader, setting, item, cause);
        if (++count > most) {
            reader_error(reader, setting->location, "%s: a list has at most %d entries",
                         setting_name(reader, setting).text, most);
            return false;
        }
        if (strings_append(list, item) < 0)
            return reader_allocated(reader, NULL);
    }
    return count > 0 || refuse(reader, setting, text, "lists nothing; write none if that is meant");
}

static const char *parse_portion(const char *text, int resource, struct value *value) {
    if (resource == NO_RESOURCE || strchr(text, '%')) {
        value->portion = PORTION_SHARE;
        return parse_percent(text, &value->number);
    }
    value->portion = PORTION_AMOUNT;
    return resource_is_bytes(resource) ? parse_size(text, &value->number)
                                       : parse_milli(text, &value->number);
}

static const char *parse_flag(enum value_type type, const char *text, int64_t *ret) {
    if (type == VALUE_STOPPED) {
        *ret = IS_ANY_OF(text, "stopped");
        return *ret || IS_ANY_OF(text, "running") ? NULL : "is neither running nor stopped";
    }
    bool flag = false;
    const char *cause = parse_boolean(text, &flag);
    *ret = flag;
    return cause;
}

static const char *check_node_name(const char *text) {
    for (const char *next = text; *next; next++)
        if (!isalnum((unsigned char)*next) && !strchr("._-", *next))
            return "is not a name of ASCII letters, digits, '.', '_' and '-'";
    return strlen(text) > CONFIG_NAME_LENGTH_MAX ? "is too long" : NULL;
}

static const char *parse_scalar(struct setting *setting, const char *text) {
    struct value *value = &setting->value;
    switch (setting->key->type) {
    case VALUE_COUNT:
        return parse_integer(text, 0, INT32_MAX, &value->number);
    case VALUE_MILLI:
        return parse_milli(text, &value->number);
    case VALUE_SIZE:
        return parse_size(text, &value->number);
    case VALUE_DURATION:
        return parse_duration(text, &value->number);
    case VALUE_PERCENT:
        return parse_percent(text, &value->number);
    case VALUE_BOOLEAN:
    case VALUE_STOPPED:
        return parse_flag(setting->key->type, text, &value->number);
    case VALUE_SIZE_OR_SHARE:
        return parse_portion(text, RESOURCE_MEMORY, value);
    case VALUE_PORTIONS:
        return parse_portion(text, setting->resource, value);
    case VALUE_NAME:
        return check_node_name(text);
    case VALUE_PATH:
        return *text == '/' ? NULL : "is not an absolute path";
    default:
        return NULL;
    }
}

static bool is_unset(const struct config_key *key, const char *text) {
    /* A capacity of "none" would read as zero, where an unset one is a part of the rest. */
    if (key->type == VALUE_PORTIONS)
        return IS_ANY_OF(text, "auto");
    return IS_ANY_OF(text, "none", "off", "auto") ||
           (!is_text(key->type) && IS_ANY_OF(text, "no", "false", "0"));
}

static bool parse_none(const struct config_key *key, const char *text, struct value *value) {

    if (key->flags & KEY_NONE_IS_UNSET)
        return is_unset(key, text);

    if (!(key->flags & KEY_NONE_IS_UNLIMITED &&
          IS_ANY_OF(text, "unlimited", "infinity", "forever")) &&
        !(key->flags & KEY_MAY_BE_NEVER && IS_ANY_OF(text, "never", "off", "no")))
        return false;
    /* Not unset: it has to override what [defaults], a parent or the plain key says. */
    value->portion = PORTION_SHARE;
    value->number = key->type == VALUE_PORTIONS ? SHARE_WHOLE : UNLIMITED;
    return true;
}

static struct formatted format_bound(enum value_type type, int64_t bound) {
    if (type == VALUE_SIZE)
        return format_size(bound);
    if (type == VALUE_DURATION)
        return format_duration(bound);
    return format_milli(type == VALUE_COUNT ? bound * MILLI : bound);
}

static bool refuse_scalar(struct reader *reader, const struct setting *setting, const char *text,
                          const char *cause) {
    static const char *const states[] = {"running", "stopped", NULL};
    static const char *const booleans[] = {"yes", "no", "true", "false", "off", NULL};
    const struct config_key *key = setting->key;
    const char *nearest = key->type == VALUE_STOPPED   ? spelling_nearest(text, states)
                          : key->type == VALUE_BOOLEAN ? spelling_nearest(text, booleans)
                                                       : NULL;
    const char *hint = key->flags & KEY_MAY_BE_NEVER        ? "; to turn it off, write never"
                       : key->flags & KEY_NONE_IS_UNLIMITED ? "; for no limit, write unlimited"
                                                            : "";
    if (key->type == VALUE_PORTIONS && setting->resource == NO_RESOURCE && !strchr(text, '%'))
        hint = "; for an amount, add the resource to the key, as in .cpus or .memory";
    reader_error(reader, setting->location, "%s: '%s' %s%s", setting_name(reader, setting).text,
                 excerpt(text).text, cause, nearest ? suggest(nearest, "").text : hint);
    return false;
}

static bool check_range(struct reader *reader, const struct setting *setting, const char *text) {
    const struct config_key *key = setting->key;
    const bool is_low = setting->value.number < key->minimum;
    if (!is_low && (key->maximum == 0 || setting->value.number <= key->maximum))
        return true;
    struct phrase cause;
    (void)snprintf(cause.text, sizeof(cause.text), "must be at %s %s", is_low ? "least" : "most",
                   format_bound(key->type, is_low ? key->minimum : key->maximum).text);
    return refuse_scalar(reader, setting, text, cause.text);
}

static bool is_list(enum value_type type) {
    return type == VALUE_PEOPLE || type == VALUE_DEVICES || type == VALUE_ENDPOINTS ||
           type == VALUE_ALIASES || type == VALUE_UNITS;
}

bool value_parse(struct reader *reader, struct setting *setting, const char *text) {
    const struct config_key *key = setting->key;
    const bool may_be_empty =
        (is_text(key->type) || is_list(key->type)) && (key->flags & KEY_NONE_IS_UNSET);
    if (*text == '\0' && !may_be_empty) {
        reader_error(reader, setting->location, "%s has no value; give it one%s or remove the line",
                     setting_name(reader, setting).text,
                     is_list(key->type) ? " (none for an empty list)" : "");
        return false;
    }
    if (*text == '\0' || parse_none(key, text, &setting->value))
        return true;
    if (is_list(key->type))
        return parse_list(reader, setting, text);

    const char *cause = parse_scalar(setting, text);
    if (cause)
        return refuse_scalar(reader, setting, text, cause);
    if (!is_text(key->type))
        return check_range(reader, setting, text);
    setting->value.text = reader_allocated(reader, strdup(text));
    return setting->value.text;
}

void value_clear(struct value *value) {
    free(value->text);
    strings_free(value->list);
    *value = (struct value){0};
}

static void store_list(struct reader *reader, char *const *list, char ***field) {
    const size_t count = strings_count(list);
    strings_free(*field);
    *field = list ? reader_allocated(reader, calloc(count + 1, sizeof(char *))) : NULL;
    for (size_t i = 0; *field && i < count && !reader->out_of_memory; i++)
        (*field)[i] = reader_allocated(reader, strdup(list[i]));
}

static void store_text(struct reader *reader, const char *text, char **field) {
    free(*field);
    *field = text ? reader_allocated(reader, strdup(text)) : NULL;
}

static void store_portion(struct portion portion, int resource, struct portions *field) {
    *(resource == NO_RESOURCE ? &field->all : &field->of[resource]) = portion;
}

void value_store(struct reader *reader, const struct setting *setting, void *target) {
    const struct config_key *key = setting->key;
    const struct value *value = &setting->value;
    if (!setting->is_valid)
        return;
    const size_t element = key->flags & KEY_DECLARES_RESOURCE ? (size_t)setting->resource : 0;
    void *field = (char *)target + key->offset + element * key->size;
    const struct portion portion = {value->portion, value->number};

    if (is_list(key->type))
        store_list(reader, value->list, field);
    else if (is_text(key->type))
        store_text(reader, value->text, field);
    else if (key->type == VALUE_PORTIONS)
        store_portion(portion, setting->resource, field);
    else if (key->type == VALUE_SIZE_OR_SHARE)
        *(struct portion *)field = portion;
    else if (key->type == VALUE_BOOLEAN || key->type == VALUE_STOPPED)
        *(bool *)field = value->number != 0;
    else
        *(int64_t *)field = value->number;
}
