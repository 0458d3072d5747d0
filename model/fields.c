#include "model/fields.h"

#include "base/text.h"
#include "model/launch.h"

#include <assert.h>
#include <signal.h>
#include <stdio.h>

#define MEMBER(type, member)                                                                       \
    .offset = offsetof(type, member), .size = sizeof(((type *)NULL)->member)
#define SETTING(member) .home = HOME_SETTINGS, MEMBER(struct job_settings, member)
#define LAUNCH(member) .home = HOME_LAUNCH, MEMBER(struct job_launch, member)
#define OPTION(...) .option = {__VA_ARGS__}
#define FOR_ADDED_OPTION (FOR_NEW | FOR_EVERYONE | FOR_FORMAT_2)
#define FOR_ALL_VERBS (FOR_NEW | FOR_UPDATE | FOR_RETRY)

const struct job_field job_fields[] = {
    {"queue", FIELD_TEXT, 1, LIMIT_NAME_BYTES, FOR_NEW | FOR_UPDATE,
     OPTION("queue", 'q', "QUEUE", "The queue; a new job goes to your default one")},
    {"name", FIELD_TEXT, 1, LIMIT_NAME_BYTES, FOR_NEW | FOR_UPDATE | FOR_NODE, LAUNCH(name),
     OPTION("name", 'J', "NAME", "A name for the job; a new one has its command's")},
    {"resources", FIELD_RESOURCE, 0, 0, FOR_ALL_VERBS, .resource = "cpus",
     OPTION("cpus", 'c', "N", "CPUs for each task, such as 4 or 0.5; a new job has 1")},
    {"resources", FIELD_RESOURCE, 0, 0, FOR_ALL_VERBS, .resource = "memory",
     OPTION("mem", 0, "SIZE",
            "A limit on each task's memory, such as 4G; without one, a task gets more as it needs "
            "more")},
    {"resources", FIELD_RESOURCE, 0, 0, FOR_ALL_VERBS, .resource = "vmem",
     OPTION("vmem", 0, "SIZE", "A limit on the address space of all of a task's processes")},
    {"resources", FIELD_RESOURCE, 0, 0, FOR_ALL_VERBS, .resource = "gpu",
     OPTION("gpus", 0, "N", "GPUs for each task, or a part of one such as 0.5 or 1/3")},
    {"resources", FIELD_RESOURCE, 0, 0, FOR_ALL_VERBS,
     OPTION("resource", 0, "NAME=N", "Another resource that the nodes declare; may be repeated")},
    {"time_limit", FIELD_DURATION, 0, SECONDS_MAX, FOR_ALL_VERBS,
     OPTION("time", 't', "DURATION", "A time limit for each task, such as 90min or 1:30:00")},
    {"priority", FIELD_INTEGER, INT32_MIN, INT32_MAX, FOR_NEW | FOR_UPDATE | FOR_EVERYONE,
     SETTING(priority), .show_position = 3,
     OPTION("priority", 0, "N",
            "Higher is sooner, in a queue that has priorities; a new job has 0")},
    {"no_preempt", FIELD_FLAG, 0, 0, FOR_NEW | FOR_UPDATE | FOR_EVERYONE, SETTING(no_preempt),
     .show_position = 8,
     OPTION("no-preempt", 0, NULL,
            "Start only within the queue's guarantee, never to be reclaimed")},
    {"on_reclaim", FIELD_CHOICE, 1, LIMIT_NAME_BYTES, FOR_NEW | FOR_UPDATE | FOR_EVERYONE,
     SETTING(on_reclaim), .show_position = 7,
     OPTION("on-reclaim", 0, "auto|requeue|cancel|suspend",
            "What becomes of a task when the capacity that it borrowed is needed")},
    {"no_preempt", FIELD_NEGATION, 0, 0, FOR_UPDATE,
     OPTION("preempt", 0, NULL, "Undo --no-preempt")},
    {"after", FIELD_JOB_IDS, 0, LIMIT_PREREQUISITES, FOR_NEW | FOR_UPDATE | FOR_EVERYONE,
     .home = HOME_LAUNCH, .show_position = 1,
     OPTION("after", 0, "ID",
            "Start once this job, or a task such as 7.3, has succeeded; may be repeated, a list, "
            "or none")},
    {"after_any", FIELD_JOB_IDS, 0, LIMIT_PREREQUISITES, FOR_NEW | FOR_UPDATE | FOR_EVERYONE,
     .home = HOME_LAUNCH, .show_position = 2,
     OPTION("after-any", 0, "ID", "Start once this job has ended in any way")},
    {"after_failure", FIELD_JOB_IDS, 0, LIMIT_PREREQUISITES, FOR_ADDED_OPTION | FOR_UPDATE,
     .home = HOME_LAUNCH, .show_position = 10,
     OPTION("after-failure", 0, "ID", "Start once this job has failed or was cancelled")},
    {"after_start", FIELD_JOB_IDS, 0, LIMIT_PREREQUISITES, FOR_ADDED_OPTION | FOR_UPDATE,
     .home = HOME_LAUNCH, .show_position = 11,
     OPTION("after-start", 0, "ID", "Start once this job has started")},
    {"after_each", FIELD_JOB_IDS, 0, LIMIT_PREREQUISITES, FOR_ADDED_OPTION, .home = HOME_LAUNCH,
     .show_position = 12,
     OPTION("after-each", 0, "ID",
            "Start each task once this job's task of the same index has succeeded")},
    {"singleton", FIELD_FLAG, 0, 0, FOR_ADDED_OPTION, .home = HOME_LAUNCH, .show_position = 13,
     OPTION("singleton", 0, NULL, "Start once your earlier jobs of the same name have ended")},
    {"start_at", FIELD_MOMENT, 0, 2 * SECONDS_MAX, FOR_ADDED_OPTION | FOR_UPDATE,
     .home = HOME_LAUNCH, .show_position = 14,
     OPTION("start-at", 0, "TIME", "Start no sooner than this: 18:00, +2h or '2030-01-31 18:00'")},
    {"hold", FIELD_FLAG, 0, 0, FOR_NEW, OPTION("hold", 0, NULL, "Wait until it is released")},
    {"no_requeue", FIELD_FLAG, 0, 0, FOR_ADDED_OPTION | FOR_UPDATE, SETTING(no_requeue),
     .show_position = 15,
     OPTION("no-requeue", 0, NULL,
            "Never start an interrupted task again; a reclaim may still freeze it")},
    {"no_requeue", FIELD_NEGATION, 0, 0, FOR_UPDATE,
     OPTION("requeue", 0, NULL, "Undo --no-requeue")},
    {"warn_signal", FIELD_SIGNAL, 1, NSIG - 1, FOR_NEW | FOR_EVERYONE, SETTING(warn_signal),
     .initial = SIGTERM, .show_position = 6,
     OPTION("warn-signal", 0, "SIGNAL",
            "The signal on which a task saves its work, so that a reclaim warns it; TERM unless "
            "given")},
    {"reclaim_signal", FIELD_SIGNAL, 1, NSIG - 1, FOR_ADDED_OPTION | FOR_NODE,
     LAUNCH(reclaim_signal), .show_position = 16,
     OPTION("reclaim-signal", 0, "SIGNAL", "The same, but not for a cancel or at the time limit")},
    {"limit_signal", FIELD_SIGNAL, 1, NSIG - 1, FOR_ADDED_OPTION | FOR_NODE, LAUNCH(limit_signal),
     .show_position = 17,
     OPTION("limit-signal", 0, "SIGNAL", "A signal to get ahead of the time limit")},
    {"limit_signal_before", FIELD_DURATION, 0, SECONDS_MAX, FOR_NEW | FOR_EVERYONE | FOR_NODE,
     LAUNCH(limit_signal_before), .show_position = 18,
     OPTION("limit-signal-before", 0, "DURATION", "How far ahead, if not 1min")},
    {"limit_signal_to", FIELD_CHOICE, 1, LIMIT_NAME_BYTES, FOR_NEW | FOR_EVERYONE | FOR_NODE,
     LAUNCH(limit_signal_to), .show_position = 19,
     OPTION("limit-signal-to", 0, "command|script|steps|all",
            "Which processes get it, as for 'capsched signal'")},
    {"environment", FIELD_ENVIRONMENT, 0, LIMIT_ENVIRONMENT_BYTES, FOR_NEW,
     OPTION("export", 0, "NAME[=VALUE],...",
            "Pass on only these variables and a login's, or with 'all' in the list yours too")},
    {"variables", FIELD_TEXTS, 0, LIMIT_VARIABLES_BYTES, FOR_NEW | FOR_NODE | FOR_FORMAT_2,
     LAUNCH(variables),
     OPTION("variable", 0, "NAME=PATTERN",
            "Set a variable when a task starts, with % letters as in -o; may be repeated")},
    {"labels", FIELD_TEXTS, 0, LIMIT_LABELS_BYTES, FOR_NEW | FOR_EVERYONE, .home = HOME_LAUNCH,
     .show_position = 20,
     OPTION("label", 0, "NAME=TEXT", "A note on the job, which everyone can see; may be repeated")},
    {"notify", FIELD_TEXT, 1, LIMIT_NAME_BYTES, FOR_ADDED_OPTION, LAUNCH(notify),
     .show_position = 22,
     OPTION("notify", 0, "EVENT,...",
            "Mail you once for the job on each of: end, fail, reclaim, start")},
    {"notify_to", FIELD_TEXT, 1, LIMIT_NAME_BYTES, FOR_NEW | FOR_MANAGERS, LAUNCH(notify_to),
     OPTION("notify-to", 0, "ADDRESS", "Where that mail goes, if not to your account")},
    {"exclusive", FIELD_FLAG, 0, 0, FOR_NEW | FOR_EVERYONE, SETTING(exclusive), .show_position = 9,
     OPTION("exclusive", 0, NULL, "Take a whole node")},
    {"array", FIELD_ARRAY, 0, 0, FOR_SUBMIT,
     OPTION("array", 'a', "INDICES",
            "A task for each index, in $CAPSCHED_TASK_INDEX: 1-100, 0-90:10 or 1,6-7,12; a last %N "
            "runs N at once")},
    {"at_once", FIELD_INTEGER, 0, INT32_MAX, FOR_UPDATE, SETTING(at_once),
     OPTION("at-once", 0, "N", "How many of an array's tasks run at once; 0 for any number")},
    {"keep_going", FIELD_FLAG, 0, 0, FOR_SUBMIT | FOR_EVERYONE, .home = HOME_LAUNCH,
     .show_position = 21,
     OPTION("keep-going", 0, NULL, "Do not hold the array when its tasks keep failing at once")},
    {"output", FIELD_TEXT, 1, LIMIT_PATH_BYTES, FOR_SUBMIT, LAUNCH(output),
     OPTION("output", 'o', "FILE",
            "Where both streams go, if not capsched-%j.out or capsched-%j.%a.out: %j is the job, "
            "%a the index, %i the task's id, %x the name, %u the user, %N the node")},
    {"error", FIELD_TEXT, 1, LIMIT_PATH_BYTES, FOR_SUBMIT, LAUNCH(error),
     OPTION("error", 'e', "FILE", "Where standard error goes, if not with the output")},
    {"output_mode", FIELD_CHOICE, 1, LIMIT_NAME_BYTES, FOR_SUBMIT | FOR_FORMAT_2,
     LAUNCH(output_mode),
     OPTION("output-mode", 0, "append|truncate",
            "How every attempt opens them; without this, only the first truncates")},
    {"retries", FIELD_INTEGER, 0, LIMIT_RETRIES, FOR_SUBMIT | FOR_UPDATE | FOR_EVERYONE,
     SETTING(retries), .show_position = 4,
     OPTION("retries", 0, "N", "Run a task that fails again, up to N times")},
    {"retry_memory", FIELD_SIZE, 0, LIMIT_AMOUNT,
     FOR_SUBMIT | FOR_UPDATE | FOR_RETRY | FOR_EVERYONE, SETTING(retry_memory_bytes),
     .show_position = 5,
     OPTION("retry-mem", 0, "SIZE", "Run a task that runs out of memory again, with this much")},

    /* The options of the lists of jobs fill these. */
    {"after_tasks", FIELD_TEXTS, 0, LIMIT_PREREQUISITE_TASKS_BYTES, FOR_ADDED_OPTION | FOR_UPDATE,
     .home = HOME_LAUNCH},
    {"after_any_tasks", FIELD_TEXTS, 0, LIMIT_PREREQUISITE_TASKS_BYTES,
     FOR_ADDED_OPTION | FOR_UPDATE, .home = HOME_LAUNCH},
    {"after_failure_tasks", FIELD_TEXTS, 0, LIMIT_PREREQUISITE_TASKS_BYTES,
     FOR_ADDED_OPTION | FOR_UPDATE, .home = HOME_LAUNCH},

    /* The command line takes these from its arguments and its own process. */
    {"command", FIELD_TEXTS, 1, LIMIT_COMMAND_BYTES, FOR_NEW | FOR_NODE | FOR_MANAGERS,
     LAUNCH(command), .is_required = true},
    {"directory", FIELD_TEXT, 1, LIMIT_PATH_BYTES, FOR_NEW | FOR_NODE | FOR_MANAGERS,
     LAUNCH(directory), .is_required = true},
    {"umask", FIELD_INTEGER, 0, 0777, FOR_NEW | FOR_NODE, LAUNCH(umask), .initial = 022},
    {"terminal", FIELD_FLAG, 0, 0, FOR_NEW | FOR_NODE | FOR_EVERYONE, LAUNCH(terminal)},
    {"script", FIELD_TEXT, 1, LIMIT_SCRIPT_BYTES, .uses = FOR_NEW},
    {"attached", FIELD_FLAG, .uses = FOR_NEW},
    {"findings", FIELD_OBJECT, .uses = FOR_NEW},
    {"token", FIELD_TEXT, 1, LIMIT_TOKEN_BYTES, .uses = FOR_NEW},

    /* The agent sets these. No client can. */
    {"gid", FIELD_INTEGER, .uses = FOR_NODE, LAUNCH(credentials.gid)},
    {"group", FIELD_TEXT, .uses = FOR_NODE, LAUNCH(group)},
    {"mount_points", FIELD_TEXT, .uses = FOR_NODE, LAUNCH(mount_points)},
    {"user_is_named", FIELD_FLAG, LAUNCH(user_is_named)},
    {0},
};

const struct job_field *job_field_find(const char *key, enum field_use uses) {
    JOB_FIELD_FOREACH (field)
        if (field->uses & uses && field->key[0] == key[0] && text_equal(field->key, key))
            return field;
    return NULL;
}

bool job_field_has_choice(const struct job_field *field, const char *word) {
    for (const char *choice = field->option.argument; *choice; choice += *choice == '|') {
        const size_t length = strcspn(choice, "|");
        if (strlen(word) == length && strncmp(choice, word, length) == 0)
            return true;
        choice += length;
    }
    return false;
}

struct choices_text job_field_choices(const struct job_field *field, const char *conjunction) {
    struct choices_text choices = {""};
    const char *last_bar = strrchr(field->option.argument, '|');
    char *end = choices.text;
    for (const char *next = field->option.argument; next < last_bar; next++)
        end = *next == '|' ? stpcpy(end, ", ") : mempcpy(end, next, 1);
    (void)snprintf(end, sizeof(choices.text) - (size_t)(end - choices.text), " %s %s", conjunction,
                   last_bar + 1);
    return choices;
}

void job_field_set_number(const struct job_field *field, void *object, const json_t *value) {
    assert(field->size > 0);
    void *member = job_field_member(field, object);
    const int64_t number = !value                          ? field->initial
                           : field->type == FIELD_FLAG     ? json_is_true(value)
                           : field->type == FIELD_DURATION ? json_to_usec(value)
                                                           : json_integer_value(value);
    if (field->size == sizeof(bool))
        *(bool *)member = number != 0;
    else if (field->size == sizeof(uint32_t))
        *(uint32_t *)member = (uint32_t)number;
    else
        *(int64_t *)member = number;
}

json_t *job_field_to_json(const struct job_field *field, const void *object) {
    assert(field->size > 0);
    const void *member = job_field_member(field, object);
    if (field->type == FIELD_TEXT || field->type == FIELD_CHOICE)
        return json_from_bytes(*(const char *const *)member);
    if (field->type == FIELD_TEXTS)
        return json_from_strings(*(char *const *const *)member);
    const int64_t number = field->size == sizeof(bool)       ? *(const bool *)member
                           : field->size == sizeof(uint32_t) ? *(const uint32_t *)member
                                                             : *(const int64_t *)member;
    if (field->type == FIELD_FLAG)
        return json_boolean(number > 0);
    if (field->type == FIELD_SIZE && number <= 0)
        return json_null();
    return field->type == FIELD_DURATION ? json_from_usec(number) : json_integer(number);
}

struct job_settings job_settings_initial(void) {
    struct job_settings settings = {.on_reclaim = on_reclaim_names[ON_RECLAIM_AUTO]};
    JOB_FIELD_FOREACH (field)
        if (field->home == HOME_SETTINGS && field->initial != 0)
            job_field_set_number(field, &settings, NULL);
    return settings;
}

void job_settings_read(struct job_settings *settings, const json_t *parameters) {
    JOB_FIELD_FOREACH (field) {
        const json_t *value =
            field->home == HOME_SETTINGS ? json_member(parameters, field->key) : NULL;
        if (json_is_string(value))
            *(const char **)job_field_member(field, settings) = json_string_value(value);
        else if (value)
            job_field_set_number(field, settings, value);
    }
}
