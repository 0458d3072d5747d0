/* Reports as one HTML file, which holds its data, the page's own chart code and the library. */
#pragma once

#include "cli/usage/report.h"

/* Prints the file. `module` is the one of web/ that shows `data`. Returns an exit status. */
int web_print_report(const char *title, const char *module, const json_t *data);
/* `parameters` are those that the report was fetched with. Returns an exit status. */
int web_print_usage(struct client *client, const struct usage_report *report,
                    enum usage_grouping grouping, const json_t *parameters);

/* The public part of a report of usage, as web/usage.js takes it. */
json_t *web_describe_usage(const struct usage_report *report, enum usage_grouping grouping);
