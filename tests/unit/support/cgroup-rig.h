/* Real tasks in a private tree on the real kernel. The test process plays the keeper. */
#pragma once

#include "base/macro.h"
#include "cgroup/cgroup.h"

#include <setjmp.h>
#include <stdarg.h>

#include <cmocka.h>

enum {
    RIG_TASKS_MAX = 4
};

struct rig_task {
    struct cgroup_task *task;
    const char *queue;
    char name[16];
    pid_t pid;
    uint64_t start_ticks;
    int output_fd;
};

struct rig {
    char directory[64];
    struct cgroup_tree_options options;
    struct cgroup_tree *tree;
    struct rig_task tasks[RIG_TASKS_MAX];
    size_t n_tasks;
};

/* With whatever cgroups are ours, or with none. The teardown fails if anything is left. */
int rig_setup(void **state);
int rig_setup_without_cgroups(void **state);
int rig_teardown(void **state);
#define RIG_TEST(test) cmocka_unit_test_setup_teardown(test, rig_setup, rig_teardown)

/* Both skip the test, saying why. */
void rig_need(const struct rig *rig, enum cgroup_ability_id ability);
void rig_need_guest(void);

/* Runs `script` under sh in the rig's directory. `limits` may be NULL. */
struct rig_task *rig_start(struct rig *rig, const char *queue, const struct cgroup_limits *limits,
                           const char *script);
/* As a new agent would. */
void rig_reopen(struct rig *rig);
/* The next line of its output, which is a number. */
long rig_read_number(const struct rig_task *task);
/* Reaps its first process and returns the wait status. */
int rig_wait(const struct rig_task *task);

typedef int rig_step_t(struct cgroup_task *task, struct cgroup_wait *ret_wait);
/* Repeats a step, exactly when it asks to be repeated, until it is done. */
void rig_finish(rig_step_t *step, const struct rig_task *task);

bool rig_is_alive(pid_t pid);
size_t rig_count_processes(const struct rig_task *task);

/* Pauses briefly, and fails the test once the deadline, which starts as 0, has passed. */
void rig_pause(usec_t *deadline, const char *waiting_for);
#define RIG_WAIT_UNTIL(condition)                                                                  \
    for (usec_t deadline_ = 0; !(condition);)                                                      \
    rig_pause(&deadline_, #condition)
