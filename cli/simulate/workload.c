#include "cli/simulate/workload.h"

#include "base/array.h"
#include "base/text.h"
#include "cli/format/output.h"

#define BYTE_ORDER_MARK "\ufeff"

void must_succeed(int r) {
    if (r < 0)
        (void)must(NULL);
}

bool workload_fail(struct workload *workload, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(workload->cause, sizeof(workload->cause), format, arguments);
    va_end(arguments);
    return false;
}

char *workload_next_line(struct workload *workload, char **text) {
    while (**text) {
        char *line = *text;
        char *end = line + strcspn(line, "\r\n");
        *text = end + (text_after(end, "\r\n") ? 2 : *end != '\0');
        *end = '\0';
        workload->line++;
        line += text_after(line, BYTE_ORDER_MARK) ? strlen(BYTE_ORDER_MARK) : 0;
        line += strspn(line, " \t");
        if (*line)
            return line;
    }
    return NULL;
}

void workload_add_step(struct workload *workload, usec_t at, enum step_kind kind, size_t subject) {
    must_succeed(ARRAY_RESERVE(workload->steps, workload->steps_capacity, workload->n_steps + 1));
    workload->steps[workload->n_steps] = (struct step){at, kind, subject, workload->n_steps};
    workload->n_steps++;
}

struct workload_job *workload_add_job(struct workload *workload, usec_t at, const char *name,
                                      const char *user) {
    struct workload_job *job = must(malloc(sizeof(*job)));
    *job = (struct workload_job){
        .position = workload->n_jobs,
        .name = must(strdup(name)),
        .user = must(strdup(user)),
        .request.amount[RESOURCE_CPUS] = MILLI,
        .n_tasks = 1,
        .runtime = USEC_NEVER,
        .time_limit = USEC_NEVER,
        .on_reclaim = ON_RECLAIM_AUTO,
    };
    must_succeed(ARRAY_RESERVE(workload->jobs, workload->jobs_capacity, workload->n_jobs + 1));
    workload->jobs[workload->n_jobs++] = job;
    hash_insert(&workload->jobs_by_name, &job->by_name, hash_string(name));
    workload_add_step(workload, at, STEP_SUBMIT, job->position);
    return job;
}

struct workload_node *workload_add_node(struct workload *workload, usec_t at, const char *name) {
    must_succeed(ARRAY_RESERVE(workload->nodes, workload->nodes_capacity, workload->n_nodes + 1));
    workload_add_step(workload, at, STEP_NODE, workload->n_nodes);
    struct workload_node *node = &workload->nodes[workload->n_nodes++];
    *node = (struct workload_node){.name = must(strdup(name)),
                                   .swap_bytes_per_sec = WORKLOAD_SWAP_BYTES_PER_SEC};
    return node;
}

struct workload_use *workload_add_use(struct workload *workload, usec_t at, const char *name) {
    must_succeed(ARRAY_RESERVE(workload->uses, workload->uses_capacity, workload->n_uses + 1));
    workload_add_step(workload, at, STEP_OUTSIDE_START, workload->n_uses);
    struct workload_use *use = &workload->uses[workload->n_uses++];
    *use = (struct workload_use){.name = must(strdup(name)), .line = workload->line};
    return use;
}

void workload_add_dependency(struct workload_job *job, const struct workload_job *earlier,
                             enum dependency_kind kind) {
    job->after = must(reallocarray(job->after, job->n_after + 1, sizeof(*job->after)));
    job->after[job->n_after++] = (struct dependency){earlier->position, kind};
}

struct workload_job *workload_find_job(const struct workload *workload, const char *name) {
    HASH_FOREACH_MATCH (struct workload_job, job, &workload->jobs_by_name, by_name,
                        hash_string(name))
        if (text_equal(job->name, name))
            return job;
    return NULL;
}

void workload_free(struct workload *workload) {
    if (!workload)
        return;
    for (size_t i = 0; i < workload->n_jobs; i++) {
        struct workload_job *job = workload->jobs[i];
        free(job->name);
        free(job->queue);
        free(job->user);
        strings_free(job->groups);
        free(job->tasks);
        free(job->after);
        free(job);
    }
    for (size_t i = 0; i < workload->n_nodes; i++)
        free(workload->nodes[i].name);
    for (size_t i = 0; i < workload->n_uses; i++) {
        free(workload->uses[i].name);
        free(workload->uses[i].queue);
        strings_free(workload->uses[i].groups);
        free(workload->uses[i].node);
    }
    free(workload->uses);
    hash_clear(&workload->jobs_by_name);
    free(workload->jobs);
    free(workload->nodes);
    free(workload->steps);
    free(workload);
}

/* Goes by the file's name if that tells the format, and otherwise by the first character. */
static enum workload_format tell_format(const char *file_name, const char *text) {
    const char *name = basename(file_name);
    const char first = text[strspn(text, " \t\r\n")];
    if (strstr(name, ".jsonl"))
        return WORKLOAD_LINES;
    if (first == '[')
        return WORKLOAD_HISTORY;
    const bool looks_like_trace = first == ';' || (first >= '0' && first <= '9');
    return strstr(name, ".swf") || looks_like_trace ? WORKLOAD_SWF : WORKLOAD_LINES;
}

static int compare_steps(const void *a, const void *b) {
    const struct step *left = a;
    const struct step *right = b;
    if (left->at != right->at)
        return COMPARE(left->at, right->at);
    if (left->kind != right->kind && MIN(left->kind, right->kind) <= STEP_OUTSIDE_END)
        return COMPARE(left->kind, right->kind);
    return COMPARE(left->order, right->order);
}

static bool read_any(struct workload *workload, char *text) {
    /* Empty input usually means that an earlier command in a pipe failed. An empty history is "[]".
     */
    if (text[strspn(text, " \t\r\n")] == '\0')
        return workload_fail(workload, "the workload is empty; check what wrote it");
    if (workload->format == WORKLOAD_HISTORY)
        return workload_read_history(workload, text);
    return workload->format == WORKLOAD_SWF ? workload_read_swf(workload, text)
                                            : workload_read_lines(workload, text);
}

struct workload *workload_parse(const char *file_name, char *text, size_t size) {
    struct workload *workload = must(calloc(1, sizeof(*workload)));
    workload->resource_names = RESOURCE_NAMES_BUILTIN;
    if (strlen(text) != size) {
        (void)workload_fail(
            workload, "holds NUL bytes, as UTF-16 and binary files do; save it as UTF-8 text");
        return workload;
    }
    text += text_after(text, BYTE_ORDER_MARK) ? strlen(BYTE_ORDER_MARK) : 0;
    workload->format = tell_format(file_name, text);
    if (read_any(workload, text) && workload->n_steps > 0)
        qsort(workload->steps, workload->n_steps, sizeof(*workload->steps), compare_steps);
    return workload;
}
