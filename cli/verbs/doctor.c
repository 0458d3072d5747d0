#include "base/file.h"
#include "base/text.h"
#include "cli/client/client.h"
#include "cli/format/output.h"
#include "cli/format/table.h"
#include "cli/format/values.h"
#include "cli/verbs/logind.h"
#include "cli/verbs/verbs.h"
#include "config/config.h"

#include <fcntl.h>
#include <linux/magic.h>
#include <sys/vfs.h>

#define CGROUP_MOUNT "/sys/fs/cgroup"
/* Short, so that a stuck agent is reported instead of waited for. */
#define ANSWER_TIMEOUT (10 * USEC_PER_SEC)

static bool is_cgroup2(const char *path) {
    struct statfs status;
    return statfs(path, &status) == 0 && status.f_type == CGROUP2_SUPER_MAGIC;
}

static const char *cgroup_layout(void) {
    if (is_cgroup2(CGROUP_MOUNT))
        return "v2";
    if (is_cgroup2(CGROUP_MOUNT "/unified"))
        return "hybrid";
    return access(CGROUP_MOUNT "/cpu/tasks", F_OK) == 0 ? "v1" : "none";
}

static const char *cgroup_controllers(void) {
    char text[256];
    if (file_read_into(AT_FDCWD, CGROUP_MOUNT "/cgroup.controllers", text, sizeof(text)) < 0)
        return NULL;
    return scratch_format("%.*s", (int)strcspn(text, "\n"), text);
}

static bool has_systemd(void) {
    return access("/run/systemd/system", F_OK) == 0;
}

static const char *next_step(const struct client *client) {
    if (has_systemd() && text_equal(client->socket_path, CAPSCHED_SOCKET_DEFAULT))
        return "'systemctl status capsched' and 'journalctl -u capsched' say why it is not "
               "running, and 'capsched check' finds errors in its configuration.";
    return "Run capschedd in a terminal, where it says what stops it. With --config, --state-dir "
           "and --socket, any user can run one of their own.";
}

static int examine_machine(const struct client *client, bool as_json) {
    const bool has_config = access(CONFIG_PATH_DEFAULT, F_OK) == 0;
    if (as_json) {
        AUTO_JSON json_t *report =
            json_pack("{s:b, s:o, s:s, s:b, s:[], s:s}", "agent", false, "socket",
                      json_from_bytes(client->socket_path), "cgroups", cgroup_layout(), "systemd",
                      has_systemd(), "abilities", "advice", next_step(client));
        (void)print_json(report);
        return EXIT_FAILURE;
    }
    print_field("Agent",
                scratch_format("none answers at %s, so no job starts", client->socket_path));
    print_field("Cgroups", cgroup_layout());
    print_field("Controllers", cgroup_controllers());
    print_field("systemd", has_systemd() ? "running" : "not running");
    print_field("Configuration",
                has_config ? CONFIG_PATH_DEFAULT : "there is no " CONFIG_PATH_DEFAULT);
    print_field("Next step", next_step(client));
    return EXIT_FAILURE;
}

static void print_abilities(const json_t *abilities) {
    static const struct column columns[] = {
        {"ABILITY", 0},
        {"ENFORCED BY", 0},
        {"HOW", COLUMN_TRUNCATE},
    };
    AUTO(table_free) struct table *table = table_new(columns, ARRAY_SIZE(columns));
    size_t i;
    const json_t *ability;
    json_array_foreach (abilities, i, ability) {
        struct table_row *row =
            TABLE_ADD(table, NULL, member_text(ability, "name"),
                      member_text(ability, "enforced_by"), member_text(ability, "mechanism"));
        const char *lesser = member_equals(ability, "enforced_by", "agent") ? "brown" : "red";
        table_color(row, 1, member_equals(ability, "enforced_by", "kernel") ? "green" : lesser);
    }
    table_print(table);
}

/* One cause often costs several abilities, and is then explained once. */
static void print_advice(const json_t *abilities) {
    AUTO_JSON json_t *names_by_advice = json_object();
    size_t i;
    const json_t *ability;
    json_array_foreach (abilities, i, ability) {
        const char *advice = json_member_text(ability, "advice");
        if (advice)
            (void)json_object_set_new(
                names_by_advice, advice,
                json_from_bytes(
                    list_with(member_text(names_by_advice, advice), show_member(ability, "name"))));
    }
    const char *advice;
    const json_t *names;
    json_object_foreach (names_by_advice, advice, names) {
        putchar('\n');
        print_wrapped(scratch_format("%s:", show_json(names)), 0, prose_width());
        (void)fputs("  ", stdout);
        print_wrapped(advice, 2, prose_width());
    }
}

/* False if the agent cannot say, as when it is out of its cluster. */
static bool print_inactive_nodes(struct client *client) {
    AUTO_JSON json_t *answer = client_call(client, "ListNodes", NULL);
    size_t i;
    const json_t *node;
    json_array_foreach (json_member(answer, "nodes"), i, node)
        if (!member_equals(node, "state", "active"))
            print_field("Node", scratch_format(
                                    "%s is %s and starts no task: %s.", show_member(node, "name"),
                                    show_member(node, "state"),
                                    or_else(member_text(node, "message"), "see 'capsched nodes'")));
    return answer != NULL;
}

static int run_doctor(const struct invocation *invocation) {
    AUTO_CLIENT struct client client = client_for(invocation);
    client.answer_timeout = ANSWER_TIMEOUT;
    AUTO_JSON json_t *report = client_call(&client, "GetAbilities", NULL);
    if (!report)
        return examine_machine(&client, option_given(invocation, "json"));
    const char *logout = has_systemd() ? logind_advice() : NULL;
    (void)json_object_set_new(report, "logout_advice", json_from_bytes(logout));
    if (option_given(invocation, "json")) {
        (void)json_object_update_new(report, json_pack("{s:b, s:o}", "agent", true, "socket",
                                                       json_from_bytes(client.socket_path)));
        return print_json(report);
    }
    print_field("Agent", scratch_format("version %s, at %s", show_member(report, "version"),
                                        client.socket_path));
    if (!member_equals(report, "version", CAPSCHED_VERSION))
        print_field("", "This command is version " CAPSCHED_VERSION
                        ". After an upgrade, restart the agent; that ends no task.");
    if (member_text(report, "config_refusal"))
        print_field("Configuration",
                    scratch_format("REFUSED (%s). The last good one is in force: correct the "
                                   "files and reload.",
                                   member_text(report, "config_refusal")));
    print_field("Cgroups", member_text(report, "cgroups"));
    print_field("Logout", logout);
    client.answer_timeout = 2 * ANSWER_TIMEOUT; /* a node takes 10 s to give up on etcd */
    const bool is_served = print_inactive_nodes(&client);
    putchar('\n');
    print_abilities(json_member(report, "abilities"));
    print_advice(json_member(report, "abilities"));
    return is_served ? EXIT_SUCCESS : EXIT_FAILURE;
}

const struct verb verb_doctor = {
    .name = "doctor",
    .reports = true,
    .summary = "Say what is enforced, what is not, and how to get it",
    .description = "When no agent answers, it describes the machine instead, and exits with 1.",
    .example = "capsched doctor",
    .run = run_doctor,
};
