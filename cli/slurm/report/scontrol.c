/* scontrol's command line, and the commands that change the state of jobs. */
#include "cli/slurm/report/scontrol.h"

#include "base/text.h"

#define STATES_STARTED (STATES_UNFINISHED & ~STATE_BIT(SLURM_PENDING))
#define STATES_FAILED                                                                              \
    (STATE_BIT(SLURM_FAILED) | STATE_BIT(SLURM_TIMEOUT) | STATE_BIT(SLURM_NODE_FAIL) |             \
     STATE_BIT(SLURM_OUT_OF_MEMORY))

/* NOLINTNEXTLINE(clang-analyzer-optin.performance.Padding): in the order that tables read best */
struct job_change {
    const char *keyword;
    size_t least_length;
    const char *method;
    unsigned states;     /* that it applies to */
    const char *problem; /* with an unfinished job in another */
    bool holds;
    bool retries; /* the tasks that have failed */
};

static const struct job_change changes[] = {
    {"hold", 4, "Hold", .states = STATES_UNFINISHED},
    {"uhold", 5, "Hold", .states = STATES_UNFINISHED},
    {"release", 3, "Release", .states = STATES_UNFINISHED},
    {"suspend", 2, "Suspend", STATES_STARTED, .problem = "Job is pending execution"},
    {"resume", 3, "Resume", STATE_BIT(SLURM_SUSPENDED), .problem = "Job is not suspended"},
    {"requeue", 3, "Requeue", STATES_STARTED, "Job is pending execution", .retries = true},
    {"requeuehold", 8, "Requeue", STATES_STARTED, "Job is pending execution", .holds = true},
};

static const struct {
    const char *keyword;
    size_t least_length;
    const char *reason;
} refusals[] = {
    {"write", 5,
     "the agent gives out neither a job's script nor its configuration. 'scontrol show job' has "
     "the script's path"},
    {"top", 3, "in a queue that has priorities, use 'scontrol update JobId=ID Nice=-1'"},
    {"listpids", 5,
     "the agent lists no processes. 'capsched show --json ID' has a task's first process and its "
     "cgroup"},
};

bool is_keyword(const char *word, const char *keyword, size_t least_length) {
    return strlen(word) >= least_length && strncasecmp(word, keyword, strlen(word)) == 0;
}

int control_complain(const char *problem, const char *id) {
    (void)fprintf(stderr, "%s for job %s\n", problem, id);
    return EXIT_FAILURE;
}

json_t *control_find_jobs(struct task_query *query, const char *ids, int *status) {
    if (strncasecmp(ids, "jobname=", strlen("jobname=")) == 0 ||
        strncasecmp(ids, "name=", strlen("name=")) == 0) {
        (void)json_object_set_new(query->lists, BY_NAME, comma_list(strchr(ids, '=') + 1));
        if (getuid() != 0)
            task_query_add_user(query, getuid());
    } else if (task_query_add_ids(query, strncasecmp(ids, "job", 3) == 0 && strchr(ids, '=')
                                             ? strchr(ids, '=') + 1
                                             : ids)) {
        task_query_set(query, "since", json_integer(0));
    } else {
        return NULL;
    }
    json_t *targets = targets_find(query);
    const char *id;
    const json_t *written;
    json_object_foreach (targets ? query->ids : NULL, id, written)
        *status = control_complain("Invalid job id specified", show_json(written));
    return targets;
}

int control_call(struct client *client, json_t *targets, const char *method, json_t *more) {
    int status = targets_call(client, targets, method, more) ? EXIT_SUCCESS : EXIT_FAILURE;
    size_t i;
    const json_t *target;
    json_array_foreach (targets, i, target) {
        print_notes(json_member(json_member(target, "answer"), "notes"));
        if (json_member(target, "refusal"))
            status = slurm_error("%s", show_member(target, "refusal"));
    }
    return status;
}

static int change_jobs(const struct invocation *invocation, const struct job_change *change,
                       char *const *words) {
    const char *ids = NULL;
    for (; *words; words++)
        ids = text_joined(ids, ",", *words);
    if (!ids)
        return slurm_error("too few arguments for keyword:%s", change->keyword);
    AUTO_QUERY struct task_query query = task_query_new(invocation);
    int status = EXIT_SUCCESS;
    AUTO_JSON json_t *targets = control_find_jobs(&query, ids, &status);
    if (!targets)
        return EXIT_FAILURE;
    AUTO_JSON json_t *changed = json_array();
    AUTO_JSON json_t *retried = json_array();
    size_t i;
    json_t *target;
    json_array_foreach (targets, i, target) {
        if (target_has_state(target, change->states))
            (void)json_array_append(changed, target);
        else if (change->retries && target_has_state(target, STATES_FAILED))
            (void)json_array_append(retried, target);
        else
            status = control_complain(target_has_state(target, STATES_UNFINISHED)
                                          ? change->problem
                                          : "Job has already finished",
                                      target_name(target));
    }
    status |= control_call(&query.client, changed, change->method,
                           change->holds ? json_pack("{sb}", "hold", true) : NULL);
    return status | control_call(&query.client, retried, "Retry", NULL);
}

static int control_ping(const struct invocation *invocation, UNUSED char *const *words) {
    AUTO_CLIENT struct client client = client_for(invocation);
    AUTO_JSON json_t *answer = client_call(&client, "ListNodes", NULL);
    const char *leader = "localhost";
    size_t i;
    const json_t *node;
    json_array_foreach (json_member(answer, "nodes"), i, node)
        if (member_is_true(node, "leader"))
            leader = show_member(node, "name");
    print_line("Slurmctld(primary) at %s is %s", leader, answer ? "UP" : "DOWN");
    return answer ? EXIT_SUCCESS : EXIT_FAILURE;
}

static int control_reconfigure(const struct invocation *invocation, UNUSED char *const *words) {
    AUTO_CLIENT struct client client = client_for(invocation);
    AUTO_JSON json_t *answer = client_call(&client, "Reload", NULL);
    print_notes(json_member(answer, "warnings"));
    return answer ? EXIT_SUCCESS : EXIT_FAILURE;
}

static int control_version(UNUSED const struct invocation *invocation, UNUSED char *const *words) {
    print_line("slurm " SLURM_VERSION);
    return EXIT_SUCCESS;
}

static int run_scontrol(const struct invocation *invocation) {
    static const struct {
        const char *keyword;
        size_t least_length;
        control_fn *run;
    } commands[] = {
        {"show", 3, control_show},       {"update", 1, control_update},
        {"ping", 3, control_ping},       {"reconfigure", 3, control_reconfigure},
        {"version", 4, control_version},
    };
    const char *word = invocation->arguments[0];
    if (!word)
        return slurm_error("Name a command, as in 'scontrol show job 7'. There is no prompt.");
    for (size_t i = 0; i < ARRAY_SIZE(changes); i++)
        if (is_keyword(word, changes[i].keyword, changes[i].least_length))
            return change_jobs(invocation, &changes[i], invocation->arguments + 1);
    for (size_t i = 0; i < ARRAY_SIZE(commands); i++)
        if (is_keyword(word, commands[i].keyword, commands[i].least_length))
            return commands[i].run(invocation, invocation->arguments + 1);
    for (size_t i = 0; i < ARRAY_SIZE(refusals); i++)
        if (is_keyword(word, refusals[i].keyword, refusals[i].least_length))
            return slurm_error("%s is not supported: %s.", refusals[i].keyword, refusals[i].reason);
    (void)fprintf(stderr, "invalid keyword: %s\n", scratch_keep(text_escape(word)));
    return EXIT_FAILURE;
}

static const struct slurm_option options[] = {
    {.option = {"oneliner", 'o', NULL, "Show each record on one line"}},
    {.option = {"help", 'h', NULL, NULL}},
    /* With one cluster, nothing hidden and no further details, these change nothing. */
    {.option = {"all", 'a', NULL, NULL}},
    {.option = {"clusters", 'M', "NAME", NULL}},
    {.option = {"details", 'd', NULL, NULL}},
    {.option = {"federation", 0, NULL, NULL}},
    {.option = {"hide", 0, NULL, NULL}},
    {.option = {"local", 0, NULL, NULL}},
    {.option = {"quiet", 'Q', NULL, NULL}},
    {.option = {"verbose", 'v', NULL, NULL}},
    {{0}, NULL, NULL},
};

const struct slurm_command command_scontrol = {
    .name = "scontrol",
    .arguments = "COMMAND",
    .summary = "Show and change jobs and nodes. A COMMAND is one of\n"
               "  show job|step|partition|node [NAME], show config, show hostnames|hostlist LIST\n"
               "  hold|uhold|release|suspend|resume|requeue|requeuehold ID...\n"
               "  update JobId=ID KEY=VALUE..., update NodeName=NAME State=DRAIN|DOWN|RESUME\n"
               "  ping, reconfigure",
    .options = {options},
    .run = run_scontrol,
};
