#include "base/json.h"

#include "base/array.h"
#include "base/text.h"

enum {
    STRAY_BYTE_BASE = 0xef00,
    /* Enough for microseconds since the epoch, and one short of where binary noise shows. */
    SIGNIFICANT_DIGITS = 16,
};

static bool stands_for_byte(uint32_t code_point) {
    return code_point >= STRAY_BYTE_BASE + 0x80 && code_point <= STRAY_BYTE_BASE + 0xff;
}

json_t *json_from_bytes(const char *text) {
    if (!text)
        return json_null();
    AUTO_FREE char *encoded = malloc(3 * strlen(text) + 1);
    if (!encoded)
        return NULL;
    char *out = encoded;
    while (*text) {
        uint32_t code_point;
        const size_t length = utf8_decode(text, &code_point);
        if (length > 0 && !stands_for_byte(code_point)) {
            out = mempcpy(out, text, length);
            text += length;
            continue;
        }
        code_point = STRAY_BYTE_BASE + (unsigned char)*text++;
        *out++ = (char)(0xe0 | code_point >> 12);
        *out++ = (char)(0x80 | (code_point >> 6 & 0x3f));
        *out++ = (char)(0x80 | (code_point & 0x3f));
    }
    return json_stringn_nocheck(encoded, (size_t)(out - encoded));
}

char *json_to_bytes(const json_t *value) {
    const char *text = json_string_value(value);
    char *decoded = text ? malloc(strlen(text) + 1) : NULL;
    if (!decoded)
        return NULL;
    char *out = decoded;
    while (*text) {
        uint32_t code_point;
        const size_t length = utf8_decode(text, &code_point);
        if (length > 0 && stands_for_byte(code_point)) {
            *out++ = (char)(code_point - STRAY_BYTE_BASE);
            text += length;
        } else {
            *out++ = *text++;
        }
    }
    *out = '\0';
    return decoded;
}

json_t *json_from_strings(char *const *strings) {
    AUTO_JSON json_t *array = json_array();
    for (; strings && *strings; strings++)
        if (json_array_append_new(array, json_from_bytes(*strings)) < 0)
            return NULL;
    return MOVE(array);
}

int json_to_strings(const json_t *array, char ***ret_strings) {
    const size_t count = json_array_size(array);
    AUTO(strings_free) char **strings = calloc(count + 1, sizeof(char *));
    if (!strings)
        return -ENOMEM;
    for (size_t i = 0; i < count; i++) {
        const json_t *item = json_array_get(array, i);
        strings[i] = json_to_bytes(item);
        if (!strings[i])
            return json_is_string(item) ? -ENOMEM : -EINVAL;
    }
    *ret_strings = MOVE(strings);
    return 0;
}

json_t *json_from_usec(usec_t usec) {
    return json_real((double)usec / USEC_PER_SEC);
}

json_t *json_from_milli(int64_t milli) {
    return milli % MILLI == 0 ? json_integer(milli / MILLI) : json_real((double)milli / MILLI);
}

json_t *json_from_amount(int resource, int64_t amount) {
    return resource_is_bytes(resource) ? json_integer(amount) : json_from_milli(amount);
}

json_t *json_from_resources(const struct resource_names *names, const struct resources *resources) {
    AUTO_JSON json_t *object = json_object();
    for (int i = 0; i < names->count; i++) {
        if (resources->amount[i] == 0 && i != RESOURCE_CPUS && i != RESOURCE_MEMORY)
            continue;
        if (json_object_set_new(object, names->name[i], json_from_amount(i, resources->amount[i])))
            return NULL;
    }
    return MOVE(object);
}

static int64_t scale(const json_t *value, int64_t factor) {
    const double scaled = json_number_value(value) * (double)factor;
    if (scaled >= 0x1p63)
        return INT64_MAX;
    if (scaled <= -0x1p63)
        return INT64_MIN;
    int64_t exact;
    if (json_is_integer(value) &&
        !__builtin_mul_overflow(json_integer_value(value), factor, &exact))
        return exact;
    return (int64_t)(scaled < 0 ? scaled - 0.5 : scaled + 0.5);
}

usec_t json_to_usec(const json_t *value) {
    return scale(value, USEC_PER_SEC);
}

int64_t json_to_milli(const json_t *value) {
    return scale(value, MILLI);
}

int64_t json_to_amount(int resource, const json_t *value) {
    return scale(value, resource_is_bytes(resource) ? 1 : MILLI);
}

int json_to_resources(const json_t *object, struct resource_names *names, struct resources *ret) {
    struct resources resources = {0};
    const char *name;
    const json_t *value;
    json_object_foreach ((json_t *)object, name, value) {
        const int resource = resource_intern(names, name);
        if (resource < 0)
            return resource;
        resources.amount[resource] = json_to_amount(resource, value);
    }
    *ret = resources;
    return 0;
}

json_t *json_member(const json_t *object, const char *key) {
    json_t *value = json_object_get(object, key);
    return json_is_null(value) ? NULL : value;
}

const char *json_member_text(const json_t *object, const char *key) {
    return json_string_value(json_object_get(object, key));
}

int json_write(FILE *stream, const json_t *value) {
    const size_t flags = JSON_COMPACT | JSON_ENCODE_ANY | JSON_ENSURE_ASCII |
                         JSON_REAL_PRECISION(SIGNIFICANT_DIGITS);
    return json_dumpf(value, stream, flags) < 0 ? -EIO : 0;
}

int json_print(FILE *stream, const json_t *value) {
    return json_write(stream, value) < 0 || fputc('\n', stream) == EOF ? -EIO : 0;
}

int json_set_fields(json_t *object, const struct json_field *fields, size_t count) {
    int r = 0;
    for (size_t i = 0; i < count; i++)
        if (json_object_set_new_nocheck(object, fields[i].key, fields[i].value) < 0)
            r = -ENOMEM;
    return r;
}

json_t *json_from_fields(const struct json_field *fields, size_t count) {
    AUTO_JSON json_t *object = json_object();
    return json_set_fields(object, fields, count) < 0 ? NULL : MOVE(object);
}

int indices_from_json(const json_t *array, struct task_indices *ret_indices) {
    *ret_indices = TASK_INDICES_SINGLE;
    if (!array)
        return 0;
    if (json_member(array, "indices"))
        return task_indices_parse(json_member_text(array, "indices"), ret_indices);
    const uint32_t first = (uint32_t)json_integer_value(json_member(array, "first"));
    const uint32_t last = (uint32_t)json_integer_value(json_member(array, "last"));
    const uint32_t step = (uint32_t)MAX(json_integer_value(json_member(array, "step")), 1);
    if (last < first)
        return -ERANGE;
    *ret_indices = (struct task_indices){first, step, (last - first) / step + 1, true, NULL};
    return 0;
}
