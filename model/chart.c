#include "model/chart.h"

#include "base/text.h"

/* So that a task of a few milliseconds shows in a point of an hour. */
#define PARTS_OF_A_UNIT 1e6

static const char *const curve_names[CURVE_COUNT] = {
    [CURVE_GUARANTEED] = "guaranteed", [CURVE_USED] = "used",       [CURVE_BORROWED] = "borrowed",
    [CURVE_OUTSIDE] = "outside",       [CURVE_WAITING] = "waiting",
};

static const char *const resource_names[SAMPLED_COUNT] = {
    [SAMPLED_CPUS] = "cpus", [SAMPLED_MEMORY] = "memory", [SAMPLED_GPUS] = "gpu"};

static const char *const event_names[SAMPLED_EVENT_COUNT] = {
    [SAMPLED_RECLAIM] = "reclaims",
    [SAMPLED_SUSPENSION] = "suspensions",
    [SAMPLED_MISSED_DEADLINE] = "missed_deadlines",
};

struct point {
    double recorded_seconds;
    double seconds[CURVE_COUNT][SAMPLED_COUNT];
    int64_t n_events[SAMPLED_EVENT_COUNT];
};

struct chart {
    struct chart_axis axis;
    const char *top;
    json_t *offered;    /* an object, as a set */
    const char **paths; /* its keys, the chosen ones first */
    size_t n_chosen;
    struct point *points; /* of each chosen queue in turn */
};

/* Steps that read well on a clock, and then whole days. */
static usec_t next_step(usec_t step) {
    static const int round_seconds[] = {30,   60,   120,   300,   600,   1200, 1800,
                                        3600, 7200, 10800, 21600, 43200, 86400};
    for (size_t i = 0; i < ARRAY_SIZE(round_seconds); i++)
        if (round_seconds[i] * USEC_PER_SEC > step)
            return round_seconds[i] * USEC_PER_SEC;
    return 2 * step;
}

static size_t count_points(usec_t since, usec_t until, usec_t step) {
    return (size_t)((until - 1) / step - since / step + 1);
}

struct chart_axis chart_axis_for(usec_t since, usec_t until, usec_t now, size_t max_points) {
    size_t source = 0;
    while (now - since > sample_steps[source].kept)
        source++;
    usec_t step = sample_steps[source].length;
    while (count_points(since, until, step) > max_points)
        step = next_step(step);
    while (source + 1 < SAMPLE_STEP_COUNT && step % sample_steps[source + 1].length == 0)
        source++;
    return (struct chart_axis){since - since % step, step, count_points(since, until, step),
                               source};
}

struct chart *chart_new(const struct chart_axis *axis, const char *top) {
    AUTO(chart_free) struct chart *chart = malloc(sizeof(*chart));
    if (!chart)
        return NULL;
    *chart = (struct chart){.axis = *axis, .top = top, .offered = json_object()};
    return chart->offered ? MOVE(chart) : NULL;
}

void chart_free(struct chart *chart) {
    if (!chart)
        return;
    json_decref(chart->offered);
    free(chart->paths);
    free(chart->points);
    free(chart);
}

int chart_offer(struct chart *chart, const char *path) {
    const char *rest = chart->top[0] ? text_after(path, chart->top) : "";
    if (!rest || (*rest != '\0' && *rest != '.'))
        return 0;
    return json_object_set_new_nocheck(chart->offered, path, json_null()) < 0 ? -ENOMEM : 0;
}

static int depth_of(const char *path) {
    int depth = *path != '\0';
    for (; *path; path++)
        depth += *path == '.';
    return depth;
}

static int compare_paths(const void *left, const void *right) {
    return strcmp(*(const char *const *)left, *(const char *const *)right);
}

static int compare_depths(const void *left, const void *right) {
    const int difference =
        depth_of(*(const char *const *)left) - depth_of(*(const char *const *)right);
    return difference != 0 ? difference : compare_paths(left, right);
}

int chart_choose(struct chart *chart) {
    const size_t n_offered = json_object_size(chart->offered);
    const size_t n_chosen = MIN(n_offered, CHART_QUEUES_MAX);
    if (n_offered == 0)
        return 0;
    chart->paths = calloc(n_offered, sizeof(*chart->paths));
    chart->points = calloc(n_chosen * chart->axis.n_points, sizeof(*chart->points));
    if (!chart->paths || !chart->points)
        return -ENOMEM;
    size_t count = 0;
    const char *path;
    const json_t *value;
    json_object_foreach (chart->offered, path, value)
        chart->paths[count++] = path;
    qsort(chart->paths, n_offered, sizeof(*chart->paths), compare_depths);
    qsort(chart->paths, n_chosen, sizeof(*chart->paths), compare_paths);
    chart->n_chosen = n_chosen;
    return 0;
}

const char *chart_path(const struct chart *chart, size_t position) {
    return position < chart->n_chosen ? chart->paths[position] : NULL;
}

static struct point *points_of(const struct chart *chart, size_t position) {
    return &chart->points[position * chart->axis.n_points];
}

static void add_part(struct point *point, const struct sample *sample, usec_t recorded,
                     double part) {
    point->recorded_seconds += part * (double)recorded / USEC_PER_SEC;
    for (int curve = 0; curve < CURVE_COUNT; curve++)
        for (int r = 0; r < SAMPLED_COUNT; r++)
            point->seconds[curve][r] += part * sample->seconds[curve][r];
    for (int event = 0; event < SAMPLED_EVENT_COUNT; event++)
        point->n_events[event] += sample->n_events[event];
}

void chart_add(struct chart *chart, const char *path, const struct sample *sample,
               usec_t recorded) {
    const struct chart_axis *axis = &chart->axis;
    size_t position = 0;
    while (position < chart->n_chosen && !text_equal(chart->paths[position], path))
        position++;
    if (position == chart->n_chosen || sample->started < 0)
        return;
    /* One that has only just begun may have no length yet, but an event. */
    const usec_t ended = MAX(sample->ended, sample->started + 1);
    for (usec_t from = MAX(sample->started, axis->start);
         from < MIN(ended, chart_axis_end(axis));) {
        const usec_t to = MIN(ended, from - from % axis->step + axis->step);
        add_part(&points_of(chart, position)[(from - axis->start) / axis->step], sample, recorded,
                 (double)(to - from) / (double)(ended - sample->started));
        from = to;
    }
}

/* Whole numbers are much quicker to write, and most are whole. */
static json_t *number_json(double value, double parts) {
    const int64_t rounded = (int64_t)(2 * MIN(MAX(value * parts, 0), 4e18) + 1) / 2;
    return rounded % (int64_t)parts == 0 ? json_integer(rounded / (int64_t)parts)
                                         : json_real((double)rounded / parts);
}

static json_t *average_json(const struct point *point, enum curve curve, enum sampled_resource r) {
    if (point->recorded_seconds <= 0)
        return json_null();
    const double average = point->seconds[curve][r] / point->recorded_seconds;
    return r == SAMPLED_MEMORY ? number_json(average, 1)
                               : number_json(average / MILLI, PARTS_OF_A_UNIT);
}

static bool has_resource(const struct point *points, size_t n_points, enum sampled_resource r) {
    for (size_t i = 0; i < n_points; i++)
        for (int curve = 0; curve < CURVE_COUNT; curve++)
            if (points[i].seconds[curve][r] > 0)
                return true;
    return false;
}

/* Gives a new array that `object` owns, or NULL. */
static json_t *add_array(json_t *object, const char *key) {
    json_t *array = json_array();
    return json_object_set_new(object, key, array) < 0 ? NULL : array;
}

static json_t *curves_json(const struct point *points, size_t n_points, enum curve curve) {
    AUTO_JSON json_t *curves = json_object();
    for (int r = 0; r < SAMPLED_COUNT; r++) {
        if (!has_resource(points, n_points, r))
            continue;
        json_t *averages = add_array(curves, resource_names[r]);
        for (size_t i = 0; i < n_points; i++)
            if (json_array_append_new(averages, average_json(&points[i], curve, r)) < 0)
                return NULL;
    }
    return MOVE(curves);
}

static json_t *queue_json(const struct chart *chart, size_t position) {
    const struct point *points = points_of(chart, position);
    const size_t n_points = chart->axis.n_points;
    AUTO_JSON json_t *queue = json_pack("{so}", "path", json_from_bytes(chart->paths[position]));
    json_t *recorded = add_array(queue, "recorded");
    /* Samples overlap where the clock was set back. */
    const double step_seconds = (double)chart->axis.step / USEC_PER_SEC;
    for (size_t i = 0; i < n_points; i++)
        if (json_array_append_new(
                recorded,
                number_json(MIN(points[i].recorded_seconds, step_seconds), USEC_PER_SEC)) < 0)
            return NULL;
    for (int curve = 0; curve < CURVE_COUNT; curve++)
        if (json_object_set_new(queue, curve_names[curve], curves_json(points, n_points, curve)) <
            0)
            return NULL;
    for (int event = 0; event < SAMPLED_EVENT_COUNT; event++) {
        json_t *counts = add_array(queue, event_names[event]);
        for (size_t i = 0; i < n_points; i++)
            if (json_array_append_new(counts, json_integer(points[i].n_events[event])) < 0)
                return NULL;
    }
    return MOVE(queue);
}

json_t *chart_json(const struct chart *chart, usec_t now) {
    AUTO_JSON json_t *queues = json_array();
    for (size_t i = 0; i < chart->n_chosen; i++)
        if (json_array_append_new(queues, queue_json(chart, i)) < 0)
            return NULL;
    const struct json_field fields[] = {
        {"start", json_from_usec(chart->axis.start)},
        {"step", json_from_usec(chart->axis.step)},
        {"points", json_integer((json_int_t)chart->axis.n_points)},
        {"now", json_from_usec(now)},
        {"queues", MOVE(queues)},
        {"queues_left_out",
         json_integer((json_int_t)(json_object_size(chart->offered) - chart->n_chosen))},
    };
    return JSON_FROM_FIELDS(fields);
}
