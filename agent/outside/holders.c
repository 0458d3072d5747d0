#include "agent/outside/holders.h"

#include "base/text.h"
#include "cgroup/ownership.h"

/* A unit of no queue is named once it uses this much. */
#define LARGE_MEMORY_BYTES (64 * MIB)
#define LARGE_CPUS_MILLI (MILLI / 10)

static int add(struct holders *holders, enum holder_kind kind, const char *name, const char *queue,
               const struct survey_sample *sample) {
    struct holder_reading *added = &holders->items[holders->count++];
    *added = (struct holder_reading){
        .holder = {.kind = kind,
                   .name = strdup(name),
                   .queue = queue ? strdup(queue) : NULL,
                   .cpus_milli = sample->cpus_milli,
                   .memory_bytes = sample->memory_bytes},
        .uid = sample->uid,
        .cgroup = sample->cgroup ? strdup(sample->cgroup) : NULL,
        .recent_cpus_milli = sample->recent_cpus_milli,
    };
    return added->holder.name && (added->holder.queue || !queue) &&
                   (added->cgroup || !sample->cgroup)
               ? 0
               : -ENOMEM;
}

/* The figures were not read at one moment, so the difference may be below zero. */
static void take_out(struct holder_reading *whole, const struct survey_sample *part) {
    whole->holder.cpus_milli = MAX(whole->holder.cpus_milli - part->cpus_milli, 0);
    whole->holder.memory_bytes = MAX(whole->holder.memory_bytes - part->memory_bytes, 0);
    whole->recent_cpus_milli = MAX(whole->recent_cpus_milli - part->recent_cpus_milli, 0);
}

/* The nearest named slice that the cgroup is in, or NULL. */
static struct holder_reading *find_slice(const struct holders *holders, const char *cgroup) {
    for (size_t i = holders->count; cgroup && holders->has_named_unit && i-- > 0;)
        if (holders->items[i].holder.kind == HOLDER_UNIT &&
            cgroup_path_is_within(cgroup, holders->items[i].cgroup))
            return &holders->items[i];
    return NULL;
}

static bool is_worth_naming(const struct survey_sample *sample, const char *unit) {
    return !text_equal(strrchr(unit, '.') ?: "", ".slice") &&
           !text_equal(unit, "capsched.service") &&
           (sample->memory_bytes >= LARGE_MEMORY_BYTES || sample->cpus_milli >= LARGE_CPUS_MILLI);
}

/* A user's slice goes to the queue that names it, else to the user's default queue, and else to
 * the queue that names a slice above it. */
static int attribute(struct holders *holders, const struct survey_sample *sample,
                     const struct config *config, struct people *people,
                     struct holder_reading *system) {
    const char *unit = sample->cgroup ? strrchr(sample->cgroup, '/') + 1 : NULL;
    const char *queue = unit ? config_queue_of_unit(config, unit) : NULL;
    struct holder_reading *slice = find_slice(holders, sample->cgroup);
    int r;
    if (sample->uid != UID_NONE) {
        struct person person;
        r = people_get(people, sample->uid, &config->policy, &person);
        if (r == 0)
            r = add(holders, HOLDER_USER, person.name,
                    queue ?: person.queue ?: slice ? slice->holder.queue : NULL, sample);
    } else if (unit && (queue || (!slice && is_worth_naming(sample, unit)))) {
        holders->has_named_unit |= queue != NULL;
        r = add(holders, HOLDER_UNIT, unit, queue, sample);
    } else {
        return 0;
    }
    take_out(slice ?: system, sample);
    return r;
}

/* Processes each count all of the pages that they share, so their sum may be more than is used. */
static void scale_to(struct holders *holders, int64_t memory_bytes) {
    int64_t sum = 0;
    for (size_t i = 0; i < holders->count; i++)
        sum += holders->items[i].cgroup ? 0 : holders->items[i].holder.memory_bytes;
    for (size_t i = 0; sum > memory_bytes && i < holders->count; i++) {
        int64_t *own = &holders->items[i].holder.memory_bytes;
        *own = mul_div(*own, memory_bytes, sum);
    }
}

int holders_from_survey(const struct survey *survey, int64_t memory_bytes,
                        const struct config *config, struct people *people,
                        struct holders *ret_holders) {
    struct holders holders = {.items = calloc(survey->n_samples + 1, sizeof(*holders.items))};
    if (!holders.items)
        return -ENOMEM;
    struct holder_reading system = {
        .holder = {.cpus_milli = survey->machine.cpus_milli, .memory_bytes = memory_bytes},
        .recent_cpus_milli = survey->machine.recent_cpus_milli,
    };
    int r = 0;
    for (size_t i = 0; r == 0 && i < survey->n_samples; i++)
        r = attribute(&holders, &survey->samples[i], config, people, &system);
    scale_to(&holders, memory_bytes);
    if (r == 0)
        r = add(&holders, HOLDER_SYSTEM, "system", NULL,
                &(struct survey_sample){.uid = UID_NONE,
                                        .cpus_milli = system.holder.cpus_milli,
                                        .recent_cpus_milli = system.recent_cpus_milli,
                                        .memory_bytes = system.holder.memory_bytes});
    if (r < 0) {
        holders_cleanup(&holders);
        return r;
    }
    people_sweep(people);
    *ret_holders = holders;
    return 0;
}

void holders_cleanup(struct holders *holders) {
    for (size_t i = 0; i < holders->count; i++) {
        free((char *)holders->items[i].holder.name);
        free((char *)holders->items[i].holder.queue);
        free((char *)holders->items[i].cgroup);
    }
    free(holders->items);
    *holders = (struct holders){0};
}
