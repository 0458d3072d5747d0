/* Turns samples into the points of GetHistory's answer. Offer each queue that has samples, then
 * choose, then add the samples. */
#pragma once

#include "base/json.h"
#include "model/sample.h"

enum {
    CHART_POINTS_MIN = 2, /* since a period may lie across the end of any step */
    CHART_POINTS_DEFAULT = 200,
    CHART_POINTS_MAX = 400,
    CHART_QUEUES_MAX = 32,
};

struct chart_axis {
    usec_t start; /* a multiple of `step` */
    usec_t step;
    size_t n_points;
    size_t sample_step; /* the position in `sample_steps` of the samples to add */
};

/* The finest one for which samples are still kept at `now`. `since` is from 0 to before `until`. */
struct chart_axis chart_axis_for(usec_t since, usec_t until, usec_t now, size_t max_points);

static inline usec_t chart_axis_end(const struct chart_axis *axis) {
    return axis->start + (usec_t)axis->n_points * axis->step;
}

struct chart;

/* Of the queue `top`, which is borrowed and empty for the whole, and those below it. */
struct chart *chart_new(const struct chart_axis *axis, const char *top);
void chart_free(struct chart *chart);
DEFINE_AUTO(struct chart *, chart_free);

/* Passes over a queue that is elsewhere in the tree, or was offered before. */
int chart_offer(struct chart *chart, const char *path);
/* Keeps the queues nearest the top. */
int chart_choose(struct chart *chart);
/* The chosen ones, parents first, and NULL after the last. */
const char *chart_path(const struct chart *chart, size_t position);

/* Passes over a queue that is not chosen. `sample` may be the sum of several within one point, and
 * `recorded` is how much time it stands for. */
void chart_add(struct chart *chart, const char *path, const struct sample *sample, usec_t recorded);

/* NULL without memory. */
json_t *chart_json(const struct chart *chart, usec_t now);
