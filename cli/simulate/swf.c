/* The Standard Workload Format of the Parallel Workloads Archive: a job on each line, as 18
 * numbers with -1 for unknown, under a header of ";" comments. */
#include "cli/format/lookalike.h"
#include "cli/format/output.h"
#include "cli/simulate/workload.h"

#include <math.h>
#include <string.h>
#include <strings.h>

enum field {
    FIELD_JOB = 0,
    FIELD_SUBMITTED = 1,
    FIELD_RUNTIME = 3,
    FIELD_PROCESSORS = 4,
    FIELD_REQUESTED_PROCESSORS = 7,
    FIELD_REQUESTED_TIME = 8,
    FIELD_STATUS = 10,
    FIELD_USER = 11,
    FIELD_GROUP = 12,
    FIELD_COUNT = 18,
};

enum {
    /* These lines repeat the parts of a job that another line sums up. */
    STATUS_FIRST_PARTIAL = 2,
    STATUS_LAST_PARTIAL = 4,
};

static const int64_t processors_max = WORKLOAD_MILLI_MAX / MILLI;
static const int64_t seconds_max = WORKLOAD_USEC_MAX / USEC_PER_SEC;

static bool read_header(struct workload *workload, const char *comment, const char *label,
                        int64_t *ret) {
    comment += strspn(comment, "; \t");
    if (strncasecmp(comment, label, strlen(label)) != 0)
        return true;
    const char *text = lookalikes_replace(comment + strlen(label));
    text += strspn(text, ":= \t");
    char *end;
    const long long value = strtoll(text, &end, 10);
    const bool is_grouped = *end && strchr(",.' ", *end) && strspn(end + 1, "0123456789") == 3;
    if (is_grouped || value > processors_max)
        return workload_fail(workload, "%s, '%.40s', is not a number of up to %lld in digits alone",
                             label, text, (long long)processors_max);
    if (value > 0)
        *ret = value;
    return true;
}

static bool read_fields(struct workload *workload, char *line, double fields[static FIELD_COUNT]) {
    int count = 0;
    char *rest;
    for (const char *word = strtok_r(line, " \t", &rest); word && *word != ';';
         word = strtok_r(NULL, " \t", &rest)) {
        char *end;
        const double value = strtod(word, &end);
        if (*end != '\0' || !isfinite(value))
            return workload_fail(workload, "field %d, '%.40s', is not a number", count + 1, word);
        if (count < FIELD_COUNT)
            fields[count] = value;
        count++;
    }
    return count == FIELD_COUNT ||
           workload_fail(workload, "a job's line has %d fields, and this has %d", FIELD_COUNT,
                         count);
}

static bool read_job(struct workload *workload, const double fields[static FIELD_COUNT]) {
    const double submitted = fields[FIELD_SUBMITTED];
    const double runtime = fields[FIELD_RUNTIME];
    const double requested_time = fields[FIELD_REQUESTED_TIME];
    const double processors =
        fields[fields[FIELD_PROCESSORS] > 0 ? FIELD_PROCESSORS : FIELD_REQUESTED_PROCESSORS];
    if (fields[FIELD_STATUS] >= STATUS_FIRST_PARTIAL && fields[FIELD_STATUS] <= STATUS_LAST_PARTIAL)
        return true;
    if (submitted < 0 || runtime < 0 || processors < 1) {
        workload->n_left_out++;
        return true;
    }
    const double longest = MAX(runtime, requested_time);
    if (MAX(submitted, longest) > (double)seconds_max || processors > (double)processors_max)
        return workload_fail(workload, "a time or the number of processors is too large");

    const size_t mark = scratch_mark();
    struct workload_job *job = workload_add_job(workload, nearest_integer(submitted * USEC_PER_SEC),
                                                scratch_format("%.0f", fields[FIELD_JOB]),
                                                scratch_format("u%.0f", fields[FIELD_USER]));
    job->queue = must(strdup(scratch_format("g%.0f", fields[FIELD_GROUP])));
    scratch_release(mark);
    job->request.amount[RESOURCE_CPUS] = nearest_integer(processors * MILLI);
    job->runtime = nearest_integer(runtime * USEC_PER_SEC);
    /* Some traced jobs ran longer than they asked for, and the replay keeps their real runtime. */
    if (requested_time >= 1)
        job->time_limit = nearest_integer(longest * USEC_PER_SEC);
    return true;
}

bool workload_read_swf(struct workload *workload, char *text) {
    int64_t n_processors = 0;
    int64_t n_nodes = 0;
    for (char *line; (line = workload_next_line(workload, &text));) {
        double fields[FIELD_COUNT] = {0};
        if (*line == ';') {
            if (!read_header(workload, line, "MaxProcs", &n_processors) ||
                !read_header(workload, line, "MaxNodes", &n_nodes))
                return false;
        } else if (!read_fields(workload, line, fields) || !read_job(workload, fields)) {
            return false;
        }
    }
    workload->line = 0;
    if (n_processors > 0 || n_nodes > 0)
        workload_add_node(workload, 0, "n1")->capacity.amount[RESOURCE_CPUS] =
            (n_processors > 0 ? n_processors : n_nodes) * MILLI;
    return true;
}
