#include "agent/first-config.h"

#include "agent/last-good.h"
#include "base/array.h"
#include "systemd/journal.h"
#include "systemd/notify.h"

#include <stdio.h>
#include <string.h>

#define CANNOT_START                                                                               \
    "The agent cannot start. Tasks that run go on, in a cluster until lost-after. Correct what "   \
    "`capsched check` lists, and then start it."

const char *config_first_error(int result, const struct config_report *report) {
    return report->errors ? report->errors[0] : strerror(-result);
}

void config_log_report(int result, const struct config_report *report, const char *consequence) {
    for (char *const *line = report->warnings; line && *line; line++)
        log_message(LOG_WARNING, "%s", *line);
    if (result == 0)
        return;
    log_event(EVENT_CONFIG_REFUSED, NULL, "Refusing the configuration (%s). %s",
              config_first_error(result, report), consequence);
    for (size_t i = 1; report->errors && i < strings_count(report->errors); i++)
        log_message(LOG_ERR, "%s", report->errors[i]);
}

/* The copy is checked like any file, since what a later release refuses in it may be dangerous. */
static int use_last_good(const char *state_directory, struct config_files *files,
                         struct config **ret_config) {
    struct config_report report = {0};
    int r = last_good_load(state_directory, files);
    if (r == 0)
        r = config_parse_files(files, &(struct config_options){0}, ret_config, &report);
    if (r < 0 && r != -ENOENT)
        log_message(
            LOG_ERR, "The last good configuration, %s/" LAST_GOOD_NAME ", is of no use: %s.",
            state_directory,
            r == -EBADMSG ? "it is not as the agent wrote it" : config_first_error(r, &report));
    config_report_clear(&report);
    return r < 0 && r != -ENOMEM ? NO_USABLE_CONFIG : r;
}

int first_config_choose(const char *path, const char *state_directory, struct config_files *files,
                        struct config **ret_config, char ret_refusal[static REFUSAL_SIZE]) {
    struct config_report report = {0};
    int result = config_files_read(files, path);
    if (result == 0)
        result = config_parse_files(files, &(struct config_options){0}, ret_config, &report);
    (void)snprintf(ret_refusal, REFUSAL_SIZE, "%s",
                   result < 0 ? config_first_error(result, &report) : "");
    int r = result;
    if (result == -EINVAL) {
        config_files_cleanup(files);
        r = use_last_good(state_directory, files, ret_config);
    }
    config_log_report(result, &report,
                      r < 0 ? CANNOT_START
                            : "The agent serves with the last good one, until a reload succeeds.");
    config_report_clear(&report);
    if (r == NO_USABLE_CONFIG)
        notify_status("CONFIGURATION REFUSED, and there is no good one: see `capsched check`");
    return r;
}
