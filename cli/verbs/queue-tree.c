#include "cli/verbs/queue-tree.h"

#include "base/text.h"
#include "cli/format/output.h"
#include "cli/format/table.h"
#include "cli/format/values.h"

enum {
    BAR_WIDTH_NARROW = 12,
    BAR_WIDTH_WIDE = 24,
    WIDE_TERMINAL = 120,
    BAR_COLUMN = 2,
    COLUMNS_MAX = RESOURCE_MAX + 16,
};

enum segment {
    SEGMENT_USED,
    SEGMENT_BORROWED,
    SEGMENT_OUTSIDE,
    SEGMENT_WAITING,
    SEGMENT_IDLE,
    SEGMENT_REST,
    SEGMENT_COUNT,
};

static const char *glyph(enum segment segment) {
    static const char *const blocks[SEGMENT_COUNT] = {"█", "▒", "░", "»", "─", " "};
    static const char *const plain[SEGMENT_COUNT] = {"#", "+", "o", ">", "-", " "};
    return (output_has_unicode() ? blocks : plain)[segment];
}

static bool has_active_node(const json_t *nodes) {
    for (size_t i = 0; i < json_array_size(nodes); i++)
        if (member_equals(json_array_get(nodes, i), "state", "active"))
            return true;
    return false;
}

/* A drained node counts while it has tasks. With no active node, the shares are of all. */
static json_t *total_capacity(const json_t *nodes) {
    const bool counts_all = !has_active_node(nodes);
    json_t *total = json_object();
    size_t i;
    const json_t *node;
    json_array_foreach (nodes, i, node) {
        const char *name;
        const json_t *amount;
        json_object_foreach (json_member(node, "capacity"), name, amount) {
            const bool counts = counts_all || member_equals(node, "state", "active") ||
                                member_equals(node, "state", "decommissioning");
            const double added = counts ? json_number_value(amount) : 0;
            (void)json_object_set_new(total, name, json_real(member_number(total, name) + added));
        }
    }
    return total;
}

static double fraction(const json_t *queue, const char *key, const json_t *total,
                       const char *name) {
    const double whole = member_number(total, name);
    return whole > 0 ? member_number(json_member(queue, key), name) / whole : 0;
}

/* What the queue holds, or else what it waits for. */
static double demand(const json_t *queue, const json_t *total, const char *name) {
    const char *key = show_resources(json_member(queue, "used")) ? "used" : "waiting";
    return fraction(queue, key, total, name) + fraction(queue, "outside", total, name);
}

static const char *dominant_resource(const json_t *queue, const json_t *total) {
    const char *dominant = "cpus";
    const char *name;
    const json_t *amount;
    json_object_foreach ((json_t *)total, name, amount)
        if (demand(queue, total, name) > demand(queue, total, dominant))
            dominant = name;
    return dominant;
}

static const char *show_bar(const json_t *queue, const json_t *total) {
    const int width = prose_width() < WIDE_TERMINAL ? BAR_WIDTH_NARROW : BAR_WIDTH_WIDE;
    const char *name = dominant_resource(queue, total);
    const double used = fraction(queue, "used", total, name);
    const double held = used + fraction(queue, "outside", total, name);
    const double ends[SEGMENT_COUNT] = {
        [SEGMENT_USED] = used - fraction(queue, "borrowed", total, name),
        [SEGMENT_BORROWED] = used,
        [SEGMENT_OUTSIDE] = held,
        [SEGMENT_WAITING] = held + fraction(queue, "waiting", total, name),
        [SEGMENT_IDLE] = fraction(queue, "guaranteed", total, name),
        [SEGMENT_REST] = 1,
    };
    const char *bar = "";
    int drawn = 0;
    for (int segment = 0; segment < SEGMENT_COUNT; segment++) {
        int end = (int)(MIN(ends[segment], 1) * width + 0.5);
        /* An amount above zero gets at least one cell. */
        if (segment < SEGMENT_IDLE && ends[segment] > (segment > 0 ? ends[segment - 1] : 0) + 1e-9)
            end = MAX(end, drawn + 1);
        for (; drawn < MIN(end, width); drawn++)
            bar = scratch_format("%s%s", bar, glyph(segment));
    }
    return scratch_format("[%s]", bar);
}

static const char *bar_color(const json_t *queue) {
    if (member_integer(queue, "open_claims") > 0)
        return "red";
    return show_resources(json_member(queue, "borrowed")) ? "brown" : "green";
}

/* The columns depend on the nodes' resources, so a row names its own. */
struct row {
    struct column columns[COLUMNS_MAX];
    const char *cells[COLUMNS_MAX];
    size_t count;
};

static void put(struct row *row, const char *title, unsigned flags, const char *cell) {
    if (row->count == COLUMNS_MAX)
        return;
    row->columns[row->count] = (struct column){title, flags};
    row->cells[row->count++] = cell;
}

static struct row describe(const json_t *queue, const char *label, const json_t *total) {
    struct row row = {0};
    put(&row, "QUEUE", COLUMN_TREE, label);
    put(&row, "SHARE", COLUMN_RIGHT, show_percent(member_number(queue, "percent")));
    put(&row, "USE", 0, show_bar(queue, total));
    put(&row, "RUN", COLUMN_RIGHT, member_text(queue, "running_tasks"));
    put(&row, "WAIT", COLUMN_RIGHT, member_text(queue, "waiting_tasks"));
    put(&row, "STATE", COLUMN_IF_USED,
        member_equals(queue, "state", "running") ? NULL : member_text(queue, "state"));
    const char *name;
    const json_t *amount;
    json_object_foreach ((json_t *)total, name, amount) {
        put(&row, show_title(name), COLUMN_RIGHT | COLUMN_EXTRA,
            scratch_format("%s/%s", show_amount(json_member(queue, "used"), name),
                           show_amount(json_member(queue, "guaranteed"), name)));
    }
    put(&row, "OUTSIDE", COLUMN_EXTRA | COLUMN_IF_USED,
        show_resources(json_member(queue, "outside")));
    put(&row, "LEFT IN TMPFS", COLUMN_RIGHT | COLUMN_EXTRA | COLUMN_IF_USED,
        member_integer(queue, "leftover_memory") > 0 ? member_size(queue, "leftover_memory")
                                                     : NULL);
    put(&row, "BORROWED", COLUMN_EXTRA, show_resources(json_member(queue, "borrowed")));
    put(&row, "MAX", COLUMN_RIGHT | COLUMN_EXTRA,
        show_percent(member_number(queue, "max_percent")));
    put(&row, "RECLAIM", COLUMN_RIGHT | COLUMN_EXTRA, member_seconds(queue, "reclaim_within"));
    return row;
}

static size_t find_parent(const json_t *queues, size_t child) {
    const char *path = json_member_text(json_array_get(queues, child), "path");
    for (size_t i = child; path && i > 0; i--) {
        const char *candidate = json_member_text(json_array_get(queues, i - 1), "path");
        const char *rest = candidate ? text_after(path, candidate) : NULL;
        if (rest && *rest == '.')
            return i - 1;
    }
    return child;
}

void queue_tree_print(const json_t *queues, const json_t *nodes) {
    AUTO_JSON json_t *total = total_capacity(nodes);
    const struct row heading = describe(NULL, NULL, total);
    AUTO(table_free) struct table *table = table_new(heading.columns, heading.count);
    AUTO_FREE struct table_row **lines =
        must(calloc(json_array_size(queues) + 1, sizeof(struct table_row *)));
    const bool is_terminal = isatty(STDOUT_FILENO);
    const char *outside_key = "";
    size_t i;
    const json_t *queue;
    json_array_foreach (queues, i, queue) {
        /* A pipe gets whole paths and no branches, for grep and awk. */
        struct table_row *parent = is_terminal ? lines[find_parent(queues, i)] : NULL;
        const char *path = show_member(queue, "path");
        const struct row row = describe(queue, parent ? strrchr(path, '.') + 1 : path, total);
        lines[i] = table_add(table, parent, row.cells, row.count);
        table_color(lines[i], BAR_COLUMN, bar_color(queue));
        if (show_resources(json_member(queue, "outside")))
            outside_key = scratch_format("%s outside  ", glyph(SEGMENT_OUTSIDE));
    }
    table_print(table);
    if (is_terminal)
        print_wrapped(scratch_format(
                          "%s used  %s borrowed  %s%s waiting  %s idle share  a/b: used/guaranteed",
                          glyph(SEGMENT_USED), glyph(SEGMENT_BORROWED), outside_key,
                          glyph(SEGMENT_WAITING), glyph(SEGMENT_IDLE)),
                      0, prose_width());
}
