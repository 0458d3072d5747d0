/* Private to this folder: how an option is treated, and the parts of a request. */
#pragma once

#include "cli/slurm/request/request.h"

#define NEEDS_ONE_NODE "needs more than one node, and a job here has one"

/* An option as it was last given. */
struct slurm_choice {
    const struct slurm_option *row;
    const char *value;
    const char *origin; /* to put before a sentence about it */
    enum {
        FROM_DIRECTIVE,
        FROM_VARIABLE,
        FROM_COMMAND_LINE
    } source;
};

/* Returns NULL, or a phrase on why not, as the parsers of base/units.h do. */
typedef const char *take_function(struct slurm_request *request, const struct slurm_choice *choice);

/* The `detail` of a row. A row without one is read by its name, or is true of any single node. */
struct treatment {
    take_function *take;
    const char *text; /* Submit's parameter, or the reason for a refusal */
    size_t offset;    /* in the shape */
    int status;       /* with which Slurm refuses a value, if that is not 1 */
};

static inline const struct treatment *treatment_of(const struct slurm_choice *choice) {
    return choice->row->detail;
}

static inline const char *request_set(struct slurm_request *request, const char *key,
                                      json_t *value) {
    (void)json_object_set_new(request->submit, key, value);
    return NULL;
}

/* request.c */
const struct slurm_choice *choice_find(const struct slurm_request *request, const char *option);
void choice_drop(struct slurm_request *request, const char *option);
/* Says "FILE:LINE: --option 'value' why." Returns EXIT_FAILURE. */
int choice_refuse(const struct slurm_choice *choice, const char *why);
void request_set_default(struct slurm_request *request, const char *key, const char *text);
void request_append(struct slurm_request *request, const char *key, json_t *value);
void request_add_label(struct slurm_request *request, const char *name, const char *text);

/* settings.c */
take_function take_without_effect, take_refusal, take_text, take_flag, take_label, take_site_label,
    take_time, take_begin, take_nice, take_priority, take_dependency, take_invalid_dependency,
    take_signal, take_array;
void settle_reclaim_signal(struct slurm_request *request);

/* mail.c */
take_function take_mail_type, take_mail_user;

/* streams.c */
take_function take_open_mode, take_output;
int streams_apply(struct slurm_request *request);

/* shape.c */
take_function take_nodes, take_count, take_memory, take_gpus, take_resources, take_tres_per_task;
int shape_settle(struct slurm_request *request);
/* For when capsched's own option has set the CPUs in all. */
void shape_set_cpus(struct slurm_request *request, int64_t cpus);
void shape_add_labels(struct slurm_request *request);

/* site.c */
int site_apply(struct slurm_request *request, struct client *client);

/* environment.c and variables.c. An environment is an object by name. */
void environment_set(json_t *environment, const char *name, const char *value);
/* `is_chosen` means that capsched's own --export has filtered the request's environment. */
int environment_apply(struct slurm_request *request, bool is_chosen);
void variables_drop_stale(json_t *environment);
void variables_add(struct slurm_request *request, json_t *environment);
