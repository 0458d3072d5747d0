/* The table of a job's fields agrees with itself, io.capsched.varlink and the manual. It runs from
 * the top of the source tree. */
#include "base/file.h"
#include "base/text.h"
#include "model/fields.h"
#include "model/launch.h"

#include <fcntl.h>
#include <glob.h>
#include <setjmp.h>
#include <stdarg.h>
#include <string.h>

#include <cmocka.h>

static const char *const varlink_types[] = {
    [FIELD_FLAG] = "bool",     [FIELD_NEGATION] = "bool",
    [FIELD_INTEGER] = "int",   [FIELD_SIZE] = "int",
    [FIELD_SIGNAL] = "int",    [FIELD_DURATION] = "float",
    [FIELD_TEXT] = "string",   [FIELD_TEXTS] = "[]string",
    [FIELD_MOMENT] = "float",  [FIELD_ENVIRONMENT] = "[]string",
    [FIELD_JOB_IDS] = "[]int", [FIELD_RESOURCE] = "[string]float",
    [FIELD_ARRAY] = "Array",   [FIELD_OBJECT] = "Findings",
};

static char *varlink_type_of(const struct job_field *field) {
    if (field->type != FIELD_CHOICE)
        return strdup(varlink_types[field->type]);
    struct choices_text choices = job_field_choices(field, "|");
    char *last = strstr(choices.text, " | ");
    *last = '\0';
    return text_format("(%s, %s)", choices.text, last + strlen(" | "));
}

static char *read_text(const char *path) {
    char *text;
    size_t size;
    assert_int_equal(file_read(AT_FDCWD, path, MIB, &text, &size), 0);
    return text;
}

/* The members of a declaration, each as "\n  NAME: TYPE". */
static char *read_declaration(const char *heading) {
    AUTO_FREE char *interface = read_text("agent/api/io.capsched.varlink");
    const char *start = strstr(interface, heading);
    assert_non_null(start);
    start += strlen(heading);
    return strndup(start, (size_t)(strstr(start, "\n)") - start));
}

static void assert_has_parameters(const char *heading, enum field_use use) {
    AUTO_FREE char *members = read_declaration(heading);
    JOB_FIELD_FOREACH (field) {
        AUTO_FREE char *type = varlink_type_of(field);
        AUTO_FREE char *line =
            text_format("\n  %s: %s%s", field->key, field->is_required ? "" : "?", type);
        if (field->uses & use && !strstr(members, line))
            fail_msg("%s lacks%s", heading, line);
    }
    for (const char *line = members; (line = strstr(line + 1, "  "));) {
        AUTO_FREE char *key = strndup(line + 2, strcspn(line + 2, ":"));
        if (!job_field_find(key, use) && !text_equal(key, "id") && !text_equal(key, "task"))
            fail_msg("%s has `%s`, which the table does not give it", heading, key);
    }
}

static void test_the_methods_take_the_fields(UNUSED void **state) {
    assert_has_parameters("method Submit(", FOR_SUBMIT);
    assert_has_parameters("method Update(", FOR_UPDATE);
    assert_has_parameters("method Retry(", FOR_RETRY);
}

static void test_a_job_has_the_fields_that_get_job_gives(UNUSED void **state) {
    AUTO_FREE char *members = read_declaration("type Job (");
    JOB_FIELD_FOREACH (field) {
        AUTO_FREE char *line = text_format("\n  %s: ", field->key);
        if (field->uses & (FOR_EVERYONE | FOR_MANAGERS) && !strstr(members, line))
            fail_msg("Job lacks `%s`", field->key);
    }
}

static bool page_names(const char *path, const char *option) {
    AUTO_FREE char *page = read_text(path);
    for (const char *at = page; (at = strstr(at, option)); at++)
        if (strchr("` ", at[strlen(option)]))
            return true;
    return false;
}

static void test_the_manual_names_each_option(UNUSED void **state) {
    glob_t pages;
    assert_int_equal(glob("docs/*.md", 0, NULL, &pages), 0);
    JOB_FIELD_FOREACH (field) {
        if (!field->option.name || field->type == FIELD_NEGATION)
            continue;
        AUTO_FREE char *option = field->option.letter ? text_format("`-%c", field->option.letter)
                                                      : text_format("--%s", field->option.name);
        bool is_named = false;
        for (size_t i = 0; i < pages.gl_pathc; i++)
            is_named |= !text_equal(pages.gl_pathv[i], "docs/architecture.md") &&
                        page_names(pages.gl_pathv[i], option);
        if (!is_named)
            fail_msg("Add --%s to docs/commands.md", field->option.name);
    }
    globfree(&pages);
}

static void test_the_rows_make_sense(UNUSED void **state) {
    uint64_t positions = 0;
    JOB_FIELD_FOREACH (field) {
        if (field->uses & FOR_RUN)
            assert_true(field->uses & FOR_SUBMIT);
        if (field->uses & FOR_NODE)
            assert_true(field->home == HOME_LAUNCH && field->size > 0);
        /* A launch never changes. The name in it is the one that the job was submitted with. */
        if (field->home == HOME_LAUNCH && field->size > 0 && !text_equal(field->key, "name"))
            assert_false(field->uses & (FOR_UPDATE | FOR_RETRY));
        if (field->show_position == 0)
            continue;
        assert_true(field->option.name && field->uses & (FOR_EVERYONE | FOR_MANAGERS));
        assert_false(positions & UINT64_C(1) << (field->show_position - 1));
        positions |= UINT64_C(1) << (field->show_position - 1);
    }
    assert_int_equal(positions & (positions + 1), 0); /* `show` stops at a gap */
}

static void test_a_node_gets_its_part_of_the_description(UNUSED void **state) {
    AUTO_JSON json_t *parameters =
        json_pack("{s[ss] ss ss ss ss si}", "command", "ls", "-l", "directory", "/a", "name", "n",
                  "output", "o", "error", "e", "priority", 3);
    AUTO_JSON json_t *description = job_description_new(parameters);
    assert_null(json_member(description, "priority"));
    assert_int_equal(json_object_set_new(description, "gid", json_integer(UINT32_MAX - 1)), 0);
    AUTO(job_launch_free) struct job_launch *launch = NULL;
    assert_int_equal(job_launch_new(description, NULL, NULL, &launch), 0);

    AUTO_JSON json_t *sent = job_description_for_node(launch);
    AUTO(job_launch_free) struct job_launch *received = NULL;
    assert_int_equal(job_launch_new(sent, NULL, NULL, &received), 0);
    assert_string_equal(received->command[1], "-l");
    assert_string_equal(received->directory, "/a");
    assert_int_equal(received->credentials.gid, UINT32_MAX - 1);
    assert_int_equal(received->umask, 022);
    assert_null(received->output);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_the_methods_take_the_fields),
        cmocka_unit_test(test_a_job_has_the_fields_that_get_job_gives),
        cmocka_unit_test(test_the_manual_names_each_option),
        cmocka_unit_test(test_the_rows_make_sense),
        cmocka_unit_test(test_a_node_gets_its_part_of_the_description),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
