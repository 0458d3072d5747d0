/* While the file still has the submitted text, and its interpreter can be told which name to report
 * as the script's, the text is read from memory under the file's name. Otherwise a hidden copy is
 * made beside the file, so that a script which reads or runs itself again gets the submitted text.
 *
 * The process is about to exec or exit, so nothing here is freed. */
#include "agent/keeper/script.h"

#include "base/array.h"
#include "base/file.h"
#include "base/text.h"

#include <dirent.h>
#include <fcntl.h>
#include <limits.h>
#include <paths.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/stat.h>

#define BLANKS " \t"
#define DESCRIPTOR_PATH "/proc/self/fd/%d"

enum {
    SCRIPT_FD_MIN = 100,        /* clear of those that scripts redirect */
    WORDS_BEFORE_FILE = 4,      /* the interpreter, its option, and for sh -c and its code */
    INTERPRETER_LINE_MAX = 256, /* as in the kernel */
};

struct script {
    const char *text;
    const char *body; /* from its second line */
    char path[PATH_MAX];
    char interpreter[INTERPRETER_LINE_MAX];
    const char *option; /* the rest of the #! line, which is one argument; or NULL */
    const char *words[WORDS_BEFORE_FILE + 1]; /* the command, up to the script's own arguments */
    size_t n_words;
};

static void read_interpreter_line(struct script *script) {
    const char *after_mark = text_after(script->text, "#!");
    const char *line = after_mark ? after_mark + strspn(after_mark, BLANKS) : _PATH_BSHELL;
    int length = (int)strcspn(line, "\n");
    while (length > 0 && strchr(BLANKS, line[length - 1]))
        length--;
    (void)snprintf(script->interpreter, sizeof script->interpreter, "%.*s", length, line);
    char *rest = script->interpreter;
    script->words[script->n_words++] = strsep(&rest, BLANKS);
    if (rest)
        script->words[script->n_words++] = script->option = rest + strspn(rest, BLANKS);
    const char *line_end = strchrnul(script->text, '\n');
    script->body = *line_end ? line_end + 1 : line_end;
}

static int add_word(struct script *script, const char *word) {
    script->words[script->n_words++] = word;
    return word ? 0 : -ENOMEM;
}

/* ---- From memory, under the file's name ---- */

/* Returns a descriptor that stays open across the exec. */
static int keep_in_memory(const char *text) {
    AUTO_CLOSE int fd = memfd_create("capsched-script", MFD_CLOEXEC);
    const int r = fd < 0 ? -errno : text ? file_write_all(fd, text, strlen(text)) : -ENOMEM;
    if (r < 0)
        return r;
    const int kept_fd = fcntl(fd, F_DUPFD, SCRIPT_FD_MIN);
    return kept_fd < 0 ? -errno : kept_fd;
}

/* The interpreter gets the file's path as the first argument, which `text` takes for its name. */
static int run_from_memory(struct script *script, const char *text) {
    const int fd = keep_in_memory(text);
    const int r = fd < 0 ? fd : add_word(script, text_format(DESCRIPTOR_PATH, fd));
    return r < 0 ? r : add_word(script, script->path);
}

/* These return 0 with the words added, or a negative errno. Each keeps the numbers of the lines. */

static int name_for_sh(struct script *script) {
    const int fd = keep_in_memory(script->text);
    if (fd < 0)
        return fd;
    (void)add_word(script, "-c");
    const int r = add_word(script, text_format(". " DESCRIPTOR_PATH, fd));
    return r < 0 ? r : add_word(script, script->path);
}

/* Bash lets a script assign to BASH_SOURCE only if that came from the environment. Until the
 * script has, it is wrong in any file that bash reads first. */
static int name_for_bash(struct script *script) {
    if (getenv("BASH_ENV"))
        return -EOPNOTSUPP;
    const int r =
        run_from_memory(script, text_format("#\n{ BASH_ARGV0=$1; shift; export -n BASH_SOURCE; "
                                            "BASH_SOURCE=(\"$0\"); } 2>/dev/null; %s",
                                            script->body));
    return r < 0 ? r : setenv("BASH_SOURCE", script->path, true) < 0 ? -errno : 0;
}

static int name_for_python(struct script *script) {
    const int fd = keep_in_memory(script->text);
    if (fd < 0)
        return fd;
    return run_from_memory(
        script,
        text_format("def load(os, sys):\n"
                    "    main = globals()\n"
                    "    del main['load'], sys.argv[0]\n"
                    "    main['__file__'] = os.path.join(os.getcwd(), sys.argv[0])\n"
                    "    if not any(getattr(sys.flags, f, 0) for f in ('safe_path', 'isolated')):\n"
                    "        sys.path[0] = os.path.dirname(os.path.realpath(__file__))\n"
                    "    with open('" DESCRIPTOR_PATH "', 'rb') as text:\n"
                    "        return compile(text.read(), __file__, 'exec')\n"
                    "exec(load(__import__('os'), __import__('sys')))\n",
                    fd));
}

/* Perl reads its switches from the first line by itself. */
static int name_for_perl(struct script *script) {
    if (strpbrk(script->path, "\"\n"))
        return -EINVAL;
    return run_from_memory(script, text_format("%.*s\nBEGIN { $0 = shift }\n#line 2 \"%s\"\n%s",
                                               (int)strcspn(script->text, "\n"), script->text,
                                               script->path, script->body));
}

static const struct {
    const char *program; /* without its version */
    int (*name)(struct script *script);
} languages[] = {
    {"dash", name_for_sh},
    {"bash", name_for_bash},
    {"python", name_for_python},
    {"perl", name_for_perl},
};

/* Switches such as -eu. Anything else might change what the interpreter makes of our words, or
 * have a shell read its login files first. */
static bool has_only_switches(const char *options) {
    for (const char *next = options; *(next += strspn(next, BLANKS));) {
        const size_t n_letters = *next == '-' ? strspn(next + 1, "BEIOSTabefsuvwx") : 0;
        next += 1 + n_letters;
        if (n_letters == 0 || (*next && !strchr(BLANKS, *next)))
            return false;
    }
    return true;
}

static int name_for_interpreter(struct script *script) {
    const char *program = basename(script->interpreter);
    const char *options = script->option ? script->option : "";
    if (text_equal(program, "env")) {
        program = text_after(options, "-S ") ? options + strlen("-S ") : options;
        options = program + strcspn(program, BLANKS);
    }
    char shell[PATH_MAX];
    if (strcspn(program, BLANKS) == strlen("sh") && text_after(program, "sh") &&
        realpath(_PATH_BSHELL, shell))
        program = basename(shell);
    for (size_t i = 0; i < ARRAY_SIZE(languages) && has_only_switches(options); i++) {
        const char *version = text_after(program, languages[i].program);
        if (version && strspn(version, "0123456789.") == strcspn(version, BLANKS))
            return languages[i].name(script);
    }
    return -EOPNOTSUPP;
}

/* `capsched submit` adds a #! line to a script that lacks one, so that line is ignored in the
 * comparison. */
static bool is_unchanged(const struct script *script) {
    AUTO_CLOSE int fd = open(script->path, O_RDONLY | O_NONBLOCK | O_NOCTTY | O_CLOEXEC);
    AUTO_FREE char *now = NULL;
    return fd >= 0 && file_read_fd(fd, strlen(script->text), &now, NULL) == 0 &&
           (text_equal(now, script->text) ||
            (!text_after(now, "#!") && text_equal(now, script->body)));
}

/* ---- From a copy ---- */

/* The copy's name ends as the file's does, since some interpreters go by the extension. A script
 * that submits itself may be a copy already, and its name must not grow with each round. */
static char *copy_beside(const char *path, const char *copy_name) {
    const char *name = basename(path);
    int prefix_length = 0;
    (void)sscanf(name, ".capsched-%*[0-9.]-%*8[0-9a-f]-%n", &prefix_length);
    return text_format("%.*s.%s-%s", (int)(name - path), path, copy_name, name + prefix_length);
}

static int write_copy(const char *copy, const char *text) {
    if (!copy)
        return -ENOMEM;
    (void)unlink(copy); /* a power cut may have left an earlier attempt's */
    const int fd = open(copy, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0700);
    if (fd < 0)
        return -errno;
    const int r = file_write_all(fd, text, strlen(text));
    return close(fd) < 0 && r == 0 ? -errno : r;
}

/* A script that is reached through a link may look beside the link, or beside its target. The link
 * is made first, since it is how script_remove_copy() finds the other. */
static int run_copy_beside(struct script *script, const char *copy_name) {
    struct stat status;
    char target[PATH_MAX];
    const char *beside = copy_beside(script->path, copy_name);
    const char *copy = beside;
    if (beside && lstat(script->path, &status) == 0 && S_ISLNK(status.st_mode) &&
        realpath(script->path, target)) {
        copy = copy_beside(target, copy_name);
        (void)unlink(beside);
        if (copy && symlink(copy, beside) < 0)
            return -errno;
    }
    const int r = write_copy(copy, script->text);
    return r < 0 ? r : add_word(script, beside);
}

static char *substitute_directory(const char *copy_name) {
    return text_format(_PATH_TMP "%s", copy_name);
}

/* Only the links and the copy go, so whatever the task wrote there is kept. */
static void remove_substitute(const char *directory, const char *script_name) {
    const int fd = open(directory, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    DIR *listing = fd >= 0 ? fdopendir(fd) : NULL;
    if (!listing)
        return;
    char target;
    for (const struct dirent *entry; (entry = readdir(listing));)
        if (text_equal(entry->d_name, script_name) || readlinkat(fd, entry->d_name, &target, 1) > 0)
            (void)unlinkat(fd, entry->d_name, 0);
    (void)closedir(listing);
    (void)rmdir(directory);
}

/* For a directory that is gone or cannot be written: a private one, with links to what it holds. */
static int run_copy_elsewhere(struct script *script, const char *copy_name) {
    const char *name = basename(script->path);
    const char *directory = substitute_directory(copy_name);
    if (!directory)
        return -ENOMEM;
    remove_substitute(directory, name);
    struct stat status;
    if (mkdir(directory, 0700) < 0 &&
        (lstat(directory, &status) < 0 || !S_ISDIR(status.st_mode) || status.st_uid != geteuid()))
        return -EEXIST;
    AUTO_CLOSE int fd = open(directory, O_PATH | O_DIRECTORY | O_CLOEXEC);
    char home[PATH_MAX];
    const char *relative = text_format("%.*s", (int)(name - script->path), script->path);
    DIR *listing = relative && realpath(relative, home) ? opendir(home) : NULL;
    for (const struct dirent *entry; listing && (entry = readdir(listing));) {
        AUTO_FREE char *neighbour = text_format("%s/%s", home, entry->d_name);
        if (neighbour && symlinkat(neighbour, fd, entry->d_name) < 0 && errno != EEXIST)
            break;
    }
    if (listing)
        (void)closedir(listing);
    const char *copy = text_format("%s/%s", directory, name);
    const int r = write_copy(copy, script->text);
    return r < 0 ? r : add_word(script, copy);
}

void script_remove_copy(const struct launch *launch) {
    char target[PATH_MAX];
    const char *beside = copy_beside(launch->command[0], launch->copy_name);
    const char *directory = substitute_directory(launch->copy_name);
    if (beside && realpath(beside, target) && strstr(basename(target), launch->copy_name))
        (void)unlink(target);
    if (beside)
        (void)unlink(beside);
    if (directory)
        remove_substitute(directory, basename(launch->command[0]));
}

static int choose_file(struct script *script, const char *copy_name, _Atomic bool *ret_has_copy) {
    const bool unchanged = is_unchanged(script);
    const size_t n_words = script->n_words;
    if (unchanged && name_for_interpreter(script) == 0)
        return 0;
    script->n_words = n_words;
    /* An agent of an earlier release names no copy, and would not have it removed. */
    if (!*copy_name) {
        const int fd = keep_in_memory(script->text);
        return fd < 0 ? fd : add_word(script, text_format(DESCRIPTOR_PATH, fd));
    }
    *ret_has_copy = true;
    if (run_copy_beside(script, copy_name) == 0)
        return 0;
    /* Running the file itself is safe enough here: a user who cannot write in its directory is
     * unlikely to rewrite it. */
    return unchanged ? add_word(script, script->path) : run_copy_elsewhere(script, copy_name);
}

int script_prepare(const struct launch *launch, _Atomic bool *ret_has_copy, char ***ret_command) {
    static struct script script;
    script.text = launch->text;
    (void)snprintf(script.path, sizeof script.path, "%s%s",
                   strchr(launch->command[0], '/') ? "" : "./", launch->command[0]);
    read_interpreter_line(&script);
    const int r = choose_file(&script, launch->copy_name, ret_has_copy);
    if (r < 0)
        return r;
    const size_t n_arguments = strings_count(launch->command + 1);
    char **command = calloc(script.n_words + n_arguments + 1, sizeof *command);
    if (!command)
        return -ENOMEM;
    memcpy(command, script.words, script.n_words * sizeof *command);
    memcpy(command + script.n_words, launch->command + 1, n_arguments * sizeof *command);
    *ret_command = command;
    return 0;
}
