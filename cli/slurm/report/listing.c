#include "cli/slurm/report/listing.h"

#include "base/text.h"

#include <time.h>

/* The last one wins, and the environment's come first. */
static const struct given_option *given_format(const struct invocation *invocation) {
    for (size_t i = invocation->n_options; i-- > 0;)
        if (strcasecmp(invocation->options[i].option->name, "format") == 0)
            return &invocation->options[i];
    return NULL;
}

bool listing_read_formats(const struct invocation *invocation,
                          const struct listing_formats *formats, struct layout *layout,
                          struct layout *order) {
    const struct given_option *given = given_format(invocation);
    const char *fault =
        given && given->option->letter == 'O'
            ? layout_parse_names(layout, formats->fields, given->value)
            : layout_parse_letters(layout, formats->fields, given ? given->value : formats->format);
    if (fault)
        return !slurm_error("Invalid %s format specification: %s", formats->noun, fault);
    fault = layout_parse_order(order, formats->fields,
                               or_else(option_value(invocation, "sort"), formats->order));
    return !fault || !slurm_error("Invalid sort specification: %s", fault);
}

void listing_print(const struct invocation *invocation, struct layout *layout, const json_t *rows) {
    layout_fit(layout, rows);
    if (!option_given(invocation, "noheader")) {
        const time_t now = time(NULL);
        struct tm moment;
        char date[64];
        if ((option_given(invocation, "long") || option_given(invocation, "iterate")) &&
            strftime(date, sizeof(date), "%a %b %d %H:%M:%S %Y", localtime_r(&now, &moment)) > 0)
            print_line("%s", date);
        const char *cluster = slurm_cluster_named(option_value(invocation, "clusters"));
        if (cluster)
            print_line("CLUSTER: %s", cluster);
        layout_print_titles(layout, stdout);
    }
    for (size_t i = 0; i < json_array_size(rows); i++)
        layout_print_row(layout, json_array_get(rows, i), stdout);
}

int listing_repeat(const struct invocation *invocation,
                   int (*list)(const struct invocation *invocation)) {
    const char *period = option_value(invocation, "iterate");
    int64_t seconds = 0;
    if (period && parse_integer(period, 1, INT32_MAX, &seconds))
        return slurm_error("--iterate=%s is no number of seconds.", period);
    cell_set_size_unit(0, !option_given(invocation, "noconvert"));
    for (;;) {
        const size_t mark = scratch_mark();
        const int status = list(invocation);
        scratch_release(mark);
        if (status != EXIT_SUCCESS || !period || putchar('\n') == EOF || fflush(stdout) != 0)
            return status;
        (void)sleep((unsigned)seconds);
    }
}
