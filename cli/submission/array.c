#include "cli/submission/array.h"

#include "base/array.h"
#include "base/indices.h"
#include "cli/format/output.h"
#include "model/limits.h"

#include <assert.h>
#include <inttypes.h>
#include <string.h>

static const char malformed[] = "is no range or list such as 1-100, 0-90:10 (every tenth), "
                                "1,6-7,12 or 1-100%4 (four at once)";

struct index_set {
    uint32_t *indices;
    size_t count;
    size_t capacity;
};

static void index_set_clear(struct index_set *set) {
    free(set->indices);
}

static int compare_indices(const void *a, const void *b) {
    return COMPARE(*(const uint32_t *)a, *(const uint32_t *)b);
}

static void sort_and_merge(struct index_set *set) {
    assert(set->count > 0);
    qsort(set->indices, set->count, sizeof(*set->indices), compare_indices);
    size_t n_kept = 1;
    for (size_t i = 1; i < set->count; i++)
        if (set->indices[i] != set->indices[n_kept - 1])
            set->indices[n_kept++] = set->indices[i];
    set->count = n_kept;
}

static const char *read_range(const char **text, struct index_range *ret_range) {
    const int r = index_range_parse(text, ret_range);
    if (r == -ERANGE)
        return "ends before it begins; put the lower index first";
    return r < 0 ? malformed : NULL;
}

static const char *read_list(const char *text, struct index_set *set) {
    do {
        struct index_range range;
        const char *why = read_range(&text, &range);
        if (why)
            return why;
        /* The agent's limit also bounds the memory that sorting takes. */
        if (set->count + range.count > LIMIT_ARRAY_TASKS)
            return scratch_format("lists more tasks than the limit of %d; submit it in parts",
                                  LIMIT_ARRAY_TASKS);
        if (ARRAY_RESERVE(set->indices, set->capacity, set->count + range.count) < 0)
            return "does not fit in memory";
        for (uint32_t i = 0; i < range.count; i++)
            set->indices[set->count++] = range.first + i * range.step;
    } while (*text);
    sort_and_merge(set);
    return NULL;
}

/* The longest range that begins at this position. 1,6 reads better than 1-6:5. */
static struct index_range range_at(const struct index_set *set, size_t position) {
    const uint32_t *indices = set->indices + position;
    const size_t n_left = set->count - position;
    struct index_range range = {indices[0], n_left > 1 ? indices[1] - indices[0] : 1, 1};
    while (range.count < n_left && indices[range.count] - indices[range.count - 1] == range.step)
        range.count++;
    return range.count == 2 && range.step > 1 ? (struct index_range){indices[0], 1, 1} : range;
}

static uint32_t last_of(struct index_range range) {
    return range.first + (range.count - 1) * range.step;
}

static json_t *range_json(struct index_range range) {
    return json_pack("{sI sI sI}", "first", (json_int_t)range.first, "last",
                     (json_int_t)last_of(range), "step", (json_int_t)range.step);
}

static json_t *list_json(const struct index_set *set) {
    if (range_at(set, 0).count == set->count)
        return range_json(range_at(set, 0));
    AUTO_FREE char *text = NULL;
    size_t size;
    FILE *out = must(open_memstream(&text, &size));
    for (size_t position = 0; position < set->count;) {
        const struct index_range range = range_at(set, position);
        (void)fprintf(out, "%s%" PRIu32, position > 0 ? "," : "", range.first);
        if (range.count > 1)
            (void)fprintf(out, "-%" PRIu32, last_of(range));
        if (range.step > 1)
            (void)fprintf(out, ":%" PRIu32, range.step);
        position += range.count;
    }
    return json_pack("{ss}", "indices", (const char *)must(fclose(out) == 0 ? text : NULL));
}

const char *array_parse(const char *text, json_t **ret_array) {
    char *at_once_text = scratch_format("%s", text);
    const char *ranges = strsep(&at_once_text, "%");
    int64_t at_once = 0;
    if (at_once_text && parse_integer(at_once_text, 1, INT32_MAX, &at_once))
        return malformed;
    __attribute__((cleanup(index_set_clear))) struct index_set set = {0};
    struct index_range range = {0};
    const char *why = strchr(ranges, ',') ? read_list(ranges, &set) : read_range(&ranges, &range);
    if (why)
        return why;
    *ret_array = set.count > 0 ? list_json(&set) : range_json(range);
    if (at_once > 0)
        (void)json_object_set_new(*ret_array, "at_once", json_integer(at_once));
    return NULL;
}
