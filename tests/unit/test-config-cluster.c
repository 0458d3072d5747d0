#include "base/array.h"
#include "base/text.h"
#include "config/keys.h"

#include <setjmp.h>
#include <stdarg.h>

#include <cmocka.h>

#define TLS "ca-file = /ca\ncert-file = /cert\nkey-file = /key\n"
#define CLUSTER "[cluster]\netcd = https://a\n" TLS

static const struct gpus one_gpu = {.count = 1};
static const struct config_machine small = {"small", MILLI, GIB, NULL};
static const struct config_machine large = {"large", 64 * MILLI, 512 * GIB, &one_gpu};

static struct config *config;
static struct config_report report;

static int reset(UNUSED void **state) {
    config_free(MOVE(config));
    config_report_clear(&report);
    return 0;
}

static int parse_on(const struct config_machine *machine, const char *text) {
    (void)reset(NULL);
    const struct config_options options = {.machine = machine};
    return config_parse("f", text, strlen(text), &options, &config, &report);
}

static const struct cluster_config *load_on(const struct config_machine *machine,
                                            const char *text) {
    if (parse_on(machine, text) < 0)
        fail_msg("%s", report.errors[0]);
    return &config->cluster;
}

static const struct cluster_config *load(const char *text) {
    return load_on(&small, text);
}

static void assert_says_only(char *const *messages, const char *part, const char *text) {
    if (strings_count(messages) != 1 || !strstr(messages[0], part))
        fail_msg("'%s' gave '%s', not just '%s'", text, messages ? messages[0] : "", part);
}

static void test_the_defaults(UNUSED void **state) {
    assert_null(load("")->endpoints);
    const struct cluster_config *cluster = load(CLUSTER);
    assert_null(report.warnings);
    assert_string_equal(cluster->name, "capsched");
    assert_string_equal(cluster->ca_file, "/ca");
    assert_string_equal(cluster->cert_file, "/cert");
    assert_string_equal(cluster->key_file, "/key");
    assert_int_equal(cluster->lost_after, 60 * USEC_PER_SEC);
    assert_true(cluster->may_lead);
    assert_false(load(CLUSTER "may-lead = no")->may_lead);
}

static void test_endpoints_as_people_type_them(UNUSED void **state) {
    static const char *const forms[] = {
        "https://a:2379,https://10.0.0.2:2379,https://[fd00::3]:12379",
        "HTTPS://A:2379/  https://10.0.0.2/ \t https://[FD00::3]:12379// # three",
        "a:2379, 10.0.0.2:2379, [fd00::3]:12379,",
        "\"a, 10.0.0.2; [fd00::3]:12379\"",
        "\"https://a\", 'https://10.0.0.2', \u201c[fd00::3]:12379\u201d",
    };
    for (size_t i = 0; i < ARRAY_SIZE(forms); i++) {
        AUTO_FREE char *text = text_format("[cluster]\n" TLS "etcd: %s", forms[i]);
        char *const *endpoints = load(text)->endpoints;
        assert_int_equal(strings_count(endpoints), 3);
        assert_string_equal(endpoints[0], "https://a:2379");
        assert_string_equal(endpoints[1], "https://10.0.0.2:2379");
        assert_string_equal(endpoints[2], "https://[fd00::3]:12379");
    }
    assert_string_equal(load("[cluster]\netcd = a\nallow-plain-http = yes")->endpoints[0],
                        "http://a:2379");
    assert_null(report.warnings);
    assert_non_null(load("[cluster]\netcd = localhost\nallow-plain-http = yes")->endpoints);
    assert_null(report.warnings);
}

static void test_errors_name_the_cause(UNUSED void **state) {
    static const char *const cases[][2] = {
        {"etcd = http://10.0.0.1:2379", "f:2: http://10.0.0.1:2379 has no TLS, and whoever can "
                                        "write to etcd can run jobs as anyone"},
        {"etcd = etcd1:2379", "allow-plain-http = yes"},
        {"etcd = localhost", "open to every user"},
        {"etcd = http://127.1.2.3:2379", "open to every user"},
        {"etcd = http://[::1]:2379", "open to every user"},
        {"etcd = localhost\nallow-plain-http = no", "allow-plain-http = yes"},
        {"etcd = https://a http://localhost\n" TLS, "http://localhost:2379 has no TLS"},
        {"etcd = http://127.0.0.1.example.org", "no TLS"},
        {"etcd = http://localhost.example.org", "no TLS"},
        {"etcd = http://[::2]", "no TLS"},
        {"etcd = https://a http://b\n" TLS, "http://b:2379 has no TLS"},
        {"etcd = http://localhost:1@example.org", "a user or a password"},
        {"etcd = https://a/v3\nname = lab", "has a path"},
        {"etcd = https://a:0", "needs a port"},
        {"etcd = https://a:99999999999999999999", "needs a port"},
        {"etcd = https://a:", "is not an endpoint"},
        {"etcd = https://", "is not an endpoint"},
        {"etcd = https:/a", "is not an endpoint"},
        {"etcd = unix:///run/etcd", "is not an endpoint"},
        {"etcd = fd00::1", "is not an endpoint"},
        {"etcd = https://10.0.0.256", "is not an endpoint"},
        {"etcd = a 2379", "'2379' is not an endpoint"},
        {"etcd = one=https://a:2380", "is not an endpoint"},
        {"etcd = https://a, A:2379/\n" TLS, "listed twice"},
        {"etcd = a b c d e f g h i j k l m n o p q", "at most 16"},
        {"etcd = https://a\ncert-file = /c", "f:3: cert-file needs key-file"},
        {"etcd = https://a\nkey-file = /k", "f:3: key-file needs cert-file"},
        {"etcd = https://a\nlost-after = 4.9s", "f:3: lost-after (4.9s) must be from 5s"},
        {"etcd = https://a\nlost-after = 31d", "to 30d"},
        {"etcd = https://a\nname = a/b", "is not a name"},
    };
    for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
        AUTO_FREE char *text = text_format("[cluster]\n%s", cases[i][0]);
        assert_int_equal(parse_on(&small, text), -EINVAL);
        assert_says_only(report.errors, cases[i][1], text);
    }
}

static void test_warnings_name_the_cause(UNUSED void **state) {
    static const char *const cases[][2] = {
        {"etcd = https://a", "no cert-file"},
        {"etcd = a:2380\n" TLS, "clients use 2379"},
        {"etcd = http://a\nallow-plain-http = yes\nca-file = /ca", "no endpoint is https"},
        {"etcd = a\n" TLS "[queue a]\ncapacity.memroy = 50%", "did you mean 'memory'"},
    };
    for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
        AUTO_FREE char *text = text_format("[cluster]\n%s", cases[i][0]);
        assert_non_null(load(text)->endpoints);
        assert_says_only(report.warnings, cases[i][1], text);
    }
}

static void test_without_etcd_the_other_keys_are_not_judged(UNUSED void **state) {
    static const char *const forms[] = {"", "etcd =", "etcd = none", "etcd = off"};
    for (size_t i = 0; i < ARRAY_SIZE(forms); i++) {
        AUTO_FREE char *text =
            text_format("[cluster]\nlost-after = 1s\ncert-file = /c\n%s", forms[i]);
        assert_null(load(text)->endpoints);
        assert_int_equal(strings_count(report.warnings), 2);
        assert_non_null(strstr(report.warnings[0], "lost-after has no effect"));
    }
}

static void test_a_cluster_is_not_judged_by_this_node(UNUSED void **state) {
    const struct config_machine *const machines[] = {&small, &large};
    for (size_t i = 0; i < ARRAY_SIZE(machines); i++) {
        (void)load_on(machines[i], CLUSTER
                      "[node]\ncpus = 1000\n[queue a]\ncapacity.cpus = 90\ncapacity.memory = 9T\n"
                      "capacity.gpu = 8\n[queue b]\nmax-capacity = 20%\nuser-max.licence = 2\n"
                      "[queue c]\ncapacity = 1%\n[user ann]\nallotment.fpga-board = 1\n");
        assert_null(report.warnings);

        const char *text = CLUSTER "[queue a]\ncapacity.gpu = 50%\nmax-capacity.gpu = 25%";
        assert_int_equal(parse_on(machines[i], text), -EINVAL);
        assert_says_only(report.errors, "a ceiling of 25% of the cluster's gpu", text);
        text = CLUSTER "[queue a]\ncapacity.gpu = 4\nmax-capacity.gpu = 2";
        assert_int_equal(parse_on(machines[i], text), -EINVAL);
        assert_says_only(report.errors, "a ceiling of 2 gpu", text);
    }
}

static void test_a_resource_that_comes_later_is_divided_by_the_plain_keys(UNUSED void **state) {
    (void)load(CLUSTER "[queue a]\ncapacity = 25\nmax-capacity = 50\ncapacity.gpu = 1\n[queue b]");
    struct policy *policy = &config->policy;
    assert_int_equal(policy->default_task_memory, 0);
    const int late = resource_intern(&policy->resource_names, "late");
    struct resources capacity = {0};
    capacity.amount[late] = 8 * MILLI;
    struct queue_bounds bounds[2];
    policy_divide(policy, &capacity, bounds);
    assert_int_equal(bounds[0].guarantee.amount[late], 2 * MILLI);
    assert_int_equal(bounds[0].ceiling.amount[late], 4 * MILLI);
    assert_int_equal(bounds[1].guarantee.amount[late], 6 * MILLI);
    assert_int_equal(portions_get(&policy->allotment, late).kind, PORTION_UNSET);
}

static void test_the_digest_ignores_the_node_and_the_spelling(UNUSED void **state) {
    const uint64_t digest =
        load(CLUSTER "[queue a]\ncapacity = 60\ncapacity.slot = 2\ncapacity.gpu = 1\ngrace = 90\n"
                     "submit-acl = ann @lab\n[queue b]\ngrace = 90\n[user ann in a]\nweight = 2\n"
                     "[user bo]\nweight = 3\n[scheduler]\nmax-task-memory = 1G\n")
            ->policy_digest;
    assert_int_equal(digest,
                     load_on(&large,
                             "[node]\nname = other\nresource.extra = 4\nvmem = 1T\n[cluster]\n"
                             "etcd = localhost\nallow-plain-http = yes\n"
                             "name = lab\nmay-lead = no\nlost-after = 1min\n"
                             "[user bo]\nweight = 3,0\n[defaults]\ngrace = 0:01:30 # long\n"
                             "[scheduler]\nMax_Task_Memory: 1024 MiB\ninit-workers = 4\n"
                             "[queue b]\nmax-capacity = 100%\n[queue a]\nsubmit-acl = @lab, ann\n"
                             "capacity.gpus = 1\ncapacity.slot = 2\ncapacity = 60 %\n"
                             "[user ann in a]\nweight = 2\n")
                         ->policy_digest);
}

/* Nodes of different releases compare these, so neither a new key nor a new default may move them.
 */
static void test_the_digest_is_the_same_in_every_release(UNUSED void **state) {
    assert_int_equal(load(CLUSTER)->policy_digest, UINT64_C(0x291b4c104951f7e9));
    assert_int_equal(
        load(CLUSTER
             "lost-after = 10s\n[scheduler]\nmax-task-memory = 1T\nmax-task-vmem = 2T\n"
             "max-task-processes = 900\ndefault-task-memory = 1G\nvmem-ratio = 2\n"
             "memory-quantum = 1M\nallotment.gpu = 2\ninit-workers = 3\nkeep-history = 9d\n"
             "observe-only = yes\n[queue a]\ncapacity = 40%\nmax-capacity = 80%\n"
             "reclaim-within = 2min\ngrace = 7s\npreemptible = no\npriorities = yes\n"
             "min-user-share = 5%\nuser-max = 30%\ninit-jobs-per-user = 6\nmax-jobs = 80\n"
             "max-jobs-per-user = 8\ndefault-time = 1h\nmax-time = 2h\nsubmit-acl = ann @lab\n"
             "admin-acl = bo\ndefault-for = @lab\n[queue a.x]\nstate = stopped\n[queue a.y]\n"
             "[queue b]\nweight = 3\n[user ann]\nweight = 2\nallotment.gpu = 4\n"
             "[user ann in b]\nweight = 5\nuser-max = 10%\n")
            ->policy_digest,
        UINT64_C(0xa5dfee1a5d31e573));
}

static const char *unusual_value(enum value_type type) {
    static const char *const values[] = {
        [VALUE_COUNT] = "7",         [VALUE_MILLI] = "7",         [VALUE_SIZE] = "7M",
        [VALUE_DURATION] = "7s",     [VALUE_PERCENT] = "7",       [VALUE_BOOLEAN] = "yes",
        [VALUE_PORTIONS] = "70%",    [VALUE_STOPPED] = "stopped", [VALUE_PEOPLE] = "none",
        [VALUE_UNITS] = "a.service", [VALUE_ALIASES] = "gpu",
    };
    return values[type];
}

static void test_every_key_of_the_policy_changes_the_digest(UNUSED void **state) {
    static const char *const headers[SECTION_KIND_COUNT] = {
        [SECTION_SCHEDULER] = "scheduler",
        [SECTION_QUEUE] = "queue a",
        [SECTION_USER] = "user ann",
        [SECTION_USER_IN_QUEUE] = "user ann in a",
    };
    static const char base[] = CLUSTER "[queue a]\n[queue b]\n[user ann]\n[user ann in a]\n";
    const uint64_t digest = load(base)->policy_digest;
    for (const struct config_key *key = config_keys; key < config_keys + config_key_count; key++) {
        if (!headers[key->section])
            continue;
        const bool is_on = key->initial && text_equal(key->initial, "yes");
        AUTO_FREE char *text =
            text_format("%s[%s]\n%s%s = %s", base, headers[key->section], key->name,
                        key->flags & KEY_MUST_NAME_RESOURCE ? ".gpu" : "",
                        is_on ? "no" : unusual_value(key->type));
        if (load(text)->policy_digest == digest)
            fail_msg("%s is not in the digest", key->name);
    }
}

static void test_policies_that_are_nearly_alike_differ(UNUSED void **state) {
    static const char *const pairs[][2] = {
        {"", "lost-after = 61s"},
        {"[queue a]", "[queue b]"},
        {"[queue a]\ncapacity = 1\n[queue b]", "[queue a]\n[queue b]\ncapacity = 1"},
        {"[queue a]\ncapacity.gpu = 1", "[queue a]\ncapacity.slot = 1"},
        {"[queue a]\nsubmit-acl = ann", "[queue a]\nadmin-acl = ann"},
        {"[user ann]\nweight = 2", "[user ann in default]\nweight = 2"},
        {"[defaults]\ndefault-for = ann\n[queue a]\n[queue b]",
         "[defaults]\ndefault-for = ann\n[queue b]\n[queue a]"},
        {"[queue a]\ndefault-for = ann\n[queue a.x]\n[queue a.y]",
         "[queue a]\ndefault-for = ann\n[queue a.y]\n[queue a.x]"},
    };
    for (size_t i = 0; i < ARRAY_SIZE(pairs); i++) {
        AUTO_FREE char *one = text_format(CLUSTER "%s", pairs[i][0]);
        AUTO_FREE char *other = text_format(CLUSTER "%s", pairs[i][1]);
        const uint64_t digest = load(one)->policy_digest;
        assert_int_not_equal(digest, load(other)->policy_digest);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_the_defaults),
        cmocka_unit_test(test_endpoints_as_people_type_them),
        cmocka_unit_test(test_errors_name_the_cause),
        cmocka_unit_test(test_warnings_name_the_cause),
        cmocka_unit_test(test_without_etcd_the_other_keys_are_not_judged),
        cmocka_unit_test(test_a_cluster_is_not_judged_by_this_node),
        cmocka_unit_test(test_a_resource_that_comes_later_is_divided_by_the_plain_keys),
        cmocka_unit_test(test_the_digest_ignores_the_node_and_the_spelling),
        cmocka_unit_test(test_the_digest_is_the_same_in_every_release),
        cmocka_unit_test(test_every_key_of_the_policy_changes_the_digest),
        cmocka_unit_test(test_policies_that_are_nearly_alike_differ),
    };
    return cmocka_run_group_tests(tests, NULL, reset);
}
