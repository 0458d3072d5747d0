#include "agent/store/rows.h"

#include "base/json.h"
#include "base/macro.h"

#include <string.h>

int resources_to_row(const struct resource_names *names, const struct resources *resources,
                     struct resources_row *ret_row, char **ret_named) {
    AUTO_JSON json_t *object = NULL;
    for (int i = RESOURCE_FIRST_NAMED; i < names->count; i++) {
        if (resources->amount[i] == 0)
            continue;
        if (!object)
            object = json_object();
        if (json_object_set_new(object, names->name[i], json_from_milli(resources->amount[i])) < 0)
            return -ENOMEM;
    }
    char *named = object ? json_dumps(object, JSON_COMPACT | JSON_REAL_PRECISION(15)) : NULL;
    if (object && !named)
        return -ENOMEM;
    *ret_named = named;
    *ret_row = (struct resources_row){
        .cpus = resources->amount[RESOURCE_CPUS],
        .memory = resources->amount[RESOURCE_MEMORY],
        .vmem = resources->amount[RESOURCE_VMEM],
        .named = named,
    };
    return 0;
}

int resources_from_row(const struct resources_row *row, struct resource_names *names,
                       struct resources *ret_resources) {
    struct resources resources = {0};
    if (row->named) {
        AUTO_JSON json_t *object = json_loads(row->named, 0, NULL);
        const int r = object ? json_to_resources(object, names, &resources) : -EBADMSG;
        if (r < 0)
            return r;
    }
    resources.amount[RESOURCE_CPUS] = row->cpus;
    resources.amount[RESOURCE_MEMORY] = row->memory;
    resources.amount[RESOURCE_VMEM] = row->vmem;
    *ret_resources = resources;
    return 0;
}

static double stored_unit(enum sampled_resource resource) {
    return resource == SAMPLED_MEMORY ? KIB : 1;
}

struct sample_row sample_to_row(const char *path, size_t step, const struct sample *sample) {
    struct sample_row row = {.step = sample_steps[step].length,
                             .queue = path,
                             .started = sample->started,
                             .ended = sample->ended};
    for (int curve = 0; curve < CURVE_COUNT; curve++)
        for (int r = 0; r < SAMPLED_COUNT; r++) {
            const double value = MIN(MAX(sample->seconds[curve][r] / stored_unit(r), 0), 4e18);
            row.seconds[curve][r] = (int64_t)(2 * value + 1) / 2;
        }
    memcpy(row.n_events, sample->n_events, sizeof(row.n_events));
    return row;
}

struct sample sample_from_row(const struct sample_row *row) {
    struct sample sample = {.started = row->started, .ended = row->ended};
    for (int curve = 0; curve < CURVE_COUNT; curve++)
        for (int r = 0; r < SAMPLED_COUNT; r++)
            sample.seconds[curve][r] = (double)row->seconds[curve][r] * stored_unit(r);
    memcpy(sample.n_events, row->n_events, sizeof(sample.n_events));
    return sample;
}
