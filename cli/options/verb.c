#include "cli/options/verb.h"

#include "base/spelling.h"
#include "base/text.h"
#include "cli/format/output.h"

static const struct verb_option json_option = {"json", 0, NULL, "Print JSON"};

static const struct verb_option common_options[] = {
    {"socket", 0, "FILE", "The agent's socket, in place of $CAPSCHED_SOCKET or the default"},
    {"help", 'h', NULL, "Show this help"},
};

const struct verb_option *verb_option_at(const struct verb *verb, size_t position) {
    JOB_FIELD_FOREACH (field)
        if (field->uses & verb->job_options && field->option.name && position-- == 0)
            return &field->option;
    for (size_t group = 0; group < OPTION_GROUPS_MAX; group++)
        for (const struct verb_option *option = verb->options[group]; option && option->name;
             option++)
            if (position-- == 0)
                return option;
    if (verb->reports && position-- == 0)
        return &json_option;
    return position < ARRAY_SIZE(common_options) ? &common_options[position] : NULL;
}

static const char *usage_origin = "";

void usage_set_origin(const char *origin) {
    usage_origin = origin;
}

int usage_error(const struct verb *verb, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    print_note("%s%s", usage_origin, scratch_vformat(format, arguments));
    va_end(arguments);
    const bool has_name = verb && verb->name;
    (void)fprintf(stderr, "Try 'capsched %s%s--help'.\n", has_name ? verb->name : "",
                  has_name ? " " : "");
    return EXIT_USAGE;
}

int option_error(const struct invocation *invocation, const char *name, const char *why) {
    return usage_error(invocation->verb, "--%s '%s' %s.", name, option_value(invocation, name),
                       why);
}

const char *did_you_mean(const char *prefix, const char *nearest) {
    return nearest ? scratch_format(" Did you mean '%s%s'?", prefix, nearest) : "";
}

static int unknown_option(const struct verb *verb, const char *dashes, const char *name) {
    struct spelling spelling = spelling_begin(name);
    const struct verb_option *option;
    for (size_t i = 0; strlen(name) > 1 && (option = verb_option_at(verb, i)); i++)
        spelling_consider(&spelling, option->name);
    return usage_error(verb, "There is no option '%s%s'.%s", dashes, name,
                       did_you_mean("--", spelling.nearest));
}

static const struct verb_option *find_option(const struct verb *verb, const char *name,
                                             char letter) {
    const struct verb_option *option;
    for (size_t i = 0; (option = verb_option_at(verb, i)); i++)
        if (name ? text_equal(option->name, name) : option->letter == letter)
            break;
    return option;
}

/* `*cursor` is at the option's word, and moves on if the next one is its value. */
static int add_option(struct invocation *invocation, const struct verb_option *option,
                      const char *value, char *const **cursor) {
    if (value && !option->argument)
        return usage_error(invocation->verb, "--%s takes no value.", option->name);
    if (!value && option->argument) {
        value = *++*cursor;
        if (!value)
            return usage_error(invocation->verb, "--%s needs a value: --%s %s.", option->name,
                               option->name, option->argument);
    }
    invocation->options = must(
        reallocarray(invocation->options, invocation->n_options + 1, sizeof(struct given_option)));
    invocation->options[invocation->n_options++] = (struct given_option){option, value};
    return 0;
}

/* No abbreviations, unlike getopt_long(): a new option would break the scripts that used one. */
static int parse_long_option(struct invocation *invocation, char *const **cursor) {
    const char *text = **cursor + 2;
    const char *end = strchrnul(text, '=');
    const char *name = scratch_format("%.*s", (int)(end - text), text);
    const struct verb_option *option = find_option(invocation->verb, name, 0);
    if (!option)
        return unknown_option(invocation->verb, "--", name);
    return add_option(invocation, option, *end ? end + 1 : NULL, cursor);
}

static int parse_short_options(struct invocation *invocation, char *const **cursor) {
    const char *word = **cursor + 1;
    if (word[1] && find_option(invocation->verb, word, 0))
        return unknown_option(invocation->verb, "-", word);
    for (const char *letter = word; *letter; letter++) {
        const struct verb_option *option = find_option(invocation->verb, NULL, *letter);
        if (!option)
            return unknown_option(invocation->verb, "-", word);
        if (option->argument)
            return add_option(invocation, option,
                              letter[1] ? letter + 1 + (letter[1] == '=') : NULL, cursor);
        (void)add_option(invocation, option, NULL, cursor);
    }
    return 0;
}

void invocation_add_argument(struct invocation *invocation, char *word) {
    invocation->arguments = must(
        reallocarray(invocation->arguments, (size_t)invocation->n_arguments + 2, sizeof(char *)));
    invocation->arguments[invocation->n_arguments++] = word;
    invocation->arguments[invocation->n_arguments] = NULL;
}

int invocation_parse(struct invocation *invocation, char *const *words) {
    if (!invocation->arguments)
        invocation->arguments = must(calloc(1, sizeof(char *)));
    bool options_ended = false;
    for (; *words; words++) {
        char *word = *words;
        int status = 0;
        if (options_ended || word[0] != '-' || !word[1]) {
            invocation_add_argument(invocation, word);
            options_ended |= invocation->verb->takes_command;
        } else if (text_equal(word, "--")) {
            options_ended = true;
        } else if (word[1] == '-') {
            status = parse_long_option(invocation, &words);
        } else {
            status = parse_short_options(invocation, &words);
        }
        if (status != 0)
            return status;
    }
    return 0;
}

int invocation_check_arguments(const struct invocation *invocation) {
    const struct verb *verb = invocation->verb;
    if (invocation->n_arguments < verb->min_arguments)
        return usage_error(verb, "%s needs %s, as in: %.*s", verb->name, verb->arguments,
                           (int)strcspn(verb->example, "\n"), verb->example);
    if (verb->max_arguments != ARGUMENTS_ANY && invocation->n_arguments > verb->max_arguments)
        return usage_error(verb, "%s takes %s, so '%s' is one too many.", verb->name,
                           verb->arguments ? verb->arguments : "no argument",
                           invocation->arguments[verb->max_arguments]);
    return 0;
}

void invocation_clear(struct invocation *invocation) {
    free(invocation->arguments);
    free(invocation->options);
    *invocation = (struct invocation){0};
}

static const struct given_option *find_given(const struct invocation *invocation,
                                             const char *name) {
    for (size_t i = invocation->n_options; i > 0; i--)
        if (text_equal(invocation->options[i - 1].option->name, name))
            return &invocation->options[i - 1];
    return NULL;
}

bool option_given(const struct invocation *invocation, const char *name) {
    return find_given(invocation, name) != NULL;
}

const char *option_value(const struct invocation *invocation, const char *name) {
    const struct given_option *given = find_given(invocation, name);
    return given ? given->value : NULL;
}
