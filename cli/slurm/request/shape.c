/* The options that add up to what a job books. */
#include "base/text.h"
#include "cli/format/output.h"
#include "cli/format/values.h"
#include "cli/slurm/request/private.h"
#include "cli/slurm/syntax/values.h"
#include "model/limits.h"

#include <ctype.h>

enum {
    COUNT_MAX = 1000000, /* so that a product of three fits */
};

static int64_t *member_for(struct slurm_request *request, const struct slurm_choice *choice) {
    return (int64_t *)((char *)&request->shape + treatment_of(choice)->offset);
}

static void book(struct slurm_request *request, const char *name, int64_t amount) {
    if (!json_member(request->submit, "resources"))
        (void)request_set(request, "resources", json_object());
    if (amount > 0)
        (void)json_object_set_new(json_member(request->submit, "resources"), name,
                                  json_integer(amount));
}

const char *take_nodes(struct slurm_request *request, const struct slurm_choice *choice) {
    (void)request;
    char *most = scratch_format("%s", choice->value);
    const char *least = strsep(&most, "-,");
    int64_t count;
    if (parse_integer(!*least && *choice->value == '-' ? "0" : least, 0, INT32_MAX, &count) ||
        (most && (!*most || most[strspn(most, "0123456789,-:kK")])) || (!most && count == 0))
        return "is no number of nodes such as 1 or 1-4";
    return count > 1 ? NEEDS_ONE_NODE : NULL;
}

const char *take_count(struct slurm_request *request, const struct slurm_choice *choice) {
    return parse_integer(choice->value, 1, COUNT_MAX, member_for(request, choice))
               ? scratch_format("is no whole number from 1 to %d", COUNT_MAX)
               : NULL;
}

const char *take_memory(struct slurm_request *request, const struct slurm_choice *choice) {
    return slurm_parse_size(choice->value, member_for(request, choice));
}

/* 2, or 2k for 2048. */
static bool parse_count(const char *text, int64_t *ret) {
    int64_t scaled;
    if (!parse_integer(text, 0, INT32_MAX, ret))
        return true;
    if (!isdigit((unsigned char)*text) || text[strspn(text, "0123456789KMGTkmgt")] ||
        parse_size(text, &scaled) || scaled > LIMIT_AMOUNT / MILLI)
        return false;
    *ret = scaled;
    return true;
}

/* Reads [TYPE][:COUNT], which may be NULL. The nodes declare no types. */
static bool read_typed_count(struct slurm_request *request, const char *text, int64_t *ret) {
    *ret = 1;
    if (!text || parse_count(text, ret))
        return true;
    const char *colon = strchr(text, ':');
    if (!isalnum((unsigned char)*text) || (colon && !parse_count(colon + 1, ret)))
        return false;
    request->without_effect = list_with(
        request->without_effect, scratch_format("the type '%.*s'", (int)strcspn(text, ":"), text));
    return true;
}

static const char *raise_gpus(int64_t *gpus, int64_t count) {
    *gpus = MAX(*gpus, count);
    return count > COUNT_MAX ? "is more GPUs than any node has" : NULL;
}

const char *take_gpus(struct slurm_request *request, const struct slurm_choice *choice) {
    char *rest = scratch_format("%s", choice->value);
    int64_t total = 0;
    for (const char *part; (part = strsep(&rest, ","));) {
        int64_t count;
        if (!read_typed_count(request, part, &count))
            return "is no number of GPUs such as 2 or a100:2";
        total += count;
    }
    return raise_gpus(member_for(request, choice), total);
}

/* Takes NAME from [gres/]NAME[@SERVER][:...], as the configuration spells names. NULL if it is
 * malformed. */
static const char *take_resource_name(char **text) {
    if (text_after(*text, "gres/") || text_after(*text, "gres:"))
        *text += strlen("gres/");
    char *name = strsep(text, ":=");
    name[strcspn(name, "@")] = '\0';
    for (char *next = name; *next; next++) {
        if (!isalnum((unsigned char)*next) && !strchr("_-.", *next))
            return NULL;
        *next = (char)(*next == '_' ? '-' : tolower((unsigned char)*next));
    }
    return *name ? name : NULL;
}

const char *take_resources(struct slurm_request *request, const struct slurm_choice *choice) {
    if (!*choice->value || strcasecmp(choice->value, "none") == 0)
        return NULL;
    char *rest = scratch_format("%s", choice->value);
    int64_t gpus = 0;
    for (char *part; (part = strsep(&rest, ","));) {
        const char *name = take_resource_name(&part);
        int64_t count;
        if (!name || !read_typed_count(request, part, &count))
            return "is no list such as gpu:2 or matlab:1,fluent";
        if (resource_find(&RESOURCE_NAMES_BUILTIN, name) >= 0 && !text_equal(name, "gpu"))
            return "names what has an option of its own";
        if (text_equal(name, "gpu"))
            gpus += count;
        else
            book(request, name,
                 member_integer(json_member(request->submit, "resources"), name) + count);
    }
    return raise_gpus(&request->shape.gpus, gpus);
}

const char *take_tres_per_task(struct slurm_request *request, const struct slurm_choice *choice) {
    char *rest = scratch_format("%s", choice->value);
    for (char *part; (part = strsep(&rest, ","));) {
        const char *name = or_else(take_resource_name(&part), "");
        char *equals = part ? strchr(part, '=') : NULL;
        if (equals)
            *equals = ':';
        int64_t count;
        if ((!text_equal(name, "cpu") && !text_equal(name, "gpu")) ||
            !read_typed_count(request, part, &count) || count > COUNT_MAX)
            return "is no list such as cpu=4,gres/gpu=1. Use --gres for other resources";
        *(text_equal(name, "cpu") ? &request->shape.cpus_per_task : &request->shape.gpus_per_task) =
            count;
    }
    return NULL;
}

static int settle_tasks_and_gpus(struct slurm_request *request) {
    static const char *const per_gpu[] = {"cpus-per-gpu", "mem-per-gpu", "ntasks-per-gpu"};
    struct slurm_shape *shape = &request->shape;
    if (shape->ntasks_per_node > 0 && shape->ntasks > shape->ntasks_per_node)
        return choice_refuse(
            choice_find(request, "ntasks"),
            scratch_format("at %" PRId64 " for each node " NEEDS_ONE_NODE, shape->ntasks_per_node));
    if (shape->ntasks == 0)
        shape->ntasks = shape->ntasks_per_node;
    if (shape->ntasks == 0)
        shape->ntasks = shape->ntasks_per_gpu * shape->gpus;
    if (shape->ntasks == 0 && shape->gpus_per_task > 0)
        shape->ntasks = shape->gpus / shape->gpus_per_task;
    if (shape->ntasks_per_gpu > 0 && shape->gpus == 0)
        shape->gpus = (shape->ntasks + shape->ntasks_per_gpu - 1) / shape->ntasks_per_gpu;
    shape->gpus = MAX(shape->gpus, MAX(shape->ntasks, 1) * shape->gpus_per_task);
    for (size_t i = 0; shape->gpus == 0 && i < ARRAY_SIZE(per_gpu); i++)
        if (slurm_request_has(request, per_gpu[i]))
            (void)take_without_effect(request, choice_find(request, per_gpu[i]));
    return 0;
}

/* The agent refuses what is more than any node has, so a product need only stay that large. */
static int64_t times(int64_t amount, int64_t count) {
    return count > 0 && amount > LIMIT_AMOUNT / count ? LIMIT_AMOUNT : amount * count;
}

static void book_memory(struct slurm_request *request) {
    const struct slurm_shape *shape = &request->shape;
    book(request, "memory",
         shape->memory_bytes + times(shape->memory_per_cpu_bytes, shape->cpus) +
             times(shape->memory_per_gpu_bytes, shape->gpus));
}

static void label_number(struct slurm_request *request, const char *name, int64_t number) {
    if (number > 0)
        request_add_label(request, name, scratch_format("%" PRId64, number));
}

int shape_settle(struct slurm_request *request) {
    struct slurm_shape *shape = &request->shape;
    if (settle_tasks_and_gpus(request) != 0)
        return EXIT_FAILURE;
    const int64_t sharers = slurm_request_has(request, "overcommit") ? 1 : MAX(shape->ntasks, 1);
    shape->cpus = times(MAX(shape->cpus_per_task, 1), sharers);
    shape->cpus = MAX(shape->cpus, times(shape->cpus_per_gpu, shape->gpus));
    shape->cpus = MAX(shape->cpus, shape->min_cpus);
    book(request, "cpus", shape->cpus);
    book(request, "gpu", shape->gpus);
    book_memory(request);
    return 0;
}

void shape_set_cpus(struct slurm_request *request, int64_t cpus) {
    struct slurm_shape *shape = &request->shape;
    shape->cpus = cpus;
    if (shape->cpus_per_task > 0)
        shape->cpus_per_task = MAX(cpus / MAX(shape->ntasks, 1), 1);
    book_memory(request);
}

void shape_add_labels(struct slurm_request *request) {
    const struct slurm_shape *shape = &request->shape;
    label_number(request, "ntasks", shape->ntasks);
    label_number(request, "cpus-per-task", shape->cpus_per_task);
    label_number(request, "mem-per-cpu", shape->memory_per_cpu_bytes);
}
