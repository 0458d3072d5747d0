/* The manual and the man page list the keys exactly as the table has them. After a change to the
 * table, this test prints the text to paste. It runs from the top of the source tree. */
#include "base/file.h"
#include "base/macro.h"
#include "config/keys.h"

#include <fcntl.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include <cmocka.h>

struct format {
    const char *path;
    const char *heading;
    const char *column_titles;
    const char *emphasis;
    void (*write_rest)(FILE *stream, const struct config_key *key);
    const char *row_start;
    const char *end; /* up to the next heading, so that no key can be listed after the last */
};

static void write_markdown(FILE *stream, const struct config_key *key) {
    fprintf(stream, " | %s | %s.%s |\n", key->initial ? key->initial : "", key->help,
            key->flags & KEY_INHERITED ? " Inherited." : "");
}

static void write_man(FILE *stream, const struct config_key *key) {
    if (key->initial)
        fprintf(stream, " (%s)", key->initial);
    fprintf(stream, "\n\t%s.%s\n\n", key->help, key->flags & KEY_INHERITED ? " Inherited." : "");
}

static void write_names(FILE *stream, const struct config_key *key, const char *emphasis) {
    if (!(key->flags & KEY_MUST_NAME_RESOURCE))
        fprintf(stream, "%s%s%s", emphasis, key->name, emphasis);
    if (key->flags & KEY_MAY_NAME_RESOURCE)
        fputs(", ", stream);
    if (key->flags & (KEY_MAY_NAME_RESOURCE | KEY_MUST_NAME_RESOURCE))
        fprintf(stream, "%s%s.%s%s", emphasis, key->name,
                key->flags & KEY_DECLARES_RESOURCE ? "NAME" : "RESOURCE", emphasis);
}

static char *render(const struct format *format) {
    char *text;
    size_t size;
    FILE *stream = open_memstream(&text, &size);
    assert_non_null(stream);
    for (size_t i = 0; i < config_key_count; i++) {
        const struct config_key *key = &config_keys[i];
        if (i == 0 || key->section != config_keys[i - 1].section)
            fprintf(stream, "%s%s [%s]\n\n%s", i > 0 ? format->end : "", format->heading,
                    section_titles[key->section], format->column_titles);
        fputs(format->row_start, stream);
        write_names(stream, key, format->emphasis);
        format->write_rest(stream, key);
    }
    fprintf(stream, "%s#", format->end);
    assert_int_equal(fclose(stream), 0);
    return text;
}

static void assert_lists_the_keys(const struct format *format) {
    AUTO_FREE char *expected = render(format);
    AUTO_FREE char *actual = NULL;
    assert_int_equal(file_read(AT_FDCWD, format->path, MIB, &actual, NULL), 0);
    if (!strstr(actual, expected)) {
        printf("%s should have, up to its next heading:\n%s\n", format->path, expected);
        fail();
    }
}

static void test_the_manual_lists_the_keys(UNUSED void **state) {
    assert_lists_the_keys(&(struct format){
        .path = "docs/configuration.md",
        .heading = "###",
        .column_titles = "| Key | Default | Meaning |\n|---|---|---|\n",
        .emphasis = "`",
        .write_rest = write_markdown,
        .row_start = "| ",
        .end = "\n",
    });
}

static void test_the_man_page_lists_the_keys(UNUSED void **state) {
    assert_lists_the_keys(&(struct format){
        .path = "docs/man/capsched.conf.5.scd",
        .heading = "##",
        .column_titles = "",
        .emphasis = "*",
        .write_rest = write_man,
        .row_start = "",
        .end = "",
    });
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_the_manual_lists_the_keys),
        cmocka_unit_test(test_the_man_page_lists_the_keys),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
