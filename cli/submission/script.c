#include "cli/submission/script.h"

#include "base/file.h"
#include "base/text.h"
#include "cli/format/output.h"
#include "cli/submission/directives.h"
#include "cli/submission/line-ends.h"
#include "model/limits.h"

#include <fcntl.h>
#include <sys/stat.h>

#define BYTE_ORDER_MARK "\xef\xbb\xbf"

enum {
    SCRIPT_MAX_BYTES = 256 * 1024,
    SNIFF_BYTES = 64, /* a binary has a NUL by then, and need not be read */
    /* A wrapper such as env or timeout names its command within this many words. Later words are
     * not read, since they may be many files. */
    WRAPPED_WORDS_MAX = 8,
};

/* Standard input can be read only once, and its script is looked at several times. */
static const char *input_script;

void script_set_input(const char *text) {
    input_script = text;
}

static bool is_input_script(const char *command) {
    return input_script && text_equal(command, SCRIPT_FROM_INPUT);
}

static bool is_regular_file(const char *path) {
    struct stat status;
    return stat(path, &status) == 0 && S_ISREG(status.st_mode);
}

static const char *find_on_path(const char *name) {
    if (strchr(name, '/'))
        return NULL;
    const char *path = getenv("PATH");
    char *rest = scratch_format("%s", path ? path : "/usr/bin:/bin");
    for (const char *directory; (directory = strsep(&rest, ":"));) {
        const char *candidate = scratch_format("%s/%s", *directory ? directory : ".", name);
        if (is_regular_file(candidate) && access(candidate, X_OK) == 0)
            return candidate;
    }
    return NULL;
}

static bool begins_as_text(const char *path) {
    char start[SNIFF_BYTES];
    const ssize_t length =
        is_regular_file(path) ? file_read_into(AT_FDCWD, path, start, sizeof(start)) : -1;
    /* A script with a #! line may have binary data after its commands. */
    return length >= 0 && (strlen(start) == (size_t)length || text_after(start, "#!"));
}

const char *script_convert(char *content) {
    line_ends_convert(content);
    const char *after_mark = text_after(content, BYTE_ORDER_MARK);
    return after_mark ? after_mark : content;
}

/* A socket cannot be opened again as /dev/stdin. */
const char *script_read_whole(const char *path, const char **ret_problem) {
    char *content = NULL;
    size_t size;
    const int r = text_equal(path, SCRIPT_INPUT)
                      ? file_read_fd(STDIN_FILENO, LIMIT_SCRIPT_BYTES, &content, &size)
                      : file_read(AT_FDCWD, path, LIMIT_SCRIPT_BYTES, &content, &size);
    if (r < 0) {
        *ret_problem =
            scratch_format("Unable to open file %s: %s.", path,
                           r == -EFBIG ? scratch_format("a script may have at most %s",
                                                        format_size(LIMIT_SCRIPT_BYTES).text)
                                       : strerror(-r));
        return NULL;
    }
    const bool has_nul = strlen(scratch_keep(content)) != size;
    const char *text = script_convert(content);
    if (text_after(text, "\xff\xfe") || text_after(text, "\xfe\xff"))
        *ret_problem = scratch_format("%s is saved as UTF-16. Save it as UTF-8.", path);
    else if (has_nul)
        *ret_problem = scratch_format("%s holds binary data. Run a program from a script.", path);
    else
        return text;
    return NULL;
}

const char *script_read(const char *command, bool *ret_is_converted) {
    if (is_input_script(command))
        return input_script;
    if (find_on_path(command) || !begins_as_text(command))
        return NULL;
    AUTO_FREE char *content = NULL;
    size_t size;
    if (file_read(AT_FDCWD, command, SCRIPT_MAX_BYTES, &content, &size) < 0 ||
        strlen(content) != size) {
        print_note("%s is over %s or holds binary data, so it runs in place. Leave it as it is "
                   "until the job has run.",
                   command, format_size(SCRIPT_MAX_BYTES).text);
        return NULL;
    }
    const char *text = script_convert(scratch_format("%s", content));
    *ret_is_converted = !text_equal(text, content);
    if (text_after(text, "#!") || access(command, X_OK) == 0 || strcasestr(text, DIRECTIVE) ||
        strstr(text, "#SBATCH"))
        return text;
    return NULL;
}

/* The start of a text file of any size, or "". */
static const char *read_start(const char *path) {
    if (!begins_as_text(path))
        return "";
    char *content = scratch_keep(must(malloc(SCRIPT_MAX_BYTES + 1)));
    return file_read_into(AT_FDCWD, path, content, SCRIPT_MAX_BYTES + 1) < 0
               ? ""
               : script_convert(content);
}

static bool is_utf16(const char *path) {
    char start[3];
    return is_regular_file(path) && file_read_into(AT_FDCWD, path, start, sizeof(start)) > 0 &&
           (text_equal(start, "\xff\xfe") || text_equal(start, "\xfe\xff"));
}

static bool is_interpreter(const char *command) {
    static const char *const names[] = {"sh",   "bash", "dash",  "ksh",    "zsh",
                                        "csh",  "tcsh", "fish",  "perl",   "ruby",
                                        "node", "pypy", "julia", "python", "Rscript"};
    const char *name = basename(command);
    for (size_t i = 0; i < ARRAY_SIZE(names); i++) {
        const char *version = text_after(name, names[i]);
        if (version && !version[strspn(version, "0123456789.")])
            return true;
    }
    return false;
}

/* The script in "bash -eo pipefail job.sh" or "python -W ignore train.py", or NULL. After -c and
 * -m comes a program, and any file is only its argument. */
static char *const *find_interpreted(char *const *command) {
    if (!is_interpreter(command[0]))
        return NULL;
    char *const *word = command + 1;
    for (; *word && **word == '-'; word++) {
        const char last = (*word)[1] == '-' ? '-' : (*word)[strlen(*word) - 1];
        if (last == 'c' || last == 'm')
            return NULL;
        word += strchr("oWX", last) && word[1];
    }
    return *word ? word : NULL;
}

const char *script_find(char *const *command, const char **ret_path) {
    if (is_input_script(command[0])) {
        *ret_path = SCRIPT_INPUT;
        return input_script;
    }
    char *const *interpreted = find_interpreted(command);
    const char *on_path = find_on_path(command[0]);
    *ret_path = interpreted ? *interpreted : on_path ? on_path : command[0];
    return read_start(*ret_path);
}

int script_apply_directives(char *const *command, json_t *request) {
    const char *path;
    const char *text = script_find(command, &path);
    if (!is_input_script(command[0]) && is_utf16(path)) {
        print_note("%s is saved as UTF-16. Save it as UTF-8.", path);
        return EXIT_USAGE;
    }
    for (size_t i = 1; !*text && i <= WRAPPED_WORDS_MAX && command[i]; i++)
        directives_note_unread(command[i], read_start(command[i]));
    return directives_apply(path, text, request);
}
