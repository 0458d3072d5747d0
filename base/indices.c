#include "base/indices.h"

#include "base/macro.h"

#include <ctype.h>
#include <errno.h>
#include <string.h>

struct listed_range {
    struct index_range range;
    uint32_t first_number;
};

/* One allocation, with the text behind the ranges. */
struct index_list {
    size_t size_bytes;
    size_t n_ranges;
    struct listed_range ranges[];
};

static bool read_index(const char **text, uint32_t *ret_index) {
    const char *const start = *text;
    int64_t value = 0;
    for (; isdigit((unsigned char)**text) && value <= INT32_MAX; ++*text)
        value = value * 10 + (**text - '0');
    *ret_index = (uint32_t)value;
    return *text > start && value <= INT32_MAX;
}

/* True also if `separator` does not follow. */
static bool read_index_after(const char **text, char separator, uint32_t *index) {
    if (**text != separator)
        return true;
    ++*text;
    return read_index(text, index);
}

int index_range_parse(const char **text, struct index_range *ret_range) {
    uint32_t first;
    if (!read_index(text, &first))
        return -EINVAL;
    uint32_t last = first;
    uint32_t step = 1;
    if (!read_index_after(text, '-', &last) || !read_index_after(text, ':', &step) || step == 0)
        return -EINVAL;
    if (**text == ',' && (*text)[1])
        ++*text;
    else if (**text)
        return -EINVAL;
    if (last < first)
        return -ERANGE;
    *ret_range = (struct index_range){first, step, (last - first) / step + 1};
    return 0;
}

static uint32_t range_last(struct index_range range) {
    return range.first + (range.count - 1) * range.step;
}

static struct index_list *list_new(const char *text) {
    size_t n_ranges = 1;
    for (const char *next = text; *next; next++)
        n_ranges += *next == ',';
    const size_t text_size = strlen(text) + 1;
    const size_t size_bytes =
        sizeof(struct index_list) + n_ranges * sizeof(struct listed_range) + text_size;
    struct index_list *list = calloc(1, size_bytes);
    if (!list)
        return NULL;
    *list = (struct index_list){size_bytes, n_ranges};
    memcpy(&list->ranges[n_ranges], text, text_size);
    return list;
}

int task_indices_parse(const char *text, struct task_indices *ret_indices) {
    AUTO_FREE struct index_list *list = list_new(text);
    if (!list)
        return -ENOMEM;
    uint32_t count = 0;
    for (size_t i = 0; i < list->n_ranges; i++) {
        struct listed_range *listed = &list->ranges[i];
        const int r = index_range_parse(&text, &listed->range);
        if (r < 0)
            return r;
        if (i > 0 && listed->range.first <= range_last(list->ranges[i - 1].range))
            return -ERANGE;
        listed->first_number = count;
        count += listed->range.count;
    }
    const struct index_range first = list->ranges[0].range;
    if (list->n_ranges == 1)
        *ret_indices = (struct task_indices){first.first, first.step, count, true, NULL};
    else
        *ret_indices = (struct task_indices){first.first, 1, count, true, MOVE(list)};
    return 0;
}

int task_indices_copy(struct task_indices indices, struct task_indices *ret_copy) {
    if (indices.list) {
        struct index_list *list = malloc(indices.list->size_bytes);
        if (!list)
            return -ENOMEM;
        indices.list = memcpy(list, indices.list, indices.list->size_bytes);
    }
    *ret_copy = indices;
    return 0;
}

void task_indices_clear(struct task_indices *indices) {
    free(MOVE(indices->list));
}

const char *task_indices_text(struct task_indices indices) {
    return indices.list ? (const char *)&indices.list->ranges[indices.list->n_ranges] : NULL;
}

/* The last range whose first index and first number are at or below those given, or else the first
 * range. */
static struct listed_range find_range(struct task_indices indices, int64_t number, int64_t index) {
    if (!indices.list)
        return (struct listed_range){{indices.first, indices.step, indices.count}, 0};
    size_t low = 0;
    size_t high = indices.list->n_ranges;
    while (high - low > 1) {
        const size_t middle = low + (high - low) / 2;
        const struct listed_range *listed = &indices.list->ranges[middle];
        if (listed->first_number <= number && listed->range.first <= index)
            low = middle;
        else
            high = middle;
    }
    return indices.list->ranges[low];
}

uint32_t task_index(struct task_indices indices, uint32_t number) {
    const struct listed_range listed = find_range(indices, number, INT64_MAX);
    return listed.range.first + (number - listed.first_number) * listed.range.step;
}

uint32_t task_count_below(struct task_indices indices, int64_t index) {
    const struct listed_range listed = find_range(indices, INT64_MAX, index);
    const struct index_range range = listed.range;
    const int64_t within = index <= range.first ? 0 : (index - range.first - 1) / range.step + 1;
    return listed.first_number + (uint32_t)MIN(within, range.count);
}

bool task_number(struct task_indices indices, int64_t index, uint32_t *ret_number) {
    const uint32_t number = task_count_below(indices, index);
    if (number == indices.count || task_index(indices, number) != index)
        return false;
    *ret_number = number;
    return true;
}
