/* The indices of a job's tasks. A task's number is its place among them, from 0. Most are one
 * range, which needs no allocation; the others are a list such as 1,6-7,10-90:20. */
#pragma once

#include "base/cleanup.h"

#include <stdbool.h>
#include <stdint.h>

struct index_range {
    uint32_t first;
    uint32_t step;
    uint32_t count;
};

struct task_indices {
    uint32_t first;
    uint32_t step; /* 1 in a list */
    uint32_t count;
    bool is_array;
    struct index_list *list; /* NULL for one range */
};

#define TASK_INDICES_SINGLE ((struct task_indices){.step = 1, .count = 1})

/* Reads INDEX or FIRST-LAST[:STEP], and moves `*text` past it and past a comma that leads to more.
 * -EINVAL if there is none, and -ERANGE if it ends before it begins. */
int index_range_parse(const char **text, struct index_range *ret_range);

/* Reads ranges with commas between them. -ERANGE unless the indices rise throughout. */
int task_indices_parse(const char *text, struct task_indices *ret_indices);
int task_indices_copy(struct task_indices indices, struct task_indices *ret_copy);
void task_indices_clear(struct task_indices *indices);
#define AUTO_INDICES __attribute__((cleanup(task_indices_clear)))

/* The list as it was read, or NULL for one range. */
const char *task_indices_text(struct task_indices indices);

uint32_t task_index(struct task_indices indices, uint32_t number);
/* False if there is no such task. */
bool task_number(struct task_indices indices, int64_t index, uint32_t *ret_number);
uint32_t task_count_below(struct task_indices indices, int64_t index);

/* An array takes as many ids as it has tasks. The last task has the job's own, so that one of the
 * tasks that still wait can always stand for them all. */
static inline int64_t task_id(int64_t job, uint32_t n_tasks, uint32_t number) {
    return number == n_tasks - 1 ? job : job + 1 + number;
}

static inline uint32_t task_number_of_id(int64_t job, uint32_t n_tasks, int64_t id) {
    return id == job ? n_tasks - 1 : (uint32_t)(id - job - 1);
}
