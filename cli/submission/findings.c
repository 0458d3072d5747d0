#include "cli/submission/findings.h"

#include "base/file.h"
#include "base/output-pattern.h"
#include "base/text.h"
#include "cli/format/output.h"
#include "cli/format/values.h"

#include <libgen.h>
#include <limits.h>
#include <pwd.h>
#include <sys/stat.h>

#define PATH_DEFAULT "/bin:/usr/bin" /* as execvp() has it */

/* These two return 0 or an errno. */
static int check_program(const char *path) {
    struct stat status;
    if (stat(path, &status) < 0 || access(path, X_OK) < 0)
        return errno;
    return S_ISDIR(status.st_mode) ? EISDIR : 0;
}

static int search_program(const char *name) {
    if (strchr(name, '/'))
        return check_program(name);
    char *rest = scratch_format("%s", or_else(getenv("PATH"), PATH_DEFAULT));
    for (const char *directory; (directory = strsep(&rest, ":"));)
        if (check_program(scratch_format("%s/%s", *directory ? directory : ".", name)) == 0)
            return 0;
    return ENOENT;
}

static const char *find_command_problem(const json_t *request) {
    const char *command = show_json(json_array_get(json_member(request, "command"), 0));
    const char *line = text_after(or_else(member_text(request, "script"), ""), "#!");
    if (line) {
        line += strspn(line, " \t");
        const char *interpreter = scratch_format("%.*s", (int)strcspn(line, " \t\n"), line);
        const int error = search_program(interpreter);
        return error == 0 ? NULL
                          : scratch_format("Cannot run %s, which the first line of %s names: %s.",
                                           interpreter, command, strerror(error));
    }
    const int error = search_program(command);
    if (error == 0)
        return NULL;
    if (strchr(command, '/'))
        return scratch_format("Cannot run %s: %s.", command, strerror(error));
    if (access(command, F_OK) == 0)
        return scratch_format("There is no command %s on your PATH. For the file here, write ./%s.",
                              command, command);
    return scratch_format("There is no command %s on your PATH.%s", command,
                          strpbrk(command, " |;") ? " No shell reads it: use sh -c '...'." : "");
}

/* For the first task. No file has the job's id in its name yet, so any number will do for that. */
static const char *path_of_output(const json_t *request, const char *pattern) {
    // cppcheck-suppress getpwuidCalled ; the command has one thread
    const struct passwd *user = strstr(pattern, "%u") ? getpwuid(geteuid()) : NULL;
    const char *command = show_json(json_array_get(json_member(request, "command"), 0));
    const struct output_names names = {
        .task = (uint32_t)member_integer(json_member(request, "array"), "first"),
        .job_name = or_else(member_text(request, "name"), basename(scratch_format("%s", command))),
        .user = user ? user->pw_name : scratch_format("%u", geteuid()),
    };
    return scratch_keep(output_path(show_member(request, "directory"), pattern, &names));
}

static const char *directory_of(const char *path) {
    return path[strlen(path) - 1] == '/' ? path : dirname(scratch_format("%s", path));
}

static const char *find_output_problem(const char *pattern, const char *path) {
    struct stat status;
    if (stat(path, &status) == 0) {
        const int error = S_ISDIR(status.st_mode) ? EISDIR : access(path, W_OK) < 0 ? errno : 0;
        return error == 0
                   ? NULL
                   : scratch_format("Cannot write the output to %s: %s.", path, strerror(error));
    }
    const int error = errno;
    if (error == ENOENT && access(directory_of(path), W_OK | X_OK) == 0)
        return NULL;
    if (error != ENOENT || errno != ENOENT)
        return scratch_format("Cannot make the output file in %s: %s. Name another place with -o.",
                              directory_of(path), strerror(error != ENOENT ? error : errno));
    return strstr(directory_of(pattern), "%j")
               ? scratch_format("The directory of the output file %s cannot exist before the job "
                                "has an id. Put %%j in the file's name instead.",
                                pattern)
               : scratch_format("The directory of the output file, %s, does not exist. Make it "
                                "first.",
                                directory_of(path));
}

static void add_mount_point(json_t *mount_points, const char *directory) {
    char path[PATH_MAX];
    if (!realpath(directory, path))
        return;
    for (char *end = strchr(path, '\0'); end != path; end = strrchr(path, '/')) {
        *end = '\0';
        if (file_is_mount_point(path)) {
            AUTO_JSON json_t *found = json_from_bytes(path);
            if (!json_equal(found, json_array_get(mount_points, 0)))
                (void)json_array_append(mount_points, found);
            return;
        }
    }
}

json_t *findings_for(const json_t *request) {
    const char *const patterns[] = {or_else(member_text(request, "output"), "capsched-%j.out"),
                                    member_text(request, "error")};
    json_t *mount_points = json_array();
    const char *output_problem = NULL;
    add_mount_point(mount_points, show_member(request, "directory"));
    for (size_t i = 0; i < ARRAY_SIZE(patterns) && patterns[i] && !output_problem; i++) {
        const char *path = path_of_output(request, patterns[i]);
        output_problem = find_output_problem(patterns[i], path);
        add_mount_point(mount_points, directory_of(path));
    }
    return json_pack("{so so so}", "output_problem", json_from_bytes(output_problem),
                     "command_problem", json_from_bytes(find_command_problem(request)),
                     "mount_points", mount_points);
}
