#include "cli/web/files.h"

#include "base/file.h"
#include "base/text.h"
#include "cli/format/output.h"

#include <fcntl.h>

#define CHART_LIBRARY_DEFAULT "/usr/share/javascript/chart.js/chart.min.js"
#define CHART_LIBRARY_MAX_BYTES ((size_t)(4 * MIB))

#define WEB_FILES(F)                                                                               \
    F(index, "index.html")                                                                         \
    F(style, "style.css")                                                                          \
    F(icon, "icon.svg")                                                                            \
    F(api, "api.js")                                                                               \
    F(app, "app.js")                                                                               \
    F(charts, "charts.js")                                                                         \
    F(dom, "dom.js")                                                                               \
    F(format, "format.js")                                                                         \
    F(parts, "parts.js")                                                                           \
    F(shares, "shares.js")                                                                         \
    F(usage, "usage.js")                                                                           \
    F(view_history, "view-history.js")                                                             \
    F(view_job, "view-job.js")                                                                     \
    F(view_jobs, "view-jobs.js")                                                                   \
    F(view_now, "view-now.js")                                                                     \
    F(report_simulate, "report-simulate.js")                                                       \
    F(report_usage, "report-usage.js")

#define EMBED(symbol, name)                                                                        \
    __asm__(".pushsection .rodata\n"                                                               \
            ".globl web_text_" #symbol "\n"                                                        \
            ".hidden web_text_" #symbol "\n"                                                       \
            "web_text_" #symbol ":\n"                                                              \
            ".incbin \"web/" name "\"\n"                                                           \
            ".byte 0\n"                                                                            \
            ".popsection\n");                                                                      \
    extern const char web_text_##symbol[];
#define ROW(symbol, name) {name, web_text_##symbol},

WEB_FILES(EMBED)
static const struct web_file files[] = {WEB_FILES(ROW)};

const struct web_file *web_file_find(const char *name) {
    for (size_t i = 0; i < ARRAY_SIZE(files); i++)
        if (text_equal(files[i].name, name))
            return &files[i];
    return NULL;
}

const char *web_file_type(const struct web_file *file) {
    const char *suffix = strrchr(file->name, '.');
    return text_equal(suffix, ".html")  ? "text/html; charset=utf-8"
           : text_equal(suffix, ".css") ? "text/css; charset=utf-8"
           : text_equal(suffix, ".svg") ? "image/svg+xml"
                                        : "text/javascript; charset=utf-8";
}

const char *web_read_chart_library(void) {
    const char *given = getenv("CAPSCHED_CHART_JS");
    const char *path = given && *given ? given : CHART_LIBRARY_DEFAULT;
    char *text;
    const int r = file_read(AT_FDCWD, path, CHART_LIBRARY_MAX_BYTES, &text, NULL);
    if (r >= 0)
        return scratch_keep(text);
    print_note("Charts need Chart.js, and %s cannot be read: %s. Install libjs-chart.js 3, or set "
               "$CAPSCHED_CHART_JS to the chart.min.js of version 3.",
               path, strerror(-r));
    return NULL;
}
