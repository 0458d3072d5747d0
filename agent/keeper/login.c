#include "agent/keeper/login.h"

#include "agent/keeper/runtime-directory.h"
#include "base/cleanup.h"
#include "base/macro.h"
#include "base/variables.h"

#include <fnmatch.h>

enum {
    /* sshd numbers the displays that it forwards from here, and a desktop's come before. */
    FIRST_FORWARDED_DISPLAY = 10,
};

/* What the submitted environment says of the login. */
struct login {
    bool is_remote;
    bool is_graphical;
    bool has_own_ssh_agent; /* one that the user started. A forwarded one ends with the login. */
};

static const char *const session_patterns[] = {
    "DBUS_SESSION_BUS_*", "GPG_TTY=*", "SESSION_MANAGER=*", "SSH_CLIENT=*",
    "SSH_CONNECTION=*",   "SSH_TTY=*", "SSH_USER_AUTH=*",   "WAYLAND_DISPLAY=*",
    "WINDOWID=*",         "XDG_SEAT*", "XDG_SESSION_*",     "XDG_VTNR=*",
};

/* Whether the display ends with the login. Others, such as an Xvfb's, were started by the user and
 * outlive it. */
static bool is_display_of_login(const struct login *login, const char *display) {
    const char *colon = strrchr(display, ':');
    if (!colon)
        return false;
    const bool has_high_number = strtol(colon + 1, NULL, 10) >= FIRST_FORWARDED_DISPLAY;
    if (colon != display)
        return has_high_number && (text_after(display, "localhost:") || login->is_remote);
    return !has_high_number && login->is_graphical;
}

static bool is_list(const char *variable) {
    const size_t length = strcspn(variable, "=");
    const char *ending = variable + length - MIN(length, strlen("PATH"));
    return text_after(ending, "PATH=") || text_after(ending, "DIRS=");
}

/* Also behind a prefix, as in "FILE:/run/user/1000/krb5cc" and "unix:///run/user/1000/socket", but
 * not inside a longer path or a command. */
static bool is_path_in_login(const char *variable) {
    const char *path = variable + strcspn(variable, "/ ");
    while (text_after(path, "//"))
        path++;
    return text_after(path, LOGIN_RUNTIME_DIRECTORIES) ||
           text_after(path, "/var" LOGIN_RUNTIME_DIRECTORIES);
}

static bool is_of_login(const struct login *login, const char *variable) {
    for (size_t i = 0; i < ARRAY_SIZE(session_patterns); i++)
        if (variable[0] == session_patterns[i][0] && fnmatch(session_patterns[i], variable, 0) == 0)
            return true;
    const char *display = variable_value(variable, "DISPLAY");
    if (display)
        return is_display_of_login(login, display);
    if (variable_value(variable, "SSH_AUTH_SOCK") && !login->has_own_ssh_agent)
        return true;
    return is_path_in_login(variable);
}

/* NULL if no directory is left. */
static char *without_login_directories(const char *list) {
    AUTO_FREE char *copy = strdup(list);
    if (!copy)
        return NULL;
    char *end = strchr(copy, '=');
    char separator = '=';
    for (const char *next = strchr(list, '='); *next;) {
        const char *directory = next + 1;
        next = strchrnul(directory, ':');
        if (text_after(directory, LOGIN_RUNTIME_DIRECTORIES))
            continue;
        *end++ = separator;
        end = mempcpy(end, directory, (size_t)(next - directory));
        separator = ':';
    }
    *end = '\0';
    return separator == ':' ? MOVE(copy) : NULL;
}

/* The variable, what takes its place, or NULL. */
static char *lasting_form(const struct login *login, char *variable) {
    const char *runtime = variable_value(variable, "XDG_RUNTIME_DIR");
    /* The directory of a task that submitted this one may be on another node, or before a boot. */
    if (runtime && (is_path_in_login(variable) || text_after(runtime, TASK_RUNTIME_DIRECTORIES))) {
        AUTO_FREE char *path = runtime_directory_make();
        return path ? text_format("XDG_RUNTIME_DIR=%s", path) : NULL;
    }
    if (is_list(variable) && strstr(variable, LOGIN_RUNTIME_DIRECTORIES))
        return without_login_directories(variable);
    return is_of_login(login, variable) ? NULL : variable;
}

void login_leave(char **environment) {
    const char *type = variables_find(environment, "XDG_SESSION_TYPE");
    const struct login login = {
        .is_remote = variables_find(environment, "SSH_CONNECTION") != NULL,
        .is_graphical = type && (text_equal(type, "x11") || text_equal(type, "wayland")),
        .has_own_ssh_agent = variables_find(environment, "SSH_AGENT_PID") != NULL,
    };
    size_t count = 0;
    for (size_t i = 0; environment[i]; i++) {
        environment[count] = lasting_form(&login, environment[i]);
        count += environment[count] != NULL;
    }
    environment[count] = NULL;
}
