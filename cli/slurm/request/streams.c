/* A batch job's standard streams, and the names of their files. */
#include "base/output-pattern.h"
#include "base/text.h"
#include "cli/format/output.h"
#include "cli/format/values.h"
#include "cli/slurm/request/private.h"
#include "cli/submission/findings.h"

#define DIGITS "0123456789"
#define NO_ARRAY_INDEX "4294967294" /* what Slurm makes of %a outside an array */
#define INPUT_VARIABLE "SLURM_JOB_STDIN"
#define OPEN_INPUT "exec <\"$" INPUT_VARIABLE "\" || exit; "

enum {
    WIDTH_MAX = 10,
};

const char *take_open_mode(struct slurm_request *request, const struct slurm_choice *choice) {
    if (!*choice->value || !strchr("aAtT", *choice->value))
        return "is neither append nor truncate";
    return request_set(request, "output_mode",
                       json_string(strchr("aA", *choice->value) ? "append" : "truncate"));
}

static bool is_null_file(const char *name) {
    return strcasecmp(name, "none") == 0 || text_equal(name, "/dev/null");
}

/* What the agent is given for one of Slurm's letters, or NULL if Slurm leaves it as it is. */
static const char *translate_letter(char letter, int width, bool is_array) {
    const char *mark = width > 0 ? scratch_format("%%%d", width) : "%";
    switch (letter) {
    case 'j':
    case 'J':
        return scratch_format("%si", mark);
    case 'A':
        return scratch_format("%sj", mark);
    case 'a':
        return is_array ? scratch_format("%sa", mark) : NO_ARRAY_INDEX;
    case 'n':
    case 't':
        return scratch_format("%0*d", width, 0);
    case 's':
        return "batch";
    case 'N':
    case 'u':
    case 'x':
    case '%':
        return scratch_format("%%%c", letter);
    default:
        return NULL;
    }
}

/* A backslash anywhere switches all the letters off. */
static const char *pattern_for(const struct slurm_request *request,
                               const struct slurm_choice *choice) {
    const char *name = is_null_file(choice->value) ? "/dev/null" : choice->value;
    const bool is_literal = strchr(name, '\\');
    const bool is_array =
        slurm_request_has(request, "array") || json_member(request->submit, "array");
    char *pattern = NULL;
    size_t size;
    FILE *out = must(open_memstream(&pattern, &size));
    for (const char *next = name; *next; next++) {
        const size_t n_digits = *next == '%' ? strspn(next + 1, DIGITS) : 0;
        const int width = n_digits > 0 ? (int)MIN(strtoul(next + 1, NULL, 10), WIDTH_MAX) : 0;
        const char *translated = *next == '%' && !is_literal
                                     ? translate_letter(next[1 + n_digits], width, is_array)
                                     : NULL;
        if (translated)
            next += 1 + n_digits;
        if (translated || *next == '%')
            (void)fputs(or_else(translated, "%%"), out);
        else if (*next != '\\')
            (void)fputc(*next, out);
        else if (next[1] == '\\')
            (void)fputc(*++next, out);
    }
    return scratch_keep(fclose(out) == 0 ? pattern : NULL);
}

const char *take_output(struct slurm_request *request, const struct slurm_choice *choice) {
    return *choice->value ? request_set(request, treatment_of(choice)->text,
                                        json_from_bytes(pattern_for(request, choice)))
                          : NULL;
}

static bool is_for_shell(const char *script) {
    static const char *const shells[] = {"sh", "bash", "dash", "ksh", "zsh"};
    char *line = scratch_format("%.*s", (int)strcspn(script, "\n"), script);
    for (const char *word; (word = strsep(&line, "#!/ \t"));)
        if (WORD_FIND(shells, word) >= 0)
            return true;
    return false;
}

/* The agent gives a job no input, so its shell opens the file. That happens at the start of the
 * second line, so that every line keeps its number. */
static int redirect_input(struct slurm_request *request) {
    const struct slurm_choice *choice = choice_find(request, "input");
    if (!choice || !*choice->value || is_null_file(choice->value))
        return 0;
    const char *script = show_member(request->submit, "script");
    json_t *command = json_member(request->submit, "command");
    if (slurm_request_has(request, "wrap")) {
        const size_t last = json_array_size(command) - 1;
        (void)json_array_set_new(command, last,
                                 json_from_bytes(scratch_format(
                                     OPEN_INPUT "%s", show_json(json_array_get(command, last)))));
    } else if (is_for_shell(script)) {
        const int length = (int)strcspn(script, "\n");
        (void)request_set(request, "script",
                          json_from_bytes(scratch_format("%.*s\n" OPEN_INPUT "%s", length, script,
                                                         script + length + !!script[length])));
    } else {
        return choice_refuse(choice, "can be honoured only for a script of sh, bash, ksh or zsh");
    }
    request_append(
        request, "variables",
        json_from_bytes(scratch_format(INPUT_VARIABLE "=%s", pattern_for(request, choice))));
    return 0;
}

/* submitit makes such a directory once it has the id. The agent waits for one that is missing. */
static bool has_id_in_directory(const char *pattern) {
    const char *slash = strrchr(pattern, '/');
    return slash && pattern_has_any(scratch_format("%.*s", (int)(slash - pattern), pattern), "ij");
}

/* The stream whose file cannot be written, given that one cannot. */
static const char *find_faulty_stream(const struct slurm_request *request) {
    AUTO_JSON json_t *output_alone = json_copy(request->submit);
    (void)json_object_del(output_alone, "error");
    AUTO_JSON json_t *findings = findings_for(output_alone);
    return json_member(findings, "output_problem") ? "output" : "error";
}

static json_t *batch_findings(const struct slurm_request *request) {
    json_t *findings = findings_for(request->submit);
    const char *problem = member_text(findings, "output_problem");
    if (!problem)
        return findings;
    const char *stream = find_faulty_stream(request);
    const struct slurm_choice *choice = choice_find(request, stream);
    if (has_id_in_directory(show_member(request->submit, stream))) {
        (void)json_object_del(findings, "output_problem");
        if (!slurm_request_has(request, "quiet"))
            print_note("The job will wait until the directory of its output has been made.");
    } else if (choice) {
        (void)json_object_set_new(findings, "output_problem",
                                  json_from_bytes(scratch_format("%s%s", choice->origin, problem)));
    }
    return findings;
}

int streams_apply(struct slurm_request *request) {
    request_set_default(request, "output",
                        json_member(request->submit, "array") ? "slurm-%j_%a.out" : "slurm-%i.out");
    (void)request_set(request, "findings", batch_findings(request));
    return redirect_input(request);
}
