/* There are no accounts: a job may name any, and keeps it as a label. But tools look for theirs in
 * a list before they submit. So the list has the names that a user is likely to give, each of which
 * is indeed accepted. */
#include "base/text.h"
#include "cli/slurm/report/query.h"

#include <grp.h>
#include <pwd.h>
#include <time.h>

enum {
    RECENT_SECONDS = 30 * 24 * 3600,
    GROUPS_MAX = 256,
};

#define MEMBER(name) .read = read_users_member, .key = (name)

static const struct field fields[] = {
    {"Account", .width = 10, MEMBER("account")},
    {"Admin", .width = 9, ALWAYS("None")},
    {"Cluster", .width = 10, ALWAYS(SLURM_CLUSTER)},
    {"DefaultAccount", .title = "Def Acct", .width = 10, MEMBER("default")},
    {"DefaultQOS", .title = "Def QOS", .width = 9, ALWAYS("normal")},
    {"Description", .title = "Descr", .width = 20, MEMBER("account")},
    {"GrpTRES", .width = 13, ALWAYS("")},
    {"MaxJobs", .width = 7, ALWAYS("")},
    {"MaxSubmitJobs", .title = "MaxSubmit", .width = 9, ALWAYS("")},
    {"MaxTRES", .width = 13, ALWAYS("")},
    {"MaxWall", .width = 11, ALWAYS("")},
    {"Name", .width = 10, MEMBER("name")},
    {"Partition", .width = 10, ALWAYS("")},
    {"Priority", .width = 10, ALWAYS("0")},
    {"QOS", .width = 20, ALWAYS("normal")},
    {"User", .width = 10, MEMBER("user")},
    {0},
};

static const struct entity {
    const char *keyword;
    const char *format;
    const char *only_name; /* of the one that there is; NULL if there is one for each account */
} entities[] = {
    {"users", "User,DefaultAccount,Admin", NULL},
    {"associations", "Cluster,Account,User,Partition,QOS", NULL},
    {"accounts", "Account,Description", NULL},
    {"clusters", "Cluster", SLURM_CLUSTER},
    {"qos", "Name,Priority,MaxWall", "normal"},
};

struct request {
    const struct entity *entity;
    const char *format;
    const char *user;
    const char *accounts; /* NULL, or those that are asked about */
    bool with_accounts;
};

static bool begins(const char *keyword, const char *word) {
    return *word && strncasecmp(keyword, word, strlen(word)) == 0;
}

static bool read_word(struct request *request, const char *word) {
    char *value = scratch_format("%s", word);
    const char *key = strsep(&value, "=");
    const char **name = request->entity == &entities[0] ? &request->user : &request->accounts;
    if (!value && strcasecmp(key, "withassoc") == 0)
        request->with_accounts = true;
    else if (!value && strcasecmp(key, "where") != 0)
        *name = key;
    else if (value && begins("format", key))
        request->format = value;
    else if (value && begins("names", key))
        *name = value;
    else if (value && begins("users", key))
        request->user = value;
    else if (value && begins("accounts", key))
        request->accounts = value;
    else if (value && !begins("clusters", key))
        return !slurm_error("Unknown condition: %s", word);
    return true;
}

static bool read_request(const struct invocation *invocation, struct request *request) {
    char *const *words = invocation->arguments;
    if (!words[0] || !(begins("list", words[0]) || begins("show", words[0])))
        return !slurm_error("This only lists. Shares and limits belong to queues, in capsched's "
                            "configuration.");
    for (size_t i = 0; words[1] && !request->entity && i < ARRAY_SIZE(entities); i++)
        if (begins(entities[i].keyword, words[1]))
            request->entity = &entities[i];
    if (!request->entity)
        return !slurm_error("List one of user, association, account, cluster and qos.");
    request->with_accounts =
        request->entity != &entities[0] || option_given(invocation, "associations");
    for (words += 2; *words; words++)
        if (!read_word(request, *words))
            return false;
    return true;
}

static void add_account(json_t *accounts, const char *name) {
    if (name && *name && !list_has(accounts, name))
        (void)json_array_append_new(accounts, json_from_bytes(name));
}

static void add_groups(json_t *accounts, const struct passwd *user) {
    gid_t groups[GROUPS_MAX];
    int count = GROUPS_MAX;
    (void)getgrouplist(user->pw_name, user->pw_gid, groups, &count);
    for (int i = 0; i < MIN(count, GROUPS_MAX); i++) {
        // cppcheck-suppress getgrgidCalled ; the command has one thread
        const struct group *group = getgrgid(groups[i]);
        add_account(accounts, group ? group->gr_name : NULL);
    }
}

/* The default one first. NULL after saying why. */
static json_t *likely_accounts(const struct invocation *invocation, const char *user) {
    AUTO_QUERY struct task_query query = task_query_new(invocation);
    AUTO_JSON json_t *partitions = partitions_load(&query.client, NULL, false);
    if (!partitions)
        return NULL;
    AUTO_JSON json_t *accounts = json_array();
    add_account(accounts, getenv("SBATCH_ACCOUNT"));
    for (size_t i = 0; i < json_array_size(partitions); i++)
        if (member_is_true(json_array_get(partitions, i), "default"))
            add_account(accounts, show_member(json_array_get(partitions, i), "path"));
    task_query_set(&query, "users", json_pack("[o]", json_from_bytes(user)));
    task_query_set(&query, "since", json_integer(time(NULL) - RECENT_SECONDS));
    task_query_need(&query, "labels");
    for (json_t *rows; (rows = task_query_next(&query)); json_decref(rows))
        for (size_t i = 0; i < json_array_size(rows); i++)
            add_account(accounts, row_label(json_array_get(rows, i), "account"));
    for (size_t i = 0; i < json_array_size(partitions); i++) {
        const json_t *aliases = json_member(json_array_get(partitions, i), "aliases");
        add_account(accounts, show_member(json_array_get(partitions, i), "path"));
        for (size_t k = 0; k < json_array_size(aliases); k++)
            add_account(accounts, show_json(json_array_get(aliases, k)));
    }
    // cppcheck-suppress getpwnamCalled ; the command has one thread
    const struct passwd *account = getpwnam(user);
    if (account)
        add_groups(accounts, account);
    return query.has_failed ? NULL : MOVE(accounts);
}

static json_t *names_to_list(const struct invocation *invocation, const struct request *request) {
    if (request->entity->only_name)
        return comma_list(request->entity->only_name);
    return request->accounts ? comma_list(request->accounts)
                             : likely_accounts(invocation, request->user);
}

static int run_sacctmgr(const struct invocation *invocation) {
    // cppcheck-suppress getpwuidCalled ; the command has one thread
    const struct passwd *caller = getpwuid(getuid());
    struct request request = {.user = caller ? scratch_format("%s", caller->pw_name)
                                             : cell_number(getuid()).text};
    if (!read_request(invocation, &request) || !request.entity)
        return EXIT_FAILURE;
    AUTO_LAYOUT struct layout layout = {0};
    const bool adds_account = request.entity == &entities[0] && request.with_accounts;
    const char *usual =
        scratch_format("%s%s", request.entity->format, adds_account ? ",Account" : "");
    const char *fault = layout_parse_list(&layout, fields, or_else(request.format, usual));
    if (fault)
        return slurm_error("Unknown field '%s'", fault);
    if (option_given(invocation, "parsable") || option_given(invocation, "parsable2"))
        layout_delimit(&layout, "|", !option_given(invocation, "parsable2"));
    AUTO_JSON json_t *names = names_to_list(invocation, &request);
    if (!names)
        return EXIT_FAILURE;
    if (!option_given(invocation, "noheader"))
        layout_print_titles(&layout, stdout);
    for (size_t i = 0; i < json_array_size(names) && (i == 0 || request.with_accounts); i++) {
        AUTO_JSON json_t *row = json_pack(
            "{sO sO sO so}", "name", json_array_get(names, i), "account", json_array_get(names, i),
            "default", json_array_get(names, 0), "user", json_from_bytes(request.user));
        layout_print_row(&layout, row, stdout);
    }
    return EXIT_SUCCESS;
}

static const struct slurm_option options[] = {
    {.option = {"associations", 's', NULL, "A line for each of a user's accounts"}},
    {.option = {"noheader", 'n', NULL, "Leave out the titles"}},
    {.option = {"parsable", 'p', NULL, "A bar after each column"}},
    {.option = {"parsable2", 'P', NULL, "A bar between the columns"}},
    {.option = {"help", 'h', NULL, NULL}},
    /* Since it only lists, these change nothing. */
    {.option = {"immediate", 'i', NULL, NULL}},
    {.option = {"quiet", 'Q', NULL, NULL}},
    {.option = {"readonly", 'r', NULL, NULL}},
    {{0}, NULL, NULL},
};

const struct slurm_command command_sacctmgr = {
    .name = "sacctmgr",
    .arguments = "list user|association|account|cluster|qos [NAME] [format=FIELDS]",
    .summary = "List names that a job may give as its account. Any other is accepted too",
    .options = {options},
    .run = run_sacctmgr,
};
