#include "agent/controller/notices.h"

#include "agent/controller/letter.h"
#include "agent/controller/private.h"
#include "agent/controller/save.h"
#include "agent/runtime/timer.h"
#include "agent/runtime/verdict.h"
#include "base/clock.h"
#include "base/text.h"

#include <inttypes.h>
#include <stdio.h>

#define ROW_PREFIX "notice/"
/* An array's first failure seldom comes alone, and the notice should count the others. */
#define GATHER_FAILURES_USEC (30 * USEC_PER_SEC)
#define RETRY_MIN_USEC USEC_PER_SEC
#define RETRY_MAX_USEC (3600 * USEC_PER_SEC)
#define GIVE_UP_USEC (24 * 3600 * USEC_PER_SEC)

enum {
    AT_ONCE = 4,
    AT_ONCE_PER_USER = 2, /* a user can stall their own sendmail */
    NOTICES_MAX = 10000,
    /* The second half of the room is for users with fewer than this. */
    FEW_NOTICES = 100,
};

enum notice_phase {
    NOTICE_NEW,
    NOTICE_SAVING,
    NOTICE_WAITING,
    NOTICE_SENDING,
    NOTICE_DONE,
    NOTICE_DELETING,
};

struct notice {
    struct list link;
    struct list sending_link;
    struct work work;
    struct controller *controller;
    struct occasion occasion;
    uint64_t owner_hash; /* 0 if its job had gone before a restart */
    enum notice_phase phase;
    usec_t due;         /* monotonic */
    usec_t retry_after; /* 0 until a try has failed */
    bool may_be_sent;   /* by an earlier agent, so that the keeper would not send it again */
    struct letter letter;
    sd_event_source *verdict;
};

struct notices {
    struct list all;
    size_t count;
    struct list sending;
    size_t n_sending;
    struct worker *worker;
    sd_event_source *timer;
};

static void notice_free(struct notices *notices, struct notice *notice) {
    notices->count--;
    list_remove(&notice->link);
    letter_clear(&notice->letter);
    sd_event_source_disable_unref(notice->verdict);
    free(notice);
}

static void log_unsent(const struct occasion *occasion, const char *cause, const char *sequel) {
    log_event(EVENT_NOTICE_FAILED, &(struct log_fields){.job = occasion->job},
              "The '%s' notice of job %" PRId64 " was not sent: %s. %s",
              notify_event_names[occasion->event], occasion->job, cause, sequel);
}

static bool has_room(const struct notices *notices, uint64_t owner_hash) {
    if (notices->count < NOTICES_MAX / 2 || notices->count >= NOTICES_MAX || owner_hash == 0)
        return notices->count < NOTICES_MAX;
    size_t count = 0;
    LIST_FOREACH (const struct notice, notice, &notices->all, link)
        if (notice->owner_hash == owner_hash && ++count == FEW_NOTICES)
            return false;
    return true;
}

static struct notice *notice_add(struct controller *controller, const struct occasion *occasion,
                                 enum notice_phase phase) {
    struct notices *notices = controller->notices;
    const struct job *job = job_find(controller, occasion->job);
    const uint64_t owner = job ? job->owner->by_user.hash : 0;
    struct notice *notice = has_room(notices, owner) ? malloc(sizeof(*notice)) : NULL;
    if (!notice) {
        log_unsent(occasion, "there is no room for more that wait", "It is dropped.");
        return NULL;
    }
    *notice = (struct notice){
        .controller = controller, .occasion = *occasion, .owner_hash = owner, .phase = phase};
    list_append(&notices->all, &notice->link);
    notices->count++;
    return notice;
}

/* ---- Sending ---- */

static const char *program_of(const struct node_config *config) {
    return config->notify_command ? config->notify_command : config->sendmail;
}

bool notices_can_be_sent(const struct controller *controller) {
    const char *program = program_of(&controller->config->node);
    return program && access(program, X_OK) == 0;
}

/* `failure` is NULL if it was sent. */
static void end_try(struct notice *notice, const char *failure, bool may_pass) {
    struct controller *controller = notice->controller;
    const bool tries_again =
        failure && may_pass && now_realtime() < notice->occasion.moment + GIVE_UP_USEC;
    if (failure && (!tries_again || notice->retry_after == 0))
        log_unsent(&notice->occasion, failure,
                   tries_again ? "Trying again, for up to a day." : "It is dropped.");
    letter_clear(&notice->letter);
    notice->verdict = sd_event_source_disable_unref(notice->verdict);
    notice->phase = tries_again ? NOTICE_WAITING : NOTICE_DONE;
    notice->retry_after = MIN(MAX(4 * notice->retry_after, RETRY_MIN_USEC), RETRY_MAX_USEC);
    notice->due = now_monotonic() + notice->retry_after;
    list_remove(&notice->sending_link);
    controller->notices->n_sending--;
    timer_arm(controller->notices->timer, 0);
    if (!tries_again) {
        save_hosts(controller); /* every batch has the notices */
        save_soon(controller);
    }
}

static void take_verdict(struct notice *notice, const struct errand_verdict *verdict) {
    char failure[sizeof(verdict->failure) + 32];
    (void)snprintf(failure, sizeof(failure), "%s %s",
                   notice->controller->config->node.notify_command ? "notify-command" : "sendmail",
                   verdict->failure);
    end_try(notice, verdict->failure[0] ? failure : NULL, true);
}

static int on_verdict(UNUSED sd_event_source *source, int fd, UNUSED uint32_t events,
                      void *userdata) {
    struct errand_verdict verdict;
    (void)verdict_read(fd, &verdict);
    take_verdict(userdata, &verdict);
    return 0;
}

/* The recipient is an argument, so no header can add one. */
static int hand_over(struct notice *notice) {
    const struct controller *controller = notice->controller;
    const struct node_config *config = &controller->config->node;
    const struct letter *letter = &notice->letter;
    char *const mail[] = {config->sendmail, (char *)"-oi", (char *)"--", letter->to, NULL};
    char *const command[] = {config->notify_command, NULL};
    const struct errand errand = {
        .kind = config->notify_command ? ERRAND_NOTICE : ERRAND_MAIL,
        .time_limit = config->hook_timeout,
        .key = hash_string(occasion_name(&notice->occasion).text),
        .command = config->notify_command ? command : mail,
        .environment = letter->variables,
        .owner = letter->owner,
        .input = letter->text,
        .quoted_path = letter->quoted_path,
    };
    const int fd = controller->context->start_errand(controller->context, &errand);
    return fd < 0 ? fd : verdict_watch(controller->event, fd, on_verdict, notice, &notice->verdict);
}

static void write_letter(struct work *work) {
    struct notice *notice = CONTAINER_OF(work, struct notice, work);
    const struct controller *controller = notice->controller;
    letter_write(controller->store, &notice->occasion, controller->options->users_by_name,
                 &notice->letter);
}

static void on_written(struct work *work, bool abandoned) {
    struct notice *notice = CONTAINER_OF(work, struct notice, work);
    if (abandoned)
        return;
    if (notice->letter.failure) {
        end_try(notice, notice->letter.failure, notice->letter.may_pass);
    } else if (!notices_can_be_sent(notice->controller)) {
        end_try(notice, "there is no sendmail or notify-command to run", false);
    } else {
        const int r = hand_over(notice);
        const struct errand_verdict verdict = verdict_of_error(r);
        if (r < 0)
            take_verdict(notice, &verdict);
    }
}

static void begin_try(struct notices *notices, struct notice *notice) {
    notice->phase = NOTICE_SENDING;
    notice->work = (struct work){.run = write_letter, .done = on_written};
    list_append(&notices->sending, &notice->sending_link);
    notices->n_sending++;
    if (worker_submit(notices->worker, &notice->work) < 0)
        end_try(notice, "no thread can be started", true);
}

static bool is_owner_busy(const struct notices *notices, const struct notice *notice) {
    size_t count = 0;
    LIST_FOREACH (const struct notice, other, &notices->sending, sending_link)
        count += other->owner_hash == notice->owner_hash;
    return count >= AT_ONCE_PER_USER;
}

static int on_timer(sd_event_source *timer, UNUSED uint64_t usec, void *userdata) {
    struct notices *notices = userdata;
    const usec_t now = now_monotonic();
    usec_t next = USEC_NEVER;
    LIST_FOREACH (struct notice, notice, &notices->all, link) {
        if (notices->n_sending == AT_ONCE)
            return 0; /* the end of one comes back here */
        if (is_owner_busy(notices, notice))
            continue; /* likewise */
        if (notice->phase == NOTICE_WAITING && notice->due <= now)
            begin_try(notices, notice);
        if (notice->phase == NOTICE_WAITING)
            next = MIN(next, notice->due);
    }
    timer_arm(timer, next);
    return 0;
}

size_t notices_count_failing(const struct controller *controller) {
    size_t count = 0;
    LIST_FOREACH (const struct notice, notice, &controller->notices->all, link)
        count += notice->retry_after > 0 && notice->phase < NOTICE_DONE;
    return count;
}

/* ---- Events ---- */

void notices_raise(struct controller *controller, struct job *job, enum notify_event event,
                   int64_t task_index) {
    if (!((job->notify & ~job->notified) >> event & 1))
        return;
    job->notified |= 1U << event;
    const struct occasion occasion = {job->id, event, now_realtime(), task_index};
    struct notice *notice = notice_add(controller, &occasion, NOTICE_NEW);
    if (notice && event == NOTIFY_FAIL && job->ended == 0)
        notice->due = now_monotonic() + GATHER_FAILURES_USEC;
    save_job(controller, job);
}

/* A notice of failure that has not gone yet will tell of a hold or the end too. Like a new one, it
 * must wait until the database has that. */
static bool hasten_failure(const struct notices *notices, job_id_t job) {
    LIST_FOREACH (struct notice, notice, &notices->all, link) {
        if (notice->occasion.job == job && notice->occasion.event == NOTIFY_FAIL &&
            notice->phase < NOTICE_SENDING && !notice->may_be_sent) {
            notice->phase = NOTICE_NEW;
            notice->due = 0;
            return true;
        }
    }
    return false;
}

void notices_raise_hold(struct controller *controller, struct job *job) {
    if (!(job->notify & (1U << NOTIFY_END | 1U << NOTIFY_FAIL)))
        return;
    job->notified |= 1U << NOTIFY_FAIL;
    const struct occasion occasion = {job->id, NOTIFY_FAIL, now_realtime(), NOTICE_NO_TASK};
    if (!hasten_failure(controller->notices, job->id))
        (void)notice_add(controller, &occasion, NOTICE_NEW);
    save_job(controller, job);
}

void notices_raise_end(struct controller *controller, struct job *job) {
    if (job_state(job) == JOB_FAILED)
        notices_raise(controller, job, NOTIFY_FAIL, NOTICE_NO_TASK);
    if (!(job->notified >> NOTIFY_FAIL & 1) || !hasten_failure(controller->notices, job->id))
        notices_raise(controller, job, NOTIFY_END, NOTICE_NO_TASK);
    job->notified = 0;
}

/* ---- Storage ---- */

int notices_put(const struct controller *controller, struct store_batch *batch) {
    LIST_FOREACH (struct notice, notice, &controller->notices->all, link) {
        const bool is_new = notice->phase == NOTICE_NEW;
        if (!is_new && notice->phase != NOTICE_DONE)
            continue;
        char name[sizeof(ROW_PREFIX) + sizeof(struct occasion_name)];
        char task[24];
        (void)snprintf(name, sizeof(name), ROW_PREFIX "%s", occasion_name(&notice->occasion).text);
        (void)snprintf(task, sizeof(task), "%" PRId64, notice->occasion.task_index);
        const struct setting_row row = {name, task};
        const int r = is_new ? store_batch_put(batch, TABLE_SETTINGS, &row)
                             : store_batch_delete(batch, TABLE_SETTINGS, &row);
        if (r < 0)
            return r;
        notice->phase = is_new ? NOTICE_SAVING : NOTICE_DELETING;
    }
    return 0;
}

void notices_note_commit(struct controller *controller, bool is_saved) {
    struct notices *notices = controller->notices;
    LIST_FOREACH (struct notice, notice, &notices->all, link) {
        if (notice->phase == NOTICE_SAVING) {
            notice->phase = is_saved ? NOTICE_WAITING : NOTICE_NEW;
            timer_arm(notices->timer, 0);
        } else if (notice->phase == NOTICE_DELETING && is_saved) {
            notice_free(notices, notice);
        } else if (notice->phase == NOTICE_DELETING) {
            notice->phase = NOTICE_DONE;
        }
    }
}

void notices_recover(struct controller *controller) {
    const char *name;
    const json_t *value;
    json_object_foreach (controller->settings, name, value) {
        const char *rest = text_after(name, ROW_PREFIX);
        struct occasion occasion;
        if (!rest || !occasion_parse(rest, &occasion))
            continue;
        occasion.task_index = strtoll(json_string_value(value), NULL, 10);
        /* As a new one it is sent only once this agent has shown that it may write. */
        struct notice *notice = notice_add(controller, &occasion, NOTICE_NEW);
        if (!notice)
            continue;
        const usec_t age = MAX(now_realtime() - occasion.moment, 0);
        if (occasion.event == NOTIFY_FAIL && age < GATHER_FAILURES_USEC &&
            job_find(controller, occasion.job))
            notice->due = now_monotonic() + GATHER_FAILURES_USEC - age;
        else
            notice->may_be_sent = true;
    }
}

int notices_new(struct controller *controller) {
    struct notices *notices = calloc(1, sizeof(*notices));
    if (!notices)
        return -ENOMEM;
    list_init(&notices->all);
    list_init(&notices->sending);
    controller->notices = notices;
    const int r = timer_new(controller->event, on_timer, notices, &notices->timer);
    return r < 0 ? r : worker_new(controller->event, AT_ONCE, &notices->worker);
}

void notices_free(struct notices *notices) {
    if (!notices)
        return;
    worker_free(notices->worker);
    LIST_FOREACH (struct notice, notice, &notices->all, link)
        notice_free(notices, notice);
    sd_event_source_disable_unref(notices->timer);
    free(notices);
}
