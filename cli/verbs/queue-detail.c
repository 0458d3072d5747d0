#include "cli/verbs/queue-detail.h"

#include "base/clock.h"
#include "cli/format/output.h"
#include "cli/format/table.h"
#include "cli/format/values.h"

static void print_summary(const json_t *queue) {
    print_field("Queue",
                scratch_format("%s (%s)", show_member(queue, "path"), show_member(queue, "state")));
    print_field("Share", scratch_format("%s of the whole, and up to %s by borrowing",
                                        show_percent(member_number(queue, "percent")),
                                        show_percent(member_number(queue, "max_percent"))));
    print_field("Jobs", scratch_format("%s unfinished, %s initialized", show_member(queue, "jobs"),
                                       show_member(queue, "initialized_jobs")));
    print_field("Tasks",
                scratch_format("%s running, %s waiting", show_member(queue, "running_tasks"),
                               show_member(queue, "waiting_tasks")));
    print_field("Open claims", member_text(queue, "open_claims"));
    if (member_integer(queue, "leftover_memory") > 0)
        print_field("Left in tmpfs", scratch_format("%s, which counts as used until the files go",
                                                    member_size(queue, "leftover_memory")));
}

static void print_amounts(const json_t *queue) {
    static const struct column columns[] = {
        {"RESOURCE", 0},
        {"GUARANTEED", COLUMN_RIGHT},
        {"RECENT", COLUMN_RIGHT | COLUMN_IF_USED},
        {"CEILING", COLUMN_RIGHT},
        {"USED", COLUMN_RIGHT},
        {"BORROWED", COLUMN_RIGHT},
        {"WAITING", COLUMN_RIGHT},
        {"OUTSIDE", COLUMN_RIGHT | COLUMN_IF_USED},
    };
    AUTO(table_free) struct table *table = table_new(columns, ARRAY_SIZE(columns));
    AUTO_JSON json_t *names = json_copy(json_member(queue, "ceiling"));
    (void)json_object_update_missing(names, json_member(queue, "used"));
    (void)json_object_update_missing(names, json_member(queue, "waiting"));
    const json_t *outside = json_member(queue, "outside");
    const json_t *recent = json_member(queue, "recent"); /* an earlier release's leader has none */
    const char *name;
    const json_t *amount;
    json_object_foreach (names, name, amount) {
        TABLE_ADD(table, NULL, name, show_amount(json_member(queue, "guaranteed"), name),
                  recent ? show_amount(recent, name) : NULL,
                  show_amount(json_member(queue, "ceiling"), name),
                  show_amount(json_member(queue, "used"), name),
                  show_amount(json_member(queue, "borrowed"), name),
                  show_amount(json_member(queue, "waiting"), name),
                  show_resources(outside) ? show_amount(outside, name) : NULL);
    }
    putchar('\n');
    table_print(table);
}

static const char *show_names(const json_t *settings, const char *key) {
    const json_t *names = json_member(settings, key);
    const char *list = NULL;
    for (size_t i = 0; i < json_array_size(names); i++)
        list = list_with(list, show_json(json_array_get(names, i)));
    return names ? or_else(list, "none") : NULL;
}

/* In the words of the configuration file. */
static void print_settings(const json_t *queue, const json_t *settings) {
    const char *const pairs[][2] = {
        {"reclaim-within", member_seconds(queue, "reclaim_within")},
        {"grace", member_seconds(queue, "grace")},
        {"weight", member_text(settings, "weight")},
        {"preemptible", member_is_true(settings, "preemptible") ? "yes" : "no"},
        {"priorities", member_is_true(settings, "priorities") ? "yes" : "no"},
        {"min-user-share", show_percent(member_number(settings, "min_user_percent"))},
        {"least-turn", member_seconds(settings, "least_turn")},
        {"kill-to-share", member_is_true(settings, "kill_to_share") ? "yes" : "no"},
        {"init-jobs-per-user", member_text(settings, "init_jobs_per_user")},
        {"max-jobs", member_text(settings, "max_jobs")},
        {"max-jobs-per-user", member_text(settings, "max_jobs_per_user")},
        {"default-time", member_seconds(settings, "default_time")},
        {"max-time", member_seconds(settings, "max_time")},
        {"submit-acl", show_names(settings, "submit_acl")},
        {"admin-acl", show_names(settings, "admin_acl")},
        {"default-for", show_names(settings, "default_for")},
    };
    putchar('\n');
    for (size_t i = 0; i < ARRAY_SIZE(pairs); i++)
        if (pairs[i][1])
            print_line("%s = %s", pairs[i][0], pairs[i][1]);
}

/* Of what the queue uses, in the resource of which the user has most. */
static double share_of(const json_t *user, const json_t *queue) {
    double share = 0;
    const char *name;
    const json_t *whole;
    json_object_foreach (json_member(queue, "used"), name, whole) {
        if (json_number_value(whole) > 0)
            share = MAX(share,
                        member_number(json_member(user, "used"), name) / json_number_value(whole));
    }
    return 100 * share;
}

static void print_users(const json_t *users, const json_t *queue) {
    static const struct column columns[] = {
        {"USER", COLUMN_TRUNCATE},
        {"SHARE", COLUMN_RIGHT},
        {"JOBS", COLUMN_RIGHT},
        {"INIT", COLUMN_RIGHT},
        {"RUN", COLUMN_RIGHT},
        {"WAIT", COLUMN_RIGHT},
        {"USED", COLUMN_TRUNCATE},
        {"RECENT", COLUMN_IF_USED | COLUMN_TRUNCATE},
        {"FAIR LIMIT", COLUMN_EXTRA | COLUMN_TRUNCATE},
        {"WEIGHT", COLUMN_RIGHT | COLUMN_EXTRA},
        {"USER-MAX", COLUMN_EXTRA | COLUMN_IF_USED},
    };
    AUTO(table_free) struct table *table = table_new(columns, ARRAY_SIZE(columns));
    size_t i;
    const json_t *user;
    json_array_foreach (users, i, user) {
        TABLE_ADD(table, NULL, member_text(user, "name"), show_percent(share_of(user, queue)),
                  member_text(user, "jobs"), member_text(user, "initialized_jobs"),
                  member_text(user, "running_tasks"), member_text(user, "waiting_tasks"),
                  show_resources(json_member(user, "used")),
                  show_resources(json_member(user, "recent")),
                  show_resources(json_member(user, "limit")), member_text(user, "weight"),
                  show_resources(json_member(user, "cap")));
    }
    putchar('\n');
    table_print(table);
}

static void print_outside_holders(const json_t *holders, bool is_leaf) {
    static const struct column columns[] = {
        {"OUTSIDE", COLUMN_TRUNCATE},
        {"KIND", 0},
        {"QUEUE", COLUMN_IF_USED | COLUMN_TRUNCATE},
        {"USED", COLUMN_TRUNCATE},
    };
    AUTO(table_free) struct table *table = table_new(columns, ARRAY_SIZE(columns));
    size_t i;
    const json_t *holder;
    json_array_foreach (holders, i, holder) {
        TABLE_ADD(table, NULL, member_text(holder, "name"), member_text(holder, "kind"),
                  is_leaf ? NULL : member_text(holder, "queue"),
                  show_resources(json_member(holder, "used")));
    }
    putchar('\n');
    table_print(table);
}

static const char *show_due(const json_t *claim) {
    const double left = member_number(claim, "deadline") - (double)now_realtime() / USEC_PER_SEC;
    return member_is_true(claim, "missed") ? "missed" : scratch_format("in %s", show_seconds(left));
}

static void print_claims(const json_t *claims) {
    static const struct column columns[] = {
        {"CLAIM FOR", 0},
        {"USER", COLUMN_TRUNCATE},
        {"NEEDS", COLUMN_TRUNCATE},
        {"GROUND", COLUMN_IF_USED},
        {"DUE", 0},
        {"DEADLINE", COLUMN_EXTRA},
    };
    AUTO(table_free) struct table *table = table_new(columns, ARRAY_SIZE(columns));
    size_t i;
    const json_t *claim;
    json_array_foreach (claims, i, claim) {
        TABLE_ADD(table, NULL, show_task_id(claim), member_text(claim, "user"),
                  show_resources(json_member(claim, "resources")), member_text(claim, "ground"),
                  show_due(claim), member_moment(claim, "deadline"));
    }
    putchar('\n');
    table_print(table);
}

void queue_detail_print(const json_t *detail) {
    const json_t *queue = json_member(detail, "queue");
    print_summary(queue);
    print_amounts(queue);
    if (json_array_size(json_member(detail, "users")) > 0)
        print_users(json_member(detail, "users"), queue);
    if (json_array_size(json_member(detail, "outside_holders")) > 0)
        print_outside_holders(json_member(detail, "outside_holders"),
                              member_is_true(queue, "leaf"));
    if (json_array_size(json_member(detail, "claims")) > 0)
        print_claims(json_member(detail, "claims"));
    if (json_member(detail, "settings"))
        print_settings(queue, json_member(detail, "settings"));
}
