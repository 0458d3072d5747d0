/* Private. The files of web/, which are built into the command so that they always match it, and
 * the distribution's chart library, which is not. */
#pragma once

struct web_file {
    const char *name;
    const char *text;
};

/* NULL if there is none. */
const struct web_file *web_file_find(const char *name);
const char *web_file_type(const struct web_file *file);

/* Chart.js as a scratch string, or NULL after saying how to get it. */
const char *web_read_chart_library(void);
