#include "agent/controller/account-check.h"

#include "base/array.h"
#include "base/clock.h"
#include "base/text.h"
#include "model/launch.h"

enum {
    THREADS_MAX = 8
};

struct account_checks {
    struct worker *worker;
    struct hash_table by_name;
};

/* The latest look-up of one user. */
struct account {
    struct work work;
    struct hash_link by_name;
    struct controller *controller;
    bool is_looking; /* a thread has `result` and `present` */
    int result;
    struct credentials present;
    usec_t valid_until; /* monotonic */
    job_id_t *waiting;  /* by id, since a job may end meanwhile */
    size_t n_waiting;
    size_t waiting_capacity;
    char name[];
};

int account_checks_new(struct controller *controller) {
    controller->account_checks = calloc(1, sizeof(*controller->account_checks));
    return controller->account_checks
               ? worker_new(controller->event, THREADS_MAX, &controller->account_checks->worker)
               : -ENOMEM;
}

void account_checks_free(struct account_checks *checks) {
    if (!checks)
        return;
    worker_free(checks->worker);
    HASH_FOREACH (struct account, account, &checks->by_name, by_name) {
        free(account->present.groups);
        free(account->waiting);
        free(account);
    }
    hash_clear(&checks->by_name);
    free(checks);
}

static void look_up(struct work *work) {
    struct account *account = CONTAINER_OF(work, struct account, work);
    free(MOVE(account->present.groups));
    account->result = account_find_credentials(account->name, NULL, &account->present);
}

static void on_looked_up(struct work *work, bool abandoned) {
    struct account *account = CONTAINER_OF(work, struct account, work);
    if (abandoned)
        return;
    account->is_looking = false;
    account->valid_until = USEC_NEVER;
    for (size_t i = 0; i < account->n_waiting; i++) {
        struct job *job = job_find(account->controller, account->waiting[i]);
        if (job && job->launch)
            attempts_launch(account->controller, job, NULL);
    }
    account->n_waiting = 0;
    /* A failed look-up applies only to the jobs that waited for it. */
    account->valid_until = account->result < 0 ? 0 : now_monotonic() + ACCOUNT_VALID_USEC;
}

static struct account *account_named(struct controller *controller, const char *name) {
    struct hash_table *by_name = &controller->account_checks->by_name;
    HASH_FOREACH_MATCH (struct account, known, by_name, by_name, hash_string(name))
        if (text_equal(known->name, name))
            return known;
    const size_t name_size = strlen(name) + 1;
    struct account *account = malloc(sizeof(*account) + name_size);
    if (!account)
        return NULL;
    *account =
        (struct account){.work = {.run = look_up, .done = on_looked_up}, .controller = controller};
    memcpy(account->name, name, name_size);
    hash_insert(by_name, &account->by_name, hash_string(name));
    return account;
}

static int await_look_up(struct account *account, job_id_t job) {
    if (ARRAY_RESERVE(account->waiting, account->waiting_capacity, account->n_waiting + 1) < 0 ||
        (!account->is_looking &&
         worker_submit(account->controller->account_checks->worker, &account->work) < 0))
        return -ENOMEM;
    account->is_looking = true;
    if (account->n_waiting == 0 || account->waiting[account->n_waiting - 1] != job)
        account->waiting[account->n_waiting++] = job;
    return -EAGAIN;
}

int account_check(struct controller *controller, struct job *job) {
    struct job_launch *launch = job->launch;
    if (!launch->user_is_named)
        return 0;
    struct account *account = account_named(controller, job->owner->name);
    if (!account)
        return -ENOMEM;
    if (account->is_looking || now_monotonic() >= account->valid_until)
        return await_look_up(account, job->id);
    if (account->result < 0)
        return account->result == -EAGAIN ? -EIO : account->result;
    /* The name may have gone to a new account. */
    if (account->present.uid != job->owner->uid)
        return -ESRCH;
    credentials_drop_revoked(&launch->credentials, &account->present, launch->unlisted_groups,
                             launch->n_unlisted_groups);
    return 0;
}
