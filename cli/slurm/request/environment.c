/* The environment that a job begins with: --export, --export-file and --get-user-env. */
#include "base/file.h"
#include "base/text.h"
#include "cli/format/output.h"
#include "cli/format/values.h"
#include "cli/slurm/request/private.h"
#include "model/limits.h"

#include <fcntl.h>
#include <paths.h>
#include <pwd.h>
#include <sys/mman.h>
#include <sys/wait.h>

#define LOGIN_PATH "/usr/local/bin:/usr/bin:/bin"
#define LOGIN_MARK "capsched-environment-follows"

enum {
    LOGIN_SECONDS_MAX = 30,
};

void environment_set(json_t *environment, const char *name, const char *value) {
    AUTO_JSON json_t *key = json_from_bytes(name);
    (void)json_object_set_new(environment, json_string_value(key), json_from_bytes(value));
}

static void add_entry(json_t *environment, const char *entry) {
    const char *equals = strchr(entry, '=');
    if (equals && equals != entry)
        environment_set(environment, scratch_format("%.*s", (int)(equals - entry), entry),
                        equals + 1);
}

/* NUL ends each entry. */
static void add_entries(json_t *environment, const char *entries, const char *end) {
    for (; entries < end; entries += strlen(entries) + 1)
        add_entry(environment, entries);
}

static void add_own(json_t *environment, const char *prefix) {
    for (char *const *entry = environ; *entry; entry++)
        if (text_after(*entry, prefix))
            add_entry(environment, *entry);
}

/* Commas inside quotes separate nothing. The quotes stay in the value, as in Slurm. */
static const char *take_item(const char **list) {
    const char *item = *list;
    const char *next = item;
    for (; *next && *next != ','; next++)
        if ((*next == '"' || *next == '\'') && strchr(next + 1, *next))
            next = strchr(next + 1, *next);
    *list = *next ? next + 1 : NULL;
    return scratch_format("%.*s", (int)(next - item), item);
}

static bool list_has(const char *list, const char *word) {
    while (list)
        if (strcasecmp(take_item(&list), word) == 0)
            return true;
    return false;
}

/* The commands in a job need the agent's socket, and a step needs to know its task. */
static json_t *always_exported(void) {
    json_t *environment = json_object();
    add_own(environment, "SLURM_");
    add_own(environment, "CAPSCHED_");
    return environment;
}

static void add_exported(json_t *environment, const char *list) {
    while (list) {
        const char *item = take_item(&list);
        if (strcasecmp(item, "ALL") == 0)
            add_own(environment, "");
        else if (strchr(item, '='))
            add_entry(environment, item);
        else
            add_own(environment, scratch_format("%s=", item));
    }
}

json_t *slurm_exported(const char *export) {
    json_t *environment = always_exported();
    add_exported(environment, or_else(export, "ALL"));
    return environment;
}

static int add_file(json_t *environment, const struct slurm_choice *choice) {
    AUTO_FREE char *entries = NULL;
    size_t size;
    int64_t fd;
    const int r = parse_integer(choice->value, 0, INT32_MAX, &fd)
                      ? file_read(AT_FDCWD, choice->value, LIMIT_ENVIRONMENT_BYTES, &entries, &size)
                      : file_read_fd((int)fd, LIMIT_ENVIRONMENT_BYTES, &entries, &size);
    if (r < 0)
        return choice_refuse(choice, scratch_format("cannot be read: %s", strerror(-r)));
    add_entries(environment, entries, entries + size);
    return 0;
}

/* A file takes the output, since a daemon that a profile starts would keep a pipe open. */
static void run_login_shell(const char *shell, char *const *variables, int output_fd) {
    const pid_t pid = fork();
    if (pid != 0) {
        if (pid > 0)
            (void)TEMP_FAILURE_RETRY(waitpid(pid, NULL, 0));
        return;
    }
    const int null_fd = open(_PATH_DEVNULL, O_RDWR | O_CLOEXEC);
    (void)setsid();
    (void)alarm(LOGIN_SECONDS_MAX);
    if (null_fd >= 0 && dup2(null_fd, STDIN_FILENO) >= 0 && dup2(null_fd, STDERR_FILENO) >= 0 &&
        dup2(output_fd, STDOUT_FILENO) >= 0)
        (void)execle(shell, scratch_format("-%s", basename(shell)), "-c",
                     "echo " LOGIN_MARK "; /usr/bin/env -0", NULL, variables);
    _exit(EXIT_FAILURE);
}

/* What a login would set. A user who cannot log in gets what their account says. */
static json_t *login_environment(void) {
    // cppcheck-suppress getpwuidCalled ; the command has one thread
    const struct passwd *user = getpwuid(geteuid());
    if (!user)
        return json_pack("{ss}", "PATH", LOGIN_PATH);
    const char *shell = *user->pw_shell ? user->pw_shell : _PATH_BSHELL;
    char *const variables[] = {
        scratch_format("HOME=%s", user->pw_dir),     scratch_format("USER=%s", user->pw_name),
        scratch_format("LOGNAME=%s", user->pw_name), scratch_format("SHELL=%s", shell),
        scratch_format("PATH=" LOGIN_PATH),          NULL};
    json_t *environment = json_object();
    for (char *const *entry = variables; *entry; entry++)
        add_entry(environment, *entry);
    AUTO_CLOSE int fd = memfd_create("environment", MFD_CLOEXEC);
    if (fd >= 0)
        run_login_shell(shell, variables, fd);
    AUTO_FREE char *output = NULL;
    size_t size = 0;
    const char *mark = fd >= 0 && lseek(fd, 0, SEEK_SET) == 0 &&
                               file_read_fd(fd, LIMIT_ENVIRONMENT_BYTES, &output, &size) == 0
                           ? strstr(output, LOGIN_MARK "\n")
                           : NULL;
    if (mark)
        add_entries(environment, mark + strlen(LOGIN_MARK "\n"), output + size);
    else
        print_note("A login with %s gave no environment, so the job has only a minimal one.",
                   shell);
    return environment;
}

/* The directory of the srun beside this command, or else of the one on our PATH. NULL for none. */
static const char *find_srun_directory(void) {
    const char *own = slurm_own_path();
    char *rest = scratch_format("%.*s:%s", MAX((int)(basename(own) - own) - 1, 0), own,
                                or_else(getenv("PATH"), ""));
    for (const char *directory; (directory = strsep(&rest, ":"));)
        if (*directory == '/' && access(scratch_format("%s/srun", directory), X_OK) == 0)
            return directory;
    return NULL;
}

/* A login's PATH lacks Slurm's commands if they are installed in a place of their own. */
static json_t *with_srun_on_path(json_t *environment) {
    const char *directory = find_srun_directory();
    const char *path = or_else(member_text(environment, "PATH"), LOGIN_PATH);
    if (directory && !strstr(scratch_format(":%s:", path), scratch_format(":%s:", directory)))
        environment_set(environment, "PATH", scratch_format("%s:%s", directory, path));
    return environment;
}

/* As in Slurm, a batch job that does not get the whole of its submitter's environment begins with
 * that of a login, unless it says NIL. */
static bool needs_login(const struct slurm_request *request, const char *export) {
    return slurm_request_has(request, "get-user-env") ||
           (request->is_batch && export && !list_has(export, "ALL") && !list_has(export, "NIL"));
}

static json_t *environment_by_name(const json_t *entries) {
    json_t *environment = json_object();
    size_t i;
    const json_t *entry;
    json_array_foreach (entries, i, entry)
        add_entry(environment, show_json(entry));
    return environment;
}

int environment_apply(struct slurm_request *request, bool is_chosen) {
    const char *export = slurm_request_value(request, "export");
    const struct slurm_choice *file = choice_find(request, "export-file");
    AUTO_JSON json_t *environment =
        is_chosen ? environment_by_name(json_member(request->submit, "environment"))
                  : slurm_exported(file ? or_else(export, "NIL") : export);
    variables_drop_stale(environment);
    if (file && add_file(environment, file) != 0)
        return EXIT_FAILURE;
    if (needs_login(request, export))
        (void)json_object_update_missing_new(environment, with_srun_on_path(login_environment()));
    variables_add(request, environment);
    json_t *entries = json_array();
    const char *name;
    const json_t *value;
    json_object_foreach (environment, name, value)
        (void)json_array_append_new(entries, json_sprintf("%s=%s", name, json_string_value(value)));
    (void)request_set(request, "environment", entries);
    return 0;
}
