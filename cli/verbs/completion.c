/* Shell completions, written from the tables. What is offered for an argument follows from its
 * name in the synopsis; ids, queues and nodes come from the agent, through `completion --list`. */
#include "base/text.h"
#include "cli/client/client.h"
#include "cli/format/output.h"
#include "cli/format/values.h"
#include "cli/verbs/verbs.h"

/* Short, because the user's shell blocks until the list comes. */
#define LIST_TIMEOUT USEC_PER_SEC

struct offer {
    const char *word; /* in the argument's name */
    const char *bash;
    const char *zsh;
};

static const struct offer offers[] = {
    {"COMMAND", "command", "_normal"},
    {"FILE", "files", "_files"},
    {"WORKLOAD", "files", "_files"},
    {"USER", "users", "_users"},
    {"SIGNAL", "signals", "_signals"},
    {"ID", "list jobs", "{_capsched_list jobs}"},
    {"QUEUE", "list queues", "{_capsched_list queues}"},
    {"NODE", "list nodes", "{_capsched_list nodes}"},
};

static const char *verb_names(void) {
    const char *names = verb_at(0)->name;
    const struct verb *verb;
    for (size_t i = 1; (verb = verb_at(i)); i++)
        names = scratch_format("%s %s", names, verb->name);
    return names;
}

static struct offer offer_for(const char *argument) {
    if (argument && (strchr(argument, '|') || strstr(argument, "VERB"))) {
        char *words = scratch_format("%s", strchr(argument, '|') ? argument : verb_names());
        for (char *bar; (bar = strchr(words, '|'));)
            *bar = ' ';
        return (struct offer){NULL, scratch_format("words %s", words),
                              scratch_format("(%s)", words)};
    }
    for (size_t i = 0; argument && i < ARRAY_SIZE(offers); i++)
        if (strstr(argument, offers[i].word))
            return offers[i];
    return (struct offer){NULL, "nothing", " "};
}

static const char bash_functions[] =
    "_capsched_offer() {\n"
    "    local kind=$1 options\n"
    "    shift\n"
    "    case $kind in\n"
    "    words) options=(-W \"$*\") ;;\n"
    "    list) options=(-W \"$(\"${COMP_WORDS[0]}\" \"${socket[@]}\" completion --list \"$1\" "
    "2>/dev/null)\") ;;\n"
    "    users) options=(-u) ;;\n"
    "    signals) options=(-A signal) ;;\n"
    "    files) options=(-f) ;;\n"
    "    command) if [[ $current == */* ]]; then options=(-f); else options=(-c -f); fi ;;\n"
    "    *) return ;;\n"
    "    esac\n"
    "    [[ ${options[-1]} != -f ]] || compopt -o filenames 2>/dev/null\n"
    "    mapfile -t COMPREPLY < <(compgen \"${options[@]}\" -- \"$current\")\n"
    "}\n"
    "\n"
    "_capsched() {\n"
    "    local current=${COMP_WORDS[COMP_CWORD]} verb='' pending='' socket=()\n"
    "    local flags arguments word i\n"
    "    local -A values\n"
    "    _capsched_describe ''\n"
    "    for ((i = 1; i < COMP_CWORD; i++)); do\n"
    "        word=${COMP_WORDS[i]}\n"
    "        if [[ -z $word || $word == [=:] || ${COMP_WORDS[i - 1]} == [=:] && -z $pending ]]; "
    "then\n"
    "            continue # bash splits words at these\n"
    "        elif [[ $pending ]]; then\n"
    "            [[ $pending != --socket ]] || socket=(--socket \"$word\")\n"
    "            pending=\n"
    "        elif [[ $word == -* ]]; then\n"
    "            pending=${values[$word]:+$word}\n"
    "        elif [[ -z $verb ]]; then\n"
    "            verb=$word\n"
    "            _capsched_describe \"$verb\"\n"
    "        elif [[ $arguments == command ]]; then\n"
    "            _capsched_offer files\n"
    "            return\n"
    "        fi\n"
    "    done\n"
    "    [[ $current != = ]] || current=\n"
    "    if [[ $pending ]]; then\n"
    "        arguments=${values[$pending]}\n"
    "    elif [[ $current == -* ]]; then\n"
    "        arguments=\"words $flags\"\n"
    "    fi\n"
    "    _capsched_offer \"${arguments%% *}\" \"${arguments#* }\"\n"
    "}\n"
    "\n"
    "complete -F _capsched capsched";

static void print_bash_case(const char *pattern, const struct verb *verb) {
    printf("    %s)\n        arguments='%s'\n        flags='", pattern,
           offer_for(verb->arguments).bash);
    const struct verb_option *option;
    for (size_t i = 0; (option = verb_option_at(verb, i)); i++)
        printf("%s--%s", i > 0 ? " " : "", option->name);
    printf("'\n        values=(\n");
    for (size_t i = 0; (option = verb_option_at(verb, i)); i++) {
        const char *offer = offer_for(option->argument).bash;
        if (option->argument)
            printf("            [--%s]='%s'\n", option->name, offer);
        if (option->argument && option->letter)
            printf("            [-%c]='%s'\n", option->letter, offer);
    }
    puts("        )\n        ;;");
}

static const struct verb before_verb = {.arguments = "VERB"};

static void print_bash(void) {
    puts("# shellcheck shell=bash\n# Written by 'capsched completion bash'.\n\n"
         "_capsched_describe() {\n    case $1 in");
    const struct verb *verb;
    for (size_t i = 0; (verb = verb_at(i)); i++)
        print_bash_case(verb->name, verb);
    print_bash_case("*", &before_verb);
    printf("    esac\n}\n\n%s\n", bash_functions);
}

/* For use between single quotes, with a backslash before each of `special`. */
static void put_zsh_text(const char *text, const char *special) {
    for (; *text; text++) {
        if (*text == '\'')
            (void)fputs("'\\''", stdout);
        else
            printf("%s%c", strchr(special, *text) ? "\\" : "", *text);
    }
}

static void print_zsh_option(const char *spelling, const struct verb_option *option) {
    printf(" \\\n            '*%s[", spelling);
    put_zsh_text(option->help, "[]:\\");
    putchar(']');
    if (option->argument)
        printf(":%s:%s", option->argument, offer_for(option->argument).zsh);
    putchar('\'');
}

static void print_zsh_options(const struct verb *verb) {
    const struct verb_option *option;
    for (size_t i = 0; (option = verb_option_at(verb, i)); i++) {
        print_zsh_option(scratch_format("--%s%s", option->name, option->argument ? "=" : ""),
                         option);
        if (option->letter)
            print_zsh_option(scratch_format("-%c%s", option->letter, option->argument ? "+" : ""),
                             option);
    }
}

static void print_zsh_case(const struct verb *verb) {
    printf("    %s)\n        _arguments -s -S", verb->name);
    print_zsh_options(verb);
    if (verb->arguments)
        printf(" \\\n            '%s:argument:%s'",
               verb->takes_command        ? "(-)1:command:{_command_names -e; _files}' '*:"
               : verb->max_arguments == 1 ? "1"
                                          : "*",
               offer_for(verb->arguments).zsh);
    puts("\n        ;;");
}

static void print_zsh(void) {
    puts("#compdef capsched\n# Written by 'capsched completion zsh'.\n\n"
         "_capsched_list() {\n"
         "    compadd -- ${(f)\"$($program $socket completion --list $1 2>/dev/null)\"}\n}\n\n"
         "local context state state_descr line program=$words[1]\n"
         "local -A opt_args\nlocal -a socket verbs=(");
    const struct verb *verb;
    for (size_t i = 0; (verb = verb_at(i)); i++) {
        printf("    '%s:", verb->name);
        put_zsh_text(verb->summary, "");
        puts("'");
    }
    printf(")\n\n_arguments");
    print_zsh_options(&before_verb);
    puts(" \\\n            '(-)1:verb:{_describe verb verbs}' '(-)*::argument:->verb' && return\n"
         "[[ $state == verb ]] || return\n"
         "[[ -z $opt_args[--socket] ]] || socket=(--socket $opt_args[--socket])\n\n"
         "case $words[1] in");
    for (size_t i = 0; (verb = verb_at(i)); i++)
        print_zsh_case(verb);
    puts("esac");
}

/* Only plain words are offered, because a shell would expand the others. */
static bool is_plain_word(const char *word) {
    return word[strspn(
               word, "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789._-")] == '\0';
}

static int print_list(const struct invocation *invocation, const char *kind) {
    static const struct {
        const char *kind;
        const char *method;
        const char *key;
    } lists[] = {
        {"jobs", "ListJobs", "id"},
        {"queues", "ListQueues", "path"},
        {"nodes", "ListNodes", "name"},
    };
    for (size_t i = 0; i < ARRAY_SIZE(lists); i++) {
        if (!text_equal(kind, lists[i].kind))
            continue;
        AUTO_CLIENT struct client client = client_for(invocation);
        client.retry_period = 0;
        client.answer_timeout = LIST_TIMEOUT;
        AUTO_JSON json_t *answer = client_call(&client, lists[i].method, NULL);
        size_t position;
        const json_t *item;
        json_array_foreach (json_member(answer, kind), position, item)
            if (is_plain_word(show_member(item, lists[i].key)))
                print_line("%s", show_member(item, lists[i].key));
        return answer ? EXIT_SUCCESS : EXIT_FAILURE;
    }
    return option_error(invocation, "list", "is none of jobs, queues and nodes");
}

static int run_completion(const struct invocation *invocation) {
    const char *kind = option_value(invocation, "list");
    if (kind)
        return print_list(invocation, kind);
    const char *shell = or_else(invocation->arguments[0], "");
    if (text_equal(shell, "bash"))
        print_bash();
    else if (text_equal(shell, "zsh"))
        print_zsh();
    else
        return usage_error(invocation->verb, "Name the shell: bash or zsh.");
    return EXIT_SUCCESS;
}

static const struct verb_option options[] = {
    {"list", 0, "jobs|queues|nodes", "Print the words that the completions offer instead"},
    {0},
};

const struct verb verb_completion = {
    .name = "completion",
    .arguments = "bash|zsh",
    .max_arguments = 1,
    .summary = "Print a shell's completions, which the packages install",
    .example = "source <(capsched completion bash)",
    .options = {options},
    .run = run_completion,
};
