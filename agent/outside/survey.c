#include "agent/outside/survey.h"

#include "agent/outside/meters.h"
#include "base/array.h"
#include "base/clock.h"
#include "base/macro.h"

#include <string.h>
#include <sys/inotify.h>

/* A burst of five seconds shows as a quarter of its CPUs, and lasting use reaches three quarters in
 * a little over twenty. */
#define SMOOTHING_USEC (15 * USEC_PER_SEC)

/* The ranges of systemd's "Users, Groups, UIDs and GIDs". */
enum {
    UID_FIRST_PERSON = 1000,
    UID_FIRST_DYNAMIC = 61184,
    UID_LAST_DYNAMIC = 65519,
    UID_NOBODY = 65534,
};

bool uid_is_person(uid_t uid) {
    return uid >= UID_FIRST_PERSON && uid != UID_NOBODY && uid != UID_NONE &&
           (uid < UID_FIRST_DYNAMIC || uid > UID_LAST_DYNAMIC);
}

static int compare_samples(const void *a, const void *b) {
    const struct survey_sample *left = a;
    const struct survey_sample *right = b;
    return left->cgroup && right->cgroup ? strcmp(left->cgroup, right->cgroup)
                                         : COMPARE(left->uid, right->uid);
}

const struct survey_sample *survey_find(const struct survey *survey,
                                        const struct survey_sample *like) {
    return survey->n_samples == 0
               ? NULL
               : bsearch(like, survey->samples, survey->n_samples, sizeof(*like), compare_samples);
}

int survey_add(struct survey *survey, struct survey_sample sample) {
    if (ARRAY_RESERVE(survey->samples, survey->capacity, survey->n_samples + 1) < 0)
        return -ENOMEM;
    if (sample.cgroup && !(sample.cgroup = strdup(sample.cgroup)))
        return -ENOMEM;
    survey->samples[survey->n_samples++] = sample;
    return 0;
}

bool survey_watch(const struct survey_options *options, const char *directory) {
    return inotify_add_watch(options->inotify_fd, directory, IN_CREATE | IN_ONLYDIR) >= 0;
}

int survey_take(const struct survey_options *options, const struct survey *last,
                struct survey *ret_survey) {
    struct survey survey = {.taken = now_monotonic(), .machine.cpu_time = meter_machine_cpu_time()};
    usec_t tasks_cpu_time = 0;
    const int r = options->by_units ? survey_units(options, last, &survey, &tasks_cpu_time)
                                    : survey_processes(options, &survey, &tasks_cpu_time);
    if (r < 0) {
        survey_cleanup(&survey);
        return r;
    }
    survey.machine.cpu_time -= tasks_cpu_time + clock_read(CLOCK_PROCESS_CPUTIME_ID);
    if (survey.n_samples > 0)
        qsort(survey.samples, survey.n_samples, sizeof(*survey.samples), compare_samples);
    *ret_survey = survey;
    return 0;
}

void survey_cleanup(struct survey *survey) {
    for (size_t i = 0; i < survey->n_samples; i++)
        free((char *)survey->samples[i].cgroup);
    free(survey->samples);
    *survey = (struct survey){0};
}

static void smooth(struct survey_sample *sample, const struct survey_sample *before, usec_t elapsed,
                   int64_t most_milli) {
    /* A counter starts again with its cgroup, and a process takes its time along when it goes. */
    const usec_t used = MAX(sample->cpu_time - before->cpu_time, 0);
    sample->recent_cpus_milli = MIN(mul_div(used, MILLI, elapsed), most_milli);
    sample->cpus_milli = mul_div(before->cpus_milli, SMOOTHING_USEC, SMOOTHING_USEC + elapsed) +
                         mul_div(sample->recent_cpus_milli, elapsed, SMOOTHING_USEC + elapsed);
}

void survey_smooth(struct survey *survey, const struct survey *last) {
    const usec_t elapsed = survey->taken - last->taken;
    if (last->taken == 0 || elapsed <= 0)
        return;
    const int64_t most_milli = sysconf(_SC_NPROCESSORS_ONLN) * MILLI;
    smooth(&survey->machine, &last->machine, elapsed, most_milli);
    for (size_t i = 0; i < survey->n_samples; i++) {
        const struct survey_sample *before = survey_find(last, &survey->samples[i]);
        if (before)
            smooth(&survey->samples[i], before, elapsed, most_milli);
    }
}
