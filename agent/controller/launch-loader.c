#include "agent/controller/launch-loader.h"

#include "agent/controller/attempt.h"
#include "agent/store/reader.h"
#include "base/text.h"

#include <stdio.h>

enum {
    THREADS_MAX = 64,
    /* Threads beyond `init-workers` for jobs whose tasks already hold room. */
    URGENT_EXTRA_THREADS = 2,
};

/* It names its job by id, since the job may end meanwhile. */
struct load {
    struct work work;
    struct list link;
    struct controller *controller;
    job_id_t job;
    struct job_launch *launch;
    char failure[320];
    bool met_shortage;
};

/* A queue that has loads waiting. */
struct turn {
    struct list link;
    struct list loads;
    char queue[];
};

struct initializer {
    struct worker *worker;
    struct list turns;
    struct list urgent;
    struct list idle_launches;
    int64_t n_running;
};

int initializer_new(struct controller *controller) {
    struct initializer *initializer = calloc(1, sizeof(*initializer));
    if (!initializer)
        return -ENOMEM;
    list_init(&initializer->turns);
    list_init(&initializer->urgent);
    list_init(&initializer->idle_launches);
    controller->initializer = initializer;
    return worker_new(controller->event, THREADS_MAX, &initializer->worker);
}

void initializer_stop(struct initializer *initializer) {
    if (initializer)
        worker_free(MOVE(initializer->worker));
}

void initializer_free(struct initializer *initializer) {
    if (!initializer)
        return;
    LIST_FOREACH (struct turn, turn, &initializer->turns, link) {
        list_splice(&initializer->urgent, &turn->loads);
        free(turn);
    }
    LIST_FOREACH (struct load, load, &initializer->urgent, link)
        free(load);
    free(initializer);
}

static void run_load(struct work *work) {
    struct load *load = CONTAINER_OF(work, struct load, work);
    AUTO(store_reader_release) struct store_reader *reader =
        store_reader_acquire(load->controller->store);
    AUTO(store_cursor_end) struct store_cursor cursor = store_select_launch(reader, load->job);
    struct launch_row row;
    const int r = store_next(&cursor, &row) ? job_launch_from_row(&row, &load->launch) : -ENODATA;
    load->met_shortage = r == -ENOMEM || store_reader_met_shortage(reader);
    if (r < 0)
        (void)snprintf(load->failure, sizeof(load->failure),
                       "Cannot read its command from the database: %s.",
                       store_reader_failure(reader) ? store_reader_failure(reader) : strerror(-r));
}

static void give_up(struct controller *controller, struct job *job) {
    job->is_loading = false;
    attempts_put_back(controller, job);
}

static void start_loads(struct controller *controller);

static void finish_load(struct work *work, bool abandoned) {
    AUTO_FREE struct load *load = CONTAINER_OF(work, struct load, work);
    AUTO(job_launch_free) struct job_launch *launch = load->launch;
    struct controller *controller = load->controller;
    if (abandoned)
        return;
    controller->initializer->n_running--;
    struct job *job = job_find(controller, load->job);
    if (job && job->is_loading && load->met_shortage && !job->launch) {
        give_up(controller, job);
    } else if (job && job->is_loading) {
        job->is_loading = false;
        if (launch && !job->launch)
            initializer_adopt(controller, job, MOVE(launch));
        attempts_launch(controller, job, load->failure);
    }
    start_loads(controller);
}

static struct load *take_next_turn(struct initializer *initializer) {
    struct turn *turn = LIST_FIRST(&initializer->turns, struct turn, link);
    if (!turn)
        return NULL;
    struct load *load = LIST_FIRST(&turn->loads, struct load, link);
    list_remove(&load->link);
    list_remove(&turn->link);
    if (list_is_empty(&turn->loads))
        free(turn);
    else
        list_append(&initializer->turns, &turn->link);
    return load;
}

static struct load *take_next(struct controller *controller) {
    struct initializer *initializer = controller->initializer;
    const int64_t n_free = controller->config->init_workers - initializer->n_running;
    struct load *load = LIST_FIRST(&initializer->urgent, struct load, link);
    if (load && n_free + URGENT_EXTRA_THREADS > 0) {
        list_remove(&load->link);
        return load;
    }
    return n_free > 0 ? take_next_turn(initializer) : NULL;
}

static void start_loads(struct controller *controller) {
    for (struct load *load; (load = take_next(controller));) {
        struct job *job = job_find(controller, load->job);
        const bool is_wanted = job && job->is_loading;
        if (is_wanted && worker_submit(controller->initializer->worker, &load->work) == 0) {
            controller->initializer->n_running++;
            continue;
        }
        if (is_wanted)
            give_up(controller, job);
        free(load);
    }
}

static struct list *loads_of_queue(struct initializer *initializer, const char *queue) {
    LIST_FOREACH (struct turn, known, &initializer->turns, link)
        if (text_equal(known->queue, queue))
            return &known->loads;
    const size_t queue_size = strlen(queue) + 1;
    struct turn *turn = malloc(sizeof(*turn) + queue_size);
    if (!turn)
        return NULL;
    memcpy(turn->queue, queue, queue_size);
    list_init(&turn->loads);
    list_append(&initializer->turns, &turn->link);
    return &turn->loads;
}

void initializer_load(struct controller *controller, struct job *job) {
    struct initializer *initializer = controller->initializer;
    const bool is_urgent = job->n_attempts_in_memory > 0;
    /* A load that waits for its turn is overtaken by a second one, and dropped when its turn comes.
     */
    if (job->launch || (job->is_loading && (!is_urgent || job->is_loading_urgently)))
        return;
    struct load *load = malloc(sizeof(*load));
    struct list *line = !load       ? NULL
                        : is_urgent ? &initializer->urgent
                                    : loads_of_queue(initializer, job_spec(job).queue);
    if (!line) {
        free(load);
        give_up(controller, job);
        return;
    }
    *load = (struct load){
        .work = {.run = run_load, .done = finish_load},
        .controller = controller,
        .job = job->id,
    };
    list_append(line, &load->link);
    job->is_loading = true;
    job->is_loading_urgently = is_urgent;
    start_loads(controller);
}

size_t initializer_count_loads(const struct controller *controller) {
    const struct initializer *initializer = controller->initializer;
    size_t count = (size_t)initializer->n_running + list_count(&initializer->urgent);
    LIST_FOREACH (struct turn, turn, &initializer->turns, link)
        count += list_count(&turn->loads);
    return count;
}

void initializer_adopt(struct controller *controller, struct job *job, struct job_launch *launch) {
    job->launch = launch;
    launch->job = job;
    initializer_review(controller, job);
}

void initializer_review(struct controller *controller, struct job *job) {
    if (job->launch && list_is_empty(&job->launch->idle_link))
        list_append(&controller->initializer->idle_launches, &job->launch->idle_link);
}

void initializer_sweep(struct controller *controller) {
    LIST_FOREACH (struct job_launch, launch, &controller->initializer->idle_launches, idle_link) {
        struct job *job = launch->job;
        list_remove(&launch->idle_link);
        const bool is_between_tasks = job->n_attempts_in_memory > 0 && job->counts[JOB_WAITING] > 0;
        if (!job->is_new && !job->is_initialized && !is_between_tasks)
            job_launch_free(MOVE(job->launch));
    }
}
