/* The format strings and node lists of Slurm's commands. The first line is a format, and the rest
 * is a job's name, which must add no line and no delimited field. */
#include "cli/slurm/report/hostlist.h"
#include "cli/slurm/report/tables.h"
#include "tests/fuzz/fuzz.h"

enum {
    INPUT_BYTES_MAX = 400 /* beyond this, only the width of the output grows */
};

static size_t count_in_row(const struct layout *layout, const json_t *row, char wanted) {
    AUTO_FREE char *text = NULL;
    size_t size;
    FILE *stream = open_memstream(&text, &size);
    REQUIRE(stream);
    layout_print_titles(layout, stream);
    layout_print_row(layout, row, stream);
    REQUIRE(fclose(stream) == 0);
    size_t count = 0;
    for (size_t i = 0; i < size; i++)
        count += text[i] == wanted;
    return count;
}

static json_t *row_named(const char *name) {
    return json_pack("{si si so ss ss sf s{sf si} s[o] s{ss} s[{ss}]}", "job", 7, "index", 3,
                     "name", json_from_bytes(name), "state", "running", "node", "n1", "started",
                     1e9, "resources", "cpus", 1.5, "memory", 1 << 30, "labels",
                     json_from_bytes(scratch_format("comment=%s", name)), "partition", "path",
                     "main", "nodes", "name", "n1");
}

static void check_layout(struct layout *layout, const char *name) {
    AUTO_JSON json_t *row = row_named(name);
    AUTO_JSON json_t *plain = row_named("plain");
    AUTO_JSON json_t *rows = json_pack("[OO]", row, plain);
    layout_fit(layout, rows);
    layout_sort(layout, rows);
    REQUIRE(json_array_size(rows) == 2);
    REQUIRE(count_in_row(layout, row, '\n') == count_in_row(layout, plain, '\n'));
    REQUIRE(count_in_row(layout, row, '\033') == count_in_row(layout, plain, '\033'));
    layout_delimit(layout, "|", false);
    REQUIRE(count_in_row(layout, row, '|') == count_in_row(layout, plain, '|'));
}

static void check_hostlist(const char *text) {
    AUTO_JSON json_t *names = hostlist_expand(text);
    AUTO_JSON json_t *again = names ? hostlist_expand(hostlist_compress(names)) : NULL;
    REQUIRE(!again || json_equal(names, again));
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    static const struct field *const tables[] = {squeue_fields, sacct_fields, sinfo_fields};
    static const char *(*const parsers[])(struct layout *, const struct field *, const char *) = {
        layout_parse_letters, layout_parse_names, layout_parse_list, layout_parse_order};
    if (size > INPUT_BYTES_MAX)
        return 0;
    AUTO_FREE char *text = fuzz_text(data, size);
    char *rest = text;
    const char *format = strsep(&rest, "\n");
    const char *name = or_else(rest, "");
    for (size_t i = 0; i < ARRAY_SIZE(tables); i++) {
        for (size_t k = 0; k < ARRAY_SIZE(parsers); k++) {
            AUTO_LAYOUT struct layout layout = {0};
            if (!parsers[k](&layout, tables[i], format))
                check_layout(&layout, name);
        }
    }
    check_hostlist(name);
    scratch_release(0);
    return 0;
}
