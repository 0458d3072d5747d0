#include "tests/unit/support/sched-rig.h"

#include "base/text.h"

int stage_setup(void **state) {
    *state = calloc(1, sizeof(struct stage));
    return *state ? 0 : -1;
}

int stage_teardown(void **state) {
    struct stage *stage = *state;
    sched_free(stage->sched);
    config_free(stage->config);
    free(stage);
    return 0;
}

void stage_configure(struct stage *stage, const char *text) {
    const struct config_machine machine = {"host", 64 * MILLI, 512 * GIB, NULL};
    AUTO_FREE char *whole = text_format("[node]\nresource.gpu = 4\n%s", text);
    assert_non_null(whole);
    struct config *config = NULL;
    struct config_report report;
    const int r = config_parse("test", whole, strlen(whole),
                               &(struct config_options){.machine = &machine}, &config, &report);
    config_report_clear(&report);
    assert_int_equal(r, 0);
    assert_int_equal(stage->sched ? sched_set_policy(stage->sched, &config->policy)
                                  : sched_new(&config->policy, &stage->sched),
                     0);
    config_free(stage->config);
    stage->config = config;
}

void stage_add_node(struct stage *stage, const char *name, int64_t cpus, int64_t memory_bytes,
                    int64_t gpus) {
    struct sched_node_spec spec = {name, {{cpus * MILLI, memory_bytes, 0, gpus * MILLI}}, {false}};
    spec.is_devices[GPU] = gpus > 0;
    assert_int_equal(sched_node_put(stage->sched, &spec, &stage->node), 0);
}

struct stage *stage_open(void **state, int64_t cpus, int64_t gpus, const char *configuration) {
    struct stage *stage = *state;
    stage_configure(stage, configuration);
    stage_add_node(stage, "n1", cpus, 64 * GIB, gpus);
    return stage;
}

struct staged_job *stage_submit(struct stage *stage, const struct order *order) {
    assert_true(stage->n_jobs < STAGE_JOBS_MAX);
    struct staged_job *job = &stage->jobs[stage->n_jobs];
    const int64_t memory = order->memory || order->default_memory ? order->memory : MIB;
    stage->admitted = (struct sched_job_spec){
        .id = (job_id_t)stage->n_jobs + 1,
        .queue = order->queue,
        .user = order->user ? order->user : "ann",
        .request = {{MAX(order->cpus, 1) * MILLI, memory, 0, order->gpus_milli}},
        .time_limit = order->time ? order->time : USEC_NEVER,
        .node = order->node,
        .at_once = order->at_once,
        .priority = order->priority,
        .on_reclaim = order->on_reclaim,
        .saves_work = order->saves_work,
        .no_preempt = order->no_preempt,
        .exclusive = order->exclusive,
        .userdata = job,
    };
    const struct sched_identity identity = {stage->admitted.user, (char *[]){order->group, NULL}};
    sched_admit(stage->sched, &identity, &stage->admitted, NULL, &stage->admission);
    if (stage->admission.verdict != ADMIT_OK)
        return NULL;
    stage->n_jobs++;
    assert_int_equal(sched_job_add(stage->sched, &stage->admitted, &job->handle), 0);
    assert_int_equal(sched_job_enqueue(stage->sched, job->handle, 0, MAX(order->tasks, 1), 0), 0);
    return job;
}

static void end_run(const struct stage *stage, struct staged_job *job, struct sched_run *run) {
    int kept = 0;
    for (int i = 0; i < job->n_running; i++)
        if (job->runs[i] != run)
            job->runs[kept++] = job->runs[i];
    job->n_running = kept;
    sched_run_end(stage->sched, run);
}

static void carry_out(struct stage *stage, const struct sched_action *action) {
    struct staged_job *job = action->job_userdata;
    if (action->kind == SCHED_RECLAIM_OUTSIDE) {
        const struct outside_order *orders;
        stage->n_outside_orders = sched_node_outside_orders(action->node, &orders);
        return;
    }
    job->seen[action->kind]++;
    job->last_seen[action->kind] = stage->now;
    if (action->kind == SCHED_START) {
        assert_true(job->n_running < STAGE_RUNS_MAX);
        job->runs[job->n_running++] = action->run;
    } else if (action->kind == SCHED_KILL && !stage->kills_hang) {
        end_run(stage, job, action->run);
        assert_int_equal(sched_job_enqueue(stage->sched, job->handle, action->task, 1, 0), 0);
    } else if (action->kind == SCHED_INITIALIZE || action->kind == SCHED_UNLOAD) {
        job->is_initialized = action->kind == SCHED_INITIALIZE;
    } else if (action->kind == SCHED_MISS) {
        stage->last_miss = action->explanation;
    }
}

void stage_pass(struct stage *stage, usec_t duration) {
    const usec_t end = stage->now + duration;
    for (; stage->now <= end; stage->now = sched_wakeup(stage->sched)) {
        struct sched_action action;
        int r;
        while ((r = sched_next_action(stage->sched, stage->now, &action)) > 0)
            carry_out(stage, &action);
        assert_int_equal(r, 0);
        assert_true(sched_wakeup(stage->sched) > stage->now);
    }
    stage->now = end;
}

void stage_finish_at(struct stage *stage, struct staged_job *job, int position) {
    assert_true(position < job->n_running);
    end_run(stage, job, job->runs[position]);
    stage_pass(stage, 0);
}

void stage_finish(struct stage *stage, struct staged_job *job) {
    stage_finish_at(stage, job, 0);
}

void stage_withdraw(struct stage *stage, const struct staged_job *job) {
    assert_int_equal(sched_job_dequeue(stage->sched, job->handle, 0, UINT32_MAX), 0);
    stage_pass(stage, 0);
}

struct sched_run_state stage_run_state(const struct staged_job *job, int position) {
    struct sched_run_state state;
    assert_true(position < job->n_running);
    sched_run_get_state(job->runs[position], &state);
    return state;
}

struct sched_queue_report stage_queue(const struct stage *stage, const char *path) {
    struct sched_queue_report report = {0};
    for (size_t i = 0; sched_report_queue(stage->sched, i, &report); i++)
        if (text_equal(report.path, path))
            return report;
    return (struct sched_queue_report){0};
}

struct sched_why stage_why(const struct stage *stage, const struct staged_job *job) {
    struct sched_why why;
    sched_why(stage->sched, job->handle, &why);
    return why;
}
