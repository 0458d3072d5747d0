#include "cli/web/report.h"

#include "base/text.h"
#include "cli/format/output.h"
#include "cli/format/values.h"
#include "cli/web/files.h"
#include "cli/web/public.h"

/* The file has no script but its own, and can load nothing. */
#define POLICY "default-src 'none'; script-src 'unsafe-inline'; style-src 'unsafe-inline'"

/* What reports import, each after those that it imports itself. */
static const char *const shared_modules[] = {"dom.js",    "format.js", "parts.js",
                                             "charts.js", "shares.js", "usage.js"};

/* The modules become one, so they share a scope and need no imports. */
static void put_module(const char *name) {
    const char *text = web_file_find(name)->text;
    for (const char *import; (import = strstr(text, "\nimport "));) {
        (void)fwrite(text, 1, (size_t)(import - text), stdout);
        text = strchr(import, ';') + 1;
    }
    (void)fputs(text, stdout);
}

/* With no '<' in it, no name can end the element that holds the data. */
static void put_data(const json_t *data) {
    AUTO_FREE char *text = must(json_dumps(data, JSON_COMPACT | JSON_REAL_PRECISION(13)));
    for (const char *letter = text; *letter; letter++)
        if (*letter == '<')
            (void)fputs("\\u003c", stdout);
        else
            putchar(*letter);
}

int web_print_report(const char *title, const char *module, const json_t *data) {
    const char *library = web_read_chart_library();
    if (!library)
        return EXIT_FAILURE;
    printf(
        "<!DOCTYPE html>\n<html lang=\"en\">\n<meta charset=\"utf-8\">\n"
        "<meta name=\"viewport\" content=\"width=device-width, initial-scale=1\">\n"
        "<meta http-equiv=\"Content-Security-Policy\" content=\"" POLICY "\">\n"
        "<title>%s</title>\n<style>\n%s</style>\n"
        "<main id=\"main\"><noscript>Save this file and open it in a browser, with JavaScript on."
        "</noscript></main>\n<script id=\"data\" type=\"application/json\">",
        title, web_file_find("style.css")->text);
    put_data(data);
    printf("</script>\n<script>\n%s</script>\n<script type=\"module\">\n", library);
    for (size_t i = 0; i < ARRAY_SIZE(shared_modules); i++)
        put_module(shared_modules[i]);
    put_module(module);
    puts("</script>\n</html>");
    return EXIT_SUCCESS;
}

json_t *web_describe_usage(const struct usage_report *report, enum usage_grouping grouping) {
    AUTO_JSON json_t *whole = json_pack(
        "{sf sf sO? so so so}", "since", report->since, "until", report->until, "kept_since",
        json_member(report->answer, "kept_since"), "total", usage_report_sum(report, NULL),
        "queues", usage_report_group(report, USAGE_BY_QUEUE), "accounts",
        usage_report_group(report, grouping));
    return public_copy(PUBLIC_USAGE, whole);
}

/* Leaves `data` without them if the period is empty, or a cluster's leader keeps no history. */
static int add_shares(struct client *client, const struct usage_report *report,
                      const json_t *parameters, json_t *data) {
    if (report->until <= report->since)
        return 0;
    AUTO_JSON json_t *history = NULL;
    const int r =
        client_call_quietly(client, "GetHistory",
                            json_pack("{sf sf sO*}", "since", report->since, "until", report->until,
                                      "queue", json_member(parameters, "queue")),
                            &history);
    if (r >= 0)
        (void)json_object_set_new(data, "shares", public_copy(PUBLIC_HISTORY, history));
    return r == -EREMOTE && client_met_unknown_method(client) ? 0 : r;
}

int web_print_usage(struct client *client, const struct usage_report *report,
                    enum usage_grouping grouping, const json_t *parameters) {
    AUTO_JSON json_t *data = json_pack(
        "{so s{sO* sO* sO* sO*}}", "usage", web_describe_usage(report, grouping), "filters",
        "queue", json_member(parameters, "queue"), "user", json_member(parameters, "user"), "state",
        json_member(parameters, "state"), "name", json_member(parameters, "name"));
    const int r = add_shares(client, report, parameters, data);
    if (r < 0)
        return client_report(client, r);
    return web_print_report("capsched usage", "report-usage.js", data);
}
