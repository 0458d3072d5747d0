/* scontrol update, of a job or of nodes. */
#include "cli/slurm/report/hostlist.h"
#include "cli/slurm/report/scontrol.h"
#include "cli/slurm/syntax/values.h"

/* Sets Update's parameters. Returns NULL, or a phrase on what is wrong with the value. */
typedef const char *setting_fn(json_t *update, const json_t *job, const char *value);

static void set_resource(json_t *update, const char *name, json_t *amount) {
    if (!json_member(update, "resources"))
        (void)json_object_set_new(update, "resources", json_object());
    (void)json_object_set_new(json_member(update, "resources"), name, amount);
}

static const char *set_name(json_t *update, UNUSED const json_t *job, const char *value) {
    (void)json_object_set_new(update, "name", json_from_bytes(value));
    return NULL;
}

static const char *set_queue(json_t *update, UNUSED const json_t *job, const char *value) {
    (void)json_object_set_new(update, "queue", json_from_bytes(value));
    return NULL;
}

static const char *set_time_limit(json_t *update, const json_t *job, const char *value) {
    const int sign = *value == '+' ? 1 : *value == '-' ? -1 : 0;
    const usec_t before = json_to_usec(json_member(job, "time_limit"));
    usec_t limit;
    const char *why = slurm_parse_time_limit(value + abs(sign), &limit);
    if (why)
        return why;
    if (sign != 0 && (before == 0 || limit == USEC_NEVER || before + sign * limit <= 0))
        return "leaves no time limit";
    if (sign != 0)
        limit = before + sign * limit;
    (void)json_object_set_new(update, "time_limit",
                              json_from_usec(limit == USEC_NEVER ? 0 : limit));
    return NULL;
}

static const char *set_cpus(json_t *update, UNUSED const json_t *job, const char *value) {
    int64_t count;
    const char *why = parse_integer(value, 1, INT32_MAX, &count);
    if (!why)
        set_resource(update, "cpus", json_integer(count));
    return why;
}

static const char *set_memory(json_t *update, UNUSED const json_t *job, const char *value) {
    int64_t bytes;
    const char *why = slurm_parse_size(value, &bytes);
    if (why || bytes == 0)
        return or_else(why, "is no amount of memory");
    set_resource(update, "memory", json_integer(bytes));
    return NULL;
}

static const char *set_requeue(json_t *update, UNUSED const json_t *job, const char *value) {
    int64_t may_requeue;
    const char *why = parse_integer(value, 0, 1, &may_requeue);
    if (!why)
        (void)json_object_set_new(update, "no_requeue", json_boolean(may_requeue == 0));
    return why;
}

static const char *set_nice(json_t *update, UNUSED const json_t *job, const char *value) {
    int64_t nice;
    const char *why = parse_integer(value, -INT32_MAX, INT32_MAX, &nice);
    if (!why)
        (void)json_object_set_new(update, "priority", json_integer(-nice));
    return why;
}

static const char *set_nodes(UNUSED json_t *update, UNUSED const json_t *job, const char *value) {
    return strcmp(value, "1") == 0 || strcmp(value, "1-1") == 0 ? NULL : "is not one node";
}

static const struct job_setting {
    const char *key;
    setting_fn *set;
    bool binds_at_start; /* so it cannot change for a task that runs */
} job_settings[] = {
    {"Name", set_name, false},           {"JobName", set_name, false},
    {"Partition", set_queue, true},      {"TimeLimit", set_time_limit, true},
    {"NumCPUs", set_cpus, true},         {"MinCPUsNode", set_cpus, true},
    {"MinMemoryNode", set_memory, true}, {"NumNodes", set_nodes, false},
    {"Requeue", set_requeue, false},     {"Nice", set_nice, false},
};

/* The value, if `word` is KEY=VALUE. */
static const char *value_of(const char *word, const char *key) {
    const size_t length = strlen(key);
    return strncasecmp(word, key, length) == 0 && word[length] == '=' ? word + length + 1 : NULL;
}

static const char *find_value(char *const *words, const char *key) {
    for (; *words; words++)
        if (value_of(*words, key))
            return value_of(*words, key);
    return NULL;
}

/* False after saying why. */
static bool read_setting(json_t *update, const json_t *job, const char *word) {
    /* TimeLimit+=10 is another way to write TimeLimit=+10. */
    const size_t length = strcspn(word, "+-=");
    if (word[length] && word[length] != '=' && word[length + 1] == '=')
        word = scratch_format("%.*s=%c%s", (int)length, word, word[length], word + length + 2);
    const char *keys = NULL;
    for (size_t i = 0; i < ARRAY_SIZE(job_settings); i++) {
        const struct job_setting *setting = &job_settings[i];
        const char *value = value_of(word, setting->key);
        keys = text_joined(keys, ", ", setting->key);
        if (!value)
            continue;
        if (setting->binds_at_start && !target_has_state(job, STATE_BIT(SLURM_PENDING)))
            return !slurm_error("Job is no longer pending execution: job %s keeps the %s that it "
                                "started with.",
                                target_name(job), setting->key);
        const char *why = setting->set(update, job, value);
        return !why || !slurm_error("%s: '%s' %s.", setting->key, value, why);
    }
    return !slurm_error("Update of this parameter is not supported: %s. These are: %s.", word,
                        keys);
}

static int update_job(struct client *client, json_t *job, char *const *words) {
    if (!target_has_state(job, STATES_UNFINISHED))
        return control_complain("Job has already finished", target_name(job));
    if (!member_is_true(job, "whole"))
        return slurm_error("The tasks of an array change together. Name job %s in place of %s.",
                           show_member(job, "job"), target_name(job));
    AUTO_JSON json_t *update = json_object();
    for (; *words; words++)
        if (!value_of(*words, "JobId") && !value_of(*words, "Job") &&
            !read_setting(update, job, *words))
            return EXIT_FAILURE;
    AUTO_JSON json_t *targets = json_pack("[O]", job);
    return control_call(client, targets, "Update", MOVE(update));
}

static int update_jobs(const struct invocation *invocation, const char *ids, char *const *words) {
    AUTO_QUERY struct task_query query = task_query_new(invocation);
    task_query_need(&query, "time_limit");
    int status = EXIT_SUCCESS;
    AUTO_JSON json_t *targets = control_find_jobs(&query, ids, &status);
    for (size_t i = 0; i < json_array_size(targets); i++)
        status |= update_job(&query.client, json_array_get(targets, i), words);
    return targets ? status : EXIT_FAILURE;
}

static int update_nodes(const struct invocation *invocation, const char *list, char *const *words) {
    const char *state = or_else(find_value(words, "State"), "");
    const bool is_down = is_keyword(state, "down", 2);
    const bool drains = is_down || is_keyword(state, "drain", 2);
    if (!drains && !is_keyword(state, "resume", 3) && !is_keyword(state, "undrain", 3) &&
        !is_keyword(state, "idle", 2))
        return slurm_error("Give State=DRAIN, DOWN, RESUME, UNDRAIN or IDLE.");
    for (; *words; words++)
        if (!value_of(*words, "NodeName") && !value_of(*words, "Node") &&
            !value_of(*words, "State") && !value_of(*words, "Reason"))
            return slurm_error("Update of this parameter is not supported: %s", *words);
    AUTO_JSON json_t *names = hostlist_expand(list);
    if (json_array_size(names) == 0)
        return slurm_error("Invalid node name specified: %s", list);
    AUTO_CLIENT struct client client = client_for(invocation);
    int status = EXIT_SUCCESS;
    for (size_t i = 0; i < json_array_size(names); i++) {
        AUTO_JSON json_t *answer =
            client_call(&client, drains ? "Drain" : "Undrain",
                        json_pack("{sO so*}", "node", json_array_get(names, i), "timeout",
                                  is_down ? json_integer(0) : NULL));
        status |= !answer;
    }
    return status;
}

int control_update(const struct invocation *invocation, char *const *words) {
    /* Some write "update job 7 ...". */
    if (words[0] && words[1] && is_keyword(words[0], "jobid", 3) && !strchr(words[1], '='))
        return update_jobs(invocation, words[1], words + 2);
    const char *ids = or_else(find_value(words, "JobId"), find_value(words, "Job"));
    const char *nodes = or_else(find_value(words, "NodeName"), find_value(words, "Node"));
    if (ids)
        return update_jobs(invocation, ids, words);
    if (nodes)
        return update_nodes(invocation, nodes, words);
    return slurm_error("Give JobId= or NodeName=. Queues change in the configuration, with "
                       "'scontrol reconfigure'.");
}
