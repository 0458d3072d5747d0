#include "agent/controller/launch-loader.h"

#include "agent/store/reader.h"
#include "base/text.h"

#include <stdio.h>

enum {
    THREADS_MAX = 64,
    /* Threads beyond `init-workers` for jobs whose tasks have already been placed. */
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
    struct hash_link by_queue;
    struct list loads;
    char queue[];
};

struct launch_loader {
    struct worker *worker;
    struct list turns;
    struct hash_table turns_by_queue;
    struct list urgent;
    struct list idle_launches;
    int64_t n_running;
};

int launch_loader_new(struct controller *controller) {
    struct launch_loader *launch_loader = calloc(1, sizeof(*launch_loader));
    if (!launch_loader)
        return -ENOMEM;
    list_init(&launch_loader->turns);
    list_init(&launch_loader->urgent);
    list_init(&launch_loader->idle_launches);
    controller->launch_loader = launch_loader;
    return worker_new(controller->event, THREADS_MAX, &launch_loader->worker);
}

void launch_loader_stop(struct launch_loader *launch_loader) {
    if (launch_loader)
        worker_free(MOVE(launch_loader->worker));
}

void launch_loader_free(struct launch_loader *launch_loader) {
    if (!launch_loader)
        return;
    LIST_FOREACH (struct turn, turn, &launch_loader->turns, link) {
        list_splice(&launch_loader->urgent, &turn->loads);
        free(turn);
    }
    LIST_FOREACH (struct load, load, &launch_loader->urgent, link)
        free(load);
    hash_clear(&launch_loader->turns_by_queue);
    free(launch_loader);
}

static void run_load(struct work *work) {
    struct load *load = CONTAINER_OF(work, struct load, work);
    AUTO(store_reader_release) struct store_reader *reader =
        store_reader_acquire(load->controller->store);
    AUTO(store_cursor_end) struct store_cursor cursor = store_select_launch(reader, load->job);
    struct launch_row row;
    const int r = store_next(&cursor, &row) ? job_launch_parse(row.description, row.environment,
                                                               row.script, &load->launch)
                                            : -ENODATA;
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
    controller->launch_loader->n_running--;
    struct job *job = job_find(controller, load->job);
    if (job && job->is_loading && load->met_shortage && !job->launch) {
        give_up(controller, job);
    } else if (job && job->is_loading) {
        job->is_loading = false;
        if (launch && !job->launch)
            launch_loader_adopt(controller, job, MOVE(launch));
        attempts_launch(controller, job, load->failure);
    }
    start_loads(controller);
}

/* The queues take turns, one load each. */
static struct load *take_next_turn(struct launch_loader *launch_loader) {
    struct turn *turn = LIST_FIRST(&launch_loader->turns, struct turn, link);
    if (!turn)
        return NULL;
    struct load *load = LIST_FIRST(&turn->loads, struct load, link);
    list_remove(&load->link);
    list_remove(&turn->link);
    if (list_is_empty(&turn->loads)) {
        hash_remove(&launch_loader->turns_by_queue, &turn->by_queue);
        free(turn);
    } else {
        list_append(&launch_loader->turns, &turn->link);
    }
    return load;
}

static struct load *take_next(struct controller *controller) {
    struct launch_loader *launch_loader = controller->launch_loader;
    const int64_t n_free = controller->config->init_workers - launch_loader->n_running;
    struct load *load = LIST_FIRST(&launch_loader->urgent, struct load, link);
    if (load && n_free + URGENT_EXTRA_THREADS > 0) {
        list_remove(&load->link);
        return load;
    }
    return n_free > 0 ? take_next_turn(launch_loader) : NULL;
}

static void start_loads(struct controller *controller) {
    for (struct load *load; (load = take_next(controller));) {
        struct job *job = job_find(controller, load->job);
        const bool is_wanted = job && job->is_loading;
        if (is_wanted && worker_submit(controller->launch_loader->worker, &load->work) == 0) {
            controller->launch_loader->n_running++;
            continue;
        }
        if (is_wanted)
            give_up(controller, job);
        free(load);
    }
}

static struct list *loads_of_queue(struct launch_loader *launch_loader, const char *queue) {
    const uint64_t hash = hash_string(queue);
    HASH_FOREACH_MATCH (struct turn, known, &launch_loader->turns_by_queue, by_queue, hash)
        if (text_equal(known->queue, queue))
            return &known->loads;
    const size_t queue_size = strlen(queue) + 1;
    struct turn *turn = malloc(sizeof(*turn) + queue_size);
    if (!turn)
        return NULL;
    memcpy(turn->queue, queue, queue_size);
    list_init(&turn->loads);
    hash_insert(&launch_loader->turns_by_queue, &turn->by_queue, hash);
    list_append(&launch_loader->turns, &turn->link);
    return &turn->loads;
}

void launch_loader_load(struct controller *controller, struct job *job) {
    struct launch_loader *launch_loader = controller->launch_loader;
    const bool is_urgent = job->n_attempts_in_memory > 0;
    /* A load that waits for its turn is overtaken by a second one, and dropped when its turn comes.
     */
    if (job->launch || (job->is_loading && (!is_urgent || job->is_loading_urgently)))
        return;
    struct load *load = malloc(sizeof(*load));
    struct list *loads = !load       ? NULL
                         : is_urgent ? &launch_loader->urgent
                                     : loads_of_queue(launch_loader, job_sched_spec(job).queue);
    if (!loads) {
        free(load);
        give_up(controller, job);
        return;
    }
    *load = (struct load){
        .work = {.run = run_load, .done = finish_load},
        .controller = controller,
        .job = job->id,
    };
    list_append(loads, &load->link);
    job->is_loading = true;
    job->is_loading_urgently = is_urgent;
    start_loads(controller);
}

size_t controller_count_loads(const struct controller *controller) {
    const struct launch_loader *launch_loader = controller->launch_loader;
    size_t count = (size_t)launch_loader->n_running + list_count(&launch_loader->urgent);
    LIST_FOREACH (struct turn, turn, &launch_loader->turns, link)
        count += list_count(&turn->loads);
    return count;
}

void launch_loader_adopt(struct controller *controller, struct job *job,
                         struct job_launch *launch) {
    job->launch = launch;
    launch->job = job;
    launch_loader_review(controller, job);
}

void launch_loader_review(struct controller *controller, struct job *job) {
    if (job->launch && list_is_empty(&job->launch->idle_link))
        list_append(&controller->launch_loader->idle_launches, &job->launch->idle_link);
}

void launch_loader_sweep(struct controller *controller) {
    LIST_FOREACH (struct job_launch, launch, &controller->launch_loader->idle_launches, idle_link) {
        struct job *job = launch->job;
        list_remove(&launch->idle_link);
        const bool is_between_tasks = job->n_attempts_in_memory > 0 && job->counts[JOB_WAITING] > 0;
        if (!job->is_new && !job->is_initialized && !is_between_tasks)
            job_launch_free(MOVE(job->launch));
    }
}
