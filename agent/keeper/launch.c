#include "agent/keeper/launch.h"

#include "base/array.h"
#include "base/macro.h"
#include "base/oom-score.h"
#include "base/text.h"

#include <string.h>

enum {
    FLAG_APPEND = 1 << 0,
    FLAG_TERMINAL = 1 << 1,
    /* A keeper of an earlier release ignores these two. */
    FLAG_GUARANTEED = 1 << 2,
    FLAG_BORROWED = 1 << 3,
    FLAG_FIRST_SETTING = 1 << 16,
};

/* A keeper of an earlier release may be serving, and refuses a launch that has more strings than it
 * knows. So each of these is written as a variable at the start of the environment, with a flag. */
static const struct {
    const char *prefix;
    size_t offset;
} settings[] = {
    {"CAPSCHED_KEEPER_ULIMITS=", offsetof(struct launch, ulimits)},
    {"CAPSCHED_KEEPER_COPY_NAME=", offsetof(struct launch, copy_name)},
    {"CAPSCHED_KEEPER_MOUNT_POINTS=", offsetof(struct launch, mount_points)},
};

static const char **setting_of(const struct launch *launch, size_t number) {
    return (const char **)(void *)((char *)launch + settings[number].offset);
}

static bool has_setting(const struct launch *launch, size_t number) {
    return *setting_of(launch, number) && **setting_of(launch, number);
}

/* After it come the groups, then as NUL-terminated strings the directory, the two paths, the text,
 * the command and the environment. */
struct wire_launch {
    uint32_t uid;
    uint32_t gid;
    uint32_t umask;
    uint32_t flags;
    uint32_t n_groups;
    uint32_t n_arguments;
    uint32_t n_variables;
};

/* With no `data`, it only counts. */
struct writer {
    char *data;
    size_t bytes;
};

static void put(struct writer *writer, const void *data, size_t bytes) {
    if (writer->data && bytes > 0)
        memcpy(writer->data + writer->bytes, data, bytes);
    writer->bytes += bytes;
}

static void put_string(struct writer *writer, const char *text) {
    put(writer, text ? text : "", text ? strlen(text) + 1 : 1);
}

static void put_launch(struct writer *writer, const struct launch *launch) {
    struct wire_launch wire = {
        .uid = launch->uid,
        .gid = launch->gid,
        .umask = launch->umask,
        .flags = (launch->append ? FLAG_APPEND : 0U) | (launch->terminal ? FLAG_TERMINAL : 0U) |
                 (launch->oom_score == OOM_SCORE_GUARANTEED ? FLAG_GUARANTEED : 0U) |
                 (launch->oom_score == OOM_SCORE_BORROWED ? FLAG_BORROWED : 0U),
        .n_groups = (uint32_t)launch->n_groups,
        .n_arguments = (uint32_t)strings_count(launch->command),
        .n_variables = (uint32_t)strings_count(launch->environment),
    };
    for (size_t i = 0; i < ARRAY_SIZE(settings); i++) {
        wire.flags |= has_setting(launch, i) ? (uint32_t)FLAG_FIRST_SETTING << i : 0;
        wire.n_variables += has_setting(launch, i);
    }
    put(writer, &wire, sizeof wire);
    put(writer, launch->groups, launch->n_groups * sizeof(gid_t));
    put_string(writer, launch->directory);
    put_string(writer, launch->output_path);
    put_string(writer, launch->error_path);
    put_string(writer, launch->text);
    for (size_t i = 0; i < wire.n_arguments; i++)
        put_string(writer, launch->command[i]);
    for (size_t i = 0; i < ARRAY_SIZE(settings); i++) {
        if (!has_setting(launch, i))
            continue;
        put(writer, settings[i].prefix, strlen(settings[i].prefix));
        put_string(writer, *setting_of(launch, i));
    }
    for (size_t i = 0; launch->environment && launch->environment[i]; i++)
        put_string(writer, launch->environment[i]);
}

int launch_encode(const struct launch *launch, void **ret_data, size_t *ret_bytes) {
    struct writer counter = {0};
    put_launch(&counter, launch);
    struct writer writer = {.data = malloc(counter.bytes)};
    if (!writer.data)
        return -ENOMEM;
    put_launch(&writer, launch);
    *ret_data = writer.data;
    *ret_bytes = writer.bytes;
    return 0;
}

int launch_add_variable(void **data, size_t *bytes, const char *variable) {
    struct wire_launch *wire = realloc(*data, *bytes + strlen(variable) + 1);
    if (!wire)
        return -ENOMEM;
    struct writer writer = {.data = (char *)wire, .bytes = *bytes};
    put_string(&writer, variable);
    wire->n_variables++;
    *data = wire;
    *bytes = writer.bytes;
    return 0;
}

struct reader {
    const char *next;
    size_t bytes_left;
    bool overrun;
};

static const char *take_string(struct reader *reader) {
    const char *text = reader->next;
    const size_t length = strnlen(text, reader->bytes_left);
    if (length == reader->bytes_left) {
        reader->overrun = true;
        return "";
    }
    reader->next += length + 1;
    reader->bytes_left -= length + 1;
    return text;
}

static char *const *take_strings(struct reader *reader, char **strings, size_t count) {
    for (size_t i = 0; i < count; i++)
        strings[i] = (char *)take_string(reader);
    strings[count] = NULL;
    return strings;
}

static int take_settings(struct launch *launch, uint32_t flags) {
    for (size_t i = 0; i < ARRAY_SIZE(settings); i++) {
        *setting_of(launch, i) = "";
        if (!(flags & (uint32_t)FLAG_FIRST_SETTING << i))
            continue;
        const char *variable = *launch->environment++;
        *setting_of(launch, i) = variable ? text_after(variable, settings[i].prefix) : NULL;
        if (!has_setting(launch, i))
            return -EBADMSG;
    }
    return 0;
}

int launch_decode(const void *data, size_t bytes, struct launch **ret_launch) {
    const struct wire_launch *wire = data;
    if (bytes < sizeof *wire)
        return -EBADMSG;
    const uint64_t fixed_bytes = sizeof *wire + (uint64_t)wire->n_groups * sizeof(gid_t);
    const uint64_t n_strings = (uint64_t)wire->n_arguments + wire->n_variables;
    if (fixed_bytes + n_strings > bytes)
        return -EBADMSG;
    AUTO_FREE struct launch *launch =
        malloc(sizeof *launch + ((size_t)n_strings + 2) * sizeof(char *));
    if (!launch)
        return -ENOMEM;
    *launch = (struct launch){
        .uid = wire->uid,
        .gid = wire->gid,
        .groups = (const gid_t *)(wire + 1),
        .n_groups = wire->n_groups,
        .umask = wire->umask,
        .append = wire->flags & FLAG_APPEND,
        .terminal = wire->flags & FLAG_TERMINAL,
        .oom_score = wire->flags & FLAG_BORROWED     ? OOM_SCORE_BORROWED
                     : wire->flags & FLAG_GUARANTEED ? OOM_SCORE_GUARANTEED
                                                     : 0,
    };
    struct reader reader = {.next = (const char *)data + fixed_bytes,
                            .bytes_left = bytes - (size_t)fixed_bytes};
    char **strings = (char **)(launch + 1);
    launch->directory = take_string(&reader);
    launch->output_path = take_string(&reader);
    launch->error_path = take_string(&reader);
    launch->text = take_string(&reader);
    launch->command = take_strings(&reader, strings, wire->n_arguments);
    launch->environment = take_strings(&reader, strings + wire->n_arguments + 1, wire->n_variables);
    if (reader.overrun || reader.bytes_left > 0 || take_settings(launch, wire->flags) < 0)
        return -EBADMSG;
    *ret_launch = MOVE(launch);
    return 0;
}
