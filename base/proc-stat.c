#include "base/proc-stat.h"

#include "base/cleanup.h"
#include "base/file.h"
#include "base/macro.h"
#include "base/text.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* Numbered as in proc(5). */
enum {
    FIELD_PARENT = 4,
    FIELD_SESSION = 6,
    FIELD_TERMINAL = 7,
    FIELD_FLAGS = 9,
    FIELD_FIRST_CPU_TIME = 14,
    FIELD_LAST_CPU_TIME = 17,
    FIELD_THREADS = 20,
    FIELD_START = 22,
    FIELD_CODE_START = 26,
    FIELD_ENVIRONMENT_START = 50,
    FIELD_ENVIRONMENT_END = 51,
};

enum {
    FLAG_FORKED_WITHOUT_EXEC = 0x40,
    FLAG_KERNEL_THREAD = 0x00200000,
};

enum {
    STAT_BYTES = 1280
};

static int read_proc_file(pid_t pid, const char *file, char *buffer, size_t size) {
    char path[48];
    (void)snprintf(path, sizeof(path), "/proc/%d/%s", pid, file);
    const ssize_t length = file_read_into(AT_FDCWD, path, buffer, size);
    if (length < 0)
        return length == -ENOENT ? -ESRCH : (int)length;
    return 0;
}

int proc_stat_parse(const char *text, struct proc_stat *ret_stat) {
    /* The name may hold anything, parentheses and spaces too. */
    const char *name = strchr(text, '(');
    const char *name_end = strrchr(text, ')');
    if (!name || !name_end || name_end < name || strlen(name_end) < sizeof(") S"))
        return -EBADMSG;

    uint64_t fields[FIELD_ENVIRONMENT_END + 1] = {0};
    size_t field = FIELD_PARENT;
    char *end;
    for (const char *next = name_end + strlen(") S"); field <= FIELD_ENVIRONMENT_END; next = end) {
        fields[field] = strtoull(next, &end, 10);
        if (end == next)
            break;
        field++;
    }
    if (field <= FIELD_START)
        return -EBADMSG;

    uint64_t cpu_ticks = 0;
    for (field = FIELD_FIRST_CPU_TIME; field <= FIELD_LAST_CPU_TIME; field++)
        cpu_ticks += fields[field];
    const char state = name_end[2];
    *ret_stat = (struct proc_stat){
        .state = state,
        .ended = (state == 'Z' || state == 'X') && fields[FIELD_THREADS] <= 1,
        .kernel_thread = (fields[FIELD_FLAGS] & FLAG_KERNEL_THREAD) != 0,
        .has_executed = !(fields[FIELD_FLAGS] & FLAG_FORKED_WITHOUT_EXEC),
        /* An exec sets where the code starts only after it has laid out the environment. */
        .environment_is_empty = fields[FIELD_CODE_START] != 0 &&
                                fields[FIELD_ENVIRONMENT_START] == fields[FIELD_ENVIRONMENT_END],
        .parent = (pid_t)fields[FIELD_PARENT],
        .session = (pid_t)fields[FIELD_SESSION],
        .terminal = (uint32_t)fields[FIELD_TERMINAL],
        .start_ticks = fields[FIELD_START],
        .cpu_time = mul_div((int64_t)cpu_ticks, USEC_PER_SEC, sysconf(_SC_CLK_TCK)),
    };
    (void)snprintf(ret_stat->name, sizeof(ret_stat->name), "%.*s", (int)(name_end - name - 1),
                   name + 1);
    return 0;
}

int proc_stat_read(pid_t pid, struct proc_stat *ret_stat) {
    char text[STAT_BYTES];
    const int r = read_proc_file(pid, "stat", text, sizeof(text));
    return r < 0 ? r : proc_stat_parse(text, ret_stat);
}

int proc_stat_read_thread(pid_t pid, pid_t thread, struct proc_stat *ret_stat) {
    char file[24];
    char text[STAT_BYTES];
    (void)snprintf(file, sizeof(file), "task/%d/stat", thread);
    const int r = read_proc_file(pid, file, text, sizeof(text));
    return r < 0 ? r : proc_stat_parse(text, ret_stat);
}

int proc_real_uid(pid_t pid, uid_t *ret_uid) {
    char text[512];
    const int r = read_proc_file(pid, "status", text, sizeof(text));
    if (r < 0)
        return r;
    const char *line = strstr(text, "\nUid:");
    if (!line)
        return -EBADMSG;
    *ret_uid = (uid_t)strtoul(line + strlen("\nUid:"), NULL, 10);
    return 0;
}

int proc_read_cgroup(pid_t pid, char **ret_path) {
    char file[48];
    (void)snprintf(file, sizeof(file), "/proc/%d/cgroup", pid);
    AUTO_FREE char *text = NULL;
    const int r = file_read(AT_FDCWD, file, MIB, &text, NULL);
    if (r < 0)
        return r == -ENOENT ? -ESRCH : r;
    const char *path = "/";
    for (char *rest = text; rest && strcmp(path, "/") == 0;) {
        const char *controllers = strchr(strsep(&rest, "\n"), ':');
        if (controllers)
            path = text_after(controllers, "::") ?: text_after(controllers, ":name=systemd:") ?: "/";
    }
    *ret_path = strdup(path);
    return *ret_path ? 0 : -ENOMEM;
}
