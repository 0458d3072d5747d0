/* Options are gathered first and judged afterwards, so that the command line can override a
 * directive that would be refused. */
#include "base/text.h"
#include "cli/format/output.h"
#include "cli/format/values.h"
#include "cli/slurm/request/private.h"
#include "cli/slurm/syntax/dependency.h"
#include "cli/submission/submission.h"

struct slurm_request slurm_request_begin(void) {
    return (struct slurm_request){.submit = json_object()};
}

void slurm_request_clear(struct slurm_request *request) {
    json_decref(request->submit);
    free(request->choices);
    *request = (struct slurm_request){0};
}

const struct slurm_choice *choice_find(const struct slurm_request *request, const char *option) {
    for (size_t i = 0; i < request->n_choices; i++)
        if (text_equal(request->choices[i].row->option.name, option))
            return &request->choices[i];
    return NULL;
}

void choice_drop(struct slurm_request *request, const char *option) {
    size_t n_kept = 0;
    for (size_t i = 0; i < request->n_choices; i++)
        if (!text_equal(request->choices[i].row->option.name, option))
            request->choices[n_kept++] = request->choices[i];
    request->n_choices = n_kept;
}

int choice_refuse(const struct slurm_choice *choice, const char *why) {
    return slurm_error("%s--%s%s %s.", choice->origin, choice->row->option.name,
                       choice->value ? scratch_format(" '%s'", choice->value) : "", why);
}

bool slurm_request_has(const struct slurm_request *request, const char *option) {
    return choice_find(request, option) != NULL;
}

const char *slurm_request_value(const struct slurm_request *request, const char *option) {
    const struct slurm_choice *choice = choice_find(request, option);
    return choice ? choice->value : NULL;
}

void request_append(struct slurm_request *request, const char *key, json_t *value) {
    if (!json_member(request->submit, key))
        (void)request_set(request, key, json_array());
    (void)json_array_append_new(json_member(request->submit, key), value);
}

void request_add_label(struct slurm_request *request, const char *name, const char *text) {
    request_append(request, "labels", json_from_bytes(scratch_format("%s=%s", name, text)));
}

static bool is_in(const struct slurm_option *table, const struct slurm_option *row) {
    while (table->option.name && table != row)
        table++;
    return table == row;
}

static struct slurm_choice choice_for(const struct slurm_command *command,
                                      const struct given_option *given, const char *line) {
    const struct slurm_option *row = slurm_option_of(given);
    if (line)
        return (struct slurm_choice){row, given->value, line, FROM_DIRECTIVE};
    const char *variable = command->variable_prefix && row->variable
                               ? scratch_format("%s%s", command->variable_prefix, row->variable)
                               : NULL;
    if (variable && given->value && getenv(variable) == given->value)
        return (struct slurm_choice){row, given->value, scratch_format("$%s: ", variable),
                                     FROM_VARIABLE};
    return (struct slurm_choice){row, given->value, "", FROM_COMMAND_LINE};
}

/* Options that say one thing in different ways. One overrides the others, but where Slurm refuses
 * them together, only those from a weaker source. */
static const struct {
    const char *options[3];
    bool conflict;
} rivals[] = {
    {{"mem", "mem-per-cpu", "mem-per-gpu"}, true},
    {{"cpus-per-task", "cpus-per-gpu"}, true},
    {{"requeue", "no-requeue"}, false},
    {{"exclusive", "oversubscribe"}, false},
};

static void drop_rivals(struct slurm_request *request, const struct slurm_choice *choice) {
    for (size_t group = 0; group < ARRAY_SIZE(rivals); group++) {
        const char *const *options = rivals[group].options;
        if (WORD_FIND(rivals[group].options, choice->row->option.name) < 0)
            continue;
        for (size_t i = 0; i < ARRAY_SIZE(rivals[group].options) && options[i]; i++) {
            const struct slurm_choice *rival = choice_find(request, options[i]);
            if (rival && (!rivals[group].conflict || rival->source != choice->source))
                choice_drop(request, options[i]);
        }
    }
}

static int check_rivals(const struct slurm_request *request) {
    for (size_t group = 0; group < ARRAY_SIZE(rivals); group++) {
        const char *first = NULL;
        for (size_t i = 0; i < request->n_choices; i++) {
            const struct slurm_choice *choice = &request->choices[i];
            if (WORD_FIND(rivals[group].options, choice->row->option.name) < 0)
                continue;
            if (first)
                return choice_refuse(choice, scratch_format("and --%s exclude each other", first));
            first = choice->row->option.name;
        }
    }
    return 0;
}

void slurm_request_add(struct slurm_request *request, const struct slurm_command *command,
                       const struct invocation *invocation, const char *line) {
    for (size_t i = 0; i < invocation->n_options; i++) {
        const struct slurm_choice choice = choice_for(command, &invocation->options[i], line);
        if (!is_in(slurm_job_options, choice.row) && !is_in(slurm_batch_options, choice.row))
            continue;
        choice_drop(request, choice.row->option.name);
        drop_rivals(request, &choice);
        request->choices =
            must(reallocarray(request->choices, request->n_choices + 1, sizeof(choice)));
        request->choices[request->n_choices++] = choice;
    }
}

int slurm_request_read(struct slurm_request *request) {
    for (size_t i = 0; i < request->n_choices; i++) {
        const struct slurm_choice *choice = &request->choices[i];
        const char *why = treatment_of(choice) ? treatment_of(choice)->take(request, choice) : NULL;
        if (why) {
            (void)choice_refuse(choice, why);
            return MAX(EXIT_FAILURE, treatment_of(choice)->status);
        }
    }
    return check_rivals(request) != 0 ? EXIT_FAILURE : shape_settle(request);
}

/* A job that waits for others may get its directory from them. */
static int apply_directory(struct slurm_request *request) {
    const struct slurm_choice *choice = choice_find(request, "chdir");
    if (!choice)
        return 0;
    const char *path =
        choice->value[0] == '/'
            ? choice->value
            : scratch_format("%s/%s", show_member(request->submit, "directory"), choice->value);
    if (access(scratch_format("%s/.", path), X_OK) < 0 && !slurm_request_has(request, "dependency"))
        return choice_refuse(choice, scratch_format("cannot be entered: %s", strerror(errno)));
    (void)request_set(request, "directory", json_from_bytes(path));
    return 0;
}

void request_set_default(struct slurm_request *request, const char *key, const char *text) {
    if (!json_member(request->submit, key))
        (void)request_set(request, key, json_from_bytes(text));
}

int slurm_request_complete(struct slurm_request *request, struct client *client) {
    const char *command = show_json(json_array_get(json_member(request->submit, "command"), 0));
    if (*basename(command))
        request_set_default(request, "name", basename(command));
    const bool has_environment = json_member(request->submit, "environment");
    if (submission_add_process_state(request->submit) != 0 || site_apply(request, client) != 0 ||
        environment_apply(request, has_environment) != 0 || apply_directory(request) != 0 ||
        slurm_resolve_dependencies(request->submit, client) != 0)
        return EXIT_FAILURE;
    settle_reclaim_signal(request);
    shape_add_labels(request);
    if (!member_is_true(request->submit, "attached")) {
        request_add_label(request, "submitted-by", "sbatch");
        if (streams_apply(request) != 0)
            return EXIT_FAILURE;
    }
    /* Slurm's tools would wait for ever for an array that is held. */
    if (json_member(request->submit, "array"))
        (void)request_set(request, "keep_going", json_true());
    if (request->without_effect && !slurm_request_has(request, "quiet"))
        print_note("Accepted, but without effect here: %s.", request->without_effect);
    return 0;
}

json_t *slurm_request_send(const struct slurm_request *request, struct client *client) {
    return submission_send(client, request->submit);
}
